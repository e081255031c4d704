"""How many faults `unscathed check` tries beside ckpt-chaos, and what observing costs a job.

python benchmarks/check.py [--rounds N] [--repeats N]

`--repeats` checks each example that many times instead. Exits with 1 if a target is missed.
"""

import argparse
import contextlib
import functools
import io
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

from unscathed.comparison import verify
from unscathed.core.record.search import Job, Replica
from unscathed.execution.guarding import Filter
from unscathed.harness.results.summary import summarize
from unscathed.harness.search.checking.probe_installer import installed_probe
from unscathed.harness.search.checking.subject import Scope, UnmodifiedJob
from unscathed.harness.search.loop import Search

RATE_TARGET, OVERHEAD_LIMIT = 3, 0.10
BIN = Path(sys.executable).parent
EXAMPLES = Path(__file__).resolve().parents[1] / "examples" / "check"
TORCHRUN = [str(BIN / "torchrun"), "--nproc-per-node=2", "--master-port={port}"]
JOBS = {
    "plain_loop.py": [sys.executable],
    "ddp.py": [*TORCHRUN, "--max-restarts=2"],
    "fsdp.py": TORCHRUN,
    "transformers_trainer.py": [sys.executable],
    "lightning_fit.py": [sys.executable],
}

# It times its own steps, but for the first few, in which its heap is still growing.
LARGE_JOB = """
import hashlib, os, statistics, sys, time, torch
torch.manual_seed(0)
layer = torch.nn.TransformerEncoderLayer(512, 8, 2048, batch_first=True)
model = torch.nn.TransformerEncoder(layer, 8)
optimizer, times = torch.optim.AdamW(model.parameters()), []
for step in range(16):
    began = time.perf_counter()
    optimizer.zero_grad()
    model(torch.randn(int(sys.argv[2]), 64, 512)).square().mean().backward()
    optimizer.step()
    times.append(time.perf_counter() - began)
weights = torch.nn.utils.parameters_to_vector(model.parameters()).detach().numpy()
print("RESULT", statistics.median(times[4:]), hashlib.sha1(weights).hexdigest(), weights.size)
"""


def check(out: Path, command: list[str], *flags: str) -> tuple[float, dict]:
    started = time.perf_counter()
    arguments = ["check", f"--out={out}", "--json", *flags, "--", *command]
    process = subprocess.run([BIN / "unscathed", *arguments], capture_output=True, text=True)
    return time.perf_counter() - started, json.loads(process.stdout)


def example(name: str) -> list[str]:
    return [*JOBS[name], str(EXAMPLES / name), "--out", "{out}"]


def outcome(met: bool) -> str:
    return "met" if met else "MISSED"


def fault_rate(scratch: Path) -> bool:
    seconds, result = check(scratch / "ours", example("plain_loop.py"))
    ours = 60 * result["plans_tried"] / seconds
    print(f"unscathed check  {result['plans_tried']} plans in {seconds:.0f} s, {ours:.1f} a minute")
    report, started = scratch / "theirs.xml", time.perf_counter()
    flags = [
        f"--work={scratch / 'theirs'}",
        f"--junit={report}",
        "--result-file={out}/checkpoint.pt",
    ]
    command = [BIN / "ckpt-chaos", "run", *flags, "--", *example("plain_loop.py")]
    said = subprocess.run(command, capture_output=True, text=True, cwd=scratch)
    seconds = time.perf_counter() - started
    points = len(list(ElementTree.parse(report).iter("testcase")))
    if points < 2:
        raise SystemExit(f"ckpt-chaos did not run:\n{said.stdout}{said.stderr}")
    theirs = 60 * points / seconds
    print(f"ckpt-chaos       {points} kill points in {seconds:.0f} s, {theirs:.1f} a minute")
    met = result["verdict"] == "pass" and ours >= RATE_TARGET * theirs
    print(f"  {ours / theirs:.1f} times as many (target {RATE_TARGET}): {outcome(met)}", flush=True)
    return met


def overhead(scratch: Path, rounds: int) -> bool:
    script = scratch / "large.py"
    script.write_text(LARGE_JOB)

    def report(text: str) -> tuple[float, str, int]:
        [(seconds, digest, size)] = re.findall(r"RESULT (\S+) (\S+) (\S+)", text)
        return float(seconds), digest, int(size)

    def alone(batch: int) -> tuple[float, str, int]:
        return report(subprocess.check_output([sys.executable, script, "", str(batch)], text=True))

    batch = 4
    for _ in range(2):
        batch = max(round(batch / alone(batch)[0]), 1)
    plain, observed = [], []
    for number in range(rounds):
        plain.append(alone(batch))
        # The job never saves, so the check ends after its two baselines.
        check(out := scratch / f"large{number}", [sys.executable, str(script), "{out}", str(batch)])
        observed += [report(log.read_text()) for log in out.glob("baseline/*/logs/replica-*")]
        plain.append(alone(batch))
    step, slower = (statistics.median(run[0] for run in runs) for runs in (plain, observed))
    is_unchanged = len({run[1] for run in plain + observed}) == 1
    met = is_unchanged and slower / step - 1 < OVERHEAD_LIMIT
    print(
        f"{plain[0][2] / 1e6:.0f}M parameters: a step takes {step:.3f} s alone and {slower:.3f} s "
        f"observed, {slower / step - 1:+.1%} (limit {OVERHEAD_LIMIT:.0%}); the weights are "
        f"{'equal' if is_unchanged else 'NOT equal'}: {outcome(met)}",
        flush=True,
    )
    return met


def repeatability(scratch: Path, name: str, repeats: int) -> bool:
    """The first check is whole. The others fork every start from the libraries that it imported."""
    job, passed = Job(replicas=(Replica(command=tuple(example(name))),), folder=str(scratch)), 0
    with installed_probe(Filter()) as installer:
        for number in range(repeats):
            (out := scratch / f"{name}{number}").mkdir()
            scope = Scope(max_plans=8, cold_restarts=not number)
            with contextlib.redirect_stderr(io.StringIO()):
                Search(UnmodifiedJob(installer, job, out, scope)).run()
            if (result := verify(out)).verdict == "pass":
                passed += 1
            else:
                print(summarize(result, out))
    print(f"{name:<24} passed {passed} of {repeats}", flush=True)
    return passed == repeats


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--repeats", type=int, default=0)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        if args.repeats:
            # Two at a time, so that each runs on a loaded machine.
            with ProcessPoolExecutor(2) as pool:
                repeat = functools.partial(repeatability, scratch, repeats=args.repeats)
                return 0 if all(list(pool.map(repeat, JOBS))) else 1
        met = [fault_rate(scratch), overhead(scratch, args.rounds)]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
