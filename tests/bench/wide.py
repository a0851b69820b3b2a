"""Times every route, upload form, format, defense and command, on inputs from tiny to huge.

    python -m tests.bench.wide JPEG_FOLDER --cifar10 FOLDER [--only PART,...]

Latencies are medians for one client of the demo's daemon. --cifar10 has a subfolder for each class.
"""

import argparse
import http.client
import json
import re
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from tests.support import pictures
from tests.support.load import apply_load
from tests.support.paths import ROOT, WEIGHTS
from tests.support.programs import Daemon, purify
from tests.support.serving import write_hpd_demo
from tests.support.uploads import FORM, form, listed

DEMO = ROOT / "conf" / "demo.conf"
SIZES = {"32×32": (32, 32), "0.3 MP": (640, 480), "12 MP": (4000, 3000), "48 MP": (8000, 6000)}
ENCODERS = {
    "JPEG": lambda a: pictures.encode(a, "JPEG", quality=90),
    "Progressive JPEG": lambda a: pictures.encode(a, "JPEG", quality=90, progressive=True),
    "PNG": lambda a: pictures.encode(a, compress_level=1),
    "WebP": lambda a: pictures.encode(a, "WEBP", method=0),
    "GIF": lambda a: pictures.encode(Image.fromarray(a).convert("P"), "GIF"),
    "BMP": lambda a: pictures.encode(a, "BMP"),
    "TIFF, LZW": lambda a: pictures.encode(a, "TIFF", compression="tiff_lzw"),
    "HEIC": lambda a: pictures.encode_in_boxes(a, "heic", "-q50"),
    "AVIF": lambda a: pictures.encode_in_boxes(
        a, "avif", "--yuv", "420", "--cicp", "1/13/6", "--min", "20", "--max", "30"
    ),
}


def table(heads, rows):
    print(f"\n| {' | '.join(heads)} |\n{'|---' * len(heads)}|")
    for name, *figures in rows:
        cells = (f"{x:,.0f}" if x >= 10 else f"{x:.2g}" for x in figures)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def latency(daemon, bodies, path="/v1/classify", headers=None, seconds=0.5):
    apply_load(daemon.port, path, bodies, 1, 0, headers)
    return apply_load(daemon.port, path, bodies, 1, seconds, headers).p50


def shrunk(files, side):
    return [pictures.encode(Image.open(file).convert("RGB").resize((side, side))) for file in files]


def time_formats(args):
    photo = Image.open(args.files[0]).convert("RGB")

    def enlarged(size):
        grain = np.random.default_rng(0).integers(-4, 5, (size[1], size[0], 1), "i2")
        return np.clip(np.asarray(photo.resize(size, Image.BICUBIC)) + grain, 0, 255).astype("u1")

    images = [enlarged(size) for size in SIZES.values()]
    with Daemon(write_hpd_demo(args.work, "[server]\n", "[server]\nmax_body_mb = 256\n")) as daemon:
        rows = (
            [name, *(latency(daemon, [encode(a)], "/v1/classify?defense=none") for a in images)]
            for name, encode in ENCODERS.items()
        )
        table(["Format, with `none`: ms", *SIZES], rows)


def time_defenses(args):
    flat, noise = pictures.encode(np.full((400, 400, 3), 200, "u1")), pictures.noise(256, 256)
    defenses = re.search(r"allow = (.*)", DEMO.read_text())[1].split(", ")
    columns = {name: [] for name in defenses}
    for side in (224, 299, 384):
        sized = write_hpd_demo(
            args.work, "defense = hpd\n", f"defense = hpd\ninput_size = {side}\n"
        )
        sized.write_text(re.sub(r"(?m)^calibration = shipped:imagenet.*", "", sized.read_text()))
        cases = [("imagenet", args.bodies)]
        if side == 224:
            cases += [("imagenet", [flat]), ("imagenet", [pictures.encode(noise)])]
        if side == 384:
            cases += [("cifar10", shrunk(args.files, 32))]
        with Daemon(sized) as daemon:
            for name in defenses:
                for model, bodies in cases:
                    path = f"/v1/models/{model}/classify?defense={name}"
                    columns[name].append(latency(daemon, bodies, path))
    heads = ["Defense: ms", "224", "224, flat", "224, noise", "299", "384", "CIFAR-10"]
    table(heads, ([f"`{name}`", *times] for name, times in columns.items()))


def as_tensor(image):
    size = len(image) + 4
    head = {"name": "image", "datatype": "BYTES", "shape": [1]}
    text = json.dumps({"inputs": [head | {"parameters": {"binary_data_size": size}}]}).encode()
    body = text + len(image).to_bytes(4, "little") + image
    return body, {"Inference-Header-Content-Length": str(len(text))}


def as_form(count):
    return lambda image: (form(*[("image", "photo", image)] * count), FORM)


