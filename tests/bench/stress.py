"""The daemon under abuse, on loopback: overload, reloads, a long mixed run, and each limit.

python -m tests.bench.stress JPEG_FOLDER [--only overload|reloads|soak|limits]

The overload needs wrk, and the limits prlimit.
"""

import argparse
import base64
import contextlib
import json
import random
import re
import subprocess
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from tests.support import pictures
from tests.support.programs import Daemon
from tests.support.serving import (
    IMAGE,
    MEBIBYTE,
    connect,
    load,
    send_head,
    server_config,
    write_hpd_demo,
)

KEY = "0123456789abcdef"
WRK_SCRIPT = """
wrk.method = "POST"
wrk.body = io.open("{photo}", "rb"):read("*a")
function delay() return {delay} end
"""


def footprint(daemon):
    own = Path(f"/proc/{daemon.process.pid}")
    resident = int(re.search(r"VmRSS:\s+(\d+)", (own / "status").read_text())[1]) * 1024 / 1e6
    return f"{resident:.1f} MB, {len(list((own / 'fd').iterdir()))} descriptors"


def timed_ms(action, *arguments):
    started = time.perf_counter()
    result = action(*arguments)
    return 1000 * (time.perf_counter() - started), result


def flood(folder, photo, clients, delay_ms, seconds):
    """Return the answers a second by status."""
    (folder / "post.lua").write_text(WRK_SCRIPT.format(photo=photo, delay=delay_ms))
    with Daemon(write_hpd_demo(folder)) as daemon:
        options = f"-t1 -c{clients} -d{seconds}s --timeout=30s -s {folder / 'post.lua'}".split()
        url = f"http://127.0.0.1:{daemon.port}/v1/classify"
        probes = []
        with subprocess.Popen(["wrk", *options, url], stdout=subprocess.PIPE, text=True) as wrk:
            while wrk.poll() is None:
                text = daemon.get("/metrics").body.decode()
                probes += [timed_ms(daemon.get, path)[0] for path in ("/healthz", "/metrics")]
                time.sleep(0.1)
            errors = re.search(r"Socket errors.*", wrk.stdout.read())
    counts = re.findall(r'requests_total{route="classify",status="(\d+)"} (\d+)', text)
    rates = {status: round(int(count) / seconds, 1) for status, count in counts}
    print(
        f"{clients} clients, {seconds} s: {rates} a second; {errors[0] if errors else 'no errors'}"
    )
    print(f"  health and metrics: median {np.median(probes):.1f} ms, at worst {max(probes):.1f}")
    return rates


