"""The service through which a job starts and kills ranks on a backend's nodes.

One cluster serves every phase of a run, so the agents' imports are paid for once. The ranks that
a job started end when its connection does.
"""

import contextlib
import itertools
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from unscathed.core import wire
from unscathed.core.errors import UsageError
from unscathed.core.secrets import Secrets, secrets_in_environment
from unscathed.core.text import printable
from unscathed.execution.backends.local import LocalBackend
from unscathed.execution.backends.protocol import Backend
from unscathed.execution.logs import Log

_AGENT_START_SECONDS = 120
_WIND_DOWN_SECONDS = 60


@dataclass(eq=False)
class ClusterSession:
    """One phase's use of the cluster. Several may run side by side."""

    logs: Path | None
    endpoint: wire.Endpoint | None = None
    ranks_started: int = 0
    has_left: bool = False


@dataclass(frozen=True)
class _Rank:
    session: ClusterSession
    job: wire.Channel
    handle: int
    place: int
    node: int
    agent: wire.Channel
    log: Log | None


def _tell(channel: wire.Channel, message: wire.Message) -> None:
    # The thread that serves the channel deals with its loss.
    with contextlib.suppress(OSError):
        channel.send(message)


class Cluster:
    def __init__(self, backend: Backend | None = None) -> None:
        self._backend = backend or LocalBackend()
        self._changed = threading.Condition()
        self._agents: dict[int, wire.Channel] = {}
        self.addresses: dict[int, str] = {}
        """By node, once its agent has connected."""
        self._ranks: dict[int, _Rank] = {}
        self._homes: dict[int, int] = {}
        self._ids = itertools.count()
        self._sleepers: dict[int, Callable[[], None]] = {}
        self._closing = False
        self.host, self.hardware = self._backend.host, self._backend.hardware
        self._backend.on_loss = self._hang_up_on
        self._server = wire.Server(self._serve, self.host)
        self.endpoint = self._server.endpoint

    def __enter__(self) -> "Cluster":
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._closing = True
            self._changed.notify_all()
        # A scheduler's signal would not end them.
        self.dismiss_agents(list(self._agents))
        self._backend.close()
        self._server.close()

    @contextlib.contextmanager
    def session(self, logs: Path) -> Iterator[ClusterSession]:
        """Keep its ranks' output in `logs`, and at the end wait until they are all gone."""
        session = ClusterSession(logs)
        server = wire.Server(lambda channel: self._serve(channel, session), self.host)
        session.endpoint = server.endpoint
        try:
            yield session
        finally:
            session.has_left = True
            server.close()
        self.await_no_ranks(session)

    def require_backend(self) -> None:
        if self._backend.failure:
            raise UsageError(self._backend.failure)

    def await_no_ranks(self, session: ClusterSession) -> None:
        with self._changed:
            self._changed.wait_for(
                lambda: all(rank.session is not session for rank in self._ranks.values()),
                _WIND_DOWN_SECONDS,
            )

    def await_agents(self, count: int) -> None:
        """Those of the first nodes. Under a scheduler, that takes as long as its queue does."""
        while True:
            self.require_backend()
            if len(nodes := self._backend.nodes()[:count]) < count:
                raise UsageError(f"The cluster has only {len(nodes)} of the {count} nodes left.")
            with self._changed:
                if not (absent := [node for node in nodes if node not in self._agents]):
                    return
            for node in absent:
                self._backend.ensure_agent(node, self.endpoint)
            with self._changed:
                self._changed.wait_for(lambda: all(n in self._agents for n in absent), 1)

    def dismiss_agents(self, nodes: Iterable[int]) -> None:
        with self._changed:
            agents = [self._agents[node] for node in nodes if node in self._agents]
            for agent in agents:
                agent.hang_up()
            self._changed.wait_for(lambda: set(agents).isdisjoint(self._agents.values()))

    def signal(self, rank_id: int, number: int) -> None:
        if rank := self._ranks.get(rank_id):
            _tell(rank.agent, {"op": "signal", "id": rank_id, "name": signal.Signals(number).name})

    def node_of(self, rank_id: int | None) -> int | None:
        rank = None if rank_id is None else self._ranks.get(rank_id)
        return rank.node if rank else None

    def places_on(self, node: int) -> set[int]:
        """Those that have a process there, even if it is still starting."""
        return {rank.place for rank in self._ranks.copy().values() if rank.node == node}

    def lose(self, node: int) -> str:
        """Returns how, once no rank would be started there."""
        return f"node {node} was lost: {self._backend.lose(node)}"

    def wake_at_eviction(self, rank_id: int, on_waking: Callable[[], None]) -> None:
        """Its job's kill is lost, as it would be on a frozen node, and the rank goes on."""
        self._sleepers[rank_id] = on_waking

    def _serve(self, channel: wire.Channel, session: ClusterSession | None = None) -> None:
        hello, _ = channel.receive()
        if hello["role"] == "agent":
            self.addresses[hello["node"]] = hello["address"]
            self._serve_agent(channel, hello["node"])
        elif hello["role"] == "clock":
            while channel.receive():
                channel.send({"t": time.monotonic()})
        else:
            self._serve_job(channel, session or ClusterSession(logs=None))

    def _serve_agent(self, agent: wire.Channel, node: int) -> None:
        with self._changed:
            self._agents[node] = agent
            self._changed.notify_all()
        try:
            while True:
                report, text = agent.receive()
                if report["op"] == "log":
                    _log(self._ranks[report["id"]], text)
                else:
                    self._forget(report["id"], report["code"])
        finally:
            with self._changed:
                if self._agents.get(node) is agent:
                    del self._agents[node]
                    self._changed.notify_all()
                for rank_id in [i for i, rank in self._ranks.items() if rank.agent is agent]:
                    self._forget(rank_id, code=None)

    def _serve_job(self, job: wire.Channel, session: ClusterSession) -> None:
        try:
            while True:
                request, _ = job.receive()
                if request["op"] == "start":
                    self._start(job, session, request)
                else:
                    self._kill(job, request["handle"])
        finally:
            self._kill(job, handle=None)

    def _start(self, job: wire.Channel, session: ClusterSession, request: wire.Message) -> None:
        with self._changed:
            if (node := self._await_agent(place := request["place"], session)) is None:
                _tell(job, {"handle": request["handle"], "code": None})
                return
            rank_id, agent = next(self._ids), self._agents[node]
            log = _open_log(session, request["name"])
            rank = _Rank(session, job, request["handle"], place, node, agent, log)
            self._ranks[rank_id] = rank
            session.ranks_started += 1
        _tell(agent, {**request, "id": rank_id})

    def _await_agent(self, place: int, session: ClusterSession) -> int | None:
        deadline = time.monotonic() + _AGENT_START_SECONDS
        while not (self._closing or session.has_left) and time.monotonic() < deadline:
            if (node := self._home_of(place)) in self._agents:
                return node
            if node is not None:
                self._backend.ensure_agent(node, self.endpoint)
            self._changed.wait(1)
        return None

    def _home_of(self, place: int) -> int | None:
        """A place keeps its node, and when that is lost, moves to the one with the fewest."""
        if not (alive := self._backend.nodes()):
            return None
        if place not in self._homes:
            self._homes[place] = alive[place % len(alive)]
        elif self._homes[place] not in alive:
            self._homes[place] = min(alive, key=list(self._homes.values()).count)
        return self._homes[place]

    def _hang_up_on(self, node: int) -> None:
        """A machine that has died closes no connection."""
        if agent := self._agents.get(node):
            agent.hang_up()

    def _kill(self, job: wire.Channel, handle: int | None) -> None:
        for rank_id, rank in self._ranks.copy().items():
            if rank.job is job and handle in (None, rank.handle):
                on_waking = self._sleepers.pop(rank_id, None)
                if on_waking and handle is not None:
                    on_waking()
                    self.signal(rank_id, signal.SIGCONT)
                else:
                    self.signal(rank_id, signal.SIGKILL)

    def _forget(self, rank_id: int, code: int | None) -> None:
        with self._changed:
            rank = self._ranks.pop(rank_id)
            if rank.log:
                rank.log.close()
            self._changed.notify_all()
        _tell(rank.job, {"handle": rank.handle, "code": code})


def _open_log(session: ClusterSession, name: str) -> Log | None:
    secrets = Secrets(secrets_in_environment(os.environ))
    return Log(session.logs / f"{Path(name).name}.log", secrets) if session.logs else None


def _log(rank: _Rank, text: bytes) -> None:
    if rank.log:
        rank.log.write(text)
    else:
        # A lost line must not also cost us the agent.
        with contextlib.suppress(OSError):
            sys.stderr.write(printable(text.decode(errors="replace")))
