"""Writes each fuzz target's first inputs: python -m tests.fuzz.seeds FOLDER"""

import base64
import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from tests.support import pictures, tensors
from tests.support.paths import ROOT, WEIGHTS
from tests.support.programs import purify


def images():
    scene = Image.fromarray(pictures.scene(19, 13))
    clear, exif = Image.fromarray(pictures.noise(9, 7, 4)), pictures.exif_block(6)
    for mode in ("RGB", "L", "CMYK"):
        for progressive in (False, True):
            yield pictures.encode(scene.convert(mode), "JPEG", progressive=progressive, exif=exif)
    for image in (scene, clear, scene.convert("P"), clear.convert("LA"), scene.convert("1")):
        yield pictures.encode(image, exif=exif)
    yield pictures.encode(scene.convert("P"), transparency=3)
    yield pictures.raw_png(pictures.noise(5, 9).astype(int) * 257, 16, 2, interlaced=True)
    for image in (scene, clear):
        for lossless in (False, True):
            yield pictures.encode(image, "WEBP", lossless=lossless, exif=exif)
    yield pictures.encode(clear, "WEBP", save_all=True, append_images=[clear.rotate(90)])
    for image in (scene, clear, scene.convert("P"), scene.convert("1")):
        for kind in ("GIF", "BMP", "TIFF"):
            yield pictures.encode(image, kind)
    yield pictures.encode_in_boxes(clear, "avif")


def bodies():
    image = pictures.encode(pictures.scene(2, 2))
    text = base64.b64encode(image).decode()
    yield b"image/png\n" + image
    for value in (text, f"data:image/png;base64,{text}"):
        yield b"application/json\n" + json.dumps({"image": value, "other": [1, {}]}).encode()
    part = b'--x\r\nContent-Disposition: form-data; name="a"%s\r\n\r\n%s\r\n'
    form = part % (b"", b"text") + part % (b'; filename="a.png"', image) + b"--x--\r\n"
    yield (
        b"application/json\n"
        + json.dumps({"images": [text, {"image": text, "name": "a"}]}).encode()
    )
    for datatype, shape, data in (
        ("BYTES", [1], len(image).to_bytes(4, "little") + image),
        ("UINT8", [2, 2, 1, 3], bytes(12)),
    ):
        given = {"datatype": datatype, "shape": shape}
        for more, tail in (
            ({"parameters": {"binary_data_size": len(data)}}, data),
            ({"data": [text]}, b""),
        ):
            head = json.dumps({"inputs": [given | more], "outputs": [{"name": "label"}]}).encode()
            yield b"%d\n" % len(head) + head + tail
    for boundary in (b"x", b'"x"; charset=utf-8'):
        yield b"multipart/form-data; boundary=" + boundary + b"\n" + form


def configs():
    for path in sorted((ROOT / "conf").iterdir()):
        lines = (line.removeprefix("# ") for line in path.read_text().splitlines())
        kept = [line for line in lines if line.startswith("[") or " = " in line[:26]]
        yield "\n".join(line for line in kept if "credential" not in line).encode()
    yield b"[model m]\nclassifier=c\ndefense=pr\ncodebooks=a\n[defense pr]\nstrategy=l2\nstrength=1"
    yield b"[model m]\nclassifier=c\ndefense=none\nmean=1,2,3\nstd=9\nwhite=255\ninput_size=8x9"
    yield b"index,name\n0,a\n1,b"
    yield b"['a', 'b']"
    yield b"alice 0123456789abcdef 60 # ours\r\nfedcba9876543210\n"
    yield (WEIGHTS / "cifar10" / "classifier" / "config.json").read_bytes()
    own = {"model_type": "resnet", "id2label": {"0": "a", "1": "b"}, "size": {"shortest_edge": 8}}
    own |= {"crop_pct": 0.9, "resample": 3, "image_mean": [0.5] * 3, "image_std": [0.2] * 3}
    yield json.dumps(own).encode()


def tensor_files():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for seed in range(50):
            pictures.save(folder / f"{seed}.png", pictures.scene(32, 32, seed))
        common = [
            "--classifier=shipped:cifar10/classifier",
            "--data",
            folder,
            "--out",
            folder / "out",
        ]
        for command in (
            "calibrate",
            "fit --depth=3 --patch=1 --codewords=20",
            "fit --depth=3 --codewords=40 --search=tree",
            "train --steps=1 --window=3 --hidden=16 --blocks=1 --components=1",
        ):
            purify(*command.split(), *common)
            yield (folder / "out").read_bytes()
        weights = {"fc.weight": np.ones((2, 2), "f2"), "fc.bias": np.ones(2, "f4")}
        for unit, inputs in (("{}1", 3), ("layer1.0.{}1", 2), ("layer1.0.{}2", 2)):
            weights[unit.format("conv") + ".weight"] = np.ones((2, inputs, 3, 3), "f4")
            for field in ("weight", "bias", "running_mean", "running_var"):
                weights[f"{unit.format('bn')}.{field}"] = np.ones(2, "f4")
        tensors.save(folder / "out", weights)
        yield (folder / "out").read_bytes()


def main():
    makers = {"image": images, "body": bodies, "config": configs, "tensors": tensor_files}
    for target, make in makers.items():
        folder = Path(sys.argv[1]) / target
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        for number, data in enumerate(make()):
            (folder / str(number)).write_bytes(data)


if __name__ == "__main__":
    main()
