import pytest
from hypothesis import given
from hypothesis import strategies as st

from unscathed.core import UsageError
from unscathed.faults import POINTS, Fault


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
        ("kill@step=1,step=2", "gives step twice"),
        ("kill@step=1,point", "gives point no value"),
        ("kill@step=two", "needs a whole number"),
        ("kill@step=-1", "has step=-1"),
        ("stop_cell@step=1,point=forward", "acts on a whole cell at the end of its step"),
        ("torn_write@step=1,point=forward", "cannot strike at forward. Use save."),
        ("collective_error@step=1,point=save", "Use in_allreduce, connect"),
        ("disk_full@step=1,attempt=1", "Drop attempt"),
        ("nan@step=1,engine=0", "cannot strike an engine"),
        ("kill@step=1,factor=2", "takes no factor"),
        ("kill@step=1,stage=forward", "only 'slow' takes"),
        ("hang@step=1,delay=0", "takes no delay"),
        ("kill@step=1,delay=soon", "seconds or 'random'"),
        ("kill@step=1,delay=1e999", "0 to 3600 seconds"),
        ("stop@step=1,wake=maybe", "true or false"),
        ("slow@stage=bakward", "Did you mean 'backward'?"),
        ("slow@factor=0.5", "a factor above 1"),
        ("slow@factor=nan", "a number such as 1.5"),
        ("slow@steps=0", "lasts for no step"),
        ("kill@step=1,op=renam", "Did you mean 'rename'?"),
        ("kill@step=1,point=forward,nth=0", "needs point=save"),
        ("torn_write@step=1,op=rename", "takes no op=rename. Use write or append"),
        ("torn_write@step=1,point=evaluation", "Use save."),
        ("kill@step=1,size=10", "takes no size"),
        ("kill@step=1,path=%ff", "not UTF-8"),
    ],
)
def test_a_wrong_spec_names_its_mistake(spec, reason):
    with pytest.raises(UsageError) as refusal:
        Fault.parse(spec)
    assert reason in str(refusal.value)


def test_a_fault_must_fit_the_layout():
    assert Fault("kill", step=0, cell=-1, rank=1).placed(3, 2).cell == 2
    for cell in (3, -4):
        with pytest.raises(UsageError, match="the job has 3 cells"):
            Fault("kill", step=0, cell=cell).placed(3, 2)
    with pytest.raises(UsageError, match="a cell has 2 ranks"):
        Fault("kill", step=0, rank=2).placed(3, 2)
    with pytest.raises(UsageError, match="a heal takes two"):
        Fault("kill", step=0, point="heal_send").placed(1, 2)


@pytest.mark.parametrize(
    ("spec", "whole"),
    [
        (
            "slow@stage=optimizer,cell=1,factor=1.5",
            "step=0,point=after_commit,cell=1,{},factor=1.5",
        ),
        ("torn_write@step=1", "step=1,point=save,cell=-1,{}"),
        ("collective_error@step=1", "step=1,point=in_allreduce,cell=-1,{}"),
        ("stop@step=1,wake=Yes,delay=0", "step=1,point=step_start,cell=-1,{},wake=true,delay=0.0"),
    ],
)
def test_each_kind_has_its_own_defaults(spec, whole):
    fault = Fault.parse(spec)
    assert str(fault).partition("@")[2] == whole.format("rank=0,attempt=0")
    assert Fault.parse(str(fault)) == fault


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


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        ("kill@step=1,point=before_all_reduce", "Did you mean 'before_allreduce'?"),
        ("kill@updates=2", "has updates, which only 'unscathed check' takes"),
        ("torn_write@step=1,size=5", "has size"),
        ("torn_write@step=-1", "Count from 0"),
    ],
)
def test_a_scenario_refuses_what_only_check_can_follow(spec, reason):
    with pytest.raises(UsageError) as refusal:
        Fault.parse(spec).require_fit_for_a_scenario()
    assert reason in str(refusal.value)


names = st.text(min_size=1).filter(lambda name: name.lower() not in POINTS)
places = {"step": counts, "cell": counts, "rank": counts}


@given(
    st.builds(
        Fault,
        st.just("kill"),
        **places,
        updates=counts,
        point=names | st.just("save"),
        named=st.just(True),
        waits=st.booleans(),
    )
    | st.builds(
        Fault,
        st.just("torn_write"),
        **places,
        updates=st.none() | counts,
        op=st.just("write"),
        nth=counts,
        path=names,
        size=counts,
    )
)
def test_any_fault_of_a_check_reads_back_from_its_text(fault):
    assert Fault.parse(str(fault)) == fault
