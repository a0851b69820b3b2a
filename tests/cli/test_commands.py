"""purify's classify, fit, train and inspect, as commands."""

import csv
import os
import re
import shutil
import signal
import subprocess

import numpy as np
import pytest

from tests.reference.oracle_pixelcnn import PixelCnn, hilbert_steps
from tests.support import pictures, tensors
from tests.support.paths import PURIFY, ROOT, WEIGHTS
from tests.support.programs import classify, purify, refusal, run, wait_for, write_config

CIFAR = ["--classifier", "shipped:cifar10/classifier"]
SMALL = ["--window=3", "--hidden=16", "--blocks=1", "--components=2"]


def test_every_help_has_an_example():
    commands = re.findall(r"(?m)^  (\w+) ", purify("--help").stdout.decode())
    assert len(commands) == 10
    for command in commands:
        assert f"Example:\n  purify {command} " in purify(command, "--help").stdout.decode()


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("purify cla", "classify"), ("purify eval --att", "--attacks"), ("purifyd --che", "--check")],
)
def test_completions(typed, offered):
    folder = ROOT / "deploy" / "completions"
    words = f"({typed})"
    count = len(typed.split())
    program = typed.split()[0]
    scripts = {
        "bash": f". {folder}/purify.bash; COMP_WORDS={words} COMP_CWORD={count - 1}\n"
        f"_purify {program}; echo ${{COMPREPLY[*]}}",
        "fish": f"source {folder}/purify.fish; complete -C '{typed}'",
        "zsh": f"_describe() {{ print -- ${{(P)2}} }}; f() {{ . {folder}/_purify }}\n"
        f"words={words} CURRENT={count} service={program} PREFIX={typed.split()[-1]}; f",
    }
    for shell, script in scripts.items():
        output = run(shell, "-c", script, env={"PATH": f"{PURIFY.parent}:{os.environ['PATH']}"})
        assert offered in re.split(r"[\s:]", output.stdout.decode()), shell


def test_classify_writes_csv_and_purified_images(tmp_path):
    (tmp_path / "in" / "sub").mkdir(parents=True)
    for name, kind in (("in/sub/a.png", "PNG"), ("in/sub/a.bmp", "BMP"), ('=1+"2",.gif', "GIF")):
        pictures.save(tmp_path / name, pictures.scene(40, 40), kind)
    (tmp_path / "in" / "cut.jpg").write_bytes(b"\xff\xd8\xff")
    (tmp_path / "labels").write_text("@SUM(A1)\n" * 10)
    guided = WEIGHTS / "cifar10" / "guided.pixelcnn.safetensors"
    config = write_config(tmp_path, CIFAR[1], defense="hpd", guided=guided, labels="labels")
    command = ["classify", "--config", config, "--format=csv", "in/", '=1+"2",.gif']
    for _ in range(2):
        output = purify(*command, "--out=out", cwd=tmp_path, status=1).stdout.decode()
    rows = list(csv.DictReader(output.splitlines()))
    assert [(row["file"], row["purified"], row["code"]) for row in rows] == [
        ("in/cut.jpg", "", "image_truncated"),
        ("in/sub/a.bmp", "out/sub/a.bmp.png", ""),
        ("in/sub/a.png", "out/sub/a.png", ""),
        ('./=1+"2",.gif', 'out/=1+"2",.png', ""),
    ]
    assert rows[2]["label"] == "'@SUM(A1)"
    (again,) = classify(config, "--defense=none", tmp_path / rows[2]["purified"])
    assert again["prediction"]["probability"] == float(rows[2]["probability"])
    assert "must be outside" in refusal(PURIFY, *command, "--out=in/sub", cwd=tmp_path)
    in_place = [*command[:3], "in/sub/a.png", "--out=in/sub"]
    assert "not from an earlier run" in refusal(PURIFY, *in_place, cwd=tmp_path)


