"""Where a step's rollouts come from: live engines, or a folder in which they were recorded."""

import json
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from unscathed import probe
from unscathed.core.errors import UnreadableError, UsageError
from unscathed.core.record.base import write_atomically
from unscathed.trainer.config import GROUP_SIZE, MICRO_BATCHES
from unscathed.trainer.rollout import PIECES, digest_text
from unscathed.trainer.rollout.engines import Engines
from unscathed.trainer.rollout.task import Task, advantages

Group = dict[str, Any]
"""One prompt, with its `samples` and their `completions`, `log_probabilities` and `rewards`."""
Sender = Callable[[int], Sequence[bytes] | None]
"""Gives each rank's part of a piece of the weights, or None if a rank was lost."""

_FORMAT = 1
_FILE_LIMIT = 16 << 20


class Live:
    """Rollouts that engines sample from each step's weights."""

    def __init__(self, engines: Engines, task: Task, recording: "Recorded | None") -> None:
        self._engines, self._task, self._recording = engines, task, recording
        self._last: tuple[int, list[Group]] | None = None

    def batch(self, step: int, sender: Sender) -> list[Group] | None:
        """The step's rollouts. None if the sender was lost, and another must try."""
        # A step that is tried again trains on the same rollouts.
        if self._last and self._last[0] == step:
            return self._last[1]
        self._engines.begin_sync(step)
        sums, upcoming = [], []
        for piece in range(PIECES):
            if (parts := sender(piece)) is None:
                return None
            heads, _, weights = zip(*(part.partition(b"\n") for part in parts), strict=True)
            sums += [json.loads(head)["sum"] for head in heads]
            upcoming = json.loads(heads[0])["upcoming"]
            self._engines.load(piece, weights)
        probe.published(step, digest_text(sums))
        problems = [self._task.problems[index] for _, index in upcoming]
        requests = [
            {"prompt": problem.prompt, "samples": [f"{name}/{n}" for n in range(GROUP_SIZE)]}
            for (name, _), problem in zip(upcoming, problems, strict=True)
        ]
        groups = self._engines.generate(requests)
        for group, problem in zip(groups, problems, strict=True):
            group["rewards"] = [self._task.reward(problem, row) for row in group["completions"]]
        if self._recording:
            self._recording.store(step, groups)
        self._last = step, _with_advantages(groups)
        return self._last[1]


class Recorded:
    def __init__(self, folder: Path, task: Task, identity: dict[str, str]) -> None:
        self._folder, self._task, self._identity = folder, task, identity

    def store(self, step: int, groups: list[Group]) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        content = {"format": _FORMAT, "identity": self._identity, "groups": groups}
        write_atomically(self._path(step), json.dumps(content))

    def require_unused(self, steps: range) -> None:
        if used := next((self._path(step) for step in steps if self._path(step).exists()), None):
            raise UsageError(f"{used} exists. Record the rollouts in another folder.")

    def batch(self, step: int, sender: Sender | None = None) -> list[Group]:
        path = self._path(step)
        try:
            if path.stat().st_size > _FILE_LIMIT:
                raise UnreadableError(f"{path} is over the limit of {_FILE_LIMIT >> 20} MiB.")
            content = json.loads(path.read_bytes())
            if content["format"] != _FORMAT:
                raise UnreadableError(f"{path} has format {content['format']!r}, not {_FORMAT}.")
            for key, value in self._identity.items():
                if content["identity"][key] != value:
                    raise UnreadableError(f"{path} was recorded with another {key}.")
            groups = content["groups"]
            if len(groups) != MICRO_BATCHES or not all(map(self._fits, groups)):
                raise ValueError
            return _with_advantages(groups)
        except FileNotFoundError:
            raise UnreadableError(
                f"--rollouts {self._folder} has no {path.name}. Record enough --steps there with "
                "'unscathed generate-data'."
            ) from None
        except (OSError, ValueError, LookupError, TypeError, ArithmeticError, RecursionError):
            raise UnreadableError(f"{path} is cut or damaged.") from None

    def _fits(self, group: Group) -> bool:
        rows = [group[key] for key in ("samples", "completions", "log_probabilities", "rewards")]
        is_known = any(group["prompt"] == problem.prompt for problem in self._task.problems)
        return (
            is_known
            and len(rows[0]) == GROUP_SIZE
            and all(
                0 < len(tokens) == len(log_ps) <= self._task.new_tokens
                and set(tokens) <= set(self._task.allowed)
                and all(map(math.isfinite, log_ps))
                and 0 <= reward <= 1
                and isinstance(name, str)
                for name, tokens, log_ps, reward in zip(*rows, strict=True)
            )
        )

    def _path(self, step: int) -> Path:
        return self._folder / f"step_{step}.json"


Source = Live | Recorded


def _with_advantages(groups: list[Group]) -> list[Group]:
    return [{**group, "advantages": advantages(group["rewards"])} for group in groups]
