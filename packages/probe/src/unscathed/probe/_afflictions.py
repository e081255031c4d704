"""The faults that a process lives on with: a corrupted weight, and a disk that is full."""

import contextlib
import math
import resource
import signal
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from unscathed.faults.injectors import limit_files
from unscathed.probe._evidence import leaves

Report = Callable[[int, str], None]
"""Records what the fault with that index has done."""

# High enough that the rounding of an update cannot undo it.
_FLIPPED_BIT = 4
# A pointer to a checkpoint fits, and a checkpoint does not.
_ROOM_IN_A_FILE = 100


class Corruption:
    """It waits for the job to show its weights, if it has not yet."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._weights: Mapping[str, object] = {}
        self._owed: list[tuple[int, str]] = []

    def see(self, weights: Mapping[str, object]) -> None:
        self._weights = weights or self._weights
        self._settle()

    def strike(self, index: int, kind: str) -> None:
        self._owed.append((index, kind))
        self._settle()

    def _settle(self) -> None:
        if not self._owed:
            return
        found = [(name, t) for name, t in leaves("", self._weights) if _can_be_corrupted(t)]
        found = [(name, tensor) for name, tensor in found if tensor.dim() > 1] or found
        while found and self._owed:
            (index, kind), (name, tensor) = self._owed.pop(0), found[len(found) // 2]
            self._report(index, f"{name}{_corrupt(tensor, kind)}")


def _can_be_corrupted(leaf: Any) -> bool:
    return not isinstance(leaf, str) and leaf.is_floating_point() and leaf.numel() > 0


def _corrupt(weight: Any, kind: str) -> str:
    torch = sys.modules["torch"]
    # Megatron would overwrite a bf16 weight from its master copy.
    tensor = getattr(weight, "main_param", weight).data
    tensor = tensor.to_local() if hasattr(tensor, "to_local") else tensor
    largest, at = int(tensor.float().abs().argmax()), list[int]()
    for size in reversed(tensor.shape):
        largest, place = divmod(largest, size)
        at.insert(0, place)
    if kind == "nan":
        tensor[tuple(at)] = math.nan
        return f"{at} became NaN"
    as_integers = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
    tensor.view(as_integers[tensor.element_size()])[tuple(at)] ^= 1 << _FLIPPED_BIT
    return f"{at} had bit {_FLIPPED_BIT} flipped"


class DiskTrouble:
    """A fault stays until it has stopped a write, since a save may be given up before any."""

    def __init__(self, report: Report) -> None:
        self.faults: list[tuple[int, str]] = []
        self._report = report

    @contextlib.contextmanager
    def during_a_save(self) -> Iterator[None]:
        if not self.faults:
            yield
            return
        index, kind = self.faults[0]
        room = limit_files(_ROOM_IN_A_FILE, fatal=kind == "torn_write")
        # A blocked signal stays pending, and so tells of a write that was refused.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGXFSZ] * (kind == "disk_full"))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, room)
            was_refused = signal.SIGXFSZ in signal.sigpending()
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            if was_refused:
                self.faults.pop(0)
                self._report(index, "a write was refused")
