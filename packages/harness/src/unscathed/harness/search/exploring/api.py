"""From what a user asks of `explore` to a judged folder."""

from pathlib import Path

from unscathed.execution.nodes import Cluster
from unscathed.harness.report.publishing import publish
from unscathed.harness.results.folders import new_folder
from unscathed.harness.scenarios.driver import Run
from unscathed.harness.scenarios.reference import Options, Reference
from unscathed.harness.search.exploring.subject import ExploredTrainer
from unscathed.harness.search.loop import Bounds, Search


def explore(options: Options, out: Path | None, bounds: Bounds, address: str | None) -> Run:
    reference = Reference(options, address)
    with new_folder(out, "explore", reference.mode) as folder:
        with Cluster(reference.backend.open(reference.mode)) as cluster:
            Search(ExploredTrainer(reference, cluster, folder, bounds, options.seed)).run()
        return Run(publish(folder), folder)
