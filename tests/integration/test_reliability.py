"""Crashes, power cuts, bad disks, bad clocks and floods. --long runs them at full length."""

import hashlib
import os
import random
import shutil
import struct
import subprocess
import tempfile
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import grpc
import lmdb
import pytest
from harness import RELEASE, eventually, remaining, run, stub

# These are about a single server's disk, clock and memory. test_fleet_faults.py has a replica's.
pytestmark = pytest.mark.one_store

SIZE = 1_000_000_000
# Nothing refills during a test, so what is left shows what was counted.
ALL_ALGORITHMS = f"""
limits:
  bucket: {{rate: 1/3000d, burst: {SIZE}}}
  fixed: {{rate: {SIZE}/3650d, algorithm: fixed_window}}
  coarse: {{rate: {SIZE}/day}}
  exact: {{rate: 1000/day, when: {{attributes.exact: "*"}}}}
"""
HOLDERS = [f"holder{number}" for number in range(20)]


def used(server, holder):
    counts = {SIZE - left for left in remaining(server.call("Check", holder=holder)).values()}
    assert len(counts) == 1, "a call was charged to some of its limits only"
    return counts.pop()


class Traffic(threading.Thread):
    """Calls until the server goes, and knows what was sent and what was answered when."""

    def __init__(self, server):
        super().__init__()
        self.server, self.sent, self.answers = server, 0, []
        self.start()

    def run(self):
        with self.server.channel() as channel, suppress(grpc.RpcError):
            consume_batch = stub(channel, "ConsumeBatch")
            while True:
                self.sent += 10
                consume_batch(calls=[{"holder": holder, "omit_response": True} for holder in HOLDERS] * 10)
                self.answers.append(time.monotonic_ns())

    def answered(self, before_ns=float("inf")):
        return 10 * sum(at_ns < before_ns for at_ns in self.answers)


def with_faults(folder):
    return {
        "LD_PRELOAD": str(RELEASE / "tests/libfaults.so"),
        "ASAN_OPTIONS": "verify_asan_link_order=0",
        "FAULT_FILE": str(folder / "fault"),
    }


def test_kill_9_at_any_moment_loses_no_answered_charge_or_write(prepare, long, tmp_path):
    chance = random.Random(1)
    server = prepare(ALL_ALGORITHMS, build=RELEASE)
    counted, written, compactions = Counter(), [], 0

    def write_accounts(prefix):
        with suppress(Exception):
            for number in range(SIZE):
                server.admin("SetHolder", name=f"{prefix}-{number}", subscription="active")
                written.append(f"{prefix}-{number}")

    for turn in range(200 if long else 10):
        server.launch()
        time.sleep(chance.uniform(0, 0.03))
        server.kill()  # while it starts

        server.start()
        traffic = Traffic(server)
        writer = threading.Thread(target=write_accounts, args=[turn])
        writer.start()
        backup = subprocess.Popen(
            [RELEASE / "ration", "backup", "--data", server.data, tmp_path / "backup"],
            stdout=subprocess.DEVNULL,
        )
        eventually(traffic.answered)
        time.sleep(chance.uniform(0.05, 0.5))
        compactions += server.metrics()["journal_compactions_total"]
        server.kill()
        backup.kill()
        for task in traffic.join, writer.join, backup.wait:
            task()
        shutil.rmtree(tmp_path / "backup", ignore_errors=True)

        server.start()
        for holder in HOLDERS:
            now = used(server, holder)
            assert traffic.answered() <= now - counted[holder] <= traffic.sent
            counted[holder] = now
        assert all(server.try_admin("GetHolder", name=name).status == 200 for name in written[-50:])
        assert server.admin("GetStatus")["storedHolders"] >= len(written)
        server.kill()
    assert compactions > 0
    assert written


