"""ONNX classifiers: their preprocessing, their labels, and what works with them."""

import json
import subprocess

import numpy as np
import pytest
from PIL import Image

from tests.support import onnx_models, pictures
from tests.support.paths import PURIFY, WEIGHTS
from tests.support.programs import Daemon, classify, purify, refusal, run, stable_part, write_config

SCENE = Image.fromarray(pictures.scene(60, 45))
PLAIN = {"mean": 0, "std": 1}
MEAN, STD = np.array([0.4, 0.5, 0.6]), np.array([0.2, 0.3, 0.4])
SQUASHED = np.asarray(SCENE.resize((32, 32), Image.BILINEAR)) / 255
CROPPED = np.asarray(SCENE.resize((48, 36), Image.BICUBIC))[2:34, 8:40] / 255
GREY = np.asarray(SCENE.resize((32, 32), Image.BILINEAR).convert("L"))[..., None] / 255
NAMES = ["0 km", "it's", "a, b", "é", *"efghij"]


def planes(pixels):
    return pixels.transpose(2, 0, 1)


def answer(tmp_path, **settings):
    config = write_config(tmp_path, "model.onnx", **settings)
    return classify(config, "--top=10", pictures.save(tmp_path / "a.png", SCENE))[0]


def by_index(result, key):
    return [item[key] for item in sorted(result["top"], key=lambda item: item["index"])]


def softmax(logits):
    return np.exp(logits - logits.max()) / np.exp(logits - logits.max()).sum()


