"""A real server in a scratch folder, and ways to call it."""

import contextlib
import functools
import hashlib
import http.client
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import grpc
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

ROOT = Path(__file__).parents[2]
ASAN, TSAN, RELEASE = (ROOT / "build" / name for name in ("asan", "tsan", "release"))
LIMITER = "/ration.v1.RateLimiter/"
PATIENCE_SECONDS = 60
CLEAN_ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("RATION_")}


def need(program):
    path = shutil.which(program)
    if not path:
        (pytest.fail if os.environ.get("RATION_TEST_NEEDS_ALL") else pytest.skip)(
            f"{program} is not installed"
        )
    return path


def eventually(condition, seconds=PATIENCE_SECONDS):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.02)
    return result


def pause(process):
    process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WNOWAIT)


def free_port():
    """Below the ephemeral range and apart for each test process, so nothing else takes it meanwhile."""
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    free_port.next = getattr(free_port, "next", 10000 + worker * 5000 + os.getpid() % 30 * 100)
    while True:
        free_port.next += 1
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", free_port.next))
            except OSError:
                continue
        return free_port.next


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def key_hash(key):
    return "sha256:" + hashlib.sha256(key.encode()).hexdigest()


def program(build, name="ration"):
    # ThreadSanitizer cannot cope with the address randomisation of newer kernels.
    return ["setarch", "-R", build / name] if build == TSAN else [build / name]


def run(*words, build=ASAN, environment=(), **options):
    """Runs `ration`. A sanitizer's report fails the test, whatever the exit code."""
    command = [*program(build), *map(str, words)]
    environment = CLEAN_ENVIRONMENT | dict(environment)
    done = subprocess.run(
        command, capture_output=True, text=True, errors="replace", timeout=300, env=environment, **options
    )
    assert "Sanitizer" not in done.stderr, done.stderr
    assert "runtime error" not in done.stderr, done.stderr
    return done


@functools.cache
def message_class(name):
    command = ["protoc", "-I", ROOT / "proto", "--descriptor_set_out=/dev/stdout", "ration/v1/ration.proto"]
    return message_factory.GetMessageClass(_pool(*command).FindMessageTypeByName(f"ration.v1.{name}"))


@functools.cache
def _pool(*command):
    pool = descriptor_pool.DescriptorPool()
    pool.Add(descriptor_pb2.FileDescriptorSet.FromString(subprocess.check_output(command)).file[0])
    return pool


def stub(channel, method):
    request, reply = ("CallBatch", "DecisionBatch") if method == "ConsumeBatch" else ("Call", "Decision")
    call = channel.unary_unary(
        LIMITER + method, lambda message: message.SerializeToString(), message_class(reply).FromString
    )
    return lambda metadata=None, **fields: call(
        message_class(request)(**fields), metadata=metadata, timeout=PATIENCE_SECONDS
    )


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


def send(connection, method, path, body=None, headers=()):
    headers = list(headers.items() if isinstance(headers, dict) else headers)
    connection.putrequest(method, path, skip_host="Host" in dict(headers), skip_accept_encoding=True)
    for name, value in headers:
        connection.putheader(name, value)
    if body is not None:
        connection.putheader("Content-Length", len(body))
    connection.endheaders(body)
    response = connection.getresponse()
    return Reply(response.status, response.headers, response.read())


def request(port, method, path, body=None, headers=(), tls=None, source=None):
    # A socket that is bound first cannot take a port that another has lately closed, and those run out.
    options = {"timeout": PATIENCE_SECONDS, "source_address": source and (source, 0)}
    if tls:
        connection = http.client.HTTPSConnection("127.0.0.1", port, context=tls, **options)
    else:
        connection = http.client.HTTPConnection("127.0.0.1", port, **options)
    try:
        return send(connection, method, path, body, headers)
    finally:
        connection.close()


def remaining(decision):
    return {limit["name"]: limit["remaining"] for limit in decision.get("limits", [])}


class Pausable:
    @contextlib.contextmanager
    def paused(self):
        pause(self.process)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)


