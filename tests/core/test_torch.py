import warnings

import numpy as np
import pytest

from support.exact_reference import reference_digest
from unscathed.core import TensorView, UsageError, diff, digest
from unscathed.core.dtypes import DTYPES

torch = pytest.importorskip("torch")

pytestmark = pytest.mark.filterwarnings("ignore:ComplexHalf")


@pytest.mark.parametrize("name", DTYPES)
def test_a_strided_slice_digests_like_its_bytes(name):
    if not hasattr(torch, name):
        pytest.skip(f"this torch lacks {name}")
    raw = np.random.default_rng(0).integers(256, size=(6, 8, DTYPES[name].itemsize), dtype=np.uint8)
    tensor = torch.from_numpy(raw).view(getattr(torch, name)).squeeze(-1)
    expected = raw[1:, ::2].swapaxes(0, 1).tobytes()
    assert digest(tensor[1:, ::2].T) == reference_digest(name, (4, 5), expected)


def test_safetensors_codes_are_those_that_safetensors_writes():
    safetensors = pytest.importorskip("safetensors.torch")
    for name in ("float32", "bfloat16", "float8_e4m3fn", "float8_e5m2", "int64", "uint8", "bool"):
        saved = safetensors.save({"x": torch.zeros(1, dtype=getattr(torch, name))})
        assert f'"dtype":"{DTYPES[name].safetensors}"'.encode() in saved


def test_tensors_of_every_ordinary_kind_equal_their_values():
    numbers = torch.tensor([1 + 2j, 3 - 4j])
    cases = [
        (torch.nn.Parameter(torch.ones(2)), [1, 1]),
        (torch.ones(2, requires_grad=True) * 2, [2, 2]),
        (torch.tensor(7.0), 7),
        (torch.tensor([7.0]).expand(3), [7, 7, 7]),
        (torch.ones(2, 3)[2:, 3:], np.zeros((0, 0))),
        (torch.empty(0), []),
        (numbers.conj(), [1 - 2j, 3 + 4j]),
        (numbers.conj().imag, [-2, 4]),
    ]
    for tensor, values in cases:
        expected = np.array(values, np.complex64 if tensor.is_complex() else np.float32)
        assert diff(expected, tensor).identical, tensor


@pytest.mark.gpu_only
def test_a_gpu_tensor_equals_its_cpu_copy():
    if not torch.cuda.is_available():
        pytest.skip("no GPU")
    tensor = torch.arange(6.0).reshape(2, 3).T
    assert digest(tensor.cuda()) == digest(tensor)


def test_a_view_outlives_its_tensor():
    view = TensorView.of(torch.arange(100_000))
    assert diff(view, np.arange(100_000, dtype=np.int64)).identical


def test_a_freed_storage_is_an_error_and_not_a_crash():
    tensor = torch.ones(1000)
    view = TensorView.of(tensor)
    tensor.untyped_storage().resize_(0)
    with pytest.raises(UsageError, match="storage has moved"):
        digest(view)
    with pytest.raises(UsageError, match="outside its buffer of 0 bytes"):
        digest(tensor)


class Wrapper(torch.Tensor):
    """Holds no memory of its own, like a DTensor."""

    @staticmethod
    def __new__(cls):
        return torch.Tensor._make_wrapper_subclass(cls, (2,))

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return NotImplemented


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: torch.eye(2).to_sparse(), "sparse_coo is not supported"),
        (lambda: torch.eye(2).to_sparse_csr(), "sparse_csr is not supported"),
        (lambda: torch.empty(2, device="meta"), "meta tensor"),
        (lambda: torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.qint8), "quantised"),
        (lambda: torch.nested.nested_tensor([torch.ones(1), torch.ones(2)]), "nested"),
        (lambda: torch.empty(2, dtype=torch.bits8), "'bits8' is not supported"),
        (Wrapper, "A Wrapper computes its values"),
    ],
)
def test_a_tensor_without_plain_values_is_refused(make, message):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tensor = make()
    with pytest.raises(UsageError, match=message):
        digest(tensor)


def test_tolerance_counts_what_isclose_rejects(simd_path):
    generator = torch.Generator().manual_seed(0)
    baseline, noise = torch.randn(2, 10_000, dtype=torch.float64, generator=generator)
    target = baseline + 0.1 * noise
    rejected = int((~torch.isclose(target, baseline, rtol=0.1, atol=0.01)).sum())
    assert diff(baseline, target, rtol=0.1, atol=0.01).outside_tolerance == rejected > 0


@pytest.mark.parametrize("dtype", ["uint32", "uint64"])
def test_flushing_subnormals_to_zero_hides_no_difference(simd_path, dtype):
    bits = np.ones(1 << 21, dtype)
    subnormals = bits.view(f"f{bits.itemsize}")
    zeros = np.zeros_like(subnormals)
    expected = diff(subnormals, zeros, threads=2)
    if not torch.set_flush_denormal(True):
        pytest.skip("this CPU cannot flush subnormals")
    try:
        found = diff(subnormals, zeros, threads=2)
        still_flushing = (subnormals[:1] * 2).view(dtype)[0] == 0
    finally:
        torch.set_flush_denormal(False)
    assert found == expected
    assert expected.max_abs > 0
    assert still_flushing
