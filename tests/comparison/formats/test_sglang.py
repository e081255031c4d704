import itertools

import pytest
import torch

from support.sglang_dump import Dump
from support.tensor_files import failures, random, saved, statuses
from unscathed.comparison import compare_dumps

X = random(16, 1, 8)


def zigzag(x, rank, size):
    chunks = x.chunk(2 * size)
    return torch.cat([chunks[rank], chunks[2 * size - 1 - rank]])


LAYOUTS = {
    "t 1 h[tp]": ({"tp": 4}, lambda tp: X.chunk(4, 2)[tp]),
    "t[cp] 1 h": ({"cp": 2}, lambda cp: X.chunk(2)[cp]),
    "t[cp:zigzag] 1 h[tp]": ({"cp": 4, "tp": 2}, lambda cp, tp: zigzag(X, cp, 4).chunk(2, 2)[tp]),
    "t[cp:zigzag,sp] 1 h": ({"cp": 2, "tp": 2}, lambda cp, tp: zigzag(X, cp, 2).chunk(2)[tp]),
    "e[ep] 1 h[etp]": ({"ep": 2, "etp": 2}, lambda ep, etp: X.chunk(2)[ep].chunk(2, 2)[etp]),
    "t 1 h[tp:partial]": ({"tp": 2}, lambda tp: X * (0.25, 0.5)[tp] + X * 0.25 * (tp == 0)),
    "t 1 h[tp] # ep:replicated": ({"ep": 2, "tp": 2}, lambda ep, tp: X.chunk(2, 2)[tp]),
}


@pytest.mark.parametrize("dims", LAYOUTS)
def test_shards_join_to_the_tensor_of_one_rank(tmp_path, dims):
    sizes, part = LAYOUTS[dims]
    sharded = Dump(tmp_path / "many", **sizes).add("h", part, dims)
    assert statuses(Dump(tmp_path / "one").add("h", X, dims), sharded) == {"h": "identical"}
    other = X.clone()
    other[13, 0, 5] += 1
    (found,) = compare_dumps({"h": other}, sharded).tensors
    assert (found.mismatched, found.worst_index) == (1, (13, 0, 5))


def test_packed_sequences_are_each_cut_in_zigzag(tmp_path):
    dump = Dump(tmp_path / "a", cp=2)
    dump.add("cu_seqlens_q", torch.tensor([0, 4, 16]))
    dump.add(
        "h", lambda cp: torch.cat([zigzag(s, cp, 2) for s in (X[:4], X[4:])]), "t[cp:zigzag] 1 h"
    )
    assert compare_dumps(dump.folder, {"h": X}, include="h")


def test_ranks_pair_by_coordinates_and_not_by_world_rank(tmp_path):
    sides = [Dump(tmp_path / str(n), n, tp=2).add("w", lambda tp: X + tp) for n in (0, 6)]
    assert statuses(*sides) == {"w@tp=0/2": "identical", "w@tp=1/2": "identical"}


def test_one_file_of_a_pair_absent_on_both_sides_fails(tmp_path):
    folder = Dump(tmp_path / "a", tp=2).add("h", lambda tp: None if tp else X, "t 1 h[tp]")
    (found,) = compare_dumps(folder, folder).failures
    assert "incomplete shards: tp has 2 ranks, and lacks rank 1" in found.detail


def test_a_rank_that_dumped_nothing_is_pointed_out(tmp_path):
    folder = Dump(tmp_path / "a", tp=2).add("h", lambda tp: None if tp else X)
    assert compare_dumps(folder, folder).warnings == (f"{folder} has no file from tp rank 1.",)


def test_replicas_that_disagree_fail_even_against_themselves(tmp_path):
    folder = Dump(tmp_path / "a", tp=2).add("h", lambda tp: X * (1 + tp), "t 1 h # tp:replicated")
    (found,) = compare_dumps(folder, folder).failures
    assert "replicas disagree in the baseline: tp ranks 0 and 1" in found.detail


def test_every_copy_on_an_undeclared_axis_is_compared(tmp_path):
    many = Dump(tmp_path / "many", dp=2).add("h", lambda dp: X + dp)
    assert failures(Dump(tmp_path / "one").add("h", X), many) == {"h@dp=1/2": "different"}


