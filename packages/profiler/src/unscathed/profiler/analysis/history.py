"""All ranks against their own past, which alone shows it when they slow down together."""

from collections.abc import Iterator, Mapping

import numpy as np

from unscathed.profiler.analysis.memberships import Stretch
from unscathed.profiler.analysis.statistics import MUCH_SLOWER, quantile, strongest_run
from unscathed.profiler.analysis.table import Floats
from unscathed.profiler.findings import Straggler
from unscathed.profiler.stages import BACKWARD, WORTH_RECALLING_S

HISTORY_STEPS = 16


def everyone_slower(stretch: Stretch, expected: Mapping[str, Floats]) -> Iterator[Straggler]:
    # A step with no backward pass is an evaluation.
    is_training = (stretch.stages.get(BACKWARD, stretch.seconds) > 0).any(axis=0)
    for stage in expected:
        steps = np.flatnonzero(is_training & (stretch.stages[stage] > 0).any(axis=0))
        if len(steps) < 2 * HISTORY_STEPS:
            continue
        seconds, step_s = stretch.of(stage)[:, steps], stretch.step_s[steps]
        for_its_work = seconds / expected[stage][:, steps]
        pace = for_its_work / quantile(for_its_work[:, :HISTORY_STEPS], 0.5, axis=1)
        # Of the quicker ranks, since all must be slow.
        ratios = np.nan_to_num(quantile(pace, 0.25, axis=0)[0], nan=1)
        if slow := _slow_steps(ratios, step_s):
            slowdown = float(np.nanmedian(pace[:, slow]))
            lost = float(np.nanmedian(((seconds - seconds / pace) / step_s)[:, slow]))
            within = slice(steps[slow.start], steps[slow.stop - 1] + 1)
            yield from stretch.finding(None, stage, slowdown, "everyone slower", lost, within)


def _slow_steps(ratios: Floats, step_s: Floats) -> slice | None:
    run = strongest_run(np.where(ratios > MUCH_SLOWER, 1.0, -2.0))
    slow = slice(int(run.start), int(run.stop))
    if not slow.start or slow.stop - slow.start < HISTORY_STEPS:
        return None
    is_over = np.median(ratios[-HISTORY_STEPS // 2 :]) <= MUCH_SLOWER
    if is_over and step_s[slow].sum() < WORTH_RECALLING_S:
        return None
    # They must also have left the range in which they had been moving.
    has_left = np.quantile(ratios[slow], 0.25) > np.quantile(ratios[: slow.start], 0.9)
    return slow if has_left else None
