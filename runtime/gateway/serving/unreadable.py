"""Senders of whom no message can be read. They become no device, so they are listed here."""

import time
from collections.abc import Sequence

from edgeda.firmware_bridge.batch import Rejected
from edgeda.firmware_bridge.samples import Samples

SENDERS_KEPT, SENDERS_NAMED = 100, 10
LISTED_SECONDS = 24 * 3600.0
# A device that also sends good messages is listed only after this many bad ones in a row.
BAD_RUN = 3


class UnreadableSenders:
    def __init__(self) -> None:
        # For each sender: its bad messages in a row, how many it takes, the last's cause and time.
        self._senders: dict[str, tuple[int, int, str, float]] = {}

    def note(self, message: Rejected, known: bool) -> None:
        if name := message.device:
            count, *_ = self._senders.pop(name, (0,))
            needed = BAD_RUN if known or message.reason == "text" else 1
            self._senders[name] = (count + 1, needed, message.detail, time.monotonic())
            if len(self._senders) > SENDERS_KEPT:
                del self._senders[next(iter(self._senders))]

    def clear(self, messages: Sequence[Samples]) -> None:
        for samples in messages if self._senders else ():
            self._senders.pop(samples.device or "", None)

    def problems(self, now: float) -> list[str]:
        found = [
            f"Nothing that {name} sends can be read ({count:,} so far). {detail}"
            for name, (count, needed, detail, last) in self._senders.items()
            if count >= needed and now - last < LISTED_SECONDS
        ]
        return sorted(found[-SENDERS_NAMED:])
