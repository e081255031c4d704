"""The words in which a scenario is written."""

import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from unscathed.core.errors import UsageError
from unscathed.core.record.base import MAX_STEPS
from unscathed.core.record.plan import PHASE_NAME
from unscathed.faults import Fault


@dataclass(frozen=True, kw_only=True)
class Shrink:
    """`step` is the first to commit without the cell."""

    step: int
    cell: int = -1


@dataclass(frozen=True, kw_only=True)
class Heal:
    """`step` is the first to commit with the cell again."""

    step: int
    cell: int = -1


@dataclass(frozen=True)
class Phase:
    """One run of the job's command, for `steps` steps. Faults strike the target alone.

    A phase that resumes goes on from the one before it. With `expect`, exactly those shrinks and
    heals must happen; without, any that the faults account for may.
    """

    name: str
    _: KW_ONLY
    steps: int
    save: bool = False
    resume: bool = False
    faults: Sequence[Fault] = ()
    expect: Sequence[Shrink | Heal] | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch(PHASE_NAME, self.name):
            raise UsageError(
                f"Phase name {self.name!r} names a folder. Use letters, digits, '_', '.' and '-'."
            )
        if type(self.steps) is not int or not 1 <= self.steps <= MAX_STEPS:
            raise UsageError(
                f"Phase '{self.name}' has steps={self.steps!r}. Use 1 to {MAX_STEPS:,}."
            )
        for fault in self.faults:
            if not isinstance(fault, Fault):
                raise UsageError(f"Phase '{self.name}' has the fault {fault!r}. Use Fault(...).")
