"""`purifyd --check`: configs as people write them, and weights that must be refused."""

import re

import pytest

from tests.reference import oracle_resnet
from tests.support import pictures, tensors
from tests.support.paths import PURIFYD, ROOT, WEIGHTS
from tests.support.programs import (
    CIFAR_MODEL,
    classify,
    purify,
    refusal,
    run,
    stable_part,
    write_config,
)

MODEL = CIFAR_MODEL.lstrip()  # four lines
CIFAR = "shipped:cifar10/classifier"
CODEBOOK = WEIGHTS / "cifar10" / "image.codebook.safetensors"
PIXELCNN = WEIGHTS / "cifar10" / "likelihood.pixelcnn.safetensors"


def check_refusal(config):
    return refusal(PURIFYD, "--check", "--config", config)


@pytest.mark.parametrize("name", ["purifyd.conf", "cifar10.conf"])
def test_the_shipped_configs_load(name):
    assert run(PURIFYD, "--check", "--config", ROOT / "conf" / name).stdout.endswith(b": ok\n")


@pytest.mark.parametrize(
    "path",
    ["conf/purifyd.conf", "conf/cifar10.conf", "conf/demo.conf", "deploy/kubernetes/purifyd.yaml"],
)
def test_shipped_configs_default_to_patch_replacement(path):
    """The guided purifier has a worst case of zero on photos: see docs/robustness.md."""
    text = (ROOT / path).read_text()
    defaults = dict(re.findall(r"(?ms)\[model (\S+)\].*?^[# ]*defense = (\S+)", text))
    assert defaults.pop("cifar10-robust", "none") == "none"
    assert set(defaults.values()) == {"pr"}


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("listen = x\n", 1, "outside any section"),
        ("[server\n", 1, "section header"),
        ("[server main]\n", 1, "takes no name"),
        (MODEL + "defense = none\n[defense pr]\nstride = abc\n", 7, "whole number"),
        (f"[model m]\nclassifier = {CIFAR}\ndefense = none\ncodebooks = no\n", 4, "No such file"),
        ("[sever]\n", 1, "unknown section"),
        ("[model a b]\n", 1, "[model NAME]"),
        ("[model m]\ndefense = none\n", 1, "needs a classifier"),
        (MODEL, 1, "needs a defense"),
        (MODEL + "defence = pr\n", 5, "unknown key 'defence'"),
        (MODEL + "just words\n", 5, "expected 'key = value'"),
        (MODEL + "defense = magic\n", 5, "unknown defense 'magic'"),
        (MODEL + "defense = pr\ndefense = none\n", 6, "already set on line 5"),
        (MODEL + "defense = pr\nallow = none, magic\n", 6, "unknown defense 'magic'"),
        (MODEL + "defense = pr\nprecision = int4\n", 6, "auto, fp32, bf16"),
        (MODEL + "defense = pr\n[model cifar10]\n", 6, "already appears on line 1"),
        (MODEL + "defense = pr\n[server]\nworkers = 0\n", 7, "from 1 to 256"),
        (MODEL + "defense = pr\n[server]\nport = 80\n", 7, "unknown key 'port'"),
        (MODEL + "defense = pr\n[server]\nlisten = 8080\n", 7, "HOST:PORT"),
        (MODEL + "defense = pr\n[defense unused]\n", 6, "needs a method"),
        (MODEL + "defense = pr\n[defense typo/pr]\n", 6, "no [model typo]"),
        (MODEL + "defense = pr\n[defense pr]\nmethod = none\n", 7, "cannot have another method"),
        (MODEL + "defense = pr\n[defense pr]\nepsilon = 3\n", 7, "unknown key 'epsilon'"),
        (MODEL + "defense = pr\n[defense pr]\nstrategy = l2\n", 7, "needs a strength"),
        (MODEL + "defense = pr\n[defense pr]\nstrength = 3\n", 7, "no effect"),
        (MODEL + "defense = pr\n[defense pr]\nstrategy = linear\nstrength = 0,5\n", 8, "2 items"),
        (
            MODEL + "defense = pr\n[defense pr]\nstrategy = linear\nstrength = nan\n",
            8,
            "from 0 to 3",
        ),
        (MODEL + "defense = pr\n[defense pr]\nstride = 4\n", 3, "gaps"),
        (MODEL + "defense = pr\n[defense hpd]\nepsilon = 0.06\n", 7, "whole number"),
        (MODEL + "defense = pr\n[defense hpd]\ntile = 24\n", 7, "power of two"),
        (MODEL + "defense = pr\n[defense ehpd]\ncurves = 9\n", 7, "from 1 to 8"),
        (f"[model m]\nclassifier = {CIFAR}\ndefense = hpd\n", 1, "needs 'pixelcnn'"),
        (
            "[model m]\nclassifier = nobody/nothing\ndefense = none\n",
            2,
            "purify pull nobody/nothing",
        ),
    ],
    ids=lambda value: value.splitlines()[-1] if isinstance(value, str) else None,
)
def test_mistakes_are_named_by_file_and_line(tmp_path, text, line, cause):
    config = tmp_path / "bad.conf"
    config.write_text(text)
    message = check_refusal(config)
    assert f"{config}:{line}: " in message
    assert cause in message


