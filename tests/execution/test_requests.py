"""The collector's one thread must serve every rank, whatever another does."""

import contextlib
import resource
import socket

import pytest

from unscathed.core import UsageError, wire
from unscathed.execution.recording.requests import Requests, allow_connections


@pytest.fixture
def echo():
    left = []

    def serve(channel):
        def answer(message, payload):
            return {"text": message["text"] + payload.decode()}

        requests.take_over(channel, answer, on_leaving=lambda: left.append(channel))

    with (
        contextlib.closing(Requests()) as requests,
        contextlib.closing(wire.Server(serve)) as server,
    ):
        server.left = left
        yield server


@contextlib.contextmanager
def raw(server):
    with wire.connect(server.endpoint).detach() as connection:
        connection.settimeout(30)
        yield connection


def is_served(server):
    with raw(server) as connection:
        return wire.Channel(connection).ask({"text": "a"}, b"b")[0] == {"text": "ab"}


def test_a_rank_that_stops_within_a_message_holds_up_no_other(echo):
    request = wire.encoded({"text": "x"}, 2) + b"yz"
    with raw(echo) as stopped:
        for piece in (request[:5], request[5:-1]):
            stopped.sendall(piece)
            assert is_served(echo)
        stopped.sendall(request[-1:])
        assert wire.Channel(stopped).receive()[0] == {"text": "xyz"}


def test_a_rank_that_does_not_read_its_answer_holds_up_no_other(echo):
    with raw(echo) as stopped:
        (channel := wire.Channel(stopped)).send({"text": ""}, b"x" * (size := 16 << 20))
        stopped.recv(1, socket.MSG_PEEK)
        assert is_served(echo)
        assert len(channel.receive()[0]["text"]) == size
        assert channel.ask({"text": "again"})[0] == {"text": "again"}


@pytest.mark.parametrize("request_", [wire.encoded({}), wire.encoded([]), b"\xff" * 12])
def test_a_wrong_request_costs_only_its_own_connection(echo, request_):
    with raw(echo) as connection:
        connection.sendall(request_)
        assert connection.recv(1) == b""
    assert is_served(echo)
    assert echo.left


@pytest.mark.parametrize(
    ("processes", "hard", "raised_to"), [(8, 4096, []), (1000, 4096, [2128]), (3000, 4096, [4096])]
)
def test_the_limit_on_open_files_is_raised_only_if_need_be(monkeypatch, processes, hard, raised_to):
    limits = []
    monkeypatch.setattr(resource, "getrlimit", lambda _: (1024, hard))
    monkeypatch.setattr(resource, "setrlimit", lambda _, both: limits.append(both[0]))
    allow_connections(processes)
    assert limits == raised_to


def test_too_low_a_hard_limit_is_named(monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda _: (1024, 1024))
    with pytest.raises(UsageError, match="takes 4,224 open files, and the hard limit is 1,024"):
        allow_connections(4096)
