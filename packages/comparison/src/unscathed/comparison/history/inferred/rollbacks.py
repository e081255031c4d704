"""A job that answers a fault with a retry or a rollback is read as if it had restarted."""

import bisect
from collections.abc import Iterator, Sequence
from dataclasses import replace

from unscathed.comparison.history.inferred.processes import ProcessRecord
from unscathed.core.faults.fault import Fault


def split_at_faults(processes: list[ProcessRecord], faults: Sequence[Fault]) -> list[ProcessRecord]:
    for index, fault in enumerate(faults):
        victim = next((process for process in processes if index in process.fired), None)
        if victim and fault.traits.may_be_outlived and not fault.traits.is_graceful:
            processes = sorted(_split(processes, victim, index, fault), key=lambda p: p.times[0])
    return processes


def _split(
    processes: list[ProcessRecord], victim: ProcessRecord, index: int, fault: Fault
) -> Iterator[ProcessRecord]:
    t, updates = victim.fired[index], victim.updates
    struck = resumed = bisect.bisect(updates, t, key=lambda update: update.t)
    if fault.traits.cuts_off:
        # It may be the others that go on.
        alike = (process for process in processes if process.generation == victim.generation)
        updates = max((process.updates for process in alike), key=len)
    # Updates that a NaN has spoilt do no harm if the job takes them back.
    while fault.traits.corrupts and resumed < len(updates) and not updates[resumed].finite:
        resumed += 1
    has_gone_on = resumed < len(updates)
    was_restarted = any(process.generation > victim.generation for process in processes)
    for process in processes:
        is_of_that_start = process.updates and process.generation == victim.generation
        if not is_of_that_start or not (has_gone_on or (was_restarted and resumed > struck)):
            yield process
            continue
        rest = _after(process, resumed, t)
        yield replace(
            process,
            updates=process.updates[:struck],
            files=process.files[: len(process.files) - len(rest.files)],
            moved_on={position for position in process.moved_on if position <= struck},
            exited=False,
            final=None,
        )
        if rest.updates:
            yield rest


def _after(process: ProcessRecord, position: int, t: float) -> ProcessRecord:
    """What it did from its update at `position` on, which it counts as its first."""
    updates = process.updates[position:]
    files = [
        replace(event, position=event.position and event.position - position)
        for event in process.files
        if updates and event.t > updates[0].t
    ]
    return replace(
        process,
        generation=process.generation + 1,
        times=[time for time in process.times if time > t],
        updates=updates,
        files=files,
        reads=[],
        read_after=0,
        moved_on={at - position for at in process.moved_on if at > position},
        fired={},
        goes_on=True,
    )
