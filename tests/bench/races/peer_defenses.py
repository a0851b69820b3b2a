"""The demo's defenses, put together from outside parts. Each maps 224x224 levels to logits."""

import numpy as np
import onnxruntime
from PIL import Image

MEAN, STD = (255 * np.array(v, "f4") for v in ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)))
GAIN, STRENGTH = 2, 2  # as in conf/demo.conf
TURNS = [(quarters, mirrored) for mirrored in (False, True) for quarters in range(4)]


def frame(file):
    image = Image.open(file).convert("RGB")
    width, height = (side * 256 // min(image.size) for side in image.size)
    left, top = (width - 224) // 2, (height - 224) // 2
    return np.asarray(image.resize((width, height), Image.BICUBIC))[
        top : top + 224, left : left + 224
    ]


def normalised(levels):
    return np.ascontiguousarray(((levels - MEAN) / STD).transpose(2, 0, 1)[None], "f4")


def session(path, threads=1):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    opened = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [given.name for given in opened.get_inputs()]
    return lambda *inputs: opened.run(None, dict(zip(names, inputs, strict=True)))[0]


def undefended(work, threads):
    classifier = session(work / "resnet.onnx", threads)
    return lambda levels: classifier(normalised(levels))[0]


def patch_replacement(work, threads):
    """Its search of the image's codewords is Faiss's quickest, and less exact than ours."""
    import faiss
    from pykdtree.kdtree import KDTree

    stored = np.load(work / "words.npz")
    colour, stem_words = stored["colour"], stored["stem"]
    if not (work / "colour.faiss").exists():
        index = faiss.index_factory(27, "IVF1024,Flat")
        index.train(colour)
        index.add(colour)
        faiss.write_index(index, str(work / "colour.faiss"))
    index = faiss.read_index(str(work / "colour.faiss"))
    trees = [KDTree(words) for words in stem_words]
    stem, trunk = (session(work / f"{name}.int8.onnx", threads) for name in ("stem", "trunk"))
    cover = np.convolve(np.ones(224, "f4"), np.ones(3, "f4"), "same")

    def defend(levels):
        padded = np.pad(levels.astype("f4"), ((1, 1), (1, 1), (0, 0)), mode="edge")
        patches = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (0, 1)).reshape(-1, 27)
        words = colour[index.search(patches, 1)[1][:, 0]].reshape(224, 224, 3, 3, 3)
        sums = np.zeros_like(padded)
        for y, x in np.ndindex(3, 3):
            sums[y : y + 224, x : x + 224] += words[..., y, x]
        means = sums[1:-1, 1:-1] / np.outer(cover, cover)[..., None]
        features = stem(normalised((levels + STRENGTH * (means - levels)).clip(0, 255).round()))
        for part, words, tree in zip(features.reshape(16, 4, -1), stem_words, trees, strict=True):
            part[:] = words[tree.query(np.ascontiguousarray(part.T))[1]].T
        return trunk(features)[0]

    return defend


def as_tiles(planes, turn):
    turned = np.rot90(planes[:, ::-1] if turn[1] else planes, turn[0])
    return turned.reshape(7, 32, 7, 32, -1).transpose(1, 3, 0, 2, 4).reshape(1024, 49, -1)


def from_tiles(tiles, turn):
    turned = tiles.reshape(32, 32, 7, 7, 3).transpose(2, 0, 3, 1, 4).reshape(224, 224, 3)
    upright = np.rot90(turned, -turn[0])
    return upright[:, ::-1] if turn[1] else upright


def hilbert_purifier(work, threads, curves, precision=".int8"):
    encoder = session(work / f"imagenet-encoder{precision}.onnx", threads)
    step = session(work / "step.onnx")
    steps = np.load(work / "words.npz")["steps"]
    places = np.pad(np.arange(1024).reshape(32, 32), 1)
    order = np.pad(steps, 1, constant_values=1024)
    taps = [np.s_[y : y + 32, x : x + 32] for y, x in np.ndindex(3, 3) if (y, x) != (1, 1)]
    beside = np.stack([places[tap].ravel() for tap in taps], 1)
    masks = np.stack([(order[tap] < steps).ravel() for tap in taps], 1).astype("f4")
    path = steps.ravel().argsort()

    def purify(levels):
        levels = levels.astype("f4")
        guide = encoder(np.ascontiguousarray(levels.transpose(2, 0, 1)[None]))[0]
        both = np.concatenate([levels, guide.transpose(1, 2, 0)], 2)
        own = np.concatenate([as_tiles(both, turn) for turn in TURNS[:curves]], 1)
        canvas = np.zeros((49 * curves, 1024, 3), "f4")
        for place in path:
            canvas[:, place] = step(canvas.take(beside[place], 1), masks[place], own[place])
        tiles = np.split(canvas.transpose(1, 0, 2), curves, 1)
        changes = (
            from_tiles(part, turn) - levels for part, turn in zip(tiles, TURNS, strict=False)
        )
        return [(levels + (GAIN * change).clip(-16, 16)).clip(0, 255) for change in changes]

    return purify


def hilbert(work, threads, curves):
    purify, classifier = (
        hilbert_purifier(work, threads, curves),
        session(work / "resnet.int8.onnx", threads),
    )

    def defend(levels):
        scores = np.concatenate([classifier(normalised(image)) for image in purify(levels)])
        return scores[scores[:, np.bincount(scores.argmax(1)).argmax()].argmax()]

    return defend


DEFENSES = {
    "none": undefended,
    "pr": patch_replacement,
    "hpd": lambda work, threads: hilbert(work, threads, 1),
    "ehpd": lambda work, threads: hilbert(work, threads, 8),
}
