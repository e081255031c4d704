"""A progress bar on standard error, for a terminal and for work that is not over at once."""

import contextlib
import sys
import time

_QUIET_SECONDS = 0.5
_REDRAW_SECONDS = 0.1
_WIDTH = 30
_ERASE_LINE = "\r\x1b[K"


class ProgressBar:
    def __init__(self) -> None:
        self._due = time.monotonic() + _QUIET_SECONDS if sys.stderr.isatty() else float("inf")
        self._drawn = False

    def __enter__(self) -> "ProgressBar":
        return self

    def __exit__(self, *error: object) -> None:
        if self._drawn:
            self._draw("")

    def update(self, activity: str, done: int, total: int | None) -> None:
        """Redraw the bar if that is due. With no total, `done` counts files."""
        if (now := time.monotonic()) < self._due:
            return
        self._due, self._drawn = now + _REDRAW_SECONDS, True
        if total is None:
            self._draw(f"{activity}: {done:,} files")
        else:
            self._draw(
                f"{activity} [{'#' * (_WIDTH * done // total):<{_WIDTH}}] {done / total:.0%}"
            )

    def _draw(self, text: str) -> None:
        with contextlib.suppress(OSError):
            print(_ERASE_LINE + text, end="", file=sys.stderr, flush=True)
