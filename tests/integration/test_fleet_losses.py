"""Replicas when Valkey forgets, is full or is set up wrongly, and when they have too much to do."""

import contextlib
import os
import random
import re
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from fleet import POLICY, await_calm, await_more, race, start_fleet, steady_load
from harness import LIMITER, RELEASE, eventually, free_port, key_hash, message_class, need, remaining
from test_billing import balance, grant, rows, spend, subscribe_anew, totals
from test_events import events, receiver  # noqa: F401
from test_reliability import with_faults
from valkey import Cluster, Relay, Valkey

pytestmark = pytest.mark.one_store

BILLING = """
limits:
  tokens: {rate: 1000000/month, per: org, unit: tokens, anchor: billing, record: true}
  wallet: {algorithm: prepaid, per: org, unit: tokens}
"""


def restart(valkey):
    valkey.kill()
    valkey.start()


def charge(server, tokens, org="pays", method="Charge"):
    await_calm([server])
    assert not spend(server, org, tokens, method).get("degraded")


def start_billing(serve, valkey, count=2):
    """Each replica has charged 10 of 1,000."""
    fleet = start_fleet(serve, valkey, BILLING, count=count)
    grant(fleet[0], 1000, "first")
    for each in fleet:
        charge(each, 10)
    return fleet


def await_reports(fleet):
    await_calm(fleet)
    for each in fleet:
        eventually(lambda each=each: each.try_admin("ListUsage").status == 200)


def await_books(fleet, used):
    await_reports(fleet)
    for each in fleet:
        eventually(lambda each=each: (totals(each)["pays"], 1000 - balance(each)) == (used, used))


def test_with_default_flags_a_distant_valkey_and_busy_cores_exactly_the_limit_passes(serve, stack, tmp_path):
    relay = Relay(stack, Valkey(stack, tmp_path).start().port)
    relay.delay_seconds = 0.003
    for _ in range(os.cpu_count()):
        hog = stack.enter_context(subprocess.Popen(["sh", "-c", "while :; do :; done"]))
        stack.callback(hog.kill)
    fleet = [serve("limits: {api: 600/hour}", "--valkey", relay.url, build=RELEASE) for _ in range(3)]
    answers = Counter((each.status, each.degraded) for each in race(fleet, [{"holder": "a"}] * 900))
    assert answers == {(200, False): 600, (429, False): 300}


def test_a_degraded_refusal_asks_for_seconds_and_the_spell_is_logged(serve, stack, tmp_path):
    valkey = Valkey(stack, tmp_path).start()
    fleet = server, _ = start_fleet(serve, valkey, "limits: {api: 4/month}", count=2)
    with valkey.paused():
        answers = [server.consume(holder="a") for _ in range(3)]
    assert [(each["status"], each["retryAfterMs"]) for each in answers] == [(200, 0), (200, 0), (429, 2000)]
    await_calm(fleet)
    eventually(lambda: "exact again, after 3 degraded" in server.log)


@pytest.mark.parametrize("kind", [Valkey, Cluster])
def test_budgets_that_a_snapshot_lacks_are_put_back_before_any_replica_decides(serve, stack, tmp_path, kind):
    valkey = kind(stack, tmp_path).start()
    nodes = getattr(valkey, "nodes", [valkey])
    policy = "limits: {api: 60/month, log: 70/hour}"
    fleet = spender, other = start_fleet(serve, valkey, policy, "--valkey-fallback", "refuse", count=2)
    spender.consume(holder="a")
    for node in nodes:
        node("SAVE")
    spender.load("batch", 20, 2000)
    assert sum(spender.consume(holder="a")["status"] == 200 for _ in range(60)) == 59
    for node in nodes:
        restart(node)
    first = eventually(lambda: (answer := other.consume(holder="a"))["status"] != 503 and answer)
    assert (first["status"], remaining(first)) == (429, {"api": 0, "log": 10})
    await_calm(fleet)
    assert (other.left("user-00001999"), "has lost writes" in spender.log) == (59, True)


