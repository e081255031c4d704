"""Parsers say what is wrong, and whoever opened the file says where."""

import contextlib
import struct
from collections.abc import Iterator

from unscathed.core.errors import UnreadableError, UsageError


class Damaged(Exception):
    """Its text completes a sentence that starts with the file's name."""


@contextlib.contextmanager
def blaming(path: str) -> Iterator[None]:
    try:
        yield
    except Damaged as error:
        raise UnreadableError(f"{path} {error}.") from None
    except OSError as error:
        raise UnreadableError(f"Cannot read {path}: {error.strerror}.") from None
    except UsageError as error:
        raise UnreadableError(f"{path} is damaged: {str(error).rstrip('.')}.") from None
    except RecursionError:
        raise UnreadableError(f"{path} is nested too deeply to read.") from None
    # A file can put any value in any field, and parsers just use what they find there.
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, struct.error) as e:
        cause = f"{type(e).__name__}: {str(e)[:200]}"
        raise UnreadableError(f"{path} is damaged: a field is malformed ({cause}).") from None
