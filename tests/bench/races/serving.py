"""Whole servers over HTTP, on real JPEGs. The clients share the servers' two cores."""

import http.client
import json
import os
import re
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from tests.bench.races.bench import CORES, ROUNDS, on_cores
from tests.support.load import apply_load
from tests.support.paths import PURIFYD, ROOT
from tests.support.serving import free_port

CLIENTS = 8
DEFENSES = ("none", "pr", "hpd", "ehpd")
UNDEFENDED = "undefended: uvicorn, Pillow, ONNX Runtime fp32"
# Processes, threads that take requests in each, and threads in the model.
PEER_FORMS = [(1, 2, 1), (2, 1, 1), (1, 1, 2)]


def ask(port, method, path, body=None):
    connection = http.client.HTTPConnection("127.0.0.1", port)
    try:
        connection.request(method, path, body)
        return json.load(connection.getresponse())
    finally:
        connection.close()


@contextmanager
def serving(command, port, env=None):
    """Yields the process, and the milliseconds until it first answered."""
    started = time.perf_counter()
    with subprocess.Popen(
        command, env=os.environ | (env or {}), stderr=subprocess.DEVNULL
    ) as server:
        try:
            while True:
                assert server.poll() is None
                try:
                    ask(port, "GET", "/readyz")
                    break
                except ConnectionError:
                    time.sleep(0.002)
            yield server, 1000 * (time.perf_counter() - started)
        finally:
            server.terminate()


def our_server(bench, port):
    """The demo's ResNet-50 alone, as the peer has one model."""
    sections = re.split(r"(?m)^(?=\[)", (ROOT / "conf" / "demo.conf").read_text())
    config = bench.work / "served.conf"
    config.write_text("".join(s for s in sections if re.match(r"\[\w+ imagenet", s)))
    return serving([PURIFYD, "--config", config, "--listen", f"127.0.0.1:{port}"], port)


def peer_server(bench, port, defense, form):
    command = [
        sys.executable,
        "-m",
        "uvicorn",
        "tests.bench.races.peer_server:app",
        "--port",
        str(port),
    ]
    command += [
        "--host=127.0.0.1",
        "--workers",
        str(form[0]),
        "--lifespan=off",
        "--log-level=error",
    ]
    env = {"PEER": f"{defense} {form[1]} {form[2]} {bench.work}", "OMP_NUM_THREADS": str(form[2])}
    return serving(command, port, env)


def resident_mb(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"VmRSS:\s+(\d+)", status)[1]) * 1024 / 1e6


def measure(bench, port, defense, clients=CLIENTS, share=1):
    bodies = [photo.read_bytes() for photo in bench.photos]
    path = f"/v1/classify?defense={defense}"
    apply_load(port, path, bodies, min(clients, 4), 0)
    return apply_load(port, path, bodies, clients, share * bench.args.seconds)


def classes(bench, port, defense):
    path = f"/v1/classify?defense={defense}"
    return [
        ask(port, "POST", path, p.read_bytes())["prediction"]["index"] for p in bench.photos[:6]
    ]


def rates_in_turn(bench):
    """Yields each server's loads, again and again, so that a busy spell of the host hits both."""
    for _ in range(ROUNDS):
        for defense in DEFENSES:
            with our_server(bench, port := free_port()):
                our_classes = classes(bench, port, defense)
                yield defense, None, measure(bench, port, defense)
            for form in PEER_FORMS if defense == "none" else PEER_FORMS[:2]:
                with peer_server(bench, port := free_port(), defense, form):
                    agreeing = np.mean(np.equal(classes(bench, port, defense), our_classes))
                    load = measure(bench, port, defense)
                print(f"peer {defense} {form}: {load}; {agreeing:.0%} of classes as ours")
                yield defense, form, load


def race_rates(bench):
    trials = sorted(rates_in_turn(bench), key=lambda trial: trial[2].rate)
    ours = {defense: load for defense, form, load in trials if not form}
    peers = {defense: (form, load) for defense, form, load in trials if form}
    pairs = [(d, "none") for d in ("none", "pr", "hpd")] + [(d, d) for d in ("pr", "hpd", "ehpd")]
    for own, other in pairs:
        load, theirs = ours[own], peers[other][1]
        beside = UNDEFENDED if other == "none" else "the same from outside parts, int8"
        latency, their_latency = (f"; p50 {x.p50:.0f}, p99 {x.p99:.0f} ms" for x in (load, theirs))
        bench.note(f"HTTP, `{own}`", load.rate, beside + their_latency, theirs.rate, "/s", latency)
    return peers["none"][0]


def race_lone_requests(bench):
    loads = defaultdict(list)
    for cores in (1, 2) * ROUNDS:
        with on_cores(cores), our_server(bench, port := free_port()):
            os.sched_setaffinity(0, CORES)
            for defense in DEFENSES:
                loads[defense, cores].append(measure(bench, port, defense, 1, 0.4))
    for defense in DEFENSES:
        one, load = (min(loads[defense, cores], key=lambda x: x.p50) for cores in (1, 2))
        bench.note(
            f"A lone `{defense}` request",
            load.p50,
            "one core",
            one.p50,
            more=f"; p99 {load.p99:.0f}",
        )


def race_footprint(bench):
    def footprint(start, defense):
        ready = []
        for _ in range(5):
            with start(port := free_port()) as (server, took):
                ready.append(took)
                measure(bench, port, defense, share=0.1)
                memory = resident_mb(server)
        return np.median(ready), memory

    ours = footprint(lambda port: our_server(bench, port), "hpd")
    theirs = footprint(lambda port: peer_server(bench, port, "none", PEER_FORMS[0]), "none")
    bench.note("Time to ready", ours[0], "the undefended server, as one process", theirs[0])
    bench.note("Resident memory after load", ours[1], "the same", theirs[1], "MB")


def plot_latency(bench, peer_form):
    counts, curves = (1, 2, 3, 4, 8, 16), {}
    with our_server(bench, port := free_port()):
        for defense in ("none", "pr", "hpd"):
            curves[f"purifyd, {defense}"] = [measure(bench, port, defense, n, 0.4) for n in counts]
    with peer_server(bench, port := free_port(), "none", peer_form):
        curves["uvicorn and ONNX Runtime, undefended"] = [
            measure(bench, port, "none", n, 0.4) for n in counts
        ]
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": ""})
    figure, axes = plt.subplots(figsize=(7, 4), layout="constrained")
    for name, loads in curves.items():
        rates = [load.rate for load in loads]
        (line,) = axes.plot(rates, [load.p50 for load in loads], "o-", label=name, markersize=4)
        axes.plot(rates, [load.p99 for load in loads], ":", color=line.get_color())
    axes.set(xlabel="Requests a second, from 1, 2, 3, 4, 8 and 16 clients", xlim=0, yscale="log")
    axes.set(ylabel="Latency in ms: p50, and p99 dotted", yticks=[20, 50, 100, 200, 500, 1000])
    axes.yaxis.set_major_formatter("{x:.0f}")
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(bench.args.plot, metadata={"Date": None, "Creator": None})


def race(bench):
    os.sched_setaffinity(0, CORES)
    peer_form = race_rates(bench)
    race_lone_requests(bench)
    race_footprint(bench)
    if bench.args.plot:
        plot_latency(bench, peer_form)