@pytest.mark.parametrize(
    ("kind", "absence", "is_saved", "losses"),
    [
        (Valkey, "stopped", True, 1),
        (Valkey, "paused", True, 2),
        (Valkey, "stopped", False, 2),
        (Cluster, "stopped", True, 1),
    ],
)
def test_charges_that_only_an_absent_replica_has_are_added_once_to_what_others_charged_since(
    serve, stack, tmp_path, kind, absence, is_saved, losses
):
    valkey = kind(stack, tmp_path).start()
    nodes = getattr(valkey, "nodes", [valkey])
    fleet = late, other = start_billing(serve, valkey)
    for node in nodes * is_saved:
        node("SAVE")
    other.stop()  # or it would read the balance
    charge(late, 900)
    with contextlib.ExitStack() as pause:
        pause.enter_context(late.paused()) if absence == "paused" else late.stop()
        for loss in range(losses):
            for node in nodes:
                restart(node)
            if not loss:
                other.start()
            eventually(lambda: not spend(other, "idle", 1)["degraded"])
            charge(other, 1)
    if absence == "stopped":
        late.start()
    await_books(fleet, 920 + losses)
    assert "has added them again" in late.log
    late.stop()
    for node in nodes:
        restart(node)
    late.start()
    await_books(fleet, 920 + losses)


@pytest.mark.parametrize("seed", range(3))
def test_the_books_add_up_after_any_order_of_snapshots_losses_and_returns(serve, stack, tmp_path, seed):
    valkey, chance = Valkey(stack, tmp_path).start(), random.Random(seed)
    fleet, used = start_billing(serve, valkey, count=3), 30
    for each in fleet:
        each.stop()
    for _ in range(5):
        valkey.kill()
        if chance.random() < 0.3:
            (valkey.folder / "dump.rdb").unlink(missing_ok=True)
        valkey.start()
        for each in chance.sample(fleet, chance.randint(1, 2)):
            each.start()
            for _ in range(2):
                charge(each, amount := chance.randint(5, 40))
                charge(each, 3, method="Refund")
                used += amount - 3
                if chance.random() < 0.3:
                    valkey("SAVE")
            each.stop()
    await_books([each.start() for each in fleet], used)


@pytest.mark.parametrize(("losses", "restored"), [(7, 900), (10, 0)])
def test_after_many_losses_a_late_replica_adds_its_charges_or_says_that_it_cannot(
    serve, stack, tmp_path, losses, restored
):
    valkey = Valkey(stack, tmp_path).start()
    fleet = late, other = start_billing(serve, valkey)
    charge(late, 5)
    await_books(fleet, 25)
    other.stop()
    charge(late, 900)
    late.stop()
    for _ in range(losses):
        restart(valkey)
        charge(other.start(), 1)
        other.stop()
    await_books([other.start(), late.start()], 25 + losses + restored)
    assert ("stay uncounted" in late.log) == (not restored)


def test_a_late_replica_adds_its_charges_to_a_balance_that_is_under_load(serve, stack, tmp_path):
    valkey = Valkey(stack, tmp_path).start()
    fleet = late, other = start_billing(serve, valkey)
    other.stop()
    charge(late, 900)
    late.stop()
    restart(valkey)
    charge(other.start(), 1)
    with ThreadPoolExecutor(5) as pool:
        start = pool.submit(late.start)

        def spend_until_it_is_back(_):
            count = 0
            while not start.done():
                spend(other, "pays", 1, "Charge")
                count += 1
            return count

        count = sum(pool.map(spend_until_it_is_back, range(4)))
    await_books(fleet, 921 + count)


def test_a_total_is_reported_though_its_row_was_lost_and_its_first_replica_is_away(serve, stack, tmp_path):
    valkey = Valkey(stack, tmp_path).start()
    first, other = start_billing(serve, valkey)
    for each in first, other:
        spend(each, "flat", 10, "Charge")
    first.kill()
    restart(valkey)
    await_reports([other])
    eventually(lambda: other.try_admin("ListUsage").status == 200 and totals(other)["flat"] == 20)


