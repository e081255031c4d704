"""What a reader finds: named tensors and values."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from unscathed.comparison.formats.tensor import Shape, Tensor
from unscathed.core import TensorView, digest

ORDER = "order of "
"""How the kind of a mapping's order starts."""
PATH = "path"
"""The kind of the keys that lead to a value, such as `['state'][0]`."""
SUFFIX = "suffix of "
"""How the kind of a file's suffix starts. The file's format follows."""

_SHOWN_BYTES = 32
# Python refuses to write much longer integers in decimal.
_DECIMAL_BITS = 1000


@dataclass(slots=True)
class Value:
    """Anything but a tensor. Two are equal if their kinds and texts are."""

    kind: str
    text: str
    # Where there is one, it stands for the value, and `text` is just a sketch.
    known_digest: str | None = None
    # That of a text file without the white space at its ends, as manifests of format 1 hold it.
    format_1_digest: str | None = None

    @property
    def digest(self) -> str:
        return self.known_digest or _digest(self.text.encode(errors="surrogatepass"))

    def floats(self) -> list[float]:
        """Its numbers, if it is a float or a list of them. Otherwise none."""
        if self.kind not in ("float", "floats") or self.known_digest:
            return []
        if self.kind == "float":
            return [float(self.text)]
        return list(map(float, self.text.strip("[]").split(",")))

    @staticmethod
    def of(plain: object) -> "Value":
        if isinstance(plain, bytes):
            return Value.of_bytes("bytes", plain)
        if isinstance(plain, int) and plain.bit_length() > _DECIMAL_BITS:
            return Value("int", hex(plain))
        return Value(type(plain).__name__, repr(plain))

    @staticmethod
    def of_bytes(kind: str, data: bytes | memoryview) -> "Value":
        if len(data) <= _SHOWN_BYTES:
            return Value(kind, repr(bytes(data)))
        found = _digest(data)
        return Value(kind, f"<{len(data):,} bytes with digest {found}>", found)


@dataclass(slots=True)
class Digested:
    """A tensor of which only the digest was kept."""

    dtype: str
    shape: Shape
    digest: str


@dataclass(slots=True)
class Unreadable:
    reason: str


AnyTensor = Tensor | Digested
Item = AnyTensor | Value | Unreadable

Tags = tuple[tuple[str, str], ...]
"""What tells apart entries of one name, such as their step. An axis `tp/2` has two ranks."""

Role = Literal["state", "note", "trait", "foreign"]
"""State must be on both sides. So must a foreign file, whose format we cannot read.

A note, such as config.json, has no place in some formats. Nor has a trait, which is a fact about
something else, such as `w.requires_grad`, and is listed only if it differs.
"""


class Entry(NamedTuple):
    name: str
    item: Item
    tags: Tags = ()
    role: Role = "state"
    # The first format of manifests to record it.
    since: int = 1


@dataclass
class Contents:
    entries: list[Entry]
    # The prefix that the entries would have in a folder of several checkpoints, if they lack it.
    stem: str | None = None
    # Whether it is a single tensor or value with no name of its own.
    bare: bool = False
    # Whether people type its names, as a table's headings, so that letter case is no matter.
    caseless: bool = False
    # How a log is written, such as "CSV".
    dialect: str = ""
    # What a folder holds beside its checkpoints: text, links and hidden files.
    other_files: list[Entry] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    traits: list[Entry] = field(default_factory=list)
    # The format of each checkpoint or log, by the prefix of its names.
    formats: dict[str, str] = field(default_factory=dict)
    is_folder: bool = False
    # Whether it holds no more than a manifest of format 1 does.
    from_format_1: bool = False
    # If it is a manifest, that file as a folder would list it.
    manifest_file: Item | None = None

    def format_of(self, name: str) -> str | None:
        """The format of the checkpoint in which `name` is, or would be."""
        while name and name not in self.formats:
            name = name.rpartition("/")[0]
        return self.formats.get(name)

    def set_traits_apart(self) -> None:
        for entries in (self.entries, self.other_files):
            self.traits += [entry for entry in entries if entry.role == "trait"]
            entries[:] = [entry for entry in entries if entry.role != "trait"]


def in_format(name: str, entries: list[Entry]) -> Contents:
    return Contents(entries, formats={"": name})


def trait(name: str, value: Value, tags: Tags = ()) -> Entry:
    return Entry(name, value, tags, "trait", since=2)


def order_of(keys: list[str], details: list[str] | None = None) -> Value:
    """The order of a mapping's keys. Its kind is the same only where the keys are."""
    return Value(f"{ORDER}{Value.of(sorted(keys)).digest[:8]}", ", ".join(details or keys))


def suffix_of(its_format: str, suffix: str) -> Value:
    return Value(SUFFIX + its_format, suffix or "no suffix")


def label(name: str, tags: Tags) -> str:
    """A name with its tags, such as `h@step=3,tp=0/2`."""
    if not tags:
        return name
    parts = ((*axis.partition("/"), value) for axis, value in tags)
    return f"{name}@" + ",".join(f"{axis}={value}{of}{size}" for axis, of, size, value in parts)


def type_text(item: AnyTensor) -> str:
    return f"{item.dtype}{list(item.shape)}"


def within(prefix: str, name: str, separator: str) -> str:
    return f"{prefix}{separator}{name}" if prefix and name else prefix or name


def _digest(data: bytes | memoryview) -> str:
    return digest(TensorView(data, "uint8", [len(data)]))
