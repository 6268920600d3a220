"""Decides, on the serving thread, what is worth writing. The writer's thread does the writing."""

from collections import Counter, deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from random import Random
from threading import Event

import numpy as np

from edgeda.core.signal import Floats, Signal
from edgeda.runtime.gateway.records import Prediction
from edgeda.runtime.gateway.serving.device import Device
from edgeda.runtime.gateway.settings import Settings
from edgeda.runtime.gateway.store.chunks import PredictionTable
from edgeda.runtime.gateway.store.labels import LabelledPeriod
from edgeda.runtime.gateway.store.logs import StateChange
from edgeda.runtime.gateway.store.reservoir import labelled_cell, locate, summarise
from edgeda.runtime.gateway.store.trends import Dated
from edgeda.runtime.gateway.store.watch import FAVOURED, RAISED
from edgeda.runtime.gateway.store.window_files import Row, Shrinking, record_bytes
from edgeda.runtime.health import Reading

# A window that is fit to keep: its row in the batch, its device's count, its class and its stamp.
Offer = tuple[int, Device, Prediction, int, int, float]

BATCH_VALUES = 48 * 1024
# What is worth a write ahead of time. Each device in it costs a file too, so many need more.
HURRY_BYTES, HURRY_BYTES_A_DEVICE = 2_000_000, 8000
# At this many times that, windows are no longer kept; but a wave of bursts always fits.
OVERDUE, WAVE_WINDOWS, WAVE_BYTES = 3, 4000, 32 * 10**6
CHUNK_PREDICTIONS = 2048
# What waits for a disk that fails.
MAX_CHUNKS, MAX_ENTRIES = 500, 10_000


@dataclass
class Unwritten:
    """What awaits the database. `labelled` are windows that a period took in: its id, their key."""

    chunks: list[bytes] = field(default_factory=list)
    states: deque[StateChange] = field(default_factory=lambda: deque(maxlen=MAX_ENTRIES))
    readings: deque[Dated] = field(default_factory=lambda: deque(maxlen=MAX_ENTRIES))
    labelled: list[tuple[int, int, float]] = field(default_factory=list)


