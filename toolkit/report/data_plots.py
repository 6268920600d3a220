"""Pictures of recordings: a line of text for the terminal, and a figure."""

from pathlib import Path

import numpy as np

from edgeda.core.channels import split_axis
from edgeda.core.errors import UsageError, require_extra
from edgeda.core.signal import Floats, Indices
from edgeda.firmware_bridge.files import Recording

_BARS = " ▁▂▃▄▅▆▇█"
_FORMATS = (".png", ".svg", ".pdf")
_MOST_RECORDINGS = 6
_MOST_SENSORS = 4
_POINTS = 2000


def sparkline(values: Floats, width: int = 48) -> str:
    """How much one channel moves as time goes on. Blank where it has no valid rows."""
    low, high = _envelope(values, width)
    swing = high - low
    tallest = np.fmax.reduce(swing, initial=0.0) or 1.0
    heights = np.nan_to_num(1 + np.floor(7.99 * swing / tallest))
    return "".join(_BARS[int(height)] for height in heights)


def check_plot_path(path: Path) -> None:
    require_extra("files", "matplotlib")
    if path.suffix.lower() not in _FORMATS:
        raise UsageError(f"Cannot draw {path.name}.", f"End its name in {', '.join(_FORMATS)}.")


def plot_recordings(recordings: list[Recording], path: Path) -> None:
    """A panel for each sensor of the first few recordings, with labels shaded and gaps marked."""
    check_plot_path(path)
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    panels = [(r, sensor) for r in recordings[:_MOST_RECORDINGS] for sensor in _sensors(r)]
    with rc_context({"text.parse_math": False, "font.size": 9}):
        figure = Figure(figsize=(12, 0.6 + 2.1 * len(panels)), layout="constrained")
        grid = figure.subplots(len(panels), squeeze=False)[:, 0]
        classes = sorted({name for recording in recordings for name in recording.classes})
        shades = {}
        for axes, (recording, positions) in zip(grid, panels, strict=True):
            scale = recording.rate or 1.0
            rows = _bins(len(recording.values), _POINTS)
            for position in positions:
                low, high = _envelope(recording.values[:, position], _POINTS)
                line = np.column_stack((low, high)).ravel()
                axes.plot(
                    np.repeat(rows / scale, 2), line, lw=0.6, label=recording.channels[position]
                )
            axes.legend(loc="upper right", ncols=3)
            height = axes.get_xaxis_transform()
            for code, name in enumerate(recording.classes):
                inside = np.asarray(recording.labels)[rows] == code
                colour = f"C{classes.index(name) % 10}"
                shades[name] = axes.fill_between(
                    rows / scale,
                    0,
                    1,
                    where=inside,
                    color=colour,
                    alpha=0.18,
                    lw=0,
                    transform=height,
                )
            gaps = np.array(recording.breaks[:_POINTS]) / scale
            axes.vlines(gaps, 0, 1, colors="black", linestyles="dotted", transform=height)
            axes.set_title(Path(recording.name).name, loc="left")
            axes.set_ylabel(recording.units[positions[0]] or "")
            axes.set_xlabel("seconds of data (dotted: a gap)" if recording.rate else "row")
            axes.margins(x=0)
        if shades:
            figure.legend(shades.values(), shades, loc="outside lower center", ncols=8)
        figure.savefig(path, dpi=110)


def _sensors(recording: Recording) -> list[list[int]]:
    found: dict[str, list[int]] = {}
    for position, name in enumerate(recording.channels):
        found.setdefault(split_axis(name)[0], []).append(position)
    return list(found.values())[:_MOST_SENSORS]


def _bins(rows: int, count: int) -> Indices:
    return np.linspace(0, rows, min(count, rows), endpoint=False).astype(np.int64)


def _envelope(values: Floats, count: int) -> tuple[Floats, Floats]:
    finite = np.where(np.abs(values) < 1e30, values, np.float32("nan"))
    starts = _bins(len(values), count)
    return np.fmin.reduceat(finite, starts), np.fmax.reduceat(finite, starts)
