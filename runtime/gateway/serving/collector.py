"""Decides, on the serving thread, what is worth writing. The writer's thread does the writing."""

from collections import Counter
from collections.abc import Collection, Sequence
from random import Random
from threading import Event

import numpy as np

from edgeda.core.signal import Floats
from edgeda.runtime.gateway.records import EPOCH, Prediction
from edgeda.runtime.gateway.serving.device import Device
from edgeda.runtime.gateway.settings import Settings
from edgeda.runtime.gateway.store import history
from edgeda.runtime.gateway.store.database import storage
from edgeda.runtime.gateway.store.reservoir import labelled_cell, locate, summarise
from edgeda.runtime.gateway.store.watch import WATCHED

# A window that is fit to keep: its row in the batch, and its device's count, class and latest date.
Offer = tuple[int, Device, Prediction, int, int, float]
Row = tuple[object, ...]

BATCH_VALUES = 48 * 1024
# What is worth a write ahead of time. Each device in it costs a record too, so many need more.
HURRY_BYTES, HURRY_BYTES_A_DEVICE = 2_000_000, 8000
# At this many times that, windows are no longer kept; but a wave of bursts always fits.
OVERDUE, WAVE_WINDOWS, WAVE_BYTES = 3, 4000, 32 * 10**6
MAX_UNWRITTEN_CHUNKS = 500
CHUNK_PREDICTIONS = 2048


class Collector:
    """`rows` are the buffer's slots that await the disk; None stands for a freed slot."""

    def __init__(self, settings: Settings, window_values: int) -> None:
        self.rows: dict[tuple[str, int], Row | None] = {}
        self.chunks: list[bytes] = []
        self.changed: set[Device] = set()
        self.unwritten_bytes = 0
        self.urgent = Event()
        self.unbuffered: Counter[str] = Counter()
        size, _ = storage(4 * window_values)
        self._device_capacity = self._capacity = settings.device_buffer // size
        self._total_capacity = settings.total_buffer // size
        self._batch = max(1, BATCH_VALUES // window_values)
        self._keeps_history = settings.history > 0
        self._random = Random(0)
        self._x: list[Floats] = []
        self._offers: list[Offer] = []
        self._predictions: list[Prediction] = []

    @property
    def urgency(self) -> float:
        """Over 1, what waits should be written now."""
        return self.unwritten_bytes / (HURRY_BYTES + HURRY_BYTES_A_DEVICE * len(self.changed))

    def add(
        self, x: Floats, offers: list[Offer], predictions: Sequence[Prediction], wall: float
    ) -> None:
        if offers:
            self._x.append(x if len(offers) == len(x) else x[[offer[0] for offer in offers]])
            self._offers += offers
        self._predictions += predictions
        if len(self._offers) >= self._batch:
            self._choose(wall)
        if len(self._predictions) >= CHUNK_PREDICTIONS:
            self._pack(wall)

    def save_now(self, device: Device) -> None:
        """Make the device, and the events and messages that wait, outlive a power cut."""
        self.changed.add(device)
        self.urgent.set()

    def add_state(self, device: Device, date: float, state: str) -> None:
        self.changed.add(device)

    def add_reading(self, device: Device, date: float, reading: object) -> None:
        self.changed.add(device)

    def settle(self, wall: float) -> None:
        self._choose(wall)
        self._pack(wall)

    def take(self) -> tuple[dict[tuple[str, int], Row | None], list[bytes], set[Device]]:
        taken = self.rows, self.chunks, self.changed
        self.rows, self.chunks, self.changed, self.unwritten_bytes = {}, [], set(), 0
        return taken

    def drop(self, names: Collection[str]) -> None:
        self.rows = {key: row for key, row in self.rows.items() if key[0] not in names}
        self.changed = {device for device in self.changed if device.name not in names}

    def enforce_caps(self, devices: Collection[Device]) -> None:
        """Over the total cap, the largest buffers give way, down to one common level."""
        counts = sorted(device.buffer.reservoir.count for device in devices)
        level, room = self._device_capacity, self._total_capacity
        for position, count in enumerate(counts):
            share = room // (len(counts) - position)
            if count >= share or position == len(counts) - 1:
                level = min(level, share)
                break
            room -= count
        self._capacity = level
        for device in devices if counts and counts[-1] > level else ():
            if device.buffer.reservoir.count > level:
                freed = device.buffer.reservoir.shrink(level, self._random)
                self.rows.update(dict.fromkeys((device.name, slot) for slot in freed))
                self.changed.add(device)

    def _choose(self, wall: float) -> None:
        offers, parts, self._offers, self._x = self._offers, self._x, [], []
        if not offers:
            return
        wave = len(self.rows) < WAVE_WINDOWS and self.unwritten_bytes < WAVE_BYTES
        if self.urgency > OVERDUE and not wave:
            self.unbuffered["disk"] += len(offers)
            return
        x = np.concatenate(parts)
        summaries = summarise(x)
        places = locate([o[1].buffer.reservoir for o in offers], summaries, [o[4] for o in offers])
        capacity, random, rows, admitted = self._capacity, self._random, self.rows, 0
        waiting = len(rows)
        for row, (offer, place) in enumerate(zip(offers, places, strict=True)):
            _, device, said, serial, _, latest = offer
            marks = latest if isinstance(latest, int) else _marks(device, said)
            if marks == WATCHED:
                device.buffer.watch.learn(summaries[row])
            at = said.t if said.t > EPOCH else wall
            label = _label_at(device, at) if device.buffer.periods else None
            if label is None:
                cell = device.buffer.reservoir.cell_for(*place)
            else:
                cell = labelled_cell(device.served.classes.index(label))
            slot = device.buffer.reservoir.admit(cell, capacity, random)
            if slot is not None:
                admitted += 1
                device.buffer.new_windows += 1
                self.changed.add(device)
                rows[device.name, slot] = (
                    *(device.name, slot, serial, said.t, at, marks),
                    *(said.label, said.confidence, label, x[row].tobytes()),
                )
        self.unwritten_bytes += (len(rows) - waiting) * x[0].nbytes
        if self.urgency > 1:
            self.urgent.set()
        self.unbuffered["redundant"] += len(offers) - admitted

    def _pack(self, wall: float) -> None:
        predictions, self._predictions = self._predictions, []
        if predictions and self._keeps_history and len(self.chunks) < MAX_UNWRITTEN_CHUNKS:
            self.chunks.append(history.pack(predictions, wall))
            self.unwritten_bytes += len(self.chunks[-1])


def _marks(device: Device, said: Prediction) -> int:
    served = device.served
    normal = said.label == served.normal
    if served.normal is None or not (normal or said.unknown or said.label in served.alarms):
        return 0
    return device.buffer.watch.mark(normal, said.unknown)


def _label_at(device: Device, at: float) -> str | None:
    """The owner's latest word on a window that starts at `at`."""
    signal = device.served.model.manifest.signal
    for start, stop, label in reversed(device.buffer.periods):
        if start <= at <= stop - signal.window / signal.rate and label in device.served.classes:
            return label
    return None
