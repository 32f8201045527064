"""The middleware examples, built as their first lines say."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from harness import ROOT, eventually, free_port, key_hash, need, remaining, request

pytestmark = pytest.mark.one_store
POLICY = f"""
limits:
  api: {{rate: 2/hour}}
  tokens: {{rate: 100/hour, unit: tokens}}
  streams: {{concurrent: 1}}
holders: {{alice: {{keys: {{k: "{key_hash("good")}"}}}}}}
"""
GOOD = {"Authorization": "Bearer good"}


def build(language, top):
    """In a copy, so that nothing is generated in the source tree. Returns the command that runs it."""
    folder = shutil.copytree(ROOT / "deploy/examples" / language, top / "deploy/examples" / language)
    (top / "proto").symlink_to(ROOT / "proto")
    if language == "go":
        for words in ["generate"], ["vet"], ["build", "-o", "example"]:
            subprocess.run([need("go"), *words], cwd=folder, check=True)
        assert subprocess.check_output(["gofmt", "-l", "main.go"], cwd=folder) == b""
        return [folder / "example"]
    if language == "python":
        generate = re.search(r"protoc .*", (folder / "middleware.py").read_text())[0]
        subprocess.run(generate.split(), cwd=folder, check=True)
        subprocess.run(["mypy", "--strict", "--allow-any-generics", "middleware.py"], cwd=folder, check=True)
        return [sys.executable, folder / "middleware.py"]
    (folder / "node_modules").symlink_to(ROOT / "build/tools/node/node_modules")
    check = "tsc --noEmit --allowJs --checkJs --strict --module nodenext --types node middleware.mjs"
    subprocess.run(check.split(), cwd=folder, check=True)
    return [need("node"), folder / "middleware.mjs"]


@pytest.mark.parametrize("language", ["go", "python", "node"])
def test_it_relays_settles_and_fails_open_only_in_an_outage(language, serve, spawn, tmp_path):
    command, server = build(language, tmp_path), serve(POLICY, token="secret")

    def start(**settings):
        port = free_port()
        environment = {
            "PATH": os.environ["PATH"],
            "PORT": str(port),
            "RATION_URL": f"http://127.0.0.1:{server.http}",
            "RATION_ADDRESS": f"127.0.0.1:{server.grpc}",
            "RATION_TOKEN": "secret",
        }
        spawn(port, *command, env=environment | settings)
        return lambda headers=GOOD, path="/items": request(port, "GET", path, headers=headers)

    closed, opened, wrong = start(), start(FAIL_OPEN="1"), start(FAIL_OPEN="1", RATION_TOKEN="wrong")
    assert eventually(lambda: closed({}).status == 401)
    for left in 1, 0:
        reply = closed()
        assert (reply.status, reply.body) == (200, b"Hello, alice.\n")
        assert f'"api";r={left}' in reply.headers["RateLimit"]
        settled = {"api": left, "tokens": 76 + 12 * left, "streams": 1}
        eventually(lambda settled=settled: remaining(server.call("Check", holder="alice")) == settled)
    refusal = closed()
    assert (refusal.status, refusal.json["code"]) == (429, "rate_limit_exceeded")
    assert int(refusal.headers["Retry-After"]) > 3500

    odd = [opened(path="/" + "a" * 17000), opened({"Authorization": "Bearer \xff"}), wrong()]
    assert [reply.status for reply in odd] == [431 if language == "node" else 400, 401, 503]
    with server.paused():
        assert (closed().status, opened().status) == (503, 200)
    server.stop()
    assert (closed().status, opened().status) == (503, 200)
