"""From a finished run's {out}, and the log of what was done to it, to the run's files.jsonl."""

import json
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from unscathed.comparison.history import FileReader, text_of, whole_rows
from unscathed.core.record.search import FILES_FILE, StoredFile
from unscathed.execution.guarding import OutHistory, Version

_METADATA, _SHARD = ".metadata", ".distcp"


def store_files(
    folder: Path, out: Path, history: OutHistory, reader: FileReader, restarted: float
) -> int:
    """Returns the size of the file. `restarted` is when the job was first started again."""
    with (folder / FILES_FILE).open("w") as lines:
        for file in _stored_files(out, history, reader, restarted):
            print(json.dumps(file.model_dump(exclude_defaults=True)), file=lines)
        return lines.tell()


def _stored_files(
    out: Path, history: OutHistory, reader: FileReader, restarted: float
) -> Iterator[StoredFile]:
    final_rows, rows_by_path = Counter[str](), dict[str, Counter[str] | None]()
    for path, members in _final_files(out):
        versions = [history.current[name] for name in members if name in history.current]
        fields = reader.fields_of(path, text := text_of(path)) | _origin(versions, reader)
        fields["is_unexplained"] = any(_is_unexplained(version, out) for version in versions)
        name = reader.mask(str(path.relative_to(out)))
        rows = rows_by_path[name] = whole_rows(path, text)
        final_rows.update(rows)
        yield StoredFile(path=name, rows=None if rows is None else reader.rows_of(rows), **fields)
    is_baseline = restarted == float("inf")
    for version in history.kept:
        copy, fields = Path(str(version.copy)), _origin([version], reader)
        if _is_of_a_distributed_checkpoint(copy.name):
            continue
        name, rows = reader.mask(version.names[-1]), whole_rows(copy, text := text_of(copy))
        if rows and rows == rows_by_path.get(name):
            continue
        if rows and (is_baseline or version.opened < restarted):
            fields["rows"] = reader.rows_of(rows - final_rows)
        elif not rows and (is_baseline or version.opened > restarted):
            fields |= reader.fields_of(copy, text)
        else:
            continue
        yield StoredFile(path=name, is_final=False, **fields)


def _final_files(out: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each file and link, and each distributed checkpoint as one, with the names of its files."""
    for parent, folders, files in os.walk(out):
        folder, shards = Path(parent), list(filter(_is_of_a_distributed_checkpoint, files))
        if shards:
            yield folder, [str((folder / name).relative_to(out)) for name in shards]
        for path in sorted(folder / name for name in {*folders, *files}.difference(shards)):
            if path.is_symlink() or path.is_file():
                yield path, [str(path.relative_to(out))]


def _is_of_a_distributed_checkpoint(name: str) -> bool:
    return name == _METADATA or name.endswith(_SHARD)


def _is_unexplained(version: Version, out: Path) -> bool:
    return (
        not (version.ranks or version.was_moved_in)
        and (out / version.names[-1]).lstat().st_size > 0
    )


def _origin(versions: list[Version], reader: FileReader) -> dict[str, Any]:
    """Who wrote a file and when. Nothing is known of a link."""
    if not versions:
        return {}
    return {
        "opened": min(version.opened for version in versions),
        "written": max(version.written for version in versions),
        "writers": sorted({pid for version in versions for pid in version.writers}),
        "names": [reader.mask(name) for version in versions for name in version.names],
        **{
            flag: any(getattr(version, flag) for version in versions)
            for flag in ("is_appended", "was_moved_in", "is_mapped")
        },
    }
