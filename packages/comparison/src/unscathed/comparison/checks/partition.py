"""`partition`: the two sides of a partition do not both go on training and saving."""

from collections.abc import Iterator

from unscathed.comparison.checks.protocol import (
    ALL_CONTRACTS,
    Check,
    Finding,
    Findings,
    note,
    wrong,
)
from unscathed.comparison.history.inferred.baseline import Baseline
from unscathed.comparison.history.inferred.processes import FileEvent, ProcessRecord, Update
from unscathed.comparison.history.inferred.run import InferredRun
from unscathed.comparison.history.inferred.trial import world_of
from unscathed.core.record.search import Partition


def partition(run: InferredRun) -> Findings:
    trial, baseline = run.trial, run.expected.baseline
    if not trial.log.partitions:
        yield Finding("skipped", "no plan that passed cut a node off")
    for index, cut in trial.log.partitions.items():
        sides = [[p for p in trial.processes if (p.node == cut.node) == x] for x in (True, False)]
        alone, others = (next(_saves_apart(side, cut, baseline), None) for side in sides)
        if alone and others:
            wrote = f"node {cut.node} wrote {alone.path}, and the others wrote {others.path}"
            yield wrong(f"both sides of the partition trained on: {wrote}", kind="split brain")
        has_waited = any(launch.outcome == "blocked" for launch in trial.log.launches)
        if has_waited and not (trial.faults[index].seconds or alone or others):
            yield note(
                "In a partition the job only waited, until it was restarted. To see what it does "
                "once it gives up, give init_process_group a timeout of up to two minutes."
            )
    return "no two sides of a partition both went on saving"


def _saves_apart(
    side: list[ProcessRecord], cut: Partition, baseline: Baseline
) -> Iterator[FileEvent]:
    """What it saved of steps that it made without the other side, while that was still there."""
    for process in side:
        apart = [u.t for u in process.updates if _is_apart(u, process, cut, baseline)]
        helpers = (p for p in side if p is process or not p.updates)
        writes = (e for p in helpers for e in p.files if e.op == "write" and e.binary)
        yield from (event for event in writes if apart and event.t > apart[0])


def _is_apart(update: Update, process: ProcessRecord, cut: Partition, baseline: Baseline) -> bool:
    # A side that has formed a group of its own stays apart after the network is whole again.
    is_fewer = (update.world or 1) < world_of(baseline.processes)
    if update.t < cut.began or (update.t > cut.ended and not is_fewer):
        return False
    # A step that needs no other rank, as in local SGD, is the very one that it always makes.
    usual = baseline.processes.get(process.place)
    return is_fewer or not usual or all(other.state != update.state for other in usual.updates)


CHECK = Check(
    "partition",
    25,
    inferred=partition,
    contracts=ALL_CONTRACTS,
    is_standard=False,
    needs_steps=False,
    is_always_listed=False,
)