def test_a_long_sliding_log_survives_compaction_and_kill_9(serve):
    server = serve(ALL_ALGORITHMS)
    for turn in range(1, 4):
        for _ in range(100):
            server.consume(holder="a", attributes={"exact": "1"})
            time.sleep(0.001)
        server.load("batch", 100, 50)
        if turn > 1:
            eventually(lambda: server.metrics()["journal_compactions_total"])
        server.consume(holder="a", attributes={"exact": "1"})
        server.kill()
        assert server.start().left("a", "exact", attributes={"exact": "1"}) == 1000 - 101 * turn


def image_after_power_cut(base, log, cut_ns, chance):
    """Synced writes are there. Of the others, any sector may or may not be."""
    image, unsynced, at = bytearray(base), [], 0

    def put(offset, data):
        image.extend(bytes(max(offset + len(data) - len(image), 0)))
        image[offset : offset + len(data)] = data

    while at + 32 <= len(log):
        kind, at_ns, offset, size = struct.unpack_from("4q", log, at)
        data, at = log[at + 32 : at + 32 + size], at + 32 + size
        if at_ns > cut_ns or len(data) < size:
            break
        if kind == ord("w"):
            unsynced.append((offset, data))
        elif kind == ord("d"):
            put(offset, data)
        else:
            while unsynced:
                put(*unsynced.pop(0))
    for offset, data in unsynced:
        for start in range(0, len(data), 512):
            if chance.random() < 0.5:
                put(offset + start, data[start : start + 512])
    return image


def slowest_commit_ns(log, cut_ns):
    """From a commit's first write to its end, which is the disk's part and not the server's."""
    at, began_ns, slowest_ns = 0, None, 0
    while at + 32 <= len(log):
        kind, at_ns, _, size = struct.unpack_from("4q", log, at)
        at += 32 + size
        began_ns = began_ns or at_ns
        if kind == ord("d"):
            slowest_ns, began_ns = max(slowest_ns, at_ns - began_ns), None
    return max(slowest_ns, cut_ns - (began_ns or cut_ns))  # one may be under way at the cut


def cut_power(server, folder, chance, ring_fate):
    """Amid traffic, and starts it again. Gives the least and the most calls of a holder that may count."""
    server.stop()
    base, ring, log_path = (server.data / "data.mdb").read_bytes(), server.data / "ring", folder / "writes"
    log_path.unlink(missing_ok=True)
    server.environment = with_faults(folder) | {"FAULT_LOG": str(log_path)}
    traffic = Traffic(server.start())
    eventually(traffic.answered)
    stale_ring = ring.read_bytes()
    time.sleep(chance.uniform(0.3, 0.6))
    cut_ns = time.monotonic_ns()
    server.kill()
    traffic.join()

    log = log_path.read_bytes()
    (server.data / "data.mdb").write_bytes(image_after_power_cut(base, log, cut_ns, chance))
    last_ring = ring.read_bytes()
    sectors = (
        (stale_ring, last_ring)[chance.random() < 0.5][at : at + 512] for at in range(0, len(last_ring), 512)
    )
    ring.write_bytes(
        {"dropped": bytes(len(last_ring)), "stale": stale_ring}.get(ring_fate) or b"".join(sectors)
    )
    server.environment = {}
    server.start()
    # The promise holds while the disk keeps up, so a slow commit of this machine's is excused.
    window_ns = max(100_000_000, 40_000_000 + 2 * slowest_commit_ns(log, cut_ns))
    return traffic.answered(cut_ns - window_ns), traffic.sent


@pytest.mark.parametrize("ring_fate", ["dropped", "stale", "torn"])
def test_a_power_cut_corrupts_nothing_and_forgets_at_most_100_ms(prepare, tmp_path, long, ring_fate):
    chance = random.Random(ring_fate)
    for _ in range(20 if long else 2):
        server = prepare(ALL_ALGORITHMS, build=RELEASE).start()
        least, most = cut_power(server, tmp_path, chance, ring_fate)
        for holder in HOLDERS:
            assert least <= used(server, holder) <= most
        server.stop()
        shutil.rmtree(server.data)


