"""The part of a Nox session that the tasks use."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn, Protocol

ROOT = Path(__file__).resolve().parents[1]
FORCE = "--force"


class Session(Protocol):
    @property
    def posargs(self) -> list[str]: ...
    def run(self, *arguments: Any, **options: Any) -> object: ...
    def log(self, message: str, /) -> None: ...
    def skip(self, message: str, /) -> NoReturn: ...
    def error(self, message: str, /) -> NoReturn: ...


class TaskError(Exception):
    """Says what is wrong, and the way out."""


def arguments_of(session: Session) -> list[str]:
    return [argument for argument in session.posargs if argument != FORCE]


def run(
    session: Session,
    *command: str | Path,
    env: Mapping[str, str | None] | None = None,
    **options: Any,
) -> object:
    result = session.run(*map(str, command), env=env, external=True, **options)
    # Under --install-only Nox passes over a command, which must not count as its success.
    if result is None:
        session.skip("Nox was told to run no commands")
    return result
