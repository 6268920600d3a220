"""Whether a device is there, judged by its own usual pace."""

import time

from edgeda.runtime.gateway.records import Memory

PAUSES_KEPT = 5
STEADY_SECONDS = 60.0
SILENT_INTERVALS = 3
# Until a second burst shows a battery sensor's interval, it is taken to be an hour.
FIRST_BURST_INTERVAL = 3600.0


class Presence:
    """Times are monotonic, but for `last_seen`, so that a clock jump changes nothing."""

    def __init__(self, offline_after: float, now: float) -> None:
        self.online = False
        self.last_seen = time.time()
        self._least = offline_after
        self._seen = self._awake_since = now
        self._pauses: list[float] = []
        self._burst: int | None = None
        self._restored = False

    def hear(self, burst: int | None, now: float, wall: float) -> bool:
        """Note a message. Returns whether the device has thereby come online."""
        silence = now - self._seen
        if self._restored:
            # Nobody knows how long this pause was, or whose it was.
            self._restored = False
            self._awake_since += silence
        # Shorter pauses cannot make a device's usual interval matter.
        elif silence * SILENT_INTERVALS > self._least or (silence > 1 and burst != self._burst):
            # A steady sender's first pause is an outage.
            if self._seen - self._awake_since > STEADY_SECONDS:
                self._pauses = [0.0]
            self._pauses = [*self._pauses[1 - PAUSES_KEPT :], silence]
            self._awake_since = now
        self._seen, self.last_seen, self._burst = now, wall, burst
        if self.online:
            return False
        self.online = True
        return True

    def expect(self, interval: float) -> None:
        """The message just heard says how soon the next will follow, so nothing is guessed."""
        self._pauses, self._awake_since = [interval], self._seen

    def has_left(self, now: float) -> bool:
        """Whether the device has just now been silent for too long."""
        silence = now - self._seen
        if self.online and silence > self._least and silence > SILENT_INTERVALS * self.interval():
            self.online = False
            return True
        return False

    def interval(self) -> float:
        """The usual pause between messages. One outage does not count once data flows again."""
        if self._seen - self._awake_since > STEADY_SECONDS:
            return 0.0
        if self._pauses:
            return sorted(self._pauses)[(len(self._pauses) - 1) // 2]
        return 0.0 if self._burst is None else FIRST_BURST_INTERVAL

    def silence(self, now: float) -> float:
        return now - self._seen

    def awake(self) -> float:
        """For how long it had been sending without a pause."""
        return self._seen - self._awake_since

    def restore(self, memory: Memory) -> None:
        self.online, self.last_seen = memory.status.online, memory.status.last_seen
        self._seen -= memory.silence
        self._awake_since = self._seen - memory.awake
        self._pauses = [memory.interval] if memory.interval else []
        self._restored = True
