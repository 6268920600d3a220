"""`backtest`: from a path and a healthy period to the alarms that a gateway would have raised."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from itertools import chain, islice
from pathlib import Path

import msgspec
import numpy as np

from edgeda.core.errors import DataError, UsageError
from edgeda.firmware_bridge.samples import Samples
from edgeda.runtime.data import ReadOptions, TimedSamples
from edgeda.runtime.gateway.settings import parse_duration
from edgeda.runtime.health import parse_orders, thresholds
from edgeda.runtime.model import Model
from edgeda.runtime.windows import Windows
from edgeda.toolkit.backtest.replay import Replay
from edgeda.toolkit.backtest.report import report_path, write_report
from edgeda.toolkit.backtest.result import Backtest, Rise, moment

# Enough of the first stretches to see how long a burst is.
_PREVIEW = 6


def backtest(
    data: Windows | Path | str,
    healthy_until: float | str | datetime | None = None,
    model: Model | Path | str | None = None,
    *,
    orders: Mapping[str, float] | str | None = None,
    rpm: float | None = None,
    out: Path | str | None = None,
    options: ReadOptions | None = None,
) -> Backtest:
    """Run a machine's history through the gateway's logic, and list the alarms that it raises.

    The data is read piece by piece, so it may be larger than memory.

    Args:
        data: A recording, an npz of bursts, a folder of dated snapshots, or windows with times.
        healthy_until: The end of the healthy period: a time on the data's clock (seconds, or
            as in "36h"), a date, or a share of its time such as "20%". With none, the
            baseline is the monitor's, or else is learned from the first data.
        model: A classifier, to name faults, or a monitor.
        orders: A bearing's defect frequencies as multiples of the shaft's speed, such as
            "bpfo=3.58,bpfi=5.42".
        rpm: The shaft's speed, where the data does not give it.
        out: An HTML file or a folder, for a report with the trend.
        options: How to read the files, where they do not say.

    Returns:
        Each rise of the alarm level with its time and cause, and the first one's lead time.

    Example:
        ```python
        for alarm in edgeda.backtest("pump/", healthy_until="20%").alarms:
            print(alarm.t, alarm.level, alarm.cause)
        ```
    """
    if rpm is not None and not 0 < rpm < math.inf:
        raise UsageError(f"A speed of {rpm} rpm cannot be used.", "Give a number above 0.")
    defects, report = parse_orders(orders), None if out is None else report_path(out)
    if model is not None and not isinstance(model, Model):
        model = Model.load(model)
    if model is not None and not model.manifest.is_machine:
        raise UsageError(
            f"The model in {model.folder} is not a machine's, and only machines have a baseline.",
            "Train it with --kind vibration, or leave out --model.",
        )
    history: TimedSamples | _Stored
    if isinstance(data, Windows):
        history = _Stored(data)
    else:
        history = TimedSamples(data, options, rate=model.manifest.signal.rate if model else None)
    until = _seconds(healthy_until, history.span)

    stretches = iter(history)
    if not (first := list(islice(stretches, _PREVIEW))):
        raise DataError("The data holds no samples.")
    if defects and rpm is None and first[0].rpm is None:
        raise UsageError("Defect orders need the shaft's speed.", "Give it with --rpm.")
    replay = Replay(first, model, until, defects)
    for samples in chain(first, stretches):
        replay.push(msgspec.structs.replace(samples, rpm=rpm) if samples.rpm is None else samples)
    replay.finish()

    found = _result(replay, until)
    if report is not None:
        name = "windows" if isinstance(data, Windows) else Path(data).resolve().name
        write_report(report, name, found, replay.trend)
        found = msgspec.structs.replace(found, report=str(report))
    return found


class _Stored:
    """Windows as a history. Without times, they follow each other."""

    def __init__(self, windows: Windows) -> None:
        self._windows, signal = windows, windows.signal
        untimed = np.arange(len(windows)) * signal.window / signal.rate
        self._t = untimed if windows.t is None or (np.diff(windows.t) <= 0).any() else windows.t

    def span(self) -> tuple[float, float]:
        return (float(self._t[0]), float(self._t[-1])) if len(self._t) else (0.0, 0.0)

    def __iter__(self) -> Iterator[Samples]:
        signal, burst, end = self._windows.signal, 0, -math.inf
        for x, t in zip(self._windows.x, self._t.tolist(), strict=True):
            burst += t > end + 0.5 / signal.rate
            seen = round(max(end - t, 0) * signal.rate)
            end, rows = t + signal.window / signal.rate, np.array(x.T[seen:], np.float32, order="C")
            t += seen / signal.rate
            yield Samples(rows, t, signal.rate, None, None, burst, signal.channels, signal.units)


def _seconds(
    until: float | str | datetime | None, span: Callable[[], Iterable[float]]
) -> float | None:
    """A date without a zone is read as the files' own dates are: as UTC."""
    if until is None:
        return None
    text = str(until).strip()
    with suppress(ValueError):
        if text.endswith("%") and 0 < (share := float(text[:-1]) / 100) <= 1:
            start, end = span()
            return start + share * (end - start)
        if math.isfinite(seconds := float(text)):
            return seconds
    with suppress(UsageError):
        if text[-1:].isalpha():
            return parse_duration(text, "--healthy-until")
    with suppress(ValueError):
        date = datetime.fromisoformat(text)
        return date.replace(tzinfo=date.tzinfo or UTC).timestamp()
    raise UsageError(
        f"The end of the healthy period, '{text}', cannot be read.",
        "Give a time on the data's clock (5600, 36h), a date (2024-03-01T12:00) or a share (20%).",
    )


def _result(replay: Replay, until: float | None) -> Backtest:
    """A backtest that judged nothing must not read as one that found nothing."""
    if not replay.trend:
        raise DataError("The data gives no windows: it is frozen, or its stretches are too short.")
    start, end = replay.trend[0].t, replay.trend[-1].t
    span = f"The data runs from {moment(start)} to {moment(end)}."
    if until is not None and until >= end:
        raise DataError(
            f"Nothing follows the healthy period, which ends at {moment(until)}. {span}",
            "Give an earlier --healthy-until.",
        )
    if until is not None and not replay.health.set_by_owner:
        raise DataError(
            f"The healthy period, until {moment(until)}, holds fewer than {thresholds.RUN} bursts "
            f"or seconds. {span}",
            "Give a later --healthy-until, or a share such as 20%.",
        )
    if replay.trend[-1].score is None:
        raise DataError(
            f"The data has only {replay.readings} readings, and all went into the baseline.",
            "Give more data, or a shorter healthy period with --healthy-until.",
        )
    alarms = [
        Rise(change.t, change.level, change.cause or "", since, max(end - change.t, 0.0))
        for change, since in replay.rises
    ]
    return Backtest(alarms, alarms[0].lead if alarms else None, start, until, end, replay.readings)
