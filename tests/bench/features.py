"""What each kind of limit costs, through each interface, among few holders and many."""

from contextlib import ExitStack

from scale import load
from servers import HOLDERS, start_ration

LIMITS = {
    "Token bucket": "rate: 1/minute, burst: 1_000_000",
    "With a ban": "rate: 1/minute, burst: 1_000_000, ban: [1m, 1h]",
    "Recorded quota": "rate: 1000000/month, record: true",
    "Quota with thresholds": "rate: 1000000/month, notify: [80%, 100%]",
    "Receipts": "rate: 1/minute, burst: 1_000_000, settle_within: 10m",
    "Slots": "concurrent: 10000",
}
# Their depth, and how many requests. Only libration's calls are settled.
INTERFACES = {"libration": (64, 300_000), "grpc": (32, 200_000), "batch": (1, 3000), "json": (1, 40_000)}


def cost_us(bench, server, interface, holders):
    depth, calls = INTERFACES[interface]
    if interface != "libration":
        return load(bench, server, interface, depth, calls, holders)["cpu_us"]
    command = [bench.build / "tests/round_trip", server.ports["grpc"], calls, holders, depth, 8]
    return server.measure(command)["cpu_us"]


def time_features(bench):
    print(f"Server CPU for a decision in us, through {', '.join(INTERFACES)}")
    for title, limit in LIMITS.items():
        for holders in 1000, HOLDERS:
            with ExitStack() as stack:
                server = start_ration(stack, bench.build, bench.folder, None, f"limits: {{api: {{{limit}}}}}")
                load(bench, server, "batch", 1, holders // 100, holders, "each")
                costs = "".join(f"{cost_us(bench, server, each, holders):7.1f}" for each in INTERFACES)
            print(f"  {title:<24}{holders:>10,} holders{costs}", flush=True)
