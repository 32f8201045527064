"""Receipts and requests in flight. tests/scenarios/receipts.yaml has their arithmetic."""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from fleet import await_calm, start_fleet
from harness import ASAN, LIMITER, RELEASE, TSAN, eventually, message_class, remaining
from test_fairness import flood
from test_scenarios import runner
from valkey import Cluster, Valkey

POLICY = """
limits:
  streams: {concurrent: 3}
  tokens: {rate: 1/3000d, burst: 1000000, unit: tokens, settle_within: 1h}
"""


def settle(server, receipt, tokens=None, **fields):
    cost = {} if tokens is None else {"tokens": tokens}
    return server.call("Settle", receipt=receipt, cost=cost, **fields)["result"]


def left(server, holder="a"):
    limits = remaining(server.call("Check", holder=holder))
    return limits["streams"], 10**6 - limits["tokens"]


def test_receipts_and_slots_survive_a_crash_and_a_repeat_gets_the_same(serve):
    server = serve(POLICY)
    call = {"holder": "a", "cost": {"tokens": 100}}
    first, second = (server.consume(**call, idempotency_key=key)["receipt"] for key in "12")
    assert settle(server, second, 30) == "SETTLED"
    server.kill()
    assert server.start().consume(**call, idempotency_key="1")["receipt"] == first
    assert (settle(server, second, 0), left(server)) == ("ALREADY_SETTLED", (2, 130))
    with server.channel() as channel:
        request = message_class("Settlement")(receipt=first, cost={"tokens": 500}).SerializeToString()
        reply = message_class("Settled").FromString(channel.unary_unary(LIMITER + "Settle")(request))
    assert (reply.result, left(server)) == (reply.SETTLED, (3, 530))


def test_a_forged_or_malformed_receipt_changes_nothing(serve):
    server, other = serve(POLICY), serve(POLICY)
    receipt = server.consume(holder="a", cost={"tokens": 100})["receipt"]
    forged = [receipt[:n] + "AB"[receipt[n] == "A"] + receipt[n + 1 :] for n in range(len(receipt))]
    forged += [
        "",
        "r",
        receipt[:-1],
        receipt + "A",
        receipt + "\0",
        "é" * 9000,
        other.consume(holder="a")["receipt"],
    ]
    assert {settle(server, each, 0) for each in forged} == {"UNKNOWN_RECEIPT"}
    assert server.post("Settle", {"receipt": receipt, "release": True, "cost": {"tokens": 0}}).status == 400
    assert (left(server), server.metrics()["unknown_receipts_total"]) == ((2, 100), len(forged))


def test_an_operator_settles_sees_overrides_and_frees_slots(serve):
    server = serve(POLICY)
    assert "1 concurrent" in server.cli("holder", "set", "a", "--limit", "streams=1 concurrent").stdout
    assert server.admin("GetHolder", name="a")["account"]["limits"]["streams"]["concurrent"] == 1
    assert server.try_admin("SetHolder", name="a", limits={"tokens": {"concurrent": 1}}).status == 400
    receipt = server.cli("consume", "a").stdout.split("Receipt: ")[1].split()[0]
    assert server.admin("GetUsage", caller={"holder": "a"}, limit="streams")["budgets"][0]["used"] == 1
    server.cli("reset", "a")
    assert server.consume(holder="a")["status"] == 200
    server.admin("DeleteHolder", name="a")
    assert server.cli("settle", receipt, "--cost", "tokens=7").stdout == "Settled.\n"
    assert ("Nothing changed" in server.cli("settle", receipt).stdout, left(server)) == (True, (2, 7))
    server.cli("settle", "nonsense", code=4)


def test_a_receipt_that_lapses_keeps_its_charge_and_is_counted(serve):
    server = serve(POLICY.replace("1h", "1s").replace("3}", "3, settle_within: 1s}"))
    lapsing, closed = (server.consume(holder="a", cost={"tokens": 5})["receipt"] for _ in range(2))
    settle(server, closed)
    eventually(lambda: server.metrics()["lapsed_receipts_total"] == 1)
    assert (settle(server, lapsing, 0), left(server)) == ("UNKNOWN_RECEIPT", (3, 10))


def test_a_caller_with_too_many_open_receipts_is_the_only_one_refused(serve, long):
    policy = "limits: {api: {rate: 1/day, burst: 999999999, settle_within: 1h}}"
    server = serve(policy, "--max-memory", "256MiB" if long else "4MiB", build=RELEASE)
    first = server.consume(holder="a")["receipt"]
    flood(server, {"holder": "a", "request_id": "########"}, 3_000_000 if long else 60_000)
    eventually(lambda: server.consume(holder="a")["status"] == 429)
    refusal = server.consume(holder="a")
    assert (refusal["status"], refusal["retryAfterMs"], "open receipts" in refusal["reason"]) == (
        429,
        1000,
        True,
    )
    assert {server.consume(holder=f"h{n}")["status"] for n in range(200)} == {200}
    assert settle(server, first) == "SETTLED"


@pytest.mark.one_store
def test_closed_and_released_receipts_never_refuse_a_caller(serve):
    server = serve(
        "limits: {streams: {concurrent: 2}, api: 999999/hour}", "--max-memory", "1MiB", build=RELEASE
    )
    for turn in range(4000):
        assert settle(server, server.consume(holder="a")["receipt"], release=turn % 2 == 0) == "SETTLED"
    assert server.metrics()['memory_used_bytes{class="closed_receipt"}'] <= 64 << 10


