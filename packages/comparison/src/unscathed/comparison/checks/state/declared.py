"""Holding the state that a job declares against the baseline's, commit by commit."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import get_args

from unscathed.comparison.causes.differences import Difference, Tensors, find_differences
from unscathed.comparison.causes.divergence import advice, first_cause, summary
from unscathed.comparison.checks.protocol import Finding, Findings, unproven, wrong
from unscathed.comparison.checks.samples import same_samples, wrong_samples
from unscathed.comparison.checks.state.mid_step import blame_a_changed_weight
from unscathed.comparison.history.declared import last_attempt
from unscathed.comparison.history.history import Commit, Item, Place
from unscathed.comparison.history.run import StoredRun
from unscathed.core.errors import UnreadableError
from unscathed.core.record.base import Part
from unscathed.core.record.events import Effect, Entry
from unscathed.core.text import brief, plural

_HELD_PARTS = ("weights", "buffers", "optimizer")

Differences = dict[Place, list[Difference]]


@dataclass(frozen=True)
class Compared:
    """One try of the target, held against the baseline's commit of that step."""

    reference: Commit
    commit: Commit
    differences: Differences = field(default_factory=dict)
    # Why what does not differ is not shown to be equal.
    gaps: Sequence[str] = ()
    # What only one side has, where the other's may have been lost.
    unpaired: Sequence[Entry] = ()


def state(run: StoredRun) -> Findings:
    compared = 0
    for one in compared_commits(run):
        if one.differences:
            yield _failure(run, one.reference, one.commit, one.differences)
        yield from map(unproven, one.gaps)
        compared += sum(len(report.items) for report in one.commit.reports.values())
    for one in compared_crashes(run):
        divergence = first_cause(one.commit, one.differences)
        yield wrong(summary(divergence), divergence)
    for phase in run.target.phases:
        for effect in phase.of_type(Effect):
            if any(f.traits.corrupts for f in phase.plan.faults[effect.index : effect.index + 1]):
                yield unproven(f"{phase}: {effect.what}, but no state that was compared shows it")
    how = "bit for bit" if run.plan.contract == "exact" else "within the rules"
    return f"{plural(compared, 'value')} equal the baseline's {how}"


def compared_commits(run: StoredRun) -> Iterator[Compared]:
    """Each commit of the target, rolled back or not, that the baseline has too."""
    for reference, commit in run.pairs():
        if gap := reference.silence() or _lacking_part(reference, run.plan.parts):
            yield Compared(reference, commit, gaps=[gap])
            continue
        try:
            differences, unpaired = _differences(reference, commit, run)
        except UnreadableError as error:
            gap = f"{commit}: the tolerance contract needs full tensors, but {error}"
            yield Compared(reference, commit, gaps=[gap])
            continue
        gaps = list(_missing_evidence(reference, commit))
        yield Compared(reference, commit, differences, gaps, unpaired)


def compared_crashes(run: StoredRun) -> Iterator[Compared]:
    """Wrong state, such as a NaN, may keep the job from ever committing it."""
    for attempt in filter(None, map(last_attempt, run.target.phases)):
        if reference := run.baseline.counterpart(attempt):
            with contextlib.suppress(UnreadableError):
                found = {
                    place: held
                    for place, differences in _differences(reference, attempt, run)[0].items()
                    if (held := [d for d in differences if d.entry.part in _HELD_PARTS])
                }
                if found:
                    yield Compared(reference, attempt, found)


def _lacking_part(reference: Commit, required: tuple[Part, ...]) -> str | None:
    excused = ("gradients",) if reference.is_final else ()
    owed = [part for part in get_args(Part) if part in required and part not in excused]
    for (cell, rank), report in reference.reports.items():
        recorded = {item.entry.part for item in report.items.values()}
        for part in owed:
            if part not in recorded:
                return f"{reference}: cell {cell} rank {rank} recorded no {part}"
    return None