@pytest.mark.parametrize("ring_fate", ["dropped", "stale", "torn"])
def test_a_power_cut_keeps_a_balance_and_its_total_in_step(serve, tmp_path, ring_fate):
    policy = "limits: {quota: {rate: 50/year, overage: wallet, record: true}, wallet: {algorithm: prepaid}}"
    server = serve(policy, build=RELEASE)
    for holder in HOLDERS:
        server.admin("Grant", holder=holder, limit="wallet", amount=SIZE, id="first")
        server.consume(holder=holder, cost={"requests": 51})
    assert len(server.admin("ListUsage")["rows"]) == len(HOLDERS)
    least, most = cut_power(server, tmp_path, random.Random(ring_fate), ring_fate)
    for holder in HOLDERS:
        (row,) = server.admin("ListUsage", holder=holder)["rows"]
        (wallet,) = server.admin("GetUsage", caller={"holder": holder}, limit="wallet")["budgets"]
        assert least <= row["used"] - 51 <= most
        assert row["used"] - 50 == row["prepaid"] == SIZE - wallet["balance"]


@pytest.mark.parametrize("way", ["ration backup", "a copy of the file"])
def test_an_old_ring_is_never_replayed_onto_a_restored_backup(prepare, tmp_path, way):
    server = prepare(ALL_ALGORITHMS, environment=with_faults(tmp_path)).start()
    server.consume(holder="a")
    eventually(lambda: server.metrics()["journal_lag_bytes"] == 0)
    if way == "ration backup":
        server.cli("backup", tmp_path / "backup")
    else:
        shutil.copytree(server.data, tmp_path / "backup", ignore=lambda *_: ["ring", "lock.mdb", "activity"])
        server.consume(holder="b")
        eventually(lambda: server.metrics()["journal_lag_bytes"] == 0)
    (tmp_path / "fault").write_text("stall")
    server.consume(holder="a")  # in the ring alone
    server.kill()
    (tmp_path / "fault").unlink()
    shutil.copytree(tmp_path / "backup", server.data, dirs_exist_ok=True)
    assert used(server.start(), "a") == 1


def test_a_reset_is_on_disk_before_it_is_answered(serve):
    server = serve()
    for _ in range(5):
        server.consume(holder="a")
        eventually(lambda: server.metrics()["journal_lag_bytes"] == 0)
        server.admin("Reset", caller={"holder": "a"})
        server.kill()
        (server.data / "ring").unlink()
        assert server.start().left("a") == 5


def unshared(*options):
    if subprocess.run(["unshare", *options, "true"], capture_output=True).returncode:
        pytest.skip("it needs the right to make namespaces")
    return ["unshare", *options]


def test_a_backup_from_a_read_only_mount_is_refused_while_the_server_writes(serve, tmp_path):
    server = serve()
    server.consume(holder="a")
    script = 'mount -o bind,ro "$1" "$1" && exec "$0" backup --data "$1" "$2"'
    command = [*unshared("--mount"), "sh", "-c", script, RELEASE / "ration", server.data, tmp_path / "backup"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, "read-only while a server writes" in done.stderr) == (1, True)
    server.stop()
    subprocess.run(command, check=True)
    server.data = tmp_path / "backup"
    assert server.start().left("a") == 4


def test_a_backup_works_from_a_container_where_it_has_the_servers_process_id(prepare, tmp_path):
    as_process_2 = [*unshared("--pid", "--kill-child"), "sh", "-c", '"$@"; exit', "sh"]
    server = prepare(build=RELEASE, wrapper=as_process_2).start()
    try:
        server.consume(holder="a")
        server.admin("GetActivity")
        subprocess.run(
            [*as_process_2, RELEASE / "ration", "backup", "--data", server.data, tmp_path / "backup"],
            check=True,
        )
    finally:
        server.kill()
    server.data, server.wrapper, server.http, server.grpc, server.admin_port = (
        tmp_path / "backup",
        [],
        0,
        0,
        0,
    )
    assert server.start().left("a") == 4


