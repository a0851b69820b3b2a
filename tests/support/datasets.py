"""Loads labelled images for the benchmarks, as (pixels, label) pairs."""

import itertools

import numpy as np
from PIL import Image


def load_pixels(path):
    return np.asarray(Image.open(path).convert("RGB"))


def load_cifar10(directory, count):
    """Return one image from each class's subdirectory in turn."""
    classes = [sorted(path.iterdir()) for path in sorted(directory.iterdir())]
    pairs = ((path, label) for row in zip(*classes, strict=True) for label, path in enumerate(row))
    return [(load_pixels(path), label) for path, label in itertools.islice(pairs, count)]
