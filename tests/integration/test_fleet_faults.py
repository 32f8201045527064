"""Replicas while Valkey, its nodes or they themselves are killed, paused, slow or full."""

import signal
import time
from collections import Counter

import pytest
from fleet import POLICY, await_calm, await_more, start_fleet, steady_load
from harness import ASAN, RELEASE, TSAN, eventually, need, pause, remaining, request
from valkey import Cluster, Relay, Valkey

pytestmark = pytest.mark.one_store

LARGE = 1_000_000
TWO_LIMITS = f"limits: {{api: {{rate: 1/day, burst: {LARGE}}}, all: {{rate: {LARGE}/month, per: global}}}}"


def passes(server, count, **call):
    return sum(server.consume(**call)["status"] == 200 for _ in range(count))


def spent(server, holders):
    return Counter({f"h{number}": LARGE - server.left(f"h{number}") for number in range(holders)})


def admitted(seen):
    return Counter(holder for holder, decision in seen if decision and decision.status == 200)


@pytest.mark.parametrize(
    "limit",
    ["{rate: 1/day, burst: 90}", "90/hour", "{rate: 90/month, timezone: America/New_York}"],
    ids=["bucket", "sliding", "fixed"],
)
@pytest.mark.parametrize("fault", ["paused", "killed"])
def test_without_valkey_each_gets_its_share_and_that_is_charged_afterwards(
    serve, stack, tmp_path, limit, fault
):
    valkey = Valkey(stack, tmp_path, "--appendonly", "yes", "--appendfsync", "always").start()
    fleet = start_fleet(serve, valkey, f"limits: {{api: {limit}}}")
    assert passes(fleet[0], 30, holder="a") == 30
    assert [server.left("a") for server in fleet] == [60] * 3

    def without_valkey():
        assert [passes(server, 25, holder="a") for server in fleet] == [20] * 3
        assert [passes(server, 4, holder="b") for server in fleet] == [4] * 3
        assert fleet[0].call("Refund", holder="b")["degraded"]
        assert fleet[1].metrics()["degraded_decisions_total"] == 29
        assert "degraded" in fleet[1].alarms()

    if fault == "paused":
        with valkey.paused():
            without_valkey()
    else:
        valkey.kill()
        without_valkey()
        valkey.start()
    await_calm(fleet)
    assert [(server.left("a"), server.left("b")) for server in fleet] == [(0, 79)] * 3
    assert not fleet[0].consume(holder="b")["degraded"]


def test_a_replica_keeps_its_keys_its_share_and_its_backlog_across_a_crash_without_valkey(
    serve, stack, tmp_path
):
    valkey = Valkey(stack, tmp_path, "--appendonly", "yes", "--appendfsync", "always").start()
    policy = POLICY + "\nplans: {pro: {}}\ndefault_plan: pro\nsubscription: {required: true}"
    fleet = a, b, _ = start_fleet(serve, valkey, policy)
    for holder, status in ("alice", "active"), ("bob", "canceled"):
        a.admin("SetHolder", name=holder, subscription=status)
    paying, lapsed = (a.admin("CreateKey", holder=holder)["apiKey"] for holder in ("alice", "bob"))
    eventually(lambda: b.admin("GetStatus")["storedKeys"] == 2)
    valkey.kill()
    first = b.consume(api_key=paying, idempotency_key="once")
    assert passes(b, 9, api_key=paying) == 9
    time.sleep(1)  # by then, its disk has what it learnt from others
    b.kill()
    b.start()
    assert [b.consume(api_key=key)["status"] for key in (lapsed, "wrong")] == [403, 401]
    assert (b.consume(api_key=paying, idempotency_key="once"), passes(b, 25, api_key=paying)) == (first, 20)
    assert b.try_admin("SetHolder", name="carol").json["code"] == "unavailable"
    assert b.try_admin("Reset", caller={"holder": "alice"}).json["code"] == "unavailable"
    assert "estimates" in b.cli("usage", "alice").stdout

    valkey.start()
    await_calm(fleet)
    assert a.consume(api_key=paying, idempotency_key="once") == first
    assert a.left("alice") == 60


