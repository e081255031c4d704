"""The generators of the emulated GPUs. Their state has CUDA's form, but not their numbers."""

import contextlib
import hashlib
import os
import struct
import threading
import weakref
from collections.abc import Iterator
from typing import Any

import torch

from unscathed.probe._emulated import gpus
from unscathed.probe._emulated.patching import Function, replace, wrap

_SEED_AND_OFFSET = struct.Struct("<QQ")
# That of a `torch.Generator` which has not been seeded.
_DEFAULT_SEED = 67280421310721
# CUDA's offsets are multiples of this.
_STRIDE = 4
_HostGenerator: Any = torch.Generator
# A kernel on a GPU borrows the host's generator, from which no other thread may draw meanwhile.
_lock = threading.RLock()
# A kernel is handed another Python object for the same generator.
_by_address: "weakref.WeakValueDictionary[int, GpuGenerator]" = weakref.WeakValueDictionary()


class _AnyGenerator(type(_HostGenerator)):  # type: ignore[misc]
    def __instancecheck__(cls, thing: object) -> bool:
        return cls.__subclasscheck__(type(thing))

    def __subclasscheck__(cls, kind: type) -> bool:
        return type.__subclasscheck__(_HostGenerator if cls is Generator else cls, kind)


class Generator(_HostGenerator, metaclass=_AnyGenerator):  # type: ignore[misc]
    """Stands for `torch.Generator`, which cannot be made for a GPU that is not there."""

    def __new__(cls, device: Any = "cpu") -> Any:
        place = gpus.place_of(device)
        return GpuGenerator(place) if place is not None and place >= 0 else _HostGenerator(device)


class GpuGenerator(_HostGenerator):  # type: ignore[misc]
    def __new__(cls, index: int) -> Any:
        return super().__new__(cls)

    def __init__(self, index: int) -> None:
        self._index, self._seed, self._offset = index, _DEFAULT_SEED, 0
        _by_address[self._cdata] = self

    def __reduce__(self) -> tuple[object, ...]:
        return GpuGenerator, (self._index,), self.get_state()

    @property
    def device(self) -> torch.device:
        return torch.device("cuda", self._index)

    def manual_seed(self, seed: int) -> "GpuGenerator":
        self._seed, self._offset = int(seed) % 2**64, 0
        return self

    def seed(self) -> int:
        return self.manual_seed(int.from_bytes(os.urandom(6), "little")).initial_seed()

    def initial_seed(self) -> int:
        return self._seed

    def get_offset(self) -> int:
        return self._offset

    def set_offset(self, offset: int) -> "GpuGenerator":
        self._offset = offset
        return self

    def get_state(self) -> torch.Tensor:
        return torch.tensor(list(self._packed()), dtype=torch.uint8, device="cpu")

    def set_state(self, state: torch.Tensor) -> "GpuGenerator":
        _require_bytes_on_the_host(state)
        if state.numel() != _SEED_AND_OFFSET.size:
            raise RuntimeError("RNG state is wrong size")
        self._seed, self._offset = _SEED_AND_OFFSET.unpack(bytes(state.tolist()))
        return self

    __setstate__ = set_state

    def clone_state(self) -> "GpuGenerator":
        return GpuGenerator(self._index).set_state(self.get_state())

    @contextlib.contextmanager
    def drawing_through(self, host: torch.Generator) -> Iterator[None]:
        """`host` draws for this generator, and is then put back as it was."""
        saved = _HostGenerator.get_state(host)
        seed = int.from_bytes(hashlib.sha256(self._packed()).digest()[:8], "little")
        _HostGenerator.manual_seed(host, seed)
        seeded = _HostGenerator.get_state(host)
        try:
            yield
        finally:
            # Some kernels only may draw, as attention does with dropout.
            self._offset += 0 if _HostGenerator.get_state(host).equal(seeded) else _STRIDE
            _HostGenerator.set_state(host, saved)

    def _packed(self) -> bytes:
        return _SEED_AND_OFFSET.pack(self._seed, self._offset)


def install() -> None:
    defaults = tuple(map(GpuGenerator, range(gpus.MOST)))
    for generator in defaults:
        generator.seed()
    replace(torch.cuda, default_generators=defaults)
    replace(torch, Generator=Generator)
    replace(torch, set_rng_state=wrap(torch.random, "set_rng_state", _set_host_state))
    os.register_at_fork(after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]


def draw(kernel: Function, place: int, arguments: Any, options: dict[str, Any]) -> Any:
    """Run a kernel that draws random numbers on `place`."""
    given = next(
        (x for x in (*arguments, *options.values()) if isinstance(x, _HostGenerator)), None
    )
    own = _by_address.get(given._cdata) if given else None
    if given and bool(own) != (place >= 0):
        expected, found = ("cpu", "cuda") if own else ("cuda", "cpu")
        raise RuntimeError(f"Expected a '{expected}' device type for generator but found '{found}'")
    with _lock:
        if place < 0:
            return kernel(*arguments, **options)
        generator: Any = own or torch.cuda.default_generators[place]
        with generator.drawing_through(given or torch.default_generator):
            return kernel(*arguments, **options)


def _set_host_state(set_state: Function, new_state: torch.Tensor) -> None:
    _require_bytes_on_the_host(new_state)
    set_state(new_state)


def _require_bytes_on_the_host(state: torch.Tensor) -> None:
    """A checkpoint that is loaded with `map_location="cuda"` breaks this."""
    if not isinstance(state, torch.Tensor) or state.dtype != torch.uint8 or state.is_cuda:
        raise TypeError("RNG state must be a torch.ByteTensor")
