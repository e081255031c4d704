"""Slurm's own daemons, with two nodes, for a test that is in a private network of its own.

python slurm_cluster.py COMMAND... starts them, runs that, and fails if it leaves a job queued.
Each node has a network and a host name of its own. It needs root, and Debian's slurmctld, slurmd,
slurm-client, munge and iproute2.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from support.isolation import is_isolated, mount
from unscathed.execution.process import ManagedProcess

PROGRAMS = ("slurmctld", "slurmd", "sbatch", "munged", "ip")
CONTROLLER, NODES = "10.78.0.1", {"alpha": "10.78.0.2", "beta": "10.78.0.3"}
GRACE_S = 20
_CONFIG = """
ClusterName=test
SlurmctldHost=controller({controller})
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={folder}/munge
StateSaveLocation={folder}
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
SlurmdSpoolDir={folder}/%n
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/linear
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
ReturnToService=2
KillWait={grace_s}
{nodes}
PartitionName=all Nodes=ALL Default=YES
"""
_NODE = """
hostname {name}
until ip link show cable; do sleep 0.05; done
ip address add {address}/24 dev cable
ip link set cable up
ip link set lo up
exec slurmd -D -N {name}
"""


def can_run():
    return not os.geteuid() and all(map(shutil.which, PROGRAMS))


def run(*commands):
    return "".join(subprocess.check_output(command.split(), text=True) for command in commands)


def start(folder, log):
    names = {"controller": CONTROLLER, **NODES}
    (hosts := folder / "hosts").write_text(
        "127.0.0.1 localhost\n" + "".join(f"{at} {name}\n" for name, at in names.items())
    )
    mount(str(hosts), "/etc/hosts")
    nodes = "\n".join(f"NodeName={name} NodeAddr={at} CPUs=1" for name, at in NODES.items())
    config = _CONFIG.format(controller=CONTROLLER, folder=folder, grace_s=GRACE_S, nodes=nodes)
    (folder / "slurm.conf").write_text(config)
    (key := folder / "key").write_bytes(os.urandom(128))
    key.chmod(0o600)
    os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
    os.environ.pop("GLOO_SOCKET_IFNAME", None)
    run("ip link add name switch up type bridge", f"ip address add {CONTROLLER}/24 dev switch")
    files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("pid", "seed", "log")]
    yield ManagedProcess(
        ["munged", "-F", "-f", f"--socket={folder}/munge", f"--key-file={key}", *files], {}, log
    )
    while not (folder / "munge").exists():
        time.sleep(0.05)
    controller = "hostname controller; exec slurmctld -D"
    yield ManagedProcess(["unshare", "--uts", "sh", "-c", controller], {}, log)
    for name, address in NODES.items():
        script = f"echo $$ > {folder}/{name}.shell" + _NODE.format(name=name, address=address)
        yield ManagedProcess(["unshare", "--uts", "--net", "sh", "-c", script], {}, log)
        while not (shell := folder / f"{name}.shell").exists() or not shell.read_text():
            time.sleep(0.05)
        run(f"ip link add {name} up master switch type veth peer cable netns {shell.read_text()}")


def main(command):
    assert is_isolated()
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, open(f"{folder}/log", "wb") as log:
        daemons = []
        try:
            daemons.extend(start(Path(folder), log))
            while run("sinfo --Node --noheader --format=%T").split() != ["idle"] * len(NODES):
                assert all(daemon.wait(0.1) is None for daemon in daemons), Path(
                    log.name
                ).read_text()
            code = subprocess.run(command).returncode
            assert not (queue := run("squeue --noheader")), f"left in the queue: {queue}"
            return code
        finally:
            for daemon in daemons:
                daemon.stop()
            if os.environ.get("SLURM_LOG"):
                shutil.copy(log.name, os.environ["SLURM_LOG"])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
