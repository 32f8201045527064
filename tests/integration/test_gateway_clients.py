"""What real clients bring through each snippet: balancers, hosts, browsers, big requests and gRPC."""

import base64
import http.client
import json
import re
import socket

import grpc
import pytest
from gateways import BALANCER, GOOD, SNIPPETS
from harness import eventually, key_hash, remaining, request, run, send

pytestmark = pytest.mark.one_store
each_gateway = pytest.mark.parametrize("name", SNIPPETS)

APP = "https://app.example"
POLICY = f"""
limits:
  api: {{rate: 3/hour, per: key, except: [/roomy/**]}}
  addresses: {{rate: 2/hour, per: ip, routes: [/roomy/ip]}}
  sites: {{rate: 1/hour, per: host, routes: [/roomy/host]}}
  closed: {{rate: 0/hour, routes: [POST /roomy/closed]}}
  scoped: {{rate: 1/hour, when: {{attributes.scope: read}}, routes: [/roomy/scoped]}}
  strangers: {{rate: 1/hour, per: ip, callers: invalid_key}}
hosts: [a.example, B.example.]
public: [GET /status]
cors: {{origins: ["HTTPS://app.example:443/"]}}
forward_auth:
  trusted_proxies: [{BALANCER}]
  key_parameters: [api_key]
  basic_auth: password
holders:
  zoë o;k:
    keys:
      ci: {{hash: "{key_hash("good")}", attributes: {{scope: read}}}}
      other: "{key_hash("a+b/c=")}"
"""


def outcome(reply):
    return reply.status if reply.status == 200 else reply.json["code"]


def ask(port, path, headers=(), method="GET", **options):
    return outcome(request(port, method, path, headers=GOOD | dict(headers), **options))


OVER = "rate_limit_exceeded"


@each_gateway
def test_behind_a_balancer_each_client_counts_and_chooses_nothing(behind, name):
    _, port = behind(name, POLICY)

    def through_balancer(hops):
        return ask(port, "/roomy/ip", {"X-Forwarded-For": hops}, source=BALANCER)

    assert [through_balancer(f"192.0.2.{n}") for n in range(5)] == [200] * 5
    assert [through_balancer(f"198.51.100.{n}, 192.0.2.1") for n in range(2)] == [200, OVER]
    claims = ({"X-Forwarded-For": f"203.0.113.{n}"} for n in range(3))
    assert [ask(port, "/roomy/ip", claim, source="127.0.0.2") for claim in claims] == [200, 200, OVER]
    passed_on = {"X-Forwarded-Uri": "/status", "X-Forwarded-Method": "GET", "X-Forwarded-For": "192.0.2.9"}
    assert ask(port, "/roomy/closed", passed_on, "POST", body=b"", source=BALANCER) == "forbidden"
    seen = request(port, "GET", "/status", source="127.0.0.2").json["headers"]
    assert name == "nginx" or dict(seen)["x-forwarded-for"] == "127.0.0.2"


@each_gateway
def test_each_listed_host_has_one_budget_however_it_is_written(behind, name):
    _, port = behind(name, POLICY)
    hosts = ["a.example", "b.example", "A.example", "a.example.:80", "made.up", "also.made.up"]
    assert [ask(port, "/roomy/host", {"Host": host, "X-Forwarded-Host": "b.example"}) for host in hosts] == [
        200,
        200,
        OVER,
        OVER,
        200,
        OVER,
    ]


@each_gateway
def test_a_browser_gets_its_preflight_and_can_read_every_answer(behind, name):
    _, port = behind(name, POLICY)
    preflight = {"Origin": APP, "Access-Control-Request-Method": "POST"}

    def options(headers, body=None):
        return outcome(request(port, "OPTIONS", "/items?api_key=wrong", body, headers))

    assert [options(preflight), options(preflight, b"")] == [200, 200]
    others = [
        options(preflight | {"Origin": "https://evil.example"}),
        options({"Origin": APP}),
        options(preflight, b"x"),
    ]
    connection = http.client.HTTPConnection("127.0.0.1", port)
    connection.request("OPTIONS", "/items", iter([b"x"]), preflight)
    assert (200 not in others, connection.getresponse().status in (401, 429)) == (True, True)
    connection.close()

    allowed = request(port, "GET", "/own-headers", headers=GOOD | {"Origin": APP})
    for header in "Access-Control-Allow-Origin", "Access-Control-Expose-Headers", "X-RateLimit-Limit":
        assert len(allowed.headers.get_all(header)) == 1, header
    if name == "traefik":  # the back end has to copy them
        assert "RateLimit" in dict(allowed.json["headers"])["access-control-expose-headers"]
    else:
        exposed = set(re.split(", *", allowed.headers["Access-Control-Expose-Headers"]))
        assert (
            {"X-Own", "RateLimit", "X-RateLimit-Reset"} <= exposed,
            allowed.headers["X-RateLimit-Limit"],
        ) == (True, "3")
    assert allowed.headers.get_all("X-Request-Id") == [dict(allowed.json["headers"])["x-request-id"]]

    assert [ask(port, "/items") for _ in range(2)] == [200, 200]
    for headers, needed in (GOOD, "Retry-After"), ({}, "WWW-Authenticate"):
        refusal = request(port, "GET", "/items", headers=headers | {"Origin": APP}).headers
        assert (refusal.get_all("Access-Control-Allow-Origin"), refusal["Vary"]) == ([APP], "Origin")
        assert needed in refusal["Access-Control-Expose-Headers"]
    stranger = request(port, "GET", "/items", headers={"Origin": "https://evil.example"})
    assert not [header for header in stranger.headers if header.lower().startswith("access-control")]


