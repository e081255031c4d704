"""Equal data is equal, whichever library wrote it and however that laid it out."""

import io
import itertools
import pickle
import zipfile

import ml_dtypes
import numpy as np
import pytest
import torch
from safetensors.torch import save_model
from torch import nn

from support.tensor_files import (
    as_distributed,
    as_safetensors,
    failures,
    filled,
    random,
    refused,
    saved,
)
from unscathed.comparison import compare_dumps

pytestmark = pytest.mark.filterwarnings("ignore")

X = random(3, 5)
PADDED = np.dtype([("flag", "i1"), ("loss", "f8", 2), ("inner", [("n", ">i2")])], align=True)


class Packed(torch.Tensor):
    def __getstate__(self):
        return [self.bits]


def packed(bits):
    (tensor := X.as_subclass(Packed)).bits = bits
    return tensor


def float4(n):
    return torch.full((2, 3), n, dtype=torch.uint8).view(torch.float4_e2m1fn_x2)


def per_channel(n):
    return torch.quantize_per_channel(X, torch.full((3,), n / 8), torch.zeros(3), 0, torch.qint8)


IN_TORCH = {
    "float4": (float4, ["distributed", "safetensors", "memory"]),
    "buffer": (lambda n: nn.Buffer(X * n), ["distributed", "safetensors", "memory"]),
    "bytes io": (lambda n: io.BytesIO(bytes([n])), ["distributed", "memory"]),
    "string io": (lambda n: io.StringIO(str(n)), ["distributed", "memory"]),
    "sparse": (lambda n: (X * n).to_sparse(), ["pickle"]),
    "jagged": (
        lambda n: torch.nested.nested_tensor([X * n, X[1:]], layout=torch.jagged),
        ["legacy"],
    ),
    "qint8": (lambda n: torch.quantize_per_tensor(X * n, n, 0, torch.qint8), ["distributed"]),
    "quint8": (lambda n: torch.quantize_per_tensor(X, 1, n, torch.quint8), ["distributed"]),
    "per channel": (per_channel, ["distributed"]),
    "quint4x2": (lambda n: torch.quantize_per_tensor(X * n, 1, 8, torch.quint4x2), ["legacy"]),
    "quint2x4": (lambda n: torch.quantize_per_tensor(X * n, 1, 1, torch.quint2x4), ["legacy"]),
    "subclass with a state of its own": (packed, ["legacy"]),
}


@pytest.mark.parametrize(
    ("kind", "form"), [(kind, form) for kind, (_, forms) in IN_TORCH.items() for form in forms]
)
def test_what_torch_writes(tmp_path, kind, form):
    def side(name, n):
        state = {"x": IN_TORCH[kind][0](n)}
        if form == "legacy":
            return saved(tmp_path / name, state, _use_new_zipfile_serialization=False)
        writers = {
            "distributed": as_distributed,
            "safetensors": as_safetensors,
            "pickle": pickle.dumps,
        }
        return state if form == "memory" else filled(tmp_path, {name: writers[form](state)}) / name

    file = saved(tmp_path / "a.pt", {"x": IN_TORCH[kind][0](1)})
    assert failures(file, side("same", 1)) == {}
    assert set(failures(file, side("other", 2)).values()) == {"different"}


def padded(dtype, litter, value):
    """Only the bytes that hold `value` are the same for any `litter`."""
    array = np.full((2, 3 * np.dtype(dtype).itemsize), litter, "u1").view(dtype)
    for field in [array[name] for name in array.dtype.names or ()] or [array]:
        field[...] = value
    return array


def long_double(dtype, litter, value):
    array = np.full(3, value, dtype) / 3
    if np.finfo(dtype).nmant == 63:
        array.view("u1").reshape(-1, 16)[:, 10:] = litter
    return array


def laid_out(array, litter):
    return np.asfortranarray(array.astype(array.dtype.newbyteorder())) if litter else array


IN_NUMPY = {
    "padded records": lambda litter, n: padded(PADDED, litter, n),
    "records in another layout": lambda litter, n: laid_out(padded(PADDED, 0, n), litter),
    "a record array": lambda litter, n: padded(PADDED, litter, n).view(np.recarray),
    "long double": lambda litter, n: long_double(np.longdouble, litter, n),
    "complex long double": lambda litter, n: long_double(np.clongdouble, litter, n),
    "strings": lambda litter, n: laid_out(np.array([["a", "b"], [str(n), "d"]]), litter),
    "times": lambda litter, n: laid_out(np.array([[0, n], [5, 6]], "M8[s]"), litter),
    "strings of any length": lambda _, n: np.array([["a" * 30, str(n)]] * 2, "T").T,
    "float8": lambda _, n: np.full(3, n, ml_dtypes.float8_e5m2),
}


@pytest.mark.parametrize("form", ["npz", "memory", 2, 5])
@pytest.mark.parametrize("kind", IN_NUMPY)
def test_what_numpy_writes(tmp_path, kind, form):
    def side(name, n):
        state = {"x": IN_NUMPY[kind](0xAB, n)}
        if form == "npz":
            np.savez_compressed(tmp_path / name, **state)
            return tmp_path / f"{name}.npz"
        return state if form == "memory" else saved(tmp_path / name, state, pickle_protocol=form)

    np.savez(file := tmp_path / "a.npz", x=IN_NUMPY[kind](0, 1))
    assert failures(file, side("same", 1)) == {}
    assert set(failures(file, side("other", 2)).values()) == {"different"}


@pytest.mark.parametrize("axes", list(itertools.permutations(range(3))), ids=str)
@pytest.mark.parametrize("dtype", ["f4", "U2"])
def test_a_transposed_array_in_protocol_5(tmp_path, axes, dtype):
    array = np.arange(24).astype(dtype).reshape(2, 3, 4).transpose(axes)
    (tmp_path / "a.pkl").write_bytes(pickle.dumps({"x": array}, 5))
    assert compare_dumps(tmp_path / "a.pkl", {"x": array.copy(order="C")})


def test_a_mask_counts_in_memory_too():
    a, b = (np.ma.array([1.0, 2.0], mask=[False, flag]) for flag in (False, True))
    assert (bool(compare_dumps(a, a)), bool(compare_dumps(a, b))) == (True, False)


def test_tied_weights_that_safetensors_stores_once(tmp_path):
    model = nn.ModuleDict({"embed": nn.Embedding(4, 2), "head": nn.Linear(2, 4)})
    model.head.weight = model.embed.weight
    save_model(model, file := tmp_path / "a.safetensors")
    report = compare_dumps(file, saved(tmp_path / "b.pt", model.state_dict()))
    assert (report.verdict, report.warnings) == ("pass", ())
    model.head.weight = nn.Parameter(model.embed.weight + 1)
    assert failures(file, model) == {"head.weight": "different"}


def test_a_remark_that_happens_to_name_a_tensor_is_no_missing_weight(tmp_path):
    filled(tmp_path, {"a": as_safetensors({"ema": X}, best="ema")})
    assert compare_dumps(tmp_path / "a", {"ema": X})


def test_a_vocabulary_with_the_word_step_is_not_a_damaged_log(tmp_path):
    filled(tmp_path, {"a.json": '{"step": 1, "Step": 2}', "b.json": '{"step": 1, "Step": 3}'})
    assert failures(tmp_path / "a.json", tmp_path / "b.json") == {"Step": "different"}


def test_a_sound_zip_of_something_else_is_not_called_damaged(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.pt2", "w") as archive:
        archive.writestr("model.json", "{}")
    refused(tmp_path / "a.pt2", "is a zip archive, but not one from torch.save")
