"""The commands, and what the docs and the source tree promise."""

import json
import re
import signal
import subprocess

from harness import CLEAN_ENVIRONMENT, ROOT, eventually, free_port, need, run


def test_a_folder_includes_only_those_before_it():
    layers = re.findall(r"^\| `([\w/]+)` \|", (ROOT / "docs/architecture.md").read_text(), re.M)
    for path in (ROOT / "server").rglob("*.[ch]"):
        own = layers.index(str(path.parent.relative_to(ROOT / "server")))
        for folder in re.findall(r'#include "([\w/]+)/\w+\.h', path.read_text()):
            assert layers.index(folder) <= own, path


def test_the_core_does_not_know_of_replicas():
    for folder in "store", "decide", "observe", "manage", "net":
        for path in (ROOT / "server" / folder).iterdir():
            assert not re.search("replica|fleet|valkey", path.read_text(), re.I), path


def test_the_docs_list_every_bound_with_its_value():
    documented = dict(
        re.findall(r"^\| `(MAX_\w+)` \| ([^|]+) \|", (ROOT / "docs/limits.md").read_text(), re.M)
    )
    defined = re.findall(
        r"#define (MAX_\w+) \(?(\d+)(?: \* (.)IB)?", (ROOT / "server/base/bounds.h").read_text()
    )
    assert documented == {
        name: f"{int(number):,}" + (f" {unit}iB" if unit else "") for name, number, unit in defined
    }


def test_every_command_has_help_and_is_in_the_docs():
    manual = (ROOT / "docs/operations.md").read_text() + (ROOT / "docs/replicas.md").read_text()
    commands = re.findall(r"^  ([a-z]+(?: [a-z]+)?) ", run("--help").stdout, re.M)
    assert len(commands) > 20
    for command in commands:
        done = run(*command.split(), "--help")
        assert (done.returncode, f"Usage: ration {command}" in done.stdout) == (0, True)
        assert re.search(rf"ration {command}\b", manual), command
    for flag in re.findall(r"^  (--[a-z-]+) [A-Za-z]", run("serve", "--help").stdout, re.M):
        assert f"`{flag}" in manual
    assert re.fullmatch(
        r"ration \d+\.\d+\.\d+ \(data format 3, or 4 for a replica\)\n", run("--version").stdout
    )


def test_a_misspelling_gets_a_suggestion():
    for words, hint in (
        (["serv"], '"serve"'),
        (["serve", "--polcy", "x"], '"policy"'),
        (["holder"], "holder set"),
    ):
        done = run(*words)
        assert (done.returncode, hint in done.stderr) == (2, True)


def test_the_start_command_prints_a_curl_line_that_works(tmp_path):
    environment = (
        CLEAN_ENVIRONMENT
        | {f"RATION_{port}": str(free_port()) for port in ("HTTP", "GRPC", "ADMIN")}
        | {"RATION_DATA": str(tmp_path / "data")}
    )
    with (tmp_path / "out").open("w") as out:
        process = subprocess.Popen([ROOT / "deploy/run"], env=environment, stdout=out)
    try:
        eventually(lambda: "curl" in (tmp_path / "out").read_text() or process.poll() is not None)
        line = re.search(r"curl .*", (tmp_path / "out").read_text())[0]
        assert (
            json.loads(subprocess.check_output(line, shell=True, env={"PATH": environment["PATH"]}))[
                "limits"
            ][0]["remaining"]
            == 199
        )
    finally:
        process.send_signal(signal.SIGTERM)
    assert process.wait(60) == 0


def test_go_can_be_generated_from_the_protos(tmp_path):
    need("protoc-gen-go")
    subprocess.run(
        ["protoc", "-I", ".", f"--go_out={tmp_path}", "ration/v1/ration.proto", "ration/v1/admin.proto"],
        cwd=ROOT / "proto",
        check=True,
    )
    assert ["package rationv1" in path.read_text() for path in tmp_path.rglob("*.pb.go")] == [True, True]
