"""Where a tensor is. The mark is on its storage, so that views share it."""

import contextlib
import threading
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from unscathed.probe._emulated.gpus import HOST

UNDECIDED = -2
"""The place of what torch's C++ has allocated beside a tensor whose mark it cannot see.

Such a tensor, as a bucket of DDP's, counts as on the host until data from a GPU is written to it.
"""
_MARK = "_emulated_place"
_TensorBase: Any = torch._C.TensorBase


class _Thread(threading.local):
    asked_place: int | None = None


thread = _Thread()


@contextlib.contextmanager
def allocating_on(place: int) -> Iterator[None]:
    before, thread.asked_place = thread.asked_place, place
    try:
        yield
    finally:
        thread.asked_place = before


def storage_of(tensor: Any) -> torch.UntypedStorage | None:
    """None if it has no memory. A subclass such as DTensor answers for the tensor inside it."""
    with torch._C.DisableTorchFunction():
        while hasattr(tensor, "__tensor_flatten__"):
            tensor = getattr(tensor, tensor.__tensor_flatten__()[0][0])
        if not _TensorBase.is_cpu.__get__(tensor):
            return None
        if tensor.is_sparse:
            tensor = tensor._values()
        return tensor.untyped_storage() if torch._C._has_storage(tensor) else None


def place_of_storage(storage: object) -> int:
    return getattr(storage, _MARK, HOST)


def place_of(tensor: Any) -> int:
    return getattr(storage_of(tensor), _MARK, HOST)


def mark(storage: torch.UntypedStorage, place: int) -> torch.UntypedStorage:
    setattr(storage, _MARK, place)
    return storage


def settle(tensor: Any) -> None:
    """The job itself writes to it, and so takes it for what it says it is: on the host."""
    if (storage := storage_of(tensor)) is not None and place_of_storage(storage) == UNDECIDED:
        mark(storage, HOST)


def storages_in(things: Iterable[object]) -> list[torch.UntypedStorage]:
    found = map(storage_of, tensors_in(things))
    return [storage for storage in found if storage is not None]


def tensors_in(things: Iterable[object]) -> Iterator[torch.Tensor]:
    for thing in things:
        if isinstance(thing, torch.Tensor):
            yield thing
        elif isinstance(thing, list | tuple):
            yield from tensors_in(thing)
