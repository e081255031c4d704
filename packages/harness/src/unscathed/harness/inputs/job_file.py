"""Reading a job file."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, get_args

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, WrapValidator

from unscathed.core.errors import UsageError
from unscathed.core.record.base import Contract
from unscathed.core.record.search import Job, Replica, Service
from unscathed.core.text import brief, listing, unknown
from unscathed.execution.backends import MOST_NODES, NODE_BACKENDS
from unscathed.harness.inputs import shell_syntax
from unscathed.harness.inputs.plan_file import FaultItem
from unscathed.harness.inputs.yaml_file import Section, Text, blaming, load_yaml
from unscathed.harness.inputs.yaml_values import Fields, Items, Scalar

CONTRACTS: tuple[Contract, ...] = get_args(Contract)
_BYTES, _REPLICAS, _SERVICES = 64 << 10, 64, 16
_SIZES, _RANKS = 16, 4096


def _command(command: Any, validate: Any, info: ValidationInfo) -> Any:
    if isinstance(command, Scalar):
        words = shell_syntax.split_command(command, folder=str(info.context))
        arguments = validate(Items(command.line, words))
    elif isinstance(command, Items):
        validate(command)
        arguments = shell_syntax.listed_command(command)
    else:
        raise UsageError("A command is a line or a list. Quote a line that has ': ' in it.")
    shell_syntax.refuse_shell_syntax(arguments)
    return tuple(arguments)


def _variable_name(name: str) -> str:
    if not name or "=" in name:
        raise UsageError("this is no name for a variable. Write `NAME: value`.")
    return name


def _variable_value(value: Any, validate: Any) -> str:
    if value == "":
        return ""
    validate(value)
    return shell_syntax.env_value(value)


def _port_name(port: str) -> str:
    port = port.removeprefix("{port:").removesuffix("}")
    if not port or port.isdecimal():
        raise UsageError("`port` is the NAME of a {port:NAME}, which is kept free.")
    return port


def _contract(text: Any) -> Any:
    if isinstance(text, str) and (text := text.strip().lower()) not in CONTRACTS:
        raise UsageError(unknown("contract", text, CONTRACTS))
    return text


def kinds_in(given: str | Sequence[str]) -> tuple[str, ...]:
    """From `kill, torn-write`, or a list of such texts."""
    texts = [given] if isinstance(given, str) else given
    names = [name for text in texts for name in re.split(r"[\s,]+", str(text).lower()) if name]
    if texts and not names:
        raise UsageError("The list of kinds is empty. Name some, as in kill,torn_write, or all.")
    return tuple(dict.fromkeys(name.replace("-", "_") for name in names))


def sizes_in(given: str | Sequence[object]) -> tuple[int, ...]:
    """From `2, 1, 4`, or a list of numbers."""
    words = re.findall(r"[^\s,]+", given) if isinstance(given, str) else list(map(str, given))
    sizes = tuple(int(word) for word in words if re.fullmatch(r"[0-9]{1,4}", word))
    is_sound = 0 < len(sizes) == len(words) <= _SIZES and all(0 < n <= _RANKS for n in sizes)
    if not is_sound:
        raise UsageError(
            f"The ranks are {brief(', '.join(words))!r}. Give up to {_SIZES} numbers from 1 to "
            f"{_RANKS}, as in 2,1,4."
        )
    if len(set(sizes)) < len(sizes):
        raise UsageError(f"The ranks {listing(sizes)} name a size twice. Give each once.")
    return sizes


def node_count(given: object) -> int:
    if (
        not re.fullmatch(r"[0-9]{1,3}", text := str(given).strip())
        or not 0 < int(text) <= MOST_NODES
    ):
        raise UsageError(f"The number of nodes is {brief(text)}. Give 1 to {MOST_NODES}.")
    return int(text)


def _backend(text: str) -> str:
    if (name := text.strip().lower()) not in NODE_BACKENDS:
        raise UsageError(unknown("backend", name, NODE_BACKENDS))
    return name


def _listed(items: Any) -> Any:
    return [items] if isinstance(items, Scalar) else items


def _listed_kinds(kinds: Any) -> Any:
    if not isinstance(kinds, Scalar) and not all(isinstance(kind, Scalar) for kind in kinds):
        raise UsageError("`kinds` is a list of names, such as [kill, torn_write].")
    return kinds_in(kinds)


def _listed_replicas(replicas: Any) -> Any:
    if isinstance(replicas, Scalar) and re.fullmatch(r"\s*[0-9]{1,2}\s*", replicas):
        replicas = [Fields(1)] * int(replicas)
    if not isinstance(replicas, list) or not 0 < len(replicas) <= _REPLICAS:
        raise UsageError(f"`replicas` is a number from 1 to {_REPLICAS}, or a list.")
    return replicas


Command = Annotated[tuple[Text, ...], Field(min_length=1), WrapValidator(_command)]
VariableName = Annotated[str, AfterValidator(_variable_name)]
VariableValue = Annotated[Text, WrapValidator(_variable_value)]


class _Ready(Section):
    port: Annotated[str, AfterValidator(_port_name)] | None = None
    output: str | None = None


class _Service(Section):
    command: Command
    ready: _Ready | None = None


class _Replica(Section):
    command: Command | None = None
    restart_command: Command | None = None
    restart: Command | None = None
    env: dict[VariableName, VariableValue] = Field(default_factory=dict)

    def refuse_own_variables(self, path: Path, shared: dict[str, str]) -> None:
        """`$NAME` is no part of a password if the file itself sets NAME."""
        defined = shared | self.env
        for value in filter(None, self._given.get("env", {}).values()):
            with blaming(path, value.line):
                shell_syntax.env_value(value, defined)


class _JobFile(_Replica):
    replicas: Annotated[list[_Replica], BeforeValidator(_listed_replicas)] = Field(
        default=[Fields(1)], validate_default=True
    )
    services: list[_Service] = Field(default=[], max_length=_SERVICES)
    contract: Annotated[Contract, BeforeValidator(_contract)] = "exact"
    faults: list[FaultItem] = Field(default_factory=list)
    kinds: Annotated[tuple[str, ...], BeforeValidator(_listed_kinds)] = ()
    emulate_cuda: bool = False
    ranks: Annotated[tuple[int, ...], BeforeValidator(sizes_in)] = ()
    nodes: Annotated[int, BeforeValidator(node_count)] = 0
    backend: Annotated[str, AfterValidator(_backend)] = "local"
    address: str | None = None
    dir: Text | None = None
    steps: int | None = Field(default=None, ge=0)
    allow: Annotated[tuple[Text, ...], BeforeValidator(_listed)] = ()
    verify: Command | None = None
    jobs: int | None = Field(default=None, ge=1)
    fail_fast: bool = False


def load_job(path: Path) -> Job:
    """The job runs in the file's folder."""
    folder = str(path.resolve().parent)
    file = load_yaml(path, _JobFile, what="job file", limit=_BYTES, context=folder)
    file.refuse_own_variables(path, {})
    replicas = []
    for own in file.replicas:
        own.refuse_own_variables(path, file.env)
        with blaming(path, own.line_of()):
            if not (command := own.command or file.command):
                raise UsageError("`command` is missing.")
        restart = own.restart_command or own.restart or file.restart_command or file.restart
        replicas.append(Replica(command=command, restart_command=restart, env=own.env))
    services = [
        Service(
            command=service.command,
            ready_port=service.ready.port if service.ready else None,
            ready_output=service.ready.output if service.ready else None,
        )
        for service in file.services
    ]
    return Job(
        replicas=tuple(replicas),
        folder=folder,
        services=tuple(services),
        env=file.env,
        contract=file.contract,
        faults=tuple(file.faults),
        kinds=file.kinds,
        emulate_cuda=file.emulate_cuda,
        ranks=file.ranks,
        nodes=file.nodes,
        backend=file.backend,
        address=file.address,
        dir=file.dir,
        steps=file.steps,
        allow=file.allow,
        verify=file.verify,
        jobs=file.jobs,
        fails_fast=file.fail_fast,
    )
