"""A folder's files that hold no tensors, such as config.json."""

import os
import re
from pathlib import Path

from unscathed.comparison.formats.contents import Entry, Value
from unscathed.comparison.formats.errors import Damaged
from unscathed.comparison.formats.files import BINARY_SUFFIXES, TENSOR_SUFFIXES
from unscathed.comparison.formats.sources import Source
from unscathed.comparison.formats.tensor import stored

CONSOLE_SUFFIXES = (".log", ".out", ".err")

# Programs write their results to *.out too, so a word in the path must say that it is a log.
_OF_A_CONSOLE = re.compile(
    r"(?:^|/)(?:[^/]*[-_.])?logs?/"
    r"|(?<![a-z])(?:slurm|nohup|std_?(?:out|err)|console|logs?)(?![a-z])[^/]*\Z"
    r"|(?:^|/)(?:job|lsf|pbs)[-_.]?[0-9][-_0-9]*\.\w+\Z"
)
# What file browsers, Python, Git and Hugging Face's downloader leave. No job reads it.
_JUNK = re.compile(
    r"(?:.*/)?(?:\.ds_store|thumbs\.db|desktop\.ini|__macosx|__pycache__|\.git|\.cache/huggingface)",
    re.IGNORECASE | re.DOTALL,
)
_APPLE_DOUBLE = b"\0\5\26\7"
# What changes from run to run in a log's name: a job's number, or TensorBoard's time and host.
_OF_ONE_RUN = re.compile(r"(?<=\.tfevents\.).*|[0-9]{4}[-0-9_T:]*(?<=[0-9])", re.DOTALL)
_TEXT_LIMIT = 64 << 20
# Of a longer text, only the digest is kept.
_TEXT_KEPT = 1 << 20


def is_junk(path: str) -> bool:
    if os.path.basename(path).startswith("._") and os.path.isfile(path):
        with open(path, "rb") as file:
            return file.read(len(_APPLE_DOUBLE)) == _APPLE_DOUBLE
    return _JUNK.fullmatch(path) is not None


def described(name: str, what: str) -> Entry:
    """Something of which only the presence is compared, such as an empty folder."""
    return Entry(name, Value("presence", what), role="note", since=2)


def is_named_as_console_log(name: str) -> bool:
    """Whether the name is that of a console log, whose text differs between any two runs."""
    return name.lower().endswith(CONSOLE_SUFFIXES) and bool(_OF_A_CONSOLE.search(name.lower()))


def name_in_any_run(name: str) -> str:
    folder, slash, base = name.rpartition("/")
    return folder + slash + _OF_ONE_RUN.sub("*", base)


def link(name: str, target: str) -> Entry:
    return Entry(name, Value("link", f"a link to {target}"), role="note", since=2)


def target_within(root: Path, path: str) -> str | None:
    """Where the link at `path` leads, relative to `root`. None if it leads out of that."""
    real = Path(os.path.realpath(path))
    return str(real.relative_to(root)) if real.is_relative_to(root) else None


def special_file(path: str, name: str, root: Path) -> Entry:
    """The entry of a file with no content to read: a pipe, or a link that leads nowhere."""
    if os.path.exists(path):
        return described(name, "a pipe, a socket or a device")
    if path.lower().endswith((*TENSOR_SUFFIXES, *BINARY_SUFFIXES)):
        raise Damaged("is a link to a file that is absent")
    return link(name, target_within(root, path) or os.readlink(path))


def as_bytes(source: Source, name: str) -> Entry:
    return Entry(name, stored(source.whole(), "uint8", [source.size]), role="foreign")


def other_file(source: Source, name: str) -> Entry:
    """The entry of a file with no known tensors: a note if it is text, and otherwise its bytes."""
    is_binary = name.lower().endswith(BINARY_SUFFIXES)
    if is_binary and not source.size:
        raise Damaged("is empty")
    may_be_text = not is_binary and source.size <= _TEXT_LIMIT
    try:
        text = str(source.memory(), "utf-8-sig") if may_be_text else "\0"
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        return as_bytes(source, name)
    trimmed = _text(text.replace("\r\n", "\n").strip())
    # Only in JSON is it certain that white space and a byte-order mark mean nothing.
    if name.lower().endswith(".json"):
        return Entry(name, trimmed, role="note")
    exact = _text(text if len(text.encode()) == source.size else f"\ufeff{text}")
    exact.format_1_digest = None if exact == trimmed else trimmed.digest
    return Entry(name, exact, role="note")


def _text(text: str) -> Value:
    return Value("text", text) if len(text) <= _TEXT_KEPT else Value.of_bytes("text", text.encode())
