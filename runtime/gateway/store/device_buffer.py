"""What the serving thread knows of one device's stored windows."""

from dataclasses import dataclass, field

from edgeda.runtime.gateway.store.reservoir import Reservoir
from edgeda.runtime.gateway.store.watch import Watch


@dataclass(slots=True)
class DeviceBuffer:
    """`periods` are the owner's labels, and `new_windows` those kept since the last round."""

    reservoir: Reservoir = field(default_factory=Reservoir)
    watch: Watch = field(default_factory=Watch)
    periods: list[tuple[float, float, str]] = field(default_factory=list)
    new_windows: int = 0
