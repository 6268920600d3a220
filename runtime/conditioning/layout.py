"""From the channels and units that a sender has to those that a model takes."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from edgeda.core.channels import match_channels, parse_channel, unnamed_channels
from edgeda.core.errors import DataError
from edgeda.core.signal import Floats, Indices, Signal
from edgeda.core.units import unit_factor


class UnitError(DataError):
    """A declared unit cannot be converted to the model's."""


@dataclass(frozen=True, eq=False, slots=True)
class Layout:
    """Picks and scales axis 1, which holds the channels in both rows and windows."""

    order: Indices | None
    scale: Floats | None

    def apply(self, values: Floats) -> Floats:
        if self.order is not None:
            values = values.take(self.order, axis=1)
        if self.scale is not None:
            values = values * (self.scale if values.ndim == 2 else self.scale[:, None])
        return values


@lru_cache(maxsize=256)
def find_layout(
    signal: Signal,
    count: int,
    channels: tuple[str, ...] | None,
    units: tuple[str | None, ...] | None,
) -> Layout | None:
    """The layout for `count` columns named as sent; None if they are the model's already."""
    names = channels or unnamed_channels(count)
    if count == 0 or len(names) != count:
        raise DataError(f"The data has {count} values a row but {len(names)} channel names.")
    units = units or (None,)
    if len(units) not in (1, count):
        raise UnitError(f"The data has {count} channels but {len(units)} units.")
    given = list(map(parse_channel, names, units * (count // len(units))))
    own = signal.units or (None,) * len(signal.channels)
    wanted = [parse_channel(name)[0] for name in signal.channels]
    order = match_channels([name for name, _ in given], wanted)
    factors = []
    for position, channel, unit in zip(order, signal.channels, own, strict=True):
        (name, sent), unit = given[position], unit and parse_channel(channel, unit)[1]
        if (factor := unit_factor(sent, unit)) is None:
            raise UnitError(
                f"{name} is in {sent}, which cannot be converted to the model's {unit}.",
                "If that unit is misspelt, state it with --units.",
            )
        factors.append(factor)
    return _shared_layout(None if order == list(range(count)) else tuple(order), tuple(factors))


@lru_cache(maxsize=256)
def _shared_layout(order: tuple[int, ...] | None, factors: tuple[float, ...]) -> Layout | None:
    """One object for equal layouts, so that a change of spelling is no change of layout."""
    scale = None if set(factors) == {1.0} else np.array(factors, np.float32)
    if order is None and scale is None:
        return None
    return Layout(None if order is None else np.array(order, np.int64), scale)