@each_gateway
def test_a_key_may_come_in_the_query_or_as_basic_credentials_and_is_never_logged(behind, tmp_path, name):
    server, port = behind(name, POLICY)
    basic = {"Authorization": "Basic " + base64.b64encode(b"anyone:a+b/c=").decode()}
    answers = [
        outcome(request(port, "GET", path, headers=headers))
        for path, headers in [
            ("/items?x=1&api%5Fkey=a+b%2Fc=", {}),
            ("/items", basic),
            ("/items?api_key=good", basic),
            ("/items?other=good", {}),
        ]
    ]
    assert answers == [200, 200, "unauthenticated", "unauthenticated"]
    assert server.left("zoë o;k", key_id="other") == 1
    log = tmp_path / f"{port}.log"
    eventually(lambda: log.read_text().count("/items") >= 4)
    assert "good" not in server.log + ("" if name == "traefik" else log.read_text())


@each_gateway
def test_the_policys_own_headers_are_read(behind, name):
    policy = POLICY.replace(
        "forward_auth:", "forward_auth:\n  key_headers: [X-Key]\n  fields: {attributes.scope: X-Scope}"
    )
    line = 'proxy_set_header Connection "";'
    added = "proxy_set_header X-Key $http_x_key; proxy_set_header X-Scope $http_x_scope;"
    _, port = behind(name, policy, edits={line: line + added})
    own = {"X-Key": "a+b/c=", "X-Scope": "read"}
    assert [ask(port, "/roomy/scoped", own) for _ in range(2)] == [200, OVER]
    assert ask(port, "/items") == "unauthenticated"


@each_gateway
def test_a_large_body_or_large_cookies_pass(behind, name):
    roomy = "large_client_header_buffers 4 64k; location / { client_max_body_size 3m;"
    _, port = behind(name, POLICY, edits={"    location / {\n": roomy})
    assert ask(port, "/roomy/upload", method="POST", body=b"x" * 2_000_000) == 200
    assert ask(port, "/roomy/bytes", {"User-Agent": b"caf\xe9"}) == 200
    for cookies in "a=" + "b" * 19_000, "; ".join(f"c{n}={n}" for n in range(2500)):
        assert ask(port, "/roomy/cookies", {"Cookie": cookies}) == 200


def test_a_charged_request_is_answered_however_little_room_its_headers_leave(serve):
    limits = ", ".join(f"{'n' * 100}{number}: 999/hour" for number in range(60))
    server = serve(f"{{limits: {{api: 999/hour, {limits}}}, forward_auth: {{fields: {{holder: X-User}}}}}}")
    answered = 0
    for count, size in (1, 31_000), (1, 32_400), (1, 33_000), (440, 1), (470, 1), (520, 1):
        headers = [("X-User", "a"), *((f"P{number}", "x" * size) for number in range(count))]
        reply = request(server.http, "GET", "/v1/auth", headers=headers)
        assert (reply.status, reply.headers["Ration-Holder"]) in ((200, "a"), (431, None))
        answered += reply.status == 200
    assert 3 <= answered == 999 - server.left("a") < 6


@pytest.mark.parametrize("name", ["nginx", "caddy", "envoy-auth", "envoy-limit"])
def test_with_one_of_two_servers_stopped_every_request_passes(serve, behind, name):
    other = serve(POLICY, token="gateway-secret")
    endpoint = "socket_address: {address: 127.0.0.1, port_value: 8471}"
    second = f"\n              - endpoint: {{address: {{{endpoint.replace('8471', str(other.grpc))}}}}}"
    edits = {
        "server 127.0.0.1:8470;": f"server 127.0.0.1:8470; server 127.0.0.1:{other.http};",
        "proxy 127.0.0.1:8470": f"proxy 127.0.0.1:8470 127.0.0.1:{other.http}",
        endpoint: endpoint + second,
    }
    _, port = behind(name, POLICY, edits=edits)
    eventually(lambda: ask(port, "/roomy/x") == 200 and other.admin("GetStatus")["allowed"])
    other.stop()
    assert [request(port, "GET", "/status").status for _ in range(20)] == [200] * 20


@pytest.mark.parametrize("name", ["traefik", "envoy-auth", "envoy-limit"])
def test_a_grpc_client_is_told_why_in_its_own_terms(behind, name):
    _, port = behind(name, POLICY)
    assert [ask(port, "/items") for _ in range(3)] == [200] * 3
    codes = []
    with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
        for metadata in [("x-api-key", "good")], []:
            with pytest.raises(grpc.RpcError) as error:
                channel.unary_unary("/any.Service/Method")(b"", metadata=metadata, timeout=30)
            codes.append(error.value.code().name)
    assert codes == ["RESOURCE_EXHAUSTED", "UNAUTHENTICATED"]


