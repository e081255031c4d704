"""Backends: where a run's agents live. Everything else reaches the agents over sockets."""

from unscathed.execution.backends.protocol import (
    ADDRESS_VARIABLE,
    BACKENDS,
    BackendChoice,
    Hardware,
    usual_backend,
)

__all__ = ["ADDRESS_VARIABLE", "BACKENDS", "BackendChoice", "Hardware", "usual_backend"]
