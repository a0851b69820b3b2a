"""Top-1 agreement with transformers, and clean accuracy under each defense of the demo.

    python -m tests.bench.accuracy --photos DIR --cifar10 DIR

The photos have a labels.csv of file and class index. CIFAR-10 has a folder for each class.
"""

import argparse
import csv
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image

from tests.support.paths import ROOT
from tests.support.programs import classify, purify, write_config

DEFENSES = ["none", "pr", "hpd", "pd", "epd", "hpd-likelihood", "ehpd-likelihood"]


def predictions(config, *arguments):
    return np.array([answer["prediction"]["index"] for answer in classify(config, *arguments)])


def report_agreement(files):
    checkpoint = purify("pull", "microsoft/resnet-50").stdout.decode().strip()
    processor = transformers.ConvNextImageProcessorPil.from_pretrained(checkpoint)
    model = transformers.ResNetForImageClassification.from_pretrained(checkpoint).eval()
    with torch.no_grad():
        inputs = (processor(Image.open(file).convert("RGB"), return_tensors="pt") for file in files)
        theirs = np.array([int(model(**one).logits.argmax()) for one in inputs])
    for precision in ("fp32", "auto"):
        with tempfile.TemporaryDirectory() as folder:
            ours = predictions(write_config(Path(folder), checkpoint, precision=precision), *files)
        print(f"agreement with transformers, {precision}: {(ours == theirs).sum()} of {len(files)}")


def report_accuracy(model, inputs, labels):
    for defense in DEFENSES:
        ours = predictions(
            ROOT / "conf" / "demo.conf", "--model", model, "--defense", defense, *inputs
        )
        print(f"{model}, {defense}: {np.mean(ours == labels):.4f} of {len(labels)}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path)
    parser.add_argument("--cifar10", type=Path)
    args = parser.parse_args()
    if args.photos:
        rows = list(csv.DictReader((args.photos / "labels.csv").read_text().splitlines()))
        files = [args.photos / row["file"] for row in rows]
        report_agreement(files)
        report_accuracy("imagenet", files, [int(row["label"]) for row in rows])
    if args.cifar10:
        folders = sorted(args.cifar10.iterdir())
        labels = [index for index, folder in enumerate(folders) for _ in folder.iterdir()]
        report_accuracy("cifar10", folders, labels)


if __name__ == "__main__":
    main()
