"""Running the job once, and storing that as a trial or as crash states."""

import copy
import json
import os
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from unscathed.comparison.history import FileReader, Trial, why_unusable
from unscathed.core.faults.fault import Fault, Faults
from unscathed.core.marks import SECRETS
from unscathed.core.probe_config import ProbeConfig, Repair
from unscathed.core.record.search import (
    SIGNAL_TO_RANKS_ALONE,
    STEADIED,
    STEADIED_BASELINE,
    TRIAL_FILE,
    WITHOUT_OUTSIDE_FILES,
    FaultPlan,
    Job,
    TrialLog,
)
from unscathed.execution.guarding import OutHistory
from unscathed.execution.jobs import (
    KEPT_FOLDER,
    CrashState,
    Limits,
    RunOnNodes,
    UnmodifiedRun,
    event_bytes,
    guarded_run,
    outside_files,
)
from unscathed.harness.search.checking.digesting import store_files
from unscathed.harness.search.checking.job_secrets import secrets_of
from unscathed.harness.search.checking.knowledge import Knowledge
from unscathed.harness.search.checking.out_folder import OutFolder
from unscathed.harness.search.checking.own_test import run_own_test
from unscathed.harness.search.checking.probe_installer import ProbeInstaller
from unscathed.harness.search.checking.scrubbing import scrub


