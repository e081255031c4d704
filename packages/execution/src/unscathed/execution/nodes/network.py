"""The private network of the nodes on this machine: a switch, and a cable to each node.

Run with no argument, this is the switch: a process that holds a user namespace, and in it a network
with a bridge. Run with a number, it is that node's agent, in a network and a host name of its own.
"""

import contextlib
import ctypes
import os
import signal
import socket
import sys
from collections.abc import Iterator
from pathlib import Path

from pyroute2 import IPRoute, NetlinkError

from unscathed.core.namespaces import NETWORK, OF_A_NODE, USER, enter, libc_call
from unscathed.execution.backends.namespaces import (
    HOSTS_FILE,
    SWITCH_FILE,
    SWITCH_VARIABLE,
    address_of,
)
from unscathed.execution.backends.protocol import AGENT_VARIABLE
from unscathed.execution.nodes import agent

_BRIDGE, _INTERFACE = "bridge0", "eth0"
_BIND = 4096


class Cable:
    """This node's, which only its agent and what that forks can pull."""

    def __init__(self, node: int) -> None:
        self._port = f"node{node}"

    def set_plugged(self, is_plugged: bool) -> None:
        """Unplugged, the node's own link stays up, and its packets vanish."""
        with _on_the_switch() as switch:
            [port], [bridge] = (switch.link_lookup(ifname=name) for name in (self._port, _BRIDGE))
            switch.link("set", index=port, master=bridge if is_plugged else 0, state="up")


def _be_the_switch(folder: Path) -> None:
    user, group = os.getuid(), os.getgid()
    libc_call("unshare", USER | NETWORK)
    # The job keeps its own user, and so gains nothing.
    for name, text in (
        ("setgroups", "deny"),
        ("uid_map", f"{user} {user} 1"),
        ("gid_map", f"{group} {group} 1"),
    ):
        Path("/proc/self", name).write_text(text)
    with IPRoute() as network:
        network.link("add", ifname=_BRIDGE, kind="bridge", state="up")
    (folder / SWITCH_FILE).symlink_to(f"/proc/{os.getpid()}")
    signal.pause()


def _become_a_node(node: int, folder: Path) -> None:
    enter(str(folder / SWITCH_FILE), "user")
    libc_call("unshare", OF_A_NODE)
    socket.sethostname(port := f"node{node}")
    hosts = os.fsencode(folder / HOSTS_FILE)
    libc_call("mount", hosts, b"/etc/hosts", None, ctypes.c_ulong(_BIND), None)
    with _on_the_switch() as switch:
        # The kernel may not yet have removed that of the node which this one replaces.
        for old in switch.link_lookup(ifname=port):
            with contextlib.suppress(NetlinkError):
                switch.link("del", index=old)
    with IPRoute() as network:
        peer = {"ifname": port, "net_ns_pid": int(os.readlink(folder / SWITCH_FILE).split("/")[-1])}
        # A replacement has the same hardware address, which its peers may remember.
        hardware = f"02:00:00:00:00:{node + 1:02x}"
        network.link("add", ifname=_INTERFACE, kind="veth", peer=peer, address=hardware)
        [loopback], [own] = (network.link_lookup(ifname=name) for name in ("lo", _INTERFACE))
        network.addr("add", index=own, address=address_of(node), prefixlen=24)
        for index in (loopback, own):
            network.link("set", index=index, state="up")
    Cable(node).set_plugged(True)
    os.environ.update(GLOO_SOCKET_IFNAME=_INTERFACE, NCCL_SOCKET_IFNAME=_INTERFACE)


@contextlib.contextmanager
def _on_the_switch() -> Iterator[IPRoute]:
    with open("/proc/thread-self/ns/net") as own:
        enter(os.path.join(os.environ[SWITCH_VARIABLE], SWITCH_FILE), "net")
        try:
            with IPRoute() as switch:
                yield switch
        finally:
            libc_call("setns", own.fileno(), NETWORK)


def main(folder: Path, *node: str) -> None:
    try:
        if not node:
            return _be_the_switch(folder)
        # It connects first, since the harness is not in the nodes' network.
        agent.serve(
            os.environ.pop(AGENT_VARIABLE),
            number := int(*node),
            prepare=lambda: _become_a_node(number, folder),
            address=address_of(number),
        )
    except (OSError, NetlinkError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(Path(os.environ[SWITCH_VARIABLE]), *sys.argv[1:])
