"""Storing a process's output: with its secrets masked, and of a long one the start and the end."""

import contextlib
from pathlib import Path

from unscathed.core.secrets import Secrets

KEPT_AT_EACH_END = 256 << 10
# Text is masked with this much more beyond a cut, so that no secret is cut in two and missed.
_MARGIN = 16 << 10


class Log:
    """A full disk must not end the job, so what cannot be written is lost."""

    def __init__(self, path: Path, secrets: Secrets) -> None:
        self._path, self._secrets = path, secrets
        self._unwritten, self._left_out = b"", 0
        self._room = KEPT_AT_EACH_END
        with contextlib.suppress(OSError), path.open("ab") as file:
            # Several starts may share one log.
            self._room -= min(file.tell(), self._room)

    def write(self, data: bytes) -> None:
        self._unwritten += data
        if not self._room:
            excess = max(len(self._unwritten) - KEPT_AT_EACH_END - _MARGIN, 0)
            self._unwritten, self._left_out = self._unwritten[excess:], self._left_out + excess
        elif len(self._unwritten) > self._room + _MARGIN:
            text = masked(self._unwritten, self._secrets)
            end = len(text) - min(_MARGIN, len(text) // 2)
            self._append(text[:end])
            self._unwritten, self._room = text[end:], 0
        else:
            # Whole lines, since a secret may come in two pieces.
            end = self._unwritten.rfind(b"\n") + 1
            self._append(masked(self._unwritten[:end], self._secrets))
            self._unwritten, self._room = self._unwritten[end:], max(self._room - end, 0)

    def close(self) -> None:
        text = masked(self._unwritten, self._secrets)
        if self._left_out:
            gap = f"\n[unscathed left out about {self._left_out + _MARGIN:,} bytes here]\n"
            text = gap.encode() + text[min(_MARGIN, len(text) // 2) :]
        self._append(text)
        self._unwritten, self._left_out = b"", 0

    def _append(self, data: bytes) -> None:
        if data:
            with contextlib.suppress(OSError), self._path.open("ab") as file:
                file.write(data)


def masked(data: bytes, secrets: Secrets) -> bytes:
    return secrets.mask(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")
