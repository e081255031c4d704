"""Bringing two sides' names into line, before they are paired."""

import re
from collections.abc import Iterator, Sequence

from unscathed.comparison.formats.contents import Contents, Entry
from unscathed.comparison.formats.tensor import Tensor
from unscathed.core.errors import UsageError

_STACKED = re.compile(r"(.*?\blayers\.)(?![0-9]+\.)(.+)", re.DOTALL)
_HINT_TRIES = 2000


def align(baseline: Contents, target: Contents, rename: Sequence[tuple[str, str]]) -> None:
    """Renames entries in place."""
    sides = ((baseline, target), (target, baseline))
    for side, other in sides:
        if side.bare and len(names := _names(other)) == 1:
            _apply(side, {side.entries[0].name: min(names)})
        # One checkpoint against a folder of several is looked for there under its own name.
        several = other.stem is None and side.stem
        if several and any(name.startswith(f"{side.stem}/") for name in _names(other)):
            _apply(side, {e.name: f"{side.stem}/{e.name}" for e in side.entries})
    if rename:
        _rename(baseline, target, rename)
    if baseline.caseless and target.caseless:
        _match_case(baseline, target)
    for side, other in sides:
        names = _names(other)
        side.entries = [layer for entry in side.entries for layer in _unstacked(entry, names)]


def suggest_rename(only_baseline: list[str], only_target: list[str]) -> tuple[str, str] | None:
    """A prefix and its replacement that would pair most of the names that have no twin."""
    if not only_baseline or not only_target:
        return None
    ours, theirs = only_baseline[0].split("."), set(only_target)
    candidates = []
    for name in only_target[:_HINT_TRIES]:
        parts, shared = name.split("."), 0
        while shared < min(len(ours), len(parts)) and ours[-1 - shared] == parts[-1 - shared]:
            shared += 1
        if shared:
            candidates.append((-shared, _prefix(ours[:-shared]), _prefix(parts[:-shared])))
    if not candidates:
        return None
    _, old, new = min(candidates)
    paired = sum(n.startswith(old) and new + n[len(old) :] in theirs for n in only_baseline)
    if 2 * paired <= min(len(only_baseline), len(only_target)):
        return None
    return (old, new) if len(old) >= len(new) else (new, old)


def _prefix(parts: list[str]) -> str:
    return "".join(f"{part}." for part in parts)


def _names(contents: Contents) -> set[str]:
    return {entry.name for entry in contents.entries if entry.role == "state"}


def _apply(contents: Contents, new_names: dict[str, str]) -> None:
    contents.entries = [
        entry._replace(name=new_names[entry.name]) if entry.name in new_names else entry
        for entry in contents.entries
    ]


def _rename(baseline: Contents, target: Contents, rename: Sequence[tuple[str, str]]) -> None:
    ours, theirs = ({name: name for name in _names(side)} for side in (baseline, target))
    for old, new in rename:
        start, found = re.compile(rf"(?:^|(?<=[./])){re.escape(old)}"), False
        for names in (ours, theirs):
            for original, name in names.items():
                if match := start.search(name):
                    names[original], found = name[: match.start()] + new + name[match.end() :], True
        if not found:
            raise UsageError(f"Rename {old!r} matches no name, at its start or after a '.' or '/'.")
    results = [set(ours.values()), set(theirs.values())]
    for side, names, others in ((baseline, ours, results[1]), (target, theirs, results[0])):
        # With `model.` dropped from `model.model.w`, the other side's `model.w` must stay.
        names = {
            old: old if new not in others and old in others else new for old, new in names.items()
        }
        origins: dict[str, str] = {}
        for old, new in sorted(names.items()):
            if origins.setdefault(new, old) != old:
                raise UsageError(f"Renaming gives both {origins[new]} and {old} the name {new}.")
        _apply(side, names)


def _match_case(baseline: Contents, target: Contents) -> None:
    ours, theirs = _names(baseline), _names(target)
    unpaired = {name.casefold(): name for name in sorted(ours - theirs)}
    strays = (name for name in sorted(theirs - ours) if name.casefold() in unpaired)
    _apply(target, {name: unpaired.pop(name.casefold()) for name in strays})


def _unstacked(entry: Entry, other_names: set[str]) -> Iterator[Entry]:
    """Megatron stacks all layers' `layers.w` in one tensor, where others have `layers.0.w`."""
    match = None if entry.name in other_names else _STACKED.fullmatch(entry.name)
    item = entry.item
    if not match or f"{match[1]}0.{match[2]}" not in other_names:
        yield entry
    elif entry.tags and entry.tags[-1][0].startswith("shard/"):
        yield Entry(f"{match[1]}{entry.tags[-1][1]}.{match[2]}", item, entry.tags[:-1])
    elif isinstance(item, Tensor) and item.blocks and item.shape and not item.replicas:
        for layer in range(item.shape[0]):
            one = item.narrow(0, layer, 1).with_axes(range(1, len(item.shape)))
            yield Entry(f"{match[1]}{layer}.{match[2]}", one, entry.tags)
    else:
        yield entry
