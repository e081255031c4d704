"""Running an unmodified job once on each node, and the faults that strike a whole node."""

import math
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from unscathed.core.marks import (
    CUT,
    HAS_CUT,
    IS_CUT_OFF,
    PREEMPTED,
    RANK_EXITED,
    STOP_JOB,
    TIMEOUT,
    TRAINED,
    VICTIM_NODE,
    faults_fired,
    is_marked,
    mark,
    read_link,
)
from unscathed.core.record.search import Partition, Service
from unscathed.execution.jobs.placeholders import MASTER, NODE, NODES
from unscathed.execution.jobs.runner import Interruption
from unscathed.execution.jobs.unmodified import UnmodifiedRun
from unscathed.execution.nodes.fleet import Fleet, NodeCommand

# For a job to notice that a node is gone, if it gives its collectives no shorter time-out.
_USUAL_NOTICE_S, _LONGEST_NOTICE_S = 10.0, 120.0
# torchrun waits 15 s for a node's heartbeats, and then 30 s for any that may yet join.
_RENDEZVOUS_S = 60.0


@dataclass
class RunOnNodes(UnmodifiedRun):
    """A node whose command ends after a fault leaves the others their time to save or recover.

    Each of the runner's cells is a node. Under `lossy`, each node is also a replica.
    """

    fleet: Fleet

    def __post_init__(self) -> None:
        super().__post_init__()
        self.cells, self.returns_alone = self.job.nodes, True
        self._placeholders.values |= {NODES: self.job.nodes, MASTER: self.fleet.master}
        self._on_nodes: list[NodeCommand] = []
        # The faults that we have begun to carry out, and the nodes that await their replacement.
        self._begun: set[int] = set()
        self._lost: set[int] = set()
        # The fault whose node is cut off, that node, and since when if the cut is complete.
        self._cut: tuple[int, int] | None = None
        self._cut_at = math.inf
        # Since our last restart: the node that was struck, and whether one gave up or finished.
        self._victim: int | None = None
        self._has_lost_one = self._has_finished = False

    def start(self, cell: int, earlier_starts: int) -> NodeCommand:
        is_replacement, faults_before = cell in self._lost, self._faults_before.get(cell, 0)
        if is_replacement and not self.job.services:
            self.fleet.replace(cell)
        elif not any(command.wait(0) is None for command in self._commands.values()):
            self.fleet.gather()
            self._victim, self._has_lost_one, self._has_finished = None, False, False
        self._lost.discard(cell)
        self._placeholders.values |= {NODE: cell, MASTER: self.fleet.master}
        command = super().start(cell, earlier_starts)
        if is_replacement and not self.heals_live:
            # If it cannot join the others, that is still the fault's doing.
            self._faults_before[cell] = faults_before
        assert isinstance(command, NodeCommand)
        return command

    def restarts_after(self, cell: int, code: int) -> bool:
        self.fleet.require_backend()
        if self._cut and self._cut[1] == cell:
            self._mend()
        is_excused = super().restarts_after(cell, code) or (
            self._victim is not None and code != 0 and not self.heals_live
        )
        self._has_lost_one |= is_excused
        self._has_finished |= not (is_excused or code)
        return is_excused

    def may_return(self, cell: int, absent_s: float) -> bool:
        return super().may_return(cell, absent_s) if self.heals_live else cell in self._lost

    def interruption(self) -> Interruption | None:
        self._carry_out_fault()
        is_shaken = self._has_lost_one or self._victim is not None
        if self.heals_live or not is_shaken or self._has_done_enough():
            return super().interruption()
        index = faults_fired(self._shared) - 1
        is_unanswered = self._unanswered_fault(0) is not None
        if is_unanswered and is_marked(self._shared, STOP_JOB.format(index)):
            return "struck", ""
        is_blocked = self._silent_s() > self._patience_s(index)
        if self._may_go_on() and not is_blocked:
            return None
        may_be_outlived = self.config.faults[index].traits.may_be_outlived
        if self._has_finished and (may_be_outlived or not is_unanswered):
            return "stopped", ""
        return "blocked" if is_blocked else "struck", ""

    def before_restart(self) -> None:
        super().before_restart()
        self._lost.clear()
        for command in self._on_nodes[len(self.job.services) :]:
            command.ask_to_stop()

    def after_last_exit(self) -> None:
        super().after_last_exit()
        self._mend()

    def start_service(
        self, service: Service, command: Sequence[str], env: Mapping[str, str], log: Path
    ) -> NodeCommand:
        port = self._placeholders.port(service.ready_port) if service.ready_port else None
        where = self.job.folder, log, self._shared
        self._on_nodes.append(
            self.fleet.start(0, command, env, *where, awaited=service.ready_output or "", port=port)
        )
        return self._on_nodes[-1]

    def _launch(
        self, cell: int, command: Sequence[str], env: Mapping[str, str], start: int
    ) -> NodeCommand:
        log = self._folder / "logs" / f"node-{cell}-start-{start}.log"
        self._on_nodes.append(
            self.fleet.start(cell, command, env, self.job.folder, log, self._shared)
        )
        return self._on_nodes[-1]

    def _may_go_on(self) -> bool:
        """Whether a command runs that is not just waiting for nodes which have given up."""
        running = {cell for cell, command in self._commands.items() if command.wait(0) is None}
        # If the others have finished, one that was cut off may still be training by itself.
        is_watched = self._has_finished and bool(self.partitions or self._cut)
        return bool(running if is_watched else running - {self._victim})

    def _replica_of(self, cell: int) -> int:
        return cell if self.heals_live else 0

    def _is_answered(self, index: int) -> bool:
        """Only an update shows that, since a rank may start and never find the other nodes."""
        if self.heals_live:
            return super()._is_answered(index)
        return is_marked(self._shared, TRAINED.format(index + 1))

    def _patience_s(self, index: int) -> float:
        kind, limits = self.config.faults[index].traits, self.limits
        if kind.victim != "node":
            is_dead = kind.kills or kind.halts or self._has_lost_one
            return min(limits.blocked_s, limits.silence_s) if is_dead else limits.silence_s
        notice_s = float(read_link(self._shared, TIMEOUT) or math.inf)
        notice_s = notice_s if notice_s <= _LONGEST_NOTICE_S else _USUAL_NOTICE_S
        # Its launcher is at work, if it lives on though its ranks have ended.
        is_recovering = is_marked(self._shared, RANK_EXITED.format(index))
        lasting_s = self.config.faults[index].seconds or 0
        return limits.blocked_s + notice_s + lasting_s + _RENDEZVOUS_S * is_recovering

    def _carry_out_fault(self) -> None:
        if (index := faults_fired(self._shared) - 1) >= 0 and index not in self._begun:
            self._begin(index)
        if not self._cut:
            return
        index, _ = self._cut
        running = [command for command in self._on_nodes if command.wait(0) is None]
        have_cut = (is_marked(self._shared, HAS_CUT.format(index, c.name)) for c in running)
        if self._cut_at == math.inf and all(have_cut):
            self._cut_at = time.monotonic()
            mark(self._shared, IS_CUT_OFF.format(index))
        if time.monotonic() - self._cut_at > (self.config.faults[index].seconds or math.inf):
            self._mend()

    def _begin(self, index: int) -> None:
        if is_marked(self._shared, PREEMPTED.format(index)):
            self._begun.add(index)
            self.fleet.preempt()
        if (victim := read_link(self._shared, VICTIM_NODE.format(index))) is None:
            return
        self._begun.add(index)
        self._victim = node = int(victim)
        if self.config.faults[index].traits.cuts_off:
            self._cut, self._cut_at = (index, node), math.inf
            running = sum(command.wait(0) is None for command in self._on_nodes)
            os.symlink(f"{index} {node} {running}", os.path.join(self._shared, CUT))
        else:
            self._lost.add(node)
            self._commands[node].stop()

    def _mend(self) -> None:
        if self._cut:
            (index, node), self._cut = self._cut, None
            os.unlink(os.path.join(self._shared, CUT))
            if self._cut_at < math.inf:
                ended = time.monotonic()
                self.partitions[index] = Partition(node=node, began=self._cut_at, ended=ended)
