"""Listening on Unix sockets."""

import socket
import stat
import tempfile
from pathlib import Path

import grpc
import pytest
from gateways import GOOD
from harness import request, run, stub

pytestmark = pytest.mark.one_store


@pytest.fixture
def folder(stack):
    """With a short path, since that of a socket has at most 107 bytes."""
    return Path(stack.enter_context(tempfile.TemporaryDirectory()))


def on_sockets(folder, *ports):
    return [word for port in ports for word in (f"--{port}", f"unix:{folder}/{port}.sock")]


def test_each_port_listens_on_one_that_only_its_owner_and_group_may_use(serve, client, folder):
    flags = on_sockets(folder, "http", "grpc", "admin")
    server = serve("limits: {api: 5/hour}", *flags)
    assert [stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()] == [0o660] * 3
    with grpc.insecure_channel(flags[3]) as channel:
        assert stub(channel, "Consume")(holder="a").limits[0].remaining == 4
    assert client(addresses=f"unix:{folder}/missing, {flags[3]}")("consume a")["remaining"] == [3]
    assert run("ready", *flags[:2]).returncode == 0
    assert "api" in server.cli("usage", "a", *flags[4:]).stdout
    server.stop()
    assert list(folder.iterdir()) == []


def test_a_port_has_several_addresses_and_each_beyond_loopback_needs_a_token(prepare, folder):
    server = prepare()
    server.words()
    server.flags += ["--http", f"unix:{folder}/s,{server.http}"]
    assert (server.start().left("a"), (folder / "s").is_socket()) == (5, True)
    open_to_all = prepare("limits: {a: 1/s}", "--http", f"unix:{folder}/t,0.0.0.0:0")
    assert "needs --token-file" in open_to_all.refuse_to_start()


def test_only_a_dead_servers_socket_is_replaced(prepare, folder):
    first, second = (prepare("limits: {a: 1/s}", *on_sockets(folder, "http")) for _ in range(2))
    path = folder / "http.sock"
    path.write_text("mine")
    assert ("cannot listen on unix:" in first.refuse_to_start(), path.read_text()) == (True, "mine")
    path.unlink()
    first.start()
    assert "in use" in second.refuse_to_start()
    with socket.socket(socket.AF_UNIX) as probe:
        probe.connect(str(path))
    first.kill()
    second.start()
    assert "107 bytes" in prepare("limits: {a: 1/s}", "--http", "unix:/" + "a" * 107).refuse_to_start()


@pytest.mark.parametrize("name", ["nginx", "caddy", "envoy-auth", "envoy-limit"])
def test_a_gateway_asks_over_one(behind, folder, name):
    edits = {
        "server 127.0.0.1:8470": f"server unix:{folder}/http.sock",
        "reverse_proxy 127.0.0.1:8470": f"reverse_proxy unix/{folder}/http.sock",
        "STRICT_DNS": "STATIC",
        "socket_address: {address: 127.0.0.1, port_value: 8471}": f"pipe: {{path: {folder}/grpc.sock}}",
    }
    _, port = behind(name, flags=on_sockets(folder, "http", "grpc"), edits=edits)
    assert [request(port, "POST", "/runs", b"", GOOD).status for _ in range(2)] == [200, 429]
