"""The daemon beside real programs, with the files in deploy/: Prometheus and HAProxy."""

import contextlib
import http.client
import json
import re
import shutil
import signal
import subprocess
import textwrap
import urllib.parse

from tests.support.paths import PURIFYD, ROOT
from tests.support.programs import Daemon, run, wait_for
from tests.support.serving import IMAGE, free_port, load, server_config

DEPLOY = ROOT / "deploy"
KEY = "0123456789abcdef"


@contextlib.contextmanager
def running(*command):
    with subprocess.Popen(command) as process:
        try:
            yield
        finally:
            process.kill()


def fetch(port, method, path, body=None):
    """Return the status and the body, or None twice if nothing listens."""
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as client:
        try:
            client.request(method, path, body)
        except ConnectionRefusedError:
            return None, None
        response = client.getresponse()
        return response.status, response.read()


def test_promtool_accepts_the_metrics_and_the_alerts_fire_when_they_should(daemon):
    daemon.post(IMAGE)
    run("promtool", "check", "metrics", input=daemon.get("/metrics").body)
    run("promtool", "test", "rules", ROOT / "tests" / "http" / "alerts_test.yml")


def test_prometheus_scrapes_all_that_the_dashboard_and_the_alerts_use(tmp_path):
    folder = shutil.copytree(DEPLOY / "monitoring", tmp_path / "monitoring")
    (folder / "purifyd.key").write_text(KEY)
    (tmp_path / "keys").write_text(f"metrics {KEY}")
    config, port = server_config(tmp_path, api_keys="keys"), free_port()

    def query(expression):
        text = urllib.parse.quote(expression.replace("$__rate_interval", "1m"))
        status, body = fetch(port, "GET", f"/api/v1/query?query={text}")
        return status == 200 and json.loads(body)["data"]["result"]

    with Daemon(config, key=KEY) as daemon:
        assert daemon.post(IMAGE).status == 200
        own = folder / "prometheus.yml"
        text = own.read_text().replace("8080", str(daemon.port)).replace("15s", "200ms")
        own.write_text(text.replace("# authorization", "authorization"))
        options = [f"--config.file={own}", f"--storage.tsdb.path={tmp_path / 'data'}"]
        with running("prometheus", *options, f"--web.listen-address=127.0.0.1:{port}"):
            assert wait_for(lambda: query("purifyd_images_total"))[0]["value"][1] == "1"
            wait_for(lambda: query("rate(purifyd_images_total[1m])"))
            for panel in json.loads((folder / "dashboard.json").read_text())["panels"]:
                assert all(query(target["expr"]) for target in panel["targets"]), panel["title"]
            names = re.findall(r"purifyd_\w+", (folder / "alerts.yml").read_text())
            assert len(names) > 4
            assert all(query(name) for name in names)


def test_a_rolling_restart_behind_haproxy_fails_no_request(tmp_path):
    config, front = server_config(tmp_path, "pr", workers=1, stop_delay=2), free_port()
    with contextlib.ExitStack() as stack:
        replicas = [stack.enter_context(Daemon(config)) for _ in range(3)]
        ports = [front, *(replica.port for replica in replicas)]
        text = (DEPLOY / "haproxy.cfg").read_text()
        (tmp_path / "haproxy.cfg").write_text(
            re.sub(r":808(\d)", lambda match: f":{ports[int(match[1])]}", text)
        )
        stack.enter_context(running("haproxy", "-db", "-f", tmp_path / "haproxy.cfg"))
        wait_for(lambda: fetch(front, "GET", "/readyz")[0] == 200)
        assert fetch(front, "GET", "/%6detrics/")[0] == 403

        def classify():
            status, body = fetch(front, "POST", "/v1/classify", IMAGE)
            return status, json.dumps(json.loads(body)["prediction"])

        with load(classify, 4) as tally:
            for old in replicas:
                old.process.send_signal(signal.SIGTERM)
                assert old.process.wait(60) == 0
                new = stack.enter_context(Daemon(config, listen=f"127.0.0.1:{old.port}"))
                wait_for(lambda: "route=classify" in new.log)  # noqa: B023
        assert [status for status, _ in tally] == [200]  # and so one and the same answer


def test_the_kubernetes_config_loads(tmp_path):
    manifest = (DEPLOY / "kubernetes" / "purifyd.yaml").read_text()
    text = textwrap.dedent(re.search(r"(?s)purifyd.conf: \|\n(.*?)\n---", manifest)[1])
    (tmp_path / "keys").write_text(KEY)
    (tmp_path / "pod.conf").write_text(text.replace("/run/secrets/purifyd/", ""))
    run(PURIFYD, "--check", "--config", tmp_path / "pod.conf")
