"""Running the job once, and storing that as a trial."""

import json
import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from unscathed.comparison.trials.baseline import Baseline, why_unusable
from unscathed.comparison.trials.final_files import digest_files, written_paths
from unscathed.comparison.trials.trial import Trial
from unscathed.core.briefing import SECRETS
from unscathed.core.record.search import CONTROL_FOLDER, TRIAL_FILE, Job, TrialLog, Trigger
from unscathed.execution.guarding.run_files import guarded_run, outside_files
from unscathed.execution.trial import Limits, TrialRun, event_bytes
from unscathed.harness.checking.guest import Guest
from unscathed.harness.checking.job_secrets import secrets_of
from unscathed.harness.checking.scrubbing import scrub


@dataclass
class Runner:
    job: Job
    guest: Guest
    # What an earlier run has taught.
    baseline: Baseline | None = None
    dumps_gradients_at: Sequence[int] = ()
    last_shared: Path = field(init=False)

    def __post_init__(self) -> None:
        # The probe adds to `secrets` what it finds in the job's own objects.
        self.secrets, self._given_secrets = secrets_of(self.job), secrets_of(self.job)
        self._salt = os.urandom(16).hex()
        self._folders: list[Path] = []

    def run(self, folder: Path, limits: Limits, triggers: tuple[Trigger, ...] = ()) -> Trial:
        trial = self._run(folder.resolve(), limits, triggers, forgets_saves=False)
        if trial.log.outside.read_back and not trial.bad_end and self.job.contract != "lossy":
            # Only the job can show whether those files were a cache.
            self._run(trial.folder / CONTROL_FOLDER, limits, triggers, forgets_saves=True)
        return trial

    def scrub(self) -> None:
        """Call at the end, when all secrets are known."""
        for folder in self._folders:
            scrub(folder, self.secrets)

    def _run(
        self, folder: Path, limits: Limits, triggers: tuple[Trigger, ...], *, forgets_saves: bool
    ) -> Trial:
        for name in ("events", "dumps", "logs", "out"):
            (folder / name).mkdir(parents=True)
        self._folders.append(folder)
        self.last_shared = shared = Path(tempfile.mkdtemp(dir=self.guest.scratch))
        briefing = shared / "briefing.json"
        briefing.write_text(json.dumps(self._briefing(folder, shared, triggers)))
        env, is_first = {**self.job.env, **self.job.replicas[0].env}, self.baseline is None
        try:
            with guarded_run(
                folder, shared, env, forgets_saves=forgets_saves, is_first=is_first
            ) as undo_log:
                launches = TrialRun(
                    self.job,
                    folder,
                    str(shared),
                    triggers,
                    lambda env: self.guest.env(briefing, env),
                    self.guest.sweep,
                    limits,
                    self.secrets,
                    undo_log,
                    forgets_saves,
                ).run()
        finally:
            self._learn_secrets(shared / SECRETS)
        mask = self.secrets.mask_known
        log = TrialLog(
            launches=tuple(x.model_copy(update={"message": mask(x.message)}) for x in launches),
            outside=outside_files(undo_log, mask),
            event_bytes=event_bytes(folder),
        )
        trial = Trial(folder, triggers, log)
        if triggers or not why_unusable(trial):
            paths = written_paths(self.baseline or Baseline(trial, trial))
            digests = digest_files(folder / "out", paths, self._given_secrets.mask_known)
            trial.log = log.model_copy(update={"final_files": digests})
        trial.log.store(folder / TRIAL_FILE)
        return trial

    def _learn_secrets(self, path: Path) -> None:
        # A kill can cut the last line.
        for line in path.read_text().split("\n")[:-1] if path.exists() else ():
            self.secrets.add(json.loads(line))

    def _briefing(
        self, folder: Path, shared: Path, triggers: tuple[Trigger, ...]
    ) -> dict[str, object]:
        job, baseline = self.job, self.baseline
        may_round = job.contract == "exact" and baseline is not None and len(baseline.lives) > 1
        return {
            "folder": str(folder),
            "out": str(folder / "out"),
            "shared": str(shared),
            "secrets": sorted(self._given_secrets.values),
            "salt": self._salt,
            "triggers": [trigger.model_dump() for trigger in triggers],
            "updates": baseline and baseline.updates,
            "cells": len(job.replicas),
            "heals_live": job.contract == "lossy",
            "dumps_everything": job.contract == "tolerance",
            "may_round": may_round,
            "dumps_gradients_at": [] if triggers else list(self.dumps_gradients_at),
        }
