"""What a gateway's link meets over months: clones, changed topics, access lists, certificates."""

import json
import shutil
import socket
import ssl
import subprocess
from contextlib import ExitStack, closing

import paho.mqtt.client as paho
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgeda.firmware_bridge.transports import mqtt_access, mqtt_client, mqtt_outbox
from edgeda.firmware_bridge.transports.broker import PASSWORD_VARIABLE, Broker
from edgeda.firmware_bridge.transports.mqtt import MqttTransport
from edgeda.firmware_bridge.transports.mqtt_session import KeptSession
from edgeda.firmware_bridge.transports.topics import without_overlap
from support.broker import HOST, PASSWORD, LocalBroker, example_broker, needs_mosquitto
from support.streams import Reader

pytestmark = needs_mosquitto

TOPIC = "edgeda/pump/samples"
STATUS = "edgeda/gateway/test/status"
# Mosquitto 2.1's default: a copy of a message for each subscription that it matches.
DUPLICATING = ("allow_anonymous true", "allow_duplicate_messages true")


def row(value):
    return json.dumps({"values": [[value, 0, 1]]})


@pytest.fixture
def gateway(tmp_path, monkeypatch):
    """Starts a transport as a gateway does, always with the same name and state."""
    monkeypatch.setenv(PASSWORD_VARIABLE, PASSWORD)
    with ExitStack() as stack:

        def start(url, *topics, **login):
            transport = MqttTransport(
                Broker.from_url(url, **login),
                topics=topics or ["edgeda/{device}/samples", "sensor-logger"],
                session=KeptSession(tmp_path / "session.json", "pi"),
                status_topic=STATUS,
            )
            return Reader(stack.enter_context(closing(transport)))

        yield start


@pytest.fixture
def locked(tmp_path, monkeypatch):
    if not all(map(shutil.which, ("openssl", "mosquitto_passwd"))):
        pytest.skip("needs openssl and mosquitto_passwd")
    monkeypatch.setattr(mqtt_access, "QUIET_SECONDS", 0.0)
    monkeypatch.setattr(mqtt_outbox, "RETRY_SECONDS", 0.1)
    with example_broker(tmp_path) as broker:
        allowed = (tmp_path / "acl").read_text()

        def deny(*lines):
            assert set(lines) <= set(allowed.splitlines())
            kept = [line for line in allowed.splitlines() if line not in lines]
            (tmp_path / "acl").write_text("\n".join([*kept, ""]))
            broker.stop()
            broker.start()

        broker.deny = deny
        yield broker


def test_a_session_outlasts_a_restart_and_the_status_follows(broker, gateway):
    device = broker.listen(STATUS)
    first = gateway(broker.url).until_connected()
    device.publish(TOPIC, row(1))
    first.until_rows(1)
    device.publish(TOPIC, row(2))
    first.transport.close()
    device.publish(TOPIC, row(3))
    second = gateway(broker.url).until_connected()
    assert second.until_rows(2)[:, 0].tolist() == [2, 3]
    device.wait_for(STATUS, 3)
    with socket.fromfd(second.transport.fileno(), socket.AF_INET, socket.SOCK_STREAM) as link:
        link.shutdown(socket.SHUT_RDWR)
    assert device.wait_for(STATUS, 4) == [b"online", b"offline", b"online", b"offline"]
    device.publish(TOPIC, row(4))
    assert second.until_rows(3)[-1, 0] == 4
    assert second.until_connected().transport.problem is None


@pytest.mark.parametrize("together", [False, True])
def test_a_clone_takes_no_sample_from_the_original(broker, gateway, together):
    device, first = broker.listen(), gateway(broker.url, "north/{device}")
    if not together:
        first.until_connected()
    second = gateway(broker.url, "south/{device}")
    first.beside, second.beside, sent = [second], [first], []

    def send_north():
        if first.transport.connected:
            device.publish("north/pump", row(len(sent)))
            sent.append(len(sent))
        return first.transport.connected and second.transport.connected

    first.until(send_north)
    device.publish("south/fan", row(-1))
    assert first.until_rows(len(sent))[:, 0].tolist() == sent
    assert second.until_rows(1)[:, 0].tolist() == [-1]
    assert not first.got.rejected and not second.got.rejected
    assert first.transport.client.connections == second.transport.client.connections == 1
    assert "cloned" in (first.transport.problem or second.transport.problem)


def test_a_broker_that_allows_a_user_one_connection(tmp_path, gateway, monkeypatch):
    monkeypatch.setattr(mqtt_client, "RIVAL_WAIT", 0.05)
    lines = ["allow_anonymous true", "use_username_as_clientid true"]
    with LocalBroker(tmp_path, lines) as broker:
        reader = gateway(broker.url, username="gateway")
        reader.until(lambda: KeptSession(tmp_path / "session.json", "pi").one_link)
        reader.transport.close()
        reader = gateway(broker.url, username="gateway").until_connected()
        broker.listen(user="pump").publish(TOPIC, row(1))
        assert len(reader.until_rows(1)) == 1 and not reader.transport.client.hears_refusals
        reader.until(lambda: reader.transport.problem is None)


