"""Settling the doubts that one run of a plan leaves, by running it again with one thing changed.

Each function amends a judgement. If its control has not been run, it names that as wanted.
"""

from collections.abc import Callable, Sequence

from unscathed.comparison.checks.findings import Flaw, Judgement
from unscathed.comparison.history.inferred.baseline import Baseline
from unscathed.comparison.history.inferred.saves import saves_of
from unscathed.comparison.history.inferred.trial import Trial
from unscathed.core.record.search import REPEATS, SIGNAL_TO_RANKS_ALONE, WITHOUT_OUTSIDE_FILES
from unscathed.core.text import listing

JudgeOnce = Callable[[Trial], Judgement]


def rule_out_chance(trial: Trial, judgement: Judgement, judge: JudgeOnce) -> None:
    """A bug shows each time. A kernel that a process picks by chance does not."""
    if not (flaw := judgement.flaw) or not flaw.may_be_chance:
        return
    for name in REPEATS:
        if not (again := trial.control(name)):
            judgement.wanted_control = name
            return
        found = judge(again).flaw
        if not found or found.check == "repeatable":
            judgement.flaw = by_chance(flaw)
            return


def by_chance(flaw: Flaw) -> Flaw:
    message = (
        f"the job differs from itself at times, so this may be no bug: {flaw.message}. "
        "Make its kernels deterministic, or use --contract tolerance"
    )
    return Flaw("repeatable", flaw.kind, message, verdict="inconclusive")


def rule_out_outside_files(
    baseline: Baseline, trial: Trial, judgement: Judgement, judge: JudgeOnce
) -> None:
    """A restart may read a cache outside {out}, but must do as well without it."""
    outside = trial.log.outside
    if judgement.flaw or not outside.read_back:
        return
    shared = {*baseline.second.log.outside.left_alone, *outside.left_alone, *outside.resumed_from}
    needed: Sequence[str] = [path for path in outside.read_back if path in shared]
    if not needed:
        control = trial.control(WITHOUT_OUTSIDE_FILES)
        if control and len(control.fired) >= len(trial.fired) and not judge(control).flaw:
            return
        judgement.wanted_control = None if control else WITHOUT_OUTSIDE_FILES
        needed = outside.read_back
    message = (
        f"a restart read {listing(needed, at_most=3)}, which the job saved outside {{out}}, "
        "where no fault strikes. Save it in {out}"
    )
    judgement.flaw = Flaw("checkpoints", "outside", message, verdict="inconclusive")


def require_save_on_sigterm(
    baseline: Baseline, trial: Trial, judgement: Judgement, judge: JudgeOnce
) -> None:
    """A job that saves when its ranks get SIGTERM must do so when their workers get it too."""
    is_preempted = trial.triggers[0].kind == "preempt" and 0 in trial.fired
    if judgement.flaw or not is_preempted or not any(x.handles_sigterm for x in trial.processes):
        return
    if judgement.resumed_at is None or judgement.resumed_at == _saved_on_signal(trial):
        return
    if not (control := trial.control(SIGNAL_TO_RANKS_ALONE)):
        judgement.wanted_control = SIGNAL_TO_RANKS_ALONE
        message = "it is not known whether the job saves on a SIGTERM that spares its workers"
        judgement.flaw = Flaw("checkpoints", "preempted", message, verdict="inconclusive")
        return
    saved = _saved_on_signal(control)
    # A job that only trains on, and saves as usual, has promised nothing.
    has_stopped = judge(control).resumed_at is not None
    is_unusual = saved not in [save.position for save in baseline.file_changes]
    if saved and saved > judgement.resumed_at and (has_stopped or is_unusual):
        message = (
            f"lost work: the job saves step {baseline.step(saved)} on a SIGTERM to its ranks "
            "alone, but not when their whole process group gets it, as from torchrun. Its data "
            "loader's workers may have died of it: have them ignore SIGTERM"
        )
        judgement.flaw = Flaw("checkpoints", "preempted", message)


def _saved_on_signal(trial: Trial) -> int | None:
    """The position of the first save that the job began after the signal."""
    for save in saves_of(trial, trial.starts[0]) if 0 in trial.fired else ():
        if any(event.binary and event.t > trial.fired[0] for _, event in save.events):
            return save.position
    return None
