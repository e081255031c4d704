"""The words in which a scenario is written."""

import re
from collections.abc import Iterable, Sequence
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
    heals must happen; without, any that the faults account for may. The target must begin without
    its last `spare_cells` cells, each of which joins only at a `start_cell`.
    """

    name: str
    _: KW_ONLY
    steps: int
    save: bool = False
    resume: bool = False
    faults: Sequence[Fault] = ()
    expect: Sequence[Shrink | Heal] | None = None
    spare_cells: int = 0

    def __post_init__(self) -> None:
        if not re.fullmatch(PHASE_NAME, self.name):
            raise UsageError(
                f"Phase name {self.name!r} names a folder. Use letters, digits, '_', '.' and '-'."
            )
        if type(self.steps) is not int or not 1 <= self.steps <= MAX_STEPS:
            raise UsageError(
                f"Phase '{self.name}' has steps={self.steps!r}. Use 1 to {MAX_STEPS:,}."
            )
        if type(self.spare_cells) is not int or self.spare_cells < 0:
            raise UsageError(
                f"Phase '{self.name}' has spare_cells={self.spare_cells!r}. Use 0 or more."
            )
        self._keep_as_tuple("faults", Fault)
        if self.expect is not None:
            self._keep_as_tuple("expect", Shrink, Heal)

    def _keep_as_tuple(self, field: str, *kinds: type) -> None:
        """An iterator would be empty at its second reading, and then nothing would be planned."""
        given = getattr(self, field)
        advice = f"Use a list of {' and '.join(f'{kind.__name__}(...)' for kind in kinds)}."
        if isinstance(given, str) or not isinstance(given, Iterable):
            raise UsageError(f"Phase '{self.name}' has {field}={given!r}. {advice}")
        items = tuple(given)
        for item in items:
            if not isinstance(item, kinds):
                raise UsageError(f"Phase '{self.name}' has {item!r} in {field}. {advice}")
        object.__setattr__(self, field, items)
