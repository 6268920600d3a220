"""A gateway's status and versions, as text for a terminal."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from edgeda.cli.tables import table
from edgeda.runtime.gateway.control import Listed, StandingAlarm
from edgeda.runtime.gateway.records import DeviceStatus, Event, Round, Status
from edgeda.runtime.gateway.settings import spell_time

if TYPE_CHECKING:
    from edgeda.runtime.gateway.store.summary import HistorySummary

LATEST = 8


def status_text(status: Status) -> str:
    samples = status.samples
    lines = [
        f"Gateway {status.name} is {'running' if status.running else 'not running'}; "
        f"base model {status.model or 'none'}.",
        *(f"{name}: {'' if up else 'not '}connected" for name, up in status.transports.items()),
        *(f"PROBLEM: {problem}" for problem in status.problems),
    ]
    if status.running:
        adapting = f"; now adapting {status.adapting}" if status.adapting else ""
        lines.append(f"Adaptation: {status.adaptation}{'; paused' * status.paused}{adapting}")
    lines += [
        f"Samples: {samples.received} received, {samples.served} served, {samples.pending} pending",
        *_counted("Samples dropped", samples.dropped),
        *_counted("Messages lost before the gateway", {"times": samples.gaps}),
        *_counted("Messages rejected", status.rejected),
        f"Windows: {status.windows} predicted, {status.buffered} in the buffer",
        *_counted("Windows not buffered", status.unbuffered),
        *_counted("Outgoing", {"waiting": status.unsent, "dropped": status.unpublished}),
    ]
    if not status.devices:
        lines.append("No device has sent data yet. `edgeda replay FILE` plays a recording as one.")
    recent = tables(status.devices, status.rounds[-LATEST:], status.events[-LATEST:])
    return "\n\n".join(filter(None, ["\n".join(lines), *recent]))


def tables(
    devices: Sequence[DeviceStatus], rounds: Sequence[Round], events: Sequence[Event]
) -> list[str]:
    heading = ("device", "health", "state", "last seen", "model", "drift", "buffered", "new")
    ended = [
        (spell_time(r.t), r.domain, r.cause, r.windows, r.outcome, r.model, r.reason)
        for r in rounds
    ]
    said = [(spell_time(e.date), e.device, e.kind, e.message) for e in events]
    return [
        table((*heading, "note"), map(_device_row, devices)),
        table(("round", "for", "cause", "windows", "outcome", "model", "reason"), ended),
        table(("event", "device", "kind", "message"), said),
    ]


def versions_text(listed: Sequence[Listed]) -> str:
    rows = [
        (v.name, v.domain or "(base)", v.standing, v.parent or "", spell_time(v.created), v.reason)
        for v in listed
    ]
    heading = ("version", "for", "standing", "parent", "created", "reason")
    return table(heading, rows) or "No versions yet."


def alarms_text(alarms: Sequence[StandingAlarm]) -> str:
    rows = [
        (
            *(a.device, a.level, spell_time(a.since) if a.since else ""),
            *("yes" if a.acknowledged else "no", f"{a.cause}{' (no longer seen)' * a.cleared}"),
        )
        for a in alarms
    ]
    return table(("device", "level", "since", "acknowledged", "cause"), rows) or "No alarm stands."


def summary_text(summary: "HistorySummary") -> str:
    if not summary.rows:
        return "The history holds no such predictions."
    labels = sorted({label for row in summary.rows for label in row.minutes})
    rows = [
        (
            *(
                row.device,
                row.period,
                f"{row.wear_minutes:.1f}",
                f"{row.gap_minutes:.1f} ({row.gaps})",
            ),
            *(f"{row.minutes.get(name, 0):.1f} ({row.bouts.get(name, 0)})" for name in labels),
            ", ".join(f"{count} {cause}" for cause, count in row.events.items()),
        )
        for row in summary.rows
    ]
    heading = ("device", "period", "worn", "gaps", *labels, "alarms")
    return f"Minutes (and bouts), in {summary.zone}.\n\n{table(heading, rows)}"


def _device_row(device: DeviceStatus) -> tuple[object, ...]:
    alarm = device.standing
    notes = (
        f"ALARM: {alarm.cause}" if alarm else "ALARM" * device.alarm,
        device.held,
        device.problem,
    )
    return (
        *(device.id, device.health, device.state or "starting", spell_time(device.last_seen)),
        *(device.model, f"{device.drift:.2f}", device.buffered, device.new_windows),
        "; ".join(filter(None, notes)),
    )


def _counted(title: str, counts: Mapping[str, int]) -> list[str]:
    text = ", ".join(f"{count} {reason}" for reason, count in counts.items() if count)
    return [f"{title}: {text}"] if text else []
