"""The container, the packages, the manifests and the alert rules, each on the real tool."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest
import yaml
from debian import base_archive, clone, inside, output
from gateways import nginx_command
from harness import LIMITER, RELEASE, ROOT, eventually, free_port, key_hash, need, request, run
from valkey import Valkey

pytestmark = pytest.mark.one_store

DEPLOY = ROOT / "deploy"
NEW_YORK = "limits: {api: {rate: 2/month, timezone: America/New_York}}"


def consume(port, token=None):
    headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})
    reply = request(port, "POST", LIMITER + "Consume", b'{"holder":"alice"}', headers)
    return reply.json.get("status", reply.status)


def ports_for(host):
    ports = {name: free_port() for name in ("HTTP", "GRPC", "ADMIN")}
    return ports["HTTP"], {f"RATION_{name}": f"{host}:{port}" for name, port in ports.items()}


class Running:
    """A command of `inside`, until it is sent SIGTERM as an init system would."""

    def __init__(self, words, log, **options):
        self.log = log
        with log.open("w") as file:
            self.process = subprocess.Popen(words, stderr=file, **options)

    def __enter__(self):
        eventually(lambda: "ready:" in self.log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()
        self.pid = int(Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text())
        return self

    def __exit__(self, *_):
        os.kill(self.pid, signal.SIGTERM)
        assert self.process.wait(30) == 0, self.log.read_text()


class Image:
    """Runs as an engine would with --read-only: its own entry point, user and variables, as PID 1."""

    def __init__(self, folder):
        self.folder = folder
        buildah = [
            need("buildah"),
            "--storage-driver",
            "vfs",
            "--root",
            folder / "storage",
            "--runroot",
            folder / "run",
        ]
        base = output(*buildah, "from", "scratch").strip()
        output(*buildah, "add", base, base_archive(), "/")
        output(*buildah, "commit", "--rm", base, "debian:12-slim")
        build = ["build", "--isolation", "chroot", "--pull-never"]
        output(*buildah, *build, "-f", "deploy/Dockerfile", "-t", "ration", ".", cwd=ROOT)
        self.config = json.loads(output(*buildah, "inspect", "--type", "image", "ration"))["Docker"]["config"]
        self.root = Path(
            output(*buildah, "mount", output(*buildah, "from", "--pull-never", "ration").strip()).strip()
        )

    def volume(self, name):
        output("cp", "-a", self.root / "data", self.folder / name)
        return self.folder / name

    def words(self, *command, environment, mounts):
        environment = dict(each.split("=", 1) for each in self.config["Env"]) | environment
        command = command or self.config["Entrypoint"] + self.config["Cmd"]
        return inside(
            self.root,
            *command,
            environment=environment,
            mounts=mounts,
            user=self.config["User"],
            read_only=True,
        )


def documented(start):
    """The rest of each command in deploy.md that starts so, as words."""
    lines = re.findall(f"^{start}([^#&\n]*)", (ROOT / "docs/deploy.md").read_text(), re.M)
    assert lines
    return [line.split() for line in lines]


def check_one_run_line(image, tmp_path):
    port, environment = ports_for("0.0.0.0")
    setup = {"environment": environment, "mounts": {"/data": image.volume("volume")}}
    # Buildah's default format has no place for it.
    check = re.search(r"^HEALTHCHECK .* CMD (.*)", (DEPLOY / "Dockerfile").read_text(), re.M)[1]
    health = image.words(*json.loads(check), **setup)
    assert subprocess.run(health, capture_output=True).returncode == 1
    with Running(image.words(**setup), tmp_path / "log") as container:
        status = Path(f"/proc/{container.pid}/status").read_text()
        assert re.search(r"^Uid:\s65532.*^NSpid:[\s\d]*\s1$", status, re.M | re.S)
        assert (output(*health), "ration token" in container.log.read_text()) == ("ready\n", True)
        token = output(*image.words("ration", "token", **setup)).strip()
        assert [consume(port), consume(port, token)] == [401, 200]
        assert token not in container.log.read_text()
        for line in documented("docker exec ration "):
            output(*image.words(*line, **setup))
        assert (setup["mounts"]["/data"] / "backup/data.mdb").exists()

    (tmp_path / "policy").mkdir()
    (tmp_path / "policy/policy.yaml").write_text(NEW_YORK)
    setup["mounts"]["/etc/ration"] = tmp_path / "policy"
    for statuses in [200, 200, 429], [429]:
        with Running(image.words(**setup), tmp_path / "log"):
            assert [consume(port, token) for _ in statuses] == statuses


def check_compose(image, tmp_path, spawn):
    """Each service as Compose resolves it, with other ports, and with Debian's nginx for the image."""
    shutil.copytree(DEPLOY, tmp_path / "deploy")
    resolved = output(need("docker-compose"), "config", "--format", "json", cwd=tmp_path / "deploy/compose")
    ports = {str(usual): str(free_port()) for usual in (8080, 3000, 8470, 8471, 8472)}

    def moved(text):
        return re.sub(rf"(?<=[: ])({'|'.join(ports)})\b", lambda found: ports[found[0]], text)

    services = json.loads(resolved)["services"]
    for name, port in ("backend", int(ports["3000"])), ("nginx", int(ports["8080"])):
        (tmp_path / name).mkdir()
        snippet = moved(Path(services[name]["volumes"][0]["source"]).read_text())
        spawn(port, *nginx_command(tmp_path / name, snippet, port))
    mounts = {
        each["target"]: each["source"] if each["type"] == "bind" else image.volume("compose")
        for each in services["ration"]["volumes"]
    }
    environment = {name: moved(value) for name, value in services["ration"]["environment"].items()}
    setup = {"environment": environment | {"RATION_ADMIN": ports["8472"]}, "mounts": mounts}
    with Running(image.words(**setup), tmp_path / "log"):
        key = {"X-API-Key": output(*image.words("ration", "key", "create", "alice", **setup)).strip()}
        replies = [request(int(ports["8080"]), "GET", "/", headers=key) for _ in range(6)]
        assert (replies[0].body, replies[5].status) == (b"Hello, alice.\n", 429)
        policy = Path(mounts["/etc/ration"]) / "policy.yaml"
        policy.write_text(policy.read_text().replace("burst: 5", "burst: 50"))
        eventually(
            lambda: request(int(ports["8080"]), "GET", "/", headers=key).headers["X-RateLimit-Limit"] == "50"
        )


