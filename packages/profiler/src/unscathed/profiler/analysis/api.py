"""From records to an Analysis."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from unscathed.core.errors import UnreadableError
from unscathed.core.text import listing, plural
from unscathed.profiler import stages
from unscathed.profiler.analysis.history import everyone_slower
from unscathed.profiler.analysis.memberships import Stretch, stretches
from unscathed.profiler.analysis.metrics import TensorBoard, metrics_by_step
from unscathed.profiler.analysis.reading import files_in, read_records
from unscathed.profiler.analysis.replicas import ReplicaComparison
from unscathed.profiler.analysis.statistics import quantile
from unscathed.profiler.analysis.table import Table, tabulate
from unscathed.profiler.analysis.trace import write_trace
from unscathed.profiler.findings import Analysis, RankTimes, Straggler
from unscathed.profiler.stages import Record

_WORTH_A_NOTE = 0.03
_NAMES_SHOWN = 3
_MUST_SHOW = 2


def analyse(timings: str | os.PathLike[str] | Iterable[Record]) -> Analysis:
    """Judge a profiler's folder, a run's folder, or the records themselves."""
    if isinstance(timings, str | os.PathLike):
        timings = read_records(files_in(Path(timings)))
    return analyse_table(tabulate(timings))


def analyse_and_export(folder: Path, trace: Path | None, tensorboard: Path | None) -> Analysis:
    """Judge a folder that must hold timings, and write them for Perfetto and TensorBoard."""
    files = files_in(folder)
    if not (table := tabulate(read_records(files))).processes:
        raise UnreadableError(
            f"{folder} has no timings. Give the folder of 'unscathed run', or the one that a "
            "Profiler writes to."
        )
    analysis = analyse_table(table)
    if trace:
        write_trace(lambda: read_records(files), trace)
    if tensorboard:
        board = TensorBoard(tensorboard)
        for values, step in metrics_by_step(table, analysis):
            board.write(values, step)
    return analysis


def analyse_table(table: Table) -> Analysis:
    found: list[Straggler] = []
    brief_slowdowns: list[Straggler] = []
    suspicions: list[str] = []
    compared: set[tuple[int, int]] = set()
    lost = {"uneven work": 0.0, "garbage collection": 0.0}
    judged_steps, judged_s, resolutions = 0, 0.0, list[float]()
    for stretch in stretches(table):
        with np.errstate(all="ignore"):
            comparison = ReplicaComparison(stretch)
            # Beside a slow rank, the others spend longer wherever they wait.
            waits = (
                (stages.COMMUNICATION, stages.OTHER)
                if comparison.stragglers or comparison.suspicions
                else ()
            )
            own = {
                s: work for s, work in comparison.expected.items() if s not in (stages.GC, *waits)
            }
            found += [*comparison.stragglers, *everyone_slower(stretch, own)]
        suspicions += comparison.suspicions
        brief_slowdowns += comparison.brief_slowdowns
        resolutions += [comparison.resolution] if comparison.resolution else []
        compared.update(_compared(stretch))
        judged_steps += stages.WARM_UP_STEPS + len(stretch.steps)
        judged_s += stretch.step_s.sum()
        lost["uneven work"] += comparison.uneven.sum()
        lost["garbage collection"] += _lost_to_collections(stretch)
    ranks, steps = _means(table), len(np.unique(table.step))
    notes = [
        f"{seconds / judged_s:.0%} of the time goes to {cause}, but not always on one rank."
        for cause, seconds in lost.items()
        if seconds > _WORTH_A_NOTE * judged_s and all(one.cause != cause for one in found)
    ]
    for slowdown in sorted(brief_slowdowns, key=lambda one: -one.lost_share)[:_NAMES_SHOWN]:
        notes.append(f"Too mild and brief to count, and over: {slowdown}.")
    resolution = round(max(resolutions), 2) if resolutions else None
    gap = next(_gaps(table, ranks, compared, judged_steps / max(steps, 1), resolution), None)
    too_thin, *others = (gap, *suspicions) if gap or found else (*suspicions, None)
    return Analysis(
        stragglers=tuple(sorted(found, key=lambda one: -one.lost_share)),
        ranks=ranks,
        steps=steps,
        too_thin=too_thin,
        resolution=resolution,
        notes=(*filter(None, others[:_NAMES_SHOWN]), *notes, *_notes_on_measuring(table)),
    )


def _compared(stretch: Stretch) -> Iterator[tuple[int, int]]:
    for members in stretch.shards():
        is_known = ~np.isnan(stretch.seconds[members])
        has_peer = is_known & (is_known.sum(axis=1, keepdims=True) > 1)
        for number in members[has_peer.sum(axis=2) >= stages.FEWEST_STEPS]:
            yield stretch.members[number].cell, stretch.members[number].rank


def _lost_to_collections(stretch: Stretch) -> float:
    if (seconds := stretch.stages.get(stages.GC)) is None:
        return 0.0
    return float((quantile(seconds, 1, axis=0) - quantile(seconds, 0.5, axis=0)).sum())


def _means(table: Table) -> tuple[RankTimes, ...]:
    shards = {(process.cell, process.rank): process.shard for process in table.processes}
    numbers = {place: number for number, place in enumerate(sorted(shards))}
    of_process = np.array(
        [numbers[process.cell, process.rank] for process in table.processes], np.int64
    )
    place = of_process[table.process]
    # A process's first step is far longer than the rest, and counts only if it has no other.
    first_step = np.full(len(table.processes), table.step.max(initial=0))
    np.minimum.at(first_step, table.process, table.step)
    weights = np.where(table.step == first_step[table.process], 1e-12, 1)
    total = np.maximum(np.bincount(place, weights, len(numbers)), 1e-12)
    means = {
        stage: (np.bincount(place, weights * seconds, len(numbers)) / total).round(7).tolist()
        for stage, seconds in table.stages.items()
    }
    return tuple(
        RankTimes(*place, shards[place], {stage: mean[number] for stage, mean in means.items()})
        for place, number in numbers.items()
    )


def _gaps(
    table: Table,
    ranks: tuple[RankTimes, ...],
    compared: set[tuple[int, int]],
    judged_share: float,
    resolution: float | None,
) -> Iterator[str]:
    if not ranks:
        yield "There are no timings."
    if judged_share < 0.5:
        needed = stages.WARM_UP_STEPS + stages.FEWEST_STEPS
        yield (
            f"It takes {needed} steps in a row with the same processes to judge them, and "
            f"{'most steps are not among those' if judged_share else 'there are not so many'}."
        )
    if alone := [f"cell {r.cell} rank {r.rank}" for r in ranks if (r.cell, r.rank) not in compared]:
        names = listing(alone, at_most=_NAMES_SHOWN)
        yield f"For {names}, no other rank with the same shard was timed for long enough."
    if not table.stages.keys() & {stages.COMMUNICATION, stages.WAITING}:
        yield "No communication was timed, so waiting for a slow rank may look like work."
    if table.stages.keys() & {stages.FORWARD, stages.BACKWARD, stages.OPTIMIZER} == {
        stages.FORWARD,
        stages.OPTIMIZER,
    }:
        yield "No backward pass was timed. Put it in a stage."
    if resolution and resolution >= _MUST_SHOW:
        yield f"The steps are so noisy that a slowdown of {resolution:.1f}x could hide. Time more."


def _notes_on_measuring(table: Table) -> Iterator[str]:
    queued, total = table.stages.get(stages.QUEUED, np.zeros(0)).sum(), table.seconds.sum()
    if queued > _WORTH_A_NOTE * total:
        yield f"Ranks wait for a core {queued / total:.0%} of the time, which no stage includes."
    if table.replaced:
        yield f"Left out: {plural(table.replaced, 'record')} of steps that were done again later."
    counts: Counter[str] = Counter()
    for process in table.processes:
        counts.update(process.dropped)
    if counts["steps"] or counts["marks"]:
        what = f"{plural(counts['steps'], 'step')} and {plural(counts['marks'], 'timeline mark')}"
        yield f"The profiler dropped {what}."
    if counts["errors"]:
        yield f"The profiler met {plural(counts['errors'], 'error')}. Each rank logs its first."