@pytest.mark.parametrize("remembered", [True, False])
def test_old_subscriptions_end_when_the_topics_change(tmp_path, gateway, remembered):
    with LocalBroker(tmp_path, DUPLICATING) as broker:
        device = broker.listen()
        old = gateway(broker.url, "edgeda/{device}/samples", "old/{device}").until_connected()
        old.transport.close()
        if not remembered:  # as version 0.1.0 left its state
            (tmp_path / "session.json").unlink()
        device.publish(TOPIC, row(0))
        device.publish("old/pump", row(0))
        new = gateway(broker.url, "+/{device}/samples").until_connected()
        new.until(lambda: new.got.samples and new.got.rejected)
        # Its answer to this comes after the broker has read all that went before.
        new.transport.client._link.granted = None
        new.transport.client._link.subscribe(["+/+/samples"])
        new.until(lambda: new.transport.client._link.granted)
        for topic, value in [("old/pump", 0), (TOPIC, 1), (TOPIC, 2)]:
            device.publish(topic, row(value))
        assert new.until_rows(3)[:, 0].tolist() == [0, 1, 2]
        assert len(new.got.rejected) == 1


def test_patterns_that_overlap_serve_a_message_once(tmp_path, gateway):
    with LocalBroker(tmp_path, DUPLICATING) as broker:
        reader = gateway(broker.url, "a/{device}/imu", "a/pump/+").until_connected()
        device = broker.listen()
        for value, topic in enumerate(["a/pump/imu", "a/fan/other", "a/pump/other"]):
            device.publish(topic, row(value))
        assert reader.until_rows(2)[:, 0].tolist() == [0, 2] and not reader.got.rejected


LEVELS = st.lists(st.sampled_from("ab+"), min_size=1, max_size=3)
FILTERS = st.tuples(LEVELS, st.sampled_from([[], ["#"]])).map(lambda x: "/".join(x[0] + x[1]))


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(st.lists(FILTERS, max_size=4), st.lists(st.sampled_from("abc"), min_size=1, max_size=3))
def test_a_wanted_topic_matches_exactly_one_subscription(filters, levels):
    def matches(among):
        return sum(paho.topic_matches_sub(one, "/".join(levels)) for one in among)

    assert min(1, matches(filters)) <= matches(without_overlap(filters)) <= 1


def test_denied_writes_are_named_and_sent_once_allowed(locked, gateway, caplog):
    locked.deny("topic write edgeda/+/event", "topic write edgeda/+/prediction")
    reader = gateway(locked.url, username="gateway").until_connected()
    client, confirmed = reader.transport.client, []
    tickets = [client.publish_confirmed("edgeda/pump/event", b"%d" % n) for n in range(3)]
    client.publish("edgeda/pump/prediction", b"{}")
    reader.until(lambda: "publish to edgeda/pump/event, edgeda/pump/prediction" in caplog.text)
    assert "edgeda/pump/event" in reader.transport.problem and not client.confirmed()
    locked.deny()
    dashboard = locked.listen("edgeda/+/event", user="dashboard")
    reader.until(lambda: confirmed.extend(client.confirmed()) or len(confirmed) == 3)
    assert confirmed == tickets and dashboard.wait_for(count=3) == [b"0", b"1", b"2"]
    reader.until(lambda: reader.transport.problem is None)


@pytest.mark.parametrize(
    ("denied", "words"),
    [
        ((), "does not let us read edgeda/+/samples"),
        (("topic write edgeda/edgeda-check/samples",), "Nothing has arrived on edgeda/+/samples"),
    ],
)
def test_denied_reads_are_named(locked, gateway, monkeypatch, denied, words):
    monkeypatch.setattr(mqtt_access, "ECHO_SECONDS", 0.5)
    locked.deny("topic read edgeda/+/samples", *denied)
    reader = gateway(locked.url, username="gateway")
    reader.until(lambda: words in (reader.transport.problem or ""))
    locked.deny()
    reader.until(lambda: reader.transport.client.connections == 2)
    locked.listen(user="pump").publish(TOPIC, row(1))
    reader.until_rows(1)
    assert reader.transport.problem is None


def test_the_example_files_serve_a_site_under_strict_tls(locked, gateway, monkeypatch):
    topic = "site/north/{device}/samples"
    reader = gateway(locked.tls_url, topic, username="gateway", ca_file=locked.ca_file)
    reader.transport.client.broker.tls.verify_flags |= ssl.VERIFY_X509_STRICT
    dashboard = locked.listen("edgeda/#", user="dashboard")
    reader.until(lambda: reader.transport._access._heard)
    locked.listen(user="pump").publish("site/north/pump/samples", row(1))
    reader.until_rows(1)
    for kind in ("alarm", "health", "state", "event", "availability", "prediction"):
        reader.transport.client.publish_confirmed(f"edgeda/pump/{kind}", b"1")
    reader.until(lambda: len(dashboard.payloads("edgeda/pump/+")) == 6)
    assert reader.transport.problem is None and not reader.got.rejected


def test_an_authority_that_strict_tls_refuses_is_named_as_the_cause(locked, gateway, tmp_path):
    # Mosquitto's own recipe gives the authority no keyUsage.
    command = ["openssl", "req", "-x509", "-key", "ca.key", "-subj", "/CN=edgeda authority"]
    subprocess.run([*command, "-out", "lax.pem"], cwd=tmp_path, check=True)
    reader = gateway(locked.tls_url, username="gateway", ca_file=tmp_path / "lax.pem")
    reader.transport.client.broker.tls.verify_flags |= ssl.VERIFY_X509_STRICT
    reader.until(lambda: reader.transport.problem)
    assert "make-certificates.sh" in reader.transport.problem
    assert HOST in reader.transport.problem and "--ca-file" not in reader.transport.problem
