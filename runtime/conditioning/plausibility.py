"""Tells a wrong unit or channel order from an honest change of domain.

Only physics is used. Another person, limb, mounting or machine changes the direction and the
strength of motion, but gravity stays 1 g, and turning keeps pace with shaking.
"""

import msgspec
import numpy as np

from edgeda.core.channels import triads
from edgeda.core.errors import DataError
from edgeda.core.signal import Floats, Signal
from edgeda.core.units import STANDARD_GRAVITY, gravity_unit, unit_factor
from edgeda.runtime.windows import Windows

_FEWEST_WINDOWS, _MOST_WINDOWS = 3, 2000
_MOVING = 0.15  # g
_FAR_LOUDER = 300.0  # a fault makes a machine tens of times louder; counts or mg, a thousand
_DECLARE = "Declare the unit: --units, a heading such as `acc_x (g)`, or `units` in each message."


class SourceProfile(msgspec.Struct, frozen=True):
    """What the source looked like. Tuples have one entry a channel.

    `peak` is the largest RMS of a window, and `spread` the standard deviation. `stepwise` marks
    channels that often repeat a value. `gravity` is 1 g in the accelerometer's unit, if it shows.
    `turning` is the usual rotation for each g of shaking, if there is a gyroscope too.
    `quietest` is the standard deviation within the stillest windows (the 2nd percentile).
    """

    peak: tuple[float, ...]
    spread: tuple[float, ...]
    stepwise: tuple[bool, ...]
    gravity: float | None = None
    turning: float | None = None
    quietest: tuple[float, ...] = ()


def profile_source(x: Floats, signal: Signal) -> SourceProfile:
    """Describe raw source windows (windows, channels, samples)."""
    peak = _rms(x).max(axis=0)
    x = _thinned(x)
    repeating = (x[:, :, 1:] == x[:, :, :-1]).sum(axis=2) > 0.75 * x.shape[2]
    gravity = turning = None
    acc, gyro = _motion_channels(signal.channels)
    if acc and (unit := _unit_by_gravity(x[:, acc])):
        gravity = unit_factor("g", unit)
    if gravity and gyro:
        turning = _turning(x[:, acc] / gravity, x[:, gyro])
    return SourceProfile(
        tuple(peak.tolist()),
        tuple(x.std(axis=(0, 2), dtype=np.float64).tolist()),
        tuple((repeating.mean(axis=0) > 0.1).tolist()),
        gravity,
        turning if _gyro_unit(turning) else None,
        tuple(np.percentile(x.std(axis=2), 2, axis=0).tolist()),
    )


def infer_units(x: Floats, channels: tuple[str, ...]) -> tuple[str | None, ...]:
    """The units that windows show by themselves, so that a model can convert declared ones."""
    units: list[str | None] = [None] * len(channels)
    x = _thinned(x)
    acc, gyro = _motion_channels(channels)
    if not acc or not (unit := _unit_by_gravity(x[:, acc])):
        return tuple(units)
    found = dict.fromkeys(acc, unit)
    turning = _turning(x[:, acc] * (unit_factor(unit, "g") or 1), x[:, gyro]) if gyro else None
    if gyro_unit := _gyro_unit(turning):
        found |= dict.fromkeys(gyro, gyro_unit)
    return tuple(found.get(position) for position in range(len(channels)))


def find_mismatch(x: Floats, signal: Signal, profile: SourceProfile | None) -> DataError | None:
    """Why these windows cannot be in the model's units and channel order, if they cannot."""
    if profile is None:
        return None
    x = _thinned(x)
    x = x[(x[:, :, 1:] != x[:, :, :1]).any(axis=(1, 2))]  # frozen windows show nothing
    if not len(x):
        return None
    acc, gyro = _motion_channels(signal.channels)
    if profile.gravity and (error := _gravity_mismatch(x / profile.gravity, signal, profile)):
        return error
    level = np.median(_rms(x), axis=0)
    if profile.gravity and profile.turning:
        turning = _turning(x[:, acc] / profile.gravity, x[:, gyro])
        ratio = turning / profile.turning if turning else 1.0
        known = _gyro_unit(profile.turning)
        # A ride shakes with little turning, so too little must be clearer than too much.
        if ratio > 15 if known == "rad/s" else ratio < 1 / 25:
            return DataError(
                f"The gyroscope reads {ratio:.2g} times what such motion gave in training: it is "
                f"probably in {'deg/s' if ratio > 1 else 'rad/s'} where the model knows {known}.",
                _DECLARE,
            )
    for name, here, peak in zip(signal.channels, level, profile.peak, strict=True):
        if here > _FAR_LOUDER * peak > 0:
            return DataError(
                f"{name} is {here / peak:.0f} times as strong as anything in training: it is "
                "probably in another unit, or in raw counts.",
                _DECLARE,
            )
    return None


