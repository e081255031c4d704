"""Scalars as a TensorBoard event file. Its own writers would bring in torch or gRPC."""

import secrets
import struct
import time
from collections.abc import Mapping
from pathlib import Path

from unscathed.core.errors import UsageError

_CASTAGNOLI = 0x82F63B78
_MASK_OFFSET = 0xA282EAD8


class TensorBoard:
    def __init__(self, folder: Path) -> None:
        if folder.is_file():
            raise UsageError(f"{folder} is a file. TensorBoard needs a folder.")
        self._path = folder / f"events.out.tfevents.{int(time.time())}.{secrets.token_hex(4)}"

    def write(self, values: Mapping[str, float], step: int) -> None:
        summary = b"".join(
            _field(1, _field(1, tag.encode(errors="replace")) + b"\x15" + struct.pack("<f", value))
            for tag, value in values.items()
        )
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._path.open("ab") as file:
            if not file.tell():
                file.write(_event(_field(3, b"brain.Event:2")))
            file.write(_event(b"\x10" + _varint(step) + _field(5, summary)))


def _event(fields: bytes) -> bytes:
    """A protobuf message with the time as its first field, framed as a TFRecord."""
    message = b"\x09" + struct.pack("<d", time.time()) + fields
    length = struct.pack("<Q", len(message))
    return length + _checksum(length) + message + _checksum(message)


def _field(number: int, data: bytes) -> bytes:
    return bytes([number << 3 | 2]) + _varint(len(data)) + data


def _varint(number: int) -> bytes:
    rest, low = divmod(number, 128)
    return bytes([low | 128]) + _varint(rest) if rest else bytes([low])


def _checksum(data: bytes) -> bytes:
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ _CASTAGNOLI * (crc & 1)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", (crc >> 15 | crc << 17) + _MASK_OFFSET & 0xFFFFFFFF)
