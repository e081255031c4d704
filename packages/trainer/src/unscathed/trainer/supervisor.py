"""The target's supervisor: the one process that decides whether a step commits.

A collective can succeed on one survivor and fail on another, so no rank acts on its own result.
Each votes, and state changes only after the commit. Connecting and healing are votes too.
"""

import contextlib
import errno
import itertools
from collections import Counter

from unscathed import probe
from unscathed.core import wire
from unscathed.trainer.cells import Cells
from unscathed.trainer.checkpoints import Checkpoint, Checkpoints
from unscathed.trainer.config import TrainConfig, TrainingError
from unscathed.trainer.membership import Membership
from unscathed.trainer.rollout.sources import Source

_FAILURES_IN_A_ROW, _FAILURES_BEFORE_LONGER_LIMIT = 16, 4
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class _SaverLost(Exception):
    pass


class Supervisor:
    def __init__(
        self,
        config: TrainConfig,
        cells: Cells,
        membership: Membership,
        checkpoints: Checkpoints,
        source: Source | None,
    ) -> None:
        self._source = source
        self._config = config
        self._cells = cells
        self._membership = membership
        self._checkpoints = checkpoints
        self._step = 0
        self._attempts: Counter[int] = Counter()
        self._generations = itertools.count()
        self._connected: list[int] = []
        self._save_is_due = False

    def run(self) -> None:
        probe.identify(cell=-1)
        failures = 0
        furthest = -1
        while failures < _FAILURES_IN_A_ROW:
            self._membership.note_losses(self._step)
            if not self._membership.members:
                failures += 1
                # The limit may be below an ordinary step, and then none passes to teach it.
                if failures > _FAILURES_BEFORE_LONGER_LIMIT:
                    self._cells.double_hang_limit()
                self._start_from_checkpoint()
            elif not self._attempt():
                failures += 1
            elif self._step == self._config.end_step:
                return
            else:
                # Redoing steps after a rollback is no progress.
                if self._step > furthest:
                    furthest, failures = self._step, 0
                self._complete_step()
        raise TrainingError(
            f"Training stopped after {failures} failures with no progress at step {self._step}. "
            f"The last: {self._cells.last_failure}."
        )

    def _start_from_checkpoint(self) -> None:
        checkpoint = self._checkpoints.newest()
        self._step = checkpoint.step if checkpoint else 0
        probe.resumed(self._step)
        self._connected = []
        self._membership.start_afresh()
        if checkpoint:
            self._cells.ask(self._to_members({"op": "load"}), checkpoint.shards)

    def _attempt(self) -> bool:
        """Try the step once. After the last step, this collects the final state instead."""
        step, last = self._step, self._step == self._config.end_step
        if last:
            self._membership.bring_back(step, self._membership.due_cells())
        joiners = self._membership.joiners()
        at = {"step": step, "attempt": self._attempts[step]}
        self._attempts[step] += 1
        probe.begin_step(**at)
        passed = self._connect(joiners, at) and self._heal(joiners, at)
        members = self._membership.members
        rollouts = None
        if passed and self._source and not last:
            rollouts = self._source.batch(step, lambda piece: self._publish(piece, at))
            passed = rollouts is not None
        op = "report" if last else "compute"
        command = {"op": op, "members": members, "rollouts": rollouts, **at}
        if not (passed and self._cells.ask(self._to_members(command)).passed):
            self._connected = []
            probe.abort()
            return False
        if last:
            probe.finish(step, members, attempt=at["attempt"])
        else:
            probe.commit(members)
            print(f"step {step}: committed on cells {members}", flush=True)
        return True

    def _connect(self, joiners: list[int], at: wire.Message) -> bool:
        cells = sorted(self._membership.members + joiners)
        if cells == self._connected and not joiners:
            return True
        self._connected = cells
        command = {"op": "connect", "generation": next(self._generations), "cells": cells, **at}
        return self._cells.ask(dict.fromkeys(cells, command)).passed

    def _heal(self, joiners: list[int], at: wire.Message) -> bool:
        donor = self._membership.members[0]
        for joiner in joiners:
            commands = {
                donor: {"op": "heal_send", "peer": joiner, **at},
                joiner: {"op": "heal_receive", "peer": donor, **at},
            }
            if not self._cells.ask(commands).passed:
                return False
            self._membership.admit(self._step, joiner, donor)
        return True

    def _publish(self, piece: int, at: wire.Message) -> list[bytes] | None:
        # The last cell is the one that scenarios heal, so its weights reach the engines too.
        vote = self._cells.ask(
            {self._membership.members[-1]: {"op": "publish", "piece": piece, **at}}
        )
        return list(vote.payloads.values()) if vote.passed else None

    def _complete_step(self) -> None:
        missed_this_step = self._membership.due_cells()
        self._step += 1
        self._cells.ask(self._to_members({"op": "update"}))
        self._membership.note_losses(self._step)
        if self._config.saves_before(self._step) or self._save_is_due:
            self._save_if_there_is_room()
        if self._membership.members:
            self._membership.follow_script(self._step)
            self._membership.bring_back(self._step, missed_this_step)

    def _save_if_there_is_room(self) -> None:
        """Save a checkpoint. On a full disk, train on and try again after the next step."""
        self._save_is_due = False
        try:
            self._save()
        except OSError as error:
            if error.errno not in _NO_ROOM:
                raise
            print(f"step {self._step}: no checkpoint was saved: {error.strerror}", flush=True)
            if self._step == self._config.end_step:
                self._save()
            else:
                self._save_is_due = True

    def _save(self) -> None:
        while self._membership.members:
            # The last cell is the one that scenarios heal, so its state goes through a resume too.
            saver = self._membership.members[-1]
            with contextlib.suppress(_SaverLost), probe.saving(self._step):
                vote = self._cells.ask({saver: {"op": "save"}})
                if not vote.passed:
                    raise _SaverLost
                self._checkpoints.save(Checkpoint(self._step, list(vote.payloads.values())))
                return
            self._membership.note_losses(self._step)

    def _to_members(self, command: wire.Message) -> dict[int, wire.Message]:
        return dict.fromkeys(self._membership.members, command)
