"""What the profiler costs, beside Megatron's timers and nvidia-resiliency-ext where they run.

python benchmarks/profiler.py

Exits with 1 if a target is missed.
"""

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
PAIRS = 300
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


def paired(step: Step) -> tuple[float, float, float]:
    """The median change in the time of a real step of 100 ms, and its 95% interval."""

    def work() -> None:
        for _ in range(products):
            torch.mm(matrix, matrix, out=product)

    matrix, product, products = torch.rand(256, 256), torch.empty(256, 256), 500
    began = time.perf_counter()
    work()
    products = round(products * STEP_S / len(STEP) / (time.perf_counter() - began))
    changes, draw = [], random.Random(0)
    for number in range(PAIRS):
        seconds = {}
        for side in draw.sample([step, untimed], 2):
            began = time.perf_counter()
            side(number, STEP, work)
            seconds[side] = time.perf_counter() - began
        changes.append(seconds[step] / seconds[untimed] - 1)
    changes.sort()
    reach = round(0.98 * PAIRS**0.5)
    return statistics.median(changes), changes[PAIRS // 2 - reach], changes[PAIRS // 2 + reach]


def main() -> bool:
    met = True
    timers = {
        "unscathed": functools.partial(ours, is_contended=False),
        "unscathed, when ranks outnumber cores": functools.partial(ours, is_contended=True),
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
            change, low, high = paired(step)
        print(f"{name}: {stage_us:.2f} us a stage, {step_us:.0f} us a step of {len(STEP)}", end="")
        print(f"; paired {change:+.3%} ({low:+.3%} to {high:+.3%})", flush=True)
        if name == "unscathed":
            met = stage_us < STAGE_US and max(step_us / 1e6 / STEP_S, change) < STEP_SHARE
    print(f"Targets of {STAGE_US:g} us and {STEP_SHARE:.1%}: {'met' if met else 'MISSED'}")
    return met


if __name__ == "__main__":
    sys.exit(not main())
