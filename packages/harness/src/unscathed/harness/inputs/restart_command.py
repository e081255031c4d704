"""Refusing a `restart_command` that would write somewhere other than its `command` does."""

import os
import re
from collections.abc import Sequence

from unscathed.core.errors import UsageError
from unscathed.core.record.search import Replica
from unscathed.core.secrets import mask
from unscathed.execution.jobs import OUT, S3

Setting = tuple[str, str]
"""An option, or nothing for a positional argument, and its value."""

_OUTPUT = re.compile(r"out|save|log|work|run.?dir|^-o$")
_INPUT = re.compile(r"resume|load|init|from|pretrained|restore")


def require_same_folders(replica: Replica, fixed: str | None = None) -> None:
    """Each {out} to which the command writes must be in the restart command, in the same place."""
    if replica.restart_command is None:
        return
    first, again = _settings(replica.command), _settings(replica.restart_command)
    folders = [(option, value) for option, value in first if _is_ours(value)]
    for option, value in first if fixed else ():
        if option and value == os.path.normpath(fixed or "") and (option, value) not in again:
            raise _refusal("command", option, value, "restart_command")
    for option, value in folders:
        if not _is_kept(option, value, first, again, is_only_one=len(folders) == 1):
            raise _refusal("command", option, value, "restart_command")
    for option, value in set(again) - set(first):
        is_output = _OUTPUT.search(option) and not _INPUT.search(option)
        is_a_path = "/" in value or re.search(r"(dir|out|output|path|folder)$", option)
        is_fixed = fixed and f"{value}/".startswith(f"{os.path.normpath(fixed)}/")
        if (
            is_output
            and is_a_path
            and not (_is_ours(value) or is_fixed)
            and option not in dict(first)
        ):
            raise _refusal("restart_command", option, value, "command")


def _is_ours(value: str) -> bool:
    return OUT in value or S3 in value or "{latest" in value


def _is_kept(
    option: str, value: str, first: list[Setting], again: list[Setting], is_only_one: bool
) -> bool:
    given = {other for name, other in again if name == option}
    # What precedes a positional argument may be a switch, which takes no value.
    is_positional = not option or (not given and ("", option) in again)
    if is_positional or (not given and _scripts(first) != _scripts(again)):
        is_moved = ("", value) in again and _place(value, first) not in (None, _place(value, again))
        return value in (other for _, other in again) and not is_moved
    if not is_only_one and value not in (OUT, S3):
        # Such as a file in {out} to start from, or to write.
        return all(map(_is_ours, given)) if given else bool(_INPUT.search(option))
    return given == {other for name, other in first if name == option}


def _refusal(has: str, option: str, value: str, lacks: str) -> UsageError:
    return UsageError(
        f"`{has}` has `{mask(f'{option} {value}'.strip())}` and `{lacks}` does not, so a restart "
        "could write somewhere else, over your own files. Give it to both, spelt alike."
    )


def _settings(command: Sequence[str]) -> list[Setting]:
    # An argument may be a whole command, as after `bash -c`.
    words = [word for argument in command for word in re.findall(r"[^\s\"';&|()]+", argument)]
    settings = []
    for before, word in zip(["", *words], words, strict=False):
        option, equals, value = word.partition("=")
        if not equals:
            takes_value = before.startswith("-") and "=" not in before and word[:1] != "-"
            option, value = before if takes_value else "", word
        settings.append((option, os.path.normpath(value)))
    return settings


def _place(value: str, settings: list[Setting]) -> int | None:
    """How many paths come before this positional argument."""
    words = [word for option, word in settings if not option]
    return sum("/" in word for word in words[: words.index(value)]) if value in words else None


def _scripts(settings: list[Setting]) -> set[str]:
    return {value for option, value in settings if option == "-m" or value.endswith((".py", ".sh"))}