@pytest.mark.parametrize("later_use", [0, 5])
def test_usage_that_is_put_back_after_a_new_anchor_ended_its_window_makes_a_supplementary_row(
    serve, stack, tmp_path, later_use
):
    valkey = Valkey(stack, tmp_path).start()
    late, other = start_billing(serve, valkey)
    charge(late, 900)
    late.stop()
    restart(valkey)
    eventually(lambda: "has lost writes" in other.log)
    await_reports([other])
    subscribe_anew(other, "pays")
    if later_use:
        charge(other, later_use)
    end_ms = eventually(lambda: (first := rows(other)[0])["ended"] and first["toMs"])
    time.sleep(0 if later_use else 8)  # until the ended total has left its cell

    def first_window():
        return [(row["used"], row["ended"]) for row in rows(other) if row["toMs"] == end_ms]

    for _ in range(2):
        late.start()
        eventually(lambda: first_window() == [(20, True), (900, True)])
        assert totals(late)["pays"] == 920 + later_use
        late.stop()
        restart(valkey)
        time.sleep(0.5)
        await_reports([other])


def test_a_charge_that_valkey_showed_another_replica_but_lost_with_its_reply_counts_once(
    serve, stack, tmp_path
):
    valkey = Valkey(stack, tmp_path).start()
    relay = Relay(stack, valkey.port)
    fleet = sender, witness = serve(BILLING, "--valkey", relay.url), serve(BILLING, "--valkey", valkey.url)
    grant(sender, 1000, "first")
    charge(sender, 10)
    await_books(fleet, 10)
    relay.rewrite = lambda reply: b"" if reply == b"*1\r\n$1\r\n+\r\n" else reply
    assert spend(sender, "pays", 100)["degraded"]
    with sender.paused():
        assert balance(witness) == 890
        assert witness.admin("GetUsage", caller={"org": "pays"}, limit="tokens")["budgets"][0]["used"] == 110
        restart(valkey)
        relay.rewrite = lambda reply: reply
    eventually(lambda: "has lost writes" in sender.log)
    await_reports(fleet)
    time.sleep(1)  # for what it gives back
    await_books(fleet, 110)


NOTIFYING = "limits: {api: {rate: 10/month, notify: [10%]}}"


def test_an_event_keeps_its_id_when_valkey_comes_back_empty(serve, stack, tmp_path, receiver):  # noqa: F811
    valkey = Valkey(stack, tmp_path).start()
    fleet = start_fleet(serve, valkey, NOTIFYING, *receiver.flags)
    with steady_load(fleet, 10**9) as seen:
        for _ in range(6):
            await_more(seen, 300, degraded=False)
            restart(valkey)
    await_reports(fleet)
    eventually(lambda: events(fleet[0]) == events(fleet[1]) == events(fleet[2]))
    eventually(lambda: not any(each.metrics()["webhook_backlog"] for each in fleet))
    assert {each["id"] for each in receiver.taken} == {each["id"] for each in events(fleet[0])}


def test_an_event_that_two_leaders_have_taken_ends_with_the_later_id_everywhere(serve, stack, tmp_path):
    valkey = Valkey(stack, tmp_path).start()
    first, second = start_fleet(serve, valkey, NOTIFYING, count=2)
    await_reports([first, second])
    with first.paused():  # so that the event waits in Valkey
        second.consume(holder="a")
        valkey("SAVE")
        second.kill()
    (early,) = eventually(lambda: events(first))
    first.kill()
    restart(valkey)
    second.start()
    (late,) = eventually(lambda: events(second))
    assert late["id"] > early["id"]
    first.start()
    eventually(lambda: events(first) == events(first, holder="a") == events(second) == [late])


def test_a_revocation_a_deletion_and_a_later_field_survive_a_stale_write(serve, stack, tmp_path):
    valkey = Valkey(stack, tmp_path).start()
    a, b = start_fleet(serve, valkey, POLICY + "\nplans: {free: {}, pro: {}}", count=2)
    for name in "revoked", "deleted":
        a.admin("RegisterKey", holder=name, id="k", hash=key_hash(name))
    a.admin("SetHolder", name="timed", plan="free", asOf="2026-05-01T09:00:01Z")
    eventually(lambda: b.admin("GetStatus")["storedHolders"] == 3)
    b.stop()
    valkey("SAVE")
    a.admin("RevokeKey", holder="revoked", id="k")
    a.admin("DeleteHolder", name="deleted")
    a.admin("SetHolder", name="timed", plan="pro", asOf="2026-05-01T09:00:05Z")
    a.stop()
    restart(valkey)
    b.start()
    for name in "revoked", "deleted":
        b.admin("RegisterKey", holder=name, id="k", hash=key_hash(name), expires="2999-01-01")
    b.admin("SetHolder", name="deleted", plan="pro")
    b.admin("SetHolder", name="timed", plan="free", subscription="active", asOf="2026-05-01T09:00:03Z")

    def state(server):
        timed = server.admin("GetHolder", name="timed")["account"]
        statuses = [server.consume(api_key=key)["status"] for key in ("revoked", "deleted")]
        return (
            statuses,
            server.try_admin("GetHolder", name="deleted").status,
            timed["plan"],
            timed["subscription"],
        )

    for server in a.start(), b, serve(a.policy.read_text(), *a.flags):
        eventually(lambda server=server: state(server) == ([401, 401], 404, "pro", "active"))
    b.admin("RegisterKey", holder="deleted", id="k", hash=key_hash("deleted"))
    eventually(lambda: a.consume(api_key="deleted")["status"] == 200)
    assert "deletions" not in a.cli("export").stdout