@pytest.mark.parametrize("fault", ["full", "readonly", "stall"])
def test_decisions_go_on_while_the_disk_is_away_and_all_is_written_afterwards(prepare, tmp_path, fault):
    server = prepare(ALL_ALGORITHMS, environment=with_faults(tmp_path), build=RELEASE).start()
    (tmp_path / "fault").write_text(fault)
    server.consume(holder="first")
    eventually(lambda: "disk" in server.alarms())
    assert server.try_admin("SetHolder", name="a").json["code"] == "unavailable"

    # More than the ring holds, and all of it answered while no write can finish.
    assert server.load("batch", 5000, 1000)["refusals"] == 0
    assert "memory only" in server.alarms()
    assert server.metrics()["disk_alarm"] == 1
    eventually(lambda: "error: " in server.log)

    (tmp_path / "fault").unlink()
    eventually(lambda: not server.alarms())
    assert server.try_admin("GetHolder", name="a").status == 404
    server.kill()
    server.start()
    assert [used(server, holder) for holder in ("first", "user-00000000", "user-00000999")] == [1, 500, 500]


def test_decisions_go_on_when_the_kernel_cannot_back_the_ring(serve):
    server = serve(ALL_ALGORITHMS, build=RELEASE)
    server.consume(holder="user-00000000")
    os.truncate(server.data / "ring", 0)  # every access now raises SIGBUS, as after an I/O error
    assert server.load("batch", 3000, 1000)["refusals"] == 0
    assert "failed under the ring" in server.alarms()
    server.stop()
    assert used(server.start(), "user-00000000") == 301


def test_with_its_ring_on_tmpfs_a_frozen_file_system_holds_up_no_decision(prepare, stack, tmp_path):
    server = prepare(ALL_ALGORITHMS)
    server.data.mkdir()
    script = f"truncate -s 64M image && mkfs.ext4 -q image && mount -o loop image {server.data}"
    if subprocess.run(script, shell=True, cwd=tmp_path, capture_output=True).returncode:
        pytest.skip("mounting a small file system needs root")
    stack.callback(subprocess.run, ["umount", server.data], check=True)
    stack.callback(server.stop)
    server.start().stop()
    (server.data / "ring").unlink()
    (server.data / "ring").symlink_to(
        stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm")) + "/ring"
    )
    server.start()
    subprocess.run(["fsfreeze", "--freeze", server.data], check=True)
    try:
        server.load("batch", 100, 1000)
        eventually(lambda: "stalled" in server.alarms())
        server.process.kill()
    finally:
        subprocess.run(["fsfreeze", "--unfreeze", server.data], check=True)
    server.kill()
    assert used(server.start(), "user-00000999") == 10


def test_a_really_full_disk_survives_a_restart(prepare, stack):
    server = prepare(ALL_ALGORITHMS)
    server.data.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=40m", "tmpfs", server.data], capture_output=True
    ).returncode:
        pytest.skip("mounting a small file system needs root")
    stack.callback(subprocess.run, ["umount", server.data], check=True)
    stack.callback(server.stop)
    server.start()
    with suppress(OSError), (server.data / "ballast").open("wb", buffering=0) as ballast:
        while True:
            ballast.write(bytes(4096))
    server.load("batch", 100, 10000)
    eventually(lambda: "disk takes no writes" in server.alarms())
    server.kill()
    assert used(server.start(), "user-00009999") == 1
    (server.data / "ballast").unlink()
    eventually(lambda: not server.alarms())
    server.stop()
    (server.data / "ring").unlink()
    assert used(server.start(), "user-00009999") == 1


