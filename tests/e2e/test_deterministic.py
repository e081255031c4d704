import pytest

from support.jobs import check_named
from support.presets import presets


@pytest.mark.parametrize("mode", presets("dp2"))
@pytest.mark.scheduled_only
def test_a_stopped_cell_heals_before_and_after_a_resume(passes, mode):
    result = passes("deterministic", mode)
    assert result["contract"] == "exact"
    assert check_named(result, "fired")["message"].startswith(
        "4 faults struck; 2 shrinks and 2 heals"
    )
