"""Why a machine's score is high, in an analyst's words."""

import math
from collections.abc import Mapping

import numpy as np

from edgeda.core.errors import UsageError
from edgeda.core.signal import Floats
from edgeda.runtime.health import thresholds
from edgeda.runtime.health.features import BANDS, KURTOSIS, RMS, Analyser

_DEFECTS = {"bpfo": "outer race", "bpfi": "inner race", "bsf": "ball", "ftf": "cage"}
# Rolling elements slip, so a defect's rate is off its nominal one by up to this share.
_SLIP = 0.02


def parse_orders(orders: str | Mapping[str, float] | None) -> dict[str, float]:
    """Defect frequencies as multiples of the shaft's, from text such as `bpfo=3.58,bpfi=5.42`."""
    if not orders:
        return {}
    try:
        if isinstance(orders, str):
            pairs = (item.split("=") for item in orders.split(",") if item.strip())
            orders = {name: float(order) for name, order in pairs}
        named = {_DEFECTS.get(k.strip().lower(), k.strip()): float(v) for k, v in orders.items()}
        if all(name and 0 < order < math.inf for name, order in named.items()):
            return named
    except (TypeError, ValueError):
        pass
    raise UsageError(
        f"The defect orders '{orders}' cannot be read.",
        "Give multiples of the shaft's speed, as in bpfo=3.58,bpfi=5.42,bsf=2.36,ftf=0.4.",
    )


def describe_rise(analyser: Analyser, rise: Floats, scores: Floats) -> str:
    """Names the channel and the bands that are furthest over their limits."""
    channel = int(scores.max(axis=1).argmax())
    rise, scores = rise[channel], scores[channel]
    parts = []
    first = last = worst = int(scores[BANDS].argmax())
    if scores[worst] > thresholds.CLEARED:
        while first > 0 and scores[first - 1] > scores[worst] * thresholds.CLEARED:
            first -= 1
        while last < len(scores) - 3 and scores[last + 1] > scores[worst] * thresholds.CLEARED:
            last += 1
        parts.append(f"{_band(analyser, first, last)} rose {rise[worst]:.0f} dB")
    if scores[RMS] > 1:
        parts.append(f"RMS rose {rise[RMS]:.1f} dB")
    if scores[KURTOSIS] > 1:
        parts.append(f"kurtosis rose {10 ** (rise[KURTOSIS] / 10):.1f} times")
    return f"{analyser.signal.channels[channel]}: {', '.join(parts)}"


def describe_change(analyser: Analyser, rise: Floats) -> str:
    """Names the largest change in a spectrum that has no band over its limit."""
    channel, band = divmod(int(np.abs(rise[:, BANDS]).argmax()), rise.shape[1] - 2)
    change = float(rise[channel, band])
    return (
        f"{analyser.signal.channels[channel]}: the spectrum changed shape, and "
        f"{_band(analyser, band, band)} {'rose' if change > 0 else 'fell'} {abs(change):.0f} dB"
    )


def find_defect(
    analyser: Analyser, now: Floats, healthy: Floats, rpm: float, orders: Mapping[str, float]
) -> tuple[str, str] | None:
    """The defect whose line in the envelope's spectrum stands out most, and a clause about it."""
    if not len(now) or not rpm > 0:
        return None
    # A baseline of single windows has no envelope: then the line is held against its neighbours.
    healthy = np.where(np.isnan(healthy), np.median(now), healthy)
    edges, found = analyser.cells_hz, []
    for name, order in orders.items():
        hz = order * rpm / 60
        cells = np.flatnonzero((edges[1:] > hz * (1 - _SLIP)) & (edges[:-1] < hz * (1 + _SLIP)))
        if len(cells):
            cell = int(cells[now[cells].argmax()])
            around = np.median(now[max(cell - 6, 0) : cell + 7])
            rise = float(now[cell] - healthy[cell])
            if min(rise, now[cell] - around) >= thresholds.DEFECT_RISE:
                clause = f"the {name} frequency ({hz:.0f} Hz) rose {rise:.0f} dB"
                found.append((float(now[cell]), name, clause))
    return max(found)[1:] if found else None


def _band(analyser: Analyser, first: int, last: int) -> str:
    low, high = analyser.edges_hz[[first, last + 1]].tolist()
    if low >= 1000:
        return f"{low / 1000:.1f}-{high / 1000:.1f} kHz"
    return f"{low:.0f}-{high:.0f} Hz" if low >= 2 else f"{low:.1f}-{high:.1f} Hz"
