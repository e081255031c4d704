"""What each kind of fault must show, and what it excuses."""

import pytest

from support.records import PHASES, SyntheticRun, attempt, check, checkpoint, membership
from unscathed.faults import Fault
from unscathed.harness import Phase

FIRED = {"event": "fired", "index": 0}
EFFECT = {"event": "effect", "index": 0, "what": "w[3] became NaN"}
BOTH = [0, 1]
LOSS = [membership("shrink", 3), *attempt(3, [0])]


def judged(tmp_path, spec, *story, outcome="finished"):
    """`story` follows the commit of step 1."""
    phases = [
        PHASES[0],
        Phase("phase_b", steps=3, resume=True, faults=map(Fault.parse, spec.split())),
    ]
    run = SyntheticRun(tmp_path, phases)
    end = {"event": "end", "outcome": outcome, "message": "it ended"}
    run.target[3:] = [checkpoint("resumed", 1), *attempt(1, BOTH), *story, end]
    return run.judge()


def calm(first=2, cells=BOTH, number=0):
    steps = [e for s in range(first, 4) for e in attempt(s, cells, number * (s == first))]
    return [*steps, *attempt(4, cells, outcome="finish")]


@pytest.mark.parametrize(
    "kind", ["slow", "disk_full", "bitflip", "hang", "kill_all", "kill_supervisor", "node_loss"]
)
def test_a_fault_with_no_effect_proves_nothing(tmp_path, kind):
    fired = check(judged(tmp_path, f"{kind}@step=2", FIRED, *calm()), "fired")
    assert (fired.verdict, "took effect" in fired.message) == ("inconclusive", True)


def test_a_full_disk_that_was_met_and_survived_passes(tmp_path):
    result = judged(tmp_path, "disk_full@step=2", FIRED, EFFECT, *calm())
    assert (result.verdict, result.faults[0].effect) == ("pass", EFFECT["what"])


def test_a_corruption_that_no_check_saw_is_no_pass(tmp_path):
    state = check(judged(tmp_path, "nan@step=2", FIRED, EFFECT, *calm()), "state")
    assert (state.verdict, "no state that was compared" in state.message) == ("inconclusive", True)


@pytest.mark.parametrize(
    ("spec", "verdict"),
    [
        ("slow@step=2,factor=2", "fail"),
        ("slow@step=2,factor=50", "pass"),
        ("slow@step=1,factor=50,steps=1", "fail"),
        ("collective_error@step=2", "fail"),
    ],
)
def test_a_fault_that_was_survived_excuses_no_later_eviction(tmp_path, spec, verdict):
    story = [FIRED, EFFECT, *attempt(2, BOTH, outcome="abort"), *attempt(2, BOTH, 1), *LOSS]
    story += calm(4, [0])
    assert check(judged(tmp_path, spec, *story), "fired").verdict == verdict


def test_the_loss_of_all_cells_accounts_for_each(tmp_path):
    losses = [membership("shrink", 2, cell) for cell in BOTH]
    story = [FIRED, *losses, checkpoint("resumed", 1), *calm(1, number=1)]
    result = judged(tmp_path, "kill_all@step=2", *story)
    assert result.verdict == "pass"
    assert 0 < result.goodput < 1


@pytest.mark.parametrize(("on_the_node", "verdict"), [([0, 1], "pass"), ([1], "fail")])
def test_a_nodes_loss_accounts_only_for_the_cells_that_were_on_it(tmp_path, on_the_node, verdict):
    losses = [membership("shrink", 2, cell) for cell in BOTH]
    story = [{**FIRED, "cells": on_the_node}, *losses, checkpoint("resumed", 1), *calm(1, number=1)]
    assert check(judged(tmp_path, "node_loss@step=2", *story), "fired").verdict == verdict


def test_a_cell_that_outlives_its_node_shows_that_the_node_was_not_lost(tmp_path):
    story = [{**FIRED, "cells": BOTH}, membership("shrink", 2), *calm(2, [0])]
    fired = check(judged(tmp_path, "node_loss@step=2", *story), "fired")
    assert (fired.verdict, "node_loss of cell 0" in fired.message) == ("inconclusive", True)


def test_the_state_that_a_job_crashed_on_is_named(tmp_path):
    last_try = attempt(2, BOTH, outcome="abort")
    last_try[3]["state"]["weights", "w", None][3] = float("nan")
    at = judged(
        tmp_path, "nan@step=1", FIRED, EFFECT, *last_try, outcome="crashed"
    ).first_divergence
    assert (at.step, at.cell, at.rank, at.part, at.name) == (2, 1, 1, "weights", "w")


def test_a_joiner_is_not_blamed_for_the_state_before_its_heal(tmp_path):
    last_try = attempt(2, BOTH, outcome="abort")
    last_try[3]["state"]["weights", "w", None][3] = 0
    story = [FIRED, membership("shrink", 2), membership("restart", 2), *last_try]
    result = judged(tmp_path, "kill@step=2", *story, outcome="crashed")
    assert (result.verdict, result.first_divergence) == ("fail", None)


@pytest.mark.parametrize("cell", BOTH)
def test_a_weight_that_changed_inside_a_step_is_blamed_for_the_gradients(tmp_path, cell):
    spoilt, after = attempt(2, BOTH), calm(3)
    for report in spoilt[:-1]:
        report["state"]["gradients", "w", None][0] += 1
    after[2 * cell + 1]["state"]["weights", "w", None][3] += 1
    at = judged(tmp_path, "bitflip@step=2", FIRED, EFFECT, *spoilt, *after).first_divergence
    assert (at.step, at.cell, at.rank, at.part, at.name) == (2, cell, 1, "weights", "w")


@pytest.mark.parametrize("first", ["preempt@step=1", "torn_write@step=2"])
def test_a_later_fault_s_restart_proves_nothing_about_an_earlier_one(tmp_path, first):
    restart = [{"event": "fired", "index": 1}, {"event": "launch"}, checkpoint("resumed", 1)]
    again = [*attempt(1, BOTH, 1), *calm(2, number=1)]
    spec = f"{first} kill_supervisor@step=3"
    fired = check(judged(tmp_path, spec, FIRED, *attempt(2, BOTH), *restart, *again), "fired")
    assert (fired.verdict, first.partition("@")[0] in fired.message) == ("inconclusive", True)


def test_a_start_of_a_cell_that_was_never_lost_proves_nothing(tmp_path):
    story = [FIRED, *attempt(2, BOTH), {"event": "fired", "index": 1}, *calm(3)]
    fired = check(judged(tmp_path, "collective_error@step=2 start_cell@step=2", *story), "fired")
    assert (fired.verdict, "start_cell" in fired.message) == ("inconclusive", True)
