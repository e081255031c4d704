"""Config files and the runner file."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field, RootModel, WrapValidator, model_validator

from unscathed.core.errors import UsageError
from unscathed.harness.inputs.yaml_file import Section, Text, blaming, load_yaml
from unscathed.harness.inputs.yaml_values import Fields, Items, LineError, Scalar, on_line
from unscathed.harness.sweeping import values
from unscathed.harness.sweeping.jobs import Job

MOST_JOBS = 10_000
_BYTES = 128 << 10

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
        """A job for each combination of its lists. They get ids once their node is known."""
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


def _each(read: Callable[[str], str]) -> WrapValidator:
    """Validates a list of distinct values, which `read` spells. One value may stand for a list."""

    def distinct(given: Any, validate: Any) -> list[str]:
        if isinstance(given, Fields):
            raise UsageError("this should be a list. Are the runner and config files swapped?")
        items = Items(given.line, [given] if given else []) if isinstance(given, Scalar) else given
        validate(items)
        found: dict[str, str] = {}
        for item in items:
            with on_line(item.line):
                if (value := read(item)).casefold() in found:
                    raise UsageError(f"the list has '{value}' twice.")
            found[value.casefold()] = str(value)
        return list(found.values())

    return WrapValidator(distinct)


def _node_label(text: str) -> str:
    if "," in text:
        raise UsageError(f"{text[:60]!r} is not one node's label. Write a list, as in [a_0, a_1].")
    return values.label(text)


Label = Annotated[Text, AfterValidator(values.label)]
Image = Annotated[str, AfterValidator(values.image)]
Values = Annotated[list[Text], Field(min_length=1, max_length=MOST_JOBS)]


class _RunnerFile(RootModel[Any]):
    root: dict[Label, Annotated[Values, _each(_node_label)]] = Field(min_length=1)

    @model_validator(mode="wrap")
    @classmethod
    def _require_distinct_types(cls, given: Any, validate: Any) -> Any:
        file = validate(given)
        if sum(map(len, file.root.values())) > MOST_JOBS:
            raise UsageError(f"the file is over the limit of {MOST_JOBS:,} nodes.")
        first: dict[str, Scalar] = {}
        for name in given:
            if (other := first.setdefault(name.strip().casefold(), name)) is not name:
                problem = f"the runner type '{name}' is already on line {other.line}."
                raise LineError(name.line, problem)
        return file


class _ConfigKeys(Section):
    runner: Label
    image: Image = ""
    scenarios: Annotated[Values, _each(values.AXES["scenario"])]
    modes: Annotated[Values, _each(values.AXES["mode"])]
    models: Annotated[Values, _each(values.AXES["model"])] | None = None
    backends: Annotated[Values, _each(values.AXES["backend"])] | None = None
    precisions: Annotated[Values, _each(values.AXES["precision"])] | None = None
    seeds: Annotated[Values, _each(values.AXES["seed"])] | None = None
    scheduled_only: bool = False


_ConfigFile = RootModel[Annotated[dict[Label, _ConfigKeys], Field(min_length=1)]]


def load_runners(path: Path) -> Runners:
    return load_yaml(path, _RunnerFile, what="runner file", limit=_BYTES).root


def load_configs(paths: Sequence[Path], runners: Runners | None) -> list[Config]:
    found: dict[str, Config] = {}
    count = 0
    for path in paths:
        file = load_yaml(path, _ConfigFile, what="config file", limit=_BYTES)
        for name, keys in file.root.items():
            with blaming(path, keys.line_of("runner")):
                runner = values.spelled_as("runner type", keys.runner, runners or [keys.runner])
            config = Config(
                name=name,
                place=f"{path}, line {keys.line_of()}",
                runner=runner,
                image=keys.image,
                axes={a: getattr(keys, f"{a}s") or [values.DEFAULTS[a]] for a in values.AXES},
                scheduled_only=keys.scheduled_only,
            )
            with blaming(path, keys.line_of()):
                if (first := found.setdefault(name.casefold(), config)) is not config:
                    raise UsageError(
                        f"the config '{name}' is a duplicate of the one in {first.place}."
                    )
                require_few_enough(count := count + config.size, f"'{name}'")
            with blaming(path, keys.line_of("modes")):
                config.require_runnable()
    return list(found.values())
