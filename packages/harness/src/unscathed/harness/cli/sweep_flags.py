"""The flags that the generators share."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand


class ListsCommand(TyperCommand):
    """Reads `--config-files A B` as `--config-files A --config-files B`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        takes_many = {name for flag in self.params if flag.multiple for name in flag.opts}
        spread: list[str] = []
        flag = ""
        for argument in args:
            if argument.startswith("--"):
                flag = argument.partition("=")[0]
            elif flag in takes_many and spread[-1] != flag and not argument.startswith("-"):
                spread.append(flag)
            spread.append(argument)
        return super().parse_args(ctx, spread)


def _many(name: str, metavar: str, purpose: str, *aliases: str) -> Any:
    return typer.Option(name, *aliases, metavar=f"{metavar}...", help=purpose)


def _axis(name: str, metavar: str = "NAME") -> Any:
    return _many(f"--{name}", metavar, f"Run these {name}s alone.", f"--{name}s")


ConfigFiles = Annotated[list[Path], _many("--config-files", "FILE", "What to run, in YAML.")]
RunnerConfig = Annotated[
    Path | None, typer.Option(metavar="FILE", help="The node labels of each runner type, in YAML.")
]
Keys = Annotated[list[str] | None, _many("--key", "NAME", "Only these configs.", "--exp-name")]
RunnerTypes = Annotated[list[str] | None, _many("--runner-type", "TYPE", "Only these types.")]
Nodes = Annotated[list[str] | None, _many("--node", "LABEL", "Only these nodes.")]
Images = Annotated[list[str] | None, _axis("image")]
Scenarios = Annotated[list[str] | None, _axis("scenario")]
Modes = Annotated[list[str] | None, _axis("mode", "MODE")]
Models = Annotated[list[str] | None, _axis("model")]
Backends = Annotated[list[str] | None, _axis("backend")]
Precisions = Annotated[list[str] | None, _axis("precision")]
Seeds = Annotated[list[str] | None, _axis("seed", "N")]
Scheduled = Annotated[bool, typer.Option("--scheduled", help="Also the scheduled-only configs.")]
Shard = Annotated[str | None, typer.Option(metavar="I/N", help="Part I of N, counted from 1.")]
