"""How often the profiler names the right rank on real runs, and how fast it analyses 10,000.

python benchmarks/stragglers.py [naming] [scale] [--runs N] [--healthy N] [--mode MODE]...

Exits with 1 if a target is missed.
"""

import argparse
import dataclasses
import random
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from unscathed.execution.nodes.cluster import Cluster
from unscathed.faults import Fault
from unscathed.harness.scenarios.reference import Options, Reference
from unscathed.profiler import Analysis, analyse

FACTORS = {"dp2": 1.2, "dp4_cp2": 2, "dp2_cp2_pp2": 2, "dp2_cp2_tp2_ep2": 2}
NAMED_SHARE = 19 / 20
RANKS, SHARDS, STEPS, ANALYSIS_S = 10_000, 16, 100, 5


def target_of(reference: Reference, fault: Fault | None, cluster: Cluster) -> Analysis:
    """The target of the scenario `straggler`, with this fault or with none."""
    driver = reference.with_faults([fault] if fault else [], None)
    if fault is None:
        phases = tuple(phase.model_copy(update={"faults": ()}) for phase in driver.plan.phases)
        driver = dataclasses.replace(driver, plan=driver.plan.model_copy(update={"phases": phases}))
    with tempfile.TemporaryDirectory() as out:
        driver.run_quietly(Path(out), "target", cluster, lambda: False)
        return analyse(out)


def naming(name: str, runs: int, healthy_runs: int) -> bool:
    reference, draw = Reference(Options(scenario="straggler", mode=name)), random.Random(0)
    mode, slowdowns, verdicts = reference.mode, [], []
    with Cluster() as cluster:
        for run in range(runs):
            stage = ("backward", "forward")[run % 2]
            cell, rank = draw.randrange(mode.cells), draw.randrange(mode.ranks_per_cell)
            fault = Fault("slow", step=0, point=stage, factor=FACTORS[name], cell=cell, rank=rank)
            found = (analysis := target_of(reference, fault, cluster)).stragglers
            if [(one.cell, one.rank, one.stage) for one in found] == [(cell, rank, stage)]:
                slowdowns.append(found[0].slowdown)
            else:
                print(f"  With {fault}:", *analysis.lines(), sep="\n    ", flush=True)
        for _ in range(healthy_runs):
            verdicts.append((analysis := target_of(reference, None, cluster)).verdict)
            if analysis.verdict != "pass":
                print("  With no fault:", *analysis.lines(), sep="\n    ", flush=True)
    met = len(slowdowns) >= NAMED_SHARE * runs and "fail" not in verdicts
    print(
        f"{name}: {FACTORS[name]}x named in {len(slowdowns)} of {runs}, as "
        f"{min(slowdowns, default=0):.2f}x to {max(slowdowns, default=0):.2f}x; in {healthy_runs} "
        f"healthy runs, {verdicts.count('fail')} alarms and {verdicts.count('inconclusive')} "
        f"inconclusive: {outcome(met)}",
        flush=True,
    )
    return met


def scale() -> bool:
    """Work varies, so that it has to be fitted. Making the records is not timed."""
    draw, records = np.random.default_rng(0), []
    usual = {"data": 0.002, "forward": 0.03, "backward": 0.06, "optimizer": 0.008, "other": 0.003}
    for number in range(RANKS):
        cell, rank = divmod(number, SHARDS)
        squares = draw.uniform(0.5, 1, STEPS)
        times = draw.lognormal(0, 0.03, (STEPS, len(usual))) * list(usual.values())
        times[:, 1:3] *= 0.6 + 0.4 * squares[:, None]
        times[:, 2] *= 1.3 if (cell, rank) == (77, 5) else 1
        who = {"life": str(number), "cell": cell, "rank": rank, "shard": str(rank), "dropped": {}}
        for step, (row, work) in enumerate(zip(times.tolist(), squares.tolist(), strict=True)):
            groups = {f"cell {cell}": 0.01, f"rank {rank}": 0.14 - sum(row)}
            facts = {"step": step, "start": step, "seconds": 0.15, "tokens": 4096}
            stages = dict(zip(usual, row, strict=True))
            records.append(
                {**who, **facts, "squares": 1e7 * work, "stages": stages, "groups": groups}
            )
    began = time.perf_counter()
    analysis = analyse(records)
    seconds = time.perf_counter() - began
    is_right = [(s.cell, s.rank, s.stage) for s in analysis.stragglers] == [(77, 5, "backward")]
    print(*analysis.lines(), sep="\n  ")
    met = is_right and seconds < ANALYSIS_S
    print(
        f"{RANKS:,} ranks by {STEPS} steps: {seconds:.1f} s (target {ANALYSIS_S}): {outcome(met)}"
    )
    return met


def outcome(met: bool) -> str:
    return "met" if met else "MISSED"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["scale", "naming"])
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--mode", action="append", choices=FACTORS)
    parser.add_argument("--healthy", type=int, default=20, help="runs with no fault")
    given = parser.parse_args()
    results = [scale()] if "scale" in given.parts else []
    if "naming" in given.parts:
        results += [naming(name, given.runs, given.healthy) for name in given.mode or FACTORS]
    sys.exit(not all(results))
