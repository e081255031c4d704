"""The built-in scenarios, run on the reference trainer."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from unscathed.core.errors import UsageError
from unscathed.core.record.base import Document, Part, Side, first_problem
from unscathed.core.record.plan import Plan, PlannedPhase
from unscathed.core.record.result import Result
from unscathed.core.text import unknown
from unscathed.execution import get_common_train_args, get_ft_args
from unscathed.execution.reference import describe_job, describe_trainer
from unscathed.faults import Fault
from unscathed.harness import terminal
from unscathed.harness.driver import Driver
from unscathed.harness.planning import make_plan
from unscathed.harness.scenarios import SCENARIOS
from unscathed.modes import FTTestMode, resolve_mode

_PARTS: tuple[Part, ...] = ("weights", "optimizer", "lr", "scheduler", "rng", "inputs", "gradients")
_ROLLOUT_POINTS = ("generate", "weight_sync")
_CUSTOM_SAVE_EVERY = 2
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
    model: str = "tiny"
    data: Path | None = None


def run_scenario(
    scenario: str,
    mode: str,
    *,
    out: str | os.PathLike[str] | None = None,
    faults: Sequence[str | Fault] = (),
    **options: object,
) -> Result:
    """What `unscathed run` does, from Python. `options` are named like its flags."""
    for name in options.keys() - Options.model_fields.keys():
        raise UsageError(unknown("option", name, Options.model_fields))
    given = {"scenario": scenario, "mode": mode, "faults": [str(fault) for fault in faults]}
    try:
        checked = Options.model_validate({**given, **options})
    except ValidationError as error:
        raise UsageError(f"Wrong option {first_problem(error)}.") from None
    result = reference_driver(checked).run(None if out is None else Path(out)).result
    assert result is not None
    return result


def reference_driver(options: Options, timeout_s: float | None = None) -> Driver:
    name = options.scenario.strip().lower().replace("-", "_")
    if name not in SCENARIOS:
        raise UsageError(unknown("scenario", options.scenario, SCENARIOS))
    mode = resolve_mode(options.mode, model=options.model)
    plan = _plan(name, mode, options)
    if options.bug is not None:
        bugs = [bug["name"] for bug in describe_trainer()["bugs"]]
        if options.bug not in bugs:
            raise UsageError(unknown("bug", options.bug, bugs))
    data = options.data and options.data.absolute()
    job = describe_job(mode, model=options.model, data=data, device=options.device)
    plan = plan.model_copy(update={"data_digest": job["data_digest"]})
    options = options.model_copy(update={"scenario": name, "mode": mode.name, "data": data})
    takes_faults = SCENARIOS[name].takes_faults

    def command(side: Side, phase: PlannedPhase, folder: Path) -> list[str]:
        before = plan.phases[plan.phases.index(phase) - 1]
        arguments = get_common_train_args(
            mode,
            steps=plan.phases[-1].end_step,
            exit_after=phase.end_step - phase.first_step,
            save=folder / "checkpoints" if phase.save else None,
            save_every=_save_every(phase) if takes_faults else None,
            load=folder.parent / before.name / "checkpoints" if phase.resume else None,
            seed=options.seed,
            model=options.model,
            data=data,
            device=job["device"],
            precision=options.precision,
            reduction=options.reduction,
        )
        if side == "target":
            arguments += get_ft_args(mode, wait_for_heals=takes_faults)
            arguments += [f"--bug={options.bug}"] if options.bug else []
        return arguments

    return Driver(
        plan, mode, command, options=options, backend=options.backend, timeout_s=timeout_s
    )


def _plan(name: str, mode: FTTestMode, options: Options) -> Plan:
    scenario = SCENARIOS[name]
    faults = [Fault.parse(spec) for spec in options.faults]
    phases = scenario.tailored(name, options.steps, faults)
    exact = options.reduction == "exact"
    plan = make_plan(
        name,
        mode,
        phases,
        contract="exact" if exact else "tolerance",
        rules=[] if exact else _FLOAT_RULES[options.precision],
        parts=_PARTS,
        lost_cells_return=True,
    )
    end = plan.phases[-1].end_step
    for fault in faults:
        if fault.point in _ROLLOUT_POINTS:
            raise UsageError(
                f"Fault '{fault}' cannot strike: '{mode.name}' has no rollout engines."
            )
        if fault.step >= end:
            terminal.note(
                f"Warning: '{fault}' comes after the last step, {end - 1}. Raise --steps."
            )
    return plan


def _save_every(phase: PlannedPhase) -> int:
    return 1 if any(fault.point == "save" for fault in phase.faults) else _CUSTOM_SAVE_EVERY
