"""`recovered`: progress resumed in time after each fault, and the last step was reached."""

from unscathed.comparison.checks.protocol import (
    ALL_CONTRACTS,
    Check,
    Finding,
    Findings,
    unproven,
    wrong,
)
from unscathed.comparison.history.history import History
from unscathed.comparison.history.inferred.run import InferredRun
from unscathed.comparison.history.phases import PhaseRecord
from unscathed.comparison.history.run import StoredRun
from unscathed.comparison.history.timing import fault_results
from unscathed.core.faults.wording import in_words
from unscathed.core.record.events import End, Fired, Launch
from unscathed.core.text import plural


def recovered(run: StoredRun) -> Findings:
    for reference, phase in zip(run.baseline.phases, run.target.phases, strict=True):
        baseline_got_through = reference.end and reference.end.outcome == "finished"
        if phase.end is None or not baseline_got_through or run.baseline.unreached(reference):
            continue
        if phase.end.outcome == "interrupted":
            yield unproven(f"{phase}: {phase.end.message}")
        elif phase.end.outcome != "finished":
            yield _bad_end(run, phase, phase.end)
        elif unreached := run.target.unreached(phase):
            yield _wrong_length(run.target, phase) or wrong(f"{phase} {unreached}")
    limit = run.plan.recovery_limit_s
    stalls = [(fault.stall_s, fault) for fault in fault_results(run) if fault.stall_s is not None]
    for stall, fault in stalls:
        if stall > limit:
            stalled = f"the {in_words(fault)} stalled training for {stall:.1f} s"
            yield wrong(f"{stalled}; the limit is {limit:g} s")
    if isinstance(run, InferredRun):
        return "the last step was reached"
    longest = f"; the longest stall was {max(stall for stall, _ in stalls):.2f} s" if stalls else ""
    again = sum(len(phase.of_type(Launch)[1:]) for phase in run.target.phases)
    helped = f" after {plural(again, 'restart')} of the command by the harness" if again else ""
    return f"the last step was reached{helped}{longest}"


def _bad_end(run: StoredRun, phase: PhaseRecord, end: End) -> Finding:
    what = "crashed" if end.outcome == "crashed" else "never ended"
    if not isinstance(run, InferredRun):
        progress = run.target.unreached(phase) or "reached its last step"
        return wrong(f"{phase} {progress}: {end.message}", kind=what)
    if phase.of_type(Fired):
        return wrong(f"the resume {what}: {end.message}", kind=what)
    # Until a fault strikes, it is the very job that gave the baseline.
    return unproven(f"before any fault, {end.message}", kind="unstable", ends_judging=True)


def _wrong_length(history: History, phase: PhaseRecord) -> Finding | None:
    """Of a job that exited with code 0."""
    steps = [c.step for c in history.lasting if c.phase is phase and not c.is_final]
    reached, end = steps[-1] + 1 if steps else phase.plan.first_step, phase.plan.end_step
    if reached < end:
        left = plural(end - reached, "step")
        early = f"the job exited with code 0 at step {reached}, with {left} to go"
        return wrong(f"{phase}: ended early: {early}", kind="early")
    if reached > end:
        late = f"the job went on after step {end - 1}, which was to be its last"
        return wrong(f"{phase}: trained too long: {late}", kind="late")
    return None


CHECK = Check(
    "recovered", 70, recovered, recovered, contracts=ALL_CONTRACTS, argues_from_absence=True
)
