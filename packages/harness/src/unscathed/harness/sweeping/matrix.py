"""From configs to the jobs of a matrix."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from unscathed.core.errors import UsageError
from unscathed.core.text import brief, listing, plural
from unscathed.harness import terminal
from unscathed.harness.sweeping import values
from unscathed.harness.sweeping.configs import (
    Config,
    load_configs,
    load_runners,
    require_few_enough,
)
from unscathed.harness.sweeping.jobs import Job
from unscathed.modes.names import parse_mode

GITHUB_LIMIT = 256
_FILTERS = {**values.AXES, "exp_name": str.strip, "runner_type": str.strip, "image": values.image}
_KINDS = {"exp_name": "config", "runner_type": "runner type"}


@dataclass(frozen=True, kw_only=True)
class Request:
    config_files: Sequence[Path]
    runner_config: Path | None
    # The values to keep, by field of a job. None or an empty list keeps all.
    filters: Mapping[str, Sequence[str] | None]
    scheduled: bool
    on_every_node: Literal["nothing", "a smoke job", "all jobs"] = "nothing"
    nodes: Sequence[str] = ()
    shard: str | None = None


def from_files(request: Request) -> list[Job]:
    runners = load_runners(request.runner_config) if request.runner_config else None
    configs = load_configs(request.config_files, runners)
    if runners is not None:
        for name in request.filters["runner_type"] or ():
            _spelled_as("runner type", name, runners, str(request.runner_config))
    jobs = _select(configs, request)
    if request.on_every_node == "a smoke job":
        jobs = _smoke_jobs(jobs)
    if request.on_every_node != "nothing":
        assert runners is not None
        nodes = _nodes({job.runner_type: runners[job.runner_type] for job in jobs}, request)
        count = sum(len(nodes[job.runner_type]) for job in jobs)
        require_few_enough(count, f"{request.runner_config}: running on every node")
        jobs = [replace(job, runner=node) for job in jobs for node in nodes[job.runner_type]]
    return _matrix(jobs, configs, request.shard)


def from_flags(
    name: str,
    runner: str,
    image: str,
    axes: Mapping[str, Sequence[str] | None],
    runner_config: Path | None,
    shard: str | None,
) -> list[Job]:
    runner = runner_type = values.label(runner)
    if runner_config:
        runners = load_runners(runner_config)
        types = {node: kind for kind, nodes in runners.items() for node in nodes}
        types |= {kind: kind for kind in runners}
        runner = _spelled_as("runner", runner, types, str(runner_config))
        runner_type = types[runner]
    config = Config(
        name=values.label(name),
        place="the command line",
        runner=runner_type,
        image=values.image(image),
        axes={
            axis: list(dict.fromkeys(map(read, axes[axis] or [values.DEFAULTS[axis]])))
            for axis, read in values.AXES.items()
        },
    )
    require_few_enough(config.size, "The command line")
    config.require_runnable()
    return _matrix([replace(job, runner=runner) for job in config.jobs()], [config], shard)


def _select(configs: Sequence[Config], request: Request) -> list[Job]:
    jobs = everything = [job for config in configs for job in config.jobs()]
    files = listing(request.config_files)
    for field, given in request.filters.items():
        if given:
            # A misspelt value beside a good one would shrink the sweep unnoticed.
            present = dict.fromkeys(str(getattr(job, field)) for job in everything)
            kind, read = _KINDS.get(field, field), _FILTERS[field]
            kept = {_spelled_as(kind, read(text), present, files) for text in given}
            kept = {value.casefold() for value in kept}
            jobs = [job for job in jobs if str(getattr(job, field)).casefold() in kept]
    if not jobs:
        raise UsageError(
            f"The matrix is empty: no job of {_placed(configs)} passes all the filters together."
        )
    names = {job.exp_name for job in jobs}
    held = [c for c in configs if c.name in names and c.scheduled_only and not request.scheduled]
    if len(held) == len(names):
        raise UsageError(
            f"The matrix is empty: all that is selected is scheduled-only: {_placed(held)}. "
            "Add --scheduled."
        )
    if held:
        terminal.note(f"Left out without --scheduled: {_placed(held)}.")
    names -= {config.name for config in held}
    return [job for job in jobs if job.exp_name in names]


def _smoke_jobs(jobs: Sequence[Job]) -> list[Job]:
    """Of each config, the first job among those with the fewest ranks."""
    of_config: dict[str, list[Job]] = {}
    for job in jobs:
        of_config.setdefault(job.exp_name, []).append(job)
    return [min(own, key=lambda job: parse_mode(job.mode).world_size) for own in of_config.values()]


def _nodes(of_type: Mapping[str, Sequence[str]], request: Request) -> Mapping[str, Sequence[str]]:
    if not request.nodes:
        return of_type
    known = [node for nodes in of_type.values() for node in nodes]
    kept = {_spelled_as("node", node, known, str(request.runner_config)) for node in request.nodes}
    return {kind: [node for node in nodes if node in kept] for kind, nodes in of_type.items()}


def _matrix(jobs: Sequence[Job], configs: Sequence[Config], shard: str | None) -> list[Job]:
    index, shards = _parse_shard(shard or "1/1")
    needed = -(-len(jobs) // GITHUB_LIMIT)
    # Every shard is refused, not only those that are too big, so that none is run in vain.
    if shards < needed:
        name, count = Counter(job.exp_name for job in jobs).most_common(1)[0]
        largest = _placed(config for config in configs if config.name == name)
        raise UsageError(
            f"The sweep has {len(jobs):,} jobs, {count:,} of them from {largest}, and a matrix on "
            f"GitHub holds {GITHUB_LIMIT}. Filter it, or split it with --shard 1/{needed} to "
            f"--shard {needed}/{needed}."
        )
    if index > len(jobs):
        raise UsageError(
            f"The matrix is empty: shard {index} of {shards} gets none of the "
            f"{plural(len(jobs), 'job')} of {_placed(configs)}. Use fewer shards."
        )
    return [job.identified() for job in jobs[index - 1 :: shards]]


def _parse_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*([0-9]{1,6})\s*/\s*([0-9]{1,6})\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise UsageError(f"--shard is {brief(text)!r}. Use I/N with I from 1 to N, such as 1/3.")
    return int(match[1]), int(match[2])


def _spelled_as(kind: str, text: str, known: Iterable[str], files: str) -> str:
    try:
        return values.spelled_as(kind, text, known)
    except UsageError as error:
        raise UsageError(f"Nothing in {files} matches. {error}") from None


def _placed(configs: Iterable[Config]) -> str:
    return listing((f"'{config.name}' ({config.place})" for config in configs), at_most=5)
