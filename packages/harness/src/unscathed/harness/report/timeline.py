"""What happened to each cell of the target, and when."""

import math
from collections.abc import Iterator, Sequence

from unscathed.comparison.history import PhaseRecord, StoredRun
from unscathed.core.faults.wording import in_words
from unscathed.core.record import events
from unscathed.core.record.result import Divergence
from unscathed.harness.report.charts import Chart, Section
from unscathed.harness.report.lanes import Mark, Span, draw

_STEPS, _JOB = "steps", "job"
_MOST_CELLS = 64
_MOST_STEP_BARS = 400


def timeline(
    run: StoredRun, divergence: Divergence | None, longest_wait: float = math.inf
) -> Section:
    """A wait for a restart is cut to `longest_wait` seconds, to leave room for the steps."""
    drawn = _Timeline(run, divergence, longest_wait)
    for phase in run.target.phases:
        drawn.add(phase)
    if not drawn.phases:
        return Section("timeline", "Timeline", "The target recorded nothing of its training.")
    marked = {mark.lane for mark in drawn.marks}
    eventful_first = sorted(range(run.plan.cells), key=lambda cell: _lane(cell) not in marked)
    cells = [_lane(cell) for cell in sorted(eventful_first[:_MOST_CELLS])]
    lanes = [_STEPS, _JOB, *cells, *(f"engine {engine}" for engine in sorted(drawn.engines))]
    steps = drawn.steps if len(drawn.steps) <= _MOST_STEP_BARS else list(_joined(drawn.steps))
    phases = drawn.phases if len(run.plan.phases) > 1 else []
    caption = "The target's steps, checkpoints and cells."
    if len(cells) < run.plan.cells:
        caption += f" It shows {len(cells)} of {run.plan.cells} cells, those with events first."
    figure = draw(lanes, [*steps, *drawn.spans], drawn.marks, phases)
    return Section("timeline", "Timeline", caption, [Chart(figure)])


def _lane(cell: int) -> str:
    return f"cell {cell}"


def _joined(steps: Sequence[Span]) -> Iterator[Span]:
    """One bar for each stretch of steps that ended alike."""
    first = 0
    for at, step in enumerate(steps):
        after = steps[at + 1] if at + 1 < len(steps) else None
        if after is None or (after.kind, after.start) != (step.kind, step.end):
            text = f"{steps[first].text} to {step.text}"
            whole = Span(step.kind, _STEPS, steps[first].start, step.end, f"steps {text}", text)
            yield whole if first < at else step
            first = at + 1


