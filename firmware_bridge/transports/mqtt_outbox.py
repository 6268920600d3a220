"""QoS 1 messages, from being queued until the broker has taken them."""

import itertools
import time
from collections import deque
from typing import NamedTuple

from edgeda.firmware_bridge.transports.mqtt_link import MqttLink

RETRY_SECONDS = 5.0
_HELD_A_TOPIC = 100
_UNREAD_CONFIRMATIONS = 65_536


class Publication(NamedTuple):
    """`ticket` is 0 if nobody waits to hear of it."""

    ticket: int
    topic: str
    payload: bytes
    retain: bool


class Outbox:
    """What the broker refuses is held in `refused`, by topic, and offered again now and then."""

    def __init__(self) -> None:
        self.size = 0
        self.confirmed: deque[int] = deque(maxlen=_UNREAD_CONFIRMATIONS)
        self.refused: dict[str, deque[Publication]] = {}
        self.queued: deque[Publication] = deque()
        self.in_flight: dict[int, Publication] = {}
        self._tickets = itertools.count(1)
        self._link: MqttLink | None = None
        self._retry_at = 0.0

    def __len__(self) -> int:
        return len(self.queued) + len(self.in_flight)

    def add(self, topic: str, payload: bytes, retain: bool, wanted: bool = True) -> int:
        ticket = next(self._tickets) if wanted else 0
        self._offer_again(topic)
        self._queue(Publication(ticket, topic, payload, retain))
        return ticket

    def send(self, link: MqttLink) -> None:
        if link is not self._link:
            self._link = link
            self.queued.extendleft(reversed(self.in_flight.values()))
            self.in_flight.clear()
        if link.answers:
            self._settle(link)
        if self.refused and time.monotonic() > self._retry_at:
            self._retry_at = time.monotonic() + RETRY_SECONDS
            for topic in self.refused:
                self._offer_again(topic)
        while self.queued and len(self.in_flight) < link.window:
            sent = self.queued.popleft()
            self.in_flight[link.publish(sent.topic, sent.payload, 1, sent.retain)] = sent

    def _queue(self, publication: Publication) -> None:
        self.size += len(publication.payload)
        self.queued.append(publication)

    def _offer_again(self, topic: str) -> None:
        held = self.refused.get(topic)
        while held:
            self._queue(held.popleft())

    def _settle(self, link: MqttLink) -> None:
        for number, taken in link.answers:
            if (sent := self.in_flight.pop(number, None)) is None:
                continue
            self.size -= len(sent.payload)
            if taken:
                # What is still held is older than this, which has replaced it if it is retained.
                if not sent.retain:
                    self._offer_again(sent.topic)
                self._done(sent, *self.refused.pop(sent.topic, ()))
                continue
            held = self.refused.setdefault(sent.topic, deque())
            held.append(sent)
            if len(held) > (_HELD_A_TOPIC if sent.ticket and not sent.retain else 1):
                self._done(held.popleft())
        link.answers.clear()

    def _done(self, *publications: Publication) -> None:
        self.confirmed.extend(sent.ticket for sent in publications if sent.ticket)
