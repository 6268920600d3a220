"""All that is stored about one device, for the page and for `edgeda status --device`."""

import msgspec

from edgeda.core.errors import DataError
from edgeda.runtime.gateway.control import Listed, list_versions
from edgeda.runtime.gateway.records import DeviceStatus, Event, Round, Status
from edgeda.runtime.gateway.store.database import opened
from edgeda.runtime.gateway.store.folder import StateFolder
from edgeda.runtime.gateway.store.versions import Versions

LATEST = 50


class Detail(msgspec.Struct):
    """`versions`, `rounds` and `events` are oldest first. `paused` is the device's own pause."""

    device: DeviceStatus
    paused: bool
    versions: list[Listed]
    rounds: list[Round]
    events: list[Event]


def read_detail(folder: StateFolder, device: DeviceStatus) -> Detail:
    index = Versions(folder).read()
    latest = f"= ? ORDER BY rowid DESC LIMIT {LATEST}"
    with opened(folder) as db:
        rounds = db.execute(f"SELECT * FROM rounds WHERE domain {latest}", (device.domain,))
        events = db.execute(f"SELECT * FROM events WHERE device {latest}", (device.id,))
        return Detail(
            device,
            index.line(device.domain).paused,
            list_versions(index, device.domain),
            [Round(*row) for row in rounds][::-1],
            [Event(*row) for row in events][::-1],
        )


def find_device(status: Status, name: str) -> DeviceStatus:
    for device in status.devices:
        if device.id == name:
            return device
    raise unknown_device(name)


def unknown_device(name: str) -> DataError:
    return DataError(f"The gateway knows no device {name!r}.", "`edgeda status` lists them.")
