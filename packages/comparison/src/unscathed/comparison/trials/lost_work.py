"""The newest checkpoint that a restart is sure to find whole."""

from collections import Counter
from collections.abc import Collection

from unscathed.comparison.trials.baseline import Baseline
from unscathed.comparison.trials.saves import Save, saves_of, template
from unscathed.comparison.trials.trial import Start, Trial


def newest_finished(
    baseline: Baseline, trial: Trial, start: Start, position: int, read_back: Collection[str]
) -> int:
    """Among the saves of `start`, which began at `position`. `read_back` is what restarts read."""
    saves = [save for save in saves_of(trial, start) if save.position and save.is_binary]
    if any(save.is_read_back(read_back) for save in baseline.saves):
        saves = [save for save in saves if save.is_read_back(read_back)]
    if any(save.in_background for save in saves):
        # When such a save ends is unknown. But by the third, the first has.
        begun = Counter((e.rank, e.op, template(e.path)) for s in saves for _, e in s.events)
        in_one = Counter((e.rank, e.op, template(e.path)) for _, e in saves[0].events)
        return int(any(begun[key] > 2 * count for key, count in in_one.items()))
    finished = (save for save in saves if _is_finished(baseline, trial, start, position, save))
    return max((position + save.position for save in finished), default=0)


def _is_finished(baseline: Baseline, trial: Trial, start: Start, position: int, save: Save) -> bool:
    generation = next(iter(start.values())).generation
    trigger = trial.triggers[generation] if generation in trial.fired else None
    if trigger and trigger.op and trigger.position == save.position:
        return False
    writers = save.writers.union(
        *(other.writers for other in baseline.saves if other.position == position + save.position)
    )
    was_asked_to_stop = trigger is not None and trigger.kind == "preempt"
    return all(
        (life := start.get(place)) is not None
        and (save.position in life.moved_on or (was_asked_to_stop and life.exited))
        for place in writers
    )
