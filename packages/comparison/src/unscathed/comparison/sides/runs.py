"""Our own runs: the state of every step that counted, as full tensors where they were dumped."""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from unscathed.comparison.formats.contents import Digested, Entry, Item, Tags, Unreadable, Value
from unscathed.comparison.formats.tensor import Replica, Tensor, shared
from unscathed.comparison.history.declared import read_history
from unscathed.comparison.history.dumps import Dump
from unscathed.comparison.history.history import Commit
from unscathed.comparison.history.history import Item as Recorded
from unscathed.core.record.base import SIDES
from unscathed.core.record.plan import PLAN_FILE, RunPlan


def read_run(run: Path, part: tuple[str, ...]) -> list[Entry]:
    """The entries of a run. `part` is empty for all of it, or names a side and maybe a phase."""
    plan = RunPlan.load(run / PLAN_FILE)
    phases = tuple(phase for phase in plan.phases if part[1:] in ((), (phase.name,)))
    open_dump = functools.cache(Dump)
    entries = []
    for side in (side for side in SIDES if part[:1] in ((), (side,))):
        history = read_history(run, side, plan.model_copy(update={"phases": phases}))
        place = () if part else (("side", side),)
        for phase in history.phases:
            unreached = history.unreached(phase)
            if gap := phase.hole or (unreached and f"{phase} {unreached}"):
                tags = (*place, ("phase", phase.plan.name))
                entries.append(Entry("record", Unreadable(gap), tags))
        for commit in history.lasting:
            when = (("phase", commit.phase.plan.name), ("step", str(commit.step)))
            entries += _entries(commit, (*place, *when), open_dump)
    return entries


def _entries(commit: Commit, when: Tags, open_dump: Callable[[Path], Dump]) -> Iterator[Entry]:
    if silence := commit.silence():
        yield Entry("record", Unreadable(silence), when)
    copies: defaultdict[tuple[str, Tags], dict[Tags, Recorded]] = defaultdict(dict)
    metrics: defaultdict[str, dict[Tags, list[str]]] = defaultdict(dict)
    for (cell, rank), report in commit.reports.items():
        who: Tags = (("cell", str(cell)), ("rank", str(rank)))
        for name, recorded in report.items.items():
            owner = who if recorded.entry.scope == "rank" else (("shard", report.shard),)
            copies[name, shared((*when, *owner))][who] = recorded
        for name, values in report.metrics.items():
            metrics[f"metrics/{name}"][who] = values
    # After a shrink there are fewer copies, so those that agree count as one.
    for (name, tags), holders in copies.items():
        items = {who: _item(recorded, open_dump) for who, recorded in holders.items()}
        if len({recorded.entry for recorded in holders.values()}) == 1:
            yield Entry(name, _with_replicas(items), tags)
        else:
            yield from (Entry(name, item, (*tags, *who)) for who, item in items.items())
    for name, logged in metrics.items():
        agree = len({tuple(values) for values in logged.values()}) == 1
        for who, values in list(logged.items())[: 1 if agree else None]:
            yield Entry(name, _metric(values), when if agree else (*when, *who))
    if samples := sorted(s for report in commit.reports.values() for s in report.samples):
        yield Entry("samples", Value("list", f"[{', '.join(samples)}]"), when)


def _item(recorded: Recorded, open_dump: Callable[[Path], Dump]) -> Item:
    entry = recorded.entry
    if entry.digest is None:
        return Value("recorded", str(entry.value))
    if recorded.dump is None:
        return Digested(str(entry.dtype), entry.shape, entry.digest)
    return open_dump(recorded.dump).tensor(entry)


def _with_replicas(items: dict[Tags, Item]) -> Item:
    (first, kept), *others = items.items()
    if not isinstance(kept, Tensor):
        return kept
    replicas = (
        Replica(kept, other, f"the dumps of cells {first[0][1]} and {who[0][1]}")
        for who, other in others
        if isinstance(other, Tensor)
    )
    return dataclasses.replace(kept, replicas=tuple(replicas))


def _metric(values: list[str]) -> Value:
    texts = [repr(float(value)) for value in values]
    return Value("float", texts[0]) if len(texts) == 1 else Value("floats", f"[{', '.join(texts)}]")
