"""`samples`: each sample was committed exactly once, in its step."""

from collections import Counter
from collections.abc import Iterable

from unscathed.comparison.checks.protocol import Findings, unproven, wrong
from unscathed.comparison.history import Commit
from unscathed.comparison.stored_run import StoredRun
from unscathed.core.text import plural

Tally = Counter[tuple[str, str]]
"""Samples by shard, since every rank of a cell sees the same ones."""


def samples(run: StoredRun) -> Findings:
    for commit in run.baseline.lasting:
        if not commit.is_final and not _tally([commit]):
            yield unproven(f"{commit}: no samples were recorded")
            return ""
    for commit in run.baseline.lasting + run.target.lasting:
        if silence := commit.silence():
            yield unproven(silence)
            return ""
    if run.plan.contract == "lossy":
        return (yield from _no_repeats(run))
    for reference, commit in run.pairs():
        if not commit.rolled_back:
            yield from _same_step(_tally([reference]), _tally([commit]), commit)
    count = _per_shard(_tally(run.target.lasting))
    return f"each of {plural(count, 'sample')} was committed once, in its step"


def same_samples(reference: Commit, commit: Commit) -> bool:
    tally = _tally([commit])
    return bool(tally) and tally == _tally([reference])


def _tally(commits: Iterable[Commit]) -> Tally:
    reports = (report for commit in commits for report in commit.reports.values())
    return Counter((report.shard, sample) for report in reports for sample in report.samples)


def _per_shard(tally: Tally) -> int:
    return max(Counter(shard for shard, _ in tally.elements()).values(), default=0)


def _same_step(expected: Tally, found: Tally, commit: Commit) -> Findings:
    for key in found - expected:
        how = f"{found[key]} times" if expected[key] else "but belongs to another step"
        yield wrong(f"{commit}: sample {key[1]} was committed {how}")
    lost = expected - found
    for _, sample in lost:
        yield wrong(f"{commit}: sample {sample} was not committed ({_per_shard(lost)} lost in all)")
    return ""


def _no_repeats(run: StoredRun) -> Findings:
    expected, found = _tally(run.baseline.lasting), _tally(run.target.lasting)
    for commit in run.target.lasting:
        if not commit.is_final and not _tally([commit]):
            yield unproven(f"{commit}: no samples were recorded")
    for key, times in found.items():
        if times > max(1, expected[key]):
            yield wrong(f"sample {key[1]} was committed {times} times")
    lost = _per_shard(expected - found)
    return f"{lost} of {plural(_per_shard(expected), 'sample')} were lost, and none was repeated"
