"""Keys, rate limits, TLS, sockets, and what the log and the answers give away."""

import contextlib
import json
import re
import signal
import socket
import ssl
import subprocess
import sys

import pytest

from tests.support.paths import PURIFYD
from tests.support.programs import Daemon, UnixConnection, refusal, run, wait_for
from tests.support.serving import IMAGE, rejections, send_head, server_config

ALICE, BOB = "alice-0123456789abcdef", "b0b/0123456789+abcdef=="


def with_keys(tmp_path, text=f"alice {ALICE}\n{BOB}\n", **settings):
    (tmp_path / "keys").write_text(text, newline="")
    return server_config(tmp_path, **{"api_keys": "keys"} | settings)


def test_only_health_is_open_without_a_key(tmp_path):
    as_saved = f"\ufeff# ours\r\n  alice\t{ALICE}  # the shop\r\n\r\n{BOB}"
    with Daemon(with_keys(tmp_path, as_saved)) as daemon:
        assert {daemon.get(path).status for path in ("/healthz", "/readyz")} == {200}
        assert {daemon.get(path).status for path in ("/metrics", "/v1/models", "/other")} == {401}
        for wrong in ("", ALICE[:-1], ALICE + "x", ALICE.upper(), "alice"):
            answer = daemon.post(IMAGE, headers={"Authorization": f"Bearer {wrong}"})
            assert (answer.status, answer.headers["WWW-Authenticate"]) == (401, "Bearer")
        for right in ({"Authorization": f"bearer {ALICE} ", "X-API-Key": ""}, {"X-API-Key": BOB}):
            assert daemon.post(IMAGE, headers=right).status == 200
        assert daemon.request("GET", "/metrics", headers={"X-API-Key": BOB}).status == 403
        daemon.post(IMAGE, f"/v1/{ALICE}?key={ALICE}", {"X-API-Key": BOB})
        daemon.post(IMAGE, f"/v1/classify?defense={ALICE}", {"X-API-Key": BOB})
        wait_for(lambda: "defense_not_allowed" in daemon.log)
        assert set(re.findall(r"key_name=(\S+)", daemon.log)) == {"alice", "line-4"}
        assert "0123456789" not in daemon.log


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "has no key"),
        ("short", "keys:1: a key needs at least 16"),
        (f"{ALICE} alice", "comes after its name"),
        (f"{ALICE} {BOB}", "a name has up to 15"),
        (f'"{ALICE}"', "without quotes"),
        ("billing-service-prod ", "may not be a key"),
        (f"alice={ALICE}", "may not be a key"),
        (f"alice = {ALICE}", "write KEY, NAME KEY"),
        (f"a {ALICE}\nb {ALICE}", "keys:2: this key is on an earlier line"),
    ],
)
def test_an_unclear_file_of_keys_is_refused_without_being_repeated(tmp_path, text, cause):
    message = refusal(PURIFYD, "--check", "--config", with_keys(tmp_path, text))
    assert cause in message
    assert "0123456789" not in message


def test_a_key_in_place_of_its_file_is_not_repeated(tmp_path):
    message = refusal(PURIFYD, "--check", "--config", server_config(tmp_path, api_keys=ALICE))
    assert "must name a file" in message
    assert ALICE not in message
    pasted = server_config(tmp_path, more=BOB)
    assert "0123456789" not in refusal(PURIFYD, "--check", "--config", pasted)


def test_keys_come_from_a_credential_and_change_on_reload(tmp_path):
    config = with_keys(tmp_path, api_keys="credential:keys")
    assert "CREDENTIALS_DIRECTORY is not set" in refusal(PURIFYD, "--check", "--config", config)
    with (
        Daemon(config, env={"CREDENTIALS_DIRECTORY": str(tmp_path)}, key=ALICE) as daemon,
        send_head(daemon, f"X-API-Key: {ALICE}\r\nContent-Length: {len(IMAGE)}") as uploading,
    ):
        assert daemon.post(IMAGE).status == 200
        (tmp_path / "keys").write_text(BOB)
        assert daemon.reload()
        assert daemon.post(IMAGE).status == 401
        uploading.sendall(IMAGE)
        assert uploading.recv(99).startswith(b"HTTP/1.1 401")
        server_config(tmp_path)
        assert not daemon.reload()
        assert daemon.post(IMAGE).status == 401


def test_each_key_has_its_own_rate_which_a_reload_does_not_refill(tmp_path):
    keys = f"alice {ALICE}\nmetrics {BOB} 0\ncarol c{ALICE} 1\n"
    with Daemon(with_keys(tmp_path, keys, rate_limit=2), key=BOB) as daemon:

        def statuses(key):
            return [daemon.post(IMAGE, headers={"X-API-Key": key}).status for _ in range(3)]

        assert statuses(ALICE) == statuses("c" + ALICE) == [200, 429, 429]
        assert statuses(BOB) == [200] * 3
        assert daemon.reload()
        answer = daemon.post(IMAGE, headers={"X-API-Key": "c" + ALICE})
        assert 30 < int(answer.headers["Retry-After"]) <= 60
        assert rejections(daemon, "rate_limited") == 5


@pytest.mark.parametrize("address", ["0.0.0.0:8080", "[::]:8080", "192.0.2.1:8080"])
def test_a_public_address_needs_keys_or_consent(tmp_path, address):
    """--check only looks the address up, and opens no socket."""

    def arguments(config):
        return PURIFYD, "--check", "--listen", address, "--config", config

    assert "public_without_keys" in refusal(*arguments(server_config(tmp_path)))
    run(*arguments(server_config(tmp_path, public_without_keys="yes")))
    run(*arguments(with_keys(tmp_path)))


