"""One device's alarm: raised, escalated, cleared and acknowledged.

Several sources may each hold a cause, and none can clear another's. The alarm stands until every
cause has gone and someone has acknowledged it, in either order.
"""

from collections.abc import Sequence
from typing import Literal

import msgspec

from edgeda.runtime.health.reading import Level

Step = Literal["raised", "escalated", "renamed", "returned"]
Kind = Literal["alarm", "cleared", "acknowledged", "withdrawn"]

RANKS: dict[Level, int] = {"none": 0, "warning": 1, "danger": 2}
# Of a long alarm's rises, the first and the latest are kept.
RISES_KEPT = 16


class Alarm(msgspec.Struct, frozen=True, gc=False):
    """`cleared` says that the cause has gone. `at` is the date of `since`, if that is not one."""

    level: Level = "none"
    cause: str | None = None
    since: float | None = None
    acknowledged: bool = False
    cleared: bool = False
    at: float | None = None


class AlarmChange(msgspec.Struct, frozen=True, gc=False):
    """An event of `kind`, or with None a change that is not worth one. `alarm` is its result."""

    kind: Kind | None
    step: Step | None
    t: float
    level: Level
    cause: str | None
    message: str
    alarm: Alarm


class Cause(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """What one source holds against a device: a fault's `name`, a `detail` in words, or both."""

    level: Level
    name: str | None
    detail: str | None
    since: float
    t: float


class Lifecycle(msgspec.Struct, gc=False):
    """Each method gives the change that it made, if any. `t` is always the samples' time."""

    alarm: Alarm = Alarm()
    causes: dict[str, Cause] = {}
    rises: list[Cause] = []

    def report(self, source: str, cause: Cause) -> AlarmChange | None:
        """A source holds this cause now."""
        alarm, old = self.alarm, self.causes.get(source)
        if old and (old.level, old.name) == (cause.level, cause.name or old.name):
            return None
        named = {held.name for held in self.causes.values()}
        self.causes[source] = cause
        step: Step
        if RANKS[cause.level] > RANKS[alarm.level]:
            step = "raised" if alarm.level == "none" else "escalated"
        elif alarm.cleared:
            step = "returned"
        elif cause.name is not None and cause.name not in named:
            step = "renamed"
        else:
            return self._update(cause.t)
        level = max(cause.level, alarm.level, key=RANKS.__getitem__)
        since = cause.since if alarm.since is None else alarm.since
        self.alarm = Alarm(level, text := self._text(), since)
        self.rises.append(Cause(cause.level, None, text, cause.since, cause.t))
        if len(self.rises) > RISES_KEPT:
            del self.rises[RISES_KEPT // 2]
        note = f" The level is now {level}." if step == "escalated" else ""
        return self._change("alarm", cause.t, f"Alarm: {text}.{note}", step)

    def lift(self, source: str, t: float) -> AlarmChange | None:
        """A source's cause has gone."""
        if self.causes.pop(source, None) is None:
            return None
        if self.causes:
            return self._update(t)
        message = f"No longer seen: {self.alarm.cause}."
        if self.alarm.acknowledged:
            return self._end("cleared", t, message)
        self.alarm = msgspec.structs.replace(self.alarm, cleared=True)
        return self._change("cleared", t, f"{message} The alarm stands until it is acknowledged.")

    def acknowledge(self, t: float) -> AlarmChange | None:
        alarm = self.alarm
        if alarm.level == "none" or alarm.acknowledged:
            return None
        message = f"Acknowledged: {alarm.cause}."
        if alarm.cleared:
            return self._end("acknowledged", t, message)
        self.alarm = msgspec.structs.replace(alarm, acknowledged=True)
        self._update(t)
        return self._change("acknowledged", t, f"{message} The alarm stands while its cause does.")

    def withdraw(self, periods: Sequence[tuple[float, float]], t: float) -> AlarmChange | None:
        """Take back what was raised in periods that the owner calls healthy."""

        def outside(cause: Cause) -> bool:
            return not any(start <= cause.t <= stop for start, stop in periods)

        rises = [rise for rise in self.rises if outside(rise)]
        causes = {source: cause for source, cause in self.causes.items() if outside(cause)}
        if (rises, causes) == (self.rises, self.causes):
            return None
        message = f"Withdrawn, as the owner calls that period healthy: {self.alarm.cause}."
        if not (left := rises or list(causes.values())):
            return self._end("withdrawn", t, message)
        self.rises, self.causes = left, causes
        if self.alarm.acknowledged and not causes:
            return self._end("withdrawn", t, message)
        level = max((each.level for each in (*left, *causes.values())), key=RANKS.__getitem__)
        text = self._text() if causes else left[-1].detail
        self.alarm = Alarm(level, text, left[0].since, self.alarm.acknowledged, not causes)
        return self._change("withdrawn", t, f"{message} What was raised outside it stands.")

    def _update(self, t: float) -> AlarmChange | None:
        """Once acknowledged, the alarm follows its causes down, so that a new rise is an event."""
        alarm = self.alarm
        level = max((cause.level for cause in self.causes.values()), key=RANKS.__getitem__)
        if alarm.acknowledged or level == alarm.level:
            self.alarm = msgspec.structs.replace(alarm, level=level, cause=self._text())
        return None if self.alarm == alarm else self._change(None, t, "")

    def _text(self) -> str:
        causes = self.causes.values()
        parts = [cause.name for cause in causes if cause.name and not cause.detail]
        return "; ".join(parts + [cause.detail for cause in causes if cause.detail])

    def _end(self, kind: Kind, t: float, message: str) -> AlarmChange:
        change = AlarmChange(kind, None, t, "none", self.alarm.cause, message, Alarm())
        self.alarm, self.causes, self.rises = Alarm(), {}, []
        return change

    def _change(
        self, kind: Kind | None, t: float, message: str, step: Step | None = None
    ) -> AlarmChange:
        return AlarmChange(kind, step, t, self.alarm.level, self.alarm.cause, message, self.alarm)
