"""Which round is due. All of this runs on the serving thread."""

import time
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from threading import Event
from typing import NamedTuple

from edgeda.runtime.gateway.serving.device import Device
from edgeda.runtime.gateway.serving.fleet import Fleet
from edgeda.runtime.gateway.serving.loaded_models import Served
from edgeda.runtime.gateway.settings import Settings

# The causes of a round, most urgent first.
CAUSES = ("request", "labels", "drift", "schedule")


class Member(NamedTuple):
    """A device whose model a round adapts, with its counts as the round began."""

    device: Device
    new_windows: int
    asks: int


@dataclass(frozen=True)
class DueRound:
    """`peers` lend their buffers as the intermediate domain."""

    domain: str
    cause: str
    served: Served
    members: list[Member]
    peers: list[Device]
    cancelled: Event = field(default_factory=Event)

    @property
    def devices(self) -> list[Device]:
        return [*(member.device for member in self.members), *self.peers]


def next_round(
    fleet: Fleet, settings: Settings, running: Container[str], adaptable: Callable[[Served], bool]
) -> DueRound | None:
    """The most urgent, and among those the one that has waited longest."""
    now = time.monotonic()
    # This runs twice a second for every device, so most are ruled out cheaply.
    ripe, enough = now - settings.adapt_every, settings.min_windows
    domains: dict[str, list[Device]] = {
        d.domain: []
        for d in fleet.devices.values()
        if d.schedule.wanted or d.schedule.since <= ripe
        if d.schedule.wanted or d.buffer.new_windows >= enough or d.domain != d.name
        if d.domain not in running
    }
    for device in fleet.devices.values() if domains else ():
        if device.domain in domains:
            domains[device.domain].append(device)
    due = [
        (CAUSES.index(cause), min(device.schedule.since for device in members), domain)
        for domain, members in domains.items()
        if (cause := _cause(members, settings, now)) and not fleet.models.index.frozen(domain)
        if adaptable(fleet.models.serving(domain))
    ]
    if not due:
        return None
    urgency, _, domain = min(due)
    fleet.collector.settle(time.time())
    members = [Member(d, d.buffer.new_windows, d.schedule.asks) for d in domains[domain]]
    group = settings.group_of(members[0].device.name)
    others = fleet.devices.values() if group and not group.shared else ()
    peers = [d for d in others if d.name != domain and settings.group_of(d.name) == group]
    return DueRound(domain, CAUSES[urgency], fleet.models.serving(domain), members, peers)


def _cause(members: list[Device], settings: Settings, now: float) -> str | None:
    wanted = {device.schedule.wanted for device in members}
    if "request" in wanted or "labels" in wanted:
        return "request" if "request" in wanted else "labels"
    if sum(device.buffer.new_windows for device in members) < settings.min_windows:
        return None
    if any(now < device.schedule.hold_until for device in members):
        return None
    waited = now - min(device.schedule.since for device in members)
    if waited >= settings.adapt_every:
        return "schedule"
    return "drift" if "drift" in wanted and waited >= settings.drift_cooldown else None
