"""Timelines in the Trace Event format, for Perfetto. A cell is a process, and a rank a thread."""

import base64
import itertools
import json
import math
import statistics
import struct
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from unscathed.core.errors import UnreadableError, UsageError
from unscathed.profiler.stages import TICK, Record

Event = dict[str, Any]


def write_trace(records: Callable[[], Iterable[Record]], path: Path) -> None:
    """Write a new file. `records` is read twice, so that the timelines need not be held."""
    try:
        file = path.open("x", encoding="utf-8")
    except FileExistsError:
        raise UsageError(f"{path} exists. Give --trace a new file.") from None
    try:
        with file:
            file.write('{"displayTimeUnit":"ms","traceEvents":[')
            for number, event in enumerate(_events(records)):
                file.write(("," * bool(number)) + "\n" + json.dumps(event, separators=(",", ":")))
            file.write("\n]}\n")
    except BaseException:
        path.unlink()
        raise


def _events(records: Callable[[], Iterable[Record]]) -> Iterator[Event]:
    origins = _origins(records())
    threads: dict[tuple[int, int], int] = {}
    free_from: dict[str, int] = {}
    for record in records():
        if (process := record["life"]) not in origins:
            continue
        cell, rank = place = record["cell"], record["rank"]
        is_new = place not in threads
        who = {"pid": cell + 1, "tid": threads.setdefault(place, len(threads) + 1_000_000)}
        if is_new:
            yield {"ph": "M", "name": "process_name", **who, "args": {"name": f"cell {cell}"}}
            yield {"ph": "M", "name": "thread_name", **who, "args": {"name": f"rank {rank}"}}
        # A GPU may begin a step later than its host.
        start = max(_microseconds(record["start"] - origins[process]), free_from.get(process, 0))
        length = _microseconds(record["seconds"])
        free_from[process] = start + length
        facts = {key: record[key] for key in ("shard", "tokens", "squares")}
        whole = {"ph": "X", "name": f"step {record['step']}", "ts": start, "dur": length}
        yield {**whole, **who, "args": facts}
        for name, begin, end in sorted(_spans(record, length), key=lambda s: (s[1], -s[2])):
            yield {"ph": "X", "name": name, "ts": start + begin, "dur": end - begin, **who}


def _origins(records: Iterable[Record]) -> dict[str, float]:
    """Each process's time 0. A clock that is off by more than a step is set by the first rank's."""
    starts: defaultdict[str, dict[int, float]] = defaultdict(dict)
    places: dict[str, tuple[int, int]] = {}
    lengths = array("d")
    for record in records:
        starts[record["life"]][record["step"]] = record["start"]
        places[record["life"]] = record["cell"], record["rank"]
        lengths.append(record["seconds"])
    if not lengths:
        return {}
    # After a rollback a step has several beginnings, of which the nearest is meant.
    reference: defaultdict[int, list[float]] = defaultdict(list)
    first_place, step_s = min(places.values()), statistics.median(lengths)
    for process in (process for process in starts if places[process] == first_place):
        for step, start in starts[process].items():
            reference[step].append(start)
    skews = {}
    for process, own in starts.items():
        gaps = [
            min((start - other for other in reference[step]), key=abs)
            for step, start in own.items()
            if step in reference
        ]
        skew = statistics.median(gaps or [0.0])
        skews[process] = skew if abs(skew) > step_s else 0.0
    zero = min(min(own.values()) - skews[process] for process, own in starts.items())
    return {process: zero + skew for process, skew in skews.items()}


def _spans(record: Record, length: int) -> Iterator[tuple[str, int, int]]:
    if "timeline" not in record:
        return
    timeline, running, now = record["timeline"], list[tuple[str, int]](), 0
    try:
        laps = struct.iter_unpack("<f", base64.b64decode(timeline["laps"]))
        times = itertools.accumulate(lap for (lap,) in laps)
        for mark, seconds in zip(base64.b64decode(timeline["marks"]), times, strict=True):
            name, now = timeline["names"][mark >> 1], min(max(now, _microseconds(seconds)), length)
            if mark != TICK and not mark & 1:
                running.append((name, now))
            while mark & 1 and any(name == other for other, _ in running):
                yield (*(stopped := running.pop()), now)
                if stopped[0] == name:
                    break
    except (ValueError, IndexError, OverflowError, struct.error):
        where = f"cell {record['cell']} rank {record['rank']} at step {record['step']}"
        raise UnreadableError(f"The timeline of {where} is damaged.") from None
    yield from ((name, begin, now) for name, begin in running)


def _microseconds(seconds: float) -> int:
    return math.floor(seconds * 1e6)
