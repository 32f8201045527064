"""Server CPU for a decision, beside Valkey running bucket.lua. docs/performance.md has the method."""

import argparse
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import billing
import chores
import features
import replicas
import scale
import tails
import variants
from servers import HOLDERS, POLICY, median_of, output_of, start_ration, start_throttlecrab, start_valkey


@dataclass
class Case:
    title: str
    protocol: str
    depth: int
    calls: int
    valkey_depth: int
    floor: float
    peer_protocol: str = ""


CASES = {
    "libration": Case("libration from an event loop, 8 x 64 calls", "libration", 64, 2_000_000, 32, 5),
    "unary": Case(
        "Unary gRPC with headers, 50 x 32 calls", "grpc", 32, 1_000_000, 32, 3, "throttlecrab-grpc"
    ),
    "batch": Case("ConsumeBatch of 100, omit_response", "batch", 1, 40_000, 32, 10),
    "single": Case("Unary gRPC, one call at a time", "grpc", 1, 200_000, 1, 1.7, "throttlecrab-grpc"),
    "json": Case("JSON over HTTP/1.1, one at a time", "json", 1, 200_000, 1, 1.4, "throttlecrab-json"),
    "auth": Case("Forward auth with a key lookup", "auth", 1, 200_000, 1, 1.4),
}
JOBS = {
    "policies": variants.time_policies,
    "ratelimit": variants.time_ratelimit_config,
    "directory": variants.time_directories,
    "receipts": variants.time_receipts,
    "features": features.time_features,
    "billing": billing.time_billing,
    "large": scale.time_ten_million,
    "threads": scale.time_threads,
    "idle": scale.time_idle,
    "tail": tails.compare_tails,
    "pauses": tails.time_pauses,
    "import": chores.time_import,
    "replay": chores.time_replay,
    "reload": chores.time_reload,
    "replicas": replicas.time_costs,
    "hot": replicas.time_hot_key,
    "overload": replicas.time_overload,
}
VALKEY_CALLS = {32: 400_000, 1: 150_000}
PEER_CALLS = 100_000


def describe(name, result):
    line = f"  {name:<14}{result['cpu_us']:6.2f} us CPU {result['per_second']:>11,.0f}/s"
    if "client_us" in result:
        return f"{line}   the client takes {result['client_us']:.2f} us"
    latency = "/".join(f"{result[key] / 1e6:.2f}" for key in ("p50_ns", "p99_ns", "p999_ns"))
    return f"{line}   p50/p99/p99.9 {latency} ms"


class Bench:
    def __init__(self, stack, build, rounds):
        self.stack, self.build, self.rounds = stack, build, rounds
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=build)))
        self.ration = start_ration(stack, build, self.folder, "ration", POLICY)
        self.valkey = start_valkey(stack, self.folder)
        self.peer = start_throttlecrab(stack, self.folder)

    def load(self, server, protocol, depth, calls, order="random"):
        port = server.ports[protocol]
        if protocol == "libration":
            return server.measure([self.build / "tests/round_trip", port, calls, HOLDERS, depth, 8])
        return server.measure([self.build / "tests/load", protocol, port, 50, depth, calls, HOLDERS, order])

    def fill(self):
        print(f"Memory for each further live token bucket, up to {HOLDERS:,}")
        for name, server, protocol in (
            ("ration", self.ration, "grpc"),
            (self.valkey.name, self.valkey, "valkey"),
        ):
            # The first fifth also pays for what does not grow: buffers, and a minute of activity.
            self.load(server, protocol, 32, HOLDERS // 5, "each")
            before = server.memory_bytes()
            self.load(server, protocol, 32, HOLDERS // 5 * 4, HOLDERS // 5)
            print(
                f"  {name:<14}{(server.memory_bytes() - before) / (HOLDERS * 0.8):6.0f} B, and {server.memory_bytes() >> 20} MiB in all"
            )

    def fill_peer(self):
        if self.peer:
            self.load(self.peer, "throttlecrab-grpc", 32, HOLDERS, "each")

    def compare(self, case):
        ration = self.ration
        if case.protocol == "auth":
            ration = start_ration(self.stack, self.build, self.folder, "keys", POLICY)
            output_of(chores.import_command(self, ration, "keys"))
            self.load(ration, "batch", 1, HOLDERS // 100, "each")
        ours, theirs, peers = [], [], []
        for _ in range(self.rounds):
            ours.append(self.load(ration, case.protocol, case.depth, case.calls))
            theirs.append(
                self.load(self.valkey, "valkey", case.valkey_depth, VALKEY_CALLS[case.valkey_depth])
            )
            if self.peer and case.peer_protocol:
                peers.append(self.load(self.peer, case.peer_protocol, case.depth, PEER_CALLS))
        ours, theirs = median_of(ours), median_of(theirs)
        ratio = theirs["cpu_us"] / ours["cpu_us"]
        print(
            f"{case.title}: {ratio:.1f}x{'' if ratio >= case.floor else f', BELOW THE FLOOR of {case.floor}x'}"
        )
        print(describe("ration", ours), describe(self.valkey.name, theirs), sep="\n", flush=True)
        if peers:
            peer = median_of(peers)
            print(
                f"{describe(self.peer.name, peer)}; ration takes {peer['cpu_us'] / ours['cpu_us']:.1f}x less"
            )
        if ration is not self.ration:
            ration.stop()
        return ratio >= case.floor

    def compare_clients(self):
        is_met = True
        for title, ports in ("TCP", ("grpc", "valkey")), ("a Unix socket", ("unix", "unix")):
            rounds = [
                [
                    server.measure(
                        [self.build / "tests/round_trip", server.ports[port], 50_000, HOLDERS, 1, 1]
                    )
                    for server, port in zip((self.ration, self.valkey), ports, strict=True)
                ]
                for _ in range(self.rounds)
            ]
            ours, theirs = (1e6 / median_of(each)["per_second"] for each in zip(*rounds, strict=True))
            print(
                f"A blocking round trip over {title}: libration {ours:.1f} us, hiredis {theirs:.1f} us",
                flush=True,
            )
            is_met &= ours <= theirs
        return is_met


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("cases", nargs="*", choices=[[], *CASES, "client", *JOBS], help="default: all")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with ExitStack() as stack:
        bench = Bench(stack, options.build.resolve(), options.rounds)
        names = options.cases or [*CASES, "client", *JOBS]
        if set(names) & {*CASES, "client", "replicas", "tail"}:
            bench.fill()
        if set(names) & {"unary", "single", "json"}:
            bench.fill_peer()
        met = [bench.compare(CASES[name]) for name in names if name in CASES]
        met += [bench.compare_clients()] if "client" in names else []
        met += [JOBS[name](bench) is not False for name in names if name in JOBS]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
