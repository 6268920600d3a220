"""One recording with a wrong scale is left out by name, so that it does not cost all the others."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain, groupby
from math import inf

import msgspec
import numpy as np

from edgeda.core.errors import DataError
from edgeda.core.signal import Signal
from edgeda.runtime.conditioning import SourceProfile, find_mismatch, profile_source
from edgeda.runtime.conditioning.plausibility import infer_units
from edgeda.runtime.data.file_windows import FileWindows, tell

_FEWEST_WINDOWS = 3


def without_misfits(
    parts: Iterator[FileWindows], signal: Signal, profile: SourceProfile | None, quiet: bool = False
) -> Iterator[FileWindows]:
    """Each file is judged by its first part. If most misfit, that is an error after all."""
    kept, misfits = 0, {}
    for name, own in groupby(parts, lambda part: part.name):
        first = next(own)
        if len(first.x) >= _FEWEST_WINDOWS and (error := find_mismatch(first.x, signal, profile)):
            misfits[name] = error
        else:
            kept += 1
            yield from chain([first], own)  # noqa: B031
    if len(misfits) > kept:
        name, error = next(iter(misfits.items()))
        raise DataError(f"{name}: {error.message}", error.hint)
    if not quiet:
        tell((name, f"It is left out. {error}") for name, error in misfits.items())


def profile_of_most(parts: list[FileWindows], signal: Signal) -> SourceProfile | None:
    """With no model to compare with, gravity as at least half of the files show it."""
    firsts = [next(own).x for _, own in groupby(parts, lambda part: part.name)]
    firsts = [x[:: len(x) // 64 + 1] for x in firsts if len(x) >= _FEWEST_WINDOWS]
    with np.errstate(over="ignore", invalid="ignore"):
        shown = [_gravity(infer_units(x, signal.channels)) for x in firsts]
    counts = Counter(filter(None, shown))
    unit = _gravity(signal.units or ()) or max(counts, key=counts.__getitem__, default=None)
    if unit is None or not len(firsts) / 2 <= counts[unit] < len(firsts):
        return None
    profile = profile_source(firsts[shown.index(unit)], signal)
    return msgspec.structs.replace(profile, turning=None, peak=(inf,) * len(signal.channels))


def _gravity(units: tuple[str | None, ...]) -> str | None:
    return next((unit for unit in units if unit in ("g", "m/s^2", "mg")), None)
