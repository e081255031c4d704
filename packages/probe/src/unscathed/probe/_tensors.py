"""Reading torch tensors through their memory, with no NumPy and no compiled Python module."""

import ctypes
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from unscathed.core.dtypes import DTYPES
from unscathed.core.errors import UsageError


class Copy(NamedTuple):
    code: str
    shape: list[int]
    data: bytes


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def read(
    tensor: Any, *, keep: bool, digest: Callable[[Any], str] | None = None
) -> tuple[dict[str, Any], Copy | None]:
    """The tensor's dtype, shape and digest, and with `keep` a copy of it for a dump.

    `digest` takes the place of the core's, for which the tensor is copied to the host.
    """
    torch, tensor = sys.modules["torch"], tensor.detach()
    if hasattr(tensor, "to_local"):
        tensor = tensor.to_local()
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    tensor = tensor.resolve_conj().resolve_neg().contiguous()
    if keep or not digest:
        # Not `tensor.cpu()`, which would copy what is on an emulated GPU.
        tensor = torch._C.TensorBase.cpu(tensor)
    dtype, shape = str(tensor.dtype).removeprefix("torch."), list(tensor.shape)
    if dtype not in DTYPES:
        raise UsageError(f"The probe cannot record a tensor of dtype {dtype}.")
    summary = {"dtype": dtype, "shape": shape, "digest": (digest or _core_digest)(tensor)}
    if not keep:
        return summary, None
    size = tensor.numel() * tensor.element_size()
    data = bytes((ctypes.c_char * size).from_address(tensor.data_ptr())) if size else b""
    code = DTYPES[dtype].safetensors
    # A dtype that safetensors lacks is stored as bytes; the entry says what it was.
    return summary, Copy(code, shape, data) if code else Copy("U8", [size], data)


def _core_digest(tensor: Any) -> str:
    from unscathed.core.cabi import digest_memory

    dtype, threads = (
        str(tensor.dtype).removeprefix("torch."),
        sys.modules["torch"].get_num_threads(),
    )
    return digest_memory(tensor.data_ptr(), dtype, list(tensor.shape), threads=threads)
