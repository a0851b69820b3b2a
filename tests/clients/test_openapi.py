"""The OpenAPI document, against the real daemon."""

import re
import sys
from pathlib import Path

from tests.support.paths import ROOT
from tests.support.programs import Daemon, run
from tests.support.serving import server_config

# No schema can say which bytes are an image, and the daemon takes more spellings than it lists.
UNCHECKED = "positive_data_acceptance,negative_data_rejection,allow_header_conformance"


def test_schemathesis_finds_no_fault(tmp_path):
    key = "0123456789abcdef"
    (tmp_path / "keys").write_text(f"metrics {key}")
    settings = {"api_keys": "keys", "purify_routes": "yes", "attack_routes": "yes"}
    with Daemon(server_config(tmp_path, "pr", "allow = none", **settings), key=key) as daemon:
        address = f"http://127.0.0.1:{daemon.port}/openapi.json"
        options = ["--checks=all", "--exclude-checks", UNCHECKED, "--max-examples=10", "--seed=1"]
        options += ["--phases=examples,coverage,fuzzing", "--header", f"X-API-Key: {key}"]
        run(Path(sys.executable).parent / "schemathesis", "run", address, *options, cwd=tmp_path)
        for route in ("classify", "purify", "attack", "infer", "predictions"):
            assert daemon.metric(f'purifyd_requests_total{{route="{route}",status="200"}}') > 0


def test_it_has_every_route(daemon):
    served = re.findall(
        r'\{"(?!page|openapi)\w+", "(/\S*)"', (ROOT / "daemon/routes.c").read_text()
    )
    paths = {path.replace("*", "{model}").replace("#", "{version}") for path in served}
    assert paths == set(daemon.get("/openapi.json").json["paths"])
