"""Mostly inputs on which other comparators give the wrong answer."""

import math
import os
import subprocess
import sys

import pytest
import torch

from support.tensor_files import held, random, saved
from unscathed.comparison import assert_same, compare_dumps

NAN, INF = math.nan, math.inf


def test_one_ulp_in_a_thousand_elements_differs(judged):
    x = random(1000)
    y = x.clone()
    y.view(torch.int32)[700] += 1
    for rule in (None, "rel <= 0"):
        found = judged(x, y, rule)
        assert (found.status, found.mismatched, found.max_ulp) == ("different", 1, 1)
    assert found.worst_index == (700,)
    assert torch.tensor([float(found.baseline), float(found.target)]).tolist() == [x[700], y[700]]
    assert judged(x, y, "max_ulp <= 1").status == "within_tolerance"


def test_a_tensor_on_one_side_fails_under_any_rule(compared):
    x = random(2)
    report = compared({"a": x, "b": x}, {"b": x, "c": x}, rules=[(".*", "rel <= 2")])
    assert not report
    assert {t.name: t.status for t in report.failures} == {
        "a": "missing_in_target",
        "c": "missing_in_baseline",
    }


def test_the_same_nan_and_infinity_are_identical_and_counted(compared):
    state = {"w": torch.tensor([NAN, INF, 1.0]), "loss": NAN}
    report = compared(state, state)
    assert report
    assert report.warnings == ("Both sides have the same 3 NaN or infinite values, in loss and w.",)


@pytest.mark.parametrize("rule", [None, "max_abs >= 0", "mismatched > 0", "allclose(1e9, 1e9)"])
@pytest.mark.parametrize("bad", [NAN, INF])
def test_a_nan_or_infinity_on_one_side_fails_under_every_rule(judged, rule, bad):
    assert judged(torch.ones(2), torch.tensor([1, bad]), rule).status == "different"
    assert judged(torch.tensor([1, bad]), torch.ones(2), rule).status == "different"
    assert judged(1.0, bad, rule).status == "different"


def test_zeros_on_both_sides_are_identical(judged):
    found = judged(torch.zeros(9), torch.zeros(9), "rel <= 0.0085")
    assert (found.status, found.rel) == ("identical", 0)


def test_the_sign_of_zero_is_a_difference_of_size_zero(judged):
    found = judged(torch.tensor([0.0]), torch.tensor([-0.0]))
    assert (found.status, found.max_abs) == ("different", 0)
    assert judged(0.0, -0.0).status == "different"


@pytest.mark.parametrize(
    ("dtype", "x", "y", "distance"),
    [(torch.int8, -128, 127, 255), (torch.int64, 2**53, 2**53 + 1, 1)],
)
def test_integers_neither_wrap_nor_round(judged, dtype, x, y, distance):
    found = judged(torch.tensor([x], dtype=dtype), torch.tensor([y], dtype=dtype))
    assert (found.status, found.max_abs, found.target) == ("different", distance, str(y))


def test_another_dtype_fails_unless_allowed(judged):
    x = random(8, dtype=torch.bfloat16)
    assert judged(x, x.float(), "rel <= 1").status == "dtype_mismatch"
    assert judged(x, x.float(), ignore_dtype=True).status == "within_tolerance"
    assert judged(x, x.float() + 2**-20, ignore_dtype=True).status == "different"


def test_dtypes_with_no_exact_common_one_are_never_rounded_to_agree(judged):
    x, y = torch.tensor([2**53 + 1]), torch.tensor([2.0**53], dtype=torch.float64)
    assert judged(x, y, ignore_dtype=True).status == "dtype_mismatch"


def test_fp8_takes_a_tolerance(judged):
    x, y = (torch.tensor([value]).to(torch.float8_e4m3fn) for value in (1.0, 1.125))
    found = judged(x, y, "max_abs <= 0.125")
    assert (found.status, found.max_abs, found.max_ulp) == ("within_tolerance", 0.125, 1)


def test_shape_order_and_content_all_change_a_digest(tmp_path):
    six = torch.arange(6)
    tensors = [
        six.view(2, 3),
        six.view(3, 2),
        six,
        six.flip(0),
        torch.ones(4096),
        torch.zeros(4096),
    ]
    assert len(set(held(saved(tmp_path / "a.pt", tensors)).values())) == len(tensors)


def test_a_slice_of_a_large_buffer_equals_its_clone(judged):
    part = random(100, 100)[10:20, ::3]
    assert judged(part, part.clone()).status == "identical"


def test_the_statistics_do_not_depend_on_the_number_of_threads(tmp_path):
    files = [saved(tmp_path / f"{seed}.pt", random(3 << 20, seed=seed)) for seed in (0, 1)]
    script = (
        "import os, sys; os.sched_setaffinity(0, map(int, sys.argv[3:]))\n"
        "from unscathed.comparison import compare_dumps\n"
        "print(compare_dumps(*sys.argv[1:3]).tensors)"
    )
    cores = [str(core) for core in os.sched_getaffinity(0)]
    one, every = (
        subprocess.check_output([sys.executable, "-c", script, *files, *some], text=True)
        for some in (cores[:1], cores)
    )
    assert one == every == f"{compare_dumps(*files).tensors}\n"


