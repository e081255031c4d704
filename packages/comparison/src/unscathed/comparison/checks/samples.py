"""`samples`: each step committed the baseline's samples, and each as often."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from unscathed.comparison.checks.protocol import Check, Finding, Findings, unproven, wrong
from unscathed.comparison.history.history import Commit
from unscathed.comparison.history.inferred.run import InferredRun
from unscathed.comparison.history.run import StoredRun
from unscathed.core.text import plural

Tally = Counter[tuple[str, str]]
"""Samples by shard, since every rank of a cell sees the same ones."""


def samples(run: StoredRun) -> Findings:
    for commit in run.baseline.lasting:
        if not commit.is_final and not _has_samples(commit):
            yield unproven(f"{commit}: no samples were recorded")
            return ""
    for commit in run.baseline.lasting + run.target.lasting:
        if silence := commit.silence():
            yield unproven(silence)
            return ""
    if run.plan.contract == "lossy":
        for commit in run.target.lasting:
            if not commit.is_final and not _has_samples(commit):
                yield unproven(f"{commit}: no samples were recorded")
        return (yield from no_repeats(run))
    for reference, commit in run.pairs():
        if not commit.rolled_back:
            for problem in wrong_samples(reference, commit):
                yield wrong(f"{commit}: {problem}")
    by_shard: Counter[str] = Counter()
    for commit in run.target.lasting:
        for report in commit.reports.values():
            by_shard[report.shard] += len(report.samples)
    count = max(by_shard.values(), default=0)
    return f"each of {plural(count, 'sample')} was committed in the same step as in the baseline"


def same_samples(reference: Commit, commit: Commit) -> bool:
    tally = _tally([commit])
    return bool(tally) and tally == _tally([reference])


def wrong_samples(reference: Commit, commit: Commit) -> Iterator[str]:
    if _as_recorded(reference) == _as_recorded(commit):
        return
    expected, found = _tally([reference]), _tally([commit])
    lost = expected - found
    for place in commit.struck & reference.reports.keys():
        # It was struck before it could say what it had trained on.
        if not commit.reports[place].samples:
            twin = reference.reports[place]
            lost -= Counter((twin.shard, sample) for sample in twin.samples)
    for key in [*(found - expected), *lost]:
        if not expected[key]:
            yield f"sample {key[1]} was committed, but the baseline's step does not have it"
        elif not found[key]:
            yield f"sample {key[1]} was not committed ({_per_shard(lost)} lost in all)"
        else:
            yield f"sample {key[1]} was committed {plural(found[key], 'time')}, not {expected[key]}"


def _as_recorded(commit: Commit) -> list[tuple[str, Sequence[str]]]:
    """Far quicker to compare than a tally, and equal in most steps."""
    return [(report.shard, report.samples) for report in commit.reports.values()]


def _has_samples(commit: Commit) -> bool:
    return any(report.samples for report in commit.reports.values())


def _tally(commits: Iterable[Commit]) -> Tally:
    reports = (report for commit in commits for report in commit.reports.values())
    return Counter((report.shard, sample) for report in reports for sample in report.samples)


def _per_shard(tally: Tally) -> int:
    return max(Counter(shard for shard, _ in tally.elements()).values(), default=0)


def no_repeats(run: StoredRun) -> Findings:
    """A lossy job may lose samples, but must not train on one again."""
    expected, found = _tally(run.baseline.lasting), _tally(run.target.lasting)
    if not expected and not found:
        yield Finding("skipped", "the job does not call probe.samples()")
    # Unmodified replicas read their data at their own pace, so any sample may come once an epoch.
    epochs = max(expected.values(), default=0) if isinstance(run, InferredRun) else 0
    for key, times in sorted(found.items()):
        if times > max(1, epochs, expected[key]):
            yield wrong(f"sample {key[1]} was committed {times} times")
    lost = _per_shard(expected - found)
    return f"{lost} of {plural(_per_shard(expected), 'sample')} were lost, and none was repeated"


CHECK = Check("samples", 90, samples, no_repeats, contracts=("lossy",), argues_from_absence=True)