CLEAN = MODEL + "defense = mild\n[defense mild]\nmethod = hpd\nepsilon = 3\n"
SPELLINGS = {
    "windows": b"\xef\xbb\xbf" + CLEAN.replace("\n", "\r\n").encode(),
    "pasted": CLEAN.replace(" ", "\xa0").encode(),
    "old mac": CLEAN.replace("\n", "\r").encode(),
    "indented": CLEAN.replace("\n", " \t\n    ").encode(),
    "comments": b"; caf\xe9\n" + CLEAN.replace("\n", " # why\n").encode() + b"#" * 9999,
    "loose": CLEAN.replace("epsilon = 3\n", 'Epsilon:"3"').replace("[model ", "[ Model  ").encode(),
    "long line": CLEAN.replace("cifar10/image", "./" * 200 + "cifar10/image").encode(),
    "for one model": (CLEAN + "[defense cifar10/mild]\nmethod = hpd\nepsilon = 3\n")
    .replace("3", "9", 1)
    .encode(),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_other_spellings_mean_the_same(tmp_path, name):
    image = pictures.save(tmp_path / "in.png", pictures.noise(32, 32))
    answers = []
    for text in (CLEAN.encode(), SPELLINGS[name]):
        (tmp_path / "a.conf").write_bytes(text)
        answers.append(stable_part(classify(tmp_path / "a.conf", image)[0]))
    assert answers[0] == answers[1]
    assert answers[0]["defense"]["change"]["linf"] == 3


def test_a_section_that_no_model_uses_is_named(tmp_path):
    config = write_config(tmp_path, CIFAR, section="[defense ehdp]\nmethod = ehpd\n")
    assert b"no model uses [defense ehdp]" in run(PURIFYD, "--check", "--config", config).stderr


def test_utf16_is_named(tmp_path):
    (tmp_path / "a.conf").write_text(CLEAN, "utf-16")
    assert "UTF-16" in check_refusal(tmp_path / "a.conf")


DAMAGE = {
    "checksum": lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:],
    "truncated": lambda data: data[: len(data) // 2],
    "only 0 bytes": lambda data: b"",
    "not a safetensors file": lambda data: b"version https://git-lfs.github.com/spec/v1\n",
    "format version 7": lambda data: re.sub(rb'(?<="format_version":")\d', b"7", data),
}


@pytest.mark.parametrize("cause", DAMAGE)
@pytest.mark.parametrize(
    ("defense", "key", "source"), [("pr", "codebooks", CODEBOOK), ("hpd", "pixelcnn", PIXELCNN)]
)
def test_damaged_weights_are_refused(tmp_path, defense, key, source, cause):
    damaged = tmp_path / "weights.safetensors"
    damaged.write_bytes(DAMAGE[cause](source.read_bytes()))
    message = check_refusal(write_config(tmp_path, CIFAR, defense=defense, **{key: damaged}))
    assert cause in message.split(f"{damaged}: ")[1]


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("pixelcnn", CODEBOOK, "where a pixelcnn file is needed"),
        ("pixelcnn", "missing", "No such file"),
        (
            "pixelcnn",
            WEIGHTS / "cifar10" / "classifier" / "model.safetensors",
            "not a purifyd file",
        ),
        (
            "pixelcnn",
            WEIGHTS / "imagenet" / "likelihood.pixelcnn.safetensors",
            "another classifier",
        ),
        ("codebooks", WEIGHTS / "imagenet" / "image.codebook.safetensors", "another classifier"),
        ("codebooks", f"{CODEBOOK}, {CODEBOOK}", "second codebook"),
    ],
)
def test_the_wrong_weights_are_refused(tmp_path, key, value, cause):
    defense = "pr" if key == "codebooks" else "hpd"
    assert cause in check_refusal(write_config(tmp_path, CIFAR, defense=defense, **{key: value}))


def test_a_feature_codebook_belongs_to_one_set_of_weights(tmp_path, scenes):
    weights, codebook = oracle_resnet.random_weights(), tmp_path / "stem.codebook.safetensors"
    own = oracle_resnet.save_timm(tmp_path / "own", weights)
    purify(
        "fit",
        "--classifier",
        own,
        "--data",
        scenes,
        "--layer=stem",
        "--codewords=9",
        "--out",
        codebook,
    )
    assert tensors.load(codebook)[1]["public"] == "false"

    renamed = oracle_resnet.save_transformers(tmp_path / "renamed", weights)
    accepted = run(
        PURIFYD,
        "--check",
        "--config",
        write_config(tmp_path, renamed, defense="pr", codebooks=codebook),
    )
    assert b"public" not in accepted.stderr
    other = oracle_resnet.save_timm(tmp_path / "other", oracle_resnet.random_weights(seed=1))
    message = check_refusal(write_config(tmp_path, other, defense="pr", codebooks=codebook))
    assert f"{codebook}: it was made for another classifier" in message
