"""The configuration of envoyproxy/ratelimit, asked through Envoy's own protos."""

import json
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
import yaml
from envoy.service.ratelimit.v3 import rls_pb2
from fleet import start_fleet
from gateways import envoy_command
from google.protobuf import json_format
from grpc_health.v1 import health_pb2, health_pb2_grpc
from harness import PATIENCE_SECONDS, RELEASE, ROOT, eventually, free_port, key_hash, request, run
from test_reliability import Clock
from valkey import Cluster, Valkey

RULES = """
domain: d
descriptors:
  - {key: user, rate_limit: {unit: year, requests_per_unit: 2, name: each}}
  - {key: org, rate_limit: {unit: YEAR, requests_per_unit: 5}, metadata: {tier: {size: 5, paid: yes}, tags: [a, ~]}}
  - {key: a, value: b, rate_limit: {unit: year, requests_per_unit: 1}}
  - {key: cheap, quota_mode: true, rate_limit: {unit: year, requests_per_unit: 1}, metadata: {tier: {size: 1, name: "7"}}}
  - {key: dear, quota_mode: true, rate_limit: {unit: year, requests_per_unit: 2}}
  - {key: api_key, rate_limit: {unit: year, requests_per_unit: 0}}
  - {key: remote_address, rate_limit: {unit: year, requests_per_unit: 1}}
  - {key: tenant, descriptors: [{key: path, rate_limit: {unit: year, requests_per_unit: 3}}]}
"""


def asking(*descriptors, domain="d", **fields):
    """A descriptor is "KEY=VALUE KEY=VALUE", or that and its other fields."""
    pairs = [(each, {}) if isinstance(each, str) else each for each in descriptors]
    return fields | {
        "domain": domain,
        "descriptors": [
            more
            | {
                "entries": [
                    dict(zip(("key", "value"), each.split("=", 1), strict=True)) for each in text.split()
                ]
            }
            for text, more in pairs
        ],
    }


def ask_over(channel, body, **options):
    call = channel.unary_unary(
        "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit",
        rls_pb2.RateLimitRequest.SerializeToString,
        rls_pb2.RateLimitResponse.FromString,
    )
    return call(json_format.ParseDict(body, rls_pb2.RateLimitRequest()), timeout=PATIENCE_SECONDS, **options)


def ask(server, *descriptors, **fields):
    with server.channel() as channel:
        return json_format.MessageToDict(ask_over(channel, asking(*descriptors, **fields)))


def post(server, body, **options):
    return request(server.http, "POST", "/json", json.dumps(body).encode(), **options)


def left(reply):
    return [each.get("limitRemaining", 0) for each in reply["statuses"]]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "config").mkdir()
    (tmp_path / "config/rules.yaml").write_text(RULES)
    return tmp_path / "config"


@pytest.fixture
def start(serve, folder):
    return lambda *flags, policy=False, **options: serve(
        policy, "--ratelimit-config", folder, *flags, **options
    )


@pytest.mark.one_store
def test_the_answers_recorded_from_that_server_are_reproduced(start, folder, tmp_path):
    text = (ROOT / "tests/scenarios/ratelimit-answers.jsonl").read_text()
    asked = []
    for number, line in enumerate(map(json.loads, text.splitlines())):
        if "config" in line:
            own = {line["config"]["domain"]: f"line{number}"}
            config = line["config"] | {"domain": f"line{number}"}
            (folder / f"{number}.yaml").write_text(yaml.safe_dump(config))
        else:
            asked.append((line["request"] | {"domain": own.get(line["request"]["domain"], "other")}, line))
    clock = Clock(tmp_path)
    clock.shift(-8 * 86400)  # the day of the recording, on which a month of 30 days began
    server = start(build=RELEASE, environment=clock.environment)
    with server.channel() as channel:
        for body, line in asked:
            reply = json_format.MessageToDict(ask_over(channel, body))
            limits = [each.get("currentLimit") for each in reply["statuses"]]
            statuses = [
                [each["code"], limit and limit.get("requestsPerUnit", 0), count]
                for each, limit, count in zip(reply["statuses"], limits, left(reply), strict=True)
            ]
            assert (reply["overallCode"], statuses) == (line["code"], line["statuses"]), body
    assert len(asked) > 400


