"""The built-in scenarios, run on the reference trainer."""

import dataclasses
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from unscathed.comparison import verify
from unscathed.core.errors import UsageError
from unscathed.core.faults.points import ENGINE_POINTS, HEAL_POINTS
from unscathed.core.record.base import Document, Part, Side, first_problem
from unscathed.core.record.plan import OPTIONS_FILE, PLAN_FILE, PlannedPhase, RunPlan
from unscathed.core.record.result import Result
from unscathed.core.text import unknown
from unscathed.execution import get_common_train_args, get_ft_args
from unscathed.execution.backends import BACKENDS, BackendChoice, usual_backend
from unscathed.execution.trainer_commands import describe_job, describe_trainer
from unscathed.faults import Fault
from unscathed.harness import terminal
from unscathed.harness.scenarios.builtin import EXPLORED, SCENARIOS, Scenario, scenario_named
from unscathed.harness.scenarios.driver import Driver
from unscathed.harness.scenarios.phases import Phase
from unscathed.harness.scenarios.planning import make_plan
from unscathed.modes import FTTestMode
from unscathed.modes.machine import Machine
from unscathed.modes.names import parse_mode, splittable_mode

_PARTS: tuple[Part, ...] = ("weights", "optimizer", "lr", "scheduler", "rng", "inputs", "gradients")
_USUAL_SAVE_EVERY = 2
# What `--reduction float` may change. docs/trainer.md has the measurements behind the limits.
_FLOAT_RULES = {
    "fp32": [(r"(weights|optimizer|gradients|metrics)/.*", "rel_l2 <= 1e-4")],
    "bf16": [(r"(weights|optimizer|gradients|metrics)/.*", "rel_l2 <= 2e-2")],
}


class Options(Document):
    """All that decides a run of a built-in scenario. It holds no command, so a replay runs none."""

    scenario: str
    mode: str
    seed: int = 0
    steps: int | None = None
    faults: tuple[str, ...] = ()
    bug: str | None = None
    backend: str = "local"
    device: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Literal["fp32", "bf16"] = "fp32"
    reduction: Literal["exact", "float"] = "exact"
    model: str | None = None
    data: Path | None = None
    rollouts: Path | None = None
    recovery_limit: float | None = None
    # Of a sweep's job: its id, where it was planned for and sent to, and which code ran it.
    job_id: str | None = None
    job_runner: str | None = None
    job_image: str | None = None
    job_address: str | None = None
    source_digests: dict[str, str] | None = None


def run_scenario(
    scenario: str,
    mode: str,
    *,
    out: str | os.PathLike[str] | None = None,
    faults: Sequence[str | Fault] = (),
    address: str | None = None,
    **options: object,
) -> Result:
    """What `unscathed run` does, from Python. `options` are named like its flags."""
    options.setdefault("backend", usual_backend())
    for name in options.keys() - Options.model_fields.keys():
        raise UsageError(unknown("option", name, Options.model_fields))
    given = {"scenario": scenario, "mode": mode, "faults": [str(fault) for fault in faults]}
    try:
        checked = Options.model_validate({**given, **options})
    except ValidationError as error:
        raise UsageError(f"Wrong option {first_problem(error)}.") from None
    result = (
        reference_driver(checked, address=address).run(None if out is None else Path(out)).result
    )
    assert result is not None
    return result


def reference_driver(
    options: Options, timeout_s: float | None = None, address: str | None = None
) -> Driver:
    if _scenario_name(options) == EXPLORED:
        raise UsageError("'explore' is a command, not a scenario: unscathed explore --mode MODE")
    return dataclasses.replace(Reference(options, address).driver, timeout_s=timeout_s)


def replay_driver(folder: Path, timeout_s: float | None, address: str | None = None) -> Driver:
    if not (folder / OPTIONS_FILE).exists():
        scenario = RunPlan.load(folder / PLAN_FILE).scenario
        raise UsageError(f"'{scenario}' is not a built-in scenario. Run its own app again.")
    # A replay may run anywhere, so it does not answer for a sweep's job.
    unclaimed = {"job_id": None, "source_digests": None}
    options = Options.load(folder / OPTIONS_FILE).model_copy(update=unclaimed)
    if options.scenario == EXPLORED and not options.faults and verify(folder).verdict != "fail":
        raise UsageError(f"The search in {folder} ended before it had a plan. Run explore again.")
    return dataclasses.replace(Reference(options, address).driver, timeout_s=timeout_s)


