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


def encoded(message: Message, payload_size: int = 0) -> bytes:
    """What is sent of a message before its payload."""
    text = json.dumps(message, separators=(",", ":")).encode()
    return _SIZES.pack(len(text), payload_size) + text


def take_message(received: bytearray) -> tuple[Message, bytes] | None:
    """Remove the first message and its payload from `received`, if all of it is there."""
    if len(received) < _SIZES.size:
        return None
    text_size, payload_size = _checked_sizes(received[: _SIZES.size])
    text_end = _SIZES.size + text_size
    if len(received) < (end := text_end + payload_size):
        return None
    with memoryview(received) as view:
        text, payload = bytes(view[_SIZES.size : text_end]), bytes(view[text_end:end])
    del received[:end]
    return _decoded(text), payload


def _checked_sizes(header: bytes | bytearray, limit: int | None = None) -> tuple[int, int]:
    text_size, payload_size = _SIZES.unpack(header)
    if text_size > (limit or _MESSAGE_LIMIT) or payload_size > (limit or _PAYLOAD_LIMIT):
        raise ConnectionError("the peer sent a message over the size limit")
    return text_size, payload_size


def _decoded(text: bytes) -> Message:
    try:
        message = json.loads(text)
    except (ValueError, RecursionError):
        message = None
    if not isinstance(message, dict):
        raise ConnectionError("the peer sent something other than a JSON object")
    return message


class Channel:
    """One connection. Any thread may send; one thread receives. A lost peer raises OSError."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket = connection
        self._sending = threading.Lock()
        self._asking = threading.Lock()

    @property
    def own_host(self) -> str:
        return str(self._socket.getsockname()[0])

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, message: Message, payload: bytes = b"") -> None:
        head = encoded(message, len(payload))
        with self._sending:
            self._socket.sendall(head)
            if payload:
                self._socket.sendall(payload)

    def receive(self, limit: int | None = None) -> tuple[Message, bytes]:
        text_size, payload_size = _checked_sizes(self._read(_SIZES.size), limit)
        return _decoded(self._read(text_size)), self._read(payload_size)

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

    def detach(self) -> socket.socket:
        """Give the connection away. Hanging up or closing this channel then leaves it open."""
        return socket.socket(fileno=self._socket.detach())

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
