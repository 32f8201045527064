"""Roles, the audit trail, notifications and webhooks."""

import base64
import json
import re
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import standardwebhooks
from fleet import race, start_fleet
from harness import ASAN, RELEASE, ROOT, eventually, key_hash, request
from test_billing import subscribe_anew
from test_reliability import with_faults
from valkey import Cluster, Valkey

POLICY = """
limits:
  api: {rate: 100/month, anchor: billing, per: org, notify: [50%, 80%, 100%], settle_within: 1h}
  own: {rate: 1000/hour, ban: 1h}
  wallet: {algorithm: prepaid, unit: tokens, notify: [10, 0], routes: [/paid]}
holders: {alice: {limits: {own: 5/hour}}}
orgs: {acme: {}}
"""
TOKENS = "old\nr read\ns support Sam from support\nb\tbilling stripe\n"
WRITERS = {
    "b": "SetHolder DeleteHolder SetOrg DeleteOrg CreateKey RegisterKey RevokeKey RotateKey Grant Import",
    "s": "Reset",
}
READING = "GetHolder ListHolders GetOrg ListOrgs ListKeys GetActivity GetTop GetNearest GetUsage ListUsage ListEvents Explain Check GetStatus GetPolicy DiffPolicy"
SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()


def with_roles(serve, tmp_path, policy=POLICY):
    (tmp_path / "roles").write_text(TOKENS)
    server = serve(policy, "--admin-token-file", tmp_path / "roles")
    (server.data / "admin.token").write_text("old")
    return server


def ask(server, token, method, **fields):
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    return request(
        server.admin_port, "POST", f"/ration.v1.Admin/{method}", json.dumps(fields).encode(), headers
    )


def events(server, *types, **query):
    found = server.admin("ListEvents", page_size=5000, **query).get("events", [])
    return [event for event in found if not types or event["type"] in types]


@pytest.mark.one_store
def test_each_method_is_open_to_exactly_its_roles(serve, tmp_path):
    server = with_roles(serve, tmp_path)
    for method in re.findall(r"rpc (\w+)", (ROOT / "proto/ration/v1/admin.proto").read_text()):
        for token in "old", "r", "s", "b":
            is_open = token == "old" or method in (READING + " " + WRITERS.get(token, "")).split()
            reply = ask(
                server,
                token,
                method,
                **({"name": "a", "plan": "x"} if method.startswith("Set") and method != "Settle" else {}),
            )
            assert (reply.json.get("code") != "permission_denied") == is_open, (method, token)
            assert reply.status not in (401, 501)


@pytest.mark.one_store
def test_support_sets_and_clears_only_brief_overrides(serve, tmp_path):
    server = with_roles(serve, tmp_path)
    soon, late = (
        subprocess.check_output(["date", "-uI", "-d", f"{days} days"], text=True).strip() for days in (29, 33)
    )
    brief = {"rate": "9/hour", "until": soon}
    server.admin("SetHolder", name="vip", limits={"own": {"rate": "9/hour"}})
    for method, fields in [
        ("SetHolder", {"name": "bob", "limits": {"own": {"rate": "9/hour"}}}),
        ("SetHolder", {"name": "bob", "limits": {"own": brief | {"until": late}}}),
        ("SetHolder", {"name": "bob", "limits": {"any text": brief | {"until": "2001-01-01"}}}),
        ("SetHolder", {"name": "bob", "limits": {"own": brief}, "disabled": False}),
        ("SetHolder", {"name": "bob", "limits": {"wallet": brief | {"rate": "unlimited"}}}),
        ("SetHolder", {"name": "alice", "limits": {"own": brief}}),
        ("SetHolder", {"name": "vip", "limits": {"own": brief}}),
        ("SetHolder", {"name": "vip", "clear": ["limits.own"]}),
        ("SetHolder", {"name": "vip", "clear": ["*"]}),
        ("SetOrg", {"name": "acme", "limits": {"api": brief | {"overage": "allow"}}}),
        ("SetOrg", {"name": "new", "limits": {"api": brief}}),
    ]:
        assert ask(server, "s", method, **fields).status == 403, fields
    assert ask(server, "s", "SetHolder", name="bob", limits={"own": brief}).status == 200
    assert ask(server, "s", "SetHolder", name="bob", clear=["limits.own"]).status == 200
    assert [event["actor"] for event in events(server)] == ["admin", "Sam from support", "Sam from support"]


