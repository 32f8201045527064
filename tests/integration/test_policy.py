"""`ration validate`, and the JSON Schema on the same files."""

import json
import re
import resource

import jsonschema
import pytest
import yaml
from harness import RELEASE, ROOT, key_hash, run
from test_scenarios import SCENARIOS, replay

SCHEMA = jsonschema.Draft7Validator(json.loads((ROOT / "deploy/policy.schema.json").read_text()))
BASE = "limits: {api: {rate: 5/s}}\n"


def validate(folder, policy, **options):
    (folder / "p.yaml").write_bytes(policy if isinstance(policy, bytes) else policy.encode())
    return run("validate", "p.yaml", cwd=folder, **options)


def fits_schema(policy):
    return SCHEMA.is_valid(json.loads(json.dumps(yaml.safe_load(policy), default=str)))


def good_policies():
    yield from (path.read_text() for path in sorted((ROOT / "deploy/policies").glob("*.yaml")))
    yield from {each["policy"] for each in SCENARIOS.values()}
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for block in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.S):
            yield block if re.search("^limits:", block, re.M) else BASE + block


def test_every_shipped_and_documented_policy_loads_and_fits_the_schema(tmp_path):
    for policy in good_policies():
        assert validate(tmp_path, policy).stderr == "", policy
        assert fits_schema(policy), policy


def test_no_shipped_policy_holds_a_key(tmp_path):
    for path in (ROOT / "deploy/policies").glob("*.yaml"):
        assert validate(tmp_path, path.read_text()).stdout.endswith(" 0 keys\n")


@pytest.mark.parametrize(
    ("rate", "header"),
    [
        ("120/min", "q=120;w=60"),
        ("120 / Minute", "q=120;w=60"),
        ("120 per minute", "q=120;w=60"),
        ("120 requests per minute", "q=120;w=60"),
        ("120\u00a0/\u00a0minute", "q=120;w=60"),
        ("10r/s", "q=10;w=1"),
        ("1_000/h", "q=1000;w=3600"),
        ("010/5m", "q=10;w=300"),
        ("7 per 30 seconds", "q=7;w=30"),
        ("999999999999999/12h", "q=999999999999999;w=43200"),
    ],
)
def test_ordinary_spellings_of_a_rate_load(tmp_path, rate, header):
    policy = f"limits:\n  api:\n    rate: {rate}\n"
    assert header in replay(tmp_path, '{"at_ms":0,"check":{"holder":"a"}}', policy=policy).stdout
    assert fits_schema(policy)


NAMES = "# é\nlimits:\n  no: &base\n    rate: 5/s\n  007:\n    <<: *base\n    burst: 9\n  1e3: *base\n"


@pytest.mark.parametrize(
    "saved",
    [
        NAMES.encode(),
        NAMES.replace("\n", "\r\n").encode("utf-8-sig"),
        NAMES.encode("utf-16"),
        f"---\n{NAMES}\n---\n".encode(),
        NAMES.replace("\n", "  \n").encode(),
    ],
)
def test_a_file_means_the_same_however_it_is_saved(tmp_path, saved):
    (tmp_path / "p.yaml").write_bytes(saved)
    done = run("replay", "--policy", tmp_path / "p.yaml", input='{"at_ms":0,"check":{"holder":"a"}}')
    assert [(limit["name"], limit["limit"]) for limit in json.loads(done.stdout)["limits"]] == [
        ("no", 5),
        ("007", 9),
        ("1e3", 5),
    ]


