"""Balances and recorded totals, on real servers."""

import contextlib
import csv
import hashlib
import hmac
import io
import json
import random
import shutil
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from fleet import await_calm, race, start_fleet
from gateways import GOOD, SNIPPETS
from gateways import POLICY as GATEWAY_POLICY
from harness import RELEASE, ROOT, eventually, free_port, remaining, request, run
from test_fairness import flood
from test_reliability import HOUR, Clock
from valkey import Cluster, Valkey

POLICY = """
limits:
  tokens: {rate: 300/month, per: org, unit: tokens, anchor: billing, settle_within: 1h, overage: wallet, record: true}
  wallet: {algorithm: prepaid, per: org, unit: tokens}
plans: {billed: {limits: {tokens: {rate: 300/month, overage: allow}}}, flat: {limits: {tokens: unlimited}}}
orgs: {pays: {}, billed: {plan: billed}, flat: {plan: flat}}
"""


def spend(server, org, tokens, method="Consume", **fields):
    return server.call(method, holder="a", org=org, cost={"tokens": tokens}, **fields)


def settle(server, receipt, tokens, **fields):
    return server.call("Settle", receipt=receipt, cost={"tokens": tokens}, **fields)["result"]


def grant(server, amount, name, org="pays"):
    return server.admin("Grant", org=org, limit="wallet", amount=amount, id=name)


def balance(server, org="pays", limit="wallet"):
    return server.admin("GetUsage", caller={"org": org}, limit=limit)["budgets"][0]["balance"]


def rows(server, **query):
    found, token = [], ""
    while True:
        page = server.admin("ListUsage", page_token=token, **query)
        found += page.get("rows", [])
        if not (token := page.get("nextPageToken")):
            return found


def totals(server, field="used"):
    sums = Counter()
    for row in rows(server, limit="tokens"):
        sums[row["per"]["org"]] += row[field]
    return sums


def subscribe_anew(server, org):
    """Ends the running window, without a fake clock."""
    time.sleep(0.02)
    server.admin(
        "SetOrg", name=org, billing_anchor=datetime.fromtimestamp(time.time() - 0.01, UTC).isoformat()
    )


class Books:
    """What the answers alone say."""

    def __init__(self, seed):
        self.chance, self.used, self.granted, self.receipts = random.Random(seed), Counter(), 0, []

    def consume(self, server):
        org, tokens = self.chance.choice(["pays", "pays", "billed", "flat"]), self.chance.randrange(60)
        decision = spend(server, org, tokens)
        assert decision["status"] == 200 or (org, decision["status"]) == ("pays", 402)
        if decision["status"] == 200:
            self.used[org] += tokens
            self.receipts.append([decision["receipt"], org, tokens])

    def settle(self, server):
        if not self.receipts:
            return
        entry = receipt, org, before = self.chance.choice(self.receipts)
        total, keeps_open = self.chance.randrange(80), self.chance.random() < 0.3
        assert settle(server, receipt, total, keep_open=keeps_open) == "SETTLED"
        entry[2] = max(before, total) if keeps_open else total
        self.used[org] += entry[2] - before
        if not keeps_open:
            self.receipts.remove(entry)

    def correct(self, server):
        org, tokens = self.chance.choice(["pays", "billed", "flat"]), self.chance.randrange(1, 50)
        charged = spend(server, org, tokens, "Charge")
        back = self.chance.randrange(tokens) if org != "pays" else 0
        spend(server, org, back, "Refund", charged_at_ms=charged["decidedAtMs"])
        self.used[org] += tokens - back

    def grant(self, server):
        amount, name = self.chance.choice([-20, 50, 300]), f"id-{self.chance.random()}"
        assert [grant(server, amount, name)["repeated"] for _ in range(2)] == [False, True]
        self.granted += amount

    def reset(self, server):
        server.admin("Reset", caller={"org": self.chance.choice(["pays", "billed"])})

    def play(self, servers, steps=120):
        moves = [self.consume] * 8 + [self.settle] * 6 + [self.correct, self.correct, self.grant, self.reset]
        for _ in range(steps):
            self.chance.choice(moves)(self.chance.choice(servers))

    def check(self, server):
        assert totals(server) == self.used
        assert balance(server) == self.granted - totals(server, "prepaid")["pays"]


