"""A weight that changes inside a step spoils the gradients of all, before it is next read."""

from unscathed.comparison.causes.differences import Difference, Tensors
from unscathed.comparison.checks.replicas.declared import disagreements
from unscathed.comparison.history.history import Commit, Place
from unscathed.comparison.history.run import StoredRun
from unscathed.core import diff
from unscathed.core.errors import UnreadableError
from unscathed.core.record.result import Divergence


def blame_a_changed_weight(run: StoredRun, commit: Commit, at: Divergence) -> Divergence:
    """Replicas that agree on state and gradients stay equal, unless one is changed from outside."""
    commits = run.target.commits
    following = next(iter(commits[commits.index(commit) + 1 :]), None)
    if following is None or following.step != commit.step + 1 or disagreements(commit, True):
        return at
    found = [
        (place, difference)
        for place, differences in disagreements(following, True).items()
        for difference in differences
        if difference.entry.part == "weights"
    ]
    reference = run.baseline.counterpart(following)
    # After a heal, the heal is the likelier cause.
    if not (found and reference) or following.outcome.cells != commit.outcome.cells:
        return at
    if len({difference.entry.name for _, difference in found}) > 1:
        return at
    try:
        (cell, rank), element = _farther_from(reference, following, *found[0])
    except (UnreadableError, LookupError):
        return at
    description = f"changed at {element} during the step, and every cell's gradients differ"
    what = {"part": "weights", "name": found[0][1].entry.name, "description": description}
    equal = tuple(part for part in at.equal if part != "weights")
    return at.model_copy(update={"cell": cell, "rank": rank, "equal": equal, **what})


def _farther_from(
    reference: Commit, commit: Commit, place: Place, difference: Difference
) -> tuple[Place, list[int]]:
    """Of two replicas that disagree, by the element in which they do so most."""
    key, shard, tensors = difference.entry.label, commit.reports[place].shard, Tensors()
    first = next(p for p, report in commit.reports.items() if report.shard == shard)
    views = {p: tensors.of(commit.reports[p].items[key]) for p in (first, place)}
    if (index := diff(*views.values()).worst_index) is None:
        raise LookupError(key)
    right = tensors.of(reference.reports[place].items[key]).item(index)
    return max(views, key=lambda p: abs(views[p].item(index) - right)), list(index)