def planned_mode(options: Options) -> FTTestMode:
    """The job's whole layout, once the options are known to make a plan, on whatever machine."""
    if options.backend not in BACKENDS:
        raise UsageError(unknown("backend", options.backend, BACKENDS))
    name, mode = _known_scenario(options), splittable_mode(options.mode, options.model or "tiny")
    _plan(mode, options.model_copy(update={"scenario": name}))
    return scenario_named(name).with_spare_cells(mode)


def _known_scenario(options: Options) -> str:
    if (name := _scenario_name(options)) not in (*SCENARIOS, EXPLORED):
        raise UsageError(unknown("scenario", options.scenario, SCENARIOS))
    return name


def _scenario_name(options: Options) -> str:
    return options.scenario.strip().lower().replace("-", "_")


class Reference:
    """The trainer, prepared once for a scenario."""

    def __init__(self, options: Options, address: str | None = None) -> None:
        name = _known_scenario(options)
        self.backend = BackendChoice.checked(options.backend, address, options.device)
        self._given_mode = splittable_mode(options.mode, options.model or "tiny")
        self.mode = mode = scenario_named(name).with_spare_cells(self._given_mode)
        if mode != self._given_mode:
            terminal.note(f"'{name}' grows {self._given_mode.name} to {mode.name}.")
        if not self.backend.is_remote:
            Machine.this().require_room(mode)
        options = options.model_copy(update={"scenario": name, "mode": self._given_mode.name})
        self._steps = _plan(self._given_mode, options).phases[-1].end_step
        _warn_of_unlikely_faults(options, mode, self._steps)
        if options.bug is not None:
            _require_room_for_the_bug(options.bug, mode, options)
        data, rollouts = (path and path.absolute() for path in (options.data, options.rollouts))
        model = options.model
        if mode.rollout == "dense":
            model = os.path.abspath(model) if model and os.path.isdir(model) else model
            terminal.note("Preparing the model. The first time, it is downloaded and converted.")
        given = {"model": model, "data": data, "rollouts": rollouts}
        self._job = describe_job(
            mode,
            **given,
            is_remote=self.backend.is_remote,
            device=options.device,
            seed=options.seed,
            steps=self._steps,
        )
        # They are about this machine.
        for note in () if self.backend.is_remote else self._job["notes"]:
            terminal.note(note)
        self._options = options.model_copy(update=given)

    @property
    def driver(self) -> Driver:
        return self._driver(self._options)

    def with_faults(self, faults: Sequence[Fault], recovery_limit_s: float | None) -> Driver:
        changes = {"faults": tuple(map(str, faults)), "recovery_limit": recovery_limit_s}
        return self._driver(self._options.model_copy(update=changes))

    def _driver(self, options: Options) -> Driver:
        mode, scenario = self.mode, scenario_named(options.scenario)
        plan = _plan(self._given_mode, options)
        plan = plan.model_copy(update={"data_digest": self._job["data_digest"]})

        def command(side: Side, phase: PlannedPhase, folder: Path) -> list[str]:
            before = plan.phases[[p.name for p in plan.phases].index(phase.name) - 1]
            arguments = get_common_train_args(
                mode,
                steps=self._steps,
                exit_after=phase.end_step - phase.first_step,
                save=folder / "checkpoints" if phase.save else None,
                save_every=_save_every(phase) if scenario.is_open and phase.save else None,
                load=folder.parent / before.name / "checkpoints" if phase.resume else None,
                seed=options.seed,
                model=options.model,
                data=options.data,
                rollouts=options.rollouts,
                device=options.device if self.backend.is_remote else self._job["device"],
                precision=options.precision,
                reduction=options.reduction,
            )
            if side == "target":
                spares = mode.cells - len(phase.first_cells) if phase.first_cells else 0
                arguments += get_ft_args(mode, wait_for_heals=scenario.is_open, spare_cells=spares)
                arguments += [f"--bug={options.bug}"] if options.bug else []
            return arguments

        return Driver(plan, mode, command, options=options, backend=self.backend)