@pytest.mark.one_store
@pytest.mark.parametrize("seed", [1, 2])
def test_the_books_add_up_through_reloads_crashes_backups_and_a_move_to_replicas(
    serve, stack, tmp_path, seed
):
    books, server = Books(seed), serve(POLICY)

    def restore():
        server.cli("backup", tmp_path / "backup")
        server.stop()
        shutil.copytree(tmp_path / "backup", server.data, dirs_exist_ok=True)
        server.start()

    for upset in (
        lambda: subscribe_anew(server, "pays"),
        lambda: server.reload(POLICY.replace("300", "150")),
        lambda: (server.kill(), server.start()),
        lambda: subscribe_anew(server, "flat"),
        restore,
    ):
        books.play([server], 70)
        upset()
        books.check(server)
    assert totals(server, "prepaid")["pays"] > 0

    valkey = (Cluster if seed % 2 else Valkey)(stack, tmp_path).start()
    server.stop()
    assert run("migrate", "--data", server.data, "--valkey", valkey.url).returncode == 0
    server.flags += ["--valkey", valkey.url]
    fleet = [server.start(), serve(POLICY.replace("300", "150"), "--valkey", valkey.url)]
    for upset in lambda: subscribe_anew(server, "billed"), lambda: (server.kill(), server.start()):
        books.play(fleet)
        upset()
        for each in fleet:
            books.check(each)


def test_a_total_ends_once_its_receipts_are_closed_and_never_changes(serve):
    server = serve(POLICY)
    grant(server, 1000, "x")
    first = spend(server, "pays", 400)
    subscribe_anew(server, "pays")
    settle(server, spend(server, "pays", 7)["receipt"], 7)
    old, new = rows(server, org="pays")
    assert (old["used"], old["prepaid"], old["included"], old["ended"]) == (400, 100, 300, False)
    assert (new["used"], new["fromMs"]) == (7, old["toMs"])
    settle(server, first["receipt"], 320)
    old = eventually(lambda: (row := rows(server, org="pays")[0])["ended"] and row)
    assert (old["used"], old["prepaid"], balance(server)) == (320, 20, 980)
    spend(server, "pays", 5, "Refund", charged_at_ms=first["decidedAtMs"])
    server.kill()
    assert rows(server.start(), org="pays") == [old, new]
    assert rows(server, from_ms=old["toMs"]) == [new]
    assert rows(server, to_ms=old["toMs"]) == [old]


@pytest.mark.one_store
def test_history_leaves_memory_and_stays_on_disk_for_400_days(prepare, tmp_path):
    clock = Clock(tmp_path)
    policy = "limits: {api: {rate: unlimited/hour, algorithm: fixed_window, record: true}}"
    server = prepare(policy, environment=clock.environment, build=RELEASE).start()
    for hour in range(3):
        clock.shift(hour * HOUR)
        server.load("batch", hour + 1, 100)
    clock.shift(4 * HOUR)
    expected = [(hour + 1, True, True) for hour in range(3)] * 100
    assert [(row["used"], row["ended"], row["unlimited"]) for row in rows(server, page_size=7)] == expected
    eventually(lambda: not server.metrics()['live_counters{class="holder"}'])
    clock.shift(399 * 24 * HOUR)
    assert [row["used"] for row in rows(server, holder="user-00000042")] == [1, 2, 3]
    clock.shift(401 * 24 * HOUR)
    eventually(lambda: not rows(server))


def test_usage_and_the_report_show_each_model_and_names_stay_text(serve):
    server = serve(
        POLICY.replace("per: org, unit: tokens, anchor", "per: [org, attributes.model], unit: tokens, anchor")
    )
    server.cli("grant", "wallet", "1_000", "--org", "pays", "--id", "x")
    server.cli("grant", "wallet", "--amount", "-100", "--org", "pays", "--id", "y")
    names = ["=1+1", 'say "hi",\nok', "007", "large"]
    for name in names:
        spend(server, "pays", 350, attributes={"model": name})
    spend(server, "billed", 420, attributes={"model": "large"})
    table = list(csv.DictReader(io.StringIO(server.cli("report", "tokens", "--csv").stdout)))
    assert sorted((row["org"], row["attributes.model"], row["prepaid"], row["overage"]) for row in table) == [
        ("billed", "large", "0", "120"),
        *(("pays", name, "50", "0") for name in ["'007", "'=1+1", "large", names[1]]),
    ]
    assert len(server.cli("report", "tokens", "--json", "--org", "pays").stdout.splitlines()) == 4
    assert "attributes.model large" in server.cli("report", "tokens").stdout
    assert "is a balance" in server.cli("report", "wallet", code=4).stderr
    shown = server.cli("usage", "--org", "pays").stdout
    assert "org pays, attributes.model 007" in shown
    assert "The balance of wallet for org pays is 700 tokens." in shown
    server.cli("reset", "--org", "pays")
    assert spend(server, "pays", 0, "Check", attributes={"model": "large"})["limits"][0]["remaining"] == 300
    assert (balance(server), totals(server)["pays"]) == (700, 1400)


