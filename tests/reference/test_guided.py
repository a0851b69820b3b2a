"""The guided PixelCNN's choices and gradients, against PyTorch."""

import numpy as np
import pytest
import torch

from tests.reference import oracle_resnet
from tests.reference.oracle_pixelcnn import PixelCnn, hilbert_steps, turned
from tests.support import pictures
from tests.support.paths import WEIGHTS
from tests.support.programs import probe, write_config

SHIPPED = WEIGHTS / "cifar10" / "guided.pixelcnn.safetensors"
EPSILON = 5


def noisy(width, height):
    noise = np.random.default_rng(0).choice([-8, 8], (height, width, 3))
    return np.clip(pictures.scene(width, height) + noise, 0, 255).astype("u1")


def ours(tmp_path, pixels, method, more=""):
    weights = oracle_resnet.random_weights()
    folder = oracle_resnet.save_timm(
        tmp_path / "model", weights, pixels.shape[:2], crop_mode="squash"
    )
    section = f"[defense {method}]\nepsilon = {EPSILON}\n{more}"
    config = write_config(tmp_path, folder, defense=method, guided=SHIPPED, section=section)
    return probe("backward", config, pictures.save(tmp_path / "in.png", pixels))


def assert_nearest_in_range(chosen, wanted, pixels):
    allowed = np.clip(wanted.detach().numpy(), pixels - EPSILON * 1.0, pixels + EPSILON * 1.0)
    assert np.abs(chosen - np.clip(allowed, 0, 255)).max() < 0.52


def holds(before, after):
    held = np.abs(after.astype(int) - before) == EPSILON
    assert 0.02 < held.mean() < 0.98
    return torch.from_numpy(held), torch.from_numpy(~held & (after > 0) & (after < 255))


def sines(shape):
    return np.sin(np.arange(np.prod(shape))).reshape(shape)


def assert_close(gradient, expected):
    assert np.linalg.norm(gradient - expected.numpy()) < 1e-3 * expected.norm()


@pytest.mark.parametrize("size", [(32, 32), (21, 18), (19, 41)])
def test_the_encoder_alone(tmp_path, size):
    pixels = noisy(*size)
    result = ours(tmp_path, pixels, "hpd", "encoder_alone = yes\n")
    levels = torch.tensor(pixels * 1.0, requires_grad=True)
    wanted = levels + 8 * PixelCnn(SHIPPED).guide(levels)[..., :3]
    assert_nearest_in_range(result["0"], wanted, pixels)
    held, free = holds(pixels, result["0"])
    ((wanted * free + levels * held) * torch.from_numpy(sines(pixels.shape))).sum().backward()
    assert_close(result["gradient"], levels.grad)


def walk(net, levels, guide, after, d_after):
    """Check one curve's choices, and return a sum whose gradient is that of its result."""
    before = levels.detach().numpy()
    chosen = torch.tensor(after * 1.0, requires_grad=True)
    modes = net.modes(chosen, hilbert_steps(len(after)), levels, guide)
    assert_nearest_in_range(after, modes, before)
    held, free = holds(before, after)
    total = net.settled(modes, chosen, free, torch.tensor(d_after.copy()))
    return ((modes * free + levels * held) * total).sum()


def test_all_curves_share_the_upright_guide(tmp_path):
    pixels, net = noisy(16, 16), PixelCnn(SHIPPED)
    result, weights = ours(tmp_path, pixels, "ehpd"), sines((8, 16, 16, 3))
    assert len({result[str(curve)].tobytes() for curve in range(8)}) == 8
    levels = torch.tensor(pixels * 1.0, requires_grad=True)
    guide, total = net.guide(levels), 0
    for curve in range(8):
        maps = ((x.flip(1) if curve >= 4 else x).rot90(curve % 4) for x in (levels, guide))
        total += walk(net, *maps, *(turned(a, curve) for a in (result[str(curve)], weights[curve])))
    total.backward()
    assert_close(result["gradient"], levels.grad)


def test_gain_multiplies_the_change_and_the_gradient_follows(tmp_path):
    pixels, net = noisy(16, 16), PixelCnn(SHIPPED)
    plain, result = (ours(tmp_path, pixels, "hpd", more) for more in ("", "gain = 2\n"))
    levels = torch.tensor(pixels * 1.0, requires_grad=True)
    assert_nearest_in_range(result["0"], 2.0 * torch.tensor(plain["0"]) - levels, pixels)
    held, free = holds(pixels, result["0"])
    weights = torch.from_numpy(sines(pixels.shape))
    total = walk(net, levels, net.guide(levels), plain["0"], (2 * weights * free).numpy())
    (total + (levels * weights * (1.0 * held - 1.0 * free)).sum()).backward()
    assert_close(result["gradient"], levels.grad)


def test_the_heads_own_gradient(tmp_path):
    pixels, net = noisy(16, 16), PixelCnn(SHIPPED)
    result = probe("head", SHIPPED, pictures.save(tmp_path / "in.png", pixels), EPSILON)
    levels = torch.tensor(pixels * 1.0)
    walk(net, levels, net.guide(levels), result["0"], sines(pixels.shape)).backward()
    expected = torch.cat(
        [g.flatten() for layer in net.layers for g in (layer.weight.grad.T, layer.bias.grad)]
    )
    assert_close(result["gradient"][: len(expected)], expected)
