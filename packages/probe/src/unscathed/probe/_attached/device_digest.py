"""A digest made of integer tensor operations, so that only 8 bytes leave a GPU.

Each 64-bit word is scrambled with its position, and the results are added. Integers wrap and add up
alike in any order, so every device gives the same. It detects accidents, not forgery.
"""

import torch

# The words at a time, which bounds the memory that it takes on the device to about 100 MiB.
_CHUNK = 1 << 22
_WORD = 8
# Odd, so that a product with one loses no bit.
_FIRST, _STRIDE, _MIX = 0x2545F4914F6CDD1D, 0x5851F42D4C957F2D, 0x14057B7EF767814F


def digest_on_device(tensor: torch.Tensor) -> str:
    """16 hex digits of a contiguous tensor's bytes. They are zeros if all of those are."""
    total = torch.zeros((), dtype=torch.int64, device=tensor.device)
    data = tensor.as_strided([tensor.numel()], [1]).view(torch.uint8)
    for start in range(0, len(data), _CHUNK * _WORD):
        words = _as_words(data[start : start + _CHUNK * _WORD])
        first = start // _WORD
        keys = torch.arange(first, first + len(words), device=tensor.device)
        keys.mul_(_STRIDE).mul_(2).add_(_FIRST)
        total += _fold(_fold(_fold(words).mul_(keys)).mul_(_MIX)).sum()
    return f"{int(total) % 2**64:016x}"


def scrambled(words: torch.Tensor) -> torch.Tensor:
    """In place. No two words give the same, and zero gives zero."""
    return _fold(_fold(_fold(words).mul_(_FIRST)).mul_(_MIX))


def _as_words(data: torch.Tensor) -> torch.Tensor:
    """A copy, since a view need not be aligned. Zeros fill the last word."""
    padded = data.new_zeros(-(-len(data) // _WORD) * _WORD)
    padded[: len(data)] = data
    return padded.view(torch.int64)


def _fold(words: torch.Tensor) -> torch.Tensor:
    """Mixes the high half of each word into its low half, in place. It can be undone."""
    return words.bitwise_xor_((words >> 32).bitwise_and_(0xFFFFFFFF))
