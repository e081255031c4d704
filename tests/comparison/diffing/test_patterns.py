import math

import pytest
import torch

from support.tensor_files import random

X = random(32, 32)


def with_element(value):
    y = X.clone()
    y[3, 4] = value
    return y


def with_bits_flipped(mask):
    y = X.clone()
    y.view(torch.int32)[3, 4] ^= mask
    return y


CASES = {
    "all zeros in the target": (X, torch.zeros(32, 32)),
    "all zeros in the baseline": (torch.zeros(32, 32), X),
    "scaled by 2": (X, X * 2),
    "scaled by 0.75": (X.bfloat16(), X.bfloat16() * 0.75),
    "scaled by 1.0001": (X, X * 1.0001),
    "scaled by -1": (X, -X),
    "one flipped bit (bit 0)": (X, with_bits_flipped(1)),
    "one flipped bit (bit 27)": (X, with_bits_flipped(1 << 27)),
    "rounded to bf16 in the target": (X, X.bfloat16().float()),
    "rounded to bf16 in the baseline": (X.bfloat16(), X),
    "NaNs in the target": (X, with_element(math.nan)),
    "infinities in the baseline": (with_element(math.inf), X),
    "transposed": (X, X.T.contiguous()),
    "only the signs of zeros": (torch.zeros(4), -torch.zeros(4)),
    "equal values": (X.half(), X.half().float()),
}


@pytest.mark.parametrize("pattern", CASES)
def test_a_pattern_is_named(judged, pattern):
    found = judged(*CASES[pattern])
    assert (found.passed, found.pattern) == (False, pattern)


def test_a_transposed_matrix_of_another_shape_is_named(judged):
    found = judged(X[:5], X[:5].T)
    assert (found.status, found.pattern) == ("shape_mismatch", "transposed")
    assert judged(X[:5], X[:5].reshape(32, 5)).pattern is None


@pytest.mark.parametrize(
    "target",
    [
        random(32, 32, seed=1),
        X + 1e-3 * random(32, 32, seed=1),
        X + 0.5,
        with_bits_flipped(3),
        torch.cat([X[:16], X[16:] * 2]),
        torch.cat([X[:1], torch.zeros(31, 32)]),
        X.half().float(),
    ],
    ids=["other", "noise", "shifted", "two bits", "half scaled", "nearly zeros", "fp16"],
)
def test_no_pattern_is_claimed_that_is_not_there(judged, target):
    found = judged(X, target)
    assert (found.status, found.pattern) == ("different", None)
