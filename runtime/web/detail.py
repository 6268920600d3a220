"""All that is stored about one device, for the page and for `edgeda status --device`."""

import msgspec

from edgeda.core.errors import DataError
from edgeda.runtime.gateway.control import Listed, list_versions
from edgeda.runtime.gateway.records import DeviceStatus, Event, Round, Status
from edgeda.runtime.gateway.store.folder import StateFolder
from edgeda.runtime.gateway.store.labels import SavedLabel, read_saved
from edgeda.runtime.gateway.store.logs import read_events, read_rounds
from edgeda.runtime.gateway.store.opening import opened
from edgeda.runtime.gateway.store.versions import Versions

LATEST = 50


class Detail(msgspec.Struct):
    """Each list is oldest first. `paused` is the device's own pause."""

    device: DeviceStatus
    paused: bool
    versions: list[Listed]
    rounds: list[Round]
    events: list[Event]
    labels: list[SavedLabel]


def read_detail(folder: StateFolder, device: DeviceStatus) -> Detail:
    index = Versions(folder).read()
    with opened(folder) as db:
        labels = read_saved(db, device.id)
    return Detail(
        device,
        index.line(device.domain).paused,
        list_versions(index, device.domain),
        read_rounds(folder, device.domain, LATEST),
        read_events(folder, device.id, LATEST),
        labels[-LATEST:],
    )


def find_device(status: Status, name: str) -> DeviceStatus:
    for device in status.devices:
        if device.id == name:
            return device
    raise unknown_device(name)


def unknown_device(name: str) -> DataError:
    return DataError(f"The gateway knows no device {name!r}.", "`edgeda status` lists them.")