@pytest.mark.one_store
@pytest.mark.parametrize("line", ["SECRET root", "read SECRET", "SECRET read # mine", "SECRET\nSECRET read"])
def test_a_wrong_token_line_is_named_but_not_repeated(prepare, tmp_path, line):
    (tmp_path / "roles").write_text(line)
    message = prepare(POLICY, "--admin-token-file", tmp_path / "roles").refuse_to_start()
    assert re.search(r"roles:[12]: ", message)
    assert "SECRET" not in message


def test_every_admin_write_leaves_its_trace_through_a_crash(serve, tmp_path):
    server = with_roles(serve, tmp_path)
    for _ in range(2):
        ask(server, "b", "SetHolder", name="alice", org="acme", limits={"own": {"rate": "7/hour"}})
    raw = ask(server, "b", "CreateKey", holder="alice", id="ci").json["apiKey"]
    server.consume(api_key=raw)
    ask(server, "s", "Reset", caller={"api_key": raw}, limit="own")
    ask(server, "b", "Grant", holder="alice", limit="wallet", amount=50, id="x")
    ask(server, "b", "RevokeKey", holder="alice", id="ci")
    (tmp_path / "many").write_text("holder\n" + "".join(f"h{number}\n" for number in range(4500)))
    server.cli("import", tmp_path / "many")
    server.admin("DeleteHolder", name="h1")
    server.kill()
    found = events(server.start())
    assert [(each["type"], each["actor"], each.get("before"), each.get("after")) for each in found] == [
        (
            "account.changed",
            "stripe",
            {"limits.own": "5/hour"},
            {"limits.own": "7/hour", "org": "acme", "stored": "true"},
        ),
        ("key.changed", "stripe", None, {"stored": "true"}),
        ("budget.reset", "Sam from support", {"used": "1"}, {"used": "0"}),
        ("credits.granted", "stripe", {"granted": "0"}, {"granted": "50"}),
        ("key.changed", "stripe", None, {"revoked": "true"}),
        ("account.changed", "admin", None, {"imported": "true"}),
        ("account.changed", "admin", {"stored": "true"}, None),
    ]
    assert events(server, holder="alice") == events(server, org="acme") == found[:5]
    assert events(server, after=found[4]["id"]) == found[5:]
    assert server.admin("ListEvents", latest=True, page_size=2, holder="alice")["events"] == found[3:5]
    shown = server.cli("events", "--holder", "alice").stdout
    assert re.search(r"account.changed  by stripe .* limits.own: 5/hour -> 7/hour", shown)
    assert raw[3:] not in json.dumps(found) + server.log


@pytest.mark.one_store
@pytest.mark.parametrize("whose", [{}, {"holder": "alice"}])
def test_paging_back_skips_no_event(serve, whose):
    server = serve(POLICY)
    server.admin("SetHolder", name="alice", keys=[{"hash": key_hash(f"{number}")} for number in range(6)])
    expected, found = events(server), []
    query = whose | {"latest": True, "page_size": 2}
    while page := server.admin("ListEvents", before=found[0]["id"] if found else 0, **query).get("events"):
        found = page + found
    assert (len(found), found) == (7, expected)


@pytest.mark.one_store
def test_an_imports_event_counts_no_record_that_was_skipped(serve):
    server = serve(POLICY)
    server.admin(
        "Import", records=[{"holder": {"name": "a", "keys": [{"hash": "?"}]}}, {"holder": {"name": "b"}}]
    )
    assert [event["records"] for event in events(server)] == [1]


def test_events_and_totals_wait_while_the_archive_cannot_be_written(serve, tmp_path):
    policy = POLICY.replace("anchor: billing", "record: true")
    server = serve(policy, environment=with_faults(tmp_path) | {"FAULT_ONLY": "/archive/"})
    (tmp_path / "fault").write_text("full")
    server.admin("SetHolder", name="bob", org="acme")
    assert server.consume(holder="bob", cost={"requests": 50})["status"] == 200
    eventually(lambda: "archive" in server.alarms())
    assert server.metrics()["disk_alarm"] == 1
    eventually(lambda: "cannot use the archive: No space left" in server.log)
    assert server.consume(holder="bob")["status"] == 200
    assert server.try_admin("ListUsage", limit="api").json["code"] == "unavailable"
    assert server.admin("ListEvents") == {"incomplete": True}

    server.kill()
    (tmp_path / "fault").unlink()
    server.start()
    (tmp_path / "fault").write_text("full")
    server.consume(holder="bob", cost={"requests": 29})
    eventually(lambda: "archive" in server.alarms())
    (tmp_path / "fault").unlink()
    eventually(lambda: "archive" not in server.alarms() and len(events(server)) == 3)
    assert sorted(event.get("percent", 0) for event in events(server)) == [0, 50, 80]
    assert [row["used"] for row in server.admin("ListUsage", limit="api")["rows"]] == [80]


