"""One caller against the rest. --long runs them with a cap of 256 MiB."""

import json
import random
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest
from fleet import await_calm, start_fleet
from harness import LIMITER, RELEASE, eventually, message_class, program, remaining
from test_reliability import with_faults
from valkey import Valkey

POLICY = """
anonymous: allow
orgs: {acme: {}}
limits:
  api: {rate: 9/day, callers: authenticated, unless: {attributes.walks: '*'}}
  item: {rate: 1000/month, per: [holder, path.id], routes: ["/items/{id}"]}
  team: {rate: 1000/month, per: [org, attributes.id], when: {attributes.id: '*'}}
  place: {rate: 1000/month, per: [holder, ip], routes: [/places]}
  keyed: {rate: 1000/month, per: key, routes: [/keyed]}
  visitor: {rate: 1/day, burst: 3, per: ip, callers: anonymous}
"""
WALKER = {"holder": "walker", "attributes": {"walks": "yes"}}
WALKS = {
    "item": {"path": "/items/########"},
    "team": {"org": "acme", "attributes": {"walks": "yes", "id": "########"}},
    "place": {"path": "/places", "ip": "2001:db8:####:####::1"},
    "keyed": {"path": "/keyed", "key_id": "########"},
}


@pytest.fixture
def size(long, store):
    """A cap, and a count of values that does not fit into it."""
    return ("256MiB", 5_000_000) if long else ("4MiB", 80_000 if store == "lmdb" else 40_000)


def numbered(call, number):
    digits = f"{number:08}"
    text = json.dumps(call).replace("########", digits)
    return json.loads(text.replace("####:####", f"{digits[:4]}:{digits[4:]}"))


def flood(server, call, count, first=0):
    """The call's eight #s count up."""
    batch = message_class("CallBatch")(calls=[call | {"omit_response": True}]).SerializeToString()
    form = batch.replace(b"%", b"%%").replace(b"####", b"%04d")
    with server.channel() as channel:
        send = channel.unary_unary(LIMITER + "ConsumeBatch")
        for start in range(first, first + count, 1000):
            send(b"".join([form % divmod(number, 10000) for number in range(start, start + 1000)]))


def batch(server, calls):
    return server.call("ConsumeBatch", calls=calls)["decisions"]


def holder_bytes(server):
    return server.metrics()['memory_used_bytes{class="holder"}']


@pytest.mark.parametrize("limit", WALKS)
def test_a_holder_who_walks_through_values_changes_no_answer_for_another(serve, size, limit):
    cap, count = size
    server = serve(POLICY, "--max-memory", cap, build=RELEASE)
    walk, owner = WALKER | WALKS[limit], "org acme" if limit == "team" else "holder walker"
    flood(server, walk, 1000)
    assert server.alarms() == ""
    flood(server, walk, count, first=1000)

    others = [numbered(WALKS[limit], n) | {"holder": f"h{n}", "org": f"o{n}"} for n in range(1000)]
    assert {(each["status"], remaining(each)[limit]) for each in batch(server, others)} == {(200, 999)}
    assert remaining(server.consume(**numbered(walk, 0)))[limit] == 998
    assert server.consume(**numbered(walk, 99_999_999))["status"] == 429
    assert f"{limit} has one shared budget for the further values of {owner}" in server.alarms()
    assert server.metrics()[f'shared_budget{{limit="{limit}",owner="{owner}"}}'] == 1
    explained = server.admin("Explain", **numbered(walk, 99_999_999))["limits"]
    assert [each["limit"] for each in explained if each.get("sharedBy") == owner] == [limit]
    print(f"{count} values: {server.memory_bytes() >> 20} MiB in all")