def _differences(
    reference: Commit, commit: Commit, run: StoredRun
) -> tuple[Differences, list[Entry]]:
    by_shard: dict[str, dict[str, Item]] = {}
    for report in reference.reports.values():
        if report.shard not in by_shard:
            by_shard[report.shard] = report.in_scope("shard")
    by_micro_batch = _micro_batches(reference)
    # What a rank did not send may be lost, not absent, in a damaged record or a step it died in.
    absence_counts = not (run.hole or commit.rolled_back)
    tensors = Tensors()
    differences: Differences = {}
    unpaired = []
    for place, report in commit.reports.items():
        expected = dict(by_shard.get(report.shard, {}))
        if twin := reference.reports.get(place):
            expected |= twin.in_scope("rank")
        for index in {item.entry.micro_batch for item in report.in_scope("micro_batch").values()}:
            expected |= by_micro_batch.get((report.shard, index), {})
        for key in commit.cut_off(place, twin):
            expected.pop(key, None)
        for difference in find_differences(expected, report.items, run.rules, tensors):
            if absence_counts or (difference.expected and difference.found):
                differences.setdefault(place, []).append(difference)
            else:
                unpaired.append(difference.entry)
    return differences, unpaired


def _micro_batches(commit: Commit) -> dict[tuple[str, int | None], dict[str, Item]]:
    found: dict[tuple[str, int | None], dict[str, Item]] = {}
    for report in commit.reports.values():
        for key, item in report.in_scope("micro_batch").items():
            found.setdefault((report.shard, item.entry.micro_batch), {})[key] = item
    return found


def _failure(run: StoredRun, reference: Commit, commit: Commit, found: Differences) -> Finding:
    divergence = first_cause(commit, found)
    if same_samples(reference, commit):
        divergence = divergence.model_copy(update={"equal": (*divergence.equal, "samples")})
        if divergence.part == "gradients":
            divergence = blame_a_changed_weight(run, commit, divergence)
    elif divergence.part == "gradients" and (cause := _other_samples(reference, commit)):
        (cell, rank), description = cause
        equal = tuple(part for part in divergence.equal if part != "inputs")
        what = {"part": "inputs", "name": "samples", "description": description, "equal": equal}
        divergence = divergence.model_copy(update={"cell": cell, "rank": rank, **what})
    return wrong(summary(divergence) + advice(commit, divergence), divergence)


def _other_samples(reference: Commit, commit: Commit) -> tuple[Place, str] | None:
    """The first rank that trained on other samples, if the step as a whole did."""
    if commit.silent or not any(wrong_samples(reference, commit)):
        return None
    for place, report in commit.reports.items():
        twin = reference.reports.get(place)
        if twin and twin.samples and report.samples and report.samples != twin.samples:
            found, expected = (brief(", ".join(r.samples)) for r in (report, twin))
            return place, f"are {found}, not {expected}"
    return None


def _missing_evidence(reference: Commit, commit: Commit) -> Iterator[str]:
    if commit.rolled_back:
        return
    if silence := commit.silence():
        yield silence
    shards = {report.shard for report in reference.reports.values()}
    held: defaultdict[int, set[str]] = defaultdict(set)
    for (cell, _), report in commit.reports.items():
        held[cell].add(report.shard)
    for cell in commit.outcome.cells:
        for shard in sorted(shards - held[cell]):
            yield f"{commit}: no rank of cell {cell} recorded shard {shard}"
    if not commit.reports:
        yield f"{commit}: no rank recorded its state"
    missing = _micro_batches(reference).keys() - _micro_batches(commit).keys()
    for place in commit.struck & reference.reports.keys():
        twin = reference.reports[place]
        cut_off = commit.cut_off(place, twin)
        missing -= {(twin.shard, twin.items[key].entry.micro_batch) for key in cut_off}
    for shard, index in sorted(missing):
        yield f"{commit}: no rank at {shard} recorded micro-batch {index}"
