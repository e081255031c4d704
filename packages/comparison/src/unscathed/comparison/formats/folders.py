"""Reading a folder: the checkpoints, dumps and runs in it, each under its path as a prefix."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from unscathed.comparison.formats import distributed, dtensors, files, indexed, limits
from unscathed.comparison.formats.contents import Contents, Entry, within
from unscathed.comparison.formats.errors import Damaged, blaming
from unscathed.comparison.formats.other_files import is_skipped_file, is_skipped_folder, other_file
from unscathed.comparison.formats.sglang import absent_ranks, join_dump
from unscathed.comparison.formats.sglang_files import Dumped
from unscathed.comparison.formats.sources import Source, open_source
from unscathed.core.text import listing, natural_order

_NAMED_IN_WARNING = 8


class _Unit(NamedTuple):
    """One checkpoint, of one file or many."""

    stem: str
    suffix: str
    entries: list[Entry]


def read_folder(folder: str, on_file: Callable[[], None], step_key: str | None) -> Contents:
    walk = _Walk(folder, on_file, step_key)
    walk.visit(folder, "", 0)
    with blaming(folder):
        return walk.contents()


def _run_around(folder: str) -> tuple[Path, tuple[str, ...]] | None:
    """The run of ours that `folder` is, or is a side or a phase of, and which part it is."""
    path = Path(os.path.realpath(folder))
    for depth, run in enumerate([path, *path.parents][:3]):
        part, plan = path.parts[len(path.parts) - depth :], run / "plan.json"
        if part[:1] in ((), ("baseline",), ("target",)) and plan.is_file():
            with blaming(str(plan)):
                if "ranks_per_cell" in (files.read_json(open_source(str(plan))) or ()):
                    return run, part
    return None


class _Walk:
    def __init__(self, root: str, on_file: Callable[[], None], step_key: str | None) -> None:
        self._root = os.path.realpath(root)
        self._shown_root = root
        self._on_file = on_file
        self._step_key = step_key
        self._units: list[_Unit] = []
        self._rank_files: list[dtensors.RankFile] = []
        self._other_files: list[Entry] = []
        self._warnings: list[str] = []
        self._skipped: list[str] = []
        self._visited: set[str] = set()

    def visit(self, folder: str, prefix: str, depth: int) -> None:
        with blaming(folder):
            if depth > limits.NESTING:
                raise Damaged(f"is nested more than {limits.NESTING} deep, which is the limit")
            self._visited.add(os.path.realpath(folder))
            if run := _run_around(folder):
                from unscathed.comparison.formats.runs import read_run

                self._units.append(_Unit(prefix, "", read_run(*run)))
                return
            with os.scandir(folder) as listed:
                is_folder = {entry.name: entry.is_dir() for entry in listed}
        names = sorted(is_folder, key=natural_order)
        self._read_files(folder, prefix, [name for name in names if not is_folder[name]])
        for name in filter(is_folder.get, names):
            path, inner = os.path.join(folder, name), within(prefix, name, "/")
            if is_skipped_folder(name) or self._is_alias(path):
                self._skipped.append(f"{inner}/")
            else:
                self.visit(path, inner, depth + 1)

    def contents(self) -> Contents:
        units = [*self._units, *self._joined_ranks()]
        if not units:
            raise Damaged(
                "holds no tensor files" if os.listdir(self._root) else "is an empty folder"
            )
        found = Contents([], other_files=self._other_files, warnings=self._warnings)
        if self._skipped:
            names = listing(self._skipped, at_most=_NAMED_IN_WARNING)
            found.warnings.append(f"Not compared, in {self._shown_root}: {names}.")
        if len(units) == 1 and all(entry.name for entry in units[0].entries):
            found.entries, found.stem = units[0].entries, units[0].stem
            return found
        stems = Counter(unit.stem for unit in units)
        while units:
            stem, suffix, entries = units.pop()
            prefix = stem if stems[stem] == 1 else stem + suffix
            found.entries += [e._replace(name=within(prefix, e.name, "/")) for e in entries]
        return found

    def _joined_ranks(self) -> Iterator[_Unit]:
        for (stem, size, suffix), ranks in dtensors.by_checkpoint(self._rank_files).items():
            if len(ranks) < size:
                self._warnings.append(
                    f"{self._shown_root} has files of {stem} from {len(ranks)} of {size} ranks."
                )
            suffix = f"_world_size_{size}{suffix}" if size else suffix
            yield _Unit(stem, suffix, list(dtensors.join_ranks(ranks, size)))

    def _is_alias(self, path: str) -> bool:
        """Whether it is a link to a folder that is read under another name, as `latest` is."""
        real = Path(os.path.realpath(path))
        if str(real) in self._visited or Path(self._root).is_relative_to(real):
            return True
        inside = os.path.islink(path) and real.is_relative_to(self._root)
        return inside and not any(map(is_skipped_folder, real.relative_to(self._root).parts))

    def _read_files(self, folder: str, prefix: str, names: list[str]) -> None:
        used: set[str] = set()
        if any(map(distributed.is_metadata, names)):
            entries, used = distributed.read_checkpoint(folder, names)
            self._units.append(_Unit(prefix, "", entries))
        elif any(name.endswith(".distcp") for name in names):
            with blaming(folder):
                raise Damaged("has .distcp files but no .metadata, which a finished save leaves")
        dumps: list[Dumped] = []
        # An index comes before the shards that it claims.
        for name in sorted(names, key=lambda name: not name.lower().endswith(".json")):
            self._on_file()
            path, inner = os.path.join(folder, name), within(prefix, name, "/")
            if name in used:
                continue
            if is_skipped_file(path):
                self._skipped.append(inner)
                continue
            with blaming(path):
                used.update(self._read_file(path, inner, names, dumps))
        if absent := absent_ranks(dumps):
            self._warnings.append(f"{folder} has no file from {listing(absent, 'or')}.")
        if dumps:
            self._units.append(_Unit(prefix, "", list(join_dump(dumps))))

    def _read_file(
        self, path: str, inner: str, listed: list[str], dumps: list[Dumped]
    ) -> list[str]:
        """Returns the names of the other files that it turned out to include."""
        source, (folder, name) = open_source(path), os.path.split(path)
        if (numbered := indexed.NUMBERED.fullmatch(name)) and numbered[4] in (
            ".safetensors",
            ".bin",
        ):
            contents, names = indexed.read_numbered(folder, numbered, listed)
            self._add(inner.removesuffix(name) + numbered[1] + numbered[4], contents)
            return names
        found = files.read_tensor_file(source)
        if isinstance(found, Dumped):
            dumps.append(found)
        elif found:
            self._add(inner, found)
        elif name.lower().endswith(files.TENSOR_SUFFIXES):
            raise Damaged(files.why_unknown(source))
        elif "weight_map" in (index := files.read_json(source) or {}):
            contents = indexed.read_indexed(folder, index["weight_map"])
            self._add(inner.removesuffix(".index.json"), contents)
            return list(index["weight_map"].values())
        elif name.endswith(".index.json"):
            raise Damaged("is cut or damaged: it is not JSON with a weight_map")
        elif not (index and name.lower().endswith(".json")) and (log := self._read_log(source)):
            self._add(inner, log)
        else:
            self._other_files.append(other_file(source, inner))
        return []

    def _read_log(self, source: Source) -> Contents | None:
        from unscathed.comparison.formats import metrics

        is_log = metrics.starts_as_log(source, self._step_key)
        return metrics.read_metrics(source, self._step_key) if is_log else None

    def _add(self, inner: str, contents: Contents) -> None:
        self._warnings += contents.warnings
        if (rank := dtensors.rank_of(contents.entries)) is None:
            self._units.append(_Unit(*os.path.splitext(inner), contents.entries))
        else:
            self._rank_files.append(dtensors.RankFile(inner, rank, contents.entries))