def test_it_can_refuse_instead(serve, stack, tmp_path):
    valkey = Valkey(stack, tmp_path).start()
    policy = (
        "limits: {api: {rate: 90/hour, except: [/free]}, trial: {rate: 90/hour, shadow: true}}\npublic: [/**]"
    )
    fleet = (server,) = start_fleet(serve, valkey, policy, "--valkey-fallback", "refuse", count=1)
    key = server.admin("CreateKey", holder="a")["apiKey"]
    with valkey.paused():
        decision = server.consume(holder="a")
        assert (decision["outcome"], decision["status"], decision["degraded"]) == ("UNAVAILABLE", 503, True)
        assert (
            request(server.http, "GET", "/v1/auth", headers={"X-API-Key": key}).json["code"] == "unavailable"
        )
        assert [
            server.consume(holder="b", path="/free")["status"],
            server.call("Charge", holder="a")["status"],
        ] == [200, 200]
    await_calm(fleet)
    assert server.left("a") == 89


def test_a_valkey_that_returns_empty_gets_the_newest_directory_and_the_known_budgets_back(
    serve, stack, tmp_path
):
    valkey = Valkey(stack, tmp_path).start()
    stale, fresh = start_fleet(serve, valkey, POLICY, count=2)
    revoked, removed, kept = (fresh.admin("CreateKey", holder=holder, id="k")["apiKey"] for holder in "abc")
    eventually(lambda: stale.admin("GetStatus")["storedKeys"] == 3)
    stale.stop()
    fresh.admin("RevokeKey", holder="a", id="k")
    fresh.admin("DeleteHolder", name="b")
    assert passes(fresh, 10, api_key=kept) == 10

    pause(fresh.process)
    valkey.kill()
    valkey.start()
    stale.start()
    fresh.process.send_signal(signal.SIGCONT)
    eventually(lambda: [stale.consume(api_key=key)["status"] for key in (revoked, removed)] == [401, 401])
    await_calm([fresh])
    assert remaining(fresh.consume(api_key=kept)) == {"api": 79}
    late = serve(POLICY, "--valkey", valkey.url)
    assert [late.consume(api_key=key)["status"] for key in (revoked, removed, kept)] == [401, 401, 200]
    assert stale.left("c") == 78
    assert ("came back empty" in stale.log + fresh.log, "came back empty" in late.log) == (True, False)


def test_a_new_replica_that_finds_it_empty_first_wipes_nothing(serve, stack, tmp_path):
    valkey = Valkey(stack, tmp_path).start()
    running, stopped = start_fleet(serve, valkey, POLICY, count=2)
    key = running.admin("CreateKey", holder="a")["apiKey"]
    eventually(lambda: stopped.admin("GetStatus")["storedKeys"])
    stopped.stop()
    pause(running.process)
    valkey("FLUSHALL")
    new = serve(POLICY, "--valkey", valkey.url)
    running.process.send_signal(signal.SIGCONT)
    eventually(lambda: "another identity" in new.log)  # what it admits before that is not counted
    await_calm([running, new])
    eventually(lambda: new.consume(api_key=key)["status"] == 200)
    await_calm([running, new])
    for server in running, stopped.start():  # each waits a while for peers before it trusts Valkey
        eventually(lambda server=server: not server.call("Check", holder="a")["degraded"])
        assert server.left("a") == 89


def test_a_machine_that_stands_still_with_valkey_on_it_degrades_no_call(serve, stack, tmp_path):
    valkey = Valkey(stack, tmp_path).start()
    fleet = start_fleet(serve, valkey, POLICY, count=2, build=RELEASE)
    with steady_load(fleet, 50) as seen:
        await_more(seen)
        with valkey.paused():
            time.sleep(0.05)
            with fleet[0].paused(), fleet[1].paused():
                time.sleep(1.5)
            time.sleep(0.15)
        await_more(seen)
    assert [server.metrics()["degraded_decisions_total"] for server in fleet] == [0, 0]


