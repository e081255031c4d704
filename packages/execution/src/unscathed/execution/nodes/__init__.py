"""Starting and killing a job's ranks on a backend's nodes."""

from unscathed.execution.nodes.cluster import Cluster
from unscathed.execution.nodes.fleet import Fleet, open_fleet
from unscathed.execution.nodes.launcher import Launcher, cluster_host, open_launcher, was_restarted

__all__ = [
    "Cluster",
    "Fleet",
    "Launcher",
    "cluster_host",
    "open_fleet",
    "open_launcher",
    "was_restarted",
]
