"""Scalars as a TensorBoard event file."""

import secrets
import time
from collections.abc import Mapping
from pathlib import Path

from unscathed.core.errors import UsageError


class TensorBoard:
    def __init__(self, folder: Path) -> None:
        if folder.is_file():
            raise UsageError(f"{folder} is a file. TensorBoard needs a folder.")
        self._path = folder / f"events.out.tfevents.{int(time.time())}.{secrets.token_hex(4)}"

    def write(self, values: Mapping[str, float], step: int) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        event = Event(wall_time=time.time(), step=step)
        for tag, value in values.items():
            event.summary.value.add(tag=tag.encode(errors="replace"), simple_value=value)
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._path.open("ab") as file:
            records = RecordWriter(file)
            if not file.tell():
                header = Event(wall_time=event.wall_time, file_version="brain.Event:2")
                records.write(header.SerializeToString())
            records.write(event.SerializeToString())
