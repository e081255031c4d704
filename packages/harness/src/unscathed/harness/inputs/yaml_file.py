"""Loading a YAML or JSON file into a pydantic model, with errors that name the line."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, TypeVar

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails

from unscathed.core.errors import UnreadableError, UsageError
from unscathed.core.files import read_limited
from unscathed.core.text import listing, unknown
from unscathed.harness.inputs.yaml_values import Fields, LineError, Parser, named, on_line

M = TypeVar("M", bound=BaseModel)

# By pydantic's type of error. Its own messages speak of Python's types.
_PROBLEMS = {
    "value_error": "{error}",
    "missing": "{name} is missing.",
    "string_type": "this should be a single value.",
    "literal_error": "{name} should be {expected}.",
    "bool_type": "{name} should be true or false.",
    "bool_parsing": "{name} should be true or false.",
    "dict_type": "this should be lines of `key: value`.",
    "model_type": "this should be lines of `key: value`.",
    "list_type": "{name} should be a list.",
    "too_short": "{name} is empty.",
    "too_long": "{name} should be a list of at most {max_length}.",
}


def _refuse_null(value: Any) -> Any:
    if getattr(value, "is_null", False):
        raise UsageError("YAML reads this as null, which is no value. If it is text, quote it.")
    return value


Text = Annotated[str, BeforeValidator(_refuse_null)]


class Section(BaseModel):
    """A mapping with known keys, in any letter case and with `-` or `_`.

    A key whose value is empty or null counts as left out.
    """

    model_config = ConfigDict(extra="forbid", defer_build=True, hide_input_in_errors=True)
    _given: Fields

    def line_of(self, key: str | None = None) -> int:
        return int((self._given[key] if key else self._given).line)

    @model_validator(mode="wrap")
    @classmethod
    def _respell_keys(cls, fields: Any, validate: Any) -> Any:
        if not isinstance(fields, Fields):
            return validate(fields)
        given, seen = Fields(fields.line), set()
        for key, value in fields.items():
            name = key.strip().lower().replace("-", "_")
            if name not in cls.model_fields:
                raise LineError(key.line, _unknown_key(key, name, value, list(cls.model_fields)))
            if name in seen and key not in fields.merged:
                raise LineError(key.line, f"`{name}` is given twice.")
            if name not in seen and value != "" and not getattr(value, "is_null", False):
                given[name] = value
            seen.add(name)
        section = validate(given)
        section._given = given
        return section


def load_yaml(path: Path, model: type[M], *, what: str, limit: int, context: Any = None) -> M:
    """Read a file into `model`. `what` names its kind, and `limit` is its most bytes."""
    with naming_mistakes(path):
        if (root := Parser(read_limited(path, limit, f"a {what}")).document()) is None:
            raise UnreadableError(f"{path} is empty, so it is no {what}.")
        return model.model_validate(root, context=context)


@contextlib.contextmanager
def naming_mistakes(source: object) -> Iterator[None]:
    """Turn an error of parsing or validating into an UnreadableError with `source` and a line."""
    try:
        yield
    except yaml.reader.ReaderError as error:
        cause = "has a control character" if error.encoding == "unicode" else "is not UTF-8 text"
        raise UnreadableError(f"{source} {cause} at offset {error.position}.") from None
    except yaml.MarkedYAMLError as error:
        raise UnreadableError(f"{source}, {_bad_syntax(error)}") from None
    except ValidationError as error:
        raise UnreadableError(f"{source}, {_bad_value(error.errors()[0])}") from None
    except LineError as error:
        raise UnreadableError(f"{source}, {error}") from None


@contextlib.contextmanager
def blaming(path: Path, line: int) -> Iterator[None]:
    """Give a file and a line to the UsageError of a check that comes after loading."""
    with naming_mistakes(path), on_line(line):
        yield


def _unknown_key(key: str, name: str, value: Any, known: list[str]) -> str:
    # One with no value may be the rest of a command that a comma has cut.
    if value != "" and key in named(key):
        return unknown("key", name, known)
    return f"this key is unknown. Use {listing(known, 'or')}."


def _bad_value(error: ErrorDetails) -> LineError:
    keys = [key for key in error["loc"] if isinstance(key, str)]
    name = named(keys[-1]) if keys else "the file"
    problem = _PROBLEMS.get(error["type"], "{name} is not valid.")
    return LineError(
        getattr(error["input"], "line", 1), problem.format(name=name, **error.get("ctx", {}))
    )


def _bad_syntax(error: yaml.MarkedYAMLError) -> LineError:
    mark: Any = error.problem_mark
    # PyYAML quotes one character at most, or a tag, which a password may look like.
    problem = re.sub(r" '!.+'", "", str(error.problem))
    line = "".join(mark.buffer.splitlines()[mark.line : mark.line + 1])
    if "{" in line and isinstance(error, yaml.parser.ParserError):
        problem += ". Quote a value that begins with a brace, or has one inside [ ] or { }"
    elif re.search("anchor|alias|tag|block scalar", error.context or ""):
        problem += ". Quote a value that begins with &, *, !, | or >"
    elif "\xa0" in mark.buffer:
        problem += ". The file has a no-break space, which YAML does not take for a space"
    elif "\t" in line:
        problem += ". Use spaces for tabs, or quote a value that has one"
    return LineError(mark.line + 1, f"this is not valid YAML: {problem}.")