# The last column says whether a schema can know.
BAD = [
    ("", "1:1", "no limits", True),
    ("limits: {}", "1:9", "no limits", True),
    ("limts: {a: 1/s}", "1:1", 'did you mean "limits"?', True),
    ("limits:\n  a:\n    rate: 1/s\n    brust: 5", "4:5", 'did you mean "burst"?', True),
    ("limits:\n  a: {burst: 5}", "2:3", "needs a `rate`", True),
    ("limits: {a: {concurrent: 2, rate: 1/s}}", "1:35", "no `rate`", True),
    ("limits: {a: {concurrent: 2, unit: tokens}}", "1:35", "no `unit`", True),
    ("limits: {a: {concurrent: 2, settle_within: 8d}}", "1:44", "from 1s to 7d", False),
    ("limits: {a: {rate: 1/s, settle_within: 30}}", "1:40", "number and a unit", True),
    ("limits: {a: {concurrent: 2}}\nplans: {p: {limits: {a: 1/s}}}", "2:22", "requests in flight", False),
    ("limits: {a: 1/s}\nplans: {p: {limits: {a: {concurrent: 2}}}}", "2:22", "it has a rate", False),
    ("limits:\n  a:\n    rate: 1,000/h", "3:11", "1_000", True),
    ("limits:\n  a:\n    rate: 1.000/h", "3:11", "1_000", True),
    ("limits: {a: {rate: 1,000/h}}", "1:20", "1_000", True),
    ("limits: {a: {rate: 10k/h}}", "1:20", "plain digits", True),
    ("limits: {a: {rate: 5/minte}}", "1:20", 'did you mean "minute"?', True),
    ("limits: {a: {rate: 5/M}}", "1:20", "minute or month", True),
    ("limits: {a: {rate: 1000000000000000/s}}", "1:20", "below 10^15", False),
    ("limits: {a: {rate: 5/0s}}", "1:20", "from 1ms", False),
    ("limits: {a: {rate: 5/s, burst: 0}}", "1:32", "at least 1", True),
    ("limits: {a: {rate: 5/s, burst: 5, algorithm: fixed_window}}", "1:32", "only a token bucket", True),
    ("limits: {a: {rate: 5/month, burst: 5}}", "1:20", "only a fixed window", False),
    ("limits: {a: {rate: 5/day, timezone: Europe/Berlin}}", "1:37", "only a fixed window", False),
    ("limits: {a: {rate: 5/month, timezone: Europe/Berln}}", "1:39", '"Europe/Berlin"?', False),
    ("limits: {a: {rate: 5/s, unit: request}}", "1:31", "`requests`", False),
    ("limits: {a: {rate: 5/s, per: hodler}}", "1:30", '"holder"?', True),
    ("limits: {a: {rate: 5/s, per: path.id, routes: [/a/:name]}}", "1:30", 'named "id"', False),
    ("limits: {a: {rate: 5/s, callers: invalid_key}}", "1:34", "per: ip", False),
    ("limits: {a: {rate: 5/s, routes: [PSOT /a]}}", "1:34", '"POST"?', False),
    ("limits: {a: {rate: 5/s, routes: [a/b]}}", "1:34", "/path", True),
    ("limits: {a: {rate: 5/s, routes: [/**/a]}}", "1:34", "last segment", False),
    ("limits: {a: {rate: 5/s, routes: [/*.json]}}", "1:34", "whole segment", False),
    ("limits: {a: {rate: 5/s, routes: []}}", "1:33", "empty", True),
    ("limits: {a: {rate: 5/s, when: {ip: 10.0.0.0/33}}}", "1:36", "bad address", False),
    ("limits: {a: {rate: 5/s, shadow: maybe}}", "1:33", "true or false", True),
    ("limits: {a: {rate: 5/s, headers: {X: '${usd}'}}}", "1:38", '"used"?', False),
    ('limits: {a: {rate: 5/s, headers: {X: "a\\r\\nb: c"}}}', "1:38", "one line", False),
    ("limits: {Burst: 1/s, burst: 2/s}", "1:22", "letter case", False),
    ("limits: {a: {rate: 5/s, headers: {X-A: a, x-a: b}}}", "1:43", "set twice", False),
    ("limits: {a: {rate: 5/s, per: host}}", "1:30", "`hosts:", False),
    ("hosts: [a.example]\nlimits: {a: {rate: 5/s, when: {host: b.example}}}", "2:38", "not listed", False),
    (BASE + "hosts: ['*.example']", "2:9", "wildcard", False),
    (BASE + "hosts: https://a.example", "2:8", "no scheme", False),
    (BASE + "cors: {origins: [app.example]}", "2:18", "a scheme and one host", False),
    (BASE + "cors: {origins: ['https://app.example/home']}", "2:18", "a scheme and one host", False),
    (BASE + "cors: {}", "2:7", "needs `origins`", True),
    (BASE + "forward_auth: {basic_auth: true}", "2:28", "password", True),
    ("limits:\n  a: 1/s\n  a: 2/s", "3:3", "first on line 2", False),
    (BASE + "plans: {p: {limits: {apj: 1/s}}}", "2:22", '"api"?', False),
    (BASE + "plans: {pro: {}}\ndefault_plan: Pro", "3:15", '"pro"?', False),
    (BASE + "holders: {a: {org: acme}}", "2:20", "not declared", False),
    (BASE + "orgs: {a: {keys: {}}}", "2:12", "unknown key", True),
    (BASE + "holders: {a: {paid_until: 01/02/2027}}", "2:27", "2027-06-30", True),
    (BASE + "holders: {a: {paid_until: '2027-02-30'}}", "2:27", "no such day", False),
    (BASE + "holders: {a: {paid_until: 2027-02-03T10:00:00}}", "2:27", "zone", False),
    (
        BASE + f"holders:\n  a: {{keys: {{k: '{key_hash('k')}'}}}}\n  b: {{keys: {{k: '{key_hash('k')}'}}}}",
        "4:17",
        "line 3",
        False,
    ),
    (
        "limits: {all: {per: global, rate: 1/s}}\nplans: {p: {limits: {all: 2/s}}}",
        "2:22",
        "others share",
        False,
    ),
    (
        "limits: {o: {per: org, rate: 1/s}}\nholders: {a: {limits: {o: 2/s}}}",
        "2:24",
        "per holder or key",
        False,
    ),
    (
        BASE + "response: {forbidden: {content_type: application/json, body: '{\"id\":${request_id}}'}}",
        "2:62",
        "inside quotes",
        False,
    ),
    (BASE + "response: {headers: [rate-limit]}", "2:22", '"ratelimit"?', True),
    ("limits:\n\ta: 1/s", "2:1", "not tabs", None),
    ("limits: &a {b: *a}", "1:16", "no anchor", None),
    (BASE + "---\n" + BASE, "3:1", "second YAML document", None),
    (b"limits:\n  # caf\xe9\n  a: 1/s", "2:", "UTF-8", None),
]


