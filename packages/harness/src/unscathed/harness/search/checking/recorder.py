"""Running the job once, and storing that as a trial."""

import functools
import json
import os
import shutil
import tempfile
from pathlib import Path

from unscathed.comparison.history import FileReader, Trial
from unscathed.core.marks import SECRETS
from unscathed.core.probe_config import ProbeConfig
from unscathed.core.record.search import (
    SIGNAL_TO_RANKS_ALONE,
    TRIAL_FILE,
    WITHOUT_OUTSIDE_FILES,
    FaultPlan,
    Job,
    TrialLog,
)
from unscathed.execution.guarding import OutHistory
from unscathed.execution.jobs import (
    KEPT_FOLDER,
    Limits,
    UnmodifiedRun,
    event_bytes,
    guarded_run,
    outside_files,
)
from unscathed.harness.search.checking.digesting import store_files
from unscathed.harness.search.checking.job_secrets import secrets_of
from unscathed.harness.search.checking.probe_installer import ProbeInstaller
from unscathed.harness.search.checking.scrubbing import scrub


class Recorder:
    def __init__(self, job: Job, installer: ProbeInstaller) -> None:
        self.job, self.installer = job, installer
        self.updates: int | None = None
        """How many the job makes, once its first run has shown that."""
        self.secrets = secrets_of(job)
        """The probe adds to these what it finds in the job's own objects."""
        self._given_secrets, self._salt = secrets_of(job), os.urandom(16)
        # Each run's, with how many secrets were known when it was scrubbed.
        self._folders: dict[Path, int] = {}

    def run(
        self,
        folder: Path,
        limits: Limits,
        plan: FaultPlan | None = None,
        control: str = "",
        pause_s: float = 0.0,
    ) -> Trial:
        """A control is stored in the folder of its plan. `pause_s` is added to each update."""
        folder = (folder / control).resolve()
        for name in ("events", "dumps", "logs", "out"):
            (folder / name).mkdir(parents=True)
        self.last_shared = shared = Path(tempfile.mkdtemp(dir=self.installer.scratch))
        try:
            log = self._run(self._config(folder, shared, plan, control, pause_s), limits, control)
            trial = Trial(folder, plan.faults if plan else (), log)
            self._digest(trial, OutHistory.read(str(shared)))
        finally:
            shutil.rmtree(folder / KEPT_FOLDER, ignore_errors=True)
            self._scrub(folder)
        trial.log.store(folder / TRIAL_FILE)
        return trial

    def scrub(self) -> None:
        """Call at the end, since a later run may have shown more secrets than an earlier one."""
        for folder, known in self._folders.items():
            if known < len(self.secrets.values):
                self._scrub(folder)

    def _scrub(self, folder: Path) -> None:
        scrub(folder, self.secrets)
        self._folders[folder] = len(self.secrets.values)

    def _run(self, config: ProbeConfig, limits: Limits, control: str) -> TrialLog:
        folder, shared = Path(config.folder), Path(config.shared)
        config.store(config_file := shared / "config.json")
        attaching = functools.partial(self.installer.env, config_file)
        forgets_saves = control == WITHOUT_OUTSIDE_FILES
        env, is_first = {**self.job.env, **self.job.replicas[0].env}, self.updates is None
        try:
            with guarded_run(
                folder, shared, env, forgets_saves=forgets_saves, is_first=is_first
            ) as undo_log:
                launches = UnmodifiedRun(
                    self.job,
                    config,
                    attaching,
                    self.installer.sweep,
                    limits,
                    self.secrets,
                    undo_log,
                    forgets_saves,
                ).run()
        finally:
            self._learn_secrets(shared / SECRETS)
        mask = self.secrets.mask_known
        return TrialLog(
            launches=tuple(x.model_copy(update={"message": mask(x.message)}) for x in launches),
            outside=outside_files(undo_log, mask),
            event_bytes=event_bytes(folder),
        )

    def _digest(self, trial: Trial, history: OutHistory) -> None:
        mask, restarted = self._given_secrets.mask_known, trial.restarted
        is_noisy = self.job.contract == "tolerance"
        reader = FileReader(str(trial.folder / "out"), self._salt, mask, is_noisy)
        found = {
            "files_bytes": store_files(trial.folder, history, reader, restarted),
            "read_back": tuple(sorted({mask(path) for t, path in history.reads if t > restarted})),
        }
        trial.log = trial.log.model_copy(update=found)

    def _learn_secrets(self, path: Path) -> None:
        # A kill can cut the last line.
        for line in path.read_text().split("\n")[:-1] if path.exists() else ():
            self.secrets.add(json.loads(line))

    def _config(
        self, folder: Path, shared: Path, plan: FaultPlan | None, control: str, pause_s: float
    ) -> ProbeConfig:
        return ProbeConfig(
            folder=str(folder),
            out=str(folder / "out"),
            shared=str(shared),
            faults=plan.faults if plan else (),
            secrets=sorted(self._given_secrets.values),
            salt=self._salt.hex(),
            preloaders=self.installer.preloaders(turn=len(self._folders)),
            cold_restarts=bool(plan and plan.cold_restarts and not control),
            signals_the_group=control != SIGNAL_TO_RANKS_ALONE,
            updates=self.updates,
            cells=len(self.job.replicas),
            heals_live=self.job.contract == "lossy",
            dumps_everything=self.job.contract == "tolerance",
            pause_s=pause_s,
        )
