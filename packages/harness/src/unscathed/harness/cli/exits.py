"""How a command ends: exit codes, and errors without tracebacks."""

import contextlib
import json
import signal
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from unscathed.core.errors import UnscathedError
from unscathed.harness import terminal

if TYPE_CHECKING:
    from unscathed.core.record.result import Result

VERDICT_CODES = {"pass": 0, "fail": 1, "inconclusive": 3}
WRONG_USAGE = 2
_OUR_ERROR = 4


class _Terminated(KeyboardInterrupt):
    """SIGTERM or SIGHUP, which unwind a run just as Ctrl-C does."""


def _terminate(number: int, frame: object) -> NoReturn:
    raise _Terminated(number)


@contextlib.contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    numbers = (
        (signal.SIGTERM, signal.SIGHUP)
        if threading.current_thread() is threading.main_thread()
        else ()
    )
    # One that is ignored, as under nohup, stays ignored.
    ours = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    for number in ours:
        signal.signal(number, _terminate)
    try:
        yield
    finally:
        for number in ours:
            signal.signal(number, signal.SIG_DFL)


@contextlib.contextmanager
def reporting_errors() -> Iterator[None]:
    """Wraps a command, so that no error can end it with the code of a verdict."""
    try:
        with _unwinding_on_signals():
            yield
    except (UnscathedError, OSError) as error:
        terminal.note(str(error))
        raise SystemExit(WRONG_USAGE) from None
    except KeyboardInterrupt as interrupt:
        terminal.note("Interrupted. Anything recorded so far is kept.")
        number = interrupt.args[0] if isinstance(interrupt, _Terminated) else signal.SIGINT
        raise SystemExit(128 + number) from None
    except Exception:
        import traceback

        from unscathed.core.secrets import mask

        terminal.note(mask(traceback.format_exc().rstrip()))
        terminal.note("This is an error in unscathed or in the test's own code, not a verdict.")
        raise SystemExit(_OUR_ERROR) from None


def conclude(result: "Result | None", folder: Path, *, as_json: bool = False) -> NoReturn:
    """Print a result, and exit with its code. None is that of a run that is only partly made."""
    from unscathed.harness.results.summary import summarize

    if result is None:
        waiting = f"Not judged yet: {folder} still lacks a side or a phase."
        terminal.show(json.dumps({"verdict": None}) if as_json else waiting)
        raise SystemExit(0)
    text = (
        json.dumps(result.model_dump(mode="json"), indent=2)
        if as_json
        else summarize(result, folder)
    )
    terminal.show(text)
    raise SystemExit(VERDICT_CODES[result.verdict])
