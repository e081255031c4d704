"""What torch.save writes, in its zip and legacy forms, and plain pickles."""

import re
import struct
from typing import Any

from unscathed.comparison.formats import limits, pickles, zips
from unscathed.comparison.formats.contents import Entry, Value
from unscathed.comparison.formats.errors import Damaged, require_end
from unscathed.comparison.formats.sources import Span
from unscathed.comparison.formats.torch_tensors import Storage

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_COUNT = struct.Struct("<Q")
_BOOKKEEPING = re.compile(r"data/.*|\..*|data\.pkl|byteorder|version|.*\.debug_pkl")
# What macOS adds to a folder that it zips.
_JUNK = ("__MACOSX/", ".DS_Store")


def load(span: Span) -> Any:
    """The object in a file of either form, built without running any of its code."""
    if span.head(4) in zips.MAGIC:
        return load_zip(zips.Zip(span), span.size)
    return load_pickles(span)


def top_folder(archive: zips.Zip) -> str | None:
    """The folder that holds a torch archive's members, whose name may be any."""
    pickled = (name for name in archive.names if name.rpartition("/")[2] == "data.pkl")
    found = min(pickled, key=len, default=None)
    return None if found is None else found.removesuffix("data.pkl")


def load_zip(archive: zips.Zip, size: int) -> Any:
    if (top := top_folder(archive)) is None:
        raise Damaged("is damaged: it lacks its data.pkl")
    if stray := next((n for n in archive.names if not n.startswith((top, *_JUNK))), None):
        raise Damaged(f"holds {stray[:200]} besides the torch archive {top[:200]}. Unzip it")
    order = f"{top}byteorder"
    big_endian = order in archive and archive.member(order).head(3) == b"big"

    def find_storage(identity: Any) -> Storage:
        _, kind, key, _, elements = identity
        storage = Storage(kind, elements, big_endian)
        name = "".join([top, "data/", key])
        storage.span = archive.member(name).part(0, storage.size, name)
        return storage

    pickled = archive.member(f"{top}data.pkl")
    limits.PICKLE.require(pickled.size, size)
    return pickles.load_whole(pickled.memory(), find_storage)


def other_members(archive: zips.Zip) -> list[Entry]:
    """What an archive has besides the object, as a TorchScript one has code and constants."""
    top = top_folder(archive) or ""
    names = (name.removeprefix(top) for name in archive.names if name.startswith(top))
    return [
        Entry(name, Value.of_bytes("bytes", archive.member(top + name).memory()))
        for name in names
        if not _BOOKKEEPING.fullmatch(name)
    ]


def load_pickles(span: Span) -> Any:
    """Load plain pickles, or the legacy form: five pickles, then each storage after its count."""
    data = span.memory()
    root, at = pickles.load(data)
    if type(root) is not int or root != _LEGACY_MAGIC:
        records = [root]
        while at < len(data):
            root, at = pickles.load(data, at)
            records.append(root)
        return records if len(records) > 1 else root
    storages: dict[str, Storage] = {}

    def find_storage(identity: Any) -> Any:
        if identity[0] == "module":
            return identity[1]
        _, kind, key, _, elements, *window = identity
        if window and window[0] is not None:
            raise Damaged("holds a view of a storage, as torch wrote before 0.4: not supported")
        return storages.setdefault(str.__str__(key), Storage(kind, elements))

    for _ in ("protocol version", "system"):
        _, at = pickles.load(data, at)
    root, at = pickles.load(data, at, find_storage)
    keys, at = pickles.load(data, at)
    for key in map(str.__str__, keys):
        storage = storages.pop(key)
        storage.span = span.part(at + _COUNT.size, storage.size, f"storage {key}")
        if _COUNT.unpack_from(data, at)[0] != storage.elements:
            raise Damaged(f"is damaged: storage {key} has another size than its pickle says")
        at += _COUNT.size + storage.size
    if storages:
        raise Damaged(f"is damaged: it lacks storage {min(storages)}")
    require_end(at, len(data))
    return root
