"""The subcommands. Each imports what it needs, so that all start quickly."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, NoReturn

import typer

from unscathed.core.errors import UsageError
from unscathed.harness import terminal
from unscathed.harness.cli import file_commands
from unscathed.harness.cli import sweep as sweeps
from unscathed.harness.cli.exits import conclude, reporting_errors
from unscathed.harness.cli.flags import JsonFlag, ModeFlag, OutFlag, PhaseFlag, TimeoutFlag, new_app

app = new_app(
    "Crash a training job, let it recover, and prove that it equals a run with no fault.\n\n"
    "Exit codes: 0 pass, 1 fail, 2 wrong usage or unreadable input, 3 inconclusive, "
    "4 an error in unscathed."
)
app.add_typer(sweeps.app, name="sweep")

RunFolder = Annotated[Path, typer.Argument(metavar="DIR", help="The folder of a run.")]


def _choice(purpose: str) -> Any:
    return typer.Option(case_sensitive=False, help=purpose)


SeedFlag = Annotated[int, typer.Option(metavar="N", help="Seeds all that is random.")]
DeviceFlag = Annotated[Literal["auto", "cpu", "cuda"], _choice("auto uses any GPUs.")]
ModelFlag = Annotated[
    str | None, typer.Option(metavar="NAME", help="In a dense mode, a hub's model or a folder.")
]
BugFlag = Annotated[str | None, typer.Option(metavar="NAME", help="Plant a recovery bug.")]
BackendFlag = Annotated[
    str, typer.Option(metavar="NAME", envvar="UNSCATHED_BACKEND", help="local or ray.")
]
AddressFlag = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="A Ray cluster; by default one is started.")
]
PrecisionFlag = Annotated[Literal["fp32", "bf16"], _choice("Of weights and activations.")]
PlansFlag = Annotated[int | None, typer.Option(metavar="N", help="Try only the first N.")]
DataFlag = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Text to train on, or prompts in JSON Lines.")
]


@app.command("list")
def list_(as_json: JsonFlag = False) -> None:
    """List the scenarios, modes, faults, points and seeded bugs."""
    with reporting_errors():
        from unscathed.harness.cli.catalogue import as_text, catalogue

        terminal.show(json.dumps(catalogue(), indent=2) if as_json else as_text(catalogue()))


@app.command()
def run(
    scenario: Annotated[str, typer.Argument(metavar="SCENARIO", help="See 'unscathed list'.")],
    mode: ModeFlag,
    out: OutFlag = None,
    seed: SeedFlag = 0,
    steps: Annotated[int | None, typer.Option(metavar="N", help="Steps in all phases.")] = None,
    fault: Annotated[
        list[str] | None,
        typer.Option(metavar="SPEC", help="For 'custom', such as kill@step=2. Repeatable."),
    ] = None,
    plan: Annotated[
        Path | None, typer.Option(metavar="FILE", help="For 'custom': faults in YAML or JSON.")
    ] = None,
    bug: BugFlag = None,
    backend: BackendFlag = "local",
    address: AddressFlag = None,
    device: DeviceFlag = "auto",
    precision: PrecisionFlag = "fp32",
    reduction: Annotated[
        Literal["exact", "float"], _choice("float is the stock sum, judged under tolerance.")
    ] = "exact",
    model: ModelFlag = None,
    data: DataFlag = None,
    rollouts: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Train on these, with no engines.")
    ] = None,
    side: Annotated[Literal["baseline", "target"] | None, _choice("Run one side.")] = None,
    phase: PhaseFlag = None,
    recovery_limit: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="The longest stall; by default 120.")
    ] = None,
    timeout: TimeoutFlag = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print where each rank would run.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Run a scenario on the reference trainer, as baseline and as target, and judge it."""
    with reporting_errors():
        from unscathed.harness.inputs.plan_file import load_faults
        from unscathed.harness.scenarios.reference import Options, reference_driver

        options = Options(
            scenario=scenario,
            mode=mode,
            seed=seed,
            steps=steps,
            faults=(*map(str, load_faults(plan) if plan else ()), *(fault or ())),
            bug=bug,
            backend=backend.lower(),
            device=device,
            precision=precision,
            reduction=reduction,
            model=model,
            data=data,
            rollouts=rollouts,
            recovery_limit=recovery_limit,
        )
        if dry_run:
            from unscathed.harness.cli.dry_run import show_placement

            return show_placement(options, as_json=as_json)
        conclude(
            *reference_driver(options, timeout, address).run(out, side, phase), as_json=as_json
        )


