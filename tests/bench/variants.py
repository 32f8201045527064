"""A decision's cost under other policies, protocols and directories."""

from contextlib import ExitStack
from dataclasses import dataclass

from chores import import_command
from scale import load
from servers import HOLDERS, POLICY, hash_of, median_of, output_of, start_ration


@dataclass
class Variant:
    policy: str = POLICY
    protocol: str = "grpc"
    holders: int = HOLDERS
    depth: int = 32
    filling_batches: int = HOLDERS // 100
    may_refuse: bool = False
    uses_tls: bool = False


def routed(count):
    limit = "{rate: 1/minute, burst: 1_000_000_000, routes: [/v1/%s]}"
    limits = "".join(f"  r{n}: {limit % (n or 'items')}\n" for n in range(count))
    policy = f"holders: {{a: {{keys: {{k: '{hash_of('user-00000000')}'}}}}}}\nlimits:\n{limits}"
    return Variant(policy, "ext_authz", 1, filling_batches=0)


VARIANTS = {
    "Token bucket": Variant(),
    "Fixed window": Variant("limits: {api: {rate: 10000/day, algorithm: fixed_window}}"),
    "Sliding window": Variant("limits: {api: 1000/hour}"),
    # These holders are called a little faster than their windows let them.
    "Sliding window, full at 600 a minute": Variant(
        "limits: {api: 600/minute}", holders=20_000, filling_batches=0, may_refuse=True
    ),
    "Three limits": Variant("limits: {a: {rate: 1/minute, burst: 10000}, b: 1000/hour, c: 10000/month}"),
    "One hot key": Variant("limits: {api: {rate: 1/minute, burst: 1_000_000_000}}", holders=1),
    "Refusals": Variant("limits: {api: {rate: 1/day, burst: 1}}", holders=1000, may_refuse=True),
    "TLS": Variant(uses_tls=True),
    "TLS, one call at a time": Variant(uses_tls=True, depth=1),
    "TLS, JSON, one call at a time": Variant(protocol="json", uses_tls=True, depth=1),
    "ext_authz, 10 routed limits": routed(10),
    "ext_authz, 1,000 routed limits": routed(1000),
}


def tls_flags(folder):
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    output_of(["openssl", "genpkey", "-algorithm", "ed25519", "-out", key])
    output_of(["openssl", "req", "-x509", "-subj", "/CN=bench", "-key", key, "-out", certificate])
    return ["--tls-cert", certificate, "--tls-key", key]


def cost_us(bench, server, variant):
    def run(protocol, depth, calls, order):
        words = [
            protocol,
            server.ports[protocol],
            50,
            depth,
            calls,
            variant.holders,
            order,
            *["-t"] * variant.uses_tls,
        ]
        return server.measure([bench.build / "tests/load", *words], variant.may_refuse)

    if variant.filling_batches:
        run("batch", 1, variant.filling_batches, "each")
    elif variant.may_refuse:
        seconds = 0
        while seconds < 65:
            seconds += run("grpc", 32, 1_000_000, "random")["seconds"]
    calls = 500_000 if variant.depth > 1 else 100_000
    return median_of([run(variant.protocol, variant.depth, calls, "random") for _ in range(3)])["cpu_us"]


def time_policies(bench):
    print("Server CPU for a decision, over gRPC with 32 calls in flight unless it says otherwise")
    for title, variant in VARIANTS.items():
        with ExitStack() as stack:
            flags = tls_flags(bench.folder) if variant.uses_tls else []
            server = start_ration(stack, bench.build, bench.folder, None, variant.policy, *flags)
            print(f"  {title:<40}{cost_us(bench, server, variant):6.2f} us", flush=True)


def time_ratelimit_config(bench):
    config = bench.folder / "ratelimit"
    config.mkdir()
    (config / "api.yaml").write_text(
        "{domain: api, descriptors: [{key: holder, rate_limit: {unit: day, requests_per_unit: 10000}}]}"
    )
    with ExitStack() as stack:
        servers = [
            start_ration(stack, bench.build, bench.folder, None, POLICY, *flags)
            for flags in ([], ["--ratelimit-config", config])
        ]
        for server in servers:
            load(bench, server, "ratelimit", 32, HOLDERS, HOLDERS, "each")
        rounds = [
            [load(bench, server, "ratelimit", 32, 500_000, HOLDERS) for server in servers]
            for _ in range(bench.rounds)
        ]
    by_policy, by_config = (median_of(each)["cpu_us"] for each in zip(*rounds, strict=True))
    print(
        f"Envoy's rate-limit service: {by_policy:.2f} us by a policy, {by_config:.2f} us by ratelimit's file",
        flush=True,
    )
    return by_config <= 1.2 * by_policy


def time_directories(bench):
    costs = []
    for count in 1000, HOLDERS:
        with ExitStack() as stack:
            server = start_ration(stack, bench.build, bench.folder, f"directory{count}", POLICY)
            output_of(import_command(bench, server, f"directory{count}", count))
            costs.append(cost_us(bench, server, Variant(protocol="ext_authz", holders=count)))
    print(
        f"ext_authz among a thousand stored keys and a million: {costs[0]:.2f} and {costs[1]:.2f} us",
        flush=True,
    )
    return costs[1] <= 1.5 * costs[0]


def time_receipts(bench):
    bucket = "api: {rate: 1/minute, burst: 10000%s}"
    policies = {
        "Consume": bucket % "",
        "Consume and Settle": bucket % ", settle_within: 10m",
        "Consume and Settle, with a slot too": bucket % "" + ", streams: {concurrent: 9}",
    }
    print("Server CPU through libration, with 64 calls in flight")
    costs = []
    for title, limits in policies.items():
        with ExitStack() as stack:
            server = start_ration(stack, bench.build, bench.folder, None, f"limits: {{{limits}}}")
            command = [bench.build / "tests/round_trip", server.ports["grpc"], 300_000, HOLDERS, 64, 1]
            costs.append(median_of([server.measure(command) for _ in range(3)])["cpu_us"])
            print(f"  {title:<40}{costs[-1]:6.2f} us, {costs[-1] / costs[0]:.1f}x", flush=True)
            if len(costs) > 1:
                server.measure(
                    [bench.build / "tests/load", "batch", server.ports["grpc"], 1, 1, 10_000, HOLDERS, "each"]
                )
                open_bytes = server.metric('memory_used_bytes{class="receipt"}')
                print(f"    a million open receipts take {open_bytes / 2**20:.0f} MiB")
    return costs[1] <= 2.5 * costs[0]
