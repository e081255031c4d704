"""Keeping the job's secrets out of its record, and telling the harness of those that we find."""

import functools
import json
import os
from collections.abc import Iterable
from typing import Any

from unscathed.core.marks import SECRETS
from unscathed.core.probe_config import ProbeConfig
from unscathed.core.secrets import Secrets, secrets_in_variable

_MOST_STRINGS, _MOST_SECRETS = 20_000, 500


class Privacy:
    def __init__(self, config: ProbeConfig) -> None:
        # It is never stored, so a password cannot be guessed from its digest.
        self.salt = bytes.fromhex(config.salt)
        self._path = os.path.join(config.shared, SECRETS)
        # Names must be alike in all runs, so only what the user gave us is masked in them.
        self._mask_name = functools.cache(Secrets(config.secrets).mask_known)
        self._found = Secrets(config.secrets)
        self._examined: set[tuple[str, str]] = set()

    def masked(self, field: Any) -> Any:
        """A field of an event: a path or a name, or values by their names."""
        if isinstance(field, dict):
            return {self._mask_name(name): value for name, value in field.items()}
        return self._mask_name(field) if isinstance(field, str) else field

    def masked_message(self, message: str) -> str:
        return self._found.mask(message)

    def examine(self, strings: Iterable[tuple[str, str]]) -> None:
        """The job may print or save any secret among these named strings."""
        if len(self._examined) > _MOST_STRINGS or len(self._found.values) > _MOST_SECRETS:
            return
        new = set(strings) - self._examined
        self._examined |= new
        if found := {secret for pair in new for secret in secrets_in_variable(*pair)}:
            self._found.add(found)
            with open(self._path, "ab", buffering=0) as file:
                file.write(json.dumps(sorted(found)).encode() + b"\n")
