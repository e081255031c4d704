import argparse
import collections
import pathlib
import pickle
import random as python_random
import zipfile

import numpy as np
import pytest
import torch

from support.tensor_files import failures, held, random, refused, saved, statuses
from unscathed.comparison import compare_dumps
from unscathed.core import digest

X = random(4, 6)
forms = pytest.mark.parametrize(
    "options",
    [{}, {"pickle_protocol": 4}, {"_use_new_zipfile_serialization": False}],
    ids=["zip", "protocol 4", "legacy"],
)


def rezipped(source, target, change=lambda name, data: data, **options):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w", **options) as new:
        for name in old.namelist():
            if (data := change(name, old.read(name))) is not None:
                new.writestr(name, data)
    return target


@forms
def test_views_are_read_in_logical_order(tmp_path, options):
    complex_ = torch.complex(X, X + 1)
    views = {
        "whole": X,
        "transposed": X.T,
        "slice": X[1:3, ::2],
        "expanded": X[0].expand(3, 6),
        "scalar": X[2, 2],
        "empty": X[:0],
        "conjugate": complex_.conj(),
        "negative": complex_.clone().conj().imag,
    }
    expected = {n: digest(x.resolve_conj().resolve_neg().contiguous()) for n, x in views.items()}
    assert held(saved(tmp_path / "a.pt", views, **options)) == expected


@forms
def test_a_parameter_brings_its_attributes(tmp_path, options):
    parameter = torch.nn.Parameter(X)
    parameter.main_grad, parameter.is_expert = X * 2, True
    assert held(saved(tmp_path / "a.pt", {"w": parameter}, **options)) == {
        "w": digest(X),
        "w.is_expert": "True",
        "w.main_grad": digest(X * 2),
    }


def test_keys_that_read_alike_stay_apart(tmp_path):
    def state(x):
        return {0: X, "0": x, "a.b": 1, "a": {"b": 2}}

    files = saved(tmp_path / "a.pt", state(X)), saved(tmp_path / "b.pt", state(-X))
    assert len(statuses(*files)) == 4
    assert failures(*files) == {"['0']": "different"}


def _generator_state(seed):
    return np.random.default_rng(seed).bit_generator.state


ODDITIES = {
    "namespace": lambda n: argparse.Namespace(lr=0.1, layers=n),
    "numpy array": lambda n: np.full((2, 3), n, ">f4", order="F"),
    "numpy scalar": np.float32,
    "numpy strings": lambda n: np.array(["a", str(n)]),
    "numpy time unit": lambda n: np.timedelta64(1, [None, "s", "ms"][n]),
    "numpy time multiple": lambda n: np.array([1], f"M8[{n}s]"),
    "numpy objects": lambda n: np.array([{"a": n}], object),
    "numpy legacy rng": lambda n: np.random.RandomState(n).get_state(),
    "numpy generator": np.random.default_rng,
    "numpy generator state": _generator_state,
    "python rng": lambda n: python_random.Random(n).getstate(),
    "torch rng": lambda n: torch.Generator().manual_seed(n).get_state(),
    "sparse": lambda n: (torch.eye(3) * n).to_sparse(),
    "sparse shape": lambda n: torch.zeros(n, 3).to_sparse(),
    "sparse rows": lambda n: torch.eye(3).roll(n, 0).to_sparse_csr(),
    "quantised": lambda n: torch.quantize_per_tensor(torch.zeros(3), n / 10, 0, torch.qint8),
    "module": lambda n: torch.nn.Dropout(n / 10),
    "set": lambda n: {"a", "b", n},
    "bytes": lambda n: bytes(100) + bytes([n]),
    "deque": lambda n: collections.deque([X * n]),
    "counter": lambda n: collections.Counter(a=n),
    "dtype": lambda n: [None, torch.half, torch.bfloat16][n],
    "device": lambda n: torch.device("cuda", n),
    "path": lambda n: pathlib.PurePosixPath(f"/data/{n}"),
    "range": range,
    "size": lambda n: torch.Size([n, 2]),
    "huge integer": lambda n: 10**5000 + n,
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ODDITIES)
def test_whatever_a_checkpoint_holds_is_compared(tmp_path, kind):
    one, again, two = ({"x": ODDITIES[kind](n)} for n in (1, 1, 2))
    baseline = saved(tmp_path / "a.pt", one)
    assert failures(baseline, saved(tmp_path / "b.pt", again, pickle_protocol=4)) == {}
    found = failures(baseline, saved(tmp_path / "c.pt", two))
    assert set(found.values()) == {"different"}


