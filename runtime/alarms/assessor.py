"""One device's windows in; its state, its baseline's readings and its alarm out."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from math import inf
from typing import TYPE_CHECKING

import msgspec

from edgeda.core.signal import Signal
from edgeda.runtime.alarms.brief_events import BriefEvents, Episode
from edgeda.runtime.alarms.debouncing import Debouncer
from edgeda.runtime.alarms.lifecycle import Alarm, AlarmChange, Cause, Lifecycle
from edgeda.runtime.alarms.results import (
    FROZEN_FLAG,
    SENSOR_FAULT,
    STOPPED,
    STOPPED_BELOW,
    UNKNOWN,
    Result,
    classify,
    flag_windows,
)
from edgeda.runtime.alarms.rules import AlarmRules
from edgeda.runtime.conditioning import FROZEN, Cut, window_faults
from edgeda.runtime.health import MachineHealth, Reading

if TYPE_CHECKING:
    from edgeda.runtime.model import Model

BASELINE, CLASSIFIER, BRIEF = "baseline", "classifier", "brief "
# A check is a burst, or the few windows that make a state. So many in a row must agree before a
# fault clears or is renamed. Each return or new name asks for more, as a worn bearing wavers.
CHECKS_TO_CLEAR = (2, 3, 24, 96)
CHECKS_TO_RENAME = (1, 3, 24, 96)
# After this many quiet checks a machine's wavering is forgotten.
CHECKS_TO_FORGET = 200
# A fault that the model gave to this share of a healthy period is its mistake on this machine.
MISTAKEN_SHARE = 0.05


class StateChange(msgspec.Struct, frozen=True, gc=False):
    """A new state since `t`, or a burst's verdict."""

    t: float
    state: str


class AssessorState(msgspec.Struct, gc=False):
    """What outlives a restart. `agreeing` counts the checks in a row that found `finding`."""

    lifecycle: Lifecycle = msgspec.field(default_factory=Lifecycle)
    episodes: dict[str, Episode] = {}
    mistaken: list[str] = []
    finding: str | None = None
    agreeing: int = 0
    clearings: int = 0
    renamings: int = 0


News = StateChange | AlarmChange | Reading


