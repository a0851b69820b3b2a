"""The PixelCNN's scores, gradients and greedy steps, and the vote, against PyTorch."""

import numpy as np
import pytest
import torch

from tests.reference import oracle_resnet
from tests.reference.oracle_pixelcnn import PixelCnn, hilbert_steps, raster_steps, turned
from tests.support import pictures
from tests.support.paths import WEIGHTS
from tests.support.programs import classify, probe, purify, write_config

CIFAR = WEIGHTS / "cifar10" / "classifier"
SHIPPED = WEIGHTS / "cifar10" / "likelihood.pixelcnn.safetensors"
FIRST_RELEASE = WEIGHTS / "imagenet" / "likelihood.pixelcnn.safetensors"  # format version 1
STEPS = {"hilbert": hilbert_steps, "raster": raster_steps}


def shortfalls(net, before, after, steps, epsilon):
    """Yield for each tile how many nats its levels are below the reference's best in range, given
    the purified pixels before them.

    Padding is not in `after`, so only whole tiles can be checked.
    """
    side = len(steps)
    corners = [
        (y, x)
        for y in range(0, after.shape[0] - side + 1, side)
        for x in range(0, after.shape[1] - side + 1, side)
    ]
    assert corners
    assert np.abs(after.astype(int) - before).max() == epsilon
    for y, x in corners:
        was, tile = (image[y : y + side, x : x + side] for image in (before, after))
        allowed = np.clip(was.reshape(-1, 3, 1) + np.arange(-epsilon, epsilon + 1), 0, 255)
        candidates = np.concatenate([tile.reshape(-1, 3, 1), allowed], 2).astype(float)
        with torch.no_grad():
            scores = net.log_probabilities(tile, steps, torch.from_numpy(candidates))
        yield scores.amax(2) - scores[..., 0]


def assert_greedy(*arguments):
    assert max(tile.max() for tile in shortfalls(*arguments)) < 2e-3


@pytest.fixture(scope="module")
def trained(tmp_path_factory, scenes):
    """Weights of another shape than the shipped ones."""
    out = tmp_path_factory.mktemp("trained") / "odd.pixelcnn.safetensors"
    shape = ["--window=3", "--hidden=48", "--blocks=1", "--components=5"]
    purify("train", "--classifier", CIFAR, "--data", scenes, "--steps=60", "--out", out, *shape)
    return out


@pytest.mark.parametrize("order", STEPS)
@pytest.mark.parametrize("shipped", [SHIPPED, FIRST_RELEASE, None], ids=["new", "old", "trained"])
def test_loss_and_gradient(tmp_path, trained, shipped, order):
    weights, tile = shipped or trained, pictures.scene(16, 16)
    assert {0, 255} <= set(tile.flat)
    ours = probe("gradient", weights, order, pictures.save(tmp_path / "tile.png", tile))
    net = PixelCnn(weights)
    loss = net.loss(tile, STEPS[order](16)).sum()
    loss.backward()
    assert ours["loss"][0] == pytest.approx(loss.item(), rel=1e-5)
    expected = [g.flatten() for layer in net.layers for g in (layer.weight.grad.T, layer.bias.grad)]
    actual = torch.from_numpy(ours["gradient"]).split([len(part) for part in expected])
    for mine, theirs in zip(actual, expected, strict=True):
        assert (mine - theirs).norm() < 1e-3 * theirs.norm()


def test_the_reference_distribution_sums_to_one():
    levels = torch.arange(256.0).double().expand(64, 3, 256)
    scores = PixelCnn(SHIPPED).log_probabilities(pictures.scene(8, 8), hilbert_steps(8), levels)
    assert (scores.logsumexp(2).abs() < 1e-9).all()


def test_bits_per_dim_scores_every_ninth_step(tmp_path):
    pixels, steps = pictures.scene(32, 32), hilbert_steps(32)
    config = write_config(tmp_path, CIFAR, pixelcnn=SHIPPED)
    (answer,) = classify(config, pictures.save(tmp_path / "in.png", pixels))
    bits = PixelCnn(SHIPPED).loss(pixels, steps).detach().numpy() / 3 / np.log(2)
    assert answer["diagnostics"]["bits_per_dim"] == pytest.approx(
        bits[steps.ravel() % 9 == 0].mean(), abs=1e-3
    )


@pytest.mark.parametrize(
    ("method", "order", "curves"),
    [("pd", "raster", 1), ("hpd", "hilbert", 1), ("epd", "raster", 8), ("ehpd", "hilbert", 8)],
)
def test_each_greedy_step(tmp_path, method, order, curves):
    pixels = pictures.scene(32, 32)
    config = write_config(tmp_path, CIFAR, defense=method, pixelcnn=SHIPPED)
    ours = probe("verdict", config, pictures.save(tmp_path / "in.png", pixels))
    assert len(ours["probabilities"]) == curves
    for curve in range(curves):
        before, after = (turned(image, curve) for image in (pixels, ours[str(curve)]))
        assert_greedy(PixelCnn(SHIPPED), before, after, STEPS[order](32), 16)


