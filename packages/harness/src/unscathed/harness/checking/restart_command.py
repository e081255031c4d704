"""Refusing a `restart_command` that would write somewhere other than its `command` does."""

import os
from collections.abc import Iterator, Sequence

from unscathed.core.errors import UsageError
from unscathed.core.record.search import Replica
from unscathed.core.secrets import mask
from unscathed.execution.placeholders import OUT

Setting = tuple[str, str]
"""An option, or nothing for a positional argument, and its value."""


def require_same_folders(replica: Replica) -> None:
    """Each {out} of the command must be in the restart command, as the same option's value."""
    if replica.restart_command is None:
        return
    first, again = list(_settings(replica.command)), list(_settings(replica.restart_command))
    # Another program may call its options by other names.
    is_same_program = _scripts(first) == _scripts(again)
    for option, value in (setting for setting in first if OUT in setting[1]):
        given = {other for name, other in again if name == option and option}
        if not given and not (option and is_same_program):
            given = {other for _, other in again if other == value}
        if value not in given or not given <= {v for name, v in first if name == option}:
            spelt = mask(f"{option} {value}".strip())
            raise UsageError(
                f"`command` has `{spelt}` and `restart_command` does not, so a restart could "
                "write somewhere else, over your own files. Give it to both, spelt alike."
            )


def _settings(command: Sequence[str]) -> Iterator[Setting]:
    # An argument may be a whole command, as after `bash -c`.
    words = [word.strip("\"'") for argument in command for word in argument.split()]
    for before, word in zip(["", *words], words, strict=False):
        option, equals, value = word.partition("=")
        if not equals:
            takes_value = before.startswith("-") and "=" not in before and word[:1] != "-"
            option, value = before if takes_value else "", word
        yield option, os.path.normpath(value)


def _scripts(settings: Sequence[Setting]) -> set[str]:
    return {value for option, value in settings if option == "-m" or value.endswith((".py", ".sh"))}
