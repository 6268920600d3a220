"""An MQTT client that never blocks its caller and outlives its broker."""

import math
import secrets
import ssl
import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress

from edgeda.core.errors import TransportError
from edgeda.firmware_bridge.transports.base import Outage, log, wait
from edgeda.firmware_bridge.transports.broker import Broker
from edgeda.firmware_bridge.transports.mqtt_link import MAX_IN_FLIGHT, Message, MqttLink
from edgeda.firmware_bridge.transports.mqtt_outbox import Outbox
from edgeda.firmware_bridge.transports.mqtt_session import KeptSession

MAX_QUEUED_BYTES = 8 << 20
MAX_UNCONFIRMED = MAX_IN_FLIGHT
# A rival with our name takes it back from us, usually at once. So many early losses show one.
RIVAL_WAIT, RIVAL_SECONDS, RIVAL_TAKEOVERS = 1.0, 3.0, 3
# Behind a login, a topic's QoS 0 message goes at QoS 1 this often, to hear whether it is allowed.
RECHECK_SECONDS = 60.0


class MqttClient:
    """Use it from one thread, and call `receive` at least once a second.

    `status_topic` holds `online` once subscribed, and otherwise `offline`.

    With a `session` the broker keeps the messages for us while we are away, and we publish on a
    second link, in MQTT 5. Only that version tells when an ACL drops a message, but paho takes
    twice as long to receive in it. That link also opens first, so a gateway with our name shows
    itself there, before any sample can go to the wrong one.
    """

    def __init__(
        self,
        broker: Broker,
        subscriptions: Sequence[str] = (),
        session: KeptSession | None = None,
        status_topic: str | None = None,
    ) -> None:
        self.broker = broker
        self.connected = False
        self.connections = 0
        self.dropped = 0
        self.unknown_subscriptions = False  # whether the session may hold some that we did not make
        self._subscriptions = list(subscriptions)
        self._session = session
        self._status_topic = status_topic
        self._outage = Outage(broker.url, longest_pause=2.0)
        self._outbox = Outbox()
        self._link: MqttLink | None = None
        self._dialling: Future[MqttLink] | None = None
        self._outlet: MqttLink | None = None
        self._outlet_dialling: Future[MqttLink] | None = None
        self._want_outlet()
        self._outlet_pause = 0.0
        self._takeovers = 0
        self._checks = bool(session and (broker.username or broker.tls))
        self._checked: set[str] = set()
        self._recheck_at = 0.0
        self._early: list[Message] = []

    @property
    def problem(self) -> str | None:
        """Why there is no connection."""
        return self._outage.problem

    @property
    def refused(self) -> list[str]:
        """The topics on which the broker turned down our last message."""
        return list(self._outbox.refused)

    @property
    def hears_refusals(self) -> bool:
        return self._outlet is not None

    @property
    def unsent(self) -> int:
        """Bytes that are queued, or sent and not yet confirmed."""
        link = self._outlet or self._link
        return max(link.unwritten if link else 0, self._outbox.size)

    def fileno(self) -> int | None:
        return self._link.fileno() if self._link else None

    def patience(self) -> float:
        link, outlet = self._link, self._outlet
        if link is None:
            opening = self._dialling or self._outlet_dialling or outlet
            return 0.005 if opening else self._outage.time_to_retry()
        if link.busy or (outlet and (outlet.busy or self._outbox.queued)):
            return 0.002
        if self._outlet_dialling or (outlet and self._outbox.in_flight):
            return 0.02
        return 0.25 if outlet else min(1.0, max(0.005, self._outlet_due - time.monotonic()))

    def connect(self, timeout: float = 10.0) -> None:
        """Wait for the first connection, for commands that are of no use without one."""
        deadline = time.monotonic() + timeout
        while not self.connected:
            if time.monotonic() > deadline:
                raise TransportError(self.problem or f"{self.broker.url} does not answer.")
            wait([self], 0.1)
            self._early = self.receive()

    def receive(self) -> list[Message]:
        """The messages that have arrived, already acknowledged."""
        messages, self._early = self._early, []
        if self._session:
            self._tend_outlet(self._session)
        if link := self._link or self._dial():
            try:
                link.read()
                if not self.connected:
                    self._shake_hands(link)
            except OSError as error:
                self._fail(error)
            messages += link.messages
            link.messages.clear()
            self.flush()
        return messages

    def publish(self, topic: str, payload: bytes, retain: bool = False) -> bool:
        """Queue a QoS 0 message for `flush`. Offline or with a full queue, it is dropped."""
        link = self._outlet or self._link
        if link is None or link.unwritten >= MAX_QUEUED_BYTES:
            self.dropped += 1
            return False
        outbox = self._outbox
        if self._checks and topic not in self._checked and len(outbox) < link.window:
            self._checked.add(topic)
            outbox.add(topic, payload, retain, wanted=False)
            outbox.send(link)
        else:
            link.publish(topic, payload, 0, retain)
        return True

    def publish_confirmed(self, topic: str, payload: bytes, retain: bool = False) -> int | None:
        """Queue a QoS 1 message, which is then sent until its id shows in `confirmed`.

        None means that it was not taken: we are offline, or too much is unconfirmed.
        """
        link = self._outlet or self._link
        full = len(self._outbox) >= MAX_UNCONFIRMED or self.unsent > MAX_QUEUED_BYTES
        if full or not (self.connected and link):
            return None
        ticket = self._outbox.add(topic, payload, retain)
        self._outbox.send(link)
        return ticket

    def ask_permission(self, topic: str, payload: bytes) -> None:
        """Publish only to see whether `topic` then shows in `refused`."""
        self._outbox.add(topic, payload, False, wanted=False)

    def confirmed(self) -> list[int]:
        """The ids that the broker has confirmed since the last call."""
        ids = list(self._outbox.confirmed)
        self._outbox.confirmed.clear()
        return ids

    def unsubscribe(self, filters: Sequence[str]) -> None:
        """Take these from the session, unless they are our subscriptions."""
        if self._link:
            self._link.unsubscribe([f for f in filters if f not in self._subscriptions])

    def flush(self) -> None:
        if (link := self._link) is None:
            return
        self._outbox.send(self._outlet or link)
        try:
            link.write()
        except OSError as error:
            self._fail(error)
        try:
            if self._outlet:
                self._outlet.write()
        except OSError as error:
            self._lose_outlet(error)

    def close(self, timeout: float = 2.0) -> None:
        """Send what is queued and take leave. What arrives meanwhile stays with the broker."""
        _hang_up(self._dialling)
        _hang_up(self._outlet_dialling)
        links = [link for link in (self._outlet, self._link) if link]
        deadline = time.monotonic() + timeout
        with suppress(OSError):
            if self.connected:
                links[-1].stop_acknowledging()
                self._announce(b"offline")
                while time.monotonic() < deadline:
                    links[0].read()
                    self._outbox.send(links[0])
                    for link in links:
                        link.write()
                    if not (self._outbox or any(link.busy for link in links)):
                        break
                    wait([], 0.01, [links[0].fileno()])
                for link in links:
                    link.leave(deadline)
        for link in links:
            link.close()
        self._link = self._outlet = self._dialling = self._outlet_dialling = None
        self.connected = False

    def _dial(self) -> MqttLink | None:
        if self._dialling is None:
            if self._outage.time_to_retry() <= 0 and not self._may_have_rival():
                session = self._session
                name = session.name if session else f"edgeda-{secrets.token_hex(6)}"
                link = MqttLink(name, kept=session is not None, mqtt5=False)
                self._dialling = link.dial(self.broker, self._status_topic)
        elif self._dialling.done():
            dialled, self._dialling = self._dialling, None
            try:
                self._link = dialled.result()
            except OSError as error:
                self._fail(error)
            else:
                self._subscribe(self._link)
        return self._link

    def _may_have_rival(self) -> bool:
        """Our name was in use a moment ago: by a rival, or by ourselves before a power cut."""
        if self._outlet is None:
            return self._outlet_due < time.monotonic() + RIVAL_SECONDS
        young = time.monotonic() - self._outlet.opened < RIVAL_WAIT
        return self._outlet.resumed and young and not self.connections

    def _subscribe(self, link: MqttLink) -> None:
        if self._subscriptions:
            link.subscribe(self._subscriptions)
        if self._session and link.resumed:
            self.unknown_subscriptions |= self._session.filters is None
            self.unsubscribe(self._session.filters or ())

    def _shake_hands(self, link: MqttLink) -> None:
        if self._subscriptions:
            if link.granted is None:
                return
            answers = zip(self._subscriptions, link.granted, strict=False)
            refused = ", ".join(topic for topic, code in answers if code.is_failure)
            if all(code.is_failure for code in link.granted):
                raise PermissionError(f"it refused a subscription to {refused}. Check its ACL")
            if refused:
                log.warning("%s refused a subscription to %s.", self.broker.url, refused)
        if self._session:
            self._session.subscribed(self._subscriptions)
            self._want_outlet()
        self.connected = True
        self.connections += 1
        self._outage.ended()
        self._announce(b"online")

    def _announce(self, status: bytes) -> None:
        if self._status_topic:
            self._outbox.add(self._status_topic, status, True, wanted=False)

    def _want_outlet(self) -> None:
        self._outlet_due = 0.0 if self._session and not self._session.one_link else math.inf

    def _tend_outlet(self, session: KeptSession) -> None:
        now = time.monotonic()
        if now > self._recheck_at:
            self._recheck_at = now + RECHECK_SECONDS
            self._checked.clear()
        try:
            if self._outlet:
                self._outlet.read()
                self._outlet.messages.clear()
                self._outlet.write()
            elif self._outlet_dialling is None:
                if now >= self._outlet_due and self._outage.time_to_retry() <= 0:
                    outlet = MqttLink(session.name.replace("-", "_"), kept=False, mqtt5=True)
                    self._outlet_dialling = outlet.dial(self.broker)
            elif self._outlet_dialling.done():
                dialled, self._outlet_dialling = self._outlet_dialling, None
                self._outlet = dialled.result()
                self._outlet.stop_acknowledging()
        except OSError as error:
            self._lose_outlet(error)

    def _lose_outlet(self, error: OSError) -> None:
        """The other link carries everything meanwhile, and says what is wrong with the broker."""
        outlet, self._outlet, now = self._outlet, None, time.monotonic()
        if outlet is None:
            self._outlet_due = now + RECHECK_SECONDS
            return
        outlet.close()
        young = now - outlet.opened < RIVAL_SECONDS
        self._outlet_pause = min(2 * self._outlet_pause, 2.0) if young else 0.0
        self._outlet_due = now + self._outlet_pause
        self._outlet_pause = max(self._outlet_pause, 0.02)
        if self._link is None and self._dialling is None:
            self._count_takeover(outlet, error)

    def _count_takeover(self, link: MqttLink, error: OSError) -> None:
        """A broker closes a connection, with no reason given, when another takes its name."""
        young = time.monotonic() - link.opened < RIVAL_SECONDS
        taken = young and link.resumed and isinstance(error, ConnectionResetError)
        self._takeovers = self._takeovers + 1 if taken else 0
        session = self._session
        if session and self._takeovers >= RIVAL_TAKEOVERS and not session.one_link:
            self._takeovers = 0
            session.give_way()
            _hang_up(self._outlet_dialling)
            if self._outlet:
                self._outlet.close()
            self._outlet = self._outlet_dialling = None
            self._want_outlet()

    def _fail(self, error: OSError) -> None:
        cause, url = error.strerror or str(error), self.broker.url
        if isinstance(error, ssl.SSLCertVerificationError):
            advice = self.broker.advice(error)
            self._outage.failed(f"Cannot trust {url}: {error.verify_message}. {advice}", "trust")
        elif isinstance(error, PermissionError | ssl.SSLError) and not self.connected:
            self._outage.failed(f"Cannot use the broker at {url}: {cause}.", "refused")
        elif self.connected:
            self._outage.failed(f"Lost the broker at {url}: {cause}.")
        else:
            advice = "Start it, or check --broker."
            self._outage.failed(f"Cannot reach the broker at {url}: {cause}. {advice}")
        link, self._link, self.connected = self._link, None, False
        self._want_outlet()
        if link:
            link.close()
            self._count_takeover(link, error)
        else:
            self._takeovers = 0


def _hang_up(dialling: Future[MqttLink] | None) -> None:
    def close(dialled: Future[MqttLink]) -> None:
        if dialled.exception() is None:
            dialled.result().close()

    if dialling:
        dialling.add_done_callback(close)
