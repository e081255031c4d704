"""The check `straggler`. The analysis reads timings alone; only here do they meet the plan."""

from pathlib import Path

from unscathed.comparison.checks import Check, Findings, unproven, wrong
from unscathed.comparison.history import StoredRun
from unscathed.core.faults.fault import Fault
from unscathed.core.faults.points import STAGES
from unscathed.core.faults.wording import in_words
from unscathed.core.text import listing
from unscathed.profiler.findings import Analysis, Straggler
from unscathed.profiler.stages import FEWEST_STEPS, LEAST_LOSS, MILD, WARM_UP_STEPS

_STAGE_AT = {point: stage for stage, point in STAGES.items()}


def analyse_run(folder: Path, side: str = "target") -> Analysis:
    from unscathed.profiler import analyse

    return analyse(folder / side if (folder / side).is_dir() else ())


def straggler(run: StoredRun) -> Findings:
    faults = [fault for phase in run.plan.phases for fault in phase.faults if fault.factor]
    slowed: dict[object, Fault] = {
        (fault.cell, fault.rank, _STAGE_AT.get(fault.point)): fault for fault in faults
    }
    if not slowed or run.shortfall():
        yield unproven(run.shortfall() or "the plan slows no rank")
        return ""
    analysis = analyse_run(run.folder)
    named: dict[object, Straggler] = {
        (one.cell, one.rank, one.stage): one for one in analysis.stragglers
    }
    for place, one in named.items():
        if place not in slowed and not (one.cause == "uneven work" and _by_design(run, one.cell)):
            yield wrong(f"no fault accounts for this finding: {one}")
    for place, fault in slowed.items():
        if place not in named or named[place].cause == "uneven work":
            missed = f"the {in_words(fault)} was not named"
            doubt = analysis.too_thin or _doubt(fault, analysis, run.plan.phases[-1].end_step)
            yield unproven(f"{missed}. {doubt}") if doubt else wrong(missed)
    return f"named {listing(named[place] for place in slowed if place in named)}"


def _doubt(fault: Fault, analysis: Analysis, end_step: int) -> str | None:
    """Why a sound profiler, too, may miss it."""
    if (fault.factor or 1) < (analysis.resolution or 1):
        return f"In this run's noise it takes {analysis.resolution}x to show. Try more --steps."
    if min(fault.steps or end_step, end_step - fault.step) < WARM_UP_STEPS + FEWEST_STEPS:
        return "It lasts for too few steps."
    is_over = fault.steps and fault.step + fault.steps < end_step
    if is_over and (fault.factor or 1) <= MILD:
        return "It is mild and ends early, like the slow spells of a shared host."
    for rank in analysis.ranks:
        if (rank.cell, rank.rank) == (fault.cell, fault.rank):
            extra = rank.seconds.get(_STAGE_AT.get(fault.point, ""), 0) * (
                1 - 1 / (fault.factor or 1)
            )
            if extra < 2 * LEAST_LOSS * sum(rank.seconds.values()):
                return "It costs too little of a step to be worth naming. Try a larger factor."
    return None


def _by_design(run: StoredRun, cell: int | None) -> bool:
    """A mode may give one cell more micro-batches than the others, with or without a fault."""
    found = analyse_run(run.folder, "baseline").stragglers
    return any((one.cell, one.cause) == (cell, "uneven work") for one in found)


CHECK = Check("straggler", 150, straggler, is_standard=False, argues_from_absence=True)
"""It lives here and not with the others, since `comparison` knows nothing of the profiler."""
