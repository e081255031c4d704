"""The safetensors files in which a run keeps full tensors. They are mapped, not copied."""

import json
import math
import mmap
import struct
from pathlib import Path
from typing import Any

from unscathed.core import TensorView
from unscathed.core.dtypes import DTYPES
from unscathed.core.errors import UnreadableError
from unscathed.core.record.events import Entry

_HEADER_LIMIT = 100 << 20


class Dump:
    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            with path.open("rb") as file:
                self._memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            (size,) = struct.unpack_from("<Q", self._memory)
            if size > min(_HEADER_LIMIT, len(self._memory) - 8):
                raise ValueError(f"its header claims {size} bytes")
            self._header: Any = json.loads(self._memory[8 : 8 + size])
            self._start = 8 + size
        except OSError as error:
            raise UnreadableError(f"cannot read {path}: {error.strerror}") from None
        except (ValueError, RecursionError, struct.error) as error:
            raise UnreadableError(f"{path} is not a safetensors file: {error}") from None

    def tensor(self, entry: Entry) -> TensorView:
        """The tensor that `entry` describes, if the file's own header agrees."""
        try:
            dtype, stored = DTYPES[entry.dtype or ""], self._header[entry.label]
            size = math.prod(entry.shape) * dtype.itemsize
            layout = (dtype.safetensors, list(entry.shape)) if dtype.safetensors else ("U8", [size])
            start, end = stored["data_offsets"]
            if (stored["dtype"], stored["shape"]) == layout and start >= 0 and end - start == size:
                return TensorView(self._memory, dtype.name, entry.shape, offset=self._start + start)
        except (LookupError, TypeError, ValueError):
            pass
        raise UnreadableError(f"{self._path} is cut or damaged where {entry.label} belongs")