@pytest.mark.one_store
@pytest.mark.parametrize("kind", [None, Valkey, Cluster])
def test_races_give_exactly_the_slots_and_settle_once(serve, stack, tmp_path, kind):
    fleet = (
        start_fleet(serve, kind(stack, tmp_path).start(), POLICY) if kind else [serve(POLICY, build=TSAN)] * 3
    )
    with ThreadPoolExecutor(12) as pool:
        for turn in range(1, 9):
            decisions = pool.map(lambda n: fleet[n % 3].consume(holder="a", cost={"tokens": 50}), range(24))
            receipts = [each["receipt"] for each in decisions if each["status"] == 200]
            results = pool.map(settle, fleet * 6, sorted(receipts * 6), [10] * 18)
            assert Counter(results) == {"SETTLED": 3, "ALREADY_SETTLED": 15}
            assert left(fleet[0]) == (3, 30 * turn)


@pytest.mark.one_store
def test_what_is_taken_and_settled_while_valkey_is_away_counts_once_afterwards(serve, stack, tmp_path):
    valkey = Valkey(stack, tmp_path).start()
    first, second = start_fleet(serve, valkey, POLICY.replace("3}", "9}"), count=2)
    before, kept = (first.consume(holder="a", cost={"tokens": 100})["receipt"] for _ in range(2))
    with valkey.paused():
        eventually(first.alarms)  # a call that is sent before then may yet take a slot there
        during, ended = (first.consume(holder="a", cost={"tokens": 10})["receipt"] for _ in range(2))
        assert [settle(first, each, 40) for each in (before, ended, ended)] == ["SETTLED"] * 2 + [
            "ALREADY_SETTLED"
        ]
        assert second.post("Settle", {"receipt": kept}).status == 503
    await_calm([first, second])
    assert left(second) == (7, 190)
    results = [settle(second, each, 1) for each in (before, ended, during, kept)]
    assert (results, left(first)) == (["ALREADY_SETTLED"] * 2 + ["SETTLED"] * 2, (9, 82))


@pytest.mark.one_store
def test_a_valkey_that_comes_back_empty_reopens_no_receipt(serve, stack, tmp_path):
    valkey = Valkey(stack, tmp_path).start()
    first, second = start_fleet(serve, valkey, POLICY, count=2)
    closed, still_open = (first.consume(holder="a")["receipt"] for _ in range(2))
    settle(second, closed, 5)
    valkey.kill()
    valkey.start()
    eventually(lambda: not first.call("Check", holder="a")["degraded"])
    await_calm([first, second])
    assert (settle(first, closed, 9), left(first)) == ("ALREADY_SETTLED", (2, 5))
    assert (settle(second, still_open, 1), left(second)) == ("SETTLED", (3, 6))


def modelled_steps(seed, size):
    """Seeded calls, with what a plain reading of the manual expects of each."""
    chance, now, used, slots, receipts = random.Random(seed), 0, 0, {}, {}
    for number in range(600):
        now += chance.choice([0, 0, 0, 0, 1, 2, 20 * (number % 40 == 0)])
        slots = {name: end for name, end in slots.items() if end > now}
        total, name = chance.randrange(60), f"r{number}"
        if chance.random() < 0.55:
            passes = len(slots) < size
            if passes:
                used, slots[name], receipts[name] = used + total, now + 30, {"end": now + 40, "total": total}
            step = {
                "consume": {"holder": "a", "request_id": name, "cost": {"tokens": total}},
                "receipt": passes,
            }
            yield step | {"at": now, "remaining": {"streams": size - len(slots), "tokens": 10**6 - used}}
            continue
        name, way = f"r{number - chance.randrange(1, 70)}", chance.choice(["close", "keep_open", "release"])
        receipt = receipts.get(name, {"end": 0})
        result = "UNKNOWN_RECEIPT" if receipt["end"] <= now else receipt.get("result", "SETTLED")
        fields = (
            {"release": True}
            if way == "release"
            else {"cost": {"tokens": total}, "keep_open": way != "close"}
        )
        yield {"at": now, "settle": {"receipt": name} | fields, "result": result}
        if result != "SETTLED":
            continue
        if slots.pop(name, None) and way == "keep_open":
            slots[name] = now + 30
        if way == "close":
            used, receipt["result"] = used + total - receipt["total"], "ALREADY_SETTLED"
        elif way == "keep_open":
            used += max(total - receipt["total"], 0)
            receipt |= {"end": now + 40, "total": max(total, receipt["total"])}


@pytest.mark.one_store
@pytest.mark.parametrize("program", ["ration", "tests/fleet_replay"])
@pytest.mark.parametrize("size", [2, 9, 40])
def test_random_calls_agree_with_a_model(stack, tmp_path, monkeypatch, program, size):
    monkeypatch.setenv("VALKEY_URL", Valkey(stack, tmp_path).start().url)
    policy = f"""
    limits:
      streams: {{concurrent: {size}, settle_within: 30s}}
      tokens: {{rate: 1000000/month, unit: tokens, settle_within: 40s}}
    """
    for seed in range(3):
        assert (
            runner.first_fault(ASAN / program, {"policy": policy, "steps": list(modelled_steps(seed, size))})
            is None
        )
