"""Ray's driver. It does what the harness asks, and tells it whenever the nodes change."""

import logging
import os
import select
import threading
from collections.abc import Callable

import ray

from unscathed.core import wire
from unscathed.core.errors import UsageError
from unscathed.execution.backends.on_ray.backend import DRIVER_VARIABLE
from unscathed.execution.backends.on_ray.nodes import Nodes
from unscathed.execution.backends.on_ray.own_cluster import OwnCluster
from unscathed.modes.names import parse_mode

_LOOK_EVERY_S = 0.5


class _Driver:
    def __init__(self, request: wire.Message, on_joining: Callable[[], None]) -> None:
        self._own = None if request["address"] else OwnCluster(nodes=request.get("count", 2))
        address = self._own.address if self._own else request["address"]
        try:
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        except (ConnectionError, RuntimeError, ValueError) as error:
            cause = " ".join(str(error).split())[:400]
            raise UsageError(f"Cannot join the Ray cluster at {address}: {cause}") from None
        on_joining()
        demand = parse_mode(request["mode"]) if "mode" in request else request["count"]
        self.nodes = Nodes(demand, request["device"], request["env"])
        self._set_aside: list[int] = []

    def facts(self) -> wire.Message:
        host = ray.util.get_node_ip_address()
        return {"host": host, "machines": self.nodes.machines, "gpus": self.nodes.gpus}

    def lose(self, number: int) -> str:
        """The raylet of someone else's cluster is not ours to kill."""
        node = self.nodes.all[number]
        if self._own and self._own.kill(node.id):
            node.is_alive = False
            threading.Thread(target=self._own.add_node, daemon=True).start()
            how = "its raylet was killed"
        else:
            self._set_aside.append(number)
            how = "all that this run had on it was killed"
        self.nodes.release([node])
        return how

    def alive(self) -> list[int]:
        if not self.nodes.refresh() and self._set_aside:
            self.nodes.take_back(self._set_aside.pop(0))
        return self.nodes.refresh()


def _serve(channel: wire.Channel) -> None:
    channel.send({"op": "reply"})
    driver = _Driver(channel.receive()[0], lambda: channel.send({"op": "reply"}))
    channel.send({"op": "reply", "nodes": (told := driver.alive()), **driver.facts()})
    while True:
        is_asked = select.select([channel], [], [], _LOOK_EVERY_S)[0]
        request: wire.Message = channel.receive()[0] if is_asked else {"op": "look"}
        if request["op"] == "ensure":
            driver.nodes.ensure_agent(request["node"], request["cluster"])
        elif request["op"] == "lose":
            how = driver.lose(request["node"])
            channel.send({"op": "reply", "how": how, "nodes": (told := driver.alive())})
        elif request["op"] == "close":
            driver.nodes.release(driver.nodes.all)
            ray.shutdown()
            channel.send({"op": "reply"})
            return
        if (alive := driver.alive()) != told:
            channel.send({"op": "nodes", "nodes": (told := alive)})


if __name__ == "__main__":
    harness = wire.connect(os.environ.pop(DRIVER_VARIABLE))
    try:
        _serve(harness)
    except UsageError as refusal:
        harness.send({"op": "reply", "error": str(refusal)})
