"""What the baseline says of one burst, or of about a second of a stream."""

from typing import Any, Literal

import msgspec

Level = Literal["none", "warning", "danger"]

LEARNING, NEW_STATE, STOPPED = "learning", "new state", "stopped"


class Trend(msgspec.Struct, frozen=True, gc=False):
    """One channel's figures, about its mean and in its unit.

    `envelope` is the RMS of the swings in the envelope of the upper frequencies. `velocity` is the
    RMS from 10 to 1,000 Hz in mm/s, where the unit and the rate allow.
    """

    rms: float
    peak: float
    crest: float
    kurtosis: float
    envelope: float
    velocity: float | None = None


class Reading(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """A `score` over 1 is worse than healthy. `level` is already debounced.

    `fault` names a defect frequency that rose. `clears` says that the owner's baseline finds the
    machine unchanged. `summary` is empty unless the reading is worth storing; stored ones let a
    baseline be set from a period long past.
    """

    t: float
    score: float | None = None
    level: Level = "none"
    cause: str | None = None
    fault: str | None = None
    since: float | None = None
    state: str = LEARNING
    vouched: bool = False
    clears: bool = False
    rpm: float | None = None
    trend: dict[str, Trend] = {}
    summary: bytes = b""

    def public(self) -> dict[str, Any]:
        """The reading as JSON's types, without what only the gateway needs."""
        fields: dict[str, Any] = msgspec.to_builtins(msgspec.structs.replace(self, summary=b""))
        del fields["summary"], fields["clears"]
        return fields
