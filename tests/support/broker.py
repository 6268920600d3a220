"""A broker of the test's own, on this machine only: Mosquitto if installed, else amqtt."""

import getpass
import os
import re
import shutil
import signal
import socket
import subprocess
import threading
import time
from pathlib import Path

import paho.mqtt.client as paho
import pytest

from edgeda.firmware_bridge.transports.embedded import HOST, EmbeddedBroker, free_port

MOSQUITTO = shutil.which(
    "mosquitto", path=f"{os.environ.get('PATH', '')}:/usr/sbin:/usr/local/sbin"
)
EXAMPLE = Path(__file__).parents[2] / "examples" / "mosquitto"
PASSWORD = "correct-horse-battery"
needs_mosquitto = pytest.mark.skipif(MOSQUITTO is None, reason="Mosquitto is not installed")
DEADLINE = 60


def until(condition, timeout=DEADLINE):
    """Wait for `condition()` to be true, and return what it gave."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting after {timeout} s"
        time.sleep(0.01)
    return result


class LocalBroker:
    """It keeps its port over `stop` and `start`. `settings` are lines for mosquitto.conf."""

    def __init__(self, folder, settings=("allow_anonymous true",), embedded=MOSQUITTO is None):
        self.port = free_port()
        self.url = f"mqtt://{HOST}:{self.port}"
        self.process = None
        self._embedded = EmbeddedBroker(self.port) if embedded else None
        self._config = folder / f"mosquitto-{self.port}.conf"
        self._log = folder / f"mosquitto-{self.port}.log"
        self._listeners = []
        common = [f"user {getpass.getuser()}", "max_queued_messages 100000", "set_tcp_nodelay true"]
        self._config.write_text("\n".join([*common, f"listener {self.port} {HOST}", *settings, ""]))

    def start(self):
        if self._embedded:
            self._embedded.start()
            self.process = self._embedded.process
            return
        with self._log.open("a") as log:
            self.process = subprocess.Popen([MOSQUITTO, "-c", self._config], stdout=log, stderr=log)
        until(self._accepts)

    def _accepts(self):
        assert self.process.poll() is None, self._log.read_text()
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0

    def stop(self):
        """As in a crash: sessions and retained messages are gone."""
        if self._embedded:
            self._embedded.stop()
        elif self.process:
            self.process.kill()
            self.process.wait()
        self.process = None

    def pause(self):
        """Go silent, with every connection left open."""
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def reload(self):
        self.process.send_signal(signal.SIGHUP)

    def listen(self, *topics, user=None):
        """A `Listener` that is closed with the broker."""
        self._listeners.append(Listener(self, *topics, user=user))
        return self._listeners[-1]

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        for listener in self._listeners:
            listener.close()
        self.stop()


def example_broker(folder, users=("gateway", "worker", "dashboard", "pump")):
    """Mosquitto as in examples/, on loopback. All have `PASSWORD`; `tls_url` needs `ca_file`."""
    script = EXAMPLE / "make-certificates.sh"
    subprocess.run(["sh", script, "localhost", HOST], cwd=folder, check=True, capture_output=True)
    (folder / "passwords").write_text("".join(f"{user}:{PASSWORD}\n" for user in users))
    subprocess.run(["mosquitto_passwd", "-U", folder / "passwords"], check=True)
    shutil.copy(EXAMPLE / "acl", folder)
    tls_port = free_port()
    text = re.sub(r"/etc/mosquitto(/certs)?", str(folder), (EXAMPLE / "edgeda.conf").read_text())
    text = re.sub(r"(?m)^listener 1883.*", "", text)
    text = text.replace("listener 8883", f"listener {tls_port} {HOST}")
    broker = LocalBroker(folder, [f"persistence_location {folder}/", text])
    broker.tls_url, broker.ca_file = f"mqtts://{HOST}:{tls_port}", folder / "ca.pem"
    return broker


class Listener:
    """Plain paho, as any other program would use it. It also publishes, and it reconnects."""

    def __init__(self, broker, *topics, user=None):
        self.messages = []
        self._topics = [(topic, 1) for topic in topics]
        self._ready = threading.Event()
        self.client = paho.Client(paho.CallbackAPIVersion.VERSION2)
        if user:
            self.client.username_pw_set(user, PASSWORD)
        self.client.reconnect_delay_set(0.05, 0.2)
        self.client.on_connect = self._subscribe
        self.client.on_subscribe = lambda *_: self._ready.set()
        self.client.on_message = lambda _client, _data, message: self.messages.append(message)
        self.client.connect(HOST, broker.port)
        self.client.loop_start()
        assert self._ready.wait(DEADLINE)

    def _subscribe(self, *_):
        if self._topics:
            self.client.subscribe(self._topics)
        else:
            self._ready.set()

    def payloads(self, topic="#"):
        return [m.payload for m in list(self.messages) if paho.topic_matches_sub(topic, m.topic)]

    def wait_for(self, topic="#", count=1):
        """The payloads on `topic`, once there are `count` of them."""
        until(lambda: len(self.payloads(topic)) >= count)
        return self.payloads(topic)

    def publish(self, topic, payload, retain=False):
        self.client.publish(topic, payload, qos=1, retain=retain).wait_for_publish(DEADLINE)

    def close(self):
        self.client.disconnect()
        self.client.loop_stop()


@pytest.fixture
def broker(tmp_path_factory):
    with LocalBroker(tmp_path_factory.mktemp("broker")) as running:
        yield running
