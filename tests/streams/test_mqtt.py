import json
import logging
import shutil
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, closing, suppress

import pytest

from edgeda.core.errors import TransportError, UsageError
from edgeda.firmware_bridge.decoders.limits import MAX_MESSAGE
from edgeda.firmware_bridge.transports import mqtt_client
from edgeda.firmware_bridge.transports.broker import PASSWORD_VARIABLE, Broker
from edgeda.firmware_bridge.transports.mqtt import MqttTransport
from edgeda.firmware_bridge.transports.topics import TopicPattern
from support.broker import HOST, LocalBroker, needs_mosquitto, until
from support.streams import Reader

TOPIC = "edgeda/pump/samples"
STATUS = "edgeda/gateway/test/status"


def row(value):
    return json.dumps({"values": [[value, 0, 1]]})


@pytest.fixture
def connect():
    with ExitStack() as stack:

        def start(url, login=None, **settings):
            transport = MqttTransport(Broker.from_url(url, **login or {}), **settings)
            return Reader(stack.enter_context(closing(transport)))

        yield start


def warnings(caplog):
    return [record.message for record in caplog.records if record.levelno >= logging.WARNING]


def test_bad_and_retained_messages_are_counted_and_the_next_is_served(broker, connect):
    device = broker.listen()
    device.publish(TOPIC, row(0), retain=True)
    reader = connect(broker.url).until_connected()
    reader.until(lambda: reader.got.rejected)
    for payload in ("{", row(1)):
        device.publish(TOPIC, payload)
    assert reader.until_rows(1).tolist() == [[1, 0, 1]]
    device.publish("sensor-logger", "{")
    reader.until(lambda: len(reader.got.rejected) == 3)
    assert [(r.device, r.reason) for r in reader.got.rejected] == [
        ("pump", "retained"),
        ("pump", "undecodable"),
        ("sensor-logger", "undecodable"),
    ]


def test_a_huge_message_is_skipped(broker, connect):
    reader, device = connect(broker.url).until_connected(), broker.listen()
    for payload in (bytes(2 * MAX_MESSAGE), row(1) + " " * 1_000_000, row(2)):
        device.client.publish(TOPIC, payload, qos=1)
    assert reader.until_rows(2)[:, 0].tolist() == [1, 2]
    assert [rejected.reason for rejected in reader.got.rejected] == ["too large"]


def test_a_device_is_named_by_topic_or_payload_and_never_by_a_wildcard(broker, connect):
    others = []
    topics = ["plant/{device}/+/{device}/#", "shared/imu"]
    reader = connect(broker.url, topics=topics, other={"ha/status": others.append})
    reader.until_connected()
    device, named = broker.listen(), json.dumps({"values": [[1]], "device": "../a/#+\0"})
    device.publish("ha/status", "online")
    for topic, payload in [("plant/l1/x/m2", named), ("shared/imu", named), ("shared/imu", row(1))]:
        device.publish(topic, payload)
    reader.until(lambda: len(reader.got.samples) == 3)
    devices = [samples.device for samples in reader.got.samples]
    assert devices == ["l1.m2", "..%2Fa%2F%23%2B%00", "shared.imu"]
    assert [message.payload for message in others] == [b"online"]


@pytest.mark.parametrize("pattern", ["", "a/#/b", "a/x{device}", "a/{id}", "a+/b"])
def test_a_bad_topic_pattern(pattern):
    with pytest.raises(UsageError, match="not valid"):
        TopicPattern(pattern)


def test_an_absent_and_then_restarting_broker_is_reported_once_each_time(broker, connect, caplog):
    broker.stop()
    reader = connect(broker.url, status_topic=STATUS)
    client = reader.transport.client
    with pytest.raises(TransportError, match="Cannot reach the broker"):
        reader.until(lambda: client.problem)
        client.connect(timeout=0.5)
    assert not client.publish("a", b"1") and client.publish_confirmed("a", b"1") is None
    for count in (1, 2):
        assert len(warnings(caplog)) == count
        broker.start()
        reader.until_connected()
        device = broker.listen(STATUS)
        device.publish(TOPIC, row(count))
        assert len(reader.until_rows(count)) == count
        assert device.wait_for(STATUS)[0] == b"online"
        broker.stop()
        reader.until(lambda: not client.connected)


@needs_mosquitto
def test_a_silent_broker_is_given_up_and_what_it_missed_is_sent_again(broker, connect, caplog):
    reader = connect(broker.url, {"keepalive": 1}).until_connected()
    client, confirmed = reader.transport.client, []
    broker.pause()
    ids = [client.publish_confirmed("state", b"%d" % n, retain=True) for n in range(3)]
    reader.until(lambda: not client.connected)
    assert "stopped answering" in warnings(caplog)[0]
    assert client.confirmed() == []
    broker.stop()
    broker.start()
    reader.until(lambda: confirmed.extend(client.confirmed()) or len(confirmed) == 3)
    assert confirmed == ids
    assert broker.listen("state").wait_for() == [b"2"]


def test_the_outgoing_queue_is_bounded(broker, connect):
    client = connect(broker.url).until_connected().transport.client
    taken = [client.publish_confirmed("a", b"1") for _ in range(mqtt_client.MAX_UNCONFIRMED + 1)]
    assert taken.count(None) == 1
    for _ in range(20):
        client.publish("a", bytes(1 << 20))
    assert client.dropped == 12
    client.close(timeout=0)


