""" "Why was I throttled at 14:03?" and "Is it healthy?" """

import json
import re
import shutil
import subprocess
from collections import Counter

import pytest
from harness import RELEASE, eventually, need, request
from test_reliability import Clock

POLICY = """
limits:
  api: {rate: 3/hour}
  each_key: {rate: 50/hour, per: key}
  team: {rate: 1/hour, burst: 90, per: org}
  runs: {rate: 9/hour, per: [holder, route], routes: [POST /runs, POST /jobs]}
  trial: {rate: 1/hour, shadow: true}
  strangers: {callers: invalid_key, per: ip, rate: 1/hour}
plans: {'p"ro': {limits: {each_key: 70/hour}}}
holders: {blocked: {disabled: true}}
"""
ALICE = {"holder": "alice", "plan": 'p"ro', "org": "acme"}


def make_traffic(server):
    for number in range(5):
        server.consume(**ALICE, key_id=f"k{number % 2}", request_id=f"request-{number}")
        server.consume(api_key="bad", ip=f"2001:db8::{number}")
    server.consume(holder="blocked")
    server.call("Check", **ALICE)


def counts(server, *words):
    sums = Counter()
    for row in json.loads(server.cli("activity", "--json", *words).stdout).get("rows", []):
        sums["others" if row["others"] else row.get("keyId"), row.get("cause")] += (
            row["allowed"] + row["refused"]
        )
    return sums


def test_activity_tells_who_was_refused_by_what_and_survives_a_restart(serve):
    server = serve(POLICY)
    make_traffic(server)
    server.stop()
    server.start().consume(**ALICE, key_id="k1")
    assert counts(server, "alice") == {("k0", None): 2, ("k1", None): 1, ("k0", "api"): 1, ("k1", "api"): 2}
    assert counts(server, "alice", "--key-id", "k0", "--since", "7d") == {("k0", None): 2, ("k0", "api"): 1}
    assert counts(server, "--ip", "2001:db8::ffff") == {(None, "unauthenticated"): 1, (None, "strangers"): 4}
    assert counts(server, "blocked") == {(None, "disabled"): 1}
    assert counts(server, "alice", "--until", "10m") == {}
    assert sum(counts(server).values()) == 12
    assert re.search(
        r"alice +k0 +0 +1 +api \(429\) +request-4", server.cli("activity", "--request-id", "request-4").stdout
    )
    server.cli("activity", "--request-id", "request-0", code=4)
    top = json.loads(server.cli("top", "--json").stdout)["callers"]
    assert [(row.get("holder") or row["ip"], row["refused"], row["allowed"]) for row in top] == [
        ("2001:db8::/64", 5, 0),
        ("alice", 3, 3),
        ("blocked", 1, 0),
    ]


@pytest.mark.one_store
def test_activity_is_found_by_the_time_on_the_clock_and_kept_for_seven_days(serve, tmp_path):
    clock = Clock(tmp_path)
    server = serve(POLICY, build=RELEASE, environment=clock.environment)
    make_traffic(server)
    for days, calls in (6, 5), (8, 0):
        clock.shift(days * 86400)
        server.consume(holder="later")
        assert sum(counts(server, "alice", "--at", "2027-01-10 12:12").values()) == calls


@pytest.mark.one_store
def test_past_a_hundred_thousand_callers_refusals_come_first_and_the_rest_is_summed(serve, tmp_path):
    server = serve("limits: {api: 3/hour}", build=RELEASE, environment=Clock(tmp_path).environment)
    server.load("batch", 1500, 150_000)
    assert [server.consume(holder="late")["status"] for _ in range(4)] == [200, 200, 200, 429]
    late = counts(server, "late")
    assert (late[None, "api"], 50_000 <= late["others", None] <= 50_010) == (1, True)
    assert sum(counts(server).values()) == 150_004
    assert "(others, summed)" in server.cli("top").stdout


@pytest.mark.one_store
def test_activity_keeps_to_its_disk_budget(serve, tmp_path):
    clock = Clock(tmp_path)
    server = serve(
        "limits: {api: 3/hour}", "--activity-disk", "2MiB", build=RELEASE, environment=clock.environment
    )
    for minute in range(20):
        clock.shift(60 * minute)
        server.load("batch", 50, 10**6, str(5000 * minute))
        server.admin("GetActivity")
    assert (server.data / "activity/data.mdb").stat().st_size < 5 << 20
    assert (counts(server, "user-00000000"), counts(server, "user-00099999")) == ({}, {(None, None): 1})


@pytest.mark.one_store
def test_when_activitys_disk_is_short_allowed_rows_go_before_refusals_and_status_says_so(serve, tmp_path):
    clock = Clock(tmp_path)
    server = serve(
        "limits: {api: 3/hour}", "--activity-disk", "2MiB", build=RELEASE, environment=clock.environment
    )
    assert [server.consume(holder="early")["status"] for _ in range(4)][-1] == 429
    for minute in range(20):
        clock.shift(60 * minute)
        server.load("batch", 50, 10**6, str(5000 * minute))
        server.admin("GetActivity")
    server.stop()
    assert counts(server.start(), "early") == {(None, "api"): 1}
    assert sum(counts(server).values()) == 100_004
    assert re.search(
        r"since 2027-01-10 12:10 UTC; who was allowed, since 2027-01-10 12:2\d", server.cli("status").stdout
    )


