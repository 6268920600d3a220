"""One connection to a broker, through paho's interface for outside event loops."""

import select
import socket
import ssl
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

import msgspec
import paho.mqtt.client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from edgeda.firmware_bridge.decoders.limits import MAX_MESSAGE
from edgeda.firmware_bridge.transports.broker import PASSWORD_VARIABLE, Broker

MAX_IN_FLIGHT = 1000
_READ_PACKETS, _READ_BYTES = 1024, 1 << 20  # then the caller gets its turn
_CORK = getattr(socket, "TCP_CORK", None)


class Message(msgspec.Struct, gc=False):
    """`payload` is None if it was over the size limit."""

    topic: str
    payload: bytes | None
    retained: bool


class MqttLink:
    """`read` and `write` never wait, and raise OSError when the link is lost.

    What arrives gathers in `messages`, `answers` (a publication's number, and whether the broker
    took it) and `granted`. Only MQTT 5 can answer no. `resumed` says that the broker knew the name.
    """

    def __init__(self, name: str, kept: bool, mqtt5: bool) -> None:
        self._paho = paho.Client(
            CallbackAPIVersion.VERSION2,
            name,
            clean_session=None if mqtt5 else not kept,
            protocol=paho.MQTTv5 if mqtt5 else paho.MQTTv311,
            reconnect_on_failure=False,
        )
        self.mqtt5 = mqtt5
        self.messages: list[Message] = []
        self.answers: list[tuple[int, bool]] = []
        self.granted: list[ReasonCode] | None = None
        self.resumed = False
        self.window = MAX_IN_FLIGHT
        self.unwritten = 0
        self.opened = 0.0
        self._accepted: ReasonCode | None = None
        self._cause = "it closed the connection"
        self._size = self._packets = 0
        self._next_check = 0.0

    def dial(self, broker: Broker, will: str | None = None) -> "Future[MqttLink]":
        """Names, TCP and TLS can take seconds, so they get a thread until the broker accepts us."""
        result: Future[MqttLink] = Future()

        def work() -> None:
            try:
                self._open(broker, will)
                result.set_result(self)
            except BaseException as error:
                self.close()
                result.set_exception(error)

        threading.Thread(target=work, daemon=True).start()
        return result

    def fileno(self) -> int:
        return self._socket.fileno()

    @property
    def busy(self) -> bool:
        """Whether there is work that waiting on `fileno` would not show."""
        decrypted = isinstance(self._socket, ssl.SSLSocket) and self._socket.pending() > 0
        return decrypted or self._paho.want_write()

    def subscribe(self, filters: list[str]) -> None:
        self._paho.subscribe([(topic, 1) for topic in filters])

    def unsubscribe(self, filters: list[str]) -> None:
        for topic in filters:
            self._paho.unsubscribe(topic)

    def publish(self, topic: str, payload: bytes, qos: int, retain: bool) -> int:
        self.unwritten += len(payload)
        self._packets += 1
        sent = self._paho.publish(topic, payload, qos, retain)
        while sent.rc == paho.MQTT_ERR_QUEUE_SIZE:  # its number is still in use
            sent = self._paho.publish(topic, payload, qos, retain)
        return sent.mid

    def read(self) -> None:
        client, messages, answers = self._paho, self.messages, self.answers
        # With this callback set, paho builds two large objects for each message that it writes.
        client.on_publish = self._on_answer
        self._size, before = 0, len(messages)
        for _ in range(_READ_PACKETS):
            count = len(messages) + len(answers)
            client.loop_read()
            if count == len(messages) + len(answers) or self._size > _READ_BYTES:
                break
        client.on_publish = None
        self._packets += len(messages) - before
        if client.socket() is None:
            raise ConnectionResetError(self._cause)
        if (now := time.monotonic()) > self._next_check:
            self._next_check = now + 0.25
            client.loop_misc()
            if client.socket() is None:
                raise TimeoutError("it stopped answering")

    def write(self) -> None:
        client = self._paho
        if not client.want_write():
            return
        # paho sends each packet by itself. Corked, they leave as one segment.
        cork, self._packets = _CORK if self._packets > 2 else None, 0
        if cork:
            self._socket.setsockopt(socket.IPPROTO_TCP, cork, 1)
        client.loop_write()
        if client.socket() is None:
            raise ConnectionResetError(self._cause)
        if cork:
            self._socket.setsockopt(socket.IPPROTO_TCP, cork, 0)
        if not client.want_write():
            self.unwritten = 0

    def stop_acknowledging(self) -> None:
        """What arrives from now on stays with the broker."""
        self._paho.manual_ack_set(True)

    def leave(self, deadline: float) -> None:
        """Say goodbye, and wait until the broker hangs up."""
        # paho closes at once. With input unread, that resets the link and may lose the last writes.
        with (
            suppress(OSError, ValueError),
            socket.fromfd(self.fileno(), self._socket.family, socket.SOCK_STREAM) as held,
        ):
            self._paho.disconnect(
                properties=_lasting(PacketTypes.DISCONNECT, 0) if self.mqtt5 else None
            )
            self._paho.loop_write()
            while select.select([held], [], [], max(0, deadline - time.monotonic()))[0]:
                if not held.recv(1 << 16) or time.monotonic() > deadline:
                    break
        self.close()

    def close(self) -> None:
        if link := self._paho.socket():
            link.close()

    def _open(self, broker: Broker, will: str | None) -> None:
        client = self._paho
        client.max_inflight_messages = 0
        client.on_connect, client.on_subscribe = self._on_connect, self._on_subscribe
        client.on_message, client.on_log = self._on_message, self._on_log
        # With this callback set, paho leaves writing to `write`.
        client.on_socket_register_write = lambda *_: None
        if broker.tls:
            client.tls_set_context(broker.tls)
        if broker.username:
            client.username_pw_set(broker.username, broker.password)
        if will:
            client.will_set(will, b"offline", qos=1, retain=True)
        # Mosquitto says that a name was in use only if its session outlasts the connection.
        resume: dict[str, Any] = {
            "clean_start": False,
            "properties": _lasting(PacketTypes.CONNECT, 1),
        }
        client.connect(broker.host, broker.port, broker.keepalive, **resume if self.mqtt5 else {})
        self._socket: socket.socket = client.socket()  # type: ignore[assignment]
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        deadline = time.monotonic() + broker.keepalive
        while self._accepted is None:
            self.write()
            if not (self.busy or select.select([self._socket], [], [], 0.1)[0]):
                if time.monotonic() > deadline:
                    raise TimeoutError("it does not answer")
            elif client.loop_read() and self._accepted is None:
                raise ConnectionResetError(self._cause)
        if self._accepted.is_failure:
            raise PermissionError(
                f"it refused us ({self._accepted}). Check --username, and "
                f"{PASSWORD_VARIABLE} or --password-file"
            )
        client.on_log = None
        self.opened = time.monotonic()

    # These only take notes, so none of them can fail.

    def _on_connect(self, _client: Any, _data: Any, flags: Any, code: Any, offered: Any) -> None:
        self._accepted, self.resumed = code, flags.session_present
        self.window = min(self.window, getattr(offered, "ReceiveMaximum", self.window))

    def _on_subscribe(self, _client: Any, _data: Any, _id: int, codes: Any, _more: Any) -> None:
        self.granted = codes

    def _on_message(self, _client: Any, _data: Any, message: paho.MQTTMessage) -> None:
        payload = message.payload
        self._size += len(payload)
        kept = bytes(payload) if len(payload) <= MAX_MESSAGE else None
        try:
            self.messages.append(Message(message.topic, kept, message.retain))
        except UnicodeError:
            return

    def _on_answer(self, _client: Any, _data: Any, number: int, code: Any, _more: Any) -> None:
        self.answers.append((number, not code.is_failure))

    def _on_log(self, _client: Any, _data: Any, level: int, text: str) -> None:
        if level == paho.MQTT_LOG_ERR:
            self._cause = text


def _lasting(packet: int, seconds: int) -> Properties:
    properties = Properties(packet)  # type: ignore[no-untyped-call]
    properties.SessionExpiryInterval = seconds
    return properties
