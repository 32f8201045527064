"""The snippets in deploy/gateways, under the real gateways; and their protocols directly."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from envoy.service.auth.v3 import external_auth_pb2
from envoy.service.ratelimit.v3 import rls_pb2
from gateways import GOOD, POLICY, SNIPPETS
from harness import eventually, message_class, pause, remaining, request
from valkey import Valkey
from wire import Wire, frame


def connections_to(port):
    """The local ports of all connections, closed ones included."""
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    return {row[1] for row in rows if row[2].endswith(f":{port:04X}")}


@pytest.mark.parametrize("name", SNIPPETS)
def test_an_end_client_sees_the_right_answers(behind, name):
    server, port = behind(name)
    allowed = request(port, "POST", "/runs?a=b", b"payload", GOOD)
    assert (allowed.status, allowed.json["body"]) == (200, "payload")
    relayed = dict(allowed.json["headers"]) if name == "traefik" else allowed.headers
    assert (relayed["ratelimit"], relayed["x-ratelimit-remaining"]) == (
        '"api";r=2;t=3600, "runs";r=0;t=3600',
        "0",
    )
    assert (allowed.headers["Retry-After"], request(port, "GET", "/status").headers["RateLimit"]) == (
        None,
        None,
    )
    assert (request(port, "GET", "/own-403", headers={"X-API-Key": "good"}).json["body"]) == ""

    before = connections_to(server.http) | connections_to(server.grpc)
    for headers, status, code in [
        (GOOD, 429, "rate_limit_exceeded"),
        ({}, 401, "unauthenticated"),
        ({"X-API-Key": "lapsed"}, 403, "subscription_required"),
        (GOOD | {"X-API-Key": "lapsed"}, 401, "unauthenticated"),
    ]:
        reply = request(port, "POST", "/runs", b"", headers)
        assert (reply.status, reply.json["code"]) == (429 if name == "envoy-limit" else status, code)
        assert (reply.json["status"], reply.headers["X-Ration-Caller"]) == (reply.status, None)
        assert reply.headers.get_all("Content-Type") == ["application/problem+json"]
        assert reply.headers.get_all("WWW-Authenticate") == (["Bearer"] if status == 401 else None)
        assert (
            3500 < int(reply.headers["Retry-After"]) <= 3600
            if status == 429
            else "Retry-After" not in reply.headers
        )
    assert connections_to(server.http) | connections_to(server.grpc) <= before
    assert server.left("alice") == 1

    server.stop()
    assert request(port, "GET", "/status").status == {"nginx": 500, "caddy": 502, "traefik": 500}.get(
        name, 503
    )


@pytest.mark.one_store
@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("nginx", "# error_page 502", "error_page 502"),
        ("envoy-auth", "failure_mode_allow: false", "failure_mode_allow: true"),
        ("envoy-limit", "failure_mode_deny: true", "failure_mode_deny: false"),
    ],
)
def test_a_gateway_that_is_set_to_fail_open_still_lets_no_client_name_a_holder(behind, name, old, new):
    server, port = behind(name, edits={old: new})
    server.stop()
    reply = request(port, "GET", "/items", headers={"Ration-Holder": "alice"})
    assert (reply.status, "ration-holder" in dict(reply.json["headers"])) == (200, False)


@pytest.mark.one_store
@pytest.mark.parametrize("name", SNIPPETS)
def test_a_replicas_refusal_without_valkey_reaches_the_client(behind, stack, tmp_path, name):
    valkey = Valkey(stack, tmp_path).start()
    _, port = behind(name, flags=["--valkey", valkey.url, "--valkey-fallback", "refuse"])
    valkey.kill()
    reply = request(port, "GET", "/items", headers=GOOD)
    assert (reply.status, reply.json["code"]) == (429 if name == "envoy-limit" else 503, "unavailable")


@pytest.mark.parametrize("name", SNIPPETS)
def test_a_client_can_forge_nothing_and_the_back_end_sees_no_token(behind, name):
    _, port = behind(name)
    forged = {"Ration-Holder": "root", "Ration-Key-Id": "x", "Ration-Plan": "gold", "Ration-Token": "x"}
    seen = [
        request(port, "GET", "/status", headers=headers | forged).json["headers"] for headers in (GOOD, {})
    ]
    identity = (
        []
        if name == "envoy-limit"
        else [["ration-holder", "alice"], ["ration-key-id", "ci"], ["ration-plan", "pro"]]
    )
    assert [sorted(header for header in headers if header[0].startswith("ration")) for headers in seen] == [
        identity,
        [],
    ]
    assert "gateway-secret" not in json.dumps(seen)
    two_keys = request(port, "GET", "/status", headers=[("X-API-Key", "good"), ("X-API-Key", "lapsed")])
    assert "lapsed" not in two_keys.body.decode()
    underscored = request(
        port, "GET", "/status", headers={"Ration_Holder": "root", "Authorization": "Basic eDp5"}
    )
    assert (underscored.status, b"root" in underscored.body) == (200, False)

    def bad_key(source, claimed):
        return request(
            port, "GET", "/", headers={"X-API-Key": "bad", "X-Forwarded-For": claimed}, source=source
        ).json["code"]

    assert [bad_key("127.0.0.2", f"192.0.2.{n}") for n in range(3)] == ["unauthenticated"] * 2 + [
        "rate_limit_exceeded"
    ]
    assert bad_key("127.0.0.3", "127.0.0.2") == "unauthenticated"
    assert request(
        port, "POST", "/runs", b"", {"X-Forwarded-Uri": "/status", "X-Forwarded-Method": "GET"}
    ).status in (401, 429)
    assert request(port, "GET", "/status?" + "a" * 20000).status in (400, 414, 429, 431)


def test_an_internal_redirect_in_nginx_charges_once(behind):
    server, port = behind("nginx")
    reply = request(port, "GET", "/moved", headers=GOOD)
    assert (reply.headers["X-RateLimit-Remaining"], dict(reply.json["headers"])["ration-holder"]) == (
        "2",
        "alice",
    )
    assert server.left("alice") == 2
    assert request(port, "GET", "/fallback").status in (401, 403)


@pytest.mark.parametrize("name", ["envoy-auth", "envoy-limit"])
def test_envoy_takes_the_policys_costs(behind, name):
    server, port = behind(name, POLICY.replace("rate: 3/hour", "rate: 30/hour, costs: {/dear: 7}"))
    request(port, "GET", "/dear", headers=GOOD)
    assert server.left("alice") == 23


def test_timed_out_calls_do_not_cost_envoy_its_connection(behind):
    server, port = behind("envoy-limit", patient=False)
    before = connections_to(server.grpc)
    pause(server.process)
    with ThreadPoolExecutor(150) as pool:
        assert set(pool.map(lambda _: request(port, "GET", "/status").status, range(1200))) == {503}
    server.process.send_signal(signal.SIGCONT)
    eventually(lambda: request(port, "GET", "/status").status == 200)
    assert connections_to(server.grpc) <= before


MAPPED = """
anonymous: allow
limits:
  api: {rate: 9/hour, per: ip}
  tokens: {rate: 100/hour, unit: tokens, when: {attributes.app: web}}