def test_a_policy_that_would_orphan_a_balance_is_refused_and_a_rename_keeps_all(serve):
    server = serve(POLICY)
    grant(server, 500, "x")
    spend(server, "pays", 310)
    spend(server, "debtor", 305, "Charge")
    server.admin("SetOrg", name="pays", limits={"tokens": {"rate": "320/month", "overage": "wallet"}})
    renamed = POLICY.replace("wallet", "credit").replace("tokens:", "quota:")
    (server.folder / "next.yaml").write_text(renamed)
    shown = server.cli("validate", server.folder / "next.yaml", "--against", server.admin_port, code=1).stdout
    for part in '"pays" has a balance of 490', '"debtor" has a balance of -5', "stored_as: tokens":
        assert part in shown
    kept = renamed.replace("record: true", "record: true, stored_as: tokens").replace(
        "prepaid,", "prepaid, stored_as: wallet,"
    )
    assert server.reload(kept) is None
    assert remaining(spend(server, "pays", 15)) == {"quota": 5, "credit": 490}
    assert [(row["limit"], row["used"]) for row in rows(server, limit="quota", org="pays")] == [
        ("quota", 325)
    ]

    server.admin("DeleteOrg", name="pays")
    assert "balance of 490" in server.reload("limits: {api: 1/hour}")
    server.stop()
    assert "balance of -5" in server.refuse_to_start()
    server.policy.write_text(kept)
    grant(server.start(), -490, "y")
    grant(server, 5, "y", "debtor")
    assert server.reload("limits: {api: 1/hour}") is None
    assert totals(server) == {"pays": 325, "debtor": 305}
    assert "grant" not in server.cli("export").stdout


def test_an_export_repeats_grants_once(serve, tmp_path):
    server, copy = serve(POLICY), serve(POLICY)
    for each in server, copy:
        grant(each, 5, "both")
    grant(server, 70, "later")
    (tmp_path / "export").write_text(server.cli("export").stdout)
    for _ in range(2):
        copy.cli("import", tmp_path / "export")
        assert balance(copy) == 75
    assert copy.try_admin("Grant", org="pays", limit="wallet", amount=1, id="later").status == 409


def test_reset_lifts_the_ban_of_any_one_counter(serve):
    server = serve("{anonymous: allow, limits: {logins: {rate: 1/hour, per: attributes.user, ban: 1d}}}")
    for user in "aabb":
        server.consume(attributes={"user": user})
    assert server.metrics()["bans_total"] == 2
    assert (
        "has banned attributes.user a until"
        in server.cli("usage", "--limit", "logins", "--attribute", "user=a").stdout
    )
    server.cli("reset", "--limit", "logins", "--attribute", "user=a")
    assert [server.consume(attributes={"user": user})["status"] for user in "ab"] == [200, 429]


def test_with_no_room_to_record_only_the_greedy_holder_is_refused(serve):
    policy = "limits: {api: {rate: unlimited/month, per: [holder, attributes.id], record: true}}"
    server = serve(policy, "--max-memory", "1MiB", build=RELEASE)
    outcomes = Counter()
    for start in range(0, 12000, 100):
        calls = [{"holder": "greedy", "attributes": {"id": str(start + each)}} for each in range(100)]
        outcomes.update(each["outcome"] for each in server.call("ConsumeBatch", calls=calls)["decisions"])
    assert set(outcomes) == {"ALLOWED", "UNAVAILABLE"}
    assert len(rows(server, page_size=5000)) == outcomes["ALLOWED"]
    assert server.metrics()["unrecordable_calls_total"] == outcomes["UNAVAILABLE"]
    assert server.consume(holder="other", attributes={"id": "1"})["status"] == 200


def test_a_new_subscription_ends_the_running_total_without_another_call(serve):
    server = serve(POLICY)
    spend(server, "billed", 5, "Charge")
    subscribe_anew(server, "billed")
    (row,) = eventually(lambda: [each for each in rows(server) if each["ended"]])
    assert (row["used"], row["toMs"] <= time.time() * 1000) == (5, True)


def test_charges_to_balances_that_nobody_granted_cannot_fill_the_memory(serve):
    server = serve("limits: {wallet: {algorithm: prepaid}}", "--max-memory", "1MiB", build=RELEASE)
    replies = (server.post("Charge", {"holder": f"made-up-{number}"}) for number in range(10_000))
    assert b"no room to record" in next(each for each in replies if each.status != 200).body
    server.admin("Grant", holder="paying", limit="wallet", amount=5, id="first")
    assert remaining(server.call("Charge", holder="paying")) == {"wallet": 4}
    assert server.call("Charge", holder="made-up-0")["status"] == 200


def test_overages_of_balances_that_nobody_granted_cannot_fill_the_memory(serve):
    policy = "limits: {api: {rate: 1/month, overage: wallet}, wallet: {algorithm: prepaid}}"
    server = serve(policy, "--max-memory", "1MiB", build=RELEASE)
    over = {"cost": {"requests": 2}}
    replies = (server.post("Charge", over | {"holder": f"made-up-{number}"}) for number in range(10_000))
    assert b"no room to record" in next(each for each in replies if each.status != 200).body
    assert server.post("Charge", over | {"holder": "new"}).status == 503
    assert server.left("new") == 1
    assert remaining(server.call("Charge", holder="new")) == {"api": 0, "wallet": 0}
    assert server.call("Charge", holder="made-up-0", **over)["status"] == 200


