"""`replay` on access logs. test_gateway_clients.py has those of our own snippets."""

import gzip
import json
import re

import pytest
from harness import key_hash, run

PER_IP = """
anonymous: allow
limits: {addresses: {rate: 1/hour, per: ip}, sites: {rate: 9/hour, when: {host: a.example}, per: host}}
hosts: [a.example]
forward_auth: {trusted_proxies: [10.0.0.0/8]}
"""
TIME = "[01/Jan/2027:10:00:00 +0000]"
REQUEST = f'{TIME} "GET /x HTTP/1.1" 200 5 "-" "curl"'
CADDY = {
    "level": "info",
    "ts": 1798797600.5,
    "logger": "http.log.access.log0",
    "duration": 0.5,
    "status": 200,
}
FORMATS = {
    "combined": f"CLIENT - - {REQUEST}",
    "nginx main": f'10.0.0.1 - - {REQUEST} "203.0.113.9, CLIENT"',
    "nginx main, with no proxy": f'CLIENT - - {REQUEST} "203.0.113.9"',
    "ingress-nginx": f"CLIENT - - {REQUEST} 80 0.001 [default-api-80] [] 10.1.0.1:80 5 0.001 200 6c0b",
    "older ingress-nginx": f"CLIENT - [CLIENT] - - {REQUEST} 80 0.001 [default-api-80] 10.1.0.1:80 5",
    "older ingress-nginx, with a proxy": f"10.0.0.1 - [CLIENT, 10.0.0.1] - - {REQUEST} 80",
    "Traefik": f'203.0.113.9, CLIENT - - {REQUEST} 7 "api@file" "http://127.0.0.1:3000" 2ms',
    "Traefik, with a client's junk": f'[::1]:4 a b, CLIENT - - {REQUEST} 7 "api@file" "http://h" 2ms',
    "Traefik in JSON": json.dumps(
        {
            "ClientHost": "CLIENT",
            "ClientUsername": "-",
            "RequestMethod": "GET",
            "RequestPath": "/x",
            "RequestHost": "a.example",
            "StartUTC": "2027-01-01T10:00:00.000123456Z",
            "DownstreamStatus": 200,
        }
    ),
    "Caddy": json.dumps(
        CADDY
        | {
            "user_id": "",
            "request": {
                "remote_ip": "10.0.0.1",
                "method": "GET",
                "host": "a.example:80",
                "uri": "/x",
                "headers": {"X-Forwarded-For": ["203.0.113.9", "CLIENT"]},
            },
        }
    ),
    "Envoy": '[2027-01-01T10:00:00.000Z] "GET /x HTTP/2" 200 - 0 5 3 2 "CLIENT,10.0.0.1" "curl" "id" "a.example" "10.1.0.1:80"',
}


def replay(folder, *words, policy=PER_IP, **options):
    (folder / "policy.yaml").write_text(policy)
    done = run("replay", "--policy", "policy.yaml", *words, cwd=folder, **options)
    done.answers = [json.loads(line) for line in done.stdout.splitlines()]
    done.statuses = [answer.get("status") for answer in done.answers]
    return done


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_gives_the_real_client_and_no_holder(tmp_path, name):
    lines = [FORMATS[name].replace("CLIENT", f"198.51.100.{number}") for number in (1, 2, 1)]
    done = replay(tmp_path, input="\n".join(lines))
    assert (done.returncode, done.statuses) == (0, [200, 200, 429]), done.stderr
    assert (done.answers[0].get("holder"), done.answers[0]["decidedAtMs"]) == (None, 1798797600000)
    assert len(done.answers[0]["limits"]) == 1 + ("a.example" in lines[0])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"10.0.0.1 - - {REQUEST}", "no X-Forwarded-For"),
        (f'10.0.0.1 - - {REQUEST} "a.example"', "not an IP address"),
        (f"192.0.2.1 - - a.example {REQUEST}", "more fields"),
        (f"192.0.2.1 - [x] y {REQUEST}", "more fields"),
        (f"proxy.example - - {REQUEST}", "not an IP address"),
        (FORMATS["Envoy"].replace('"CLIENT', '"192.0.2.9" "x" "192.0.2.1'), "fields of Envoy"),
        (f'192.0.2.1 - - {TIME} "GET /x HTTP', "cut short"),
        ('{"at_ms":0,"consume":{"ip":"nowhere"}}', "not an IP address"),
        ('{"at_ms":0,"consume":{"holdr":"a"}}', "unknown field"),
    ],
)
def test_a_line_is_never_guessed_at(tmp_path, line, cause):
    done = replay(tmp_path, input=line)
    assert (done.returncode, done.statuses) == (1, [None])
    assert re.search(f"standard input:1: .*{cause}", done.stderr)


