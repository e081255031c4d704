"""Storing records from a thread of its own, so that a slow disk never holds up a step."""

import json
import threading
from collections import deque
from collections.abc import Callable
from pathlib import Path

from unscathed.profiler.stages import Record

RECORDS_HELD = 1024
_INTERVAL_S = 1.0
_CLOSE_TIMEOUT_S = 10.0


class FolderWriter:
    def __init__(self, folder: Path, lose: Callable[[int, Exception | None], None]) -> None:
        self._folder = folder.absolute()
        self._lose = lose
        self._waiting: deque[Record] = deque()
        self._closing = threading.Event()
        self._thread: threading.Thread | None = None
        self._size = 0

    def __call__(self, record: Record) -> None:
        if len(self._waiting) >= RECORDS_HELD:
            self._lose(1, None)
            return
        self._waiting.append(record)
        if self._thread is None:
            path = self._folder / "cell{cell}_rank{rank}_{life}.jsonl".format_map(record)
            self._thread = threading.Thread(target=self._work, args=(path,), daemon=True)
            self._thread.start()

    def close(self) -> None:
        self._closing.set()
        if self._thread:
            self._thread.join(_CLOSE_TIMEOUT_S)

    def _work(self, path: Path) -> None:
        while not self._closing.wait(_INTERVAL_S):
            self._write(path)
        self._write(path)

    def _write(self, path: Path) -> None:
        records = [self._waiting.popleft() for _ in range(len(self._waiting))]
        if not records:
            return
        encode = json.JSONEncoder(separators=(",", ":")).encode
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            # Opened anew each time, since other hosts see an NFS file once it is closed.
            with path.open("ab") as file:
                # A write that failed may have left half a line.
                if file.tell() > self._size:
                    file.truncate(self._size)
                size = file.write("".join(encode(record) + "\n" for record in records).encode())
            self._size += size
        except OSError as error:
            self._lose(len(records), error)