TIMM = {"input_size": [3, 32, 32], "interpolation": "bicubic", "crop_pct": 0.875}
TIMM |= {"mean": list(MEAN), "std": list(STD)}
NORMALISING = {"image_mean": list(MEAN), "image_std": list(STD)}
CLIP = {"image_processor_type": "CLIPImageProcessor", "size": {"shortest_edge": 36}}
CLIP |= {"crop_size": {"height": 32, "width": 32}} | NORMALISING
CASES = {  # the model's options, its config, files beside it, and the input that it must get
    "config": (
        {"shape": ("n", 3, "h", "w")},
        {"input_size": 32, "resize": 36, "interpolation": "bicubic"}
        | {"mean": "[0.4, 0.5, 0.6]", "std": "0.2 0.3 0.4"},
        {},
        planes((CROPPED - MEAN) / STD),
    ),
    "keras": ({"shape": ("n", 32, 32, 3), "ending": "Softmax"}, PLAIN, {}, SQUASHED),
    "caffe": (
        {},
        {"channels": "bgr", "white": 255, "mean": "104, 117, 123", "std": 60},
        {},
        planes((SQUASHED[..., ::-1] * 255 - [104, 117, 123]) / 60),
    ),
    "bytes": ({"shape": (32, 32, 3), "dtype": "u1"}, {}, {}, SQUASHED * 255),
    "grey": ({"shape": (1, 1, 32, 32)}, PLAIN, {}, GREY),
    "two outputs": (
        {"outputs": ["row", "scores"]},
        PLAIN | {"output": "scores"},
        {},
        planes(SQUASHED),
    ),
    "metadata": ({"metadata": {"mean": "0.5", "std": "0.25"}}, {}, {}, planes(SQUASHED * 4 - 2)),
    "timm": ({}, {}, {"config.json": {"pretrained_cfg": TIMM}}, planes((CROPPED - MEAN) / STD)),
    "clip": ({}, {}, {"preprocessor_config.json": CLIP}, planes((CROPPED - MEAN) / STD)),
    "vit": (
        {},
        {"std": 1},
        {
            "config.json": {"model_type": "vit"},
            "preprocessor_config.json": {"size": 32} | NORMALISING,
        },
        planes(SQUASHED - MEAN),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_model_gets_the_input_that_it_asks_for(tmp_path, name):
    options, settings, files, given = CASES[name]
    weights = onnx_models.save_linear(tmp_path / "model.onnx", **options)
    for file, content in files.items():
        (tmp_path / file).write_text(json.dumps(content))
    expected = softmax(given.reshape(-1) @ weights)
    assert by_index(answer(tmp_path, **settings), "probability") == pytest.approx(
        expected, abs=1e-5
    )


LABEL_FILES = {
    "lines": "\ufeff" + "\r\n".join(NAMES) + "\r\n\r\n",
    "numbered": "".join(f"{i}: {name}\n" for i, name in reversed(list(enumerate(NAMES)))),
    "csv": "index,name\n" + "".join(f'{i},"{name}"\n' for i, name in enumerate(NAMES)),
    "spreadsheet": "Classes;;\nName;Note;ID\n;;\n"
    + "".join(f"{n};x;{i}.0;\n" for i, n in enumerate(NAMES)),
    "list": json.dumps(NAMES),
    "torchserve": json.dumps({str(i): ["n01", name] for i, name in enumerate(NAMES)}, indent=1),
    "class_to_idx": repr({name: NAMES.index(name) for name in sorted(NAMES)}),
    "label2id": json.dumps({name: NAMES.index(name) for name in sorted(NAMES)}),
    "escapes": "['" + "', '".join(name.replace("'", "\\'") for name in NAMES) + "']",
    "python": repr(dict(enumerate(NAMES))),
}


@pytest.mark.parametrize("form", [*LABEL_FILES, "metadata"])
def test_labels(tmp_path, form):
    inside = {"names": LABEL_FILES["python"]} if form == "metadata" else {}
    onnx_models.save_linear(tmp_path / "model.onnx", metadata=inside)
    (tmp_path / "labels").write_text(LABEL_FILES.get(form, ""))
    settings = PLAIN | ({} if inside else {"labels": "labels"})
    assert by_index(answer(tmp_path, **settings), "label") == NAMES


STEM = "shipped:cifar10/stem.codebook.safetensors"


@pytest.mark.parametrize(
    ("options", "settings", "cause"),
    [
        ({}, {}, "set mean and std"),
        ({}, {"mean": "123, 116, 103", "std": 58}, "white = 255"),
        ({}, {"mean": "0,5", "std": 1}, "test.conf:5: mean must be one number or three"),
        ({"shape": (1, 3, "h", "w")}, PLAIN, "set input_size"),
        ({"dtype": "u1"}, {"mean": 0.5, "std": 0.5}, "uint8"),
        ({}, PLAIN | {"input_size": 48}, "its input is 32x32"),
        ({}, PLAIN | {"resize": 20}, "at least the input's size"),
        ({"shape": (4, 3, 32, 32)}, PLAIN, "4 images at once"),
        ({"shape": (1, 3, 32, 3)}, PLAIN, "set layout"),
        ({"dtype": "f8"}, PLAIN, "neither float32 nor uint8"),
        ({"outputs": ["logits", "scores"]}, PLAIN, "one of 'logits', 'scores'"),
        ({"ending": "Log"}, PLAIN, "not all finite"),
        ({"metadata": {"labels": "a\nb"}}, PLAIN, "2 labels"),
        ({}, PLAIN | {"defense": "deflection"}, "deflection needs"),
        ({}, PLAIN | {"defense": "pr", "codebooks": STEM}, "layer stem, needs"),
    ],
)
def test_what_cannot_work_says_why(tmp_path, options, settings, cause):
    onnx_models.save_linear(tmp_path / "model.onnx", **options)
    config = write_config(tmp_path, "model.onnx", **settings)
    assert cause in refusal(PURIFY, "classify", "--config", config, "a.png")


@pytest.fixture
def defended(tmp_path):
    options = {"save_as_external_data": True, "location": "model.onnx.data"}
    onnx_models.save_linear(tmp_path / "model.onnx", **options)
    weights = {
        "codebooks": "image.codebook",
        "guided": "guided.pixelcnn",
        "pixelcnn": "likelihood.pixelcnn",
        "calibration": "clean.calibration",
    }
    settings = {key: WEIGHTS / "cifar10" / f"{name}.safetensors" for key, name in weights.items()}
    return write_config(tmp_path, "model.onnx", allow="pr, ehpd, jpeg", **PLAIN, **settings)


def test_defenses_purify_as_for_a_resnet_and_the_files_may_be_overwritten(defended, tmp_path):
    image = pictures.encode(pictures.scene(32, 32))
    with Daemon(defended) as daemon:
        before = daemon.post(image, "/v1/classify?defense=ehpd").json
        assert sum(vote["count"] for vote in before["defense"]["votes"]) == 8
        assert set(before["diagnostics"]) == {"bits_per_dim", "p_value", "suspicious"}
        for defense in ("pr", "jpeg"):
            changed = daemon.post(image, f"/v1/classify?defense={defense}").json["defense"]
            assert changed["change"]["linf"] > 0
        for name in ("model.onnx", "model.onnx.data"):
            (tmp_path / name).write_bytes(b"")
        assert not daemon.reload()
        after = daemon.post(image, "/v1/classify?defense=ehpd").json
        assert stable_part(after) == stable_part(before)


def test_onnx_runtime_stores_no_telemetry(defended, tmp_path):
    """Telemetry begins with a device identifier and an event queue in the home directory."""
    without_network = ["unshare", "--map-root-user", "--net"]
    if subprocess.run([*without_network, "true"]).returncode != 0:
        pytest.skip("cannot create a network namespace")
    home = tmp_path / "home"
    home.mkdir()
    # ONNX Runtime turns telemetry off by itself when a variable such as CI is set.
    environment = ["env", "--ignore-environment", f"HOME={home}"]
    image = pictures.save(tmp_path / "a.png", SCENE)
    run(*without_network, *environment, PURIFY, "classify", "--config", defended, image)
    assert list(home.rglob("*")) == []


def test_attacks_and_learning_without_gradients(defended, tmp_path, scenes):
    data = tmp_path / "data"
    for result in classify(defended, scenes):
        folder = data / str(result["prediction"]["index"])
        folder.mkdir(parents=True, exist_ok=True)
        (folder / result["file"].split("/")[-1]).symlink_to(result["file"])
    study = ["eval", "--config", defended, "--data", data, "--queries=100", "--json=-"]
    more = ["--source=shipped:cifar10/classifier", "--html", tmp_path / "report.html"]
    results = json.loads(purify(*study, *more).stdout)["results"]
    accuracy = {row["attack"]: row["accuracy"] for row in results}
    assert list(accuracy) == ["clean", "transfer", "square"]
    assert accuracy["square"] < accuracy["clean"] == 1
    assert "pgd needs" in refusal(PURIFY, *study, "--attacks=pgd")

    learning = ["--classifier", defended, "--data", scenes, "--out", tmp_path / "out"]
    purify("fit", *learning, "--codewords=16")
    for command in (["fit", "--layer=stem"], ["train", "--objective=guided"], ["prepare"]):
        assert "gradients" in refusal(PURIFY, *command, *learning)
