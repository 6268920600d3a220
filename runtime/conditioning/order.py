"""Puts numbered messages back in order, and knows the ones that it has seen."""

from array import array
from typing import Literal

from edgeda.core.signal import Floats
from edgeda.firmware_bridge.samples import Samples

REMEMBERED = 64  # three times what a broker keeps in flight, and so may send again
MAX_HELD = 16
HOLD_SECONDS = 2.0

_COUNTER_WRAPS = (1 << 8, 1 << 16, 1 << 32)

Place = Literal["next", "early", "late", "lost", "reset"]


def fingerprint(samples: Samples, data: bytes) -> int:
    """With the first values in it, a rebooted board's message 0 differs from the last one's."""
    return hash((samples.seq, samples.t, samples.burst, data[:64]))


class Order:
    __slots__ = ("_missed", "_recent", "_slot", "deadline", "expected", "held")

    def __init__(self) -> None:
        self._recent = array("q", bytes(8 * REMEMBERED))
        self._slot = 0
        self._missed: tuple[int, ...] = ()
        self.expected: int | None = None
        self.held: dict[int, Samples] = {}
        self.deadline = 0.0  # when to stop waiting for the message before those held

    def remember(self, mark: int) -> None:
        self._slot = slot = (self._slot + 1) % REMEMBERED
        self._recent[slot] = mark

    def has_seen(self, mark: int) -> bool:
        return mark in self._recent

    def place(self, seq: int | None) -> Place:
        expected = self.expected
        if seq is None or expected is None or seq in (expected, expected - 1):
            return "next"  # the same number on new values: the sender does not count
        if seq == 0 and expected in _COUNTER_WRAPS:
            return "next"
        if seq > expected:
            return "early" if seq - expected < REMEMBERED and seq not in self.held else "lost"
        return "late" if seq in self._missed and expected - seq < REMEMBERED else "reset"

    def hold(self, seq: int, samples: Samples, arrived: float) -> None:
        if not self.held:
            self.deadline = arrived + HOLD_SECONDS
        self.held[seq] = samples

    def overdue(self, now: float) -> bool:
        return bool(self.held) and (len(self.held) > MAX_HELD or now >= self.deadline)

    def advance(self, seq: int | None) -> None:
        """Move past `seq`, noting what was skipped: it is late if it still comes."""
        if seq is not None and self.expected is not None:
            if seq > self.expected:
                skipped = range(max(self.expected, seq - REMEMBERED), seq)
                self._missed = (*self._missed, *skipped)[-REMEMBERED:]
            elif seq < self.expected:
                self._missed = ()
        self.expected = None if seq is None else seq + 1


class Repeats:
    """Notices a sender that is stuck on its last message. Twice may only be a resend."""

    __slots__ = ("_count", "_data", "_mark", "_window")

    COMPARED_BYTES = 4096

    def __init__(self, window: int) -> None:
        self._window = window
        self._data, self._mark, self._count = b"", 0, 0

    def same_values(self, data: bytes, values: Floats) -> bool:
        """For a new message of several rows, which ends in `data`."""
        data, self._mark = data[-self.COMPARED_BYTES :], 0
        if data != self._data:
            self._data, self._count = data, 0
            return False
        self._count += 1
        long = self._count >= 2 and self._count * len(values) >= self._window
        # Whether rows may all be alike depends on the model's source: see `window_faults`.
        return long and bool((values != values[0]).any())

    def same_message(self, mark: int) -> bool:
        """For a message that was seen before, `seq` and `t` included."""
        self._count = self._count + 1 if mark == self._mark else 1
        self._mark = mark
        return self._count >= 2
