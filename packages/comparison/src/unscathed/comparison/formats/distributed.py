"""torch.distributed.checkpoint folders, also as Megatron writes them."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from unscathed.comparison.formats import (
    limits,
    megatron_padding,
    pickles,
    safetensors,
    shards,
    torch_files,
)
from unscathed.comparison.formats.contents import Entry, Tags, Unreadable, Value, trait
from unscathed.comparison.formats.errors import Damaged, blaming
from unscathed.comparison.formats.pickled_objects import entries_of
from unscathed.comparison.formats.pickles import Call, as_dict, as_sequence
from unscathed.comparison.formats.sources import Computed, Source, Span, open_shard, open_source
from unscathed.comparison.formats.tensor import Shape, Tensor, counts
from unscathed.comparison.formats.torch_tensors import QUANTISED_DTYPES, RAW_DTYPES, REQUIRES_GRAD
from unscathed.core.dtypes import DTYPES

# Ranks that save without talking to each other write one each.
_METADATA = re.compile(r"(?:__([0-9]+))?\.metadata")
_MEGATRON_CONFIG, _MEGATRON_COMMON = "metadata.json", "common.pt"
_MEGATRON_OBJECT = re.compile(r"(.*)/shard_([0-9.]*)_([0-9.]*)", re.DOTALL)
_CHUNK = 1 << 18
_STORED_AS = RAW_DTYPES | QUANTISED_DTYPES


def is_metadata(name: str) -> bool:
    return _METADATA.fullmatch(name) is not None


def holds_nothing(source: Source) -> bool:
    """Whether a .distcp file is that of a rank with nothing to save, which no metadata names."""
    if not safetensors.recognise(source.whole().head(16)):
        return not source.size
    return all(entry.role != "state" for entry in safetensors.read_safetensors(source.whole()))


def read_checkpoint(folder: str, names: Iterable[str]) -> tuple[list[Entry], set[str]]:
    """The entries of the checkpoint among the files `names`, and which files are its own."""
    names = set(names)
    checkpoint = _Checkpoint(folder)
    own = {".metadata"} & names or set(filter(is_metadata, names))
    ranks = sorted(own, key=lambda name: (len(name), name))
    for rank, name in enumerate(ranks):
        path = os.path.join(folder, name)
        with blaming(path):
            if name not in (".metadata", f"__{rank}.metadata"):
                raise Damaged(f"is there, but __{rank}.metadata is absent")
            tags = ((f"rank/{len(ranks)}", str(rank)),) if len(ranks) > 1 else ()
            checkpoint.add(open_source(path), tags)
    with blaming(os.path.join(folder, ranks[0])):
        entries = [*checkpoint.tensors(), *checkpoint.objects]
    if _MEGATRON_CONFIG in names and _is_megatron(os.path.join(folder, _MEGATRON_CONFIG)):
        with blaming(os.path.join(folder, _MEGATRON_CONFIG)):
            common = open_shard(folder, _MEGATRON_COMMON)
        with blaming(common.path):
            entries += entries_of(torch_files.load(common.whole()), common.path, common.size)
        own |= {_MEGATRON_CONFIG, _MEGATRON_COMMON}
    return entries, own | checkpoint.files.keys()


def _is_megatron(config: str) -> bool:
    with blaming(config):
        return b'"common_backend"' in open_source(config).whole().head(4096)


class _Checkpoint:
    def __init__(self, folder: str) -> None:
        self.files: dict[str, Source] = {}
        self.objects: list[Entry] = []
        self._folder = folder
        self._types: dict[str, tuple[str, Shape]] = {}
        self._chunks: defaultdict[str, list[tuple[Shape, Tensor]]] = defaultdict(list)
        self._safetensors: dict[Span, dict[str, Entry]] = {}
        # What chunks hold beside their elements, such as a scale, by name and by origin.
        self._fields: defaultdict[str, dict[Shape, Entry]] = defaultdict(dict)

    def add(self, source: Source, tags: Tags) -> None:
        metadata = pickles.load_whole(source.memory()).attributes()
        places = {}
        for index, place in as_dict(metadata["storage_data"]).pairs():
            fields = index.attributes()
            places[str.__str__(fields["fqn"]), _numbers(fields.get("offset") or ())] = place
        for name, about in as_dict(metadata["state_dict_metadata"]).by_name().items():
            if about.name.endswith(".BytesStorageMetadata"):
                self._add_object(name, places[name, ()], tags)
            else:
                self._add_chunks(name, about.attributes(), places)

    def tensors(self) -> Iterator[Entry]:
        for name, (dtype, shape) in self._types.items():
            if dtype not in DTYPES:
                yield Entry(name, Unreadable(f"the dtype {dtype} is not supported"))
                continue
            try:
                yield Entry(name, shards.tiled(dtype, shape, self._chunks.pop(name, [])))
            except shards.Unjoinable as error:
                raise Damaged(f"does not describe all of {name}: {error}") from None
        for copies in self._fields.values():
            first, *others = copies.values()
            if all(other.item == first.item for other in others):
                yield first
            else:
                yield from (e._replace(tags=(("at", str(list(at))),)) for at, e in copies.items())

    def _add_object(self, name: str, place: Call, tags: Tags) -> None:
        span, _ = self._stored(place)
        with blaming(span.source.path):
            span = _decompressed(span, place)
            root = torch_files.load(span)
            if shard := _MEGATRON_OBJECT.fullmatch(name):
                name, tags = shard[1], (*tags, (f"shard/{shard[3]}", shard[2]))
                root = root[0] if type(root) is list and len(root) == 1 else root
            entries = entries_of(root, span.source.path, span.size, name)
        self.objects += [entry._replace(tags=tags) for entry in entries]

    def _add_chunks(self, name: str, about: dict[str, Any], places: dict[Any, Call]) -> None:
        properties = about["properties"]
        kind = properties.state[0] if type(properties.state) is tuple else None
        dtype = (kind or properties.attributes()["dtype"]).name.removeprefix("torch.")
        if kind and properties.state[2] is True:
            needs_grad = trait(f"{name}.{REQUIRES_GRAD.name}", Value.of(True))
            self._fields[needs_grad.name][()] = needs_grad
        if dtype in RAW_DTYPES:
            named = Entry(f"{name}.dtype", Value("name", f"torch.{dtype}"), since=2)
            self._fields[named.name][()] = named
        dtype, shape = _STORED_AS.get(dtype, dtype), _numbers(about["size"])
        if self._types.setdefault(name, (dtype, shape)) != (dtype, shape):
            raise Damaged(f"gives {name} another dtype or shape than an earlier rank's does")
        chunks = [
            [_numbers(c.attributes()[key]) for key in ("offsets", "sizes")] for c in about["chunks"]
        ]
        padding = _padding_of(name, chunks, places) if len(shape) == 1 else ()
        for origin, sizes in chunks:
            if all(sizes) and dtype in DTYPES:
                first, *fields = self._read_chunk(name, places[name, origin])
                for field in fields:
                    if field.role == "state":
                        self._fields[field.name][origin] = field._replace(since=2)
                found = first.item
                if not isinstance(found, Tensor) or (found.dtype, found.shape) != (dtype, sizes):
                    raise Damaged(f"does not match its shards: a chunk of {name} is not as it says")
                if padding and origin[0] in padding:
                    found = megatron_padding.zeros_like(found, self._folder)
                self._chunks[name].append((origin, found))

    def _read_chunk(self, name: str, place: Call) -> list[Entry]:
        span, rest = self._stored(place)
        with blaming(span.source.path):
            if safetensors.recognise(rest.head(16)):
                if rest not in self._safetensors:
                    entries = safetensors.read_safetensors(rest)
                    self._safetensors[rest] = {entry.name: entry for entry in entries}
                return [self._safetensors[rest][name]]
            span = _decompressed(span, place)
            return entries_of(torch_files.load(span), span.source.path, span.size, name)

    def _stored(self, place: Call) -> tuple[Span, Span]:
        """An item's bytes, and those from its start to the end of its file."""
        fields = place.attributes()
        name = str.__str__(fields["relative_path"])
        if name not in self.files:
            self.files[name] = open_shard(self._folder, name)
        file = self.files[name].whole()
        with blaming(file.source.path):
            span = file.part(fields["offset"], fields["length"], "an item")
        return span, Span(file.source, span.start, file.size - span.start)


