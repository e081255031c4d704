"""The key-value store in which ranks find each other.

It stands in for torch's TCPStore, which listens on every address and asks for no token.
"""

import threading

from unscathed.core import wire


class Rendezvous:
    def __init__(self) -> None:
        self._values: dict[str, bytes] = {}
        self._changed = threading.Condition()
        self._closing = False

    def serve(self, channel: wire.Channel) -> None:
        while True:
            request, value = channel.receive()
            with self._changed:
                answer = self._answer(request, value)
            channel.send({"found": answer is not None}, answer or b"")

    def close(self) -> None:
        with self._changed:
            self._closing = True
            self._changed.notify_all()

    def _answer(self, request: wire.Message, value: bytes) -> bytes | None:
        key = request["key"]
        if request["op"] == "get":
            self._changed.wait_for(lambda: key in self._values or self._closing, request["seconds"])
            return self._values.get(key)
        if request["op"] == "delete":
            return self._values.pop(key, None)
        if request["op"] == "add":
            value = b"%d" % (int(self._values.get(key, b"0")) + request["amount"])
        self._values[key] = value
        self._changed.notify_all()
        return value