def test_steps_layers_and_repeats_are_kept_apart(tmp_path):
    for side in ("a", "b"):
        dump = Dump(tmp_path / side)
        for step, layer, repeat in itertools.product((0, 1), repeat=3):
            spoilt = side == "b" and (step, layer, repeat) == (1, 0, 1)
            dump.add("h", X + step + 2 * layer + 4 * repeat + spoilt, step=step, layer_id=layer)
        dump.add("format", f"text {side}")
    report = compare_dumps(tmp_path / "a", tmp_path / "b")
    assert len(report.tensors) == 9
    assert [t.name for t in report.failures] == ["format", "h@step=1,layer_id=0,n=1"]
    assert compare_dumps(tmp_path / "a", tmp_path / "b", include=".*@step=0,layer.*")


@pytest.mark.parametrize(
    ("dims", "cause"),
    [
        ("t h[tp]", "do not fit its shape"),
        ("t 1 h[tq]", "unknown axis 'tq'"),
        ("t 1 h[tp:spiral]", "unknown qualifier 'spiral'"),
        ("t[tp] 1 h[tp]", "split over one axis twice"),
        ("t 1[tp:zigzag] h", "cannot be cut in 4 equal chunks"),
    ],
)
def test_dims_that_cannot_be_followed_do_not_pass(tmp_path, dims, cause):
    folder = Dump(tmp_path / "a", tp=2).add("h", X, dims)
    (found,) = compare_dumps(folder, folder).failures
    assert found.status == "unreadable"
    assert cause in found.detail


@pytest.mark.parametrize("other_name", [True, False])
@pytest.mark.parametrize(
    "layout",
    [{"tp": 2}, {"ep": 2}, {"attn_tp": 2}, {"parallel_info": False, "tp": 2}],
    ids=str,
)
def test_a_copy_that_one_side_lacks_is_missing(tmp_path, layout, other_name):
    whole, holed = (Dump(tmp_path / side, **layout) for side in "ab")
    for dump in (whole, holed) if other_name else ():
        dump.add("other", X)
    whole.add("h", X)
    holed.add("h", lambda **ranks: None if any(ranks.values()) else X)
    assert list(failures(whole.folder, holed.folder).values()) == ["missing_in_target"]


def test_ranks_with_equal_coordinates_pair_by_world_rank(tmp_path):
    for side, rank in itertools.product("ab", (0, 1)):
        dump = Dump(tmp_path / side, rank)
        dump.add("other", X)
        dump.add("h", None if (side, rank) == ("b", 1) else X)
    assert failures(tmp_path / "a", tmp_path / "b") == {"h@rank=1": "missing_in_target"}


def test_more_copies_on_one_side_are_pointed_out(tmp_path):
    sides = [Dump(tmp_path / str(dp), dp=dp).add("h", X) for dp in (1, 2)]
    report = compare_dumps(*sides)
    assert report
    assert "One side has more copies of h" in report.warnings[0]


@pytest.mark.parametrize(("axis", "passes"), [("dp", True), ("attn_dp", True), ("tp", False)])
def test_only_an_idle_replica_s_empty_tensor_is_left_out(tmp_path, axis, passes):
    many = Dump(tmp_path / "many", **{axis: 2}).add("h", lambda **at: X[: 0 if at[axis] else None])
    assert bool(compare_dumps(Dump(tmp_path / "one").add("h", X), many)) == passes


@pytest.mark.parametrize("world_size", [False, True])
def test_ranks_that_do_not_say_how_they_divide_the_work_must_all_be_there(tmp_path, world_size):
    for side, ranks in (("a", 3), ("b", 1)):
        for rank in range(ranks):
            meta = {"step": 0, "rank": rank, "dump_index": 1, "name": "h"}
            meta |= {"world_size": ranks} if world_size else {}
            saved(tmp_path / side / f"{rank}.pt", {"value": X, "meta": meta})
    assert list(failures(tmp_path / "a", tmp_path / "b").values()) == ["missing_in_target"] * 2


def test_an_absent_rank_fails_against_another_layout(tmp_path):
    holed = Dump(tmp_path / "a", dp=4).add("h", lambda dp: None if dp == 3 else X)
    (found,) = compare_dumps(holed, Dump(tmp_path / "b", dp=2).add("h", X)).failures
    assert (found.name, found.baseline, found.target) == ("__absent_ranks__", "dp rank 3", "none")


@pytest.mark.filterwarnings("ignore")
def test_a_dumped_tensor_s_scale_is_compared(tmp_path):
    a, b = (
        Dump(tmp_path / str(n)).add("h", torch.quantize_per_tensor(X * n, n / 8, 0, torch.qint8))
        for n in (1, 2)
    )
    assert failures(a, b) == {"h.scale": "different"}
