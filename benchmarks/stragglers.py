"""How often the profiler names the right rank on real runs, and how fast it analyses 10,000.

python benchmarks/stragglers.py [naming] [scale] [--runs N] [--mode MODE]... [--keep DIR]

Exits with 1 if a target is missed.
"""

import argparse
import contextlib
import dataclasses
import random
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from unscathed.execution.cluster import Cluster
from unscathed.faults import Fault
from unscathed.harness.reference import Options, Reference
from unscathed.profiler import Analysis, analyse

FACTORS = {"dp2": 1.2, "dp4_cp2": 2, "dp2_cp2_pp2": 2, "dp2_cp2_tp2_ep2": 2}
NAMED_SHARE = 19 / 20
RANKS, SHARDS, STEPS, ANALYSIS_S = 10_000, 16, 100, 5


def target_of(reference: Reference, fault: Fault | None, cluster: Cluster, out: Path) -> Analysis:
    """The target of the scenario `straggler`, with this fault or with none."""
    driver = reference.with_faults([fault] if fault else [], None)
    if fault is None:
        phases = tuple(phase.model_copy(update={"faults": ()}) for phase in driver.plan.phases)
        driver = dataclasses.replace(driver, plan=driver.plan.model_copy(update={"phases": phases}))
    driver.run_quietly(out, "target", cluster, lambda: False)
    return analyse(out)


def naming(name: str, runs: int, keep: Path | None) -> bool:
    reference, draw = Reference(Options(scenario="straggler", mode=name)), random.Random(0)
    mode, slowdowns, alarms, unsure = reference.mode, [], 0, 0
    with Cluster() as cluster:
        for run in range(runs):
            stage = ("backward", "forward")[run % 2]
            place = {
                "cell": draw.randrange(mode.cells),
                "rank": draw.randrange(mode.ranks_per_cell),
            }
            fault = Fault("slow", step=0, point=stage, factor=FACTORS[name], **place)
            kept = keep and contextlib.nullcontext(keep / f"{name}-{run}")
            with kept or tempfile.TemporaryDirectory() as out:
                slowed = target_of(reference, fault, cluster, Path(out, "slowed"))
                healthy = target_of(reference, None, cluster, Path(out, "healthy"))
            named = [(one.cell, one.rank, one.stage) for one in slowed.stragglers]
            if named == [(*place.values(), stage)]:
                slowdowns.append(slowed.stragglers[0].slowdown)
            else:
                print(f"  With {fault}:", *slowed.lines(), sep="\n    ", flush=True)
            if healthy.verdict != "pass":
                print("  With no fault:", *healthy.lines(), sep="\n    ", flush=True)
            alarms += healthy.verdict == "fail"
            unsure += healthy.verdict == "inconclusive"
    met = len(slowdowns) >= NAMED_SHARE * runs and not alarms
    seen = f"as {min(slowdowns, default=0):.2f}x to {max(slowdowns, default=0):.2f}x"
    print(f"{name}: {FACTORS[name]}x named in {len(slowdowns)} of {runs}, {seen}; ", end="")
    print(
        f"{alarms} alarms and {unsure} inconclusive in {runs} healthy: {outcome(met)}", flush=True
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
    parser.add_argument("--keep", type=Path, help="keep the runs here")
    given = parser.parse_args()
    results = [scale()] if "scale" in given.parts else []
    if "naming" in given.parts:
        results += [naming(name, given.runs, given.keep) for name in given.mode or FACTORS]
    sys.exit(not all(results))
