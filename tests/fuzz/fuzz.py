"""Runs the libFuzzer targets from seeds made here. A finding is saved in BUILD/findings."""

import argparse
import gzip
import os
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import h2.connection
import yaml

ROOT = Path(__file__).parents[2]
CALL = b'{"holder":"a","plan":"pro","ip":"::1","method":"POST","path":"/a/x/../y","cost":{"tokens":"5"},"attributes":{"a":"b"},"idempotencyKey":"k"}'


def field(number, value):
    return bytes([number << 3 | 2, len(value)]) + value


def grpc_seed(path, message, encoding="identity"):
    connection = h2.connection.H2Connection()
    connection.initiate_connection()
    headers = {":method": "POST", ":scheme": "http", ":path": path, ":authority": "a", "grpc-timeout": "1S"}
    headers |= {"content-type": "application/grpc", "grpc-encoding": encoding}
    body = gzip.compress(message, mtime=0) if encoding == "gzip" else message
    for stream in 1, 3:
        connection.send_headers(stream, list(headers.items()))
        connection.send_data(
            stream, bytes([encoding == "gzip"]) + len(body).to_bytes(4) + body, end_stream=True
        )
    connection.reset_stream(3)
    return b"\xff" + connection.data_to_send()


def grpc_seeds():
    call = field(2, b"a") + field(8, b"10.0.0.1") + field(10, b"/a/1") + field(14, b"k")
    pair = field(1, b"holder") + field(2, b"a")
    http = field(2, b"GET") + field(3, field(1, b"x-api-key") + field(2, b"k")) + field(4, b"/b")
    return [
        grpc_seed("/ration.v1.RateLimiter/Consume", call, "gzip"),
        grpc_seed("/ration.v1.RateLimiter/Refund", call),
        grpc_seed("/ration.v1.RateLimiter/ConsumeBatch", field(1, call) * 2),
        grpc_seed("/ration.v1.RateLimiter/Stream", field(1, call) * 2 + b"\x18\x02" + field(5, bytes(16))),
        grpc_seed("/ration.v1.RateLimiter/Stream", field(2, field(1, b"r")) + b"\x38\x09"),
        grpc_seed(
            "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit",
            field(2, field(1, pair) + field(3, b"\x08\x02") + b"\x20\x01")
            + field(2, field(1, pair) + field(3, b"")),
        ),
        grpc_seed("/envoy.service.auth.v3.Authorization/Check", field(1, field(4, field(2, http)))),
        grpc_seed("/grpc.health.v1.Health/Watch", b""),
        grpc_seed("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", field(4, b"ration.v1.Call")),
    ]


def http_seeds():
    headers = (
        b"\nAuthorization:Basic azpw\nX-API-Key:k\nX-Forwarded-For:1.2.3.4, 10.0.0.1\nX-Forwarded-Uri:/a/1?key=%6b\n"
        b"X-Forwarded-Method:OPTIONS\nX-Forwarded-Host:H.:80\nOrigin:https://app.example\nAccess-Control-Request-Method:GET\n"
        b"X-User:a\nX-Cost:5\nX-A:b\nX-Id:r"
    )
    return [path + headers for path in (b"/v1/auth", b"/v1/auth/nginx", b"/v1/auth/logged")] + [
        b"/v1/end\nRation-Receipt:r" + b"A" * 32 + b"\nRation-Cost:tokens=1",
        b'/json\n\n{"domain":"d","descriptors":[{"entries":[{"key":"holder","value":"a"}],"hitsAddend":2}]}',
        b"/ration.v1.RateLimiter/Consume\nContent-Type:application/json\nConnect-Timeout-Ms:9999\n\n" + CALL,
    ]


def client_seeds():
    decision = field(1, b"\x08\x01" + field(4, field(1, b"n")) + field(5, field(1, b"h")) + field(14, b"r"))
    replies = (
        decision * 2,
        field(2, b"\x08\x01") + b"\x20\x02",
        decision * 3 + b"\x20\x03",
        field(3, b"\x10\x02\x18\x08"),
    )
    return [b"\x00" + len(each).to_bytes(4) + each for each in replies]


