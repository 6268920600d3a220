"""When a device's model may next be adapted."""

from dataclasses import dataclass


@dataclass(slots=True)
class Schedule:
    """Times are monotonic. `since` is the last round, and `wanted` the cause of an early one."""

    since: float
    hold_until: float = 0.0
    wanted: str | None = None

    def want(self, cause: str) -> None:
        """Ask for a round. Drift gives way to the owner's reasons."""
        self.wanted = (self.wanted or cause) if cause == "drift" else cause

    def hold(self, until: float) -> None:
        self.hold_until, self.wanted = until, None

    def release(self) -> None:
        self.hold_until = 0.0