class Recorder:
    def __init__(self, job: Job, installer: ProbeInstaller, out: OutFolder) -> None:
        self.job, self.installer, self.out = job, installer, out
        self.updates: int | None = None
        """How many the job makes, once its first run has shown that."""
        self.restarts_cold = True
        """Whether a plan that asks for new interpreters gets them."""
        self.first_out: Path | None = None
        """What the first run left, for the user's own test."""
        self.changed_outside: list[set[str]] = []
        """The paths outside {out} that each run with no fault has changed."""
        self.is_cancelled: Callable[[], bool] = bool
        self.allowing: list[Repair] = []
        """What each resume is to put right, once that is known. All lanes share the list."""
        self._baseline: Trial | None = None
        self._knowledge = Knowledge()
        self.secrets = secrets_of(job)
        """The probe adds to these what it finds in the job's own objects."""
        self._given_secrets, self._salt = secrets_of(job), os.urandom(16)
        # Each run's, with how many secrets were known when it was scrubbed.
        self._folders: dict[Path, int] = {}
        self._leaves_files_outside = False

    @property
    def uses_s3(self) -> bool:
        return bool(self.installer.s3_variables)

    def learn(self, baseline: Trial, knowledge: Knowledge) -> None:
        self._baseline, self._knowledge = baseline, knowledge

    def beside(self, installer: ProbeInstaller, out: OutFolder) -> "Recorder":
        """One for another lane, which shares what this one knows."""
        other = copy.copy(self)
        other.installer, other.out = installer, out
        return other

    def run(
        self,
        folder: Path,
        limits: Limits,
        plan: FaultPlan | None = None,
        control: str = "",
        pause_s: float = 0.0,
        crash_state: CrashState | None = None,
        ends_on_rejoining: bool = False,
        repair: Repair | None = None,
    ) -> Trial:
        """A control is stored in the folder of its plan. `pause_s` is added to each update."""
        folder = (folder / control).resolve()
        if control in (STEADIED, STEADIED_BASELINE):
            plan, crash_state = plan if control == STEADIED else None, None
        config = replace(self._prepare(folder, plan, control), pause_s=pause_s)
        if plan and not config.is_steadied:
            config = self._knowing(config, ends_on_rejoining)
            config = replace(config, repair=repair or next(iter(self.allowing), None))
        try:
            log = self._run(config, limits, control, crash_state)
            trial = Trial(folder, plan.faults if plan else (), log, self._baseline)
            self._digest(trial, OutHistory.read(config.shared))
            self._run_own_test(trial)
        finally:
            shutil.rmtree(folder / KEPT_FOLDER, ignore_errors=True)
            self._put_away(folder)
        trial.log.store(folder / TRIAL_FILE)
        return trial

    def record_crash_states(
        self, folder: Path, limits: Limits, points: Faults
    ) -> dict[Fault, CrashState]:
        """None if the run goes wrong, or leaves files outside {out} that a restart would lack."""
        config = replace(self._prepare(folder := folder.resolve(), None, ""), crash_points=points)
        config = self._knowing(config)
        try:
            log = self._run(config, limits, "", None)
        finally:
            self._put_away(folder)
        if self._leaves_files_outside or why_unusable(Trial(folder, (), log, self._baseline)):
            return {}
        states = (CrashState.load(folder, Path(config.shared), n) for n in range(len(points)))
        return {point: state for point, state in zip(points, states, strict=True) if state}

    def capture(self, limits: Limits, repair: Repair) -> None:
        """A run with no fault, which keeps the variables that a repair needs. It is no evidence."""
        folder = Path(repair.folder, "run")
        config = self._knowing(self._prepare(folder, None, ""))
        last_update = max(repair.captures) + 1 if repair.captures else config.last_update
        config = replace(config, repair=repair, last_update=last_update, skips_steps=False)
        try:
            self._run(config, limits, "", None)
        finally:
            self.out.move_to(folder / "out")
            shutil.rmtree(folder, ignore_errors=True)

    def scrub(self) -> None:
        """Call at the end, since a later run may have shown more secrets than an earlier one."""
        for folder, known in list(self._folders.items()):
            if known < len(self.secrets.values) and folder.exists():
                self._scrub(folder)

    def _scrub(self, folder: Path) -> None:
        scrub(folder, self.secrets)
        self._folders[folder] = len(self.secrets.values)

    def _put_away(self, folder: Path) -> None:
        self.out.move_to(folder / "out")
        self._scrub(folder)

    def _run(
        self, config: ProbeConfig, limits: Limits, control: str, crash_state: CrashState | None
    ) -> TrialLog:
        folder, shared = Path(config.folder), Path(config.shared)
        job = self.job.model_copy(update={"env": self.job.env | self.installer.s3_variables})
        forgets_saves, fleet = control == WITHOUT_OUTSIDE_FILES, self.installer.fleet
        env, is_first = {**job.env, **job.replicas[0].env}, self.updates is None
        try:
            with guarded_run(
                config, env, fleet, forgets_saves=forgets_saves, is_first=is_first
            ) as undo_log:
                given = job, config, self.installer, limits, self.secrets, undo_log, forgets_saves
                names = self._knowledge.saved_names
                run = RunOnNodes(*given, names, fleet) if fleet else UnmodifiedRun(*given, names)
                launches = run.run(crash_state, self.is_cancelled)
                if not config.faults:
                    self.changed_outside.append(undo_log.changed())
                # What is left on another machine's disks is not known here.
                is_elsewhere = bool(fleet and not fleet.is_all_here)
                self._leaves_files_outside = undo_log.leaves_files() or is_elsewhere
        finally:
            self._learn_secrets(shared / SECRETS)
        mask = self.secrets.mask_known
        return TrialLog(
            launches=tuple(x.model_copy(update={"message": mask(x.message)}) for x in launches),
            spoilings={
                index: spoiling.model_copy(update={"effect": mask(spoiling.effect)})
                for index, spoiling in run.spoilings.items()
            },
            partitions=run.partitions,
            outside=outside_files(undo_log, mask),
            event_bytes=event_bytes(folder),
        )

    def _digest(self, trial: Trial, history: OutHistory) -> None:
        mask, restarted = self._given_secrets.mask_known, trial.restarted
        is_noisy = self.job.contract == "tolerance"
        reader = FileReader(str(self.out.path), self._salt, mask, is_noisy)
        found = {
            "files_bytes": store_files(trial.folder, self.out.path, history, reader, restarted),
            "read_back": tuple(sorted({mask(path) for t, path in history.reads if t > restarted})),
        }
        trial.log = trial.log.model_copy(update=found)

    def _run_own_test(self, trial: Trial) -> None:
        if self.job.verify and self.first_out and not trial.bad_end:
            log = trial.folder / "logs" / "verify.log"
            said = run_own_test(self.job, self.out.path, self.first_out, log, self.secrets)
            trial.log = trial.log.model_copy(update={"verification": self.secrets.mask_known(said)})

    def _knowing(self, config: ProbeConfig, ends_on_rejoining: bool = False) -> ProbeConfig:
        known = self._knowledge
        is_timed = all(f.updates is not None for f in (*config.faults, *config.crash_points))
        skips_steps = known.skips_steps and is_timed
        return replace(
            config,
            known_states=known.known_states,
            saves=known.saves,
            logs=known.logs,
            skips_steps=skips_steps,
            ends_on_rejoining=ends_on_rejoining and skips_steps,
        )

    def _learn_secrets(self, path: Path) -> None:
        # A kill can cut the last line.
        for line in path.read_text().split("\n")[:-1] if path.exists() else ():
            self.secrets.add(json.loads(line))

    def _prepare(self, folder: Path, plan: FaultPlan | None, control: str) -> ProbeConfig:
        for name in ("events", "dumps", "logs"):
            (folder / name).mkdir(parents=True)
        self.out.prepare()
        self.last_shared = Path(tempfile.mkdtemp(dir=self.installer.scratch))
        faults = plan.faults if plan else ()
        if control == SIGNAL_TO_RANKS_ALONE:
            faults = replace(faults[0], ranks=None), *faults[1:]
        return ProbeConfig(
            folder=str(folder),
            out=str(self.out.path),
            shared=str(self.last_shared),
            faults=faults,
            crash_points=(),
            secrets=sorted(self._given_secrets.values),
            salt=self._salt.hex(),
            preloaders=self.installer.preloaders(turn=len(self._folders)),
            cold_restarts=bool(plan and plan.cold_restarts and self.restarts_cold and not control),
            signals_the_group=control != SIGNAL_TO_RANKS_ALONE,
            updates=self.updates,
            cells=len(self.job.replicas),
            heals_live=self.job.contract == "lossy",
            dumps_everything=self.job.contract == "tolerance",
            pause_s=0.0,
            patience_s=self._knowledge.patience_s,
            keeps_out=self.out.is_users,
            last_update=self.job.steps,
            has_sizes=len(self.job.ranks) > 1,
            may_resize=self.job.contract != "lossy"
            and (self.job.nodes > 1 or any(r.restart_command for r in self.job.replicas)),
            has_scheduler=bool(self.installer.fleet and self.installer.fleet.can_preempt),
            is_steadied=control in (STEADIED, STEADIED_BASELINE),
        )
