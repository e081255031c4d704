"""The plans whose faults strike a job's files: in a save, in a resume, or between the two."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePosixPath

from unscathed.comparison.history import Save, Trial, is_read, resume_events, templates_read
from unscathed.core.faults.fault import LOSSES, Fault, Faults
from unscathed.core.text import template
from unscathed.harness.search.checking.moments import (
    Events,
    Moments,
    a_few_of_each,
    at_file,
    has_bytes,
    spread,
)


def kills_inside_saves(at: Moments) -> Iterator[Faults]:
    for save in at.chosen_saves():
        # Before its first change, a save has done no harm.
        first, *others = a_few_of_each(at.sure_events(save.events))
        for cell, event in [*spread(others), first]:
            yield (at.in_save("kill", save, cell, event),)


def cut_writes(at: Moments, kind: str, resume: Trial | None) -> Iterator[Faults]:
    for save in at.chosen_saves():
        for cell, event in _few_writes(save.events):
            yield (at.in_save(kind, save, cell, event),)
    # A log is a part of the checkpoint if a resume reads it.
    read = templates_read([resume] if resume else [])
    for (cell, _), process in at.baseline.processes.items():
        rows = (e for e in process.files if e.op == "append" and is_read(e.path, read))
        later = [row for row in rows if (row.position or at.end) >= at.main_save.position]
        for event in {row.path: row for row in reversed(later) if has_bytes(row)}.values():
            step = at.baseline.step(event.position or at.main_save.position) - 1
            yield (at_file(kind, step, cell, event),)


def full_disks(at: Moments, resume: Trial | None) -> Iterator[Faults]:
    yield from cut_writes(at, "disk_full", resume)
    writes = _few_writes(at.main_save.events)
    for cell, event in writes[:1] if len(at.main_save.writers) > 1 else ():
        yield (replace(at.in_save("disk_full", at.main_save, cell, event), ranks="all"),)


def io_errors(at: Moments) -> Iterator[Faults]:
    save = at.main_save
    lasting = [(c, e) for c, e in save.events if has_bytes(e) or e.op == "rename" or e.is_object]
    for cell, event in a_few_of_each([pair for pair in lasting if pair[1].op != "remove"]):
        yield ((fault := at.in_save("io_error", save, cell, event)),)
        if event.is_object:
            yield (replace(fault, timeout=True),)


def slow_writes(at: Moments) -> Iterator[Faults]:
    """Each holds a rank's first write of a save, before that has read any of the state."""
    last = [save for save in at.baseline.file_changes[-1:] if save.in_background]
    for save in {save.position: save for save in [at.main_save, *last]}.values():
        writes = [pair for pair in save.events if pair[1].op in ("write", "part")]
        in_background = [pair for pair in writes if not pair[1].position]
        writes = in_background or [pair for pair in writes if pair[1].binary] or writes
        firsts = {(cell, event.rank): (cell, event) for cell, event in reversed(writes)}
        for place in dict.fromkeys([max(firsts), min(firsts)] if firsts else []):
            yield ((fault := at.in_save("slow_write", save, *firsts[place])),)
            if fault.steps and save is at.main_save:
                yield (replace(fault, cut=True),)


def faults_in_a_resume(at: Moments, kind: str, resume: Trial | None) -> Iterator[Faults]:
    """`resume` is a run with the first fault of these plans."""
    events = at.sure_events(resume_events(resume, 1)) if resume else []
    changes = [pair for pair in events if pair[1].op != "read"]
    if kind == "kill":
        # Before its first change, a resume has done no harm.
        chosen = spread(a_few_of_each(changes)[1:])
    elif kind == "io_error":
        ranks = {(0, 0), max(at.baseline.processes)}
        reads = [(c, e) for c, e in events if e.op == "read" and (c, e.rank) in ranks]
        chosen = a_few_of_each(reads)
    else:
        chosen = _few_writes(changes)
    step = at.baseline.step(at.main_save.position)
    for cell, event in chosen:
        yield at.after(at.main_save), at_file(kind, step, cell, event)


def cut_answers(trial: Trial) -> Iterator[Faults]:
    """If the job has answered this run's signal or error with a save, plans that tear that save."""
    fault = trial.faults[0]
    if (
        trial.faults[1:]
        or not fault.traits.is_catchable
        or fault.op
        or fault.cut
        or not trial.fired
    ):
        return
    processes = (p for p in trial.processes if not p.generation and p.rank == fault.rank)
    writes = [e for p in processes for e in p.files if e.op == "write" and e.t > trial.fired[0]]
    writes.sort(key=lambda write: write.t)
    # A job that trains on has only made its usual saves.
    if trial.restarted < math.inf and any(write.binary for write in writes):
        for _, write in _few_writes([(fault.cell, write) for write in writes]):
            yield (replace(fault, cut=True, writes=writes.index(write)),)


def damage(at: Moments, resume: Trial | None) -> Iterator[Faults]:
    read = templates_read([resume] if resume else [])
    for save in {save.position: save for save in (at.main_save, at.saves[-1])}.values():
        names = [save.final_name(e) for _, e in _few_writes(save.events) if e.binary]
        for name in dict.fromkeys([name for name in names if is_read(name, read)] or names):
            yield (replace(at.after(save), kind="damage", path=name),)


def late_files(at: Moments) -> Iterator[Faults]:
    """Never for rank 0, since a sound job takes its word for what there is."""
    save, step = at.main_save, at.baseline.step(at.main_save.position)
    for cell, rank in at.other_places[-1:]:
        for name in newest_names(save):
            late = Fault("late_file", step=step, updates=0, op="read", cell=cell, rank=rank)
            yield at.after(save), replace(late, path=name)


def power_losses(at: Moments) -> Iterator[Faults]:
    save = at.main_save
    if all(event.is_object for _, event in save.events):
        return
    inside = a_few_of_each(at.sure_events(save.events))[1:]
    kills = [
        at.after(save),
        at.after(at.saves[-1]),
        *(at.in_save("kill", save, *e) for e in inside),
    ]
    for kill in kills:
        for loss in LOSSES:
            yield (replace(kill, kind="power_loss", loss=loss),)
    for cell, rank in sorted(save.writers)[1:][-1:]:
        yield (replace(at.after(save, (cell, rank)), kind="power_loss", loss="empty", ranks="one"),)


def newest_names(save: Save) -> list[str]:
    """Some of the files that a save leaves, the last first, and their numbered folders."""
    made = [
        pair for pair in save.events if pair[1].op in ("write", "link") and not pair[1].is_object
    ]
    made.sort(key=lambda pair: pair[1].t)
    files = [save.final_name(event) for _, event in reversed(a_few_of_each(made))]
    folders = (str(folder) for name in files for folder in PurePosixPath(name).parents)
    return list(dict.fromkeys([*files, *(name for name in folders if template(name) != name)]))


def _few_writes(events: Events) -> Events:
    """Those of binary files first."""
    writes = a_few_of_each([(cell, event) for cell, event in events if has_bytes(event)])
    return sorted(writes, key=lambda write: not write[1].binary)
