"""Answers the requests of all of a job's processes on one thread.

With a thread for each, thousands of ranks that end a step together would spend most of the time
handing over the interpreter's lock. No call here waits for a peer, which a fault may have stopped
in the middle of a message.
"""

import contextlib
import resource
import selectors
import socket
import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field

from unscathed.core import wire
from unscathed.core.errors import UsageError

Answer = Callable[[wire.Message, bytes], wire.Message]

_READ_SIZE = 1 << 20
_OWN_FILES = 128


@dataclass
class _Peer:
    connection: socket.socket
    answer: Answer
    on_leaving: Callable[[], None]
    received: bytearray = field(default_factory=bytearray)
    unsent: bytes = b""


class Requests:
    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        self._woken, self._wake = socket.socketpair()
        self._selector.register(self._woken, selectors.EVENT_READ)
        self._arrived: list[_Peer] = []
        self._buffer = memoryview(bytearray(_READ_SIZE))
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def take_over(
        self, channel: wire.Channel, answer: Answer, on_leaving: Callable[[], None]
    ) -> None:
        """Answer each request on `channel` from now on, until either side hangs up."""
        connection = channel.detach()
        connection.setblocking(False)
        self._arrived.append(_Peer(connection, answer, on_leaving))
        self._wake.send(b".")

    def close(self) -> None:
        # A forked child may hold a copy of this socket, so closing it would wake nobody.
        with contextlib.suppress(OSError):
            self._wake.shutdown(socket.SHUT_WR)
        self._thread.join()
        for opened in (self._wake, self._woken, self._selector):
            opened.close()

    def _run(self) -> None:
        is_open = True
        while is_open:
            for key, _ in self._selector.select():
                if key.data:
                    self._attend(key.data)
                else:
                    is_open = bool(self._woken.recv(4096))
            while self._arrived:
                peer = self._arrived.pop()
                self._selector.register(peer.connection, selectors.EVENT_READ, peer)
        for key in list(self._selector.get_map().values()):
            if key.data:
                self._drop(key.data)

    def _attend(self, peer: _Peer) -> None:
        try:
            was_sending = bool(peer.unsent)
            with contextlib.suppress(BlockingIOError):
                if not was_sending:
                    self._receive(peer)
                if peer.unsent:
                    peer.unsent = peer.unsent[peer.connection.send(peer.unsent) :]
            if was_sending != bool(peer.unsent):
                awaited = selectors.EVENT_WRITE if peer.unsent else selectors.EVENT_READ
                self._selector.modify(peer.connection, awaited, peer)
        except Exception as error:
            # A request that cannot be understood costs only its sender's connection.
            if not isinstance(error, ConnectionError | TimeoutError):
                traceback.print_exc()
            self._drop(peer)

    def _receive(self, peer: _Peer) -> None:
        if not (size := peer.connection.recv_into(self._buffer)):
            raise ConnectionError("the peer closed the connection")
        peer.received += self._buffer[:size]
        while request := wire.take_message(peer.received):
            peer.unsent += wire.encoded(peer.answer(*request))

    def _drop(self, peer: _Peer) -> None:
        self._selector.unregister(peer.connection)
        with peer.connection, contextlib.suppress(OSError):
            peer.connection.shutdown(socket.SHUT_RDWR)
        peer.on_leaving()


def allow_connections(processes: int) -> None:
    """Raise this process's limit on open files, if it is too low for a connection from each."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    # Twice, since new ranks may connect before the old ones are seen to have gone.
    wanted = 2 * processes + _OWN_FILES
    if hard != resource.RLIM_INFINITY:
        if hard < (needed := processes + _OWN_FILES):
            raise UsageError(
                f"Recording {processes:,} processes takes {needed:,} open files, and the hard "
                f"limit is {hard:,}. Raise it, as with 'ulimit -n {wanted}' as root."
            )
        wanted = min(wanted, hard)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
