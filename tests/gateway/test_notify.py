"""Notifications, through Apprise to a web server on loopback."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from edgeda.core.errors import UsageError
from edgeda.runtime.gateway import notifier
from edgeda.runtime.gateway.notifier import Notifier, notify_urls
from edgeda.runtime.gateway.records import Event
from support.broker import until
from support.gateway import START, Sensor

SECRET = "s3cr3t-t0ken"


class Hook(ThreadingHTTPServer):
    """Answers with `status` once `open` is set. `taken` has what it accepted."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/hook?token={SECRET}"
        self.status, self.tries, self.taken, self.open = 200, 0, [], threading.Event()
        self.open.set()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body, hook = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.server
        hook.tries += 1
        hook.open.wait()
        if (status := hook.status) == 200:
            hook.taken.append(body | {"path": self.path})
        self.send_response(status)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def hook():
    with Hook() as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.open.set()
        server.shutdown()


def test_an_alarm_is_told_once_despite_a_hung_server_failures_and_a_crash(serve, broker, hook):
    hook.open.clear()
    hook.status, environment = 500, os.environ | {"EDGEDA_NOTIFY": hook.url}
    gateway, listener = serve(env=environment).ready(), broker.listen("edgeda/+/prediction")
    pump = Sensor("pump")
    pump.send(listener, "rattle", 8)
    until(lambda: hook.tries)
    pump.send(listener, "rattle", 8)
    listener.wait_for("edgeda/pump/prediction", pump.windows)
    hook.open.set()
    until(lambda: hook.tries > 1)
    status = gateway.status(lambda status: status.problems)
    assert "Cannot deliver" in status.problems[0]
    gateway.kill()
    assert SECRET not in gateway.log + repr(status)

    hook.status = 200
    gateway = serve(env=environment).ready()
    (told,) = until(lambda: hook.taken)
    assert (told["title"], told["path"]) == ("pump: danger", f"/hook?token={SECRET}")
    assert "Alarm: rattle." in told["message"]
    gateway.stop()
    serve(env=environment).ready().stop()
    assert len(hook.taken) == 1
    stored = (path.read_bytes() for path in gateway.state.rglob("*") if path.is_file())
    assert not any(SECRET.encode() in content for content in stored)


def test_a_flood_of_alarms_becomes_few_messages_that_count_them_all(hook, monkeypatch):
    monkeypatch.setattr(notifier, "BURST", 2)
    monkeypatch.setattr(notifier, "PAUSE_SECONDS", 3600)
    teller = Notifier([hook.url], ["alarm"], "shed")
    for number in range(50):
        teller.tell(Event(f"pump-{number}", "alarm", START, "Alarm: rattle.", level="warning"))
        teller.tell(Event(f"pump-{number}", "drift", START, "It drifts."))
        until(lambda: len(hook.taken) > min(number, 1))  # noqa: B023
    assert len(hook.taken) == 2
    teller.close()
    until(lambda: len(hook.taken) == 3)
    assert hook.taken[-1]["title"] == "48 events on shed"
    assert "And 28 more" in hook.taken[-1]["message"]


def test_urls_come_from_a_file_and_no_message_repeats_one(tmp_path, caplog, monkeypatch):
    monkeypatch.delenv("EDGEDA_NOTIFY", raising=False)
    file, url = tmp_path / "urls", f"json://me:{SECRET}@127.0.0.1/a"
    file.write_bytes(f"\ufeff# Night shift\r\n\r\n {url} \r\n".encode())
    assert notify_urls([], file) == (url,)
    assert not caplog.text
    notify_urls([url], None)
    with pytest.raises(UsageError) as refusal:
        Notifier([f"nosuch://{SECRET}"], ["alarm"], "shed")
    assert SECRET not in caplog.text + str(refusal.value)
