"""`checkpoints`: a resume used the newest checkpoint whose save had finished."""

from collections import defaultdict
from collections.abc import Iterator

from unscathed.comparison.checks.protocol import Finding, Findings, unproven, wrong_in
from unscathed.comparison.phase_record import PhaseRecord
from unscathed.comparison.stored_run import StoredRun
from unscathed.core.record.events import Checkpoint, Launch, Outcome


class _Saves:
    """A save has finished once every process that began it, in one launch, has ended it."""

    def __init__(self) -> None:
        self.launch = 0
        self._unfinished: defaultdict[tuple[int, int], set[int]] = defaultdict(set)

    def note(self, event: Checkpoint) -> None:
        savers = self._unfinished[self.launch, event.step]
        (savers.add if event.event == "saving" else savers.discard)(event.pid)

    def begun(self) -> set[int]:
        return {step for _, step in self._unfinished}

    def finished(self) -> set[int]:
        return {step for (_, step), savers in self._unfinished.items() if not savers}


def checkpoints(run: StoredRun) -> Findings:
    for history in run.sides:
        saves = _Saves()
        for phase in history.phases:
            saves = saves if phase.plan.resume else _Saves()
            for finding in _problems(phase, saves):
                yield finding
                return ""
    events = (event for phase in run.target.phases for event in phase.of_type(Checkpoint))
    if any(event.event == "resumed" and event.step for event in events):
        return "every resume used the newest finished checkpoint"
    return "no start passed over a finished checkpoint"


def _problems(phase: PhaseRecord, saves: _Saves) -> Iterator[Finding]:
    owes_resume = phase.plan.resume
    launches = 0
    for event in phase.events:
        if isinstance(event, Launch):
            saves.launch += 1
            launches += 1
            owes_resume |= launches > 1
        elif isinstance(event, Checkpoint) and event.event != "resumed":
            saves.note(event)
        elif isinstance(event, Checkpoint):
            owes_resume = False
            yield from _wrong_choice(phase, event.step, saves)
        elif isinstance(event, Outcome) and owes_resume:
            yield unproven(f"{phase}: the job did not say where it resumed from")
    ended_well = phase.end and phase.end.outcome == "finished"
    if ended_well and phase.plan.save and phase.plan.end_step not in saves.finished():
        yield unproven(f"{phase}: no save was recorded after step {phase.plan.end_step - 1}")


def _wrong_choice(phase: PhaseRecord, step: int, saves: _Saves) -> Iterator[Finding]:
    newest = max(saves.finished(), default=0)
    if step < newest:
        start = f"resumed from the checkpoint for step {step}" if step else "started from nothing"
        problem = f"{phase}: the job {start}, though the checkpoint for step {newest} was finished"
        yield wrong_in(phase.side, problem)
    # A save can finish on disk just before the crash that keeps it out of the record.
    elif step > newest and step not in saves.begun():
        yield unproven(f"{phase}: the job resumed at step {step}, for which no save was recorded")
