"""The faults to try on a job, the most telling first."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from unscathed.comparison.history import Baseline, Trial
from unscathed.core.faults.fault import Faults
from unscathed.core.faults.kinds import (
    ALL_KINDS,
    DEFAULT_KINDS,
    FAULT_KINDS,
    NODE_KINDS,
    OFFERED_KINDS,
)
from unscathed.core.record.search import FaultPlan, Job
from unscathed.core.text import plural
from unscathed.harness.search.checking import step_plans, storage_plans
from unscathed.harness.search.checking.healing_plans import HealingPlans
from unscathed.harness.search.checking.moments import Moments

# The first plan of these restarts in new interpreters, which differ in all that real ones do.
_FIRST_IS_COLD = (
    *("kills after a save", "two kills with a save between", "preemptions", "kills at other steps"),
)
# In these a job dies all at once, so that its crash state can be recorded. But its other ranks
# live on in the first plan, and inside the main save, since what they then do matters too.
_STRIKE_ALL_RANKS = (
    *("kills after a save", "two kills with a save between", "kills inside a save", "torn writes"),
    *("kills at other steps", "kills in a resume", "torn writes in a resume", "read errors"),
    *("full disks in a resume", "late files"),
)
_FAMILY_OF_KIND = {
    "exception": "exceptions",
    "out_of_memory": "memory errors",
    "hang": "hangs",
    "stop": "stops",
    "nan": "NaNs",
    "preempt": "preemptions",
    "interrupt": "interrupts",
    "node_loss": "lost nodes",
}
_IN_STORAGE = (
    *("kills inside a save", "torn writes", "full disks", "slow writes", "write errors"),
    *("damaged checkpoints", "power losses"),
)
_NEED_A_RESUME = {"kill", "torn_write", "disk_full", "io_error", "damage"}


def plans_for(baseline: Baseline, job: Job, resume: Trial | None = None) -> list[FaultPlan]:
    """Every plan for this job. The families take turns, so that a short budget reaches each.

    `resume` is a run of the `lead_in`. Without it, no plan strikes a resume's reads or writes.
    """
    at = Moments(baseline)
    is_lossy = job.contract == "lossy"
    families = _of_healing(at, job) if is_lossy else _of_resuming(at, job, resume)
    queues = [[(name, faults) for faults in family] for name, family in families.items()]
    plans: dict[Faults, FaultPlan] = {}
    for name, faults in filter(None, itertools.chain(*itertools.zip_longest(*queues))):
        is_cold = name in _FIRST_IS_COLD and all(plan.family != name for plan in plans.values())
        if name in _STRIKE_ALL_RANKS and not (is_cold or is_lossy):
            faults = _for_all_ranks(at, faults)
        plans.setdefault(faults, FaultPlan(family=name, faults=faults, cold_restarts=is_cold))
    return list(plans.values())


def lead_in(baseline: Baseline, job: Job) -> Faults:
    """The fault after which the job's resume is looked at, if any plan needs that."""
    if job.contract == "lossy" or _NEED_A_RESUME.isdisjoint(_kinds(job)):
        return ()
    at = Moments(baseline)
    return _for_all_ranks(at, (at.after(at.main_save),))


def _kinds(job: Job) -> tuple[str, ...]:
    named = (OFFERED_KINDS if name == ALL_KINDS else (name,) for name in job.kinds)
    kinds = tuple(itertools.chain(*named))
    is_open = not job.kinds or ALL_KINDS in job.kinds
    implied = [*["resize"] * (len(job.ranks) > 1), *NODE_KINDS * (job.nodes > 1)]
    return (*(kinds or DEFAULT_KINDS), *implied * is_open)


