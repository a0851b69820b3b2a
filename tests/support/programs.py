"""Runs the real programs."""

import http.client
import json
import os
import re
import signal
import socket
import subprocess
import tempfile
import time
from dataclasses import dataclass

from tests.support import tensors
from tests.support.paths import PROBE, PURIFY, PURIFYD

CIFAR_MODEL = """
[model cifar10]
classifier = shipped:cifar10/classifier
codebooks = shipped:cifar10/image.codebook.safetensors
pixelcnn = shipped:cifar10/likelihood.pixelcnn.safetensors
"""


def run(program, *arguments, status=0, env=None, timeout=600, **options):
    """A sanitizer's report has a status of its own, so it never passes for an expected failure."""
    command = [str(part) for part in (program, *arguments)]
    environment = os.environ | (env or {})
    done = subprocess.run(command, capture_output=True, env=environment, timeout=timeout, **options)
    assert done.returncode == status, (done.stdout[-9999:] + done.stderr).decode(errors="replace")
    return done


def purify(*arguments, **options):
    return run(PURIFY, *arguments, **options)


def refusal(program, *arguments, **options):
    return run(program, *arguments, status=1, **options).stderr.decode(errors="replace")


def classify(config, *arguments, **options):
    lines = purify("classify", "--config", config, *arguments, **options).stdout.splitlines()
    return [json.loads(line) for line in lines]


def probe(*arguments, **options):
    return tensors.parse(run(PROBE, *arguments, **options).stdout)[0]


def assert_relocatable(program, required_library):
    """Assert that `program` links `required_library`, and each library path starts at $ORIGIN."""
    dynamic_section = run("readelf", "--dynamic", program).stdout.decode()
    assert required_library in dynamic_section
    for search_path in re.findall(r"Library r(?:un)?path: \[(.*)\]", dynamic_section):
        assert all(entry.startswith("$ORIGIN/") for entry in search_path.split(":")), search_path


def write_config(folder, classifier, **settings):
    """A config with one model, in fp32 unless told otherwise. `section` is appended as it is."""
    extra = settings.pop("section", "")
    settings = {"classifier": classifier, "defense": "none", "precision": "fp32"} | settings
    path = folder / "test.conf"
    path.write_text("[model m]\n" + "".join(f"{k} = {v}\n" for k, v in settings.items()) + extra)
    return path


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)
    return result


def stable_part(answer):
    return {key: value for key, value in answer.items() if key not in ("timing_ms", "file")}


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        assert self.headers["Content-Type"] == "application/json"
        return json.loads(self.body)


class UnixConnection(http.client.HTTPConnection):
    def __init__(self, path):
        super().__init__("localhost")
        self.path = str(path)

    def connect(self):
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.connect(self.path)


class Daemon:
    """purifyd on a free loopback port. Leaving the block stops it, and checks that it ends well.

    `launcher` is a command to start it through, `tls` the client's context, and `key` the API key
    that requests carry unless they have headers of their own.
    """

    def __init__(
        self,
        config,
        program=PURIFYD,
        env=None,
        listen="127.0.0.1:0",
        launcher=(),
        tls=None,
        key=None,
    ):
        self.tls, self.headers = tls, {"Authorization": f"Bearer {key}"} if key else {}
        self.log_file = tempfile.TemporaryFile()  # noqa: SIM115
        command = [
            *launcher,
            program,
            "--listen",
            listen,
            *(["--config", config] if config else []),
        ]
        self.process = subprocess.Popen(command, stderr=self.log_file, env=os.environ | (env or {}))
        wait_for(lambda: "listening on http" in self.log or self.process.poll() is not None)
        address = re.search(r"listening on https?://(?:unix:(\S+)|[\d.]+:(\d+))", self.log)
        assert address, self.log
        self.socket_path, self.port = address[1], int(address[2] or 0)

    @property
    def log(self):
        return os.pread(self.log_file.fileno(), 1 << 26, 0).decode(errors="replace")

    def connect(self):
        if self.socket_path:
            return UnixConnection(self.socket_path)
        if self.tls:
            return http.client.HTTPSConnection("127.0.0.1", self.port, context=self.tls)
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)

    def request(self, method, path, body=None, headers=None):
        connection = self.connect()
        try:
            connection.request(method, path, body, self.headers if headers is None else headers)
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read())
        finally:
            connection.close()

    def get(self, path):
        return self.request("GET", path)

    def post(self, body, path="/v1/classify", headers=None):
        return self.request("POST", path, body, headers)

    def metric(self, series):
        lines = self.get("/metrics").body.decode().splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(series + " "))

    def reload(self):
        """Return whether it took the new config."""
        ended = re.compile(r"(not )?reloaded")
        before = len(ended.findall(self.log))
        self.process.send_signal(signal.SIGHUP)
        return not wait_for(lambda: ended.findall(self.log)[before:])[0]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.send_signal(signal.SIGTERM)
        try:
            assert self.process.wait(60) == 0, self.log
        finally:
            self.process.kill()
            self.log_file.close()
