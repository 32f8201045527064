"""The scenarios that need no fake clock, on a real server: each answer is `replay`'s for the same moment."""

import itertools
import json

import grpc
import pytest
from google.protobuf import json_format
from harness import RELEASE, message_class, run, stub
from test_scenarios import SCENARIOS, runner

TRANSPORTS = ["grpc", "connect+proto", "connect+json", "batch"]
TIMELESS = {
    name: each
    for name, each in SCENARIOS.items()
    if len({step.get("at", 0) for step in each["steps"]}) == 1
    and sum(step.get("times", 1) for step in each["steps"]) < 300
    and not any("settle" in step for step in each["steps"])  # test_receipts.py has those
}


def ask(server, channel, transport, method, fields):
    """The decision, or None for a malformed call."""
    decision = message_class("Decision")()
    try:
        call = json_format.ParseDict(fields, message_class("Call")())
    except json_format.ParseError:
        transport = "connect+json"
    if transport == "batch" and method == "Consume":
        (decision,) = stub(channel, "ConsumeBatch")(calls=[call]).decisions
        return None if decision.outcome == decision.INVALID_CALL else decision
    if transport == "connect+json":
        reply = server.post(method, fields)
        return json_format.Parse(reply.body, decision) if reply.status == 200 else None
    if transport == "connect+proto":
        reply = server.post(method, call.SerializeToString(), {"Content-Type": "application/proto"})
        return decision.FromString(reply.body) if reply.status == 200 else None
    try:
        return stub(channel, method)(**{field.name: value for field, value in call.ListFields()})
    except grpc.RpcError:
        return None


def check(server, scenario, transports):
    trace, answers, at_ms = [], [], 0
    (server.folder / "first.yaml").write_text(scenario["policy"])
    with server.channel() as channel:
        for index, step in enumerate(scenario["steps"]):
            if "policy" in step:
                (server.folder / f"{index}.yaml").write_text(step["policy"])
                assert server.reload(step["policy"] + f"\n# {index}") is None
                trace.append({"at_ms": at_ms, "policy": f"{index}.yaml"})
            for rpc in [rpc for rpc in runner.RPCS if rpc in step] * step.get("times", 1):
                fields = {"request_id": "r"} | step[rpc]
                answers.append(ask(server, channel, next(transports), rpc.capitalize(), fields))
                at_ms = answers[-1].decided_at_ms if answers[-1] else at_ms
                trace.append({"at_ms": at_ms, rpc: fields})
    (server.folder / "trace").write_text("\n".join(map(json.dumps, trace)))
    done = run("replay", "--policy", "first.yaml", "trace", cwd=server.folder, build=RELEASE)
    expected = [
        None
        if '"code":"invalid_argument"' in line[:30]
        else json_format.Parse(line, message_class("Decision")())
        for line in done.stdout.splitlines()
    ]
    for decision in filter(None, answers + expected):
        decision.receipt = "?" * len(decision.receipt)
    assert answers == expected


@pytest.mark.parametrize("name", TIMELESS)
def test_scenario(serve, long, name):
    """Its calls take the transports in turn; in a long run, it also goes through each alone."""
    for transports in [TRANSPORTS, *([[each] for each in TRANSPORTS] if long else [])]:
        check(serve(TIMELESS[name]["policy"], build=RELEASE), TIMELESS[name], itertools.cycle(transports))
