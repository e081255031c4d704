"""What strikes whom, and when."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Literal

from unscathed.core.errors import UsageError
from unscathed.core.faults.kinds import (
    ACTIONS,
    HEAL_POINTS,
    KINDS,
    OF_THE_DISK,
    POINTS,
    SIGNALLED,
    points_of,
)
from unscathed.core.faults.spelling import COUNTS, EXAMPLE, read_settings
from unscathed.core.text import listing, plural, unknown

_KINDS_WITH = {"factor": ("slow",), "steps": ("slow",), "wake": ("stop",), "delay": SIGNALLED}
_USUAL_FACTOR, _LARGEST_FACTOR, _LONGEST_DELAY_S = 2.0, 1000, 3600


@dataclass(frozen=True)
class Fault:
    """`cell` counts from the end when negative. An empty `point` becomes the kind's default.

    With `engine` it strikes that rollout engine, and no cell. At `generate` the default is `cell`.
    With `delay` it strikes from outside, that many seconds after the point.
    """

    kind: str
    _: KW_ONLY
    step: int
    point: str = ""
    cell: int = -1
    rank: int = 0
    attempt: int = 0
    engine: int | None = None
    factor: float | None = None
    steps: int | None = None
    wake: bool = False
    delay: float | Literal["random"] | None = None

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise UsageError(unknown("fault", str(self.kind), KINDS))
        if self.point == "generate" and self.engine is None:
            object.__setattr__(self, "engine", self.cell)
        if self.engine is not None:
            object.__setattr__(self, "cell", 0)
        if not self.point:
            object.__setattr__(self, "point", self._default_point())
        if self.kind == "slow" and self.factor is None:
            object.__setattr__(self, "factor", _USUAL_FACTOR)
        if self.point not in POINTS:
            raise UsageError(unknown("point", str(self.point), POINTS))
        self._require_sound_values()
        self._require_suitable_place()

    def _default_point(self) -> str:
        if self.engine is not None:
            return "generate"
        if self.kind == "slow":
            return "backward"
        return points_of(self.kind)[0] if self.delay is None else "step_start"

    def _require_sound_values(self) -> None:
        for key in COUNTS:
            value = getattr(self, key)
            if value is None and key in ("engine", "steps"):
                continue
            if type(value) is not int or (value < 0 and key not in ("cell", "engine")):
                raise UsageError(f"Fault '{self}' has {key}={value!r}. Count from 0.")
        for key in self._extras():
            if self.kind not in _KINDS_WITH[key]:
                kinds = listing(_KINDS_WITH[key])
                raise UsageError(f"'{self.kind}' takes no {key}. That is for {kinds}.")
        if self.steps == 0:
            raise UsageError(f"Fault '{self}' lasts for no step. Use steps=1 or more.")
        if self.factor is not None and not _is_within(self.factor, 1.001, _LARGEST_FACTOR):
            raise UsageError(f"Fault '{self}' needs a factor above 1, up to {_LARGEST_FACTOR}.")
        if self.delay not in (None, "random") and not _is_within(self.delay, 0, _LONGEST_DELAY_S):
            raise UsageError(
                f"Fault '{self}' needs a delay of 0 to {_LONGEST_DELAY_S} seconds, or 'random'."
            )

    def _require_suitable_place(self) -> None:
        points = points_of(self.kind, on_engine=self.engine is not None)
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
        if self.point not in points:
            where = listing(points, "or")
            raise UsageError(f"'{self.kind}' cannot strike at {self.point}. Use {where}.")
        if self.kind in OF_THE_DISK and self.attempt:
            raise UsageError(f"'{self.kind}' strikes the first save of its step. Drop attempt.")

    def _extras(self) -> dict[str, object]:
        values = {key: getattr(self, key) for key in _KINDS_WITH}
        return {
            key: value for key, value in values.items() if not (value is None or value is False)
        }

    @property
    def is_action(self) -> bool:
        return self.kind in ACTIONS

    def __str__(self) -> str:
        if self.is_action:
            return f"{self.kind}@step={self.step},cell={self.cell}"
        victim = f"cell={self.cell},rank={self.rank},attempt={self.attempt}"
        victim = victim if self.engine is None else f"engine={self.engine}"
        extras = "".join(f",{key}={value}".lower() for key, value in self._extras().items())
        return f"{self.kind}@step={self.step},point={self.point},{victim}{extras}"

    @classmethod
    def parse(cls, spec: str) -> "Fault":
        """Read `KIND@key=value,...`."""
        kind, _, settings = spec.partition("@")
        pairs = (setting.partition("=")[::2] for setting in filter(str.strip, settings.split(",")))
        return fault_from_text(kind, pairs, repr(spec[:200]))

    def placed(self, cells: int, ranks_per_cell: int, engines: int = 0) -> "Fault":
        """This fault with its victim counted from 0, if the layout has that victim."""
        if self.engine is not None:
            if not -engines <= self.engine < engines:
                have = plural(engines, "rollout engine") if engines else "no rollout engines"
                raise UsageError(f"Fault '{self}' cannot strike: the mode has {have}.")
            return replace(self, engine=self.engine % engines)
        if not -cells <= self.cell < cells:
            raise UsageError(
                f"Fault '{self}' cannot strike: the mode has {plural(cells, 'cell')}. "
                f"Use a cell from 0 to {cells - 1}, or -1 for the last."
            )
        if self.rank >= ranks_per_cell:
            raise UsageError(
                f"Fault '{self}' cannot strike: a cell has {plural(ranks_per_cell, 'rank')}. "
                f"Use a rank from 0 to {ranks_per_cell - 1}."
            )
        if self.point in HEAL_POINTS and cells < 2:
            raise UsageError(
                f"Fault '{self}' cannot strike: the mode has one cell, and a heal takes two."
            )
        return replace(self, cell=self.cell % cells)


def fault_from_text(kind: str, settings: Iterable[tuple[str, str]], shown: str) -> Fault:
    kind = kind.strip().lower()
    if kind not in KINDS:
        raise UsageError(f"{unknown('fault', kind, KINDS)} Write it as {EXAMPLE}.")
    return Fault(kind, **read_settings(kind, settings, shown))


def _is_within(value: object, low: float, high: float) -> bool:
    return isinstance(value, int | float) and low <= value <= high