@pytest.mark.parametrize("trusted", ["[]", "[unix]"])
@pytest.mark.parametrize("name", ["nginx", "envoy-auth", "envoy-limit"])
def test_a_client_on_a_unix_socket_has_no_address(behind, tmp_path_factory, name, trusted):
    path = str(tmp_path_factory.mktemp("socket") / "s")
    edits = {
        "listen 8080;": f"listen 8080; listen unix:{path};",
        "      filter_chains:": f"      additional_addresses: [address: {{pipe: {{path: {path}}}}}]\n      filter_chains:",
    }
    server, _ = behind(name, POLICY.replace(f"[{BALANCER}]", trusted), edits=edits)

    def over_socket(headers):
        connection = http.client.HTTPConnection("localhost")
        with socket.socket(socket.AF_UNIX) as connection.sock:
            connection.sock.connect(path)
            return outcome(send(connection, "GET", "/roomy/ip", headers=headers))

    assert [over_socket(GOOD | {"X-Forwarded-For": "192.0.2.1"}), over_socket({})] == [200, "unauthenticated"]
    left = [remaining(server.call("Check", holder="x", path="/roomy/ip", ip=ip)) for ip in ("", "192.0.2.1")]
    assert [each["addresses"] for each in left] == ([1, 2] if trusted == "[]" else [2, 1])


@each_gateway
def test_the_client_the_back_end_and_activity_have_one_request_id(behind, name):
    server, port = behind(name, POLICY)
    allowed = request(port, "GET", "/items", headers=GOOD)
    seen = dict(allowed.json["headers"])["x-request-id"]
    assert name == "traefik" or allowed.headers.get_all("X-Request-Id") == [seen]
    refused = request(port, "GET", "/items").headers["X-Request-Id"]
    assert server.admin("GetActivity", requestId=refused)["rows"][0]["cause"] == "unauthenticated"


@each_gateway
def test_a_snippets_log_replays_as_it_ran(behind, tmp_path, name):
    server, port = behind(name, POLICY)
    other = {"Authorization": "Bearer a+b/c="}
    hop = {"X-Forwarded-For": "198.51.100.7, 192.0.2.1"}
    requests = [
        *[("GET", "/items", GOOD)] * 4,
        ("GET", "/items", other | {"User-Agent": 'a "b" c'}),
        *[("GET", "/items", {"X-API-Key": "bad"})] * 2,
        ("GET", "/items", {}),
        ("OPTIONS", "/items", {"Origin": APP, "Access-Control-Request-Method": "GET"}),
        *[("GET", "/roomy/ip", GOOD | hop)] * 3,
        ("GET", "/roomy/ip", GOOD | {"X-Forwarded-For": "192.0.2.2"}),
        *[("GET", "/roomy/host", GOOD | {"Host": host}) for host in ("a.example", "b.example", "a.example")],
        *[("GET", "/roomy/scoped", GOOD)] * 2,
    ]
    log = tmp_path / f"{port}.log"
    eventually(lambda: "/status" in log.read_text())
    start, ran = len(log.read_text()), []
    for method, path, headers in requests:
        ran.append(outcome(request(port, method, path, headers=headers)))
        eventually(lambda: len(re.findall("/items|/roomy", log.read_text()[start:])) == len(ran))
    lines = [line for line in log.read_text()[start:].splitlines() if "/status" not in line]
    done = run("replay", "--policy", server.policy, input="\n".join(lines))
    replayed = [json.loads(line) for line in done.stdout.splitlines()]
    assert (done.returncode, replayed[0].get("holder")) == (0, "zoë o;k"), done.stderr
    assert [json.loads(each["body"])["code"] if "body" in each else 200 for each in replayed] == ran
    assert ran.count(OVER) == 5


@each_gateway
def test_a_client_cannot_take_headers_away_from_the_back_end(behind, name):
    _, port = behind(name, POLICY)
    sent = GOOD | {"Connection": "Ration-Holder, ration-key-id", "Host": "a.example"}
    got = dict(request(port, "GET", "/items", headers=sent).json["headers"])
    assert (got.get("ration-key-id") == "ci") == (name != "envoy-limit")
    if name in ("caddy", "traefik"):
        assert got["x-forwarded-host"] == "a.example"
    with_body = request(port, "OPTIONS", "/items", b"abc", GOOD | {"Access-Control-Request-Method": "PUT"})
    assert (with_body.status, with_body.json["body"]) == (200, "abc")


def test_caddy_logs_no_key_while_ration_is_away(behind, tmp_path):
    server, port = behind("caddy", POLICY)
    server.stop()
    assert request(port, "GET", "/items?api_key=good", headers={"X-API-Key": "good"}).status == 502
    log = tmp_path / f"{port}.log"
    eventually(lambda: '"status":502' in log.read_text())
    assert "good" not in log.read_text()