class Server(Pausable):
    def __init__(self, folder, policy, *flags, build=ASAN, environment=(), token=None, wrapper=()):
        folder.mkdir(exist_ok=True)
        self.folder, self.build, self.token, self.wrapper = folder, build, token, list(wrapper)
        self.data, self.policy, self.log_path = folder / "data", folder / "policy.yaml", folder / "log"
        self.flags, self.environment = list(flags), dict(environment)
        self.http = self.grpc = self.admin_port = 0
        self.process = None
        if policy is False:
            self.policy = ""
        elif policy is not None:
            self.policy.write_text(policy)
        if token:
            (folder / "tokens").write_text(token + "\n")
            self.flags += ["--token-file", folder / "tokens"]

    def words(self):
        self.http, self.grpc, self.admin_port = (
            port or free_port() for port in (self.http, self.grpc, self.admin_port)
        )
        ports = ["--http", self.http, "--grpc", self.grpc, "--admin", self.admin_port]
        return list(
            map(
                str,
                ["serve", "--policy", self.policy, "--data", self.data, *ports, "--threads", 2, *self.flags],
            )
        )

    def launch(self):
        with self.log_path.open("w") as log:
            command = [*self.wrapper, *program(self.build), *self.words()]
            self.process = subprocess.Popen(command, stderr=log, env=CLEAN_ENVIRONMENT | self.environment)

    def start(self):
        self.launch()
        eventually(lambda: "ready:" in self.log or self.process.poll() is not None)
        assert self.process.poll() is None, self.log
        return self

    def refuse_to_start(self):
        done = run(*self.words(), build=self.build)
        assert done.returncode in (1, 2), done.stderr
        return done.stderr

    def stop(self):
        process, self.process = self.process, None
        if process:
            process.send_signal(signal.SIGCONT)
            process.terminate()
            assert process.wait(PATIENCE_SECONDS) == 0, self.log
            assert "Sanitizer" not in self.log, self.log

    def kill(self):
        process, self.process = self.process, None
        process.kill()
        assert process.wait() == -signal.SIGKILL, self.log

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    def post(self, method, body, headers=(), **options):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        usual = {"Content-Type": "application/json"} | (
            {"Authorization": f"Bearer {self.token}"} if self.token else {}
        )
        return request(self.http, "POST", LIMITER + method, body, usual | dict(headers), **options)

    def call(self, method, /, **fields):
        reply = self.post(method, fields)
        assert reply.status == 200, reply.body
        return reply.json

    def consume(self, **fields):
        return self.call("Consume", **fields)

    def left(self, holder, limit="api", **fields):
        return remaining(self.call("Check", holder=holder, **fields))[limit]

    def channel(self, **options):
        own_connection = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
        return grpc.insecure_channel(f"127.0.0.1:{self.grpc}", own_connection + list(options.items()))

    def bearer(self, file="admin.token"):
        return {"Authorization": "Bearer " + (self.data / file).read_text().split()[0]}

    def try_admin(self, method, /, **fields):
        headers = self.bearer() | {"Content-Type": "application/json"}
        return request(
            self.admin_port, "POST", f"/ration.v1.Admin/{method}", json.dumps(fields).encode(), headers
        )

    def admin(self, method, /, **fields):
        reply = self.try_admin(method, **fields)
        assert reply.status == 200, reply.body
        return reply.json

    def cli(self, *words, code=0, **options):
        environment = {"RATION_ADMIN": str(self.admin_port), "RATION_DATA": str(self.data), "TZ": "UTC"}
        done = run(*words, build=self.build, environment=environment, **options)
        assert done.returncode == code, done.stdout + done.stderr
        return done

    def metrics(self):
        reply = request(self.admin_port, "GET", "/metrics", headers=self.bearer("metrics.token"))
        lines = (line.rsplit(" ", 1) for line in reply.body.decode().splitlines() if not line.startswith("#"))
        return {name.removeprefix("ration_"): float(value) for name, value in lines}

    def alarms(self):
        return " ".join(self.admin("GetStatus").get("alarms", []))

    def reload(self, policy):
        """Returns the error, or None if it is in force."""
        before = self.metrics()
        self.policy.write_text(policy)
        tries = ['policy_reloads_total{result="success"}', 'policy_reloads_total{result="failure"}']
        eventually(lambda: [self.metrics()[name] for name in tries] != [before[name] for name in tries])
        return self.admin("GetStatus").get("reloadError")

    def memory_bytes(self, kind="RssAnon"):
        return (
            int(re.search(kind + r":\s+(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1])
            * 1024
        )

    def descriptor_count(self):
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))

    def load(self, protocol, calls, holders, order="each", connections=4, depth=1):
        port = self.http if protocol in ("json", "auth") else self.grpc
        words = [RELEASE / "tests/load", protocol, port, connections, depth, calls, holders, order]
        return json.loads(subprocess.check_output(list(map(str, words))))
