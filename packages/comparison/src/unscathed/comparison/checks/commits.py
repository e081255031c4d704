"""`commits`: a step has one outcome, and no rollback or change of members is undeclared."""

from collections.abc import Iterator

from unscathed.comparison.checks.protocol import Check, Findings, wrong_in
from unscathed.comparison.history.phases import PhaseRecord
from unscathed.comparison.history.run import StoredRun
from unscathed.core.record.events import Checkpoint, Membership, Outcome
from unscathed.core.text import listing, plural


def commits(run: StoredRun) -> Findings:
    for phase in run.phases:
        for problem in _problems(phase, run.plan.cells):
            yield wrong_in(phase.side, f"{phase}: {problem}")
            return ""
    redone = sum(commit.rolled_back for commit in run.target.commits)
    rollbacks = f"; {plural(redone, 'step')} redone after a declared rollback" if redone else ""
    return f"every step has one outcome{rollbacks}"


def _problems(phase: PhaseRecord, cells: int) -> Iterator[str]:
    decided: dict[tuple[int, int], Outcome] = {}
    next_step = phase.plan.first_step
    # None after a rollback, when the job may start over with any of its cells.
    members: set[int] | None = phase.first_members(cells)
    for event in phase.outline:
        if isinstance(event, Checkpoint) and event.event == "resumed":
            next_step = event.step
            members = members if members and not decided else None
        elif isinstance(event, Membership) and members is not None:
            if event.event == "heal" and event.donor not in members:
                yield f"cell {event.cell} healed from cell {event.donor}, which was no member"
            if event.event == "heal":
                members.add(event.cell)
            elif event.event == "shrink":
                members.discard(event.cell)
        elif isinstance(event, Outcome):
            first = decided.setdefault((event.step, event.attempt), event)
            if (first.event, first.cells) != (event.event, event.cells):
                both = f"{_outcome(first)}, and {_outcome(event)}"
                yield f"step {event.step} has two outcomes: {both}"
            elif first is event and event.event != "abort":
                yield from _out_of_line(event, next_step, members, cells)
                next_step, members = event.step + 1, set(event.cells)


def _out_of_line(commit: Outcome, step: int, members: set[int] | None, cells: int) -> Iterator[str]:
    if commit.step == step - 1:
        yield f"step {commit.step} was committed twice, with no rollback declared"
    elif commit.step < step:
        yield f"training went back from step {step} to {commit.step}, with no rollback declared"
    elif commit.step > step:
        yield f"training jumped from step {step} to {commit.step}"
    possible = commit.cells and max(commit.cells) < cells
    if (
        not possible
        or list(commit.cells) != sorted(members or set(commit.cells))
        or members == set()
    ):
        declared = "" if members is None else f", but its members were {listing(sorted(members))}"
        yield f"step {commit.step} has a {_outcome(commit)}{declared}"


def _outcome(outcome: Outcome) -> str:
    return "abort" if outcome.event == "abort" else f"commit on cells {listing(outcome.cells)}"


CHECK = Check("commits", 100, commits, argues_from_absence=True)