def policy_seeds():
    scenarios = [
        each
        for path in (ROOT / "tests/scenarios").glob("*.yaml")
        for each in yaml.safe_load(path.read_text())
    ]
    return [each["policy"].encode() for each in scenarios] + [
        path.read_bytes() for path in (ROOT / "deploy/policies").glob("*.yaml")
    ]


def journal_seeds():
    expiry = (1798761660000).to_bytes(6, "little")
    entries = b"".join(
        (1798761590000 + i).to_bytes(6, "little") + (i + 1).to_bytes(7, "little") for i in range(6)
    )
    mark = ((1798761660000 * 40503 + len(entries)) % 2**32).to_bytes(4, "little")
    whole = b"\xf1\x04" + b"\x02" * 12 + expiry + entries
    patch = bytes([13 << 3 | 5]) + b"\x02" * 12 + expiry + mark + bytes([78]) + entries[-13:]
    return [whole + patch, bytes([5 << 3 | 1]) + b"\x00" * 12 + expiry + b"\x05\xe0\xd4\x03\x01"]


SEEDS = {
    "policy": policy_seeds,
    "ratelimit": lambda: [
        b"a=x/y/z api_key=0123456789abc\ndomain: d\ndescriptors:\n- key: a\n  value: x*y*\n  share_threshold: y\n  descriptors:\n"
        b"  - {key: api_key, metadata: {a: [1.5, ~, {b: no}]}, rate_limit: {unit: DAY, requests_per_unit: 1_0, replaces: [{name: n}]}}"
    ],
    "rate": lambda: [b"120/minute", b"1_000 requests per 5m", b"unlimited", b"2027-06-30T12:00:00.5+02:00"],
    "route": lambda: [b"https://h/a/%2e%2e/B;x/\xc3\x89?q\nGET /a/:id/**\n/{x}/*\n/**"],
    "address": lambda: [b"[2001:db8::1%eth0]:443", b"192.0.2.1:80", b"10.0.0.0/8", b"::ffff:1.2.3.4/120"],
    "json": lambda: [
        b'{"calls":[%s]}' % CALL,
        b'{"outcome":"ALLOWED","status":2e2,"limits":[{"name":"\\u0000\\u00e9","exceeded":true}]}',
        b'{"holder":{"name":"a","disabled":false,"limits":{"x":{"rate":"1/s","until":"2027-01-01"}}}}',
        b'{"key":{"holder":"a","id":"b","hash":"sha256:%s","attributes":{"a":"b"}}}' % (b"ab" * 32),
    ],
    "grpc": grpc_seeds,
    "http": http_seeds,
    "headers": lambda: [
        b"00-%s-%s-01" % (b"ab" * 16, b"cd" * 8),
        b"tokens=800, images = 2",
        b"a%3Bb;key=ci;host=h",
        b"-;invalid_key",
    ],
    "secrets": lambda: [b"# c\r\nabc billing the shop\nxyz\n", b"whsec_" + b"QUJD" * 9 + b"QQ==\n"],
    "variables": lambda: [b"http://c:4318/\na=1, b=x%20y\nservice.name=n\n100"],
    "receipt": lambda: [
        b"\x1c"
        + b"\x01" * 10
        + b"\x09\x01a\x01o\x83"
        + b"\x02" * 20
        + b"\x05\x06\x00\x01\x02\x03\x04\x05\x01s\x01o\x01\x01\x02\x03"
    ],
    "valkey_value": lambda: [
        struct.pack("<d", 5) + (1798761660000).to_bytes(6, "little") + bytes(9) + b"x" * 200
    ],
    "backlog": lambda: [bytes([kind]) + b"\x03" * 60 for kind in range(8)],
    "lineage": lambda: [
        b"\x01\x05\x03\x09\x01\x02"
        + b"\x14\x07\x09\x0a\x00\x05\x02\x01\x00\x00\x02\x00\x00\x00\x01\x00\x00\x04\x00\x00\x00\x03\x03\x01\x02"
        + rest
        for rest in (b"", b"\x00")
    ],
    "client": client_seeds,
    "journal": journal_seeds,
    "ring": lambda: [b"\x38\x0f\x01\x00\x10\x07"],
    "trace": lambda: [
        b"".join(
            b'{"at_ms":1798761600000,"%s":%s}\n' % (rpc, CALL)
            for rpc in (b"consume", b"charge", b"refund", b"check")
        ),
        b'{"at_ms":1,"grant":{"holder":"a","limit":"wallet","amount":9,"id":"g"}}\n'
        b'{"at_ms":2,"consume":{"holder":"a","path":"/a/1","request_id":"r","cost":{"images":5}}}\n'
        b'{"at_ms":3,"settle":{"receipt":"r","cost":{"images":7},"keep_open":true}}\n'
        b'{"at_ms":4,"settle":{"receipt":"r","cost":{"images":1}}}\n',
    ],
    "access_log": lambda: [
        b'h:80 192.0.2.1 - al\\x22ice [10/Oct/2027:13:55:36 -0700] "POST /a/\\"b HTTP/1.1" 401 2 "-" "x"',
        b'::1 - a;key=ci;host=h [10/Oct/2027:13:55:36 +0000] "GET / HTTP/2.0" 200 2 "-" "x" "10.0.0.1"',
        b'[2027-01-01T00:00:00.000Z] "GET /b HTTP/1.1" 200 - 0 2 1 1 "192.0.2.1" "x" "id" "h" "10.0.0.2:80"',
        b'{"ts":1798761600.5,"logger":"http.log.access","status":200,"user_id":"a",'
        b'"request":{"remote_ip":"::1","method":"GET","host":"h","uri":"/b","headers":{}}}',
        b'{"StartUTC":"2027-01-01T00:00:00Z","ClientHost":"::1","RequestMethod":"GET","RequestPath":"/b"}',
    ],
    "zone": lambda: [
        Path("/usr/share/zoneinfo", name).read_bytes() for name in ("Europe/Berlin", "Pacific/Apia", "UTC")
    ],
    "import": lambda: [
        b'holder,plan,paid_until,limits.bucket\r\n"a ""b""",pro,2027-02-01,5/s\r\n',
        "holder;disabled\na;TRUE\n".encode("utf-16"),
        gzip.compress(b'{"holder":{"name":"a","clear":["*"],"as_of":"2027-01-01"}}\n', mtime=0),
    ],
}


