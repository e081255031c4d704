"""Bringing two sides' names into line, before they are paired."""

import re
from collections.abc import Sequence

from unscathed.comparison.diffing.layers import match_layers
from unscathed.comparison.formats import limits
from unscathed.comparison.formats.contents import Contents
from unscathed.comparison.formats.flatten import PATH_TRAIT
from unscathed.core.errors import UsageError

_PARTS = re.compile(r"(?<=[./])")
_HINT_TRIES = 8


def align(baseline: Contents, target: Contents, rename: Sequence[tuple[str, str]]) -> None:
    """Rename the entries of both sides in place, so that those which correspond share a name."""
    sides = ((baseline, target), (target, baseline))
    for side, other in sides:
        if side.bare and len(names := _names(other)) == 1:
            old, new = side.entries[0].name, min(names)
            _apply(side, {e.name: new + e.name[len(old) :] for e in (*side.entries, *side.traits)})
        # One checkpoint against a folder of several is looked for there under its own name.
        several = other.stem is None and side.stem
        if several and any(name.startswith(f"{side.stem}/") for name in _names(other)):
            _apply(side, {e.name: f"{side.stem}/{e.name}" for e in (*side.entries, *side.traits)})
    _drop_paths_of_other_names(baseline, target)
    if rename:
        _rename(baseline, target, rename)
    if baseline.caseless and target.caseless:
        _match_case(baseline, target)
    for side, other in sides:
        match_layers(side, other)


def suggest_rename(only_baseline: list[str], only_target: list[str]) -> tuple[str, str] | None:
    """A prefix and its replacement that would pair most of the names that have no match."""
    # The side with more names may have much else, as a Lightning checkpoint has.
    few, many = sorted((only_baseline, only_target), key=len)
    theirs = set(many)

    def paired(prefixes: tuple[str, str]) -> int:
        old, new = prefixes
        return sum(name.startswith(old) and new + name[len(old) :] in theirs for name in few)

    tried = few[:: len(few) // _HINT_TRIES + 1]
    candidates = sorted({found for name in tried if (found := _other_prefix(name, many))})
    if not candidates or 2 * paired(best := max(candidates, key=paired)) <= len(few):
        return None
    old, new = best if few is only_baseline else best[::-1]
    return (old, new) if len(old) >= len(new) else (new, old)


def _other_prefix(name: str, others: list[str]) -> tuple[str, str] | None:
    """What precedes the longest ending that `name` shares with another, in both."""
    found, parts = None, _PARTS.split(name)
    for start in reversed(range(max(0, len(parts) - limits.NESTING), len(parts))):
        ending = "".join(parts[start:])
        endings = (f".{ending}", f"/{ending}")
        if not (others := [other for other in others if f".{other}".endswith(endings)]):
            break
        found = name.removesuffix(ending), min(others, key=len).removesuffix(ending)
    return found


def _names(contents: Contents) -> set[str]:
    return {entry.name for entry in contents.entries if entry.role == "state"}


def _drop_paths_of_other_names(baseline: Contents, target: Contents) -> None:
    """Drop the key paths of entries that will pair only once they are renamed or unstacked."""
    shared = set() if baseline.bare or target.bare else _names(baseline) & _names(target)
    for side in (baseline, target):
        side.traits = [
            trait
            for trait in side.traits
            if PATH_TRAIT not in trait.name or trait.name.replace(PATH_TRAIT, "") in shared
        ]


def _apply(contents: Contents, new_names: dict[str, str]) -> None:
    for entries in (contents.entries, contents.traits):
        entries[:] = [
            entry._replace(name=new_names[entry.name]) if entry.name in new_names else entry
            for entry in entries
        ]


def _rename(baseline: Contents, target: Contents, rename: Sequence[tuple[str, str]]) -> None:
    ours, theirs = (
        {name: name for name in (*_names(side), *(trait.name for trait in side.traits))}
        for side in (baseline, target)
    )
    for old, new in rename:
        start, found = re.compile(rf"(?:^|(?<=[./])){re.escape(old)}"), False
        template = new.replace("\\", "\\\\")
        for names in (ours, theirs):
            for original, name in names.items():
                # Wrappers nest, so a prefix that is dropped is dropped wherever it occurs.
                names[original], count = start.subn(template, name, count=1 if new else 0)
                found = found or count > 0
        if not found:
            raise UsageError(f"Rename {old!r} matches no name, at its start or after a '.' or '/'.")
    results = [set(ours.values()), set(theirs.values())]
    for side, names, others in ((baseline, ours, results[1]), (target, theirs, results[0])):
        # With `model.` dropped from `model.model.w`, the other side's `model.w` must stay.
        names = {
            old: old if new not in others and old in others else new for old, new in names.items()
        }
        origins: dict[str, str] = {}
        for old in sorted(_names(side)):
            if origins.setdefault(new := names[old], old) != old:
                raise UsageError(f"Renaming gives both {origins[new]} and {old} the name {new}.")
        _apply(side, names)


def _match_case(baseline: Contents, target: Contents) -> None:
    ours, theirs = _names(baseline), _names(target)
    unpaired = {name.casefold(): name for name in sorted(ours - theirs)}
    strays = (name for name in sorted(theirs - ours) if name.casefold() in unpaired)
    _apply(target, {name: unpaired.pop(name.casefold()) for name in strays})
