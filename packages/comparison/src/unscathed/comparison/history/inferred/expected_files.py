"""What the runs with no fault say that a job's files must hold."""

import functools
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import PurePosixPath

from unscathed.comparison.history.inferred.baseline import Baseline
from unscathed.comparison.history.inferred.file_values import CLOSING, IN_OUT, WHOLE
from unscathed.comparison.history.inferred.trial import Trial, position_at
from unscathed.comparison.history.inferred.values import float_type, is_tensor
from unscathed.core.record.search import StoredFile
from unscathed.core.secrets import words_of
from unscathed.core.text import natural_order, template

# A plain value with such a name tells of the run, and not of the training.
_OF_THE_RUN = re.compile(
    r"resum|restart|this_run|(?<![a-z_])(attempts?|(start|first|initial)_(step|epoch|iter\w*))\)?$"
    # Megatron keeps among its arguments where this start began.
    r"|\bargs\.(iteration|num_floating_point_operations_so_far)\b",
    re.I,
)
# A part of a run may be too short to last longer when we slow the run down.
_OF_A_DURATION = {"time", "elapsed", "duration", "runtime", "seconds", "sec", "secs", "s"}
_SHORT_DURATION = re.compile(r"0(\.[0-9]{1,3})?")
# These follow from a scheduler's other fields, or say only how it was built.
_BOOKKEEPING = ("._last_lr", "._step_count", "._get_lr_called_within_step", "._is_initial")
# As in the state, a generator that differs with no effect is no failure.
_OF_A_GENERATOR = re.compile(r"(?<![a-z])(p?rngs?|random_state|rand_state|seed$)(?![a-z])", re.I)
_GENERATOR_STATE = ("uint8[5056] ", "uint32[624] ")
_SMALLEST_LIMIT = 1e-4


