"""Patch Replacement in NumPy, from docs/defenses.md."""

import numpy as np

from tests.support import tensors


def centres(length, side, stride):
    places = list(range(0, length, stride))
    return places if places[-1] + side // 2 >= length - 1 else [*places, length - 1]


def cut(planes, side, stride):
    """Return the patches of planes[depth, height, width] as rows, and their centres."""
    reach = side // 2
    padded = np.pad(planes, ((0, 0), (reach, reach), (reach, reach)), mode="edge")
    windows = np.lib.stride_tricks.sliding_window_view(padded, (side, side), axis=(1, 2))
    ys, xs = (centres(length, side, stride) for length in planes.shape[1:])
    chosen = windows[:, ys][:, :, xs].transpose(1, 2, 0, 3, 4)
    return chosen.reshape(len(ys) * len(xs), -1), [(y, x) for y in ys for x in xs]


def move(patches, nearest, strategy, strength):
    gaps = nearest - patches
    if strategy == "l2":
        lengths = np.linalg.norm(gaps, axis=1, keepdims=True)
        return patches + gaps * np.minimum(1, strength / np.maximum(lengths, 1e-12))
    if strategy == "linf":
        return patches + np.clip(gaps, -strength, strength)
    return patches + gaps * (strength if strategy == "linear" else 1)


def nearest_of(words, patches):
    norms, chunks = (words**2).sum(1), np.array_split(patches, 1 + len(patches) // 200)
    return np.concatenate([words[(norms - 2 * c @ words.T).argmin(1)] for c in chunks])


class Tree:
    """One slice of a tree codebook, from docs/formats.md."""

    BEAM = 3
    UNUSED = 2**31 - 64

    def __init__(self, stored, metadata, number):
        nodes = stored["nodes"][number]
        dimension = int(metadata["depth"]) * int(metadata["patch"]) ** 2
        by_branch = np.ascontiguousarray(nodes[:, 1:].transpose(0, 2, 1))
        self.words = by_branch.view("u1")[..., :dimension]
        self.used, self.links = nodes[:, 0] < self.UNUSED, stored["links"][number].astype(int)
        self.step = stored["steps"][number]
        self.levels = max(1, ((int(metadata["codewords"]) - 1).bit_length() + 3) // 4)

    def codewords(self):
        nodes = [0]
        for _ in range(self.levels - 1):
            nodes = [n for first, count in self.links[nodes] for n in range(first, first + count)]
        return self.words[nodes][self.used[nodes]] * self.step

    def nearest(self, patches):
        scaled = patches.astype("f4") * (np.float32(1) / self.step) + np.float32(0.5)
        levels = scaled.clip(0, 127).astype(int)
        beam = np.zeros((len(patches), 1), int)
        for _ in range(self.levels):
            errors = ((self.words[beam] - levels[:, None, None]) ** 2).sum(3)
            errors = np.where(self.used[beam], errors, 2**40).reshape(len(patches), -1)
            places, branches = np.divmod(errors.argsort(1, kind="stable")[:, : self.BEAM], 16)
            nodes = np.take_along_axis(beam, places, 1)
            beam = self.links[nodes, 0] + np.minimum(branches, self.links[nodes, 1] - 1)
        return self.words[nodes[:, 0], branches[:, 0]] * self.step


def replace(features, codebook, strategy="plain", strength=0, stride=1):
    """Return features[channels, height, width] after replacement, in float64."""
    stored, metadata = tensors.load(codebook)
    side, depth = int(metadata["patch"]), int(metadata["depth"])
    channels, height, width = features.shape
    sums = np.zeros((channels, height + side - 1, width + side - 1))
    cover = np.zeros_like(sums)
    for s in range(channels // depth):
        part = slice(s * depth, (s + 1) * depth)
        patches, places = cut(features[part].astype(float), side, stride)
        if "nodes" in stored:
            nearest = Tree(stored, metadata, s).nearest(patches)
        else:
            nearest = nearest_of(stored["words"][s].astype(float), patches)
        for patch, (y, x) in zip(move(patches, nearest, strategy, strength), places, strict=True):
            sums[part, y : y + side, x : x + side] += patch.reshape(depth, side, side)
            cover[part, y : y + side, x : x + side] += 1
    inside = np.s_[:, side // 2 : side // 2 + height, side // 2 : side // 2 + width]
    return sums[inside] / cover[inside]
