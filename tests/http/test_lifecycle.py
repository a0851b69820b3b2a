"""Starting, reloading and stopping, and what systemd is told."""

import os
import select
import shutil
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.reference import oracle_resnet
from tests.support.paths import PURIFYD, WEIGHTS
from tests.support.programs import Daemon, refusal, stable_part, wait_for, write_config
from tests.support.serving import (
    IMAGE,
    SLOW,
    SLOW_DEFENSE,
    load,
    send_head,
    server_config,
    wait_until_queued,
)


@pytest.fixture
def systemd(tmp_path):
    """The socket on which systemd would listen."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify:
        notify.bind(str(tmp_path / "notify"))
        notify.settimeout(60)
        yield notify


def readiness(connection):
    connection.request("GET", "/readyz")
    with connection.getresponse() as response:
        response.read()
        return response.status


def refuses_connections(daemon):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", daemon.port)) != 0


def test_stopping_finishes_accepted_requests_and_tells_systemd(tmp_path, systemd):
    env = SLOW | {"NOTIFY_SOCKET": systemd.getsockname()}
    with (
        Daemon(server_config(tmp_path, SLOW_DEFENSE, workers=1), env=env) as daemon,
        ThreadPoolExecutor(3) as pool,
        send_head(daemon, f"Content-Length: {len(IMAGE)}") as uploading,
    ):
        assert systemd.recv(999).startswith(b"READY=1")
        accepted = [pool.submit(daemon.post, IMAGE) for _ in range(3)]
        wait_until_queued(daemon, 2)
        kept_open = daemon.connect()
        assert readiness(kept_open) == 200
        daemon.process.send_signal(signal.SIGTERM)
        assert systemd.recv(999) == b"STOPPING=1"
        wait_for(lambda: refuses_connections(daemon))
        assert readiness(kept_open) == 503
        uploading.sendall(IMAGE)
        assert [request.result().status for request in accepted] == [200] * 3
        answer = uploading.recv(9999)
        assert answer.startswith(b"HTTP/1.1 200")
        assert b"Connection: close" in answer
        assert daemon.process.wait(60) == 0


def test_a_stalled_upload_does_not_hold_up_the_stop(tmp_path):
    with Daemon(server_config(tmp_path)) as daemon, send_head(daemon, "Content-Length: 9"):
        daemon.process.send_signal(signal.SIGTERM)
        assert daemon.process.wait(20) == 0


def test_during_stop_delay_it_is_not_ready_but_still_serves(tmp_path):
    with Daemon(server_config(tmp_path, stop_delay=600)) as daemon:
        daemon.process.send_signal(signal.SIGTERM)
        wait_for(lambda: daemon.get("/readyz").status == 503)
        assert (daemon.get("/healthz").status, daemon.post(IMAGE).status) == (200, 200)


def test_a_stuck_worker_turns_health_red_and_stops_the_watchdog(tmp_path, systemd):
    """Eight curves over a large input, on the slowest kernels, stand in for a hang."""
    long = "[defense ehpd]\npixelcnn = shipped:cifar10/likelihood.pixelcnn.safetensors\n"
    model = oracle_resnet.save_timm(tmp_path / "model", oracle_resnet.random_weights(), (64, 64))
    config = write_config(
        tmp_path, model, defense="ehpd", section=long + "[server]\nstuck_timeout=1\nworkers=1"
    )
    env = {"NOTIFY_SOCKET": systemd.getsockname(), "WATCHDOG_USEC": "400000"} | SLOW

    def pinged():
        time.sleep(0.5)
        return b"WATCHDOG=1" in received(systemd)

    with Daemon(config, env=env) as daemon:
        wait_for(pinged)
        with send_head(daemon, f"Content-Length: {len(IMAGE)}") as client:
            client.sendall(IMAGE)
            wait_for(lambda: daemon.get("/healthz").status == 503)
            assert daemon.get("/readyz").json["code"] == "worker_stuck"
            assert daemon.metric("purifyd_stuck") == 1
            received(systemd)
            assert not pinged()
            assert client.recv(99).startswith(b"HTTP/1.1 200")
        wait_for(pinged)
        assert daemon.get("/healthz").status == 200


def received(systemd):
    messages = []
    while select.select([systemd], [], [], 0)[0]:
        messages.append(systemd.recv(999))
    return messages


def test_reloads_under_load_lose_nothing(tmp_path, systemd):
    env = {"NOTIFY_SOCKET": systemd.getsockname()}
    with Daemon(server_config(tmp_path, "pr"), env=env) as daemon:
        with load(lambda: daemon.post(IMAGE).json["defense"]["name"]) as tally:
            for defense in ["none", "pr"] * 3:
                server_config(tmp_path, defense)
                assert daemon.reload()
                assert daemon.post(IMAGE).json["defense"]["name"] == defense
                wait_for(lambda: tally[defense])  # noqa: B023
                told = received(systemd)
                assert any(message.startswith(b"RELOADING=1") for message in told)
        assert set(tally) == {"none", "pr"}
        assert daemon.metric('purifyd_reloads_total{result="success"}') == 6


def test_a_failed_reload_keeps_what_was_served(tmp_path, systemd):
    codebook = Path(shutil.copy(WEIGHTS / "cifar10" / "image.codebook.safetensors", tmp_path))
    config = write_config(
        tmp_path, "shipped:cifar10/classifier", defense="pr", codebooks=codebook.name
    )
    with Daemon(config, env={"NOTIFY_SOCKET": systemd.getsockname()}) as daemon:
        assert codebook.name in Path(f"/proc/{daemon.process.pid}/maps").read_text()
        before = stable_part(daemon.post(IMAGE).json)
        for file, cause in ((codebook, codebook.name), (config, "no [model NAME]")):
            whole = file.read_bytes()
            os.truncate(file, 1000 if file == codebook else 0)
            assert stable_part(daemon.post(IMAGE).json) == before
            assert not daemon.reload()
            assert cause in daemon.log[daemon.log.rindex("not reloaded") :]
            assert stable_part(daemon.post(IMAGE).json) == before
            assert daemon.metric("purifyd_last_reload_failed") == 1
            while not systemd.recv(999).endswith(b"READY=1\nSTATUS=The last reload failed"):
                continue
            file.write_bytes(whole)
        assert daemon.reload()
        assert daemon.metric("purifyd_last_reload_failed") == 0


def test_a_reload_says_what_it_cannot_change(tmp_path):
    with Daemon(server_config(tmp_path, workers=1, max_connections=99)) as daemon:
        server_config(tmp_path, queue=500)
        assert not daemon.reload()
        server_config(tmp_path, workers=3, queue=7)
        assert daemon.reload()
        assert "workers stays at 1" in daemon.log
        assert (daemon.metric("purifyd_workers"), daemon.metric("purifyd_queue_limit")) == (1, 7)


def test_a_port_in_use_is_named(daemon, tmp_path):
    address = f"127.0.0.1:{daemon.port}"
    message = refusal(PURIFYD, "--config", server_config(tmp_path, listen=address))
    assert f"{address}: Address already in use" in message
