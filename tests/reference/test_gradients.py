"""The gradients that attacks use, against PyTorch."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from tests.reference import oracle_replacement, oracle_resnet
from tests.reference.oracle_pixelcnn import PixelCnn, hilbert_steps, turned
from tests.support import pictures
from tests.support.paths import WEIGHTS
from tests.support.programs import probe, write_config

CIFAR = WEIGHTS / "cifar10"
LABEL = 2


def error(ours, expected):
    return np.linalg.norm(ours - expected) / np.linalg.norm(expected)


def gradient_error(tmp_path, folder, pixels, precision="fp32", **options):
    image = pictures.save(tmp_path / "in.png", pixels)
    ours = probe(
        "attack", write_config(tmp_path, folder, precision=precision), image, LABEL, **options
    )
    return error(ours["gradient"], oracle_resnet.input_gradient(folder, pixels, LABEL))


def random_classifier(tmp_path, size, **options):
    weights = oracle_resnet.random_weights(**options)
    return oracle_resnet.save_timm(tmp_path / "model", weights, size, crop_mode="squash")


# At 16 bits, a few ReLUs near zero fall the other way, and each changes the gradient by a step.
@pytest.mark.parametrize(
    ("precision", "tolerance"), [("fp32", 1e-3), ("int16", 0.1), ("auto", 0.3)]
)
@pytest.mark.parametrize("bottleneck", [False, True])
@pytest.mark.parametrize(
    ("stem", "size"), [(3, (40, 40)), (7, (40, 40)), (3, (37, 59)), (7, (51, 33))]
)
def test_every_kind_of_resnet(tmp_path, request, stem, size, bottleneck, precision, tolerance):
    if precision == "int16":
        request.getfixturevalue("avx2")
    folder = random_classifier(tmp_path, size, stem=stem, bottleneck=bottleneck)
    assert gradient_error(tmp_path, folder, pictures.noise(*size[::-1]), precision) < tolerance


@pytest.mark.parametrize(("stem", "size"), [(3, (19, 29)), (7, (51, 33))])
def test_int16_on_the_portable_kernels(tmp_path, stem, size):
    folder, env = random_classifier(tmp_path, size, stem=stem), {"PURIFYD_KERNELS": "portable"}
    assert gradient_error(tmp_path, folder, pictures.noise(*size[::-1]), "int16", env=env) < 0.1


def test_the_embedded_classifier(tmp_path):
    assert gradient_error(tmp_path, CIFAR / "classifier", pictures.noise(32, 32)) < 1e-2


def test_resnet50(tmp_path, resnet50):
    assert gradient_error(tmp_path, resnet50, pictures.noise(224, 224)) < 2e-2


def test_replaced_features_count_as_the_identity(tmp_path):
    pixels, codebook = pictures.noise(32, 32), CIFAR / "stem.codebook.safetensors"

    def replaced(x):
        return (
            x
            + (
                torch.from_numpy(oracle_replacement.replace(x[0].detach().numpy(), codebook)) - x
            ).detach()
        )

    config = write_config(tmp_path, CIFAR / "classifier", defense="pr", codebooks=codebook)
    ours = probe("attack", config, pictures.save(tmp_path / "in.png", pixels), LABEL)["gradient"]
    defended, bare = (
        oracle_resnet.input_gradient(CIFAR / "classifier", pixels, LABEL, change=change)
        for change in ({"stem": replaced}, None)
    )
    assert error(ours, defended) < 1e-2 < error(ours, bare) / 10


def purifier_gradient(tmp_path, pixels, **settings):
    """Return the purified images, the weight on each of their levels, and our gradient."""
    config = write_config(tmp_path, random_classifier(tmp_path, pixels.shape[:2]), **settings)
    ours = probe("backward", config, pictures.save(tmp_path / "in.png", pixels))
    purified = np.stack([ours[str(i)] for i in range(len(ours) - 1)])
    return purified, np.sin(np.arange(purified.size)).reshape(purified.shape), ours["gradient"]


@pytest.mark.parametrize("window", [2, 3])
def test_through_the_median(tmp_path, window):
    pixels = np.random.default_rng(0).permutation(243).astype("u1").reshape(9, 9, 3)
    section = f"[defense median]\nwindow = {window}\n"
    _, weights, ours = purifier_gradient(tmp_path, pixels, defense="median", section=section)
    levels = torch.tensor(pixels, dtype=torch.float64, requires_grad=True)
    padded = functional.pad(levels.permute(2, 0, 1), (1, window - 2) * 2, mode="replicate")
    windows = padded.unfold(1, window, 1).unfold(2, window, 1).flatten(3)
    medians = windows.sort(3).values[..., window**2 // 2].permute(1, 2, 0)
    (medians * torch.from_numpy(weights[0])).sum().backward()
    assert error(ours, levels.grad.numpy()) < 1e-5


def scan_gradient(net, before, after, d_after, epsilon):
    held = torch.from_numpy(np.abs(after.astype(int) - before) == epsilon)
    levels = torch.tensor(after.astype(float), requires_grad=True)
    free = ~held & (levels > 0) & (levels < 255)
    modes = net.modes(levels, hilbert_steps(len(after)))
    return (net.settled(modes, levels, free, torch.tensor(d_after.copy())) * held).numpy()


def test_through_the_scan(tmp_path):
    pixels, epsilon, weights = pictures.scene(16, 8), 6, CIFAR / "likelihood.pixelcnn.safetensors"
    section = f"[defense ehpd]\ntile = 8\nepsilon = {epsilon}\n"
    purified, d_purified, ours = purifier_gradient(
        tmp_path, pixels, defense="ehpd", pixelcnn=weights, section=section
    )
    assert 0.1 < np.mean(np.abs(purified.astype(int) - pixels) == epsilon) < 0.9
    net, expected = PixelCnn(weights), np.zeros(pixels.shape)
    for curve in range(8):
        for half in (np.s_[:, :8], np.s_[:, 8:]):
            tiles = (turned(a[half], curve) for a in (pixels, purified[curve], d_purified[curve]))
            turned(expected[half], curve)[:] += scan_gradient(net, *tiles, epsilon)
    assert error(ours, expected) < 1e-3
