"""What the daemon's tests share."""

import os
import socket
import threading
from collections import Counter
from contextlib import contextmanager

from tests.support import pictures
from tests.support.paths import ROOT
from tests.support.programs import CIFAR_MODEL, wait_for

IMAGE = pictures.encode(pictures.scene(32, 32))
MEBIBYTE = 1 << 20
# Together, long enough for requests to pile up.
SLOW_DEFENSE = os.environ.get("SLOW_DEFENSE", "ehpd")
SLOW = {"PURIFYD_KERNELS": os.environ.get("SLOW_KERNELS", "portable")}


def server_config(tmp_path, defense="none", more="", **settings):
    path = tmp_path / "server.conf"
    lines = "".join(f"{key} = {value}\n" for key, value in settings.items())
    path.write_text(f"[server]\n{lines}{CIFAR_MODEL}defense = {defense}\n{more}")
    return path


def write_hpd_demo(directory, old="", new=""):
    """Write conf/demo.conf with `hpd` as the default, and the first `old` replaced by `new`."""
    text = (ROOT / "conf" / "demo.conf").read_text().replace("defense = pr\n", "defense = hpd\n")
    assert old in text
    path = directory / "hpd-demo.conf"
    path.write_text(text.replace(old, new, 1))
    return path


def connect(daemon):
    return socket.create_connection(("127.0.0.1", daemon.port), timeout=60)


def send_head(daemon, headers):
    client = connect(daemon)
    client.sendall(f"POST /v1/classify HTTP/1.1\r\nHost: test\r\n{headers}\r\n\r\n".encode())
    return client


def send_image(daemon):
    client = send_head(daemon, f"Content-Length: {len(IMAGE)}")
    client.sendall(IMAGE)
    return client


def wait_until_queued(daemon, count):
    wait_for(lambda: daemon.metric("purifyd_busy_workers") == 1)
    wait_for(lambda: daemon.metric("purifyd_queue_depth") == count)


def rejections(daemon, reason):
    return daemon.metric(f'purifyd_rejections_total{{reason="{reason}"}}')


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def load(send, clients=3):
    """Calls `send` over and over meanwhile. Yields a tally of what it returns, or raises."""
    tally, lock, done = Counter(), threading.Lock(), threading.Event()

    def keep_sending():
        while not done.is_set():
            try:
                outcome = send()
            except Exception as failure:
                outcome = repr(failure)
            with lock:
                tally[outcome] += 1

    threads = [threading.Thread(target=keep_sending) for _ in range(clients)]
    for thread in threads:
        thread.start()
    try:
        yield tally
    finally:
        done.set()
        for thread in threads:
            thread.join()