@pytest.mark.one_store
@pytest.mark.parametrize(
    ("old", "new", "override"),
    [
        ("rate: 2/month", "concurrent: 2", {"rate": "5 concurrent"}),
        ("concurrent: 2", "rate: 2/month", {"rate": "5/month"}),
        ("rate: 2/month, per: global", "rate: 2/month", {"rate": "5/month"}),
        ("rate: 2/month, shadow: true", "rate: 2/month", {"overage": "wallet"}),
        ("rate: 2/month, unit: tokens", "rate: 2/month", {"overage": "wallet"}),
    ],
)
def test_a_replica_ignores_an_override_that_fits_only_anothers_policy(
    serve, stack, tmp_path, old, new, override
):
    policy = "limits: {api: {%s}, wallet: {algorithm: prepaid}, other: {rate: 9/month, overage: wallet, routes: [/x]}}"
    valkey = Valkey(stack, tmp_path).start()
    behind, ahead = (serve(policy % each, "--valkey", valkey.url) for each in (old, new))
    ahead.admin("SetHolder", name="a", limits={"api": override})
    eventually(lambda: behind.try_admin("GetHolder", name="a").status == 200)
    assert remaining(behind.consume(holder="a", cost={"requests": 1, "tokens": 1})) == {"api": 1}


@pytest.mark.one_store
@pytest.mark.parametrize("kind", [Valkey, Cluster])
def test_racing_replicas_spend_exactly_a_grant_that_has_just_been_made(serve, stack, tmp_path, kind):
    fleet = start_fleet(serve, kind(stack, tmp_path).start(), POLICY, build=RELEASE)
    grant(fleet[0], 200, "x")
    decisions = race(fleet, [{"holder": "a", "org": "pays", "cost": {"tokens": 2}}] * 400)
    assert Counter(each.status for each in decisions) == {200: 250, 402: 150}
    await_calm(fleet)
    assert (balance(fleet[1]), totals(fleet[2]), totals(fleet[2], "prepaid")) == (
        0,
        {"pays": 500},
        {"pays": 200},
    )


@pytest.mark.one_store
@pytest.mark.parametrize("first", ["stale", "new"])
def test_all_survives_an_empty_valkey_whichever_replica_comes_back_first(serve, stack, tmp_path, first):
    valkey = Valkey(stack, tmp_path).start()
    stale, last = start_fleet(serve, valkey, POLICY, count=2)
    grant(stale, 1000, "x")
    spend(stale, "pays", 350, "Charge")
    spend(last, "pays", 100, "Charge")
    spend(last, "billed", 9, "Charge")
    for each in stale, last, valkey:
        each.kill()
    valkey.start()
    if first == "new":
        new = serve(POLICY, "--valkey", valkey.url)
    assert not spend(stale.start(), "pays", 1)["degraded"]
    spend(stale, "billed", 1, "Charge")
    for _ in range(2):
        last.start()
        for each in stale, last, *([new] if first == "new" else []):
            eventually(lambda each=each: balance(each) == 850)
            assert totals(each) == {"pays": 451, "billed": 10}
        last.kill()


@pytest.mark.one_store
def test_an_outages_charges_are_recorded_after_their_window_and_a_new_replica_gets_history(
    serve, stack, tmp_path
):
    valkey = Valkey(stack, tmp_path, "--appendonly", "yes", "--appendfsync", "always").start()
    fleet = start_fleet(serve, valkey, POLICY, count=2)
    end = time.time() + 5
    fleet[0].admin("SetOrg", name="pays", billing_anchor=datetime.fromtimestamp(end, UTC).isoformat())
    grant(fleet[0], 1000, "x")
    eventually(lambda: "billingAnchor" in fleet[1].admin("GetOrg", name="pays")["account"])
    for each in fleet:
        spend(each, "pays", 150, "Charge")
        spend(each, "pays", 0, "Check")
    spend(fleet[0], "pays", 0, "Check")
    valkey.kill()
    assert all(spend(each, "pays", 40, "Charge")["degraded"] for each in fleet)
    assert time.time() < end
    assert fleet[0].try_admin("ListUsage").status == 503
    fleet[1].kill()
    time.sleep(end + 1.5 - time.time())
    valkey.start()
    await_calm(fleet[:1])
    assert [(row["used"], row["ended"]) for row in rows(fleet[0])] == [(340, False)]
    fleet[1].start()
    (row,) = eventually(lambda: (found := rows(fleet[0]))[0]["ended"] and found)
    assert (row["used"], row["prepaid"], balance(fleet[0])) == (380, 80, 920)
    assert rows(serve(POLICY, "--valkey", valkey.url)) == [row]