def test_the_map_grows_by_itself(serve):
    server = serve(ALL_ALGORITHMS, "--max-memory", "1GiB", build=RELEASE)
    server.load("batch", 10_000, 1_000_000)
    server.stop()
    assert (server.data / "data.mdb").stat().st_size > 64 << 20
    assert used(server.start(), "user-00999999") == 1


def test_expired_counters_leave_memory_and_disk(serve):
    server = serve(
        "limits: {a: {rate: 5/2s}, b: {rate: 1/2s, burst: 5}, c: {rate: 5/2s, algorithm: fixed_window}}"
    )
    server.load("batch", 300, 30000)
    assert server.metrics()["journal_bytes"] > 1 << 20
    eventually(lambda: server.admin("GetStatus")["counters"] == 0)
    eventually(lambda: server.metrics()["journal_bytes"] <= 256 << 10)


def test_an_idle_server_writes_nothing(serve):
    server = serve()
    server.consume(holder="a")
    eventually(lambda: server.admin("GetActivity").get("rows") and server.metrics()["journal_lag_bytes"] == 0)
    files = [server.data / "data.mdb", server.data / "activity/data.mdb"]
    before = [path.read_bytes() for path in files]
    time.sleep(1.5)
    assert [path.read_bytes() for path in files] == before


def digest(folder):
    return {
        path: (hashlib.sha256(path.read_bytes()).digest(), path.stat().st_mtime_ns)
        for path in folder.rglob("*")
        if path.is_file() and path.name != "lock.mdb"  # a running server reads, and notes that there
    }


def test_a_second_server_on_the_same_folder_is_refused(serve):
    server = serve()
    before = digest(server.data)
    assert "in use by another ration server" in server.refuse_to_start()
    assert digest(server.data) == before
    assert server.consume(holder="a")["status"] == 200


def test_a_newer_format_is_refused_untouched(serve):
    server = serve()
    server.stop()
    with (
        lmdb.open(str(server.data), max_dbs=8, lock=False) as env,
        env.begin(env.open_db(b"meta"), write=True) as txn,
    ):
        txn.put(b"format", (5).to_bytes(4, "little"))
    before = digest(server.data)
    assert "has data format 5" in server.refuse_to_start()
    assert digest(server.data) == before


def overwrite_every_page(data):
    return data[:8192] + b"".join(data[at : at + 100] + b"\xa5" * 3996 for at in range(8192, len(data), 4096))


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("data.mdb", lambda data: data[: len(data) // 2]),
        ("data.mdb", lambda data: data[:5000]),
        ("data.mdb", lambda data: b""),
        ("data.mdb", lambda data: None),
        ("data.mdb", lambda data: random.Random(1).randbytes(len(data))),
        ("data.mdb", overwrite_every_page),
        ("data.mdb", lambda data: data.replace(b"active", b"actiVe")),
        ("activity/data.mdb", lambda data: data[: len(data) // 2]),
    ],
)
def test_a_damaged_file_is_named_with_the_way_out(serve, name, damage):
    server = serve(ALL_ALGORITHMS, build=RELEASE)
    server.admin("SetHolder", name="a", subscription="active")
    server.load("batch", 100, 10000)
    server.stop()
    path = server.data / name
    damaged = damage(path.read_bytes())
    path.unlink() if damaged is None else path.write_bytes(damaged)
    message = server.refuse_to_start()
    assert f"{path} is damaged" in message
    assert "Restore a backup" in message or "delete its folder" in message


class Clock:
    """The server's wall clock, which starts at ten past noon on the 10th."""

    def __init__(self, folder):
        library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))
        self.file = folder / "offset"
        self.base = 1799583000 - int(time.time())
        self.environment = {"LD_PRELOAD": str(library), "FAKETIME_TIMESTAMP_FILE": str(self.file)}
        self.environment |= {
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "NO_FAKE_STAT": "1",
        }
        self.shift(0)

    def shift(self, seconds):
        draft = self.file.with_suffix(".new")
        draft.write_text(f"{self.base + seconds:+}\n")
        draft.rename(self.file)


