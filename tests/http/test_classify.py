"""The routes, through the real daemon."""

import base64
import json
import re
import struct
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from tests.support import pictures
from tests.support.paths import ROOT
from tests.support.programs import CIFAR_MODEL, Daemon, classify, run, stable_part

PHOTO = pictures.encode(pictures.scene(90, 61), "JPEG")
PREPARED = pictures.encode(pictures.scene(32, 32))
DETERMINISTIC = [
    "none",
    "pr",
    "pd",
    "epd",
    "hpd",
    "ehpd",
    "hpd-likelihood",
    "ehpd-likelihood",
    "bit-depth",
    "median",
    "squeeze",
    "jpeg",
    "deflection",
]
FORM = {"Content-Type": "multipart/form-data; boundary=b"}


def form(*parts):
    head = b'--b\r\nContent-Disposition: form-data; name="%d"; filename="x"\r\n\r\n'
    return b"".join(head % i + part + b"\r\n" for i, part in enumerate(parts)) + b"--b--\r\n"


def as_json(text):
    return json.dumps({"image": text.decode(), "id": 7}).encode()


def test_the_answer(daemon):
    answer = daemon.post(PHOTO).json
    assert list(answer) == [
        "model",
        "prediction",
        "top",
        "defense",
        "diagnostics",
        "image",
        "timing_ms",
    ]
    assert answer["model"] == "cifar10"
    assert answer["image"] == {"format": "jpeg", "width": 90, "height": 61}
    assert answer["defense"]["name"] != "none"
    assert answer["defense"]["change"]["linf"] >= answer["defense"]["change"]["rms"] > 0
    assert len(answer["top"]) == 5
    assert answer["top"][0] == answer["prediction"]
    timing = answer["timing_ms"]
    assert timing.pop("total") == pytest.approx(sum(timing.values()), abs=0.01)

    everything = [c["probability"] for c in daemon.post(PHOTO, "/v1/classify?top=50").json["top"]]
    assert everything == sorted(everything, reverse=True)
    assert sum(everything) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(
    ("method", "body", "headers"),
    [
        ("PUT", PHOTO, {}),
        ("POST", PHOTO, {"Content-Type": "application/json"}),
        ("POST", PHOTO, FORM),
        ("POST", [PHOTO[:99], PHOTO[99:]], {}),
        ("POST", form(b"a note", PHOTO), FORM),
        ("POST", form(PHOTO), {"Content-Type": 'Multipart/Form-Data; Boundary="b"; charset=utf-8'}),
        ("POST", as_json(base64.b64encode(PHOTO)), {}),
        ("POST", as_json(base64.urlsafe_b64encode(PHOTO).rstrip(b"=")), {}),
        ("POST", as_json(base64.encodebytes(PHOTO)), {}),
        (
            "POST",
            b"\xef\xbb\xbf " + as_json(b"data:image/png;base64," + base64.b64encode(PHOTO)),
            {},
        ),
    ],
    ids=lambda value: "body" if isinstance(value, bytes) else None,
)
def test_every_upload_form_gives_the_same_answer(daemon, method, body, headers):
    answer = daemon.request(method, "/v1/models/cifar10/classify", body, headers)
    assert stable_part(answer.json) == stable_part(daemon.post(PHOTO).json)


@pytest.mark.parametrize("flags", ["--data-binary @{}", "-F whatever=@{}", "-T {}", "-F x=<{}"])
def test_curl(daemon, tmp_path, flags):
    big = pictures.save(tmp_path / "big.png", pictures.noise(700, 700))  # curl sends Expect for it
    url = f"http://127.0.0.1:{daemon.port}/v1/classify"
    answer = json.loads(run("curl", "-s", "--noproxy", "*", *flags.format(big).split(), url).stdout)
    assert stable_part(answer) == stable_part(daemon.post(big.read_bytes()).json)


@pytest.mark.parametrize("defense", DETERMINISTIC)
def test_the_shell_and_concurrent_clients_get_the_same_answer(daemon, defense):
    (expected,) = classify(ROOT / "conf" / "cifar10.conf", "--defense", defense, "-", input=PHOTO)
    assert expected["defense"]["name"] == defense
    with ThreadPoolExecutor(6) as pool:
        for answer in pool.map(
            lambda _: daemon.post(PHOTO, f"/v1/classify?defense={defense}"), range(6)
        ):
            assert stable_part(answer.json) == stable_part(expected)


@pytest.mark.parametrize("defense", ["none", "hpd", "ehpd"])
def test_purify_returns_the_image_that_was_classified(daemon, defense):
    purified = daemon.post(PREPARED, f"/v1/purify?defense={defense}")
    assert purified.headers["Content-Type"] == "image/png"
    defended = daemon.post(PREPARED, f"/v1/classify?defense={defense}").json
    assert daemon.post(purified.body, "/v1/classify?defense=none").json["top"] == defended["top"]
    change = np.abs(pictures.decode(purified.body).astype(int) - pictures.decode(PREPARED))
    assert change.max() == defended["defense"]["change"]["linf"]


