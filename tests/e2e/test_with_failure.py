import pytest

from support.checks import in_ci
from support.jobs import check_named
from support.presets import presets


@pytest.mark.parametrize("mode", presets("dp2_cp2_pp2"))
def test_a_crashed_cell_heals(passes, mode):
    result = passes("with_failure", mode)
    assert result["contract"] == "exact"
    assert check_named(result, "fired")["message"].startswith(
        "2 faults struck; 1 shrink and 1 heal"
    )


@pytest.mark.parametrize("mode", in_ci(1, ["dp2_pp2", "dp2_cp2_pp2", "dp2_cp2_tp2_ep2"]))
def test_it_heals_in_bf16(passes, mode):
    assert passes("with_failure", mode, "--precision=bf16", "--steps=4")["contract"] == "exact"


@pytest.mark.scheduled_only
def test_it_heals_with_more_cells_than_micro_batches_on_the_users_text(passes, tmp_path):
    (tmp_path / "my text.txt").write_text("Five samples are fewer than one batch. " * 7)
    result = passes("with_failure", "dp7", "--steps=4", "--data", tmp_path / "my text.txt")
    assert "each of 48 samples" in check_named(result, "samples")["message"]


def test_the_stock_sum_is_within_tolerance_and_not_exact(passes, unscathed, tmp_path):
    assert passes("with_failure", "dp4_cp2", "--reduction=float")["contract"] == "tolerance"
    plan = tmp_path / "run/plan.json"
    plan.write_text(plan.read_text().replace('"tolerance"', '"exact"'))
    process = unscathed("verify", plan.parent)
    assert (process.returncode, "\n  gradients  " in process.stdout) == (1, True)


@pytest.mark.scheduled_only
@pytest.mark.parametrize("mode", ["dp3_tp2_pp2", "dp2_tp2_pp2_cp2_ep2_etp2"])
def test_it_heals_in_modes_that_are_no_preset(passes, mode):
    assert passes("with_failure", mode, "--steps=4")["contract"] == "exact"
