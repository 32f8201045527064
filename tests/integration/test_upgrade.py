"""What 0.1.0 has stored, and its replicas beside today's."""

import pytest
from fleet import await_calm
from harness import ASAN, ROOT, eventually, remaining, run
from valkey import Cluster, Valkey

pytestmark = pytest.mark.one_store
RELEASED = ROOT / "build/released"
POLICY = """
limits:
  api: {rate: 1/day, burst: 900}
  log: 900/hour
  month: {rate: 900/month, timezone: Europe/Berlin}
plans: {pro: {}}
"""


@pytest.fixture(autouse=True)
def _needs_the_release():
    if not (RELEASED / "ration").exists():
        pytest.skip("this clone lacks the last release's commit")


def fill(server):
    """Returns a check that it is all there."""
    server.admin("SetOrg", name="acme", plan="pro", asOf="2026-05-01T09:00:00Z")
    server.admin("SetHolder", name="a", org="acme")
    key, revoked = (server.admin("CreateKey", holder="a", id=name)["apiKey"] for name in ("ci", "old"))
    server.admin("RevokeKey", holder="a", id="old")
    for _ in range(59):
        server.consume(api_key=key)
    first = server.consume(api_key=key, idempotency_key="once")

    def assert_whole(server, spent=60):
        assert remaining(server.call("Check", api_key=key)) == dict.fromkeys(
            ["api", "log", "month"], 900 - spent
        )
        assert server.consume(api_key=key, idempotency_key="once")["decidedAtMs"] == first["decidedAtMs"]
        assert server.consume(api_key=revoked)["status"] == 401
        assert server.admin("SetOrg", name="acme", clear=["plan"], asOf="2026-05-01T08:00:00Z")["dropped"]
        assert server.call("Check", api_key=key)["plan"] == "pro"

    return assert_whole


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_a_single_servers_folder_opens_whole(serve, end):
    server = serve(POLICY, build=RELEASED)
    assert_whole = fill(server)
    getattr(server, end)()
    server.build = ASAN
    assert_whole(server.start())
    server.consume(holder="a")
    server.kill()
    assert_whole(server.start(), 61)
    server.stop()
    server.build = RELEASED
    assert "newer version" in server.refuse_to_start()


@pytest.mark.parametrize("kind", [Valkey, Cluster])
def test_a_fleet_opens_whole_once_its_old_replicas_have_stopped(serve, stack, tmp_path, kind):
    valkey = kind(stack, tmp_path).start()
    flags = "--valkey", valkey.url, "--valkey-timeout", 20000
    first, second = (serve(POLICY, *flags, build=RELEASED) for _ in range(2))
    assert_whole = fill(first)
    for server in first, second:
        server.stop()
        server.flags = server.flags[:2]
    first.build = ASAN
    fleet = first.start(), serve(POLICY, *first.flags)
    for server in fleet:
        assert_whole(server)
    for server in fleet * 10:
        server.consume(holder="a")
    assert_whole(fleet[0], 80)

    second.start()
    eventually(lambda: "0.1.0" in first.alarms() and second.alarms())


def test_what_an_old_replica_owed_is_charged(serve, stack, tmp_path):
    valkey = Valkey(stack, tmp_path, "--appendonly", "yes", "--appendfsync", "always").start()
    server = serve(POLICY, "--valkey", valkey.url, "--valkey-timeout", 1000, build=RELEASED)
    assert_whole = fill(server)
    valkey.kill()
    assert all(server.consume(holder="a")["degraded"] for _ in range(5))
    server.kill()
    valkey.start()
    server.build = ASAN
    await_calm([server.start()])
    assert_whole(server, 65)


def test_a_new_replica_does_not_start_beside_an_old_one_and_leaves_its_folder_as_it_was(
    serve, stack, tmp_path
):
    valkey = Valkey(stack, tmp_path).start()
    running, upgraded = (serve(POLICY, "--valkey", valkey.url, build=RELEASED) for _ in range(2))
    upgraded.stop()
    assert "0.1.0 are using it. Stop them all" in run(*upgraded.words()).stderr
    upgraded.start()
    eventually(lambda: not running.alarms() and not upgraded.alarms())
