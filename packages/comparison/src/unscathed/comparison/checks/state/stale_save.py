"""Recognising a save that holds the state of another step than its own."""

from unscathed.comparison.checks.checkpoints.lost_work import Saves
from unscathed.comparison.checks.protocol import STALE, Finding, diverged
from unscathed.comparison.history.inferred.run import InferredRun
from unscathed.comparison.history.inferred.values import of_part


def stale_save(run: InferredRun, number: int, finding: Finding) -> Finding | None:
    """The restart took its place in the data from a save, but got another step's weights."""
    baseline, segment, saves = run.expected.baseline, run.segments[number], Saves(run)
    for earlier in run.segments[:number]:
        saves.add(earlier)
    at, source = finding.divergence, saves.source_of(segment.start)
    if not at or at.step != baseline.step(segment.position) or source is None:
        return None
    place = at.cell, at.rank
    found, updates = segment.updates(place)[0], baseline.processes[place].updates
    inputs, weights = of_part(found.clues, "inputs")[:1], of_part(found.state, "weights")
    is_old = source > segment.position
    for position in range(min(source, len(updates) - 1), segment.position, -1 if is_old else 1):
        if inputs and updates[position].clues.get(inputs[0]) == found.clues[inputs[0]]:
            wrong = [key for key in weights if updates[position].state.get(key) != found.state[key]]
            step = baseline.step(position)
            age = "out of date" if is_old else "too new"
            holds = f"is {age}: the save of step {step} holds step {at.step}'s state"
            names = {"part": "weights", "name": "".join(wrong[:1]).removeprefix("weights/")}
            stale = at.model_copy(update={**names, "step": step, "description": holds})
            context = f"after the resume at step {step}"
            return diverged(stale, context, kind=STALE) if wrong else None
    return None