def test_label_only_gives_no_scores(tmp_path, daemon):
    config = server_config(tmp_path, label_only="yes")
    full = daemon.post(IMAGE, "/v1/classify?defense=none").json["prediction"]
    del full["probability"]
    with Daemon(config) as terse:
        assert terse.post(IMAGE).json == {"model": "cifar10", "prediction": full}
        for query in ("top=2", "compare=1"):
            assert terse.post(IMAGE, f"/v1/classify?{query}").json["code"] == "label_only"
    both = server_config(tmp_path, label_only="yes", purify_routes="yes")
    assert "choose one" in refusal(PURIFYD, "--check", "--config", both)


def make_certificate(folder):
    """Writes cert.pem and key.pem, and returns a client's context that trusts only that."""
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    files = "-addext subjectAltName=IP:127.0.0.1 -out cert.pem -keyout key.pem"
    run("openssl", *options.split(), *files.split(), cwd=folder)
    return ssl.create_default_context(cafile=folder / "cert.pem")


def test_tls_and_its_renewal(tmp_path):
    old = make_certificate(tmp_path)
    old_key = (tmp_path / "key.pem").read_bytes()
    config = server_config(tmp_path, tls_certificate="cert.pem", tls_key="key.pem", max_body_mb=1)
    with Daemon(config, tls=old) as daemon:
        assert daemon.post(IMAGE).status == 200
        assert daemon.post(bytes(9 << 20)).status == 413
        with send_head(daemon, "Content-Length: 0") as plain, contextlib.suppress(ConnectionError):
            assert b"HTTP" not in plain.recv(99)
        kept_open = daemon.connect()
        kept_open.connect()
        new = make_certificate(tmp_path)
        assert daemon.reload()
        kept_open.request("GET", "/healthz")
        assert kept_open.getresponse().status == 200
        kept_open.close()
        with pytest.raises(ssl.SSLCertVerificationError):
            daemon.post(IMAGE)
        daemon.tls = new
        (tmp_path / "key.pem").write_bytes(old_key)
        assert not daemon.reload()
        server_config(tmp_path)
        assert not daemon.reload()
        assert "do not match" in daemon.log
        assert "needs a restart" in daemon.log
        assert daemon.post(IMAGE).status == 200


def test_a_unix_socket_replaces_a_dead_one_and_not_a_live_one(tmp_path):
    path, config = tmp_path / "s", server_config(tmp_path)
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(str(path))
    with Daemon(config, listen=f"unix:{path}") as daemon:
        assert "already in use" in refusal(PURIFYD, "--config", config, "--listen", f"unix:{path}")
        assert daemon.post(IMAGE).status == 200
        assert path.stat().st_mode & 0o777 == 0o660
    assert not path.exists()
    assert "already in use" in refusal(PURIFYD, "--config", config, "--listen", f"unix:{config}")
    assert config.exists()


def test_an_activated_socket_keeps_its_clients_across_a_restart(tmp_path):
    activate = (
        "import os, sys; os.dup2(int(sys.argv[1]), 3); "
        "os.environ.update(LISTEN_FDS='1', LISTEN_PID=str(os.getpid())); "
        "os.execv(sys.argv[2], sys.argv[2:])"
    )
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-c", activate, str(listener.fileno()), PURIFYD, "--config"]
        for _ in range(2):
            with socket.create_connection(listener.getsockname(), timeout=60) as early:
                early.sendall(b"GET /readyz HTTP/1.1\r\nHost: test\r\n\r\n")
                with subprocess.Popen(
                    [*command, server_config(tmp_path)], pass_fds=[listener.fileno()]
                ) as daemon:
                    try:
                        assert early.recv(99).startswith(b"HTTP/1.1 200")
                    finally:
                        daemon.send_signal(signal.SIGTERM)
                assert daemon.returncode == 0


def test_json_logs_carry_request_ids(tmp_path):
    with Daemon(server_config(tmp_path, log_format="json")) as daemon:
        daemon.get("/healthz")
        given = ["trace-1", 'a" status=500', "x" * 65]
        ids = [
            daemon.post(IMAGE, headers={"X-Request-Id": i}).headers["X-Request-Id"] for i in given
        ]
        ids.append(daemon.post(b"no image").headers["X-Request-Id"])
        wait_for(lambda: ids[-1] in daemon.log)
        events = [json.loads(line) for line in daemon.log.splitlines()]
    assert ids[0] == "trace-1"
    assert all(re.fullmatch("[0-9a-f]{16}", made) for made in ids[1:])
    requests = [event for event in events if event["message"] == "request"]
    assert [(event["id"], event["status"]) for event in requests] == list(
        zip(ids, [200, 200, 200, 415], strict=True)
    )
    assert requests[-1].items() >= {"code": "image_unsupported", "client": "127.0.0.1"}.items()


def test_a_log_that_nobody_reads_holds_up_nothing(tmp_path):
    command = [PURIFYD, "--config", server_config(tmp_path), "--listen", f"unix:{tmp_path}/s"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as daemon:
        try:
            # The socket's file is there before it takes connections.
            assert any(b"listening on" in line for line in daemon.stderr)
            connection = UnixConnection(tmp_path / "s")
            for path in ["/other"] * 9000 + ["/metrics"]:
                connection.request("GET", path, headers={"X-Request-Id": "x" * 64})
                body = connection.getresponse().read()
            connection.close()
            assert re.search(rb"(?m)^purifyd_dropped_log_lines_total [1-9]", body)
        finally:
            daemon.send_signal(signal.SIGTERM)
        assert daemon.wait(60) == 0