def test_a_new_replica_that_finds_it_empty_first_costs_no_budget(serve, stack, tmp_path):
    valkey = Valkey(stack, tmp_path).start()
    old = serve(POLICY, "--valkey", valkey.url)
    old.consume(holder="a")
    with old.paused():
        valkey("FLUSHALL")
        new = serve(POLICY, "--valkey", valkey.url)
        new.admin("SetHolder", name="new")
    eventually(lambda: new.left("a") == 89 and old.admin("GetStatus")["storedHolders"] == 1)


def test_fields_of_a_later_version_survive_a_write(serve, stack, tmp_path):
    valkey = Valkey(stack, tmp_path).start()
    server = serve(POLICY, "--valkey", valkey.url)

    def field(number, value):
        return bytes([number << 3 | 2, len(value)]) + value

    unknown = b"\xfa\x07\x06future"
    (stream,) = [key.replace(b"roster", b"directory") for key in valkey("KEYS", "*roster")]
    valkey(
        "XADD", stream, "*", "changes", field(1, b"\x08\x01" + field(2, field(2, field(1, b"a") + unknown)))
    )
    eventually(lambda: server.admin("GetStatus")["storedHolders"])
    server.stop()
    server.start().admin("SetHolder", name="a", subscription="active")
    written = valkey("XREVRANGE", stream, "+", "-", "COUNT", 2)[1][1][1]
    assert (b"active" in written, unknown in written) == (True, True)


def test_a_valkey_that_may_evict_stops_the_start_or_raises_an_alarm(prepare, stack, tmp_path):
    valkey = Valkey(stack, tmp_path, "--maxmemory-policy", "allkeys-lru").start()
    server = prepare(POLICY, "--valkey", valkey.url)
    assert "maxmemory-policy is allkeys-lru" in server.refuse_to_start()
    valkey("CONFIG", "SET", "maxmemory-policy", "volatile-lru")
    assert not server.start().alarms()
    valkey("CONFIG", "SET", "maxmemory-policy", "allkeys-lfu")
    eventually(lambda: "set it to noeviction" in server.alarms())
    server.stop()
    valkey("ACL", "SETUSER", "default", "-info")
    assert ("does not tell" in server.start().log, server.consume(holder="a")["degraded"]) == (True, False)


def test_a_server_that_is_too_old_stops_the_start(prepare, stack, tmp_path):
    relay = Relay(stack, Valkey(stack, tmp_path).start().port)
    relay.rewrite = lambda data: re.sub(rb"(version\r\n)\$\d+\r\n[\d.]+", rb"\1$6\r\n6.0.20", data)
    assert "Redis 6.2 or later" in prepare(POLICY, "--valkey", relay.url).refuse_to_start()


@pytest.mark.parametrize("program", ["valkey-server", "redis-server"])
def test_a_full_valkey_takes_a_revocation_and_says_that_it_is_full(serve, stack, tmp_path, program):
    valkey = Valkey(stack, tmp_path, "--maxmemory", "4mb", program=need(program)).start()
    fleet = a, b = start_fleet(serve, valkey, POLICY, count=2, build=RELEASE)
    keys = [a.admin("CreateKey", holder="a", id=str(number))["apiKey"] for number in range(10)]
    a.load("batch", 1000, 100_000)
    eventually(lambda: "is full" in a.alarms())
    for number, key in enumerate(keys):
        a.admin("RevokeKey", holder="a", id=str(number))
        eventually(lambda key=key: b.consume(api_key=key)["status"] == 401)
    valkey("CONFIG", "SET", "maxmemory", 0)
    await_calm(fleet)
    assert b.left("user-00099999") == 89


