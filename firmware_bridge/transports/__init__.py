"""Where samples come from. Each transport is a module; this is the interface that they share."""

from edgeda.firmware_bridge.batch import Arrivals, Rejected
from edgeda.firmware_bridge.transports.base import Transport, wait

__all__ = ["Arrivals", "Rejected", "Transport", "wait"]
