"""Formats beyond JPEG, PNG and WebP: taken, switched off, damaged, or named in a refusal."""

import struct

import numpy as np
import pytest
from PIL import Image

from tests.support import pictures
from tests.support.paths import PURIFYD
from tests.support.programs import Daemon, refusal
from tests.support.serving import IMAGE, server_config

KINDS = ["gif", "bmp", "tiff", "heic", "avif"]
SCENE = pictures.scene(96, 64)


@pytest.fixture(scope="module")
def files():
    return {kind: pictures.encode_as(SCENE, kind) for kind in KINDS}


@pytest.mark.parametrize("kind", KINDS)
def test_it_is_taken_whole_and_refused_when_cut(daemon, files, kind):
    assert daemon.post(files[kind]).json["image"] == {"format": kind, "width": 96, "height": 64}
    for kept in (24, 60, len(files[kind]) // 2, len(files[kind]) - 20):
        answer = daemon.post(files[kind][:kept]).json
        assert answer.get("code") == "image_truncated", (kept, answer)


@pytest.mark.parametrize("kind", KINDS)
def test_damage_gets_an_answer_or_a_refusal(daemon, files, kind):
    random = np.random.default_rng(0)
    for _ in range(25):
        data = np.frombuffer(files[kind], "u1").copy()
        data[random.integers(12, 400, 2)] = random.integers(0, 256, 2)
        assert daemon.post(data.tobytes()).status in (200, 400, 413, 415)


def test_the_pixel_limit_holds_for_each(tmp_path, files):
    with Daemon(server_config(tmp_path, more="max_pixels = 6000")) as daemon:
        assert {daemon.post(file).json["code"] for file in files.values()} == {"image_too_large"}


def tiff_with(**tags):
    numbers = {"width": 256, "height": 257, "tile_width": 322, "tile_height": 323}
    entries = {258: 8, 262: 1, 324: 8, 325: 1} | {numbers[k]: v for k, v in tags.items()}
    fields = b"".join(struct.pack("<HHII", tag, 4, 1, entries[tag]) for tag in sorted(entries))
    return b"II*\0" + struct.pack("<IH", 8, len(entries)) + fields + bytes(4)


def test_a_header_that_claims_a_huge_size_is_refused(daemon, files):
    side = files["avif"].index(b"ispe") + 8
    for body in (
        files["gif"][:6] + struct.pack("<HH", 60000, 60000) + files["gif"][10:],
        files["bmp"][:18] + struct.pack("<ii", 20000, 20000) + files["bmp"][26:],
        files["avif"][:side] + struct.pack(">II", 50000, 50000) + files["avif"][side + 8 :],
        tiff_with(width=50000, height=50000, tile_width=50000, tile_height=50000),
        tiff_with(width=1, height=1, tile_width=8000, tile_height=8000),
    ):
        assert "too large" in daemon.post(body).json["error"]


@pytest.mark.parametrize("field", [10, 14, 46])
def test_a_bmp_cannot_ask_for_memory_in_its_headers(daemon, files, field):
    greedy = files["bmp"][:field] + struct.pack("<I", 2**32 - 2) + files["bmp"][field + 4 :]
    assert daemon.post(greedy).json["code"] in ("image_truncated", "image_unsupported")


def test_a_bmp_without_its_sizes_is_still_seen_to_be_cut(daemon, files):
    bare = files["bmp"][:2] + bytes(4) + files["bmp"][6:34] + bytes(4) + files["bmp"][38:]
    assert daemon.post(bare).status == 200
    assert daemon.post(bare[:-300]).json["code"] == "image_truncated"


def test_strips_that_share_their_bytes_are_refused(daemon):
    rows, strip = 200, b"\x80" * 50000 + b"\0\7"
    lists = struct.pack(f"<{2 * rows}I", *[8] * rows, *[len(strip)] * rows)
    at = 8 + len(strip)
    tags = [(256, 1, 1), (257, 1, rows), (258, 1, 8), (259, 1, 32773), (262, 1, 1)]
    tags += [(273, rows, at), (278, 1, 1), (279, rows, at + 4 * rows)]
    fields = b"".join(struct.pack("<HHII", tag, 4, count, value) for tag, count, value in tags)
    head = b"II*\0" + struct.pack("<I", at + len(lists))
    body = head + strip + lists + struct.pack("<H", len(tags)) + fields + bytes(4)
    assert "Read error" in daemon.post(body).json["error"]


def test_an_operator_can_switch_formats_off(tmp_path, files):
    with Daemon(server_config(tmp_path, formats="JPG, gif")) as daemon:
        assert daemon.post(files["gif"]).status == 200
        for name, body in [("PNG", IMAGE), *((k.upper(), files[k]) for k in KINDS[1:])]:
            answer = daemon.post(body)
            assert answer.status == 415
            assert (
                f"{name}, which is switched off here (accepted: jpeg, gif)" in answer.json["error"]
            )
    assert "not 'psd'" in refusal(PURIFYD, "--config", server_config(tmp_path, formats="png, psd"))


FOREIGN = {
    **{name: pictures.encode(SCENE, name) for name in ("PPM", "ICO", "PDF", "TGA", "PCX", "DDS")},
    "JPEG 2000": pictures.encode(SCENE, "JPEG2000"),
    "JPEG XL": b"\xff\x0a" + bytes(50),
    "SVG": b'<?xml version="1.0"?>\n<svg xmlns="http://www.w3.org/2000/svg"/>',
    "HTML": b"<!doctype html><html>Not found</html>",
    "video": b"\0\0\0\x18ftypmp42" + bytes(50),
    "DICOM": bytes(128) + b"DICM",
    "unsigned integers": pictures.encode(Image.fromarray(SCENE).convert("F"), "TIFF"),
}


@pytest.mark.parametrize("name", FOREIGN)
def test_another_format_is_named(daemon, name):
    answer = daemon.post(FOREIGN[name])
    assert answer.status == 415
    assert name in answer.json["error"]