@pytest.mark.one_store
def test_a_hundred_thousand_holders_that_are_allowed_and_then_refused_all_keep_their_refusal(serve, tmp_path):
    server = serve("limits: {api: 1/hour}", build=RELEASE, environment=Clock(tmp_path).environment)
    server.load("batch", 1000, 100_000)
    server.load("batch", 1000, 100_000)
    assert counts(server, "user-00099999")[None, "api"] == 1
    assert counts(server, "user-00099999")["others", "api"] == 0


def budgets(server, *words):
    return {
        (each["limit"], each["counter"]): each["used"]
        for each in json.loads(server.cli(*words, "--json").stdout)["budgets"]
    }


def test_usage_shows_every_budget_and_reset_clears_only_the_callers_own(serve):
    server = serve(POLICY)
    server.consume(**ALICE, key_id="k0", method="POST", path="/runs")
    make_traffic(server)
    own = {
        ("api", "holder alice"): 3,
        ("each_key", "key k0"): 2,
        ("each_key", "key k1"): 1,
        ("runs", "holder alice, route POST /runs"): 1,
        ("runs", "holder alice, route POST /jobs"): 0,
        ("trial", "holder alice"): 1,
    }
    shared = {("team", "org acme"): 3}
    assert budgets(server, "usage", "alice") == own | shared
    assert re.search(r'each_key +key k0 +2 +68 .* 70/hour +plan p"ro', server.cli("usage", "alice").stdout)
    assert budgets(server, "reset", "alice") == own
    server.kill()
    assert budgets(server.start(), "usage", "--org", "acme") == shared
    assert server.left("alice") == 3
    assert budgets(server, "reset", "--ip", "2001:db8::9") == {("strangers", "ip 2001:db8::/64"): 1}
    assert server.consume(invalid_key=True, ip="2001:db8::1")["status"] == 401


def test_explain_check_and_consume_tell_the_verdict_in_words_and_exit_codes(serve):
    server = serve(POLICY)
    server.cli("holder", "set", "a", "--limit", "api=2/hour")
    assert server.cli("check", "a").stdout.startswith("ALLOWED (200)")
    server.cli("consume", "a", "--cost", "requests=2")
    assert "it would pass in" in server.cli("consume", "a", code=3).stdout
    text = server.cli("explain", "a", "--method", "GET", "--path", "/runs", code=3).stdout
    assert re.search(r"api +holder a +2 +0 .* 2/hour +holder a \(stored\) .* refuses", text)
    assert "runs: none of its routes matches" in text
    assert "the holder is disabled" in server.cli("explain", "blocked", code=3).stdout
    server.cli("check", "a", "--cost", "lots", code=2)
    server.stop()
    server.cli("status", code=5)


def test_a_callers_text_stays_text_on_a_terminal_and_in_logs(serve):
    server = serve(POLICY, "--log-format", "json")
    for _ in range(50):
        server.consume(holder="a\x1b[2J\nb", plan='x"\ny')
    assert "a\\x1B[2J\\x0Ab" in server.cli("top").stdout
    assert server.metrics()["unknown_plans_total"] == 50
    server.stop()
    assert 1 <= sum('x"\ny' in json.loads(line)["message"] for line in server.log.splitlines()) <= 10


def test_metrics_pass_promtool_and_name_no_caller(serve):
    server = serve(POLICY)
    make_traffic(server)
    server.call("Charge", holder="alice", cost={"tokns": 1})
    text = request(server.admin_port, "GET", "/metrics", headers=server.bearer("metrics.token")).body
    assert b"alice" not in text
    metrics = server.metrics()
    assert metrics['decisions_total{plan="p\\"ro",rpc="consume",outcome="rate_limited"}'] == 2
    assert metrics['limit_decisions_total{limit="trial",plan="p\\"ro",outcome="shadow_refused"}'] == 4
    assert metrics['request_duration_seconds_count{protocol="http"}'] == 13
    assert (metrics["unknown_cost_units_total"], metrics["unmatched_settlements_total"]) == (1, 1)
    subprocess.run([need("promtool"), "check", "metrics"], input=text, check=True)


@pytest.mark.one_store
def test_a_backup_made_while_serving_restores_budgets_accounts_and_activity(serve, prepare, tmp_path):
    server = serve(POLICY)
    key = server.admin("CreateKey", holder="a")["apiKey"]
    server.consume(api_key=key)
    eventually(lambda: counts(server, "a") and server.metrics()["journal_lag_bytes"] == 0)
    server.cli("backup", tmp_path / "backup")
    server.cli("backup", tmp_path / "backup", code=1)
    server.consume(api_key=key)

    restored = prepare(POLICY)
    shutil.copytree(tmp_path / "backup", restored.data)
    assert sum(counts(restored.start(), "a").values()) == 1
    assert restored.consume(api_key=key)["limits"][0]["remaining"] == 1


@pytest.mark.one_store
def test_metrics_name_a_renamed_limit_by_its_new_name(serve):
    server = serve("limits: {old: {rate: 5/hour}}")
    server.consume(holder="a")
    assert not server.reload("limits: {new: {rate: 5/hour, stored_as: old}}")
    server.consume(holder="a")
    counts = {name: count for name, count in server.metrics().items() if "limit=" in name and count}
    assert counts == {'limit_decisions_total{limit="new",plan="",outcome="allowed"}': 2}
