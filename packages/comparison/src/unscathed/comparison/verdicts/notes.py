"""What a check's user should know besides its verdict."""

from collections.abc import Iterator

from unscathed.comparison.verdicts.stored_check import StoredCheck
from unscathed.core.faults.kinds import ALL_KINDS, OFFERED_KINDS
from unscathed.core.text import listing, plural

_MOST_OF_A_KIND = 20


def notes_on(check: StoredCheck) -> Iterator[str]:
    tried = check.tried
    if allowed := check.search.allowed:
        names = listing(allowed, at_most=_MOST_OF_A_KIND)
        yield f"Allowed to be lost, and put right from the baseline: {names}."
    yield from check.of_baselines.notes
    if tried and any(process.has_ordered_sums for process in check.runs[0].processes):
        yield (
            "In every run, DDP's gradients were summed in the order of the ranks. On its own it "
            "sums in another order after a restart, so a resume then differs by rounding alone."
        )
    if tried:
        yield from (f"The job went on, though {what}." for what in check.runs[0].not_emulated)
    caveats = sorted({caveat for one in tried for caveat in one.judgement.notes})
    yield from caveats[:_MOST_OF_A_KIND]
    # After a hang, that is what any job needs.
    others = (one for one in tried if not any(fault.traits.halts for fault in one.plan.faults))
    outcomes = ({launch.outcome for launch in one.run.trial.log.launches} for one in others)
    if blocked := sum("blocked" in of_plan for of_plan in outcomes):
        plans = plural(blocked, "plan")
        yield f"In {plans} the job neither ended nor went on after the fault, and was restarted."
    if unstruck := [one for one in tried if one.outcome == "never struck"]:
        first = unstruck[0].plan
        yield f"The faults of {plural(len(unstruck), 'plan')} never struck, such as: {first}."
    if equal := check.search.equal_states:
        yield f"Tried once: {plural(equal, 'other plan')} would leave the same files as another."
    if tried and ALL_KINDS in check.search.job.kinds:
        planned = {fault.kind for plan in check.search.plans for fault in plan.faults}
        if spared := [kind for kind in OFFERED_KINDS if kind not in planned]:
            yield f"This job has nothing for {listing(spared, 'or')} to strike."
    yield from _left_alone(check)


def _left_alone(check: StoredCheck) -> Iterator[str]:
    runs = [*check.runs, *(one.run.trial for one in check.tried)]
    # The first copy of each is the user's own.
    paths = {p: kept for run in reversed(runs) for p, kept in run.log.outside.left_alone.items()}
    for path, kept in sorted(paths.items())[:_MOST_OF_A_KIND]:
        original = f" What it held before is in {kept}." if kept else ""
        yield f"{path} was not put back, since another program may have changed it too.{original}"