def test_a_reply_has_nothing_unasked_and_is_the_same_in_json(start):
    server = start()
    reply = ask(server, "user=a", "nothing=1")
    seconds = int(reply["statuses"][0].pop("durationUntilReset").removesuffix("s"))
    assert abs(seconds - (365 * 86400 - time.time() % (365 * 86400))) < 30
    limit = {"requestsPerUnit": 2, "unit": "YEAR", "name": "each"}
    expected = {
        "overallCode": "OK",
        "statuses": [{"code": "OK", "currentLimit": limit, "limitRemaining": 1}, {"code": "OK"}],
    }
    assert reply == expected
    in_json = post(server, asking("user=b", "nothing=1")).json
    assert in_json["statuses"][0].pop("durationUntilReset").endswith("s")
    assert in_json == expected
    assert post(server, asking(("user=b", {"hitsAddend": "2"}))).status == 429
    wrong = [
        {},
        asking(),
        asking("a=b", domain=""),
        {"nonsense": 1},
        asking(("a=b", {"limit": {"requestsPerUnit": 1}})),
    ]
    assert [post(server, each).status for each in wrong] == [400] * 5
    with pytest.raises(grpc.RpcError) as failure:
        ask(server)
    assert failure.value.code() == grpc.StatusCode.UNKNOWN
    assert ask(server, "user=a", domain="other") == {"overallCode": "OK", "statuses": [{"code": "OK"}]}
    assert ask(server, *[f"user={'x' * 5000}{each}" for each in range(65)])["overallCode"] == "OK"

    health = request(server.http, "GET", "/healthcheck")
    assert (health.status, health.body) == (200, b"OK")
    with server.channel() as channel:
        assert (
            health_pb2_grpc.HealthStub(channel)
            .Check(health_pb2.HealthCheckRequest(service="ratelimit"))
            .status
            == 1
        )


def test_its_two_accidents_are_not_copied(start):
    server = start()
    assert ask(server, "a_b=x")["statuses"] == [{"code": "OK"}]
    assert left(ask(server, "tenant=x_path_y path=z", "tenant=x path=y_path_z")) == [2, 2]


def test_a_quota_refuses_only_when_all_are_spent(start):
    server = start()
    replies = [ask(server, "cheap=a", "dear=a") for _ in range(3)]
    assert [each["overallCode"] for each in replies] == ["OK", "OK", "OVER_LIMIT"]
    assert [each["code"] for each in replies[1]["statuses"]] == ["OVER_LIMIT", "OK"]


@pytest.mark.parametrize(
    ("variable", "code", "org_left"),
    [
        ("SHADOW_MODE", "OK", 2),
        ("QUOTA_MODE", "OK", 2),
        ("STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT", "OVER_LIMIT", 3),
        ("UNRELATED", "OVER_LIMIT", 2),
    ],
)
def test_its_switches_work_under_their_own_names(start, variable, code, org_left):
    server = start(environment={variable: "true"})
    *_, third = [ask(server, "user=a", "org=x") for _ in range(3)]
    assert (third["overallCode"], third["statuses"][0]["code"], left(third)) == (
        code,
        "OVER_LIMIT",
        [0, org_left],
    )


def test_headers_and_metadata_come_when_asked_for(start):
    switches = {
        "LIMIT_RESPONSE_HEADERS_ENABLED": "1",
        "RESPONSE_DYNAMIC_METADATA": "True",
        "LIMIT_RESET_HEADER": "X-Reset",
    }
    server = start(environment=switches)
    for name, way in (
        ("x", lambda body: ask(server, *body, hitsAddend=1)),
        ("y", lambda body: post(server, asking(*body, hitsAddend=1)).json),
    ):
        reply = way([f"org={name}", f"cheap={name}"])
        headers = {each["key"]: each["value"] for each in reply["responseHeadersToAdd"]}
        assert int(headers.pop("X-Reset")) > 0
        assert headers == {"RateLimit-Limit": "1", "RateLimit-Remaining": "0"}
        assert reply["dynamicMetadata"] == {
            "domain": "d",
            "descriptors": [{"entries": [f"org={name}"]}, {"entries": [f"cheap={name}"]}],
            "hitsAddend": 1,
            "metadata": {"tier": {"size": 5, "paid": True, "name": "7"}, "tags": ["a", None]},
        }
    assert "name" not in ask(server, "org=x", "cheap=x")["dynamicMetadata"]["metadata"]["tier"]