@pytest.mark.one_store
@pytest.mark.parametrize("name", SNIPPETS)
def test_a_402_passes_through_each_gateway_that_can_carry_it(behind, name):
    server, port = behind(
        name, GATEWAY_POLICY.replace("  api: {rate: 3/hour}", "  api: {algorithm: prepaid}")
    )
    reply = request(port, "GET", "/", None, GOOD)
    assert (reply.status, reply.json["code"]) == (429 if name == "envoy-limit" else 402, "out_of_credit")
    server.admin("Grant", holder="alice", limit="api", amount=1, id="x")
    assert request(port, "GET", "/", None, GOOD).status == 200


@pytest.mark.parametrize(
    ("limit", "message"),
    [
        ("{rate: 5/day, anchor: billing}", "a rate per month or year"),
        ("{rate: 5/month, per: ip, anchor: billing}", "holder, key or org"),
        ("{rate: 5/hour, record: true}", "needs a fixed window"),
        ("{rate: 5/minute, algorithm: fixed_window, record: true}", "an hour or more"),
        ("{rate: unlimited, record: true}", "unlimited/month"),
        ("{rate: 5/hour, overage: allow}", "needs a fixed window"),
        ("{rate: 5/month, overage: walet}", 'did you mean "wallet"'),
        ("{rate: 5/month, overage: api}", "only a prepaid limit"),
        ("{rate: 5/month, overage: wallet}", 'is in "tokens"'),
        ("{rate: 5/month, unit: tokens, overage: wallet, shadow: true}", "shadow"),
        ("{algorithm: prepaid, rate: 5/month}", "has no rate"),
        ("{algorithm: prepaid, per: key}", "holder or org"),
        ("{algorithm: prepaid, record: true}", "has no windows"),
        ("{algorithm: prepaid, notify: 80%}", "not at percentages"),
        ("{rate: 5/month, notify: [80]}", "whole percentages"),
        ("{rate: 5/hour, notify: [80%]}", "a fixed window or a balance"),
        ("{rate: 5/hour, per: global, ban: 1m}", "shut everyone out"),
        ("{concurrent: 1, ban: 1m}", "needs a rate"),
        ("{rate: 5/year, algorithm: sliding_window}", "only a fixed window"),
        ("{rate: 5/hour, stored_as: wallet}", "needs another name"),
        (
            "{rate: 5/month, unit: tokens}\nholders: {a: {limits: {api: {overage: wallet}}}}",
            "every call pays",
        ),
    ],
)
def test_validate_explains_what_makes_no_sense(tmp_path, limit, message):
    (tmp_path / "p.yaml").write_text(
        f"limits:\n  wallet: {{algorithm: prepaid, unit: tokens}}\n  api: {limit}"
    )
    done = run("validate", tmp_path / "p.yaml")
    assert (done.returncode, done.stderr.count("error:")) == (1, 1), done.stderr
    assert message in done.stderr


class Stripe(BaseHTTPRequestHandler):
    def do_GET(self):
        objects = {
            "customers": {"metadata": {"org": "acme"}},
            "subscriptions": {"data": self.server.subscriptions},
            "checkout": {"payment_status": "paid", "metadata": {"tokens": "500"}},
        }
        body = json.dumps(objects[self.path.split("?")[0].split("/")[2]]).encode()
        if "subscriptions" in self.path and self.server.delays:
            self.server.delays.pop().wait()
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def subscription(plan, status, created):
    items = {"data": [{"price": {"lookup_key": plan}}]}
    return {"status": status, "created": created, "billing_cycle_anchor": created, "items": items}