def check_pod(image, tmp_path, stack):
    """The overlay's container, with its volumes as the kubelet would fill them."""
    objects = {
        each["kind"]: each
        for each in yaml.safe_load_all(output(need("kubectl"), "kustomize", DEPLOY / "kubernetes/replicas"))
    }
    (container,) = objects["StatefulSet"]["spec"]["template"]["spec"]["containers"]
    files = {
        "policy": objects["ConfigMap"]["data"],
        "tokens": {kind: f"{kind}-secret" for kind in ("gateway", "admin", "metrics")},
    }
    mounts = {}
    for mount in container["volumeMounts"]:
        mounts[mount["mountPath"]] = folder = image.volume(f"pod-{mount['name']}")
        for name, text in files.get(mount["name"], {}).items():
            (folder / name).write_text(text)
    given = {"RATION_THREADS": "1", "RATION_VALKEY": Valkey(stack, tmp_path).start().url}
    port, environment = ports_for("0.0.0.0")
    environment |= {each["name"]: each.get("value") or given[each["name"]] for each in container["env"]}
    with Running(image.words(environment=environment, mounts=mounts), tmp_path / "log"):
        assert request(port, "GET", container["readinessProbe"]["httpGet"]["path"]).status == 200
        assert [consume(port), consume(port, "gateway-secret")] == [401, 200]
        assert "REPLICA" in output(*image.words("ration", "status", environment=environment, mounts=mounts))


