"""A kill or a full disk leaves no damaged file, and keeps the last good one."""

import random
import subprocess
import time

from tests.support import tensors
from tests.support.disk import refusal_on_full_disk
from tests.support.paths import PURIFY
from tests.support.programs import purify, wait_for


def command(name, scenes, out, *more):
    return [name, "--classifier=shipped:cifar10/classifier", "--data", scenes, "--out", out, *more]


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_training_survives_kills_and_a_full_disk(tmp_path, scenes):
    train = command("train", scenes, tmp_path / "out", "--blocks=0", "--checkpoint-every=0")
    checkpoint, moments, done = tmp_path / "out.checkpoint", random.Random(0), [0]

    def steps_done():
        return checkpoint.exists() and int(tensors.load(checkpoint)[1]["steps_done"])

    for _ in range(8):
        with subprocess.Popen([PURIFY, *train], stderr=subprocess.DEVNULL) as trainer:
            try:
                wait_for(lambda: steps_done() > done[-1])
                time.sleep(moments.uniform(0, 0.05))
            finally:
                trainer.kill()
        purify("inspect", checkpoint)
        done.append(steps_done())
    assert done == sorted(set(done))

    before = contents(tmp_path)
    assert "No space left" in refusal_on_full_disk(tmp_path, *train)
    assert contents(tmp_path) == before


def test_a_fit_on_a_full_disk_keeps_the_earlier_codebook(tmp_path, scenes):
    purify(*command("fit", scenes, tmp_path / "out", "--codewords=8"))
    before = contents(tmp_path)
    again = command("fit", scenes, tmp_path / "out", "--codewords=9")
    assert "No space left" in refusal_on_full_disk(tmp_path, *again)
    assert contents(tmp_path) == before
