"""A write changes what it names and nothing else, and every view says what is enforced."""

import itertools
import re

import pytest
from harness import key_hash, remaining

POLICY = f"""
limits:
  api: {{rate: 10/hour}}
  team: {{rate: 50/hour, per: org}}
  trial: {{rate: 100/hour, unit: tokens, when: {{attributes.tier: trial}}}}
plans: {{free: {{}}, pro: {{limits: {{api: 20/hour, team: 500/hour}}}}}}
default_plan: free
holders:
  filed:
    limits: {{api: 7/hour}}
    keys: {{ci: {{hash: "{key_hash("filed")}", attributes: {{tier: trial}}}}}}
"""


def test_registering_a_known_key_changes_only_what_is_given(serve):
    server = serve(POLICY)
    made = server.cli("key", "create", "a", "--id", "k", "--attribute", "scope=read", "--disabled")
    key = made.stdout.strip()
    assert "made a new holder a" in made.stderr
    again = server.cli("key", "register", "a", key_hash(key), "--expires", "2999-01-01", "--attribute", "x=y")
    stored = server.admin("GetHolder", name="a")["account"]["keys"]
    assert [(each["id"], each["attributes"], each["expires"]) for each in stored] == [
        ("k", {"scope": "read", "x": "y"}, "2999-01-02T00:00:00Z")
    ]
    assert (server.consume(api_key=key)["status"], "new holder" in again.stderr) == (403, False)

    server.cli(
        "key", "register", "a", key_hash(key), "--enabled", "--clear", "attributes.x", "--clear", "expires"
    )
    server.admin("SetHolder", name="a", keys=[{"hash": key_hash(key)}])
    server.admin("Import", records=[{"key": {"hash": key_hash(key)}}])
    stored = server.admin("RegisterKey", hash=key_hash(key))
    assert (stored["attributes"], "expires" in stored, server.consume(api_key=key)["status"]) == (
        {"scope": "read"},
        False,
        200,
    )
    assert server.admin("RegisterKey", hash=key_hash("filed"), expires="2999-01-01")["attributes"] == {
        "tier": "trial"
    }
    assert (
        "expires, disabled"
        in server.try_admin("RegisterKey", hash=key_hash(key), clear=["id"]).json["message"]
    )
    assert [
        server.admin("CreateKey", holder=name)["key"].get("createdHolder") for name in ("a", "filed", "typo")
    ] == [None, None, True]


def test_a_charge_lands_where_its_consume_did_whatever_became_of_the_key(serve):
    server = serve(POLICY)
    key = server.admin("CreateKey", holder="a", id="k", attributes={"tier": "trial"})["apiKey"]

    def charge(**caller):
        return remaining(server.call("Charge", cost={"tokens": 10}, **caller))

    assert charge(holder="a", key_id="k") == {"trial": 90}
    server.admin("RevokeKey", holder="a", id="k")
    server.stop()
    server.start()
    assert [charge(holder="a", key_id="k"), charge(api_key=key)] == [{"trial": 80}, {"trial": 70}]
    assert (server.consume(api_key=key)["status"], "touched no limit" in server.log) == (401, False)
    server.admin("CreateKey", holder="a", id="k")
    server.call("Charge", holder="a", key_id="k", cost={"tokens": 1, "requests": 1})
    assert server.metrics()["unmatched_settlements_total"] == 1

    decision = server.consume(holder="b", org="given")
    assert remaining(server.call("Charge", holder="b", org=decision["org"]))["team"] == 48


def test_the_same_timed_writes_leave_the_same_account_in_any_order(serve):
    server = serve(POLICY)
    writes = [
        ("SetOrg", {"plan": "pro", "subscription": "trialing", "limits": {"api": {"rate": "1/hour"}}}),
        ("DeleteOrg", {}),
        ("SetOrg", {"subscription": "active", "limits": {"team": {"rate": "2/hour"}}}),
        ("SetOrg", {"paidUntil": "2999-01-01", "clear": ["limits"]}),
        ("SetOrg", {"limits": {"trial": {"rate": "3/hour"}}}),
    ]
    for number, order in enumerate(list(itertools.permutations(range(len(writes))))[::3]):
        for second in order:
            method, fields = writes[second]
            server.admin(method, name=f"o{number}", asOf=f"2026-05-01T09:00:0{second}Z", **fields)
    server.stop()
    accounts = [account | {"name": ""} for account in server.start().admin("ListOrgs")["accounts"]]
    expected = {
        "name": "",
        "subscription": "active",
        "paidUntil": "2999-01-02T00:00:00Z",
        "limits": {"trial": {"rate": "3/hour", "burst": 0}},
        "asOf": "2026-05-01T09:00:04Z",
    }
    assert accounts == [expected] * 40


def test_a_late_write_says_which_of_its_fields_were_dropped(serve):
    server = serve(POLICY)
    server.admin("SetOrg", name="o", subscription="active", asOf="2026-05-01T09:00:05Z")
    late = server.admin("SetOrg", name="o", subscription="canceled", plan="pro", asOf="2026-05-01T09:00:03Z")
    assert (late["dropped"], late["lateFields"], late["account"]["plan"]) == (False, ["subscription"], "pro")
    for fields in {"plan": "free", "asOf": "2026-05-01T09:00:03Z"}, {"subscription": "past_due"}:
        assert (
            server.admin("SetOrg", name="o", **fields)["account"] | fields
            == server.admin("GetOrg", name="o")["account"] | fields
        )
    account = server.admin("GetOrg", name="o")["account"]
    assert (account["plan"], account["subscription"]) == ("free", "past_due")
    assert server.admin("DeleteOrg", name="o", asOf="2026-05-01T09:00:01Z")["dropped"]


