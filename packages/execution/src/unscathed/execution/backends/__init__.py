"""Backends: where a run's agents live. Everything else reaches the agents over sockets."""

from unscathed.execution.backends.choice import (
    ADDRESS_VARIABLE,
    BACKENDS,
    NODE_BACKENDS,
    BackendChoice,
    usual_backend,
)
from unscathed.execution.backends.namespaces import MOST_NODES
from unscathed.execution.backends.protocol import Hardware

__all__ = [
    "ADDRESS_VARIABLE",
    "BACKENDS",
    "MOST_NODES",
    "NODE_BACKENDS",
    "BackendChoice",
    "Hardware",
    "usual_backend",
]
