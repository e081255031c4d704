"""Reading one file, whose format is told by its content."""

import json
import os
import re
from typing import Any

from unscathed.comparison.formats import limits, numpy_files, safetensors, torch_files, zips
from unscathed.comparison.formats.contents import Contents, in_format
from unscathed.comparison.formats.errors import Damaged
from unscathed.comparison.formats.hugging_face_shards import without_zero_origins
from unscathed.comparison.formats.pickled_objects import entries_of
from unscathed.comparison.formats.sglang_files import DumpFile, read_dump_file
from unscathed.comparison.formats.sources import Source, start_of

# A file with such a name must be readable. One with any other may be something else altogether.
TENSOR_SUFFIXES = (".safetensors", ".pt", ".pth", ".ckpt", ".npy", ".npz")
# One with such a name is never empty, nor text, but may be in a format that we do not read.
BINARY_SUFFIXES = (
    *(".bin", ".pkl", ".pickle", ".pt2", ".tar"),
    *(".h5", ".hdf5", ".gguf", ".onnx", ".msgpack"),
)

_POINTERS = {
    rb"version https://git-lfs": ("Git LFS", "git lfs pull"),
    rb"[./]*(git)?/annex/objects/": ("git-annex", "git annex get"),
}
# A protocol that torch.save writes, followed by an opcode that can come first.
_PICKLE = re.compile(rb"\x80[\x02\x03][]}(c)XKMJGNU\x88-\x8b]|\x80[\x04\x05]\x95")
_LEGACY_IN_TEXT = b"L119547037146038801333356L\n"
_HEAD = 64


def read_tensor_file(source: Source) -> Contents | DumpFile | None:
    """What a file holds, or None if it is in none of the formats that hold tensors."""
    span = source.whole()
    head = span.head(_HEAD)
    if head.startswith(numpy_files.MAGIC):
        return numpy_files.read_npy(span, span.size)
    if safetensors.recognise(head):
        entries = without_zero_origins(safetensors.read_safetensors(span))
        return in_format("safetensors", safetensors.with_tied_weights(entries))
    if head.startswith(zips.MAGIC):
        return _read_zip(source)
    if _PICKLE.match(head) or head.startswith(_LEGACY_IN_TEXT):
        return _pickled(torch_files.load_pickles(span), source)
    for start, (tool, command) in _POINTERS.items():
        if re.match(rb"(?:\xef\xbb\xbf)?" + start, head):
            raise Damaged(f"is a {tool} pointer, not the file itself. Fetch it with '{command}'")
    return None


def starts_as_tensor_file(path: str) -> bool:
    """Whether a file starts as a tensor file. It is not mapped, since it may still be growing."""
    try:
        head = bytes(start_of(path, _HEAD).memory())
    except OSError:
        return False
    magic = (numpy_files.MAGIC, *zips.MAGIC, _LEGACY_IN_TEXT)
    return head.startswith(magic) or safetensors.recognise(head) or bool(_PICKLE.match(head))


def why_unknown(source: Source) -> str:
    if not source.size:
        return "is empty"
    if source.size < 10:
        return f"is cut: it has only {source.size} bytes"
    if source.whole().head(4) in zips.MAGIC:
        return "is a zip archive, but not one from torch.save or NumPy, which unscathed reads"
    return "is not in a format that unscathed reads, or is damaged at its start"


def read_json(source: Source) -> dict[str, Any] | None:
    """The file's content, if it is one JSON object."""
    start = source.whole().head(256).translate(None, b"\0\xef\xbb\xbf\xfe\xff").lstrip()
    if not start.startswith(b"{") or source.size > limits.HEADER_BYTES:
        return None
    try:
        document: dict[str, Any] = json.loads(bytes(source.memory()))
    except ValueError:
        return None
    return document


def stem_of(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0]


def _read_zip(source: Source) -> Contents | DumpFile | None:
    archive = zips.Zip(source.whole())
    if torch_files.top_folder(archive) is not None:
        found = _pickled(torch_files.load_zip(archive, source.size), source)
        if isinstance(found, Contents):
            found.entries += torch_files.other_members(archive)
        return found
    if all(name.endswith(".npy") for name in archive.names):
        return numpy_files.read_npz(archive, source.size)
    return None


def _pickled(root: Any, source: Source) -> Contents | DumpFile:
    if dumped := read_dump_file(root, source.path, source.size):
        return dumped
    return in_format("pickle", entries_of(root, source.path, source.size, with_paths=True))