def test_classify_walks_folders_and_goes_on_past_a_bad_image(tmp_path):
    folder = tmp_path / "photos"
    (folder / "sub").mkdir(parents=True)
    (folder / "sub" / "loop").symlink_to(folder)
    for name in ("a.PNG", 'c "é".png', "sub/no-extension", ".hidden.png"):
        pictures.save(folder / name, pictures.scene(32, 32))
    (folder / "b.jpg").write_bytes(b"")
    (folder / "notes.txt").write_text("not an image")
    answers = classify(ROOT / "conf" / "cifar10.conf", folder, tmp_path / "missing.png", status=1)
    assert [(answer["file"].split("/")[-1], answer.get("code")) for answer in answers] == [
        ("a.PNG", None),
        ("b.jpg", "image_empty"),
        ('c "é".png', None),
        ("no-extension", None),
        ("missing.png", "system_error"),
    ]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["fit", "--patch=4"], "odd"),
        (["fit", "--depth=2"], "does not divide"),
        (["fit", "--layer=layer9"], "stem, layer1.0"),
        (["fit", "--codewords=1.5"], "whole number"),
        (["fit", "--samples=5"], "at least"),
        (["fit", "--colour=red"], "--colour"),
        (["fit", "--search=quick"], "exact or tree"),
        (["train", "--from=shipped:cifar10/guided.pixelcnn.safetensors"], "--objective guided"),
        (["train", "--from=shipped:cifar10/guided.pixelcnn.safetensors", "--hidden=16"], "shape"),
        (["train", "--hidden=20"], "multiple of 16"),
        (["train", "stray"], "stray"),
        (["train", "--objective=gan"], "likelihood or guided"),
        (["train", "--fine-width=16"], "only for --objective guided"),
    ],
)
def test_bad_options_are_named(tmp_path, scenes, arguments, cause):
    assert cause in refusal(PURIFY, *arguments, *CIFAR, "--data", scenes, "--out", tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_fit_names_an_unreadable_image_and_goes_on(tmp_path, scenes):
    folder = shutil.copytree(scenes, tmp_path / "photos")
    (folder / "cut.png").write_bytes((folder / "0.png").read_bytes()[:200])
    out = tmp_path / "new" / "mine.codebook.safetensors"
    log = purify("fit", *CIFAR, "--data", folder, "--codewords=20", "--out", out).stderr.decode()
    assert "cut.png: the PNG is truncated" in log
    description = " ".join(purify("inspect", out).stdout.decode().split())
    for fact in (
        "kind codebook",
        "layer image",
        "codewords 20",
        "command purify fit",
        "words F32 3 x 24 x 9",
    ):
        assert fact in description
    assert "has no images" in refusal(PURIFY, "fit", *CIFAR, "--data", out.parent, "--out", out)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_training_learns_and_resumes_to_the_same_weights(tmp_path, scenes, stop):
    def command(name, *more):
        return [
            "train",
            *CIFAR,
            *SMALL,
            "--data",
            scenes,
            "--steps=300",
            "--out",
            tmp_path / name,
            *more,
        ]

    assert "bits/dim" in purify(*command("straight"), env={"OMP_NUM_THREADS": "1"}).stderr.decode()
    checkpoint = tmp_path / "resumed.checkpoint"
    with subprocess.Popen(
        [PURIFY, *command("resumed", "--checkpoint-every=0")], stderr=subprocess.DEVNULL
    ) as trainer:
        wait_for(checkpoint.exists)
        trainer.send_signal(stop)
    assert not (tmp_path / "resumed").exists()
    assert "steps_done" in purify("inspect", checkpoint).stdout.decode()
    assert "another run" in refusal(PURIFY, *command("resumed", "--seed=5"))
    assert "resuming from step" in purify(*command("resumed")).stderr.decode()
    assert not checkpoint.exists()
    straight, resumed = (tensors.load(tmp_path / name)[0] for name in ("straight", "resumed"))
    assert all(np.array_equal(straight[name], resumed[name]) for name in straight)

    purify(*command("untrained", "--steps=1"))
    tile = pictures.scene(32, 32, seed=77)
    before, after = (
        PixelCnn(tmp_path / name).loss(tile, hilbert_steps(32)).mean()
        for name in ("untrained", "straight")
    )
    assert after < 0.9 * before

    more = ["--steps=1", "--from", tmp_path / "straight", "--out", tmp_path / "further"]
    purify("train", *CIFAR, "--data", scenes, *more)
    further = PixelCnn(tmp_path / "further").loss(tile, hilbert_steps(32)).mean()
    assert further.item() == pytest.approx(after.item(), rel=0.01)


def test_shipped_weights_are_intact_public_and_small():
    files = list(WEIGHTS.glob("*/*.*.safetensors"))
    assert purify("inspect", *files).stdout.count(b"intact") == len(files) >= 4
    assert all(tensors.load(file)[1]["public"] == "true" for file in files)
    assert sum(file.stat().st_size for file in WEIGHTS.rglob("*")) < 20e6
