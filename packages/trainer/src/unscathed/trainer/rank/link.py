"""A rank's connection to the ranks at its position in other cells.

When a peer dies, a gloo operation may block until its time-out, and so may dropping its group.
So a link builds, uses and drops its group on a thread of its own, which can be abandoned. It
carries host memory on every device, because abandoning NCCL would leave kernels running on the GPU.
"""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from unscathed.trainer.rank.store import TIMEOUT, SupervisorStore

T = TypeVar("T")
_Job = tuple[Callable[[Any], Any], Future[Any]]


class Link:
    def __init__(self, store: SupervisorStore, cells: list[int], own_cell: int) -> None:
        self._store = store
        self._cells = cells
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self.connected: Future[None] = Future()
        threading.Thread(target=self._work, args=(cells.index(own_cell),), daemon=True).start()

    def abandon(self) -> None:
        self._jobs.put(None)
        self._store.channel.hang_up()

    def all_reduce(self, tensor: torch.Tensor) -> Future[torch.Tensor]:
        # A copy, since an abandoned operation may still write to its tensor.
        copy = tensor.to("cpu", copy=True)

        def reduce(group: Any) -> torch.Tensor:
            group.allreduce([copy]).wait()
            return copy

        return self._submit(reduce)

    def send(self, tensor: torch.Tensor, cell: int) -> Future[None]:
        return self._submit(lambda group: group.send([tensor], self._cells.index(cell), 0).wait())

    def receive(self, tensor: torch.Tensor, cell: int) -> Future[None]:
        return self._submit(lambda group: group.recv([tensor], self._cells.index(cell), 0).wait())

    def _submit(self, operation: Callable[[Any], T]) -> Future[T]:
        future: Future[T] = Future()
        self._jobs.put((operation, future))
        return future

    def _work(self, position: int) -> None:
        future: Future[Any] = self.connected
        try:
            group = dist.ProcessGroupGloo(self._store, position, len(self._cells), TIMEOUT)
            future.set_result(None)
            while job := self._jobs.get():
                operation, future = job
                future.set_result(operation(group))
        except (RuntimeError, OSError) as error:
            # A new exception, because the traceback would carry the group to another thread.
            future.set_exception(ConnectionError(str(error).partition("\n")[0]))
        finally:
            self._store.channel.close()
