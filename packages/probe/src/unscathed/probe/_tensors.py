"""Reading torch tensors through their memory, with no NumPy and no compiled Python module."""

import ctypes
import sys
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


def read(tensor: Any, *, keep: bool) -> tuple[dict[str, Any], Copy | None]:
    """The tensor's dtype, shape and digest, and with `keep` a copy of it for a dump."""
    from unscathed.core.cabi import digest_memory

    torch, tensor = sys.modules["torch"], tensor.detach()
    if hasattr(tensor, "to_local"):
        tensor = tensor.to_local()
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    tensor = tensor.cpu().resolve_conj().resolve_neg().contiguous()
    dtype, shape = str(tensor.dtype).removeprefix("torch."), list(tensor.shape)
    if dtype not in DTYPES:
        raise UsageError(f"The probe cannot record a tensor of dtype {dtype}.")
    digest = digest_memory(tensor.data_ptr(), dtype, shape, threads=torch.get_num_threads())
    summary = {"dtype": dtype, "shape": shape, "digest": digest}
    if not keep:
        return summary, None
    size = tensor.numel() * tensor.element_size()
    data = bytes((ctypes.c_char * size).from_address(tensor.data_ptr())) if size else b""
    code = DTYPES[dtype].safetensors
    # A dtype that safetensors lacks is stored as bytes; the entry says what it was.
    return summary, Copy(code, shape, data) if code else Copy("U8", [size], data)
