"""Runs the manual's shell examples as they are written, but for ports and folders."""

import re
import subprocess

from harness import ASAN, CLEAN_ENVIRONMENT, ROOT, free_port, key_hash


def examples(page):
    return re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(), re.S)


class Shell:
    def __init__(self, server, **swaps):
        self.server = server
        self.swaps = swaps | {
            ":8470": f":{server.http}",
            ":8471": f":{server.grpc}",
            ":8472": f":{server.admin_port}",
            "/var/lib/ration": str(server.data),
            "/backups": str(server.folder),
            "sha256:HASH": key_hash("old"),
        }
        self.environment = CLEAN_ENVIRONMENT | {
            "PATH": f"{ASAN}:{CLEAN_ENVIRONMENT['PATH']}",
            "TZ": "UTC",
            "no_proxy": "*",
            "RATION_ADMIN": str(server.admin_port),
            "RATION_DATA": str(server.data),
            "ADMIN_TOKEN": server.bearer()["Authorization"].removeprefix("Bearer "),
        }

    def script(self, text):
        for written, meant in self.swaps.items():
            text = text.replace(written, meant)
        return text

    def __call__(self, text):
        """What it exports stays set for the next."""
        words = [
            "bash",
            "-e",
            "-c",
            f"touch exported; . ./exported\n{self.script(text)}\nexport -p >exported",
        ]
        done = subprocess.run(
            words, cwd=self.server.folder, env=self.environment, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, text + done.stdout + done.stderr
        return done.stdout

    def serve(self, text, spawn):
        """In place of the first server, on its ports."""
        self.server.stop()
        ports = f" --http {self.server.http} --grpc {free_port()} --admin {free_port()}"
        words = (self.script(text).replace("policy.yaml", str(self.server.policy)) + ports).split()
        spawn(self.server.http, ASAN / words[0], *words[1:])
