"""Streams and events. A kernel has ended when its call returns, so there is nothing to order."""

import time
from typing import Any

import torch

from unscathed.probe._emulated import gpus
from unscathed.probe._emulated.patching import nothing, returning


class Event:
    wait = synchronize = nothing
    query = returning(True)

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self.record()

    def record(self, stream: object = None) -> None:
        self._time = time.perf_counter()

    def elapsed_time(self, end_event: "Event") -> float:
        return (end_event._time - self._time) * 1000


class Stream:
    wait_event = wait_stream = synchronize = __exit__ = nothing
    query = returning(True)
    is_capturing = returning(False)
    priority_range = staticmethod(returning((0, -1)))
    cuda_stream = stream_id = priority = 0
    device_type = 1

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self.device_index = gpus.current()

    def __enter__(self) -> "Stream":
        return self

    @property
    def device(self) -> torch.device:
        return torch.device("cuda", self.device_index)

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record()
        return event
