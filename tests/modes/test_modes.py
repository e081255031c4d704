import pytest
from hypothesis import given
from hypothesis import strategies as st

from unscathed.core import UsageError
from unscathed.modes import PRESETS, FTTestMode, resolve_mode
from unscathed.modes.machine import Machine
from unscathed.modes.names import parse_mode, splittable_mode


@pytest.mark.parametrize(
    ("name", "cells", "ranks_per_cell"),
    [
        ("dp2", 2, 1),
        ("dp2_cp2_pp2", 2, 4),
        ("dp2_cp2_tp2_ep2", 2, 4),
        ("dp4_cp2", 4, 2),
        ("dp3_tp2_pp2", 3, 4),
    ],
)
def test_a_name_gives_its_layout(name, cells, ranks_per_cell):
    mode = resolve_mode(name)
    assert (mode.name, mode.cells, mode.ranks_per_cell) == (name, cells, ranks_per_cell)


def test_only_the_expert_presets_are_moe_and_sequence_parallel():
    modes = [splittable_mode(name, "tiny") for name in PRESETS if "rollout" not in name]
    with_experts = ["dp2_cp2_tp2_ep2", "6node_dp4_cp2_tp2_pp2_ep2_etp2"]
    assert [m.name for m in modes if m.moe] == with_experts
    assert [m.name for m in modes if m.sequence_parallel] == with_experts


def test_case_order_spaces_and_sizes_of_one_do_not_matter():
    assert resolve_mode(" PP2_tp1_Dp2_cp2\n") == resolve_mode("dp2_cp2_pp2")


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("dp2_tp3", "splits 4 attention heads over tp=3. Use tp 1, 2 or 4, or another model."),
        ("dp2_pp3", "splits 4 layers over pp=3"),
        ("dp2_cp5", "splits 48 tokens, 2 at a time, over cp=5"),
        ("dp2_cp3_ep3", "splits 4 experts over ep=3"),
        ("dp2_ep2", "Make tp*cp a multiple of ep*etp"),
        ("dp2_tp2_etp2", "only a mode with ep of 2 or more has experts"),
        ("dp0", "cannot have dp=0"),
        ("dp2_dp3", "gives dp twice"),
        ("dp2_xp2", "has 'xp2' where an axis and its size belong"),
        ("", "has '' where"),
        ("dp" + "9" * 5000, "where an axis and its size belong"),
        ("dp100000", "too big for this machine"),
    ],
    ids=lambda value: value[:20],
)
def test_an_impossible_mode_is_refused_with_the_reason(name, reason):
    with pytest.raises(UsageError) as refusal:
        resolve_mode(name)
    assert reason in str(refusal.value)


def test_a_users_model_is_not_held_to_ours():
    assert resolve_mode("dp2_tp3", model=None).tp == 3


@pytest.mark.parametrize(
    ("machine", "reason"),
    [(Machine(64, 2 << 30), "need about 3.5 GiB of memory"), (Machine(1, 1 << 40), "share 1 core")],
)
def test_a_small_machine_says_what_it_lacks(machine, reason):
    machine.require_room(FTTestMode(dp=2))
    with pytest.raises(UsageError, match=reason):
        machine.require_room(FTTestMode(dp=20))


sizes = st.integers(1, 4)


@given(dp=sizes, cp=sizes, tp=sizes, pp=sizes)
def test_every_rank_has_its_own_shard_and_its_own_place_in_one_world(dp, cp, tp, pp):
    mode = FTTestMode(dp=dp, cp=cp, tp=tp, pp=pp, ep=cp)
    ranks = range(mode.ranks_per_cell)
    assert parse_mode(mode.name) == mode
    assert len({mode.shard(rank) for rank in ranks}) == len(ranks)
    world = [mode.world_rank(cell, rank) for cell in range(dp) for rank in ranks]
    assert sorted(world) == list(range(mode.world_size))


def test_a_rollout_mode_is_a_layout_with_engines():
    tiny, dense = resolve_mode("CP2_dp2_Real_Rollout"), resolve_mode("real_rollout_dense")
    assert (tiny.name, tiny.moe, tiny.engines) == ("dp2_cp2_real_rollout", True, 2)
    assert (dense.name, dense.moe, dense.engines) == ("dp2_cp2_real_rollout_dense", False, 2)
    with pytest.raises(UsageError, match="no experts"):
        resolve_mode("dp2_cp2_ep2_real_rollout_dense")
