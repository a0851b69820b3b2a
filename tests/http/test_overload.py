"""Limits: on the queue, on bytes, on pixels, on time and on connections."""

import contextlib
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support import pictures
from tests.support.programs import Daemon, stable_part, wait_for
from tests.support.serving import (
    IMAGE,
    MEBIBYTE,
    SLOW,
    SLOW_DEFENSE,
    connect,
    load,
    rejections,
    send_head,
    send_image,
    server_config,
    wait_until_queued,
)


def test_a_full_queue_gives_503_while_health_still_answers(tmp_path):
    config = server_config(tmp_path, SLOW_DEFENSE, workers=1, queue=2)
    with Daemon(config, env=SLOW) as daemon, ThreadPoolExecutor(3) as pool:
        accepted = [pool.submit(daemon.post, IMAGE) for _ in range(3)]
        wait_until_queued(daemon, 2)
        with ThreadPoolExecutor(3) as more:
            refused = [a for a in more.map(daemon.post, [IMAGE] * 3) if a.status != 200]
        assert refused
        assert {(a.status, a.json["code"], a.headers["Retry-After"]) for a in refused} == {
            (503, "overloaded", "1")
        }
        with send_head(daemon, f"Content-Length: {9 * MEBIBYTE}") as unsent:
            assert unsent.recv(99).startswith(b"HTTP/1.1 503")
        assert daemon.get("/healthz").status == 200
        assert [request.result().status for request in accepted] == [200] * 3


def test_oversized_bodies_hear_their_refusal(tmp_path):
    with Daemon(server_config(tmp_path, max_body_mb=1)) as daemon:
        assert daemon.post(IMAGE + bytes(MEBIBYTE - len(IMAGE))).status == 200
        for body in (bytes(MEBIBYTE + 1), bytes(40 * MEBIBYTE), [bytes(MEBIBYTE)] * 2):
            answer = daemon.post(body)
            assert (answer.status, answer.json["code"]) == (413, "body_too_large")
        with send_head(daemon, f"Content-Length: {10**12}") as client:
            assert client.recv(99).startswith(b"HTTP/1.1 413")
        with send_head(daemon, "Transfer-Encoding: gzip") as client:
            assert client.recv(99).startswith((b"HTTP/1.1 400", b"HTTP/1.1 501"))


def test_buffered_bytes_are_bounded_and_freed_when_a_client_leaves(tmp_path):
    with Daemon(server_config(tmp_path, max_body_mb=1, max_buffered_mb=1)) as daemon:
        with send_head(daemon, f"Content-Length: {MEBIBYTE}") as stalled:
            stalled.sendall(bytes(MEBIBYTE - 1))
            wait_for(lambda: daemon.metric("purifyd_buffered_bytes") == MEBIBYTE - 1)
            assert daemon.post(IMAGE).status == 503
        wait_for(lambda: daemon.metric("purifyd_buffered_bytes") == 0, 10)
        assert daemon.post(IMAGE).status == 200


def test_a_hang_up_right_behind_part_of_a_request_is_noticed(daemon):
    request = b"POST /v1/classify HTTP/1.1\r\nContent-Length: 99\r\n\r\npart"
    for length in range(len(request) + 1):
        with connect(daemon) as client:
            client.sendall(request[:length])
    wait_for(lambda: daemon.metric("purifyd_connections") == 1, 10)
    assert daemon.metric("purifyd_buffered_bytes") == 0


def test_an_idle_client_is_cut_off(tmp_path):
    with (
        Daemon(server_config(tmp_path, idle_timeout=1)) as daemon,
        send_head(daemon, "Content-Length: 9") as client,
    ):
        assert client.recv(99) == b""


@pytest.mark.parametrize("start", ["POST /v1/classify HTTP/1.1\r\nX-Padding: ", None])
def test_a_client_that_dribbles_is_cut_off(tmp_path, start):
    with (
        Daemon(server_config(tmp_path, idle_timeout=1, upload_timeout=2)) as daemon,
        connect(daemon) if start else send_head(daemon, "Content-Length: 9999") as client,
    ):
        client.sendall((start or "").encode())

        def dribble():
            for _ in range(300):
                client.sendall(b"x")
                time.sleep(0.1)

        with pytest.raises(ConnectionError):
            dribble()
        assert rejections(daemon, "too_slow") == (0 if start else 1)
        wait_for(lambda: daemon.metric("purifyd_buffered_bytes") == 0)


