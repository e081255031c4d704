"""A comparison test of your own: a command-line app, and a function for pytest."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated

import typer

from unscathed.core.errors import UsageError
from unscathed.core.record.base import Contract, Side
from unscathed.core.record.plan import PLAN_FILE, PlannedPhase
from unscathed.core.record.result import Result
from unscathed.core.text import printable
from unscathed.execution.jobs import Command
from unscathed.harness import terminal
from unscathed.harness.cli.exits import conclude, reporting_errors
from unscathed.harness.cli.flags import ModeFlag, OutFlag, PhaseFlag, TimeoutFlag, new_app
from unscathed.harness.results.summary import summarize
from unscathed.harness.scenarios.driver import Driver
from unscathed.harness.scenarios.phases import Phase
from unscathed.harness.scenarios.planning import make_plan
from unscathed.modes import FTTestMode, resolve_mode

BuildArgs = Callable[[FTTestMode, Phase, Path], Command]
CompareFn = Callable[[Path, FTTestMode], object]


def create_comparison_app_and_run_ci(
    test_name: str,
    build_baseline_args: BuildArgs,
    build_target_args: BuildArgs,
    compare_fn: CompareFn | None,
    phases: Sequence[Phase],
    *,
    contract: Contract = "exact",
    rules: Sequence[tuple[str, str]] = (),
    skip: Sequence[str] = (),
    relaunch: bool = True,
) -> tuple[typer.Typer, Callable[[str | FTTestMode], Result]]:
    """Return an app with `run`, `baseline`, `target`, `compare` and `generate-data`, and `run_ci`.

    Each builder is called as `build(mode, phase, dump_dir)` and returns a whole command as a list.
    The standard checks always apply, less those in `skip`. `compare_fn(run_dir, mode)` adds one of
    your own, which fails by an assertion or by returning False or a failed DiffReport. Without
    `relaunch`, a command that a fault ends is not started again. `run_ci` raises AssertionError
    unless the verdict is a pass.
    """
    # Each run reads these, and an iterator can be read only once.
    phases, rules, skip = tuple(phases), tuple(rules), tuple(skip)

    def driver(mode_name: str | FTTestMode, timeout_s: float | None = None) -> Driver:
        mode = resolve_mode(mode_name, model=None)
        plan = make_plan(
            test_name,
            mode,
            phases,
            contract=contract,
            rules=rules,
            skip=skip,
            has_compare_fn=compare_fn is not None,
        )

        def command(side: Side, planned: PlannedPhase, folder: Path) -> Command:
            build = build_baseline_args if side == "baseline" else build_target_args
            return build(mode, phases[plan.phases.index(planned)], folder)

        compare = (lambda folder: compare_fn(folder, mode)) if compare_fn else None
        return Driver(plan, mode, command, compare, timeout_s=timeout_s, relaunch=relaunch)

    def run_ci(mode: str | FTTestMode) -> Result:
        run = driver(mode).run(None)
        assert run.result is not None
        if run.result.verdict != "pass":
            raise AssertionError(printable(summarize(run.result, run.folder)))
        return run.result

    return _build_app(test_name, driver), run_ci


def _build_app(test_name: str, driver: Callable[[str, float | None], Driver]) -> typer.Typer:
    app = new_app(f"The comparison test {test_name}.")

    def add_runner(name: str, side: Side | None, purpose: str) -> None:
        @app.command(name, help=purpose)
        def run(
            mode: ModeFlag,
            out: OutFlag = None,
            phase: PhaseFlag = None,
            timeout: TimeoutFlag = None,
        ) -> None:
            with reporting_errors():
                conclude(*driver(mode, timeout).run(out, side, phase))

    add_runner("run", None, "Run the baseline and the target, and compare them.")
    add_runner("baseline", "baseline", "Run the baseline alone.")
    add_runner("target", "target", "Run the target alone, with its faults.")

    @app.command("generate-data")
    def generate_data(mode: ModeFlag, out: OutFlag = None, timeout: TimeoutFlag = None) -> None:
        """Run the baseline with --record-rollouts=DIR, and print DIR."""
        with reporting_errors():
            terminal.show(str(driver(mode, timeout).record_rollouts(out)))

    @app.command()
    def compare(
        mode: ModeFlag,
        out: Annotated[
            Path | None, typer.Option(help="The run's folder; by default the latest.")
        ] = None,
    ) -> None:
        """Compare a baseline and a target that have been run."""
        with reporting_errors():
            test = driver(mode, None)
            folder = out or test.default_folder(latest=True)
            if not (folder / PLAN_FILE).exists():
                raise UsageError(f"{folder} holds no run. Run 'baseline' and 'target' first.")
            conclude(*test.judge(folder))

    return app
