"""Whether a restart passed over a checkpoint that it was sure to find whole.

A job saves other things too, such as its best model so far. A checkpoint is a save that writes all
the kinds of file from which the job is seen to resume.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from unscathed.comparison.checks.protocol import UNEXAMINED, Finding, Findings, note, wrong
from unscathed.comparison.history.inferred.background_saves import BackgroundSaves, Changes
from unscathed.comparison.history.inferred.expected_files import float_tensors
from unscathed.comparison.history.inferred.processes import FileEvent
from unscathed.comparison.history.inferred.run import InferredRun
from unscathed.comparison.history.inferred.saves import Save, is_read, saves_of
from unscathed.comparison.history.inferred.segments import Segment
from unscathed.comparison.history.inferred.trial import Start, world_of
from unscathed.comparison.history.inferred.values import of_part
from unscathed.core.text import template


def no_work_lost(run: InferredRun) -> Findings:
    saves = Saves(run)
    yield from _trained_without_a_late_file(run)
    for number, segment in enumerate(run.segments):
        if number and (finding := saves.passed_over(segment.start, segment.position)):
            yield finding
        saves.add(segment)
    yield from map(note, saves.caveats)
    if not saves.has_looked:
        yield Finding("skipped", "it is not known whether any save had finished", kind=UNEXAMINED)
    return "no finished save was lost"


def _trained_without_a_late_file(run: InferredRun) -> Iterator[Finding]:
    """A rank that lacks a file may wait or die. If it begins a step, that step must work."""
    for process in run.trial.processes:
        for fault in (run.trial.faults[index] for index in process.fired):
            is_late = fault.strikes_a_read and fault.traits.only_delays
            if is_late and 0 in process.moved_on and not process.updates:
                began = f"rank {process.rank} did not see {fault.path} and began to train"
                yield wrong(
                    f"the ranks disagree: {began}, but the step never ended", kind="disagree"
                )


class Saves:
    """The saves of one trial so far, by their positions in the whole run."""

    def __init__(self, run: InferredRun) -> None:
        self._baseline = baseline = run.expected.baseline
        self._expected, self._read_back = run.expected.files, run.expected.read_back
        self._trial = run.trial
        self._begun: list[Save] = []
        self._finished: list[Save] = []
        self._background = BackgroundSaves(baseline) if baseline.saves_in_background else None
        self._finished_in_background: list[Changes] = []
        self.has_looked = False
        """Whether a restart had a finished save to lose."""
        self.caveats: set[str] = set()

    def add(self, segment: Segment) -> None:
        start = segment.start
        for own in saves_of(self._trial, start):
            save = replace(own, position=segment.origin + own.position)
            if own.position:
                self._begun.append(save)
                if self._is_finished(start, save, own.position):
                    self._finished.append(save)
        if self._background:
            self._finished_in_background += self._background.finished(self._trial, start)

    def source_of(self, start: Start) -> int | None:
        """The position of the save that this restart read, or of the oldest if it read several."""
        read = {path for process in start.values() for path in process.reads}
        sources = {
            event.path: save.position
            for save in self._begun
            for _, event in save.events
            if event.binary and event.path in read
        }
        return min(sources.values(), default=None)

    def passed_over(self, start: Start, position: int) -> Finding | None:
        step, usual = self._baseline.step, self._baseline.file_changes
        went = f"resumed at step {step(position)}" if position else "started again from step 0"
        generation, trial = next(iter(start.values())).generation, self._trial
        had_an_older = len(self._finished_in_background or self._finished) > 1
        self._forget_damaged(generation - 1)
        if had_an_older and not (position or self._finished or self._finished_in_background):
            return wrong(
                f"lost work: the job {went}, as it had kept no sound checkpoint", kind="lost"
            )
        # A resume that cannot read a checkpoint may take an older one, but may not start over.
        if position and generation in trial.fired and trial.faults[generation].strikes_a_read:
            return None
        if self._background:
            return self._passed_over_in_background(start, position, went)
        self.has_looked |= bool(self._finished)
        read = {template(path) for process in start.values() for path in process.reads}
        sources = [save for save in self._begun if save.position == position]
        kinds = _kinds(sources, read) if position else _kinds(self._baseline.saves, self._read_back)
        for save in reversed(self._finished):
            if save.position <= position or (position and self._is_a_snapshot(save, start)):
                continue
            is_checkpoint = kinds <= save.kinds if kinds else save.is_binary and not position
            if position and not kinds:
                # Its reads are native, and unseen.
                is_checkpoint = any(source.kinds <= save.kinds for source in sources)
            # What it saves only when it is asked to stop can have no other purpose.
            is_unusual = save.is_binary and template(save.name) not in _kinds(usual)
            is_checkpoint = is_checkpoint or self._holds_all_that_was_read(save, read)
            if is_checkpoint or (is_unusual and self._trial.faults[0].traits.is_graceful):
                which = f"its save of {save.name} for step {step(save.position)} had finished"
                return wrong(f"lost work: the job {went}, though {which}", kind="lost")
            if save.is_binary:
                unused = f"A restart passed over a newer {template(save.name)}"
                self.caveats.add(f"{unused}, which is the best model or no whole checkpoint.")
        return None

    def _is_a_snapshot(self, save: Save, start: Start) -> bool:
        """Whether the job answered a fault by saving an earlier state, and resumed from that."""
        trial, index = self._trial, next(iter(start.values())).generation - 1
        if index not in trial.fired or not trial.faults[index].traits.is_catchable:
            return False
        is_usual = any(usual.position == save.position for usual in self._baseline.saves)
        answers = [
            event for _, event in save.events if event.binary and event.t > trial.fired[index]
        ]
        read = {path for process in start.values() for path in process.reads}
        return not is_usual and any(save.final_name(event) in read for event in answers)

    def _forget_damaged(self, index: int) -> None:
        """After damage, only a save whose files are all there and sound is owed.

        A loss of power excuses none, since the job could have synced them.
        """
        spoiling = self._trial.log.spoilings.get(index)
        if not spoiling or self._trial.faults[index].loss:
            return

        def is_sound(events: Iterable[FileEvent]) -> bool:
            return all(e.t in spoiling.sound_files for e in events if e.op == "write" and e.binary)

        self._finished = [s for s in self._finished if is_sound(event for _, event in s.events)]
        self._finished_in_background = list(filter(is_sound, self._finished_in_background))

    def _holds_all_that_was_read(self, save: Save, read: set[str]) -> bool:
        """Whether the job could have resumed from it as well. The best model is not for that."""
        files = [file for file in self._expected.files if float_tensors(file)]
        needed = {name for f in files if template(f.path) in read for name in f.values or ()}
        offered = (
            f for f in files if template(f.path) in save.kinds and "best" not in f.path.lower()
        )
        return bool(needed) and any(needed <= (file.values or {}).keys() for file in offered)

    def _passed_over_in_background(self, start: Start, position: int, went: str) -> Finding | None:
        """Such a save may lag some steps behind, so its moment does not tell its position."""
        if not (finished := self._finished_in_background):
            return None
        self.has_looked = True
        *older, newest = [{event.path for event in save} for save in finished]
        of_older = set[str]().union(*older)
        read = {path for process in start.values() for path in process.reads}
        took_an_older = read & (of_older - newest) and not read & (newest - of_older)
        if position and not took_an_older and position >= self._position_held(newest - of_older):
            return None
        which = f"its save of {finished[-1][0].path} had finished"
        return wrong(f"lost work: the job {went}, though {which}", kind="lost")

    def _position_held(self, paths: set[str]) -> int:
        """That whose weights the baseline saved under these names, or 0 if they are not there."""
        files = [file for file in self._expected.files if paths.intersection(file.names)]
        saved = {value for file in files for value in (file.values or {}).values()}
        for position, update in enumerate(self._baseline.leader.updates if saved else ()):
            if saved.issuperset(update.state[key] for key in of_part(update.state, "weights")):
                return position
        return 0

    def _is_finished(self, start: Start, save: Save, own_position: int) -> bool:
        generation, trial = next(iter(start.values())).generation, self._trial
        fault = trial.faults[generation] if generation in trial.fired else None
        is_struck = fault and fault.op and fault.updates == own_position
        if fault and is_struck and not fault.traits.only_delays:
            return False
        if any(event.has_failed for _, event in save.events):
            return False
        usual = (other for other in self._baseline.saves if other.position == save.position)
        if world_of(start) != world_of(self._baseline.processes):
            # Any of its ranks may have a part in the save.
            return all(
                own_position in start[p].moved_on for p in save.writers & start.keys()
            ) and all(len(process.updates) > own_position for process in start.values())
        was_asked_to_stop = fault is not None and fault.traits.is_catchable
        return all(
            (process := start.get(place)) is not None
            and (own_position in process.moved_on or (was_asked_to_stop and process.exited))
            for place in save.writers.union(*(other.writers for other in usual))
        )


def _kinds(saves: Iterable[Save], read: Collection[str] | None = None) -> set[str]:
    """The kinds of file that `saves` write, or just those that are `read`, or hold one that is."""
    kinds = {kind for save in saves for kind in save.kinds}
    if read is None:
        return kinds
    return {kind for kind in kinds if is_read(kind, read)}
