import pytest

from support.jobs import check_named
from support.presets import presets


@pytest.mark.parametrize("mode", presets("dp2"))
@pytest.mark.scheduled_only
def test_cells_equal_ordinary_data_parallelism(passes, mode):
    result = passes("no_failure", mode)
    assert result["contract"] == "exact"
    assert check_named(result, "fired")["message"].startswith(
        "0 faults struck; 0 shrinks and 0 heals"
    )
