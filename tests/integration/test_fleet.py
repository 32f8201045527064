"""Replicas that share their budgets, directory and activity, while all goes well."""

import itertools
import re
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from fleet import POLICY, race, start_fleet
from harness import ASAN, RELEASE, ROOT, TSAN, eventually, free_port, key_hash, need, remaining, run, stub
from test_reliability import Clock
from valkey import Cluster, Valkey

pytestmark = pytest.mark.one_store


@pytest.mark.parametrize(
    ("kind", "program", "build"),
    [
        (Valkey, "valkey-server", TSAN),
        (Valkey, "redis-server", ASAN),
        (Cluster, "valkey-server", ASAN),
        (Cluster, "redis-server", RELEASE),
    ],
)
def test_racing_replicas_get_exactly_the_limit_and_all_or_nothing(
    serve, stack, tmp_path, kind, program, build
):
    policy = """
limits:
  api: {rate: 1/day, burst: 200}
  log: 300/hour
  team: {rate: 500/month, per: org}
  all: {rate: 5000/hour, per: global}
"""
    valkey = kind(stack, tmp_path, program=need(program)).start()
    fleet = start_fleet(serve, valkey, policy, build=build)
    calls = [{"holder": f"h{number % 4}", "org": "acme"} for number in range(1200)]
    calls += [{"holder": "alone"}] * 400
    passed = Counter(decision.holder for decision in race(fleet, calls) if decision.status == 200)
    assert (passed.pop("alone"), passed.total()) == (200, 500)
    for holder, count in passed.items():
        left = remaining(fleet[0].call("Check", holder=holder, org="acme"))
        assert left == {"api": 200 - count, "log": 300 - count, "team": 0, "all": 5000 - 700}
    assert [server.metrics()["degraded_decisions_total"] for server in fleet] == [0, 0, 0]


