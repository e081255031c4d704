"""How long a kill stalls training, how long each preset takes, and whether it passes every time.

python benchmarks/recovery.py [--repeats N] [--busy] [--no-kills] [MODE ...]
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from unscathed.modes import PRESETS

STALL_STEPS, STALL_SLACK_S, RUN_LIMIT_S = 3, 0.25, 40
# The start of a step is the worst moment: survivors finish a doomed attempt, and then redo it.
KILLS = [
    "kill@step=4,point=step_start",
    "kill@step=8,point=before_allreduce",
    "kill@step=12,point=in_allreduce",
]


def run(scenario: str, mode: str, *flags: str) -> tuple[float, dict[str, Any]]:
    """The whole command's time, imports included, and its result."""
    command = [sys.executable, "-m", "unscathed.harness", "run", scenario, f"--mode={mode}"]
    with tempfile.TemporaryDirectory() as out:
        started = time.perf_counter()
        process = subprocess.run([*command, f"--out={out}", *flags], capture_output=True, text=True)
        seconds = time.perf_counter() - started
        if process.returncode:
            print(process.stderr + process.stdout)
        return seconds, json.loads(Path(out, "result.json").read_text())


def spin(parent: int) -> None:
    while os.getppid() == parent:
        pass


@contextlib.contextmanager
def cores_busy() -> Iterator[None]:
    cores = len(os.sched_getaffinity(0))
    spinners = [multiprocessing.Process(target=spin, args=[os.getpid()]) for _ in range(cores)]
    for spinner in spinners:
        spinner.start()
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()


def outcome(met: bool) -> str:
    return "met" if met else "MISSED"


def time_preset(mode: str, repeats: int, busy: bool) -> bool:
    runs = [run("with_failure", mode) for _ in range(repeats)]
    seconds = [seconds for seconds, _ in runs]
    passed = sum(result["verdict"] == "pass" for _, result in runs)
    in_time = busy or max(seconds) <= RUN_LIMIT_S
    print(
        f"{mode:<16} with_failure passed {passed} of {repeats}; median "
        f"{statistics.median(seconds):.1f} s, longest {max(seconds):.1f} s"
        + (" with every core busy" if busy else f" (limit {RUN_LIMIT_S} s: {outcome(in_time)})"),
        flush=True,
    )
    return passed == repeats and in_time


def time_kills(mode: str) -> bool:
    _, result = run("custom", mode, "--steps=15", *(f"--fault={kill}" for kill in KILLS))
    if result["verdict"] != "pass":
        return False
    step = result["step_s"]
    stall, heal = (max(fault[key] for fault in result["faults"]) for key in ("stall_s", "heal_s"))
    limit = STALL_STEPS * step + STALL_SLACK_S
    print(
        f"{mode:<16} step {step:.2f} s; worst of {len(KILLS)} kills stalls {stall:.2f} s, "
        f"{stall / step:.1f} steps (limit {limit:.2f} s: {outcome(stall <= limit)}); "
        f"slowest heal {heal:.2f} s",
        flush=True,
    )
    return bool(stall <= limit)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "modes", nargs="*", default=[m for m in PRESETS if "rollout" not in m and "node" not in m]
    )
    parser.add_argument("--repeats", type=int, default=1, help="runs of with_failure in a row")
    parser.add_argument("--busy", action="store_true", help="spin on every core meanwhile")
    parser.add_argument("--no-kills", action="store_true", help="leave out the stall")
    args = parser.parse_args()
    with cores_busy() if args.busy else contextlib.nullcontext():
        met = [time_preset(mode, args.repeats, args.busy) for mode in args.modes]
        met += [time_kills(mode) for mode in args.modes if not args.no_kills]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
