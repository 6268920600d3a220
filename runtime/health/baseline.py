"""A machine's healthy levels in each operating state, the limits over them, and their file."""

import io
import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self
from zipfile import BadZipFile

import msgspec
import numpy as np
from numpy.typing import NDArray

from edgeda.core.errors import StateError
from edgeda.core.signal import Floats, Indices, Signal
from edgeda.runtime.health import thresholds
from edgeda.runtime.health.features import BANDS, KURTOSIS, RMS, analyser_of
from edgeda.runtime.health.pattern import Pattern
from edgeda.runtime.health.reading import NEW_STATE, STOPPED
from edgeda.runtime.health.states import find_states

FORMAT = 1
# The rows kept, so that a later healthy period can add to an earlier one.
KEPT_ROWS = 400
_FITTED_WINDOWS = 8000
_ARRAYS = ("typical", "limits", "speeds", "envelopes", "rows")


class Departure(NamedTuple):
    """One summary against the nearest state, `nearest`. Arrays are (channels, bands + 2), in dB.

    `rise` is over the state's typical level, and `allowed` is the rise at which a warning is due.
    `pattern` is 0 for a typical healthy spectrum, and 1 at its limit.
    """

    state: str
    nearest: int
    rise: Floats
    allowed: Floats
    pattern: float


class _Header(msgspec.Struct):
    format: int


class _About(_Header):
    signal: Signal
    vouched: bool
    windows: float


