"""The sizes of the scenario `resize`, on simulated records."""

import pytest

from support.records import attempt, check, checkpoint, evidence, membership
from unscathed.core import UsageError
from unscathed.harness import Phase
from unscathed.harness.scenarios.builtin import SCENARIOS
from unscathed.harness.scenarios.planning import make_plan
from unscathed.modes import FTTestMode

TWO, THREE = [0, 1], [0, 1, 2]
START = [{"event": "fired", "index": 0}, membership("restart", 2, cell=2)]
JOIN = [*START, membership("heal", 2, cell=2, donor=0)]


def phases(first, grown, last, join):
    def steps(numbers, cells):
        return [event for step in numbers for event in attempt(step, cells)]

    saving = [checkpoint("saving", 4), checkpoint("saved", 4)]
    growing = [*steps([0, 1], first), *join, *steps([2, 3], grown), *saving]
    return {
        "phase_a": [checkpoint("resumed", 0), *growing, *attempt(4, grown, 0, "finish")],
        "phase_b": [checkpoint("resumed", 4), *steps([4, 5], last), *attempt(6, last, 0, "finish")],
    }


def resized(run, first=TWO, grown=THREE, last=TWO, join=JOIN):
    mode = FTTestMode(dp=3, pp=2)
    run.plan = make_plan("resize", mode, SCENARIOS["resize"].phases, lost_cells_return=True)
    sides = {
        "baseline": phases(THREE, THREE, THREE, []),
        "target": phases(first, grown, last, join),
    }
    for (side, phase), events in run.events.items():
        events[3:-1] = sides[side][phase]
    return run


def test_the_sizes_are_given(run):
    result = resized(run).judge()
    assert result.verdict == "pass"
    assert check(result, "fired").message.endswith("on 2 cells, then 3 cells, then 2 cells")


@pytest.mark.parametrize(
    ("changes", "name", "verdict", "message"),
    [
        ({"grown": TWO, "join": []}, "fired", "inconclusive", "never struck"),
        ({"grown": TWO, "join": START}, "fired", "fail", "expected heal of cell 2 at step 2"),
        ({"grown": TWO}, "commits", "fail", "but its members were 0, 1 and 2"),
        ({"first": THREE}, "commits", "fail", "step 0 has a commit on cells 0, 1 and 2"),
        ({"last": THREE}, "fired", "fail", "step 4 had cells 0, 1 and 2, not 0 and 1"),
    ],
)
def test_other_sizes_do_not_pass(run, expect, changes, name, verdict, message):
    expect(resized(run, **changes).judge(), name, verdict, message)


def test_a_rollback_does_not_excuse_another_size(run, expect):
    resized(run, last=THREE)
    run.target[3:3] = [checkpoint("resumed", 4), *attempt(4, TWO, 1)]
    expect(run.judge(), "fired", "fail", "step 4 had cells 0, 1 and 2, not 0 and 1")


def test_a_cell_may_not_work_before_it_joins(run, expect):
    resized(run, join=[evidence(1, 0, 2, 0, THREE), *JOIN])
    expect(run.judge(), "fired", "fail", "cell 2 took part in step 1, though it had not joined")


@pytest.mark.parametrize(("spares", "message"), [(2, "leaves no cell"), (-1, "Use 0 or more")])
def test_a_phase_needs_a_cell_to_begin_with(spares, message):
    with pytest.raises(UsageError, match=message):
        make_plan("demo", FTTestMode(dp=2), [Phase("train", steps=2, spare_cells=spares)])
