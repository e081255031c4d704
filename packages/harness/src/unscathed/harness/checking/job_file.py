"""Reading a job file."""

import functools
import shlex
from pathlib import Path
from typing import Any

from yaml import Node, SequenceNode

from unscathed.core.record.search import Job, Replica, Service
from unscathed.core.text import unknown
from unscathed.harness.yaml_nodes import Mistake, fields_of, items_of, pairs_of, read_yaml, text_of

CONTRACTS = ("exact", "tolerance", "lossy")
_BYTES, _REPLICAS, _SERVICES = 64 << 10, 64, 16
_OF_A_REPLICA = ("command", "restart_command", "env")


def load_job(path: Path) -> Job:
    """The job runs in the file's folder."""
    build = functools.partial(_job, folder=str(path.resolve().parent))
    return read_yaml(path, build, what="job file", needs="a `command`", limit=_BYTES)


def _job(root: Node, folder: str) -> Job:
    fields = fields_of(root, (*_OF_A_REPLICA, "replicas", "services", "contract"))
    shared = {key: node for key, node in fields.items() if key.endswith("command")}
    described = fields.get("replicas")
    if isinstance(described, SequenceNode):
        nodes = items_of(described, "replicas", _REPLICAS)
        replicas = [_replica(node, {**shared, **fields_of(node, _OF_A_REPLICA)}) for node in nodes]
    else:
        count = text_of(described).strip() if described else "1"
        replicas = [_replica(root, shared)] * (
            int(count) if count.isdecimal() and len(count) < 3 else 0
        )
    if not 0 < len(replicas) <= _REPLICAS:
        raise Mistake(described, f"`replicas` is a number from 1 to {_REPLICAS}, or a list.")
    contract: Any = text_of(fields["contract"]).strip().lower() if "contract" in fields else "exact"
    if contract not in CONTRACTS:
        raise Mistake(fields["contract"], unknown("contract", contract, CONTRACTS))
    services = items_of(fields["services"], "services", _SERVICES) if "services" in fields else []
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
    fields = fields_of(node, ("command", "ready"))
    ready = fields_of(fields["ready"], ("port", "output")) if "ready" in fields else {}
    command = _command(node, fields, "command")
    port, output = (text_of(ready[key]) if key in ready else None for key in ("port", "output"))
    if port is not None:
        port = port.removeprefix("{port:").removesuffix("}")
        if not port or port.isdecimal():
            raise Mistake(ready["port"], "`port` is the NAME of a {port:NAME}, which is kept free.")
    return Service(command=command, ready_port=port, ready_output=output)


def _command(owner: Node, fields: dict[str, Node], key: str) -> tuple[str, ...]:
    if key not in fields:
        raise Mistake(owner, f"`{key}` is missing.")
    node = fields[key]
    try:
        is_list = isinstance(node, SequenceNode)
        arguments = list(map(text_of, node.value)) if is_list else shlex.split(text_of(node))
    except ValueError as error:
        raise Mistake(node, f"cannot split `{key}` into arguments: {str(error).lower()}.") from None
    if not arguments:
        raise Mistake(node, f"`{key}` is empty.")
    if not is_list and (shells := {"&&", "||", "|", ";", ">", "2>&1"} & set(arguments)):
        raise Mistake(node, f"no shell reads `{key}`, so '{min(shells)}' would be an argument.")
    return tuple(arguments)


def _env(node: Node | None) -> dict[str, str]:
    env = {}
    for key, value in pairs_of(node) if node else ():
        name = text_of(key)
        if not name or "=" in name or name in env:
            raise Mistake(key, f"{name!r} is set twice, or is no name for a variable.")
        env[name] = text_of(value)
    return env
