"""The end of a request, under the real gateways."""

import re
import socket
import time

import pytest
from gateways import GOOD, POLICY, SNIPPETS
from harness import eventually, request
from test_receipts import left, settle

pytestmark = pytest.mark.one_store
METERED = POLICY.replace(
    "  api: {rate: 3/hour}",
    "  streams: {concurrent: 1}\n  tokens: {rate: 1/3000d, burst: 1000000, unit: tokens}",
)
ENDING = ["nginx", "envoy-auth", "envoy-limit"]


def receipts_of(reply):
    return [value for name, value in reply.json["headers"] if name == "ration-receipt"]


@pytest.mark.parametrize("name", ENDING)
def test_a_slot_is_freed_and_a_cost_settled_however_a_request_ends(behind, name, tmp_path):
    server, port = behind(name, METERED)
    reply = request(port, "POST", "/", b"body", GOOD | {"X-Answer-Cost": "tokens=400, images = 2"})
    assert (reply.status, reply.headers["Ration-Cost"], reply.headers["Ration-Receipt"]) == (200, None, None)
    eventually(lambda: left(server, "alice") == (1, 400))

    for headers in {}, {"X-Answer-Cost": "lots"}:
        (receipt,) = receipts_of(request(port, "GET", "/own-403", None, GOOD | headers))
        eventually(lambda: left(server, "alice")[0] == 1)
        assert settle(server, receipt, 50) == "SETTLED"

    for path in "/stream", "/silent":
        with socket.create_connection(("127.0.0.1", port)) as client:
            client.sendall(f"GET {path} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer good\r\n\r\n".encode())
            eventually(lambda: left(server, "alice")[0] == 0)
            assert request(port, "GET", "/", None, GOOD).status == 429
            assert left(server, "alice")[0] == 0
        eventually(lambda: left(server, "alice") == (1, 500))
    assert (server.metrics()["settlements_total"], server.metrics()["repeated_settlements_total"]) == (7, 0)
    log = tmp_path / f"{port}.log"
    eventually(
        lambda: (
            {"200", "403", "429", "499" if name == "nginx" else "200"}
            <= set(re.findall(r'(?:" |code":)(\d{3})\b', log.read_text()))
        )
    )


def test_under_nginx_a_client_that_leaves_before_the_decision_keeps_no_slot(behind):
    server, port = behind("nginx", METERED)
    with server.paused():
        with socket.create_connection(("127.0.0.1", port)) as client:
            client.sendall(b"GET /silent HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer good\r\n\r\n")
            time.sleep(0.1)
        time.sleep(0.1)
    eventually(lambda: server.metrics()["settlements_total"] == 1, 10)
    assert left(server, "alice")[0] == 1


@pytest.mark.parametrize("name", SNIPPETS)
def test_the_back_end_gets_the_receipt_and_no_client_can_choose_one(behind, name):
    server, port = behind(name, METERED)
    stolen = server.consume(holder="alice", plan="pro", cost={"tokens": 9})["receipt"]
    forgery = {"Ration-Receipt": stolen, "Ration-Cost": "tokens=0"}
    assert receipts_of(request(port, "GET", "/status", None, forgery)) == []
    assert request(port, "GET", "/", None, GOOD | forgery).status == 429
    assert (settle(server, stolen, 10), server.metrics()["settlements_total"]) == ("SETTLED", 1)

    reply = request(
        port, "GET", "/", None, GOOD | forgery | ({} if name in ENDING else {"X-Answer-Cost": "a=1"})
    )
    (receipt,) = receipts_of(reply)
    assert receipt not in str(reply.headers)
    assert (settle(server, receipt, 5), left(server, "alice")) == ("SETTLED", (1, 15))


@pytest.mark.parametrize("name", ENDING)
def test_without_receipts_a_request_is_one_call(behind, name):
    server, port = behind(name)

    def calls():
        return sum(
            count for metric, count in server.metrics().items() if metric.startswith("decisions_total")
        )

    before = calls()
    assert [request(port, "GET", "/", None, GOOD).status for _ in range(4)] == [200, 200, 200, 429]
    assert (calls() - before, server.metrics()["unknown_receipts_total"]) == (4, 0)
