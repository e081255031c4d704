"""What `unscathed digest` prints: a manifest, or a table for people."""

import os
import sys
from collections.abc import Iterator
from typing import NamedTuple

from unscathed.comparison.diffing.engine import Progress
from unscathed.comparison.formats.contents import Unreadable
from unscathed.comparison.formats.manifest import manifest_lines, table_lines
from unscathed.comparison.sides.reading import digest_side


class Digests(NamedTuple):
    lines: Iterator[str]
    warnings: list[str]
    unreadable: list[str]


def digests_of(path: str, progress: Progress, step_key: str | None, *, as_table: bool) -> Digests:
    contents = digest_side(path, progress, step_key)
    contents.other_files = [
        file for file in contents.other_files if not _is_output(os.path.join(path, file.name))
    ]
    entries = (*contents.entries, *contents.other_files)
    unread = [f"{e.name} ({e.item.reason})" for e in entries if isinstance(e.item, Unreadable)]
    lines = table_lines(contents) if as_table else manifest_lines(contents)
    return Digests(lines, contents.warnings, unread)


def _is_output(path: str) -> bool:
    """Whether this is standard output, as with `digest DIR > DIR/manifest.json`."""
    try:
        return os.path.samestat(os.stat(path), os.fstat(sys.stdout.fileno()))
    except OSError:
        return False
