"""From what a user asks for to a judged folder."""

from pathlib import Path

from unscathed.execution.nodes import Cluster
from unscathed.harness.results.folders import occupied, require_empty, resolve_dump_dir
from unscathed.harness.results.junit import store_result
from unscathed.harness.scenarios.driver import Run, judge_folder
from unscathed.harness.scenarios.reference import Options, Reference
from unscathed.harness.search.budget import require_sound_budget
from unscathed.harness.search.exploring.search import Scope, Search
from unscathed.harness.search.exploring.subject import Trials
from unscathed.modes.machine import Machine

_MOST_WORKERS = 8
# Above the limit at which a pretrained model's ranks count as hung.
_DENSE_RECOVERY_LIMIT_S = 120


def explore(
    options: Options, out: Path | None, budget: float, plans: int | None, address: str | None = None
) -> Run:
    require_sound_budget(budget, plans)
    reference = Reference(options, address)
    mode, is_dense = reference.mode, reference.mode.rollout == "dense"
    # One more than fill the cores, since a plan spends some of its time waiting.
    cores = Machine.this().cores
    workers = 1 if is_dense else min(2 * cores // (mode.world_size + mode.engines), cores) + 1
    scope = Scope(
        budget_s=budget,
        max_plans=plans,
        seed=options.seed,
        cells=mode.cells,
        workers=min(workers, _MOST_WORKERS),
        least_recovery_limit_s=_DENSE_RECOVERY_LIMIT_S if is_dense else 0,
    )
    folder = out or resolve_dump_dir("explore", mode)
    with occupied(folder, remove_if_unused=out is None):
        require_empty(folder)
        with Cluster(reference.backend.open(mode)) as cluster:
            Search(Trials(reference.with_faults, folder, cluster), scope).run()
        store_result(result := judge_folder(folder), folder)
    return Run(folder, result)
