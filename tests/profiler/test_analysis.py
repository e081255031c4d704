"""The traps of finding a straggler, on simulated timings. Others test those of measuring."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.timings import USUAL, named, simulate, slowing
from unscathed.profiler import analyse


def with_lengths(lengths_of, slow=lambda record: None):
    def change(record):
        lengths = lengths_of(record)
        record["tokens"], record["squares"] = sum(lengths), sum(n * n for n in lengths)
        cost = 0.1 + 0.5 * record["tokens"] / 4096 + 0.4 * record["squares"] / 4096**2
        for stage in ("forward", "backward"):
            record["stages"][stage] *= cost
        slow(record)

    return change


@pytest.mark.parametrize(
    ("stage", "factor", "cause", "lost"),
    [("backward", 1.2, "compute", 0.1), ("data", 11, "data loading", 0.16)],
)
def test_it_names_the_rank_the_stage_and_the_cost(stage, factor, cause, lost):
    (one,) = analyse(simulate(change=slowing(stage, factor))).stragglers
    assert (one.cell, one.rank, one.stage, one.cause) == (1, 0, stage, cause)
    assert one.slowdown == pytest.approx(factor, rel=0.03)
    assert one.lost_share == pytest.approx(lost, abs=0.015)


def test_the_culprit_waits_least():
    analysis = analyse(simulate(change=slowing("backward", 2), noise=0))
    assert [rank.seconds["waiting"] for rank in analysis.ranks] == [0.06, 0, 0.06, 0.06]
    assert [rank.seconds["communication"] for rank in analysis.ranks] == [0.005] * 4


def test_a_last_stage_that_is_twice_as_slow_everywhere_is_healthy():
    analysis = analyse(simulate(ranks=4, change=slowing("forward", 2, cell=None, rank=3)))
    assert (analysis.verdict, analysis.notes) == ("pass", ())


def test_equal_tokens_in_longer_sequences_are_uneven_work_and_not_slow_compute():
    change = with_lengths(lambda record: [4096] if record["cell"] == 2 else [512] * 8)
    assert named(analyse(simulate(change=change))) == {(2, 0, "backward", "uneven work")}


@pytest.mark.parametrize("cells", [2, 4])
def test_a_slow_rank_shows_through_work_that_varies_more_than_it_is_slow(cells):
    draw = random.Random(1)

    def lengths(record):
        return [draw.randint(100, 4000) for _ in range(draw.randint(1, 4))]

    healthy = analyse(simulate(cells, change=with_lengths(lengths)))
    assert healthy.verdict == "pass"
    assert "goes to uneven work, but not always on one rank" in healthy.notes[0]
    slowed = analyse(simulate(cells, change=with_lengths(lengths, slowing("forward", 1.3))))
    assert named(slowed) == {(1, 0, "forward", "compute")}


@pytest.mark.parametrize("cell", range(4))
def test_cells_may_have_different_numbers_of_micro_batches(cell):
    def lengths(record):
        return [4096] * (2 if record["cell"] < 2 else 1)

    assert analyse(simulate(change=with_lengths(lengths))).verdict == "pass"
    slowed = analyse(simulate(change=with_lengths(lengths, slowing("backward", 2, cell))))
    assert named(slowed) == {(cell, 0, "backward", "compute")}
    assert slowed.stragglers[0].slowdown == pytest.approx(2, rel=0.05)


def collecting(cell_at):
    return lambda r: r["stages"].update(gc=0.08 if r["cell"] == cell_at(r["step"]) else 0)


def test_collections_that_move_from_rank_to_rank_blame_nobody():
    analysis = analyse(simulate(steps=range(200), change=collecting(lambda step: step % 5)))
    assert analysis.verdict == "pass"
    assert "goes to garbage collection, but not always on one rank" in analysis.notes[0]


def test_collections_that_recur_on_one_rank_blame_it():
    change = collecting(lambda step: 3 if step % 10 == 0 else None)
    analysis = analyse(simulate(steps=range(200), change=change))
    assert named(analysis) == {(3, 0, "gc", "garbage collection")}


def test_a_few_slow_steps_are_not_enough():
    change = slowing("backward", 5, when=lambda step: step in (7, 8, 9, 21, 30))
    assert analyse(simulate(steps=range(200), change=change)).verdict == "pass"
    in_a_short_run = analyse(simulate(change=change))
    assert in_a_short_run.verdict == "inconclusive"
    assert "Cell 1 rank 0 paused 5 times in backward" in in_a_short_run.too_thin


@pytest.mark.parametrize(("cells", "slow"), [(3, 2), (8, 5)])
def test_a_slow_majority_does_not_become_the_norm(cells, slow):
    def change(record):
        record["stages"]["backward"] *= 3 if record["cell"] < slow else 1

    found = named(analyse(simulate(cells, change=change)))
    assert found == {(cell, 0, "backward", "compute") for cell in range(slow)}


def test_evaluations_at_the_start_are_not_the_past_that_training_is_held_against():
    def change(record):
        if record["step"] < 12:
            record["stages"] = {"forward": 0.01}

    assert analyse(simulate(steps=range(80), change=change)).verdict == "pass"


def test_everyone_may_slow_down_outside_the_stages():
    def change(record):
        record["stages"]["other"] = 0.3 if record["step"] >= 30 else 0.01

    found = named(analyse(simulate(steps=range(60), change=change)))
    assert found == {(None, None, "other", "everyone slower")}


def test_a_slowdown_late_in_a_long_run_is_found_and_dated():
    change = slowing("forward", 1.5, when=lambda step: 900 <= step < 930)
    (one,) = analyse(simulate(2, steps=range(1000), change=change)).stragglers
    assert (one.cell, one.first_step, one.last_step) == (1, 900, 929)


@pytest.mark.parametrize(
    ("factor", "slow", "steps", "verdict"),
    [
        (1.3, range(30, 60), 100, "pass"),
        (2, range(30, 60), 100, "fail"),
        (1.3, range(70, 100), 100, "inconclusive"),
        (1.3, range(85), 100, "fail"),
        (1.3, range(100, 700), 2000, "fail"),
    ],
    ids=["a spell", "severe", "not over", "most of the run", "over a minute"],
)
def test_a_mild_and_brief_spell_names_nobody(factor, slow, steps, verdict):
    change = slowing("backward", factor, when=slow.__contains__)
    analysis = analyse(simulate(2, steps=range(steps), change=change))
    assert analysis.verdict == verdict
    assert ("cell 1 rank 0: backward" in "".join(analysis.notes)) == (verdict == "pass")


@pytest.mark.parametrize(
    ("stages", "factor", "slow", "verdict"),
    [
        (USUAL, 1.6, range(30, 60), "pass"),
        (USUAL, 3, range(30, 60), "fail"),
        (USUAL, 1.6, range(100), "fail"),
        (["forward", "backward"], 1.6, range(30, 60), "fail"),
    ],
    ids=["a spell", "severe", "throughout", "only the passes"],
)
def test_nor_does_a_core_that_is_shared_for_a_few_seconds(stages, factor, slow, verdict):
    def change(record):
        for stage in stages:
            slowing(stage, factor, when=slow.__contains__)(record)

    assert analyse(simulate(2, steps=range(100), change=change)).verdict == verdict


def test_with_two_ranks_the_suspect_is_no_part_of_its_own_reference():
    (one,) = analyse(simulate(2, change=slowing("backward", 1.5), noise=0)).stragglers
    assert (one.cell, one.slowdown) == (1, 1.5)


def test_clocks_that_are_hours_apart_change_nothing():
    records = simulate(change=slowing("backward", 1.5))
    skewed = [{**r, "start": r["start"] + 7200 * r["cell"]} for r in records]
    assert analyse(skewed) == analyse(records)
    assert analyse(skewed).stragglers


def test_when_all_slow_down_together_their_own_history_shows_it():
    change = slowing("backward", 1.8, cell=None, when=lambda step: step >= 30)
    (one,) = analyse(simulate(steps=range(60), change=change)).stragglers
    assert (one.cell, one.rank, one.stage, one.cause) == (None, None, "backward", "everyone slower")
    assert (one.slowdown, one.first_step) == (pytest.approx(1.8, rel=0.03), 30)


def test_a_batch_that_grows_is_not_everyone_slower():
    change = with_lengths(lambda record: [4096] * (1 + record["step"] // 30))
    assert analyse(simulate(steps=range(90), change=change)).verdict == "pass"


def after_a_heal(change=None):
    """Cell 1 is lost at step 30 and is back at 50. Meanwhile cell 0 does the work of both."""
    alone = simulate([0], steps=range(30, 50), change=slowing("backward", 2, cell=0))
    healed = simulate(2, steps=range(50, 80), change=change)
    for record in healed:
        record["life"] += " again" * record["cell"]
    return simulate(2, steps=range(30)) + alone + healed


def test_a_shrink_and_a_healed_ranks_warm_up_raise_no_alarm():
    warming_up = slowing("forward", 20, when=lambda step: step < 52)
    assert analyse(after_a_heal(warming_up)).verdict == "pass"


def test_evidence_does_not_carry_over_a_change_of_members():
    records = after_a_heal(slowing("forward", 2, when=lambda step: step < 59))
    for record in records:
        slowing("forward", 2, when=lambda step: 23 <= step < 30)(record)
    assert not analyse(records).stragglers
    (one,) = analyse(after_a_heal(slowing("forward", 2))).stragglers
    assert (one.first_step, one.last_step) == (52, 79)


def test_a_job_that_starts_over_replaces_the_steps_that_it_repeats():
    earlier = simulate(steps=range(100), change=slowing("forward", 2, when=lambda s: s >= 20))
    later = [{**r, "start": r["start"] + 500} for r in simulate(steps=range(20, 50), life="b")]
    analysis = analyse(later + earlier)
    assert (analysis.verdict, analysis.steps) == ("pass", 50)
    assert "320 records of steps that were done again" in analysis.notes[0]


def test_dropped_records_are_told_of_and_hide_no_straggler():
    records = simulate(change=slowing("backward", 1.5))
    records = [r for r in records if r["cell"] != 2 or r["step"] % 4 != 1]
    records[-1]["dropped"] = {"steps": 10, "marks": 0, "errors": 0}
    analysis = analyse(records)
    assert named(analysis) == {(1, 0, "backward", "compute")}
    assert analysis.notes == ("The profiler dropped 10 steps and 0 timeline marks.",)


def starved(record):
    record["stages"]["queued"] = 0.2 if record["cell"] == 1 else 0.001


def outside_the_stages(record):
    record["stages"]["other"] = 0.05 if record["cell"] == 1 else 0.01


@pytest.mark.parametrize(
    ("records", "reason"),
    [
        ([], "no timings"),
        (simulate(change=starved), "Cell 1 rank 0 loses 6"),
        (simulate(change=lambda record: record["stages"].pop("backward")), "No backward pass"),
        (simulate(noise=0.6), "so noisy"),
        (simulate(steps=range(13), change=slowing("backward", 3)), "takes 14 steps in a row"),
        (simulate(1, ranks=2), "For cell 0 rank 0 and cell 0 rank 1, no other rank"),
        ([{**record, "groups": {}} for record in simulate()], "No communication was timed"),
        (simulate(change=outside_the_stages), "Cell 1 rank 0 spends 5.00x as long outside"),
        (
            simulate(steps=range(14))
            + simulate(steps=range(14, 44, 3), life="b")
            + simulate(steps=range(50, 60), life="c"),
            "most steps are not among those",
        ),
    ],
    ids=[
        "nothing",
        "starved",
        "no backward",
        "noise",
        "short",
        "no peer",
        "no communication",
        "untimed code",
        "members change",
    ],
)
def test_thin_evidence_is_never_a_pass(records, reason):
    analysis = analyse(records)
    assert analysis.verdict == "inconclusive"
    assert reason in analysis.too_thin


@settings(max_examples=25)
@given(st.integers(2, 12), st.floats(0, 0.2), st.integers())
def test_noise_names_nobody_and_does_not_hide_a_doubling(cells, noise, seed):
    assert not analyse(simulate(cells, noise=noise, seed=seed)).stragglers
    slowed = analyse(simulate(cells, noise=noise, seed=seed, change=slowing("backward", 2)))
    assert named(slowed) == {(1, 0, "backward", "compute")}


def test_a_machine_that_others_fill_does_not_make_a_slow_stage_too_cheap_to_name():
    def change(record):
        slowing("optimizer", 1.5)(record)
        record["stages"]["queued"] = 0.6

    assert named(analyse(simulate(change=change))) == {(1, 0, "optimizer", "compute")}
