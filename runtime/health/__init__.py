"""Whether a machine has changed for the worse, against its own healthy running. Numpy only."""

from edgeda.runtime.health.baseline import Baseline
from edgeda.runtime.health.causes import parse_orders
from edgeda.runtime.health.machine import MachineHealth, watched_signal
from edgeda.runtime.health.reading import Reading, Trend

__all__ = ["Baseline", "MachineHealth", "Reading", "Trend", "parse_orders", "watched_signal"]