def test_caddys_other_messages_are_no_requests(tmp_path):
    message = json.dumps({"level": "info", "ts": 1798797600, "msg": "serving initial configuration"})
    done = replay(tmp_path, input=message + "\n" + FORMATS["Caddy"].replace("CLIENT", "192.0.2.1"))
    assert (done.returncode, done.statuses) == (0, [200])


def hourly(*hours):
    return "".join(
        f"192.0.2.1 - alice {REQUEST.replace('10:00', f'{hour:02}:00')}\n" for hour in hours
    ).encode()


def test_rotated_logs_are_read_in_the_order_of_their_times(tmp_path):
    (tmp_path / "access.log").write_bytes(hourly(5, 6))
    (tmp_path / "access.log.1").write_bytes(hourly(2, 4))
    (tmp_path / "access.log.2.gz").write_bytes(gzip.compress(hourly(0)) + gzip.compress(hourly(1, 3)))
    done = replay(tmp_path, "access.log", "access.log.1", "access.log.2.gz")
    assert [answer["decidedAtMs"] // 3_600_000 % 24 for answer in done.answers] == list(range(7))
    assert (done.returncode, set(done.statuses)) == (0, {200})

    (tmp_path / "cut.gz").write_bytes(gzip.compress(hourly(*range(20)))[:-20])
    done = replay(tmp_path, "cut.gz", "--summary")
    assert (done.returncode, "cut short" in done.stderr, done.stdout) == (1, True, "")


def test_an_export_gives_replay_the_stored_accounts(serve, tmp_path):
    policy = "{limits: {api: 1/day}, plans: {free: {}, pro: {limits: {api: 3/day}}}, default_plan: free}"
    server = serve(policy)
    server.admin("SetOrg", name="acme", plan="pro")
    server.admin("SetHolder", name="alice", org="acme", keys=[{"id": "k", "hash": key_hash("k")}])
    (tmp_path / "accounts").write_text(server.cli("export").stdout)
    trace = hourly(0, 1).decode() + '{"at_ms":1798797600000,"consume":{"api_key":"k"}}\n' * 2
    assert replay(tmp_path, policy=policy, input=trace).statuses == [200, 429, 401, 401]
    assert replay(tmp_path, "--accounts", "accounts", policy=policy, input=trace).statuses == [200] * 3 + [
        429
    ]
    done = replay(tmp_path, "--accounts", "accounts", policy="limits: {api: 1/day}", input=trace)
    assert (done.returncode, done.stdout, 'no plan "pro"' in done.stderr) == (1, "", True)


def test_a_key_in_a_default_log_names_its_holder_and_is_not_printed(tmp_path):
    policy = f"""
limits: {{api: {{rate: 9/hour}}}}
forward_auth: {{basic_auth: user, key_parameters: [api_key]}}
holders: {{alice: {{keys: {{ci: "{key_hash("secret")}"}}}}}}
"""
    lines = [f"::1 - secret {REQUEST}", f"::1 - - {REQUEST.replace('/x', '/x?api_key=secret')}"]
    done = replay(tmp_path, policy=policy, input="\n".join(lines))
    assert ([answer["holder"] for answer in done.answers], "secret" in done.stdout) == (["alice"] * 2, False)


def test_a_traces_reload_that_would_orphan_an_account_is_refused_as_a_server_would(tmp_path):
    (tmp_path / "accounts").write_text('{"holder":{"name":"a","plan":"pro"}}')
    (tmp_path / "next.yaml").write_text("limits: {api: 1/day}")
    trace = '{"at_ms":1,"policy":"next.yaml"}\n' + '{"at_ms":2,"consume":{"holder":"a"}}\n' * 2
    policy = "{limits: {api: 1/day}, plans: {pro: {limits: {api: 3/day}}}}"
    done = replay(tmp_path, "--accounts", "accounts", policy=policy, input=trace)
    assert (done.returncode, done.statuses, 'no plan "pro"' in done.stderr) == (1, [200, 200], True)