@pytest.mark.one_store
def test_the_stripe_recipe_stays_right_whenever_webhooks_come(serve, spawn, stack):
    server = serve((ROOT / "deploy/policies/three-plans.yaml").read_text())
    stripe, port = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Stripe)), free_port()
    threading.Thread(target=stripe.serve_forever, daemon=True).start()
    stack.callback(stripe.shutdown)
    environment = {
        "STRIPE_URL": f"http://127.0.0.1:{stripe.server_port}",
        "STRIPE_API_KEY": "key",
        "STRIPE_WEBHOOK_SECRET": "secret",
        "RATION_URL": f"http://127.0.0.1:{server.admin_port}",
        "RATION_TOKEN": server.bearer()["Authorization"].split()[1],
    }
    spawn(port, sys.executable, ROOT / "deploy/examples/stripe_webhook.py", port, env=environment)

    def send(kind="subscription", secret=b"secret"):
        body = json.dumps({"data": {"object": {"object": kind, "id": "cs_1", "customer": "cus_1"}}}).encode()
        now = int(time.time())
        signature = hmac.new(secret, b"%d.%s" % (now, body), hashlib.sha256).hexdigest()
        return request(port, "POST", "/", body, {"Stripe-Signature": f"t={now},v1={signature}"}).status

    def plan():
        return server.call("Check", holder="a", org="acme")["plan"]

    slow = threading.Event()
    stripe.subscriptions, stripe.delays = [subscription("pro", "active", 1_700_000_000)], [slow]
    assert send(secret=b"forged") == 400
    with ThreadPoolExecutor() as pool:
        late = pool.submit(send)
        eventually(lambda: not stripe.delays)
        stripe.subscriptions = [subscription("pro", "canceled", 1_700_000_000)]
        assert send() == 204
        slow.set()
        assert late.result() == 204
    assert plan() == "free"
    stripe.subscriptions.append(subscription("enterprise", "active", 1_700_000_001))
    assert [send("checkout.session"), send("checkout.session"), send()] == [204] * 3
    assert (plan(), balance(server, "acme")) == ("enterprise", 500)


@pytest.mark.one_store
def test_a_charge_that_comes_after_its_total_has_ended_gets_what_was_left_of_the_quota(
    serve, stack, tmp_path
):
    valkey = Valkey(stack, tmp_path, "--appendonly", "yes", "--appendfsync", "always").start()
    first, late = start_fleet(serve, valkey, POLICY, count=2)
    spend(first, "billed", 290, "Charge")
    valkey.kill()
    assert spend(late, "billed", 40, "Charge")["degraded"]
    time.sleep(1.2)
    late.kill()
    valkey.start()
    await_calm([first])
    eventually(lambda: first.try_admin("ListUsage").status == 200)
    subscribe_anew(first, "billed")
    valkey("DEL", *valkey("KEYS", "*archive"))  # as if it had been waited for an hour
    eventually(lambda: rows(first)[0]["ended"])
    late.start()
    eventually(lambda: [(row["used"], row["included"]) for row in rows(first)] == [(290, 300), (40, 10)])


@pytest.mark.one_store
def test_a_rate_and_an_overage_are_set_apart_without_losing_each_other(serve):
    server = serve(POLICY)

    def set_org(*words, **options):
        done = server.cli("org", "set", "acme", *words, **options)
        return done.stderr, server.admin("GetOrg", name="acme")["account"]["limits"]["tokens"]

    assert "error" not in set_org("--limit", "tokens=900/month")[0]
    for words, expected in [
        (["--overage", "tokens=allow"], ("900/month", "allow")),
        (["--limit", "tokens=800/month"], ("800/month", "allow")),
        (["--limit", "tokens=700/month", "--overage", "tokens=refuse"], ("700/month", "refuse")),
    ]:
        override = set_org(*words)[1]
        assert (override["rate"], override["overage"]) == expected
    brief = ["--limit", "tokens=5/month", "--until", "2999-01-01"]
    message, override = set_org(*brief, code=2)
    assert ("end together" in message, override["rate"]) == (True, "700/month")
    assert "overage" not in set_org(*brief, "--clear", "limits.tokens")[1]


def test_usage_shows_no_overage_that_the_report_lacks(serve):
    server = serve(POLICY)
    server.admin("SetOrg", name="acme", limits={"tokens": {"rate": "900/month"}})
    spend(server, "acme", 500)

    def included(rate):
        server.admin("SetOrg", name="acme", limits={"tokens": {"rate": f"{rate}/month"}})
        return server.admin("GetUsage", caller={"org": "acme"})["budgets"][0]["recorded"]["included"]

    assert [included(rate) for rate in (100, 600, 2000)] == [900, 600, 2000]


@pytest.mark.one_store
def test_credit_that_another_replica_has_spent_stays_spent_while_valkey_is_away(serve, stack, tmp_path):
    valkey = Valkey(stack, tmp_path).start()
    spender, other = start_fleet(
        serve, valkey, "limits: {wallet: {algorithm: prepaid, unit: tokens}}", count=2
    )
    spender.admin("Grant", holder="a", limit="wallet", amount=900, id="first")
    assert spender.consume(holder="a", cost={"tokens": 900})["status"] == 200
    eventually(lambda: other.metrics()['live_counters{class="balance"}'] == 1)
    valkey.kill()
    decision = other.consume(holder="a", cost={"tokens": 1})
    assert (decision["status"], decision["degraded"]) == (402, True)


def test_use_from_before_recording_began_counts_towards_an_overage(serve):
    policy = "limits: {tokens: {rate: 1000/month, per: org, unit: tokens, overage: allow%s}}"
    server = serve(policy % "")
    spend(server, "acme", 900)
    server.reload(policy % ", record: true")
    spend(server, "acme", 300)
    assert [(row["used"], row["overage"]) for row in rows(server)] == [(300, 200)]


