"""The harness's end of the backend.

Ray's driver takes over signals and logging and may end its process, so it gets one of its own.
"""

import contextlib
import importlib.util
import os
import queue
import re
import socket
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

from unscathed.core import wire
from unscathed.core.errors import UsageError
from unscathed.execution.backends.on_ray.own_cluster import private_env
from unscathed.execution.backends.protocol import Hardware
from unscathed.execution.process import LoggedProcess, describe_exit, module_command

DRIVER_VARIABLE = "UNSCATHED_RAY_DRIVER"
_FOR_THE_RANKS = ("UNSCATHED_", "NCCL_", "GLOO_", "CUBLAS_", "PYTHONPATH")
_KNOCK_S, _JOIN_S, _PATIENCE_S = 10, 60, 300
# Ray's sockets lie some 70 characters below it, and their paths may have 107.
_LONGEST_SCRATCH_PARENT = 16


def require_ray(address: str | None) -> None:
    if importlib.util.find_spec("ray") is None:
        raise UsageError(
            "--backend ray needs Ray, which is not installed. "
            "In a checkout, run: pip install '.[ray]'"
        )
    if address in (None, "auto"):
        return
    if not (match := re.fullmatch(r"([\w.-]+):([0-9]{1,5})", address or "")):
        raise UsageError(
            f"--address is {address!r:.100}. Use the HOST:PORT of Ray's head or 'auto', "
            "on a node of that cluster."
        )
    try:
        socket.create_connection((match[1], int(match[2])), _KNOCK_S).close()
    except (OSError, OverflowError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise UsageError(f"No Ray cluster answers at {address}: {reason}.") from None


class RayBackend:
    def __init__(self, demand: wire.Message, address: str | None, device: str) -> None:
        """`demand` has the reference trainer's `mode`, or the `count` of whole nodes."""
        self.on_loss: Callable[[int], None] = lambda node: None
        self.failure: str | None = None
        self._nodes: list[int] = []
        self._replies: queue.SimpleQueue[wire.Message] = queue.SimpleQueue()
        self._asking = threading.Lock()
        with contextlib.ExitStack() as stack:
            self._start_driver(stack, is_own=address is None)
            self._await_reply()
            env = {k: v for k, v in os.environ.items() if k.startswith(_FOR_THE_RANKS)}
            wanted = {"address": address, "device": device, "env": env, **demand}
            self._channel.send({"op": "open", **wanted})
            if address is None:
                self._await_reply()
            else:
                hint = f"Is {address} the port of its head, usually 6379, and not the dashboard's?"
                self._await_reply(_JOIN_S, hint)
            facts = self._await_reply()
            self._cleanup = stack.pop_all()
        self.host: str = facts["host"]
        self.hardware: Hardware | None = Hardware(facts["machines"], facts["gpus"])

    def nodes(self) -> list[int]:
        return self._nodes

    def ensure_agent(self, node: int, cluster: wire.Endpoint) -> None:
        with contextlib.suppress(OSError):
            self._channel.send({"op": "ensure", "node": node, "cluster": str(cluster)})

    def lose(self, node: int) -> str:
        return str(self._ask({"op": "lose", "node": node})["how"])

    def close(self) -> None:
        with self._cleanup, contextlib.suppress(UsageError):
            self._ask({"op": "close"})

    def _start_driver(self, stack: contextlib.ExitStack, *, is_own: bool) -> None:
        parent = None if len(tempfile.gettempdir()) <= _LONGEST_SCRATCH_PARENT else "/tmp"
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ray", dir=parent)))
        server = stack.enter_context(contextlib.closing(wire.Server(self._listen)))
        env = {DRIVER_VARIABLE: str(server.endpoint), **(private_env(scratch) if is_own else {})}
        command = module_command("unscathed.execution.backends.on_ray.driver")
        self._log = scratch / "driver.log"
        self._driver = LoggedProcess(command, env, str(scratch), self._log)
        stack.callback(self._driver.finish_log)
        stack.callback(self._driver.stop)

    def _listen(self, channel: wire.Channel) -> None:
        self._channel = channel
        try:
            while True:
                message, _ = channel.receive()
                self._note_nodes(message.get("nodes", self._nodes))
                if message["op"] == "reply":
                    self._replies.put(message)
        finally:
            self.failure = "The connection to the Ray cluster was lost, so the run cannot go on."
            self._note_nodes([])

    def _note_nodes(self, alive: list[int]) -> None:
        before, self._nodes = self._nodes, alive
        for node in set(before) - set(alive):
            self.on_loss(node)

    def _ask(self, request: wire.Message) -> wire.Message:
        with self._asking:
            with contextlib.suppress(OSError):
                self._channel.send(request)
            return self._await_reply()

    def _await_reply(self, patience_s: int = _PATIENCE_S, hint: str = "") -> wire.Message:
        for _ in range(10 * patience_s):
            code = self._driver.wait(0)
            with contextlib.suppress(queue.Empty):
                reply = self._replies.get(timeout=0.1)
                if "error" in reply:
                    raise UsageError(reply["error"])
                return reply
            if code is not None:
                self._driver.finish_log()
                last = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
                raise UsageError(f"Ray's driver {describe_exit(code)}: {last[:400]}")
        raise UsageError(f"Ray has not answered for {patience_s} s. {hint}".strip())
