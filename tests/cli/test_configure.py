"""deploy/configure, and the compiler check in meson.build."""

import json
import os
import shlex

from tests.support.paths import ROOT
from tests.support.programs import run

CONFIGURE = ROOT / "deploy" / "configure"


def get_build_option(build, name):
    options = json.loads((build / "meson-info" / "intro-buildoptions.json").read_text())
    return next(option["value"] for option in options if option["name"] == name)


def test_old_compiler_is_rejected_with_the_required_version(tmp_path):
    compiler = os.environ.get("CC") or shlex.quote(str(ROOT / "build-toolchain/bin/cc"))
    compiler += " -U__GNUC__ -D__GNUC__=12"  # meson reads the version from the predefined macros
    output = run(CONFIGURE, tmp_path / "build", env={"CC": compiler}, status=1).stdout.decode()
    assert "requires GCC 16 or later, but the compiler is gcc 12." in output


def test_build_directory_is_reset_only_when_the_toolchain_changes(tmp_path):
    build = tmp_path / "with space"
    run(CONFIGURE, build, "--prefix=/opt/purifyd")
    assert get_build_option(build, "c_std") == "c23"
    stale_object = build / "stale.o"
    stale_object.touch()
    run(CONFIGURE, build)
    assert stale_object.exists()

    (build / "toolchain.txt").write_text("meson 1.0.1\ngcc 12.2.0\n")
    run(CONFIGURE, build)
    assert not stale_object.exists()
    assert get_build_option(build, "prefix") == "/opt/purifyd"
