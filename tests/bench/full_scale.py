"""The PR paper's feature codebook at its full size: its fit, its speed and its search's quality.

    python -m tests.bench.full_scale --train DIR --photos DIR --out FILE

A codebook that is already at --out is not fitted again. The search is judged on test photos, with
the NumPy oracle, whose choices the tests hold equal to ours.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

from tests.reference import oracle_replacement, oracle_resnet
from tests.support import tensors
from tests.support.programs import classify, probe, purify, write_config

CLASSIFIER = "microsoft/resnet-50"
PHOTOS, PATCHES = 20, 25  # of each slice of each


def report_speed(codebook, files):
    with tempfile.TemporaryDirectory() as folder:
        settings = {"defense": "pr", "codebooks": codebook.resolve(), "precision": "auto"}
        config = write_config(Path(folder), CLASSIFIER, **settings)
        answers = classify(config, *files, env={"OMP_NUM_THREADS": "1"})
    times = [answer["timing_ms"]["purify"] for answer in answers]
    print(f"one core: median {np.median(times):.1f} ms an image, at worst {max(times):.1f}")


def report_search(codebook, files):
    checkpoint = Path(purify("pull", CLASSIFIER).stdout.decode().strip())
    stems = []

    def keep(features):
        stems.append(features[0].numpy())
        return features

    for image in probe("frame", checkpoint, *files).values():
        oracle_resnet.checkpoint_probabilities(checkpoint, image, change={"stem": keep})
    stored, metadata = tensors.load(codebook)
    random, errors, sizes = np.random.default_rng(0), [], []
    for s in range(len(stored["steps"])):
        tree = oracle_replacement.Tree(stored, metadata, s)
        cuts = (oracle_replacement.cut(stem[4 * s : 4 * s + 4], 3, 1)[0] for stem in stems)
        patches = np.concatenate([random.choice(cut, PATCHES) for cut in cuts])
        words = tree.codewords()
        found = (tree.nearest(patches), oracle_replacement.nearest_of(words, patches))
        errors.append([((nearest - patches) ** 2).sum(1) for nearest in found])
        sizes.append(len(words))
    ours, best = np.concatenate(errors, 1)
    print(f"codewords in a slice: {min(sizes)} to {max(sizes)}")
    print(f"recall: {np.mean(ours <= best * (1 + 1e-5)):.3f} of {len(ours)} patches")
    ratio = ours.sum() / best.sum()
    print(f"error beside exhaustive search's: {ratio**0.5:.3f} in rms, {ratio:.3f} squared")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--train", "--photos", "--out"):
        parser.add_argument(name, type=Path, required=True)
    args = parser.parse_args()
    if not args.out.exists():
        started = time.monotonic()
        options = ["--layer=stem", "--codewords=235671", "--out", args.out]
        purify("fit", "--classifier", CLASSIFIER, "--data", args.train, *options, timeout=3600)
        print(f"fit: {time.monotonic() - started:.0f} s, {args.out.stat().st_size / 1e6:.0f} MB")
    files = sorted(args.photos.glob("*.webp"))
    report_speed(args.out, files[:100])
    report_search(args.out, files[:PHOTOS])


if __name__ == "__main__":
    main()
