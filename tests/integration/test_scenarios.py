import json
import random
import re
import sys
import zoneinfo
from contextlib import ExitStack
from datetime import UTC, date, datetime, time, timedelta

import pytest
import yaml
from harness import ASAN, ROOT, run
from valkey import Cluster, Valkey

sys.path.insert(0, str(ROOT / "tests/scenarios"))
import run as runner

SCENARIOS = {
    each["name"]: each
    for path in sorted((ROOT / "tests/scenarios").glob("*.yaml"))
    for each in yaml.safe_load(path.read_text())
}
for each in SCENARIOS.values():
    if ":" not in each["policy"]:
        each["policy"] = (ROOT / f"deploy/policies/{each['policy']}.yaml").read_text()
READY_POLICIES = {"buckets": "token-buckets", "fixed window": "fixed-window", "plans": "sliding-window-plans"}


@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario(name):
    assert runner.first_fault(ASAN / "ration", SCENARIOS[name]) is None


@pytest.mark.parametrize("kind", [Valkey, Cluster])
def test_every_scenario_holds_on_three_replicas_that_take_turns(tmp_path, monkeypatch, kind):
    with ExitStack() as stack:
        monkeypatch.setenv("VALKEY_URL", kind(stack, tmp_path).start().url)
        faults = {
            name: runner.first_fault(ASAN / "tests/fleet_replay", each) for name, each in SCENARIOS.items()
        }
    assert {name: fault for name, fault in faults.items() if fault} == {}


@pytest.mark.parametrize("name", [name for name in SCENARIOS if name.split(" - ")[0] in READY_POLICIES])
def test_the_ready_policies_follow_their_schemes(name):
    accounts = {
        key: value
        for key, value in yaml.safe_load(SCENARIOS[name]["policy"]).items()
        if key in ("orgs", "holders")
    }
    policy = (ROOT / f"deploy/policies/{READY_POLICIES[name.split(' - ')[0]]}.yaml").read_text()
    assert (
        runner.first_fault(
            ASAN / "ration", SCENARIOS[name] | {"policy": policy + (yaml.dump(accounts) if accounts else "")}
        )
        is None
    )


def test_the_runner_notices_a_wrong_answer():
    scenario = {
        "policy": "limits: {api: 1/hour}",
        "steps": [{"consume": {"holder": "a"}, "times": 2, "passes": 2}],
    }
    assert "expected 2, got 1" in runner.first_fault(ASAN / "ration", scenario)


def test_every_time_zone_starts_its_days_where_tzdata_does(tmp_path):
    zones = sorted(zoneinfo.available_timezones() - {"localtime"})
    limits = {zone: {"rate": "1/day", "algorithm": "fixed_window", "timezone": zone} for zone in zones}
    chance = random.Random(1)
    # Past 2037, the files give a rule in place of a list.
    days = [date(year, 1, 1) + timedelta(chance.randrange(365)) for year in range(1971, 2120, 5)]
    days += [date(2041, month, day) for month in (3, 4, 10, 11) for day in (2, 3, 6, 9, 10, 26, 27, 30)]
    times = sorted(int(datetime.combine(day, time(11), UTC).timestamp()) for day in days)
    trace = [
        json.dumps({"at_ms": at * 1000, "check": {"holder": "a", "omit_response": True}}) for at in times
    ]
    done = replay(tmp_path, "\n".join(trace), policy=json.dumps({"limits": limits}))
    for at, line in zip(times, done.stdout.splitlines(), strict=True):
        for state in json.loads(line)["limits"]:
            zone, end = zoneinfo.ZoneInfo(state["name"]), at + state["resetMs"] // 1000
            today, last, first = (datetime.fromtimestamp(each, zone).date() for each in (at, end - 1, end))
            assert today == last < first, (zone, today)


def replay(folder, trace, *flags, policy="limits: {api: {rate: 2/minute}}"):
    (folder / "policy.yaml").write_text(policy)
    (folder / "trace").write_bytes(trace if isinstance(trace, bytes) else trace.encode())
    return run("replay", "--policy", "policy.yaml", "trace", *flags, cwd=folder)


def outcomes(done):
    return [line.get("outcome") or line["code"] for line in map(json.loads, done.stdout.splitlines())]


