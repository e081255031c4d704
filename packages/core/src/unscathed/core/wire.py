"""Messages between the processes of a run: JSON plus raw bytes over TCP, never pickles.

Others on a machine or cluster can reach these sockets, so a connection counts only once it has
shown the server's token. This module runs inside users' jobs and needs only the standard library.
"""

import contextlib
import hmac
import json
import secrets
import socket
import struct
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Message = dict[str, Any]

PROBE_VARIABLE = "UNSCATHED_PROBE"
RANK_ID_VARIABLE = "UNSCATHED_RANK_ID"

_SIZES = struct.Struct("!IQ")
_MESSAGE_LIMIT = 1 << 28
_PAYLOAD_LIMIT = 1 << 37
_GREETING_LIMIT = 1 << 10
_GREETING_SECONDS = 60


@dataclass(frozen=True)
class Endpoint:
    """Where a server listens, and the token that it asks for."""

    host: str
    port: int
    token: str

    def __str__(self) -> str:
        return f"{self.host}:{self.port}/{self.token}"

    @classmethod
    def parse(cls, text: str) -> "Endpoint":
        address, _, token = text.partition("/")
        host, _, port = address.rpartition(":")
        return cls(host, int(port), token)


class Channel:
    """One connection. Any thread may send; one thread receives. A lost peer raises OSError."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket = connection
        self._sending = threading.Lock()
        self._asking = threading.Lock()

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, message: Message, payload: bytes = b"") -> None:
        text = json.dumps(message, separators=(",", ":")).encode()
        with self._sending:
            self._socket.sendall(_SIZES.pack(len(text), len(payload)) + text)
            if payload:
                self._socket.sendall(payload)

    def receive(self, limit: int | None = None) -> tuple[Message, bytes]:
        text_size, payload_size = _SIZES.unpack(self._read(_SIZES.size))
        if text_size > (limit or _MESSAGE_LIMIT) or payload_size > (limit or _PAYLOAD_LIMIT):
            raise ConnectionError("the peer sent a message over the size limit")
        try:
            message = json.loads(self._read(text_size))
        except (ValueError, RecursionError):
            message = None
        if not isinstance(message, dict):
            raise ConnectionError("the peer sent something other than a JSON object")
        return message, self._read(payload_size)

    def ask(self, message: Message, payload: bytes = b"") -> tuple[Message, bytes]:
        with self._asking:
            self.send(message, payload)
            return self.receive()

    def hang_up(self) -> None:
        """End the conversation, waking any thread that is blocked on it."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        """Release this process's handle alone, so a forked child may call it."""
        self._socket.close()

    def _read(self, size: int) -> bytes:
        pieces = []
        while size:
            piece = self._socket.recv(min(size, 1 << 22))
            if not piece:
                raise ConnectionError("the peer closed the connection")
            pieces.append(piece)
            size -= len(piece)
        return b"".join(pieces)


def connect(endpoint: Endpoint | str) -> Channel:
    if isinstance(endpoint, str):
        endpoint = Endpoint.parse(endpoint)
    channel = Channel(socket.create_connection((endpoint.host, endpoint.port)))
    channel.send({"token": endpoint.token})
    return channel


class Server:
    """Calls `serve` on its own thread for each connection that shows the token."""

    def __init__(self, serve: Callable[[Channel], None], host: str = "127.0.0.1") -> None:
        self._serve = serve
        self._listener = socket.create_server((host, 0), backlog=1024)
        self.endpoint = Endpoint(host, self._listener.getsockname()[1], secrets.token_hex(16))
        self._open: dict[Channel, threading.Thread] = {}
        self._closing = False
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def close(self) -> None:
        self._closing = True
        # Closing a listener does not wake accept() everywhere; a connection does.
        socket.create_connection((self.endpoint.host, self.endpoint.port)).close()
        self._acceptor.join()
        self._listener.close()
        for channel, thread in self._open.copy().items():
            channel.hang_up()
            thread.join()

    def _accept(self) -> None:
        while not self._closing:
            with contextlib.suppress(OSError):
                connection, _ = self._listener.accept()
                channel = Channel(connection)
                thread = threading.Thread(target=self._run, args=(channel, connection), daemon=True)
                self._open[channel] = thread
                thread.start()

    def _run(self, channel: Channel, connection: socket.socket) -> None:
        try:
            with contextlib.suppress(ConnectionError, TimeoutError):
                connection.settimeout(_GREETING_SECONDS)
                token = json.dumps(channel.receive(_GREETING_LIMIT)[0].get("token"))
                connection.settimeout(None)
                if hmac.compare_digest(token, json.dumps(self.endpoint.token)):
                    self._serve(channel)
        finally:
            channel.hang_up()
            channel.close()
            del self._open[channel]
