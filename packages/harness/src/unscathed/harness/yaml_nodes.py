"""Reading YAML and JSON as people type them. Every value stays text, so `010` and `no` do too."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from unscathed.core.errors import UnreadableError
from unscathed.core.text import decode, unknown

T = TypeVar("T")
_NESTING = 16


class Mistake(Exception):
    def __init__(self, at: Any, problem: str) -> None:
        super().__init__(f"line {at.start_mark.line + 1}: {problem}")


def read_yaml(path: Path, build: Callable[[Node], T], *, what: str, needs: str, limit: int) -> T:
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
        if len(data) > limit:
            raise UnreadableError(f"{path} is over the limit of {limit >> 10} KiB for a {what}.")
        text = decode(data)
        # JSON may be indented with tabs, which YAML forbids.
        text = text.replace("\t", " ") if text.lstrip().startswith(("[", "{")) else text
        _refuse_deep_nesting(text)
        if (root := yaml.compose(text, yaml.BaseLoader)) is None:
            raise UnreadableError(f"{path} is empty. A {what} needs at least {needs}.")
        return build(root)
    except OSError as error:
        raise UnreadableError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UnreadableError(f"{path} is not UTF-8 text.") from None
    except Mistake as mistake:
        raise UnreadableError(f"{path}, {mistake}") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UnreadableError(f"{path}{line}: this is not valid YAML: {error.problem}.") from None
    except yaml.YAMLError as error:
        raise UnreadableError(f"{path} is not valid YAML: {str(error).splitlines()[0]}.") from None


def _refuse_deep_nesting(text: str) -> None:
    depth = 0
    for event in yaml.parse(text, yaml.BaseLoader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > _NESTING:
            raise Mistake(event, f"this is nested deeper than the limit of {_NESTING}.")


def fields_of(node: Node, known: Sequence[str]) -> dict[str, Node]:
    fields, seen = {}, set()
    for key, value in pairs_of(node):
        name = text_of(key).strip().lower().replace("-", "_")
        if name not in known:
            raise Mistake(key, unknown("key", name, known))
        if name in seen:
            raise Mistake(key, f"`{name}` is given twice.")
        seen.add(name)
        if value.value != "":
            fields[name] = value
    return fields


def pairs_of(node: Node) -> list[tuple[Node, Node]]:
    if not isinstance(node, MappingNode):
        raise Mistake(node, "this should be lines of `key: value`.")
    return list(node.value)


def items_of(node: Node, name: str, limit: int) -> list[Node]:
    if not isinstance(node, SequenceNode) or len(node.value) > limit:
        raise Mistake(node, f"`{name}` should be a list of at most {limit}.")
    return list(node.value)


def text_of(node: Node) -> str:
    # YAML reads a bare {out} as a mapping with one key and no value.
    if isinstance(node, MappingNode) and node.flow_style and len(node.value) == 1:
        key, value = node.value[0]
        if isinstance(key, ScalarNode) and value.value == "":
            return f"{{{text_of(key)}}}"
    if not isinstance(node, ScalarNode) or "\0" in node.value:
        raise Mistake(node, "this should be a single value.")
    return str(node.value)
