import numpy as np
import pytest

from support.records import SyntheticRun, check

WEIGHT = ("weights", "w", None)
GRADIENT = ("gradients", "w", None)


def flip_a_bit(report, key=WEIGHT):
    report["state"][key].view(np.uint32)[5] ^= 1


def test_a_run_that_recovers_correctly_passes_every_check(run):
    result = run.judge()
    assert result.verdict == "pass"
    assert result.first_divergence is None
    assert [c.name for c in result.checks if c.verdict != "pass"] == ["engines"]


def test_one_flipped_bit_is_located(run, expect):
    flip_a_bit(run.report(step=3, cell=1, rank=1))
    result = run.judge()
    expect(result, "state", "fail", "differs in 1 of 8 elements")
    at = result.first_divergence
    assert (at.step, at.cell, at.rank, at.part, at.name) == (3, 1, 1, "weights", "w")
    assert at.context == "right after its heal from cell 0"
    assert "[5] is" in at.description
    assert {"optimizer", "lr", "samples"} <= set(at.equal)


def test_a_bit_that_flips_in_the_last_update_is_seen(run, expect):
    for cell in (0, 1):
        flip_a_bit(run.report(step=4, cell=cell, rank=0))
    result = run.judge()
    expect(result, "state", "fail", "step 4")
    assert check(result, "replicas").verdict == "pass"


def test_a_bit_is_seen_at_a_step_with_no_dump(run, expect):
    flip_a_bit(report := run.report(step=3, cell=0, rank=0))
    report["dump"] = None
    expect(run.judge(), "state", "fail", "has other bits")


def test_the_earliest_step_is_named_and_within_it_the_cause(run):
    flip_a_bit(run.report(step=3, cell=0, rank=0))
    flip_a_bit(run.report(step=1, cell=0, rank=0), GRADIENT)
    run.report(step=1, cell=1, rank=1)["state"]["lr", "group0", None] = "0.25"
    at = run.judge().first_divergence
    assert (at.step, at.cell, at.rank, at.part) == (1, 1, 1, "lr")
    assert (at.description, at.context) == ("is 0.25, not 0.05", "right after a resume")


def test_a_skipped_batch_is_the_cause_of_other_gradients(run):
    for report in run.find("evidence", step=3):
        flip_a_bit(report, GRADIENT)
        report["samples"] = [f"s4.{report['cell']}"]
    at = run.judge().first_divergence
    assert (at.step, at.part, at.name) == (3, "inputs", "samples")
    assert at.description == "are s4.0, not s3.0"
    assert not {"inputs", "samples"} & set(at.equal)


def test_zeroed_moments_are_named_as_such(run, expect):
    state = run.report(step=3, cell=1, rank=0)["state"]
    for name in ("w/exp_avg", "w/exp_avg_sq"):
        state["optimizer", name, None][:] = 0
    expect(run.judge(), "state", "fail", "optimizer w/exp_avg is all zeros; 1 more like it")


def test_a_tensor_that_one_side_lacks_fails(run, expect):
    del run.report(step=3, cell=1, rank=0)["state"]["optimizer", "w/exp_avg", None]
    expect(run.judge(), "state", "fail", "w/exp_avg is absent")


def test_an_extra_tensor_fails(run, expect):
    run.report(step=3, cell=1, rank=0)["state"]["other", "ema", None] = np.ones(2, np.float32)
    expect(run.judge(), "state", "fail", "ema should not be there")


def test_the_same_bytes_in_another_shape_fail(run, expect):
    state = run.report(step=3, cell=1, rank=0)["state"]
    state[WEIGHT] = state[WEIGHT].reshape(2, 4)
    expect(run.judge(), "state", "fail", "is float32[2, 4], not float32[8]")


def test_an_aborted_attempt_does_not_count(run):
    flip_a_bit(run.find("evidence", step=2, attempt=0)[0], GRADIENT)
    assert run.judge().verdict == "pass"


def test_a_micro_batch_is_paired_by_its_index_on_whichever_cell_ran_it(run, expect):
    flip_a_bit(run.report(step=2, cell=0, rank=0), ("inputs", "tokens", 1))
    expect(run.judge(), "state", "fail", "cell 0 rank 0: inputs micro_batch.1/tokens")


