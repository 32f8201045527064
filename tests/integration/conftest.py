import json
import subprocess
from contextlib import ExitStack

import pytest
from gateways import POLICY, start_gateway
from harness import ASAN, Server, eventually, is_listening, program
from valkey import Valkey


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="run the reliability tests at full length")


def pytest_configure(config):
    config.addinivalue_line("markers", "one_store: it does not run again with the servers as replicas")


def pytest_generate_tests(metafunc):
    if "store" in metafunc.fixturenames and not metafunc.definition.get_closest_marker("one_store"):
        metafunc.parametrize("store", ["lmdb", "valkey"])


@pytest.fixture
def store():
    return "lmdb"


@pytest.fixture
def long(request):
    return request.config.getoption("--long")


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def prepare(tmp_path, stack, store):
    """Makes servers that are not started yet, each with budgets of its own. Each must stop cleanly at the end."""
    numbers = iter(range(100))
    valkey = Valkey(stack, tmp_path, "--databases", 100).start() if store == "valkey" else None

    def prepare(policy="limits: {api: {rate: 5/hour}}", *flags, **options):
        number = next(numbers)
        flags += ("--valkey", f"{valkey.url}/{number}") if valkey else ()
        server = Server(tmp_path / f"server{number}", policy, *flags, **options)
        stack.callback(server.stop)
        return server

    return prepare


@pytest.fixture
def serve(prepare):
    return lambda *words, **options: prepare(*words, **options).start()


@pytest.fixture
def spawn(tmp_path, stack):
    """Starts another program, and waits until it listens."""

    def spawn(port, *command, **options):
        log = tmp_path / f"{port}.log"
        output = stack.enter_context(log.open("a"))
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, **options)
        stack.callback(process.wait)
        stack.callback(process.terminate)
        eventually(lambda: is_listening(port) or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        return process

    return spawn


@pytest.fixture
def behind(serve, spawn, stack, tmp_path):
    """Starts a server, and a gateway in front of it."""

    def behind(name, policy=POLICY, flags=(), **options):
        server = serve(policy, *flags, token="gateway-secret")
        return server, start_gateway(name, server, spawn, stack, tmp_path, **options)

    return behind


@pytest.fixture
def client(stack):
    """Starts a program on libration, and returns a way to give it commands."""

    def client(*ports, build=ASAN, **options):
        options.setdefault("addresses", ", ".join(f"127.0.0.1:{port}" for port in ports))
        command = [
            *program(build, "tests/client_driver"),
            *(f"{name}={value}" for name, value in options.items()),
        ]
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )

        def finish():
            assert (process.communicate(timeout=60), process.returncode) == (("", ""), 0)

        def ask(line):
            print(line, file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        stack.callback(finish)
        ask.problem = json.loads(process.stdout.readline())["problem"]
        return ask

    return client


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """NAME.pem and NAME.key, for two CAs and what each has signed."""
    folder = tmp_path_factory.mktemp("certificates")

    def make(name, signer=None, *extensions):
        command = [
            "openssl",
            "req",
            "-x509",
            "-newkey",
            "ec",
            "-pkeyopt",
            "ec_paramgen_curve:P-256",
            "-nodes",
        ]
        command += ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem", "-days", "2"]
        if signer:
            command += [
                "-CA",
                f"{signer}.pem",
                "-CAkey",
                f"{signer}.key",
                "-addext",
                "basicConstraints=CA:FALSE",
            ]
        for extension in extensions:
            command += ["-addext", extension]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)

    for prefix in "", "other-":
        make(f"{prefix}ca")
        make(
            f"{prefix}server",
            f"{prefix}ca",
            "subjectAltName=IP:127.0.0.1,DNS:localhost",
            "extendedKeyUsage=serverAuth",
        )
        make(f"{prefix}bare", f"{prefix}ca", "subjectAltName=IP:127.0.0.1", "extendedKeyUsage=serverAuth")
        make(f"{prefix}client", f"{prefix}ca", "extendedKeyUsage=clientAuth")
    return folder
