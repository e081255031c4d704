"""Fixing, before anything starts, what a run must show."""

from collections import Counter
from collections.abc import Sequence
from typing import get_args

from unscathed.comparison.checks import CHECKS
from unscathed.comparison.diffing import Rules
from unscathed.core.errors import UsageError
from unscathed.core.record.base import MAX_STEPS, Contract, Part
from unscathed.core.record.plan import Goal, MembershipChange, PlannedPhase, PlannedRule, RunPlan
from unscathed.core.text import plural, unknown
from unscathed.faults import Fault
from unscathed.harness.scenarios.phases import Heal, Phase, Shrink
from unscathed.modes import FTTestMode

STANDARD_CHECKS = tuple(
    name
    for name, check in CHECKS.items()
    if check.declared and check.is_standard and name != "record"
)
# A cell heals at the latest two steps after the one in which it was struck.
_STEPS_DUMPED_AFTER_A_FAULT = 3
# A soak has hundreds, and its digests still name the first tensor that differs.
_FAULTS_DUMPED = 12
# Whole dumps of a pretrained model would take tens of gigabytes.
_DUMP_LIMIT = 1 << 18


def make_plan(
    name: str,
    mode: FTTestMode,
    phases: Sequence[Phase],
    *,
    contract: Contract = "exact",
    rules: Sequence[tuple[str, str]] = (),
    parts: Sequence[Part] = ("weights",),
    skip: Sequence[str] = (),
    has_compare_fn: bool = False,
    lost_cells_return: bool = False,
    goal: Goal | None = None,
) -> RunPlan:
    _require_contract(contract, rules)
    plan = RunPlan(
        scenario=name,
        mode=mode.name,
        cells=mode.cells,
        ranks_per_cell=mode.ranks_per_cell,
        contract=contract,
        phases=tuple(_plan_phases(phases, mode, contract, lost_cells_return)),
        checks=(),
        parts=tuple(parts),
        goal=goal,
        rules=tuple(PlannedRule(pattern=regex, predicate=text) for regex, text in rules),
    )
    skipped = _skipped_checks(plan, mode, skip)
    checks = [check for check in STANDARD_CHECKS if check not in skipped]
    checks += ["converged"] * bool(goal) + ["compare_fn"] * has_compare_fn
    if not checks:
        raise UsageError("Every check is skipped and there is no compare_fn, so nothing is tested.")
    return plan.model_copy(update={"checks": ("record", *checks), "skipped": skipped})


def _require_contract(contract: str, rules: Sequence[tuple[str, str]]) -> None:
    if contract not in get_args(Contract):
        raise UsageError(unknown("contract", contract, get_args(Contract)))
    if bool(rules) != (contract == "tolerance"):
        raise UsageError("The tolerance contract needs rules, and no other contract takes any.")
    Rules(rules)


def _skipped_checks(plan: RunPlan, mode: FTTestMode, skip: Sequence[str]) -> dict[str, str]:
    has_faults = any(phase.faults for phase in plan.phases)
    for check in skip:
        if check not in STANDARD_CHECKS:
            raise UsageError(unknown("check", check, STANDARD_CHECKS))
        if check == "fired" and has_faults:
            raise UsageError("A test with faults cannot skip 'fired': they might never strike.")
    skipped = dict.fromkeys(skip, "the test asks to skip it")
    skipped |= {name: why for name in STANDARD_CHECKS if (why := CHECKS[name].why_skipped(plan))}
    if not mode.engines:
        skipped["engines"] = "the job has no rollout engines"
    return skipped


