"""Switching off dropout and batch statistics, in a control run.

With them, a step's gradients depend on how its batch is split, so two sizes cannot be compared.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

_DROPOUTS = (
    *("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout", "feature_alpha_dropout"),
)


def is_installed() -> bool:
    return functional.batch_norm is _batch_norm


def install() -> None:
    if is_installed():
        return
    module: Any = functional
    for name in _DROPOUTS:
        setattr(module, name, _as_in_evaluation(getattr(module, name)))
    module.scaled_dot_product_attention = _attention_without_dropout
    module.batch_norm = _batch_norm


def _as_in_evaluation(function: Callable[..., Any]) -> Callable[..., Any]:
    signature = inspect.signature(function)

    @functools.wraps(function)
    def evaluating(*arguments: Any, **keywords: Any) -> Any:
        return function(**signature.bind(*arguments, **keywords).arguments | {"training": False})

    return evaluating


_attention, _normalise = functional.scaled_dot_product_attention, functional.batch_norm


def _attention_without_dropout(*arguments: Any, **keywords: Any) -> Any:
    keywords.pop("dropout_p", None)
    # The fifth argument is the rate.
    rest = [0.0, *arguments[5:]] if arguments[4:] else []
    return _attention(*arguments[:4], *rest, **keywords)


def _batch_norm(
    input: torch.Tensor, running_mean: Any, running_var: Any, *arguments: Any, **keywords: Any
) -> Any:
    if running_mean is None:
        running_mean, running_var = input.new_zeros(input.shape[1]), input.new_ones(input.shape[1])
    return _as_in_evaluation(_normalise)(input, running_mean, running_var, *arguments, **keywords)
