"""Filling in `{out}`, `{s3}`, `{replica}`, `{port}` and `{port:NAME}`. Other braces stay."""

import random
import re
import socket
from collections.abc import Iterable, Mapping
from pathlib import Path

from unscathed.execution.guarding.storage.s3_requests import BUCKET

OUT, S3, RANKS = "{out}", "{s3}", "{ranks}"
NODE, NODES, MASTER = "{node}", "{nodes}", "{master}"
_PLACEHOLDER = re.compile(r"\{out\}|\{port(?::([\w.-]*))?\}")
# Below the range from which the kernel gives ports to outgoing connections.
_PORTS = range(15000, 32000)


class Placeholders:
    """A name stands for one free port throughout a run."""

    def __init__(self, out: Path) -> None:
        self._out = str(out)
        self._ports: dict[str, int] = {}
        self.values: dict[str, object] = {}
        """Those of the placeholders that only some jobs have, such as `{ranks}`."""

    def port(self, name: str) -> int:
        while name not in self._ports:
            port = random.SystemRandom().choice(_PORTS)
            if port not in self._ports.values() and _is_free(port):
                self._ports[name] = port
        return self._ports[name]

    def in_command(self, command: Iterable[str], replica: int = 0) -> list[str]:
        return [self._fill(argument, replica) for argument in command]

    def in_env(self, env: Mapping[str, str], replica: int = 0) -> dict[str, str]:
        return {name: self._fill(value, replica) for name, value in env.items()}

    def _fill(self, text: str, replica: int) -> str:
        def value(match: re.Match[str]) -> str:
            return self._out if match[0] == OUT else str(self.port(match[1] or ""))

        for placeholder, given in self.values.items():
            text = text.replace(placeholder, str(given))
        text = text.replace("{replica}", str(replica)).replace(S3, f"s3://{BUCKET}")
        return _PLACEHOLDER.sub(value, text)


def _is_free(port: int) -> bool:
    with socket.socket() as trial:
        try:
            trial.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True
