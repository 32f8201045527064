"""A million orgs, each with a recorded monthly quota and a balance."""

import json
import os
import random
import time
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from unittest.mock import patch

from chores import timed
from scale import load
from servers import HOLDERS, median_of, output_of, start_ration
from tails import describe, paced

PLAIN = """limits:
  quota: {rate: 100000/month, per: org}
  wallet: {rate: 1/minute, burst: 10000, per: org}
"""
BILLED = """limits:
  quota: {rate: 100000/month, per: org, anchor: billing, record: true}
  wallet: {algorithm: prepaid, per: org}
"""


def command(bench, server, *words):
    return [bench.build / "ration", *words, "--admin", server.ports["admin"], "--data", server.data]


def fill(bench, server, has_balances):
    """Each holder is the one member of an org."""
    path = bench.folder / "orgs.jsonl"
    with path.open("w") as file:
        for number in random.Random(1).sample(range(HOLDERS), HOLDERS):
            org = f"org-{number:08}"
            print(json.dumps({"org": {"name": org, "billing_anchor": "2026-01-01"}}), file=file)
            print(json.dumps({"holder": {"name": f"user-{number:08}", "org": org}}), file=file)
            if has_balances:
                grant = {"org": org, "limit": "wallet", "amount": 10**6, "id": "first"}
                print(json.dumps({"grant": grant}), file=file)
    output_of(command(bench, server, "import", path))
    load(bench, server, "batch", 1, HOLDERS // 100, HOLDERS, "each")


def compare_costs(bench, plain, billed):
    ratios = []
    for protocol, depth, calls in ("grpc", 32, 400_000), ("batch", 1, 10_000):
        rounds = [
            [load(bench, server, protocol, depth, calls, HOLDERS) for server in (plain, billed)]
            for _ in range(bench.rounds)
        ]
        before, after = (median_of(each)["cpu_us"] for each in zip(*rounds, strict=True))
        ratios.append(after / before)
        print(
            f"{protocol}: two plain limits {before:.2f} us, quota and balance {after:.2f} us, {ratios[-1]:.2f}x",
            flush=True,
        )
    return max(ratios)


def time_report(bench, server, title):
    path = bench.folder / "report.csv"
    with path.open("w") as file:
        seconds = timed(command(bench, server, "report", "quota", "--csv"), stdout=file)
    with path.open() as file:
        rows = sum(1 for _ in file) - 1
    assert rows >= HOLDERS, rows
    disk = (server.data / "archive/data.mdb").stat().st_size
    print(
        f"  report {title}: {rows:,} rows in {seconds:.1f} s; {server.memory_bytes() >> 20} MiB of memory, {disk >> 20} MiB of archive",
        flush=True,
    )
    return seconds


def turn_month(bench, stack, server):
    """Starts it again with its clock a little before the 1st, when all its windows end at once."""
    server.stop()
    today = datetime.now(UTC)
    first = datetime(today.year + today.month // 12, today.month % 12 + 1, 1, tzinfo=UTC).timestamp()
    turn = time.time() + 15
    faked = {
        "LD_PRELOAD": str(next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))),
        "FAKETIME": f"+{first - turn:.0f}",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        "NO_FAKE_STAT": "1",
    }
    with patch.dict(os.environ, faked):
        server = start_ration(stack, bench.build, bench.folder, server.data.name, BILLED)
    print(
        f"  at 30,000 a second, before the turn: {describe(paced(bench, server, 'grpc', 30_000, seconds=4))}"
    )
    assert time.time() < turn - 1, "it started too slowly to see the turn"
    time.sleep(turn - 1 - time.time())
    print(
        f"  through the month's turn: {describe(paced(bench, server, 'grpc', 30_000, seconds=20))}",
        flush=True,
    )
    return server


def time_billing(bench):
    with ExitStack() as stack:
        plain = start_ration(stack, bench.build, bench.folder, None, PLAIN)
        billed = start_ration(stack, bench.build, bench.folder, "billed", BILLED)
        fill(bench, plain, False)
        fill(bench, billed, True)
        ratio = compare_costs(bench, plain, billed)
        plain.stop()
        seconds = time_report(bench, billed, "of the running month")
        time_report(bench, turn_month(bench, stack, billed), "of both months")
    return ratio <= 1.5 and seconds < 15