@pytest.mark.parametrize("count", [1, 3])
def test_a_long_sliding_window_costs_valkey_little_for_each_call(serve, stack, tmp_path, count):
    valkey = Valkey(stack, tmp_path, "--appendonly", "yes").start()
    fleet = start_fleet(serve, valkey, "limits: {api: 1000/hour}", count=count, build=RELEASE)

    def cost_of(calls):
        """Less what heartbeats take meanwhile."""

        def sample():
            info = valkey("INFO").decode()
            numbers = [
                int(re.search(rf"\n{name}:(\d+)", info)[1])
                for name in ("aof_current_size", "total_net_input_bytes", "total_net_output_bytes")
            ]
            return time.monotonic(), numbers[0], numbers[1] + numbers[2]

        start = sample()
        for number in range(calls):
            assert fleet[number % count].consume(holder="a")["status"] == 200
            time.sleep(0.001)
        middle = sample()
        time.sleep(middle[0] - start[0])
        return [(2 * middle[index] - start[index] - sample()[index]) / calls for index in (1, 2)]

    cost_of(800)
    costs = cost_of(200)
    assert all(100 < cost < 600 for cost in costs), costs
    assert serve(fleet[0].policy.read_text(), *fleet[0].flags).consume(holder="a")["status"] == 429


def test_the_pages_of_a_window_leave_valkey_with_it(serve, stack, tmp_path):
    valkey = Valkey(stack, tmp_path).start()
    server = serve("limits: {api: 900/hour}", "--valkey", valkey.url)
    for _ in range(100):
        server.consume(holder="a")
        time.sleep(0.001)
    before = valkey.value_count()
    server.admin("Reset", caller={"holder": "a"})
    eventually(lambda: valkey.value_count() <= before - 10)


def test_each_node_of_a_cluster_may_have_a_certificate_for_its_own_address(
    serve, stack, tmp_path, certificates
):
    cluster = Cluster(stack, tmp_path).start()
    ports = []
    for node, name in zip(cluster.nodes, ["server", "bare", "bare"], strict=True):
        ports.append(free_port())
        files = [certificates / each for each in (f"{name}.pem", f"{name}.key", "ca.pem")]
        settings = dict(
            zip(["tls-cert-file", "tls-key-file", "tls-ca-cert-file"], map(str, files), strict=True)
        )
        node(
            "CONFIG",
            "SET",
            *[word for pair in settings.items() for word in pair],
            "tls-auth-clients",
            "no",
            "tls-port",
            ports[-1],
        )
    eventually(lambda: cluster.nodes[0]("CLUSTER", "NODES").count(b"connected") == 3)
    time.sleep(1)
    server = serve(
        POLICY, "--valkey", f"rediss://localhost:{ports[0]}", "--valkey-ca", certificates / "ca.pem"
    )
    eventually(lambda: not any(server.consume(holder=f"h{number}")["degraded"] for number in range(40)), 10)


def test_nothing_is_sent_to_another_database_than_the_one_named(serve, stack, tmp_path):
    valkey = Valkey(stack, tmp_path).start()
    server = serve(POLICY, "--valkey", f"{valkey.url}/3")
    valkey("ACL", "SETUSER", "default", "-select")
    with ThreadPoolExecutor(4) as pool:
        calls = [pool.submit(server.consume, holder=f"h{number}") for number in range(200)]
        valkey("CLIENT", "KILL", "TYPE", "normal")
    assert (calls[-1].result()["status"], valkey("DBSIZE")) == (200, 0)


def test_calls_that_are_cancelled_while_they_wait_are_not_charged(serve, stack, tmp_path):
    valkey = Valkey(stack, tmp_path).start()
    fleet = (server,) = start_fleet(serve, valkey, POLICY, count=1)
    with server.channel() as channel:
        consume = channel.unary_unary(LIMITER + "Consume")
        call = message_class("Call")(holder="a").SerializeToString()
        consume(call)
        with valkey.paused():
            calls = [consume.future(call, timeout=60) for _ in range(50)]
            time.sleep(0.1)
            cancelled = sum(each.cancel() for each in calls)
            eventually(lambda: server.metrics()["cancelled_calls_total"] == cancelled)
    await_calm(fleet)
    assert (cancelled > 0, server.left("a")) == (True, 89 - (50 - cancelled))