def check_ratelimit_pod(image, tmp_path):
    rendered = output(need("kubectl"), "kustomize", DEPLOY / "kubernetes/ratelimit")
    objects = {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(rendered)}
    pod, service = (
        objects["StatefulSet", "ration"]["spec"]["template"],
        objects["Service", "ratelimit"]["spec"],
    )
    (container,) = pod["spec"]["containers"]
    given = {each["name"]: each.get("value", "1") for each in container["env"]}
    assert service["selector"].items() <= pod["metadata"]["labels"].items()
    assert [f":{each['targetPort']}" for each in service["ports"]] == [
        given["RATION_HTTP"],
        given["RATION_GRPC"],
    ]
    mounts = {
        each["mountPath"]: image.volume(f"ratelimit-{each['name']}") for each in container["volumeMounts"]
    }
    (mounts["/etc/ratelimit"] / "config.yaml").write_text(
        "{domain: d, descriptors: [{key: PATH, rate_limit: {unit: year, requests_per_unit: 1}}]}"
    )
    port, ports = ports_for("0.0.0.0")
    asking = json.dumps(
        {"domain": "d", "descriptors": [{"entries": [{"key": "PATH", "value": "/"}]}]}
    ).encode()
    with Running(image.words(environment=given | ports, mounts=mounts), tmp_path / "log"):
        assert [request(port, "POST", "/json", asking).status for _ in range(2)] == [200, 429]
        assert consume(port) == 401


def test_the_image_is_small_and_runs_alone_under_compose_and_as_a_pod(tmp_path, stack, spawn):
    stack.callback(shutil.rmtree, tmp_path / "storage", ignore_errors=True)
    image = Image(tmp_path)
    assert int(output("du", "-sb", image.root).split()[0]) < 40_000_000
    assert (image.config["Entrypoint"], list(image.config["Volumes"])) == (["ration"], ["/data"])
    assert [each.name for each in (image.root / "usr/bin").iterdir()] == ["ration"]
    check_one_run_line(image, tmp_path)
    check_compose(image, tmp_path, spawn)
    check_pod(image, tmp_path, stack)
    check_ratelimit_pod(image, tmp_path)


def test_the_packages_install_in_a_clean_root_and_serve(tmp_path, stack):
    root = tmp_path / "root"
    root.mkdir()
    stack.callback(shutil.rmtree, root)
    output("tar", "-xf", base_archive(), "-C", root)
    for name in "resolv.conf", "hosts":
        shutil.copy(f"/etc/{name}", root / "etc")
    output(need("cpack"), "--config", RELEASE / "CPackConfig.cmake", "-B", root / "tmp")
    install = "apt-get update && apt-get install -y --no-install-recommends"
    output(
        *inside(root, "sh", "-c", f"{install} /tmp/*.deb", environment={"DEBIAN_FRONTEND": "noninteractive"})
    )
    assert "libration.so.0" in output(*inside(root, "ldconfig", "-p"))
    assert (root / "etc/systemd/system/multi-user.target.wants/ration.service").is_symlink()

    unit = (root / "lib/systemd/system/ration.service").read_text()
    port, environment = ports_for("127.0.0.1")
    environment |= dict(each.split("=") for each in re.search("^Environment=(.*)", unit, re.M)[1].split())
    manager = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    manager.bind(f"\0ration-{port}")
    manager.settimeout(30)
    command = re.search("^ExecStart=(.*)", unit, re.M)[1].split()
    words = inside(
        root, *command, environment=environment | {"NOTIFY_SOCKET": f"@ration-{port}"}, user="ration:ration"
    )
    (root / "etc/ration/policy.yaml").write_text(NEW_YORK)
    with Running(words, tmp_path / "log"):
        assert (manager.recv(100), [consume(port) for _ in range(3)]) == (b"READY=1", [200, 200, 429])
        for start, user in ("sudo (?=ration)", {}), ("sudo -u ration ", {"user": "ration:ration"}):
            for line in documented(start):
                output(*inside(root, *line, environment=environment, **user))
        assert (root / "var/lib/ration/backup/data.mdb").exists()

    output(*inside(root, "sh", "-c", f"{install} systemd", environment={"DEBIAN_FRONTEND": "noninteractive"}))
    assert output(*inside(root, "sh", "-c", "systemd-analyze verify --man=no ration.service 2>&1")) == ""
    output(*inside(root, "systemd-analyze", "security", "--offline=true", "--threshold=15", "ration.service"))
    output(*inside(root, "apt-get", "purge", "-y", "ration"))
    assert [(root / name).exists() for name in ("usr/bin/ration", "var/lib/ration/data.mdb")] == [False, True]


