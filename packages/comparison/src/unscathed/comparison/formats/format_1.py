"""Reading data as it was read for manifests of format 1, so that it still equals its manifest.

Most of what such a manifest lacks is just marked, by `Entry.since`. This switch is for the few
things that it holds under other names or digests, such as NumPy's records.
"""

import contextlib
import contextvars
from collections.abc import Iterator

_wanted = contextvars.ContextVar("reading_for_format_1", default=False)


def is_wanted() -> bool:
    return _wanted.get()


@contextlib.contextmanager
def wanted_if(condition: bool) -> Iterator[None]:
    token = _wanted.set(condition)
    try:
        yield
    finally:
        _wanted.reset(token)