def test_a_cancellation_takes_the_plan_or_says_that_it_cannot(serve):
    server = serve(POLICY)
    said = server.cli("org", "set", "c", "--plan", "pro", "--subscription", "canceled").stdout
    assert re.search(r"plan +free +default_plan.*default_plan free in place of pro", said, re.S)
    assert remaining(server.consume(holder="a", org="c")) == {"api": 9, "team": 49}
    assert "after a lapse" in server.cli("explain", "a", "--org", "c").stdout
    assert "no effect on overrides" in server.cli("holder", "set", "filed", "--org", "c").stdout
    server.reload(POLICY.replace("default_plan: free", ""))
    assert "has no effect" in server.cli("holder", "get", "filed").stdout
    assert "would have no effect" in server.admin("SetOrg", name="c", subscription="active")["notes"][0]


def test_a_lapsed_override_uncovers_the_files_in_every_view(serve):
    server = serve(POLICY)
    view = server.admin("SetHolder", name="filed", limits={"api": {"rate": "99/hour", "until": "2020-01-01"}})
    assert {"field": "limits.api", "value": "7/hour", "source": "file"} in view["values"]
    listed = server.admin("ListHolders")["accounts"][0]
    assert (
        view["account"]["limits"]["api"]["rate"],
        listed["limits"]["api"]["rate"],
        server.left("filed"),
    ) == ("7/hour", "7/hour", 7)
    assert "hidden" not in server.admin("DiffPolicy", source=POLICY)


def test_usage_goes_by_the_plan_and_status_of_the_last_call(serve):
    server = serve(POLICY)

    def api_limit():
        return server.admin("GetUsage", caller={"holder": "a"}, limit="api")["budgets"][0]["state"]["limit"]

    for _ in range(11):  # the last is refused, and so is in a row of its own
        server.consume(holder="a", plan="free")
    assert api_limit() == 10
    server.consume(holder="a", plan="pro")
    assert api_limit() == 20
    server.consume(holder="a", plan="pro", subscription="canceled")
    assert api_limit() == 10


def test_explain_says_which_plan_each_limit_took(serve):
    server = serve(POLICY)
    server.admin("SetOrg", name="planless")
    server.admin("SetHolder", name="a", org="planless", plan="pro")
    said = server.cli("explain", "a").stdout
    assert re.search(
        r"^api .* plan pro +pro \(the holder's\) .*^team .* the limit +free \(the default\)",
        said,
        re.M | re.S,
    )


def test_a_deletion_takes_the_keys_that_came_before_it_in_any_order(serve):
    server = serve(POLICY)
    for number, order in enumerate(itertools.permutations(range(3))):
        writes = [
            (
                "SetHolder",
                {"keys": [{"hash": key_hash(f"k{number}")}, {"id": "a", "hash": key_hash(f"a{number}")}]},
            ),
            ("DeleteHolder", {}),
            ("SetHolder", {"subscription": "canceled"}),
        ]
        for second in order:
            method, fields = writes[second]
            server.admin(method, name=f"h{number}", asOf=f"2026-05-01T09:00:0{second}Z", **fields)
        assert "keys" not in server.admin("GetHolder", name=f"h{number}")["account"], order


def test_a_repeated_webhook_does_not_undo_a_deletion_by_hand(serve):
    server = serve(POLICY)
    write = {"name": "w", "plan": "pro", "asOf": "2026-05-01T09:00:01Z"}
    server.admin("SetHolder", **write)
    server.cli("holder", "delete", "w")
    assert server.admin("SetHolder", **write)["dropped"]


def test_a_list_shows_the_plan_after_a_lapse_and_an_import_the_holders_that_it_made(serve):
    server = serve(POLICY)
    server.admin("SetHolder", name="gone", plan="pro", subscription="canceled")
    server.admin("SetHolder", name="here", plan="pro")
    assert server.admin("ListHolders")["lapsed"] == {"gone": "free"}
    assert server.cli("holder", "list").stdout.count("free (lapsed)") == 1
    keys = f"holder,hash\nhere,{key_hash('a')}\nheer,{key_hash('b')}\n"
    assert "made 1 new holders" in server.cli("import", "-", input=keys).stderr


def test_a_stored_override_is_shown_set_and_cleared_under_its_limits_new_name(serve):
    server = serve("limits: {old: {rate: 5/month}}")
    server.admin(
        "SetHolder", name="a", limits={"old": {"rate": "7/month", "overage": "allow"}}, as_of="2020-01-02"
    )
    assert not server.reload("limits: {new: {rate: 5/month, stored_as: old}}")
    assert server.admin("SetHolder", name="a", limits={"new": {"rate": "6/month"}}, as_of="2020-01-01")[
        "dropped"
    ]
    server.cli("holder", "set", "a", "--limit", "new=9/month")
    limits = server.admin("GetHolder", name="a")["account"]["limits"]
    assert {name: (each["rate"], each["overage"]) for name, each in limits.items()} == {
        "new": ("9/month", "allow")
    }
    assert server.admin("ListHolders")["accounts"][0]["limits"] == limits
    assert server.admin("ListEvents")["events"][-1]["before"] == {"limits.new": "7/month, overage allow"}

    assert not server.reload("limits: {newer: {rate: 5/month, stored_as: old}}")
    assert server.left("a", "newer") == 9
    server.cli("holder", "set", "a", "--clear", "limits.newer")
    assert server.left("a", "newer") == 5


@pytest.mark.one_store
def test_a_lapsed_override_is_not_in_the_way_of_an_overage(serve):
    server = serve("limits: {api: {rate: 5/month}}")
    server.admin("SetHolder", name="a", limits={"api": {"rate": "7/month", "until": "2020-01-01"}})
    server.cli("holder", "set", "a", "--overage", "api=allow")
    assert server.left("a") == 5