def overload(folder, photos):
    photo = sorted(photos, key=lambda file: file.stat().st_size)[len(photos) // 2]
    peak = flood(folder, photo, 8, 0, 20)["200"]
    # The 66 clients that hold the workers and the queue offer next to nothing.
    rates = flood(folder, photo, 266, round(1000 * 200 / (10 * peak)), 60)
    print(
        f"{sum(rates.values()) / peak:.1f} times the peak: {rates['200'] / peak:.2f} of it served"
    )


def reloads(directory, photos):
    body = photos[0].read_bytes()
    with (
        Daemon(write_hpd_demo(directory)) as daemon,
        load(lambda: daemon.post(body).status) as tally,
    ):
        for number in range(1, 101):
            assert daemon.reload()
            if number in (10, 50, 100):
                print(f"{number} reloads: {dict(tally)}; {footprint(daemon)}", flush=True)


def soak(folder, photos):
    small = Image.open(photos[0]).convert("RGB").resize((64, 48))
    good = [pictures.encode(small, kind) for kind in ("JPEG", "PNG", "WEBP")]
    form = b'--x\r\nContent-Disposition: form-data; name="a"\r\n\r\n%s\r\n--x--\r\n'

    def send(number):
        draw = random.Random(number)
        body, path, headers = draw.choice(good), "/v1/classify", {"X-API-Key": KEY}
        match draw.randrange(10):
            case 0:
                body = body[: draw.randrange(len(body))]
            case 1:
                body = bytes(b if draw.random() > 0.01 else draw.randrange(256) for b in body)
            case 2:
                body = json.dumps({"image": base64.b64encode(body).decode()})[
                    : draw.choice([99, None])
                ]
            case 3:
                body = (form % body)[: draw.choice([-9, None])]
                headers["Content-Type"] = "multipart/form-data; boundary=x"
            case 4:
                path = draw.choice([f"/v1/models/{number}/classify", f"{path}?defense={number}"])
            case 5:
                headers["X-API-Key"] = str(number)
            case 6:
                with send_head(
                    daemon, f"X-API-Key: {KEY}\r\nContent-Length: {len(body)}"
                ) as client:
                    client.sendall(body[: draw.choice([99, None])])
                return "hung up"
            case 7:
                with connect(daemon) as client:
                    client.sendall(draw.randbytes(99))
                return "not HTTP"
            case 8:
                return daemon.get(draw.choice(["/metrics", "/readyz", "/v1/models"])).status
        return daemon.post(body, path, headers).status

    (folder / "keys").write_text(f"metrics {KEY}")
    guided = "guided = shipped:cifar10/guided.pixelcnn.safetensors\n"
    tally = Counter()
    with (
        Daemon(server_config(folder, "hpd", guided, api_keys="keys"), key=KEY) as daemon,
        ThreadPoolExecutor(4) as pool,
    ):
        for first in range(0, 100_000, 20_000):
            tally.update(pool.map(send, range(first, first + 20_000)))
            time.sleep(1)
            print(f"{tally.total()} requests: {footprint(daemon)}", flush=True)
    print(dict(tally))


def limits(folder, _):
    def jpeg_claiming(side):
        whole = pictures.encode(pictures.scene(16, 16), "JPEG")
        at = whole.index(b"\xff\xc0") + 5
        return whole[:at] + side.to_bytes(2, "big") * 2 + whole[at + 4 :]

    def unsent(headers):
        with send_head(daemon, f"X-API-Key: {KEY}\r\n{headers}") as client:
            return int(client.recv(12)[9:])

    def past_the_buffer():
        with send_head(daemon, f"X-API-Key: {KEY}\r\nContent-Length: {64 * MEBIBYTE}") as client:
            client.sendall(bytes(64 * MEBIBYTE - 1))
            time.sleep(0.5)
            return timed_ms(lambda: daemon.post(IMAGE).status)

    def past_the_queue():
        with contextlib.ExitStack() as stack:
            for _ in range(80):
                headers = f"X-API-Key: {KEY}\r\nContent-Length: {len(IMAGE)}"
                stack.enter_context(send_head(daemon, headers)).sendall(IMAGE)
            return timed_ms(lambda: daemon.post(IMAGE).status)

    progressive = pictures.encode(pictures.scene(64, 64), "JPEG", progressive=True)
    first_scan = re.search(rb"(?s)\xff\xda.*?(?=\xff[\xc4\xda])", progressive)[0]
    notes = pictures.png_chunk(b"tEXt", b"a\0b") * 1001
    form = {"X-API-Key": KEY, "Content-Type": "multipart/form-data; boundary=x"}
    bodies = {
        "max_pixels, JPEG": jpeg_claiming(60000),
        "max_pixels, PNG": pictures.png_header(9000, 9000) + pictures.png_chunk(b"IDAT", b""),
        "an image's side": pictures.png_header(70000, 1) + pictures.png_chunk(b"IDAT", b""),
        "JPEG scans": progressive.replace(first_scan, first_scan * 65),
        "PNG chunks": pictures.raw_png(pictures.noise(4, 4), 8, 2, before=notes),
        "JSON values": b'{"image": [' + b"0," * 10**6 + b"0]}",
    }
    (folder / "keys").write_text(f"{KEY}\nslow s{KEY} 1")
    config = server_config(folder, "ehpd", api_keys="keys", max_buffered_mb=64)
    with Daemon(config, key=KEY, launcher=["prlimit", f"--data={256 * MEBIBYTE}"]) as daemon:
        daemon.post(IMAGE, headers={"X-API-Key": "s" + KEY})
        trials = {name: (body, "/v1/classify") for name, body in bodies.items()}
        trials["form parts"] = (b"--x\r\n\r\na\r\n" * 513 + b"--x--", "/v1/classify", form)
        trials["top"] = (IMAGE, "/v1/classify?top=1001")
        trials["rate_limit"] = (IMAGE, "/v1/classify", {"X-API-Key": "s" + KEY})
        for name, arguments in trials.items():
            ms, answer = timed_ms(daemon.post, *arguments)
            print(f"{name}: {answer.status} in {ms:.1f} ms, {answer.json.get('error')}")
        for name, (ms, status) in {
            "max_body_mb": timed_ms(unsent, f"Content-Length: {64 * MEBIBYTE + 1}"),
            "a request's head": timed_ms(unsent, "X-Padding: " + "x" * 140_000),
            "max_buffered_mb": past_the_buffer(),
            "queue": past_the_queue(),
        }.items():
            print(f"{name}: {status} in {ms:.1f} ms")


def main():
    parts = {part.__name__: part for part in (overload, reloads, soak, limits)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--only", choices=parts)
    args = parser.parse_args()
    for part in [parts[args.only]] if args.only else parts.values():
        with tempfile.TemporaryDirectory() as folder:
            part(Path(folder), sorted(args.photos.resolve().glob("*.jpg")))


if __name__ == "__main__":
    main()