@pytest.mark.parametrize(("policy", "place", "words", "schema_knows"), BAD)
def test_an_error_has_its_place_and_cause(tmp_path, policy, place, words, schema_knows):
    done = validate(tmp_path, policy)
    assert done.returncode == 1
    assert any(line.startswith(f"p.yaml:{place}") and words in line for line in done.stderr.splitlines()), (
        done.stderr
    )
    if schema_knows:
        assert not fits_schema(policy)


def test_all_errors_come_in_one_run_with_their_lines(tmp_path):
    assert validate(tmp_path, "anonymous: yes\nlimits:\n  a: {rate: 5}\n").stderr.splitlines()[:3] == [
        'p.yaml:1:12: error: unknown `anonymous` value "yes"; expected one of: refuse, allow',
        "    1 | anonymous: yes",
        "      |            ^",
    ]
    assert validate(tmp_path, "anonymous: yes\nlimits:\n  a: {rate: 5}\n").stderr.count("error:") == 2


def test_a_key_in_the_clear_is_refused_and_not_repeated(tmp_path):
    done = validate(tmp_path, BASE + "holders: {a: {plan: none, keys: {k: rk_very_secret}}}")
    assert "sha256sum" in done.stderr
    assert "very_secret" not in done.stderr


def test_a_bad_policy_stops_the_start_before_anything_is_written(prepare):
    server = prepare("limits: {a: {rate: 5/minte}}")
    assert f"{server.policy}:1:20: error: " in server.refuse_to_start()
    assert not server.data.exists()


def capped():
    resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))


HOSTILE = {
    "values, counting": lambda: (
        "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
    ),
    "nested more than": lambda: "[" * 1_000_000,
    "larger than 64 MiB": lambda: "#" * (65 << 20),
    "stopped after 1000": lambda: BASE + "".join(f"key{n}: 1\n" for n in range(200_000)),
    "more than 10000 limits": lambda: "limits:\n" + "".join(f"  l{n}: 1/s\n" for n in range(10_001)),
    "more than 100000 routes": lambda: BASE + "public:\n" + "- /a\n" * 100_001,
    "more than 64 segments": lambda: BASE + "public: " + "/a" * 65,
    "1 to 128 printable": lambda: f"limits: {{{'a' * 129}: 1/s}}",
    "1 to 512 bytes": lambda: BASE + f"holders: {{{'a' * 513}: }}",
    "longer than 16384": lambda: (
        BASE + f"response: {{forbidden: {{content_type: text/plain, body: {'a' * 16385}}}}}"
    ),
}


@pytest.mark.parametrize("words", HOSTILE)
def test_a_policy_past_a_limit_is_refused_under_a_cap_on_memory_and_time(tmp_path, words):
    done = validate(tmp_path, HOSTILE[words](), build=RELEASE, preexec_fn=capped)
    assert (done.returncode, words in done.stderr) == (1, True), done.stderr[-500:]


def test_a_hundred_thousand_holders_load_under_the_same_cap(tmp_path):
    holders = "".join(
        f"  h{n}: {{subscription: active, keys: {{k: '{key_hash(str(n))}'}}}}\n" for n in range(100_000)
    )
    assert (
        "100000 keys"
        in validate(tmp_path, BASE + "holders:\n" + holders, build=RELEASE, preexec_fn=capped).stdout
    )