@pytest.mark.parametrize("kind", [Valkey, Cluster])
def test_an_idempotency_key_holds_and_a_new_org_brings_no_fresh_budget(serve, stack, tmp_path, kind):
    fleet = start_fleet(serve, kind(stack, tmp_path).start(), POLICY)
    calls = [{"holder": "a", "org": "old", "idempotency_key": f"k{number // 6}"} for number in range(120)]
    decisions = race(fleet, calls)
    assert all(decisions[index] == decisions[index // 6 * 6] for index in range(120))
    assert [server.left("a", org="new") for server in fleet] == [70] * 3


def test_a_replica_with_a_wrong_clock_goes_by_valkeys(serve, stack, tmp_path):
    valkey, policy = (
        Valkey(stack, tmp_path).start(),
        "limits: {api: {rate: 5/hour, burst: 5}, day: {rate: 5/week, algorithm: fixed_window}}",
    )
    clock = Clock(tmp_path)
    clock.shift(400 * 86400)
    right, wrong = (
        serve(policy, "--valkey", valkey.url, build=RELEASE, environment=each)
        for each in ({}, clock.environment)
    )
    assert [each.consume(holder="a")["status"] for each in (right, wrong) * 4] == [200] * 5 + [429] * 3
    assert abs(wrong.consume(holder="b")["decidedAtMs"] - right.consume(holder="b")["decidedAtMs"]) < 60_000


def test_a_batch_is_decided_in_order_though_its_counters_are_stale(serve, stack, tmp_path):
    policy = "limits: {api: 3/hour, all: {rate: 900/hour, per: global}}"
    first, second = start_fleet(serve, Cluster(stack, tmp_path).start(), policy, count=2)
    for server, passes in (first, 500), (second, 400):
        calls = [{"holder": f"h{number}"} for number in range(500)] * (1 if server is first else 2)
        decisions = server.call("ConsumeBatch", calls=calls)["decisions"]
        assert [each["status"] for each in decisions] == [200] * passes + [429] * (len(calls) - passes)


def test_admin_writes_reach_every_replica_and_the_next_to_join(serve, stack, tmp_path):
    valkey = Valkey(stack, tmp_path).start()
    a, b, c = start_fleet(serve, valkey, POLICY)
    key = a.admin("CreateKey", holder="alice", id="ci")["apiKey"]
    # A write is checked against the whole fleet's, however fresh they are.
    assert b.try_admin("CreateKey", holder="alice", id="ci").json["code"] == "already_exists"
    eventually(lambda: c.consume(api_key=key).get("holder") == "alice")
    kept = b.admin("CreateKey", holder="bob")["apiKey"]
    c.stop()
    a.admin("DeleteHolder", name="alice")
    b.admin("SetHolder", name="alice", disabled=False)
    late = serve(POLICY, "--valkey", valkey.url)
    for server in b, c.start(), late:
        assert [server.consume(api_key=each)["status"] for each in (key, kept)] == [401, 200]
    assert c.cli("export").stdout == late.cli("export").stdout


def test_an_idle_replica_with_default_flags_takes_admin_calls(serve, stack, tmp_path):
    (server,) = start_fleet(serve, Valkey(stack, tmp_path).start(), POLICY, count=1, build=RELEASE)
    for _ in range(2):
        time.sleep(1.2)
        assert server.admin("SetHolder", name="a")["account"]["name"] == "a"
        assert "notes" not in server.admin("Reset", caller={"holder": "a"})


def test_racing_writes_to_one_record_all_count(serve, stack, tmp_path):
    policy = "limits:\n" + "".join(f"  l{number}: 5/hour\n" for number in range(30))
    fleet = start_fleet(serve, Valkey(stack, tmp_path).start(), policy)
    with ThreadPoolExecutor(6) as pool:
        list(
            pool.map(
                lambda n: fleet[n % 3].admin("SetHolder", name="a", limits={f"l{n}": {"rate": "9/hour"}}),
                range(30),
            )
        )
    for server in fleet:
        eventually(lambda server=server: len(server.admin("GetHolder", name="a")["account"]["limits"]) == 30)


def test_the_directory_in_valkey_levels_off_and_a_replica_that_was_away_catches_up(serve, stack, tmp_path):
    valkey = Valkey(stack, tmp_path).start()
    a, b = start_fleet(serve, valkey, POLICY, count=2, build=RELEASE)
    key = a.admin("CreateKey", holder="gone")["apiKey"]
    eventually(lambda: b.consume(api_key=key)["status"] == 200)
    b.stop()
    a.admin("DeleteHolder", name="gone")
    for turn in range(60):
        a.admin(
            "Import", records=[{"holder": {"name": f"h{n}", "subscription": f"s{turn}"}} for n in range(1000)]
        )
    stream = valkey("KEYS", "*directory")[0]
    eventually(lambda: valkey("XLEN", stream) < 40)
    assert b.start().admin("GetHolder", name="h999")["account"]["subscription"] == "s59"
    assert b.consume(api_key=key)["status"] == 401


def test_usage_reset_activity_and_status_cover_the_fleet(serve, stack, tmp_path):
    valkey = Valkey(stack, tmp_path).start()
    fleet = a, b, c = start_fleet(serve, valkey, "limits: {api: 5/hour}")
    for number, server in zip(range(7), itertools.cycle([a, b])):
        server.consume(holder="alice", request_id=f"r{number}")

    def counted(server):
        rows = server.admin("GetActivity", holder="alice").get("rows", [])
        return sum(row["allowed"] for row in rows), sum(row["refused"] for row in rows)

    for server in fleet:
        eventually(lambda server=server: counted(server) == (5, 2))
    assert c.admin("GetActivity", request_id="r5")["rows"][0]["cause"] == "api"
    assert c.admin("GetUsage", caller={"holder": "alice"})["budgets"][0]["used"] == 5
    c.cli("reset", "alice")
    assert [a.left("alice"), b.left("alice")] == [5, 5]

    c.stop()
    late = serve("limits: {api: 5/hour}", "--valkey", valkey.url)
    eventually(lambda: counted(late) == (5, 2))
    assert counted(c.start()) == (5, 2)


def test_a_rolling_policy_change_shows_in_status_and_refills_nothing(serve, stack, tmp_path):
    policy = "limits: {api: {rate: 1/day, burst: %d}, log: %d/hour}"
    fleet = start_fleet(serve, Valkey(stack, tmp_path).start(), policy % (10, 10))
    passed = 0
    for done, server in enumerate([None, *fleet]):
        if server:
            assert server.reload(policy % (20, 20)) is None
        version = fleet[0].admin("GetStatus")["policyVersion"]

        def with_version(version=version):
            return sum(each["policyVersion"] == version for each in fleet[2].admin("GetStatus")["replicas"])

        eventually(lambda done=done: with_version() == (done or 3))
        passed += sum(each.consume(holder="a")["status"] == 200 for each in fleet * 15)
    assert passed == 20
    eventually(lambda: fleet[1].cli("status").stdout.count(version) == 4)


def test_calls_that_wait_for_valkey_keep_their_policy_and_account(serve, stack, tmp_path):
    valkey = Valkey(stack, tmp_path).start()
    (server,) = start_fleet(serve, valkey, POLICY, "--valkey-timeout", 20000, count=1)
    key = server.admin("CreateKey", holder="b")["apiKey"]
    with server.channel() as channel, ThreadPoolExecutor() as pool:
        stub(channel, "Check")(holder="a")
        with valkey.paused():
            calls = [
                pool.submit(server.consume, holder="a"),
                pool.submit(stub(channel, "Consume"), api_key=key),
            ]
            time.sleep(0.2)
            for name in "second", "third":
                assert server.reload(POLICY.replace("api", name)) is None
            assert not any(each.done() for each in calls)
        assert (calls[0].result()["limits"][0]["name"], calls[1].result().limits[0].name) == ("api", "api")


def test_a_flood_of_strangers_takes_only_its_share_of_valkey(serve, stack, tmp_path):
    valkey = Valkey(stack, tmp_path).start()
    policy = "limits: {api: 5/hour, strangers: {rate: 5/hour, per: ip, callers: invalid_key}}"
    (server,) = start_fleet(serve, valkey, policy, "--max-memory", "1MiB", count=1, build=RELEASE)
    server.consume(holder="a")
    server.load("strangers", 500, 50_000)
    assert (valkey.value_count() < 2000, server.left("a"), "strangers" in server.alarms()) == (True, 4, True)


def test_expired_counters_leave_valkey_and_live_ones_stay(serve, stack, tmp_path):
    valkey = Valkey(stack, tmp_path).start()
    policy = "limits: {api: 5/second, slow: {rate: 5/hour, when: {attributes.slow: '*'}}}"
    (server,) = start_fleet(serve, valkey, policy, count=1, build=RELEASE)
    server.consume(holder="a", attributes={"slow": "yes"})
    server.load("batch", 500, 50_000)
    assert valkey.value_count() > 50_000
    eventually(lambda: valkey.value_count() < 500)
    other = serve(policy, "--valkey", valkey.url)
    assert other.left("a", "slow", attributes={"slow": "yes"}) == 4


def test_a_login_and_tls_are_checked_and_never_logged(prepare, serve, stack, tmp_path, certificates):
    port, password = free_port(), "p@ss/w#rd"
    tls = [
        "--tls-port",
        port,
        "--tls-cert-file",
        certificates / "server.pem",
        "--tls-key-file",
        certificates / "server.key",
    ]
    valkey = Valkey(stack, tmp_path, *tls, "--tls-ca-cert-file", certificates / "ca.pem").start()
    documented = re.search("^ACL SETUSER .*", (ROOT / "docs/replicas.md").read_text(), re.M)[0]
    valkey(*(word.replace("PASSWORD", password) for word in documented.split()))
    valkey("ACL", "SETUSER", "default", "off")
    (tmp_path / "login").write_bytes(f"\ufeffration\r\n{password}\r\n".encode())
    own = [
        "--valkey-cert",
        certificates / "client.pem",
        "--valkey-key",
        certificates / "client.key",
    ]
    trusting = ["--valkey-ca", certificates / "ca.pem", *own]
    a = serve(
        POLICY, "--valkey", f"rediss://localhost:{port}", "--valkey-login-file", tmp_path / "login", *trusting
    )
    b = serve(POLICY, "--valkey", f"rediss://ration:p%40ss%2Fw%23rd@127.0.0.1:{port}", *trusting)
    a.admin("RegisterKey", holder="a", hash=key_hash("k"))
    assert (remaining(a.consume(api_key="k")), b.left("a"), a.alarms()) == ({"api": 89}, 89, "")

    refusal = prepare(
        POLICY, "--valkey", f"rediss://ration:hunter2@localhost:{port}", *trusting
    ).refuse_to_start()
    assert ("WRONGPASS" in refusal, "hunter2" in refusal, "ss/w" in a.log + b.log) == (True, False, False)
    b.stop()
    a.stop()
    (tmp_path / "login").write_text("ration\nwrong")
    assert "cannot log in" in a.refuse_to_start()
    (tmp_path / "login").write_text(f"# for ration\n{password}")
    assert "no comments" in a.refuse_to_start()
    (tmp_path / "login").write_text(f"ration\n{password}")
    b.flags[b.flags.index(certificates / "ca.pem")] = certificates / "other-ca.pem"
    assert ("certificate" in b.start().alarms(), b.consume(holder="a")["degraded"]) == (True, True)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--valkey", "localhost:6379"], "redis://"),
        (["--valkey", "http://localhost"], "redis://"),
        (["--valkey", "redis://u:hun/ter2@localhost"], "percent-encode"),
        (["--valkey", "redis://localhost/first"], "number"),
        (["--valkey", "redis://localhost", "--valkey-ca", "ca.pem"], "rediss://"),
        (["--valkey", "redis://localhost", "--valkey-fallback", "open"], "share or refuse"),
        (["--valkey-login-file", "login"], "--valkey URL"),
    ],
)
def test_a_wrong_flag_is_named_without_its_password(prepare, flags, words):
    refusal = prepare(POLICY, *flags).refuse_to_start()
    assert (words in refusal, "ter2" in refusal) == (True, False)


