"""The page at /, in headless Chromium. Screenshots go to the build folder."""

import base64
import json
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.common.keys import Keys

from tests.support import pictures
from tests.support.paths import BUILD, ROOT
from tests.support.programs import Daemon, wait_for
from tests.support.serving import IMAGE, server_config

DROP = """
const transfer = new DataTransfer();
const bytes = Uint8Array.from(atob(arguments[0]), (c) => c.charCodeAt(0));
transfer.items.add(new File([bytes], "a.png"));
document.dispatchEvent(new DragEvent("drop", { dataTransfer: transfer }));
"""


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for option in ("headless=new", "no-sandbox", "disable-dev-shm-usage", "no-proxy-server"):
        options.add_argument("--" + option)
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


def resize(browser, width):
    size = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": width < 500}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)


def visit(browser, daemon, width):
    resize(browser, width)
    browser.get_log("browser")
    browser.get(f"http://127.0.0.1:{daemon.port}/")


def texts(browser, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map((e) => e.innerText)"
    return browser.execute_script(script, selector)


def shown(browser, name):
    return browser.find_element("id", name).is_displayed()


def wait_for_text(browser, selector, text):
    wait_for(lambda: text in "".join(texts(browser, selector)))


def tab_to(browser, name):
    for _ in range(40):
        if browser.switch_to.active_element.get_attribute("id") == name:
            return browser.switch_to.active_element
        webdriver.ActionChains(browser).send_keys(Keys.TAB).perform()
    raise AssertionError(f"the keyboard never reaches {name}")


def photograph(browser, name, width):
    resize(browser, width)
    assert browser.execute_script("return document.documentElement.scrollWidth") <= width
    shot = browser.execute_cdp_cmd("Page.captureScreenshot", {"captureBeyondViewport": True})
    (BUILD / f"page-{name}.png").write_bytes(base64.b64decode(shot["data"]))


def test_defenses_side_by_side(browser, daemon):
    visit(browser, daemon, 1400)
    wait_for(lambda: shown(browser, "controls"))
    assert not shown(browser, "attack")
    browser.execute_script(DROP, base64.b64encode(IMAGE).decode())
    wait_for_text(browser, "#status", "a.png")
    answers = [
        daemon.post(IMAGE, f"/v1/classify?defense={d}").json for d in ("none", "pr", "hpd", "ehpd")
    ]
    assert texts(browser, ".verdict") == [answer["prediction"]["label"] for answer in answers]
    assert "".join(texts(browser, ".votes")) == "●" * 8
    assert len(texts(browser, ".top li")) == 20
    assert all("p = " in facts and " ms" in facts for facts in texts(browser, "dl"))
    spread = """return [...document.querySelectorAll("canvas")].map((canvas) =>
        new Set(canvas.getContext("2d").getImageData(0, 0, 32, 32).data).size)"""
    assert [levels > 2 for levels in browser.execute_script(spread)] == [False, True, True, True]
    assert not browser.get_log("browser")

    browser.execute_script(DROP, base64.b64encode(b"%PDF-1.4").decode())
    wait_for_text(browser, "#error", "PDF")
    assert not texts(browser, ".verdict")


def test_a_key_by_keyboard_on_a_phone_and_labels_stay_text(browser, tmp_path):
    label = "<img src=x onerror=alert(1)>" * 4
    (tmp_path / "keys").write_text("0123456789abcdef")
    (tmp_path / "labels").write_text(json.dumps([label] * 10))
    with Daemon(server_config(tmp_path, "hpd", "labels = labels", api_keys="keys")) as daemon:
        visit(browser, daemon, 360)
        wait_for_text(browser, "#error", "needs an API key")
        tab_to(browser, "key").send_keys("wrong", Keys.ENTER)
        wait_for_text(browser, "#error", "not known")
        tab_to(browser, "key").send_keys(Keys.BACKSPACE * 5, "0123456789abcdef", Keys.ENTER)
        wait_for(lambda: shown(browser, "controls"))
        tab_to(browser, "file").send_keys(
            str(pictures.save(tmp_path / "a.png", pictures.scene(50, 40)))
        )
        wait_for_text(browser, ".verdict", label)
        assert "does not show purified images" in texts(browser, "article")[0]
        photograph(browser, "key", 360)


@pytest.mark.usefixtures("resnet50")
def test_the_demo_shows_a_classifier_fooled_and_a_defense_restoring_it(browser, data):
    with Daemon(ROOT / "conf" / "demo.conf") as daemon:
        visit(browser, daemon, 1400)
        wait_for(lambda: shown(browser, "attack"))
        photo = min((data / "photos" / "train").glob("*.jpg"))
        tab_to(browser, "file").send_keys(str(photo))
        wait_for_text(browser, "#status", photo.name)
        tab_to(browser, "attack").send_keys(Keys.SPACE)
        wait_for_text(browser, "#status", "Attacked")
        verdicts = texts(browser, ".verdict")
        assert "Fooled" in verdicts[0]
        assert "Restored" in verdicts[2]
        photograph(browser, "attacked", 1400)
        photograph(browser, "phone", 360)
        tab_to(browser, "restore").send_keys(Keys.ENTER)
        wait_for_text(browser, "#status", photo.name)