@pytest.mark.parametrize(
    ("answers", "cause"),
    [
        ([b"\x20\x02\0\0", b"\x90\x04\0\1\x80\x80"], "refused a subscription"),
        ([b"HTTP/1.1 400 Bad Request\r\n\r\n"], "Cannot reach"),
    ],
)
def test_a_server_that_will_not_serve_us(connect, answers, cause):
    def answer():
        with server.accept()[0] as link:
            for packet in answers:
                link.recv(1000)
                link.sendall(packet)
            if len(answers) > 1:
                link.recv(1000)

    with socket.create_server((HOST, 0)) as server:
        threading.Thread(target=answer, daemon=True).start()
        reader = connect(f"{HOST}:{server.getsockname()[1]}")
        reader.until(lambda: reader.transport.client.problem)
    assert cause in reader.transport.client.problem
    assert reader.transport.client.connections == 0


def test_a_broker_whose_ping_waits_behind_a_backlog_is_not_given_up(connect):
    body = bytes([0, len(TOPIC)]) + (TOPIC + row(1)).encode()

    def answer():
        with server.accept()[0] as link, suppress(OSError):
            for packet in (b"\x20\x02\0\0", b"\x90\x04\0\1\1\1"):
                link.recv(1000)
                link.sendall(packet)
            while True:
                link.sendall(bytes([0x30, len(body)]) + body)
                time.sleep(0.02)

    with socket.create_server((HOST, 0)) as server:
        threading.Thread(target=answer, daemon=True).start()
        reader = connect(f"{HOST}:{server.getsockname()[1]}", {"keepalive": 1})
        reader.until(lambda: len(reader.got.samples) > 130 or reader.transport.client.problem)
    assert reader.transport.client.problem is None


def test_a_crash_while_connecting_reaches_the_caller(broker, connect, monkeypatch):
    monkeypatch.setattr(mqtt_client.MqttLink, "_open", None)
    with pytest.raises(TypeError):
        connect(broker.url).until_connected()


@needs_mosquitto
def test_a_password_comes_from_a_file_or_the_environment_and_is_never_shown(
    tmp_path, connect, caplog, monkeypatch
):
    caplog.set_level(logging.DEBUG)
    users, secret = tmp_path / "users", tmp_path / "secret"
    subprocess.run(["mosquitto_passwd", "-c", "-b", users, "gate", "right-horse"], check=True)
    secret.write_text("right-horse\n")
    with LocalBroker(tmp_path, [f"password_file {users}"]) as broker:
        monkeypatch.setenv(PASSWORD_VARIABLE, "wrong-horse")
        refused = connect(broker.url, {"username": "gate"})
        refused.until(lambda: refused.transport.client.problem)
        assert "Not authorized" in refused.transport.client.problem
        connect(broker.url, {"username": "gate", "password_file": secret}).until_connected()
        monkeypatch.setenv(PASSWORD_VARIABLE, "right-horse")
        accepted = connect(broker.url.replace("//", "//gate@")).until_connected()
    assert "horse" not in caplog.text + repr(accepted.transport.client.broker)


@pytest.mark.parametrize(
    ("url", "login", "cause"),
    [
        ("mqtt://gate:horse@127.0.0.1", {}, "holds a password"),
        ("http://gate:horse@127.0.0.1:80", {}, "not understood"),
        ("mqtt://gate:horse/@127.0.0.1", {}, "not understood"),
        ("mqtt://127.0.0.1", {"ca_file": "ca.pem"}, "without TLS"),
        ("mqtts://127.0.0.1", {"ca_file": "missing.pem"}, "missing.pem"),
    ],
)
def test_a_bad_address(url, login, cause):
    with pytest.raises(UsageError, match=cause) as error:
        Broker.from_url(url, **login)
    assert "horse" not in str(error.value)


@needs_mosquitto
@pytest.mark.skipif(shutil.which("openssl") is None, reason="openssl is not installed")
def test_tls_verifies_the_broker_and_presents_our_certificate(tmp_path, connect):
    pem, key = tmp_path / "both.pem", tmp_path / "both.key"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    names = ["-addext", f"subjectAltName=IP:{HOST}", "-keyout", key, "-out", pem]
    subprocess.run([*command.split(), *names], check=True, capture_output=True)
    lines = [f"cafile {pem}", f"certfile {pem}", f"keyfile {key}", "require_certificate true"]
    ours = {"ca_file": pem, "cert_file": pem, "key_file": key}
    with LocalBroker(tmp_path, [*lines, "allow_anonymous true"]) as broker:
        url = broker.url.replace("mqtt", "mqtts")
        for address, login, cause in [
            (url, {}, "Cannot trust"),
            (url.replace(HOST, "localhost"), ours, "add localhost to its subjectAltName"),
            (url, {"ca_file": pem}, "Cannot"),
        ]:
            transport = connect(address, login).transport
            until(lambda t=transport: t.read() and t.client.problem)
            assert cause in transport.client.problem and not transport.client.connections
        reader = connect(url, ours).until_connected()
        for value in range(20):
            reader.transport.client.publish(TOPIC, row(value).encode().ljust(400_000))
        assert reader.until_rows(20)[:, 0].tolist() == list(range(20))
