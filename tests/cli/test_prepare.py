"""Guided training, calibration, and `purify prepare`."""

import signal
import subprocess

import numpy as np
import pytest

from tests.reference import oracle_resnet
from tests.support import pictures, tensors
from tests.support.paths import PURIFY, PURIFYD, WEIGHTS
from tests.support.programs import classify, probe, purify, refusal, run, wait_for, write_config


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """A classifier of 16x16 images, and the options that name it and 60 images."""
    root = tmp_path_factory.mktemp("small")
    model = oracle_resnet.save_timm(root / "model", oracle_resnet.random_weights(stem=3), (16, 16))
    (root / "images").mkdir()
    for seed in range(60):
        pictures.save(root / "images" / f"{seed}.png", pictures.scene(40, 40, seed))
    return ["--classifier", model, "--data", root / "images"]


def test_guided_training_learns_and_resumes_to_the_same_weights(tmp_path, small):
    def command(name, *more):
        widths = ["--fine-width=16", "--coarse-width=16", "--adaptive-share=0.2"]
        return [
            "train",
            "--objective=guided",
            *small,
            *widths,
            "--steps=96",
            "--out",
            tmp_path / name,
            *more,
        ]

    purify(*command("straight"), env={"OMP_NUM_THREADS": "1"})
    with subprocess.Popen(
        [PURIFY, *command("resumed", "--checkpoint-every=0")], stderr=subprocess.DEVNULL
    ) as trainer:
        wait_for((tmp_path / "resumed.checkpoint").exists, 300)
        trainer.send_signal(signal.SIGKILL)
    assert "another run" in refusal(PURIFY, *command("resumed", "--epsilon=8"))
    assert "resuming from step 48" in purify(*command("resumed")).stderr.decode()
    straight, resumed = (tensors.load(tmp_path / name)[0] for name in ("straight", "resumed"))
    assert all(np.array_equal(straight[name], resumed[name]) for name in straight)
    assert np.abs(straight["layers.3.weights"]).max() > 0  # the head's last layer starts at zero

    config = write_config(tmp_path, small[1], defense="hpd", guided=tmp_path / "straight")
    clean = tmp_path / "clean" / "0"
    clean.mkdir(parents=True)
    for seed in range(8):
        pictures.save(clean / f"{seed}.png", pictures.scene(16, 16, 100 + seed))
    options = ["--defense=none", "--attack=fgsm", "--epsilon=16", "--out", tmp_path / "attacked"]
    purify("attack", "--config", config, "--data", clean.parent, *options)
    left = []
    for file in clean.iterdir():
        purified = probe("verdict", config, tmp_path / "attacked" / "0" / file.name)["0"]
        left.append(np.abs(purified - 1.0 * pictures.decode(file.read_bytes())).mean())
    assert np.mean(left) < 13  # of the attack's 16 levels, less what clipping took


def test_prepare_makes_a_config_that_serves(tmp_path, small):
    command = ["prepare", *small, "--minutes=0.05", "--out", tmp_path / "out", "--name=own"]
    (tmp_path / "pasted.conf").write_bytes(purify(*command).stdout)
    image = small[3] / "0.png"
    for config in (tmp_path / "pasted.conf", tmp_path / "out" / "purifyd.conf"):
        assert b"public" not in run(PURIFYD, "--config", config, "--check").stderr
        (answer,) = classify(config, image)
        assert (answer["model"], answer["defense"]["name"]) == ("own", "hpd")
        assert set(answer["diagnostics"]) == {"bits_per_dim", "p_value", "suspicious"}
    assert classify(config, "--defense=pr", image)[0]["defense"]["change"]["linf"] > 0
    assert purify(*command).stderr.count(b"keeping") == 5
    assert "another model's" in refusal(PURIFY, *command[:-1], "--name=other")


def test_p_values_rank_among_the_clean_images(tmp_path, small):
    purify("calibrate", *small, "--out", tmp_path / "calibration")
    config = write_config(tmp_path, small[1], calibration=tmp_path / "calibration")
    ranks = sorted(round(61 * a["diagnostics"]["p_value"]) for a in classify(config, small[3]))
    assert ranks == list(range(2, 62))
    (noise,) = classify(config, pictures.save(tmp_path / "noise.png", pictures.noise(16, 16)))
    assert noise["diagnostics"] == {"p_value": pytest.approx(1 / 61, abs=1e-6), "suspicious": True}


def test_too_few_images_cannot_calibrate(tmp_path, small, scenes):
    assert "at least 50" in refusal(
        PURIFY, "calibrate", *small[:2], "--data", scenes, "--out", tmp_path / "c"
    )


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"pixelcnn": "guided.pixelcnn"}, "belongs under 'guided'"),
        ({"guided": "likelihood.pixelcnn"}, "belongs under 'pixelcnn'"),
        ({"calibration": "image.codebook"}, "where a calibration file is needed"),
    ],
)
def test_weights_under_the_wrong_key(tmp_path, settings, cause):
    files = {key: WEIGHTS / "cifar10" / f"{name}.safetensors" for key, name in settings.items()}
    config = write_config(tmp_path, WEIGHTS / "cifar10" / "classifier", **files)
    assert cause in refusal(PURIFYD, "--config", config, "--check")