def test_thresholds_are_told_once_a_window_and_balances_at_each_fall(serve):
    server = serve(POLICY)
    call = {"holder": "bob", "org": "acme"}
    server.call("Settle", receipt=server.consume(**call)["receipt"], cost={"requests": 85})
    server.admin("Reset", caller={"org": "acme"})
    server.kill()
    server.start().consume(**call, cost={"requests": 100})
    subscribe_anew(server, "acme")
    server.consume(**call, cost={"requests": 50})
    told = events(server, "quota.reached", org="acme")
    assert [(each["percent"], each["used"]) for each in told] == [(50, 85), (80, 85), (100, 100), (50, 50)]

    for name, amount, tokens in ("x", 15, 3), ("y", -2, 0), ("z", 20, 30):
        server.admin("Grant", holder="carol", limit="wallet", amount=amount, id=name)
        server.consume(holder="carol", path="/paid", cost={"tokens": tokens})
    assert [(each["threshold"], each["balance"]) for each in events(server, "credits.low")] == [
        (10, 10),
        (10, 0),
        (0, 0),
    ]
    for _ in range(8):
        server.consume(holder="alice")
    assert [each["holder"] for each in events(server, "ban.started")] == ["alice"]


@pytest.mark.one_store
def test_callers_events_never_displace_those_of_admins(serve):
    server = serve("limits: {api: {rate: 1/month, notify: 100%}}", "--events-disk", "1MiB", build=RELEASE)
    server.admin("SetHolder", name="first")
    server.load("batch", 300, 30000)
    eventually(lambda: len(events(server)) < 5000)
    found = events(server)
    assert (found[0]["holder"], found[-1]["type"]) == ("first", "quota.reached")


def test_a_flood_of_events_stays_bounded_and_a_threshold_is_told_afterwards(serve):
    policy = """limits:
      noisy:
        rate: 100/month
        costs: {/v1/items/**: 100}
        routes: [/v1/items/**]
        notify: [10%, 20%, 30%, 40%, 50%, 60%, 70%, 80%, 90%, 100%]
      quiet: {rate: 10/month, routes: [/quiet], notify: 50%}
    """
    server = serve(policy, "--max-memory", "16MiB", "--events-disk", "4MiB", build=RELEASE)
    with ThreadPoolExecutor() as pool:
        flood, most_bytes = pool.submit(server.load, "batch", 500, 50_000), 0
        while not flood.done():
            most_bytes = max(most_bytes, server.metrics()['memory_used_bytes{class="event"}'])
            assert (
                server.consume(holder="a", idempotency_key=str(time.time()), retry_within_ms=250)["status"]
                == 200
            )
    server.consume(holder="a", path="/quiet", cost={"requests": 6})
    eventually(lambda: server.call("Charge", holder="a", path="/quiet") and events(server, holder="a"))
    assert (most_bytes < 4 << 20, len(events(server, holder="a"))) == (True, 1)
    assert (server.data / "archive/data.mdb").stat().st_size < 32 << 20
    assert "notifications are put off" in server.log


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.is_awake.wait()
        payload = standardwebhooks.Webhook(self.server.secret).verify(body, dict(self.headers))
        assert self.headers["webhook-id"] == str(payload["data"]["id"])
        status = self.server.status if self.path == "/hook" else 200
        if status == 200:
            self.server.taken.append(payload["data"])
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        if status == 429:
            self.send_header("Retry-After", "600")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver(stack, tmp_path):
    receiver = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Receiver))
    receiver.secret, receiver.status, receiver.taken, receiver.is_awake = SECRET, 200, [], threading.Event()
    receiver.is_awake.set()
    (tmp_path / "secret").write_text(SECRET + "\n")
    url = f"http://127.0.0.1:{receiver.server_port}/hook"
    receiver.flags = ["--webhook-url", url, "--webhook-secret-file", tmp_path / "secret"]
    threading.Thread(target=receiver.serve_forever, daemon=True).start()
    stack.callback(receiver.shutdown)
    stack.callback(receiver.is_awake.set)
    return receiver


