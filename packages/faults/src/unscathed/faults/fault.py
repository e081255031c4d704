"""What strikes whom, and when."""

import re
from dataclasses import KW_ONLY, dataclass, replace

from unscathed.core.errors import UsageError
from unscathed.core.text import plural, unknown

KINDS = {
    "kill": "the rank gets SIGKILL",
    "exit": "the rank exits at once with code 1, with no clean-up",
    "segfault": "the rank reads address zero",
    "stop_cell": "the cell is stopped at the end of the step",
    "start_cell": "the cell is started at the end of the step, and the job waits for its heal",
}
# The job carries these out itself, on a whole cell.
ACTIONS = ("stop_cell", "start_cell")

POINTS = {
    "step_start": "before anything else in an attempt",
    "forward": "before a forward pass",
    "backward": "at the start of a backward pass",
    "before_allreduce": "after the last backward pass, before gradients leave the cell",
    "in_allreduce": "while gradients are being summed across cells",
    "before_commit": "with the summed gradients in hand, before the vote",
    "after_commit": "once the step has committed",
    "optimizer_step": "between the update of the weights and that of the learning rate",
    "step_end": "after the whole update",
    "connect": "while cells connect, at the first step and after each change of members",
    "heal_send": "on the donor, part-way through a heal",
    "heal_receive": "on the joining cell, part-way through its heal",
    "save": "while a checkpoint is being saved at the end of the step",
    "generate": "while a rollout engine generates",
    "weight_sync": "half-way through the publishing of weights, on an engine or on the sender",
}

ENGINE_POINTS = ("generate", "weight_sync")

_NUMBERS = ("step", "cell", "rank", "attempt", "engine")
_EXAMPLE = "kill@step=2,point=before_allreduce,cell=-1"


@dataclass(frozen=True)
class Fault:
    """`cell` counts from the end when negative. An empty `point` becomes the kind's default.

    With `engine` it strikes that rollout engine, and no cell. At `generate` the default is `cell`.
    """

    kind: str
    _: KW_ONLY
    step: int
    point: str = ""
    cell: int = -1
    rank: int = 0
    attempt: int = 0
    engine: int | None = None

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise UsageError(unknown("fault", str(self.kind), KINDS))
        if not self.point:
            default = "before_allreduce" if self.engine is None else "generate"
            object.__setattr__(self, "point", "step_end" if self.is_action else default)
        if self.point == "generate" and self.engine is None:
            object.__setattr__(self, "engine", self.cell)
        if self.engine is not None:
            object.__setattr__(self, "cell", 0)
        if self.point not in POINTS:
            raise UsageError(unknown("point", str(self.point), POINTS))
        for key in _NUMBERS:
            value = getattr(self, key)
            if key == "engine" and value is None:
                continue
            if type(value) is not int or (value < 0 and key not in ("cell", "engine")):
                raise UsageError(f"Fault '{self}' has {key}={value!r}. Count from 0.")
        if self.is_action and (self.point, self.rank, self.attempt) != ("step_end", 0, 0):
            raise UsageError(
                f"'{self.kind}' acts on a whole cell at the end of its step. "
                "Give it a step and a cell, and no point, rank or attempt."
            )
        if self.engine is not None and (
            self.point not in ENGINE_POINTS or self.rank or self.attempt
        ):
            raise UsageError(
                "An engine is struck at the point generate or weight_sync, with no rank or attempt."
            )

    @property
    def is_action(self) -> bool:
        return self.kind in ACTIONS

    def __str__(self) -> str:
        if self.is_action:
            return f"{self.kind}@step={self.step},cell={self.cell}"
        if self.engine is not None:
            return f"{self.kind}@step={self.step},point={self.point},engine={self.engine}"
        return (
            f"{self.kind}@step={self.step},point={self.point},cell={self.cell},"
            f"rank={self.rank},attempt={self.attempt}"
        )

    @classmethod
    def parse(cls, spec: str) -> "Fault":
        """Read `KIND@key=value,...`."""
        shown = repr(spec[:200])
        kind, _, settings = spec.lower().partition("@")
        if kind.strip() not in KINDS:
            raise UsageError(f"{unknown('fault', kind.strip(), KINDS)} Write it as {_EXAMPLE}.")
        given: dict[str, str] = {}
        for setting in filter(str.strip, settings.split(",")):
            key, _, value = (piece.strip() for piece in setting.partition("="))
            if key not in (*_NUMBERS, "point"):
                raise UsageError(f"Fault {shown}: {unknown('key', key, (*_NUMBERS, 'point'))}")
            if key in given:
                raise UsageError(f"Fault {shown} gives {key} twice. Keep one.")
            if not value:
                raise UsageError(f"Fault {shown} gives {key} no value. Write it as {_EXAMPLE}.")
            if key != "point" and not re.fullmatch(r"[+-]?[0-9]{1,7}", value):
                raise UsageError(f"Fault {shown} needs a whole number of up to 7 digits for {key}.")
            given[key] = value
        if "step" not in given:
            raise UsageError(f"Fault {shown} has no step. Write it as {_EXAMPLE}.")
        point = given.pop("point", "")
        return cls(kind.strip(), point=point, **{key: int(value) for key, value in given.items()})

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
        return replace(self, cell=self.cell % cells)
