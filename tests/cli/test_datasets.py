"""Labelled folders, as people save them."""

import json
import random

import pytest

from tests.reference import oracle_resnet
from tests.support import pictures
from tests.support.paths import WEIGHTS
from tests.support.programs import purify, write_config

CIFAR = WEIGHTS / "cifar10" / "classifier"
NAMES = json.loads((CIFAR / "config.json").read_text())["label_names"]
LABELS = {"0.png": 3, "1.png": 0, "2.jpg": 1, "sub/é b.png": 9, "z.png": 3}


def make_images(folder, files):
    for seed, file in enumerate(files):
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        pictures.save(folder / file, pictures.scene(32, 32, seed))


def read(tmp_path, files=LABELS, text=None, options=(), classifier=CIFAR, status=0):
    """Return the labels by file, the report, and what was said."""
    data = tmp_path / "data"
    make_images(data, files)
    if text is not None:
        (data / "labels.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    arguments = ["--config", write_config(tmp_path, classifier), "--data", f"{data}/", *options]
    env = {"PURIFYD_CACHE": str(tmp_path / "cache")}
    done = purify("eval", *arguments, "--attacks", "clean", "--json", "-", status=status, env=env)
    report = json.loads(done.stdout or '{"samples": []}')
    return {s["file"]: s["label"] for s in report["samples"]}, report, done.stderr.decode()


@pytest.mark.parametrize("seed", range(40))
def test_any_layout_gives_the_same_labels(tmp_path, seed):
    choose = random.Random(seed).choice
    separator, newline = choose(",;\t"), choose(["\n", "\r\n", "\r"])
    label = choose(
        [str, "{}.0".format, "{:e}".format, NAMES.__getitem__, lambda i: NAMES[i].upper()]
    )
    path = choose(
        [
            str,
            str.upper,
            "./{}".format,
            lambda f: "C:\\old\\" + f.replace("/", "\\"),
            lambda f: f.split("/")[-1],
            lambda f: f.rsplit(".")[0],
            lambda f: f.replace("é", "e\u0301"),
        ]
    )
    cell, order = choose(["{}", '"{}"', " {} "]), choose([1, -1])
    rows = [[path(file), label(index)] for file, index in LABELS.items()]
    header = choose([None, ["file", "label"], ["Image", "Class"], ["Datei", "Klasse"]])
    if header == ["file", "label"] and choose([True, False]):  # as pandas saves it
        rows, header = [[str(n), *row] for n, row in enumerate(rows)], ["", *header]
    lines = [
        separator.join(map(cell.format, r[::order])) for r in ([header] if header else []) + rows
    ]
    start = choose(["", "\ufeff"]) + choose(["", "", f"sep={separator}{newline}"])
    end = choose(["", newline, newline + separator + newline * 2])
    labels, report, _ = read(tmp_path, text=start + newline.join(lines) + end)
    assert labels == LABELS
    assert report["skipped"] == {"not_images": 0, "unlabelled": 0, "unreadable": []}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("z.png,10\n", "indices go from 0 to 9"),
        ("z.png,kitten\n", "'kitten' is not one of the classifier's classes"),
        ("z.png,1,2\n", "columns 2 and 3 both hold classes"),
        ("file,answer,predicted_label\nz.png,1,2\n", "columns 2 and 3 both hold classes"),
        ("z.png,cat,1\n0.png,car,0\n1.png,dog,1\n", "'car' is not one"),
        ("train/z.png,1\ntest/0.png,2\n", "start with 'train/' and with 'test/'"),
        ("z.png,1\nz.png,2\n", "z.png has two classes"),
        ('z.png,"cat\n0.png,dog\n', "a quote is never closed"),
        ("z.png,1\n".encode("utf-16"), "CSV UTF-8"),
        ("other.png,7\n", "no row names an image"),
        ("", "no row names an image"),
    ],
)
def test_what_is_unclear_is_named(tmp_path, text, cause):
    assert cause in read(tmp_path, text=text, status=1)[2]


def test_strays_are_counted_and_unreadable_images_named(tmp_path):
    make_images(tmp_path, ["outside.png", "data/bad.png"])
    (tmp_path / "data" / "bad.png").write_bytes((tmp_path / "outside.png").read_bytes()[:200])
    (tmp_path / "data" / "Thumbs.db").write_text("junk")
    (tmp_path / "data" / "link.png").symlink_to("nowhere")
    text = "gone.png,\n0.png,3\nbad.png,2\n1.png,\n../outside.png,4\nz.png,cat\n"
    text += "#2.jpg,1\nother/2.jpg,1\nlink.png,2\n"
    labels, report, said = read(tmp_path, text=text)
    assert labels == {"0.png": 3, "z.png": 3}
    unreadable = ["gone.png", "../outside.png", "other/2.jpg", "bad.png", "link.png"]
    report["skipped"]["unreadable"].sort(key=unreadable.index)
    assert report["skipped"] == {"not_images": 1, "unlabelled": 3, "unreadable": unreadable}
    assert all(name in said for name in unreadable)


def test_the_column_headed_as_the_truth_wins(tmp_path):
    text = "predicted_label,file,ground_truth\n1,z.png,2\n"
    assert read(tmp_path, text=text)[0] == {"z.png": 2}


def test_subfolders_are_classes_by_name_and_not_by_position(tmp_path):
    files = {"Truck/a.png": 9, "cat/deep/b.png": 3, "7/c.png": 7}
    labels, report, _ = read(tmp_path, [*files, "loose.png"])
    assert (labels, report["skipped"]["unlabelled"]) == (files, 1)
    assert "'kitten' is not one" in read(tmp_path, ["kitten/a.png"], status=1)[2]


def test_a_folder_without_labels(tmp_path):
    assert "has no labels" in read(tmp_path, ["a.png"], status=1)[2]


def test_imagenet_synonyms_and_synsets(tmp_path):
    classifier = oracle_resnet.save_timm(
        tmp_path / "model", oracle_resnet.random_weights(classes=1000)
    )
    files = {"n02123045/a.png": 281, "tabby_cat/b.png": 281, "missile/c.png": 657}
    assert read(tmp_path, files, classifier=classifier)[0] == files
    text = "file,label\na.png,tabby, tabby cat\nb.png,file\n"
    assert list(read(tmp_path, files, text, classifier=classifier)[0].values()) == [281, 553]
    assert (
        "several classes"
        in read(tmp_path, files, "a.png,crane", classifier=classifier, status=1)[2]
    )


def test_a_limit_is_spread_over_classes_and_made_up_after_bad_images(tmp_path):
    files = [
        f"{name}/{i}.png"
        for name, count in (("cat", 9), ("dog", 4), ("ship", 1))
        for i in range(count)
    ]
    labels = read(tmp_path, files, options=["--limit", 7])[0]
    assert sorted(labels.values()) == [3, 3, 3, 5, 5, 5, 8]
    (tmp_path / "data" / "ship" / "0.png").write_bytes(b"")
    fewer, report, _ = read(tmp_path, [], options=["--limit", 7])
    assert (len(fewer), report["skipped"]["unreadable"]) == (7, ["ship/0.png"])
