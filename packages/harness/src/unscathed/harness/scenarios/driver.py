"""Running a job as baseline and as target, phase by phase, and judging the two records."""

import reprlib
import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from unscathed.comparison import DiffReport
from unscathed.comparison.history import read_ending
from unscathed.core.errors import UsageError
from unscathed.core.record.base import SIDES, Document, Side
from unscathed.core.record.exploration import EXPLORATION_FILE
from unscathed.core.record.plan import OPTIONS_FILE, PLAN_FILE, PlannedPhase, RunPlan
from unscathed.core.record.result import COMPARE_FILE, RESULT_FILE, CompareOutcome, Result
from unscathed.core.text import unknown
from unscathed.execution.backends import BackendChoice
from unscathed.execution.jobs import DEFAULT_TIMEOUT_S, Command, PhaseRun, checked_command
from unscathed.execution.nodes import Cluster
from unscathed.harness import terminal
from unscathed.harness.report.publishing import publish
from unscathed.harness.results import folders
from unscathed.harness.results.junit import JUNIT_FILE
from unscathed.harness.results.report_file import own_report
from unscathed.harness.scenarios.progress import Progress
from unscathed.modes import FTTestMode
from unscathed.modes.names import parse_mode

_JUDGEMENT = (RESULT_FILE, JUNIT_FILE, COMPARE_FILE, EXPLORATION_FILE)
_SECONDS_PER_STEP = 10


@dataclass(frozen=True)
class Driver:
    plan: RunPlan
    mode: FTTestMode
    # The command for one side of one phase, given the folder of that phase.
    command: Callable[[Side, PlannedPhase, Path], Command]
    compare: Callable[[Path], object] | None = None
    # What else decides the run, stored so that it can be replayed.
    options: Document | None = None
    backend: BackendChoice = BackendChoice()  # noqa: RUF009 (it is frozen)
    timeout_s: float | None = None
    relaunch: bool = True

    def run(self, out: Path | None, side: Side | None = None, phase: str | None = None) -> "Run":
        """Run everything, or one side or phase. The run is judged once it cannot go further."""
        if self.timeout_s is not None and not self.timeout_s > 0:
            raise UsageError(f"--timeout is {self.timeout_s:g}. Use more than 0 seconds.")
        todo = self._select(side, phase)
        folder = out or self.default_folder(latest=bool(side or phase))
        with folders.occupied(folder, remove_if_unused=out is None):
            commands = {
                (s, p.name): checked_command(self.command(s, p, (folder / s / p.name).absolute()))
                for s, p in todo
            }
            with Cluster(backend := self.backend.open(self.mode)) as cluster:
                loses_a_node = any(f.traits.victim == "node" for _, p in todo for f in p.faults)
                if loses_a_node and self.backend.is_remote and len(backend.nodes()) < 2:
                    raise UsageError("node_loss needs a second node to heal on, and Ray has one.")
                self._make_room(folder, todo)
                runs = (
                    self._phase_run(folder, s, p, cluster, commands[s, p.name]) for s, p in todo
                )
                finished = all(run.run().finished for run in runs)
            if finished and not self._is_complete(folder):
                return Run(None, folder)
            return Run(self._judge(folder), folder)

    def run_quietly(
        self, folder: Path, side: Side, cluster: Cluster, cancel: threading.Event
    ) -> None:
        """One side, on a cluster that others share, with no progress shown and no verdict."""
        for phase in self.plan.phases:
            command = self.command(side, phase, (folder / side / phase.name).absolute())
            run = self._phase_run(folder, side, phase, cluster, command)
            replace(run, listener=lambda event: None, cancel=cancel).run()

    def store_plan(self, folder: Path) -> None:
        self.plan.store(folder / PLAN_FILE)
        if self.options:
            self.options.store(folder / OPTIONS_FILE)

    def record_rollouts(self, out: Path | None) -> Path:
        """Run the baseline with `--record-rollouts`, and return the folder that has them."""
        if not self.mode.engines:
            raise UsageError(f"Mode '{self.mode.name}' has no rollouts. Use dp2_cp2_real_rollout.")
        folder = out or folders.resolve_dump_dir("rollouts", self.mode)
        folders.require_empty(folder)
        rollouts = folder / "rollouts"

        def command(side: Side, phase: PlannedPhase, own: Path) -> Command:
            given = checked_command(self.command(side, phase, own))
            return [*given, f"--record-rollouts={rollouts.absolute()}"]

        replace(self, command=command).run(folder, "baseline")
        if not all(_finished(folder, "baseline", phase) for phase in self.plan.phases):
            raise UsageError(f"The job did not finish. Its logs are in {folder / 'baseline'}.")
        return rollouts

    def judge(self, folder: Path) -> "Run":
        with folders.occupied(folder):
            self._require_same_run(folder, RunPlan.load(folder / PLAN_FILE))
            return Run(self._judge(folder), folder)

    def default_folder(self, *, latest: bool) -> Path:
        # The plan names the mode that was asked for, which has no spare cells.
        mode = parse_mode(self.plan.mode)
        return folders.resolve_dump_dir(self.plan.scenario, mode, latest=latest)

    def _select(self, side: Side | None, phase: str | None) -> list[tuple[Side, PlannedPhase]]:
        names = [planned.name for planned in self.plan.phases]
        if phase is not None and phase not in names:
            raise UsageError(unknown("phase", phase, names))
        phases = [planned for planned in self.plan.phases if phase in (None, planned.name)]
        return [(s, planned) for s in SIDES if side in (None, s) for planned in phases]

    def _make_room(self, folder: Path, todo: list[tuple[Side, PlannedPhase]]) -> None:
        stored = folders.stored_plan(folder)
        if len(todo) == len(SIDES) * len(self.plan.phases):
            outdated = [PLAN_FILE, OPTIONS_FILE, *SIDES, *_JUDGEMENT]
        else:
            if stored:
                self._require_same_run(folder, stored)
            outdated = list(_JUDGEMENT)
            for side, phase in todo:
                index = self.plan.phases.index(phase)
                self._require_checkpoint(folder, side, index, todo)
                # Later phases resumed from the one that is being replaced.
                outdated += [f"{side}/{later.name}" for later in self.plan.phases[index:]]
        if attic := folders.set_aside(folder, dict.fromkeys(own_report(folder) + outdated)):
            terminal.note(f"Moved what an earlier run left to {attic}")
        self.store_plan(folder)

    def _require_same_run(self, folder: Path, stored: RunPlan) -> None:
        options = self.options
        # The order of the checks does not matter, and a text that has changed gets its own message.
        ours = {"data_digest": self.plan.data_digest, "checks": self.plan.checks}
        same_checks = set(stored.checks) == set(self.plan.checks)
        same_plan = same_checks and stored.model_copy(update=ours) == self.plan
        if not same_plan or (options and options != options.load(folder / OPTIONS_FILE)):
            raise UsageError(
                f"{folder} holds a run with other settings, which this would be mixed with. "
                "Repeat its options, or give --out another folder."
            )
        if stored.data_digest != self.plan.data_digest:
            raise UsageError(
                f"The text to train on, the model or the rollouts have changed since the run in "
                f"{folder} began. Restore them, or run both sides again."
            )

    def _require_checkpoint(
        self, folder: Path, side: Side, index: int, todo: list[tuple[Side, PlannedPhase]]
    ) -> None:
        phase, before = self.plan.phases[index], self.plan.phases[index - 1]
        if phase.resume and (side, before) not in todo and not _finished(folder, side, before):
            raise UsageError(
                f"{side}/{phase.name} resumes from {before.name}, which has not finished in "
                f"{folder}. Run --phase {before.name} first."
            )

    def _phase_run(
        self, folder: Path, side: Side, phase: PlannedPhase, cluster: Cluster, command: Command
    ) -> PhaseRun:
        steps = phase.end_step - phase.first_step
        return PhaseRun(
            command=command,
            mode=self.mode,
            folder=folder / side / phase.name,
            side=side,
            phase=phase,
            cluster=cluster,
            timeout_s=self.timeout_s or DEFAULT_TIMEOUT_S + _SECONDS_PER_STEP * steps,
            recovery_limit_s=self.plan.recovery_limit_s,
            relaunch=self.relaunch,
            listener=Progress(side, phase).show,
        )

    def _is_complete(self, folder: Path) -> bool:
        return all(_finished(folder, side, phase) for side in SIDES for phase in self.plan.phases)

    def _judge(self, folder: Path) -> Result:
        if self.compare and self._is_complete(folder):
            _outcome_of(self.compare, folder).store(folder / COMPARE_FILE)
        return publish(folder)


