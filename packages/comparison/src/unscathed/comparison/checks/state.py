"""`state`: at every step, each part of the state equals the baseline's."""

import contextlib
from collections.abc import Iterator
from typing import get_args

from unscathed.comparison.checks.mid_step import blame_a_changed_weight
from unscathed.comparison.checks.protocol import Finding, Findings, unproven, wrong
from unscathed.comparison.checks.samples import same_samples, wrong_samples
from unscathed.comparison.differences import Difference, Tensors, find_differences
from unscathed.comparison.divergence import advice, first_cause, summary
from unscathed.comparison.history import Commit, Item, Place, last_attempt
from unscathed.comparison.stored_run import StoredRun
from unscathed.core.errors import UnreadableError
from unscathed.core.record.base import Part
from unscathed.core.record.events import Effect
from unscathed.core.text import brief, plural

_HELD_PARTS = ("weights", "buffers", "optimizer")


def state(run: StoredRun) -> Findings:
    compared = 0
    for reference, commit in run.pairs():
        if gap := reference.silence() or _lacking_part(reference, run.plan.parts):
            yield unproven(gap)
            continue
        try:
            differences = _differences(reference, commit, run)
        except UnreadableError as error:
            yield unproven(f"{commit}: the tolerance contract needs full tensors, but {error}")
            continue
        if differences:
            yield _failure(run, reference, commit, differences)
        yield from _missing_evidence(reference, commit)
        compared += sum(len(report.items) for report in commit.reports.values())
    yield from _cause_of_a_crash(run)
    for phase in run.target.phases:
        for effect in phase.of_type(Effect):
            if any(f.corrupts for f in phase.plan.faults[effect.index : effect.index + 1]):
                yield unproven(f"{phase}: {effect.what}, but no state that was compared shows it")
    how = "bit for bit" if run.plan.contract == "exact" else "within the rules"
    return f"{plural(compared, 'value')} equal the baseline's {how}"


def _cause_of_a_crash(run: StoredRun) -> Iterator[Finding]:
    """Wrong state, such as a NaN, may keep the job from ever committing it."""
    for attempt in filter(None, map(last_attempt, run.target.phases)):
        if reference := run.baseline.counterpart(attempt):
            with contextlib.suppress(UnreadableError):
                found = {
                    place: held
                    for place, differences in _differences(reference, attempt, run).items()
                    if (held := [d for d in differences if d.entry.part in _HELD_PARTS])
                }
                if found:
                    divergence = first_cause(attempt, found)
                    yield wrong(summary(divergence), divergence)


def _lacking_part(reference: Commit, required: tuple[Part, ...]) -> str | None:
    for (cell, rank), report in reference.reports.items():
        recorded = {item.entry.part for item in report.items.values()}
        for part in get_args(Part):
            owed = part in required and not (part == "gradients" and reference.is_final)
            if owed and part not in recorded:
                return f"{reference}: cell {cell} rank {rank} recorded no {part}"
    return None


def _differences(
    reference: Commit, commit: Commit, run: StoredRun
) -> dict[Place, list[Difference]]:
    by_shard: dict[str, dict[str, Item]] = {}
    for report in reference.reports.values():
        by_shard.setdefault(report.shard, report.in_scope("shard"))
    by_micro_batch = _micro_batches(reference)
    # What a rank did not send may be lost, not absent, in a damaged record or a step it died in.
    absence_counts = not (run.hole or commit.rolled_back)
    tensors = Tensors()
    differences = {}
    for place, report in commit.reports.items():
        expected = dict(by_shard.get(report.shard, {}))
        if twin := reference.reports.get(place):
            expected |= twin.in_scope("rank")
        for index in {item.entry.micro_batch for item in report.in_scope("micro_batch").values()}:
            expected |= by_micro_batch.get((report.shard, index), {})
        for key in commit.cut_off(place, twin):
            expected.pop(key, None)
        found = find_differences(expected, report.items, run.rules, tensors)
        if kept := [d for d in found if absence_counts or (d.expected and d.found)]:
            differences[place] = kept
    return differences


def _micro_batches(commit: Commit) -> dict[tuple[str, int | None], dict[str, Item]]:
    found: dict[tuple[str, int | None], dict[str, Item]] = {}
    for report in commit.reports.values():
        for key, item in report.in_scope("micro_batch").items():
            found.setdefault((report.shard, item.entry.micro_batch), {})[key] = item
    return found


def _failure(
    run: StoredRun, reference: Commit, commit: Commit, found: dict[Place, list[Difference]]
) -> Finding:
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


def _missing_evidence(reference: Commit, commit: Commit) -> Iterator[Finding]:
    if commit.rolled_back:
        return
    if silence := commit.silence():
        yield unproven(silence)
    shards = {report.shard for report in reference.reports.values()}
    for cell in commit.outcome.cells:
        held = {report.shard for place, report in commit.reports.items() if place[0] == cell}
        for shard in sorted(shards - held):
            yield unproven(f"{commit}: no rank of cell {cell} recorded shard {shard}")
    if not commit.reports:
        yield unproven(f"{commit}: no rank recorded its state")
    missing = _micro_batches(reference).keys() - _micro_batches(commit).keys()
    for place in commit.struck & reference.reports.keys():
        twin = reference.reports[place]
        cut_off = commit.cut_off(place, twin)
        missing -= {(twin.shard, twin.items[key].entry.micro_batch) for key in cut_off}
    for shard, index in sorted(missing):
        yield unproven(f"{commit}: no rank at {shard} recorded micro-batch {index}")
