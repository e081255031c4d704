import contextlib
import dataclasses
import socket
import struct

import pytest

from unscathed.core import wire


@pytest.fixture
def echo():
    def serve(channel):
        server.served += 1
        while True:
            channel.send(*channel.receive())

    with contextlib.closing(wire.Server(serve)) as server:
        server.served = 0
        yield server


def test_messages_and_bytes_cross_on_loopback(echo):
    payload = bytes(range(256)) * 40_000
    with contextlib.closing(wire.connect(str(echo.endpoint))) as channel:
        assert channel.ask({"name": "é"}, payload) == ({"name": "é"}, payload)
    assert echo.endpoint.host == "127.0.0.1"


@pytest.mark.parametrize("token", ["", "é", None, ["x"]])
def test_a_wrong_token_is_never_served(echo, token):
    endpoint = dataclasses.replace(echo.endpoint, token=token)
    with contextlib.closing(wire.connect(endpoint)) as channel, pytest.raises(ConnectionError):
        channel.ask({})
    assert echo.served == 0


@pytest.mark.parametrize(
    "greeting",
    [b"GET / HTTP/1.1\r\n\r\n", struct.pack("!IQ", 2, 1 << 30), struct.pack("!IQ", 2, 0) + b"[]"],
)
def test_a_stranger_is_dropped_before_anything_is_set_aside_for_it(echo, greeting):
    with socket.create_connection((echo.endpoint.host, echo.endpoint.port)) as stranger:
        stranger.sendall(greeting)
        with contextlib.suppress(ConnectionResetError):
            assert stranger.recv(1) == b""
    assert echo.served == 0


def test_closing_the_server_ends_its_conversations():
    server = wire.Server(lambda channel: channel.ask({}))
    with contextlib.closing(wire.connect(server.endpoint)) as channel:
        channel.receive()
        server.close()
        with pytest.raises(ConnectionError):
            channel.receive()
