"""`purify pull`, against a mock hub on loopback."""

import hashlib
import json
import os
import signal
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.reference import oracle_resnet
from tests.support import pictures
from tests.support.disk import refusal_on_full_disk
from tests.support.paths import PURIFY
from tests.support.programs import classify, purify, refusal, write_config

COMMIT = "c" * 40
WEIGHTS = "model.safetensors"


class Handler(BaseHTTPRequestHandler):
    """As the hub does, it sends the weights from another port, and gives their checksum itself."""

    def answer(self, status, headers=(), body=b""):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | dict(headers)).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_GET(self):
        hub, name = self.server.hub, self.path.split("/")[-1]
        hub.requests.append((self.command, self.path, dict(self.headers)))
        data = hub.files.get(name)
        if self.path.startswith("/old/"):
            self.answer(307, {"Location": self.path.replace("old", "owner")})
        elif self.path.startswith("/storage/"):
            start = int(self.headers.get("Range", "=0-").split("=")[1][:-1]) if hub.ranges else 0
            span = {"Content-Range": f"bytes {start}-{len(data) - 1}/{len(data)}"} if start else {}
            sent = hub.spoil(data[start:])
            self.answer(206 if start else 200, {"Content-Length": len(data) - start} | span, sent)
        elif data is None or not self.path.startswith("/owner/net/"):
            self.answer(404)
        elif name == WEIGHTS:
            linked = {
                "X-Linked-Etag": f'"{hashlib.sha256(data).hexdigest()}"',
                "X-Linked-Size": len(data),
            }
            self.answer(302, linked | {"Location": f"{hub.urls[1]}/storage/{name}"})
        else:
            blob = hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()
            self.answer(200, {"ETag": f'W/"{blob}"', "X-Repo-Commit": COMMIT}, data)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


class Hub:
    def __init__(self, tmp_path):
        source = oracle_resnet.save_transformers(
            tmp_path / "source", oracle_resnet.random_weights()
        )
        self.files = {file.name: file.read_bytes() for file in source.iterdir()}
        self.requests, self.ranges, self.spoil = [], True, lambda data: data
        self.servers = [ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2)]
        self.urls = [f"http://127.0.0.1:{server.server_port}" for server in self.servers]
        self.folder = tmp_path / "cache" / "models" / "owner" / "net"
        self.env = {"HF_ENDPOINT": self.urls[0], "HF_TOKEN": "secret", "no_proxy": "*"}
        self.env["PURIFYD_CACHE"] = str(tmp_path / "cache")
        for server in self.servers:
            server.hub = self
            threading.Thread(target=server.serve_forever, args=[0.01]).start()

    def pulled(self):
        return {file.name: file.read_bytes() for file in self.folder.iterdir()}


@pytest.fixture
def hub(tmp_path):
    mock = Hub(tmp_path)
    yield mock
    for server in mock.servers:
        server.shutdown()
        server.server_close()


def test_a_pulled_model_serves_and_is_not_pulled_again(hub, tmp_path):
    assert b"100%" in purify("pull", "owner/net", env=hub.env).stderr
    assert hub.pulled() == hub.files
    for _, path, headers in hub.requests[1:]:
        assert ("Authorization" in headers) == (COMMIT in path) != path.startswith("/storage/")

    hub.requests.clear()
    assert purify("pull", "owner/net", env=hub.env).stdout.decode() == f"{hub.folder}\n"
    assert not hub.requests
    image = pictures.save(tmp_path / "in.png", pictures.scene(40, 40))
    assert "prediction" in classify(write_config(tmp_path, "owner/net"), image, env=hub.env)[0]


def test_a_renamed_repository_is_followed(hub):
    folder = purify("pull", "old/net", env=hub.env).stdout.decode().strip()
    assert folder.endswith("old/net")


@pytest.mark.parametrize("ranges", [True, False])
def test_a_broken_download_resumes(hub, ranges):
    hub.spoil = lambda data: data[:1000]
    assert "again to resume" in refusal(PURIFY, "pull", "owner/net", env=hub.env)
    assert WEIGHTS not in hub.pulled()
    hub.spoil, hub.ranges = lambda data: data, ranges
    purify("pull", "owner/net", env=hub.env)
    assert hub.requests[-1][2].get("Range") == ("bytes=4000-" if ranges else None)
    assert hub.pulled() == hub.files


def test_a_full_disk_leaves_no_weights_and_the_next_pull_finishes(hub, tmp_path):
    (tmp_path / "cache").mkdir()
    assert "No space left" in refusal_on_full_disk(
        tmp_path / "cache", "pull", "owner/net", env=hub.env
    )
    assert WEIGHTS not in hub.pulled()
    purify("pull", "owner/net", env=hub.env)
    assert hub.pulled() == hub.files


def test_a_killed_pull_leaves_no_weights_and_the_next_one_finishes(hub):
    hub.spoil = lambda data: puller.kill() or data[:1000]
    with subprocess.Popen([PURIFY, "pull", "owner/net"], env=os.environ | hub.env) as puller:
        assert puller.wait(60) == -signal.SIGKILL
    assert WEIGHTS not in hub.pulled()
    hub.spoil = lambda data: data
    purify("pull", "owner/net", env=hub.env)
    assert hub.pulled() == hub.files


def test_a_wrong_checksum_leaves_no_weights(hub):
    hub.spoil = lambda data: data[:-1] + bytes([data[-1] ^ 1])
    assert "checksum" in refusal(PURIFY, "pull", "owner/net", env=hub.env)
    assert not list(hub.folder.glob(WEIGHTS + "*"))


def test_another_architecture_is_refused_before_its_weights_are_fetched(hub):
    hub.files["config.json"] = json.dumps({"model_type": "vit"}).encode()
    assert "'vit' is not a ResNet" in refusal(PURIFY, "pull", "owner/net", env=hub.env)
    assert not any(WEIGHTS in path for _, path, _ in hub.requests)


@pytest.mark.parametrize(
    ("name", "cause"), [("owner/typo", "HTTP 404"), ("../x", "not a hub name")]
)
def test_bad_names(hub, name, cause):
    assert cause in refusal(PURIFY, "pull", name, env=hub.env)


def test_an_unreachable_hub_is_named(hub):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        env = hub.env | {"HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}"}
        assert "cannot reach the model hub" in refusal(PURIFY, "pull", "owner/net", env=env)
