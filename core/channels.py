"""Channel and class names as people spell them, and how two lists of channels match."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

from edgeda.core.errors import DataError
from edgeda.core.units import canonical_unit, quantity

AXES = ("x", "y", "z")
MAX_CHANNELS = 256

_ACCELERATION = "a|ac|acc|accl|acce|accel|acceleration|accelerometer"
_SENSORS = {
    "acc": re.compile(f"(total|raw)?({_ACCELERATION})(raw)?|gf|gforce"),
    "linear_acc": re.compile(f"(lin|linear|user|free)({_ACCELERATION})"),
    "gyro": re.compile("g|w|gy|gyr|gyro|gyroscope|rotationrate|angular(velocity|rate)"),
    "mag": re.compile("m|mag|magn|magnet|magnetometer|magneticfield"),
    "gravity": re.compile("grav|gravity"),
}
_SENSOR_OF_QUANTITY = {"acceleration": "acc", "rotation": "gyro", "magnetic field": "mag"}
_BRACKETED = re.compile(r"(.*?)[(\[]((?:[^()\[\]]|\([^()]*\))*)[)\]]\s*", re.DOTALL)
_GAUSS = {"g": "gauss", "mg": "mgauss"}  # what G and mG mean on a magnetometer


def sensor_named(text: str) -> str | None:
    """The canonical sensor that a word such as `Accelerometer` names, if any."""
    letters = "".join(_words(text))
    return next((name for name, known in _SENSORS.items() if known.fullmatch(letters)), None)


@lru_cache(maxsize=1024)
def parse_channel(heading: str, unit: str | None = None) -> tuple[str, str | None]:
    """The canonical name and unit in a heading: `Acceleration x (m/s²)` is acc_x in m/s^2."""
    heading, unit = unicodedata.normalize("NFKC", heading).strip(), canonical_unit(unit)
    if (match := _BRACKETED.fullmatch(heading)) and match[2].lower() not in (*AXES, *"0123456789"):
        heading, unit = match[1], unit or canonical_unit(match[2])
    words = [word for word in _words(heading) if word != "axis"] or _words(heading)
    if len(words) > 1 and quantity(canonical_unit(words[-1])):
        suffix = canonical_unit(words.pop())
        unit = unit or suffix
    if len(words) == 1 and len(word := words[0]) > 1:
        if word[-1] in AXES and sensor_named(word[:-1]):
            words = [word[:-1], word[-1]]
        elif word[0] in AXES and len(word) > 3 and sensor_named(word[1:]):
            words = [word[1:], word[0]]
    axes = [word for word in words if word in AXES]
    if len(axes) != 1:
        return "_".join(words), unit
    rest = "_".join(word for word in words if word not in AXES)
    if rest in ("", "g") and quantity(unit) in _SENSOR_OF_QUANTITY:
        rest = _SENSOR_OF_QUANTITY[quantity(unit) or ""]
    sensor = sensor_named(rest) or rest
    if sensor == "mag" and unit in _GAUSS:
        unit = _GAUSS[unit]
    return f"{sensor}_{axes[0]}" if sensor else axes[0], unit


def split_axis(name: str) -> tuple[str, str | None]:
    """A canonical name's sensor and axis. A bare `x` has the sensor ""."""
    sensor, _, axis = name.rpartition("_")
    return (sensor, axis) if axis in AXES else (name, None)


def axis_order(names: Sequence[str]) -> list[int]:
    """The order that keeps sensors as they come and puts each one's axes as x, y, z."""
    parts = [split_axis(name) for name in names]
    sensors = [sensor for sensor, _ in parts]
    return sorted(range(len(names)), key=lambda i: (sensors.index(sensors[i]), parts[i][1] or ""))


def triads(names: Sequence[str]) -> dict[str, list[int]]:
    """The positions of x, y and z for each sensor that has all three."""
    found: dict[str, dict[str, int]] = {}
    for position, name in enumerate(names):
        sensor, axis = split_axis(name)
        if axis:
            found.setdefault(sensor, {})[axis] = position
    return {s: [axes[a] for a in AXES] for s, axes in found.items() if len(axes) == len(AXES)}


def unnamed_channels(count: int) -> tuple[str, ...]:
    return tuple(f"ch{number}" for number in range(1, count + 1))


def match_channels(given: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """Where each wanted channel is among the given ones. All names are canonical."""
    given = list(given)
    nameless = unnamed_channels(len(wanted)) in (tuple(given), tuple(wanted))
    lone = len(wanted) == 1 and not (split_axis(wanted[0])[1] and split_axis(given[0])[1])
    if len(given) == len(wanted) and set(given) != set(wanted) and (nameless or lone):
        return list(range(len(wanted)))
    found = [name if name in given else _stand_in(name, given, wanted) for name in wanted]
    if None in found:
        missing = [name for name, match in zip(wanted, found, strict=True) if match is None]
        raise DataError(
            f"The data has {_listed(given)} but the model takes {_listed(wanted)}"
            + (f": {', '.join(missing)} missing." if len(missing) < len(wanted) else "."),
            "If the right columns are there, choose or name them with --channels.",
        )
    if twice := [name for name in found if name and given.count(name) > 1]:
        raise DataError(f"Two channels are both {twice[0]}.", "Choose one with --channels.")
    return [given.index(name) for name in found if name]


def class_name(label: str) -> str:
    """A label without stray spaces."""
    return " ".join(unicodedata.normalize("NFC", label).replace("\0", " ").split())


def class_key(label: str) -> str:
    """Labels with the same key are one class."""
    return unicodedata.normalize("NFKC", class_name(label)).casefold().rstrip(".")


def _stand_in(name: str, given: list[str], wanted: Sequence[str]) -> str | None:
    """A bare `x` stands for the x of the only sensor in question, and the other way round."""
    sensor, axis = split_axis(name)
    if axis is None:
        return None
    if sensor:
        lacking = {split_axis(other)[0] for other in wanted if other not in given}
        return axis if axis in given and len(lacking) == 1 else None
    spare = [other for other in given if split_axis(other)[1] == axis and other not in wanted]
    return spare[0] if len(spare) == 1 else f"acc_{axis}" if f"acc_{axis}" in spare else None


def _words(text: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z]{2}|[XYZ](?![A-Za-z]))", " ", text)
    return re.findall(r"[^\W_]+", spaced.lower())


def _listed(names: Sequence[str]) -> str:
    shown = ", ".join(names[:12]) + (", ..." if len(names) > 12 else "")
    return f"{len(names)} channel{'s' * (len(names) != 1)} ({shown})"