def _plan_phases(
    phases: Sequence[Phase], mode: FTTestMode, contract: Contract, lost_cells_return: bool
) -> list[PlannedPhase]:
    if not phases or not all(isinstance(phase, Phase) for phase in phases):
        raise UsageError("A test needs a list of phases, such as [Phase('train', steps=4)].")
    if len({phase.name.lower() for phase in phases}) < len(phases):
        raise UsageError("Two phases have the same name, and each needs a folder of its own.")
    planned: list[PlannedPhase] = []
    for phase in phases:
        if phase.resume and not (planned and planned[-1].save):
            raise UsageError(f"Phase '{phase.name}' resumes, so the one before it must save.")
        first = planned[-1].end_step if phase.resume else 0
        end = first + phase.steps
        if end > MAX_STEPS:
            raise UsageError(f"Phase '{phase.name}' ends past the limit of {MAX_STEPS:,} steps.")
        for fault in phase.faults:
            fault.require_fit_for_a_scenario()
        faults = [
            fault.placed(mode.cells, mode.ranks_per_cell, mode.engines) for fault in phase.faults
        ]
        for fault, times in Counter(faults).items():
            if times > 1:
                raise UsageError(f"Fault '{fault}' is given twice, and can strike only once.")
        first_cells = tuple(range(mode.cells - phase.spare_cells))
        if not first_cells:
            raise UsageError(
                f"Phase '{phase.name}' has spare_cells={phase.spare_cells}, which leaves no cell "
                f"of '{mode.name}' to begin with. Use a larger dp."
            )
        running = _cells_left_running(faults, first_cells, mode.cells)
        expect = None if phase.expect is None else tuple(_change(c, mode) for c in phase.expect)
        planned.append(
            PlannedPhase(
                name=phase.name,
                first_step=first,
                end_step=end,
                save=phase.save,
                resume=phase.resume,
                faults=tuple(faults),
                expect=expect,
                first_cells=first_cells if phase.spare_cells else None,
                final_cells=running if lost_cells_return else None,
                dump_steps=None if contract == "tolerance" else _dump_steps(first, end, faults),
                dump_limit=_DUMP_LIMIT
                if mode.rollout == "dense" and contract != "tolerance"
                else None,
            )
        )
    return planned


def _change(change: Shrink | Heal, mode: FTTestMode) -> MembershipChange:
    if mode.cells < 2 or not -mode.cells <= change.cell < mode.cells or change.step < 0:
        raise UsageError(
            f"The scenario expects {change}, which needs that cell and another that survives. "
            f"Mode '{mode.name}' has {plural(mode.cells, 'cell')}; use a larger dp."
        )
    return MembershipChange(
        kind="shrink" if isinstance(change, Shrink) else "heal",
        step=change.step,
        cell=change.cell % mode.cells,
    )


def _cells_left_running(
    faults: Sequence[Fault], first_cells: Sequence[int], cells: int
) -> tuple[int, ...]:
    """Follow the actions, refusing those that make no sense."""
    running = set(first_cells)
    struck = set()
    for fault in sorted(faults, key=lambda fault: (fault.step, fault.is_action)):
        if fault.kind == "stop_cell":
            if fault.cell not in running or len(running) == 1:
                why = "is already stopped" if fault.cell not in running else "is the last one"
                raise UsageError(f"Fault '{fault}' cannot be carried out: that cell {why}.")
            running.remove(fault.cell)
        elif fault.kind == "start_cell":
            if fault.cell in running and fault.cell not in struck:
                raise UsageError(
                    f"Fault '{fault}' cannot be carried out: nothing stops that cell before then."
                )
            running.add(fault.cell)
            struck.discard(fault.cell)
        elif fault.traits.victim in ("all ranks", "node"):
            struck.update(range(cells))
        elif fault.engine is None and not fault.traits.stops_nothing:
            struck.update([fault.cell] if fault.traits.victim != "supervisor" else [])
    return tuple(sorted(running))


def _dump_steps(first: int, end: int, faults: Sequence[Fault]) -> tuple[int, ...]:
    faults = sorted(faults, key=lambda fault: fault.step)[:_FAULTS_DUMPED]
    near_faults = {f.step + later for f in faults for later in range(_STEPS_DUMPED_AFTER_A_FAULT)}
    return tuple(sorted(step for step in {first, end, *near_faults} if first <= step <= end))