def test_rhpd_draws_from_eight_curves(daemon):
    images = {daemon.post(PREPARED, "/v1/purify?defense=rhpd").body for _ in range(200)}
    assert len(images) == 8  # one is missed about once in 10^10 runs
    assert daemon.post(PREPARED, "/v1/purify?defense=hpd").body in images


def test_a_48_megapixel_phone_photo(daemon):
    photo = Image.fromarray(pictures.scene(400, 300)).resize((8000, 6000))
    answer = daemon.post(pictures.encode(photo, "JPEG", exif=pictures.exif_block(6))).json
    assert answer["image"] == {"format": "jpeg", "width": 6000, "height": 8000}


def test_an_extreme_shape(daemon):
    assert daemon.post(pictures.encode(pictures.noise(1, 60000))).json["image"]["height"] == 60000


def jpeg_claiming(width, height):
    at = PHOTO.index(b"\xff\xc0") + 5
    return PHOTO[:at] + struct.pack(">HH", height, width) + PHOTO[at + 4 :]


def jpeg_with_many_scans():
    data = pictures.encode(pictures.scene(16, 16), "JPEG", progressive=True)
    start = data.index(b"\xff\xda")
    return data[:start] + data[start : data.index(b"\xff\xc4", start)] * 100 + data[-2:]


WEBP = pictures.encode(pictures.scene(90, 61), "WEBP", lossless=True)
HUGE_WEBP = WEBP[:21] + struct.pack("<I", 16000 | 16000 << 14) + WEBP[25:]
BAD_BODIES = {
    "empty": (b"", 400, "image_empty"),
    "text": (b"hello", 415, "image_unsupported"),
    "cut signature": (PREPARED[:5], 400, "image_truncated"),
    "cut jpeg header": (PHOTO[:100], 400, "image_truncated"),
    "cut exif": (PHOTO[:2] + b"\xff\xe1\x10\0Exif\0\0II", 400, "image_truncated"),
    "cut jpeg": (PHOTO[:-200], 400, "image_truncated"),
    "cut jpeg with an end marker": (PHOTO[:-200] + b"\xff\xd9", 400, "image_truncated"),
    "jpeg ending in zeros": (PHOTO[:-300] + bytes(9000), 400, "image_truncated"),
    "defense in json": (b'{"image": "AAAA", "defense": "hpd"}', 400, "invalid_input"),
    "cut png": (PREPARED[:-200], 400, "image_truncated"),
    "cut webp": (WEBP[:-200], 400, "image_truncated"),
    "damaged png": (PREPARED[:99] + b"oops" + PREPARED[103:], 400, "image_corrupt"),
    "damaged webp": (WEBP[:20] + bytes(len(WEBP) - 20), 400, "image_corrupt"),
    "empty jpeg": (jpeg_claiming(0, 0), 400, "image_corrupt"),
    "huge jpeg": (jpeg_claiming(60000, 60000), 413, "image_too_large"),
    "wide jpeg": (jpeg_claiming(65535, 65535), 413, "image_too_large"),
    "huge png": (pictures.png_header(2**31 - 1, 2**31 - 1), 413, "image_too_large"),
    "huge webp": (HUGE_WEBP, 413, "image_too_large"),
    "many scans": (jpeg_with_many_scans(), 413, "image_too_large"),
    "broken json": (b'{"image": "', 400, "invalid_input"),
    "json without an image": (b'{"picture": "AAAA"}', 400, "invalid_input"),
    "not base64": (as_json(b"https://example.org/cat.jpg"), 400, "invalid_input"),
    "base64 of nothing": (as_json(b""), 400, "image_empty"),
    "json of many values": (b'{"image": [' + b"0," * 10**6 + b"0]}", 400, "invalid_input"),
    "json of many keys": (
        json.dumps(dict.fromkeys(range(300), 0) | {"image": ""}).encode(),
        400,
        "invalid_input",
    ),
    "image twice in json": (b'{"image": "AAAA", "image": "BBBB"}', 400, "invalid_input"),
    "form with an empty file": (form(b""), 400, "image_empty"),
    "form with a text file": (form(b"hello"), 415, "image_unsupported"),
    "cut form": (form(PHOTO)[:-30], 400, "invalid_input"),
}


@pytest.mark.parametrize("name", BAD_BODIES)
def test_bad_input_is_refused_with_its_cause(daemon, name):
    body, status, code = BAD_BODIES[name]
    answer = daemon.post(body, headers=FORM if "form" in name else {})
    assert (answer.status, answer.json["code"]) == (status, code), answer.json
    assert len(answer.json["error"].split()) > 3