def _padding_of(name: str, chunks: list[list[Shape]], places: dict[Any, Call]) -> set[int]:
    if not megatron_padding.is_bucket(name):
        return set()
    spans = []
    for (start,), (size,) in (chunk for chunk in chunks if all(chunk[1])):
        # Such as __3_0.distcp, of rank 3.
        file = str.__str__(places[name, (start,)].attributes()["relative_path"])
        spans.append(megatron_padding.Chunk(start, start + size, file.rpartition("_")[0]))
    return megatron_padding.padding_among(spans)


def _numbers(node: Any) -> Shape:
    return counts(as_sequence(node))


def _decompressed(span: Span, place: Call) -> Span:
    transforms = list(place.attributes().get("transform_descriptors") or ())
    if not transforms:
        return span
    if len(transforms) > 1 or not transforms[0].startswith("stream.zstd/1"):
        raise Damaged(f"was written through {transforms[-1][:100]}, which is not supported")
    # A stream does not state its size.
    size = 0
    for chunk in _unzstd(span):
        size += len(chunk)
        limits.COMPRESSED.require(size, span.size)
    return Computed(span.source.path, size, lambda: _unzstd(span)).whole()


def _unzstd(span: Span) -> Iterator[bytes]:
    import zstandard

    try:
        reader = zstandard.ZstdDecompressor().stream_reader(span.memory(), read_across_frames=True)
        yield from iter(lambda: reader.read(_CHUNK), b"")
    except zstandard.ZstdError as error:
        raise Damaged(f"is damaged in its compressed data ({error})") from None