def test_a_key_made_just_after_valkey_was_emptied_reaches_new_replicas(serve, stack, tmp_path):
    valkey = Valkey(stack, tmp_path).start()
    old = serve(POLICY, "--valkey", valkey.url, build=RELEASE)
    old.admin("SetHolder", name="a")
    valkey("FLUSHALL")
    key = old.admin("CreateKey", holder="a")["apiKey"]
    pause(old.process)  # so that the new replica's heartbeat comes first
    new = serve(POLICY, "--valkey", valkey.url)
    old.process.send_signal(signal.SIGCONT)
    eventually(lambda: new.consume(api_key=key)["status"] == 200)
    eventually(lambda: not old.alarms())


def test_a_lost_shard_degrades_only_its_own_callers_while_the_fleet_grows(serve, stack, tmp_path):
    cluster = Cluster(stack, tmp_path).start()
    for node in cluster.nodes:
        node("CONFIG", "SET", "cluster-require-full-coverage", "no", "cluster-node-timeout", 60000)
    fleet = start_fleet(serve, cluster, TWO_LIMITS + "\nanonymous: allow", count=1, build=RELEASE)
    fleet[0].consume()  # only the global limit counts it
    lost = next(  # a counter's field has 12 bytes, and a beacon's 8
        node
        for node in cluster.nodes[1:]
        if all(len(field) != 12 for key in node("KEYS", "*counters") for field in node("HKEYS", key))
    )
    with steady_load(fleet, 40) as seen, lost.paused():
        await_more(seen, 200, degraded=True)
        fleet.append(serve(TWO_LIMITS, "--valkey", cluster.url, build=RELEASE))
        eventually(lambda: fleet[0].metrics()["replicas"] == 2)
        await_more(seen, 200, degraded=True)
        await_more(seen, 200, degraded=False)
    await_calm(fleet)
    assert spent(fleet[0], 40) == admitted(seen)


def test_a_commit_whose_reply_is_lost_is_charged_once(serve, stack, tmp_path):
    valkey = Valkey(stack, tmp_path).start()
    relay = Relay(stack, valkey.port)
    fleet = (server,) = start_fleet(serve, relay, POLICY, count=1)
    for count in range(1, 6):
        relay.replies_to_lose = 1
        assert server.consume(holder="a")["status"] == 200
        assert relay.replies_to_lose == 0
        await_calm(fleet) if count == 5 else eventually(lambda: not server.metrics()["unsettled_counters"])
    assert server.left("a") == 85


def test_a_commit_that_lands_after_its_call_was_degraded_is_charged_once(serve, stack, tmp_path):
    relay = Relay(stack, Valkey(stack, tmp_path).start().port)
    fleet = start_fleet(serve, relay, POLICY, "--valkey-timeout", 50, count=2)
    relay.delay_seconds = 0.12
    with steady_load(fleet, 40) as seen:
        await_more(seen, 1500, degraded=True)
    relay.delay_seconds = 0
    await_calm(fleet)
    assert Counter({holder: 90 - fleet[0].left(holder) for holder, _ in seen}) == admitted(seen)


@pytest.mark.parametrize(
    ("trouble", "cure", "words"),
    [
        (("CONFIG", "SET", "maxmemory", 1), ("CONFIG", "SET", "maxmemory", 0), "OOM"),
        (
            ("CONFIG", "SET", "min-replicas-to-write", 1),
            ("CONFIG", "SET", "min-replicas-to-write", 0),
            "NOREPLICAS",
        ),
    ],
)
def test_a_valkey_that_takes_no_writes_counts_as_away(serve, stack, tmp_path, trouble, cure, words):
    valkey = Valkey(stack, tmp_path).start()
    fleet = (server,) = start_fleet(serve, valkey, POLICY, count=1)
    valkey(*trouble)
    assert [server.consume(holder="a")["degraded"] for _ in range(5)] == [True] * 5
    eventually(lambda: words in server.alarms())
    valkey(*cure)
    await_calm(fleet)
    valkey("SCRIPT", "FLUSH")
    assert (remaining(server.consume(holder="a")), server.consume(holder="a")["degraded"]) == (
        {"api": 84},
        False,
    )


