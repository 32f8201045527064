"""The snippets in deploy/gateways under the real gateways, in front of a back end that echoes."""

import contextlib
import http.server
import json
import os
import re
import threading

from harness import ROOT, eventually, free_port, key_hash, need, request

BALANCER = "127.0.0.1"
POLICY = f"""
limits:
  api: {{rate: 3/hour}}
  runs: {{rate: 1/hour, routes: [POST /runs]}}
  strangers: {{callers: invalid_key, per: ip, rate: 2/hour}}
plans: {{pro: {{}}}}
subscription: {{required: true}}
public: [GET /status]
holders:
  alice: {{plan: pro, subscription: active, keys: {{ci: "{key_hash("good")}"}}}}
  lapsed: {{plan: pro, subscription: canceled, keys: {{ci: "{key_hash("lapsed")}"}}}}
"""
GOOD = {"Authorization": "Bearer good"}
SNIPPETS = {
    "nginx": "nginx.conf",
    "caddy": "Caddyfile",
    "traefik": "traefik.yaml",
    "envoy-auth": "envoy-ext-authz.yaml",
    "envoy-limit": "envoy-rate-limit.yaml",
}


class Echo(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/silent":
            self.rfile.read(1)
            return
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        body = json.dumps(
            {"headers": [[name.lower(), value] for name, value in self.headers.items()], "body": sent}
        ).encode()
        self.send_response(403 if self.path == "/own-403" else 200)
        self.send_header("Content-Length", len(body) + (self.path == "/stream"))
        if "X-Answer-Cost" in self.headers:
            self.send_header("Ration-Cost", self.headers["X-Answer-Cost"])
            self.send_header("Ration-Receipt", self.headers["Ration-Receipt"])
        if self.path == "/own-headers":
            self.send_header("Access-Control-Allow-Origin", self.headers["Origin"])
            self.send_header("Access-Control-Expose-Headers", "X-Own")
            self.send_header("X-Request-Id", self.headers["X-Request-Id"])
            self.send_header("X-RateLimit-Limit", "999")
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            self.wfile.write(body)
            if self.path == "/stream":
                self.rfile.read(1)  # until the gateway hangs up

    do_POST = do_OPTIONS = do_GET

    def log_message(self, *_):
        pass


def nginx_command(folder, snippet, port):
    snippet = snippet.replace(
        "    location / {",
        "location /moved { try_files /missing /again; } location /fallback { error_page 403 = /again; proxy_pass http://127.0.0.1:1; } location / {",
    )
    snippet = snippet.replace("/var/log/nginx/access.log", str(folder / f"{port}.log"))
    temporary = "".join(
        f"{kind}_temp_path {folder}/{kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder}/pid; events {{}} http {{ access_log off; {temporary}\n{snippet} }}"
    )
    return [need("nginx"), "-e", "stderr", "-c", folder / "nginx.conf"]


def caddy_command(folder, snippet, port):
    (folder / "Caddyfile").write_text(
        "{\n admin off\n auto_https off\n}\n" + snippet.replace(f":{port} {{", f":{port} {{\n bind 127.0.0.1")
    )
    return [need("caddy"), "run", "--config", folder / "Caddyfile", "--adapter", "caddyfile"]


def traefik_command(folder, snippet, port):
    (folder / "dynamic.yaml").write_text(snippet)
    quiet = [
        "--global.checknewversion=false",
        "--global.sendanonymoususage=false",
        "--entrypoints.web.transport.lifecycle.gracetimeout=100ms",
    ]
    return [
        need("traefik"),
        *quiet,
        f"--entrypoints.web.address=127.0.0.1:{port}",
        *re.findall(r"--entrypoints\S+|--accesslog(?=\. )", snippet.replace("10.0.0.0/8", BALANCER)),
        f"--providers.file.filename={folder}/dynamic.yaml",
    ]


def envoy_command(folder, snippet, port):
    (folder / "envoy.yaml").write_text(snippet.replace("0.0.0.0", "127.0.0.1"))
    return [
        need("envoy"),
        "-c",
        folder / "envoy.yaml",
        "--concurrency",
        "1",
        "--disable-hot-restart",
        "--file-flush-interval-msec",
        "20",
        "--log-level",
        "error",
    ]


def start_gateway(name, server, spawn, stack, folder, patient=True, edits=()):
    """Returns its port. Its output and access log go to PORT.log."""
    back_end = stack.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Echo))
    threading.Thread(target=back_end.serve_forever, args=[0.02], daemon=True).start()
    stack.callback(back_end.shutdown)
    port = free_port()
    snippet = (ROOT / "deploy/gateways" / SNIPPETS[name]).read_text()
    changes = dict(edits) | {"listen 8080": "listen 127.0.0.1:8080", "YOUR-GATEWAY-TOKEN": server.token}
    changes |= {"0.25s": "30s", "timeout 1s": "timeout 30s"} if patient else {}
    for old, new in changes.items():
        snippet = snippet.replace(old, new)
    ports = {"8080": port, "8470": server.http, "8471": server.grpc, "3000": back_end.server_port}
    snippet = re.sub(rf"\b({'|'.join(ports)})\b", lambda found: str(ports[found[0]]), snippet)
    command = globals()[name.split("-")[0] + "_command"](folder, snippet, port)
    spawn(port, *command, env={"PATH": os.environ["PATH"], "HOME": str(folder)})
    eventually(lambda: request(port, "GET", "/status").status == 200)
    return port