class Collector:
    """`rows` are the buffer's slots that await the disk.

    The memories of `changed` devices are written within minutes, and those of `pressing` ones at
    once. `urgent` wakes the writer.
    """

    def __init__(self, settings: Settings, signal: Signal) -> None:
        self.rows: dict[tuple[str, int], Row] = {}
        self.changed: set[Device] = set()
        self.pressing: set[Device] = set()
        self.urgent = Event()
        self.unbuffered: Counter[str] = Counter()
        self._unwritten, self._unwritten_bytes = Unwritten(), 0
        self._size, self._span = record_bytes(signal), (signal.window - 1) / signal.rate
        self._device_capacity = self._capacity = settings.device_buffer // self._size
        self._total_capacity = settings.total_buffer // self._size
        self._batch = max(1, BATCH_VALUES // (len(signal.channels) * signal.window))
        self._keeps_history = settings.history > 0
        self._random = Random(0)
        self._x: list[Floats] = []
        self._offers: list[Offer] = []
        self._predictions: list[Prediction] = []

    @property
    def urgency(self) -> float:
        """Over 1, what waits should be written now."""
        waiting = self._unwritten_bytes + len(self.rows) * self._size
        return waiting / (HURRY_BYTES + HURRY_BYTES_A_DEVICE * len(self.changed))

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
        self.pressing.add(device)
        self.urgent.set()

    def add_state(self, device: Device, date: float, state: str) -> None:
        self._unwritten.states.append((device.name, date, state))
        self.changed.add(device)

    def add_reading(self, device: Device, date: float, reading: Reading) -> None:
        self._unwritten.readings.append((device.name, date, reading))
        self.changed.add(device)

    def settle(self, wall: float) -> None:
        self._choose(wall)
        self._pack(wall)

    def hand_over(self) -> Unwritten:
        unwritten, self._unwritten, self._unwritten_bytes = self._unwritten, Unwritten(), 0
        return unwritten

    def drop(self, names: Collection[str]) -> None:
        self.rows = {key: row for key, row in self.rows.items() if key[0] not in names}
        for devices in (self.changed, self.pressing):
            devices -= {device for device in devices if device.name in names}
        old = self._unwritten
        old.states = deque((row for row in old.states if row[0] not in names), MAX_ENTRIES)
        old.readings = deque((row for row in old.readings if row[0] not in names), MAX_ENTRIES)

    def enforce_caps(self, devices: Collection[Device]) -> dict[str, Shrinking]:
        """Over the total cap, the largest buffers give way, down to one common level.

        The rows that wait must be written before the files shrink.
        """
        counts = sorted(device.buffer.reservoir.count for device in devices)
        level, room = self._device_capacity, self._total_capacity
        for position, count in enumerate(counts):
            share = room // (len(counts) - position)
            if count >= share or position == len(counts) - 1:
                level = min(level, share)
                break
            room -= count
        self._capacity, shrunk = level, {}
        for device in devices if counts and counts[-1] > level else ():
            if device.buffer.reservoir.count > level:
                moves = device.buffer.reservoir.shrink(level, self._random)
                shrunk[device.name] = Shrinking(level, moves)
                self.changed.add(device)
        return shrunk

    def _choose(self, wall: float) -> None:
        offers, parts, self._offers, self._x = self._offers, self._x, [], []
        if not offers:
            return
        wave = len(self.rows) < WAVE_WINDOWS and len(self.rows) * self._size < WAVE_BYTES
        if self.urgency > OVERDUE and not wave:
            self.unbuffered["disk"] += len(offers)
            return
        x = np.concatenate(parts)
        reservoirs = [offer[1].buffer.reservoir for offer in offers]
        places = locate(reservoirs, summarise(x), [offer[4] for offer in offers])
        capacity, random, rows, admitted = self._capacity, self._random, self.rows, 0
        for row, (offer, place) in enumerate(zip(offers, places, strict=True)):
            _, device, said, serial, _, stamp = offer
            buffer = device.buffer
            marks = 0 if device.served.normal is None else _marks(device, said)
            if buffer.favoured and serial in buffer.favoured:
                buffer.favoured.remove(serial)
                marks |= FAVOURED
            periods = self._covering(device, stamp, wall) if buffer.periods else ()
            if periods and periods[-1].label in device.served.classes:
                cell = labelled_cell(device.served.classes.index(periods[-1].label))
            else:
                cell = buffer.reservoir.cell_for(*place)
            slot = buffer.reservoir.admit(cell, capacity, random, True)
            if slot is not None:
                admitted += 1
                buffer.new_windows += 1
                self.changed.add(device)
                rows[device.name, slot] = (
                    serial,
                    said.t,
                    said.date,
                    stamp,
                    marks,
                    said.confidence,
                    said.label,
                    x[row].tobytes(),
                )
                if periods:
                    self._unwritten.labelled += [(period.id, serial, stamp) for period in periods]
        if self.urgency > 1:
            self.urgent.set()
        self.unbuffered["redundant"] += len(offers) - admitted

    def _covering(self, device: Device, stamp: float, wall: float) -> list[LabelledPeriod]:
        # Most periods are long past on both clocks, which is quick to see.
        periods = (p for p in device.buffer.periods if p.stop > min(stamp, wall))
        return [period for period in periods if period.covers(device.clock, stamp, self._span)]

    def _pack(self, wall: float) -> None:
        predictions, self._predictions = self._predictions, []
        chunks = self._unwritten.chunks
        if predictions and self._keeps_history and len(chunks) < MAX_CHUNKS:
            chunks.append(PredictionTable.of(predictions, wall).pack())
            self._unwritten_bytes += len(chunks[-1])


def _marks(device: Device, said: Prediction) -> int:
    served, reading = device.served, device.health and device.health.latest
    marks = RAISED if reading and reading.level != "none" else 0
    normal = said.label == served.normal
    if normal or said.unknown or said.label in served.alarms:
        marks |= device.buffer.watch.mark(normal, said.unknown)
    return marks
