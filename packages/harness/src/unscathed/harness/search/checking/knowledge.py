"""What the baseline tells the runs that come after it."""

import itertools
import json
from pathlib import Path
from typing import NamedTuple

from unscathed.comparison.history import Expectations
from unscathed.core.text import template
from unscathed.execution.jobs import SavedNames
from unscathed.harness.search.checking.moments import Moments

SLOWDOWN = 5
_LEAST_PATIENCE_S = 1.0
# A shorter job is observed at every step, and run to its end.
_LONG_JOB = 40


class Knowledge(NamedTuple):
    # The file that has the position of each of the baseline's states.
    known_states: str = ""
    # For how long the job may make no update, and not be waiting for a write.
    patience_s: float = 0.0
    skips_steps: bool = False
    # The positions of its checkpoints, and the kinds of file that are logs.
    saves: tuple[int, ...] = ()
    logs: tuple[str, ...] = ()
    saved_names: SavedNames = SavedNames()


def knowledge_of(expected: Expectations, scratch: Path) -> Knowledge:
    baseline, files = expected.baseline, expected.files
    positions = {name: at for name, (_, at) in baseline.second.by_state_id.items()}
    (known_states := scratch / f"states-{id(expected)}.json").write_text(json.dumps(positions))
    times = [update.t for update in baseline.leader.updates]
    longest_step_s = max((b - a for a, b in itertools.pairwise(times)), default=0.0)
    is_regular = baseline.saves_at_fixed_steps and not baseline.saves_in_background
    is_plain = expected.job.contract == "exact" and baseline.steps[-1] == baseline.updates
    # What is compared across a resize is not among what the baseline could fill in.
    is_plain = is_plain and not baseline.leader.updates[0].shards
    checkpoints = Moments(baseline).saves
    return Knowledge(
        known_states=str(known_states),
        patience_s=max(_LEAST_PATIENCE_S, SLOWDOWN * longest_step_s),
        skips_steps=baseline.updates >= _LONG_JOB and is_regular and is_plain,
        saves=tuple(save.position for save in checkpoints),
        logs=tuple({template(file.path) for file in files.final.values() if files.is_log(file)}),
        saved_names=_saved_names(expected),
    )


def _saved_names(expected: Expectations) -> SavedNames:
    baseline = expected.baseline
    written = [(s, e) for s in baseline.file_changes for _, e in s.events if e.binary]
    final = {template(save.final_name(event)) for save, event in written}
    saves = Moments(baseline).saves
    of_each = [{template(s.final_name(e)) for _, e in s.events if e.binary} for s in saves]
    # A best model is written in only some saves, or has that in its name.
    usual = set.intersection(*of_each) if of_each else set()
    checkpoints = {name for name in usual if "best" not in name.lower()} or usual
    numbered = {name for name in checkpoints if "#" in name}
    checkpoints = numbered or checkpoints
    drafts = {template(event.path) for _, event in written} - final
    return SavedNames(checkpoints, drafts, final - checkpoints)