@pytest.mark.parametrize("build", [ASAN, TSAN])
def test_killing_and_pausing_each_part_under_load_loses_no_charge(serve, stack, tmp_path, build):
    valkey = Valkey(stack, tmp_path, "--appendonly", "yes").start()
    fleet = start_fleet(serve, valkey, TWO_LIMITS, build=build)
    with steady_load(fleet, 20) as seen:
        await_more(seen, degraded=False)
        with valkey.paused():
            await_more(seen, degraded=True)
        await_more(seen, degraded=False)
        valkey.kill()
        await_more(seen, degraded=True)
        valkey.start()
        await_more(seen, degraded=False)
        pause(fleet[0].process)
        await_more(seen, degraded=False)
        fleet[0].process.send_signal(signal.SIGCONT)
        fleet[1].kill()
        await_more(seen, degraded=False)
        fleet[1].start()
        fleet[2].stop()
        fleet[2].start()
    await_calm(fleet)
    charged = spent(fleet[0], 20)
    # Only calls that were in flight in a replica that ended may be charged without being admitted.
    assert admitted(seen) <= charged
    assert charged.total() - admitted(seen).total() <= 4
    assert 0 <= LARGE - fleet[0].left("h0", "all") - admitted(seen).total() <= 4


@pytest.mark.parametrize("program", ["valkey-server", "redis-server"])
def test_resharding_under_load_is_exact(serve, stack, tmp_path, program):
    cluster = Cluster(stack, tmp_path, program=need(program)).start()
    fleet = start_fleet(serve, cluster, TWO_LIMITS)
    fleet[0].load("batch", 10, 1000)
    source, target = cluster.nodes[:2]
    slots = {source("CLUSTER", "KEYSLOT", key) for key in source("KEYS", "*")}
    with steady_load(fleet, 300) as seen:
        for number, slot in enumerate(slots):
            cluster.move_slot(slot, source, target)
            fleet[number % 3].admin("SetHolder", name=f"stored{number}")
            await_more(seen, 20)
    assert (source("DBSIZE"), any(not each or each.degraded for _, each in seen)) == (0, False)
    eventually(lambda: spent(fleet[0], 300) == admitted(seen))
    assert LARGE - fleet[0].left("h0", "all") == len(seen) + 1000
    eventually(lambda: fleet[0].admin("GetStatus")["storedHolders"] == len(slots))


@pytest.mark.parametrize("program", ["valkey-server", "redis-server"])
def test_a_cluster_fails_over_under_load(serve, stack, tmp_path, program):
    cluster = Cluster(stack, tmp_path, copies=1, program=need(program)).start()
    fleet = start_fleet(serve, cluster, TWO_LIMITS.split(", all")[0] + "}", build=RELEASE)
    key = fleet[0].admin("CreateKey", holder="alice")["apiKey"]

    def await_failover():
        await_more(seen, 10, degraded=True)
        eventually(lambda: all(each and not each.degraded for _, each in seen[-600:]))

    with steady_load(fleet, 100) as seen:
        await_more(seen)
        cluster.nodes[0].kill()  # the one that the replicas were told of, which also has the directory
        await_failover()
        fleet[2].stop()
        fleet[2].start()
        with cluster.nodes[1].paused():
            await_failover()
        await_more(seen)
    await_calm(fleet)
    fleet[1].admin("SetHolder", name="alice", disabled=True)
    eventually(lambda: fleet[2].consume(api_key=key)["status"] == 403)
    # A failover forgets what the primary had not yet passed on: at most the calls of its last moment.
    assert abs(spent(fleet[0], 100).total() - admitted(seen).total()) <= 24