def test_a_micro_batch_that_nobody_recorded_is_missing_evidence(run, expect):
    del run.report(step=2, cell=0, rank=0)["state"]["inputs", "tokens", 1]
    expect(run.judge(), "state", "inconclusive", "no rank at pp0 recorded micro-batch 1")


@pytest.mark.parametrize(("own_stream", "verdict"), [(True, "pass"), (False, "fail")])
def test_state_of_a_rank_is_paired_by_rank(run, own_stream, verdict):
    for side in ("baseline", "target"):
        for report in run.everywhere("evidence", side):
            stream = report["cell"] if own_stream or side == "baseline" else 0
            report["state"]["rng", "torch", "rank"] = f"stream {stream}"
    assert run.judge().verdict == verdict


@pytest.mark.parametrize("side", ["baseline", "target"])
def test_a_member_that_left_no_record_is_never_a_pass(run, expect, side):
    run.drop([run.report(step=3, cell=1, rank=1, side=side)])
    result = run.judge()
    for name in ("state", "replicas", "samples", "metrics"):
        expect(result, name, "inconclusive", "cell 1 rank 1 is a member, but left no record")


def test_two_ranks_that_claim_one_shard_leave_the_other_unproven(run, expect):
    twin = run.report(step=4, cell=1, rank=0)
    run.report(step=4, cell=1, rank=1).update(shard=twin["shard"], state=twin["state"])
    expect(run.judge(), "state", "inconclusive", "no rank of cell 1 recorded shard pp1")


def test_a_required_part_that_neither_side_records_is_not_a_pass(tmp_path, expect):
    run = SyntheticRun(tmp_path, parts=["weights", "scheduler"])
    expect(run.judge(), "state", "inconclusive", "recorded no scheduler")


def test_replicas_that_disagree_fail_even_where_state_does_not_apply(tmp_path, expect):
    run = SyntheticRun(tmp_path, contract="lossy")
    flip_a_bit(run.report(step=3, cell=1, rank=0))
    result = run.judge()
    expect(result, "replicas", "fail", "the target's cells disagree at step 3, cell 1 rank 0")
    assert check(result, "state").verdict == "skipped"
    assert result.first_divergence.step == 3


def test_a_baseline_whose_replicas_disagree_proves_nothing(run, expect):
    flip_a_bit(run.report(step=3, cell=1, rank=0, side="baseline"))
    result = run.judge()
    expect(result, "replicas", "inconclusive", "the baseline's cells disagree")
    assert result.verdict == "inconclusive"


class TestTolerance:
    @pytest.fixture
    def run(self, tmp_path):
        rules = [("(weights|metrics)/.*", "rel_l2 <= 1e-3 or max_abs > 1e30")]
        return SyntheticRun(tmp_path, contract="tolerance", rules=rules)

    def scale(self, run, factor, key=WEIGHT, cells=(0, 1)):
        for cell in cells:
            run.report(step=3, cell=cell, rank=0)["state"][key] *= np.float32(factor)

    def test_a_small_difference_passes(self, run):
        self.scale(run, 1.0001)
        run.report(step=3, cell=0, rank=0)["metrics"] = [["loss", "2.0001"]]
        assert run.judge().verdict == "pass"

    def test_a_large_one_fails_and_names_the_rule(self, run, expect):
        self.scale(run, 1.01)
        expect(run.judge(), "state", "fail", "rel_l2 0.01 against the rule 'rel_l2 <= 1e-3")

    def test_a_large_difference_in_a_metric_fails(self, run, expect):
        run.report(step=3, cell=0, rank=0)["metrics"] = [["loss", "2.1"]]
        expect(run.judge(), "metrics", "fail", "loss is 2.1, not 2.0")

    def test_no_rule_excuses_a_nan(self, run, expect):
        self.scale(run, np.nan)
        expect(run.judge(), "state", "fail", "is nan")

    def test_a_tensor_with_no_rule_must_be_exact(self, run, expect):
        self.scale(run, 1.0001, GRADIENT)
        expect(run.judge(), "state", "fail", "gradients w differs")

    def test_replicas_must_still_be_exact(self, run, expect):
        self.scale(run, 1.0001, cells=[1])
        expect(run.judge(), "replicas", "fail", "cells disagree")

    def test_it_needs_full_tensors(self, run, expect):
        self.scale(run, 1.0001)
        run.report(step=3, cell=0, rank=0)["dump"] = None
        expect(run.judge(), "state", "inconclusive", "needs full tensors")
