"""Keeping the tokens and passwords in users' files out of reports and manifests."""

import re
from collections.abc import Sequence

from unscathed.comparison.formats.contents import (
    ORDER,
    PATH,
    SUFFIX,
    Contents,
    Entry,
    Unreadable,
    Value,
)
from unscathed.core.secrets import (
    MASK,
    is_secret_name,
    looks_like_a_token,
    mask,
    may_show,
    secrets_in_text,
)

# A value's text is made of reprs. That from a manifest may be cut inside a string.
_STRING_OR_NUMBER = re.compile(
    r"""b?(?P<quote>['"])(?P<string>(?:(?!(?P=quote))[^\\]|\\.)*)\\?(?:(?P=quote)|\Z)|\b[0-9]+\b""",
    re.DOTALL,
)
# In a line of a text file: a key, a number, or whatever else lies between punctuation.
_PIECE = re.compile(
    r"""(?P<key>[\w.-]{1,80}(?=["']?\s?[:=]))
      | (?P<number>[-+]?[0-9][0-9.]{0,20}(?:[eE][-+]?[0-9]{1,3})?(?=\s*(?:[,\]}]|$)))
      | [^\s"'=:,{}\[\]](?:[^"'=:,{}\[\]]*[^\s"'=:,{}\[\]])?""",
    re.VERBOSE,
)
_WORD = re.compile(r"[\w.-]+")
# The texts of these kinds are made of names, not of reprs.
_OF_NAMES = (ORDER, PATH, SUFFIX, "link", "reference")


def is_under_a_secret_name(name: str) -> bool:
    return is_secret_name(name) or any(map(is_secret_name, re.split("[./]", name)))


def may_be_pin(value: Value) -> bool:
    """Whether it has a whole number of four digits or more. A log turns those into floats."""
    if value.kind == "int":
        return len(value.text) > 3
    return any(number.is_integer() and abs(number) > 999 for number in value.floats())


def may_store(name: str, value: Value) -> bool:
    """Whether a manifest may hold the value itself, and not only its digest."""
    has_text = value.kind.startswith(("text", *_OF_NAMES)) or re.search("['\"]", value.text)
    return not (has_text or is_under_a_secret_name(name))


def shown(name: str, value: Value) -> str:
    """The value's text, with each string masked that may be a secret."""
    if value.kind == "text":
        return "text"
    if value.kind.startswith(_OF_NAMES) or value.kind in ("bool", "NoneType", "name"):
        return mask(value.text)
    if is_under_a_secret_name(name):
        return value.text if value.kind in ("int", "float") and not may_be_pin(value) else MASK
    before = ""

    def conceal(match: re.Match[str]) -> str:
        # In a list such as ['--password', 'x'], the string before is the name.
        nonlocal before
        text, its_name, before = match["string"], before, match["string"] or ""
        if text is None:
            return MASK if is_secret_name(its_name) else match[0]
        is_safe = may_show(its_name, text) and mask(text) == text and not is_secret_name(text)
        return match[0] if is_safe else repr(MASK)

    return _STRING_OR_NUMBER.sub(conceal, value.text)


def shown_line(name: str, lines: Sequence[str], number: int) -> str:
    """A line of the text file `name`, with all masked but keys, numbers and plain words."""
    # A secret's name may head a column, or end a line, as in `"api_keys": [`.
    last_words = (words[-1] for line in lines[:number] if (words := _WORD.findall(line)))
    headings = _WORD.findall(lines[0]) if number and not re.search("[:=]", lines[0]) else []
    hidden = is_under_a_secret_name(name) or any(map(is_secret_name, [*headings, *last_words]))

    def conceal(match: re.Match[str]) -> str:
        nonlocal hidden
        text = match[0]
        is_name = match["key"] and not looks_like_a_token(text)
        is_safe = not hidden and (is_name or match["number"] or may_show(text, text))
        hidden = hidden or is_secret_name(text)
        return text if is_safe else MASK

    return _PIECE.sub(conceal, mask(lines[number]))


def mask_names(contents: Contents) -> None:
    """Masks the secrets in names, tags and messages. Names that paired up still do."""
    sections = (contents.entries, contents.other_files, contents.traits)
    names = {entry.name for entries in sections for entry in entries}
    # One pass over all names is much quicker than one over each.
    has_secret = next(secrets_in_text("\n".join(names)), None) is not None
    secret_names = {name for name in names if has_secret and _concealed(name) != name}
    tags = {tag for entries in sections for entry in entries for tag in entry.tags}
    secret_tags = {
        (axis, text): (axis, f"{MASK}{Value.of(text).digest[:16]}")
        for axis, text in tags
        if not (text.startswith(MASK) or (text.isdigit() and axis == "step"))
        and (is_secret_name(axis) or mask(text) != text)
    }

    def conceal(entry: Entry) -> Entry:
        if isinstance(entry.item, Unreadable):
            entry = entry._replace(item=Unreadable(mask(entry.item.reason)))
        if entry.name in secret_names:
            entry = entry._replace(name=_concealed(entry.name))
        if secret_tags:
            entry = entry._replace(tags=tuple(secret_tags.get(tag, tag) for tag in entry.tags))
        return entry

    for entries in sections:
        entries[:] = map(conceal, entries)
    contents.stem = contents.stem and _concealed(contents.stem)
    contents.formats = {_concealed(prefix): name for prefix, name in contents.formats.items()}
    contents.warnings = list(map(mask, contents.warnings))


def _concealed(name: str) -> str:
    """The name with its secrets masked, and their digest to keep it apart from similar names."""
    if (masked := mask(name)) == name:
        return name
    return f"{masked} #{Value.of(list(secrets_in_text(name))).digest[:16]}"
