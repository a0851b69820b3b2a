"""Closed-loop load on a server of our own, on loopback."""

import http.client
import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np


@dataclass
class Load:
    rate: float
    p50: float
    p99: float

    def __str__(self):
        return f"{self.rate:.1f}/s, p50 {self.p50:.1f} ms, p99 {self.p99:.1f} ms"


def apply_load(port, path, bodies, clients, seconds, headers=None):
    """Each client sends its next request on getting an answer. All take turns at the bodies."""
    turns, started = itertools.count(), time.perf_counter()

    def keep_sending(_client):
        connection, times = http.client.HTTPConnection("127.0.0.1", port, timeout=300), []
        while (sent := time.perf_counter()) < started + seconds or not times:
            connection.request("POST", path, bodies[next(turns) % len(bodies)], headers or {})
            response = connection.getresponse()
            text = response.read()
            assert response.status == 200, text
            times.append(1000 * (time.perf_counter() - sent))
        connection.close()
        return times

    with ThreadPoolExecutor(clients) as pool:
        times = np.concatenate(list(pool.map(keep_sending, range(clients))))
    return Load(len(times) / (time.perf_counter() - started), *np.percentile(times, [50, 99]))
