"""The collector and the checks on a simulated job of 4,096 ranks, and on a tenth of it.

python benchmarks/scale.py [--cells N] [--steps N]

The job's events go through the collector's sockets into a record, which `verify` then judges. Each
is measured in a process of its own, with the usual limit of 1,024 open files to begin with. It
writes about 1 GiB under TMPDIR. Exits with 1 if a target is missed.
"""

import argparse
import contextlib
import hashlib
import json
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from unscathed.comparison import verify
from unscathed.core import wire
from unscathed.core.record.base import SIDES, Side
from unscathed.core.record.plan import PLAN_FILE, RunPlan
from unscathed.execution.recording.collector import Collector
from unscathed.faults import Fault
from unscathed.harness import Heal, Phase, Shrink
from unscathed.harness.scenarios.planning import make_plan
from unscathed.modes import FTTestMode

SECONDS_LIMIT, MEMORY_LIMIT_MIB, GROWTH_LIMIT = 60, 1024, 12
RANKS_PER_CELL, USUAL_OPEN_FILES = 8, 1024
SPAWN = multiprocessing.get_context("spawn")


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mib: float


def mode_of(cells: int) -> FTTestMode:
    return FTTestMode(dp=cells, tp=RANKS_PER_CELL)


def plan_of(cells: int, steps: int) -> RunPlan:
    """The last cell is lost halfway, and heals for the next step."""
    at = steps // 2
    faults = [Fault("exit", step=at), Fault("start_cell", step=at)]
    phase = Phase("train", steps=steps, faults=faults, expect=[Shrink(step=at), Heal(step=at + 1)])
    parts: Any = ("weights", "optimizer", "lr", "scheduler", "rng", "gradients")
    plan = make_plan("scale", mode_of(cells), [phase], parts=parts, lost_cells_return=True)
    # A job of this size keeps digests, and no full tensors.
    return plan.model_copy(
        update={"phases": (plan.phases[0].model_copy(update={"dump_limit": 0}),)}
    )


def digest_of(*labels: object) -> str:
    return hashlib.md5(repr(labels).encode()).hexdigest()


def tensor(part: str, name: str, dtype: str, shape: list[int], *labels: object) -> wire.Message:
    digest = digest_of(part, name, *labels)
    return {"part": part, "name": name, "dtype": dtype, "shape": shape, "digest": digest}


class Job:
    """A supervisor and its ranks, each with a connection on which it speaks as the probe does."""

    def __init__(self, endpoint: str, cells: int) -> None:
        self._endpoint, self._cells = endpoint, cells
        self._supervisor = self._connect(-1)
        self._ranks: dict[int, list[wire.Channel]] = {}
        for cell in range(cells):
            self._start(cell)

    def train(self, steps: int, struck_step: int | None) -> None:
        self._tell("resumed", step=0, pid=1)
        for step in range(steps):
            if step == struck_step:
                self._lose_and_heal(step, self._cells - 1)
            else:
                self._attempt(step, 0, "commit")
        self._attempt(steps, 0, "finish")

    def _lose_and_heal(self, step: int, cell: int) -> None:
        self._ranks[cell][0].ask({"op": "fire", "index": 0})
        self._attempt(step, 0, "abort")
        for channel in self._ranks.pop(cell):
            channel.close()
        self._tell("shrink", step=step, cell=cell, reason="rank 0 exited")
        self._attempt(step, 1, "commit")
        self._supervisor.ask({"op": "fire", "index": 1})
        self._tell("restart", step=step + 1, cell=cell)
        self._start(cell)
        self._tell("heal", step=step + 1, cell=cell, donor=0)

    def _attempt(self, step: int, attempt: int, outcome: str) -> None:
        """All ranks send at once, as they do at the end of a real step."""
        members = sorted(self._ranks)
        shards = [self._shard(step, rank, outcome) for rank in range(RANKS_PER_CELL)]
        for position, cell in enumerate(members):
            share = range(0) if outcome == "finish" else range(position, self._cells, len(members))
            inputs = [
                tensor("inputs", "tokens", "int64", [2, 4096], step, index)
                | {"scope": "micro_batch", "micro_batch": index}
                for index in share
            ]
            for rank, channel in enumerate(self._ranks[cell]):
                rng = tensor("rng", "cpu", "uint8", [5056], step, cell, rank) | {"scope": "rank"}
                event = {
                    "event": "evidence",
                    "step": step,
                    "attempt": attempt,
                    "cell": cell,
                    "rank": rank,
                    "shard": f"tp{rank}",
                    "entries": [*shards[rank], rng, *inputs],
                    "samples": [f"{step}/{index}/{row}" for index in share for row in range(2)],
                    "metrics": [["loss", repr(10 / (step + 1))]] if share else [],
                }
                channel.send({"op": "event", "event": event})
        for cell in members:
            for channel in self._ranks[cell]:
                assert "error" not in (reply := channel.receive()[0]), reply
        self._tell(outcome, step=step, attempt=attempt, cells=[] if outcome == "abort" else members)

    def _shard(self, step: int, rank: int, outcome: str) -> list[wire.Message]:
        names = [("weights", "w"), ("optimizer", "w/exp_avg"), ("optimizer", "w/exp_avg_sq")]
        names += [] if outcome == "finish" else [("gradients", "w")]
        return [
            *(tensor(part, name, "float32", [1024, 1024], step, rank) for part, name in names),
            {"part": "lr", "name": "group0", "value": repr(0.1 / (step + 1))},
            {"part": "scheduler", "name": "num_steps", "value": repr(step)},
        ]

    def _start(self, cell: int) -> None:
        self._ranks[cell] = [self._connect(cell) for _ in range(RANKS_PER_CELL)]

    def _connect(self, cell: int) -> wire.Channel:
        channel = wire.connect(self._endpoint)
        channel.ask({"op": "hello", "pid": 1})
        channel.ask({"op": "identify", "cell": cell, "engine": None})
        return channel

    def _tell(self, event: str, **fields: object) -> None:
        reply, _ = self._supervisor.ask({"op": "event", "event": {"event": event, **fields}})
        assert "error" not in reply, reply


