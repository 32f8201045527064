"""libration and its examples."""

import http.server
import os
import select
import signal
import socket
import subprocess
import threading
from contextlib import suppress

import pytest
from fleet import start_fleet
from gateways import nginx_command
from harness import ASAN, RELEASE, ROOT, TSAN, eventually, free_port, key_hash, pause, request
from test_security import tls_flags
from valkey import Valkey

OK, UNAVAILABLE, INVALID_CALL, DENIED, FAILED = range(5)
LARGE = "limits: {api: {rate: 1/3000d, burst: 5000}}"


def test_every_call_works_on_one_kept_connection(serve, client):
    server = serve(
        "limits: {api: {rate: 20/hour, when: {attributes.via: driver}}, tokens: {rate: 100/hour, unit: tokens}}",
        token="secret",
    )
    ask = client(addresses=f"localhost:{server.grpc}", token="secret\n")
    lines = ["check a", "consume a tokens 30", "charge a tokens 200", "refund a tokens 190"]
    assert [ask(line)["remaining"] for line in lines] == [[20, 100], [19, 70], [0], [60]]
    refusal = ask("consume a tokens 61")
    assert (
        refusal["error"],
        refusal["allowed"],
        refusal["status"],
        refusal["headers"],
        refusal["body"] > 0,
    ) == (OK, 0, 429, 8, True)
    assert ask("batch b 1000") == {"finished": 1000, "allowed": 900, "errors": 100}
    assert ask("batch b 1001")["errors"] == 1001
    assert ask("batch b 0")["finished"] == 0
    assert server.metrics()["connections"] == 2  # with the one that asks


@pytest.mark.parametrize("command", ["settle", "settle_async"])
def test_a_receipt_is_settled_once(serve, client, command):
    server = serve("limits: {streams: {concurrent: 1}, tokens: {rate: 100/hour, unit: tokens}}")
    ask = client(server.grpc)
    receipt = ask("consume a tokens 30")["receipt"]
    assert [ask(f"{command} {each} tokens 5") for each in (receipt, receipt, "r")] == [
        [OK, 1],
        [OK, 2],
        [OK, 3],
    ]
    assert ask("check a")["remaining"] == [1, 95]
    server.stop()
    assert ask(f"{command} {receipt} tokens 5") == [UNAVAILABLE, 0]


def test_a_call_gives_its_host_and_learns_its_org_and_each_limits_plan(serve, client):
    server = serve(
        """
        limits: {team: {rate: 20/hour, per: org, when: {host: a.example}}}
        hosts: [a.example]
        plans: {free: {}, pro: {}}
        orgs: {acme: {plan: free}}
        holders: {a: {org: acme, plan: pro}}
        """
    )
    decision = client(server.grpc)("consume a")
    assert (decision["remaining"], decision["org"], decision["plan"]) == ([19], "acme", "free")


@pytest.mark.one_store
def test_a_proxys_own_answer_counts_as_grpc_maps_it(client, spawn, tmp_path):
    expected = {
        401: DENIED,
        403: DENIED,
        400: FAILED,
        404: FAILED,
        500: FAILED,
        429: UNAVAILABLE,
        503: UNAVAILABLE,
    }
    ports = {status: free_port() for status in [*expected, 200]}
    said = 'add_header grpc-status 3; add_header grpc-message "caf%C3%A9 100%25%0A";'
    servers = "".join(
        f"server {{ listen 127.0.0.1:{port} http2; {said * (status == 200)} return {status}; }}"
        for status, port in ports.items()
    )
    spawn(ports[200], *nginx_command(tmp_path, servers, ports[200]))
    for status, error in expected.items():
        answer = client(ports[status], fail_open=1)("consume a")
        assert (answer["error"], answer["allowed"]) == (error, error == UNAVAILABLE), status
        assert f"HTTP {status}" in answer["reason"]
    assert client(ports[200])("consume a")["reason"] == "café 100%%0A"


def test_many_calls_are_in_flight_from_an_event_loop(serve, client):
    ask = client(serve(LARGE).grpc)
    assert ask("async a 12000") == {"finished": 12000, "allowed": 5000, "errors": 0}
    assert ask("abandon b 100") == {"finished": 100, "allowed": 0, "errors": 50}


def test_threads_with_a_client_each_share_nothing(serve, client):
    ask = client(addresses=f"localhost:{serve('limits: {api: 300/hour}').grpc}", build=TSAN)
    assert ask("threads a 400") == {"finished": 400, "allowed": 300, "errors": 0}