def once_each(taken):
    return list({event["id"]: event for event in taken}.values())


@pytest.mark.one_store
@pytest.mark.parametrize("status", [410, 429])
def test_a_receiver_that_asks_to_be_left_alone_is(serve, receiver, status):
    receiver.status = status
    server = serve(POLICY, *receiver.flags)
    server.admin("SetHolder", name="a")
    eventually(lambda: str(status) in server.alarms())
    receiver.status = 200
    time.sleep(1.5)  # twice the usual wait
    assert not receiver.taken
    server.stop()
    server.start()
    assert eventually(lambda: receiver.taken)[0]["holder"] == "a"


@pytest.mark.parametrize("fault", [500, 307, "slow"])
def test_a_receiver_that_fails_loses_nothing_and_shows_in_status(serve, receiver, tmp_path, fault):
    server = serve(POLICY, *receiver.flags)
    if fault == "slow":
        receiver.is_awake.clear()
    else:
        receiver.status = fault
    for number in range(3):
        server.admin("SetHolder", name=f"h{number}")
    eventually(
        lambda: server.metrics()["webhook_backlog"] == 3 == server.admin("GetStatus")["webhookBacklog"]
    )
    assert server.consume(holder="a")["status"] == 200
    if fault != "slow":
        eventually(lambda: f"it answered {fault}" in server.alarms())
    assert not receiver.taken
    server.kill()
    receiver.status = 200
    receiver.is_awake.set()
    server.start()
    eventually(lambda: once_each(receiver.taken) == events(server))

    receiver.secret = "whsec_" + base64.b64encode(bytes(24)).decode()
    (tmp_path / "secret").write_text(f"{SECRET}\r\n{receiver.secret}\r\n")
    server.admin("SetHolder", name="last")
    eventually(lambda: receiver.taken[-1]["holder"] == "last" and not server.metrics()["webhook_backlog"])
    assert not server.alarms()


@pytest.mark.one_store
@pytest.mark.parametrize("kind", [Valkey, Cluster])
def test_a_fleet_tells_each_threshold_once_and_goes_on_without_its_leader(
    serve, stack, tmp_path, receiver, kind
):
    valkey = kind(stack, tmp_path).start()
    fleet = start_fleet(serve, valkey, POLICY, *receiver.flags, build=RELEASE)
    race(fleet, [{"holder": "a", "org": f"o{number % 2}"} for number in range(300)])
    found = events(fleet[2])
    for org in "o0", "o1":
        assert [each["percent"] for each in found if each["org"] == org] == [50, 80, 100]
    eventually(
        lambda: not any(each.metrics()["webhook_backlog"] for each in fleet) and len(receiver.taken) >= 6
    )
    assert receiver.taken == found == events(fleet[1])
    for each in reversed(fleet):  # the first one leads
        eventually(lambda: events(fleet[0]) == events(fleet[1]) == events(fleet[2]))
        each.admin("SetHolder", name=each.folder.name)
        each.kill()
        eventually(lambda each=each: receiver.taken[-1].get("holder") == each.folder.name)
        each.start()
    assert [len(events(each)) for each in fleet] == [9] * 3


@pytest.mark.one_store
def test_events_survive_a_valkey_that_is_emptied_at_once(serve, stack, tmp_path):
    valkey = Valkey(stack, tmp_path).start()
    leader, other = start_fleet(serve, valkey, POLICY, count=2)
    leader.kill()
    other.admin("SetHolder", name="bob")
    other.consume(holder="bob", cost={"requests": 50})
    other.kill()
    valkey("FLUSHALL")
    leader.start(), other.start()
    eventually(lambda: [each["type"] for each in events(leader)] == ["account.changed", "quota.reached"])


@pytest.mark.one_store
def test_follow_prints_events_as_they_come(serve, stack):
    server = serve(POLICY)
    words = [
        ASAN / "ration",
        "events",
        "--follow",
        "--json",
        "--admin",
        server.admin_port,
        "--data",
        server.data,
    ]
    follower = stack.enter_context(subprocess.Popen(list(map(str, words)), stdout=subprocess.PIPE))
    stack.callback(follower.kill)
    for name in "ab":
        server.admin("RegisterKey", holder="alice", id=name, hash=key_hash(name))
        while (event := json.loads(follower.stdout.readline()))["type"] != "key.changed":
            pass
        assert event["keyId"] == name
