"""Holding the checkpoints, best models and results of a run with faults against the baseline's."""

from collections.abc import Iterator
from pathlib import PurePosixPath

from unscathed.comparison.causes.wording import divergence_at
from unscathed.comparison.checks.protocol import FILES, Finding, diverged, wrong
from unscathed.comparison.history.inferred.expected_files import by_kind, float_tensors, loose_kind
from unscathed.comparison.history.inferred.file_values import WHOLE
from unscathed.comparison.history.inferred.run import InferredRun
from unscathed.comparison.history.inferred.saves import is_read
from unscathed.core.record.search import StoredFile
from unscathed.core.text import listing, template


class KeptFiles:
    def __init__(self, run: InferredRun) -> None:
        self._baseline = baseline = run.expected.baseline
        self._expected = expected = run.expected.files
        self._trial = trial = run.trial
        self._read_back = run.expected.read_back
        self.files = trial.read_files()
        self._final = {file.path: file for file in self.files if file.is_final}
        self._extra = [file for path, file in self._final.items() if path not in expected.final]
        self._extra_by_kind = by_kind(self._extra)
        self._restarted = trial.restarted
        # A job that is preempted, or meets an error, may save at another step, which moves
        # all that it keeps.
        is_warned = any(fault.traits.may_be_outlived for fault in trial.faults)
        self._saves_may_move = is_warned or not baseline.saves_at_fixed_steps
        self._were_saves_whole = not baseline.saves_in_background and all(
            not (fault.op or fault.traits.may_be_outlived or fault.traits.spoils_files)
            for fault in trial.faults
        )
        self.notes: set[str] = set()

    def findings(self) -> Iterator[Finding | None]:
        yield from self.of_checkpoints()
        yield from map(self._check_final, self._expected.final.values())
        yield from map(self._check_extra, self._extra)

    def of_checkpoints(self) -> Iterator[Finding | None]:
        return map(self._check_checkpoint, sorted(self.files, key=lambda file: file.opened))

    def absences(self) -> Iterator[Finding]:
        """The models and results that a resized job ends without. A rank's own may come and go."""
        known, kinds = self._expected, {loose_kind(path) for path in self._final}
        for path, file in known.final.items():
            is_owed = known.recurs(file) and (float_tensors(file) or known.is_result(file))
            if is_owed and path == template(path) and loose_kind(path) not in kinds:
                yield wrong(f"the job ended without {path}", kind="final")

    def _check_checkpoint(self, found: StoredFile) -> Finding | None:
        """One that a resumed job wrote, against the baseline's of the same moment."""
        resumed = (process.updates[0].t for process in self._trial.training if process.generation)
        if not found.values or found.rows or found.opened < min(resumed, default=float("inf")):
            return None
        if found.is_final and not self._is_checkpoint(found.path):
            return None
        alike = self._expected.by_kind.get(template(found.path), [])
        if tensors := float_tensors(found):
            twins = [file for file in alike if float_tensors(file) == tensors]
        else:
            is_whole = WHOLE not in found.values and found.path != template(found.path)
            twins = [file for file in alike if is_whole and file.path == found.path]
        findings = [self._compare(twin, found, "the checkpoint") for twin in twins]
        return findings[-1] if findings and all(findings) else None

    def _check_final(self, expected: StoredFile) -> Finding | None:
        known, path = self._expected, expected.path
        if not expected.values or not known.recurs(expected) or known.describes_the_start(expected):
            return None
        found = self._final.get(path)
        if known.is_log(expected):
            return self._check_log(expected, found) if found else None
        if known.is_opaque(expected):
            which = template(path)
            self.notes.add(f"Left out, as it cannot be read and differs in every run: {which}.")
        if self._may_be_another_checkpoint(expected) or not (
            finding := self._judge(expected, found)
        ):
            return None
        for other in self._stand_ins(expected):
            if not self._compare(expected, other, ""):
                if not known.is_renamed_in_each_run(expected):
                    self.notes.add(f"After a restart, what {path} holds was in {other.path}.")
                return None
        was_rewritten = found is not None and found.opened > self._restarted
        if was_rewritten or self._were_saves_whole or not self._is_a_side_file(expected):
            return finding
        self.notes.add(f"A fault inside a save left {template(path)} absent or out of date.")
        return None

    def _check_log(self, expected: StoredFile, found: StoredFile) -> Finding | None:
        if self._expected.ends_otherwise(expected, found):
            which = f"The last row of the log {found.path}"
            self.notes.add(f"{which} has other numbers after a resume.")
        return self._compare(expected, found, "the log")

    def _may_be_another_checkpoint(self, expected: StoredFile) -> bool:
        """Whether it is one from midway, which a job may rightly prune or replace otherwise."""
        known, path = self._expected, expected.path
        is_newest = path == known.by_kind[template(path)][-1].path
        is_midway = known.position(expected.opened) < self._baseline.updates
        return self._is_checkpoint(path) and is_midway and (self._saves_may_move or not is_newest)

    def _is_a_side_file(self, expected: StoredFile) -> bool:
        """Whether a fault inside a save may leave it behind the checkpoint, as a status file."""
        known, path = self._expected, expected.path
        is_model = float_tensors(expected) or "link" in (expected.values or ())
        # The next save would not mend a file that is written only now and then.
        last_save = self._baseline.saves[-1].position
        is_occasional = path == template(path) and known.position(expected.opened) < last_save
        return not (
            is_model or "best" in path.lower() or is_occasional or known.is_result(expected)
        )

    def _judge(self, expected: StoredFile, found: StoredFile | None) -> Finding | None:
        if found is None:
            others = [file.path for file in self._extra_by_kind.get(template(expected.path), ())]
            instead = f", and with {listing(others, at_most=2)} in its place" if others else ""
            return wrong(f"the job ended without {expected.path}{instead}", kind="final")
        finding = self._compare(expected, found, "the final file")
        names = (expected.values or {}).keys() & (found.values or {}).keys()
        if finding and not names:
            return wrong(f"the job ended with {found.path} cut or damaged", kind="final")
        return finding

    def _stand_ins(self, expected: StoredFile) -> list[StoredFile]:
        """A job may give each start a folder of its own, or take turns between two checkpoints."""
        if self._saves_may_move and self._is_checkpoint(expected.path):
            return list(self._final.values())
        if self._expected.is_renamed_in_each_run(expected):
            return [f for f in self._extra if loose_kind(f.path) == loose_kind(expected.path)]
        return self._extra_by_kind.get(template(expected.path), [])

    def _check_extra(self, found: StoredFile) -> Finding | None:
        """A model that the baseline never saves, such as a worse one that is called the best."""
        alike = self._expected.by_kind.get(template(found.path), [])
        if (
            not float_tensors(found)
            or not self._were_saves_whole
            or self._is_checkpoint(found.path)
        ):
            return None
        is_usual = any(not self._compare(file, found, "") for file in alike)
        if is_usual or not any(file.is_final for file in alike) or self._saves_may_move:
            return None
        message = f"the job ended with {found.path}, which holds what it never saves with no fault"
        return wrong(message, kind="final")

    def _compare(self, expected: StoredFile, found: StoredFile, what: str) -> Finding | None:
        differing, excused = self._expected.differences(expected, found)
        if not differing:
            for name in excused[:3]:
                self.notes.add(
                    f"Left out, as it tells of the run: {name} in {template(found.path)}."
                )
            return None
        step = self._baseline.step(self._expected.position(expected.opened))
        sides = [{f"other/{k}": v for k, v in (f.values or {}).items()} for f in (expected, found)]
        at = divergence_at(
            step, (0, 0), [f"other/{name}" for name in differing], sides[0], sides[1]
        )
        return diverged(at, f"in {what} {found.path}", kind=FILES, may_be_chance=True)

    def _is_checkpoint(self, path: str) -> bool:
        """Whether restarts read such a file, or another in its numbered folder."""
        folders = (str(folder) for folder in PurePosixPath(path).parents)
        numbered = [folder for folder in folders if template(folder) != folder]
        return any(is_read(name, self._read_back) for name in (path, *numbered))