@pytest.mark.parametrize(("options", "allowed", "status"), [({}, 0, 503), ({"fail_open": 1}, 1, 200)])
def test_with_no_server_the_failure_mode_decides_until_one_is_back(prepare, client, options, allowed, status):
    server = prepare().start()
    ask = client(server.grpc, **options)
    assert ask("consume a")["remaining"] == [4]
    server.kill()
    failure = ask("consume a")
    assert (failure["error"], failure["allowed"], failure["status"]) == (UNAVAILABLE, allowed, status)
    assert "refused" in failure["reason"]
    assert ask("async a 10") == {"finished": 10, "allowed": 10 * allowed, "errors": 10}
    server.start()
    assert eventually(lambda: ask("consume a")["remaining"]) == [3]
    server.stop()
    server.start()
    assert ask("async a 2")["errors"] == 0


def test_failing_open_lets_no_malformed_or_unauthorised_call_through(serve, client):
    server = serve(token="secret")
    malformed = client(server.grpc, token="secret", fail_open=1)("consume " + "a" * 600)
    denied = client(server.grpc, token="wrong", fail_open=1)("consume a")
    assert [(each["error"], each["allowed"]) for each in (malformed, denied)] == [
        (INVALID_CALL, 0),
        (DENIED, 0),
    ]


@pytest.mark.parametrize("command", ["consume a", "async a 2"])
def test_a_silent_server_is_not_tried_by_each_later_call(client, stack, command):
    silent = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    ask = client(silent.getsockname()[1], timeout_ms=1500)
    assert all(not ask(command)["allowed"] for _ in range(20))
    tries = 0
    while select.select([silent], [], [], 0)[0]:
        silent.accept()[0].close()
        tries += 1
    assert 1 <= tries <= 2


def test_it_fails_over_past_dead_and_paused_servers_within_one_call(serve, client):
    first, second = serve(), serve()
    ask = client(free_port(), first.grpc, second.grpc, timeout_ms=4500)
    assert ask("consume a")["error"] == OK
    pause(first.process)
    assert [ask("consume a")["remaining"] for _ in range(2)] == [[4], [3]]


def test_a_paused_server_does_not_charge_a_call_that_has_gone_elsewhere(serve, client):
    first, second = serve(), serve()
    ask = client(first.grpc, second.grpc, timeout_ms=3000)
    assert ask("consume a")["remaining"] == [4]
    pause(first.process)
    assert ask("consume a")["error"] == OK
    first.process.send_signal(signal.SIGCONT)
    assert (first.left("a"), second.left("a")) == (4, 4)


@pytest.mark.one_store
def test_a_call_that_a_server_cannot_serve_fails_no_other(serve, client, stack, tmp_path):
    valkey = Valkey(stack, tmp_path).start()
    issuer, server = start_fleet(serve, valkey, "limits: {streams: {concurrent: 9}}", count=2)
    receipt = issuer.consume(holder="a")["receipt"]
    valkey.kill()
    ask = client(server.grpc)
    for holder in "bcd":
        assert ask(f"settle {receipt} tokens 1") == [UNAVAILABLE, 0]
        assert ask(f"consume {holder}")["error"] == OK


def test_a_lost_reply_is_not_charged_twice(serve, client, stack):
    server = serve()
    proxy = stack.enter_context(socket.create_server(("127.0.0.1", 0)))

    def relay():
        for loses_reply in True, False:
            with (
                proxy.accept()[0] as near,
                socket.create_connection(("127.0.0.1", server.grpc)) as far,
                suppress(OSError),
            ):
                while data := (source := select.select([near, far], [], [])[0][0]).recv(65536):
                    if loses_reply and b"RateLimit" in data and source is far:
                        break
                    (far if source is near else near).sendall(data)

    threading.Thread(target=relay, daemon=True).start()
    assert client(proxy.getsockname()[1])("consume a")["remaining"] == [4]
    assert (server.left("a"), server.metrics()["repeated_calls_total"]) == (4, 1)


def test_it_verifies_the_server_and_shows_its_own_certificate(serve, client, certificates):
    port = serve(LARGE, *tls_flags(certificates)).grpc
    own = {
        "ca_file": certificates / "ca.pem",
        "cert_file": certificates / "client.pem",
        "key_file": certificates / "client.key",
    }
    assert client(port, **own)("async a 8000") == {"finished": 8000, "allowed": 5000, "errors": 0}
    assert client(port, ca_file=own["ca_file"])("consume a")["error"] == DENIED
    for wrong in {"ca_file": certificates / "other-ca.pem"}, {"server_name": "other.test"}:
        assert "certificate" in client(port, **own | wrong)("consume a")["reason"]
    assert client(port)("consume a")["error"] == UNAVAILABLE


