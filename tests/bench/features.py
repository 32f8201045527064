"""What each kind of limit costs, through each interface, among few holders and many."""

import json
from contextlib import ExitStack

from billing import command
from scale import load
from servers import HOLDERS, LOAD_CORE, output_of, start_ration, start_valkey

LIMITS = {
    "Token bucket": "rate: 1/minute, burst: 1_000_000",
    "With a ban": "rate: 1/minute, burst: 1_000_000, ban: [1m, 1h]",
    "Recorded quota": "rate: 1000000/month, record: true",
    "Quota with thresholds": "rate: 1000000/month, notify: [80%, 100%]",
    "Receipts": "rate: 1/minute, burst: 1_000_000, settle_within: 10m",
    "Slots": "concurrent: 10000",
    "Balance": "algorithm: prepaid",
    "On a replica": "rate: 1/minute, burst: 1_000_000",
}
# Their depth, and how many requests. Only libration's calls are settled.
INTERFACES = {"libration": (64, 300_000), "grpc": (32, 200_000), "batch": (1, 3000), "json": (1, 40_000)}


def cost_us(bench, server, interface, holders):
    depth, calls = INTERFACES[interface]
    if interface != "libration":
        return load(bench, server, interface, depth, calls, holders)["cpu_us"]
    words = [bench.build / "tests/round_trip", server.ports["grpc"], calls, holders, depth, 8]
    return server.measure(words)["cpu_us"]


def grant_to_all(bench, server, holders):
    path = bench.folder / "grants.jsonl"
    with path.open("w") as file:
        for number in range(holders):
            grant = {"holder": f"user-{number:08}", "limit": "api", "amount": 10**6, "id": "first"}
            print(json.dumps({"grant": grant}), file=file)
    output_of(command(bench, server, "import", path))


def start(bench, stack, title, holders):
    flags = []
    if title == "On a replica":
        valkey = start_valkey(stack, bench.folder, core=LOAD_CORE)
        flags = ["--valkey", f"redis://127.0.0.1:{valkey.ports['valkey']}"]
    server = start_ration(
        stack, bench.build, bench.folder, None, f"limits: {{api: {{{LIMITS[title]}}}}}", *flags
    )
    if title == "Balance":
        grant_to_all(bench, server, holders)
    return server


def time_features(bench):
    print(f"Server CPU for a decision in us, through {', '.join(INTERFACES)}")
    for title in LIMITS:
        for holders in 1000, HOLDERS:
            with ExitStack() as stack:
                server = start(bench, stack, title, holders)
                server.measure(
                    [
                        bench.build / "tests/load",
                        "batch",
                        server.ports["batch"],
                        10,
                        1,
                        holders // 100,
                        holders,
                        "each",
                    ]
                )
                costs = "".join(f"{cost_us(bench, server, each, holders):7.1f}" for each in INTERFACES)
            print(f"  {title:<24}{holders:>10,} holders{costs}", flush=True)
