"""`purify eval` and `purify attack`, as a user runs them."""

import json
import re
import shutil
import signal
import subprocess
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest

from tests.reference import oracle_resnet
from tests.support import pictures
from tests.support.paths import PURIFY, ROOT, WEIGHTS
from tests.support.programs import classify, purify, refusal, wait_for, write_config

CONFIG = ROOT / "conf" / "cifar10.conf"
CIFAR = WEIGHTS / "cifar10" / "classifier"
COUNT = 12
QUICK = ["--steps", 4, "--restarts", 3, "--queries", 20]
EVERY_ATTACK = "clean,fgsm,bim,pgd,ddn,cw,transfer,transfer-fgsm,square,bpda,adaptive"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Made-up images, in the classes that the undefended classifier gives them."""
    root = tmp_path_factory.mktemp("classes")
    files = [pictures.save(root / f"{i}.png", pictures.scene(32, 32, i)) for i in range(COUNT)]
    for file, answer in zip(files, classify(CONFIG, "--defense", "none", *files), strict=True):
        (root / answer["prediction"]["label"]).mkdir(exist_ok=True)
        file.rename(root / answer["prediction"]["label"] / file.name)
    return root


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PURIFYD_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def evaluate(data, *options, config=CONFIG, **more):
    done = purify("eval", "--config", config, "--data", data, *options, "--json", "-", **more)
    return json.loads(done.stdout)


def rows(report):
    return {(r["defense"], r["attack"], r["epsilon"]): r for r in report["results"]}


def is_right(report, row):
    return np.equal(row["predictions"], [sample["label"] for sample in report["samples"]])


@pytest.fixture(scope="module")
def everything(folder, tmp_path_factory):
    page = tmp_path_factory.mktemp("page") / "report.html"
    options = ["--defenses", "none,pr,median", "--attacks", EVERY_ATTACK, "--epsilon", "4,1"]
    env = {"PURIFYD_CACHE": str(page.parent)}
    return evaluate(folder, *options, "--source", CIFAR, *QUICK, "--html", page, env=env), page


def test_figures_follow_from_the_answers(everything):
    report, _ = everything
    assert len(report["results"]) == 3 * (2 + 9 * 2)
    for row in report["results"]:
        right, clean = (
            is_right(report, r) for r in (row, rows(report)[row["defense"], "clean", 0])
        )
        assert (row["images"], row["accuracy"]) == (COUNT, pytest.approx(right.mean()))
        assert row["largest_change"] <= row["epsilon"]
        # Wilson's ends are where the observed share is 1.96 deviations away.
        for end in (row["accuracy_low"], row["accuracy_high"]):
            gap = 1.959964 * np.sqrt(end * (1 - end) / COUNT)
            assert abs(row["accuracy"] - end) == pytest.approx(gap, abs=2e-3)
        assert row["accuracy_low"] < row["accuracy_high"]
        if row["attack"] != "clean":
            assert row["success_rate"] == pytest.approx(np.mean(~right[clean]), abs=1e-6)
    for worst in report["worst_case"]:
        own = [r for r in report["results"] if r["defense"] == worst["defense"]]
        within = [is_right(report, r) for r in own if r["epsilon"] <= worst["epsilon"]]
        every = [is_right(report, r) for r in own]
        assert np.all(every, 0).sum() <= worst["correct"] <= np.all(within, 0).sum()


def test_attacks_work_at_their_defaults(folder):
    attacks = "clean,bim,pgd,ddn,cw,square,bpda,adaptive"
    report = evaluate(folder, "--defenses", "none", "--attacks", attacks, "--limit", 4)
    assert [row["accuracy"] for row in report["results"]] == [1] + [0] * 7
    assert rows(report)["none", "pgd", 8]["steps"] == 10
    assert 0 < rows(report)["none", "bpda", 8]["steps_to_break"] < 20
    assert report["warnings"] == []


def test_the_adaptive_attack_breaks_every_defense(folder):
    defenses = "pr,hpd,rhpd,epd,squeeze,jpeg,deflection"
    report = evaluate(
        folder, "--defenses", defenses, "--attacks", "adaptive", "--epsilon", 16, "--limit", 2
    )
    assert [row["accuracy"] for row in report["results"]] == [0] * 7


def test_the_page_is_whole_and_fetches_nothing(everything):
    text, tags = everything[1].read_text(), []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(text)
    assert not [
        tag for tag, attributes in tags if tag in ("script", "link") or "href" in attributes
    ]
    images = [attributes["src"] for tag, attributes in tags if tag == "img"]
    assert len(images) == 4 * 20
    assert all(source.startswith("data:image/png;base64,") for source in images)
    plots = re.findall(r"<svg viewBox='0 0 420.*?</svg>", text)
    assert len(plots) == (1 + 9) + 10 + 1
    for plot in plots:
        assert not re.search("nan|inf", plot)
        assert len(ElementTree.fromstring(plot).findall("path[@class='line']")) >= 3


def test_names_stay_text_in_the_page(folder, tmp_path):
    (tmp_path / "data" / "cat").mkdir(parents=True)
    shutil.copy(next(folder.rglob("*.png")), tmp_path / "data" / "cat" / "<script>'a.png")
    (tmp_path / "data" / "cat" / "<script>bad.png").write_bytes(b"")
    evaluate(tmp_path / "data", "--attacks", "fgsm", "--html", tmp_path / "<script>.html")
    text = (tmp_path / "<script>.html").read_text()
    assert "<script" not in text
    assert text.count("&lt;script&gt;") == 3


@pytest.mark.parametrize(
    ("defense", "attack"),
    [
        ("none", "ddn"),
        ("pr", "pgd"),
        ("ehpd", "bpda"),
        ("hpd", "adaptive"),
        ("deflection", "square"),
    ],
)
def test_the_daemon_gives_the_answers_that_eval_counted(daemon, folder, tmp_path, defense, attack):
    options = ["--epsilon", 3, "--limit", 4, "--seed", 5, *QUICK]
    report = evaluate(
        folder, "--defenses", f"jpeg,{defense}", "--attacks", f"fgsm,{attack}", *options
    )
    options += ["--defense", defense, "--attack", attack, "--out", tmp_path / "out"]
    lines = purify("attack", "--config", CONFIG, "--data", folder, *options).stdout.splitlines()
    row, files = report["results"][-1], [sample["file"] for sample in report["samples"]]
    assert sorted(p for p in (tmp_path / "out").rglob("*") if p.is_file()) == sorted(
        tmp_path / "out" / f for f in files
    )
    for file, counted, line in zip(files, row["predictions"], map(json.loads, lines), strict=True):
        png = (tmp_path / "out" / file).read_bytes()
        answer = daemon.post(png, f"/v1/classify?defense={defense}").json
        assert answer["prediction"]["index"] == counted == line["prediction"]
        change = pictures.decode(png).astype(int) - pictures.decode((folder / file).read_bytes())
        assert np.abs(change).max() == line["largest_change"] <= row["epsilon"]
        assert np.linalg.norm(change) / 255 == pytest.approx(line["distortion"], abs=1e-4)


def test_only_the_seed_changes_the_results(folder):
    def results(*options, threads="2"):
        trial = [
            "--defenses",
            "pr,rhpd",
            "--attacks",
            "pgd,square",
            "--limit",
            3,
            "--steps",
            2,
            "--queries",
            3,
        ]
        return evaluate(folder, *trial, *options, env={"OMP_NUM_THREADS": threads})["results"]

    assert results() == results(threads="1") != results("--seed", 1)


def test_a_killed_run_resumes(folder, cache):
    options = ["--defenses", "none", "--attacks", "pgd", "--steps", "60"]
    expected = evaluate(folder, *options)["results"]
    assert not list(cache.rglob("*.jsonl"))
    command = [PURIFY, "eval", "--config", CONFIG, "--data", folder, *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        wait_for(lambda: any(b"}" in file.read_bytes() for file in cache.rglob("*.jsonl")))
        process.send_signal(signal.SIGKILL)
    (journal,) = cache.rglob("*.jsonl")
    kept = journal.read_text() + '\n{"image":"cut short'
    journal.write_text(kept)
    assert b"resuming" not in purify(*command[1:], "--limit", 1).stderr
    resumed = purify(*command[1:], "--json", "-")
    assert b"resuming" in resumed.stderr
    assert json.loads(resumed.stdout)["results"] == expected
    assert not journal.exists()
    # What it recalls, it does not do again.
    journal.write_text(re.sub(r'"outcomes":\[\d+', '"outcomes":[99', kept))
    assert evaluate(folder, *options)["results"][0]["clean_accuracy"] < 1


def test_masked_gradients_are_pointed_out(folder, tmp_path):
    """One step of one level cannot move this classifier, and a large blind change does."""
    weights = oracle_resnet.random_weights(stem=3, classes=100)
    model = oracle_resnet.save_timm(tmp_path / "model", weights, (32, 32))
    config, data = write_config(tmp_path, model), shutil.copytree(folder, tmp_path / "data")
    labels = (f"{a['file']},{a['prediction']['index']}\n" for a in classify(config, data))
    (data / "labels.csv").write_text("".join(labels))
    for attacks, sign in (("fgsm,bim", "one step beats many"), ("square,bpda", "a blind attack")):
        options = ["--attacks", attacks, "--epsilon", 128, "--steps", 1, "--queries", 100]
        (warning,) = evaluate(data, *options, config=config)["warnings"]
        assert warning["code"] == "masked_gradients"
        assert sign in warning["message"]


def test_other_warnings(folder, tmp_path):
    def messages(data, *options):
        return {w["code"]: w["message"] for w in evaluate(data, *options)["warnings"]}

    assert list(messages(folder, "--attacks", "fgsm")) == ["no_adaptive_attack"]
    names = json.loads((CIFAR / "config.json").read_text())["label_names"]
    for old in folder.iterdir():
        shutil.copytree(old, tmp_path / "shifted" / names[names.index(old.name) - 1])
    assert list(messages(tmp_path / "shifted", "--attacks", "clean", "--defenses", "none")) == [
        "labels_suspect"
    ]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--attacks", "pdg"], "unknown attack 'pdg'; there are clean, fgsm"),
        (["--defenses", "blur"], "unknown defense 'blur'"),
        (["--defenses", ","], "no defense is named"),
        (["--attacks", "transfer"], "needs --source"),
        (["--source", CIFAR], "only for the transfer attacks"),
        (["--epsilon", "0.03"], "whole levels from 0 to 255"),
        (["--html", "/"], "--html must name a regular file"),
    ],
)
def test_refusals(folder, options, cause):
    assert cause in refusal(PURIFY, "eval", "--config", CONFIG, "--data", folder, *options)


def test_attack_never_replaces_other_images(folder, tmp_path):
    def attack(out, data=folder, **options):
        arguments = ["--config", CONFIG, "--data", data, "--attack", "fgsm", "--out", out]
        return purify("attack", *arguments, **options).stderr.decode()

    (tmp_path / "link").symlink_to(folder)
    for out in (folder, folder / "new" / "deeper", tmp_path / "link"):
        assert "must be outside --data" in attack(out, status=1)
    assert "not from an earlier attack" in attack(
        shutil.copytree(folder, tmp_path / "copy"), status=1
    )
    attack(tmp_path / "out")
    assert "from an earlier attack" in attack(tmp_path / "out")


def test_attack_keeps_labels_and_clashing_names_apart(tmp_path):
    data, names = tmp_path / "data", ["a.jpg", "a.png", "a.webp", "=1+1.jpg", 'b, "c".jpg']
    data.mkdir()
    for i, name in enumerate(names):
        pictures.save(data / name, pictures.scene(50, 40, i), "PNG")
    quoted = (name.replace('"', '""') for name in names)
    (data / "labels.csv").write_text("".join(f'"{name}",{i}\n' for i, name in enumerate(quoted)))
    config = write_config(tmp_path, CIFAR)
    purify(
        "attack", "--config", config, "--data", data, "--attack", "fgsm", "--out", tmp_path / "out"
    )
    assert '"=' not in (tmp_path / "out" / "labels.csv").read_text()
    report = evaluate(tmp_path / "out", "--attacks", "clean", config=config)
    expected = ["a.jpg.png", "a.png", "a.webp.png", "=1+1.png", 'b, "c".png']
    assert {s["file"]: s["label"] for s in report["samples"]} == {
        n: i for i, n in enumerate(expected)
    }