@app.command()
def explore(
    mode: ModeFlag,
    out: OutFlag = None,
    budget: Annotated[float, typer.Option(metavar="SECONDS", help="For the search.")] = 120,
    plans: PlansFlag = None,
    seed: SeedFlag = 0,
    bug: BugFlag = None,
    backend: BackendFlag = "local",
    address: AddressFlag = None,
    device: DeviceFlag = "auto",
    precision: PrecisionFlag = "fp32",
    model: ModelFlag = None,
    data: DataFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Search for a plan of faults that breaks the reference trainer's recovery, and shrink it."""
    with reporting_errors():
        from unscathed.harness.scenarios.builtin import EXPLORED
        from unscathed.harness.scenarios.reference import Options
        from unscathed.harness.search.exploring import api
        from unscathed.harness.search.loop import Bounds

        given: dict[str, Any] = {"seed": seed, "bug": bug, "model": model, "data": data}
        given |= {"backend": backend.lower(), "device": device, "precision": precision}
        options = Options(scenario=EXPLORED, mode=mode, **given)
        conclude(*api.explore(options, out, Bounds(budget, plans), address), as_json=as_json)


@app.command("generate-data")
def generate_data(
    mode: ModeFlag,
    out: OutFlag = None,
    steps: Annotated[int, typer.Option(metavar="N", help="For how many steps.")] = 6,
    seed: SeedFlag = 0,
    device: DeviceFlag = "auto",
    model: ModelFlag = None,
    data: DataFlag = None,
    timeout: TimeoutFlag = None,
) -> None:
    """Record the rollouts of a run with no fault, and print the folder for 'run --rollouts'."""
    with reporting_errors():
        from unscathed.harness.scenarios.reference import Options, reference_driver

        given: dict[str, Any] = {"seed": seed, "device": device, "model": model, "data": data}
        options = Options(scenario="no_failure", mode=mode, steps=steps, **given)
        terminal.show(str(reference_driver(options, timeout).record_rollouts(out)))


@app.command(context_settings={"allow_interspersed_args": False})
def check(
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="-- COMMAND...", help="{out} is the job's own output folder."),
    ] = None,
    job: Annotated[Path | None, typer.Option(metavar="FILE", help="A job file instead.")] = None,
    out: OutFlag = None,
    budget: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="By default, every plan is tried.")
    ] = None,
    plans: PlansFlag = None,
    fault: Annotated[
        list[str] | None,
        typer.Option(metavar="SPEC", help="Try just this plan, such as kill@step=2. Repeatable."),
    ] = None,
    kinds: Annotated[
        list[str] | None,
        typer.Option(metavar="LIST", help="Try just these kinds, such as kill,damage, or all."),
    ] = None,
    contract: Annotated[
        Literal["exact", "tolerance", "lossy"] | None, _choice("By default exact.")
    ] = None,
    cold: Annotated[bool, typer.Option("--cold", help="Import anew at each start.")] = False,
    emulate_cuda: Annotated[
        bool, typer.Option("--emulate-cuda", help="Run a job that needs CUDA on the CPU.")
    ] = False,
    restart: Annotated[
        str | None,
        typer.Option(metavar="COMMAND", help="Once it has saved; {latest} is its newest save."),
    ] = None,
    folder: Annotated[
        Path | None, typer.Option("--dir", metavar="PATH", help="Where the job always saves.")
    ] = None,
    steps: Annotated[
        int | None, typer.Option(metavar="N", help="Judge the first N updates, and end it there.")
    ] = None,
    allow: Annotated[
        list[str] | None,
        typer.Option(metavar="PATTERN", help="State that is lost on purpose. Repeatable."),
    ] = None,
    own_test: Annotated[
        str | None,
        typer.Option("--verify", metavar="COMMAND", help="Your own test of {out} and {baseline}."),
    ] = None,
    fail_fast: Annotated[
        bool, typer.Option("--fail-fast", help="Stop at the first failing plan.")
    ] = False,
    jobs: Annotated[
        int | None, typer.Option(metavar="N", help="Plans at a time; by default, what fits.")
    ] = None,
    ranks: Annotated[
        str | None,
        typer.Option(metavar="LIST", help="{ranks} at first, then after a resize, such as 2,1,4."),
    ] = None,
    nodes: Annotated[
        int | None, typer.Option(metavar="N", help="Run the command once on each of so many nodes.")
    ] = None,
    backend: Annotated[
        str | None, typer.Option(metavar="NAME", help="Whose nodes: local, ray or slurm.")
    ] = None,
    address: AddressFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Strike your own training job, unmodified, and compare each step with a run with no fault."""
    with reporting_errors():
        from unscathed.harness.search.checking.api import check_job

        options: dict[str, Any] = {"job": job, "out": out, "budget": budget, "plans": plans}
        options |= {"faults": fault or (), "kinds": kinds or (), "contract": contract, "cold": cold}
        options |= {"emulate_cuda": emulate_cuda, "ranks": ranks or ()}
        options |= {"nodes": nodes, "backend": backend, "address": address}
        options |= {"restart": restart, "dir": folder and folder.absolute(), "steps": steps}
        options |= {"allow": allow or (), "verify": own_test, "fail_fast": fail_fast, "jobs": jobs}
        _conclude_check(lambda: check_job(command or (), **options), as_json=as_json)


def _conclude_check(check: Callable[[], Any], *, as_json: bool) -> NoReturn:
    """A check that is interrupted ends with the verdict on what it has tried."""
    from unscathed.harness.search.checking.api import InterruptedCheck

    try:
        checked = check()
    except InterruptedCheck as interrupt:
        checked = interrupt.checked
    conclude(checked.result, checked.folder, as_json=as_json)


@app.command()
def verify(folder: RunFolder, as_json: JsonFlag = False) -> None:
    """Judge a stored run or check again, from its record alone. Needs no torch."""
    with reporting_errors():
        from unscathed.comparison.verdicts import evidence_folder
        from unscathed.harness.report.publishing import judge_again

        folder = evidence_folder(folder)
        conclude(judge_again(folder), folder, as_json=as_json)


@app.command()
def stragglers(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run's folder, or a profiler's.")],
    trace: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the timelines, for Perfetto.")
    ] = None,
    tensorboard: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the figures for TensorBoard.")
    ] = None,
    follow: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Look at a running job this often.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Name the ranks that hold up the others. Exits with 1 if there are any, and 3 if unsure."""
    with reporting_errors():
        from unscathed.harness.cli import stragglers as stragglers_command

        if follow is None:
            stragglers_command.analyse_stored(folder, trace, tensorboard, as_json=as_json)
        if trace:
            raise UsageError("--trace is written once, so it cannot go with --follow.")
        stragglers_command.follow(folder, follow, tensorboard, as_json=as_json)