@pytest.mark.usefixtures("avx2")
@pytest.mark.parametrize(("weights", "side"), [(SHIPPED, 64), (FIRST_RELEASE, 112)])
def test_greedy_steps_in_integers(tmp_path, weights, side):
    """The first tiles are the hardest for 16 bits: noise, and noise in black and white."""
    pixels = pictures.scene(side, side)
    pixels[:32, :32] = pictures.noise(32, 32)
    pixels[:32, 32:64] = (pictures.noise(32, 32) > 127) * 255
    classifier = oracle_resnet.save_timm(
        tmp_path / "model", oracle_resnet.random_weights(), (side, side), crop_mode="squash"
    )
    config = write_config(tmp_path, classifier, defense="hpd", pixelcnn=weights, precision="int16")
    ours = probe("verdict", config, pictures.save(tmp_path / "in.png", pixels))
    for tile in shortfalls(PixelCnn(weights), pixels, ours["0"], hilbert_steps(32), 16):
        assert tile.mean() < 1e-3
        assert tile.max() < 0.5  # a fiftieth of a level, under the narrowest logistic


@pytest.mark.parametrize(
    ("size", "tile", "epsilon", "curves"),
    [((21, 43), 4, 7, 3), ((40, 35), 16, 40, 2), ((64, 64), 2048, 3, 1)],
)
def test_any_size_tile_and_range(tmp_path, trained, size, tile, epsilon, curves, kernels):
    weights = oracle_resnet.random_weights()
    classifier = oracle_resnet.save_timm(tmp_path / "model", weights, size, crop_mode="squash")
    pixels = pictures.noise(*reversed(size))
    section = f"[defense ehpd]\ntile = {tile}\nepsilon = {epsilon}\ncurves = {curves}\n"
    config = write_config(tmp_path, classifier, defense="ehpd", pixelcnn=trained, section=section)
    image = pictures.save(tmp_path / "in.png", pixels)
    ours = probe("verdict", config, image, env=kernels)
    assert len(ours["probabilities"]) == curves
    for curve in range(curves):
        before, after = (turned(image, curve) for image in (pixels, ours[str(curve)]))
        assert_greedy(PixelCnn(trained), before, after, hilbert_steps(min(tile, 64)), epsilon)


def test_one_chosen_curve_is_the_ensembles(tmp_path):
    def purified(method, section=""):
        config = write_config(tmp_path, CIFAR, defense=method, pixelcnn=SHIPPED, section=section)
        return probe("verdict", config, pictures.save(tmp_path / "in.png", pictures.scene(32, 32)))

    assert np.array_equal(purified("hpd", "[defense hpd]\ncurve = 5\n")["0"], purified("ehpd")["5"])


def test_partial_tiles_are_purified_as_if_the_edge_repeated(tmp_path, trained):
    def purified(pixels):
        weights = oracle_resnet.random_weights()
        classifier = oracle_resnet.save_timm(
            tmp_path / "model", weights, pixels.shape[:2], crop_mode="squash"
        )
        config = write_config(tmp_path, classifier, defense="hpd", pixelcnn=trained)
        return probe("verdict", config, pictures.save(tmp_path / "in.png", pixels))["0"]

    pixels = pictures.scene(41, 50)
    padded = np.pad(pixels, ((0, 14), (0, 23), (0, 0)), mode="edge")
    assert np.array_equal(purified(pixels), purified(padded)[:50, :41])


def test_the_vote_follows_algorithm_2(tmp_path):
    config = write_config(tmp_path, CIFAR, defense="ehpd", pixelcnn=SHIPPED)
    files = [pictures.save(tmp_path / f"{i}.png", pictures.scene(32, 32, i)) for i in range(12)]
    answers = classify(config, *files)
    assert any(answer["defense"]["agreement"] < 1 for answer in answers)
    for file, answer in zip(files, answers, strict=True):
        ours = probe("verdict", config, file)
        scores = np.stack(
            [oracle_resnet.checkpoint_probabilities(CIFAR, ours[str(i)]) for i in range(8)]
        )
        counts = np.bincount(scores.argmax(1), minlength=10)
        winner = max(range(10), key=lambda k, c=counts, s=scores: (c[k], s[:, k].sum()))
        change = ours[str(scores[:, winner].argmax())] - pictures.decode(file.read_bytes()).astype(
            int
        )
        assert answer["prediction"]["index"] == winner
        assert answer["prediction"]["probability"] == pytest.approx(
            scores[:, winner].max(), abs=1e-4
        )
        defense = answer["defense"]
        assert {v["index"]: v["count"] for v in defense["votes"]} == {
            k: n for k, n in enumerate(counts) if n
        }
        assert defense["agreement"] == counts[winner] / 8
        assert defense["change"]["linf"] == np.abs(change).max()
        assert defense["change"]["rms"] == pytest.approx(np.sqrt((change**2).mean()), abs=1e-3)
