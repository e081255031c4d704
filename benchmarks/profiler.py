"""What the profiler costs, beside Megatron's timers and nvidia-resiliency-ext where they run.

python benchmarks/profiler.py

Exits with 1 if a target is missed.
"""

import argparse
import contextlib
import functools
import importlib
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from unittest.mock import patch

import unscathed.trainer.rank  # noqa: F401 (one thread, and no warnings from Megatron)

# isort: split
import torch
from megatron.core.timers import Timers

from unscathed.profiler import Profiler
from unscathed.profiler.recording.clocks import RunQueue

STAGE_US, STEP_SHARE, STEP_S = 1.0, 0.001, 0.1
# Six micro-batches and an update.
STEP = [*["data", "forward", "backward"] * 6, "optimizer"]
Step = Callable[[int, list[str], Callable[[], object]], None]


def untimed(number: int, stages: list[str], work: Callable[[], object]) -> None:
    for _ in stages:
        work()


@contextlib.contextmanager
def ours(*, is_contended: bool) -> Iterator[Step]:
    def step(number: int, stages: list[str], work: Callable[[], object]) -> None:
        profiler.begin_step(number)
        for stage in stages:
            with profiler.stage(stage):
                work()

    # The check is still made, and paid for.
    check = RunQueue.is_contended
    decided = patch.object(RunQueue, "is_contended", lambda self: (check(self), is_contended)[1])
    with decided, tempfile.TemporaryDirectory() as folder:
        profiler = Profiler(folder)
        yield step
        profiler.close()
        assert not any(profiler.dropped.values())


@contextlib.contextmanager
def empty_with() -> Iterator[Step]:
    """The least that any timer written in Python could cost."""

    def step(number: int, stages: list[str], work: Callable[[], object]) -> None:
        for _ in stages:
            with nothing:
                work()

    nothing = contextlib.nullcontext()
    yield step


@contextlib.contextmanager
def megatron() -> Iterator[Step]:
    def step(number: int, stages: list[str], work: Callable[[], object]) -> None:
        for stage in stages:
            timers(stage, log_level=2).start()
            work()
            timers(stage).stop()

    timers = Timers(log_level=2, log_option="minmax")
    # On a GPU they wait for it at each start and stop, which is left out here.
    with patch.object(torch.cuda, "synchronize", lambda: None):
        yield step


@contextlib.contextmanager
def nvidia() -> Iterator[Step]:
    def step(number: int, stages: list[str], work: Callable[[], object]) -> None:
        for stage in stages:
            with detector.detection_section(stage, profile_cuda=False):
                work()

    detector = importlib.import_module("nvidia_resiliency_ext.straggler").Detector
    detector.initialize()
    yield step
    detector.shutdown()


def cost_us(open_timer: Callable[[], contextlib.AbstractContextManager[Step]], size: int) -> float:
    """Processor time of all threads for a step of so many empty stages, storing included."""

    def spent(step: Step, timer: contextlib.ExitStack) -> float:
        began = time.process_time()
        with timer:
            for number in range(400):
                step(number, stages, int)
        return (time.process_time() - began) * 1e6 / 400

    stages, costs = (STEP * size)[:size], []
    for _ in range(9):
        timer = contextlib.ExitStack()
        costs.append(spent(timer.enter_context(open_timer()), timer))
        costs[-1] -= spent(untimed, contextlib.ExitStack())
    return statistics.median(costs)


class Products:
    """One stage of a real step of 100 ms. It notes the processor time that it takes."""

    def __init__(self) -> None:
        self._matrix, self._product = torch.rand(256, 256), torch.empty(256, 256)
        self._count, self.seconds = 500, 0.0
        self()
        self._count = round(self._count * STEP_S / len(STEP) / self.seconds)

    def __call__(self) -> None:
        began = time.thread_time()
        for _ in range(self._count):
            torch.mm(self._matrix, self._matrix, out=self._product)
        self.seconds += time.thread_time() - began


def paired(step: Step, pairs: int) -> tuple[list[float], list[float]]:
    """For each pair of real steps, the time that timing adds, as a share of the step.

    The first list has the processor time between the products, and that of the thread that stores
    the records. It can be measured on a busy machine. The second has the whole step's wall time.
    """
    work, draw = Products(), random.Random(0)
    between, whole = [], []
    others_before = time.process_time() - time.thread_time()
    for number in range(pairs):
        wall, outside = {}, {}
        for side in draw.sample([step, untimed], 2):
            work.seconds, began, used = 0.0, time.perf_counter(), time.thread_time()
            side(number, STEP, work)
            outside[side] = time.thread_time() - used - work.seconds
            wall[side] = time.perf_counter() - began
        whole.append(wall[step] / wall[untimed] - 1)
        between.append((outside[step] - outside[untimed]) / STEP_S)
    others = (time.process_time() - time.thread_time() - others_before) / pairs / STEP_S
    return [share + others for share in between], whole


def with_interval(shares: list[float]) -> str:
    """The median, and its 95% interval."""
    ordered, middle, reach = sorted(shares), len(shares) // 2, round(0.98 * len(shares) ** 0.5)
    low, high = ordered[middle - reach], ordered[middle + reach]
    return f"{statistics.median(shares):+.3%} ({low:+.3%} to {high:+.3%})"


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=300, help="of real steps (default 300)")
    pairs, met = parser.parse_args().pairs, True
    timers = {
        "unscathed": functools.partial(ours, is_contended=False),
        "unscathed, when ranks outnumber cores": functools.partial(ours, is_contended=True),
        "an empty with statement": empty_with,
        "Megatron's timers": megatron,
        "nvidia-resiliency-ext": nvidia,
    }
    for name, timer in timers.items():
        try:
            step_us = cost_us(timer, len(STEP))
        except (ImportError, RuntimeError) as error:
            print(f"{name} does not run here: {error}")
            continue
        stage_us = (cost_us(timer, 219) - step_us) / (219 - len(STEP))
        with timer() as step:
            between, whole = paired(step, pairs)
        print(f"{name}: {stage_us:.2f} us a stage, {step_us:.0f} us a step of {len(STEP)}", end="")
        print(
            f"; between products {with_interval(between)}; whole {with_interval(whole)}", flush=True
        )
        if name == "unscathed":
            change = max(map(statistics.median, (between, whole)))
            met = stage_us < STAGE_US and max(step_us / 1e6 / STEP_S, change) < STEP_SHARE
    print(f"Targets of {STAGE_US:g} us and {STEP_SHARE:.1%}: {'met' if met else 'MISSED'}")
    return met


if __name__ == "__main__":
    sys.exit(not main())
