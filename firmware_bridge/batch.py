"""What a stream yields at a time: the samples, and an account of what was left out."""

from typing import TYPE_CHECKING, Literal

import msgspec

from edgeda.firmware_bridge.samples import Samples

if TYPE_CHECKING:
    from edgeda.firmware_bridge.decoders.reports import Report, WeightsRequest

Reason = Literal["undecodable", "too large", "retained", "topic", "text"]


class Rejected(msgspec.Struct, frozen=True):
    """One message, frame or line that gave no samples. `detail` says why, for people."""

    device: str | None
    reason: Reason
    detail: str


class Arrivals(msgspec.Struct):
    """The lists are in order of arrival. A transport sets `device` on all its samples."""

    samples: list[Samples] = []
    rejected: list[Rejected] = []
    reports: "list[Report | WeightsRequest]" = []  # from sensors that classify by themselves
