import itertools
import signal
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from unscathed.core import UsageError
from unscathed.faults import POINTS, Fault
from unscathed.faults.drawing import draw_faults


def test_defaults_are_rank_0_of_the_last_cell_before_the_all_reduce():
    assert str(Fault.parse("kill@step=2")) == (
        "kill@step=2,point=before_allreduce,cell=-1,rank=0,attempt=0"
    )
    assert Fault.parse("stop_cell@step=1").point == "step_end"


def test_case_spaces_and_a_trailing_comma_do_not_matter():
    assert Fault.parse(" Exit @ Step = 3, POINT=Forward, ") == Fault(
        "exit", step=3, point="forward"
    )


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        ("kil@step=1", "Did you mean 'kill'?"),
        ("kill", "has no step"),
        ("kill@stp=1", "Did you mean 'step'?"),
        ("kill@step=1,point=before_all_reduce", "Did you mean 'before_allreduce'?"),
        ("kill@step=1,step=2", "gives step twice"),
        ("kill@step=1,point", "gives point no value"),
        ("kill@step=two", "needs a whole number"),
        ("kill@step=-1", "has step=-1"),
        ("stop_cell@step=1,point=forward", "acts on a whole cell at the end of its step"),
    ],
)
def test_a_wrong_spec_names_its_mistake(spec, reason):
    with pytest.raises(UsageError) as refusal:
        Fault.parse(spec)
    assert reason in str(refusal.value)


def test_a_fault_must_fit_the_layout():
    assert Fault("kill", step=0, cell=-1, rank=1).placed(3, 2).cell == 2
    for cell in (3, -4):
        with pytest.raises(UsageError, match="the mode has 3 cells"):
            Fault("kill", step=0, cell=cell).placed(3, 2)
    with pytest.raises(UsageError, match="a cell has 2 ranks"):
        Fault("kill", step=0, rank=2).placed(3, 2)


counts = st.integers(0, 10**6)


@given(
    st.builds(
        Fault,
        st.sampled_from(["kill", "exit", "segfault"]),
        step=counts,
        point=st.sampled_from([point for point in POINTS if point != "generate"]),
        cell=st.integers(-9, 9),
        rank=counts,
        attempt=counts,
    )
)
def test_a_fault_reads_back_from_its_text(fault):
    assert Fault.parse(str(fault)) == fault


@pytest.mark.parametrize(
    ("kind", "code"), [("kill", -signal.SIGKILL), ("exit", 1), ("segfault", -signal.SIGSEGV)]
)
def test_a_strike_ends_the_process_with_no_clean_up(kind, code):
    script = (
        "import atexit; atexit.register(print, 'cleaned up')\n"
        f"from unscathed.faults.strike import STRIKES; STRIKES[{kind!r}]()"
    )
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (process.returncode, process.stdout, process.stderr) == (code, "", "")


def test_a_fault_strikes_an_engine_or_the_sender():
    def placed(spec):
        return Fault.parse(f"kill@step=1,{spec}").placed(3, 1, engines=2)

    assert (
        placed("point=generate")
        == placed("engine=1")
        == Fault.parse(str(placed("engine=1"))).placed(3, 1, 2)
    )
    assert (placed("point=weight_sync").engine, placed("point=weight_sync").cell) == (None, 2)
    with pytest.raises(UsageError, match="has 2 rollout engines"):
        placed("engine=2")
    with pytest.raises(UsageError, match="generate or weight_sync"):
        placed("engine=0,point=forward")


def test_drawn_faults_follow_from_the_seed_and_leave_time_to_heal():
    faults = draw_faults(7, 40, 2, 2, 2)
    assert faults == draw_faults(7, 40, 2, 2, 2) != draw_faults(8, 40, 2, 2, 2)
    assert {fault.engine is None for fault in faults} == {True, False}
    assert min(b.step - a.step for a, b in itertools.pairwise(faults)) >= 3
