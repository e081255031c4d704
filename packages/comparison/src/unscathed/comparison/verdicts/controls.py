"""Settling the doubts that one run of a plan leaves, by running it again with one thing changed.

Such a run is a control. Each function amends a judgement, or names the control that it wants.
"""

import signal
from collections.abc import Sequence

from unscathed.comparison.checks import CHECKS
from unscathed.comparison.checks.protocol import SPLIT, Finding, unproven, wrong
from unscathed.comparison.history.inferred.run import Expectations, InferredRun
from unscathed.comparison.history.inferred.saves import saves_of
from unscathed.comparison.history.inferred.trial import Trial
from unscathed.comparison.history.inferred.usability import why_unusable
from unscathed.comparison.verdicts.plans import Judgement, judge_once
from unscathed.core.record.search import (
    REPEATS,
    SIGNAL_TO_RANKS_ALONE,
    STEADIED,
    STEADIED_BASELINE,
    TRIAL_FILE,
    WITHOUT_OUTSIDE_FILES,
)
from unscathed.core.text import listing


def judge_plan(run: InferredRun) -> Judgement:
    """The judgement on a plan's run and on the controls that are stored with it."""
    judgement = judge_once(run)
    _rule_out_the_emulator(run, judgement)
    if run.plan.contract != "lossy":
        _compare_without_dropout(run, judgement)
        _rule_out_chance(run, judgement)
        _rule_out_outside_files(run, judgement)
        _require_save_on_sigterm(run, judgement)
    return judgement


def by_chance(finding: Finding) -> Finding:
    message = (
        f"the job differs from itself at times, so this may be no bug: {finding.message}. "
        "Make its kernels deterministic, or use --contract tolerance"
    )
    return unproven(message, check="repeatable", kind=finding.kind)


def _rule_out_the_emulator(run: InferredRun, judgement: Judgement) -> None:
    """A run may go wrong for want of what cannot be emulated, which is not the job's failure."""
    done_without = run.expected.baseline.second.not_emulated
    lacked = [what for what in run.trial.not_emulated if what not in done_without]
    if lacked and (problem := judgement.problem):
        message = f"{lacked[0]}. Without it, {problem.message}"
        judgement.problem = unproven(message, check=problem.check, kind="not emulated")


def _compare_without_dropout(run: InferredRun, judgement: Judgement) -> None:
    """Gradients that depend on the split of the batch are compared in runs where they do not."""
    if not (problem := judgement.problem) or problem.kind != SPLIT:
        return
    for name in (STEADIED_BASELINE, STEADIED):
        if not (run.folder / name / TRIAL_FILE).exists():
            judgement.wanted_control = name
            return
    usual, trial = (
        Trial(run.folder / STEADIED_BASELINE),
        Trial(run.folder / STEADIED, run.trial.faults),
    )
    if why_unusable(usual) or trial.bad_end or not trial.have_all_struck:
        return
    steadied = InferredRun(Expectations([usual, usual], run.expected.job, set()), trial, run.number)
    if (finding := CHECKS["resize"](steadied)).verdict != "skipped":
        others = [other for other in judgement.findings if other is not problem]
        judgement.findings, judgement.problem = [], None
        judgement.take([finding, *others])
        judgement.notes.add(
            "Dropout and batch statistics depend on the number of ranks, so the gradients after a "
            "resize were compared in further runs without them."
        )


def _rule_out_chance(run: InferredRun, judgement: Judgement) -> None:
    """A bug shows each time. A kernel that a process picks by chance does not."""
    if not (problem := judgement.problem) or not problem.may_be_chance:
        return
    for name in REPEATS:
        if not (again := run.control(name)):
            judgement.wanted_control = name
            return
        found = judge_once(again).problem
        if not found or found.check == "repeatable":
            judgement.problem = by_chance(problem)
            return


def _rule_out_outside_files(run: InferredRun, judgement: Judgement) -> None:
    """A restart may read a cache outside {out}, but must do as well without it."""
    outside, usual = run.trial.log.outside, run.expected.baseline.second.log.outside
    if judgement.problem or not outside.read_back:
        return
    shared = {*usual.left_alone, *outside.left_alone, *outside.resumed_from}
    needed: Sequence[str] = [path for path in outside.read_back if path in shared]
    if not needed:
        control = run.control(WITHOUT_OUTSIDE_FILES)
        is_alike = control and len(control.trial.fired) >= len(run.trial.fired)
        if control and is_alike and not judge_once(control).problem:
            return
        judgement.wanted_control = None if control else WITHOUT_OUTSIDE_FILES
        needed = outside.read_back
    message = (
        f"a restart read {listing(needed, at_most=3)}, which the job saved outside {{out}}, "
        "where no fault strikes. Save it in {out}"
    )
    judgement.problem = unproven(message, check="checkpoints", kind="outside")


def _require_save_on_sigterm(run: InferredRun, judgement: Judgement) -> None:
    """A job that saves when all its ranks get SIGTERM must do so however the signal arrives."""
    baseline, trial = run.expected.baseline, run.trial
    fault = trial.faults[0]
    is_preempted = fault.traits.signal == signal.SIGTERM and not fault.op and 0 in trial.fired
    if judgement.problem or fault.cut:
        return
    if not is_preempted or not any(p.handles_sigterm for p in trial.processes):
        return
    if not run.segments[1:] or (resumed_at := run.segments[1].position) == _saved_on_signal(trial):
        return
    if not (control := run.control(SIGNAL_TO_RANKS_ALONE)):
        judgement.wanted_control = SIGNAL_TO_RANKS_ALONE
        message = "it is not known whether the job saves on a SIGTERM to all its ranks, and no more"
        judgement.problem = unproven(message, check="checkpoints", kind="preempted")
        return
    saved = _saved_on_signal(control.trial)
    # A job that only trains on, and saves as usual, has promised nothing.
    has_stopped = len(control.segments) > 1
    # The save may hold an earlier state than that of its moment.
    saved = min(saved, control.segments[1].position) if saved and has_stopped else saved
    is_unusual = saved not in [save.position for save in baseline.file_changes]
    if saved and saved > resumed_at and (has_stopped or is_unusual):
        saves = f"lost work: the job saves step {baseline.step(saved)} on a SIGTERM to its ranks"
        if fault.reaches_all_ranks:
            how, kind = (
                "alone, but not when their whole process group gets it, as from torchrun",
                "preempted",
            )
        else:
            how, kind = (
                f"all at once, but not when rank {fault.rank} gets it first",
                "preempted first",
            )
        judgement.problem = wrong(f"{saves} {how}", check="checkpoints", kind=kind)


def _saved_on_signal(trial: Trial) -> int | None:
    """The position of the first save that the job began after the signal."""
    for save in saves_of(trial, trial.starts[0]) if 0 in trial.fired else ():
        if any(event.binary and event.t > trial.fired[0] for _, event in save.events):
            return save.position
    return None
