"""Several images in one request, and TorchServe's routes."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support import pictures
from tests.support.programs import Daemon, stable_part, wait_for
from tests.support.serving import IMAGE, SLOW, server_config
from tests.support.uploads import FORM, form, listed

IMAGES = [pictures.encode(pictures.scene(40, 32, seed)) for seed in range(3)]


@pytest.mark.parametrize("as_form", [False, True])
def test_each_item_gets_its_answer_or_its_error(daemon, as_form):
    items = [IMAGES[0], IMAGES[1][:200], b"hello", IMAGES[2], b""]
    body = (
        form(*(("f", f"<{i}>", item) for i, item in enumerate(items))) if as_form else listed(items)
    )
    results = daemon.post(body, headers=FORM if as_form else {}).json["results"]
    names = [result.pop("name", None) for result in results]
    assert names == [f"<{i}>" if as_form else None for i in range(5)]
    for item, result in zip(items, results, strict=True):
        alone = daemon.post(item)
        if alone.status == 200:
            assert stable_part(result) == stable_part(alone.json)
        else:
            assert (result["status"], result["code"]) == (alone.status, alone.json["code"])


def test_what_makes_a_list(daemon):
    def post(*files, path="/v1/classify"):
        return daemon.post(form(*files), path, FORM).json

    image = ("a", "a.png", IMAGE)
    assert "prediction" in post(("notes", "notes.txt", b"hello"), image, ("b", "", b""))
    assert post(image, ("b", "b.jpg", b"hello"))["results"][1]["code"] == "image_unsupported"
    assert len(post(image, path="/v1/classify?batch=1")["results"]) == 1
    assert len(daemon.post(IMAGE, "/v1/classify?batch").json["results"]) == 1
    named = json.dumps(
        {"images": [{"name": "n", "image": base64.b64encode(IMAGE).decode()}, 7, "?"]}
    )
    results = daemon.post(named).json["results"]
    assert [result.get("name", result.get("status")) for result in results] == ["n", 400, 400]
    assert daemon.post(listed([])).status == 400
    assert daemon.post(listed([IMAGE] * 65)).json["code"] == "too_many_images"


def test_a_batch_is_purified_as_data_uris(daemon):
    results = daemon.post(listed(IMAGES), "/v1/purify").json["results"]
    for image, result in zip(IMAGES, results, strict=True):
        png = base64.b64decode(result["images"]["purified"].removeprefix("data:image/png;base64,"))
        alone = daemon.post(image, "/v1/purify").body
        assert np.array_equal(pictures.decode(png), pictures.decode(alone))


def test_nothing_new_shows_what_the_config_hides(tmp_path):
    infer = {
        "inputs": [{"datatype": "BYTES", "shape": [1], "data": [base64.b64encode(IMAGE).decode()]}]
    }
    with Daemon(server_config(tmp_path, "hpd", label_only="yes")) as daemon:
        assert daemon.post(IMAGE, "/v1/classify?images=1").json["code"] == "purify_disabled"
        assert daemon.post(IMAGE, "/v1/attack").json["code"] == "attack_disabled"
        assert b"probability" not in daemon.post(listed(IMAGES)).body
        assert list(daemon.post(IMAGE, "/predictions/cifar10").json.values()) == [1]
        outputs = daemon.post(json.dumps(infer), "/v2/models/cifar10/infer").json["outputs"]
        assert [output["name"] for output in outputs] == ["index", "label"]
        for more, status in (
            ({"outputs": [{"name": "probability"}]}, 400),
            ({"parameters": {"defense": "none"}}, 403),
        ):
            assert (
                daemon.post(json.dumps(infer | more), "/v2/models/cifar10/infer").status == status
            )


def test_every_image_counts_against_the_rate_limit(tmp_path):
    with Daemon(server_config(tmp_path, rate_limit=30)) as daemon:
        assert daemon.post(listed([IMAGE] * 20)).status == 200
        refused = daemon.post(IMAGE)
        assert refused.status == 429
        assert int(refused.headers["Retry-After"]) > 20


def test_a_batch_takes_turns_with_other_requests(tmp_path):
    judged = 'purifyd_images_total{model="cifar10",defense="%s"}'
    config = server_config(tmp_path, "hpd", "allow = none", workers=1)
    with Daemon(config, env=SLOW) as daemon, ThreadPoolExecutor() as pool:
        batch = pool.submit(daemon.post, listed([IMAGE] * 24))
        wait_for(lambda: daemon.metric(judged % "hpd") > 0)
        assert daemon.post(IMAGE, "/v1/classify?defense=none").status == 200
        assert daemon.metric(judged % "hpd") < 24
        assert len(batch.result().json["results"]) == 24


def test_torchserve_routes(daemon):
    assert daemon.get("/ping").json == {"status": "Healthy"}
    expected = [(item["label"], item["probability"]) for item in daemon.post(IMAGE).json["top"]]
    for answer in (
        daemon.request("PUT", "/predictions/cifar10", IMAGE),
        daemon.post(form(("data", "data", IMAGE)), "/predictions/cifar10/1.0", FORM),
    ):
        assert list(answer.json.items()) == expected
    assert daemon.post(IMAGE, "/predictions/other").status == 404
    assert daemon.post(IMAGE, "/predictions/cifar10/2.0").status == 404
