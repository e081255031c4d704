"""What a job would compile for its GPU."""

import os
from typing import Any

import torch

from unscathed.probe._emulated.limits import refuse
from unscathed.probe._emulated.patching import Function, replace, wrap


def run_eagerly(dynamo: Any) -> None:
    """`torch.compile` still wraps a model, since that changes the keys of its `state_dict`."""
    dynamo.set_stance("force_eager")


def refuse_triton(jit: Any) -> None:
    def run(kernel: Any, *arguments: Any, **options: Any) -> None:
        refuse(f"the Triton kernel {kernel.fn.__name__}")

    replace(jit.JITFunction, run=run)


def provide_nvcc(cpp_extension: Any) -> None:
    """Megatron and DeepSpeed ask the compiler for its version, even if they compile nothing."""
    cpp_extension.CUDA_HOME = os.path.join(os.path.dirname(__file__), "toolkit")


def attend_densely(flex: Any) -> None:
    """Flex attention has no backward pass on the CPU, so it computes every score."""

    def attend(
        original: Function,
        query: Any,
        key: Any,
        value: Any,
        score_mod: Any = None,
        block_mask: Any = None,
        scale: float | None = None,
        enable_gqa: bool = False,
        return_lse: bool = False,
        kernel_options: Any = None,
        *,
        return_aux: Any = None,
    ) -> Any:
        if score_mod or return_lse or any(return_aux or ()):
            refuse("flex attention with more than a mask")
        shape = *query.shape[:3], key.shape[2]
        mask = block_mask and flex.create_mask(block_mask.mask_mod, *shape, device=query.device)
        output = torch.nn.functional.scaled_dot_product_attention(
            query, key, value, mask, scale=scale, enable_gqa=enable_gqa
        )
        return output if return_aux is None else (output, flex.AuxOutput())

    wrap(flex, "flex_attention", attend)
