"""Errors in reading a file. A parser says what is wrong, and its caller names the file."""

import contextlib
import struct
from collections.abc import Iterator

from unscathed.core.errors import UnreadableError, UsageError
from unscathed.core.secrets import mask

# A file can put any value in any field, and parsers just use what they find there.
_MALFORMED = (
    *(ArithmeticError, AttributeError, LookupError),
    *(SyntaxError, TypeError, ValueError, struct.error),
)


class Damaged(Exception):
    """A file cannot be read. The message completes a sentence that starts with its name."""


def require_end(end: int, size: int) -> None:
    if end != size:
        raise Damaged(
            f"has {size - end:,} more bytes after its first object, as if saved to twice. "
            "Save each object to a file of its own"
        )


@contextlib.contextmanager
def blaming(path: str) -> Iterator[None]:
    """Names the file in any error. A cause may quote the file, so its secrets are masked."""
    try:
        yield
    except Damaged as error:
        raise UnreadableError(f"{path} {mask(str(error))}.") from None
    except OSError as error:
        raise UnreadableError(f"Cannot read {path}: {error.strerror}.") from None
    except UsageError as error:
        raise UnreadableError(f"{path} is damaged: {mask(str(error)).rstrip('.')}.") from None
    except RecursionError:
        raise UnreadableError(f"{path} is nested too deeply to read.") from None
    except _MALFORMED as error:
        cause = f"{type(error).__name__}: {mask(str(error))[:200]}"
        raise UnreadableError(f"{path} is damaged: a field is malformed ({cause}).") from None
