"""One snapshot of a gateway, running or not."""

import sqlite3
from pathlib import Path

import msgspec

from edgeda.core.errors import StateError
from edgeda.runtime.gateway.records import OFFLINE, Status
from edgeda.runtime.gateway.store.database import (
    read_fact,
    read_outbox,
    read_requests,
    trusting_nothing,
)
from edgeda.runtime.gateway.store.devices import read_memories
from edgeda.runtime.gateway.store.folder import StateFolder
from edgeda.runtime.gateway.store.logs import read_events, read_rounds
from edgeda.runtime.gateway.store.opening import opened
from edgeda.runtime.gateway.store.versions import BASE, Versions


def read_status(state: Path, insist: bool = False) -> Status:
    """Ask the gateway that holds `state`; if there is none, read what the last one left.

    If neither can be done in full, that is among its `problems`, or with `insist` a StateError.
    """
    folder = StateFolder(state)
    folder.require()
    if folder.ask():
        try:
            return complete(msgspec.json.decode(folder.answer.read_bytes(), type=Status), folder)
        except (OSError, msgspec.DecodeError):
            pass
    status = Status()
    try:
        with opened(folder) as db:
            status = _stored(db)
    except StateError as error:
        if insist or error.__cause__ is None:
            raise
    status.running = folder.is_held()
    if status.running and insist:
        raise folder.unanswered("Its alarms cannot be known.")
    if status.running:
        status.problems.append(
            "The gateway runs but cannot report, so these figures are old. Is the disk full?"
        )
    index = Versions(folder).read()
    if base := index.current(BASE):
        status.model = base.name
    for device in status.devices:
        if version := index.current(device.domain):
            device.model = version.name
        if not status.running:
            device.online, device.state = False, OFFLINE
    return complete(status, folder)


def complete(status: Status, folder: StateFolder) -> Status:
    """Add what is on disk to what the serving thread knows."""
    status.devices.sort(key=lambda device: device.id)
    status.buffered = sum(device.buffered for device in status.devices)
    for device in status.devices:
        device.health = device.summary()
    try:
        index = Versions(folder).read()
        status.paused = index.line(BASE).paused
        for device in status.devices:
            device.held = index.frozen(device.domain) or device.held
        status.rounds, status.events = read_rounds(folder), read_events(folder)
    except StateError as error:
        status.problems.append(str(error))
    status.problems += [
        f"{path} was damaged and is set aside. Delete it once you have no use for it."
        for path in sorted(folder.path.glob("*.damaged-*[0-9]"))
    ]
    return status


@trusting_nothing()
def _stored(db: sqlite3.Connection) -> Status:
    status = msgspec.json.decode(read_fact(db, "status") or "{}", type=Status)
    status.devices = [memory.status for memory in read_memories(db)]
    status.transports, status.adapting, status.problems = {}, None, []
    acknowledged = {name for _, kind, name in read_requests(db) if kind == "acknowledge"}
    for device in status.devices:
        if device.id in acknowledged and (alarm := device.standing):
            alarm = msgspec.structs.replace(alarm, acknowledged=True)
            device.alarm, device.standing = not alarm.cleared, None if alarm.cleared else alarm
    status.unsent = len(read_outbox(db))
    return status
