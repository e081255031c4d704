"""`recovered`: progress resumed in time after each fault, and the last step was reached."""

from unscathed.comparison.checks.protocol import Findings, unproven, wrong
from unscathed.comparison.history.run import StoredRun
from unscathed.comparison.history.timing import fault_results
from unscathed.core.record.events import Launch
from unscathed.core.text import plural


def recovered(run: StoredRun) -> Findings:
    for reference, phase in zip(run.baseline.phases, run.target.phases, strict=True):
        baseline_got_through = reference.end and reference.end.outcome == "finished"
        if phase.end is None or not baseline_got_through or run.baseline.unreached(reference):
            continue
        unreached = run.target.unreached(phase)
        if phase.end.outcome == "interrupted":
            yield unproven(f"{phase}: {phase.end.message}")
        elif unreached:
            yield wrong(f"{phase} {unreached}: {phase.end.message}")
        elif phase.end.outcome != "finished":
            yield wrong(f"{phase}: {phase.end.message}")
    limit = run.plan.recovery_limit_s
    stalls = [(fault.stall_s, fault) for fault in fault_results(run) if fault.stall_s is not None]
    for stall, fault in stalls:
        if stall > limit:
            yield wrong(f"the {fault} stalled training for {stall:.1f} s; the limit is {limit:g} s")
    longest = f"; the longest stall was {max(stall for stall, _ in stalls):.2f} s" if stalls else ""
    again = sum(len(phase.of_type(Launch)[1:]) for phase in run.target.phases)
    helped = f" after {plural(again, 'restart')} of the command by the harness" if again else ""
    return f"the last step was reached{helped}{longest}"
