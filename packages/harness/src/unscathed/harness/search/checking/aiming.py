"""Aiming the faults that a user has spelt out: from a step to a moment that a process can tell.

An unmodified job does not know its step. It can only count its own updates and changes to files.
"""

import itertools
from collections.abc import Callable
from dataclasses import replace

from unscathed.comparison.history import Baseline, FileEvent, InferredRun, Save, resume_events
from unscathed.core.errors import UsageError
from unscathed.core.faults.fault import LOSSES, Fault, Faults
from unscathed.core.faults.kinds import ALL_KINDS, CHECKED_KINDS, FAULT_KINDS, NODE_KINDS
from unscathed.core.faults.points import HEAL_POINTS, INFERRED_POINTS
from unscathed.core.record.search import FaultPlan, Job
from unscathed.core.text import listing, template, unknown
from unscathed.harness.search.checking.moments import Moments, at_file, has_bytes
from unscathed.harness.search.checking.storage_plans import newest_names


def require_fit_for_a_check(job: Job) -> None:
    """Refuse, before anything runs, a fault that `check` cannot make happen."""
    kinds = CHECKED_KINDS
    if job.kinds and job.faults:
        raise UsageError("Give either the kinds to search, or the faults of one plan. Not both.")
    for kind in (*job.kinds, *(fault.kind for fault in job.faults)):
        if kind not in (*FAULT_KINDS, ALL_KINDS):
            raise UsageError(unknown("kind of fault", kind, [*kinds, ALL_KINDS]))
        if kind not in (*kinds, ALL_KINDS):
            raise UsageError(f"'check' cannot make '{kind}' happen. Use {listing(kinds, 'or')}.")
    named = {*job.kinds, *(fault.kind for fault in job.faults)}
    for kind in named.intersection(NODE_KINDS) if job.nodes < 2 else ():
        raise UsageError(f"'{kind}' needs two nodes or more, as in --nodes 2.")
    if "resize" in named and len(job.ranks) < 2:
        raise UsageError("'resize' needs the sizes to go between, as in --ranks 2,1,4.")
    for fault in job.faults:
        if fault.engine is not None or fault.delay is not None or fault.wake or fault.attempt:
            raise UsageError(
                f"Fault '{fault}': 'check' takes no engine, delay, wake or attempt. "
                "Each fault strikes after the restart that follows the one before it."
            )
        if fault.point in HEAL_POINTS and (job.contract != "lossy" or fault is job.faults[0]):
            raise UsageError(
                f"Fault '{fault}' waits for a heal, which takes 'lossy' and an earlier fault."
            )
        if fault.ranks == "all" and job.contract == "lossy":
            raise UsageError(f"Fault '{fault}' would leave no replica to heal from. Drop ranks.")


def aimed(job: Job, baseline: Baseline, run: Callable[[Faults], InferredRun]) -> Faults:
    """`run` runs the job with some faults, which shows how it then resumes."""
    faults: Faults = ()
    sizes = itertools.cycle([*job.ranks[1:], *job.ranks[:1]])
    given = tuple(
        replace(fault, to=fault.to or next(sizes), waits=baseline.saves_in_background)
        if fault.traits.resizes
        else fault
        for fault in job.faults
    )
    if given[0].strikes_a_read:
        # There is nothing to read before a restart.
        kill = Fault(
            "kill", step=given[0].step, point="optimizer_step", waits=baseline.saves_in_background
        )
        given = kill, *given
    for fault in (_placed(fault, baseline) for fault in given):
        if faults and (fault.strikes_a_read or (fault.point == "save" and fault.updates == 0)):
            faults += (_in_the_resume(fault, faults, baseline, run),)
            continue
        if fault.point in HEAL_POINTS and not fault.named:
            faults += (replace(fault, updates=0),)
            continue
        origin = 0
        if faults and (fault.updates is None or not fault.step):
            segments = run(faults).segments
            origin = next((s.origin for s in segments if s.generation == len(faults)), 0)
        faults += (_with_its_harm(_aimed(fault, baseline, origin), baseline),)
    return faults


