"""Config files and the runner file."""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from yaml import MappingNode, Node, ScalarNode

from unscathed.core.errors import UsageError
from unscathed.harness.sweeping import values
from unscathed.harness.sweeping.jobs import Job
from unscathed.harness.yaml_nodes import Mistake, fields_of, items_of, pairs_of, read_yaml, text_of

MOST_JOBS = 10_000
_BYTES = 128 << 10
_KEYS = ("runner", "image", *(f"{axis}s" for axis in values.AXES), "scheduled_only")
_TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}

Runners = Mapping[str, Sequence[str]]


@dataclass(frozen=True, kw_only=True)
class Config:
    name: str
    # Its file and line.
    place: str
    runner: str
    image: str
    axes: Mapping[str, Sequence[str]]
    scheduled_only: bool = False

    @property
    def size(self) -> int:
        return math.prod(map(len, self.axes.values()))

    def jobs(self) -> Iterator[Job]:
        """The product of its lists. These have no ids yet, since a node may be chosen for them."""
        lists = (self.axes[axis] for axis in values.AXES)
        for scenario, mode, model, backend, precision, seed in itertools.product(*lists):
            yield Job(
                exp_name=self.name,
                runner=self.runner,
                runner_type=self.runner,
                image=self.image,
                scenario=scenario,
                mode=mode,
                model=values.model_for(mode, model),
                backend=backend,
                precision=precision,
                seed=int(seed),
            )

    def require_runnable(self) -> None:
        for mode in self.axes["mode"]:
            models = [values.model_for(mode, model) for model in self.axes["model"]]
            if len(set(models)) < len(models):
                raise UsageError(f"In mode '{mode}' the default model is tiny. Name it once.")
            for scenario in self.axes["scenario"]:
                values.require_runnable(scenario, mode)


def require_few_enough(count: int, what: str) -> None:
    if count > MOST_JOBS:
        raise UsageError(
            f"{what} brings the sweep to {count:,} jobs, over the limit of {MOST_JOBS:,}. "
            "Shorten the lists."
        )


def load_runners(path: Path) -> Runners:
    return read_yaml(path, _runners, what="runner file", needs="one runner type", limit=_BYTES)


def load_configs(paths: Sequence[Path], runners: Runners | None) -> list[Config]:
    found: dict[str, Config] = {}
    for path in paths:
        add = functools.partial(_add_configs, found, path, runners)
        read_yaml(path, add, what="config file", needs="one config", limit=_BYTES)
    return list(found.values())


def _runners(root: Node) -> Runners:
    runners: dict[str, list[str]] = {}
    first_lines: dict[str, int] = {}
    count = 0
    for key, value in _some_pairs(root, "runner type"):
        name = _read(key, values.label)
        if first := first_lines.get(name.casefold()):
            raise Mistake(key, f"the runner type '{name}' is already on line {first}.")
        first_lines[name.casefold()] = key.start_mark.line + 1
        runners[name] = _list(value, name, _node_label)
        # An alias repeats a list at no cost in bytes.
        if (count := count + len(runners[name])) > MOST_JOBS:
            raise Mistake(key, f"this is over the limit of {MOST_JOBS:,} nodes.")
    return runners


def _node_label(text: str) -> str:
    if "," in text or text.strip().lower() in ("null", "~"):
        raise UsageError(f"{text[:60]!r} is not one node's label. Write a list, as in [a_0, a_1].")
    return values.label(text)


def _add_configs(found: dict[str, Config], path: Path, runners: Runners | None, root: Node) -> None:
    count = sum(config.size for config in found.values())
    for key, body in _some_pairs(root, "config"):
        name = _read(key, values.label)
        if first := found.get(name.casefold()):
            raise Mistake(key, f"the config '{name}' is a duplicate of the one in {first.place}.")
        config = found[name.casefold()] = _config(name, path, key, body, runners)
        with _at(key):
            require_few_enough(count := count + config.size, f"'{name}'")
        with _at(fields_of(body, _KEYS)["modes"]):
            config.require_runnable()


def _config(name: str, path: Path, key: Node, body: Node, runners: Runners | None) -> Config:
    given = fields_of(body, _KEYS)
    for needed in ("runner", "scenarios", "modes"):
        if needed not in given:
            raise Mistake(key, f"the config '{name}' needs `{needed}`.")
    if not isinstance(given["runner"], ScalarNode):
        raise Mistake(given["runner"], "`runner` should be a single value: one runner type.")
    runner = _read(given["runner"], values.label)
    if runners is not None:
        with _at(given["runner"]):
            runner = values.spelled_as("runner type", runner, runners)
    axes = {
        axis: _list(given[f"{axis}s"], f"{axis}s", read)
        if f"{axis}s" in given
        else [values.DEFAULTS[axis]]
        for axis, read in values.AXES.items()
    }
    return Config(
        name=name,
        place=f"{path}, line {key.start_mark.line + 1}",
        runner=runner,
        image=_read(given["image"], values.image) if "image" in given else "",
        axes=axes,
        scheduled_only="scheduled_only" in given and _is_true(given["scheduled_only"]),
    )


def _is_true(node: Node) -> bool:
    if (truth := _TRUTHS.get(text_of(node).strip().lower())) is None:
        raise Mistake(node, "`scheduled-only` should be true or false.")
    return truth


def _some_pairs(root: Node, what: str) -> list[tuple[Node, Node]]:
    if not (pairs := pairs_of(root)):
        raise Mistake(root, f"there is no {what}.")
    return pairs


def _list(node: Node, name: str, read: Callable[[str], str]) -> list[str]:
    """One value may stand for a list of one."""
    if not node.value:
        raise Mistake(node, f"`{name}` is empty, so it would give no job.")
    if isinstance(node, MappingNode):
        raise Mistake(node, f"`{name}` should be a list. Are the runner and config files swapped?")
    found: dict[str, str] = {}
    for item in [node] if isinstance(node, ScalarNode) else items_of(node, name, MOST_JOBS):
        value = _read(item, read)
        if value.casefold() in found:
            raise Mistake(item, f"`{name}` has '{value}' twice.")
        found[value.casefold()] = value
    return list(found.values())


def _read(node: Node, read: Callable[[str], str]) -> str:
    with _at(node):
        return read(text_of(node))


@contextlib.contextmanager
def _at(node: Node) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise Mistake(node, str(error)) from None
