import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.support import pictures
from tests.support.paths import DATA, PURIFY, ROOT
from tests.support.programs import Daemon, purify

SANITIZER_STATUS = 99
os.environ["ASAN_OPTIONS"] = f"exitcode={SANITIZER_STATUS}"
os.environ["LSAN_OPTIONS"] = f"suppressions={ROOT}/tests/leak.suppressions:print_suppressions=0"
os.environ["UBSAN_OPTIONS"] = f"exitcode={SANITIZER_STATUS}:halt_on_error=1:print_stacktrace=1"


@pytest.fixture(scope="session")
def data():
    if not DATA.is_dir():
        pytest.skip("no real images: set PURIFYD_DATA (see docs/development.md)")
    return DATA


@pytest.fixture(scope="session")
def resnet50():
    """The folder of microsoft/resnet-50, pulled if need be."""
    pull = subprocess.run([PURIFY, "pull", "microsoft/resnet-50"], capture_output=True, text=True)
    if pull.returncode == 1 and re.search(
        r"cannot reach|HTTP (403|404|429|5)|broke off", pull.stderr
    ):
        pytest.skip(f"no microsoft/resnet-50: {pull.stderr.strip()}")
    assert pull.returncode == 0, pull.stderr
    return Path(pull.stdout.strip())


@pytest.fixture(scope="session")
def daemon():
    with Daemon(ROOT / "conf" / "cifar10.conf") as running:
        yield running


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """A folder of images to learn from."""
    folder = tmp_path_factory.mktemp("scenes")
    for seed in range(12):
        pictures.save(folder / f"{seed}.png", pictures.scene(48, 48, seed))
    return folder


@pytest.fixture(scope="session", params=["avx512", "avx2", "baseline", "portable"])
def kernels(request, scenes):
    """The environment that selects each variant."""
    env = {"PURIFYD_KERNELS": request.param}
    if b"PURIFYD_KERNELS" in purify("classify", scenes / "0.png", env=env).stderr:
        pytest.skip(f"this CPU cannot run the {request.param} kernels")
    return env


@pytest.fixture(scope="session")
def avx2(scenes):
    """For tests of the integer precisions."""
    if (
        b"PURIFYD_KERNELS"
        in purify("classify", scenes / "0.png", env={"PURIFYD_KERNELS": "avx2"}).stderr
    ):
        pytest.skip("this CPU has no AVX2")
