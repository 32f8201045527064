"""Listing and rotating keys, and who shows in activity."""

from harness import eventually, key_hash, remaining

POLICY = f"""
limits:
  api: {{rate: 9/hour, per: key, when: {{attributes.scope: write}}}}
  team: {{rate: 1000/month, per: org, unit: tokens, settle_within: 1h}}
orgs: {{acme: {{}}}}
holders: {{alice: {{org: acme, keys: {{file: "{key_hash("in-file")}"}}}}}}
"""


def keys(server):
    return {key["id"]: key for key in server.admin("ListKeys", name="alice")["keys"]}


def test_a_rotated_key_keeps_its_attributes_and_shares_its_budget_until_it_ends(serve):
    server = serve(POLICY)
    old = server.cli("key", "create", "alice", "--id", "ci", "--attribute", "scope=write").stdout.strip()
    assert (keys(server)["ci"]["prefix"], "lastUsed" in keys(server)["ci"]) == (old[:7], False)
    server.consume(api_key=old)
    assert keys(server)["ci"]["created"][:16] <= keys(server)["ci"]["lastUsed"][:16]
    new = server.cli("key", "rotate", "alice", "ci", "--grace", "24h").stdout.strip()
    assert "lastUsed" not in keys(server)["ci"]
    assert [remaining(server.consume(api_key=key))["api"] for key in (new, old)] == [7, 6]
    assert [
        each["counter"]
        for each in server.admin("GetUsage", caller={"holder": "alice"}, limit="api")["budgets"]
    ] == ["key ci", "key file"]
    server.stop()
    shown = server.start().cli("key", "list", "alice").stdout
    assert [line.split()[1:3] for line in shown.splitlines() if line.startswith("ci-old")] == [
        [old[:7], "in"]
    ]
    server.cli("key", "revoke", "alice", "ci")
    assert [server.consume(api_key=key)["status"] for key in (new, old)] == [401, 401]

    new = server.admin("RotateKey", holder="alice", id="file", grace="0")["apiKey"]
    assert [server.consume(api_key=key, ip="192.0.2.1")["status"] for key in (new, "in-file")] == [200, 401]
    causes = [
        row.get("cause") for row in server.admin("GetActivity", holder="alice")["rows"] if row["refused"]
    ]
    assert sorted(causes) == ["key_expired", "key_revoked", "key_revoked"]
    assert server.try_admin("RotateKey", holder="alice", id="file").status == 400
    assert server.try_admin("RotateKey", holder="alice", id="ci", grace="1h").status == 404


def test_activity_says_who_spent_an_orgs_budget_and_finds_a_holder_by_address(serve):
    server = serve(POLICY)
    server.call(
        "Settle", receipt=server.consume(holder="alice", cost={"tokens": 10})["receipt"], cost={"tokens": 300}
    )
    server.call("Charge", holder="bob", org="acme", cost={"tokens": 800})
    server.call("Refund", holder="bob", org="acme", cost={"tokens": 50})
    assert server.consume(holder="carol", org="acme", ip="192.0.2.7")["status"] == 429
    server.consume(holder="dave", org="other", cost={"tokens": 5})
    members = eventually(lambda: server.admin("GetActivity", org="acme").get("members"))
    assert [(each["holder"], each["allowed"], each["refused"], each.get("spent")) for each in members] == [
        ("bob", 0, 0, {"team": 750}),
        ("alice", 1, 0, {"team": 300}),
        ("carol", 0, 1, None),
    ]
    assert "team 750" in server.cli("activity", "--org", "acme").stdout
    assert [(row["holder"], row["cause"]) for row in server.admin("GetActivity", ip="192.0.2.7")["rows"]] == [
        ("carol", "team")
    ]


def test_clearing_all_of_a_keys_fields_does_not_give_it_to_another_holder(serve):
    server = serve(POLICY)
    raw = server.admin("CreateKey", holder="alice", id="ci")["apiKey"]
    key = {"hash": key_hash(raw), "clear": ["*"]}
    assert server.try_admin("RegisterKey", holder="bob", **key).status == 409
    assert server.try_admin("RegisterKey", id="other", **key).status == 409
    assert server.try_admin("SetHolder", name="bob", keys=[key]).status == 409
    assert (
        server.try_admin(
            "RegisterKey", **key | {"holder": "alice", "id": "file", "hash": key_hash("x")}
        ).status
        == 409
    )
    assert server.consume(api_key=raw)["holder"] == "alice"
