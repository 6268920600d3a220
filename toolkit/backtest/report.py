"""A backtest's page: its alarms, and the score and the trend values against time."""

from collections.abc import Callable, Mapping, Sequence
from html import escape
from pathlib import Path

import numpy as np

from edgeda.core.errors import UsageError
from edgeda.core.outputs import check_free, staged
from edgeda.runtime.health import Reading
from edgeda.toolkit.backtest.result import Backtest, duration, moment
from edgeda.toolkit.report import page
from edgeda.toolkit.report.charts import colour, figures, legend

_TITLE = "edgeda backtest of "
_LEVELS = {"warning": "#d98a00", "danger": "#cf222e"}
_TRENDS = {
    "rms": "RMS",
    "peak": "Peak",
    "crest": "Crest factor",
    "kurtosis": "Kurtosis",
    "envelope": "Envelope",
    "velocity": "Velocity, 10-1000 Hz (mm/s)",
}
_LEFT, _RIGHT, _TOP, _BOTTOM = 44, 414, 8, 150


def report_path(out: Path | str) -> Path:
    """The page's file, given it or a folder. Only an earlier backtest's page is replaced."""
    path = Path(out)
    path = path if path.suffix.lower() in (".html", ".htm") else path / page.REPORT
    if path.is_file():
        with path.open("rb") as file:
            if f"<title>{_TITLE}".encode() not in file.read(4096):
                raise UsageError(f"{path} exists, and is no backtest.", "Choose another --out.")
    check_free(path, overwrite=True)
    return path


def write_report(path: Path, name: str, found: Backtest, trend: Sequence[Reading]) -> None:
    until = found.healthy_until
    healthy = "not given" if until is None else f"until {moment(until)}, shaded green"
    span = f"{moment(found.start)} to {moment(found.end)}, in {found.readings} readings"
    rows = [
        (moment(it.t), page.cells(it.level, moment(it.since), duration(it.lead), it.cause))
        for it in found.alarms
    ]
    channels = list(trend[0].trend)

    def chart(curves: Mapping[str, list[float | None]], limit: float | None = None) -> str:
        return _chart(found, [it.t for it in trend], curves, limit)

    def values(field: str) -> dict[str, list[float | None]]:
        return {it: [getattr(reading.trend[it], field) for reading in trend] for it in channels}

    charts = {title: chart(values(field)) for field, title in _TRENDS.items()}
    drawn = [(title, svg) for title, svg in charts.items() if svg]
    pairs = [figures(dict(drawn[at : at + 2])) for at in range(0, len(drawn), 2)]
    html = [
        page.headline(found.summary()),
        page.facts({"Data": span, "Healthy period": healthy}),
        page.section("Alarms", page.table(("at", "level", "since", "lead time", "cause"), rows))
        if rows
        else "",
        page.section(
            "Health score",
            page.paragraph(
                "Over the dashed line, a reading is worse than healthy. Amber lines mark warnings, "
                "and red lines danger."
            ),
            chart({"score": [it.score and max(it.score, 0.1) for it in trend]}, 1.0),
        ),
        page.section("Trend", legend(channels), *pairs),
    ]
    with staged(path, overwrite=True) as new:
        page.write_page(new.parent, _TITLE + name, html).replace(new)


def _chart(
    found: Backtest,
    t: Sequence[float],
    curves: Mapping[str, list[float | None]],
    limit: float | None,
) -> str:
    """Curves against time, on a logarithmic scale; nothing if they have no values."""
    known = np.array([v for curve in curves.values() for v in curve if v] + [limit] * bool(limit))
    if not len(known):
        return ""
    # A stopped machine would squeeze the rest into a line.
    low, high = max(known.min(), float(np.median(known)) / 10), known.max()
    x = _scale(found.start, found.end, _LEFT, _RIGHT)
    height = _scale(np.log(low), np.log(high), _BOTTOM, _TOP)

    def y(value: float) -> float:
        return height(np.log(value))

    parts = []
    if found.healthy_until is not None:
        width = x(found.healthy_until) - _LEFT
        parts.append(f'<path d="M{_LEFT} {_TOP}h{width:.1f}V{_BOTTOM}H{_LEFT}" fill="#e6f4ea"/>')
    parts.append(f'<path d="M{_LEFT} {_TOP}V{_BOTTOM}H{_RIGHT}" stroke="#aab2bd"/>')
    if limit:
        dashed = 'stroke="#4a5565" stroke-dasharray="3" stroke-width=".6"'
        parts.append(f'<path d="M{_LEFT} {y(limit):.1f}H{_RIGHT}" {dashed}/>')
    for rise in found.alarms:
        parts.append(
            f'<path d="M{x(rise.t):.1f} {_TOP}V{_BOTTOM}" stroke="{_LEVELS[rise.level]}"/>'
        )
    for index, curve in enumerate(curves.values()):
        points = " ".join(f"{x(at):.1f},{y(v):.1f}" for at, v in zip(t, curve, strict=True) if v)
        parts.append(f'<polyline points="{points}" stroke="{colour(index)}" stroke-width=".8"/>')
    labels = (
        (_LEFT - 4, _TOP + 6, "end", f"{high:.3g}"),
        (_LEFT - 4, _BOTTOM, "end", f"{low:.3g}"),
        (_LEFT, _BOTTOM + 14, "start", moment(found.start)),
        (_RIGHT, _BOTTOM + 14, "end", moment(found.end)),
    )
    size = 7 if limit else 11
    parts += [
        f'<text x="{a}" y="{b}" text-anchor="{side}" fill="#4a5565" font-size="{size}">'
        f"{escape(text)}</text>"
        for a, b, side, text in labels
    ]
    drawing = "".join(parts)
    return f'<svg viewBox="0 0 420 170" role="img" aria-label="trend" fill="none">{drawing}</svg>'


def _scale(low: float, high: float, start: float, end: float) -> Callable[[float], float]:
    return lambda v: start + (end - start) * min(max((v - low) / max(high - low, 1e-9), 0), 1)
