"""Runs the manual's commands, page by page, on the embedded classifier and with little effort."""

import re
import shutil

import pytest

from tests.support import onnx_models, pictures
from tests.support.paths import BUILD, ROOT, WEIGHTS
from tests.support.programs import Daemon, run

PAGES = ["README.md", *(f"docs/{path.name}" for path in sorted((ROOT / "docs").glob("*.md")))]
# These install, build, need root or another host, or are benchmarks.
NOT_RUN = (
    r"sudo|deploy/|tests/|ninja|export |pip |python|podman|kubectl|example\.org|tools/|\[--config"
)
NOT_RUN += r"|purify pull|papers\.conf|data/photos|SOME_|data/cifar10|attacked --attacks"
PRELUDE = f"""
purify() {{
    case $1 in
    eval) set -- "$@" --limit 2 --steps 1 --restarts 1 --queries 2 ;;
    attack) set -- "$@" --limit 50 --steps 1 --restarts 1 ;;
    prepare) set -- "$@" --minutes 0.01 ;;
    fit) set -- "$@" --codewords 16 --samples 256 ;;
    train) set -- "$@" --steps 1 ;;
    sweep) set -- "$@" --limit 2 --codewords 4 --patches 1 --depths image=3,stem=4 ;;
    esac
    {BUILD}/purify "$@"
}}
purifyd() {{ {BUILD}/purifyd "$@" --check; }}
curl() {{ command curl --silent --show-error --fail-with-body --noproxy '*' "$@"; }}
"""


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", (ROOT / page).read_text())


def commands(page):
    lines = re.split(r"(?<![\\|])\n", "".join(blocks(page, "sh")))
    return [line for line in lines if line and not re.search(NOT_RUN, line)]


def furnish(folder, page):
    """The files that the manual speaks of."""
    for i in range(50):
        (folder / "photos" / "cat").mkdir(parents=True, exist_ok=True)
        pictures.save(folder / "photos" / "cat" / f"{i}.png", pictures.scene(32, 32, i))
    for name in ("labelled-photos", "more-photos"):
        (folder / name).symlink_to("photos")
    pictures.save(folder / "photo.jpg", pictures.scene(50, 40), "JPEG")
    pictures.save(folder / "other.png", pictures.scene(40, 50))
    (folder / "conf").mkdir()
    for name in ("conf/demo.conf", "mine.conf"):
        shutil.copy(ROOT / "conf" / "cifar10.conf", folder / name)
    if page == "docs/classifiers.md":
        onnx_models.save_linear(folder / "model.onnx")
        names = re.search(
            r'"label_names": (\[.*?\])',
            (WEIGHTS / "cifar10/classifier/config.json").read_text(),
            re.S,
        )
        (folder / "labels.txt").write_text(names[1])
        config = blocks(page, "ini")[0].replace("imagenet", "cifar10").replace("colour.", "image.")
        (folder / "mine.conf").write_text(config)


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)])
def test_the_commands_work(page, tmp_path):
    furnish(tmp_path, page)
    with Daemon(ROOT / "conf" / "cifar10.conf") as daemon:
        script = "\n".join(commands(page))
        for theirs, ours in {
            "localhost:8080": f"127.0.0.1:{daemon.port}",
            "microsoft/resnet-50": "shipped:cifar10/classifier",
            "/imagenet": "/cifar10",
            "build/purify": "purify",
        }.items():
            script = script.replace(theirs, ours)
        run("bash", "-exc", PRELUDE + script, cwd=tmp_path)


@pytest.mark.parametrize("page", PAGES)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|\]\(x\)", "", (ROOT / page).read_text())
    for target, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", prose):
        path = ((ROOT / page).parent / target) if target else ROOT / page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], anchor
