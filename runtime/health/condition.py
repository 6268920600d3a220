"""Turns comparisons with the baseline into a level that neither jumps at a knock nor flickers."""

from collections import deque
from collections.abc import Mapping

import msgspec
import numpy as np

from edgeda.core.signal import Floats
from edgeda.runtime.health import causes, thresholds
from edgeda.runtime.health.baseline import Baseline, Departure
from edgeda.runtime.health.features import BANDS, KURTOSIS, RMS, analyser_of
from edgeda.runtime.health.reading import NEW_STATE, STOPPED, Reading


class Condition:
    """One machine's standing against one baseline."""

    def __init__(self, baseline: Baseline, orders: Mapping[str, float]) -> None:
        self._baseline, self._orders = baseline, orders
        self._analyser = analyser_of(baseline.signal)
        self._recent: deque[tuple[np.void, Departure, float]] = deque(maxlen=thresholds.RECENT)

    def remember(self, summary: np.void) -> Departure:
        found = self._baseline.compare(summary)
        if found.state != STOPPED:
            score = max(float((found.rise / found.allowed).max()), found.pattern, 0.0)
            self._recent.append((summary, found, score))
        return found

    def assess(self, summary: np.void, before: Reading, healthy: bool) -> Reading:
        """`before` is the last reading. `healthy` says that the owner vouches for this period."""
        found, vouched = self.remember(summary), self._baseline.vouched
        reading = Reading(t=float(summary["t"]), state=found.state, vouched=vouched)
        if found.state == STOPPED:
            return _continued(reading, before, score=0.0, clears=vouched and before.level == "none")
        scores = [score for _, _, score in self._recent]
        score = round(scores[-1], 3)
        if healthy:
            self._recent.clear()
        elif before.level != "none" or _sustained(np.array(scores)) > 1:
            reading = self._examine(reading, before)
        # A burst may be one knock. A whole second of a stream is enough to hear the classifier.
        doubtful = found.state == NEW_STATE or (score > 1 and not (healthy or summary["burst"]))
        clears = vouched and reading.level == "none" and not doubtful
        return msgspec.structs.replace(reading, score=score, clears=clears)

    def _examine(self, reading: Reading, before: Reading) -> Reading:
        """The same band must stay high: several that take turns are noise."""
        summaries, found, _ = zip(*self._recent, strict=True)
        rises, allowed = np.array([it.rise for it in found]), np.array([it.allowed for it in found])
        scores = _sustained(rises / allowed)
        pattern = float(_sustained(np.array([it.pattern for it in found])))
        worst = max(float(scores.max()), pattern)
        if worst <= 1:
            gone = worst < thresholds.CLEARED and len(found) == thresholds.RECENT
            return reading if gone or before.level == "none" else _continued(reading, before)

        over = _sustained(rises - allowed)
        danger = (
            before.level == "danger"
            or over[:, [KURTOSIS, RMS]].max() > thresholds.RMS_DANGER
            or over[:, BANDS].max() > thresholds.BAND_DANGER
        )
        rise = np.median(rises[-thresholds.RUN :], axis=0)
        if scores.max() > 1:
            cause = causes.describe_rise(self._analyser, rise, scores)
        else:
            cause = causes.describe_change(self._analyser, rise)
        fault = before.fault
        if self._orders:
            envelope = np.mean([it["envelope"] for it in summaries[-thresholds.RUN :]], 0, "f4")
            healthy, rpm = self._baseline.envelopes[found[-1].nearest], float(summaries[-1]["rpm"])
            if defect := causes.find_defect(self._analyser, envelope, healthy, rpm, self._orders):
                fault, cause = fault or defect[0], f"{cause}; {defect[1]}"
        since = before.since
        if since is None:
            since = next(float(it["t"]) for it, _, score in self._recent if score > 1)
        level = "danger" if danger else "warning"
        return msgspec.structs.replace(reading, level=level, cause=cause, fault=fault, since=since)


def _continued(reading: Reading, before: Reading, **changes: object) -> Reading:
    kept = {name: getattr(before, name) for name in ("level", "cause", "fault", "since")}
    return msgspec.structs.replace(reading, **kept, **changes)


def _sustained(values: Floats) -> Floats:
    """What each column has reached for a whole run, or in most of the recent rows."""
    if len(values) < thresholds.RUN:
        return np.zeros(values.shape[1:], np.float32)
    held: Floats = values[-thresholds.RUN :].min(axis=0)
    most = thresholds.RECENT // 2 + 1
    if len(values) >= most:
        held = np.maximum(held, np.sort(values, axis=0)[-most])
    return held
