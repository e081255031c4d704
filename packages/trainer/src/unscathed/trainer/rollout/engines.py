"""The supervisor's control of its engines. A lost one is replaced, and synced before use."""

import json
from collections.abc import Sequence
from typing import Any

from unscathed import probe
from unscathed.trainer.cells import Cells
from unscathed.trainer.config import TrainingError
from unscathed.trainer.rollout import PIECES

_LOSSES_IN_A_STEP = 16


class Engines:
    """The engines, each run as a cell of one rank so that deaths and hangs are noticed alike."""

    def __init__(self, cells: Cells, count: int) -> None:
        self._cells, self._all = cells, range(count)
        self._step = self._losses = 0
        # This step's weights so far, and the engines that have been given all of that.
        self._pieces: list[Sequence[bytes]] = []
        self._in_sync: list[int] = []
        for engine in self._all:
            cells.start(engine)

    def begin_sync(self, step: int) -> None:
        self._step, self._losses, self._pieces = step, 0, []
        self._in_sync = self._await_all()

    def load(self, piece: int, parts: Sequence[bytes]) -> None:
        self._pieces.append(parts)
        self._in_sync = self._send(self._in_sync, piece)

    def generate(self, requests: list[dict[str, Any]]) -> list[dict[str, Any]]:
        answers: dict[int, dict[str, Any]] = {}
        while open_requests := [at for at in range(len(requests)) if at not in answers]:
            while not self._in_sync:
                self._in_sync = self._await_all()
                for piece in range(PIECES):
                    self._in_sync = self._send(self._in_sync, piece)
            count = len(self._in_sync)
            shares = {engine: open_requests[n::count] for n, engine in enumerate(self._in_sync)}
            command = {"op": "generate", "step": self._step}
            commands = {
                engine: {**command, "groups": [requests[at] for at in share]}
                for engine, share in shares.items()
            }
            for (engine, _), payload in self._cells.ask(commands).payloads.items():
                answers |= zip(shares[engine], json.loads(payload), strict=True)
            self._in_sync = self._replace_lost(self._in_sync)
        return [{**request, **answers[at]} for at, request in enumerate(requests)]

    def _send(self, engines: list[int], piece: int) -> list[int]:
        """Send a piece of the weights, and return the engines that took it."""
        parts = self._pieces[piece]
        for number, part in enumerate(parts, 1):
            is_last = (piece, number) == (PIECES - 1, len(parts))
            command = {"op": "load", "step": self._step, "piece": piece, "is_last": is_last}
            self._cells.ask(dict.fromkeys(engines, command), [part])
            engines = self._replace_lost(engines)
        return engines

    def _await_all(self) -> list[int]:
        while len(self._cells.ready()) < len(self._all):
            self._cells.await_start(self._all)
            self._replace_lost([])
        return list(self._all)

    def _replace_lost(self, engines: list[int]) -> list[int]:
        """Restart the lost engines, and return those of `engines` that were not lost."""
        losses = self._cells.take_losses()
        for engine, reason in losses.items():
            reason = reason.removeprefix("rank 0 ")
            probe.engine_lost(self._step, engine, reason)
            print(f"step {self._step}: engine {engine} {reason}", flush=True)
            self._losses += 1
            if self._losses == _LOSSES_IN_A_STEP:
                raise TrainingError(
                    f"Training stopped after {self._losses} engines were lost at step "
                    f"{self._step}. The last, engine {engine}, {reason}."
                )
            self._cells.start(engine)
        return [engine for engine in engines if engine not in losses]
