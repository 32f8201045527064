#!/usr/bin/python3
"""Run scenario files through `ration replay`:  run.py PATH/TO/ration FILE...

A scenario has a name, a policy and steps. A step has `at` (seconds since 2027-01-01T00:00Z, or a time; the last
value if left out) and either `policy` (a reload) or a call under consume, check, charge, refund, settle or grant.
`times: N` repeats the call and `passes: K` says that exactly the first K are allowed. The other keys
describe the last answer: outcome, status, wait_ms, remaining, exceeded, plans, headers (null: absent), body
(members of its JSON), body_text, receipt (whether it has one), result, balance, repeated, or `invalid: FIELD` for a
malformed call.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

import yaml

ORIGIN_MS = 1_798_761_600_000
RPCS = ("consume", "check", "charge", "refund", "settle", "grant")
STEP_KEYS = {
    *RPCS,
    "at",
    "policy",
    "times",
    "passes",
    "outcome",
    "status",
    "wait_ms",
    "remaining",
    "exceeded",
    "plans",
    "headers",
    "body",
    "body_text",
    "invalid",
    "receipt",
    "result",
    "balance",
    "repeated",
}
Json = dict[str, Any]


def replay(binary: str, scenario: Json) -> list[Json]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "policy.yaml").write_text(scenario["policy"])
        lines, at_ms = [], ORIGIN_MS
        for index, step in enumerate(scenario["steps"]):
            if "at" in step:
                at = step["at"]
                at_ms = (
                    round(at.timestamp() * 1000) if isinstance(at, datetime) else ORIGIN_MS + round(at * 1000)
                )
            if "policy" in step:
                (folder / f"{index}.yaml").write_text(step["policy"])
                lines.append({"at_ms": at_ms, "policy": f"{index}.yaml"})
            lines += [{"at_ms": at_ms, rpc: step[rpc]} for rpc in RPCS if rpc in step] * step.get("times", 1)
        (folder / "trace.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
        done = subprocess.run(
            [binary, "replay", "--policy", folder / "policy.yaml", folder / "trace.jsonl"],
            capture_output=True,
            text=True,
            timeout=30,
        )
    if not done.stdout:
        raise ValueError(f"replay printed nothing: {done.stderr.strip()}")
    return [json.loads(line) for line in done.stdout.splitlines()]


def comparisons(step: Json, answers: list[Json]) -> Iterator[tuple[str, Any, Any]]:
    """Yield (what, expected, actual) for all that the step asks."""
    last = answers[-1]
    limits = last.get("limits", [])
    headers = {header["name"].lower(): header["value"] for header in last.get("headers", [])}
    yield "unknown step keys", set(), set(step) - STEP_KEYS
    yield "error", "invalid_argument" if "invalid" in step else None, last.get("code")
    if "invalid" in step:
        yield "message names the field", True, step["invalid"] in last.get("message", "")
    if "passes" in step:
        allowed = [index for index, answer in enumerate(answers) if answer.get("outcome") == "ALLOWED"]
        yield "calls allowed", step["passes"], len(allowed)
        yield "allowed calls come first", True, allowed == list(range(len(allowed)))
    seen = {
        "outcome": last.get("outcome"),
        "status": last.get("status"),
        "receipt": bool(last.get("receipt")),
        **{key: last.get(key) for key in ("result", "balance", "repeated")},
        "wait_ms": last.get("retryAfterMs"),
        "body_text": last.get("body"),
        "remaining": {limit["name"]: limit.get("remaining") for limit in limits},
        "plans": {limit["name"]: limit.get("plan") for limit in limits},
        "exceeded": [limit["name"] for limit in limits if limit.get("exceeded")],
    }
    yield from ((key, step[key], value) for key, value in seen.items() if key in step)
    yield from ((name, value, headers.get(name.lower())) for name, value in step.get("headers", {}).items())
    for name, value in step.get("body", {}).items():
        yield f"body.{name}", value, json.loads(last.get("body") or "{}").get(name)


def first_fault(binary: str, scenario: Json) -> str | None:
    try:
        answers = replay(binary, scenario)
        for number, step in enumerate(scenario["steps"], 1):
            if "policy" in step:
                continue
            count = step.get("times", 1)
            own, answers = answers[:count], answers[count:]
            if len(own) < count:
                return f"step {number}: no answer"
            for what, expected, actual in comparisons(step, own):
                if expected != actual:
                    return f"step {number}: {what}: expected {expected!r}, got {actual!r}"
    except (ValueError, subprocess.TimeoutExpired) as error:
        return str(error)
    return None


def main(binary: str, *files: str) -> int:
    scenarios = [scenario for file in files for scenario in yaml.safe_load(Path(file).read_text())]
    faults = [f"{each['name']}: {fault}" for each in scenarios if (fault := first_fault(binary, each))]
    print(*faults, f"{len(scenarios) - len(faults)} passed, {len(faults)} failed", sep="\n")
    return 1 if faults or not scenarios else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
