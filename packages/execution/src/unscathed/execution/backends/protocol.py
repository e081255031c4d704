"""What a backend does: it starts an agent on each node, and says which nodes live."""

import json
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Protocol

from unscathed.core.wire import Endpoint

AGENT_VARIABLE = "UNSCATHED_AGENT"
_HARDWARE_VARIABLE = "UNSCATHED_HARDWARE"


@dataclass(frozen=True)
class Hardware:
    """What a cluster has set aside for a job. `gpus` is for each node."""

    machines: int
    gpus: int

    def as_env(self) -> dict[str, str]:
        return {_HARDWARE_VARIABLE: json.dumps(asdict(self))}

    @classmethod
    def given(cls) -> "Hardware | None":
        text = os.environ.get(_HARDWARE_VARIABLE)
        return cls(**json.loads(text)) if text else None


class Backend(Protocol):
    host: str
    """The address at which the nodes reach this process."""

    failure: str | None
    """Why it can start nothing any more."""

    hardware: Hardware | None
    on_loss: Callable[[int], None]
    """The backend calls it with a node that has died."""

    def nodes(self) -> list[int]:
        """Those that are alive. A number is never used again."""

    def ensure_agent(self, node: int, cluster: Endpoint) -> None:
        """Have `agent.serve(cluster, node)` running on `node`, starting it if it is not."""

    def lose(self, node: int) -> str:
        """Take the node away, and say how."""

    def close(self) -> None:
        """Return once every agent, and all that it started, is gone."""
