"""Ray's nodes by number, each with a placement group and an actor once it is needed."""

from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError
from ray.util import placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from unscathed.core.errors import UsageError
from unscathed.core.text import plural
from unscathed.execution.backends.on_ray.host import AgentHost, fingerprint
from unscathed.modes import FTTestMode
from unscathed.modes.machine import Machine
from unscathed.modes.placement import Placement

# A token share: ranks are forked from the agent, and Ray does not schedule them.
_CPUS = 0.01
_RESERVE_S, _RESERVE_A_SPARE_S, _STOP_S = 120, 30, 30


@dataclass
class Node:
    id: str
    address: str
    is_alive: bool = True
    group: Any = None
    actor: Any = None


class Nodes:
    def __init__(self, demand: FTTestMode | int, device: str, env: dict[str, str]) -> None:
        """`demand` is a mode, or a number of nodes of which all the GPUs are wanted."""
        self.all: list[Node] = []
        self._env = env
        self._needs = {"CPU": _CPUS}
        with_gpus = [node for node in _alive() if node["Resources"].get("GPU", 0) >= 1]
        if device == "cuda" and not with_gpus:
            raise UsageError("--device cuda needs a GPU, and no node of the Ray cluster has one.")
        self.gpus = 0
        if with_gpus and device != "cpu":
            machines = len({node["NodeManagerAddress"] for node in with_gpus})
            self.gpus = min(int(node["Resources"]["GPU"]) for node in with_gpus)
            if not isinstance(demand, int):
                wanted = Placement(demand, machines).ranks_per_node + -(-demand.engines // machines)
                self.gpus = min(self.gpus, wanted)
            self._needs["GPU"] = self.gpus
        if not (alive := self.refresh()):
            raise UsageError("No node of the Ray cluster offers a CPU.")
        self.machines = len({node.address for node in self.all})
        if isinstance(demand, int):
            if len(alive) < demand:
                has = plural(len(alive), "node") + " with GPUs" * bool(self.gpus)
                raise UsageError(f"--nodes is {demand}, but the Ray cluster has {has}.")
            self._reserve([self.all[number] for number in alive[:demand]], _RESERVE_S)
            return
        used = [self.all[number] for number in alive[: demand.cells + demand.engines]]
        self._reserve(used, _RESERVE_S)
        sizes = {node.address: ray.get(node.actor.machine.remote()) for node in used}.values()
        together = Machine(sum(m.cores for m in sizes), sum(m.memory_bytes for m in sizes))
        together.require_room(demand, name="the Ray cluster")

    def refresh(self) -> list[int]:
        """The numbers of those that are alive. The driver's own comes first."""
        suitable = [
            node
            for node in _alive()
            if all(node["Resources"].get(name, 0) >= need for name, need in self._needs.items())
        ]
        own, known = ray.get_runtime_context().get_node_id(), {node.id for node in self.all}
        for node in sorted(suitable, key=lambda n: (n["NodeID"] != own, n["NodeManagerAddress"])):
            if node["NodeID"] not in known:
                self.all.append(Node(node["NodeID"], node["NodeManagerAddress"]))
        ids = {node["NodeID"] for node in suitable}
        for ours in self.all:
            ours.is_alive &= ours.id in ids
        return [number for number, node in enumerate(self.all) if node.is_alive]

    def ensure_agent(self, number: int, cluster: str) -> None:
        if (node := self.all[number]).is_alive and node.actor is None:
            self._reserve_a_spare(node)
        if node.is_alive:
            node.actor.ensure.remote(number, cluster)

    def take_back(self, number: int) -> None:
        """A node that we only pretended to lose gets a new number, as after a reboot."""
        self.all.append(Node(self.all[number].id, self.all[number].address))

    def release(self, nodes: list[Node]) -> None:
        stopping = [node.actor.stop.remote() for node in nodes if node.actor and node.is_alive]
        ray.wait(stopping, num_returns=len(stopping), timeout=_STOP_S)
        for node in nodes:
            if node.group:
                remove_placement_group(node.group)
            node.is_alive, node.group, node.actor = False, None, None

    def _actor(self, node: Node) -> Any:
        if node.actor is None:
            selector = [{"ray.io/node-id": node.id}]
            node.group = placement_group([dict(self._needs)], bundle_label_selector=selector)
            options = {
                "num_cpus": _CPUS,
                "num_gpus": self.gpus,
                "max_restarts": -1,
                "scheduling_strategy": PlacementGroupSchedulingStrategy(node.group),
            }
            node.actor = ray.remote(AgentHost).options(**options).remote(node.address, self._env)
        return node.actor

    def _reserve_a_spare(self, node: Node) -> None:
        try:
            self._reserve([node], _RESERVE_A_SPARE_S)
        except UsageError:
            node.is_alive = False
            self.release([node])
            # Trying each node of a large and busy cluster would outlast the heal.
            if any(other.actor and other.is_alive for other in self.all):
                self.release([other for other in self.all if other.actor is None])

    def _reserve(self, nodes: list[Node], patience_s: int) -> None:
        for node, answer in [(node, self._actor(node).fingerprint.remote()) for node in nodes]:
            where = f"Ray's node {node.address}"
            try:
                if ray.get(answer, timeout=patience_s) != fingerprint():
                    raise UsageError(f"{where} has another version of unscathed.")
            except GetTimeoutError:
                what = plural(self.gpus, "GPU") if self.gpus else "a CPU"
                raise UsageError(f"{where} has not had {what} free for {patience_s} s.") from None
            except RayError as error:
                cause = str(error).strip().rpartition("\n")[2][:300]
                raise UsageError(
                    f"{where} cannot run unscathed. Is it installed there? {cause}"
                ) from None


def _alive() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]