@dataclass(frozen=True, eq=False)
class Baseline:
    """Arrays have a row for each state, quietest first. `speeds` is its least and greatest rpm.

    `windows` is how many windows a healthy summary usually held.
    """

    signal: Signal
    vouched: bool
    windows: float
    typical: Floats
    limits: Floats
    speeds: Floats
    envelopes: Floats
    rows: NDArray[np.void]
    pattern: Pattern | None

    @classmethod
    def fit(cls, signal: Signal, rows: NDArray[np.void], *, vouched: bool) -> Self:
        """Learn from healthy summaries, in time order.

        A fall in a bearing's bands is running in, so where those are heard only rises count.
        Below them, any change of a spectrum that was vouched for counts.
        """
        states = find_states(rows["levels"].astype(np.float32), rows["rpm"])
        pattern, slow = None, not analyser_of(signal).hears_bearings
        if vouched and slow and len(rows) >= thresholds.PATTERN_ROWS:
            unsure = max(thresholds.PATTERN_SURE_ROWS / len(rows), 1) ** 0.5
            pattern = Pattern.fit(rows, states).widened(unsure)
        return cls._of_states(signal, rows, states, vouched, pattern)

    @classmethod
    def _of_states(
        cls,
        signal: Signal,
        rows: NDArray[np.void],
        states: list[Indices],
        vouched: bool,
        pattern: Pattern | None,
    ) -> Self:
        levels, rpm = rows["levels"].astype(np.float32), rows["rpm"]
        return cls(
            signal,
            vouched,
            float(np.median(rows["windows"])),
            np.array([np.median(levels[it], axis=0) for it in states]),
            np.array(
                [_limits(levels[it], rows["nearby"][it], levels) for it in states], np.float32
            ),
            np.array([(rpm[it].min(), rpm[it].max()) for it in states]),
            np.array([rows["envelope"][it].mean(axis=0, dtype=np.float32) for it in states]),
            thinned(rows, KEPT_ROWS).copy(),
            pattern,
        )

    @classmethod
    def of_windows(cls, signal: Signal, x: Floats, stretches: int = thresholds.STRETCHES) -> Self:
        """Learn to score single windows from healthy ones.

        One window may hold a knock, so the bands' limits are widened until few healthy ones pass.
        """
        rows = analyser_of(signal).summaries(x[:: -(-len(x) // _FITTED_WINDOWS)])
        states = find_states(rows["levels"].astype(np.float32), rows["rpm"])
        fitted = cls._of_states(signal, rows, states, True, Pattern.fit(rows, states, stretches))
        knocks = np.quantile(fitted._band_scores(rows), thresholds.PATTERN_QUANTILE)
        wider = max(thresholds.KNOCK_MARGIN * float(knocks), 1.0)
        limits = fitted.typical + wider * (fitted.limits - fitted.typical)
        return replace(fitted, limits=limits, rows=rows[:0])

    def compare(self, summary: np.void) -> Departure:
        levels, rpm = summary["levels"].astype(np.float32), float(summary["rpm"])
        index, faster = self._nearest(levels, rpm)
        typical = self.typical[index]
        rise, allowed = levels - typical, self.limits[index] - typical
        tight = self.vouched and summary["burst"]
        least = thresholds.RMS_RISE_TIGHT if tight else thresholds.RMS_RISE
        allowed[:, RMS] = np.maximum(allowed[:, RMS], least)

        overall = _overall(levels)
        if rpm == 0 or overall < self._quietest_running - thresholds.STOPPED_FALL:
            return Departure(STOPPED, index, rise, allowed, 0.0)
        if faster is not None or overall < _overall(typical) - thresholds.NEW_STATE_FALL:
            # Acceleration grows with the square of the speed.
            expected = 40 * np.log10(max(faster or 1.0, 1.0))
            allowed[:, BANDS] = self._moved_limits(index, faster or 0.5) - typical[:, BANDS]
            allowed += thresholds.NEW_STATE_MARGIN + expected
            return Departure(NEW_STATE, index, rise, allowed, 0.0)
        pattern = 0.0
        if self.pattern is not None:
            noisier = max(self.windows / int(summary["windows"]), 1.0) ** 0.5
            distance = (
                float(self.pattern.distance(np.frombuffer(summary.tobytes(), summary.dtype))[0])
                / noisier
            )
            pattern = (distance - self.pattern.usual) / (1 - self.pattern.usual)
        return Departure(f"state {index + 1}", index, rise, allowed, pattern)

    def scores(self, x: Floats) -> Floats:
        """Each window by itself: over 1, it is unlike every state or has a band too high."""
        rows = analyser_of(self.signal).summaries(x)
        scores = self._band_scores(rows)
        return scores if self.pattern is None else np.maximum(scores, self.pattern.distance(rows))

    def _band_scores(self, rows: NDArray[np.void]) -> Floats:
        levels = rows["levels"].astype(np.float32)
        nearest = np.abs(levels[:, None] - self.typical).sum(axis=(2, 3)).argmin(axis=1)
        typical = self.typical[nearest, :, BANDS]
        over = (levels[:, :, BANDS] - typical) / (self.limits[nearest, :, BANDS] - typical)
        scores: Floats = over.max(axis=(1, 2), initial=0)
        return scores

    def _nearest(self, levels: Floats, rpm: float) -> tuple[int, float | None]:
        """The state; and if none ran at this speed, how many times faster the machine now is."""
        # The bands that a fault has raised must not make a louder state seem nearer.
        gaps = np.abs(np.minimum(levels - self.typical, thresholds.STATE_RISE)).sum(axis=(1, 2))
        if not rpm > 0 or np.isnan(self.speeds).any():
            return int(gaps.argmin()), None
        ratios = rpm / np.clip(rpm, *self.speeds.T).clip(min=1)
        apart = np.maximum(ratios, 1 / ratios)
        if (same := apart <= thresholds.SAME_SPEED).any():
            return int(np.where(same, gaps, np.inf).argmin()), None
        return int(apart.argmin()), float(ratios[apart.argmin()])

    def _moved_limits(self, index: int, faster: float) -> Floats:
        """At another speed, a band may hold the lines of any band that they can have come from."""
        edges = analyser_of(self.signal).edges_hz
        low, high = edges[:-1, None] * min(1 / faster, 1), edges[1:, None] * max(1 / faster, 1)
        sources = (edges[1:] > low) & (edges[:-1] < high)
        limits: Floats = np.where(sources, self.limits[index, :, None, BANDS], -np.inf).max(axis=2)
        return limits

    @cached_property
    def _quietest_running(self) -> float:
        """A learned state far under all the others is the machine at rest."""
        quietest, *others = (_overall(state) for state in self.typical[:2])
        return others[0] if others and others[0] - quietest > thresholds.STOPPED_FALL else quietest

    def pack(self) -> bytes:
        arrays = {name: getattr(self, name) for name in _ARRAYS}
        if self.pattern is not None:
            arrays |= self.pattern.arrays()
        about = msgspec.json.encode(_About(FORMAT, self.signal, self.vouched, self.windows))
        content = io.BytesIO()
        np.savez(content, about=np.frombuffer(about, np.uint8), **arrays)
        return content.getvalue()

    @classmethod
    def unpack(cls, content: bytes) -> Self:
        try:
            arrays = dict(np.load(io.BytesIO(content)))
            text = arrays["about"].tobytes()
            check_format(msgspec.json.decode(text, type=_Header).format)
            about = msgspec.json.decode(text, type=_About)
            pattern = Pattern.from_arrays(arrays)
            stored = {name: arrays[name] for name in _ARRAYS}
            return cls(about.signal, about.vouched, about.windows, **stored, pattern=pattern)
        except (BadZipFile, EOFError, KeyError, ValueError, msgspec.DecodeError) as error:
            raise damaged(error) from error


def check_format(number: int) -> None:
    if number > FORMAT:
        raise StateError(
            f"The baseline has format {number}; this edgeda reads up to {FORMAT}.",
            "Upgrade edgeda on this machine.",
        )


def damaged(error: Exception) -> StateError:
    return StateError(
        f"The baseline is damaged ({error}).", "Set it again by labelling a healthy period."
    )


def thinned(rows: NDArray[np.void], most: int) -> NDArray[np.void]:
    """Evenly in time, so that thinning again and again does not wear the oldest rows away."""
    if len(rows) <= most:
        return rows
    steps = np.diff(rows["t"], prepend=rows["t"][0])
    elapsed = steps.clip(0, np.quantile(steps, 0.95)).cumsum()
    return rows[np.unique(elapsed.searchsorted(np.linspace(0, elapsed[-1], most)))]


def _overall(levels: Floats) -> float:
    return 10 * math.log10(sum(10 ** (level / 10) for level in levels[:, RMS].tolist()))


def _limits(state: Floats, nearby: Floats, everything: Floats) -> Floats:
    """The warning limits of one state, given the healthy levels of all."""
    spread = everything.std(axis=0)
    spread = np.maximum(spread, np.median(spread))
    limits: Floats = np.quantile(state, thresholds.TOP_QUANTILE, axis=0)
    limits[:, BANDS] = np.quantile(nearby.astype(np.float32), thresholds.TOP_QUANTILE, axis=0)
    limits += np.clip(thresholds.BAND_SPREADS * spread, *thresholds.BAND_RISE)
    typical = np.median(state, axis=0)
    faint = 10 * np.log10(1 + thresholds.FAINT_SHARE * 10 ** ((typical[:, RMS:] - typical) / 10))
    limits += faint.clip(max=thresholds.FAINT_MARGIN)
    tops = [
        np.quantile(it[:, :, KURTOSIS], thresholds.TOP_QUANTILE, 0) for it in (state, everything)
    ]
    limits[:, KURTOSIS] = np.maximum(*tops) + thresholds.KURTOSIS_RISE
    own, anywhere = (_three_sigmas(it[:, :, RMS]) for it in (state, everything))
    wander = typical[:, RMS] + thresholds.RMS_WANDER
    limits[:, RMS] = np.maximum(own, np.minimum(anywhere, wander))
    return limits


def _three_sigmas(levels: Floats) -> Floats:
    rms = 10.0 ** (levels.astype(float) / 20)
    limit: Floats = 20 * np.log10(rms.mean(axis=0) + thresholds.RMS_SPREADS * rms.std(axis=0))
    return limit