def time_routes(args):
    photo = Image.open(args.files[0]).convert("RGB")
    large = pictures.encode(photo.resize(SIZES["48 MP"]), "JPEG", quality=95)
    cases = [("cifar10", shrunk(args.files, 32)[0]), ("imagenet", args.bodies[0])]
    cases += [("imagenet", large)]
    routes = {
        "classify, raw": ("/v1/models/{}/classify", lambda i: (i, None)),
        "classify, as a form": ("/v1/models/{}/classify", as_form(1)),
        "classify, in JSON": ("/v1/models/{}/classify", lambda i: (listed([i]), None)),
        "classify, 8 in a form": ("/v1/models/{}/classify", as_form(8)),
        "classify, with `images`": ("/v1/models/{}/classify?images=1", lambda i: (i, None)),
        "purify": ("/v1/models/{}/purify", lambda i: (i, None)),
        "attack": ("/v1/models/{}/attack", lambda i: (i, None)),
        "KServe, as BYTES": ("/v2/models/{}/infer", as_tensor),
        "TorchServe": ("/predictions/{}", lambda i: (i, None)),
    }
    with Daemon(write_hpd_demo(args.work)) as daemon:

        def timed(path, wrap, model, image):
            body, headers = wrap(image)
            return latency(daemon, [body], path.format(model), headers)

        rows = ([name, *(timed(*how, *case) for case in cases)] for name, how in routes.items())
        table(["Route, with `hpd`: ms", "CIFAR-10", "A photo", "48 MP"], rows)

        def fetched(path):
            connection = http.client.HTTPConnection("127.0.0.1", daemon.port)
            started = time.perf_counter()
            for _ in range(200):
                connection.request("GET", path)
                response = connection.getresponse()
                response.read()
                assert response.status == 200
            return (time.perf_counter() - started) * 1000 / 200

        paths = ["/", "/openapi.json", "/healthz", "/metrics", "/v1/models", "/v2/models/cifar10"]
        table(["GET", "ms"], ([path, fetched(path)] for path in paths))


def time_clients(args):
    cases = {"imagenet": args.bodies, "cifar10": shrunk(args.files, 32)}
    with Daemon(write_hpd_demo(args.work, "[server]\n", "[server]\nqueue = 256\n")) as daemon:

        def figures(clients):
            for model, bodies in cases.items():
                load = apply_load(daemon.port, f"/v1/models/{model}/classify", bodies, clients, 2)
                yield from (load.rate, load.p50, load.p99)

        heads = ["Clients, with `hpd`", "ResNet-50: a second", "p50", "p99", "CIFAR-10: a second"]
        table([*heads, "p50", "p99"], ([n, *figures(n)] for n in (1, 2, 4, 16, 64, 256)))


def time_commands(args):
    def sample(count):
        for folder in args.cifar10.iterdir():
            (own := args.work / str(count) / folder.name).mkdir(parents=True)
            for file in sorted(folder.iterdir())[: count // 10]:
                (own / file.name).write_bytes(file.read_bytes())
        return args.work / str(count)

    served = ["--config", write_hpd_demo(args.work), "--model=cifar10"]
    learnt = ["--classifier=shipped:cifar10/classifier", "--out={out}", "--data={data}"]
    guided = WEIGHTS / "cifar10" / "guided.pixelcnn.safetensors"
    commands = {
        "classify": ["classify", *served, "{data}"],
        "eval, clean and PGD": ["eval", *served, "--data={data}", "--attacks=clean,pgd"],
        "attack": ["attack", *served, "--data={data}", "--attack=fgsm", "--out={out}"],
        "calibrate": ["calibrate", *learnt],
        "fit": ["fit", *learnt, "--codewords=1024"],
        "fit, 100 patches an image": ["fit", *learnt, "--codewords=1024", "--samples={samples}"],
        "inspect": ["inspect", guided],
    }
    folders = {count: sample(count) for count in (300, 3000)}

    def seconds(number, command, count):
        out = args.work / f"out-{number}-{count}"
        words = (str(w).format(data=folders[count], out=out, samples=100 * count) for w in command)
        started = time.perf_counter()
        purify(*words, env={"XDG_CACHE_HOME": f"{out}-cache"})
        return time.perf_counter() - started

    rows = (
        [name, *(seconds(number, command, count) for count in folders)]
        for number, (name, command) in enumerate(commands.items())
    )
    table(["Command: seconds", "300 CIFAR-10 images", "3,000"], rows)


PARTS = {
    "formats": time_formats,
    "defenses": time_defenses,
    "routes": time_routes,
    "clients": time_clients,
    "commands": time_commands,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--cifar10", type=Path, required=True)
    parser.add_argument("--only", default=",".join(PARTS))
    args = parser.parse_args()
    args.files = sorted(args.photos.glob("*.jpg"))[:24]
    args.bodies = [file.read_bytes() for file in args.files]
    with tempfile.TemporaryDirectory() as work:
        args.work = Path(work)
        for name in args.only.split(","):
            PARTS[name](args)


if __name__ == "__main__":
    main()
