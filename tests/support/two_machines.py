"""A Ray whose worker has a network of its own, joined to the tests' private one by a cable.

`python two_machines.py` prints the address once it is ready. It needs iproute2.
"""

import ctypes
import os
import signal
import subprocess

from unscathed.execution.backends.on_ray.own_cluster import empty_cluster

HEAD, WORKER, CABLE = "10.77.0.1", "10.77.0.2", "to-worker"
_NEW_NETWORK = 0x40000000


def ip(*commands):
    for command in commands:
        subprocess.run(["ip", *command.split()], check=True)


if __name__ == "__main__":
    libc, home = ctypes.CDLL(None), os.open("/proc/self/ns/net", os.O_RDONLY)
    # Only this thread, and what it starts, moves between the two.
    assert libc.unshare(_NEW_NETWORK) == 0
    away = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
    ip(f"link add to-head type veth peer {CABLE} netns {os.getppid()}", "link set lo up")
    ip(f"address add {WORKER}/24 dev to-head", "link set to-head up")
    assert libc.setns(home, _NEW_NETWORK) == 0
    ip(f"address add {HEAD}/24 dev {CABLE}", f"link set {CABLE} up")
    cluster = empty_cluster(asks_for_token=False)
    cluster.add_node(node_ip_address=HEAD, include_dashboard=False)
    assert libc.setns(away, _NEW_NETWORK) == 0
    cluster.add_node(node_ip_address=WORKER)
    print("ready at", cluster.address, flush=True)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    os.dup2(1, 2)
    signal.pause()
