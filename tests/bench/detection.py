"""How often `suspicious` is raised: on attacked images, clean ones, and ordinary JPEGs.

python -m tests.bench.detection --photos DIR --cifar10 DIR
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from tests.support.paths import ROOT
from tests.support.programs import classify, purify

CONFIG = ROOT / "conf" / "demo.conf"
JPEGS = 50  # photos, for each size and quality


def report(model, title, folder):
    answers = classify(CONFIG, "--model", model, "--defense", "none", folder)
    raised = np.mean([answer["diagnostics"]["suspicious"] for answer in answers])
    print(f"{model}, {title}: {raised:.1%} of {len(answers)}", flush=True)


def report_attacks(model, data, trials):
    for attack, epsilon, limit in trials:
        with tempfile.TemporaryDirectory() as out:
            options = ["--attack", attack, "--epsilon", epsilon, "--limit", limit, "--out", out]
            purify(
                "attack",
                "--config",
                CONFIG,
                "--model",
                model,
                "--data",
                data,
                "--defense",
                "none",
                *options,
            )
            report(model, attack if attack in ("clean", "ddn") else f"{attack} {epsilon}", out)


def report_jpegs(model, photos, sides):
    files = sorted(file for file in photos.iterdir() if file.suffix != ".csv")[:JPEGS]
    for quality, subsampling in ((50, "4:2:0"), (75, "4:2:0"), (95, "4:4:4")):
        for side in sides:
            with tempfile.TemporaryDirectory() as out:
                for file in files:
                    image = Image.open(file).convert("RGB").resize((side, side), Image.LANCZOS)
                    image.save(
                        Path(out) / f"{file.stem}.jpg", quality=quality, subsampling=subsampling
                    )
                report(model, f"JPEGs of side {side}, quality {quality}, {subsampling}", out)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, required=True)
    parser.add_argument("--cifar10", type=Path, required=True)
    args = parser.parse_args()
    trials = [("clean", 0), ("pgd", 8), ("fgsm", 8), ("pgd", 2), ("ddn", 0)]
    report_attacks("cifar10", args.cifar10, [(*trial, 1000) for trial in trials])
    report_jpegs("cifar10", args.photos, [32, 100, 640])
    report_attacks("imagenet", args.photos, [("clean", 0, 250), ("pgd", 8, 40), ("fgsm", 8, 40)])
    report_jpegs("imagenet", args.photos, [160, 224, 640])


if __name__ == "__main__":
    main()
