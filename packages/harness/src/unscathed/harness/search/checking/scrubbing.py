"""Masking secrets in what the job itself has put in the evidence: its logs, and its {out}."""

import bz2
import contextlib
import gzip
import io
import lzma
import mmap
import os
import shutil
import stat
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from unscathed.comparison.history import text_of
from unscathed.core.secrets import Secrets
from unscathed.execution.logs import masked

_UNPACKERS: dict[bytes, Callable[[Path], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_PIECE = 1 << 20
_WITHHELD = b"unscathed has removed this file's content, since it held a secret.\n"


def scrub(trial: Path, secrets: Secrets) -> None:
    """The logs are masked as they are written, but the probe may find a secret only later."""
    for log in trial.glob("logs/*.log"):
        _scrub_file(log, secrets)
    # If the job has made a link of it, what is there is the user's.
    if (trial / "out").is_dir() and not (trial / "out").is_symlink():
        _scrub_folder(trial / "out", secrets)


def _scrub_folder(folder: Path, secrets: Secrets) -> None:
    with contextlib.suppress(PermissionError):
        folder.chmod(folder.stat().st_mode | stat.S_IRWXU)
    for path in list(folder.iterdir()):
        if path.is_symlink():
            if secrets.mask_known(target := os.readlink(path)) != target:
                path.unlink()
                continue
        elif path.is_dir():
            _scrub_folder(path, secrets)
        elif path.is_file() and path.stat().st_size and os.access(path, os.R_OK):
            _scrub_file(path, secrets)
        if (name := secrets.mask_known(path.name)) != path.name:
            path.replace(path.with_name(name))


def _scrub_file(path: Path, secrets: Secrets) -> None:
    sought = secrets.sought_bytes
    if text_of(path) is not None or path.suffix == ".log":
        if (text := masked(before := path.read_bytes(), secrets)) != before:
            with _replacing(path) as copy:
                copy.write_bytes(text)
    elif sought and _is_packed_with(path, sought):
        with _replacing(path) as copy:
            copy.write_bytes(_WITHHELD)
    elif sought:
        _overwrite(path, sought)


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """Never in place, since the file may be a hard link to one of the user's."""
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        yield (copy := Path(scratch, "copy"))
        copy.replace(path)


def _overwrite(path: Path, sought: list[bytes]) -> None:
    """With as many stars, so that a pickle still loads."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
        present = [secret for secret in sought if data.find(secret) >= 0]
    if not present:
        return
    with (
        _replacing(path) as copy,
        shutil.copyfile(path, copy).open("r+b") as copied,
        mmap.mmap(copied.fileno(), 0) as data,
    ):
        for secret in present:
            at = -1
            while (at := data.find(secret, at + 1)) >= 0:
                data[at : at + len(secret)] = b"*" * len(secret)


def _is_packed_with(path: Path, sought: list[bytes]) -> bool:
    # A fault may have cut the file.
    with contextlib.suppress(OSError, EOFError, zipfile.BadZipFile, zlib.error, lzma.LZMAError):
        for stream in _unpacked(path):
            recent = b""
            while piece := stream.read(_PIECE):
                recent = recent[-len(sought[0]) :] + piece
                if any(secret in recent for secret in sought):
                    return True
    return False


def _unpacked(path: Path) -> Iterator[io.BufferedIOBase]:
    with path.open("rb") as file:
        head = file.read(8)
    for magic, unpack in _UNPACKERS.items():
        if head.startswith(magic):
            with unpack(path) as stream:
                yield stream
    if head.startswith(b"PK"):
        with zipfile.ZipFile(path) as archive:
            for member in archive.infolist():
                if member.compress_type != zipfile.ZIP_STORED and not member.flag_bits & 1:
                    yield archive.open(member)  # type: ignore[misc]
