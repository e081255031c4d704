"""Reading a folder: the checkpoints, dumps and runs in it, each under its path as a prefix."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from unscathed.comparison.formats import (
    distributed,
    dtensors,
    files,
    format_1,
    hugging_face_shards,
    indexed,
    limits,
    metrics,
    other_files,
)
from unscathed.comparison.formats.contents import Contents, Entry, Value, suffix_of, trait, within
from unscathed.comparison.formats.errors import Damaged, blaming
from unscathed.comparison.formats.sglang import ABSENT_RANKS, absent_ranks, join_dump
from unscathed.comparison.formats.sglang_files import DumpFile
from unscathed.comparison.formats.sources import open_source, start_of
from unscathed.comparison.formats.units import RANKS_SHARDS, Unit, named_by_path, prefixed
from unscathed.core.errors import UnreadableError
from unscathed.core.text import listing, natural_order, plural

_OF_RANKS = "pickles of ranks"

ReadRun = Callable[[Path, tuple[str, ...]], list[Entry]]
"""Reads a part of one of our own runs. Without it, a run is a folder like any other."""


def read_folder(
    folder: str, on_file: Callable[[], None], step_key: str | None, read_run: ReadRun | None
) -> Contents:
    walk = _Walk(folder, on_file, step_key, read_run)
    walk.visit(folder, "", 0)
    with blaming(folder):
        found = named_by_path(walk.take_units())
        found.other_files = walk.take_other_files()
        # These come last and keep their whole path, so that they change no other name.
        walk.visit_deferred()
        beside = walk.take_other_files()
        for unit in walk.take_units():
            beside += prefixed(unit.stem + unit.suffix, unit.entries)
            found.formats.setdefault(unit.stem + unit.suffix, unit.format)
        found.other_files += [entry._replace(since=2) for entry in beside]
        if not found.formats:
            raise Damaged("holds no tensor files" if os.listdir(folder) else "is an empty folder")
    found.is_folder, found.warnings = True, walk.warnings
    if walk.left_out:
        names = listing(walk.left_out, at_most=limits.NAMES_IN_A_WARNING)
        found.warnings.append(f"Not compared, in {folder}: {names}.")
    return found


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
    def __init__(
        self, root: str, on_file: Callable[[], None], step_key: str | None, read_run: ReadRun | None
    ) -> None:
        self.warnings: list[str] = []
        self.left_out: list[str] = []
        self._root = Path(os.path.realpath(root))
        self._shown_root = root
        self._on_file = on_file
        self._step_key = step_key
        self._read_run = read_run
        self._units: list[Unit] = []
        self._rank_files: list[dtensors.RankFile] = []
        self._other_files: list[Entry] = []
        self._console_logs: list[str] = []
        # The prefix under which each real folder was read.
        self._visited: dict[Path, str] = {}
        # Hidden files and console logs, as a folder, its prefix and a name. None once it is time.
        self._deferred: list[tuple[str, str, str]] | None = []

    def visit(self, folder: str, prefix: str, depth: int) -> None:
        with blaming(folder):
            if depth > limits.NESTING:
                raise Damaged(limits.TOO_DEEP)
            self._visited[Path(os.path.realpath(folder))] = prefix
            if self._read_run and (run := _run_around(folder)):
                self._units.append(Unit(prefix, "", "run", self._read_run(*run)))
                return
            with os.scandir(folder) as listed:
                is_folder = {entry.name: entry.is_dir() for entry in listed}
        if prefix and not is_folder:
            self._other_files.append(other_files.described(f"{prefix}/", "an empty folder"))
        names = sorted(is_folder, key=natural_order)
        self._read_files(folder, prefix, [name for name in names if not is_folder[name]])
        for name in filter(is_folder.get, names):
            self._enter(folder, prefix, name, depth + 1)

    def visit_deferred(self) -> None:
        deferred, self._deferred = self._deferred or [], None
        for folder, prefix, name in deferred:
            if format_1.is_wanted():
                self.left_out.append(within(prefix, name, "/"))
            elif os.path.isdir(os.path.join(folder, name)):
                self._enter(folder, prefix, name, prefix.count("/") + 1)
            else:
                self._read_files(folder, prefix, [name])

    def take_units(self) -> list[Unit]:
        units = [*self._units, *self._joined_ranks()]
        self._units, self._rank_files = [], []
        return units

    def take_other_files(self) -> list[Entry]:
        entries, self._other_files = self._other_files, []
        # Several logs may share a name once their numbers are gone.
        logs, self._console_logs = Counter(self._console_logs), []
        return entries + [other_files.described(name, plural(n, "log")) for name, n in logs.items()]

    def _enter(self, folder: str, prefix: str, name: str, depth: int) -> None:
        path, inner = os.path.join(folder, name), within(prefix, name, "/")
        if other_files.is_junk(path):
            self.left_out.append(f"{inner}/")
        elif self._deferred is not None and name.startswith("."):
            self._deferred.append((folder, prefix, name))
        elif (target := self._alias_of(path)) is not None:
            self._other_files.append(other_files.link(inner, target or "."))
        else:
            self.visit(path, inner, depth)

    def _joined_ranks(self) -> Iterator[Unit]:
        for (stem, size, suffix), ranks in dtensors.by_checkpoint(self._rank_files).items():
            if len(ranks) < size:
                self.warnings.append(
                    f"{self._shown_root} has files of {stem} from {len(ranks)} of {size} ranks."
                )
            ending = f"_world_size_{size}{suffix}" if size else suffix
            entries = list(dtensors.join_ranks(ranks, size))
            yield Unit(stem, ending, _OF_RANKS, entries, suffix_of(_OF_RANKS, suffix))

    def _alias_of(self, path: str) -> str | None:
        """The other name under which this folder is read, as `latest` has one."""
        real = Path(os.path.realpath(path))
        if real in self._visited:
            return self._visited[real]
        target = os.path.relpath(real, self._root)
        if self._root.is_relative_to(real):
            return target
        is_inside = os.path.islink(path) and real.is_relative_to(self._root)
        is_hidden = any(part.startswith(".") for part in target.split("/"))
        return target if is_inside and not is_hidden else None

    def _read_files(self, folder: str, prefix: str, names: list[str]) -> None:
        used = self._read_checkpoint(folder, prefix, names)
        dumps: list[DumpFile] = []
        # An index comes before the shards that it claims.
        for name in sorted(names, key=lambda name: not name.lower().endswith(".json")):
            self._on_file()
            path, inner = os.path.join(folder, name), within(prefix, name, "/")
            with blaming(path):
                if name in used or self._is_not_read(folder, prefix, name):
                    continue
                try:
                    used.update(self._read_file(path, inner, names, dumps))
                except (Damaged, UnreadableError):
                    if self._deferred is not None:
                        raise
                    # A hidden file is often half written, and a console log may start like any.
                    self._other_files.append(other_files.as_bytes(open_source(path), inner))
        if dumps:
            if absent := absent_ranks(dumps):
                self.warnings.append(f"{folder} has no file from {listing(absent, 'or')}.")
            gaps = trait(ABSENT_RANKS, Value("ranks", listing(absent)))
            self._units.append(Unit(prefix, "", "dump", [*join_dump(dumps), gaps]))

    def _read_checkpoint(self, folder: str, prefix: str, names: list[str]) -> set[str]:
        """Reads what several ranks saved together, and returns the names of its files."""
        used: set[str] = set()
        if any(map(distributed.is_metadata, names)):
            entries, used = distributed.read_checkpoint(folder, names)
            self._units.append(Unit(prefix, "", "distributed checkpoint", entries))
        elif any(name.endswith(".distcp") for name in names) and self._deferred is not None:
            with blaming(folder):
                raise Damaged("has .distcp files but no .metadata, which a finished save leaves")
        shards = list(filter(hugging_face_shards.FILE.fullmatch, names))
        if format_1.is_wanted() or not shards:
            return used
        if joined := hugging_face_shards.read_shards(folder, shards):
            stem = within(prefix, "model", "/")
            self._units.append(Unit(stem, ".shards", RANKS_SHARDS, joined))
            used.update(shards)
        return used

    def _is_not_read(self, folder: str, prefix: str, name: str) -> bool:
        """Whether the file's content is left out or deferred. Notes down what else it is."""
        path, inner = os.path.join(folder, name), within(prefix, name, "/")
        is_console = other_files.is_named_as_console_log(inner)
        is_prose = name.lower().endswith((*other_files.CONSOLE_SUFFIXES, ".md"))
        if other_files.is_junk(path):
            self.left_out.append(inner)
        elif not os.path.isfile(path):
            self._other_files.append(other_files.special_file(path, inner, self._root))
        elif self._deferred is not None and (
            name.startswith(".") or (is_prose and not files.starts_as_tensor_file(path))
        ):
            self._deferred.append((folder, prefix, name))
        elif ".tfevents." in name or (is_console and not self._holds_values(path)):
            self._console_logs.append(other_files.name_in_any_run(inner))
            self.left_out.append(f"the text of {inner}")
        elif name.endswith(".distcp"):
            # No metadata names it, so an earlier save left it.
            if not distributed.holds_nothing(source := open_source(path)):
                self._other_files.append(other_files.as_bytes(source, inner)._replace(since=2))
        else:
            if os.path.islink(path) and (target := other_files.target_within(self._root, path)):
                self._other_files.append(trait(f"{inner}.__link__", Value("link", target)))
            return False
        return True

    def _holds_values(self, path: str) -> bool:
        """Whether a console log holds tensors or metrics. It may be being written."""
        return files.starts_as_tensor_file(path) or metrics.starts_as_log(
            start_of(path, metrics.SEARCHED_FOR_STEP), self._step_key
        )

    def _read_file(
        self, path: str, inner: str, listed: list[str], dumps: list[DumpFile]
    ) -> list[str]:
        """Read one file, and return the names of the others that it turned out to include."""
        source, (folder, name) = open_source(path), os.path.split(path)
        numbered = indexed.NUMBERED.fullmatch(name)
        if numbered and numbered[4] in (".safetensors", ".bin"):
            contents, names = indexed.read_numbered(folder, numbered, listed)
            self._add(inner.removesuffix(name) + numbered[1] + numbered[4], contents)
            return names
        found = files.read_tensor_file(source)
        if isinstance(found, DumpFile):
            dumps.append(found)
        elif found:
            self._add(inner, found)
        elif name.lower().endswith(files.TENSOR_SUFFIXES):
            raise Damaged(files.why_unknown(source))
        elif "weight_map" in (index := files.read_json(source) or {}):
            self._add(inner.removesuffix(".index.json"), indexed.read_indexed(folder, index))
            return list(index["weight_map"].values())
        elif name.endswith(".index.json"):
            raise Damaged("is cut or damaged: it is not JSON with a weight_map")
        elif index and name.lower().endswith(".json"):
            self._other_files.append(other_files.other_file(source, inner))
        elif metrics.starts_as_log(source, self._step_key):
            self._add(inner, metrics.read_metrics(source, self._step_key))
        else:
            self._other_files.append(other_files.other_file(source, inner))
        return []

    def _add(self, inner: str, contents: Contents) -> None:
        self.warnings += contents.warnings
        entries = contents.entries + contents.traits
        if all(entry.role != "state" for entry in entries):
            self._other_files.append(other_files.described(inner, "a file with no values"))
        if (rank := dtensors.rank_of(entries)) is None:
            stem, suffix = os.path.splitext(inner)
            its_format = contents.formats.get("", "")
            file_suffix = suffix_of(contents.dialect or its_format, suffix)
            self._units.append(Unit(stem, suffix, its_format, entries, file_suffix))
        else:
            self._rank_files.append(dtensors.RankFile(inner, rank, entries))