def check_plausible(windows: Windows, profile: SourceProfile | None) -> None:
    """Raise what `find_mismatch` finds in all the windows, or in those of one recording."""
    if error := find_mismatch(windows.x, windows.signal, profile):
        raise error
    if windows.recording is None:
        return
    starts = np.flatnonzero(np.diff(windows.recording)) + 1
    for number, x in enumerate(np.split(windows.x, starts) if len(starts) else (), 1):
        if len(x) >= _FEWEST_WINDOWS and (error := find_mismatch(x, windows.signal, profile)):
            raise DataError(f"In recording {number}: {error.message}", error.hint)


def _gravity_mismatch(in_g: Floats, signal: Signal, profile: SourceProfile) -> DataError | None:
    acc, gyro = _motion_channels(signal.channels)
    gravity = profile.gravity or 1.0
    known = "g" if gravity == 1 else "m/s^2" if gravity == STANDARD_GRAVITY else "mg"
    gyro_means = in_g[:, gyro].mean(axis=2) * gravity
    pull = np.linalg.norm(in_g[:, acc].mean(axis=2), axis=1)
    misplaced = gyro and np.median(pull) < 0.5 and gravity_unit(gyro_means) == known
    # Rolling at 1 rad/s averages gravity away too, but each sample still feels it.
    if misplaced and _far_from_1_g(in_g[:, gyro]) < _far_from_1_g(in_g[:, acc]):
        return DataError(
            "Gravity shows in the gyroscope's channels, so the channels are in another order.",
            f"The model takes {', '.join(signal.channels)}. Name yours with --channels, or "
            "`channels` in each message.",
        )
    weightless = np.linalg.norm(_rms(in_g[:, acc]), axis=1) < 0.4
    if np.mean(pull > 4) < 0.25 and np.mean(weightless) < 0.25:
        return None
    odd = (pull > 4) | weightless
    if unit := gravity_unit(in_g[odd][:, acc].mean(axis=2) * gravity):
        return DataError(
            f"Gravity shows that the accelerometer's unit is {unit}, but the model's is {known}.",
            _DECLARE,
        )
    if np.mean(weightless) >= 0.25:
        return DataError(
            "The accelerometer shows no gravity, but the model was trained with it.",
            "Use total acceleration rather than linear, and check the unit and channel order.",
        )
    return DataError(
        f"Gravity reads {np.median(pull[odd]) * gravity:.4g} where the model knows {gravity:.3g} "
        f"{known}: the values are in another unit or raw counts, or a column is no axis.",
        f"Scale them to {known}, and check the channels.",
    )


def _far_from_1_g(in_g: Floats) -> float:
    return float(np.median(np.abs(np.log(np.linalg.norm(in_g, axis=1) + 1e-6))))


def _unit_by_gravity(acc: Floats) -> str | None:
    """None for standardised data too, where a posture may look like 1 g by chance."""
    if not len(acc):
        return None
    centred = np.abs(acc.mean(axis=(0, 2))).max() < 0.15
    standardised = centred and np.abs(acc.std(axis=(0, 2)) - 1).max() < 0.15
    return None if standardised else gravity_unit(acc.mean(axis=2))


def _motion_channels(channels: tuple[str, ...]) -> tuple[list[int], list[int]]:
    """Where the accelerometer's axes and the gyroscope's are. Either may be empty."""
    found = triads(channels)
    unnamed = [0, 1, 2] if channels[:3] == ("ch1", "ch2", "ch3") else []
    return found.get("acc") or found.get("") or unnamed, found.get("gyro", [])


def _turning(acc_in_g: Floats, gyro: Floats) -> float | None:
    shaking = np.sqrt(acc_in_g.var(axis=2).sum(axis=1))
    moving = shaking > _MOVING
    if moving.sum() < 3:
        return None
    return float(np.median(np.sqrt(gyro[moving].var(axis=2).sum(axis=1)) / shaking[moving]))


def _gyro_unit(turning: float | None) -> str | None:
    """People turn at about 2 to 5 rad/s for each g of shaking. Machines may not turn at all."""
    if turning is None:
        return None
    return "rad/s" if 0.7 < turning < 12 else "deg/s" if 40 < turning < 700 else None


def _rms(x: Floats) -> Floats:
    return np.asarray(np.sqrt(np.einsum("ncs,ncs->nc", x, x) / x.shape[2]))


def _thinned(x: Floats) -> Floats:
    return x[:: len(x) // _MOST_WINDOWS + 1]
