"""The suspicion score, and the undefended answer."""

import numpy as np
from PIL import Image

from tests.support import pictures
from tests.support.programs import CIFAR_MODEL, Daemon

SMOOTH = np.asarray(Image.fromarray(pictures.scene(32, 32)).convert("L").convert("RGB"))
NOISE = np.random.default_rng(0).choice([-8, 8], SMOOTH.shape)


def test_colour_noise_is_suspicious_and_is_purified_all_the_same(daemon):
    series = 'purifyd_suspicious_images_total{model="cifar10",defense="hpd"}'
    before = daemon.metric(series)
    images = (SMOOTH, np.clip(SMOOTH + NOISE, 0, 255).astype("u1"))
    clean, noisy = (
        daemon.post(pictures.encode(i), "/v1/classify?defense=hpd").json for i in images
    )
    assert not clean["diagnostics"]["suspicious"]
    assert noisy["diagnostics"]["suspicious"]
    assert 0 < noisy["diagnostics"]["p_value"] < 0.02 < clean["diagnostics"]["p_value"] <= 1
    assert min(answer["defense"]["change"]["linf"] for answer in (clean, noisy)) > 0
    assert daemon.metric(series) == before + 1


def test_compare_adds_the_undefended_answer(daemon):
    def ask(query):
        return daemon.post(pictures.encode(pictures.scene(32, 32)), f"/v1/classify?{query}")

    compared = ask("compare=1").json
    assert (
        compared["undefended"] == ask("defense=none").json["prediction"] != compared["prediction"]
    )
    assert compared["prediction"] == ask("compare=0").json["prediction"]
    assert "undefended" not in ask("compare=0").json
    assert ask("compare=maybe").status == 400


def test_compare_needs_none_to_be_allowed(tmp_path):
    (tmp_path / "c.conf").write_text(CIFAR_MODEL + "defense = pr\n")
    with Daemon(tmp_path / "c.conf") as strict:
        answer = strict.post(pictures.encode(SMOOTH), "/v1/classify?compare=1")
    assert (answer.status, answer.json["code"]) == (403, "defense_not_allowed")
