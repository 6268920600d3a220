"""Units as people spell them, and the factors between them."""

import math
import re

import numpy as np

from edgeda.core.signal import Floats

STANDARD_GRAVITY = 9.80665

# Each unit's quantity, and its size in that quantity's SI unit.
_UNITS = {
    "m/s^2": ("acceleration", 1.0),
    "cm/s^2": ("acceleration", 0.01),
    "mm/s^2": ("acceleration", 0.001),
    "ft/s^2": ("acceleration", 0.3048),
    "g": ("acceleration", STANDARD_GRAVITY),
    "mg": ("acceleration", STANDARD_GRAVITY / 1000),
    "rad/s": ("rotation", 1.0),
    "deg/s": ("rotation", math.pi / 180),
    "mdeg/s": ("rotation", math.pi / 180_000),
    "rpm": ("rotation", math.pi / 30),
    "m/s": ("velocity", 1.0),
    "mm/s": ("velocity", 0.001),
    "in/s": ("velocity", 0.0254),
    "uT": ("magnetic field", 1e-6),
    "mT": ("magnetic field", 1e-3),
    "nT": ("magnetic field", 1e-9),
    "gauss": ("magnetic field", 1e-4),
    "mgauss": ("magnetic field", 1e-7),
    "V": ("voltage", 1.0),
    "mV": ("voltage", 0.001),
    "s": ("time", 1.0),
    "ms": ("time", 1e-3),
    "us": ("time", 1e-6),
    "ns": ("time", 1e-9),
}
_SPELLINGS = {unit.lower().replace("^", ""): unit for unit in _UNITS} | {
    "ms2": "m/s^2",
    "ms-2": "m/s^2",
    "mps2": "m/s^2",
    "m/s/s": "m/s^2",
    "gs": "g",
    "rads": "rad/s",
    "rads-1": "rad/s",
    "dps": "deg/s",
    "d/s": "deg/s",
    "m/(s2)": "m/s^2",
    "volts": "V",
    "mdps": "mdeg/s",
    "ips": "in/s",
    "millis": "ms",
    "millis()": "ms",
    "micros": "us",
    "nanos": "ns",
}
_WORDS = (
    (r"[\s^*.·]", ""),
    ("²", "2"),
    ("[⁻\u2212]", "-"),
    ("[µμ]|micro(?=sec|tesla)", "u"),
    ("milli(?=sec)", "m"),
    ("nano(?=sec)", "n"),
    ("tesla", "t"),
    ("sec(ond)?s?", "s"),
    ("degrees?|°(?=/)", "deg"),
    ("radians?", "rad"),
)
_UNSTATED = {"", "n/a", "na", "none", "unknown", "-", "?"}


def canonical_unit(spelling: str | None) -> str | None:
    """`m/s²` gives `m/s^2`. A unit that is not listed stays as written; `N/A` gives None."""
    text = (spelling or "").strip().lower()
    if text in _UNSTATED:
        return None
    for pattern, replacement in _WORDS:
        text = re.sub(pattern, replacement, text)
    return _SPELLINGS.get(text, (spelling or "").strip())


def quantity(unit: str | None) -> str | None:
    """What a canonical unit measures, or None if it is not listed."""
    return _UNITS[unit][0] if unit in _UNITS else None


def unit_factor(given: str | None, wanted: str | None) -> float | None:
    """What to multiply by, or None if the units do not convert. An unstated unit fits any."""
    if given is None or wanted is None or given.lower() == wanted.lower():
        return 1.0
    if quantity(given) is None or quantity(given) != quantity(wanted):
        return None
    return _UNITS[given][1] / _UNITS[wanted][1]


def gravity_unit(means: Floats) -> str | None:
    """The unit in which most of these (n, 3) short-term means of an accelerometer are 1 g."""
    pull = np.linalg.norm(means, axis=1)
    pull = pull[np.isfinite(pull)]
    for unit in ("g", "m/s^2", "mg"):
        in_g = pull * _UNITS[unit][1] / STANDARD_GRAVITY
        if len(pull) and np.mean((in_g > 0.7) & (in_g < 1.35)) >= 0.6:
            return unit
    return None
