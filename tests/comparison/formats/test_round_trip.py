"""What the real libraries write, we read back with the same names and bits."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from support.tensor_files import failures, held, saved
from unscathed.core import digest
from unscathed.core.dtypes import DTYPES

TORCH_DTYPES = [name for name in DTYPES if hasattr(torch, name)]
NUMPY_DTYPES = [name for name in DTYPES if name in np.sctypeDict and hasattr(np, name)]
SAFE_DTYPES = ["bool", "uint8", "int64", "float8_e4m3fn", "bfloat16", "float16", "float64"]


@st.composite
def tensors(draw, dtypes=TORCH_DTYPES):
    """Any bits, seen through any order of axes, with gaps."""
    dtype = getattr(torch, draw(st.sampled_from(dtypes)))
    shape = draw(st.lists(st.integers(0, 5), max_size=3))
    generator = torch.Generator().manual_seed(draw(st.integers(0, 1000)))
    top = 2 if dtype is torch.bool else 256
    data = torch.randint(top, (250 * dtype.itemsize,), generator=generator, dtype=torch.uint8)
    start, step = draw(st.integers(0, 1)), draw(st.integers(1, 2))
    flat = data.view(dtype)[start::step][: int(np.prod(shape))]
    return flat.view(shape).permute(draw(st.permutations(range(len(shape)))))


keys = st.text(st.characters(exclude_characters=".", codec="utf-8"), min_size=1, max_size=4)
plain = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5)
checkpoints = st.dictionaries(
    keys,
    st.recursive(
        tensors() | plain,
        lambda inner: (
            st.dictionaries(keys, inner, min_size=1, max_size=3)
            | st.tuples(tensors(), inner).map(list)
        ),
        max_leaves=5,
    ),
    min_size=1,
    max_size=4,
)


def expected(node, name=""):
    if isinstance(node, dict | list):
        pairs = node.items() if isinstance(node, dict) else enumerate(node)
        parts = (expected(child, f"{name}.{key}" if name else key) for key, child in pairs)
        return {key: value for part in parts for key, value in part.items()}
    return {name: digest(node) if isinstance(node, torch.Tensor | np.ndarray) else repr(node)}


@given(checkpoints, st.booleans(), st.integers(2, 5))
def test_torch_save(state, zipped, protocol):
    options = {"_use_new_zipfile_serialization": zipped, "pickle_protocol": protocol}
    with tempfile.TemporaryDirectory() as folder:
        assert held(saved(Path(folder, "a"), state, **options)) == expected(state)


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=40)
@given(checkpoints)
def test_distributed_checkpoint(state):
    with tempfile.TemporaryDirectory() as folder:
        dcp.save(state, storage_writer=dcp.FileSystemWriter(folder, sync_files=False), no_dist=True)
        assert held(folder) == expected(state)


@given(st.dictionaries(keys, tensors(SAFE_DTYPES), min_size=1, max_size=4))
def test_safetensors(state):
    with tempfile.TemporaryDirectory() as folder:
        copies = {name: tensor.contiguous().clone() for name, tensor in state.items()}
        safetensors.torch.save_file(copies, Path(folder, "a"))
        assert held(Path(folder, "a")) == expected(state)


@given(st.lists(tensors(NUMPY_DTYPES), min_size=1, max_size=4), st.booleans(), st.booleans())
def test_npz(values, compressed, swapped):
    state = {f"t{n}": tensor.numpy() for n, tensor in enumerate(values)}
    arrays = {
        name: array.byteswap().view(array.dtype.newbyteorder()) if swapped else array
        for name, array in state.items()
    }
    with tempfile.TemporaryDirectory() as folder:
        (np.savez_compressed if compressed else np.savez)(Path(folder, "a.npz"), **arrays)
        assert held(Path(folder, "a.npz")) == expected(state)


@given(checkpoints, tensors(SAFE_DTYPES), st.integers(0, 1000))
def test_one_flipped_bit_is_found_wherever_it_is(state, tensor, position):
    assume(tensor.numel())
    flipped = tensor.flatten().clone(memory_format=torch.contiguous_format)
    flipped.view(torch.uint8)[position % flipped.nbytes] ^= 1
    with tempfile.TemporaryDirectory() as folder:
        a = saved(Path(folder, "a"), [state, tensor])
        b = saved(Path(folder, "b"), [state, flipped.view(tensor.shape)])
        assert failures(a, b) == {"1": "different"}
