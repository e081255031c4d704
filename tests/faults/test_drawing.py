import itertools

from hypothesis import given
from hypothesis import strategies as st

from unscathed.core.faults.kinds import SEARCHED_KINDS
from unscathed.core.faults.points import AFTER_COMMIT
from unscathed.faults.planning.drawing import FAULT_FREE_TAIL, draw_faults, draw_soak


def test_drawn_crashes_follow_from_the_seed_and_leave_time_to_heal():
    faults = draw_faults(7, 40, 2, 2, 2)
    assert faults == draw_faults(7, 40, 2, 2, 2) != draw_faults(8, 40, 2, 2, 2)
    assert {fault.engine is None for fault in faults} == {True, False}
    assert min(b.step - a.step for a, b in itertools.pairwise(faults)) >= 3


def test_a_soak_follows_from_the_seed_and_has_every_kind():
    faults = draw_soak(7, 900, 2, 2, 2)
    assert faults == draw_soak(7, 900, 2, 2, 2) != draw_soak(8, 900, 2, 2, 2)
    assert {fault.kind for fault in faults} == {kind.name for kind in SEARCHED_KINDS}
    assert {"heal_send", "heal_receive", "connect", "generate"} <= {f.point for f in faults}
    assert any(fault.delay for fault in faults)
    assert any(fault.wake for fault in faults)


def test_a_soak_leaves_out_the_step_that_the_loss_of_all_cells_may_abort():
    pairs = itertools.pairwise(draw_soak(8, 2000, 2, 1, 0))
    gaps = [b.step - a.step for a, b in pairs if a.kind == "kill_all" and a.point in AFTER_COMMIT]
    assert min(gaps) == 2


@given(
    st.integers(), st.integers(6, 60), st.integers(1, 8), st.integers(1, 4), st.sampled_from([0, 2])
)
def test_a_soak_fits_its_mode_and_ends_without_faults(seed, steps, cells, ranks, engines):
    faults = draw_soak(seed, steps, cells, ranks, engines)
    assert len({fault.placed(cells, ranks, engines) for fault in faults}) == len(faults) > 0
    assert max(fault.step for fault in faults) < steps - FAULT_FREE_TAIL
    assert all(fault.step % 2 for fault in faults if fault.point == "save")