@pytest.mark.parametrize("way", ["reset", "delete the holder", "remove the limit"])
def test_the_operator_gets_the_memory_back_for_good(serve, size, way):
    cap, count = size
    server = serve(POLICY, "--max-memory", cap, build=RELEASE)
    server.admin("SetHolder", name="walker")
    server.consume(holder="other", path="/items/1")
    flood(server, WALKER | WALKS["item"], count)
    full = holder_bytes(server)
    assert "shared by holder walker" in server.cli("usage", "walker", "--path", "/items/new").stdout
    if way == "reset":
        assert "Removed" in server.cli("reset", "walker").stdout
        assert server.alarms() == ""
    elif way == "delete the holder":
        server.cli("holder", "delete", "walker")
    else:
        assert server.reload(POLICY.replace("item:", "renamed:")) is None
    eventually(lambda: holder_bytes(server) < full / 100 and (way == "reset" or "removed" in server.log))
    server.stop()
    assert holder_bytes(server.start()) < full / 100
    limit, left = ("renamed", 999) if way == "remove the limit" else ("item", 998)
    assert remaining(server.consume(holder="other", path="/items/1")) == {"api": 7, limit: left}
    assert remaining(server.consume(**WALKER, path="/items/00000000")) == {limit: 999}


def test_a_limit_that_is_put_back_while_there_is_room_has_lost_nothing(serve):
    server = serve(POLICY)
    server.consume(holder="a", path="/items/1")
    assert server.reload(POLICY.replace("item:", "renamed:")) is None
    time.sleep(1.2)
    assert server.reload(POLICY) is None
    assert server.left("a", "item", path="/items/1") == 999


@pytest.mark.one_store
def test_a_reset_on_one_replica_frees_them_all(serve, stack, tmp_path):
    valkey = Valkey(stack, tmp_path).start()
    first, second = start_fleet(serve, valkey, POLICY, "--max-memory", "4MiB", count=2, build=RELEASE)
    flood(first, WALKER | WALKS["item"], 40_000)
    eventually(lambda: second.call("Check", **WALKER, path="/items/new")["status"] == 429)
    second.cli("reset", "walker")
    eventually(lambda: holder_bytes(first) < 1000)
    assert valkey.value_count() < 100
    assert remaining(first.consume(**WALKER, path="/items/00000000")) == {"item": 999}


