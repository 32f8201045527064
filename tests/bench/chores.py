"""The operator's jobs on large inputs."""

import json
import random
import subprocess
import time
import urllib.request

from servers import HOLDERS, OPENER, POLICY, hash_of, start_ration, wait_for


def timed(command, stdout=subprocess.DEVNULL, **options):
    started = time.monotonic()
    subprocess.run(list(map(str, command)), check=True, stdout=stdout, **options)
    return time.monotonic() - started


def remote_flags(bench, server, name):
    return ["--admin", server.ports["admin"], "--data", bench.folder / name]


def import_command(bench, server, name, count=HOLDERS):
    """Gives each holder its name as its key."""
    path = bench.folder / f"keys{count}.jsonl"
    if not path.exists():
        holders = (f"user-{number:08}" for number in random.Random(1).sample(range(count), count))
        path.write_text(
            "".join(
                json.dumps({"key": {"holder": each, "id": "k", "hash": hash_of(each)}}) + "\n"
                for each in holders
            )
        )
    return [bench.build / "ration", "import", path, *remote_flags(bench, server, name)]


def time_import(bench):
    server = start_ration(bench.stack, bench.build, bench.folder, "stored", POLICY, core=[])
    remote, command = remote_flags(bench, server, "stored"), import_command(bench, server, "stored")

    def p99_ms():
        return (
            server.measure(
                [bench.build / "tests/load", "grpc", server.ports["grpc"], 1, 1, 20_000, 1000, "random"]
            )["p99_ns"]
            / 1e6
        )

    before = p99_ms()
    started = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as importing:
        during = max(p99_ms() for _ in range(3))
    assert importing.returncode == 0
    print(f"Import of {HOLDERS:,} keys, each with a new holder: {time.monotonic() - started:.1f} s")
    print(
        f"  p99 of a decision: {before:.2f} ms before, {during:.2f} ms meanwhile; memory {server.memory_bytes() >> 20} MiB"
    )
    print(f"  export: {timed([bench.build / 'ration', 'export', *remote]):.1f} s")
    server.process.terminate()
    server.process.wait()
    started = time.monotonic()
    start_ration(bench.stack, bench.build, bench.folder, "stored", POLICY).process.terminate()
    print(f"  restart: {time.monotonic() - started:.1f} s", flush=True)


def time_replay(bench):
    chance = random.Random(1)
    with (bench.folder / "access.log").open("w") as file:
        for second in range(10_000):
            stamp = time.strftime("%d/%b/%Y:%H:%M:%S +0000", time.gmtime(1798761600 + second))
            users = (int(chance.paretovariate(0.3)) % 100_000 for _ in range(1000))
            file.writelines(
                f'192.0.2.{user % 250} - user-{user} [{stamp}] "POST /v1/{"runs" if user % 9 == 0 else "items/7?a=b"} HTTP/1.1" 200 512 "-" "curl/8"\n'
                for user in users
            )
    command = [
        bench.build / "ration",
        "replay",
        "--summary",
        "--policy",
        "deploy/policies/starter.yaml",
        bench.folder / "access.log",
    ]
    print(f"Replay of ten million log lines, with a summary: {timed(command):.1f} s", flush=True)
    (bench.folder / "access.log").unlink()


def file_holders(count):
    return "holders:\n" + "".join(
        f"  h{n}: {{subscription: active, keys: {{k: '{hash_of(str(n))}'}}}}\n" for n in range(count)
    )


def time_reload(bench):
    server = start_ration(bench.stack, bench.build, bench.folder, "edited", POLICY)
    url = f"http://127.0.0.1:{server.ports['json']}/ration.v1.RateLimiter/Check"
    check = urllib.request.Request(url, b'{"holder":"a"}', {"Content-Type": "application/json"})
    for count in 1, 100_000:
        (bench.folder / "edited.yaml").write_text(f"limits: {{api: {count}/s}}\n{file_holders(count)}")
        started = time.monotonic()
        wait_for(lambda count=count: json.load(OPENER.open(check))["limits"][0]["limit"] == count)
        print(
            f"From saving a policy of {count:,} holders to its effect: {time.monotonic() - started:.2f} s",
            flush=True,
        )
    loading = min(timed([bench.build / "ration", "validate", bench.folder / "edited.yaml"]) for _ in range(3))
    print(f"  of which loading it: {loading:.2f} s", flush=True)
    server.stop()
