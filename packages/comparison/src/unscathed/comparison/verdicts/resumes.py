"""Judging a trial whose job restarts from a checkpoint, under `exact` or `tolerance`."""

from collections.abc import Collection, Iterator

from unscathed.comparison.checks.checkpoints.lost_work import Saves
from unscathed.comparison.checks.files.kept_files import KeptFiles
from unscathed.comparison.checks.files.log_rows import check_rows
from unscathed.comparison.checks.findings import STALE, Flaw, Judgement, bad_end, diverged
from unscathed.comparison.checks.state.inferred import States
from unscathed.comparison.history.inferred.baseline import Baseline
from unscathed.comparison.history.inferred.expected_files import ExpectedFiles
from unscathed.comparison.history.inferred.noise import Noise
from unscathed.comparison.history.inferred.segments import Segment, segments_of
from unscathed.comparison.history.inferred.trial import Trial
from unscathed.comparison.history.inferred.values import of_part
from unscathed.core.text import plural


def judge_resumes(
    baseline: Baseline,
    expected: ExpectedFiles,
    trial: Trial,
    read_back: Collection[str],
    noise: Noise | None,
) -> Judgement:
    if flaw := _resized(baseline, trial):
        return Judgement(flaw)
    segments, saves = (
        list(segments_of(baseline, trial)),
        Saves(baseline, expected, trial, read_back),
    )
    states, notes = States(baseline, trial, segments, noise), set[str]()

    def flaws() -> Iterator[Flaw | None]:
        """A cause comes before its effects."""
        for number, segment in enumerate(segments):
            flaw = states.first_difference(number)
            yield _stale_save(baseline, segment, saves, flaw) if flaw else None
            yield flaw
            yield saves.passed_over(segment.start, segment.position) if number else None
            saves.add(segment.start, segment.position - segment.warm_up)
        yield bad_end(trial)
        yield _wrong_length(baseline, segments[-1] if segments else None)
        yield from map(states.wrong_scheduler_or_scaler, range(len(segments)))
        files = KeptFiles(baseline, expected, trial, read_back)
        yield from files.flaws()
        erased, about_logs = check_rows(expected, files.files)
        yield erased
        yield from map(states.unseeded_copy_lost, range(len(segments)))
        notes.update(files.notes, about_logs, states.notes)

    flaw = next(filter(None, flaws()), None)
    return Judgement(
        flaw,
        resumed=any(segment.position for segment in segments),
        resumed_at=segments[1].position if segments[1:] else None,
        had_finished_save=saves.has_looked,
        caveats=notes | saves.caveats,
    )


def _resized(baseline: Baseline, trial: Trial) -> Flaw | None:
    usual = baseline.leader.updates[0].world
    for process in trial.training:
        world = process.updates[0].world
        if process.place not in baseline.processes or (world or 1) != (usual or 1):
            before = usual or len(baseline.processes)
            message = (
                f"the job restarted on {plural(world or process.rank + 1, 'rank')}, not {before}. "
                "A restart on another number of ranks cannot be judged"
            )
            return Flaw("state", "resized", message, verdict="inconclusive")
    return None


def _stale_save(baseline: Baseline, segment: Segment, saves: Saves, flaw: Flaw) -> Flaw | None:
    """The restart read a later save, and took its place in the data, but got earlier weights."""
    at, source = flaw.divergence, saves.source_of(segment.start)
    if not at or at.step != baseline.step(segment.position) or source is None:
        return None
    place = at.cell, at.rank
    found, updates = segment.updates(place)[0], baseline.processes[place].updates
    inputs, weights = of_part(found.clues, "inputs")[:1], of_part(found.state, "weights")
    for position in range(min(source, len(updates) - 1), segment.position, -1):
        if inputs and updates[position].clues.get(inputs[0]) == found.clues[inputs[0]]:
            wrong = [key for key in weights if updates[position].state.get(key) != found.state[key]]
            step = baseline.step(position)
            holds = f"is out of date: the save of step {step} holds step {at.step}'s state"
            names = {"part": "weights", "name": "".join(wrong[:1]).removeprefix("weights/")}
            stale = at.model_copy(update={**names, "step": step, "description": holds})
            context = f"after the resume at step {step}"
            return diverged("state", stale, context, kind=STALE) if wrong else None
    return None


def _wrong_length(baseline: Baseline, last: Segment | None) -> Flaw | None:
    for place, expected in baseline.processes.items():
        end = last.position + len(last.updates(place)) if last else 0
        if end < len(expected.updates):
            message = f"the job exited with code 0 at step {baseline.step(end)}"
            message += f", with {plural(baseline.steps[-1] - baseline.step(end), 'step')} to go"
            return Flaw("recovered", "early", f"ended early: {message}")
        if extra := end - len(expected.updates):
            message = f"the job made {plural(extra, 'update')} more than with no fault"
            return Flaw("recovered", "late", f"trained too long: {message}")
    return None
