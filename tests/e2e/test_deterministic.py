import pytest

from support.presets import presets


@pytest.mark.parametrize("mode", presets("dp2"))
def test_a_stopped_cell_heals_before_and_after_a_resume(passes, mode):
    result = passes("deterministic", mode)
    assert result["contract"] == "exact"
    assert result["checks"][1]["message"].startswith("4 faults struck; 2 shrinks and 2 heals")
