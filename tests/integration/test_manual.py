"""The manual's shell examples, run as they are written but for ports and folders. test_deploy.py has deploy.md's."""

import re
from datetime import UTC, datetime

import pytest
from harness import ROOT, eventually, need, remaining
from manual import Shell, examples
from valkey import Valkey

pytestmark = pytest.mark.one_store


POLICY = re.search(r"```yaml\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[1]


def test_the_calls_of_the_readme_and_the_api_page_are_answered(serve):
    need("grpcurl")
    shell = Shell(serve("limits: {api: {rate: 5/hour}, tokens: {rate: 1000/hour, unit: tokens}}"))
    _commands, call = examples("README.md")
    for each in call, *examples("docs/api.md"):
        assert "ALLOWED" in shell(each)
    assert remaining(shell.server.call("Check", holder="alice")) == {"api": 3, "tokens": 188}


def test_the_operators_examples_do_what_they_say(serve, spawn):
    server = serve(POLICY)
    shell = Shell(server, **{"14:03": f"{datetime.now(UTC):%H:%M}"})
    start, edit, replay, accounts, webhook, ticket, backup = examples("docs/operations.md")

    (server.folder / "next.yaml").write_text(POLICY.replace("600/minute", "700/minute"))
    line = '192.0.2.1 - alice [02/Jan/2027:09:00:00 +0000] "GET / HTTP/1.1" 200 1 "-" "curl"\n'
    (server.folder / "access.log").write_text(line)
    assert "700/minute" in shell(edit)
    eventually(lambda: "700/minute" in str(server.admin("GetPolicy")))
    assert "subscription_required" in shell(replay)
    server.admin("SetOrg", name="acme")
    server.cli(
        "import", input=re.search(r"```csv\n(.*?)```", (ROOT / "docs/operations.md").read_text(), re.S)[1]
    )
    assert server.left("alice", "general") == 3334

    shell(accounts)
    assert server.call("Check", api_key="old")["holder"] == "alice"
    shell(webhook)
    request_id = re.search(r"--request-id (\S+)", ticket)[1]
    assert server.consume(holder="alice", request_id=request_id)["outcome"] == "SUBSCRIPTION_REQUIRED"
    eventually(lambda: server.admin("GetActivity", request_id=request_id).get("rows"))
    server.admin("SetOrg", name="acme", subscription="active")
    assert all("alice" in shell(each) for each in ticket.splitlines())
    shell(backup)
    assert (server.folder / "monday/data.mdb").exists()
    shell.serve(start, spawn)
    assert server.call("Check", api_key="old")["holder"] == "alice"


def test_the_move_to_replicas_keeps_a_budget(serve, spawn, stack, tmp_path):
    valkey = Valkey(stack, tmp_path).start()
    server = serve()
    shell = Shell(server, **{"redis://valkey.internal:6379": valkey.url})
    start, move = examples("docs/replicas.md")
    server.consume(holder="alice")
    server.stop()
    shell(move)
    shell.serve(start, spawn)
    eventually(lambda: server.left("alice") == 4)


def test_an_export_carries_revocations_over_a_restore(serve):
    server = serve()
    key, shell = server.admin("CreateKey", holder="a", id="k")["apiKey"], Shell(server)
    shell("ration backup /backups/old && ration key revoke a k && ration export > accounts.jsonl")
    server.stop()
    shell("cp -a /backups/old/. /var/lib/ration")
    assert server.start().consume(api_key=key)["status"] == 200
    shell("ration import accounts.jsonl")
    assert server.consume(api_key=key)["status"] == 401