@pytest.mark.parametrize("source", ["2001:db8:####:####::1", "2001:####:####::1"])
def test_a_flood_from_some_networks_refuses_nobody_outside_them(serve, store, size, source):
    cap, count = size
    count = min(count // 4, 1_250_000 if store == "lmdb" else 300_000)
    server = serve(POLICY, "--max-memory", cap, build=RELEASE)
    flood(server, {"ip": source}, count)
    assert "shared budget for the further values of network 2001:" in server.alarms()
    visitors = [{"ip": f"{n % 200 + 1}.{n // 200}.2.1"} for n in range(1000 if cap == "256MiB" else 100)]
    assert {(each["status"], remaining(each)["visitor"]) for each in batch(server, visitors)} == {(200, 2)}

    inside = numbered({"ip": source}, count - 1)
    assert server.consume(**inside)["status"] == 429
    said = server.cli("reset", "--ip", inside["ip"]).stdout
    assert ("Nothing changed" in said, "shared by network 2001:" in said) == (True, True)


def test_moving_between_a_shared_budget_and_ones_own_never_gives_more_than_the_limit(serve, size):
    cap, count = size
    policy = (
        POLICY
        + "  brief: {rate: 1/day, burst: 99, per: [holder, attributes.brief], when: {attributes.brief: '*'}}"
    )
    server = serve(policy.replace("1000/month", "20/month"), "--max-memory", cap, build=RELEASE)
    flood(server, {"holder": "walker", "attributes": {"walks": "yes", "brief": "########"}}, count)
    call = WALKER | {"path": "/items/mine"}
    assert [server.consume(**call)["status"] for _ in range(12)] == [200] * 12
    assert "item has one shared budget" in server.alarms()
    server.cli("reset", "walker", "--limit", "brief")
    assert [server.consume(**call)["status"] for _ in range(12)] == [200] * 8 + [429] * 4
    assert "sharedBy" not in server.admin("GetUsage", caller=call, limit="item")["budgets"][0]


@pytest.mark.one_store
def test_a_settle_on_a_shared_budget_tells_no_threshold(serve):
    policy = POLICY + (
        "  told: {rate: 100/month, unit: tokens, per: [holder, path.id], routes: [/told/:id],"
        " settle_within: 1h, notify: [50%]}"
    )
    server = serve(policy, "--max-memory", "1MiB", build=RELEASE)
    flood(server, WALKER | WALKS["item"], 20_000)
    for caller in WALKER, {"holder": "other"}:
        receipt = server.consume(**caller, path="/told/1")["receipt"]
        assert server.call("Settle", receipt=receipt, cost={"tokens": 60})["result"] == "SETTLED"
    assert remaining(server.call("Check", **WALKER, path="/told/2")) == {"told": 40}
    events = eventually(lambda: server.admin("ListEvents").get("events"))
    assert [each["holder"] for each in events] == ["other"]


CREDIT = "limits: {api: {rate: 1/3000d, burst: 1000000000}}"


def test_keys_of_consumes_crowd_out_no_refund_and_none_is_applied_unprotected(serve):
    server = serve(CREDIT, "--max-memory", "2MiB", build=RELEASE)
    server.consume(holder="a", cost={"requests": 100_000})
    flood(server, {"holder": "b", "idempotency_key": "########"}, 10_000)
    assert server.metrics()["answers_not_kept_total"] > 0
    for _ in range(3):
        server.call("Refund", holder="a", cost={"requests": 1000}, idempotency_key="once")
    assert server.left("a") == 10**9 - 99_000

    charges = (server.post("Charge", {"holder": "c", "idempotency_key": str(n)}) for n in range(10_000))
    charged, refusal = next((n, reply) for n, reply in enumerate(charges) if reply.status != 200)
    assert (refusal.json["code"], server.left("c")) == ("unavailable", 10**9 - charged)
    assert "charges and refunds have filled" in server.alarms()
    assert remaining(server.call("Charge", holder="c", idempotency_key="0")) == {"api": 10**9 - 1}


def test_an_answer_takes_little_memory_and_a_clients_own_key_soon_none(serve):
    server = serve(CREDIT, build=RELEASE)
    flood(server, {"holder": "a", "idempotency_key": "########"}, 20_000)
    flood(server, {"holder": "a", "idempotency_key": "c########", "retry_within_ms": 100}, 20_000)
    assert server.metrics()['memory_used_bytes{class="answer"}'] / 20_000 <= 100
    eventually(lambda: server.metrics()['live_counters{class="brief_answer"}'] == 0)
    call = {"holder": "b", "idempotency_key": "k", "retry_within_ms": 5000, "request_id": "r"}
    assert server.consume(**call) == server.consume(**call)
    assert server.left("b") == 10**9 - 1


@pytest.mark.parametrize("limit_count", [1000, 10_000])
def test_a_batch_that_meets_very_many_limits_is_refused_whole_and_told_what_fits(serve, limit_count):
    policy = "limits:\n" + "".join(f"  l{n}: {{rate: 1/day, burst: 99}}\n" for n in range(limit_count))
    server = serve(policy, "--max-memory", "256MiB", build=RELEASE)
    before = server.memory_bytes()
    reply = server.post("ConsumeBatch", {"calls": [{"holder": "a"}] * 1000})
    fits = 2_000_000 // (41 * limit_count)
    assert (reply.status, f"at most {fits} such calls" in reply.json["message"]) == (429, True)
    assert server.left("a", "l0") == 99
    assert len(batch(server, [{"holder": "a"}] * fits)) == fits
    assert server.memory_bytes("VmHWM") - before < 192 << 20


def test_a_command_that_changed_nothing_says_so(serve, tmp_path):
    server = serve(POLICY)
    (tmp_path / "accounts.csv").write_text("holder,org\nbob,acme\n")
    server.consume(holder="alice")
    for command in [
        ["holder", "set", "alice", "--org", "acme", "--limit", "api=5/day"],
        ["holder", "set", "alice", "--clear", "limits"],
        ["org", "set", "acme", "--subscription", "active"],
        ["key", "register", "alice", "sha256:" + "ab" * 32, "--id", "ci", "--attribute", "a=b"],
        ["key", "revoke", "alice", "ci"],
        ["import", tmp_path / "accounts.csv"],
        ["holder", "delete", "bob", "--as-of", "2020-01-01"],
        ["reset", "alice"],
    ]:
        assert ["Nothing changed" in server.cli(*command).stdout for _ in range(2)] == [False, True], command


def test_holders_are_listed_in_order_and_by_org_while_they_change(serve):
    chance, orgs = random.Random(1), ["acme", "acme 2", "zeta"]
    policy = "limits: {api: 1/s}\norgs: {acme: {}, acme 2: {}, zeta: {}}\nholders: {%s: {org: acme}}"
    server, stored, in_file = serve(policy % "filed"), {}, "filed"

    def listed(**fields):
        page = {"nextPageToken": ""}
        while "nextPageToken" in page:
            page = server.admin("ListHolders", page_size=7, page_token=page["nextPageToken"], **fields)
            yield from (each["name"] for each in page.get("accounts", []))

    for turn in range(12):
        for name in [f"h{chance.randrange(60)}" for _ in range(12)] + [in_file]:
            if name in stored and chance.random() < 0.5:
                server.admin("DeleteHolder", name=name)
                del stored[name]
            else:
                stored[name] = chance.choice(orgs)
                server.admin("SetHolder", name=name, org=stored[name])
        if turn == 6:
            in_file = "another"
            assert server.reload(policy % in_file) is None
        everyone = {in_file: "acme"} | stored
        assert list(listed()) == sorted(everyone)
        for org in orgs:
            assert list(listed(org=org)) == sorted(name for name in everyone if everyone[name] == org)
    assert len(server.cli("holder", "list", "--org", "zeta").stdout.splitlines()) == 1 + len(
        list(listed(org="zeta"))
    )
    assert server.try_admin("ListHolders", org="acne").status == 404


@pytest.mark.one_store
def test_a_backup_that_waits_for_its_disk_does_not_make_the_data_file_grow(serve, stack, tmp_path):
    server = serve(CREDIT, build=RELEASE)
    server.load("batch", 5000, 1000)
    (tmp_path / "fault").write_text("stall")
    words = [*program(RELEASE), "backup", "--data", server.data, tmp_path / "copy"]
    backup = subprocess.Popen(words, env=with_faults(tmp_path))
    stack.callback(backup.send_signal, signal.SIGKILL)
    eventually(lambda: list(tmp_path.glob("copy*/data.mdb")))
    before = (server.data / "data.mdb").stat().st_size
    server.load("batch", 25_000, 1000)
    assert backup.poll() is None
    assert (server.data / "data.mdb").stat().st_size < before + (32 << 20)
    (tmp_path / "fault").unlink()
    assert backup.wait(30) == 0


@pytest.mark.one_store
def test_many_slots_of_an_outage_are_paid_in_little_memory(serve, stack, tmp_path):
    valkey = Valkey(stack, tmp_path).start()
    server = serve("limits: {slots: {concurrent: 9000}}", "--valkey", valkey.url, build=RELEASE)
    with valkey.paused():
        eventually(server.alarms)
        for _ in range(60):
            server.call("ConsumeBatch", calls=[{"holder": "a", "omit_response": True}] * 100)
    await_calm([server])
    peak_kib = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]
    assert (server.left("a", "slots"), int(peak_kib) < 200 << 10) == (3000, True)
