"""Which emulated GPUs there are, and which is the current one."""

import os
import threading
from typing import Any

import torch

MOST = 64
HOST = -1
"""The place of what is on no GPU. Every other place is the index of a GPU."""

_highest_used = 0


class _Thread(threading.local):
    current = 0


_thread = _Thread()


def count() -> int:
    """As many as are visible, or else one for each local rank. Naming a further one adds it."""
    visible = [name for name in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if name]
    ranks = os.environ.get("LOCAL_WORLD_SIZE") or os.environ.get("WORLD_SIZE") or "1"
    return max(len(visible) or min(int(ranks), MOST), _highest_used + 1)


def current() -> int:
    return _thread.current


def use(index: int) -> int:
    """As on a GPU, the first use runs what the job has asked for so far, such as its seeding."""
    global _highest_used
    _highest_used = max(_highest_used, index)
    torch.cuda.init()
    return index


def switch_to(index: int) -> int:
    """Returns the GPU that was current. A negative index changes nothing."""
    if index < 0:
        return -1
    before, _thread.current = _thread.current, use(index)
    return before


def place_of(device: Any) -> int | None:
    """None for any other device, such as `meta`, and for what is no device."""
    if type(device) is int:
        return use(device)
    if not isinstance(device, str | torch.device):
        return None
    kind, _, index = str(device).partition(":")
    if kind == "cuda":
        return use(int(index) if index else _thread.current)
    return HOST if kind == "cpu" else None


def name_of(place: int) -> str:
    return "cpu" if place < 0 else f"cuda:{place}"
