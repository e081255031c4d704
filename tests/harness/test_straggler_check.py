from types import SimpleNamespace

import pytest

from support.timings import simulate, slowing, store
from unscathed.core import UsageError
from unscathed.faults import Fault
from unscathed.harness import Phase, run_scenario
from unscathed.harness.results.straggler_check import CHECK
from unscathed.harness.scenarios.planning import make_plan
from unscathed.modes import FTTestMode


def both(first, second):
    return lambda record: first(record) or second(record)


def more_work_for_cell_0(record):
    if record["cell"] == 0:
        record["tokens"] *= 2
        record["stages"]["forward"] *= 2


SLOW = slowing("backward", 2)


@pytest.mark.parametrize(
    ("target", "baseline", "steps", "verdict", "words"),
    [
        (SLOW, None, 30, "pass", "named cell 1 rank 0: backward"),
        (None, None, 30, "fail", "was not named"),
        (SLOW, None, 5, "inconclusive", "It takes 14 steps"),
        (slowing("backward", 2, cell=2), None, 30, "fail", "finding: cell 2 rank 0"),
        (both(SLOW, slowing("forward", 2)), None, 30, "fail", "finding: cell 1 rank 0: forward"),
        (both(SLOW, more_work_for_cell_0), None, 30, "fail", "(uneven work)"),
        (both(SLOW, more_work_for_cell_0), more_work_for_cell_0, 30, "pass", "named cell 1"),
    ],
)
def test_the_slowed_rank_and_no_other_must_be_named(
    tmp_path, target, baseline, steps, verdict, words
):
    for side, change in (("target", target), ("baseline", baseline)):
        store(tmp_path / side / "a/events", simulate(steps=range(steps), change=change))
    phase = Phase("a", steps=steps, faults=[Fault("slow", step=0, cell=1)])
    plan = make_plan("straggler", FTTestMode(dp=4), [phase])
    run = SimpleNamespace(folder=tmp_path, plan=plan, hole=None, shortfall=lambda: None)
    finding = CHECK(run)
    assert (finding.verdict, words in finding.message) == (verdict, True)


@pytest.mark.parametrize(("steps", "verdict"), [(20, "inconclusive"), (None, "fail")])
def test_a_mild_fault_may_be_missed_only_if_it_ends_early(tmp_path, steps, verdict):
    store(tmp_path / "target/a/events", simulate(steps=range(60)))
    fault = Fault("slow", step=0, cell=1, factor=1.3, steps=steps)
    plan = make_plan("straggler", FTTestMode(dp=4), [Phase("a", steps=60, faults=[fault])])
    run = SimpleNamespace(folder=tmp_path, plan=plan, hole=None, shortfall=lambda: None)
    assert CHECK(run).verdict == verdict


@pytest.mark.parametrize(
    ("mode", "options", "words"),
    [
        ("dp1", {}, "no replicas to compare"),
        ("dp2", {"steps": 5}, "needs --steps 14"),
        ("dp2", {"faults": ["kill@step=2"]}, "Give it 'slow' with the stage"),
    ],
)
def test_a_run_that_could_name_nobody_is_refused(mode, options, words):
    with pytest.raises(UsageError, match=words):
        run_scenario("straggler", mode, **options)