HOUR, YEAR = 3600, 365 * 86400
HOURLY = {
    "bucket": "{rate: 2/hour, burst: 2}",
    "sliding": "{rate: 2/hour}",
    "fixed": "{rate: 2/hour, algorithm: fixed_window}",
}


def spend(server):
    assert [server.consume(holder="a")["status"] for _ in range(3)] == [200, 200, 429]
    return server.call("Check", holder="a")["retryAfterMs"]


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("seconds", [30, 2 * HOUR, YEAR])
@pytest.mark.parametrize("algorithm", HOURLY)
def test_a_step_back_neither_refills_nor_locks_out(serve, tmp_path, algorithm, seconds, restarts):
    clock = Clock(tmp_path)
    server = serve(f"limits: {{api: {HOURLY[algorithm]}}}", build=RELEASE, environment=clock.environment)
    wait_ms = spend(server)
    before_ms = server.call("Check", holder="a")["decidedAtMs"]
    if restarts:
        server.kill()
    clock.shift(-seconds)
    decision = (server.start() if restarts else server).consume(holder="a")
    assert decision["decidedAtMs"] < before_ms - seconds * 500
    assert decision["status"] == 429
    assert abs(decision["retryAfterMs"] - wait_ms) < 60_000


def reboot(server):
    with lmdb.open(str(server.data), max_dbs=8) as env, env.begin(env.open_db(b"meta"), write=True) as txn:
        assert txn.delete(b"boot")