plans: {pro: {}}
response: {cost_too_large: {content_type: text/plain, body: "two\\nlines"}}
forward_auth:
  key_headers: [X-Key]
  trusted_proxies: [10.0.0.0/8]
  fields: {holder: X-User, plan: X-Plan, attributes.app: X-App, cost.tokens: X-Tokens}
"""


def test_forward_auth_reads_only_what_the_policy_maps(serve):
    server = serve(MAPPED)

    def ask(*headers, path="/v1/auth?holder=x"):
        return request(server.http, "POST", path, b"ignored", headers)

    reply = ask(("X-User", "zoë 100%".encode()), ("X-Plan", "pro"), ("X-App", "web"), ("X-Tokens", "60"))
    assert (reply.headers["Ration-Holder"], reply.headers["Ration-Plan"]) == ("zo%C3%AB 100%25", "pro")
    assert '"tokens";r=40' in reply.headers["RateLimit"]
    assert (
        ask(("X-Plan", "pro"), ("X-API-Key", "unread"), ("Ration-Holder", "x")).headers["Ration-Holder"]
        is None
    )
    assert ask(("X-Key", "bad")).status == 401

    ask(("X-Forwarded-For", "junk, 192.0.2.7"), ("X-Forwarded-For", "192.0.2.1:80, 10.0.0.1"))
    assert remaining(server.call("Check", ip="192.0.2.1")) == {"api": 8}
    for broken in (
        [("X-Forwarded-For", "junk")],
        [("X-User", "a"), ("X-User", "b")],
        [("X-Tokens", "-1")],
        [("X-User", "a" * 600)],
    ):
        assert ask(*broken).json["code"] == "invalid_request"
        assert ask(*broken, path="/v1/auth/nginx").headers["Ration-Status"] == "400"
    reply = ask(("X-User", "a"), ("X-App", "web"), ("X-Tokens", "101"), path="/v1/auth/nginx")
    assert (reply.status, reply.body, reply.headers["Ration-Status"], reply.headers["Ration-Body"]) == (
        403,
        b"",
        "429",
        "two lines",
    )


RLS = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit"
AUTHZ = "/envoy.service.auth.v3.Authorization/Check"


def descriptor(hits=None, **entries):
    message = rls_pb2.RateLimitRequest(
        descriptors=[{"entries": [{"key": key, "value": value} for key, value in entries.items()]}]
    ).descriptors[0]
    if hits is not None:
        message.hits_addend.value = abs(hits)
        if hits < 0:  # is_negative_hits is newer than these protos
            message.MergeFromString(b"\x20\x01")
    return message


def test_envoys_descriptors_merge_into_one_call(serve):
    server = serve(
        "limits: {api: {rate: 9/hour, when: {attributes.domain: d}}, tokens: {rate: 100/minute, unit: tokens}}"
    )
    with Wire(server.grpc) as wire:

        def ask(*descriptors, hits=0):
            message = rls_pb2.RateLimitRequest(domain="d", descriptors=descriptors, hits_addend=hits)
            reply = rls_pb2.RateLimitResponse.FromString(
                wire.call(frame(message.SerializeToString()), RLS)[1][5:]
            )
            return reply, [
                reply.overall_code,
                *[(status.code, status.limit_remaining) for status in reply.statuses],
            ]

        holder = descriptor(holder="a")
        reply, codes = ask(holder, descriptor(60, unit="tokens"))
        assert codes == [1, (1, 8), (1, 40)]
        assert (reply.statuses[1].current_limit.unit, reply.statuses[1].duration_until_reset.seconds) == (
            2,
            60,
        )
        assert ask(holder, descriptor(60, unit="tokens"))[1] == [2, (1, 8), (2, 40)]
        assert ask(holder, hits=3)[1] == [1, (1, 5)]
        assert ask(descriptor(0, holder="a", unit="tokens"))[1] == [1, (1, 40)]
        assert ask(descriptor(-20, holder="a", unit="tokens"))[1] == [1, (1, 60)]
        assert ask(descriptor(1, holder="a"), descriptor(-10, unit="tokens"))[1] == [1, (1, 4), (1, 70)]
        assert ask(descriptor(500, holder="a", unit="tokens", ration="charge"))[1] == [1, (1, 0)]
        assert ask(descriptor(0, holder="a"))[1] == [2, (2, 4)]
        assert ask(descriptor(remote_address="junk"), holder)[1] == [2, (2, 0), (2, 0)]
        assert ask(descriptor(holder="b"), descriptor(holder="c"))[1][0] == 2
        # A plain descriptor counts, whatever stands beside it.
        plain = descriptor(holder="d")
        assert ask(plain, descriptor(-1, unit="tokens"))[1][1] == (1, 8)
        assert ask(plain, descriptor(0))[1][1] == (1, 7)
        assert ask(plain, descriptor(2), hits=3)[1][1] == (1, 4)
        assert ask(descriptor(0, holder="d"), descriptor(-1, unit="tokens"))[1][1] == (1, 4)
        assert ask(descriptor(api_key="wrong"), descriptor(-1, unit="tokens"))[1][0] == 2


def test_an_entry_can_set_each_field_of_a_call_whatever_its_type(serve):
    server = serve("limits: {api: 9/hour}")
    with Wire(server.grpc) as wire:

        def ask(**entries):
            message = rls_pb2.RateLimitRequest(descriptors=[descriptor(**entries)]).SerializeToString()
            return rls_pb2.RateLimitResponse.FromString(wire.call(frame(message), RLS)[1][5:]).overall_code

        for _ in range(2):
            assert ask(holder="a", idempotency_key="once", retry_within_ms="50000") == 1
        assert server.left("a") == 8
        assert server.metrics()['memory_used_bytes{class="brief_answer"}'] > 0
        for wrong in "soon", str(2**32):
            assert ask(holder="a", retry_within_ms=wrong) == 2
        for field in message_class("Call").DESCRIPTOR.fields:
            assert ask(**{"holder": "b", field.name: "1"}) in (1, 2)


def test_envoys_methods_take_no_json(serve):
    server = serve()
    for path in RLS, AUTHZ:
        assert request(server.http, "POST", path, b"{}", {"Content-Type": "application/json"}).status == 415


def test_one_descriptors_attribute_hides_no_others(serve):
    server = serve("limits: {api: {rate: 0/hour, when: {attributes.kind: dear}}}")
    message = rls_pb2.RateLimitRequest(
        descriptors=[descriptor(holder="a", kind="dear"), descriptor(kind="other")]
    )
    with Wire(server.grpc) as wire:
        assert (
            rls_pb2.RateLimitResponse.FromString(
                wire.call(frame(message.SerializeToString()), RLS)[1][5:]
            ).overall_code
            == 2
        )


def test_ext_authz_trusts_forwarded_addresses_only_from_a_trusted_proxy(serve):
    server = serve(MAPPED)
    with Wire(server.grpc) as wire:
        for source in "10.1.1.1", "198.51.100.1":
            raw = {"headers": [{"key": "x-forwarded-for", "raw_value": b"192.0.2.1"}]}
            attributes = {
                "source": {"address": {"socket_address": {"address": source}}},
                "request": {"http": {"header_map": raw}},
            }
            wire.call(frame(external_auth_pb2.CheckRequest(attributes=attributes).SerializeToString()), AUTHZ)
    assert [
        remaining(server.call("Check", ip=ip))["api"] for ip in ("192.0.2.1", "198.51.100.1", "10.1.1.1")
    ] == [8, 8, 9]


@pytest.mark.parametrize("body", [frame(b"\xff"), b"\0" + (5 << 20).to_bytes(4)], ids=["broken", "oversized"])
def test_envoy_gets_a_refusal_where_others_get_an_error(serve, body):
    with Wire(serve(MAPPED).grpc) as wire:
        assert rls_pb2.RateLimitResponse.FromString(wire.call(body, RLS)[1][5:]).overall_code == 2
        reply = external_auth_pb2.CheckResponse.FromString(wire.call(body, AUTHZ)[1][5:])
    assert (reply.status.code, reply.denied_response.status.code) == (7, 400)
