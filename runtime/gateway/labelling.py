"""Finds the windows that an owner's label is about, and stores it. `Control` tells the gateway."""

import time
from collections.abc import Mapping
from math import inf, isfinite

from edgeda.core.channels import class_key
from edgeda.core.errors import DataError, UsageError
from edgeda.runtime.gateway.device_clock import DeviceClock
from edgeda.runtime.gateway.records import EPOCH
from edgeda.runtime.gateway.settings import spell_time
from edgeda.runtime.gateway.store import devices, labels, trends, window_files
from edgeda.runtime.gateway.store.buffer import Buffer, read_buffer
from edgeda.runtime.gateway.store.database import transaction
from edgeda.runtime.gateway.store.folder import StateFolder, sync_to_disk
from edgeda.runtime.gateway.store.opening import opened
from edgeda.runtime.model_folder.manifest import NORMAL_NAMES, Manifest


def check_period(start: float, stop: float) -> None:
    dated = {bound > EPOCH for bound in (start, stop) if isfinite(bound)}
    if not start < stop or len(dated) > 1:
        raise UsageError(
            "That is not a period.", "Give --from before --to, both as dates or both as seconds."
        )


def label_period(
    folder: StateFolder, device: str, label: str | None, start: float, stop: float, as_dated: bool
) -> int:
    """Returns the number of buffered windows that surely lie in the period."""
    buffer, now = read_buffer(folder, device), time.time()
    with opened(folder) as db, transaction(db):
        (memory,) = devices.read_memories(db, device)
        clock, given = memory.clock, labels.next_time(db, device)
        first, last, stamps = _resolve(clock, buffer, start, stop, now, as_dated)
        newest = [stretch.last for stretch in clock.stretches]
        newest += [float(buffer.stamps[-1]) + buffer.span] if buffer else []
        until = inf if isfinite(last) else max(newest, default=-inf)
        period = labels.LabelledPeriod(0, label, first, last, stamps, until, given)
        keys = [k for k in buffer.keys if period.covers(clock, k[1], buffer.span)] if buffer else []
        if label is None:
            labels.clear(db, device, period, keys)
            return len(keys)
        to_come = isfinite(last) and (last > max(newest, default=0) if stamps else last > now)
        if not (keys or to_come or trends.read_summaries(db, device, period.ranges(clock))):
            raise _nothing_there(device, buffer, clock)
        labels.add(db, device, period, keys)
        _keep(folder, device, keys)
    return len(keys)


def label_windows(
    folder: StateFolder, device: str, answers: Mapping[tuple[int, float], str]
) -> int:
    if (buffer := read_buffer(folder, device)) is None:
        return 0
    found = [
        (key, name)
        for key, t in zip(buffer.keys, buffer.t.tolist(), strict=True)
        if (name := answers.get((key[0], t)))
    ]
    with opened(folder) as db, transaction(db):
        given = labels.next_time(db, device)
        for key, name in found:
            period = labels.LabelledPeriod(0, name, key[1], key[1] + buffer.span, True, inf, given)
            labels.add(db, device, period, [key], single=True)
        _keep(folder, device, [key for key, _ in found])
    return len(found)


def _resolve(
    clock: DeviceClock, buffer: Buffer | None, start: float, stop: float, now: float, as_dated: bool
) -> tuple[float, float, bool]:
    """The period's bounds, and whether they are stamps."""
    if as_dated:
        dating = clock.dating()
        shift = 0.0 if dating.to_date is None else dating.to_stamp - dating.to_date
        return start + shift, stop + shift, True
    return clock.resolve(start, stop, now)


def _keep(folder: StateFolder, device: str, keys: list[labels.Key]) -> None:
    """A label outlives a power cut, so its windows must."""
    if keys:
        sync_to_disk(window_files.path_of(folder, device), folder.buffers)


def _nothing_there(device: str, buffer: Buffer | None, clock: DeviceClock) -> DataError:
    held = "Its buffer is empty."
    if buffer is not None:
        early, late = buffer.at.min(), buffer.at.max() + buffer.span
        held = f"Its buffer runs from {spell_time(early)} to {spell_time(late)}"
        first, last = buffer.t.min(), buffer.t.max() + buffer.span
        held += f" (t = {first:.1f} to {last:.1f})." if last < EPOCH else "."
    if behind := clock.behind:
        held += (
            f" Its clock is {abs(behind):.0f} s {'slow' if behind > 0 else 'fast'}, so a window"
            " counts only if it lies in the period by both clocks."
        )
    return DataError(f"No buffered window of {device} surely lies within that period.", held)


def class_named(label: str, manifest: Manifest, normal: str | None) -> str:
    """A machine can be called healthy even if its model has no such class."""
    classes = {class_key(name): name for name in manifest.classes}
    if normal is not None or manifest.is_machine:
        classes = dict.fromkeys(NORMAL_NAMES, normal or NORMAL_NAMES[0]) | classes
    if class_key(label) not in classes:
        raise UsageError(
            f"The model has no class '{label}'.", f"Choose one of: {', '.join(manifest.classes)}."
        )
    return classes[class_key(label)]
