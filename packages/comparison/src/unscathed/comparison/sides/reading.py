"""Reading the sides, to compare or to digest them."""

import itertools
import os
from pathlib import Path

from unscathed.comparison.diffing.engine import Progress, compare_contents, digest_entries
from unscathed.comparison.diffing.options import Options
from unscathed.comparison.diffing.report import DiffReport
from unscathed.comparison.formats import format_1
from unscathed.comparison.formats.contents import Contents, Entry
from unscathed.comparison.formats.manifest import may_be_manifest
from unscathed.comparison.formats.reading import read
from unscathed.comparison.formats.sources import close_files, reading_files


def quietly(activity: str, done: int, total: int | None) -> None:
    pass


def compare_sides(
    baseline: object,
    target: object,
    options: Options,
    progress: Progress = quietly,
    step_key: str | None = None,
) -> DiffReport:
    """Compare two sides, each a path or else an object in memory."""
    sides = {"The baseline": baseline, "The target": target}
    paths = {
        name: os.fsdecode(side)
        for name, side in sides.items()
        if isinstance(side, str | os.PathLike)
    }
    found: dict[str, Contents] = {}
    with reading_files():
        # How a side is read depends on the other, so manifests come first and objects last.
        for name in sorted(sides, key=lambda n: not may_be_manifest(paths[n]) if n in paths else 2):
            other = next(iter(found.values()), None)
            with format_1.wanted_if(other is not None and other.from_format_1):
                if name in paths:
                    found[name] = _read_path(paths[name], name, progress, step_key)
                else:
                    from unscathed.comparison.formats.live import read_object

                    found[name] = read_object(sides[name], name, other if paths else None)
        return compare_contents(found["The baseline"], found["The target"], options, progress)


def digest_side(path: str, progress: Progress = quietly, step_key: str | None = None) -> Contents:
    """What `path` holds, in natural order, with a digest in place of each tensor."""
    with reading_files():
        contents = _read_path(path, "The input", progress, step_key)
        digest_entries(contents, progress)
    return contents


def _read_path(path: str, description: str, progress: Progress, step_key: str | None) -> Contents:
    files = itertools.count()
    activity = f"Reading {description.lower()}"
    contents = read(path, lambda: progress(activity, next(files), None), step_key, _read_run)
    close_files()
    return contents


def _read_run(run: Path, part: tuple[str, ...]) -> list[Entry]:
    # Only now, since it loads pydantic.
    from unscathed.comparison.sides.runs import read_run

    return read_run(run, part)