def test_rel_is_the_squared_error_that_sglang_rules_expect(judged):
    x = random(1000)
    found = judged(x, x * 1.13, "rel <= 0.0085")
    assert found.status == "within_tolerance"
    assert (found.rel, found.rel_l2) == pytest.approx((0.13**2 / (1 + 1.13**2), 0.13))


@pytest.mark.parametrize(
    ("x", "y"),
    [(3, 4), (1, True), (1, 1.0), (1, "1"), (None, 0), ("a", b"a"), ([1, 2], [2, 1]), ([], [0])],
)
def test_no_rule_excuses_a_plain_value_but_a_float(judged, x, y):
    assert judged(x, y, "mismatched >= 0").status == "different"


def test_a_rule_covers_floats_and_lists_of_them(judged):
    assert judged(0.1, 0.1 + 1e-12).status == "different"
    assert judged(0.1, 0.1 + 1e-12, "max_abs < 1e-9").status == "within_tolerance"
    assert judged([0.9, 0.95], (0.9, 0.96), "max_abs < 1e-9").worst_index == (1,)


def test_a_number_is_not_a_tensor_and_one_shape_is_not_another(judged):
    assert judged(3, torch.tensor(3)).status == "dtype_mismatch"
    assert judged(torch.ones(4), torch.ones(1, 4)).status == "shape_mismatch"
    assert judged(torch.ones(0, 2), torch.ones(0, 3)).status == "shape_mismatch"


def test_what_cannot_be_read_fails_even_if_both_sides_have_it(judged):
    found = judged(torch.ones(2, device="meta"), torch.ones(2, device="meta"))
    assert (found.status, found.detail) == (
        "unreadable",
        "on both sides: a meta tensor has no values",
    )


def test_assert_same_takes_objects_in_memory(tmp_path):
    model = torch.nn.Linear(3, 2)
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(3)).sum().backward()
    optimizer.step()
    file = saved(tmp_path / "a.pt", {"model": model.state_dict(), "adam": optimizer.state_dict()})
    assert len(assert_same(file, {"model": model, "adam": optimizer}).tensors) > 10
    optimizer.state[model.bias]["exp_avg"].zero_()
    with pytest.raises(AssertionError, match=r"adam\.state\.1\.exp_avg  of model\.bias  all zeros"):
        assert_same(file, {"model": model, "adam": optimizer})


@pytest.mark.parametrize("thing", [object(), iter(n for n in ())], ids=["bare", "unpicklable"])
def test_an_opaque_object_in_memory_does_not_pass(thing):
    assert compare_dumps({"x": thing}, {"x": thing}).tensors[0].status == "unreadable"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_no_rule_moves_a_sparse_tensor_s_elements(compared, layout):
    x, rules = torch.eye(3), {".*": "max_abs <= 5"}
    sparse = [{"w": dense.to_sparse(layout=layout)} for dense in (x, x * 2, x.roll(1, 0))]
    assert compared(sparse[0], sparse[1], rules=rules)
    assert [t.name for t in compared(sparse[0], sparse[2], rules=rules).failures] == ["w.indices"]


@pytest.mark.parametrize("dtype", [torch.int64, torch.float32])
def test_a_rule_loosens_a_count_only_if_it_spells_out_its_name(compared, dtype):
    states = [{"adam": {"step": torch.tensor(n, dtype=dtype)}} for n in (10_000, 10_001)]
    for regex in (".*", r"adam\..*"):
        (found,) = compared(*states, rules={regex: "rel_l2 < 1e-3"}).failures
        assert "only if it spells out 'step'" in found.detail
    assert compared(*states, rules={r".*\.step": "rel_l2 < 1e-3"})


def test_a_rule_for_all_spares_logged_counts_but_not_a_loss_that_is_whole(tmp_path, compared):
    for name, row in (("a", "3,2,80000"), ("b", "3,2.0001,79990")):
        (tmp_path / name).write_text(f"step,loss,rows\n{row}\n")
    rules = {".*": "rel_l2 < 0.01"}
    report = compare_dumps(tmp_path / "a", tmp_path / "b", rules=rules)
    assert [tensor.name for tensor in report.failures] == ["rows"]
    assert compared({"loss": torch.tensor(512.0)}, {"loss": torch.tensor(514.0)}, rules=rules)


@pytest.mark.parametrize(
    ("x", "y", "passes"),
    [
        (3, torch.tensor(3), True),
        (torch.tensor(3.0), 3, True),
        (0.5, torch.tensor(0.5).half(), True),
        (True, torch.tensor(True), True),
        (3, torch.tensor(4), False),
        (0.1, torch.tensor(0.1), False),
        (0.0, torch.tensor(-0.0), False),
        (2.0**53, torch.tensor(2**53 + 1), False),
        (3, torch.tensor([3]), False),
        ("3", torch.tensor(3), False),
    ],
)
def test_across_dtypes_a_number_equals_a_tensor_with_no_axes(judged, x, y, passes):
    assert judged(x, y, ignore_dtype=True).passed == passes
    assert not judged(x, y).passed
