"""The Stream RPC, from gRPC's own Python client."""

import queue
import time
from contextlib import suppress

import grpc
import pytest
from harness import LIMITER, PATIENCE_SECONDS, eventually, message_class
from valkey import Valkey

Request, Reply = message_class("StreamRequest"), message_class("StreamReply")
ID = bytes(range(16))
ALLOWED = 1


@pytest.fixture
def connect(stack):
    def connect(server, token=None):
        outgoing = queue.Queue()
        stream = stack.enter_context(server.channel()).stream_stream(
            LIMITER + "Stream", Request.SerializeToString, Reply.FromString
        )
        metadata = token and [("authorization", f"Bearer {token}")]
        replies = stream(iter(outgoing.get, None), metadata=metadata, timeout=PATIENCE_SECONDS)
        stack.callback(outgoing.put, None)

        def ask(**fields):
            outgoing.put(Request(**fields))
            return next(replies)

        ask.outgoing, ask.replies = outgoing, replies
        return ask

    return connect


def calls(*holders):
    return [{"holder": holder} for holder in holders]


def left(reply):
    return [decision.limits[0].remaining for decision in reply.decisions]


def failures(reply):
    return [(each.index, each.count, each.code) for each in reply.failures]


def test_one_stream_carries_every_kind_of_call(serve, connect):
    server = serve("limits: {api: {rate: 5/hour, settle_within: 1m}}")
    ask = connect(server)
    first = ask(calls=calls("a", "b", "a"), sequence=7)
    assert (first.sequence, left(first)) == (7, [4, 4, 3])
    assert first.decisions[0].headers[0].name == server.consume(holder="c")["headers"][0]["name"]
    assert left(ask(calls=calls("a"), rpc="CHECK")) == [3]
    assert left(ask(calls=[{"holder": "a", "cost": {"requests": 2}}], rpc="CHARGE")) == [1]
    assert left(ask(calls=[{"holder": "a", "cost": {"requests": 1}}], rpc="REFUND")) == [2]
    settlement = {"receipt": first.decisions[1].receipt, "cost": {"requests": 3}}
    assert [each.result for each in ask(settlements=[settlement] * 2).settled] == [1, 2]
    assert (server.left("b"), ask().ByteSize()) == (2, 0)


def test_what_fails_does_so_alone_and_the_stream_goes_on(serve, connect):
    ask = connect(serve())
    mixed = ask(calls=calls("a", "x" * 600, "a"))
    assert (failures(mixed), "holder" in mixed.failures[0].message) == ([(1, 1, 3)], True)
    for count, wrong in [
        (1001, {"calls": calls("a") * 1001}),
        (2, {"calls": calls("a"), "settlements": [{}]}),
        (1, {"calls": calls("a"), "rpc": 9}),
        (1, {"calls": calls("a"), "client_id": b"short"}),
    ]:
        reply = ask(**wrong)
        assert (failures(reply), len(reply.decisions)) == ([(0, count, 3)], 0)
    assert left(ask(calls=calls("a"))) == [2]


@pytest.mark.parametrize("rpc", ["CONSUME", "CHARGE"])
def test_a_numbered_call_is_charged_once_however_it_is_sent_again(serve, connect, rpc):
    server = serve()

    def send(holders, sequence, client_id=ID):
        numbered = [{"holder": holder, "cost": {"requests": 1}} for holder in holders]
        return left(connect(server)(calls=numbered, rpc=rpc, sequence=sequence, client_id=client_id))

    assert send("aab", 10) == [4, 3, 4]
    assert send("aba", 11) == [3, 4, 2]
    assert send("c", 10) == [4]
    assert send("a", 10, ID[::-1]) == [1]
    assert [server.left(holder) for holder in "abc"] == [1, 4, 4]


@pytest.mark.parametrize("other", [{"ip": "192.0.2.2"}, {"path": "/b"}])
def test_a_reused_number_lets_no_other_stranger_or_route_pass(serve, connect, other):
    ask = connect(serve("{anonymous: allow, limits: {api: {rate: 1/hour, per: global}}}"))
    call = {"ip": "192.0.2.1", "path": "/a"}
    reply = [ask(calls=[each], client_id=ID).decisions[0].status for each in (call, call, call | other)]
    assert reply == [200, 200, 429]


@pytest.mark.one_store
def test_a_replica_waits_for_valkey_as_long_as_a_message_allows(serve, connect, stack, tmp_path):
    valkey = Valkey(stack, tmp_path).start()
    ask = connect(serve("limits: {api: 5/hour}", "--valkey", valkey.url))
    ask(calls=calls("a"))
    with valkey.paused():
        # In 32 bits of nanoseconds, that would be 5 ms.
        ask.outgoing.put(Request(calls=calls("a"), timeout_ms=4300))
        time.sleep(0.05)
    assert not next(ask.replies).decisions[0].degraded


def test_messages_sent_without_waiting_are_all_answered_exactly(serve, connect):
    ask = connect(serve("limits: {api: {rate: 1/3000d, burst: 2000}}"))
    for number in range(300):
        ask.outgoing.put(Request(calls=calls("a") * 10, sequence=number))
    ask.outgoing.put(None)
    replies = list(ask.replies)
    assert sorted(reply.sequence for reply in replies) == list(range(300))
    assert sum(each.outcome == ALLOWED for reply in replies for each in reply.decisions) == 2000


def test_an_open_stream_does_not_outlive_its_token(serve, connect):
    server = serve(token="old")
    ask = connect(server, "old")
    assert left(ask(calls=calls("a"))) == [4]
    (server.folder / "tokens").write_text("new\n")
    eventually(lambda: server.post("Check", {}).status == 401)
    with pytest.raises(grpc.RpcError) as error:
        ask(calls=calls("a"))
    assert error.value.code() == grpc.StatusCode.UNAUTHENTICATED
    assert left(connect(server, "new")(calls=calls("a"))) == [3]


def test_a_stop_ends_a_busy_stream_having_answered_all_that_it_charged(serve, connect):
    server = serve("limits: {api: {rate: 1/3000d, burst: 1000000}}")
    ask, answered = connect(server), 0
    with suppress(grpc.RpcError):
        while True:
            answered += len(ask(calls=calls("a", "a")).decisions)
            if answered == 20:
                server.process.terminate()
    assert ask.replies.code() == grpc.StatusCode.UNAVAILABLE
    server.stop()
    assert server.start().left("a") == 1000000 - answered