def aimed_again(plan: FaultPlan, baseline: Baseline) -> FaultPlan:
    """A stored plan. Format 1 did not say which `nth` change to a file a fault strikes."""
    faults = (
        _at_a_change(f, baseline, 0) if f.op and f.nth is None and not f.strikes_a_read else f
        for f in plan.faults
    )
    return plan.model_copy(update={"faults": tuple(faults)})


def _in_the_resume(
    fault: Fault, earlier: Faults, baseline: Baseline, run: Callable[[Faults], InferredRun]
) -> Fault:
    """By default at its first read, or with no `op`, at its last change."""
    fault = replace(fault, updates=0, op="read" if fault.strikes_a_read else fault.op)
    if fault.traits.only_delays and fault.strikes_a_read:
        names = (
            name
            for save in _saves_before(earlier[-1], baseline)[-1:]
            for name in newest_names(save)
        )
        if not (path := fault.path or next(names, None)):
            raise UsageError(f"Fault '{fault}' cannot strike: the job has saved no file by then.")
        return replace(fault, path=path)
    if _is_whole(fault):
        return fault
    events = resume_events(run(earlier).trial, len(earlier))
    suitable = [event for cell, event in events if cell == fault.cell and _suits(event, fault)]
    if not suitable:
        raise UsageError(f"Fault '{fault}' cannot strike: that rank's resume does no such thing.")
    event = suitable[0] if fault.strikes_a_read else _likeliest(suitable, fault)
    return _filled(fault, at_file(fault.kind, fault.step, fault.cell, event))


def _with_its_harm(fault: Fault, baseline: Baseline) -> Fault:
    """With what a fault that spoils files is to do to them."""
    if not fault.traits.spoils_files:
        return fault
    fault = replace(fault, waits=fault.waits or (baseline.saves_in_background and not fault.op))
    if fault.traits.takes("loss"):
        return replace(fault, loss=fault.loss or next(iter(LOSSES)))
    for save in _saves_before(fault, baseline)[-1:]:
        writes = [event for _, event in save.events if has_bytes(event) and event.binary]
        for event in sorted(writes, key=lambda e: (e.rank == fault.rank, e.size or 0))[-1:]:
            return replace(fault, path=fault.path or save.final_name(event))
    raise UsageError(f"Fault '{fault}' cannot strike: the job has saved no file by then.")


def _saves_before(fault: Fault, baseline: Baseline) -> list[Save]:
    return [s for s in Moments(baseline).saves if baseline.step(s.position) <= fault.step]


def _placed(fault: Fault, baseline: Baseline) -> Fault:
    """With a victim and a point that the job has."""
    cells, ranks = (1 + max(numbers) for numbers in zip(*baseline.processes, strict=True))
    fault = fault.placed(cells, ranks)
    if not (process := baseline.processes.get((fault.cell, fault.rank))):
        raise UsageError(f"Fault '{fault}' cannot strike: that rank makes no step.")
    # Where both have a name for it, the job knows best where its all-reduce is.
    is_inferred = fault.point in (*INFERRED_POINTS, *HEAL_POINTS) and not fault.named
    if is_inferred and not (
        fault.point.startswith(("before_", "backward")) and fault.point in process.points
    ):
        return fault
    for name in (name for name in process.points if name.lower() == fault.point.lower()):
        return replace(
            fault, point=fault.point if fault.point in process.points else name, named=True
        )
    raise UsageError(
        f"{unknown('point', fault.point, dict.fromkeys([*INFERRED_POINTS, *process.points]))} "
        "For any other, have the job call probe.point()."
    )


