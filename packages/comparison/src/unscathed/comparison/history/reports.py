"""Joining the pieces of evidence of one attempt into a report for each rank."""

import functools
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from unscathed.comparison.history.history import Item, Place, RankEvidence
from unscathed.core.record.events import Evidence

_Metrics = tuple[tuple[str, str], ...]


def reports_of(attempt: Iterable[Evidence], folder: Path) -> dict[Place, RankEvidence]:
    """In the order of their places. What several ranks recorded alike is kept once."""
    pieces: defaultdict[Place, list[Evidence]] = defaultdict(list)
    for evidence in attempt:
        pieces[_place(evidence.cell, evidence.rank)].append(evidence)
    by_name = functools.cache(_by_name)
    undumped: dict[int, tuple[str, Item]] = {}
    reports = {}
    for place in sorted(pieces):
        items: dict[str, Item] = {}
        samples: tuple[str, ...] = ()
        metrics: _Metrics = ()
        for evidence in pieces[place]:
            dump = folder / evidence.dump if evidence.dump else None
            known = {} if dump else undumped
            for entry in evidence.entries:
                # The reader has made equal entries one object.
                if (labelled := known.get(id(entry))) is None:
                    labelled = known[id(entry)] = entry.label, Item(entry, dump)
                key, item = labelled
                while key in items:
                    key += "'"
                items[key] = item
            samples += evidence.samples
            metrics += evidence.metrics
        reports[place] = RankEvidence(pieces[place][0].shard, items, samples, by_name(metrics))
    return reports


@functools.lru_cache(maxsize=1 << 16)
def _place(cell: int, rank: int) -> Place:
    """One tuple for all of a rank's steps."""
    return cell, rank


def _by_name(metrics: _Metrics) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for name, value in metrics:
        values.setdefault(name, []).append(value)
    return values