def test_a_stalled_upload_gives_way_to_others(tmp_path):
    with (
        Daemon(server_config(tmp_path, max_body_mb=1, max_buffered_mb=1)) as daemon,
        send_head(daemon, f"Content-Length: {MEBIBYTE}") as stalled,
    ):
        stalled.sendall(bytes(MEBIBYTE - 1))
        wait_for(lambda: daemon.metric("purifyd_buffered_bytes") == MEBIBYTE - 1)
        wait_for(lambda: time.sleep(0.2) or daemon.post(IMAGE).status == 200, 20)
        assert stalled.recv(99) == b""


def test_idle_connections_cannot_keep_health_or_work_out(tmp_path):
    config = server_config(tmp_path, SLOW_DEFENSE, workers=1, queue=1, max_connections=8)
    with Daemon(config, env=SLOW) as daemon, contextlib.ExitStack() as stack:
        working = stack.enter_context(send_image(daemon))
        wait_until_queued(daemon, 0)
        for _ in range(200):
            stack.enter_context(connect(daemon))
        assert daemon.get("/healthz").status == 200
        assert daemon.metric("purifyd_connections") <= 8
        assert rejections(daemon, "too_many_connections") > 190
        assert working.recv(99).startswith(b"HTTP/1.1 200")


def test_work_for_a_client_that_has_gone_is_dropped(tmp_path):
    with Daemon(server_config(tmp_path, "ehpd", workers=1), env=SLOW) as daemon:
        with send_image(daemon) as first:
            wait_until_queued(daemon, 0)
            for _ in range(5):
                send_image(daemon).close()
            assert first.recv(99).startswith(b"HTTP/1.1 200")
        wait_for(lambda: rejections(daemon, "client_gone") == 5)
        assert daemon.metric('purifyd_images_total{model="cifar10",defense="ehpd"}') == 1


def test_a_client_that_only_stops_sending_is_answered(daemon):
    def answer():
        with send_image(daemon) as client:
            client.shutdown(socket.SHUT_WR)
            return client.recv(12)

    assert b"HTTP/1.1 200" in {answer() for _ in range(3)}  # a busy machine may make one wait


def test_a_request_that_waits_too_long_is_not_worked_on(tmp_path):
    config = server_config(tmp_path, SLOW_DEFENSE, workers=1, queue_timeout=1)
    with Daemon(config, env=SLOW) as daemon, ThreadPoolExecutor(40) as pool:
        answers = list(pool.map(daemon.post, [IMAGE] * 40))
    assert {answer.json.get("code") for answer in answers} == {None, "queue_timeout"}
    assert max(a.json["timing_ms"]["queue"] for a in answers if a.status == 200) <= 1001


def test_large_pictures_take_turns_to_be_decoded(tmp_path):
    large = pictures.encode(np.zeros((1500, 2000, 3), "u1"))
    with Daemon(server_config(tmp_path, workers=4, max_decoding_megapixels=7)) as daemon:
        seen = set()
        with load(lambda: daemon.post(large).status, 4) as tally:
            while tally.total() < 20 or 6e6 not in seen:
                assert tally.total() < 500
                seen.add(daemon.metric("purifyd_decoding_pixels"))
        assert (set(tally), max(seen)) == ({200}, 6e6)
        assert daemon.post(large[:-100]).status == 400
        assert daemon.metric("purifyd_decoding_pixels") == 0
        assert daemon.post(pictures.encode(np.zeros((2000, 4000, 3), "u1"))).status == 200


def test_an_answer_does_not_depend_on_the_load(daemon):
    defenses = daemon.get("/v1/models/cifar10").json["defenses"]
    paths = [f"/v1/classify?defense={d['name']}" for d in defenses if d["method"] != "rhpd"]
    alone = [stable_part(daemon.post(IMAGE, path).json) for path in paths]
    other = pictures.encode(pictures.noise(50, 40))
    with load(lambda: daemon.post(other).status), ThreadPoolExecutor(4) as pool:
        busy = list(pool.map(lambda path: stable_part(daemon.post(IMAGE, path).json), paths * 2))
    assert len(paths) > 10
    assert busy == alone * 2
