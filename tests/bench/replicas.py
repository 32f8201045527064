"""Three replicas on Valkey: what a decision costs each side, a hot key, and an outage."""

import signal
import threading
from contextlib import ExitStack

from servers import HOLDERS, LOAD_CORE, POLICY, Group, median_of, start_cluster, start_ration, start_valkey

THREE_LIMITS = "limits: {a: {rate: 1/minute, burst: 10000}, b: 1000/hour, c: 10000/month}"
HOT = "limits: {api: {rate: 1/minute, burst: 1_000_000_000}}"
HOT_BESIDE_OTHERS = HOT[:-1] + ", all: {rate: 1/minute, burst: 1_000_000_000, per: global}}"


def start_fleet(bench, stack, valkey, policy, core):
    url = ["--valkey", f"redis://127.0.0.1:{valkey.ports['valkey']}"]
    return Group(
        [start_ration(stack, bench.build, bench.folder, None, policy, *url, core=core) for _ in range(3)]
    )


def load(bench, fleet, depth, calls, holders, *more):
    return [bench.build / "tests/load", "grpc", fleet.port_list("grpc"), 48, depth, calls, holders, *more]


def time_costs(bench):
    """Valkey has one core, and the replicas share the other with the load."""
    print("Three replicas, 48 x 32 calls over a million holders: CPU for a decision")
    is_met = True
    for title, start, policy in (
        ("One Valkey", start_valkey, POLICY),
        ("A cluster of three", start_cluster, POLICY),
        ("One Valkey, three limits", start_valkey, THREE_LIMITS),
        ("A cluster, three limits", start_cluster, THREE_LIMITS),
    ):
        with ExitStack() as stack:
            valkey = start(stack, bench.folder)
            fleet = start_fleet(bench, stack, valkey, policy, LOAD_CORE)
            before = valkey.memory_bytes()
            fleet.measure(load(bench, fleet, 32, HOLDERS, HOLDERS, "each"))
            memory = (valkey.memory_bytes() - before) / HOLDERS
            results = []
            for _ in range(min(bench.rounds, 3)):
                before = valkey.cpu_seconds()
                result = fleet.measure(load(bench, fleet, 32, 400_000, HOLDERS, "random"))
                result["valkey_us"] = (valkey.cpu_seconds() - before) / result["decisions"] * 1e6
                results.append(
                    result | {"script_us": bench.load(bench.valkey, "valkey", 32, 300_000)["cpu_us"]}
                )
            result = median_of(results)
            share = result["valkey_us"] / result["script_us"]
            is_met &= share <= 0.5 or title != "One Valkey"
            print(
                f"  {title:<26}Valkey {result['valkey_us']:5.2f} us, {share:.0%} of bucket.lua's {result['script_us']:.1f}; "
                f"replicas {result['cpu_us']:5.2f} us; {memory:.0f} B a holder in Valkey",
                flush=True,
            )
    return is_met


def describe(title, fleet, result):
    times = ", ".join(f"{result[key] / 1e6:.2f}" for key in ("p50_ns", "worst_port_p99_ns", "max_ns"))
    degraded = sum(each.metric("degraded_decisions_total") for each in fleet.servers)
    print(f"  {title:<44}{times} ms; {degraded:.0f} of {result['decisions']} degraded", flush=True)


def time_hot_key(bench):
    print("Three replicas at 10,000 calls a second, unpinned: p50, the worst replica's p99, and the longest")
    is_met = True
    for title, start, policy, holders in (
        ("One hot key", start_valkey, HOT, 1),
        ("A global limit beside a holder's", start_valkey, HOT_BESIDE_OTHERS, 10_000),
        ("The same on a cluster", start_cluster, HOT_BESIDE_OTHERS, 10_000),
    ):
        with ExitStack() as stack:
            fleet = start_fleet(bench, stack, start(stack, bench.folder, core=[]), policy, [])
            result = fleet.measure(
                load(bench, fleet, 4000, 100_000, holders, "random", "-r", 10_000), core=[]
            )
            is_met &= result["worst_port_p99_ns"] < 20e6
            describe(title, fleet, result)
            words = [
                bench.build / "tests/load",
                "grpc",
                fleet.port_list("grpc"),
                12,
                1,
                20_000,
                holders,
                "random",
            ]
            print(f"    with 12 calls in flight: {fleet.measure(words, core=[])['per_second']:,.0f} a second")
    for title, stop in (
        ("At 2,000 a second, Valkey paused for 2 s", signal.SIGSTOP),
        ("Likewise, Valkey killed", signal.SIGKILL),
    ):
        with ExitStack() as stack:
            valkey = start_valkey(stack, bench.folder, core=[])
            fleet = start_fleet(bench, stack, valkey, POLICY, [])
            for seconds, number in (1, stop), (3, signal.SIGCONT):
                threading.Timer(seconds, valkey.process.send_signal, [number]).start()
            describe(
                title,
                fleet,
                fleet.measure(load(bench, fleet, 4000, 10_000, 10_000, "random", "-r", 2000), core=[]),
            )
    return is_met


def time_overload(bench):
    """The replica has one core, and Valkey shares the other with the load."""
    print("One replica at three times its capacity for 10 s, each call cancelled after 150 ms")
    is_met = True
    for title, protocol, size, depth, policy in (
        ("Batches", "batch", 100, 1, POLICY),
        ("Unary, three limits", "grpc", 1, 32, THREE_LIMITS),
        ("Unary, one limit", "grpc", 1, 32, POLICY),
        ("Envoy's rate limit", "ratelimit", 1, 32, POLICY),
    ):
        with ExitStack() as stack:
            url = f"redis://127.0.0.1:{start_valkey(stack, bench.folder, core=LOAD_CORE).ports['valkey']}"
            server = start_ration(
                stack, bench.build, bench.folder, None, policy, "--valkey", url, "--max-memory", "256MiB"
            )
            words = [bench.build / "tests/load", protocol, server.ports["grpc"], 32]
            capacity = server.measure([*words, depth, 1_000_000 // size, 100_000, "random"])["per_second"]
            rate = int(3 * capacity / size)
            flood = [*words, 4000, 10 * rate, 100_000, "random", "-r", rate, "-c", 150]
            result = server.measure(flood, may_refuse=True)
            share = (result["decisions"] - result["refusals"]) / result["seconds"] / capacity
            is_met &= share >= 0.8
            print(
                f"  {title:<22}{capacity:,.0f} a second, then {share:.0%} of that in {result['seconds']:.1f} s; "
                f"{server.memory_bytes() >> 20} MiB; {server.metric('degraded_decisions_total'):.0f} degraded, "
                f"{server.metric('cancelled_calls_total'):.0f} cancelled",
                flush=True,
            )
    return is_met
