"""A Ray of a few nodes on this machine, which listens on loopback and contacts nothing else."""

import inspect
import os
import site
from pathlib import Path
from typing import Any


def private_env(scratch: Path) -> dict[str, str]:
    """For the process that starts it, from before Ray is imported."""
    # Without this file, Ray asks the metadata servers of the clouds which one it is on.
    (scratch / "ray_bootstrap_config.yaml").write_text("{}\n")
    return {
        "HOME": str(scratch),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_TMPDIR": str(scratch),
        "RAY_USAGE_STATS_ENABLED": "0",
        # Despite its name, it is what makes every address 127.0.0.1.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        # A machine that others fill is no reason to kill an agent.
        "RAY_memory_monitor_refresh_ms": "0",
        # At Ray's usual priority, a rank on a busy machine could starve until it looks hung.
        "RAY_worker_niceness": "0",
    }


def empty_cluster(*, asks_for_token: bool) -> Any:
    """A cluster with no nodes yet. Its token, if it has one, is kept in HOME."""
    from ray.cluster_utils import Cluster

    token_option: dict[str, Any] = {"enable_token_auth": asks_for_token}
    if token_option.keys() <= inspect.signature(Cluster).parameters.keys():
        return Cluster(shutdown_at_exit=False, **token_option)
    # Ray 2.60, the last for Python 3.10, leaves these steps to its caller.
    from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled
    from ray._private.authentication_test_utils import reset_auth_token_state

    os.environ["RAY_AUTH_MODE"] = "token" if asks_for_token else "disabled"
    reset_auth_token_state()
    ensure_token_if_auth_enabled()
    return Cluster(shutdown_at_exit=False)


def _count_gpus() -> int:
    """`Cluster.add_node` does not look for any by itself."""
    from ray._private.accelerators import NvidiaGPUAcceleratorManager as Gpus

    present, visible = (
        Gpus.get_current_node_num_accelerators(),
        Gpus.get_current_process_visible_accelerator_ids(),
    )
    return int(present if visible is None else min(present, len(visible)))


class OwnCluster:
    def __init__(self, *, asks_for_token: bool = True, nodes: int = 2) -> None:
        self._cluster = empty_cluster(asks_for_token=asks_for_token)
        self._nodes: dict[str, Any] = {}
        self._add(include_dashboard=False)
        self.address: str = self._cluster.address
        for _ in range(nodes - 1):
            self.add_node()

    def add_node(self) -> None:
        self._add()

    def kill(self, node_id: str) -> bool:
        """False for the head, whose loss would be that of the driver and of Ray itself."""
        if (node := self._nodes[node_id]) is self._cluster.head_node:
            return False
        self._cluster.remove_node(node, allow_graceful=False)
        return True

    def _add(self, **options: object) -> None:
        # Each sees all the GPUs, and keeps no idle worker. Agents need no object store to speak of.
        sizes = {"num_cpus": 1, "num_gpus": _count_gpus(), "object_store_memory": 80 << 20}
        node = self._cluster.add_node(**sizes, plasma_directory=os.environ["HOME"], **options)
        self._nodes[node.node_id] = node
