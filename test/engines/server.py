"""Runs an engine's server on loopback."""

import contextlib
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import requests

_START_SECONDS = 600


class Server:
    def __init__(self, port, log):
        self._address, self._log = f"http://127.0.0.1:{port}", log
        self._session = requests.Session()
        # No proxy.
        self._session.trust_env = False

    def post(self, path, **body):
        response = self._session.post(self._address + path, json=body, timeout=300)
        assert response.ok, response.text + self.log()
        return response.json()

    def answers(self, path):
        with contextlib.suppress(requests.ConnectionError):
            return self._session.get(self._address + path, timeout=60).ok
        return False

    def log(self):
        return self._log.read_text()

    def own_lines(self):
        return [line for line in self.log().splitlines() if " mla-jit " in line]


@contextlib.contextmanager
def serving(engine, arguments, ready_path, folder):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [Path(sys.executable).with_name(engine), "serve", *arguments]
    log = folder / "server.log"
    with log.open("w") as output:
        process = psutil.Popen(
            [*command, "--host", "127.0.0.1", "--port", str(port)],
            stdout=output,
            stderr=subprocess.STDOUT,
        )
    try:
        server, deadline = Server(port, log), time.monotonic() + _START_SECONDS
        while not server.answers(ready_path):
            assert process.poll() is None and time.monotonic() < deadline, server.log()
            time.sleep(0.5)
        yield server
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            for each in [process, *process.children(recursive=True)]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    each.kill()
        process.wait()
