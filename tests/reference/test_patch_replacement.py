"""`purify fit` and Patch Replacement, against NumPy and PyTorch."""

import functools

import numpy as np
import pytest
import torch

from tests.reference import oracle_replacement, oracle_resnet
from tests.support import pictures, tensors
from tests.support.paths import WEIGHTS
from tests.support.programs import probe, purify, write_config

HEIGHT, WIDTH = 37, 46
PIXELS = pictures.scene(WIDTH, HEIGHT, seed=99)
STRATEGIES = [("plain", 0), ("l2", 9.5), ("linf", 4), ("linear", 0.3), ("linear", 1.8)]


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    weights = oracle_resnet.random_weights(stem=3)
    folder = tmp_path_factory.mktemp("model")
    return oracle_resnet.save_timm(folder, weights, (HEIGHT, WIDTH), crop_mode="squash")


@pytest.fixture(scope="module")
def fit(tmp_path_factory, classifier, scenes):
    @functools.cache
    def fit_layer(layer="image", **options):
        out = tmp_path_factory.mktemp("fit") / f"{layer}.codebook.safetensors"
        flags = [f"--{k}={v}" for k, v in ({"codewords": 150, "iterations": 3} | options).items()]
        purify(
            "fit",
            "--classifier",
            classifier,
            "--data",
            scenes,
            "--layer",
            layer,
            "--out",
            out,
            *flags,
        )
        return out

    return fit_layer


def our_verdict(tmp_path, classifier, layers, pixels=PIXELS, env=None, precision="fp32"):
    """layers holds (codebook, strategy, strength, stride)."""
    keys = ("codebooks", "strategy", "strength", "stride")
    lists = {
        k: ", ".join(map(str, v)) for k, v in zip(keys, zip(*layers, strict=True), strict=True)
    }
    if all(layer[1] == "plain" for layer in layers):
        del lists["strength"]
    section = "[defense pr]\n" + "".join(f"{key} = {items}\n" for key, items in lists.items())
    config = write_config(tmp_path, classifier, defense="pr", precision=precision, section=section)
    return probe("verdict", config, pictures.save(tmp_path / "in.png", pixels), env=env)


def assert_rounds_from(ours, pixels, *layer):
    exact = oracle_replacement.replace(pixels.transpose(2, 0, 1), *layer).transpose(1, 2, 0)
    assert np.abs(ours - exact.clip(0, 255)).max() <= 0.501
    assert not np.array_equal(ours, pixels)


@pytest.mark.parametrize(
    ("patch", "depth", "strides"), [(3, 1, (1, 2, 3)), (5, 3, (1, 4, 5)), (1, 3, (1,))]
)
def test_image_layer(tmp_path, classifier, fit, patch, depth, strides):
    codebook = fit(patch=patch, depth=depth)
    for stride in strides:
        for strategy in STRATEGIES:
            layer = (codebook, *strategy, stride)
            assert_rounds_from(our_verdict(tmp_path, classifier, [layer])["0"], PIXELS, *layer)


@pytest.mark.parametrize(("patch", "depth", "codewords"), [(3, 3, 700), (5, 1, 40), (1, 3, 9)])
def test_a_tree_is_searched_alike_by_every_kernel(
    tmp_path, classifier, fit, kernels, patch, depth, codewords
):
    layer = (fit(search="tree", patch=patch, depth=depth, codewords=codewords), "plain", 0, 1)
    assert_rounds_from(our_verdict(tmp_path, classifier, [layer], env=kernels)["0"], PIXELS, *layer)


def test_the_gradient_through_a_reversing_strategy(tmp_path, classifier, fit):
    section = "[defense pr]\nstrategy = linear\nstrength = 2\n"
    config = write_config(tmp_path, classifier, defense="pr", codebooks=fit(), section=section)
    ours = probe("backward", config, pictures.save(tmp_path / "in.png", PIXELS))["gradient"]
    given = torch.arange(PIXELS.size, dtype=float).sin().reshape(PIXELS.shape).permute(2, 0, 1)
    means = torch.nn.functional.avg_pool2d(given, 3, 1, 1, count_include_pad=False)
    assert np.allclose(ours, (2 * means - given).permute(1, 2, 0), atol=1e-5)