def test_an_install_outlives_its_checkout_and_outside_projects_build_the_gateway(tmp_path, spawn):
    checkout, prefix = clone(tmp_path), tmp_path / "prefix"
    shutil.copy(checkout / "client/examples/gateway.c", tmp_path)
    # Unoptimised, to save time.
    output("cmake", "-S", ".", "-B", "build", "-DCMAKE_BUILD_TYPE=None", cwd=checkout)
    output("cmake", "--build", "build", "-j", 2, cwd=checkout)
    output("cmake", "--install", "build", "--prefix", prefix, cwd=checkout)
    shutil.rmtree(checkout)
    policy = (prefix / "share/ration/policies/starter.yaml").read_text()
    (tmp_path / "policy.yaml").write_text(policy + f"holders: {{a: {{keys: {{k: '{key_hash('good')}'}}}}}}")
    port, environment = ports_for("127.0.0.1")
    spawn(
        port,
        prefix / "bin/ration",
        "serve",
        "--policy",
        "policy.yaml",
        "--data",
        "data",
        env=environment,
        cwd=tmp_path,
    )

    libraries = next(prefix.rglob("libration.so")).parent
    flags = output(
        "pkg-config",
        "--cflags",
        "--libs",
        "ration",
        "libmicrohttpd",
        env=os.environ | {"PKG_CONFIG_PATH": str(libraries / "pkgconfig")},
    )
    gateways = [tmp_path / "gateway"]
    output("cc", tmp_path / "gateway.c", *flags.split(), f"-Wl,-rpath,{libraries}", "-o", gateways[0])

    # A pkg-config that knows none of the server's libraries.
    (tmp_path / "pkg-config").write_text(
        '#!/bin/sh\ncase "$*" in *lmdb*|*libuv*|*yaml*|*jansson*|*sodium*|*hiredis*|*curl*|*systemd*) exit 1;; esac\nexec pkg-config "$@"\n'
    )
    (tmp_path / "pkg-config").chmod(0o755)
    for index, way in enumerate(
        re.findall(r"```cmake\n(.*?)```", (ROOT / "docs/client.md").read_text(), re.S)
    ):
        project = tmp_path / f"project{index}"
        project.mkdir()
        (project / "CMakeLists.txt").write_text(
            "cmake_minimum_required(VERSION 3.22)\nproject(outside C)\nadd_executable(gateway ../gateway.c)\n"
            + way.replace("REPOSITORY_URL", f"file://{tmp_path}/origin")
            + "target_link_libraries(gateway PRIVATE microhttpd)\n"
        )
        output(
            "cmake",
            "-B",
            "build",
            f"-DCMAKE_PREFIX_PATH={prefix}",
            f"-DPKG_CONFIG_EXECUTABLE={tmp_path}/pkg-config",
            cwd=project,
        )
        output("cmake", "--build", "build", "-j", 2, cwd=project)
        gateways.append(project / "build/gateway")
    assert len(gateways) == 3
    for gateway in gateways:
        port = free_port()
        spawn(port, gateway, port, environment["RATION_GRPC"])
        assert [
            request(port, "GET", "/", headers={"Authorization": f"Bearer {key}"}).status
            for key in ("good", "bad")
        ] == [200, 401]