@pytest.mark.parametrize("algorithm", HOURLY)
def test_a_step_forward_moves_only_fixed_windows_but_downtime_over_a_reboot_refills_all(
    serve, tmp_path, algorithm
):
    clock = Clock(tmp_path)
    server = serve(f"limits: {{api: {HOURLY[algorithm]}}}", build=RELEASE, environment=clock.environment)
    spend(server)
    clock.shift(2 * HOUR)
    for _ in "while running", "after a restart":
        assert server.left("a") == (2 if algorithm == "fixed" else 0)
        server.stop()
        server.start()
    server.stop()
    clock.shift(4 * HOUR)
    assert server.start().left("a") == (2 if algorithm == "fixed" else 0)
    server.stop()
    reboot(server)
    clock.shift(6 * HOUR)
    assert server.start().left("a") == 2


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("algorithm", HOURLY)
def test_a_wrong_clock_that_is_corrected_leaves_no_lasting_lockout(serve, tmp_path, algorithm, restarts):
    clock = Clock(tmp_path)
    clock.shift(YEAR)
    server = serve(f"limits: {{api: {HOURLY[algorithm]}}}", build=RELEASE, environment=clock.environment)
    spend(server)
    if restarts:
        server.stop()
    clock.shift(0)
    wait_ms = (server.start() if restarts else server).consume(holder="a")["retryAfterMs"]
    assert 0 < wait_ms <= HOUR * 1000
    server.stop()
    reboot(server)
    clock.shift(wait_ms // 1000 + 2)
    assert server.start().consume(holder="a")["status"] == 200


FLOODED = """
limits:
  api: {rate: 5/day}
  strangers: {callers: invalid_key, per: ip, rate: 1/day, burst: 3}
"""


def test_a_flood_of_strangers_stays_within_the_cap_and_crowds_no_holder_out(serve, long):
    addresses, cap_mib = (20_000_000, 256) if long else (1_000_000, 48)
    server = serve(FLOODED, "--max-memory", f"{cap_mib}MiB", "--activity-disk", "64MiB", build=RELEASE)
    server.consume(holder="old")
    refusals = server.load("strangers", addresses // 100, addresses)["refusals"]
    metrics = server.metrics()
    own_counters = metrics['live_counters{class="stranger"}']
    assert metrics['memory_used_bytes{class="stranger"}'] <= (cap_mib << 20) / 8
    assert 0 < own_counters < addresses / 5
    allowed = metrics['limit_decisions_total{limit="strangers",plan="",outcome="allowed"}']
    assert allowed <= own_counters + 3 * (metrics['live_counters{class="overflow"}'] + 1)
    assert refusals > 0
    assert server.memory_bytes() < cap_mib << 20
    assert "shared budget" in server.alarms()
    assert (server.left("old"), remaining(server.consume(holder="new"))) == (4, {"api": 4})
    print(f"{addresses} addresses: {own_counters:.0f} counters, {server.memory_bytes() >> 20} MiB in all")


def test_when_holders_fill_the_cap_new_ones_share_one_budget(serve):
    server = serve(FLOODED, "--max-memory", "1MiB")
    server.consume(holder="old")
    server.load("batch", 200, 20000)
    server.call("Refund", holder="new")
    assert server.consume(holder="new")["status"] == 429
    assert remaining(server.consume(holder="old")) == {"api": 3}
    assert "holders' counters have filled" in server.alarms()
    assert server.consume(invalid_key=True, ip="192.0.2.1")["status"] == 401


def test_remembered_answers_are_bounded_and_survive_a_restart(serve):
    server = serve("limits: {api: {rate: 1/day, burst: 9000}}", "--max-memory", "1MiB")
    first = server.consume(holder="a", idempotency_key="first")
    for batch in range(3):
        server.call(
            "ConsumeBatch", calls=[{"holder": "a", "idempotency_key": f"{batch}-{n}"} for n in range(1000)]
        )
    assert server.metrics()['memory_used_bytes{class="answer"}'] <= 256 << 10
    assert server.metrics()["answers_not_kept_total"] > 0
    server.kill()
    assert server.start().consume(holder="a", idempotency_key="first", request_id="other") == first
    assert server.left("a") == 9000 - 3001


def test_memory_descriptors_and_disk_level_off(serve, long):
    """Each turn brings new holders, strangers, keys and connections, and a reload."""
    policy = "limits: {api: {rate: 9/2s}, b: {rate: 1/s, burst: %d}, strangers: {callers: invalid_key, per: ip, rate: 9/2s}}"
    server = serve(policy % 9, "--activity-disk", "16MiB" if long else "1MiB", build=RELEASE)
    samples, deadline = [], time.monotonic() + 1200 * long
    while len(samples) < 20 or time.monotonic() < deadline:
        turn = len(samples)
        server.load("batch", 50, 90_000_000, str(turn * 5000))
        server.load("strangers", 10, 90_000_000, str(turn * 1000))
        server.load("json", 50, 90_000_000, str(turn * 50), connections=20)
        server.admin("CreateKey", holder=f"h{turn}")
        server.admin("DeleteHolder", name=f"h{turn}")
        assert server.reload(policy % (10 + turn)) is None
        disk_bytes = sum(path.stat().st_size for path in server.data.rglob("*.mdb"))
        samples.append((server.memory_bytes(), server.descriptor_count(), disk_bytes))
    half = len(samples) // 2
    first, second = (
        [max(column) for column in zip(*part, strict=True)] for part in (samples[:half], samples[half:])
    )
    print(f"{len(samples)} turns; most memory, descriptors and disk by half: {first}, then {second}")
    # A short run ends before a minute of activity has filled, so it can only catch what is gross.
    slack = 0 if long else 32 << 20
    assert second[0] <= 1.1 * first[0] + slack
    assert second[1] <= first[1] + 20
    assert second[2] <= 1.1 * first[2] + slack


def test_a_data_folder_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "policy.yaml").write_text("limits: {api: 1/s}")
    done = run("serve", "--policy", tmp_path / "policy.yaml", "--data", tmp_path / "file/data")
    assert (done.returncode, f"{tmp_path}/file/data: Not a directory" in done.stderr) == (1, True)
