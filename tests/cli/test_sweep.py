"""`purify sweep`."""

import re

import pytest

from tests.support import pictures
from tests.support.paths import PURIFY
from tests.support.programs import classify, purify, refusal, write_config

CIFAR = "shipped:cifar10/classifier"


def command(tmp_path, scenes, *more):
    small = [
        "--limit=6",
        "--patches=1,3",
        "--depths=image=3,stem=4",
        "--codewords=8",
        "--finalists=2",
        "--attack=fgsm",
    ]
    return ["sweep", "--classifier", CIFAR, "--data", scenes, "--out", tmp_path, *small, *more]


def ranking(output):
    rows = re.findall(r"(?m)^([01]\.\d+) +([01]\.\d+) +[\d.]+  (.*)$", output)
    return [(float(clean), float(attacked), setting) for clean, attacked, setting in rows]


def test_the_best_setting_leads_and_its_section_scores_as_stated(tmp_path, scenes):
    arguments = command(tmp_path, scenes, "--strategies=plain,linf:3", "--strides=1,2", "--keep=0")
    output = purify(*arguments).stdout.decode()
    rows = ranking(output)
    assert len(rows) == len({row[2] for row in rows}) == 2 * 2 * (1 + 2) + 2 * 2
    assert sum(" + stem" in row[2] for row in rows) == 4
    assert [row[1] for row in rows] == sorted((row[1] for row in rows), reverse=True)

    section = output[output.index("[defense pr]") :]
    config = write_config(tmp_path, CIFAR, defense="pr", precision="auto", section=section)
    held_out = sorted(scenes.iterdir())[::2]
    answers = (classify(config, "--defense", name, *held_out) for name in ("none", "pr"))
    kept = [
        a["prediction"]["index"] == b["prediction"]["index"] for a, b in zip(*answers, strict=True)
    ]
    assert sum(kept) / 6 == pytest.approx(rows[0][0], abs=1e-3)

    written = {file: file.stat().st_mtime_ns for file in tmp_path.iterdir()}
    assert purify(*arguments).stdout.decode() == output
    assert {file: file.stat().st_mtime_ns for file in tmp_path.iterdir()} == written


def test_other_images_get_their_own_codebooks(tmp_path, scenes):
    other = tmp_path / "other"
    other.mkdir()
    for seed in range(12):
        pictures.save(other / f"{seed}.png", pictures.noise(32, 32, seed=seed))
    for data in (scenes, other):
        purify(
            *command(tmp_path / "out", data, "--layers=image", "--depths=3", "--strategies=plain")
        )
    assert len(list((tmp_path / "out").rglob("*.codebook.safetensors"))) == 4


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--strategies=linear", "like l2:20"),
        ("--strategies=linear:4", "like l2:20"),
        ("--depths=5", "no depth divides the 3 channels"),
        ("--patches=imgae=5", "not in --layers"),
        ("--patches=2", "odd"),
        ("--layers=nowhere", "stem, layer1.0"),
        ("--attack=square", "on the classifier alone"),
        ("--limit=7", "more than half"),
    ],
)
def test_bad_options_are_named(tmp_path, scenes, option, cause):
    assert cause in refusal(PURIFY, *command(tmp_path, scenes, option))
