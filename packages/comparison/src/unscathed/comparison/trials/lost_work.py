"""Whether a restart passed over a checkpoint that it was sure to find whole.

A job saves other things too, such as its best model so far. A checkpoint is a save that writes all
the kinds of file from which the job is seen to resume.
"""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import replace

from unscathed.comparison.trials.baseline import Baseline
from unscathed.comparison.trials.findings import Flaw
from unscathed.comparison.trials.saves import Save, saves_of, template
from unscathed.comparison.trials.trial import Start, Trial


class Saves:
    """Those of one trial so far, by their positions in the whole run."""

    def __init__(self, baseline: Baseline, trial: Trial, read_back: Collection[str]) -> None:
        self._baseline, self._trial, self._read_back = baseline, trial, read_back
        self._begun: list[Save] = []
        self._finished: list[Save] = []
        self.caveats: set[str] = set()

    def add(self, start: Start, origin: int) -> None:
        """`origin` is the position of `start`'s first update."""
        for own in saves_of(self._trial, start):
            save = replace(own, position=origin + own.position)
            if own.position:
                self._begun.append(save)
                if self._is_finished(start, save, own.position):
                    self._finished.append(save)

    def passed_over(self, start: Start, position: int) -> Flaw | None:
        step, usual = self._baseline.step, self._baseline.file_changes
        went = f"resumed at step {step(position)}" if position else "started again from step 0"
        if any(save.in_background for save in self._baseline.saves):
            if not position and self._third_has_begun():
                return Flaw("checkpoints", "lost", f"lost work: the job {went}, after two saves")
            self.caveats.add("The job saves in the background, so lost work is mostly not judged.")
            return None
        read = {template(path) for life in start.values() for path in life.reads}
        sources = [save for save in self._begun if save.position == position]
        kinds = _kinds(sources, read) if position else _kinds(self._baseline.saves, self._read_back)
        for save in reversed(self._finished):
            if save.position <= position:
                continue
            is_checkpoint = kinds <= save.kinds if kinds else save.is_binary and not position
            if position and not kinds:
                # Its reads are native, and unseen.
                is_checkpoint = any(source.kinds <= save.kinds for source in sources)
            # What it saves only when it is preempted can have no other purpose.
            is_unusual = save.is_binary and template(save.name) not in _kinds(usual)
            if is_checkpoint or (is_unusual and self._trial.triggers[0].kind == "preempt"):
                which = f"its save of {save.name} for step {step(save.position)} had finished"
                return Flaw("checkpoints", "lost", f"lost work: the job {went}, though {which}")
            if save.is_binary:
                unused = f"A restart passed over a newer {template(save.name)}"
                self.caveats.add(f"{unused}. If that is a checkpoint, work was lost.")
        return None

    def _third_has_begun(self) -> bool:
        """When a background save ends is unknown. But by the third, the first has."""
        saves = [save for save in self._begun if save.is_binary]
        counts = [Counter((e.rank, e.op, template(e.path)) for _, e in s.events) for s in saves]
        in_all = sum(counts, Counter())
        return any(in_all[key] > 2 * n for first in counts[:1] for key, n in first.items())

    def _is_finished(self, start: Start, save: Save, own_position: int) -> bool:
        generation, trial = next(iter(start.values())).generation, self._trial
        trigger = trial.triggers[generation] if generation in trial.fired else None
        if trigger and trigger.op and trigger.position == own_position:
            return False
        usual = (other for other in self._baseline.saves if other.position == save.position)
        was_asked_to_stop = trigger is not None and trigger.kind == "preempt"
        return all(
            (life := start.get(place)) is not None
            and (own_position in life.moved_on or (was_asked_to_stop and life.exited))
            for place in save.writers.union(*(other.writers for other in usual))
        )


def _kinds(saves: Iterable[Save], read: Collection[str] | None = None) -> set[str]:
    """The kinds of file that `saves` write, or just those that are `read`, or hold one that is."""
    kinds = {kind for save in saves for kind in save.kinds}
    if read is None:
        return kinds
    return {kind for kind in kinds if any(f"{path}/".startswith(f"{kind}/") for path in read)}
