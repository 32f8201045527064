""" "Change a limit at 3 a.m." """

import json
import signal
import threading
import time

import pytest
from harness import eventually, key_hash


def policy(count):
    return f"limits:\n  api:\n    rate: {count}/hour\n"


def in_place(server, text):
    server.policy.write_text(text)


def renamed_over(server, text):
    (server.folder / "draft").write_text(text)
    (server.folder / "draft").rename(server.policy)


def as_a_config_map(server, text):
    version = server.folder / f"..{time.monotonic_ns()}"
    version.mkdir()
    (version / "policy.yaml").write_text(text)
    (server.folder / "..data_tmp").symlink_to(version.name)
    (server.folder / "..data_tmp").rename(server.folder / "..data")
    if not server.policy.is_symlink():
        server.policy.symlink_to("..data/policy.yaml")


def signalled(server, text):
    server.policy.write_text(text)
    if server.process:
        server.process.send_signal(signal.SIGHUP)


@pytest.mark.parametrize("edit", [in_place, renamed_over, as_a_config_map, signalled])
def test_an_edit_drops_no_call_and_refills_no_budget(prepare, edit):
    server = prepare(None)
    edit(server, policy(100_000))
    server.start()
    statuses, done = [], threading.Event()

    def call_until_done():
        while not done.is_set():
            statuses.append(server.post("Consume", {"holder": "a"}).status)

    thread = threading.Thread(target=call_until_done)
    thread.start()
    for count in 200_000, 300_000:
        edit(server, policy(count))
        eventually(lambda count=count: server.left("other") == count)
    done.set()
    thread.join()
    assert (set(statuses), server.left("a")) == ({200}, 300_000 - len(statuses))


def test_sighup_reloads_a_file_that_looks_unchanged(serve):
    server = serve()
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: server.metrics()['policy_reloads_total{result="success"}'] == 1)


@pytest.mark.parametrize(
    ("text", "words"),
    [("limits: {api: {rate: 9/hor}}", ":1:22: error"), ("", "no limits"), (None, "No such file")],
)
def test_a_bad_file_keeps_the_last_good_policy_and_shows_everywhere(serve, text, words):
    server = serve(policy(5))
    server.policy.unlink() if text is None else server.policy.write_text(text)
    eventually(lambda: words in server.log)
    assert words in server.cli("status", code=1).stdout
    assert (server.metrics()["policy_stale"], server.left("a")) == (1, 5)
    assert server.reload(policy(7)) is None
    assert (server.metrics()["policy_stale"], server.left("a")) == (0, 7)


@pytest.mark.parametrize("is_new_file", [False, True])
def test_a_file_that_is_still_being_written_is_not_loaded_though_its_start_is_valid(serve, is_new_file):
    server = serve(policy(5))
    if is_new_file:
        server.policy.unlink()
    with server.policy.open("w") as file:
        print(policy(999), file=file, flush=True)
        eventually(lambda: "still being written" in server.admin("GetStatus").get("reloadError", ""))
        assert server.left("a") == 5
        print("  more: 1/s", file=file)
    eventually(lambda: server.left("a") == 999)


BEFORE = f"""
limits:
  api: {{rate: 5/minute}}
  gone: {{rate: 5/minute}}
  bucket: {{rate: 5/minute, burst: 5}}
plans: {{pro: {{}}, old: {{}}}}
holders: {{filed: {{plan: pro, keys: {{k: "{key_hash("k")}"}}}}}}
"""
AFTER = """
limits:
  api: {rate: 5/minute}
  bucket: {rate: 9/minute, burst: 5, per: key}
plans: {pro: {limits: {api: 5/hour}}}
holders: {filed: {plan: pro, subscription: active}}
"""


def test_validate_against_foretells_what_a_reload_then_refuses(serve, tmp_path):
    server = serve(BEFORE)
    server.admin("SetHolder", name="a", plan="old")
    server.admin("SetOrg", name="o", limits={"gone": {"rate": "1/minute"}})
    server.admin("SetHolder", name="filed", subscription="canceled")
    (tmp_path / "next.yaml").write_text(AFTER)
    words = ["validate", tmp_path / "next.yaml", "--against", f"127.0.0.1:{server.admin_port}"]
    diff = json.loads(server.cli(*words, "--json", code=1).stdout)
    assert {
        "~ limits.bucket.rate: 5/minute -> 9/minute",
        "- plans.old: {}",
        "+ limits.bucket.per: key",
    } <= set(diff["changes"])
    assert diff["freshCounters"] == [
        "api, for the plan pro: its window has another length",
        "bucket: its `per` changed",
    ]
    assert [('"old"' in line, '"gone"' in line) for line in diff["orphans"]] == [(True, False), (False, True)]

    assert 'the stored holder "a"' in server.reload(AFTER)
    server.stop()
    assert 'the stored holder "a"' in server.refuse_to_start()
    server.policy.write_text(BEFORE)
    server.start()
    server.cli("holder", "set", "a", "--plan", "pro")
    server.cli("org", "set", "o", "--clear", "limits.gone")
    assert "would load" in server.cli(*words).stdout
    assert server.reload(AFTER) is None
    eventually(lambda: "the file's subscription (active) is hidden by a stored one (canceled)" in server.log)