class _Timeline:
    """The phases, one after another on one clock."""

    def __init__(self, run: StoredRun, divergence: Divergence | None, longest_wait: float) -> None:
        self._run, self._divergence, self._longest_wait = run, divergence, longest_wait
        self._undone = {id(c.outcome) for c in run.target.commits if c.rolled_back}
        self.phases: list[tuple[float, str]] = []
        self.steps: list[Span] = []
        self.spans: list[Span] = []
        self.marks: list[Mark] = []
        self.engines: set[int] = set()
        self._now = self._try_began = 0.0
        # What each cell is doing, and since when.
        self._cells: dict[int, tuple[str, float]] = {}
        # By cell, the seconds of that which are not drawn.
        self._cut: dict[int, float] = {}
        self._decided: set[tuple[str, int, int]] = set()
        self._has_struck = False

    def add(self, phase: PhaseRecord) -> None:
        busy = [
            e
            for e in phase.events
            if not isinstance(e, events.Process | events.Begin | events.Launch | events.End)
        ]
        if not busy:
            return
        # The wait for a job that hung is part of the timeline.
        last = phase.end if phase.end and phase.end.outcome != "finished" else busy[-1]
        shift = self._now - busy[0].t
        self.phases.append((self._now, phase.plan.name))
        self._try_began, self._decided = self._now, set()
        self._become("training", sorted(phase.first_members(self._run.plan.cells)))
        for event in phase.events[phase.events.index(busy[0]) :]:
            if isinstance(event, events.Launch):
                # The job's end is not an event, so it counts as down since its last sign of life.
                self._become("down", list(self._cells))
            shift -= self._cut_short(event.t + shift - self._now)
            self._now = max(self._now, event.t + shift)
            self._take(event, phase)
            if event is last:
                break
        self._become("", list(self._cells))

    def _cut_short(self, wait: float) -> float:
        """How much of a wait to leave out. None of it while any cell trains."""
        if wait <= self._longest_wait or any(d == "training" for d, _ in self._cells.values()):
            return 0.0
        cut = wait - self._longest_wait
        self._cut = {cell: self._cut.get(cell, 0.0) + cut for cell in self._cells}
        return cut

    def _become(self, doing: str, cells: Sequence[int]) -> None:
        for cell in cells:
            before, since = self._cells.get(cell, ("", 0.0))
            if before != doing:
                self._cells[cell] = doing, self._now
                if before:
                    about, cut = f"cell {cell} is {before}", self._cut.pop(cell, 0.0)
                    span = Span(before, _lane(cell), since, self._now, about, cut=cut)
                    self.spans.append(span._replace(text=f"{span.seconds:.3g} s") if cut else span)

    def _mark(self, kind: str, lane: str, about: str) -> None:
        self.marks.append(Mark(kind, lane, self._now, about))

    def _take(self, event: events.AnyEvent, phase: PhaseRecord) -> None:
        if isinstance(event, events.Outcome):
            self._outcome(event, phase)
        elif isinstance(event, events.Membership):
            self._membership(event)
        elif isinstance(event, events.Fired):
            self._fault(event, phase)
        elif isinstance(event, events.Launch):
            self._become("starting", list(self._cells))
        elif isinstance(event, events.Checkpoint) and event.event == "saved":
            self._mark("checkpoint", _JOB, f"saved the checkpoint that starts step {event.step}")
        elif isinstance(event, events.Checkpoint) and event.event == "resumed":
            if event.step or self._decided:
                self._mark("resume", _JOB, f"resumed at step {event.step}")
            self._try_began = self._now
            starting = [cell for cell, (doing, _) in self._cells.items() if doing == "starting"]
            self._become("training", starting)
        elif isinstance(event, events.Served | events.EngineLost):
            self.engines.add(event.engine)
            if isinstance(event, events.EngineLost):
                about = f"lost at step {event.step}: {event.reason}"
                self._mark("shrink", f"engine {event.engine}", about)

    def _outcome(self, event: events.Outcome, phase: PhaseRecord) -> None:
        # In a job without a supervisor, every rank reports the same commit.
        if (key := (event.event, event.step, event.attempt)) in self._decided:
            return
        self._decided.add(key)
        kind = "rolled back" if id(event) in self._undone else "committed step"
        kind = "aborted try" if event.event == "abort" else kind
        if event.event != "finish":
            about = f"{kind}: step {event.step}, attempt {event.attempt}"
            step = Span(kind, _STEPS, self._try_began, self._now, about, str(event.step))
            self.steps.append(step)
        self._try_began = self._now
        if event.event == "abort":
            return
        # What differs is the step that was made again, and not its try before the fault.
        at = self._divergence if self._has_struck or kind != "rolled back" else None
        if at and (at.phase, at.step) == (phase.plan.name, event.step):
            self._mark("first divergence", _lane(at.cell), f"step {at.step}: {at.part} {at.name}")
            self._divergence = None
        # A cell that was dropped right after its vote is a member of the commit all the same.
        self._become("training", [cell for cell in event.cells if not self._just_lost(cell)])

    def _just_lost(self, cell: int) -> bool:
        doing, since = self._cells.get(cell, ("", 0.0))
        return doing == "down" and bool(self.steps) and since >= self.steps[-1].start

    def _membership(self, event: events.Membership) -> None:
        doing = {"shrink": "down", "restart": "starting", "heal": "training"}[event.event]
        self._become(doing, [event.cell])
        if event.event == "shrink":
            about = ": ".join(filter(None, [f"dropped at step {event.step}", event.reason]))
            self._mark("shrink", _lane(event.cell), about)
        elif event.event == "heal":
            donor = "" if event.donor is None else f" from cell {event.donor}"
            self._mark("heal", _lane(event.cell), f"healed{donor} for step {event.step}")

    def _fault(self, event: events.Fired, phase: PhaseRecord) -> None:
        self._has_struck = True
        for fault in phase.plan.faults[event.index : event.index + 1]:
            lane = _lane(fault.cell)
            if fault.engine is not None:
                self.engines.add(fault.engine)
                lane = f"engine {fault.engine}"
            elif fault.traits.strikes_the_job or fault.traits.strikes_a_save:
                lane = _JOB
            self._mark("action" if fault.is_action else "fault", lane, in_words(fault))
