"""Latency at a fixed rate of arrival, from when each call was due."""

import subprocess
import threading
from contextlib import ExitStack

from chores import file_holders
from scale import LASTING
from servers import HOLDERS, median_of, start_ration

SECONDS = 6


def paced(bench, server, protocol, rate, holders=HOLDERS, order="random", seconds=SECONDS):
    words = [protocol, server.ports[protocol], 50, 4000, rate * seconds, holders, order, "-r", rate]
    return server.measure([bench.build / "tests/load", *words])


def describe(result):
    return ", ".join(f"{result[key] / 1e6:.2f}" for key in ("p50_ns", "p99_ns", "p999_ns", "max_ns")) + " ms"


def compare_tails(bench):
    """Calls that arrive evenly come one at a time, so that is the capacity to take half of."""
    rate = int(bench.load(bench.ration, "grpc", 1, 200_000)["per_second"] / 2)
    ours, theirs = [], []
    for _ in range(bench.rounds):
        ours.append(paced(bench, bench.ration, "grpc", rate))
        theirs.append(paced(bench, bench.valkey, "valkey", rate))
    ours, theirs = median_of(ours), median_of(theirs)
    print(f"At {rate:,} calls a second: p50, p99, p99.9 and the longest")
    print(f"  {'ration':<14}{describe(ours)}\n  {bench.valkey.name:<14}{describe(theirs)}", flush=True)
    return ours["p99_ns"] <= theirs["p99_ns"]


def time_pauses(bench):
    """The server's background threads share its one core, and so does the backup."""
    rate = 30_000
    print(
        f"At {rate:,} calls a second among two million counters: p50, p99, p99.9 and the longest; medians of three"
    )
    with ExitStack() as stack:
        server = start_ration(stack, bench.build, bench.folder, None, LASTING)
        fill = [bench.build / "tests/load", "batch", server.ports["batch"], 50, 1]
        server.measure([*fill, 20_000, 2 * HOLDERS, "each"])
        large_policy = f"{LASTING}\n{file_holders(100_000)}"

        def grow(turn):
            return paced(bench, server, "grpc", rate, 99 * HOLDERS, 2 * HOLDERS + turn * rate * SECONDS)

        def compact(_):
            before = server.metric("journal_compactions_total")
            # Up to just below where one starts: twice the live records, which have 27 bytes each.
            due = 2 * 32 / 46 * server.metric('memory_used_bytes{class="holder"}')
            while (gap := due - server.metric("journal_bytes")) > 3e6:
                server.measure([*fill, int(gap / 2 / 27 / 100), 2 * HOLDERS, "random"])
            for _try in range(10):
                result = paced(bench, server, "grpc", rate)
                if server.metric("journal_compactions_total") > before:
                    return result
            raise AssertionError("no compaction fell into a run")

        def reload(turn):
            threading.Timer(
                1, server.data.with_suffix(".new").replace, [server.data.with_suffix(".yaml")]
            ).start()
            server.data.with_suffix(".new").write_text(f"{large_policy}# {turn}\n")
            result = paced(bench, server, "grpc", rate)
            assert server.metric('policy_reloads_total{result="success"}') == turn + 1
            return result

        def back_up(turn):
            command = [
                "taskset",
                "-c",
                "0",
                bench.build / "ration",
                "backup",
                "--data",
                server.data,
                server.data.parent / f"backup{turn}",
            ]
            with subprocess.Popen(command, stdout=subprocess.DEVNULL) as backup:
                result = paced(bench, server, "grpc", rate)
            assert backup.returncode == 0
            return result

        for title, during in {
            "Nothing else": lambda _: paced(bench, server, "grpc", rate),
            "Tables grow": grow,
            "A compaction": compact,
            "A reload of 100,000 holders": reload,
            "A backup": back_up,
        }.items():
            print(f"  {title:<30}{describe(median_of([during(turn) for turn in range(3)]))}", flush=True)