class Run(NamedTuple):
    # None while a side or a phase is still to be run.
    result: Result | None
    folder: Path


def _finished(folder: Path, side: Side, phase: PlannedPhase) -> bool:
    end = read_ending(folder / side / phase.name)
    return end is not None and end.outcome == "finished"


def _outcome_of(compare: Callable[[Path], object], folder: Path) -> CompareOutcome:
    try:
        answer = compare(folder)
    except AssertionError as error:
        line = traceback.extract_tb(error.__traceback__)[-1].line
        return CompareOutcome(verdict="fail", message=str(error) or line or "an assertion failed")
    except KeyboardInterrupt:
        raise
    # sys.exit(0) and pytest.skip() too, which would end the test as if all were well.
    except BaseException as error:
        message = f"compare_fn raised {type(error).__name__}: {error}"
        return CompareOutcome(verdict="inconclusive", message=message)
    # An error message or a list of mismatches is true as well.
    if not isinstance(answer, bool | DiffReport | None):
        message = (
            f"compare_fn returned the {type(answer).__name__} {reprlib.repr(answer)}, which is "
            "no verdict. Return None, a Python bool or a DiffReport."
        )
        return CompareOutcome(verdict="inconclusive", message=message)
    if answer is None or answer:
        return CompareOutcome(verdict="pass", message="the test's own comparison holds")
    return CompareOutcome(verdict="fail", message=f"compare_fn returned {answer!r}")
