"""The faults that spoil {out} between a job's death and its restart."""

import math
import os
import shutil
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path

from unscathed.core.faults.fault import Fault
from unscathed.core.record.search import Spoiling
from unscathed.core.text import listing, template
from unscathed.execution.guarding.out_log import OutHistory, Rename
from unscathed.execution.guarding.storage.s3_requests import MIRROR


def spoil(fault: Fault, out: Path, history: OutHistory) -> Spoiling:
    effect, spoilt = _SPOILERS[fault.kind](fault, out, history)
    sound = (
        version.opened
        for name, version in history.current.items()
        if name not in spoilt and (out / name).exists()
    )
    return Spoiling(effect=effect, sound_files=tuple(sound))


def losses(fault: Fault, history: OutHistory) -> tuple[Hashable, ...]:
    """What a loss of power would take."""
    return tuple((_renames if fault.loss == "renames" else _unsynced)(fault, history))


def _renames(fault: Fault, history: OutHistory) -> list[Rename]:
    return [r for r in history.unsynced_renames if fault.reaches_all_ranks or r.rank == fault.rank]


def _unsynced(fault: Fault, history: OutHistory) -> Iterator[tuple[str, int]]:
    """Each file, with the size up to which it is safe."""
    for name, version in sorted(history.current.items()):
        is_struck = fault.reaches_all_ranks or fault.rank in version.ranks
        if is_struck and version.writers and version.synced < math.inf and not _is_object(name):
            yield name, int(version.synced)


def _lose_power(fault: Fault, out: Path, history: OutHistory) -> tuple[str, list[str]]:
    lost = []
    if fault.loss == "renames":
        for rename in reversed(_renames(fault, history)):
            _undo(rename, out)
            lost.append(rename.path)
    else:
        for name, safe in _unsynced(fault, history):
            if (path := out / name).is_file() and (size := path.stat().st_size) > safe:
                kept = (safe + size) // 2 if fault.loss == "prefix" else safe
                _cut(path, kept, fills_with_zeros=fault.loss == "zeros")
                lost.append(name)
    return f"it struck {listing(sorted(set(lost)), at_most=3)}" if lost else "all was synced", lost


def _undo(rename: Rename, out: Path) -> None:
    """A rename is undone whole: the file has its old name again, and what it replaced is back."""
    path = out / rename.path
    if os.path.lexists(path):
        if rename.source is not None and (out / rename.source).parent.is_dir():
            _remove(out / rename.source)
            path.rename(out / rename.source)
        else:
            _remove(path)
    if rename.replaced and path.parent.is_dir():
        shutil.copy2(rename.replaced, path)


def _damage(fault: Fault, out: Path, history: OutHistory) -> tuple[str, list[str]]:
    """The file of that name, or else the newest like it, since a name may hold a time."""
    kind = template(fault.path or "")
    alike = [n for n in history.current if template(n) == kind and (out / n).is_file()]
    alike.sort(key=lambda name: (name == fault.path, history.current[name].written))
    if not alike or _is_object(name := alike[-1]):
        return "", []
    _cut(out / name, (out / name).stat().st_size // 2)
    return f"{name} lost its second half", [name]


def _cut(path: Path, size: int, fills_with_zeros: bool = False) -> None:
    """Never in place, since the file may be a hard link to one of the user's."""
    before, draft = path.stat(), path.with_name(f".{path.name[:100]}.unscathed")
    os.truncate(shutil.copyfile(path, draft), size)
    if fills_with_zeros:
        os.truncate(draft, before.st_size)
    shutil.copystat(path, draft)
    draft.replace(path)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _is_object(name: str) -> bool:
    return name.startswith(f"{MIRROR}/")


_SPOILERS: dict[str, Callable[[Fault, Path, OutHistory], tuple[str, list[str]]]] = {
    "damage": _damage,
    "power_loss": _lose_power,
}
