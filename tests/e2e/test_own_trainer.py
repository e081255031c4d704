import runpy
import shutil
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples/own_trainer"


def run_ci(folder):
    return runpy.run_path(str(folder / "crash_test.py"))["run_ci"]("dp1")


@pytest.mark.scheduled_only
def test_the_example_recovers(runs):
    assert [fault.fired for fault in run_ci(EXAMPLE).faults] == [True, True]


def test_the_example_fails_if_it_forgets_its_generator(runs, tmp_path):
    train = shutil.copytree(EXAMPLE, tmp_path / "example") / "train.py"
    train.write_text(train.read_text().replace('torch.set_rng_state(saved["rng"])', "pass"))
    with pytest.raises(AssertionError, match="step 2, cell 0 rank 0, right after a resume\n  RNG"):
        run_ci(train.parent)
