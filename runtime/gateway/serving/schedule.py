"""When a device's model may next be adapted."""

from dataclasses import dataclass


@dataclass(slots=True)
class RoundSchedule:
    """Times are monotonic. `since` is the last round, and `wanted` the cause of an early one.

    A cause stands until its round has ended, so that no crash or pause loses it. `asks` tells
    whether another came meanwhile.
    """

    since: float
    hold_until: float = 0.0
    wanted: str | None = None
    asks: int = 0

    def want(self, cause: str) -> None:
        """Ask for a round. Drift gives way to the owner's reasons."""
        if cause != "drift" or self.wanted is None:
            self.wanted, self.asks = cause, self.asks + 1

    def hold(self, until: float) -> None:
        self.hold_until, self.wanted = until, None

    def release(self) -> None:
        self.hold_until = 0.0

    def finish(self, now: float, asks: int) -> None:
        """A round has ended, which began when there had been this many `asks`."""
        self.since = now
        if asks == self.asks:
            self.wanted = None