@pytest.mark.parametrize(
    ("body", "headers", "hint"),
    [
        (b"photo.jpg", {}, "@FILE"),
        (base64.b64encode(PHOTO), {}, "JSON"),
        (form(PHOTO), {}, "multipart/form-data"),
        (PHOTO.translate(None, b"\r\n\0"), {}, "--data-binary"),
        (b"\0\0\0\x18ftypheic", {}, "HEIC"),
        (
            b'--b\r\nContent-Disposition: form-data; name="defense"\r\n\r\nhpd\r\n' + form(PHOTO),
            FORM,
            "?defense=",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_common_mistakes_are_named(daemon, body, headers, hint):
    assert hint in daemon.post(body, headers=headers).json["error"]


@pytest.mark.parametrize("original", [PHOTO, PREPARED, WEBP], ids=["jpeg", "png", "webp"])
def test_random_damage_never_gives_a_server_error(daemon, original):
    random = np.random.default_rng(0)
    for _ in range(100):
        damaged = np.frombuffer(original, "u1").copy()
        damaged[random.integers(0, 300, 2)] = random.integers(0, 256, 2)
        assert daemon.post(damaged.tobytes()).status in (200, 400, 413, 415)


@pytest.mark.parametrize(
    ("method", "path", "status", "code"),
    [
        ("POST", "/v1/nothing", 404, "route_not_found"),
        ("POST", "/v1/models/%ff%22%0a/classify", 404, "model_not_found"),
        ("GET", "/v1/classify", 405, "method_not_allowed"),
        ("POST", "/healthz", 405, "method_not_allowed"),
        ("POST", "/v1/classify?defense=%ff", 403, "defense_not_allowed"),
        ("POST", "/v1/classify?defence=hpd", 400, "invalid_input"),
        ("POST", "/v1/classify?defense=hpd&defense=none", 400, "invalid_input"),
        ("POST", "/v1/classify?top=0", 400, "invalid_input"),
    ],
)
def test_bad_requests(daemon, method, path, status, code):
    answer = daemon.request(method, path, PHOTO)
    assert (answer.status, answer.json["code"]) == (status, code)
    assert ("Allow" in answer.headers) == (status == 405)


def test_by_default_no_client_can_change_the_defense_or_see_its_output(tmp_path):
    config = tmp_path / "plain.conf"
    config.write_text(CIFAR_MODEL + "defense = hpd\nmax_pixels = 5000\n")
    with Daemon(config) as daemon:
        assert daemon.post(PREPARED, "/v1/classify?defense=none").status == 403
        assert daemon.post(PREPARED, "/v1/classify?defense=").status == 403
        assert daemon.post(PREPARED, "/v1/classify?defense=hpd").status == 200
        assert daemon.post(PREPARED, "/v1/purify").json["code"] == "purify_disabled"
        assert daemon.post(PHOTO).json["code"] == "image_too_large"


def test_models_and_the_log_say_which_weights_are_public(daemon):
    listing = daemon.get("/v1/models").json
    model, robust = listing["models"]
    assert (robust["name"], robust["defense"]) == ("cifar10-robust", "none")
    assert listing["default"] == model["name"] == "cifar10"
    assert model == daemon.get("/v1/models/cifar10").json
    public = {defense["name"]: defense["public_weights"] for defense in model["defenses"]}
    assert public == {name: name != "none" for name in [*DETERMINISTIC, "rhpd"]}
    assert "public weights" in daemon.log


def test_one_connection_serves_many_requests(daemon):
    connection = daemon.connect()
    connection.connect()
    socket = connection.sock
    for method, path, status in [
        ("GET", "/healthz", 200),
        ("POST", "/no", 404),
        ("POST", "/v1/classify", 200),
        ("HEAD", "/readyz", 200),
    ]:
        connection.request(method, path, PHOTO if method == "POST" else None)
        response = connection.getresponse()
        response.read()
        assert (response.status, connection.sock) == (status, socket)
    connection.close()


def test_metrics(daemon):
    counted = [
        'purifyd_requests_total{route="classify",status="200"}',
        'purifyd_requests_total{route="classify",status="415"}',
        'purifyd_images_total{model="cifar10",defense="pd"}',
        'purifyd_stage_duration_seconds_bucket{model="cifar10",defense="pd",stage="purify",le="+Inf"}',
    ]
    before = [daemon.metric(series) for series in counted]
    daemon.post(PHOTO, "/v1/classify?defense=pd")
    daemon.post(b"hello")
    daemon.get("/secret")
    assert [daemon.metric(series) - 1 for series in counted] == before

    page = daemon.get("/metrics")
    assert page.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    assert b"secret" not in page.body
    sample = r'purifyd_\w+(\{\w+="[^"]+"(,\w+="[^"]+")*\})? [\d.]+'
    assert re.fullmatch(rf"((# (HELP|TYPE) .+|{sample})\n)+", page.body.decode())


def test_the_demo_serves_both_models(resnet50, data):
    panda = (data / "photos" / "test" / "000b7d55b6184b08.webp").read_bytes()
    with Daemon(ROOT / "conf" / "demo.conf") as daemon:
        assert daemon.post(panda).json["model"] == "imagenet"
        assert daemon.post(PHOTO, "/v1/models/cifar10/classify").json["model"] == "cifar10"
        for defense in [*DETERMINISTIC, "rhpd"]:
            assert (
                daemon.post(panda, f"/v1/classify?defense={defense}").json["prediction"]["index"]
                == 388
            )
