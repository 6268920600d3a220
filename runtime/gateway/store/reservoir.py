"""Which windows a full buffer keeps: an even share of every state seen, however rare.

Windows are sorted into cells by their predicted class and a summary of the signal that needs no
model, so cells outlive model versions and still separate states that a model confuses. The cells
are a streaming k-centre clustering, and they share the buffer by class-balancing reservoir
sampling (Chrysakis and Moens, 2020). Nothing is thinned until the buffer is full, and windows that
the owner labelled only once they fill half of it.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from random import Random
from typing import Self

import msgspec
import numpy as np

from edgeda.core.signal import Floats, Indices

CELLS = 48
LABELLED_CELLS = 16
FREE = 255
# Band amplitudes within a factor of about 1.4 count as one state.
MIN_RADIUS = 0.35
CLASS_SPACING = 50.0
UNUSED = -30_000.0
# A state that never ends still renews one window in this many, so its sample stays current.
MAX_THINNING = 100
# A full buffer on disk takes one window in a hundred at most, as each costs a page or two. Half of
# those are drawn at random. The others go to scarce cells: each earns a window per CREDIT_EVERY,
# and may save up an even share of the buffer. A new state starts with that, or with FIRST_CREDIT
# while the buffer is still filling.
RENEWED, CREDIT_EVERY, FIRST_CREDIT = 1 / 200, 200 * CELLS, 16
FULL_CREDIT = -(2**40)


@cache
def _band_edges(channels: int, samples: int) -> Indices:
    """Where each band starts among the real and imaginary parts of a spectrum, after its mean."""
    bands = max(2, 16 // channels - (channels > 1))
    return 2 * np.unique(1 + (samples // 2 * (np.arange(bands) / bands) ** 1.5).astype(np.int64))


def summarise(x: Floats) -> Floats:
    """Log band amplitudes and the direction of the mean, scaled so distances are RMS log ratios."""
    count, channels, samples = x.shape
    # Unscaled, numpy would compute this in double precision, at a seventh of the speed.
    spectrum = np.fft.rfft(np.ascontiguousarray(x), norm="forward")
    parts = spectrum.view(spectrum.real.dtype)
    offset = parts[:, :, 0].copy()
    # Squares of absurd values overflow; such windows still need some finite place.
    with np.errstate(all="ignore"):
        np.square(parts, out=parts)
        power = np.add.reduceat(parts, _band_edges(channels, samples), axis=2)
        power = power.reshape(count, -1)
        total = (power.sum(axis=1) + parts[:, :, 0].sum(axis=1))[:, None] + 1e-25
        amplitude = np.log(power + 1e-7 * total) * (0.5 / power.shape[1] ** 0.5)
        summary = np.concatenate([amplitude, offset / np.sqrt(total)], axis=1, dtype=np.float32)
    return np.nan_to_num(summary, copy=False, posinf=0, neginf=0)


class SavedReservoir(msgspec.Struct, array_like=True):
    centres: bytes
    cells: bytes
    radius: float
    seen: list[int]
    offered: int = 0
    credit_from: list[int] = []


class Reservoir:
    """One device's buffer, as numbered slots. The caller stores the windows themselves."""

    __slots__ = (
        "_cells",
        "_credit_from",
        "_kept",
        "_offered",
        "_radius",
        "_seen",
        "centres",
        "moves",
    )

    def __init__(self) -> None:
        self.centres: Floats = np.empty((0, 0), np.float32)
        self.moves = 0
        self._radius = MIN_RADIUS
        self._cells = bytearray()
        self._kept = [0] * (CELLS + LABELLED_CELLS)
        self._seen = [0] * (CELLS + LABELLED_CELLS)
        self._offered = 0
        self._credit_from = [FULL_CREDIT] * (CELLS + LABELLED_CELLS)

    @property
    def count(self) -> int:
        return len(self._cells)

    def save(self) -> SavedReservoir:
        centres = self.centres.astype(np.float16).tobytes()
        counts = self._seen.copy(), self._offered, self._credit_from.copy()
        return SavedReservoir(centres, bytes(self._cells), self._radius, *counts)

    @classmethod
    def restore(cls, saved: SavedReservoir) -> Self:
        self = cls()
        if saved.centres:
            centres = np.frombuffer(saved.centres, np.float16)
            self.centres = centres.reshape(CELLS, -1).astype(np.float32)
        self._radius, self._seen = saved.radius, saved.seen
        self._offered, self._credit_from = saved.offered, saved.credit_from or self._credit_from
        # Format 1 left holes, which its migration closes.
        self._set_cells(saved.cells.replace(bytes([FREE]), b""))
        return self

    def cell_for(self, point: Floats, nearest: int, squared: float, moves: int) -> int:
        """The cell of `point`, given its nearest centre as of `moves` changes to the centres."""
        if moves != self.moves:
            gaps = np.square(self.centres - point).sum(axis=1)
            nearest = int(gaps.argmin())
            squared = float(gaps[nearest])
        if squared <= self._radius**2:
            return nearest
        cell = int(self.centres[:, -1].argmin())
        if self.centres[cell, -1] >= 0:
            gaps = squared_distances(self.centres, self.centres)
            np.fill_diagonal(gaps, np.inf)
            into, cell = divmod(int(gaps.argmin()), CELLS)
            self._radius = max(self._radius, float(gaps[into, cell]) ** 0.5)
            if squared <= self._radius**2:
                return nearest
            self._cells = self._cells.replace(bytes([cell]), bytes([into]))
            for counts in (self._kept, self._seen):
                counts[into], counts[cell] = counts[into] + counts[cell], 0
        self.centres[cell], self._credit_from[cell] = point, FULL_CREDIT
        self.moves += 1
        return cell

    def admit(self, cell: int, capacity: int, random: Random, sparing: bool = False) -> int | None:
        """The slot to store a window of `cell` in, replacing what is there, or None to skip it.

        `sparing` is for a disk that wears out: once full, it takes little of what it knows well.
        """
        kept, cells = self._kept, self._cells
        self._offered += 1
        if not sparing:
            self._seen[cell] = min(self._seen[cell] + 1, MAX_THINNING * (kept[cell] + 1))
        if len(cells) < capacity:
            self._spend_credit(cell, FIRST_CREDIT)
            slot = len(cells)
            cells.append(cell)
        else:
            drawn = random.random() < (RENEWED if sparing else kept[cell] / self._seen[cell])
            in_credit = not sparing or cell >= CELLS or self._credit_from[cell] <= self._offered
            if not (cells and (drawn or in_credit)):
                return None
            full = self._fullest()
            scarce = kept[cell] + 1 < kept[full] or (cell < CELLS) != (full < CELLS)
            if not (scarce or (drawn and kept[cell])):
                return None
            if not drawn:
                self._spend_credit(cell, max(FIRST_CREDIT, capacity // CELLS))
            slot = self._evict(full if scarce else cell, random)
            cells[slot] = cell
        kept[cell] += 1
        return slot

    def shrink(self, capacity: int, random: Random) -> dict[int, int]:
        """Give up the commonest windows until `capacity` are left, in the first slots.

        Returns the slots that were freed among those, each with the slot whose window moves there.
        """
        cells = self._cells
        freed = [self._evict(self._fullest(), random) for _ in range(len(cells) - capacity)]
        sources = [slot for slot in range(capacity, len(cells)) if cells[slot] != FREE]
        moves = dict(zip(sorted(freed), sources, strict=False))
        for slot, source in moves.items():
            cells[slot] = cells[source]
        del cells[capacity:]
        return moves

    def resize(self, count: int) -> None:
        """Match a file of `count` windows, after a crash. Any new to it count as common."""
        missing = max(0, count - self.count)
        self._set_cells(self._cells[:count] + bytes([self._commonest()]) * missing)

    def relabel(self, labels: Mapping[int, int]) -> None:
        """Give each labelled slot its label's own cell. Those no longer labelled become common."""
        kept, common = self._kept, self._commonest()
        for slot, old in enumerate(self._cells):
            if slot in labels or old >= CELLS:
                new = self._cells[slot] = labelled_cell(labels[slot]) if slot in labels else common
                kept[old] -= 1
                kept[new] += 1
        self._seen = list(map(max, self._seen, kept))

    def _spend_credit(self, cell: int, most: int) -> None:
        """Credit is kept as the count of offered windows from which the cell has some."""
        earliest = max(self._credit_from[cell], self._offered - (most - 1) * CREDIT_EVERY)
        self._credit_from[cell] = min(earliest, self._offered) + CREDIT_EVERY

    def _set_cells(self, cells: bytes | bytearray) -> None:
        self._cells = bytearray(cells)
        self._kept = [cells.count(cell) for cell in range(CELLS + LABELLED_CELLS)]

    def _commonest(self) -> int:
        return self._kept.index(max(self._kept[:CELLS]))

    def _fullest(self) -> int:
        labelled = self._kept[CELLS:]
        if any(labelled) and 2 * sum(labelled) > sum(self._kept):
            return CELLS + labelled.index(max(labelled))
        return self._commonest()

    def _evict(self, cell: int, random: Random) -> int:
        slot = self._cells.find(cell, int(random.random() * len(self._cells)))
        if slot < 0:
            slot = self._cells.find(cell)
        self._cells[slot] = FREE
        self._kept[cell] -= 1
        return slot


def labelled_cell(label: int) -> int:
    return CELLS + label % LABELLED_CELLS


def squared_distances(a: Floats, b: Floats) -> Floats:
    gaps = a[:, None, :] - b
    squared: Floats = np.einsum("abd,abd->ab", gaps, gaps)
    return squared


def locate(
    reservoirs: Sequence[Reservoir], summaries: Floats, guesses: Sequence[int]
) -> Iterable[tuple[Floats, int, float, int]]:
    """The arguments of `cell_for` for each window, found for many devices in one pass."""
    points = np.column_stack([summaries, np.array(guesses, np.float32) * CLASS_SPACING])
    for reservoir in reservoirs:
        if not reservoir.centres.size:
            reservoir.centres = np.full((CELLS, points.shape[1]), UNUSED, np.float32)
    gaps = np.array([reservoir.centres for reservoir in reservoirs])
    gaps -= points[:, None, :]
    squared = np.einsum("ncd,ncd->nc", gaps, gaps)
    moves = [reservoir.moves for reservoir in reservoirs]
    return zip(
        points, squared.argmin(axis=1).tolist(), squared.min(axis=1).tolist(), moves, strict=True
    )


def choose(x: Floats, guesses: Indices, capacity: int, seed: int = 0) -> Indices:
    """An even share of each state in this stream, as a gateway's buffer keeps: rows in order."""
    reservoir, random, kept = Reservoir(), Random(seed), {}
    for start in range(0, len(x), 256):
        summaries = summarise(x[start : start + 256])
        found = locate(
            [reservoir] * len(summaries), summaries, guesses[start : start + 256].tolist()
        )
        for row, place in enumerate(found, start):
            slot = reservoir.admit(reservoir.cell_for(*place), capacity, random)
            if slot is not None:
                kept[slot] = row
    return np.array(sorted(kept.values()), np.int64)