@pytest.mark.one_store
def test_validate_names_each_error_and_each_key_without_effect(folder):
    def validate(text, **options):
        (folder / "more.yaml").write_text(text)
        return run("validate", "--ratelimit-config", folder, **options)

    done = validate("domain: e\ndescriptors:\n- key: a\n  rate_limit: {unit: day, shadow_mode: true}\n")
    assert (done.returncode, done.stdout) == (0, f"{folder}: ok: 2 files, 2 domains, 9 rules\n")
    assert "more.yaml:4:27: warning: `shadow_mode` has no effect in a `rate_limit`" in done.stderr
    for descriptors, message in {
        "{key: a, rate_limt: {}}": 'did you mean "rate_limit"',
        "{key: a, rate_limit: {unit: minutes}}": 'did you mean "minute"',
        "{key: a, rate_limit: {requests_per_unit: 1}}": "needs a `unit`",
        "{key: a, rate_limit: {unit: day, unlimited: true}}": "has no `unit`",
        "{key: a, rate_limit: {unit: day, requests_per_unit: 4294967296}}": "from 0 to 4294967295",
        "{key: a, rate_limit: {unit: day, name: n, replaces: [{name: n}]}}": "another rule",
        "{key: a, value: b, share_threshold: true}": "with a * in it",
        "{key: a}, {key: a, value: ''}": "same key",
        "{value: a}": "needs a `key`",
    }.items():
        done = validate(f"domain: e\ndescriptors: [{descriptors}]")
        assert (done.returncode, message in done.stderr, "more.yaml:2:" in done.stderr) == (1, True, True), (
            done.stderr
        )
    twin = "domain: d\ndescriptors: [{key: new}]"
    assert "MERGE_DOMAIN_CONFIG" in validate(twin).stderr
    assert validate(twin, environment={"MERGE_DOMAIN_CONFIG": "true"}).returncode == 0
    assert "true or false" in validate(twin, environment={"SHADOW_MODE": "sure"}).stderr
    assert "cannot read the folder" in run("validate", "--ratelimit-config", folder / "none").stderr


def test_a_config_map_reloads_whole_and_keeps_its_counters(start, folder):
    def publish(version, text):
        (folder / version).mkdir()
        (folder / version / "rules.yaml").write_text(text)
        (folder / "..new").symlink_to(version)
        (folder / "..new").rename(folder / "..data")

    def limit():
        return ask(server, ("user=a", {"hitsAddend": 0}))["statuses"][0]["currentLimit"]["requestsPerUnit"]

    (folder / "rules.yaml").unlink()
    publish("..1", RULES)
    (folder / "rules.yaml").symlink_to("..data/rules.yaml")
    server = start()
    ask(server, "user=a")
    publish("..2", RULES.replace("unit: 2, name", "unit: 0x10, name"))
    eventually(lambda: limit() == 16)
    assert left(ask(server, "user=a")) == [14]
    publish("..3", "domain: [")
    assert "rules.yaml:" in eventually(lambda: server.admin("GetStatus").get("reloadError"))
    assert limit() == 16
    publish("..4", RULES)
    eventually(lambda: limit() == 2)
    with (folder / "half.yaml").open("w") as file:
        print("domain: e\ndescriptors:", file=file, flush=True)
        assert "still being written" in eventually(lambda: server.admin("GetStatus").get("reloadError"))
        print("- {key: k, rate_limit: {unit: day}}", file=file)
    eventually(lambda: ask(server, "k=1", domain="e")["overallCode"] == "OVER_LIMIT")
    server.kill()
    assert ask(server.start(), "user=a")["overallCode"] == "OVER_LIMIT"


def test_trust_opens_only_those_domains_and_only_to_the_peer_itself(start, folder, prepare):
    server = start("--trust", "127.0.0.1, 10.0.0.0/8", policy="limits: {api: 1/day}", token="secret")
    token = {"Authorization": "Bearer secret"}
    assert ask(server, "user=a")["overallCode"] == "OK"
    with pytest.raises(grpc.RpcError, match="needs a token"):
        ask(server, "holder=a", domain="other")
    assert post(server, asking("holder=a", domain="other")).status == 401
    assert [post(server, asking("holder=a", domain="other"), headers=token).status for _ in range(2)] == [
        200,
        429,
    ]
    forged = {"X-Forwarded-For": "10.0.0.1", "X-Real-IP": "127.0.0.1"}
    assert post(server, asking("user=b"), source="127.0.0.2", headers=forged).status == 401
    assert post(server, asking("user=b"), source="127.0.0.2", headers=token).status == 200
    assert server.post("Consume", {"holder": "a"}, {"Authorization": ""}).status == 401
    assert request(server.http, "GET", "/v1/auth").status == 401

    (folder / "rules.yaml").unlink()  # the domain moves into the policy
    eventually(lambda: post(server, asking("user=c")).status == 401)
    assert "needs that" in prepare("limits: {api: 1/day}", "--trust", "::1").refuse_to_start()


@pytest.mark.one_store
def test_nobody_is_trusted_by_default(start):
    assert post(start(token="secret"), asking("user=a")).status == 401