class ExpectedFiles:
    def __init__(
        self,
        baseline: Baseline,
        later: Sequence[Trial],
        restart_options: Collection[str],
        noise: float | None,
    ) -> None:
        """`restart_options` are those that only a restart is given, and that a job may save.

        Under `tolerance`, `noise` is the share by which a float may differ.
        """
        self._baseline, self._restart_options, self._noise = baseline, restart_options, noise
        self.files = baseline.second.read_files()
        self.others = [trial.read_files() for trial in (baseline.first, *later)]
        self.final = {file.path: file for file in self.files if file.is_final}
        self.by_kind = by_kind(self.files)

    def position(self, t: float) -> int:
        return position_at(self._baseline.leader, t)

    @property
    def has_early_save(self) -> bool:
        return any(float_tensors(file) for file in self.files if not self.position(file.opened))

    def is_log(self, file: StoredFile) -> bool:
        """Whether it is a text that grows as the job trains. Its rows count, not its values."""
        if not file.rows:
            return False
        opened, versions = self.position(file.opened), self.by_kind[template(file.path)]
        if opened < self.position(file.written):
            # A file for the results may be opened at the start, and filled at the end.
            is_filled_late = self.position(file.written) >= self._baseline.updates
            return file.is_appended or max(file.rows.values()) > 1 or not is_filled_late
        if file.is_appended:
            return opened < self._baseline.updates
        # It may be written anew each time, with all the rows that it had.
        return any(v.path == file.path and v.rows == {} and not v.values for v in versions)

    def is_result(self, file: StoredFile) -> bool:
        """Whether files of its kind are written only after the last step."""
        versions = self.by_kind[template(file.path)]
        return all(self.position(v.opened) >= self._baseline.updates for v in versions)

    def differences(self, expected: StoredFile, found: StoredFile) -> tuple[list[str], list[str]]:
        """The names of the values that are wrong, and of those that differ and may."""
        wrong, excused = [], []
        values = found.values or {}
        for name, value in self._compared(expected, found):
            if values.get(name) == value or self._varies(name, value, expected, found):
                continue
            if self._tells_of_the_run(name, value, values.get(name, "")):
                excused.append(name)
            elif not _is_of_no_effect(name, value):
                wrong.append(name)
        return wrong, excused

    def _compared(self, expected: StoredFile, found: StoredFile) -> Iterator[tuple[str, str]]:
        """Of a log, only the closing rows that are unlike its others."""
        is_log = self.is_log(expected)
        for name, value in (expected.values or {}).items():
            if is_log:
                form = name.removeprefix(CLOSING).partition(",")[0]
                if (expected.rows or {}).get(form) == 1 and name in (found.values or {}):
                    yield name, value
            elif not name.startswith(CLOSING):
                yield name, value

    def ends_otherwise(self, log: StoredFile, found: StoredFile) -> bool:
        """Whether its last rows differ in a number that the runs with no fault agree on."""
        names = (log.values or {}).keys() - self._varying[template(log.path)]
        others = (found.values or {}).items() - (log.values or {}).items()
        return any(name.startswith(CLOSING) and name in names for name, _ in others)

    def describes_the_start(self, file: StoredFile) -> bool:
        """Whether it is written before any step, as a copy of the arguments is."""
        return not self.position(file.written) and not float_tensors(file)

    def is_opaque(self, file: StoredFile) -> bool:
        """Whether nothing of it can be compared: we cannot read it, and it differs in every run."""
        return list(file.values or ()) == [WHOLE] and WHOLE in self._varying[template(file.path)]

    def recurs(self, file: StoredFile) -> bool:
        """Whether every run with no fault leaves such a file."""
        return all(file.path in twins for twins in self._twins)

    def is_renamed_in_each_run(self, file: StoredFile) -> bool:
        return any(twins[file.path].path != file.path for twins in self._twins)

    @functools.cached_property
    def _twins(self) -> list[dict[str, StoredFile]]:
        """Each other run's counterpart of each final file, whose name may hold a time."""
        runs = []
        for files in self.others:
            theirs = {file.path: file for file in files if file.is_final}
            twins = {path: theirs[path] for path in self.final.keys() & theirs.keys()}
            unpaired = defaultdict[str, list[str]](list)
            for path in sorted(theirs.keys() - twins.keys(), key=natural_order):
                unpaired[loose_kind(path)].append(path)
            for path in sorted(self.final.keys() - twins.keys(), key=natural_order, reverse=True):
                if candidates := unpaired[loose_kind(path)]:
                    twins[path] = theirs[candidates.pop()]
            runs.append(twins)
        return runs

    @functools.cached_property
    def _varying(self) -> defaultdict[str, set[str]]:
        """By kind of file, the names of the values that differ between runs with no fault."""
        varying = defaultdict[str, set[str]](set)
        for files, twins in zip(self.others, self._twins, strict=True):
            pairs = [(self.final[path], twin) for path, twin in twins.items()]
            for kind, theirs in by_kind(file for file in files if not file.is_final).items():
                ours = [file for file in self.by_kind.get(kind, ()) if not file.is_final]
                pairs += zip(ours, theirs, strict=False)
            for a, b in pairs:
                items = (a.values or {}).items() - (b.values or {}).items()
                varying[template(a.path)].update(name for name, _ in items)
        return varying

    def _tells_of_the_run(self, name: str, expected: str, found: str) -> bool:
        if is_tensor(expected):
            return False
        is_option = re.split(r"[.(]", name.removesuffix(")"))[-1] in self._restart_options
        is_source = expected in ("None", "False") and found.endswith(IN_OUT)
        is_timed = _OF_A_DURATION.intersection(words_of(name)[-1:])
        is_brief = all(map(_SHORT_DURATION.fullmatch, (expected, found)))
        return is_option or is_source or bool((is_timed and is_brief) or _OF_THE_RUN.search(name))

    def _varies(self, name: str, value: str, expected: StoredFile, found: StoredFile) -> bool:
        is_float = float_type(value) or _fraction(value) is not None
        if self._noise is not None and is_float:
            return self._is_noise(name, expected, found)
        return name in self._varying[template(expected.path)]

    def _is_noise(self, name: str, expected: StoredFile, found: StoredFile) -> bool:
        """A tensor is held to its mean magnitude, which is all that is kept of it."""
        a, b = (_size_of(name, file) for file in (expected, found))
        if a is None:
            return True
        twins = (twins.get(expected.path) for twins in self._twins)
        sizes = (_size_of(name, twin) for twin in twins if twin)
        own_noise = max((abs(size - a) for size in sizes if size is not None), default=0.0)
        limit = max(self._noise or 0.0, _SMALLEST_LIMIT) * abs(a)
        # What varies by more than the job's noise is a time or the like.
        return b is not None and (abs(a - b) <= limit or own_noise > limit / 10)


def by_kind(files: Iterable[StoredFile]) -> dict[str, list[StoredFile]]:
    kinds = defaultdict[str, list[StoredFile]](list)
    for file in sorted(files, key=lambda file: (natural_order(file.path), file.opened)):
        kinds[template(file.path)].append(file)
    return kinds


def loose_kind(path: str) -> str:
    """A file's kind, whatever the folders above it are called."""
    parts = PurePosixPath(path).parts
    return "/" * len(parts) + template(parts[-1] if parts else "")


def float_tensors(file: StoredFile) -> dict[str, str]:
    return {name: value for name, value in (file.values or {}).items() if float_type(value)}


def _is_of_no_effect(name: str, value: str) -> bool:
    is_generator = value.startswith(_GENERATOR_STATE) or _OF_A_GENERATOR.search(name)
    return name.endswith(_BOOKKEEPING) or bool(is_generator and not float_type(value))


def _fraction(value: str) -> float | None:
    try:
        return None if value.lstrip("-").isdecimal() else float(value)
    except ValueError:
        return None


def _size_of(name: str, file: StoredFile) -> float | None:
    if name in file.magnitudes:
        return file.magnitudes[name]
    try:
        return float((file.values or {})[name])
    except (KeyError, ValueError):
        return None