def test_a_cycle_ends(tmp_path):
    state = {"w": X}
    state["self"] = state
    assert list(held(saved(tmp_path / "a.pt", state))) == ["self", "w"]


def test_no_code_from_the_file_runs(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    assert "sprung" in held(saved(tmp_path / "a.pt", {"x": Trap()}))["x"]
    assert not (tmp_path / "sprung").exists()


def test_a_file_is_known_by_its_content_and_may_be_zipped_again(tmp_path):
    original = saved(tmp_path / "a.pt", {"w": random(300, 300), "v": X})
    copy = rezipped(original, tmp_path / "b.safetensors", compression=zipfile.ZIP_DEFLATED)
    assert held(copy) == held(original)


def test_a_big_endian_file_equals_its_twin(tmp_path):
    def swap(name, data):
        if "/data/" in name:
            return np.frombuffer(data, "u4").byteswap().tobytes()
        return b"big" if name.endswith("byteorder") else data

    original = saved(tmp_path / "a.pt", {"w": X.T})
    assert held(rezipped(original, tmp_path / "b.pt", swap)) == held(original)


@pytest.mark.parametrize("protocol", [2, 5])
def test_a_plain_pickle_is_read(tmp_path, protocol):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps({"w": X, "v": X.numpy()}, protocol))
    assert held(tmp_path / "a.pkl") == {"w": digest(X), "v": digest(X)}


@forms
def test_a_file_that_is_cut_anywhere_is_refused(tmp_path, options):
    data = saved(tmp_path / "a.pt", {"w": X, "step": 3}, **options).read_bytes()
    for size in range(len(data)):
        (tmp_path / "cut.pt").write_bytes(data[:size])
        refused(tmp_path / "cut.pt", "cut|empty")


@pytest.mark.parametrize(
    ("data", "cause"), [(None, "lacks its member a/data/0"), (b"1234", "past the end")]
)
def test_a_storage_that_is_absent_or_short_is_refused(tmp_path, data, cause):
    original = saved(tmp_path / "a.pt", {"w": X})
    rezipped(original, tmp_path / "b.pt", lambda name, old: data if "/data/" in name else old)
    refused(tmp_path / "b.pt", cause)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [k for k in ODDITIES if not k.startswith(("sparse", "quant"))])
def test_an_object_in_memory_equals_its_file(tmp_path, kind):
    one, two = ({"x": ODDITIES[kind](n), "list": [ODDITIES[kind](n)]} for n in (1, 2))
    file = saved(tmp_path / "a.pt", one)
    assert failures(file, one) == {}
    assert set(failures(two, file).values()) == {"different"}


def test_a_module_equals_its_file_whether_that_holds_all_of_it_or_its_state(tmp_path):
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
    files = saved(tmp_path / "a.pt", model), saved(tmp_path / "b.pt", model.state_dict())
    assert [failures(file, model) for file in files] == [{}, {}]
    model[1].running_mean += 1
    assert [len(failures(model, file)) for file in files] == [1, 1]


def test_a_scheduler_s_milestones_are_a_dict(tmp_path):
    optimizer = torch.optim.SGD([torch.nn.Parameter(X)])
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [3, 7])
    file = saved(tmp_path / "a.pt", scheduler.state_dict())
    assert held(file)["milestones.7"] == "1"
    assert compare_dumps(file, scheduler)


def test_a_time_unit_is_spelled_as_in_an_npy_file(tmp_path):
    for unit in ("", "[ns]", "[10s]"):
        np.save(tmp_path / "a.npy", times := np.zeros(2, f"m8{unit}"))
        assert compare_dumps(tmp_path / "a.npy", saved(tmp_path / "b.pt", times))


@pytest.mark.parametrize("zipped", [(True, True), (False, False), (True, False), (False, True)])
def test_a_file_that_was_saved_to_twice_is_refused(tmp_path, zipped):
    parts = (
        saved(tmp_path / "a.pt", {"w": X * n}, _use_new_zipfile_serialization=form).read_bytes()
        for n, form in enumerate(zipped)
    )
    (tmp_path / "b.pt").write_bytes(b"".join(parts))
    refused(tmp_path / "b.pt", "several zip archives|after its first object")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("second", "cause"), [("b", "besides the torch"), ("a", "two members")])
def test_a_zip_of_two_archives_is_refused(tmp_path, second, cause):
    with zipfile.ZipFile(tmp_path / "both.pt", "w") as both:
        for name in ("a", second):
            with zipfile.ZipFile(saved(tmp_path / f"{name}.pt", {"w": X})) as one:
                for member in one.namelist():
                    both.writestr(member, one.read(member))
    refused(tmp_path / "both.pt", cause)
