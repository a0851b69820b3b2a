"""`meson install`, the units and the manual pages."""

import re

import pytest

from tests.support.paths import BUILD, MESON, PURIFYD, ROOT
from tests.support.programs import Daemon, assert_relocatable, purify, refusal, run
from tests.support.serving import IMAGE, server_config


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    root = tmp_path_factory.mktemp("installed")
    run(MESON, "install", "-C", BUILD, "--no-rebuild", "--destdir", root)
    return root


def test_an_installed_copy_serves_from_its_own_files(installed):
    (program,) = installed.glob("**/bin/purifyd")
    with Daemon(None, program) as daemon:
        assert daemon.post(IMAGE).json["model"] == "cifar10"
    assert str(installed) in run(program, "--check").stdout.decode()
    (codebook,) = installed.glob("**/cifar10/image.codebook.safetensors")
    codebook.unlink()
    assert str(codebook) in refusal(program, "--check")


@pytest.mark.parametrize("name", ["purifyd", "purify"])
def test_installed_program_has_no_library_path_outside_its_prefix(installed, name):
    (program,) = installed.glob(f"**/bin/{name}")
    assert_relocatable(program, "libgomp")
    assert str(ROOT) not in run("ldd", program).stdout.decode()


def test_kubernetes_image_tag_is_the_project_version():
    version = run(PURIFYD, "--version").stdout.decode().split()[1]
    manifest = (ROOT / "deploy" / "kubernetes" / "purifyd.yaml").read_text()
    assert re.findall(r"image: (\S+)", manifest) == [f"purifyd:{version}"], "run deploy/set-version"


def test_installing_again_keeps_the_operators_config(installed):
    (config,) = installed.glob("**/etc/purifyd/purifyd.conf")
    config.write_text(config.read_text() + "# mine\n")
    run(MESON, "install", "-C", BUILD, "--no-rebuild", "--destdir", installed)
    assert config.read_text().endswith("# mine\n")


def test_systemd_accepts_the_units_and_finds_the_service_confined(installed, tmp_path):
    for unit in installed.glob("**/systemd/system/*"):
        text = unit.read_text().replace("=/usr", f"={installed}/usr")
        (tmp_path / unit.name).write_text(re.sub("Documentation=.*", "", text))
    units = [tmp_path / "purifyd.service", tmp_path / "purifyd.socket"]
    assert "purifyd" not in run("systemd-analyze", "verify", *units).stderr.decode()
    run("systemd-analyze", "security", "--offline=true", "--threshold=20", units[0])


def test_the_manuals_name_every_command_and_server_key(installed, tmp_path):
    def page(name):
        (path,) = installed.glob(f"**/man/man?/{name}")
        return path.read_text()

    commands = re.findall(r"(?m)^  (\w+) ", purify("--help").stdout.decode())
    assert len(commands) > 8
    assert all(f".B {command}\n" in page("purify.1") for command in commands)
    message = refusal(PURIFYD, "--config", server_config(tmp_path, colour="red"))
    keys = re.findall(r"\w+", message[message.index("listen") :])
    assert len(keys) > 20
    for key in keys:
        assert f"`{key}`" in (ROOT / "docs" / "configuration.md").read_text()
        assert f"{key} = " in (ROOT / "conf" / "purifyd.conf").read_text()
    assert "SIGHUP" in page("purifyd.8")