def test_top_and_metrics_name_what_is_throttled_but_no_secret(start):
    server = start()
    for descriptor in ["user=a"] * 5 + ["api_key=sk_live_123456789"] * 2 + ["remote_address=192.0.2.7"] * 2:
        ask(server, descriptor)
    ask(server, ("tenant=t path=/a?token=sk_live_1", {"hitsAddend": 4}))
    ask(server, ("tenant=t path=https://shop.example/b?token=sk_live_1", {"hitsAddend": 4}))
    top = server.cli("top").stdout
    for name in (
        "d: user=a",
        f"d: api_key={key_hash('sk_live_123456789')[:19]}",
        "d: tenant=t path=/a?...",
        "d: tenant=t path=https://shop.example/b?...",
        "d.user",
    ):
        assert name in top
    assert "sk_live" not in top
    assert "d: remote_address=192.0.2.7" in server.cli("activity", "--ip", "192.0.2.7").stdout
    assert server.metrics()['limit_decisions_total{limit="d.user",plan="",outcome="refused"}'] == 3


def test_a_flood_of_values_changes_no_answer_for_others(start):
    server = start("--max-memory", "1MiB", build=RELEASE)
    with server.channel() as channel:
        for first in range(0, 40_000, 500):
            ask_over(channel, asking(*(f"tenant=greedy path={first + each}" for each in range(500))))
    assert "d: tenant=greedy" in server.alarms()
    assert left(ask(server, *(f"tenant=t{each} path=1" for each in range(50)), "user=new")) == [2] * 50 + [1]


@pytest.mark.one_store
@pytest.mark.parametrize("kind", [Valkey, Cluster])
def test_racing_replicas_pass_exactly_the_limit(serve, stack, tmp_path, folder, kind):
    fleet = start_fleet(
        serve, kind(stack, tmp_path).start(), False, "--ratelimit-config", folder, build=RELEASE
    )
    channels = [stack.enter_context(each.channel()) for each in fleet]
    body = asking(("any=1", {"limit": {"requestsPerUnit": 100, "unit": "YEAR"}}))
    with ThreadPoolExecutor(18) as pool:
        codes = Counter(pool.map(lambda index: ask_over(channels[index % 3], body).overall_code, range(300)))
    assert codes == {rls_pb2.RateLimitResponse.OK: 100, rls_pb2.RateLimitResponse.OVER_LIMIT: 200}


ISTIO_GATEWAY = """
static_resources:
  listeners:
    - address: {socket_address: {address: 127.0.0.1, port_value: PORT}}
      filter_chains:
        - filters:
            - name: http
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: gateway
                route_config:
                  virtual_hosts:
                    - name: all
                      domains: ["*"]
                      routes: [{match: {prefix: /}, route: {cluster: back_end, prefix_rewrite: "/readyz?"}}]
                      rate_limits: [{actions: [{request_headers: {header_name: ":path", descriptor_key: PATH}}]}]
                http_filters:
                  - name: envoy.filters.http.ratelimit
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: shop
                      failure_mode_deny: true
                      timeout: 10s
                      rate_limit_service: {grpc_service: {envoy_grpc: {cluster_name: limits}}, transport_api_version: V3}
                  - name: envoy.filters.http.router
                    typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}
  clusters:
    - name: limits
      type: STRICT_DNS
      http2_protocol_options: {}
      load_assignment:
        cluster_name: limits
        endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: GRPC}}}}]}]
    - name: back_end
      load_assignment:
        cluster_name: back_end
        endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: BACK}}}}]}]
"""


def test_envoy_with_a_filter_like_that_of_istios_guide_needs_no_change(start, folder, spawn, tmp_path):
    (folder / "rules.yaml").write_text("""
domain: shop
descriptors:
  - {key: PATH, value: /cart, rate_limit: {unit: year, requests_per_unit: 1}}
  - {key: PATH, rate_limit: {unit: year, requests_per_unit: 3}}
""")
    server, port = start("--trust", "127.0.0.0/8", token="secret"), free_port()
    config = (
        ISTIO_GATEWAY.replace("PORT", str(port))
        .replace("GRPC", str(server.grpc))
        .replace("BACK", str(server.http))
    )
    spawn(port, *envoy_command(tmp_path, config, port))
    replies = [request(port, "GET", path) for path in ["/cart"] * 2 + ["/other"] * 4]
    assert [each.status for each in replies] == [200, 429, 200, 200, 200, 429]
    assert (replies[1].body, replies[1].headers["x-envoy-ratelimited"]) == (b"", "true")
    assert not [name for each in replies for name in each.headers if "ratelimit-" in name.lower()]
