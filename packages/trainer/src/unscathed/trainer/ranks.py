"""Starting a job's ranks and hearing from them. All messages arrive in one queue, in order."""

import contextlib
import dataclasses
import itertools
import queue
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field

from unscathed.core import wire
from unscathed.execution.nodes import Launcher, cluster_host, open_launcher
from unscathed.execution.process import describe_exit
from unscathed.trainer.config import TrainConfig
from unscathed.trainer.model_files import send_model_file
from unscathed.trainer.rendezvous import Rendezvous

_RANK, _ENGINE = "unscathed.trainer.entry.rank:main", "unscathed.trainer.entry.engine:main"


@dataclass(eq=False)
class Rank:
    cell: int
    rank: int
    handle: int = -1
    # Sent by a thread of its own, since a stopped rank would block a long message for good.
    outbox: queue.SimpleQueue[tuple[wire.Message, bytes] | None] = field(
        default_factory=queue.SimpleQueue
    )

    def __str__(self) -> str:
        return f"cell {self.cell} rank {self.rank}"

    def tell(self, message: wire.Message, payload: bytes = b"") -> None:
        self.outbox.put((message, payload))

    def deliver(self, channel: wire.Channel) -> None:
        # If it cannot be told, its loss is already on its way to the queue.
        with contextlib.suppress(OSError):
            while outgoing := self.outbox.get():
                channel.send(*outgoing)
        channel.hang_up()


@dataclass(frozen=True)
class Received:
    """A message from a rank, or `{"op": "gone", "reason": ...}` when it has ended."""

    sender: Rank
    message: wire.Message
    payload: bytes = field(default=b"", repr=False)


class Ranks:
    launcher: Launcher
    endpoint: wire.Endpoint

    def __init__(self, config: TrainConfig, corpus: bytes, are_engines: bool) -> None:
        self._are_engines = are_engines
        self.rendezvous = Rendezvous()
        self._config = config
        self._corpus = corpus
        self._tickets = itertools.count()
        self._by_ticket: dict[int, Rank] = {}
        self._by_handle: dict[int, Rank] = {}
        self._queue: queue.SimpleQueue[Received | tuple[int, int | None]] = queue.SimpleQueue()

    def start(self, cell: int, rank: int, *, world: str, independent: bool) -> Rank:
        """Ranks with the same `world` form one torch.distributed world."""
        ticket = next(self._tickets)
        started = self._by_ticket[ticket] = Rank(cell, rank)
        argument = {
            "config": dataclasses.asdict(self._config),
            "supervisor": str(self.endpoint),
            "ticket": ticket,
            "cell": cell,
            "rank": rank,
            "world": world,
            "independent": independent,
        }
        entry, name, place = _RANK, f"cell{cell}_rank{rank}", cell
        if self._are_engines:
            entry, name, place = _ENGINE, f"engine{cell}", self._config.mode.cells + cell
        started.handle = self.launcher.start(entry, argument, name=name, place=place)
        self._by_handle[started.handle] = started
        return started

    def kill(self, rank: Rank) -> None:
        """Kill a rank and disconnect it, which ends even one that the kill does not reach."""
        self.launcher.kill(rank.handle)
        rank.outbox.put(None)

    def inbox_is_empty(self) -> bool:
        return self._queue.empty()

    def receive(self, seconds: float | None = None) -> Received | None:
        try:
            item = self._queue.get(timeout=seconds)
        except queue.Empty:
            return None
        if isinstance(item, Received):
            return item
        handle, code = item
        rank = self._by_handle.pop(handle)
        if code == 0:
            # Its last messages may still be on their way, and its channel's end follows them.
            return None
        reason = "was lost with its node" if code is None else describe_exit(code)
        return Received(rank, {"op": "gone", "reason": reason})

    def note_exit(self, handle: int, code: int | None) -> None:
        self._queue.put((handle, code))

    def serve(self, channel: wire.Channel) -> None:
        hello, _ = channel.receive()
        if hello["role"] == "store":
            self.rendezvous.serve(channel)
            return
        if hello["role"] == "file":
            send_model_file(self._config, hello["name"], channel)
            return
        rank = self._by_ticket.pop(hello["ticket"])
        try:
            channel.send({}, self._corpus)
            threading.Thread(target=rank.deliver, args=(channel,), daemon=True).start()
            while True:
                self._queue.put(Received(rank, *channel.receive()))
        finally:
            rank.outbox.put(None)
            self._queue.put(Received(rank, {"op": "gone", "reason": "closed its connection"}))


@contextlib.contextmanager
def open_ranks(config: TrainConfig, corpus: bytes, *, engines: bool = False) -> Iterator[Ranks]:
    ranks = Ranks(config, corpus, engines)
    with contextlib.closing(wire.Server(ranks.serve, cluster_host())) as server:
        ranks.endpoint = server.endpoint
        with contextlib.closing(ranks.rendezvous), open_launcher(ranks.note_exit) as launcher:
            ranks.launcher = launcher
            yield ranks