@pytest.mark.one_store
def test_a_balance_never_pays_for_a_budget_that_others_share(serve):
    policy = "limits: {api: {rate: 5/month, overage: wallet}, wallet: {algorithm: prepaid}}"
    server = serve(policy, "--max-memory", "1MiB", build=RELEASE)
    server.admin("Grant", holder="late", limit="wallet", amount=9, id="first")
    flood(server, {"holder": "h########"}, 30_000)
    assert server.consume(holder="late")["status"] == 429
    assert server.admin("GetUsage", caller={"holder": "late"}, limit="wallet")["budgets"][0]["balance"] == 9


def test_only_what_was_let_past_a_quota_is_overage(serve):
    server = serve(POLICY)

    def overage(org):
        return sum(row["overage"] for row in rows(server, org=org))

    def set_quota(org, rate, overage):
        server.admin("SetOrg", name=org, limits={"tokens": {"rate": f"{rate}/month", "overage": overage}})

    set_quota("downgraded", 900, "allow")
    spend(server, "downgraded", 500)
    set_quota("downgraded", 100, "allow")
    spend(server, "downgraded", 7)
    assert overage("downgraded") == 7

    set_quota("reset", 100, "refuse")
    spend(server, "reset", 100)
    server.admin("Reset", caller={"org": "reset"})
    settle(server, spend(server, "reset", 90)["receipt"], 130)
    assert overage("reset") == 0

    settle(server, spend(server, "billed", 280)["receipt"], 350)
    settle(server, spend(server, "billed", 40)["receipt"], 30)
    spend(server, "billed", 5, "Refund")
    assert overage("billed") == 75
    set_quota("billed", 360, "allow")
    spend(server, "billed", 1)
    assert overage("billed") == 16


def test_a_grant_says_when_no_record_has_its_name(serve):
    server = serve(POLICY)
    said = [server.cli("grant", "wallet", 5, "--org", org, "--id", "a").stderr for org in ("pays", "payz")]
    assert ["no record has this name" in each for each in said] == [False, True]


APART = """
limits:
  tokens: {rate: 9000/month, per: org, unit: tokens, record: true, settle_within: 1h}
  wallet: {algorithm: prepaid, per: org, unit: tokens}
"""


def durable_fleet(serve, stack, tmp_path, policy, *flags):
    valkey = Valkey(stack, tmp_path, "--appendonly", "yes", "--appendfsync", "always").start()
    return valkey, start_fleet(serve, valkey, policy, *flags)


@contextlib.contextmanager
def outage(valkey, fleet):
    valkey.kill()
    for each in fleet:
        eventually(each.alarms)
    yield
    valkey.start()
    await_calm(fleet)


def books(server, org):
    """Its total, its window's count and its balance."""
    window = server.admin("GetUsage", caller={"org": org}, limit="tokens")["budgets"][0]
    return totals(server)[org], window["used"], balance(server, org)


@pytest.mark.one_store
@pytest.mark.parametrize("fallback", ["share", "refuse"])
def test_a_refund_in_an_outage_gives_back_all_that_was_spent_and_no_more(serve, stack, tmp_path, fallback):
    valkey, fleet = durable_fleet(serve, stack, tmp_path, APART, "--valkey-fallback", fallback)
    first, second, _ = fleet
    left = {"same": 100, "other": 100, "lower": 100, "meanwhile": 100, "excess": 0, "nothing": 0}
    for org in left:
        grant(first, 1000, "x", org)
    receipts = {org: spend(first, org, 600)["receipt"] for org in ("same", "other", "lower", "excess")}
    with outage(valkey, fleet):
        spend(first, "same", 500, "Refund")
        spend(first, "meanwhile", 600, "Charge")
        for org, tokens in ("other", 500), ("meanwhile", 500), ("excess", 700), ("nothing", 50):
            assert spend(second, org, tokens, "Refund")["degraded"]
        assert settle(first, receipts["lower"], 100) == "SETTLED"
    assert {org: books(first, org) for org in left} == {org: (n, n, 1000 - n) for org, n in left.items()}
    assert rows(first, org="nothing") == []
    spend(first, "excess", 30)
    assert books(first, "excess") == (30, 30, 970)


@pytest.mark.one_store
def test_a_backup_from_an_outage_pays_nothing_again(serve, stack, tmp_path):
    valkey, fleet = durable_fleet(serve, stack, tmp_path, APART)
    first = fleet[0]
    grant(first, 9000, "x")
    with outage(valkey, fleet):
        spend(first, "pays", 1000)
        assert run("backup", "--data", first.data, tmp_path / "backup").returncode == 0
        spend(first, "pays", 200)
    with outage(valkey, fleet):
        spend(first, "pays", 30)
    first.stop()
    shutil.copytree(tmp_path / "backup", first.data, dirs_exist_ok=True)
    first.start()
    await_calm(fleet)
    assert books(first, "pays") == (1230, 1230, 7770)
    with outage(valkey, fleet):
        spend(first, "pays", 4)
    assert books(first, "pays") == (1234, 1234, 7766)


