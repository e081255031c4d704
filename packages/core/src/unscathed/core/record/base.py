"""What every stored format shares: a version, and errors that name the file."""

import json
import os
import tempfile
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from unscathed.core.errors import UnreadableError
from unscathed.core.files import read_limited

FORMAT = 1
MAX_STEPS = 10_000_000
_DOCUMENT_LIMIT = 16 << 20

Part = Literal[
    "weights", "buffers", "optimizer", "lr", "scheduler", "rng", "inputs", "gradients", "other"
]
Side = Literal["baseline", "target"]
SIDES: tuple[Side, Side] = ("baseline", "target")
Contract = Literal["exact", "tolerance", "lossy"]
Count = Annotated[int, Field(ge=0)]
Step = Annotated[int, Field(ge=0, le=MAX_STEPS)]


class Model(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


D = TypeVar("D", bound="Document")


class Document(Model):
    """A JSON file with a format version. A subclass with a later one also reads the earlier."""

    format: int = FORMAT

    @classmethod
    def load(cls: type[D], path: Path) -> D:
        try:
            content = json.loads(read_limited(path, _DOCUMENT_LIMIT, "a JSON document"))
            version = content.get("format") if isinstance(content, dict) else None
            require_known_format(version, path, newest=cls.model_fields["format"].default)
            return cls.model_validate(content)
        except ValidationError as error:
            raise UnreadableError(f"{path} is damaged: {first_problem(error)}.") from None
        except (ValueError, RecursionError) as error:
            raise UnreadableError(f"{path} is not valid JSON: {error}.") from None

    def store(self, path: Path) -> None:
        write_atomically(path, json.dumps(self.model_dump(mode="json"), indent=2) + "\n")


def require_known_format(version: object, path: Path, newest: int = FORMAT) -> None:
    if version not in range(1, newest + 1):
        found = "no format version" if version is None else f"format {version!r}"
        known = " and ".join(map(str, range(1, newest + 1)))
        raise UnreadableError(f"{path} has {found}; this release of unscathed reads {known}.")


def first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    place = ".".join(str(key) for key in problem["loc"])
    return f"{place}: {problem['msg']}" if place else problem["msg"]


def write_atomically(path: Path, text: str) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".writing-") as scratch:
        draft = Path(scratch, path.name)
        draft.write_text(text, encoding="utf-8")
        os.replace(draft, path)
