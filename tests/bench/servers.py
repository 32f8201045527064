"""Starts the servers that are measured, and reads what they use."""

import hashlib
import json
import re
import shutil
import socket
import statistics
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).parent
HOLDERS = 1_000_000
SERVER_CORE, LOAD_CORE = ["taskset", "-c", "0"], ["taskset", "-c", "1"]
POLICY = "limits: {api: {rate: 1/minute, burst: 10000}}\n"


def output_of(command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


class Server:
    """A pinned process whose CPU time, of all threads and children, can be read."""

    def __init__(self, stack, command, log, pinned=True):
        self.process = subprocess.Popen(SERVER_CORE * pinned + command, stdout=log, stderr=log)
        stack.callback(self.process.wait)
        stack.callback(self.process.terminate)
        self.arguments = []

    def cpu_seconds(self):
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rsplit(")", 1)[1].split()
        return sum(map(int, fields[11:15])) / 100

    def memory_bytes(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"RssAnon:\s+(\d+)", status)[1]) * 1024

    def measure(self, command, may_refuse=False):
        before = self.cpu_seconds()
        result = json.loads(output_of([*LOAD_CORE, *map(str, command), *self.arguments]))
        time.sleep(0.2)  # so that the last writes to disk count too
        if result["refusals"] and not may_refuse:
            sys.exit(f"{result['refusals']} calls were refused, and none should be")
        result["cpu_us"] = (self.cpu_seconds() - before) / result["decisions"] * 1e6
        result["per_second"] = result["decisions"] / result["seconds"]
        return result


def wait_for(condition):
    for _ in range(3000):
        if found := condition():
            return found
        time.sleep(0.02)
    sys.exit("a server did not start")


def start_ration(stack, build, folder, name, policy, pinned=True):
    (folder / f"{name}.yaml").write_text(policy)
    log = folder / f"{name}.log"
    command = [build / "ration", "serve", "--policy", folder / f"{name}.yaml", "--data", folder / name]
    command += ["--http", "0", "--grpc", "0", "--admin", "0", "--threads", "1"]
    server = Server(stack, command, stack.enter_context(log.open("w")), pinned)
    ready = wait_for(lambda: re.search(r"http=\S+:(\d+) grpc=\S+:(\d+) admin=\S+:(\d+)", log.read_text()))
    server.ports = {
        "json": ready[1],
        "auth": ready[1],
        "grpc": ready[2],
        "batch": ready[2],
        "admin": ready[3],
    }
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


def median_of(results):
    return {key: statistics.median(result[key] for result in results) for key in results[0]}


def hash_of(name):
    return "sha256:" + hashlib.sha256(name.encode()).hexdigest()
