"""The time and the memory that the rollout scenarios take, once the model is downloaded.

python benchmarks/rollouts.py
"""

import subprocess
import sys
import tempfile
import time

import psutil

from unscathed.execution import prepare
from unscathed.modes import resolve_mode

MEMORY_LIMIT_GIB = 12
RUNS = [
    ("with_failure", "real_rollout_dense", 180),
    ("convergence", "real_rollout_dense", 300),
    ("convergence", "dp2_cp2_real_rollout", 300),
]


def measure(scenario: str, mode: str, limit_s: int) -> bool:
    prepare(resolve_mode(mode))
    command = [sys.executable, "-m", "unscathed.harness", "run", scenario, f"--mode={mode}"]
    with tempfile.TemporaryDirectory() as out, tempfile.TemporaryFile("w+") as report:
        # The machine's, since forked processes share pages and cannot be added up.
        free = least = psutil.virtual_memory().available
        started = time.perf_counter()
        with subprocess.Popen([*command, f"--out={out}"], stdout=report, stderr=report) as process:
            while process.poll() is None:
                least = min(least, psutil.virtual_memory().available)
                time.sleep(0.1)
        seconds, gib = time.perf_counter() - started, (free - least) / 2**30
        report.seek(0)
        print("".join(line for line in report if process.returncode or "converged" in line), end="")
    met = not process.returncode and seconds <= limit_s and gib <= MEMORY_LIMIT_GIB
    print(
        f"{scenario} in {mode}: {seconds:.0f} s (limit {limit_s}), {gib:.1f} GiB "
        f"(limit {MEMORY_LIMIT_GIB}): {'met' if met else 'MISSED'}",
        flush=True,
    )
    return met


if __name__ == "__main__":
    outcomes = [measure(*run) for run in RUNS]
    sys.exit(0 if all(outcomes) else 1)
