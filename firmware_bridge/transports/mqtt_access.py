"""Finds out what a broker's access list keeps from us. Mosquitto's does so without a word."""

import math
import time
from collections.abc import Sequence

from edgeda.firmware_bridge.transports.base import log
from edgeda.firmware_bridge.transports.mqtt_client import MqttClient
from edgeda.firmware_bridge.transports.topics import TopicPattern

CHECK_LEVEL = "edgeda-check"
CHECK_PAYLOAD = b'{"edgeda": "checking that this topic can be read"}'

QUIET_SECONDS = 5.0  # a subscription that brings nothing for this long is checked
ECHO_SECONDS = 5.0
REPEAT_SECONDS = 60.0


class AccessCheck:
    """Sends a message to each quiet subscription. If it does not come back, reading is denied."""

    def __init__(self, client: MqttClient, filters: Sequence[str]) -> None:
        self._client = client
        # Other programs would get a check on a fixed topic too, so it is the last resort.
        wild = [f for f in filters if "+" in f or "#" in f]
        self._patterns = [TopicPattern(f) for f in wild or filters]
        self._topics = {
            p.filter.replace("+", CHECK_LEVEL).replace("#", CHECK_LEVEL): p for p in self._patterns
        }
        self._heard: set[TopicPattern] = set()
        self._ever_heard: set[TopicPattern] = set()
        self._asked: list[str] = []
        self._unread: str | None = None
        self._connections = 0
        self._due = math.inf
        self._messages = 0
        self._say_at = 0.0
        self._said: str | None = None

    @property
    def problem(self) -> str | None:
        refused = [topic for topic in self._client.refused if topic not in self._topics]
        more = f" and {len(refused) - 3} more" if len(refused) > 3 else ""
        unwritten = (
            f"The broker does not let us publish to {', '.join(refused[:3])}{more}, so nobody gets "
            "those messages. Allow writing there in its ACL."
        )
        return " ".join(filter(None, (self._unread, unwritten if refused else None))) or None

    def hear(self, topic: str) -> None:
        """Note a topic on which a message has come."""
        self._heard.update(p for p in self._patterns if p.match(topic) is not None)
        self._ever_heard |= self._heard
        if self._unread and len(self._heard) == len(self._patterns):
            self._unread = None

    def tend(self, messages: int) -> bool:
        """Call with the count of each read. True if `hear` has to be told of all topics anew."""
        client, now = self._client, time.monotonic()
        self._messages += messages
        if client.connections != self._connections:
            self._connections, self._due, self._asked = client.connections, now + QUIET_SECONDS, []
        if now > self._say_at:
            problem, self._say_at = self.problem, now + 1
            if problem and problem != self._said:
                log.warning("%s", problem)
            self._said = problem
        if now < self._due or not client.connected:
            return False
        if self._asked:
            self._conclude()
            self._asked, self._due, self._messages = [], now + REPEAT_SECONDS, 0
            return False
        # The list may have changed, if all has gone quiet.
        if anew := bool(self._heard) and not self._messages:
            self._heard.clear()
        self._asked = [topic for topic, p in self._topics.items() if p not in self._heard]
        for topic in self._asked:
            client.ask_permission(topic, CHECK_PAYLOAD)
        self._due, self._messages = now + (ECHO_SECONDS if self._asked else REPEAT_SECONDS), 0
        return anew

    def _conclude(self) -> None:
        client = self._client
        lost = [topic for topic in self._asked if self._topics[topic] not in self._heard]
        sure = [topic for topic in lost if client.hears_refusals and topic not in client.refused]
        filters = ", ".join(self._topics[topic].filter for topic in sure or lost)
        self._unread = None
        if sure:
            self._unread = (
                f"The broker does not let us read {filters}, so no samples arrive there. "
                "Allow reading in its ACL."
            )
        elif any(self._topics[topic] not in self._ever_heard for topic in lost):
            self._unread = (
                f"Nothing has arrived on {filters}. If devices are sending, the broker's ACL does "
                f"not let us read it. To have that checked, allow writing to {lost[0]}."
            )
