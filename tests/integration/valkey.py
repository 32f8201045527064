"""Real Valkey and Redis servers on loopback, alone or as a cluster, and a relay that can misbehave."""

import contextlib
import shutil
import socket
import subprocess
import threading
import time

import redis
from harness import Pausable, eventually, free_port, is_listening, need


def any_server():
    return shutil.which("valkey-server") or need("redis-server")


class Valkey(Pausable):
    def __init__(self, stack, folder, *options, program=None, password=None):
        self.port, self.program, self.password = free_port(), program or any_server(), password
        self.folder = folder / f"valkey{self.port}"
        self.folder.mkdir()
        self.options = [
            "--port",
            self.port,
            "--bind",
            "127.0.0.1",
            "--dir",
            self.folder,
            "--save",
            "",
            *options,
        ]
        self.url = f"redis://127.0.0.1:{self.port}"
        self.process = None
        stack.callback(self.kill)

    def start(self):
        with (self.folder / "log").open("w") as log:
            self.process = subprocess.Popen([self.program, *map(str, self.options)], stdout=log, stderr=log)
        eventually(lambda: "Ready to accept" in (self.folder / "log").read_text() or self.process.poll())
        assert is_listening(self.port), (self.folder / "log").read_text()
        return self

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()
        self.process = None

    def value_count(self):
        return sum(self("HLEN", key) for key in self("KEYS", "*counters"))

    def __call__(self, *words):
        connection = redis.Connection(
            "127.0.0.1", self.port, password=self.password, protocol=2, socket_timeout=30
        )
        try:
            connection.send_command(*words)
            return connection.read_response()
        finally:
            connection.disconnect()


class Cluster:
    """Three primaries, each with `copies` replicas of its own."""

    def __init__(self, stack, folder, copies=0, program=None):
        def node():
            options = [
                "--cluster-enabled",
                "yes",
                "--cluster-port",
                free_port(),
                "--cluster-node-timeout",
                1500,
            ]
            options += ["--repl-diskless-sync-delay", 0, "--cluster-replica-validity-factor", 0]
            return Valkey(stack, folder, *options, program=program)

        self.nodes = [node() for _ in range(3 * (copies + 1))]
        self.url = self.nodes[0].url

    def start(self):
        for index, node in enumerate(self.nodes):
            node.start()
            node.id = node("CLUSTER", "MYID")
            node("CLUSTER", "SET-CONFIG-EPOCH", index + 1)
            if index < 3:
                node("CLUSTER", "ADDSLOTSRANGE", index * 5462, min(index * 5462 + 5461, 16383))
        for index, node in enumerate(self.nodes):
            for other in self.nodes[:index]:
                node(
                    "CLUSTER",
                    "MEET",
                    "127.0.0.1",
                    other.port,
                    other.options[other.options.index("--cluster-port") + 1],
                )
        for index, node in enumerate(self.nodes[3:]):
            primary = self.nodes[index % 3]
            eventually(lambda node=node, primary=primary: primary.id in node("CLUSTER", "NODES"))
            node("CLUSTER", "REPLICATE", primary.id)
        self.await_health()
        return self

    def await_health(self):
        """Until all that are running agree, and every copy is in step."""
        running = [node for node in self.nodes if node.process]
        for node in running:
            eventually(lambda node=node: b"cluster_state:ok" in node("CLUSTER", "INFO"))
            eventually(lambda node=node: b"master_link_status:down" not in node("INFO", "replication"))
            eventually(lambda node=node: node("CLUSTER", "NODES").count(b"slave") >= len(running) - 3)

    def primaries(self):
        return [node for node in self.nodes if node.process and node("ROLE")[0] == b"master"]

    def move_slot(self, slot, source, target):
        """Key by key, as `valkey-cli --cluster reshard` does."""
        target("CLUSTER", "SETSLOT", slot, "IMPORTING", source.id)
        source("CLUSTER", "SETSLOT", slot, "MIGRATING", target.id)
        while keys := source("CLUSTER", "GETKEYSINSLOT", slot, 5):
            source("MIGRATE", "127.0.0.1", target.port, "", 0, 5000, "KEYS", *keys)
        for node in target, source:
            node("CLUSTER", "SETSLOT", slot, "NODE", target.id)


class Relay:
    """Passes connections on to a port. It can hold replies back, or lose those to commits."""

    def __init__(self, stack, port):
        self.listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.url = f"redis://127.0.0.1:{self.listener.getsockname()[1]}"
        self.port, self.delay_seconds, self.replies_to_lose = port, 0, 0
        self.rewrite = lambda reply: reply
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, far = self.listener.accept()[0], socket.create_connection(("127.0.0.1", self.port))
                for ends in (near, far, False), (far, near, True):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self.relay, args=ends, daemon=True).start()

    def relay(self, source, target, is_reply):
        with source, contextlib.suppress(OSError):
            while data := source.recv(1 << 20):
                if is_reply and self.replies_to_lose and data == b"*1\r\n$1\r\n+\r\n":
                    self.replies_to_lose -= 1
                    break
                time.sleep(self.delay_seconds if is_reply else 0)
                target.sendall(self.rewrite(data) if is_reply else data)
            target.shutdown(socket.SHUT_RDWR)