def _aimed(fault: Fault, baseline: Baseline, origin: int) -> Fault:
    follows_its_update = fault.point in ("optimizer_step", "save") and not fault.named
    if fault.updates is not None and not fault.step:
        step = baseline.step(max(origin + fault.updates - follows_its_update, 0))
        fault = replace(fault, step=step)
    if fault.point == "save" and not fault.named:
        return (
            fault
            if _is_whole(fault) and fault.updates is not None
            else _at_a_change(fault, baseline, origin)
        )
    if fault.updates is not None:
        return fault
    if fault.named:
        reached = baseline.processes[fault.cell, fault.rank].points[fault.point]
        positions = [position for position in reached if baseline.step(position) == fault.step]
    else:
        positions = [baseline.first_position(fault.step + follows_its_update)] * (
            fault.step < baseline.steps[-1]
        )
    if not positions:
        raise UsageError(
            f"Fault '{fault}' cannot strike: the job does not reach that point in that step. "
            f"Its steps are 0 to {baseline.steps[-1] - 1}."
        )
    return replace(fault, updates=_since(origin, positions[0], fault, baseline))


def _at_a_change(fault: Fault, baseline: Baseline, origin: int) -> Fault:
    changes = [
        (save, event)
        for save in baseline.file_changes
        for cell, event in save.events
        if cell == fault.cell and _suits(event, fault)
    ]
    found = [pair for pair in changes if baseline.step(pair[0].position) - 1 == fault.step]
    if fault.nth is not None or fault.path:
        # A writer in the background may lag by other steps in each run.
        found = found or [(save, event) for save, event in changes if not event.position]
    if not found:
        steps = sorted({baseline.step(save.position) - 1 for save, _ in changes})
        raise UsageError(
            f"Fault '{fault}' cannot strike: that rank makes no such change to {{out}} after "
            f"step {fault.step}. The steps after which it does are: {listing(steps, at_most=10)}."
        )
    event = _likeliest([event for _, event in found], fault)
    save = next(save for save, other in found if other is event)
    usual = Moments(baseline).in_save(fault.kind, save, fault.cell, event)
    if fault.updates is None and event.position:
        usual = replace(usual, updates=_since(origin, event.position, fault, baseline))
    return _filled(fault, usual)


def _is_whole(fault: Fault) -> bool:
    lacks_size = (
        fault.traits.takes("size") and fault.op in ("write", "append") and fault.size is None
    )
    return None not in (fault.op, fault.nth, fault.path) and not lacks_size


def _filled(fault: Fault, usual: Fault) -> Fault:
    """What the user has left out comes from `usual`, and so does the file's very name."""
    keys = ("updates", "op", "nth", "size", "steps", "writes")
    unset = {key: getattr(usual, key) for key in keys if getattr(fault, key) is None}
    return replace(fault, path=usual.path, **unset)


def _likeliest(events: list[FileEvent], fault: Fault) -> FileEvent:
    """A fault in storage strikes the largest write, and any other fault the last change."""
    events = [event for event in events if event.path == fault.path] or events
    if not fault.traits.strikes_a_save:
        return events[-1]
    return max(events, key=lambda event: (event.op == "write", event.size or 0))


def _suits(event: FileEvent, fault: Fault) -> bool:
    kind = fault.traits
    needs_bytes = kind.takes("size") and "rename" not in kind.file_ops
    if event.op not in kind.file_ops or (needs_bytes and not has_bytes(event)):
        return False
    is_alike = fault.path is None or template(fault.path) == template(event.path)
    is_counted = (fault.op or event.op) == event.op and fault.nth in (None, event.nth)
    is_wanted = event.op != "read" or fault.strikes_a_read
    return event.rank == fault.rank and is_alike and is_counted and is_wanted


def _since(origin: int, position: int, fault: Fault, baseline: Baseline) -> int:
    if position < origin:
        raise UsageError(
            f"Fault '{fault}' cannot strike: after the faults before it, the job resumes at "
            f"step {baseline.step(origin)}."
        )
    return position - origin
