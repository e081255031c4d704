"""How quick `unscathed check` is, how much evidence it leaves, and what observing costs a job.

python benchmarks/check.py [PART...] [--rounds N] [--long-job SCRIPT] [--repeats N]

The parts are rate, long, fail-fast, evidence and overhead. `--repeats` checks each example that
many times instead. Exits with 1 if a target is missed.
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

import psutil

from unscathed.comparison import verify
from unscathed.core.record.search import Job, Replica
from unscathed.execution.guarding import Filter
from unscathed.harness.results.summary import summarize
from unscathed.harness.search.checking.probe_installer import installed_probe
from unscathed.harness.search.checking.subject import Scope, UnmodifiedJob
from unscathed.harness.search.loop import Search

RATE_TARGET, LONG_LIMIT, FAIL_FAST_LIMIT = 20, 15, 4
EVIDENCE_LIMIT, MEMORY_GROWTH_LIMIT, OVERHEAD_LIMIT = 50e6, 1.2, 0.10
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


# 48 square layers of the given width.
WIDE_JOB = """
import os, sys, torch
path, width = sys.argv[1] + "/last.pt", int(sys.argv[2])
torch.manual_seed(0)
model = torch.nn.ModuleList(torch.nn.Linear(width, width) for _ in range(48))
optimizer, first = torch.optim.SGD(model.parameters(), lr=0.01), 0
if os.path.exists(path):
    first, weights = torch.load(path, mmap=True)
    model.load_state_dict(weights)
for step in range(first, 6):
    optimizer.zero_grad()
    batch = torch.full([1, width], step + 1.0) / width
    sum(layer(batch).square().mean() for layer in model).backward()
    optimizer.step()
    if step % 2:
        torch.save((step + 1, model.state_dict()), path + "~")
        os.replace(path + "~", path)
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


def timed(command: list[str]) -> float:
    started = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - started


def against_one_run(scratch: Path, script: Path, limit: int, *flags: str) -> bool:
    command = [sys.executable, str(script), "--out"]
    alone = statistics.median(timed([*command, str(scratch / f"alone{n}")]) for n in range(3))
    seconds, result = check(scratch / "checked", [*command, "{out}"], *flags)
    # Both jobs have a bug to find. Accelerate goes on if it cannot read its generators.
    met = result["verdict"] == "fail" and seconds <= limit * alone
    print(
        f"{' '.join([script.name, *flags])}: {result['verdict']} after {result['plans_tried']} "
        f"plans in {seconds:.1f} s, and one run takes {alone:.1f} s\n"
        f"  {seconds / alone:.1f} times as long (limit {limit}): {outcome(met)}",
        flush=True,
    )
    return met


def fail_fast(scratch: Path) -> bool:
    sound, restore = (EXAMPLES / "plain_loop.py").read_text(), "    torch.set_rng_state("
    script = scratch / "forgetful.py"
    script.write_text(sound.replace(restore, f"    optimizer.state.clear()\n{restore}"))
    return against_one_run(scratch, script, FAIL_FAST_LIMIT, "--fail-fast")


def evidence(scratch: Path) -> bool:
    (script := scratch / "wide.py").write_text(WIDE_JOB)
    peaks, met = [], True
    for width in (204, 2048):
        flags = f"--out={(out := scratch / str(width))}", "--kinds=kill", "--plans=4"
        command = [BIN / "unscathed", "check", *flags, "--", sys.executable, script, "{out}"]
        harness = psutil.Popen([*command, str(width)], stdout=subprocess.DEVNULL)
        peaks.append(0)
        while harness.poll() is None:
            # Files that it has mapped are the kernel's cache, and not its own memory.
            memory = harness.memory_info()
            peaks[-1] = max(peaks[-1], memory.rss - memory.shared)
            time.sleep(0.02)
        size = sum(path.stat().st_size for path in out.rglob("*"))
        met &= not harness.returncode and size < EVIDENCE_LIMIT
        print(
            f"{48 * width * (width + 1) / 1e6:.0f}M parameters: exit code {harness.returncode}, "
            f"{size / 1e6:.1f} MB of evidence, {peaks[-1] / 1e6:.0f} MB of memory"
        )
    met &= peaks[1] < MEMORY_GROWTH_LIMIT * peaks[0]
    print(f"  under {EVIDENCE_LIMIT / 1e6:.0f} MB, in the same memory: {outcome(met)}", flush=True)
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
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--long-job", type=Path, default=EXAMPLES / "accelerate_loop.py")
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
        parts = {
            "rate": fault_rate,
            "long": lambda folder: against_one_run(folder, args.long_job, LONG_LIMIT),
            "fail-fast": fail_fast,
            "evidence": evidence,
            "overhead": lambda folder: overhead(folder, args.rounds),
        }
        met = [parts[part](Path(tempfile.mkdtemp(dir=scratch))) for part in args.parts or parts]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
