import pytest

from support.jobs import events
from support.presets import presets


def flags(*faults):
    return [f"--fault={fault}" for fault in faults]


def story(tmp_path, *kinds):
    happened = events(tmp_path / "run/target/phase_a")
    return [(e["event"], e["step"], e.get("cell")) for e in happened if e["event"] in kinds]


@pytest.mark.parametrize("mode", presets())
def test_the_first_cell_is_lost_in_the_all_reduce(passes, tmp_path, mode):
    rank = 0 if mode == "dp2" else 1
    fault = f"segfault@step=1,point=in_allreduce,cell=0,rank={rank}"
    (result,) = passes("custom", mode, "--steps=3", *flags(fault))["faults"]
    assert result["fired"]
    assert None not in (result["stall_s"], result["heal_s"])
    assert story(tmp_path, "shrink", "heal") == [("shrink", 1, 0), ("heal", 2, 0)]


@pytest.mark.scheduled_only
def test_a_kill_at_every_point_of_a_step(passes, tmp_path):
    points = ["step_start", "forward", "backward", "before_allreduce", "in_allreduce"]
    points += ["before_commit", "after_commit", "optimizer_step", "step_end", "save"]
    faults = [f"kill@step={2 * n},point={point},rank={n % 2}" for n, point in enumerate(points)]
    # The supervisor begins each step too, and must not be taken for the first rank.
    faults[0] += ",cell=0"
    passes("custom", "dp2_pp2", "--steps=19", *flags(*faults))
    assert len(story(tmp_path, "heal")) == len(points)


@pytest.mark.scheduled_only
def test_a_second_fault_inside_a_recovery(passes, tmp_path):
    faults = flags(
        "kill@step=0,cell=2",
        "kill@step=0,cell=1,attempt=1,point=connect",
        "exit@step=1,cell=1,point=heal_receive",
        "exit@step=3,cell=1",
        "kill@step=4,cell=0,point=heal_send",
    )
    assert all(fault["fired"] for fault in passes("custom", "dp3", *faults)["faults"])
    assert story(tmp_path, "resumed") == [("resumed", 0, None)]


@pytest.mark.scheduled_only
def test_with_no_survivor_it_rolls_back_to_its_checkpoint(passes, tmp_path):
    faults = flags("stop_cell@step=0", "kill@step=3,cell=0", "start_cell@step=4")
    passes("custom", "dp2", *faults)
    assert story(tmp_path, "resumed", "heal") == [
        ("resumed", 0, None),
        ("resumed", 2, None),
        ("heal", 5, 1),
    ]