@app.command()
def report(folder: RunFolder) -> None:
    """Judge a stored run again, write DIR/report.html, and print its path. Needs no torch."""
    with reporting_errors():
        from unscathed.comparison.verdicts import evidence_folder
        from unscathed.harness.report.publishing import write_report
        from unscathed.harness.results.folders import occupied
        from unscathed.harness.results.judging import judge_folder

        with occupied(folder := evidence_folder(folder)):
            terminal.show(str(write_report(judge_folder(folder), folder)))


@app.command()
def replay(
    folder: RunFolder,
    out: OutFlag = None,
    address: AddressFlag = None,
    timeout: TimeoutFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Run a stored scenario or check again, with the same options, in a new folder."""
    with reporting_errors():
        from unscathed.comparison.verdicts import evidence_folder, holds_check
        from unscathed.harness.scenarios.reference import replay_driver
        from unscathed.harness.search.checking.api import replay_check

        if holds_check(evidence_folder(folder)):
            _conclude_check(lambda: replay_check(folder, out, timeout), as_json=as_json)
        conclude(*replay_driver(folder, timeout, address).run(out), as_json=as_json)


@app.command()
def doctor(as_json: JsonFlag = False) -> None:
    """Show versions, devices, the SIMD path and what is missing. A broken install exits with 1."""
    with reporting_errors():
        from unscathed.harness.cli.doctor import examine

        examine(as_json=as_json)


def _file_command(context: typer.Context) -> None:
    file_commands.run(str(context.info_name), context.args)


for _name, _purpose in file_commands.PURPOSES.items():
    _as_given = {"allow_extra_args": True, "ignore_unknown_options": True}
    app.command(_name, help=_purpose, context_settings=_as_given, add_help_option=False)(
        _file_command
    )
