"""Events that are over in a window or two, such as a fall. Each fires once."""

from bisect import bisect, bisect_left
from collections.abc import Sequence
from itertools import groupby
from math import ceil

import msgspec

from edgeda.runtime.alarms.rules import AlarmRules
from edgeda.runtime.scoring import EventScore

# An event is over after this long without its class: an impact and getting up are one fall.
GAP_SECONDS, GAP_WINDOWS = 5.0, 2
# A class that lasts for this many whole windows is a condition. It fires however unsure the model
# is, outlives silence, and needs twice the gap to end.
LASTING_WINDOWS = 4


class Episode(msgspec.Struct, array_like=True, gc=False):
    """Windows of one class that belong together. `quiet` counts other windows since the last."""

    first: float
    last: float
    windows: int = 0
    quiet: int = 0
    fired: bool = False


class BriefEvents:
    """Follows windows of `span` seconds, `step` apart. `episodes` are those under way."""

    __slots__ = ("_gap", "_lasting", "_quiet", "episodes")

    def __init__(self, span: float, step: float) -> None:
        self.episodes: dict[str, Episode] = {}
        self._gap = max(GAP_SECONDS, GAP_WINDOWS * span) + step
        self._quiet = ceil(self._gap / step) - 1
        self._lasting = round(LASTING_WINDOWS * span / step)

    def ended(self, label: str | None, t: float) -> list[str]:
        """The fired classes whose episodes this window ends. None is a window that says nothing."""
        over = []
        for name, episode in list(self.episodes.items()):
            lasting = episode.windows >= self._lasting
            if label is not None and label != name:
                episode.quiet += 1
            silence = not lasting and not 0 <= t - episode.last <= self._gap
            if silence or episode.quiet >= self._quiet * (1 + lasting):
                del self.episodes[name]
                over += [name] * episode.fired
        return over

    def fires(self, label: str, sure: bool, t: float) -> bool:
        """Take a window of a brief class, after `ended`."""
        episode = self.episodes.setdefault(label, Episode(t, t))
        episode.last, episode.quiet, episode.windows = t, 0, episode.windows + 1
        if episode.fired or not (sure or episode.windows >= self._lasting):
            return False
        episode.fired = True
        return True


def score_events(
    rules: AlarmRules,
    t: Sequence[float],
    span: float,
    labels: Sequence[str],
    confidences: Sequence[float],
    truth: Sequence[str | None],
    recording: Sequence[int] | None = None,
) -> dict[str, EventScore]:
    """Count the events of each brief class that a gateway would find, and its false alarms.

    A true event is a run of windows with that class. An alarm on a window that overlaps one has
    found it; any other is false.

    Args:
        rules: Which classes are brief, and their thresholds.
        t: Each window's start in seconds, in time order within a recording.
        span: A window's length in seconds.
        labels: What the model called each window.
        confidences: How sure it was.
        truth: Each window's true class, or None where it has none.
        recording: Each window's recording, if there are several.

    Returns:
        A score for each of `rules.brief`.
    """
    owner = (lambda _: 0) if recording is None else recording.__getitem__
    parts = [list(rows) for _, rows in groupby(range(len(t)), owner)]
    steps = [t[row] - t[row - 1] for rows in parts for row in rows[1:] if t[row] > t[row - 1]]
    step = min(sorted(steps)[len(steps) // 2], span) if steps else span
    hours = (sum(min(each, span) for each in steps) + span * len(parts)) / 3600
    scores = {}
    for name, threshold in rules.brief.items():
        events = found = false = 0
        for rows in parts:
            follower, fired = BriefEvents(span, step), []
            for row in rows:
                follower.ended(labels[row], t[row])
                sure = confidences[row] >= threshold
                if labels[row] == name and follower.fires(name, sure, t[row]):
                    fired.append(t[row])
            runs = _runs([t[row] for row in rows if truth[row] == name], span)
            hits = {bisect(fired, a) for a, b in runs if bisect(fired, a) < bisect_left(fired, b)}
            events, found = events + len(runs), found + len(hits)
            false += len(fired) - len(hits)
        recall = found / events if events else None
        scores[name] = EventScore(events, found, recall, false, false / hours, hours, threshold)
    return scores


def _runs(starts: list[float], span: float) -> list[tuple[float, float]]:
    """Join windows that touch. Each run reaches as far as a window that overlaps it may start."""
    runs: list[tuple[float, float]] = []
    for start in starts:
        joined = bool(runs) and start <= runs[-1][1] + span / 100
        runs.append((runs.pop()[0] if joined else start - span, start + span))
    return runs
