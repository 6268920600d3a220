"""What a Windower hands back, and the ledger of what became of every sample."""

from collections.abc import Sequence
from typing import Literal

import msgspec
import numpy as np

from edgeda.core.signal import Floats, Signal

EndReason = Literal["burst", "silence", "gap", "lost", "reset", "invalid", "changed", "flush"]
NoticeKind = Literal["channels", "units", "rate", "short", "invalid", "lost"]


class End(msgspec.Struct, frozen=True, gc=False):
    """A segment ended. `after` counts the windows of the same Cut that came before its end."""

    after: int
    reason: EndReason


class Notice(msgspec.Struct, frozen=True, gc=False):
    """Something about the stream that its owner should hear."""

    kind: NoticeKind
    message: str


class Cut(msgspec.Struct, gc=False):
    """Windows `x` (n, channels, samples) that start at times `t`. There may be none.

    `frozen` says that the sender only repeats its last message.
    """

    x: Floats
    t: list[float]
    ends: Sequence[End] = ()
    notices: Sequence[Notice] = ()
    frozen: bool = False


class Ledger:
    """Gathers one call's results into a Cut, and counts dropped rows by reason."""

    __slots__ = ("_ends", "_notices", "_said", "_shape", "_t", "_x", "dropped", "frozen")

    def __init__(self, signal: Signal) -> None:
        self._shape = (0, len(signal.channels), signal.window)
        self._x: list[Floats] = []
        self._t: list[float] = []
        self._ends: list[End] = []
        self._notices: list[Notice] = []
        self._said: dict[NoticeKind, str] = {}
        self.dropped: dict[str, int] = {}
        self.frozen = False

    def add(self, x: Floats, t: list[float]) -> None:
        self._x.append(x)
        self._t += t

    def end(self, reason: EndReason) -> None:
        self._ends.append(End(len(self._t), reason))

    def drop(self, reason: str, rows: int) -> None:
        if rows:
            self.dropped[reason] = self.dropped.get(reason, 0) + rows

    def say(self, kind: NoticeKind, message: str) -> None:
        if self._said.get(kind) != message:
            self._said[kind] = message
            self._notices.append(Notice(kind, message))

    def collect(self) -> Cut | None:
        parts = self._x
        if len(parts) == 1:
            cut = Cut(parts.pop(), self._t)
        elif parts or self._ends or self._notices or self.frozen:
            cut = Cut(np.concatenate([np.empty(self._shape, np.float32), *parts]), self._t)
            parts.clear()
        else:
            return None
        self._t, cut.frozen = [], self.frozen
        if self._ends or self._notices:
            cut.ends, cut.notices, self._ends, self._notices = self._ends, self._notices, [], []
        return cut
