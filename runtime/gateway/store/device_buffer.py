"""What the serving thread knows of one device's stored windows."""

from dataclasses import dataclass, field

from edgeda.runtime.gateway.store.labels import LabelledPeriod
from edgeda.runtime.gateway.store.reservoir import Reservoir
from edgeda.runtime.gateway.store.watch import Watch


@dataclass(slots=True)
class DeviceBuffer:
    """`periods` are the owner's labels, and `new_windows` those kept since the last round.

    `favoured` has the serials of offered windows that are to be marked so.
    The `saved_` numbers are the device's count of windows and its baseline's revision as they were
    last written, if they ever were.
    """

    reservoir: Reservoir = field(default_factory=Reservoir)
    watch: Watch = field(default_factory=Watch)
    periods: list[LabelledPeriod] = field(default_factory=list)
    new_windows: int = 0
    favoured: set[int] = field(default_factory=set)
    saved_windows: int | None = None
    saved_revision: int | None = None