@pytest.mark.parametrize(
    "options",
    [{"addresses": "http://127.0.0.1:1"}, {"addresses": " "}, {"ca_file": "/missing"}, {"token": "a b"}],
)
def test_wrong_options_are_named_at_once(client, options):
    assert client(1, **options).problem


def test_the_installed_library_is_thin_and_builds_every_way(tmp_path, serve):
    def output(*command, **options):
        return subprocess.run(
            list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True, **options
        ).stdout

    prefix = tmp_path / "prefix"
    output("cmake", "--install", RELEASE, "--prefix", prefix)
    assert (prefix / "bin/ration").exists()
    assert (prefix / "share/ration/proto/ration/v1/ration.proto").exists()
    shared = next(prefix.rglob("libration.so"))
    for listing in (
        output("nm", "-D", "--defined-only", shared),
        output("nm", "-g", "--defined-only", shared.with_suffix(".a")),
    ):
        symbols = [line.split()[2] for line in listing.splitlines() if len(line.split()) == 3]
        assert "ration_consume" in symbols
        assert [name for name in symbols if not name.startswith("ration_")] == []
    imports = {line.split()[-1].split("@")[0] for line in output("nm", "-D", "-u", shared).splitlines()}
    assert not imports & {"exit", "abort", "printf", "fprintf", "puts", "write", "perror"}
    assert not any(name in output("ldd", shared) for name in ("lmdb", "microhttpd", "libuv", "yaml"))

    source = tmp_path / "main.c"
    source.write_text(
        "#include <ration.h>\nint main(void) { ration_client *c = ration_open(0, 0); ration_close(c); return !c; }\n"
    )
    environment = os.environ | {
        "PKG_CONFIG_PATH": str(shared.parent / "pkgconfig"),
        "LD_LIBRARY_PATH": str(shared.parent),
    }
    flags = output("pkg-config", "--cflags", "--libs", "ration", env=environment).split()
    for compiler in ["gcc", "-std=c99"], ["g++", "-std=c++11", "-x", "c++"]:
        output(
            *compiler, "-pedantic", "-Wall", "-Wextra", "-Werror", source, *flags, "-o", tmp_path / "program"
        )
        output(tmp_path / "program", env=environment)
    targets = "".join(
        f"add_executable({kind}_user main.c)\ntarget_link_libraries({kind}_user ration::{kind})\n"
        for kind in ("ration", "static")
    )
    (tmp_path / "CMakeLists.txt").write_text(
        f"cmake_minimum_required(VERSION 3.22)\nproject(user C)\nfind_package(ration 0.1 REQUIRED)\n{targets}"
    )
    output("cmake", "-S", tmp_path, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    output("cmake", "--build", tmp_path / "build")
    output(tmp_path / "build/static_user")

    source.write_text(
        (ROOT / "docs/client.md")
        .read_text()
        .split("```c\n")[1]
        .split("```")[0]
        .replace("8471", str(serve().grpc))
    )
    output("gcc", "-Wall", "-Werror", source, *flags, "-o", tmp_path / "program")
    assert "X-RateLimit-Remaining: 4" in output(tmp_path / "program", env=environment)


def test_the_example_caller_waits_out_the_example_gateway(serve, spawn):
    server = serve(f"limits: {{api: {{rate: 1/2s}}}}\nholders: {{a: {{keys: {{k: '{key_hash('good')}'}}}}}}")
    port = free_port()
    spawn(port, ASAN / "client/example_gateway", port, f"127.0.0.1:{server.grpc}")
    eventually(lambda: request(port, "GET", "/").status == 401)
    server.call("Charge", holder="a", cost={"requests": 1})
    command = [ASAN / "client/example_caller", f"http://127.0.0.1:{port}/runs", "{}"]
    done = subprocess.run(command, env={"API_KEY": "good"}, capture_output=True, text=True)
    assert (done.returncode, done.stdout.endswith("Hello from the API.\n")) == (0, True)
    assert "next request should wait 2000 ms" in done.stderr


def test_the_example_caller_retries_under_one_idempotency_key(stack):
    seen = []

    class Flaky(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            seen.append((self.headers["Idempotency-Key"], self.rfile.read(2)))
            self.send_response([503, 429, 201][len(seen) - 1])
            self.end_headers()

    api = stack.enter_context(http.server.HTTPServer(("127.0.0.1", 0), Flaky))
    threading.Thread(target=api.serve_forever, args=[0.02], daemon=True).start()
    stack.callback(api.shutdown)
    subprocess.run(
        [ASAN / "client/example_caller", f"http://127.0.0.1:{api.server_port}/", "{}"], check=True, env={}
    )
    assert (len(seen), len(set(seen)), len(seen[0][0])) == (3, 1, 32)
