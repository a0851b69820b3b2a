"""The Debian package, in the minimal root that tests/package/run installs it in."""

import json
import os
from pathlib import Path

import pytest

from tests.support import onnx_models, pictures
from tests.support.programs import (
    Daemon,
    assert_relocatable,
    classify,
    run,
    stable_part,
    write_config,
)

ROOT_DIRECTORY = Path(os.environ["PURIFYD_PACKAGE_ROOT"])
# As the container image runs it. LD_BIND_NOW turns a missing symbol into an error at startup.
LAUNCHER = [
    *("unshare", "--mount", "sh", "-c", 'mount --bind /proc "$0/proc" && exec "$@"'),
    *(ROOT_DIRECTORY, "chroot", "--userspec=65534:65534", ROOT_DIRECTORY),
    *("env", "--ignore-environment", "LD_BIND_NOW=1"),
]


def test_root_has_no_compiler():
    assert (ROOT_DIRECTORY / "usr/bin/purifyd").exists()
    assert not list(ROOT_DIRECTORY.glob("usr/bin/*cc"))
    assert not list(ROOT_DIRECTORY.glob("opt/*"))


@pytest.mark.parametrize("name", ["purifyd", "purify"])
def test_program_has_no_absolute_library_path(name):
    assert_relocatable(ROOT_DIRECTORY / "usr/bin" / name, "libonnxruntime")


def test_default_config_serves_patch_replacement():
    image = pictures.encode(pictures.scene(32, 32))
    with Daemon(None, "/usr/bin/purifyd", launcher=LAUNCHER) as daemon:
        response = daemon.post(image).json
    assert (response["model"], response["defense"]["name"]) == ("cifar10", "pr")


@pytest.mark.parametrize("kind", ["resnet", "onnx"])
def test_package_gives_the_results_of_the_checkout_build(kind):
    directory = ROOT_DIRECTORY / "srv" / kind
    directory.mkdir()
    settings = {"defense": "pr", "precision": "auto"}
    settings["codebooks"] = "shipped:cifar10/image.codebook.safetensors"
    if kind == "onnx":
        onnx_models.save_linear(directory / "model.onnx")
        config = write_config(directory, "model.onnx", mean=0, std=1, **settings)
    else:
        config = write_config(directory, "shipped:cifar10/classifier", **settings)
    image = pictures.save(directory / "a.jpg", pictures.scene(60, 45), "JPEG")
    expected = stable_part(classify(config, image)[0])

    config_in_root = f"/srv/{kind}/{config.name}"
    with Daemon(config_in_root, "/usr/bin/purifyd", launcher=LAUNCHER) as daemon:
        assert stable_part(daemon.post(image.read_bytes()).json) == expected
    command = ["/usr/bin/purify", "classify", "--config", config_in_root, f"/srv/{kind}/a.jpg"]
    assert stable_part(json.loads(run(*LAUNCHER, *command).stdout)) == expected
