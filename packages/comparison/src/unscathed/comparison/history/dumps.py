"""The safetensors files in which a run keeps full tensors."""

from pathlib import Path

from unscathed.comparison.diffing.patterns import digest_of_zeros
from unscathed.comparison.formats.errors import blaming
from unscathed.comparison.formats.safetensors import read_safetensors
from unscathed.comparison.formats.sources import Span, open_source
from unscathed.comparison.formats.tensor import Tensor, stored
from unscathed.core.dtypes import DTYPES
from unscathed.core.errors import UnreadableError
from unscathed.core.record.events import Entry


class Dump:
    def __init__(self, path: Path) -> None:
        self._path = path
        with blaming(str(path)):
            entries = read_safetensors(open_source(str(path)).whole())
        self.tensors = {e.name: e.item for e in entries if isinstance(e.item, Tensor)}

    def tensor(self, entry: Entry) -> Tensor:
        """The tensor that `entry` describes, if the file's own header agrees."""
        found, dtype = self.tensors.get(entry.label), DTYPES.get(entry.dtype or "")
        if found and dtype:
            if (found.dtype, found.shape) == (dtype.name, entry.shape):
                return found
            described = Tensor(dtype.name, entry.shape, ())
            # A dtype that safetensors lacks is stored as bytes.
            if not dtype.safetensors and (found.dtype, found.shape) == ("uint8", (described.size,)):
                for block in found.blocks:
                    span = Span(block.source, block.offset, found.size)
                    return stored(span, dtype.name, entry.shape)
                return described
        raise UnreadableError(f"{self._path} is cut or damaged where {entry.label} belongs")


def is_all_zeros(entry: Entry) -> bool:
    return entry.dtype is not None and entry.digest == digest_of_zeros(entry.dtype, entry.shape)
