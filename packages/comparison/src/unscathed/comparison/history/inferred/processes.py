"""What one process of the job recorded."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from unscathed.comparison.history.inferred.values import of_part
from unscathed.core.errors import UnreadableError
from unscathed.core.files import json_lines
from unscathed.core.record.base import require_known_format
from unscathed.core.shard_sums import Shard


@dataclass(frozen=True)
class Update:
    """One step of an optimizer.

    `state` is what the update started from, with its gradients, and must equal the baseline's.
    `clues` were read before its forward pass, and serve to name the cause of a difference.
    """

    t: float
    state: dict[str, str]
    clues: dict[str, str]
    dump: Path | None
    # What kind of optimizer made it, and which one of this process's.
    optimizer: int = 0
    trains: int = 0
    finite: bool = True
    # The first input of each call in training since the update before.
    batches: tuple[str, ...] = ()
    # Whether its process began its first step with gradients in place.
    began_with_gradients: bool = False
    world: int | None = None
    # A digest of `state`, and the sum of what its backward passes began from.
    state_id: str = ""
    loss: float | None = None
    # Of a job that may be resized: the state as shards, or as text where a value is no tensor.
    shards: dict[str, Shard | str] = field(default_factory=dict)
    # A digest of each sample in the step.
    rows: tuple[str, ...] = ()
    # Whether it computed in 16 bits, and whether it used dropout or batch statistics.
    is_half: bool = False
    depends_on_split: bool = False

    @property
    def weights(self) -> tuple[str, ...]:
        return tuple(self.state[key] for key in of_part(self.state, "weights"))


@dataclass
class FileEvent:
    t: float
    op: str
    path: str
    rank: int
    # The updates that its process had made. None if another thread or process does it for that.
    position: int | None
    # Among that process's changes with this `op` at this position.
    nth: int
    size: int | None = None
    binary: bool = False
    # What a rename moves.
    source: str | None = None
    # None in the first release's records.
    thread: int | None = None
    # Whether it is a request to S3.
    is_object: bool = False
    # Whether it is complete, and whether a fault has made it fail.
    is_done: bool = False
    has_failed: bool = False


class Suspect(NamedTuple):
    part: str
    description: str
    file: str
    line: int


@dataclass
class ProcessRecord:
    cell: int
    # How many faults had struck when it began.
    generation: int
    # None in the first release's records.
    pid: int | None = None
    node: int = 0
    rank: int = 0
    times: list[float] = field(default_factory=list)
    updates: list[Update] = field(default_factory=list)
    files: list[FileEvent] = field(default_factory=list)
    # Each file that it read before its first save, in order.
    reads: list[str] = field(default_factory=list)
    # The updates that it had made when it last read a file, before its first save.
    read_after: int = 0
    # The positions after whose saves it went on to the next step.
    moved_on: set[int] = field(default_factory=set)
    handles_sigterm: bool = False
    # Whether DDP summed its gradients in the order of the ranks, if it had three or more.
    has_ordered_sums: bool | None = None
    points: dict[str, list[int]] = field(default_factory=dict)
    fired: dict[int, float] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)
    # What it needed of a GPU, and could not be given.
    not_emulated: list[str] = field(default_factory=list)
    # At its end, the rates that each scheduler with a function would go on to give.
    futures: dict[str, str] = field(default_factory=dict)
    exited: bool = False
    final: Update | None = None
    # Whether it is the rest of a process that has dealt with a fault itself.
    goes_on: bool = False
    # The baseline's process and position whose state its last update had, if there is one.
    on_track: "tuple[ProcessRecord, int] | None" = None
    last_clues: dict[str, str] = field(default_factory=dict)
    # A digest of {out}, by the updates that it had made. If it was ended early, at how many.
    listings: dict[int, str] = field(default_factory=dict)
    rejoined_at: int | None = None
    # Whether it made more updates than are judged.
    was_cut: bool = False
    # The variables that differed from a run's with no fault as it resumed, and those put right.
    suspects: dict[str, Suspect] = field(default_factory=dict)
    repaired: list[str] = field(default_factory=list)
    # How many cores it kept busy, and its largest size in bytes.
    cores: float = 1.0
    memory: int = 0

    @property
    def may_round(self) -> bool:
        """Whether its sums over ranks may come in another order after a restart."""
        return self.pid is None or self.has_ordered_sums is False

    @property
    def place(self) -> tuple[int, int]:
        return self.cell, self.rank


Known = Mapping[str, tuple[ProcessRecord, int]]
"""By its id, a process of the baseline that had a state, and at which position."""


def read_process(path: Path, known: Known) -> ProcessRecord | None:
    """Reads one file of events. None if the process was killed before its first line."""
    process = None
    for number, event in json_lines(path):
        try:
            if process is None:
                require_known_format(event["format"], path)
                where = event.get("pid"), int(event.get("node", 0))
                process = ProcessRecord(int(event["cell"]), int(event["generation"]), *where)
            _apply(process, event, path.parents[1], known)
        except (ValueError, LookupError, TypeError, AttributeError):
            raise UnreadableError(f"{path} is damaged at line {number}.") from None
    return process


def _apply(process: ProcessRecord, event: dict[str, Any], folder: Path, known: Known) -> None:
    t, position = float(event["t"]), len(process.updates)
    process.times.append(t)
    if not position:
        process.rank = int(event["rank"])
    match event["event"]:
        case "update":
            _add_update(process, event, folder, known)
        case "unobserved":
            _follow_the_baseline(process, t, updates=1)
        case "rejoined":
            process.rejoined_at = position
            process.final = _follow_the_baseline(process, t).final
        case "listing":
            process.listings[position] = str(event["digest"])
        case "suspects":
            process.suspects = {name: Suspect(*facts) for name, facts in event["found"].items()}
            process.repaired = list(map(str, event["repaired"]))
        case "file":
            _add_file_event(process, event)
        case "done":
            process.files[event["index"]].is_done = True
        case "failed":
            process.files[event["index"]].has_failed = True
        case "written":
            written = process.files[event["index"]]
            written.size, written.binary = int(event["size"]), bool(event["binary"])
        case "read":
            process.reads.append(str(event["path"]))
            process.read_after = position
        case "moved_on":
            process.moved_on.add(position)
        case "point":
            process.points.setdefault(str(event["name"]), []).append(position)
        case "fired":
            process.fired[int(event["index"])] = t
            process.handles_sigterm = bool(event.get("handles_sigterm"))
        case "sums":
            process.has_ordered_sums = bool(event["ordered"])
        case "error":
            process.errors.append(str(event["message"]))
        case "not_emulated":
            process.not_emulated.append(str(event["what"]))
        case "exit":
            process.exited, process.futures = True, _texts(event.get("futures", {}))
            process.cores, process.memory = (
                float(event.get("cores", 1)),
                int(event.get("memory", 0)),
            )
            if "state" in event:
                state, dump = _texts(event["state"]), _dump(event, folder)
                process.final = Update(t, state, {}, dump, **_of_resizing(event))


def _add_update(process: ProcessRecord, event: dict[str, Any], folder: Path, known: Known) -> None:
    if "state" in event:
        process.on_track, state = None, _texts(event["state"])
    else:
        process.on_track = usual, position = known[event["state_id"]]
        state = usual.updates[position].state
    # A clue is recorded when it changes.
    kept = process.last_clues if "kept_clues" in event else {}
    process.last_clues = {**kept, **_texts(event["clues"])}
    process.updates.append(
        Update(
            t=float(event["t"]),
            state=state,
            clues=process.last_clues,
            dump=_dump(event, folder),
            optimizer=int(event["optimizer"]),
            trains=int(event["trains"]),
            finite=bool(event["finite"]),
            batches=tuple(event.get("batches", ())),
            began_with_gradients=bool(event.get("began_with_gradients")),
            world=event.get("world") and int(event["world"]),
            state_id=str(event.get("state_id", "")),
            loss=float(event["loss"]) if event.get("loss") else None,
            **_of_resizing(event),
        )
    )


def _follow_the_baseline(
    process: ProcessRecord, t: float, updates: int | None = None
) -> ProcessRecord:
    """Adds so many of its next updates, or all. One that is observed later vouches for them."""
    usual, position = process.on_track  # type: ignore[misc]
    following = usual.updates[position + 1 :][:updates]
    process.updates += [replace(update, t=t) for update in following]
    process.on_track = usual, position + len(following)
    return usual


def _add_file_event(process: ProcessRecord, event: dict[str, Any]) -> None:
    position = None if event["background"] else len(process.updates)
    what = str(event["op"]), str(event["path"]), int(event["rank"])
    added = FileEvent(float(event["t"]), *what, position, int(event.get("nth", 0)))
    added.source, added.thread = event.get("source"), event.get("thread")
    added.is_object = bool(event.get("is_object"))
    if added.op != "append":
        process.moved_on -= {position}
    # The first release did not record the end of a change, which only the next one shows.
    if added.thread is None and process.files:
        process.files[-1].is_done = True
    process.files.append(added)


def _of_resizing(event: dict[str, Any]) -> dict[str, Any]:
    shards = {
        sys.intern(key): value if isinstance(value, str) else Shard.from_json(value)
        for key, value in event.get("shards", {}).items()
    }
    flags = {flag: bool(event.get(flag)) for flag in ("is_half", "depends_on_split")}
    return {"shards": shards, "rows": tuple(map(str, event.get("rows", ()))), **flags}


def _texts(values: dict[str, str]) -> dict[str, str]:
    # The names repeat at every step, and the values in every trial.
    return {sys.intern(name): sys.intern(value) for name, value in values.items()}


def _dump(event: dict[str, Any], folder: Path) -> Path | None:
    return folder / "dumps" / Path(event["dump"]).name if event["dump"] else None
