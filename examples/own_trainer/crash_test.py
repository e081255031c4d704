"""Kills train.py in a backward pass and again in a save, and compares it with an unharmed run.

python crash_test.py run --mode dp1
"""

import sys
from pathlib import Path

import torch

from unscathed.faults import Fault
from unscathed.harness import Phase, create_comparison_app_and_run_ci
from unscathed.modes import FTTestMode

TRAIN = Path(__file__).with_name("train.py")


def build_args(mode: FTTestMode, phase: Phase, dump_dir: Path) -> list[str]:
    checkpoint = dump_dir / "checkpoint.pt"
    return [sys.executable, str(TRAIN), f"--checkpoint={checkpoint}", f"--until={phase.steps}"]


def compare_checkpoints(run_dir: Path, mode: FTTestMode) -> None:
    """A check of our own, on top of the standard ones."""
    baseline, target = (
        torch.load(run_dir / side / "train" / "checkpoint.pt") for side in ("baseline", "target")
    )
    torch.testing.assert_close(target["model"], baseline["model"], rtol=0, atol=0)


app, run_ci = create_comparison_app_and_run_ci(
    test_name="own_trainer",
    build_baseline_args=build_args,
    build_target_args=build_args,
    compare_fn=compare_checkpoints,
    phases=[
        Phase(
            "train",
            steps=8,
            save=True,
            faults=[Fault("kill", step=3, point="backward"), Fault("kill", step=5, point="save")],
        )
    ],
)

if __name__ == "__main__":
    app()
