"""Running the job once, and storing that as a trial."""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from unscathed.comparison.trials.baseline import Baseline, why_unusable
from unscathed.comparison.trials.final_files import digest_files, written_paths
from unscathed.comparison.trials.trial import Trial
from unscathed.core.record.search import TRIAL_FILE, Job, TrialLog, Trigger
from unscathed.execution.trial import Limits, TrialRun, event_bytes
from unscathed.harness.checking.guest import Guest


@dataclass
class Runner:
    job: Job
    guest: Guest
    # What an earlier run has taught.
    baseline: Baseline | None = None
    dumps_gradients_at: Sequence[int] = ()
    last_shared: Path = field(init=False)

    def run(self, folder: Path, limits: Limits, triggers: tuple[Trigger, ...] = ()) -> Trial:
        folder = folder.resolve()
        for name in ("events", "dumps", "logs", "out"):
            (folder / name).mkdir(parents=True)
        self.last_shared = shared = Path(tempfile.mkdtemp(dir=self.guest.scratch))
        briefing = shared / "briefing.json"
        briefing.write_text(json.dumps(self._briefing(folder, shared, triggers)))
        launches = TrialRun(
            self.job,
            folder,
            str(shared),
            triggers,
            lambda env: self.guest.env(briefing, env),
            self.guest.sweep,
            limits,
        ).run()
        log = TrialLog(launches=launches, event_bytes=event_bytes(folder))
        trial = Trial(folder, triggers, log)
        if triggers or not why_unusable(trial):
            paths = written_paths(self.baseline or Baseline(trial, trial))
            trial.log = log.model_copy(update={"final_files": digest_files(folder / "out", paths)})
        trial.log.store(folder / TRIAL_FILE)
        return trial

    def _briefing(
        self, folder: Path, shared: Path, triggers: tuple[Trigger, ...]
    ) -> dict[str, object]:
        job, baseline = self.job, self.baseline
        may_round = job.contract == "exact" and baseline is not None and len(baseline.lives) > 1
        return {
            "folder": str(folder),
            "out": str(folder / "out"),
            "shared": str(shared),
            "triggers": [trigger.model_dump() for trigger in triggers],
            "updates": baseline and baseline.updates,
            "cells": len(job.replicas),
            "heals_live": job.contract == "lossy",
            "dumps_everything": job.contract == "tolerance",
            "may_round": may_round,
            "dumps_gradients_at": [] if triggers else list(self.dumps_gradients_at),
        }