def _plan(given_mode: FTTestMode, options: Options) -> RunPlan:
    scenario = scenario_named(name := options.scenario)
    mode = scenario.with_spare_cells(given_mode)
    faults = [Fault.parse(spec) for spec in options.faults]
    usual_steps = scenario.usual_steps(mode)
    phases = scenario.tailored(
        name, usual_steps if options.steps is None else options.steps, faults
    )
    if scenario.needs_engines:
        _require_engines(f"Scenario '{name}' cannot run", mode, options)
    if scenario.draw:
        phases = [_with_drawn_faults(phase, scenario, mode, options) for phase in phases]
    for fault in faults:
        if fault.traits.victim == "node" and options.backend != "ray":
            raise UsageError(f"Fault '{fault}' needs a second node to heal on. Add --backend ray.")
        if fault.point in ENGINE_POINTS:
            _require_engines(f"Fault '{fault}' cannot strike", mode, options)
    exact = options.reduction == "exact"
    if not exact and mode.engines and not options.rollouts:
        raise UsageError(
            "--reduction float changes the weights' last bits, and so in time what the engines "
            "sample. Record rollouts with 'unscathed generate-data', and give them with --rollouts."
        )
    plan = make_plan(
        name,
        mode,
        phases,
        contract="exact" if exact else "tolerance",
        rules=[] if exact else _FLOAT_RULES[options.precision],
        parts=_PARTS,
        lost_cells_return=True,
        goal=scenario.goal,
    ).model_copy(update={"mode": given_mode.name})
    if scenario.names_stragglers:
        if mode.cells < 2:
            raise UsageError(f"Mode '{mode.name}' has no replicas to compare. Use a larger dp.")
        plan = plan.model_copy(update={"checks": (*plan.checks, "straggler")})
    if options.rollouts:
        checks = tuple(check for check in plan.checks if check != "engines")
        skipped = {**plan.skipped, "engines": "the rollouts were recorded"}
        plan = plan.model_copy(update={"checks": checks, "skipped": skipped})
    if (limit_s := options.recovery_limit) is not None:
        if not 0 < limit_s < math.inf:
            raise UsageError(f"--recovery-limit is {limit_s:g}. Use more than 0 seconds.")
        plan = plan.model_copy(update={"recovery_limit_s": limit_s})
    return plan


def _warn_of_unlikely_faults(options: Options, mode: FTTestMode, end: int) -> None:
    faults = list(map(Fault.parse, options.faults))
    for fault in faults:
        is_first = sum(other.step <= fault.step for other in faults) == 1
        if fault.step >= end:
            doubt = f"comes after the last step, {end - 1}. Raise --steps"
        elif is_first and (fault.attempt or fault.point in HEAL_POINTS):
            doubt = "waits for a recovery, which no earlier fault brings about"
        elif is_first and fault.point == "save" and not fault.traits.strikes_a_save:
            is_saver = fault.cell % mode.cells == mode.cells - 1
            doubt = "" if is_saver else "waits for a save, which only the last cell makes"
        else:
            doubt = ""
        if doubt:
            terminal.note(f"Warning: '{fault}' {doubt}.")


def _require_room_for_the_bug(name: str, mode: FTTestMode, options: Options) -> None:
    modes = {bug["name"]: parse_mode(bug["mode"]) for bug in describe_trainer()["bugs"]}
    if name not in modes:
        raise UsageError(unknown("bug", name, modes))
    if (smallest := modes[name]).engines:
        _require_engines(f"The bug '{name}' cannot show", mode, options)
    if mode.cells < smallest.cells or mode.moe < smallest.moe:
        raise UsageError(f"The bug '{name}' cannot show in '{mode.name}'. Use {smallest.name}.")
    if mode.ranks_per_cell < smallest.ranks_per_cell:
        terminal.note(
            f"Warning: the bug '{name}' needs several ranks a cell, as in {smallest.name}."
        )


def _require_engines(refusal: str, mode: FTTestMode, options: Options) -> None:
    if not mode.engines:
        raise UsageError(
            f"{refusal}: '{mode.name}' has no rollout engines. Use dp2_cp2_real_rollout."
        )
    if options.rollouts:
        raise UsageError(f"{refusal}: with --rollouts there are no engines.")


def _with_drawn_faults(
    phase: Phase, scenario: Scenario, mode: FTTestMode, options: Options
) -> Phase:
    assert scenario.draw is not None
    if mode.cells < 2 and not phase.save:
        raise UsageError(f"Mode '{mode.name}' has no cell that could survive. Use a larger dp.")
    engines = 0 if options.rollouts else mode.engines
    faults = scenario.draw(options.seed, phase.steps, mode.cells, mode.ranks_per_cell, engines)
    return dataclasses.replace(phase, faults=faults)


def _save_every(phase: PlannedPhase) -> int:
    """More often only if a fault needs a save where there would be none."""
    saves = (fault.step + 1 for fault in phase.faults if fault.point == "save")
    return 1 if any(step % _USUAL_SAVE_EVERY for step in saves) else _USUAL_SAVE_EVERY
