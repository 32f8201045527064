"""Server CPU for a decision, beside Valkey running bucket.lua. docs/performance.md has the method."""

import argparse
import hashlib
import json
import re
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent
HOLDERS = 1_000_000
SERVER_CORE, LOAD_CORE = ["taskset", "-c", "0"], ["taskset", "-c", "1"]
POLICY = "limits: {api: {rate: 1/minute, burst: 10000}}\n"


@dataclass
class Case:
    title: str
    protocol: str
    depth: int
    calls: int
    valkey_depth: int
    floor: float


CASES = {
    "unary": Case("Unary gRPC with headers, 50 x 32 calls", "grpc", 32, 1_500_000, 32, 2),
    "batch": Case("ConsumeBatch of 100, omit_response", "batch", 1, 60_000, 32, 0),
    "single": Case("Unary gRPC, one call at a time", "grpc", 1, 300_000, 1, 0),
    "json": Case("JSON over HTTP/1.1, one at a time", "json", 1, 200_000, 1, 0),
    "auth": Case("Forward auth with a key lookup", "auth", 1, 200_000, 1, 0),
}
VALKEY_CALLS = {32: 500_000, 1: 200_000}


def output_of(command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


class Server:
    """A pinned process whose CPU time, of all threads and children, can be read."""

    def __init__(self, stack, command, log):
        self.process = subprocess.Popen(SERVER_CORE + command, stdout=log, stderr=log)
        stack.callback(self.process.wait)
        stack.callback(self.process.terminate)
        self.arguments = []

    def cpu_seconds(self):
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rsplit(")", 1)[1].split()
        return sum(map(int, fields[11:15])) / 100

    def memory_bytes(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"RssAnon:\s+(\d+)", status)[1]) * 1024

    def measure(self, command):
        before = self.cpu_seconds()
        result = json.loads(output_of([*LOAD_CORE, *map(str, command), *self.arguments]))
        time.sleep(0.2)  # so that the last writes to disk count too
        if result["refusals"]:
            sys.exit(f"{result['refusals']} calls were refused, and none should be")
        result["cpu_us"] = (self.cpu_seconds() - before) / result["decisions"] * 1e6
        result["per_second"] = result["decisions"] / result["seconds"]
        return result


def wait_for(condition):
    for _ in range(1200):
        if found := condition():
            return found
        time.sleep(0.05)
    sys.exit("a server did not start")


def start_ration(stack, build, folder, name, policy):
    (folder / f"{name}.yaml").write_text(policy)
    log = folder / f"{name}.log"
    command = [build / "ration", "serve", "--policy", folder / f"{name}.yaml", "--data", folder / name]
    command += ["--http", "0", "--grpc", "0", "--admin", "0", "--threads", "1"]
    server = Server(stack, command, stack.enter_context(log.open("w")))
    ready = wait_for(lambda: re.search(r"http=\S+:(\d+) grpc=\S+:(\d+)", log.read_text()))
    server.ports = {"json": ready[1], "auth": ready[1], "grpc": ready[2], "batch": ready[2]}
    return server


def start_valkey(stack, folder):
    program = shutil.which("valkey-server") or shutil.which("redis-server")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    log = folder / "valkey.log"
    command = [program, "--port", str(port), "--bind", "127.0.0.1", "--dir", folder]
    server = Server(
        stack, [*command, "--appendonly", "yes", "--save", ""], stack.enter_context(log.open("w"))
    )
    wait_for(lambda: "Ready to accept" in log.read_text())
    script = (HERE / "bucket.lua").read_bytes()
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(b"*3\r\n$6\r\nSCRIPT\r\n$4\r\nLOAD\r\n$%d\r\n%s\r\n" % (len(script), script))
        server.arguments = [connection.recv(100).split()[1].decode()]
    server.ports = {"valkey": port}
    server.name = " ".join(output_of([program, "--version"]).split()[:3]).replace("server v=", "")
    return server


def policy_with_keys():
    names = (f"user-{number:08}" for number in range(HOLDERS))
    holders = (
        f"  {name}: {{keys: {{k: 'sha256:{hashlib.sha256(name.encode()).hexdigest()}'}}}}\n" for name in names
    )
    return POLICY + "holders:\n" + "".join(holders)


def median_of(results):
    return {key: statistics.median(result[key] for result in results) for key in results[0]}


def describe(name, result):
    latency = "/".join(f"{result[key] / 1e6:.2f}" for key in ("p50_ns", "p99_ns", "p999_ns"))
    return f"  {name:<14}{result['cpu_us']:6.2f} us CPU {result['per_second']:>11,.0f}/s   p50/p99/p99.9 {latency} ms"


class Bench:
    def __init__(self, stack, build, rounds):
        self.stack, self.build, self.rounds = stack, build, rounds
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=build)))
        self.ration = start_ration(stack, build, self.folder, "ration", POLICY)
        self.valkey = start_valkey(stack, self.folder)

    def load(self, server, protocol, depth, calls, order="random"):
        port = server.ports[protocol]
        return server.measure([self.build / "tests/load", protocol, port, 50, depth, calls, HOLDERS, order])

    def fill(self):
        print(f"Memory for each of {HOLDERS:,} live token buckets")
        for name, server, protocol in (
            ("ration", self.ration, "grpc"),
            (self.valkey.name, self.valkey, "valkey"),
        ):
            before = server.memory_bytes()
            self.load(server, protocol, 32, HOLDERS, "each")
            print(f"  {name:<14}{(server.memory_bytes() - before) / HOLDERS:6.0f} B")

    def compare(self, case):
        ration = self.ration
        if case.protocol == "auth":
            ration = start_ration(self.stack, self.build, self.folder, "keys", policy_with_keys())
            self.load(ration, "batch", 1, HOLDERS // 100, "each")
        ours, theirs = [], []
        for _ in range(self.rounds):
            ours.append(self.load(ration, case.protocol, case.depth, case.calls))
            theirs.append(
                self.load(self.valkey, "valkey", case.valkey_depth, VALKEY_CALLS[case.valkey_depth])
            )
        ours, theirs = median_of(ours), median_of(theirs)
        ratio = theirs["cpu_us"] / ours["cpu_us"]
        print(
            f"{case.title}: {ratio:.1f}x{'' if ratio >= case.floor else f', BELOW THE FLOOR of {case.floor}x'}"
        )
        print(describe("ration", ours), describe(self.valkey.name, theirs), sep="\n", flush=True)
        return ratio >= case.floor

    def compare_clients(self):
        times = {"libration": [], "hiredis": []}
        for _ in range(self.rounds):
            for name, server, port in ("libration", self.ration, "grpc"), ("hiredis", self.valkey, "valkey"):
                result = server.measure(
                    [self.build / "tests/round_trip", server.ports[port], 50_000, HOLDERS]
                )
                times[name].append(1e6 / result["per_second"])
        ours, theirs = map(statistics.median, times.values())
        print(f"A blocking round trip: libration {ours:.1f} us, hiredis {theirs:.1f} us")
        return ours <= theirs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}, client; default: all")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_intermixed_args()
    with ExitStack() as stack:
        bench = Bench(stack, options.build.resolve(), options.rounds)
        bench.fill()
        names = options.cases or [*CASES, "client"]
        met = [bench.compare_clients() if name == "client" else bench.compare(CASES[name]) for name in names]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
