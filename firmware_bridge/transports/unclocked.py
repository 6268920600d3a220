"""The rate of a board that sends no clock, measured from the pace of its lines."""

import numpy as np

from edgeda.firmware_bridge.rates import measure_rate
from edgeda.firmware_bridge.samples import Samples
from edgeda.firmware_bridge.transports.base import log

SECONDS = 3.0
# A pause this long ends a measurement: the board is starting up, or sends in bursts.
PAUSE = 1.0
# Within this share of the expected rate, the difference is the measurement's own.
TOLERANCE = 0.02
_MAX_HELD_ROWS = 200_000


class Unclocked:
    """Holds samples back until their rate is known, so that none is served at a wrong one.

    Samples that come unevenly, or faster than `fastest`, are a backlog and get no rate.
    """

    def __init__(self, name: str, expected: float | None, fastest: float) -> None:
        self._name = name
        self._expected = expected
        self._fastest = fastest
        self._held: list[Samples] = []
        self._arrivals: list[tuple[float, int]] = []
        self._rows = 0
        self._settled = False
        self.rate: float | None = None

    @property
    def measuring(self) -> bool:
        return bool(self._held)

    def push(self, arrived: list[Samples], now: float) -> list[Samples]:
        """The samples that may go on. Call it regularly, even with none."""
        ready = []
        if self._held and now - self._arrivals[-1][0] > PAUSE and not arrived:
            ready = self.release()
        rows = self._rows
        for samples in arrived:
            if samples.rate is not None or samples.t is not None:
                ready += [*self.release(), samples]
            elif self._settled:
                samples.rate = self.rate
                ready.append(samples)
            else:
                self._held.append(samples)
                self._rows += len(samples.values)
        if self._held and self._rows != rows:
            self._arrivals.append((now, self._rows))
            if now - self._arrivals[0][0] >= SECONDS or self._rows > _MAX_HELD_ROWS:
                self._settle()
                ready += self.release()
        return ready

    def release(self) -> list[Samples]:
        held, self._held, self._arrivals, self._rows = self._held, [], [], 0
        for samples in held:
            samples.rate = self.rate
        return held

    def _settle(self) -> None:
        self._settled = True
        rate = self._measure()
        if rate is None or rate > self._fastest:
            log.warning(
                "%s sends no clock, and not at a sensor's pace, so its rate cannot be measured. "
                "State it with --rate.",
                self._name,
            )
            return
        close = self._expected and abs(rate / self._expected - 1) <= TOLERANCE
        self.rate = self._expected if close else float(f"{rate:.4g}")
        if close or not self._expected:
            log.info("%s sends %.4g samples a second.", self._name, rate)
        else:
            log.warning(
                "%s sends %.4g samples a second, which are resampled to the model's %g. "
                "If it samples at another rate than it prints, state that with --rate.",
                self._name,
                rate,
                self._expected,
            )

    def _measure(self) -> float | None:
        """Over spans half as long as all, which a late read cannot move. None if it is unsteady."""
        times, rows = np.array(self._arrivals).T
        half = len(times) // 2
        if half < 2:
            return None
        steps, counts = times[half:] - times[:-half], (rows[half:] - rows[:-half]).astype(np.int64)
        pace = measure_rate(steps, counts)
        steady = pace and np.median(np.abs(steps * pace.rate / counts - 1)) < 0.1
        return pace.rate if pace and steady else None
