"""From all the differences at a step to the one that is their cause."""

from collections.abc import Mapping, Sequence

from unscathed.comparison.causes.differences import Difference
from unscathed.comparison.history.history import Commit, Place
from unscathed.core.record.events import Checkpoint, Membership, Outcome
from unscathed.core.record.result import Divergence
from unscathed.core.text import natural_order, plural

# Causes before their effects. An update carries the optimizer's state into the weights, but a
# heal or a resume sets both, and then wrong weights are the plainer finding.
_FLOW = ("scheduler", "lr", "rng", "other", "inputs", "gradients")
_AFTER_UPDATE = ("optimizer", "weights", "buffers", *_FLOW)
_AFTER_RESTORE = ("weights", "buffers", "optimizer", *_FLOW)
_RESUMED = "right after a resume"


def first_cause(commit: Commit, differences: Mapping[Place, Sequence[Difference]]) -> Divergence:
    restores = {cell: _restore_before(commit, cell) for cell in {cell for cell, _ in differences}}
    order = _AFTER_RESTORE if any(restores.values()) else _AFTER_UPDATE
    _, place = min((order.index(d.entry.part), at) for at, ds in differences.items() for d in ds)
    parts = {difference.entry.part for difference in differences[place]}
    part = min(parts, key=order.index)
    first, *others = sorted(
        (difference for difference in differences[place] if difference.entry.part == part),
        key=lambda d: (d.entry.scope == "micro_batch", natural_order(d.entry.label)),
    )
    description = first.describe()
    if others:
        alike = first.pattern and all(other.pattern == first.pattern for other in others)
        description += (
            f"; {len(others)} more like it" if alike else f"; and {plural(len(others), 'other')}"
        )
    recorded = {item.entry.part for item in commit.reports[place].items.values()}
    return Divergence(
        step=commit.step,
        cell=place[0],
        rank=place[1],
        part=part,
        name=first.entry.label.removeprefix(f"{part}/"),
        phase=commit.phase.plan.name,
        context=restores[place[0]] or _other_context(commit),
        description=description,
        equal=tuple(name for name in _AFTER_RESTORE if name in recorded - parts),
    )


def summary(divergence: Divergence) -> str:
    where = f"step {divergence.step}, cell {divergence.cell} rank {divergence.rank}"
    return f"{where}: {divergence.part} {divergence.name} {divergence.description}"


def advice(commit: Commit, divergence: Divergence) -> str:
    """A further line for a message, where the difference has a well-known harmless cause."""
    if (divergence.part, divergence.context) != ("buffers", _RESUMED):
        return ""
    first, own = (
        commit.reports[place].items.get(f"buffers/{divergence.name}")
        for place in (min(commit.reports), (divergence.cell, divergence.rank))
    )
    if not (first and own) or own is first or own.entry != first.entry:
        return ""
    return (
        "\nIt holds the first rank's buffers. If DDP would broadcast those anyway, do so before "
        "probe.begin_step and probe.finish; otherwise save each rank's own."
    )


def _since_previous_commit(commit: Commit) -> list[Membership | Checkpoint]:
    events: list[Membership | Checkpoint] = []
    for event in commit.phase.outline:
        if event is commit.outcome:
            break
        if isinstance(event, Outcome) and event.event != "abort":
            events = []
        elif isinstance(event, Membership | Checkpoint):
            events.append(event)
    return events


def _restore_before(commit: Commit, cell: int) -> str | None:
    for event in reversed(_since_previous_commit(commit)):
        if isinstance(event, Membership) and event.event == "heal" and event.cell == cell:
            return f"right after its heal from cell {event.donor}"
        if event.event == "resumed":
            return _RESUMED if event.step else "right after a start from nothing"
    return None


def _other_context(commit: Commit) -> str:
    for event in _since_previous_commit(commit):
        if isinstance(event, Membership) and event.event == "shrink":
            return f"right after the loss of cell {event.cell}"
    return "in the state that the run ended with" if commit.is_final else ""
