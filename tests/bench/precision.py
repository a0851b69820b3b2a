"""What int8 costs in clean accuracy, with a 95% interval.

    python -m tests.bench.precision FOLDER

Each photo gives several crops. The folder has a labels.csv of file and class index.
"""

import argparse
import csv
import random
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from tests.support.paths import ROOT
from tests.support.programs import classify, purify

CROPS, SIDE = 8, 299
RESNET_50, RESNET_18 = "microsoft/resnet-50", "timm/resnet18.a1_in1k"
CASES = [(RESNET_18, "none"), *((RESNET_50, d) for d in ("none", "hpd", "pr", "pd"))]
DEMO = ROOT / "conf" / "demo.conf"


def write_crops(photos, folder):
    draw = random.Random(1)
    for number, path in enumerate(photos):
        photo = Image.open(path).convert("RGB")
        for k in range(CROPS):
            side = int(min(photo.size) * draw.uniform(0.7, 1))
            x, y = draw.randint(0, photo.width - side), draw.randint(0, photo.height - side)
            crop = photo.crop((x, y, x + side, y + side)).resize((SIDE, SIDE), Image.BICUBIC)
            crop = ImageOps.mirror(crop) if k % 2 else crop
            crop.save(folder / f"{number:06}_{k}.png", compress_level=1)


def predictions(crops, classifier, defense, precision):
    config = crops.parent / "demo.conf"
    settings = f"classifier = {classifier}\nprecision = {precision}"
    config.write_text(DEMO.read_text().replace(f"classifier = {RESNET_50}", settings))
    answers = classify(config, "--defense", defense, crops, timeout=None)
    return np.array([answer["prediction"]["index"] for answer in answers])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    photos = parser.parse_args().photos
    rows = list(csv.DictReader((photos / "labels.csv").read_text().splitlines()))
    labels = np.repeat([int(row["label"]) for row in rows], CROPS)
    for classifier in (RESNET_50, RESNET_18):
        purify("pull", classifier)
    with tempfile.TemporaryDirectory() as folder:
        crops = Path(folder) / "crops"
        crops.mkdir()
        write_crops([photos / row["file"] for row in rows], crops)
        for case in CASES:
            exact, rounded = (predictions(crops, *case, p) == labels for p in ("fp32", "int8"))
            # A photo's crops are alike, so the interval is over photos.
            gains = 100 * (rounded.astype(int) - exact).reshape(-1, CROPS).mean(axis=1)
            margin = 1.96 * gains.std() / len(gains) ** 0.5
            print(
                f"{', '.join(case)}: {exact.mean():.1%} of {len(labels)} in fp32; "
                f"{gains.mean():+.1f} ± {margin:.1f} points in int8",
                flush=True,
            )


if __name__ == "__main__":
    main()
