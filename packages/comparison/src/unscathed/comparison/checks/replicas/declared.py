"""Whether the cells of a job that declares its steps agree after every commit."""

from unscathed.comparison.causes.differences import Difference, Tensors, find_differences
from unscathed.comparison.causes.divergence import first_cause, summary
from unscathed.comparison.checks.protocol import Findings, unproven, wrong_in
from unscathed.comparison.diffing.rules import Rules
from unscathed.comparison.history.history import Commit, Item, Place, RankEvidence
from unscathed.comparison.history.run import StoredRun


def replicas(run: StoredRun) -> Findings:
    for history in run.sides:
        for commit in history.commits:
            if differences := disagreements(commit, bool(run.hole) or commit.rolled_back):
                divergence = first_cause(commit, differences)
                message = f"the {history.side}'s cells disagree at {summary(divergence)}"
                yield wrong_in(history.side, message, divergence)
                # The target cannot be blamed for what the baseline does too.
                return message
            if silence := commit.silence():
                yield unproven(silence)
    return "the cells agree after every commit"


def disagreements(commit: Commit, may_be_partial: bool) -> dict[Place, list[Difference]]:
    first_replica: dict[str, RankEvidence] = {}
    first_state: dict[str, dict[str, Item]] = {}
    differences = {}
    # Struck ranks come last, fullest first, since their records may be cut off.
    struck = sorted(commit.struck, key=lambda place: (-len(commit.reports[place].items), place))
    for place in [*(place for place in commit.reports if place not in struck), *struck]:
        report = commit.reports[place]
        first = first_replica.setdefault(report.shard, report)
        own = report.in_scope("shard")
        expected = first_state.setdefault(report.shard, own)
        if own == expected:
            continue
        cut_off = commit.cut_off(place, first)
        expected = {key: item for key, item in expected.items() if key not in cut_off}
        found = find_differences(expected, own, Rules(), Tensors())
        if kept := [d for d in found if not may_be_partial or (d.expected and d.found)]:
            differences[place] = kept
    return differences
