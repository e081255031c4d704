"""What the command-line apps have in common."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from unscathed.core.secrets import mask
from unscathed.core.text import printable

ModeFlag = Annotated[
    str, typer.Option("--mode", metavar="MODE", help="A layout, such as dp2_cp2_pp2.")
]
OutFlag = Annotated[
    Path | None,
    typer.Option("--out", metavar="DIR", help="The run's folder; by default a new one in runs/."),
]
PhaseFlag = Annotated[str | None, typer.Option("--phase", metavar="NAME", help="Run one phase.")]
TimeoutFlag = Annotated[
    float | None,
    typer.Option(
        "--timeout",
        metavar="SECONDS",
        help="Each phase's deadline; by default 600, plus 10 a step.",
    ),
]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON alone.")]


class _Commands(TyperGroup):
    """Typer's own usage errors quote what the user typed, and do not pass through `terminal`."""

    def make_context(self, *arguments: Any, **keywords: Any) -> Any:
        with _printable_errors():
            return super().make_context(*arguments, **keywords)

    def invoke(self, ctx: Any) -> Any:
        with _printable_errors():
            return super().invoke(ctx)


@contextlib.contextmanager
def _printable_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # Typer does not export their class.
        if message := getattr(error, "message", None):
            vars(error)["message"] = printable(mask(message))
        raise


def new_app(purpose: str) -> typer.Typer:
    # Without rich's panels an error stays on one line, and a user's text is not read as markup.
    return typer.Typer(
        cls=_Commands,
        help=purpose,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