def test_a_tree_is_nearly_as_good_as_flat_k_means(fit):
    shape = {"patch": 3, "depth": 3, "codewords": 500, "samples": 30000, "iterations": 6}
    patches = oracle_replacement.cut(PIXELS.transpose(2, 0, 1) * 1.0, 3, 1)[0]
    flat = tensors.load(fit(search="exact", **shape))[0]["words"][0]
    tree = oracle_replacement.Tree(*tensors.load(fit(**shape)), 0)
    assert 480 <= len(tree.codewords()) <= 500
    errors = [
        np.linalg.norm(words - patches)
        for words in (
            tree.nearest(patches),
            oracle_replacement.nearest_of(tree.codewords(), patches),
            oracle_replacement.nearest_of(flat, patches),
        )
    ]
    assert errors[0] < 1.05 * errors[1]
    assert errors[0] < 1.2 * errors[2]


@pytest.mark.parametrize(
    "pixels", [pictures.scene(32, 32), pictures.noise(32, 32)], ids=["scene", "noise"]
)
def test_the_shipped_codebook_is_searched_exactly(tmp_path, pixels, kernels):
    layer = (WEIGHTS / "cifar10" / "image.codebook.safetensors", "plain", 0, 1)
    classifier = WEIGHTS / "cifar10" / "classifier"
    ours = our_verdict(tmp_path, classifier, [layer], pixels, kernels)
    assert_rounds_from(ours["0"], pixels, *layer)


def test_a_full_size_image_is_searched_exactly(tmp_path):
    classifier = oracle_resnet.save_timm(
        tmp_path / "model", oracle_resnet.random_weights(), (224, 224)
    )
    layer = (WEIGHTS / "imagenet" / "image.codebook.safetensors", "plain", 0, 1)
    pixels = pictures.scene(224, 224)
    assert_rounds_from(our_verdict(tmp_path, classifier, [layer], pixels)["0"], pixels, *layer)


@pytest.mark.parametrize(
    ("strategy", "strength"), [("plain", 0), ("l2", 0.8), ("linf", 0.1), ("linear", 0.5)]
)
def test_several_layers_at_once(tmp_path, classifier, fit, strategy, strength):
    image = (fit(), "plain", 0, 1)
    features = {
        "stem": (fit("stem"), strategy, strength, 1),
        "layer2.0": (fit("layer2.0", depth=5, patch=3, codewords=20), "linear", 0.7, 2),
    }
    ours = our_verdict(tmp_path, classifier, [*features.values(), image])
    assert_rounds_from(ours["0"], PIXELS, *image)

    def replacing(layer):
        return lambda x: torch.from_numpy(oracle_replacement.replace(x[0].numpy(), *layer))[None]

    change = {name: replacing(layer) for name, layer in features.items()}
    expected = oracle_resnet.checkpoint_probabilities(classifier, ours["0"], change=change)
    unchanged = oracle_resnet.checkpoint_probabilities(classifier, ours["0"])
    error = np.abs(np.log(ours["probabilities"][0] / expected)).max()
    assert error < 1e-3 < np.abs(np.log(unchanged / expected)).max() / 5


@pytest.mark.usefixtures("avx2")
@pytest.mark.parametrize("name", ["stem", "layer1.0", "layer2.0"])
def test_int8_takes_features_that_a_strategy_made_negative(tmp_path, classifier, fit, name):
    layers = [(fit(name, depth=1, patch=1, codewords=2), "linear", 3, 1)]
    exact, rounded = (
        our_verdict(tmp_path, classifier, layers, precision=precision)["probabilities"]
        for precision in ("fp32", "int8")
    )
    assert np.abs(np.log(rounded / exact)).max() < 0.15


def test_fit_is_as_good_as_plain_lloyd_and_ignores_the_core_count(
    tmp_path, classifier, scenes, fit
):
    codebook = fit(codewords=64, iterations=20, samples=70000)
    words = tensors.load(codebook)[0]["words"]
    framed = probe("frame", classifier, *scenes.iterdir()).values()
    patches = np.concatenate(
        [oracle_replacement.cut(x[None, :, :, 0] * 1.0, 3, 1)[0] for x in framed]
    )

    def distances(centres):
        return (patches**2).sum(1)[:, None] - 2 * patches @ centres.T + (centres**2).sum(1)

    centres = np.random.default_rng(0).choice(np.unique(patches, axis=0), 64, replace=False)
    for _ in range(20):
        owners = distances(centres).argmin(1)
        centres = np.stack([patches[owners == k].mean(0) for k in np.unique(owners)])
    assert distances(words[0]).min(1).mean() < 1.05 * distances(centres).min(1).mean()

    options = ["--codewords=64", "--samples=70000", "--out", codebook]
    purify(
        "fit", "--classifier", classifier, "--data", scenes, *options, env={"OMP_NUM_THREADS": "1"}
    )
    assert np.array_equal(tensors.load(codebook)[0]["words"], words)
