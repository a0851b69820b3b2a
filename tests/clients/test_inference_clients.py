"""Triton's and KServe's own clients, unmodified."""

import asyncio
import base64
import json
import sys

import kserve
import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException

from tests.support import pictures
from tests.support.paths import ROOT
from tests.support.programs import Daemon, run, stable_part
from tests.support.serving import server_config

PIXELS = np.stack([pictures.scene(48, 40, seed) for seed in range(3)])
FILES = [pictures.encode(pixels) for pixels in PIXELS]
BASE64 = np.array([base64.b64encode(file) for file in FILES], object)
INPUTS = {
    "files": ("BYTES", np.array(FILES, object), True),
    "files in a column": ("BYTES", np.array(FILES, object)[:, None], True),
    "base64 in json": ("BYTES", BASE64, False),
    "base64 in binary": ("BYTES", BASE64, True),
    "pixels": ("UINT8", PIXELS, True),
    "planes": ("UINT8", np.ascontiguousarray(PIXELS.transpose(0, 3, 1, 2)), True),
    "pixels in json": ("UINT8", PIXELS, False),
}


@pytest.fixture(scope="module")
def expected(daemon):
    return [daemon.post(file).json["prediction"] for file in FILES]


@pytest.fixture
def client(daemon):
    with triton.InferenceServerClient(f"127.0.0.1:{daemon.port}") as connected:
        yield connected


def triton_input(datatype, array, binary=True):
    given = triton.InferInput("image", list(array.shape), datatype)
    return [given.set_data_from_numpy(array, binary_data=binary)]


def text(value):
    return value.decode() if isinstance(value, bytes) else value


def check_outputs(output, expected):
    assert output("index").tolist() == [item["index"] for item in expected]
    assert [text(label) for label in output("label")] == [item["label"] for item in expected]
    assert output("probability").tolist() == pytest.approx([i["probability"] for i in expected])
    assert [json.loads(item)["prediction"] for item in output("diagnostics")] == expected


def test_triton_health_and_metadata(client):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready("cifar10", "1")
    assert not client.is_model_ready("other")
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    model = client.get_model_metadata("cifar10")
    assert model["inputs"] == [{"name": "image", "datatype": "BYTES", "shape": [-1]}]


@pytest.mark.parametrize("name", INPUTS)
def test_triton_infers(client, expected, name):
    result = client.infer("cifar10", triton_input(*INPUTS[name]), request_id="mine")
    assert result.get_response()["id"] == "mine"
    check_outputs(result.as_numpy, expected)


def test_triton_chooses_outputs_and_a_defense(client, daemon):
    outputs = [triton.InferRequestedOutput(n, n == "index") for n in ("diagnostics", "index")]
    file = triton_input("UINT8", np.frombuffer(FILES[0], "u1")[None])
    result = client.infer("cifar10", file, outputs=outputs, parameters={"defense": "ehpd"})
    alone = daemon.post(FILES[0], "/v1/classify?defense=ehpd").json
    assert stable_part(json.loads(result.as_numpy("diagnostics")[0])) == stable_part(alone)
    assert result.as_numpy("index").tolist() == [alone["prediction"]["index"]]
    assert result.as_numpy("label") is None


def test_triton_hears_each_cause(client, expected):
    result = client.infer("cifar10", triton_input("BYTES", np.array([b"?", FILES[0]], object)))
    assert result.as_numpy("index").tolist() == [-1, expected[0]["index"]]
    assert json.loads(result.as_numpy("diagnostics")[0])["code"] == "image_unsupported"
    for model, inputs, options, cause in (
        ("other", INPUTS["files"], {}, "no model 'other'"),
        ("cifar10", ("FP32", PIXELS.astype("f4")), {}, "must be BYTES"),
        ("cifar10", ("UINT8", PIXELS[..., :2].copy()), {}, "HEIGHT, WIDTH, 3"),
        ("cifar10", ("BYTES", np.array([FILES[0][:99]], object)), {}, "truncated"),
        ("cifar10", INPUTS["files"], {"request_compression_algorithm": "gzip"}, "compressed"),
    ):
        with pytest.raises(InferenceServerException, match=cause):
            client.infer(model, triton_input(*inputs), **options)


def test_triton_with_a_key(tmp_path):
    key = "0123456789abcdef"
    (tmp_path / "keys").write_text(key)
    with (
        Daemon(server_config(tmp_path, api_keys="keys")) as daemon,
        triton.InferenceServerClient(f"127.0.0.1:{daemon.port}") as client,
    ):
        assert client.is_server_ready()
        with pytest.raises(InferenceServerException, match="API key"):
            client.infer("cifar10", triton_input(*INPUTS["files"]))
        result = client.infer("cifar10", triton_input(*INPUTS["files"]), headers={"X-API-Key": key})
        assert len(result.as_numpy("index")) == 3


def with_kserve(daemon, use):
    async def session():
        client = kserve.InferenceRESTClient(kserve.RESTConfig(protocol="v2", retries=0))
        try:
            return await use(client, f"http://127.0.0.1:{daemon.port}")
        finally:
            await client.close()

    return asyncio.run(session())


def test_kserve_health(daemon):
    assert with_kserve(daemon, lambda client, url: client.is_server_live(url))
    assert with_kserve(daemon, lambda client, url: client.is_server_ready(url))
    assert with_kserve(daemon, lambda client, url: client.is_model_ready(url, "cifar10"))


def kserve_infer(daemon, datatype, array, binary, **parameters):
    given = kserve.InferInput("image", list(array.shape), datatype)
    given.set_data_from_numpy(array, binary_data=binary)
    request = kserve.InferRequest("cifar10", [given], parameters=parameters)
    return with_kserve(daemon, lambda client, url: client.infer(url, request, "cifar10"))


@pytest.mark.parametrize("name", INPUTS)
def test_kserve_infers(daemon, expected, name):
    response = kserve_infer(daemon, *INPUTS[name], binary_data_output=name == "pixels")
    assert response.model_name == "cifar10"
    check_outputs(lambda output: response.get_output_by_name(output).as_numpy(), expected)


def test_kserve_hears_the_cause(daemon):
    with pytest.raises(Exception, match="does not allow the defense 'other'"):
        kserve_infer(daemon, *INPUTS["files"], defense="other")


def test_the_example_in_the_manual(daemon, expected, tmp_path):
    example = (ROOT / "docs" / "clients.md").read_text().split("```")[1].removeprefix("python")
    example = example.replace("localhost:8080", f"127.0.0.1:{daemon.port}").replace(
        "imagenet", "cifar10"
    )
    (tmp_path / "photo.jpg").write_bytes(FILES[0])
    assert expected[0]["label"] in run(sys.executable, "-c", example, cwd=tmp_path).stdout.decode()
