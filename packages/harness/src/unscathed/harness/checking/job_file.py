"""Reading a job file. Every value is taken as text, so `1e-3`, `010` and `no` stay as typed."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from unscathed.core.errors import UnreadableError
from unscathed.core.record.search import Job, Replica, Service
from unscathed.core.text import decode, unknown

CONTRACTS = ("exact", "tolerance", "lossy")
_BYTES, _NESTING, _REPLICAS, _SERVICES = 64 << 10, 16, 64, 16
_OF_A_REPLICA = ("command", "restart_command", "env")


class _Mistake(Exception):
    def __init__(self, at: Any, problem: str) -> None:
        super().__init__(f"line {at.start_mark.line + 1}: {problem}")


def load_job(path: Path) -> Job:
    """The job runs in the file's folder."""
    try:
        with path.open("rb") as file:
            data = file.read(_BYTES + 1)
        if len(data) > _BYTES:
            raise UnreadableError(f"{path} is over the limit of {_BYTES >> 10} KiB for a job file.")
        text = decode(data)
        _refuse_deep_nesting(text)
        if (root := yaml.compose(text, yaml.BaseLoader)) is None:
            raise UnreadableError(f"{path} is empty. A job file needs at least a `command`.")
        return _job(root, str(path.resolve().parent))
    except OSError as error:
        raise UnreadableError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UnreadableError(f"{path} is not UTF-8 text.") from None
    except _Mistake as mistake:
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
            raise _Mistake(event, f"this is nested deeper than the limit of {_NESTING}.")


def _job(root: Node, folder: str) -> Job:
    fields = _fields(root, (*_OF_A_REPLICA, "replicas", "services", "contract"))
    shared = {key: node for key, node in fields.items() if key.endswith("command")}
    described = fields.get("replicas")
    if isinstance(described, SequenceNode):
        nodes = _items(described, "replicas", _REPLICAS)
        replicas = [_replica(node, {**shared, **_fields(node, _OF_A_REPLICA)}) for node in nodes]
    else:
        count = _text(described).strip() if described else "1"
        replicas = [_replica(root, shared)] * (
            int(count) if count.isdecimal() and len(count) < 3 else 0
        )
    if not 0 < len(replicas) <= _REPLICAS:
        raise _Mistake(described, f"`replicas` is a number from 1 to {_REPLICAS}, or a list.")
    contract: Any = _text(fields["contract"]).strip().lower() if "contract" in fields else "exact"
    if contract not in CONTRACTS:
        raise _Mistake(fields["contract"], unknown("contract", contract, CONTRACTS))
    services = _items(fields["services"], "services", _SERVICES) if "services" in fields else []
    return Job(
        replicas=tuple(replicas),
        folder=folder,
        services=tuple(map(_service, services)),
        env=_env(fields.get("env")),
        contract=contract,
    )


def _replica(node: Node, fields: dict[str, Node]) -> Replica:
    restart = _command(node, fields, "restart_command") if "restart_command" in fields else None
    command = _command(node, fields, "command")
    return Replica(command=command, restart_command=restart, env=_env(fields.get("env")))


def _service(node: Node) -> Service:
    fields = _fields(node, ("command", "ready"))
    ready = _fields(fields["ready"], ("port", "output")) if "ready" in fields else {}
    command = _command(node, fields, "command")
    port, output = (_text(ready[key]) if key in ready else None for key in ("port", "output"))
    if port is not None:
        port = port.removeprefix("{port:").removesuffix("}")
        if not port or port.isdecimal():
            raise _Mistake(
                ready["port"], "`port` is the NAME of a {port:NAME}, which is kept free."
            )
    return Service(command=command, ready_port=port, ready_output=output)


def _command(owner: Node, fields: dict[str, Node], key: str) -> tuple[str, ...]:
    if key not in fields:
        raise _Mistake(owner, f"`{key}` is missing.")
    node = fields[key]
    try:
        is_list = isinstance(node, SequenceNode)
        arguments = list(map(_text, node.value)) if is_list else shlex.split(_text(node))
    except ValueError as error:
        raise _Mistake(
            node, f"cannot split `{key}` into arguments: {str(error).lower()}."
        ) from None
    if not arguments:
        raise _Mistake(node, f"`{key}` is empty.")
    if not is_list and (shells := {"&&", "||", "|", ";", ">", "2>&1"} & set(arguments)):
        raise _Mistake(node, f"no shell reads `{key}`, so '{min(shells)}' would be an argument.")
    return tuple(arguments)


def _env(node: Node | None) -> dict[str, str]:
    env = {}
    for key, value in _pairs(node) if node else ():
        name = _text(key)
        if not name or "=" in name or name in env:
            raise _Mistake(key, f"{name!r} is set twice, or is no name for a variable.")
        env[name] = _text(value)
    return env


def _fields(node: Node, known: Sequence[str]) -> dict[str, Node]:
    fields, seen = {}, set()
    for key, value in _pairs(node):
        name = _text(key).strip().lower().replace("-", "_")
        if name not in known:
            raise _Mistake(key, unknown("key", name, known))
        if name in seen:
            raise _Mistake(key, f"`{name}` is given twice.")
        seen.add(name)
        if value.value != "":
            fields[name] = value
    return fields


def _pairs(node: Node) -> list[tuple[Node, Node]]:
    if not isinstance(node, MappingNode):
        raise _Mistake(node, "this should be lines of `key: value`.")
    return list(node.value)


def _items(node: Node, name: str, limit: int) -> list[Node]:
    if not isinstance(node, SequenceNode) or len(node.value) > limit:
        raise _Mistake(node, f"`{name}` should be a list of at most {limit}.")
    return list(node.value)


def _text(node: Node) -> str:
    # YAML reads a bare {out} as a mapping with one key and no value.
    if isinstance(node, MappingNode) and node.flow_style and len(node.value) == 1:
        key, value = node.value[0]
        if isinstance(key, ScalarNode) and value.value == "":
            return f"{{{_text(key)}}}"
    if not isinstance(node, ScalarNode) or "\0" in node.value:
        raise _Mistake(node, "this should be a single value.")
    return str(node.value)
