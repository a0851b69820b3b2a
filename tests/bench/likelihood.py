"""The CIFAR-10 likelihood PixelCNN's bits/dim on every pixel of 1,000 images, in each order.

python -m tests.bench.likelihood CIFAR10_TEST_FOLDER
"""

import argparse
from pathlib import Path

import numpy as np

from tests.support.paths import WEIGHTS
from tests.support.programs import probe


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    files = sorted(parser.parse_args().images.glob("*/*.png"))
    weights = WEIGHTS / "cifar10" / "likelihood.pixelcnn.safetensors"
    for order in ("raster", "hilbert"):
        chosen = files[:: len(files) // 1000]
        nats = np.array([probe("gradient", weights, order, file)["loss"][0] for file in chosen])
        bits = nats / (32 * 32 * 3 * np.log(2))
        print(f"{order}: {bits.mean():.3f} ± {2 * bits.std() / len(bits) ** 0.5:.3f} bits/dim")


if __name__ == "__main__":
    main()
