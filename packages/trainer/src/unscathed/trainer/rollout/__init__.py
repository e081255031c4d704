"""Reinforcement learning: engines sample from the published weights, and the cells train on that.

Only `engine` and `conversion` import torch. The rest runs in the supervising process.
"""

PIECES = 2
"""Weights are published in pieces, so that a fault can leave an engine half written."""


def digest_text(sums: list[int]) -> str:
    """The digest of a model, from those of its parts."""
    return f"{sum(sums) % 2**128:032x}"
