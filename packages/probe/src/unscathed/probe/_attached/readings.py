"""Values as text that is equal just if they are, under names such as `weights/fc.bias`."""

import contextlib
import hashlib
import os
import random
import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any, Protocol

import torch
from torch.utils._python_dispatch import _disable_current_modes

from unscathed.core.errors import UsageError
from unscathed.core.probe_variables import EMULATION_VARIABLE
from unscathed.core.secrets import digest_of_text, stored_value
from unscathed.probe import _tensors
from unscathed.probe._attached import process
from unscathed.probe._attached.device_digest import digest_on_device
from unscathed.probe._evidence import as_safetensors, leaves

UNREADABLE = "unreadable"
_TEXT_LIMIT = 100
_DEPTH = 8
# It may be the number of an account or a card.
_LONG_INTEGER = re.compile(r"[0-9]{9,}")
_trains_on_a_gpu = False


class Shards(Protocol):
    def add(self, key: str, tensor: Any) -> None: ...

    def hold(self, key: str) -> None:
        """This rank's optimizer updates that parameter, whether it has state for it or not."""

    def with_plain(self, values: dict[str, str]) -> dict[str, Any]: ...


class Readings:
    def __init__(self, dumped_parts: tuple[str, ...] = ()) -> None:
        self.values: dict[str, str] = {}
        self.shards: Shards | None = None
        """If it is set, it gets each tensor too."""
        self._dumped_parts = tuple(f"{part}/" for part in dumped_parts)
        self._copies: dict[str, _tensors.Copy] = {}

    def add(self, name: str, value: Any, depth: int = 0) -> None:
        """What is neither a tensor nor plain data is left out."""
        if isinstance(value, torch.Tensor):
            self._add_tensor(name, value)
        elif _is_plain(value):
            self.add_text(name, _plain_text(value))
        elif type(value).__module__ == "numpy" and not value.dtype.hasobject:
            if value.size == 1:
                self.add(name, value.item())
            else:
                self.values[name] = f"{value.dtype}{list(value.shape)} {_hash(value.tobytes())}"
        elif isinstance(value, list | tuple) and all(map(_is_plain, value)):
            self.add_text(name, f"[{', '.join(map(_plain_text, value))}]")
        elif isinstance(value, dict | list | tuple) and depth < _DEPTH:
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                if _is_plain(key):
                    self.add(f"{name}/{key}", item, depth + 1)

    def add_nested(self, name: str, values: object) -> None:
        """What the job itself asks us to compare. Nothing of it may be left out."""
        for key, leaf in leaves("", values):
            (self.add_text if isinstance(leaf, str) else self.add)(f"{name}/{key}", leaf)

    def add_text(self, name: str, text: str) -> None:
        salt = process.current.privacy.salt if process.current else b""
        if len(text) > _TEXT_LIMIT or _LONG_INTEGER.fullmatch(text):
            self.values[name] = digest_of_text(text, salt)
        else:
            self.values[name] = stored_value(name, text, salt)

    def add_generator(self, name: str, generator: Any) -> None:
        if isinstance(generator, torch.Generator):
            self.add(name, generator.get_state())
        elif generator is random or isinstance(generator, random.Random):
            if not isinstance(generator, random.SystemRandom):
                _, words, gauss = generator.getstate()
                self.values[name] = f"state {hash((words, gauss or 0.0)):x}"
        else:
            is_modern = not hasattr(generator, "get_state")
            state = (
                generator.bit_generator.state if is_modern else generator.get_state(legacy=False)
            )
            inner = Readings()
            inner.add("", state)
            self.values[name] = f"state {_hash(repr(inner.values).encode())}"

    def add_global_generators(self) -> None:
        self.add_generator("rng/torch", torch.default_generator)
        self.add_generator("rng/random", random)
        if "numpy.random" in sys.modules:
            self.add_generator("rng/numpy.random", sys.modules["numpy.random"])
        if torch.cuda.is_initialized():
            self.add("rng/torch.cuda", torch.cuda.get_rng_state())
        # Megatron draws the dropout of a split layer from a stream of its own.
        megatron = sys.modules.get("megatron.core.tensor_parallel.random")
        tracker = getattr(megatron, "_CUDA_RNG_STATE_TRACKER", None)
        for name, state in getattr(tracker, "states_", {}).items():
            self.add(f"rng/{name}", state.get_state() if hasattr(state, "get_state") else state)

    def dump(self) -> bytes:
        return as_safetensors(self._copies) if self._copies else b""

    def _add_tensor(self, name: str, tensor: Any) -> None:
        if torch.nn.parameter.is_lazy(tensor):
            return
        if self.shards:
            self.shards.add(name, tensor)
        tensor = local(tensor)
        if hasattr(tensor, "__tensor_flatten__"):
            # A subclass, such as a quantised weight, keeps its data in other tensors.
            for inner in tensor.__tensor_flatten__()[0]:
                self.add(f"{name}.{inner}", getattr(tensor, inner))
        else:
            plain = tensor.int_repr() if tensor.is_quantized else tensor
            self.values[name] = self._tensor(name, plain)

    def _tensor(self, name: str, tensor: torch.Tensor) -> str:
        try:
            if not address_of(tensor) and tensor.numel() and tensor.layout == torch.strided:
                return UNREADABLE
            keep = name.startswith(self._dumped_parts)
            digest = digest_on_device if _trains_on_a_gpu else None
            summary, copy = _tensors.read(tensor, keep=keep, digest=digest)
        except (RuntimeError, UsageError):
            return UNREADABLE
        if copy:
            self._copies[name] = copy
        # A checkpoint may turn a step count from a number into a tensor.
        if not tensor.dim():
            return _plain_text(tensor.item())
        return f"{summary['dtype']}{summary['shape']} {summary['digest']}"


@contextlib.contextmanager
def out_of_sight() -> Iterator[None]:
    """The job's modes and subclasses do not see our operations, which they might count or save."""
    with _disable_current_modes(), torch._C.DisableTorchFunction(), torch.no_grad():
        yield


def choose_digest(parameters: Iterable[torch.Tensor]) -> None:
    """A job that trains on a real GPU has all its tensors digested where they are.

    That goes for the host's too, since a resume may leave one on the other side.
    """
    global _trains_on_a_gpu
    if not _trains_on_a_gpu and torch.cuda.is_initialized() and not os.getenv(EMULATION_VARIABLE):
        _trains_on_a_gpu = any(parameter.is_cuda for parameter in parameters)


def local(tensor: Any) -> Any:
    """This rank's shard of a DTensor, or of a parameter of DeepSpeed's. It takes no collective."""
    shards = (getattr(tensor, name, None) for name in ("_local_tensor", "ds_tensor"))
    return next((shard for shard in shards if shard is not None), tensor)


def address_of(tensor: Any) -> int:
    """0 if it has no memory of its own, as when FSDP has freed it."""
    try:
        tensor = local(tensor)
        return int(tensor.data_ptr()) if tensor.untyped_storage().nbytes() else 0
    except (RuntimeError, AttributeError, ValueError):
        return 0


def _is_plain(value: object) -> bool:
    return value is None or isinstance(value, int | float | complex | str)


def _plain_text(value: object) -> str:
    if isinstance(value, float):
        return float.__repr__(value).removesuffix(".0")
    return hex(value) if isinstance(value, int) and value.bit_length() > 1000 else repr(value)


def _hash(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=16).hexdigest()
