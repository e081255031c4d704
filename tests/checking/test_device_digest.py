"""The digest that the probe makes on a real GPU, here on the CPU."""

from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from unscathed.comparison.history.inferred.values import is_zero
from unscathed.probe._attached import device_digest, readings
from unscathed.probe._attached.device_digest import digest_on_device


def reference(data):
    def fold(word):
        return word ^ word >> 32

    total = 0
    for position, start in enumerate(range(0, len(data), 8)):
        key = 0x2545F4914F6CDD1D + 2 * position * 0x5851F42D4C957F2D
        word = fold(int.from_bytes(data[start : start + 8], "little"))
        total += fold(fold(word * key % 2**64) * 0x14057B7EF767814F % 2**64)
    return f"{total % 2**64:016x}"


@given(st.binary(max_size=200), st.integers(0, 7), st.integers(1, 30))
def test_it_is_that_of_the_bytes_however_they_are_aligned_and_chunked(data, offset, chunk):
    tensor = torch.tensor([0] * offset + list(data), dtype=torch.uint8)[offset:]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(device_digest, "_CHUNK", chunk)
        assert digest_on_device(tensor) == reference(data)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
def test_every_flipped_bit_and_every_moved_element_gives_another(dtype):
    ones = torch.ones(33, dtype=dtype)
    changed = [ones, -ones, *torch.eye(33, dtype=dtype), *(ones - 2 * torch.eye(33, dtype=dtype))]
    for bit in range(ones.nbytes * 8):
        changed.append(flipped := torch.full_like(ones, 3))
        flipped.view(torch.uint8)[bit // 8] ^= 1 << bit % 8
    assert len(set(map(digest_on_device, changed))) == len(changed)


def test_on_a_gpu_the_probe_hands_no_tensor_to_the_host(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(readings, "_trains_on_a_gpu", False)
    # A job on the CPU may start CUDA midway, only to save its generator.
    readings.choose_digest([torch.ones(1)])
    assert not readings._trains_on_a_gpu
    readings.choose_digest([SimpleNamespace(is_cuda=True)])
    monkeypatch.setattr("unscathed.core.cabi.digest_memory", None)
    read, weight = readings.Readings(), torch.rand(3, 5).t()
    read.add("a", {"weight": weight, "zeros": torch.zeros(4), "flags": torch.tensor([True, False])})
    data = weight.contiguous().numpy().tobytes()
    assert read.values["a/weight"] == f"float32[5, 3] {reference(data)}"
    assert [is_zero(value) for value in read.values.values()] == [False, True, False]
