"""`unscathed sweep`. Each subcommand imports what it needs, so that all others start quickly."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from unscathed.core.errors import UsageError
from unscathed.harness import terminal
from unscathed.harness.cli import sweep_flags as flags
from unscathed.harness.cli.exits import VERDICT_CODES, reporting_errors
from unscathed.harness.cli.flags import JsonFlag, TimeoutFlag, new_app

if TYPE_CHECKING:
    from unscathed.harness.sweeping.jobs import Job

app = new_app("Plan many runs as a matrix for GitHub Actions, run them, and count the results.")


def _add_generator(
    name: str,
    purpose: str,
    on_every_node: Literal["nothing", "a smoke job", "all jobs"] = "nothing",
    *,
    needs_key: bool = False,
) -> None:
    @app.command(name, help=purpose, cls=flags.ListsCommand)
    def generate(
        config_files: flags.ConfigFiles,
        runner_config: flags.RunnerConfig = None,
        key: flags.Keys = None,
        runner_type: flags.RunnerTypes = None,
        node: flags.Nodes = None,
        image: flags.Images = None,
        scenario: flags.Scenarios = None,
        mode: flags.Modes = None,
        model: flags.Models = None,
        backend: flags.Backends = None,
        precision: flags.Precisions = None,
        seed: flags.Seeds = None,
        scheduled: flags.Scheduled = False,
        shard: flags.Shard = None,
    ) -> None:
        with reporting_errors():
            from unscathed.harness.sweeping.matrix import Request, from_files

            if needs_key and not key:
                raise UsageError(f"{name} needs --key, with the name of a config.")
            if on_every_node != "nothing" and not (runner_type and runner_config):
                raise UsageError(f"{name} needs --runner-type and --runner-config.")
            if on_every_node == "nothing" and node:
                raise UsageError(f"{name} names no nodes. Use --node with runner-sweep.")
            filters = {"exp_name": key, "runner_type": runner_type, "image": image}
            filters |= {"scenario": scenario, "mode": mode, "model": model}
            filters |= {"backend": backend, "precision": precision, "seed": seed}
            request = Request(
                config_files=config_files,
                runner_config=runner_config,
                filters=filters,
                scheduled=scheduled or needs_key,
                on_every_node=on_every_node,
                nodes=node or (),
                shard=shard,
            )
            _show(from_files(request))


_add_generator("full-sweep", "Every job of every config.")
_add_generator("test-config", "Every job of the configs named by --key.", needs_key=True)
_add_generator("runner-sweep", "Every job of a runner type, on each of its nodes.", "all jobs")
_add_generator(
    "runner-model-sweep", "One smoke job per config of a runner type, on each node.", "a smoke job"
)


@app.command(cls=flags.ListsCommand)
def custom(
    runner: Annotated[
        str, typer.Option("--runner", "--runner-label", metavar="LABEL", help="A type or a node.")
    ],
    scenario: flags.Scenarios,
    mode: flags.Modes,
    model: flags.Models = None,
    backend: flags.Backends = None,
    precision: flags.Precisions = None,
    seed: flags.Seeds = None,
    image: Annotated[str, typer.Option(metavar="NAME", help="The container to run in.")] = "",
    exp_name: Annotated[str, typer.Option(metavar="NAME", help="Names the jobs.")] = "custom",
    runner_config: flags.RunnerConfig = None,
    shard: flags.Shard = None,
) -> None:
    """The jobs that the flags describe, with no config file."""
    with reporting_errors():
        from unscathed.harness.sweeping.matrix import from_flags

        axes = {"scenario": scenario, "mode": mode, "model": model}
        axes |= {"backend": backend, "precision": precision, "seed": seed}
        _show(from_flags(exp_name, runner, image, axes, runner_config, shard))


@app.command()
def run(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Each job's folder is DIR/ID.")],
    plan: Annotated[Path | None, typer.Option(metavar="FILE", help="A matrix.")] = None,
    entry: Annotated[str | None, typer.Option(metavar="JSON", help="One job of a matrix.")] = None,
    address: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="The cluster for jobs on Ray.")
    ] = None,
    device: Annotated[
        Literal["auto", "cpu", "cuda"],
        typer.Option(
            case_sensitive=False,
            envvar="UNSCATHED_SWEEP_DEVICE",
            help="With cuda, a node that has lost its GPUs cannot pass on its CPU.",
        ),
    ] = "auto",
    timeout: TimeoutFlag = None,
    retry_failed: Annotated[
        bool, typer.Option("--retry-failed", help="Also run the jobs that failed before.")
    ] = False,
) -> None:
    """Run a plan or one entry here. The same command resumes it."""
    with reporting_errors():
        from unscathed.harness.sweeping.plans import load_plan, parse_entry
        from unscathed.harness.sweeping.rates import Tally
        from unscathed.harness.sweeping.running import Sweep

        if (plan is None) == (entry is None):
            raise UsageError("Give either --plan FILE or --entry JSON.")
        jobs = load_plan(plan) if plan else [parse_entry(entry or "")]
        if plan:
            terminal.note("Note: every job runs on this machine, whatever its runner and image.")
        sweep = Sweep(
            out=out, device=device, address=address, timeout_s=timeout, retry_failed=retry_failed
        )
        tally = Tally.of(outcomes := sweep.run(jobs))
        verdict = "pass" if tally.rate == 1 else "fail" if tally.failed else "inconclusive"
        lines = [f"{verdict.upper()}  {tally}", *(f"  {outcome}" for outcome in outcomes)]
        terminal.show("\n".join([*lines, f"  Evidence: {out}"]))
        if sweep.errors:
            raise sweep.errors[0]
        raise SystemExit(VERDICT_CODES[verdict])


@app.command()
def collect(
    results: Annotated[Path, typer.Argument(metavar="RESULTS", help="Searched at any depth.")],
    plan: Annotated[Path, typer.Option(metavar="FILE", help="The matrix that was run.")],
    threshold: Annotated[
        str, typer.Option(metavar="PERCENT", help="Exit with 1 below this success rate.")
    ] = "100",
    summary: Annotated[
        Path | None, typer.Option(metavar="FILE", help="By default RESULTS/summary.md.")
    ] = None,
    any_version: Annotated[
        bool, typer.Option("--any-version", help="Count results that other code of ours made.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Join results to their plan, and give success rates by runner type and by node."""
    with reporting_errors():
        from unscathed.harness.sweeping import collecting
        from unscathed.harness.sweeping import summary as words
        from unscathed.harness.sweeping.plans import load_plan
        from unscathed.harness.sweeping.rates import parse_threshold

        least = parse_threshold(threshold)
        found = collecting.collect(load_plan(plan), results, any_version=any_version)
        try:
            markdown = words.as_markdown(found, least)
            words.write_summary(summary or results / words.SUMMARY_FILE, markdown)
        except UsageError as error:
            if summary:
                raise
            terminal.note(f"There is no summary: {error}")
        terminal.show(
            json.dumps(found.as_json(), indent=2) if as_json else words.as_text(found, least)
        )
        raise SystemExit(VERDICT_CODES["pass" if found.tally.rate >= least else "fail"])


def _show(jobs: Sequence["Job"]) -> None:
    # On one line, which is what a workflow's output takes.
    terminal.show(json.dumps([job.as_entry() for job in jobs]))
