"""How many plans `explore` tries, how soon a hang is evicted, and a soak of 1,000 faults.

python benchmarks/faults.py [rate] [hangs] [soak]

Exits with 1 if a target is missed.
"""

import argparse
import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import psutil

PLANS_A_MINUTE, EVICTION_S, SOAK_FAULTS = 30, 3, 1000
# Runs and steps. The larger presets get fewer, since their steps take longer.
SOAKS = {
    "dp2_cp2_tp2_ep2": (1, 60),
    "dp2_cp2_real_rollout": (1, 60),
    "dp2_cp2_pp2": (1, 120),
    "dp4_cp2": (1, 160),
    "dp2": (11, 160),
}
HANGS = ["hang@step=0", "deadlock@step=2,point=backward", "stop@step=4,point=in_allreduce"]


def unscathed(out: Path, *arguments: str) -> tuple[dict[str, Any], int]:
    """Its result, and the number of processes that it left behind."""
    mark = secrets.token_hex(8)
    command = [sys.executable, "-m", "unscathed.harness", *arguments, f"--out={out}"]
    done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, "MARK": mark})
    if done.returncode:
        print(*arguments, done.stderr[-1500:], done.stdout, sep="\n", flush=True)
    environments = (process.info["environ"] or {} for process in psutil.process_iter(["environ"]))
    left = sum(environment.get("MARK") == mark for environment in environments)
    return json.loads((out / "result.json").read_text()), left


def outcome(met: bool) -> str:
    return "met" if met else "MISSED"


def rate() -> bool:
    with tempfile.TemporaryDirectory() as out:
        began = time.perf_counter()
        result, _ = unscathed(Path(out), "explore", "--mode=dp2", "--budget=120")
        seconds = time.perf_counter() - began
    plans = result["plans_tried"]
    met = result["verdict"] == "pass" and 60 * plans / seconds >= PLANS_A_MINUTE
    print(f"explore: {plans} plans in {seconds:.0f} s, {60 * plans / seconds:.0f} a minute", end="")
    print(f" (target {PLANS_A_MINUTE}): {outcome(met)}", flush=True)
    return met


def eviction_times(mode: str) -> list[float]:
    with tempfile.TemporaryDirectory() as out:
        faults = [f"--fault={fault}" for fault in HANGS]
        unscathed(Path(out), "run", "custom", f"--mode={mode}", *faults)
        files = Path(out).glob("target/*/events/*.jsonl")
        events = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    fired, lost = (sorted(e["t"] for e in events if e["event"] == n) for n in ("fired", "shrink"))
    return [end - start for start, end in zip(fired, lost, strict=True)]


def hangs() -> bool:
    longest = {mode: max(eviction_times(mode)) for mode in SOAKS}
    for mode, seconds in longest.items():
        print(f"{mode:<22} evicts within {seconds:.2f} s: {outcome(seconds <= EVICTION_S)}")
    return max(longest.values()) <= EVICTION_S


def soak_once(mode: str, seed: int) -> tuple[dict[str, Any], int]:
    with tempfile.TemporaryDirectory() as out:
        flags = [f"--mode={mode}", f"--seed={seed}", f"--steps={SOAKS[mode][1]}"]
        result, left = unscathed(Path(out), "run", "random", *flags)
    print(
        f"{mode:<22} seed {seed}: {result['verdict']}, {len(result['faults'])} faults", flush=True
    )
    return result, left


def soak() -> bool:
    modes = [mode for mode, (runs, _) in SOAKS.items() for _ in range(runs)]
    # Two at a time, so that each runs on a loaded machine.
    with ThreadPoolExecutor(2) as pool:
        runs = list(pool.map(soak_once, modes, range(len(modes))))
    survived = Counter[str]()
    for result, _ in runs:
        survived[result["mode"]] += len(result["faults"]) * (result["verdict"] == "pass")
    bad = sum(result["verdict"] != "pass" for result, _ in runs)
    left = sum(left for _, left in runs)
    met = survived.total() >= SOAK_FAULTS and not bad and not left
    print(f"soak: {survived.total()} faults survived, {dict(survived)}")
    print(f"  {bad} runs did not pass, {left} processes were left: {outcome(met)}")
    return met


def main() -> int:
    parts = {"rate": rate, "hangs": hangs, "soak": soak}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="by default all")
    met = [parts[name]() for name in parser.parse_args().parts or parts]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