class Assessor:
    """`rules` say what a classifier's labels mean, and `health` is a machine's baseline.

    The baseline sees the model's windows if `shared`; if not, give it its own through `measure`.
    What happens gathers in `news`, in order, until `take`. A `shift` is added to a cut's times.
    """

    def __init__(
        self,
        signal: Signal,
        hop: int,
        rules: AlarmRules | None = None,
        health: MachineHealth | None = None,
        shared: bool = True,
    ) -> None:
        self.health, self.shared = health, shared
        self.news: list[News] = []
        self.saved = AssessorState()
        self._span = signal.window / signal.rate
        self._rules = rules or AlarmRules()
        self._debouncer = Debouncer(signal, hop, self._rules.classes)
        self._brief = BriefEvents(self._span, hop / signal.rate)
        self._brief.episodes = self.saved.episodes
        self._between_segments = True
        # Windows since the last check, and how many of them the model did not know.
        self._unchecked = self._unknown = 0
        self._last = 0.0

    @property
    def state(self) -> str | None:
        return self._debouncer.state

    @property
    def alarm(self) -> Alarm:
        return self.saved.lifecycle.alarm

    def take(self) -> list[News]:
        news, self.news = self.news, []
        return news

    def feed(
        self, cut: Cut, model: "Model | None", rpm: float | None = None, numbered: bool = True
    ) -> None:
        """Run `model` on a cut, as a gateway with default settings does, and follow the results."""
        if model is None:
            return self.measure(cut, rpm)
        below = STOPPED_BELOW if self._rules.normal is not None else 0
        flags = flag_windows(cut.x, model.manifest.profile, below)
        results = classify(model, cut.x, [FROZEN_FLAG] * len(flags) if cut.frozen else flags)
        return self.follow(cut, results, 0.0, rpm, numbered)

    def follow(
        self, cut: Cut, results: Sequence[Result], shift: float, rpm: float | None, numbered: bool
    ) -> None:
        """Take a cut with the model's results. `numbered`: its sender counts bursts."""
        # A sensor that classifies by itself sends results without their windows.
        health = self.health if self.shared and len(cut.x) == len(results) else None
        for first, last, reason in _segments(cut) if cut.ends else ((0, len(results), None),):
            if first < last:
                if health:
                    usable = [row for row in range(first, last) if results[row][4] != FROZEN_FLAG]
                    self._measure(health, cut, usable, shift, rpm)
                for row in range(first, last):
                    self._push(cut.t[row] + shift, results[row], numbered)
            if reason:
                if health:
                    self._read(health.end())
                self._end(final=reason != "silence")

    def measure(self, cut: Cut, rpm: float | None = None, shift: float = 0.0) -> None:
        """Give the baseline a cut of its own signal."""
        if (health := self.health) is None:
            return
        frozen = ((window_faults(cut.x) & FROZEN > 0) | cut.frozen).tolist()
        for first, last, reason in _segments(cut):
            self._measure(health, cut, [n for n in range(first, last) if not frozen[n]], shift, rpm)
            if reason:
                self._read(health.end())

    def use(self, rules: AlarmRules) -> None:
        """Another model serves. What the last one raised stands."""
        self._rules, self._debouncer.pooled, self.saved.mistaken = rules, rules.classes, []

    def interrupt(self, state: str | None) -> None:
        """The windows have stopped, so they no longer tell the state."""
        self._debouncer.forget(state)
        for name in self._brief.ended(None, inf):
            self._note(self.saved.lifecycle.lift(BRIEF + name, self._last + self._span))

    def restore(self, saved: AssessorState, state: str | None, t: float) -> None:
        self.saved, self._brief.episodes, self._last = saved, saved.episodes, t
        self._debouncer.forget(state)

    def assume(self, fault: str, t: float) -> None:
        """Take up an alarm that was stored without its lifecycle."""
        self.saved.lifecycle.report(CLASSIFIER, Cause("warning", fault, None, t, t))

    def acknowledge(self, t: float) -> None:
        self._note(self.saved.lifecycle.acknowledge(t))

    def set_healthy(
        self,
        periods: Sequence[tuple[float, float]],
        stored: Iterable[bytes] = (),
        guesses: Iterable[str] = (),
        t: float | None = None,
    ) -> None:
        """Take all the periods that the owner calls healthy, and withdraw what was raised in them.

        `stored` are the summaries of readings kept from them, and `guesses` the model's labels.
        """
        saved, t = self.saved, self._last if t is None else t
        counts = Counter(guesses)
        least = MISTAKEN_SHARE * counts.total()
        saved.mistaken = sorted(name for name in self._rules.classes if counts[name] > least)
        self._note(saved.lifecycle.withdraw(periods, t))
        for name in [n for n in saved.episodes if BRIEF + n not in saved.lifecycle.causes]:
            del saved.episodes[name]
        if self.health:
            self.health.set_healthy(periods, stored)
            if reading := self.health.latest:
                self._weigh(reading)
            else:
                self._note(saved.lifecycle.lift(BASELINE, t))

    def _push(self, t: float, result: Result, numbered: bool) -> None:
        verdict, confidence, novelty, _, flag = result
        rules, debouncer = self._rules, self._debouncer
        if self._between_segments:
            self._between_segments = False
            debouncer.begin(t, numbered)
        if not novelty <= 1:
            self._unknown += 1
            if rules.normal is not None and flag is None and verdict not in rules.classes:
                verdict = UNKNOWN
        # A clipped window keeps its label: a hard fault can saturate the sensor.
        if flag in (STOPPED, FROZEN_FLAG):
            verdict = STOPPED if flag == STOPPED else SENSOR_FAULT
        self._last = t
        self._unchecked += 1
        if self._brief.episodes or verdict in rules.brief:
            self._follow_brief(verdict, confidence, t)
        if debouncer.push(verdict, t):
            self._announce()
        elif self._unchecked >= debouncer.span and not debouncer.withheld:
            self._check()

    def _end(self, final: bool) -> None:
        self._between_segments = True
        if self._debouncer.end(final):
            self._announce()
        elif self._unchecked:
            self._check()

    def _announce(self) -> None:
        if state := self._debouncer.state:
            self.news.append(StateChange(self._debouncer.since, state))
        self._check()

    def _follow_brief(self, verdict: str, confidence: float, t: float) -> None:
        rules, lifecycle = self._rules, self.saved.lifecycle
        telling = verdict not in (STOPPED, SENSOR_FAULT) and verdict not in rules.at_rest
        for name in self._brief.ended(verdict if telling else None, t):
            self._note(lifecycle.lift(BRIEF + name, t))
        if verdict in rules.brief and self._brief.fires(
            verdict, confidence >= rules.brief[verdict], t
        ):
            # The middle of the window is never far from the event.
            t += self._span / 2
            self._note(lifecycle.report(BRIEF + verdict, Cause("danger", verdict, None, t, t)))

    def _check(self) -> None:
        """Hold the state against the classifier's part of the alarm."""
        saved, state, rules = self.saved, self._debouncer.state, self._rules
        guessed = 2 * self._unknown > self._unchecked
        self._unchecked = self._unknown = 0
        held = saved.lifecycle.causes.get(CLASSIFIER)
        fault = state if state in rules.classes and state not in rules.brief else None
        if not (held or fault or saved.clearings):
            return
        if state in (None, STOPPED, SENSOR_FAULT) or state in rules.at_rest:
            return
        health = self.health
        if health and health.latest and health.latest.clears:
            fault = None
        elif state == UNKNOWN or (held and state in rules.brief):
            return
        elif fault and health and health.vouched and (guessed or fault in saved.mistaken):
            return  # The model is out of its depth here, and the owner's baseline watches.
        saved.agreeing = saved.agreeing + 1 if fault == saved.finding else 1
        saved.finding, t = fault, self._last
        if fault is None:
            if held and saved.agreeing >= _needed(CHECKS_TO_CLEAR, saved.clearings):
                saved.clearings += 1
                self._note(saved.lifecycle.lift(CLASSIFIER, t))
            elif saved.agreeing >= CHECKS_TO_FORGET:
                saved.clearings = saved.renamings = 0
            return
        if held and held.name != fault:
            needed = _needed(CHECKS_TO_RENAME, saved.renamings + saved.clearings)
            if guessed or saved.agreeing < needed:
                return
            saved.renamings += 1
        since = min(self._debouncer.since, t)
        self._note(saved.lifecycle.report(CLASSIFIER, Cause("warning", fault, None, since, t)))

    def _measure(
        self, health: MachineHealth, cut: Cut, rows: list[int], shift: float, rpm: float | None
    ) -> None:
        if rows:
            whole = rows[-1] - rows[0] + 1 == len(rows)
            x = cut.x[rows[0] : rows[-1] + 1] if whole else cut.x[rows]
            for reading in health.push(x, [cut.t[row] + shift for row in rows], rpm):
                self._read(reading)

    def _read(self, reading: Reading | None) -> None:
        if reading:
            self.news.append(reading)
            self._weigh(reading)

    def _weigh(self, reading: Reading) -> None:
        lifecycle, t = self.saved.lifecycle, reading.t
        self._last = max(self._last, t)
        if reading.level == "none":
            self._note(lifecycle.lift(BASELINE, t))
        else:
            since = t if reading.since is None else reading.since
            detail = reading.cause or "it has left its baseline"
            cause = Cause(reading.level, reading.fault, detail, since, t)
            self._note(lifecycle.report(BASELINE, cause))

    def _note(self, change: AlarmChange | None) -> None:
        if change:
            self.news.append(change)


def _segments(cut: Cut) -> Iterator[tuple[int, int, str | None]]:
    """Each run of a cut's rows, and why it ended, if it did."""
    first = 0
    for end in cut.ends:
        yield first, end.after, end.reason
        first = end.after
    yield first, len(cut.t), None


def _needed(checks: tuple[int, ...], times: int) -> int:
    return checks[min(times, len(checks) - 1)]