def limit_open_files(limit: int | None) -> None:
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit or hard, hard))


def feed(endpoint: str, cells: int, steps: int, side: Side) -> None:
    limit_open_files(None)
    Job(endpoint, cells).train(steps, steps // 2 if side == "target" else None)


def collect(folder: Path) -> None:
    plan = RunPlan.load(folder / PLAN_FILE)
    [phase] = plan.phases
    for side in SIDES:
        (own := folder / side / phase.name).joinpath("events").mkdir(parents=True)
        collector = Collector(own, mode_of(plan.cells), phase, lambda event: None, "127.0.0.1")
        with contextlib.closing(collector):
            collector.note("begin", side=side, phase=phase.name)
            collector.note_launch()
            arguments = (str(collector.endpoint), plan.cells, phase.end_step, side)
            (job := SPAWN.Process(target=feed, args=arguments)).start()
            job.join()
            assert job.exitcode == 0
        collector.note("end", outcome="finished", message="the job exited with code 0")


def plant(folder: Path, step: int) -> tuple[int, int]:
    """Change one digest of one rank in the middle of the target, and return its cell and rank."""
    paths = sorted(folder.glob("target/train/events/process-*"))
    path = paths[len(paths) // 2]
    events = [json.loads(line) for line in path.read_text().splitlines()]
    event = next(e for e in events if e["event"] == "evidence" and e["step"] == step)
    event["entries"][1]["digest"] = digest_of("wrong")
    path.write_text("".join(json.dumps(event, separators=(",", ":")) + "\n" for event in events))
    return event["cell"], event["rank"]


def timed(work: Callable[[Path], Any], folder: Path) -> tuple[Cost, Any]:
    limit_open_files(USUAL_OPEN_FILES)
    wall, cpu = time.perf_counter(), time.process_time()
    result = work(folder)
    peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return Cost(time.perf_counter() - wall, time.process_time() - cpu, peak_mib), result


def measure(label: str, work: Callable[[Path], Any], folder: Path) -> tuple[Cost, Any]:
    with ProcessPoolExecutor(1, SPAWN) as process:
        cost, result = process.submit(timed, work, folder).result()
    figures = f"{cost.wall_s:6.1f} s, {cost.cpu_s:6.1f} s of CPU, {cost.peak_mib:5.0f} MiB"
    print(f"  {label:<22}{figures}", flush=True)
    return cost, result


def run(cells: int, steps: int) -> dict[str, Cost]:
    print(f"{cells * RANKS_PER_CELL:,} ranks, {steps} steps", flush=True)
    costs = {}
    with tempfile.TemporaryDirectory() as scratch:
        plan_of(cells, steps).store((folder := Path(scratch)) / PLAN_FILE)
        costs["collector"], _ = measure("collector", collect, folder)
        costs["checks"], result = measure("checks", verify, folder)
        assert result.verdict == "pass", result.checks
        place = plant(folder, step := steps * 3 // 4)
        costs["checks of a failure"], result = measure("checks of a failure", verify, folder)
        at = result.first_divergence
        assert result.verdict == "fail", result.checks
        assert (at.step, (at.cell, at.rank), at.name) == (step, place, "w/exp_avg"), at
        print(f"  named: step {at.step}, cell {at.cell} rank {at.rank}, {at.part} {at.name}")
    return costs


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=512, help=f"of {RANKS_PER_CELL} ranks")
    parser.add_argument("--steps", type=int, default=100)
    args = parser.parse_args()
    if args.cells < 30 or args.steps < 8:
        parser.error("use --cells 30 or more, and --steps 8 or more")
    tenth, whole = run(args.cells // 10, args.steps), run(args.cells, args.steps)
    misses = []
    for name, cost in whole.items():
        growth = cost.cpu_s / tenth[name].cpu_s
        print(f"{name}: {growth:.1f} times the CPU time of a tenth")
        if growth > GROWTH_LIMIT:
            misses.append(f"{name}: over {GROWTH_LIMIT} times")
        if cost.peak_mib > MEMORY_LIMIT_MIB:
            misses.append(f"{name}: over {MEMORY_LIMIT_MIB} MiB")
        # The collector works while the job trains, so only the checks keep a user waiting.
        if name != "collector" and cost.wall_s > SECONDS_LIMIT:
            misses.append(f"{name}: over {SECONDS_LIMIT} s")
    print("\n".join(f"Missed: {miss}" for miss in misses) or "Every target is met.")
    return bool(misses)


if __name__ == "__main__":
    sys.exit(main())
