"""The papers' baselines, against NumPy, Pillow, PyWavelets and PyTorch."""

import numpy as np
import pytest
import pywt
import torch
from torch.nn import functional

from tests.reference import oracle_resnet
from tests.support import pictures
from tests.support.programs import probe, write_config

SIZES = [(40, 40), (33, 71), (2, 1)]


def classifier(tmp_path, size):
    weights = oracle_resnet.random_weights(stem=3)
    return oracle_resnet.save_timm(tmp_path / "model", weights, size, crop_mode="squash")


def purified(tmp_path, pixels, method, **settings):
    section = f"[defense {method}]\n" + "".join(f"{k} = {v}\n" for k, v in settings.items())
    folder = classifier(tmp_path, pixels.shape[:2])
    config = write_config(tmp_path, folder, defense=method, section=section)
    return probe("verdict", config, pictures.save(tmp_path / "in.png", pixels))["0"]


def fewer_bits(pixels, bits):
    top = 2**bits - 1
    return np.floor(np.round(pixels / 255 * top) / top * 255 + 0.5)


def median(pixels, window):
    """As scipy.ndimage.median_filter."""
    padding = (window // 2, (window - 1) // 2)
    padded = np.pad(pixels, (padding, padding, (0, 0)), mode="symmetric")
    windows = np.lib.stride_tricks.sliding_window_view(padded, (window, window), (0, 1))
    return np.sort(windows.reshape(*pixels.shape, -1))[..., window**2 // 2]


@pytest.mark.parametrize("bits", [1, 3, 5, 8])
def test_bit_depth(tmp_path, bits):
    pixels = pictures.noise(40, 40)
    assert np.array_equal(
        purified(tmp_path, pixels, "bit-depth", bits=bits), fewer_bits(pixels, bits)
    )


@pytest.mark.parametrize("window", [2, 3, 4, 7])
@pytest.mark.parametrize("size", SIZES)
def test_median(tmp_path, size, window):
    pixels = pictures.noise(*size)
    assert np.array_equal(
        purified(tmp_path, pixels, "median", window=window), median(pixels, window)
    )


def test_feature_squeezing(tmp_path):
    pixels = pictures.scene(40, 40)
    assert np.array_equal(purified(tmp_path, pixels, "squeeze"), median(fewer_bits(pixels, 5), 2))


@pytest.mark.parametrize(("settings", "quality"), [({}, 75), ({"quality": 10}, 10)])
def test_jpeg(tmp_path, settings, quality):
    pixels = pictures.scene(33, 71)
    expected = pictures.decode(pictures.encode(pixels, "JPEG", quality=quality))
    assert np.array_equal(purified(tmp_path, pixels, "jpeg", **settings), expected)


def bayes_shrink(plane, sigma):
    def shrunk(band):
        threshold = sigma**2 / np.sqrt(max(np.mean(band**2) - sigma**2, 1e-7))
        return np.sign(band) * np.maximum(np.abs(band) - threshold, 0)

    depth = max(pywt.dwtn_max_level(plane.shape, "haar") - 3, 1)
    coarse, *levels = pywt.wavedec2(plane, "haar", level=depth)
    denoised = pywt.waverec2([coarse, *(tuple(map(shrunk, bands)) for bands in levels)], "haar")
    return denoised[: plane.shape[0], : plane.shape[1]]


@pytest.mark.parametrize("size", [(40, 40), (75, 67), (9, 12)])
def test_the_wavelet_step(tmp_path, size):
    pixels = pictures.scene(*size)
    to_ycbcr = [[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]]
    planes = [bayes_shrink(pixels @ row, 10) for row in np.array(to_ycbcr)]
    expected = np.clip(np.stack(planes, 2) @ np.linalg.inv(to_ycbcr).T, 0, 255)
    assert np.abs(purified(tmp_path, pixels, "deflection", deflections=0) - expected).max() < 0.52


def test_the_activation_map_and_what_it_spares(tmp_path):
    pixels = pictures.scene(56, 40)
    weights, kept = oracle_resnet.random_weights(stem=3), []
    scores = oracle_resnet.probabilities(
        weights, pixels, change={"layer3.1": lambda x: kept.append(x) or x}
    )
    head = sum(weights["fc.weight"][c] / 2**i for i, c in enumerate(np.argsort(-scores)[:5], 1))
    coarse = (kept[0] * torch.from_numpy(head).view(-1, 1, 1)).sum(1, keepdim=True)
    coarse = (coarse - coarse.min()) / (coarse.max() - coarse.min())
    expected = functional.interpolate(coarse, (40, 56), mode="bilinear")[0, 0].numpy()
    image = pictures.save(tmp_path / "in.png", pixels)
    ours = probe("map", classifier(tmp_path, (40, 56)), image)["map"]
    np.testing.assert_allclose(ours, expected, atol=1e-4)

    settings = {"deflections": 22400, "radius": 8, "sigma": 0}  # here, 1,000 within 2 pixels
    deflected = purified(tmp_path, pixels, "deflection", **settings)
    assert np.array_equal(deflected, purified(tmp_path, pixels, "deflection", **settings))
    moved = np.argwhere(deflected != pixels)
    assert 500 < len(moved) <= 1000
    for y, x, c in moved:
        assert deflected[y, x, c] in pixels[max(y - 2, 0) : y + 3, max(x - 2, 0) : x + 3, c]
    assert expected[moved[:, 0], moved[:, 1]].mean() < expected.mean() - 0.03