def fuzz(build, name, bound):
    findings = build / "findings"
    findings.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        corpus = Path(scratch, "corpus")
        corpus.mkdir()
        for index, seed in enumerate(SEEDS[name]()):
            (corpus / str(index)).write_bytes(seed)
        command = [
            build / ("tests/fuzz_client" if name == "client" else "tests/fuzz"),
            corpus,
            bound,
            "-seed=1",
            "-max_len=4096",
            "-timeout=20",
            f"-artifact_prefix={findings}/{name}-",
        ]
        environment = os.environ | {"RATION_FUZZ": name, "RATION_FUZZ_SCRATCH": scratch}
        done = subprocess.run(command, env=environment, stderr=subprocess.PIPE, text=True, errors="replace")
    print(f"{name}: {done.stderr[-5000:] if done.returncode else done.stderr.splitlines()[-1]}", flush=True)
    return done.returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("targets", nargs="*", help=f"any of {', '.join(SEEDS)}; default: all")
    parser.add_argument("--seconds", type=int, default=300, help="for each target")
    parser.add_argument("--runs", type=int, help="a fixed number of inputs instead")
    options = parser.parse_intermixed_args()
    bound = f"-runs={options.runs}" if options.runs else f"-max_total_time={options.seconds}"
    results = [fuzz(options.build.resolve(), name, bound) for name in options.targets or SEEDS]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