def _of_resuming(at: Moments, job: Job, resume: Trial | None) -> dict[str, Iterator[Faults]]:
    kinds, in_a_resume = _kinds(job), storage_plans.faults_in_a_resume
    families = [
        # A family of its own for each size, so that a short search reaches them all.
        *(
            ("resize", f"resizes to {plural(size, 'rank')}", step_plans.resizes(at, size))
            for size in dict.fromkeys(job.ranks[1:])
        ),
        ("resize", "two resizes", step_plans.two_resizes(at, job.ranks)),
        ("kill", "kills after a save", step_plans.kills_after_saves(at)),
        ("node_loss", "lost nodes", step_plans.lost_nodes(at)),
        ("partition", "partitions", step_plans.partitions(at)),
        ("kill", "two kills with a save between", step_plans.two_kills(at)),
        ("kill", "kills inside a save", storage_plans.kills_inside_saves(at)),
        ("torn_write", "torn writes", storage_plans.cut_writes(at, "torn_write", resume)),
        ("preempt", "preemptions", step_plans.requests_to_stop(at, "preempt")),
        ("disk_full", "full disks", storage_plans.full_disks(at, resume)),
        ("kill", "kills at other steps", step_plans.kills_at_other_steps(at)),
        ("kill", "kills of other ranks", step_plans.kills_of_other_ranks(at)),
        ("kill", "kills at the job's points", step_plans.kills_at_named_points(at)),
        ("slow_write", "slow writes", storage_plans.slow_writes(at)),
        ("io_error", "write errors", storage_plans.io_errors(at)),
        ("io_error", "read errors", in_a_resume(at, "io_error", resume)),
        ("kill", "kills in a resume", in_a_resume(at, "kill", resume)),
        ("torn_write", "torn writes in a resume", in_a_resume(at, "torn_write", resume)),
        ("disk_full", "full disks in a resume", in_a_resume(at, "disk_full", resume)),
        ("interrupt", "interrupts", step_plans.requests_to_stop(at, "interrupt")),
        ("damage", "damaged checkpoints", storage_plans.damage(at, resume)),
        ("late_file", "late files", storage_plans.late_files(at)),
        ("power_loss", "power losses", storage_plans.power_losses(at)),
    ]
    planned = {kind for kind, _, _ in families}
    for kind in (kind for kind in FAULT_KINDS if kind in kinds and kind not in planned):
        name = _FAMILY_OF_KIND.get(kind, f"faults of the kind {kind}")
        families.append((kind, name, step_plans.faults_in_a_step(at, kind)))
    return {name: family for kind, name, family in families if kind in kinds}


def _of_healing(at: Moments, job: Job) -> dict[str, Iterator[Faults]]:
    kinds, plans = _kinds(job), HealingPlans(at)
    families = [
        ("kill", "kills between steps", plans.kills_between_steps()),
        ("kill", "kills inside a step", plans.kills_inside_a_step()),
        ("kill", "two kills with a heal between", plans.two_kills()),
        ("kill", "kills in a heal", plans.faults_in_a_heal("kill")),
        ("kill", "kills at the job's points", plans.kills_at_named_points()),
        ("exception", "exceptions in a heal", plans.faults_in_a_heal("exception")),
        ("hang", "hangs in a heal", plans.faults_in_a_heal("hang")),
        ("partition", "partitions", plans.partitions()),
    ]
    for kind in (FAULT_KINDS[name] for name in FAULT_KINDS if name in kinds):
        if kind.victim in ("rank", "node") and kind.name not in ("kill", "partition"):
            name = _FAMILY_OF_KIND.get(kind.name, f"faults of the kind {kind.name}")
            families.append((kind.name, name, plans.faults_in_a_step(kind.name)))
    chosen = {name: family for kind, name, family in families if kind in kinds}
    if any(save.is_binary for save in at.saves):
        in_storage = _of_resuming(at, job, None).items()
        chosen |= {n: _with_time_to_heal(at, f) for n, f in in_storage if n in _IN_STORAGE}
    return chosen


def _with_time_to_heal(at: Moments, family: Iterator[Faults]) -> Iterator[Faults]:
    """Those that strike one replica in the first half of the job, or that restart them all."""
    for faults in family:
        is_early = faults[0].step < at.baseline.step(at.end // 2)
        if (is_early and not faults[0].ranks) or faults[0].traits.spoils_files:
            yield faults


def _for_all_ranks(at: Moments, faults: Faults) -> Faults:
    first, *others = faults
    is_in_main_save = first.op and first.step == at.baseline.step(at.main_save.position) - 1
    if not at.other_places or is_in_main_save:
        return faults
    return replace(first, ranks="all"), *others
