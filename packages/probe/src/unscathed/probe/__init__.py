"""The probe: what a job calls to be struck and recorded. Outside the harness it does nothing.

It is a guest in the job's environment, so it needs only the standard library and whatever torch
the job has already imported. docs/own-trainer.md shows the calls in a training loop.
"""

import contextlib
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import SupportsFloat

from unscathed.core.errors import UsageError
from unscathed.core.text import unknown
from unscathed.faults import POINTS, Fault
from unscathed.probe._attached import process as _process
from unscathed.probe._evidence import sample_texts as _sample_texts
from unscathed.probe._session import current as _current
from unscathed.profiler.recording import Profiler

__all__ = [
    "abort",
    "begin_step",
    "commit",
    "engine_lost",
    "finish",
    "flush",
    "gradients",
    "heal",
    "identify",
    "identify_engine",
    "metric",
    "next_action",
    "point",
    "profiler",
    "published",
    "restart",
    "resumed",
    "samples",
    "saving",
    "served",
    "shrink",
    "state",
    "take_actions",
    "track",
]


def identify(cell: int, rank: int = 0, *, shard: str | None = None) -> None:
    """Say which rank of which cell this process is. Ranks with one `shard` are replicas.

    Without this call, $RANK counts through the cells in order. A supervisor gives the cell -1, so
    that no rank's fault strikes it.
    """
    if session := _current():
        session.identify(cell, rank, shard)
        session.announce()


def profiler(*, world: str = "") -> Profiler:
    """This rank's profiler, whose steps are those of `begin_step`. Call `identify` first.

    Its timings go into the record. Outside the harness it times nothing.
    """
    session = _current()
    return session.profiler(world) if session else Profiler(None)


def track(name: str, source: object) -> None:
    """Read this live object at the start of every step, and at the end of the run.

    It may be a module, optimizer, scheduler, generator, tensor, dict or have a `state_dict`.
    """
    if session := _current():
        session.tracked[name] = source
    if _process.current:
        _process.current.tracked[name] = source


def begin_step(step: int, attempt: int | None = None) -> None:
    """Start a try at `step`. Tries before the latest `resumed` are counted for you.

    A job that numbers its own tries counts them from the start of its command.
    """
    if session := _current():
        session.begin(step, attempt)
        session.reach("step_start")


def point(name: str) -> None:
    """Let any fault that is planned for this point strike. `check` takes any name."""
    if _process.current:
        _process.current.point(str(name))
    if session := _current():
        if name not in POINTS:
            raise UsageError(unknown("point", name, POINTS))
        session.reach(name)


def state(
    part: str,
    values: Mapping[str, object],
    *,
    micro_batch: int | None = None,
    per_rank: bool = False,
) -> None:
    """Record tensors and plain values, nested or not, as they are now.

    They belong to this rank's shard, unless they belong to a micro-batch (give its index in the
    global batch) or differ between replicas by design (`per_rank`).
    """
    if session := _current():
        session.capture(part, values, micro_batch=micro_batch, per_rank=per_rank)
    elif _process.current:
        from unscathed.probe._attached.steps import log_state

        log_state(_process.current, part, values)


def gradients() -> None:
    """Record the tracked modules' gradients. Call it after the all-reduce and before clipping."""
    if session := _current():
        session.capture_gradients()


def samples(ids: Iterable[object]) -> None:
    """Record which samples this rank trained on in this step."""
    if session := _current():
        session.add_samples(ids)
    elif _process.current:
        _process.current.logged.append(("samples/ids", json.dumps(_sample_texts(ids))))


def metric(name: str, value: SupportsFloat) -> None:
    """Record a number that the job logs for this step."""
    if session := _current():
        session.add_metric(name, float(value))
    elif _process.current:
        _process.current.logged.append((f"metrics/{name}", repr(float(value))))


def flush() -> None:
    """Return once all that this process recorded is stored. A rank calls it before it votes."""
    if session := _current():
        session.flush()
        session.await_collector()


def commit(cells: Iterable[int] | None = None) -> None:
    """The step counts, with these cells (by default all) as its members."""
    if session := _current():
        session.conclude("commit", cells)


def abort() -> None:
    """This try at the step does not count."""
    if session := _current():
        session.conclude("abort", ())


def finish(step: int, cells: Iterable[int] | None = None, *, attempt: int | None = None) -> None:
    """The run ends with the state from which `step` would start."""
    if session := _current():
        session.begin(step, attempt)
        session.conclude("finish", cells)


@contextlib.contextmanager
def saving(step: int) -> Iterator[None]:
    """Wrap the whole save, pointer included, of the checkpoint from which `step` would start."""
    if session := _current():
        session.note_checkpoint("saving", step)
    with session.saving(step) if session else contextlib.nullcontext():
        yield
    if session:
        session.note_checkpoint("saved", step)


def resumed(step: int) -> None:
    """Training starts, or starts over, from the checkpoint for `step`; 0 if there is none.

    In a job whose ranks commit for themselves, each of them calls this.
    """
    if session := _current():
        session.note_checkpoint("resumed", step)


def shrink(step: int, cell: int, reason: str = "") -> None:
    """`cell` is no member from `step` on."""
    if session := _current():
        session.send({"event": "shrink", "step": step, "cell": cell, "reason": reason})


def restart(step: int, cell: int) -> None:
    """New processes are starting for `cell`."""
    if session := _current():
        session.send({"event": "restart", "step": step, "cell": cell})


def heal(step: int, cell: int, donor: int) -> None:
    """`cell` has `donor`'s state, and is a member from `step` on."""
    if session := _current():
        session.send({"event": "heal", "step": step, "cell": cell, "donor": donor})


def identify_engine(engine: int) -> None:
    """Say that this process is a rollout engine. It then calls `begin_step` and `point` too."""
    if session := _current():
        session.engine = engine


def published(step: int, digest: str) -> None:
    """The weights from which `step` is to sample have this digest, in the engines' terms."""
    if session := _current():
        session.send({"event": "published", "step": step, "digest": digest})


def served(step: int, version: int | None, digest: str, ids: Iterable[object]) -> None:
    """This engine has generated these samples. Take `digest` from its live weights."""
    if session := _current():
        what = {"version": version, "digest": digest, "samples": _sample_texts(ids)}
        session.send({"event": "served", "step": step, "engine": session.engine, **what})


def engine_lost(step: int, engine: int, reason: str = "") -> None:
    """`engine` has died or hung, and is being replaced."""
    if session := _current():
        session.send({"event": "engine_lost", "step": step, "engine": engine, "reason": reason})


def next_action(cell: int) -> Fault | None:
    """The next `stop_cell` or `start_cell` that is planned for `cell`, without taking it."""
    session = _current()
    return session.faults.next_action(cell) if session else None


def take_actions(step: int) -> Iterator[Fault]:
    """The actions due at the end of `step`. Each is recorded as fired, and yours to carry out."""
    session = _current()
    return session.faults.take_actions(step) if session else iter(())