def test_more_calls_than_it_can_hold_are_refused_at_once_and_uncharged(serve, stack, tmp_path):
    relay = Relay(stack, Valkey(stack, tmp_path).start().port)
    relay.delay_seconds = 0.01
    policy = "limits: {api: 5/hour}"
    server = serve(policy, "--valkey", relay.url, "--max-memory", "64MiB", build=RELEASE)
    batches = [
        message_class("CallBatch")(
            calls=[{"holder": f"{number}-{each}"} for each in range(1000)]
        ).SerializeToString()
        for number in range(60)
    ]
    with server.channel() as channel:
        calls = [channel.unary_unary(LIMITER + "ConsumeBatch").future(batch, timeout=60) for batch in batches]
        codes = [each.code() for each in calls]
    assert set(codes) == {grpc.StatusCode.OK, grpc.StatusCode.UNAVAILABLE}
    assert ("overloaded" in server.log, server.metrics()["shed_calls_total"]) == (
        True,
        1000 * codes.count(grpc.StatusCode.UNAVAILABLE),
    )
    assert [server.left(f"{number}-7") for number in range(60)] == [
        4 if code == grpc.StatusCode.OK else 5 for code in codes
    ]


def test_under_a_lasting_overload_calls_are_reset_unread_and_uncharged(serve, stack, tmp_path):
    relay = Relay(stack, Valkey(stack, tmp_path).start().port)
    relay.delay_seconds = 0.01
    server = serve("limits: {api: 5/hour}", "--valkey", relay.url, "--max-memory", "64MiB", build=RELEASE)
    flood = message_class("CallBatch")(calls=[{"holder": f"other-{each}"} for each in range(1000)])
    calls, floods = {}, []
    with server.channel() as channel:

        def is_any_reset():
            floods.extend(
                channel.unary_unary(LIMITER + "ConsumeBatch").future(flood.SerializeToString())
                for _ in range(10)
            )
            for holder in [f"h{len(calls) + each}" for each in range(200)]:
                call = message_class("Call")(holder=holder).SerializeToString()
                calls[holder] = channel.unary_unary(LIMITER + "Consume").future(call)
            return any("error code 7" in (each.details() or "") for each in calls.values())

        eventually(is_any_reset)
        codes = {holder: each.code() for holder, each in calls.items()}
    assert set(codes.values()) - {grpc.StatusCode.OK} == {grpc.StatusCode.UNAVAILABLE}
    eventually(lambda: server.post("Consume", {"holder": "late"}).status == 200)
    assert [server.left(holder) for holder in codes] == [
        4 if code == grpc.StatusCode.OK else 5 for code in codes.values()
    ]


def test_a_stalled_disk_holds_up_no_status_heartbeat_or_revocation(prepare, serve, stack, tmp_path):
    valkey = Valkey(stack, tmp_path).start()
    stalled = prepare(
        POLICY, "--valkey", valkey.url, environment=with_faults(tmp_path), build=RELEASE
    ).start()
    other = serve(POLICY, "--valkey", valkey.url)
    (tmp_path / "fault").write_text("stall")
    stack.callback((tmp_path / "fault").unlink, missing_ok=True)
    with ThreadPoolExecutor() as pool:
        write = pool.submit(stalled.admin, "SetHolder", name="stuck")
        key = other.admin("CreateKey", holder="a", id="k")["apiKey"]
        eventually(lambda: stalled.consume(api_key=key)["status"] == 200)
        other.admin("RevokeKey", holder="a", id="k")
        eventually(lambda: stalled.consume(api_key=key)["status"] == 401)
        time.sleep(3.5)  # after which a silent replica would be off the roster
        assert (stalled.metrics()["stored_keys"], len(other.admin("GetStatus")["replicas"])) == (1, 2)
        assert (stalled.admin("GetStatus")["storedHolders"], write.done()) == (2, False)
        (tmp_path / "fault").unlink()
    assert write.result()["created"]
