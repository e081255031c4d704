"""A fault: what strikes whom, and when."""

import math
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Literal

from unscathed.core.errors import UsageError
from unscathed.core.faults.kinds import FAULT_KINDS, Kind
from unscathed.core.faults.points import FILE_OPS, HEAL_POINTS, POINTS
from unscathed.core.faults.spelling import COUNTS, EXAMPLE, read_settings, spell
from unscathed.core.text import listing, plural, unknown

LOSSES = {
    "empty": "drops all that is not synced",
    "zeros": "leaves zeros for what is not synced",
    "prefix": "drops half of what is not synced",
    "renames": "undoes the renames that are not synced",
}
"""What a loss of power may do, and the words for each."""

_OF_STORAGE = ("size", "ranks", "writes", "cut", "timeout", "loss")
_OPTIONS = ("factor", "steps", "wake", "delay", "to", "seconds", *_OF_STORAGE)
_UNMODIFIED_ONLY = ("updates", "op", "nth", "path", "named", "waits", *_OF_STORAGE)
_CHOICES = {"op": FILE_OPS, "ranks": ("one", "all"), "loss": LOSSES}
_USUAL_FACTOR, _LARGEST_FACTOR, _LONGEST_DELAY_S = 2.0, 1000, 3600


@dataclass(frozen=True)
class Fault:
    """One fault, for `run` or for `check`. docs/faults.md explains each key.

    Its text is its spelling on the command line, which `parse` reads back.
    """

    kind: str
    _: KW_ONLY
    # At the point `save`, the step that the save follows. That is -1 for a save before any step.
    step: int
    # Empty for the kind's default.
    point: str = ""
    # A negative number counts from the end.
    cell: int = -1
    rank: int = 0
    attempt: int = 0
    # A rollout engine to strike, in place of a rank.
    engine: int | None = None
    factor: float | None = None
    steps: int | None = None
    wake: bool = False
    # Strike from outside, this many seconds after the point.
    delay: float | Literal["random"] | None = None

    # An unmodified job does not know its step, so `check` fills in the rest from the baseline.
    # The updates that the victim has made since it started. None for a writer in the background.
    updates: int | None = None
    # Which operation on a file, in a save or a resume: the `nth` with that `op`, counting from 0.
    op: str | None = None
    nth: int | None = None
    path: str | None = None
    # The size at which a write is cut.
    size: int | None = None
    # Whether `point` is a name that the job gives to probe.point().
    named: bool = False
    # Whether to let a save in the background finish first.
    waits: bool = False
    # Whether it strikes `one` rank or `all`. None for its kind's default.
    ranks: str | None = None
    # Of a slow write: how many writes may end before the kill, or that not even this one does.
    # Of a signal or an error: with `cut`, a kill tears the job's next write after so many.
    writes: int | None = None
    cut: bool = False
    # Whether S3 gives no answer, where it would give 503.
    timeout: bool = False
    loss: str | None = None
    # Of a resize: what {ranks} is from then on.
    to: int | None = None
    # For how long a partition lasts. None for good.
    seconds: int | None = None

    def __post_init__(self) -> None:
        if self.kind not in FAULT_KINDS:
            raise UsageError(unknown("fault", str(self.kind), FAULT_KINDS))
        if self.point == "generate" and self.engine is None and not self.named:
            object.__setattr__(self, "engine", self.cell)
        if self.engine is not None:
            object.__setattr__(self, "cell", 0)
        if not self.point and not self.named:
            object.__setattr__(self, "point", self._default_point())
        if self.point not in POINTS:
            object.__setattr__(self, "named", True)
        if self.traits.takes("factor") and self.factor is None:
            object.__setattr__(self, "factor", _USUAL_FACTOR)
        self._require_sound_values()
        self._require_suitable_place()

    @classmethod
    def parse(cls, spec: str) -> "Fault":
        """Read `KIND@key=value,...`."""
        kind, _, settings = spec.partition("@")
        pairs = (setting.partition("=")[::2] for setting in filter(str.strip, settings.split(",")))
        return fault_from_text(kind, pairs, repr(spec[:200]))

    def __str__(self) -> str:
        if self.is_action:
            keys = ["step", "cell"]
        elif self.engine is not None:
            keys = ["step", "point", "engine"]
        else:
            keys = ["step", "point", "cell", "rank", *["attempt"] * (not self.counts_updates)]
        extras = self._given(*dict.fromkeys([*_UNMODIFIED_ONLY, *_OPTIONS]))
        keys += [key for key in extras if key != "named" or self.point in POINTS]
        settings = (f"{key}={spell(getattr(self, key))}" for key in keys)
        return f"{self.kind}@{','.join(settings)}"

    @property
    def traits(self) -> Kind:
        """Its kind's row in the table."""
        return FAULT_KINDS[self.kind]

    @property
    def is_action(self) -> bool:
        return self.traits.is_action

    @property
    def counts_updates(self) -> bool:
        """Whether its moment is given as an unmodified job can tell it."""
        return self.updates is not None or self.nth is not None

    @property
    def reaches_all_ranks(self) -> bool:
        by_default = self.traits.is_graceful or self.traits.spoils_files or self.traits.resizes
        return self.ranks == "all" if self.ranks else by_default

    @property
    def stops_the_job(self) -> bool:
        """Whether all of the job's processes die at once, its launcher too."""
        return self.traits.spoils_files or (self.traits.kills and self.reaches_all_ranks)

    @property
    def strikes_a_read(self) -> bool:
        return self.op == "read" or self.traits.ops == ("read",)

    def placed(self, cells: int, ranks_per_cell: int, engines: int = 0) -> "Fault":
        """This fault with its victim counted from 0, if the layout has that victim."""
        if self.engine is not None:
            if not -engines <= self.engine < engines:
                have = plural(engines, "rollout engine") if engines else "no rollout engines"
                raise UsageError(f"Fault '{self}' cannot strike: the job has {have}.")
            return replace(self, engine=self.engine % engines)
        if not -cells <= self.cell < cells:
            raise UsageError(
                f"Fault '{self}' cannot strike: the job has {plural(cells, 'cell')}. "
                f"Use a cell from 0 to {cells - 1}, or -1 for the last."
            )
        if self.rank >= ranks_per_cell:
            raise UsageError(
                f"Fault '{self}' cannot strike: a cell has {plural(ranks_per_cell, 'rank')}. "
                f"Use a rank from 0 to {ranks_per_cell - 1}."
            )
        if self.point in HEAL_POINTS and cells < 2 and not self.named:
            raise UsageError(
                f"Fault '{self}' cannot strike: the job has one cell, and a heal takes two."
            )
        return replace(self, cell=self.cell % cells)

    def require_fit_for_a_scenario(self) -> None:
        """Refuse what only `check` can follow, since only it watches a job's files and updates."""
        if self.traits.is_for_check_alone:
            raise UsageError(f"Only 'unscathed check' can make '{self.kind}' happen.")
        if self.point not in POINTS:
            raise UsageError(unknown("point", str(self.point), POINTS))
        for key in self._given(*_UNMODIFIED_ONLY):
            raise UsageError(f"Fault '{self}' has {key}, which only 'unscathed check' takes.")
        if self.step < 0:
            raise UsageError(f"Fault '{self}' has step={self.step}. Count from 0.")

    def _given(self, *keys: str) -> list[str]:
        values = {key: getattr(self, key) for key in keys}
        return [key for key, value in values.items() if value is not None and value is not False]

    @property
    def _names_an_operation(self) -> bool:
        """The path of `damage` is that of the file which it spoils, and tells no moment."""
        has_own_path = self.traits.spoils_files and not self.traits.file_ops
        return bool(self._given("op", "nth", *["path"] * (not has_own_path)))

    def _default_point(self) -> str:
        if self.engine is not None:
            return "generate"
        if self._names_an_operation:
            return "save"
        return self.traits.points[0] if self.delay is None else "step_start"

    def _require_sound_values(self) -> None:
        lowest = {"cell": -math.inf, "engine": -math.inf, "step": -(self.point == "save")}
        for key in dict.fromkeys(["step", "cell", "rank", "attempt", *self._given(*COUNTS)]):
            if type(value := getattr(self, key)) is not int or value < lowest.get(key, 0):
                raise UsageError(f"Fault '{self}' has {key}={value!r}. Count from 0.")
        for key in self._given(*_OPTIONS):
            if not self.traits.takes(key):
                kinds = listing(name for name, kind in FAULT_KINDS.items() if kind.takes(key))
                raise UsageError(f"'{self.kind}' takes no {key}. That is for {kinds}.")
        for key in self._given(*_CHOICES):
            if (value := getattr(self, key)) not in _CHOICES[key]:
                raise UsageError(unknown(f"value of {key}", str(value), _CHOICES[key]))
        if self.seconds is not None and not 0 < self.seconds <= _LONGEST_DELAY_S:
            raise UsageError(f"Fault '{self}' needs 1 to {_LONGEST_DELAY_S} seconds, or none.")
        if self.to == 0:
            raise UsageError(f"Fault '{self}' leaves no rank. Use to=1 or more.")
        if self.steps == 0:
            raise UsageError(f"Fault '{self}' lasts for no step. Use steps=1 or more.")
        if self.factor is not None and not _is_within(self.factor, 1.001, _LARGEST_FACTOR):
            raise UsageError(f"Fault '{self}' needs a factor above 1, up to {_LARGEST_FACTOR}.")
        if self.delay not in (None, "random") and not _is_within(self.delay, 0, _LONGEST_DELAY_S):
            raise UsageError(
                f"Fault '{self}' needs a delay of 0 to {_LONGEST_DELAY_S} seconds, or 'random'."
            )

    def _require_suitable_place(self) -> None:
        kind = self.traits
        points = kind.points if self.engine is None else kind.points_on_an_engine
        if self.is_action and (self.point, self.rank, self.attempt) != ("step_end", 0, 0):
            raise UsageError(
                f"'{self.kind}' acts on a whole cell at the end of its step. "
                "Give it a step and a cell, and no point, rank or attempt."
            )
        if not points:
            raise UsageError(f"'{self.kind}' cannot strike an engine.")
        if self.engine is not None and (self.point not in points or self.rank or self.attempt):
            raise UsageError(
                "An engine is struck at the point generate or weight_sync, with no rank or attempt."
            )
        if not (kind.ends_a_rank if self.named else self.point in points):
            where = listing(points, "or")
            raise UsageError(f"'{self.kind}' cannot strike at {self.point}. Use {where}.")
        if kind.strikes_a_save and self.attempt:
            raise UsageError(f"'{self.kind}' strikes the first save of its step. Drop attempt.")
        if self._names_an_operation and (self.point != "save" or self.named):
            raise UsageError(f"Fault '{self}' names a change to a file, which needs point=save.")
        if self._names_an_operation and not kind.file_ops:
            raise UsageError(f"'{self.kind}' cannot strike at a file. Drop op, nth and path.")
        if kind.is_catchable and self.cut and self.point == "save":
            raise UsageError(
                f"With cut, '{self.kind}' strikes at a point of a step. Drop the file."
            )
        if self.op and self.op not in kind.file_ops:
            ops = listing(kind.file_ops, "or")
            raise UsageError(f"'{self.kind}' takes no op={self.op}. Use {ops}.")


Faults = tuple[Fault, ...]
"""The faults of one run, in order."""


def fault_from_text(kind: str, settings: Iterable[tuple[str, str]], shown: str) -> Fault:
    kind = kind.strip().lower()
    if kind not in FAULT_KINDS:
        raise UsageError(f"{unknown('fault', kind, FAULT_KINDS)} Write it as {EXAMPLE}.")
    return Fault(kind, **read_settings(kind, settings, shown))


def _is_within(value: object, low: float, high: float) -> bool:
    return isinstance(value, int | float) and low <= value <= high
