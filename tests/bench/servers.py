"""Starts the servers that are measured, and reads what they use."""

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
import urllib.request
from pathlib import Path

HERE = Path(__file__).parent
HOLDERS = 1_000_000
SERVER_CORE, LOAD_CORE = ["taskset", "-c", "0"], ["taskset", "-c", "1"]
POLICY = """limits:
  api: {rate: 1/minute, burst: 10000}
  runs: {rate: 20/minute, routes: [POST /v1/runs, POST /v1/items/:id/runs]}
  strangers: {rate: 20/minute, per: ip, callers: invalid_key}
"""
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def output_of(command):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout


class Measured:
    arguments = ()

    def measure(self, command, may_refuse=False, core=LOAD_CORE):
        before = self.cpu_seconds()
        result = json.loads(output_of([*core, *command, *self.arguments]))
        time.sleep(0.2)  # so that the last writes to disk count too
        if result["refusals"] and not may_refuse:
            sys.exit(f"{result['refusals']} calls were refused, and none should be")
        result["cpu_us"] = (self.cpu_seconds() - before) / result["decisions"] * 1e6
        result["per_second"] = result["decisions"] / result["seconds"]
        return result


class Server(Measured):
    """A process whose CPU time, of all threads and children, can be read."""

    def __init__(self, stack, command, log, core):
        self.log = log
        with log.open("w") as file:
            self.process = subprocess.Popen(list(map(str, core + command)), stdout=file, stderr=file)
        stack.callback(self.stop)

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def cpu_seconds(self):
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rsplit(")", 1)[1].split()
        return sum(map(int, fields[11:15])) / 100

    def memory_bytes(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"RssAnon:\s+(\d+)", status)[1]) * 1024

    def metric(self, name):
        headers = {"Authorization": "Bearer " + (self.data / "metrics.token").read_text().strip()}
        page = OPENER.open(
            urllib.request.Request(f"http://127.0.0.1:{self.ports['admin']}/metrics", None, headers)
        )
        return float(re.search(rf"^ration_{re.escape(name)} (.*)", page.read().decode(), re.M)[1])


class Group(Measured):
    def __init__(self, servers):
        self.servers, self.ports = servers, servers[0].ports

    def port_list(self, protocol):
        return ",".join(str(each.ports[protocol]) for each in self.servers)

    def cpu_seconds(self):
        return sum(each.cpu_seconds() for each in self.servers)

    def memory_bytes(self):
        return sum(each.memory_bytes() for each in self.servers)


def wait_for(condition):
    for _ in range(3000):
        if found := condition():
            return found
        time.sleep(0.02)
    sys.exit("a server did not start")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def scratch(stack, folder):
    return Path(stack.enter_context(tempfile.TemporaryDirectory(dir=folder)))


def start_ration(stack, build, folder, name, policy, *flags, core=SERVER_CORE):
    """With a name, its data stays for another start."""
    data = folder / name if name else scratch(stack, folder) / "data"
    data.with_suffix(".yaml").write_text(policy)
    local = f"unix:{scratch(stack, None)}/grpc"
    command = [build / "ration", "serve", "--policy", data.with_suffix(".yaml"), "--data", data]
    command += ["--http", "0", "--grpc", f"0,{local}", "--admin", "0", "--threads", "1", *flags]
    server = Server(stack, command, data.with_suffix(".log"), core)
    ready = r"http=\S+:(\d+) grpc=\S+?:(\d+),\S+ admin=\S+:(\d+)"
    http, grpc, admin = wait_for(lambda: re.search(ready, server.log.read_text())).groups()
    server.data, server.ports = data, {"json": http, "auth": http, "admin": admin, "unix": local}
    server.ports |= dict.fromkeys(["grpc", "batch", "ratelimit", "ext_authz", "libration"], grpc)
    return server


def valkey_program(kind):
    return shutil.which(f"valkey-{kind}") or shutil.which(f"redis-{kind}")


def ask_valkey(port, *words):
    return output_of([valkey_program("cli"), "-p", port, *words]).strip()


def start_valkey(stack, folder, *options, core=SERVER_CORE):
    program, port, folder = valkey_program("server"), free_port(), scratch(stack, folder)
    command = [
        program,
        "--port",
        port,
        "--bind",
        "127.0.0.1",
        "--dir",
        folder,
        "--appendonly",
        "yes",
        "--save",
        "",
    ]
    local = scratch(stack, None) / "valkey"
    command += ["--auto-aof-rewrite-percentage", "0", "--unixsocket", local]
    server = Server(stack, [*command, *options], folder / "log", core)
    stack.callback(server.process.kill)
    wait_for(lambda: "Ready to accept" in server.log.read_text())
    server.arguments = [ask_valkey(port, "SCRIPT", "LOAD", (HERE / "bucket.lua").read_text())]
    server.ports = {"valkey": port, "unix": f"unix:{local}"}
    server.name = " ".join(output_of([program, "--version"]).split()[:3]).replace("server v=", "")
    return server


def start_cluster(stack, folder, core=SERVER_CORE):
    nodes = [
        start_valkey(stack, folder, "--cluster-enabled", "yes", "--cluster-port", free_port(), core=core)
        for _ in range(3)
    ]
    ports = [each.ports["valkey"] for each in nodes]
    ask_valkey(ports[0], "--cluster", "create", *(f"127.0.0.1:{port}" for port in ports), "--cluster-yes")
    wait_for(lambda: all("cluster_state:ok" in ask_valkey(port, "CLUSTER", "INFO") for port in ports))
    return Group(nodes)


def start_throttlecrab(stack, folder):
    """None unless it is installed: `cargo install throttlecrab-server`."""
    program, http, grpc = shutil.which("throttlecrab-server"), free_port(), free_port()
    if not program:
        return None
    command = [
        program,
        "--http",
        "--http-host",
        "127.0.0.1",
        "--http-port",
        http,
        "--store-capacity",
        2 * HOLDERS,
    ]
    command += ["--grpc", "--grpc-host", "127.0.0.1", "--grpc-port", grpc]
    server = Server(stack, command, folder / "throttlecrab.log", SERVER_CORE)
    for port in http, grpc:
        with socket.socket() as probe:
            wait_for(lambda probe=probe, port=port: probe.connect_ex(("127.0.0.1", port)) == 0)
    server.name, server.ports = "throttlecrab", {"throttlecrab-json": http, "throttlecrab-grpc": grpc}
    return server


def median_of(results):
    return {key: statistics.median(result[key] for result in results) for key in results[0]}


def hash_of(name):
    return "sha256:" + hashlib.sha256(name.encode()).hexdigest()
