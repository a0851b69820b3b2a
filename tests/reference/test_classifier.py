"""The ResNet loader and the network, against PyTorch."""

import csv

import numpy as np
import pytest
import torch

from tests.reference import oracle_resnet
from tests.support import pictures
from tests.support.paths import PURIFY, WEIGHTS
from tests.support.programs import classify, probe, refusal, write_config

PIXELS = pictures.scene(40, 40)


def our_probabilities(tmp_path, folder, pixels=PIXELS, **settings):
    image = pictures.save(tmp_path / "in.png", pixels)
    return probe("verdict", write_config(tmp_path, folder, **settings), image)["probabilities"][0]


def assert_same_scores(ours, expected, tolerance=2e-4):
    np.testing.assert_allclose(np.log(ours), np.log(expected), atol=tolerance)


@pytest.mark.parametrize("save", [oracle_resnet.save_timm, oracle_resnet.save_transformers])
@pytest.mark.parametrize("bottleneck", [False, True])
@pytest.mark.parametrize("stem", [3, 7])
def test_scores_equal_pytorch(tmp_path, stem, bottleneck, save):
    weights = oracle_resnet.random_weights(stem, bottleneck)
    folder = save(tmp_path / "model", weights)
    expected = oracle_resnet.probabilities(weights, PIXELS)
    assert_same_scores(our_probabilities(tmp_path, folder), expected)
    assert_same_scores(our_probabilities(tmp_path, folder, precision="auto"), expected, 0.1)


@pytest.mark.parametrize("bottleneck", [False, True])
@pytest.mark.parametrize(
    ("stem", "size"), [(3, (40, 40)), (7, (40, 40)), (3, (37, 59)), (7, (1, 9))]
)
@pytest.mark.parametrize(("precision", "tolerance"), [("int16", 0.02), ("int8", 0.1)])
@pytest.mark.usefixtures("avx2")
def test_integer_scores_are_near_pytorch(tmp_path, precision, tolerance, stem, size, bottleneck):
    weights, pixels = oracle_resnet.random_weights(stem, bottleneck), pictures.noise(*size[::-1])
    folder = oracle_resnet.save_timm(tmp_path / "model", weights, size, crop_mode="squash")
    ours = our_probabilities(tmp_path, folder, pixels, precision=precision)
    assert_same_scores(ours, oracle_resnet.probabilities(weights, pixels), tolerance)


def test_transformers_stride_options(tmp_path):
    weights = oracle_resnet.random_weights(bottleneck=True)
    options = {"downsample_in_first_stage": True, "downsample_in_bottleneck": True}
    folder = oracle_resnet.save_transformers(tmp_path / "model", weights, **options)
    expected = oracle_resnet.probabilities(
        weights, PIXELS, first_stage_halves=True, bottleneck_halves_first=True
    )
    assert_same_scores(our_probabilities(tmp_path, folder), expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_checkpoints(tmp_path, dtype):
    narrow = {k: torch.as_tensor(v).to(dtype) for k, v in oracle_resnet.random_weights().items()}
    stored_as = "f2" if dtype == torch.float16 else "u2"
    stored = {k: v.view(torch.int16).numpy().view(stored_as) for k, v in narrow.items()}
    folder = oracle_resnet.save_timm(tmp_path / "model", stored)
    assert_same_scores(
        our_probabilities(tmp_path, folder), oracle_resnet.probabilities(narrow, PIXELS)
    )


def test_the_embedded_classifier_equals_pytorch(tmp_path):
    folder, pixels = WEIGHTS / "cifar10" / "classifier", pictures.scene(32, 32)
    expected = oracle_resnet.checkpoint_probabilities(folder, pixels)
    assert_same_scores(our_probabilities(tmp_path, folder, pixels), expected)


@pytest.mark.parametrize(
    ("save", "classes", "index", "label"),
    [
        (oracle_resnet.save_transformers, 12, 10, 'class "10" é'),
        (oracle_resnet.save_timm, 1000, 281, "tabby, tabby cat"),
        (oracle_resnet.save_timm, 12, 10, "10"),
    ],
)
def test_labels(tmp_path, save, classes, index, label):
    weights = oracle_resnet.random_weights(classes=classes)
    weights["fc.bias"][index] = 100
    config = write_config(tmp_path, save(tmp_path / "model", weights))
    (answer,) = classify(config, pictures.save(tmp_path / "in.png", PIXELS))
    assert answer["prediction"] == {"index": index, "label": label, "probability": 1}


@pytest.mark.parametrize(
    ("changes", "architecture", "cause"),
    [
        ({}, "resnet50d", "not a plain ResNet"),
        ({"layer1.0.se.fc1.weight": np.ones(3, "f4")}, "resnet18", "layer1.0.se.fc1.weight"),
        ({"bn1.bias": np.ones(3, "f4")}, "resnet18", "bn1.bias"),
        ({"fc.bias": np.full(7, np.nan, "f4")}, "resnet18", "NaN"),
        (
            {f"bn1.{f}": np.full(8, 1e30, "f4") for f in ("weight", "running_mean")},
            "resnet18",
            "overflow",
        ),
        ({"layer1.0.conv2.weight": np.ones((12, 6, 3, 3), "f4")}, "resnet18", "layer1.0.conv2"),
        ({"layer1.1.conv2.weight": np.ones((5, 12, 3, 3), "f4")}, "resnet18", "shortcut"),
    ],
)
def test_other_networks_are_refused(tmp_path, changes, architecture, cause):
    weights = oracle_resnet.random_weights() | changes
    folder = oracle_resnet.save_timm(tmp_path / "model", weights, architecture=architecture)
    message = refusal(PURIFY, "classify", "--config", write_config(tmp_path, folder), "unread.png")
    assert str(folder) in message
    assert cause in message


@pytest.mark.parametrize("name", ["cifar10-resnet20", "cifar10-resnet56"])
def test_other_peoples_cifar_resnets(tmp_path, data, name):
    folder, pixels = data / "classifiers" / name, pictures.scene(32, 32)
    expected = oracle_resnet.checkpoint_probabilities(folder, pixels)
    assert_same_scores(our_probabilities(tmp_path, folder, pixels), expected)


def test_resnet50_equals_pytorch(tmp_path, resnet50):
    pixels = pictures.scene(224, 224)
    expected = oracle_resnet.checkpoint_probabilities(resnet50, pixels)
    assert_same_scores(our_probabilities(tmp_path, resnet50, pixels), expected, 1e-3)


def test_resnet50_recognises_photos(tmp_path, data, resnet50):
    folder = data / "photos" / "test"
    rows = list(csv.DictReader((folder / "labels.csv").read_text().splitlines()))[:30]
    config = write_config(tmp_path, resnet50, precision="auto")
    answers = classify(config, *(folder / row["file"] for row in rows))
    right = [
        a["prediction"]["index"] == int(r["label"]) for a, r in zip(answers, rows, strict=True)
    ]
    assert np.mean(right) >= 0.8
