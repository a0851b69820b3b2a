"""Single stages, on one core. Ours are the times that `purify classify` reports."""

import faiss
import numpy as np
import onnxruntime
import openvino
import pykdtree.kdtree
import scipy.spatial

from tests.bench.races import exports
from tests.bench.races.bench import on_cores, take_turns, time_each
from tests.bench.races.peer_defenses import normalised, session
from tests.reference import oracle_replacement
from tests.support import pictures, tensors
from tests.support.paths import WEIGHTS

CODEBOOK = WEIGHTS / "imagenet" / "image.codebook.safetensors"
LEAST_RECALL = 0.98
RESNET_PRODUCTS = 4.09e9


def share_of_peak(bench, products, ms):
    """Products that we skip, for being by zero or masked, count as done."""
    return f"; {products / ms / bench.peak:.0%} of the fp32 peak"


def race_classifier(bench):
    inputs = [normalised(image) for image in bench.images]

    def timed(run):
        return lambda: time_each(run, inputs)

    core = openvino.Core()
    precisions = {"fp32": ("resnet.onnx", "f32"), "int8": ("resnet.int8.onnx", "f32")}
    if "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        precisions["bf16"] = ("resnet.onnx", "bf16")
    for precision, (file, hint) in precisions.items():
        settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": hint}
        with on_cores(1):
            request = core.compile_model(bench.work / file, "CPU", settings).create_infer_request()
        medians = take_turns(
            {
                "ours": lambda p=precision: bench.ours("classify", defense="none", precision=p),
                "ONNX Runtime": timed(session(bench.work / file)),
                "OpenVINO": timed(lambda x, r=request: r.infer(x, share_inputs=True)),
            }
        )
        ours, best = medians.pop("ours"), min(medians, key=medians.get)
        peak = share_of_peak(bench, RESNET_PRODUCTS, ours)
        bench.note(f"ResNet-50 alone, {precision}", ours, best, medians[best], more=peak)


def faiss_exact(words):
    index = faiss.IndexFlatL2(words.shape[1])
    index.add(words)
    return lambda patches: index.search(patches, 1)[1][:, 0]


def faiss_inverted(words, lists, probes):
    index = faiss.index_factory(words.shape[1], f"IVF{lists},Flat")
    index.cp.min_points_per_centroid = 1
    index.train(words)
    index.add(words)
    index.nprobe = probes
    return lambda patches: index.search(patches, 1)[1][:, 0]


def scipy_tree(words, leaf):
    tree = scipy.spatial.cKDTree(words, leafsize=leaf)
    return lambda patches: tree.query(patches)[1]


def pykdtree_tree(words, leaf):
    tree = pykdtree.kdtree.KDTree(words, leafsize=leaf)
    return lambda patches: tree.query(patches)[1]


def race_patch_replacement(bench):
    """The peers only search. Our time also has cutting the patches and rebuilding the image."""
    stored, metadata = tensors.load(CODEBOOK)
    codebooks = stored["words"][:, : int(metadata["codewords"])]
    patches = [
        [oracle_replacement.cut(image[None, :, :, c].astype("f4"), 3, 1)[0] for c in range(3)]
        for image in bench.images[:8]
    ]
    sample = np.concatenate([image[0][::23] for image in patches])

    def recall(search):
        exact, found = (codebooks[0][s(sample)] for s in (faiss_exact(codebooks[0]), search))
        return np.mean(((found - sample) ** 2).sum(1) <= ((exact - sample) ** 2).sum(1))

    def quickest(name, build, candidates):
        searches = {c: build(codebooks[0], *c) for c in candidates}
        good = {c: s for c, s in searches.items() if recall(s) >= LEAST_RECALL}
        best = min(good, key=lambda c: min(time_each(good[c], [sample] * 3)))
        slices = [build(words, *best) for words in codebooks]

        def search_image(image):
            return [search(part) for search, part in zip(slices, image, strict=True)]

        label = f"{name.format(*best)}, recall {recall(good[best]):.3f}"
        return {label: lambda: time_each(search_image, patches)}

    leaves = [(8,), (16,), (32,), (64,)]
    inverted = [
        (lists, probes) for lists in (16, 32, 64, 128, 256) for probes in (1, 2, 3, 4, 6, 8)
    ]
    with on_cores(1):
        peers = (
            quickest("Faiss, flat", faiss_exact, [()])
            | quickest("Faiss, {} lists, {} probes", faiss_inverted, inverted)
            | quickest("SciPy k-d tree, leaves of {}", scipy_tree, leaves)
            | quickest("pykdtree, leaves of {}", pykdtree_tree, leaves)
        )
    files = bench.files[: len(patches)]
    medians = take_turns(
        {"ours": lambda: bench.ours("purify", files, defense="pr", codebooks=CODEBOOK)} | peers
    )
    ours, best = medians.pop("ours"), min(medians, key=medians.get)
    bench.note("PR's image layer, K = 3,927, exact", ours, best, medians[best])


def network_calls(bench, folder, kind, rows):
    """Returns the calls of one purification, which mask and choose nothing, and their products."""
    net, side = exports.pixelcnn(folder, kind), 224 if folder == "imagenet" else 32
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    head = onnxruntime.InferenceSession(bench.work / f"{folder}-{kind}.onnx", options)
    inputs = np.ones((rows, net.input_count), "f4")
    outputs = head.run(None, {"x0": inputs})[0]
    binding = head.io_binding()
    binding.bind_cpu_input("x0", inputs)
    binding.bind_ortvalue_output(
        head.get_outputs()[0].name, onnxruntime.OrtValue.ortvalue_from_numpy(outputs)
    )
    encoder = session(bench.work / f"{folder}-encoder.onnx") if net.filters else None
    levels = np.ones((1, 3, side, side), "f4")

    def calls(_image):
        if encoder:
            encoder(levels)
        for _step in range(32 * 32):
            head.run_with_iobinding(binding)
        return outputs

    shrinking = (1, 1, 4, 4, 16, 16, 16, 16, 4, 4, 1, 1)
    products = 1024 * rows * sum(layer.weight.numel() for layer in net.layers)
    products += sum(
        w.numel() * side**2 / s for (w, _), s in zip(net.filters, shrinking, strict=False)
    )
    return calls, products


def race_hilbert(bench):
    small = [
        pictures.save(bench.work / f"small{i}.png", a[::7, ::7]) for i, a in enumerate(bench.images)
    ]
    for kind in ("guided", "likelihood"):
        for rows in (1, 8, 49, 392):
            folder, files = (
                ("cifar10", small) if rows < 49 else ("imagenet", bench.files[: 1200 // rows])
            )
            settings = {
                "defense": "hpd" if rows in (1, 49) else "ehpd",
                "guided"
                if kind == "guided"
                else "pixelcnn": f"shipped:{folder}/{kind}.pixelcnn.safetensors",
            } | ({"classifier": "shipped:cifar10/classifier"} if rows < 49 else {})
            calls, products = network_calls(bench, folder, kind, rows)
            medians = take_turns(
                {
                    "ours": lambda f=files, s=settings: bench.ours("purify", f, **s),
                    "theirs": lambda c=calls, f=files: time_each(c, f),
                }
            )
            bench.note(
                f"HPD, {kind}, {rows} rows",
                medians["ours"],
                "ONNX Runtime's fp32 calls alone",
                medians["theirs"],
                more=share_of_peak(bench, products, medians["ours"]),
            )
