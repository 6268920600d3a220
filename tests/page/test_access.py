"""Who may read the page, and who may change things."""

import json
import re
import socket
import subprocess
import sys
from pathlib import Path
from urllib.request import urlopen

import pytest

from edgeda.core.errors import UsageError
from edgeda.runtime.web.access import TOKEN_VARIABLE, Access, Address, load_token
from edgeda.runtime.web.app import STATIC
from support.broker import until
from support.gateway import Process

PAUSE = {"do": "pause", "paused": True}
READINGS = ["/metrics", "/api/status", "/api/device", "/api/live", "/api/questions"]


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("8080", ("127.0.0.1", 8080)),
        (":8080", ("127.0.0.1", 8080)),
        (" http://localhost:80/ ", ("localhost", 80)),
        ("[::1]:8080", ("::1", 8080)),
        ("0.0.0.0:8080", ("0.0.0.0", 8080)),
    ],
)
def test_an_address_is_loopback_unless_it_says_otherwise(text, address):
    assert Address.parse(text) == address


@pytest.mark.parametrize("text", ["", "localhost", "127.0.0.1", ":65536", ":-1", "https://a:443"])
def test_a_bad_address_is_explained(text):
    with pytest.raises(UsageError, match="Give --http as"):
        Address.parse(text)


def test_a_change_needs_the_token(site):
    for token in (False, "wrong", site.page.token[:-1], "é" * 32):
        assert site.request("/api/change", PAUSE, token)[0] == 401
    assert site.request(f"/api/change?token={site.page.token}", PAUSE)[0] == 401
    assert not site.gateway.status().paused
    assert site.change(**PAUSE)[0] == 200
    assert site.request("/api/status")[1]["paused"]


def test_other_hosts_and_origins_are_refused_even_with_the_token(site):
    for path in ("/", "/healthz", *READINGS):
        for host in ("other.example", "127.0.0.1.other.example", "[", ""):
            assert site.request(path, token=True, host=host)[0] == 400
        assert site.request(path, token=True, sec_fetch_site="cross-site")[0] == 403
    for origin in ("http://other.example", "http://127.0.0.1:1", "null", ""):
        assert site.request("/api/change", PAUSE, True, origin=origin)[0] == 403
    assert not site.gateway.status().paused
    assert site.request("/api/change", PAUSE, True, origin=site.page.url[:-1])[0] == 200
    assert site.request("/", host="localhost:9000")[0] == 200, "as through an SSH tunnel"
    assert site.request("/", sec_fetch_site="cross-site", sec_fetch_dest="document")[0] == 200


def test_behind_a_proxy_reading_needs_the_token_too(open_site):
    site = open_site(hosts=["GW.example.org"])
    site.send("pump", "normal")
    for path in READINGS:
        assert site.request(f"{path}?id=pump", host="gw.example.org")[0] == 401
        until(lambda: site.request(f"{path}?id=pump", token=True)[0] == 200)  # noqa: B023
    assert site.request("/healthz")[:2] == (200, {"status": "ok"})
    assert site.request("/", host="gw.example.org")[0] == 200


def test_beyond_loopback_reading_needs_the_token_and_our_own_name():
    access = Access.at("0.0.0.0", (), "x" * 16)
    assert not access.open_to_read
    for host in ("192.0.2.7:8080", socket.gethostname()):
        assert access.refusal({"host": host}, "192.0.2.7") is None
    for host in ("192.0.2.8:8080", "other.example"):
        assert access.refusal({"host": host}, "192.0.2.7")[0] == 400


def test_bad_requests_get_a_reason_and_change_nothing(site):
    site.send("pump", "normal")
    assert site.request("/api/change", b" " * 100_000, True)[0] == 413
    for body in (b"", b"[" * 30_000, b'{"do": "\xff"}', {"do": "forget", "device": "pump"}):
        assert site.request("/api/change", body, True)[0] == 400
    assert site.change(do="pause", paused=True, devise="pump")[0] == 400
    assert site.change(do="pause", paused=True, device="")[0] == 400
    code, answer = site.change(do="adapt", device="nobody")
    assert (code, "knows no device" in answer["error"]) == (409, True)
    for path in ("/../access.py", "/%2e%2e/access.py", "/http-token", "/%00"):
        assert site.request(path)[0] == 404
    status = site.gateway.status()
    assert not (status.paused or status.devices[0].held or status.problems)


def test_the_page_uses_nothing_from_elsewhere(site):
    for path in filter(Path.is_file, STATIC.rglob("*")):
        code, text, headers = site.request(f"/{path.relative_to(STATIC)}")
        text = re.sub(r"\A/\*!.*?\*/", "", text)  # A library's credit line.
        assert code == 200
        assert "default-src 'none'" in headers["content-security-policy"]
        assert set(re.findall(r"https?://[^\"]*", text)) <= {"http://www.w3.org/2000/svg"}
        assert site.page.token not in text


def test_the_token_is_private_and_lasts(tmp_path, monkeypatch):
    monkeypatch.delenv(TOKEN_VARIABLE, raising=False)
    token, _ = load_token(tmp_path)
    assert (tmp_path / "http-token").stat().st_mode & 0o077 == 0
    assert load_token(tmp_path)[0] == token
    (tmp_path / "http-token").write_text("\ufeffas-saved-by-notepad\r\n")
    assert load_token(tmp_path)[0] == "as-saved-by-notepad"
    monkeypatch.setenv(TOKEN_VARIABLE, "short")
    with pytest.raises(UsageError, match="too short"):
        load_token(tmp_path)


def test_serve_runs_the_page_and_logs_no_token(model_folder, broker, tmp_path, edgeda):
    flags = (model_folder, "--mqtt", "--broker", broker.url)
    gateway = Process(tmp_path, *flags, "--http", "0")
    try:
        url, port = re.search(r"http://127.0.0.1:(\d+)/", gateway.ready().log).group(0, 1)
        with urlopen(f"{url}api/status") as answer:
            assert json.load(answer)["running"]
        second = edgeda("serve", *flags, "--http", port, "--state", "other", status=2)
        assert "Give --http a free port" in second.stderr
        gateway.stop()
    finally:
        gateway.kill()
    assert load_token(gateway.state)[0] not in gateway.log


def test_without_the_page_no_web_library_is_loaded():
    program = (
        "import sys, edgeda.cli.main, edgeda.cli.device_text\n"
        "import edgeda.runtime.gateway.server\n"
        "assert not {'starlette', 'uvicorn', 'prometheus_client'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
