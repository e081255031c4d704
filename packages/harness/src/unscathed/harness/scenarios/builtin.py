"""The built-in scenarios."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from unscathed.core.errors import UsageError
from unscathed.core.faults.points import STAGES
from unscathed.core.record.plan import Goal
from unscathed.core.text import listing
from unscathed.faults import Fault
from unscathed.faults.planning import FAULT_FREE_TAIL, draw_faults, draw_soak
from unscathed.harness.scenarios.phases import Heal, Phase, Shrink
from unscathed.modes import FTTestMode
from unscathed.profiler.stages import FEWEST_STEPS, WARM_UP_STEPS


@dataclass(frozen=True)
class Scenario:
    description: str
    phases: Sequence[Phase]
    takes_faults: bool = False
    needs_a_fault: bool = False
    # The faults for a seed and a number of steps, cells, ranks per cell and engines.
    draw: Callable[[int, int, int, int, int], list[Fault]] | None = None
    fewest_steps: int = 1
    needs_engines: bool = False
    goal: Goal | None = None
    steps_if_pretrained: int | None = None
    steps_if_two_ranks: int | None = None
    # It passes only if the profiler names the ranks that are slowed. Given faults replace its own.
    names_stragglers: bool = False

    @property
    def is_open(self) -> bool:
        """With no script for its heals, every lost cell is restarted after one step without it."""
        return self.takes_faults or self.draw is not None

    def with_spare_cells(self, mode: FTTestMode) -> FTTestMode:
        """The job's whole layout. `mode` is what the target begins with."""
        return replace(mode, dp=mode.dp + self.phases[0].spare_cells)

    def usual_steps(self, mode: FTTestMode) -> int | None:
        """If they are not those of its phases."""
        if mode.rollout == "dense":
            return self.steps_if_pretrained
        return self.steps_if_two_ranks if mode.world_size == 2 else None

    def tailored(self, name: str, steps: int | None, faults: Sequence[Fault]) -> list[Phase]:
        """The phases for a run of `steps` in all. The last phase takes up the difference."""
        *earlier, last = self.phases
        if faults and self.names_stragglers:
            _require_slow_stages(name, faults)
            last = replace(last, faults=[])
        elif faults and not self.takes_faults:
            raise UsageError(
                f"Scenario '{name}' has its own faults. Use --fault with 'custom', or --plan."
            )
        if self.needs_a_fault and not faults:
            raise UsageError(f"Scenario '{name}' needs a fault, such as --fault kill@step=2.")
        if steps is not None:
            before = sum(phase.steps for phase in earlier)
            fewest = max((change.step for change in last.expect or ()), default=before) + 1
            if steps < (fewest := max(fewest, self.fewest_steps)):
                raise UsageError(f"Scenario '{name}' needs --steps {fewest} or more, not {steps}.")
            last = replace(last, steps=steps - before)
        return [*earlier, replace(last, faults=[*last.faults, *faults])]


def _require_slow_stages(name: str, faults: Sequence[Fault]) -> None:
    for fault in faults:
        if not fault.factor or fault.point not in STAGES.values():
            raise UsageError(
                f"Scenario '{name}' cannot take '{fault}'. Give it 'slow' with the stage "
                f"{listing(STAGES, 'or')}, such as slow@stage=forward,cell=0,factor=1.5."
            )


SCENARIOS = {
    "no_failure": Scenario(
        "independent cells equal ordinary data parallelism",
        [Phase("phase_a", steps=5, expect=[])],
    ),
    "deterministic": Scenario(
        "a cell is stopped, restarted and healed, on a cold start and again after a resume",
        [
            Phase(
                "phase_a",
                steps=3,
                save=True,
                faults=[Fault("stop_cell", step=0), Fault("start_cell", step=1)],
                expect=[Shrink(step=1), Heal(step=2)],
            ),
            Phase(
                "phase_b",
                steps=3,
                resume=True,
                faults=[Fault("stop_cell", step=3), Fault("start_cell", step=4)],
                expect=[Shrink(step=4), Heal(step=5)],
            ),
        ],
    ),
    "with_failure": Scenario(
        "after a resume a rank exits before the all-reduce; the rest commit, and its cell heals",
        [
            Phase("phase_a", steps=1, save=True, expect=[]),
            Phase(
                "phase_b",
                steps=5,
                resume=True,
                faults=[
                    Fault("exit", step=2, point="before_allreduce", cell=-1),
                    Fault("start_cell", step=2, cell=-1),
                ],
                expect=[Shrink(step=2), Heal(step=3)],
            ),
        ],
    ),
    "resize": Scenario(
        "the job gains a cell as it trains and saves, then resumes without that cell",
        [
            Phase(
                "phase_a",
                steps=4,
                save=True,
                spare_cells=1,
                faults=[Fault("start_cell", step=1)],
                expect=[Heal(step=2)],
            ),
            Phase("phase_b", steps=2, resume=True, spare_cells=1, expect=[]),
        ],
    ),
    "engine_failure": Scenario(
        "an engine is killed while it generates; then an engine and the sender in a weight sync",
        [
            Phase(
                "phase_a",
                steps=5,
                faults=[
                    Fault("kill", step=1, point="generate", engine=-1),
                    Fault("kill", step=2, point="weight_sync", engine=0),
                    Fault("kill", step=2, point="weight_sync", cell=-1),
                    Fault("start_cell", step=2, cell=-1),
                ],
                expect=[Shrink(step=2), Heal(step=3)],
            )
        ],
        needs_engines=True,
    ),
    "convergence": Scenario(
        "under random faults the reward passes a threshold, on the curve of a run with none",
        [Phase("phase_a", steps=60)],
        steps_if_pretrained=12,
        draw=draw_faults,
        needs_engines=True,
        goal=Goal(metric="reward", threshold=0.5, steps=3),
    ),
    "random": Scenario(
        "faults of every kind that a job can survive, drawn from the seed; then steps with none",
        [Phase("phase_a", steps=40, save=True)],
        steps_if_pretrained=12,
        draw=draw_soak,
        fewest_steps=FAULT_FREE_TAIL + 2,
    ),
    "straggler": Scenario(
        "one rank's backward pass is slowed, and the profiler must name that and nothing else",
        [Phase("phase_a", steps=30, faults=[Fault("slow", step=0, point="backward")], expect=[])],
        fewest_steps=WARM_UP_STEPS + FEWEST_STEPS,
        # Its steps are short, and so noisy and cheap.
        steps_if_two_ranks=120,
        names_stragglers=True,
    ),
    "custom": Scenario(
        "the faults given with --fault; lost cells restart by themselves",
        [Phase("phase_a", steps=6, save=True)],
        takes_faults=True,
        needs_a_fault=True,
    ),
}
EXPLORED = "explore"
"""A plan of the search, which is `custom` but may have no fault."""


def scenario_named(name: str) -> Scenario:
    if name == EXPLORED:
        return replace(SCENARIOS["custom"], needs_a_fault=False)
    return SCENARIOS[name]