@pytest.mark.parametrize("kind", [Valkey, Cluster])
def test_migrate_moves_a_single_servers_budgets_and_accounts(serve, stack, tmp_path, kind):
    policy = "limits: {api: {rate: 1/day, burst: 9}, log: 7/hour, month: 8/month}"
    valkey, single = kind(stack, tmp_path).start(), serve(policy, build=RELEASE)
    key = single.admin("CreateKey", holder="alice")["apiKey"]
    single.load("batch", 50, 5000)
    first, _, _ = (single.consume(api_key=key, idempotency_key=str(number)) for number in range(3))
    words = ["migrate", "--data", single.data, "--valkey", valkey.url]
    assert "in use" in run(*words).stderr
    activity = single.admin("GetActivity")
    single.kill()
    single.flags = ["--valkey", valkey.url]
    assert "ration migrate" in single.refuse_to_start()

    if kind is Valkey:
        valkey("ACL", "SETUSER", "default", "-hmget")
        assert "did not take all counters" in run(*words).stderr
        valkey("ACL", "SETUSER", "default", "+hmget")
        assert "empty one" in run(*words).stderr
        valkey("FLUSHALL")
    assert "Moved 15006 counters and 2 stored records" in run(*words).stdout
    for server in serve(policy, *single.flags), single.start():
        assert remaining(server.call("Check", api_key=key)) == {"api": 6, "log": 4, "month": 5}
        assert remaining(server.call("Check", holder="user-00004999")) == {"api": 8, "log": 6, "month": 7}
        assert server.consume(api_key=key, idempotency_key="0") == first
    assert single.admin("GetActivity") == activity
    single.stop()
    single.flags = []
    assert "--valkey" in single.refuse_to_start()


def test_a_folder_is_not_merged_into_another_fleet(serve, stack, tmp_path):
    here, there = (Valkey(stack, tmp_path).start() for _ in range(2))
    ours, theirs = (serve(POLICY, "--valkey", each.url, build=RELEASE) for each in (here, there))
    single = serve(POLICY)
    for server in ours, theirs, single:
        server.admin("CreateKey", holder=f"of-{server.http}")
    ours.stop()
    ours.flags[1] = there.url
    assert "another fleet" in ours.refuse_to_start()
    with there.paused():
        ours.start()
    eventually(lambda: "another fleet" in ours.alarms())
    values = there.value_count()
    assert [ours.consume(holder=f"h{number}")["degraded"] for number in range(20)] == [True] * 20
    assert there.value_count() == values
    single.stop()
    assert "empty one" in run("migrate", "--data", single.data, "--valkey", there.url).stderr
    assert [each.admin("GetStatus")["storedKeys"] for each in (theirs, single.start())] == [1, 1]
