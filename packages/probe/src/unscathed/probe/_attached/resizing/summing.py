"""Computing a shard's sums where the tensor is, with no collective."""

import math
from collections.abc import Sequence

import torch

from unscathed.core.shard_sums import MODULUS, Sums, added, axis_base, axis_frequencies
from unscathed.probe._attached.device_digest import scrambled

# The elements at a time, which bounds the memory that it takes.
_CHUNK = 1 << 20
_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def sums_of(tensor: torch.Tensor, indices: Sequence[torch.Tensor]) -> Sums:
    """`indices` has, for each axis, where the tensor's elements lie in the whole."""
    if not tensor.numel():
        return added([])
    rows, *others = (_beside(tensor, index) for index in indices)
    matrix, row_weights = tensor.reshape(len(rows), -1), _weights(0, rows)
    column_weights, column_angles = rows.new_ones(1), _angles(0, rows.new_zeros(1))
    for axis, index in enumerate(others, 1):
        column_weights = torch.outer(column_weights, _weights(axis, index)).flatten()
        column_angles = (column_angles[:, None] + _angles(axis, index)).flatten(0, 1)
    cosines, sines = column_angles.cos(), column_angles.sin()
    parts, height = [], max(_CHUNK // matrix.shape[1], 1)
    for at in (slice(top, top + height) for top in range(0, len(rows), height)):
        words, values = _words(matrix[at]), matrix[at].double()
        of_rows = (words * column_weights).sum(1) * row_weights[at]
        exact = (of_rows.sum(), (of_rows * rows[at]).sum(), words.sum())
        digest, by_row, unordered = (int(total) % MODULUS for total in exact)
        angles = _angles(0, rows[at])
        turns = torch.complex(angles.cos(), angles.sin())
        projections = (torch.complex(values @ cosines, values @ sines) * turns).sum(0)
        squares = float(values.square().sum())
        parts.append(Sums(digest, by_row, unordered, squares, tuple(projections.tolist())))
    return added(parts)


def row_digests(batch: torch.Tensor) -> list[str]:
    """One for each sample. Zeros at the end of a sample, as its padding, do not change it."""
    rows = batch.reshape(len(batch), math.prod(batch.shape[1:]))
    weights = _weights(1, _beside(rows, torch.arange(rows.shape[1], device="cpu")))
    return [f"{digest % MODULUS:016x}" for digest in (_words(rows) * weights).sum(1).tolist()]


def can_be_summed(tensor: torch.Tensor) -> bool:
    is_plain = tensor.layout == torch.strided and not hasattr(tensor, "__tensor_flatten__")
    return is_plain and not (tensor.is_quantized or tensor.is_complex() or tensor.is_nested)


def _beside(tensor: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
    """On the device where the tensor really is. An emulated GPU's names another."""
    return tensor.new_empty(len(index), dtype=torch.int64).copy_(index)


def _words(values: torch.Tensor) -> torch.Tensor:
    bits = values.contiguous().view(_INTEGERS[values.element_size()])
    return scrambled(bits.to(torch.int64, copy=True))


def _weights(axis: int, index: torch.Tensor) -> torch.Tensor:
    # Integers wrap, so these are the powers under the modulus.
    factors = index.new_full([int(index.max()) + 1 if len(index) else 1], axis_base(axis))
    factors[0] = 1
    return factors.cumprod(0)[index]


def _angles(axis: int, index: torch.Tensor) -> torch.Tensor:
    positions = index.double()
    return torch.outer(positions, positions.new_tensor(axis_frequencies(axis)))
