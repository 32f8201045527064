"""Hostile and careless clients, while a well-behaved gateway keeps getting answers."""

import http.client
import resource
import socket
import threading
from contextlib import closing, suppress

import grpc
import h2.events
import pytest
from harness import LIMITER, RELEASE, eventually, message_class, send, stub
from wire import Wire, call_frame, frame

ROOMY = "limits: {api: {rate: 1/3000d, burst: 1000000000}}"


def assert_answers(server):
    with server.channel() as channel:
        assert (
            stub(channel, "Consume")(holder="gateway").status
            == server.consume(holder="gateway")["status"]
            == 200
        )


def connect(stack, port, greeting=b""):
    connection = stack.enter_context(socket.create_connection(("127.0.0.1", port), 30))
    connection.sendall(greeting)
    return connection


def test_ten_thousand_idle_and_slow_connections(serve, stack):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if most < 10500:
        pytest.skip("the limit on open files is too low")
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    server = serve(ROOMY, build=RELEASE)
    unfinished = (
        b"POST %sConsume HTTP/1.1\r\nContent-Type: application/json\r\nContent-Length: 99\r\n\r\n{"
        % LIMITER.encode()
    )
    for port, greeting in [
        (server.http, b""),
        (server.http, unfinished),
        (server.grpc, b""),
        (server.grpc, b"PRI * HTTP/2.0\r\n"),
    ] * 2500:
        connect(stack, port, greeting)
    eventually(lambda: server.metrics()["connections"] > 10000)
    assert_answers(server)
    assert server.memory_bytes() < 300 << 20


def test_running_out_of_descriptors_sheds_the_idle(serve, stack):
    server = serve(ROOMY, wrapper=["prlimit", "--nofile=200"])
    consume = stub(stack.enter_context(server.channel(**{"grpc.enable_retries": 0})), "Consume")
    kept = http.client.HTTPConnection("127.0.0.1", server.http)
    stack.callback(kept.close)
    admin = http.client.HTTPConnection("127.0.0.1", server.admin_port)
    stack.callback(admin.close)
    for turn in range(4):
        assert send(admin, "GET", "/metrics", None, server.bearer("metrics.token")).status == 200
        assert consume(holder="a").status == 200
        assert send(kept, "GET", "/v1/auth").status == 401
        for port in [server.http, server.grpc, server.admin_port if turn > 1 else server.http] * 50:
            connect(stack, port)
        assert_answers(server)
        assert server.metrics()["connections"] < 200
    assert server.metrics()["connections_shed_total"] > 400
    assert server.reload(ROOMY + "\n# there are descriptors left for files") is None


def test_clients_that_never_read_or_never_finish_are_cut_off(serve, stack):
    server = serve(ROOMY, "--threads", 1, build=RELEASE)
    batch = frame(message_class("CallBatch")(calls=[{"holder": "a"}] * 1000).SerializeToString())
    with Wire(server.grpc) as deaf, suppress(ConnectionError):
        deaf.wait_for(h2.events.WindowUpdated)
        for _ in range(1000):
            deaf.write(deaf.open(LIMITER + "ConsumeBatch"), batch)
            deaf.flush()
            server.post("Consume", {"holder": "b"})  # in step, or a replica would refuse most, at no cost
        eventually(lambda: server.metrics()["connections_shed_total"])
    for _ in range(80):
        with suppress(ConnectionError):
            head = (
                b"POST %sConsume HTTP/1.1\r\nContent-Type: application/json\r\nContent-Length: 4000000\r\n\r\n"
                % LIMITER.encode()
            )
            connect(stack, server.http, head + b" " * 3_900_000)
    eventually(lambda: server.metrics()["connections_shed_total"] > 40)
    assert_answers(server)
    assert server.memory_bytes("VmHWM") < 500 << 20


def test_a_burst_of_cancelled_calls_does_not_cost_the_connection(serve):
    server = serve(ROOMY)
    with Wire(server.grpc) as wire:
        for _ in range(5000):
            stream = wire.open()
            wire.write(stream, call_frame(holder="a"))
            wire.h2.reset_stream(stream, 8)
        assert wire.call(call_frame(holder="b"))[0]["grpc-status"] == "0"
    assert_answers(server)


@pytest.mark.parametrize("kind", ["continuations", "pings", "garbage"])
def test_a_flood_of_frames_ends_only_its_own_connection(serve, kind):
    server = serve(ROOMY)
    first, repeated = {
        "continuations": (b"\0\0\1\1\0\0\0\0\1\x83", b"\0\0\5\x09\0\0\0\0\1\0\1a\1b"),
        "pings": (b"", b"\0\0\x08\6\0\0\0\0\0" + bytes(8)),
        "garbage": (b"", b"\xff" * 20),
    }[kind]
    bystander = http.client.HTTPConnection("127.0.0.1", server.http)
    assert send(bystander, "GET", "/readyz").status == 200
    with Wire(server.grpc) as one, Wire(server.grpc) as other, closing(bystander):  # one on each thread
        assert [each.call(call_frame(holder="a"))[0]["grpc-status"] for each in (one, other)] == ["0", "0"]
        with Wire(server.grpc) as wire, suppress(ConnectionError):
            wire.socket.sendall(first + repeated * 50000)
            while wire.socket.recv(1 << 20):
                pass
        assert [each.call(call_frame(holder="a"))[0]["grpc-status"] for each in (one, other)] == ["0", "0"]
        assert send(bystander, "GET", "/readyz").status == 200


def test_a_stop_announces_itself_before_it_names_the_last_stream(serve):
    server = serve(ROOMY)
    with Wire(server.grpc) as wire:
        stream = wire.open()
        wire.h2.ping(bytes(8))
        wire.flush()
        wire.wait_for(h2.events.PingAckReceived)
        server.process.terminate()
        received = b""
        while b"\x07\0\0\0\0\0\x7f\xff\xff\xff" not in received:
            received += wire.socket.recv(1000)
        wire.write(stream, call_frame(holder="in-flight"))
        wire.flush()
        while data := wire.socket.recv(1000):
            received += data
    assert b"in-flight" in received
    assert b"\x07\0\0\0\0\0\0\0\0\1\0\0\0\0" in received


def test_a_stop_under_load_answers_every_call_that_it_charges(serve):
    server = serve(ROOMY)
    answered = []

    def over_grpc():
        with server.channel(**{"grpc.enable_retries": 0}) as channel, suppress(grpc.RpcError):
            while True:
                answered.append(stub(channel, "Consume")(holder="a").status)

    def over_http():
        connection = http.client.HTTPConnection("127.0.0.1", server.http)
        with suppress(OSError, http.client.HTTPException):
            while True:
                answered.append(
                    send(
                        connection,
                        "POST",
                        LIMITER + "Consume",
                        b'{"holder":"a"}',
                        {"Content-Type": "application/json"},
                    ).status
                )

    threads = [threading.Thread(target=target) for target in [over_grpc, over_http] * 4]
    for thread in threads:
        thread.start()
    eventually(lambda: len(answered) > 500)
    server.stop()
    for thread in threads:
        thread.join()
    assert set(answered) == {200}
    assert server.start().left("a") == 1000000000 - len(answered)
