"""Finding the numbered checkpoints in a run's folder, and putting them in order."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from unscathed.core.text import natural_order, template

_COUNTED = re.compile(
    r"(?<![a-z])(?:global)?(step|iter|update|epoch|ckpt|checkpoint)(?:s|ation)?[-_=/]?([0-9]{1,18})"
)
_ENDS_IN_A_NUMBER = re.compile(r"(?:^|[-_=/])([0-9]{1,18})(?=/|$)")
_NOT_A_TIME = re.compile(
    r"rank|shard|seed|run|node|worker|stage|layer|expert|version|-of-|[tpde]p_"
)


class Checkpoint(NamedTuple):
    """They sort by time. Files of one time are one checkpoint, as `net_50` and `optim_50` are."""

    time: tuple[int, ...]
    path: str


def numbered_checkpoints(files: Iterable[str]) -> dict[str, Checkpoint]:
    """The checkpoint that each file or folder is, if the paths show a series of them."""
    paths = sorted(set(files), key=natural_order)
    # Steps and epochs cannot be put in one order, so the longest series stands for the run.
    series = max(_by_word(paths) or _by_number(paths), key=_length, default={})
    if _length(series) < 2:
        return {}
    first_at: dict[tuple[int, ...], Checkpoint] = {}
    return {found.path: first_at.setdefault(found.time, found) for found in series.values()}


def _length(series: dict[str, Checkpoint]) -> int:
    return len({checkpoint.time for checkpoint in series.values()})


def _by_word(paths: list[str]) -> list[dict[str, Checkpoint]]:
    """Such as `step_50`, `checkpoint-50` or `epoch=1-step=50`."""
    series: defaultdict[tuple[str, ...], dict[str, Checkpoint]] = defaultdict(dict)
    for path in paths:
        if found := list(_COUNTED.finditer(path.lower())):
            depth = path.lower().count("/", 0, found[-1].end()) + 1
            time = tuple(int(match[2]) for match in found)
            words = tuple(match[1] for match in found)
            series[words][path] = Checkpoint(time, "/".join(path.split("/")[:depth]))
    return list(series.values())


def _by_number(paths: list[str]) -> list[dict[str, Checkpoint]]:
    """Such as `model_500` or `500`. Numbers with no gaps between them may be ranks or shards."""
    alike: defaultdict[str, dict[str, Checkpoint]] = defaultdict(dict)
    for path in paths:
        if found := _ENDS_IN_A_NUMBER.search(path):
            start = path[: found.end()]
            if not _NOT_A_TIME.search(start.lower()):
                alike[template(start)][path] = Checkpoint((int(found[1]),), start)
    series = {}
    for members in alike.values():
        numbers = {checkpoint.time[0] for checkpoint in members.values()}
        if max(numbers) - min(numbers) >= len(numbers):
            series.update(members)
    return [series]