def call(at_ms):
    return json.dumps({"at_ms": at_ms, "consume": {"holder": "é"}}, ensure_ascii=False)


def test_the_clock_never_goes_back(tmp_path):
    done = replay(tmp_path, "\n".join(map(call, [0, 70000, 5])))
    assert [json.loads(line)["decidedAtMs"] for line in done.stdout.splitlines()] == [0, 70000, 70000]


def test_a_trace_as_windows_saves_it_reads_the_same(tmp_path):
    done = replay(tmp_path, "\ufeff" + f"{call(0)}\r\n\r\n  {call(0)} \r\n{call(0)}")
    assert (done.returncode, outcomes(done)) == (0, ["ALLOWED", "ALLOWED", "RATE_LIMITED"])
    wide = "\ufeff" + "\r".join([call(0).replace("é", "é😀" * 20)] * 2000)
    for encoding in "utf-16-le", "utf-16-be":
        done = replay(tmp_path, wide.encode(encoding))
        assert (done.returncode, done.stdout.count("é😀" * 20), outcomes(done).count("ALLOWED")) == (
            0,
            2000,
            2,
        )


def test_an_unreadable_line_is_reported_by_number(tmp_path):
    done = replay(tmp_path, "\n".join([call(0), "{broken", '{"at_ms":1}', "x" * 3_000_000, call(1)]))
    assert outcomes(done) == ["ALLOWED", *["invalid_argument"] * 3, "ALLOWED"]
    assert (done.returncode, re.findall(r"trace:(\d+):", done.stderr)) == (1, ["2", "3", "4"])


def test_a_broken_reload_keeps_the_last_policy(tmp_path):
    done = replay(tmp_path, '{"at_ms":0,"policy":"missing.yaml"}\n' + call(0))
    assert (done.returncode, outcomes(done), "missing.yaml" in done.stderr) == (1, ["ALLOWED"], True)


LOG = """\
192.0.2.1 - alice [01/Jan/2027:10:00:00 +0000] "POST /v1/runs?a=\\x22b\\x22 HTTP/1.1" 200 5 "-" "curl"
192.0.2.1 - alice [01/Jan/2027:12:00:01 +0200] "POST /v1/runs?a=\\"b\\" HTTP/1.1" 200 5 "-" "a \\"b\\""
api.example:443 2001:db8::1 - alice [01/Jan/2027:10:00:02 +0000] "GET /v1/items HTTP/2.0" 200 5
192.0.2.9 - - [01/Jan/2027:10:00:03 +0000] "GET / HTTP/1.1" 401 5 "-" "-"
192.0.2.9 - - [01/Jan/2027:10:00:04 +0000] "\\x16\\x03\\x01" 400 5 "-" "-"
"""


def test_an_access_log_is_summarised_beside_a_second_policy(tmp_path):
    (tmp_path / "next.yaml").write_text(
        "limits: {runs: {rate: 1/minute, routes: [POST /v1/runs]}, trial: {rate: 1/hour, shadow: true}}"
    )
    summary = json.loads(replay(tmp_path, LOG, "--compare", "next.yaml", "--json").stdout)
    refusals = [
        {(row["caller"], row["cause"]): row["refused"] for row in each["callers"]}
        for each in summary["policies"]
    ]
    stranger = {("192.0.2.9", "unauthenticated"): 1}
    assert refusals == [
        stranger | {("alice", "api"): 1},
        stranger | {("alice", "runs"): 1, ("alice", "trial (shadow)"): 1},
    ]
    assert summary["unreadableLines"] == [[5, 5]]
    table = replay(tmp_path, LOG, "--summary").stdout
    assert re.search(r"^alice +api +1$", table, re.M)
    assert "1 unreadable line: 5" in table


@pytest.mark.parametrize(
    "line",
    [
        LOG.splitlines()[0].replace("10:00:00", "09:00:00"),
        LOG.splitlines()[0].replace("01/Jan", "31/Feb"),
    ],
    ids=["out of order", "no such day"],
)
def test_a_summary_reports_a_line_that_would_mislead_it(tmp_path, line):
    done = replay(tmp_path, LOG.splitlines()[0] + "\n" + line, "--summary", "--json")
    assert (done.returncode, json.loads(done.stdout)["unreadableLines"]) == (1, [[2, 2]])
