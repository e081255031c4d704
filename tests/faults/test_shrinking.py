from hypothesis import given
from hypothesis import strategies as st

from unscathed.faults import Fault
from unscathed.faults.planning.drawing import draw_soak
from unscathed.faults.planning.shrinking import shrink_plan, simpler_faults


def shrunk(faults, fails, has_time=lambda: True):
    return shrink_plan(tuple(faults), simpler_faults, fails, has_time)


def test_a_fault_becomes_plain_and_early():
    fault = Fault("stop", step=5, point="forward", rank=1, wake=True, delay=0.1)
    plan, is_minimal = shrunk([fault], lambda plan: any(f.step >= 2 for f in plan))
    assert (plan, is_minimal) == ((Fault("kill", step=2),), True)


def test_what_the_failure_needs_is_kept():
    pair = (Fault("hang", step=3), Fault("exit", step=4, point="heal_send", cell=0))
    plan, _ = shrunk(
        pair, lambda p: len(p) == 2 and (p[0].kind, p[1].point) == ("hang", "heal_send")
    )
    assert plan == (Fault("hang", step=0), Fault("kill", step=1, point="heal_send", cell=0))


def test_it_stops_when_the_time_is_up():
    plan = (Fault("exit", step=3),)
    assert shrunk(plan, lambda _: True, has_time=lambda: False) == (plan, False)


@given(st.integers(0, 1000), st.data())
def test_a_soak_shrinks_to_its_culprits_and_no_plan_runs_twice(seed, data):
    soak, tried = draw_soak(seed, 80, 2, 2, 2), []
    culprits = data.draw(st.sets(st.sampled_from(soak), min_size=1, max_size=2))
    plan, _ = shrunk(soak, lambda plan: tried.append(plan) or culprits <= set(plan))
    assert set(plan) == culprits
    assert len(set(tried)) == len(tried)
