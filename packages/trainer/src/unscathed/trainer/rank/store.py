"""A torch.distributed store that keeps its keys in the supervisor's rendezvous."""

from collections.abc import Sequence
from datetime import timedelta

from torch._C._distributed_c10d import Store

from unscathed.core import wire

# It is for the supervisor to say when a peer is lost, so torch's own limits are far off.
TIMEOUT = timedelta(minutes=30)


class SupervisorStore(Store):
    def __init__(self, supervisor: str, namespace: str) -> None:
        super().__init__()
        self._namespace = namespace
        self.channel = wire.connect(supervisor)
        self.channel.send({"role": "store"})

    def set(self, key: str, value: str | bytes) -> None:
        self._ask("set", key, value.encode() if isinstance(value, str) else bytes(value))

    def get(self, key: str) -> bytes:
        return self._await(key, TIMEOUT)

    def add(self, key: str, value: int) -> int:
        return int(self._ask("add", key, amount=value) or 0)

    def wait(self, keys: Sequence[str], timeout: timedelta = TIMEOUT) -> None:
        for key in keys:
            self._await(key, timeout)

    def check(self, keys: Sequence[str]) -> bool:
        return all(self._ask("get", key, seconds=0) is not None for key in keys)

    def delete_key(self, key: str) -> bool:
        return self._ask("delete", key) is not None

    def clone(self) -> "SupervisorStore":
        return self

    def _await(self, key: str, timeout: timedelta) -> bytes:
        value = self._ask("get", key, seconds=timeout.total_seconds())
        if value is None:
            raise TimeoutError(f"no peer set {key}")
        return value

    def _ask(self, op: str, key: str, value: bytes = b"", **more: float) -> bytes | None:
        reply, found = self.channel.ask(
            {"op": op, "key": f"{self._namespace}/{key}", **more}, value
        )
        return found if reply["found"] else None