def test_a_real_api_server_takes_the_manifests_under_the_restricted_profile(tmp_path, spawn, certificates):
    etcd, peers, api = (f"http://127.0.0.1:{free_port()}" for _ in range(3))
    listeners = ["--listen-client-urls", etcd, "--advertise-client-urls", etcd, "--listen-peer-urls", peers]
    spawn(
        int(etcd.split(":")[2]),
        need("etcd"),
        "--data-dir",
        tmp_path / "etcd",
        "--unsafe-no-fsync",
        *listeners,
    )
    (tmp_path / "tokens").write_text("secret,admin,1,system:masters\n")
    port, key = int(api.split(":")[2]), tmp_path / "accounts.key"
    output("openssl", "genrsa", "-out", key)
    server = spawn(
        port,
        need("kube-apiserver"),
        *("--etcd-servers", etcd, "--bind-address", "127.0.0.1", "--secure-port", port),
        *("--advertise-address", "127.0.0.1", "--endpoint-reconciler-type", "none"),
        *(
            "--tls-cert-file",
            certificates / "server.pem",
            "--tls-private-key-file",
            certificates / "server.key",
        ),
        *("--service-account-key-file", key, "--service-account-signing-key-file", key),
        *("--service-account-issuer", "test", "--token-auth-file", tmp_path / "tokens"),
    )
    kubectl = [
        need("kubectl"),
        "--server",
        f"https://127.0.0.1:{port}",
        "--token",
        "secret",
        "--warnings-as-errors",
    ]
    kubectl += [
        "--certificate-authority",
        certificates / "ca.pem",
        "--cache-dir",
        tmp_path / "cache",
        "--namespace",
        "ration",
    ]
    eventually(
        lambda: (
            subprocess.run([*kubectl, "create", "namespace", "ration"], capture_output=True).returncode == 0
        )
    )
    output(
        *kubectl,
        "label",
        "namespace",
        "ration",
        *(f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn")),
    )
    commands = re.findall(r"^kubectl (?:.*\\\n)*.*", (ROOT / "docs/deploy.md").read_text(), re.M)
    for command in commands:
        output("bash", "-c", f'kubectl() {{ {" ".join(map(str, kubectl))} "$@"; }}; {command}', cwd=ROOT)
    stored = json.loads(
        output(*kubectl, "get", "statefulset,poddisruptionbudget,networkpolicy,secret", "-o", "json")
    )["items"]
    assert [
        stored[0]["spec"]["replicas"],
        len(stored[2]["spec"]["egress"]),
        len(stored[2]["spec"]["ingress"]),
    ] == [3, 3, 2]
    assert {each["metadata"]["name"]: set(each["data"]) for each in stored[3:]} == {
        "ration-tokens": {"gateway", "admin", "metrics"},
        "ration-valkey": {"url"},
    }
    output(*kubectl, "apply", "-k", DEPLOY / "kubernetes/ratelimit")
    assert "8080/TCP,8081/TCP" in output(*kubectl, "get", "service", "ratelimit")
    server.kill()  # it would take a minute to stop


def test_the_alert_rules_fire_and_name_only_real_metrics(serve, stack, tmp_path):
    output(need("promtool"), "test", "rules", "alerts-test.yaml", cwd=DEPLOY / "prometheus")
    rules, tests = (
        (DEPLOY / "prometheus" / name).read_text() for name in ("alerts.yaml", "alerts-test.yaml")
    )
    assert set(re.findall(r"alert: (\w+)", rules)) == set(re.findall(r'alertname="(\w+)"', tests))
    (tmp_path / "secret").write_text("whsec_" + "A" * 32)
    nobody = f"http://127.0.0.1:{free_port()}"
    flags = [
        "--valkey",
        Valkey(stack, tmp_path).start().url,
        "--webhook-url",
        nobody,
        "--webhook-secret-file",
        tmp_path / "secret",
    ]
    server = serve("limits: {api: 5/hour}", *flags, environment={"OTEL_EXPORTER_OTLP_ENDPOINT": nobody})
    server.consume(holder="a")
    series = request(server.admin_port, "GET", "/metrics", headers=server.bearer()).body.decode()
    assert [
        name
        for name in re.findall(r"ration_(\w+)", rules) + re.findall(r'\w+="(?!ration)[^"]+"', rules)
        if name not in series
    ] == []


def test_the_manual_page_has_every_command_and_flag():
    page = subprocess.run(
        [need("man"), "--warnings", "-l", RELEASE / "server/ration.1"],
        capture_output=True,
        text=True,
        env=os.environ | {"LC_ALL": "C"},
    )
    assert page.stderr == ""
    for command in re.findall(r"^  ([a-z]+(?: [a-z]+)?) ", run("--help").stdout, re.M):
        assert f"ration {command}" in page.stdout
    for flag in re.findall(r"^  (--[a-z-]+)", run("serve", "--help").stdout, re.M)[:-1]:
        assert flag in page.stdout
