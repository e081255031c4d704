"""A node's agent: imports a job's code once, then forks its ranks on request.

Importing torch and Megatron takes seconds and a fork takes milliseconds, which is what makes a heal
quick. The agent has one thread, so that forking is safe. It sends its ranks' output to the cluster.
"""

import contextlib
import faulthandler
import gc
import importlib
import os
import select
import signal
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

from unscathed.core import wire
from unscathed.execution import _lifetime
from unscathed.execution.backends.protocol import AGENT_VARIABLE


@dataclass
class _Child:
    id: int
    pid: int
    output: int | None


class _Agent:
    def __init__(self, channel: wire.Channel) -> None:
        self._channel = channel
        self._exits = _lifetime.child_exits()
        self._children: dict[int, _Child] = {}

    def run(self) -> NoReturn:
        while True:
            outputs = {c.output: c for c in self._children.values() if c.output is not None}
            control = self._channel.fileno()
            ready = select.select([control, self._exits, *outputs], [], [])[0]
            for output in outputs.keys() & ready:
                self._forward(outputs[output])
            if self._exits in ready:
                os.read(self._exits, 4096)
                self._report_exits()
            if control in ready:
                self._obey(self._channel.receive()[0])

    def kill_all(self) -> None:
        for pid in self._children:
            os.kill(pid, signal.SIGKILL)

    def _obey(self, request: wire.Message) -> None:
        if request["op"] == "signal":
            for child in self._children.values():
                if child.id == request["id"]:
                    os.kill(child.pid, signal.Signals[request["name"]])
            return
        try:
            module, _, function = request["entry"].partition(":")
            entry = getattr(importlib.import_module(module), function)
        except Exception:
            self._channel.send({"op": "log", "id": request["id"]}, traceback.format_exc().encode())
            self._channel.send({"op": "exited", "id": request["id"], "code": 1})
            return
        # A collection in a child would write to, and so copy, every page of the imports.
        gc.freeze()
        agent = os.getpid()
        output, childs_end = os.pipe()
        if (pid := os.fork()) == 0:
            os.close(output)
            self._become(entry, request, childs_end, agent)
        os.close(childs_end)
        os.set_blocking(output, False)
        self._children[pid] = _Child(request["id"], pid, output)

    def _become(
        self, entry: Callable[[Any], None], request: wire.Message, output: int, agent: int
    ) -> NoReturn:
        code = 1
        try:
            _lifetime.die_with(agent)
            os.close(signal.set_wakeup_fd(-1))
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            self._channel.close()
            os.dup2(output, 1)
            os.dup2(output, 2)
            for descriptor in (output, self._exits, *(c.output for c in self._children.values())):
                if descriptor is not None:
                    os.close(descriptor)
            faulthandler.enable()
            os.environ.update(request["env"] | {wire.RANK_ID_VARIABLE: str(request["id"])})
            entry(request["argument"])
            code = 0
        except BaseException:
            traceback.print_exc()
        finally:
            with contextlib.suppress(OSError):
                sys.stdout.flush()
            os._exit(code)

    def _forward(self, child: _Child) -> bool:
        """Send on what the child has written. False once there is nothing more for now."""
        if child.output is None:
            return False
        try:
            text = os.read(child.output, 1 << 16)
        except BlockingIOError:
            return False
        if text:
            self._channel.send({"op": "log", "id": child.id}, text)
        else:
            os.close(child.output)
            child.output = None
        return bool(text)

    def _report_exits(self) -> None:
        ended = [
            (self._children.pop(pid), code)
            for pid, code in _lifetime.reap().items()
            if pid in self._children
        ]
        for child, code in ended:
            while self._forward(child):
                pass
            if child.output is not None:
                os.close(child.output)
            self._channel.send({"op": "exited", "id": child.id, "code": code})


def serve(
    cluster: wire.Endpoint | str,
    node: int,
    prepare: Callable[[], None] = lambda: None,
    address: str | None = None,
) -> None:
    """Work for the cluster until it hangs up. The other nodes reach this one at `address`."""
    with contextlib.suppress(ConnectionError):
        channel = wire.connect(cluster)
        prepare()
        channel.send({"role": "agent", "node": node, "address": address or channel.own_host})
        agent = _Agent(channel)
        try:
            agent.run()
        finally:
            agent.kill_all()


if __name__ == "__main__":
    if not sys.argv[1:]:
        # It is a task of Slurm's, and must outlast the signal of a preemption.
        signal.signal(signal.SIGTERM, lambda *_: None)
    serve(os.environ.pop(AGENT_VARIABLE), int(*sys.argv[1:] or [os.environ["SLURM_NODEID"]]))
