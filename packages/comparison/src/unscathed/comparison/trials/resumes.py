"""Judging a trial whose job restarts from a checkpoint, under `exact` or `tolerance`."""

from collections.abc import Collection, Iterator

from unscathed.comparison.trials.baseline import Baseline
from unscathed.comparison.trials.closeness import Noise
from unscathed.comparison.trials.expected_files import ExpectedFiles
from unscathed.comparison.trials.findings import STALE, Flaw, Judgement, bad_end, diverged
from unscathed.comparison.trials.kept_files import KeptFiles
from unscathed.comparison.trials.log_rows import check_rows
from unscathed.comparison.trials.lost_work import Saves
from unscathed.comparison.trials.states import States
from unscathed.comparison.trials.stretches import Stretch, stretches_of
from unscathed.comparison.trials.trial import Trial
from unscathed.comparison.trials.values import of_part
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
    stretches, saves = (
        list(stretches_of(baseline, trial)),
        Saves(baseline, expected, trial, read_back),
    )
    states, notes = States(baseline, trial, stretches, noise), set[str]()

    def flaws() -> Iterator[Flaw | None]:
        """A cause comes before its effects."""
        for number, stretch in enumerate(stretches):
            flaw = states.first_difference(number)
            yield _stale_save(baseline, stretch, saves, flaw) if flaw else None
            yield flaw
            yield saves.passed_over(stretch.start, stretch.position) if number else None
            saves.add(stretch.start, stretch.position - stretch.warm_up)
        yield bad_end(trial)
        yield _wrong_length(baseline, stretches[-1] if stretches else None)
        yield from map(states.wrong_scheduler_or_scaler, range(len(stretches)))
        files = KeptFiles(baseline, expected, trial, read_back)
        yield from files.flaws()
        erased, about_logs = check_rows(expected, files.files)
        yield erased
        yield from map(states.unseeded_copy_lost, range(len(stretches)))
        notes.update(files.notes, about_logs, states.notes)

    flaw = next(filter(None, flaws()), None)
    return Judgement(
        flaw,
        resumed=any(stretch.position for stretch in stretches),
        resumed_at=stretches[1].position if stretches[1:] else None,
        had_finished_save=saves.has_looked,
        caveats=notes | saves.caveats,
    )


def _resized(baseline: Baseline, trial: Trial) -> Flaw | None:
    usual = baseline.leader.updates[0].world
    for life in trial.training:
        world = life.updates[0].world
        if life.place not in baseline.lives or (world or 1) != (usual or 1):
            before = usual or len(baseline.lives)
            message = (
                f"the job restarted on {plural(world or life.rank + 1, 'rank')}, not {before}. "
                "A restart on another number of ranks cannot be judged"
            )
            return Flaw("state", "resized", message, verdict="inconclusive")
    return None


def _stale_save(baseline: Baseline, stretch: Stretch, saves: Saves, flaw: Flaw) -> Flaw | None:
    """The restart read a later save, and took its place in the data, but got earlier weights."""
    at, source = flaw.divergence, saves.source_of(stretch.start)
    if not at or at.step != baseline.step(stretch.position) or source is None:
        return None
    place = at.cell, at.rank
    found, updates = stretch.updates(place)[0], baseline.lives[place].updates
    inputs, weights = of_part(found.clues, "inputs")[:1], of_part(found.state, "weights")
    for position in range(min(source, len(updates) - 1), stretch.position, -1):
        if inputs and updates[position].clues.get(inputs[0]) == found.clues[inputs[0]]:
            wrong = [key for key in weights if updates[position].state.get(key) != found.state[key]]
            step = baseline.step(position)
            holds = f"is out of date: the save of step {step} holds step {at.step}'s state"
            names = {"part": "weights", "name": "".join(wrong[:1]).removeprefix("weights/")}
            stale = at.model_copy(update={**names, "step": step, "description": holds})
            context = f"after the resume at step {step}"
            return diverged("state", stale, context, kind=STALE) if wrong else None
    return None


def _wrong_length(baseline: Baseline, last: Stretch | None) -> Flaw | None:
    for place, expected in baseline.lives.items():
        end = last.position + len(last.updates(place)) if last else 0
        if end < len(expected.updates):
            message = f"the job exited with code 0 at step {baseline.step(end)}"
            message += f", with {plural(baseline.steps[-1] - baseline.step(end), 'step')} to go"
            return Flaw("recovered", "early", f"ended early: {message}")
        if extra := end - len(expected.updates):
            message = f"the job made {plural(extra, 'update')} more than with no fault"
            return Flaw("recovered", "late", f"trained too long: {message}")
    return None
