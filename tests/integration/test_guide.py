"""Every command and policy of the guide and the recipes."""

import json
import re

import pytest
from gateways import nginx_command
from harness import ROOT, eventually, free_port, remaining, request
from manual import Shell, examples

pytestmark = pytest.mark.one_store


def wait_for_token(server):
    token = (server.data / "admin.token").read_text().splitlines()[-1].split()[0]
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    path = "/ration.v1.Admin/GetStatus"
    eventually(lambda: request(server.admin_port, "POST", path, b"{}", headers).status == 200)


def test_the_guide(prepare, spawn):
    server = prepare()
    server.data = server.folder / ".data"
    server.data.mkdir()
    server.policy = server.policy.rename(server.data / "policy.yaml")
    server.start()
    (server.folder / "deploy").symlink_to(ROOT / "deploy")
    (server.folder / "conf.d").mkdir()
    port = free_port()
    swaps = {"sudo nginx -s reload": "", "sudo ": "", "/etc/nginx/": "", ":8080": f":{port}"}
    shell = Shell(server, **swaps)
    start, gateway, customer, stranger, use_up, why, token, webhook, invoice = examples("docs/guide.md")

    shell(start)
    eventually(lambda: "wallet" in str(server.admin("GetPolicy")))
    shell(gateway)
    config = "".join(path.read_text() for path in (server.folder / "conf.d").iterdir())
    config = config.replace("listen 8080", f"listen 127.0.0.1:{port}").replace(":3000", f":{free_port()}")
    spawn(port, *nginx_command(server.folder, shell.script(config), port))

    assert re.search(r'RateLimit: "general";r=99.*Hello, alice', shell(customer), re.S)
    assert shell(stranger).startswith("HTTP/1.1 401")
    assert re.fullmatch(r"(Hello, alice.\s+){2,3}(.*Try again in.*\n)+", shell(use_up))
    eventually(lambda: "429" in str(server.admin("GetActivity", holder="alice")))
    assert re.search(r"tokens .*100,?000.*alice|alice.*tokens .*100,?000", shell(why), re.S)
    shell(token)
    wait_for_token(server)
    assert "Hello, alice" in shell(webhook)
    eventually(lambda: "payments" in server.cli("events").stdout)
    assert re.search(r'balance is 500000.*"acme",.*by payments', shell(invoice), re.S)


@pytest.fixture
def recipe(serve):
    """Its server, a shell, and its commands."""

    def recipe(title):
        text = (ROOT / "docs/recipes.md").read_text().split(f"## {title}\n")[1].split("\n## ")[0]
        policy, *commands = re.findall(r"```(?:yaml|sh)\n(.*?)```", text, re.S)
        server = serve(policy)
        return server, Shell(server), *commands

    return recipe


def test_an_llm_api(recipe):
    server, shell, commands = recipe("An LLM API")
    assert re.search("39,?188", shell(commands))
    assert remaining(server.call("Check", holder="alice")) == {"tokens": 40000, "streams": 4}


def test_login_protection(recipe):
    server, shell, commands = recipe("Login protection")
    *success, lift = commands.splitlines()
    for _ in range(6):
        shell("\n".join(success))

    def guess():
        return server.consume(ip="192.0.2.7", method="POST", path="/login")["status"]

    assert [guess() for _ in range(6)] == [200] * 5 + [429]
    shell(lift)
    assert guess() == 200


def test_browsers(recipe):
    _, shell, commands = recipe("Browsers")
    assert re.match(r"HTTP/1.1 401.*Allow-Origin: https://app.example.com", shell(commands), re.S)


def test_key_scopes_and_rotation(recipe):
    server, shell, commands = recipe("Key scopes and rotation")
    old, reader, new = shell(commands).splitlines()[:3]
    statuses = [
        [server.consume(api_key=key, method=method, path="/items")["status"] for method in ("GET", "POST")]
        for key in (old, reader, new)
    ]
    assert statuses == [[200, 200], [200, 403], [200, 200]]


def test_showing_customers_their_usage(recipe):
    server, shell, token, ask = recipe("Showing customers their usage")
    server.consume(holder="alice")
    shell(token)
    wait_for_token(server)
    assert "9999" in json.dumps(json.loads(shell(ask)))