@pytest.mark.one_store
def test_in_an_outage_a_balance_pays_only_past_its_quota_and_the_rest_shows_as_overage(
    serve, stack, tmp_path
):
    valkey, fleet = durable_fleet(serve, stack, tmp_path, APART.replace("1h", "1h, overage: wallet"))
    first, second, _ = fleet
    orgs = ["room", "settled", "crossed", "unseen"]
    for org in orgs:
        grant(first, 9000, "x", org)
    spend(first, "crossed", 8000)
    spend(first, "unseen", 9000)
    with outage(valkey, fleet):
        assert [spend(first, "room", 1000)["status"] for _ in range(7)] == [200] * 6 + [402]
        assert settle(first, spend(first, "settled", 10)["receipt"], 8000) == "SETTLED"
        assert [spend(first, "crossed", 600)["status"] for _ in range(3)] == [200] * 3
        spend(second, "unseen", 700)
    assert [balance(first, org) for org in orgs] == [9000, 9000, 8200, 9000]
    for field, expected in (
        ("used", [6000, 8000, 9800, 9700]),
        ("prepaid", [0, 0, 800, 0]),
        ("overage", [0, 0, 0, 700]),
    ):
        assert [totals(first, field)[org] for org in orgs] == expected


@pytest.mark.one_store
def test_a_settle_in_an_outage_charges_only_what_its_true_receipt_lacks(serve, stack, tmp_path):
    valkey, fleet = durable_fleet(serve, stack, tmp_path, APART)
    first, second, _ = fleet
    final = {"repeat": 1000, "raised": 1000, "both": 1000, "running": 900}
    for org in final:
        grant(first, 9000, "x", org)
    receipts = {org: spend(first, org, 600)["receipt"] for org in final}
    settle(second, receipts["repeat"], 1000)
    settle(second, receipts["raised"], 800, keep_open=True)
    settle(second, receipts["both"], 600, keep_open=True)
    with outage(valkey, fleet):
        for org in "repeat", "raised", "both":
            assert [settle(first, receipts[org], 1000) for _ in range(2)] == ["SETTLED", "ALREADY_SETTLED"]
        assert settle(second, receipts["both"], 1000) == "SETTLED"
        for tokens in range(700, 901, 10):
            assert settle(first, receipts["running"], tokens, keep_open=True) == "SETTLED"
        first.kill()
        first.start()
    assert {org: books(first, org) for org in final} == {org: (n, n, 9000 - n) for org, n in final.items()}
    assert [settle(second, receipts[org], 50) for org in final] == ["ALREADY_SETTLED"] * 3 + ["SETTLED"]
    assert books(first, "running") == (50, 50, 8950)


@pytest.mark.one_store
def test_a_settle_whose_receipt_lapses_in_the_outage_gives_back_but_takes_no_more(serve, stack, tmp_path):
    valkey, fleet = durable_fleet(serve, stack, tmp_path, APART.replace("1h", "3s"))
    first = fleet[0]
    settled = {"lower": 100, "higher": 900}
    for org in settled:
        grant(first, 1000, "x", org)
    receipts = {org: spend(first, org, 600)["receipt"] for org in settled}
    with outage(valkey, fleet):
        assert [settle(first, receipts[org], tokens) for org, tokens in settled.items()] == ["SETTLED"] * 2
        time.sleep(3)
    assert [books(first, org) for org in settled] == [(100, 100, 900), (600, 600, 400)]


@pytest.mark.one_store
def test_a_refund_that_is_on_its_way_as_valkey_stalls_counts_once(serve, stack, tmp_path):
    valkey, fleet = durable_fleet(serve, stack, tmp_path, APART)
    for org in "abc":
        grant(fleet[0], 1000, "x", org)
        spend(fleet[0], org, 600)
        with valkey.paused():
            assert spend(fleet[0], org, 500, "Refund")["degraded"]
            time.sleep(0.1)
        await_calm(fleet)
        assert books(fleet[1], org) == (100, 100, 900)


@pytest.mark.one_store
def test_in_an_outage_a_balance_pays_nothing_for_an_earlier_subscriptions_use(serve, stack, tmp_path):
    valkey, fleet = durable_fleet(serve, stack, tmp_path, POLICY)
    grant(fleet[0], 1000, "x")
    spend(fleet[0], "pays", 300)
    subscribe_anew(fleet[0], "pays")
    with outage(valkey, fleet):
        assert [spend(fleet[0], "pays", 70)["status"] for _ in range(4)] == [200] * 4
    assert balance(fleet[0]) == 1000
