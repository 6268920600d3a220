"""What settles a file that could be read in more than one way."""

from dataclasses import dataclass
from math import inf

from edgeda.core.errors import UsageError
from edgeda.core.units import canonical_unit, quantity, unit_factor

LABEL_SOURCES = ("column", "folder", "top-folder", "name")
DAY = 86_400.0

_LONG_UNITS = {"d": DAY, "day": DAY, "h": 3600.0, "hr": 3600.0, "hour": 3600.0}
_LONG_UNITS |= {"min": 60.0, "minute": 60.0}


def seconds_in(unit: str | None) -> float | None:
    """The length of a unit of time, or None if it is no such unit."""
    if quantity(unit := canonical_unit(unit)) == "time":
        return unit_factor(unit, "s")
    return _LONG_UNITS.get((unit or "").lower().removesuffix("s"))


@dataclass(frozen=True)
class ReadOptions:
    """Each field is the flag of the same name; `rate` is `--data-rate`.

    `channels` picks columns by name (`acc_x=Column 3` also renames), or names them in order in a
    file without names. `units` is one unit, one a channel, or `sensor=unit` pairs. `layout` is
    a pattern of paths, such as `{domain}/{label}_*.csv`. `rename_class` has `OLD=NEW` pairs; there
    and in `drop_class`, `*` stands for any text.
    """

    channels: tuple[str, ...] | None = None
    units: tuple[str, ...] | None = None
    rate: float | None = None
    label_column: str | None = None
    labels_from: str | None = None
    time_column: str | None = None
    time_unit: str | None = None
    decimal: str | None = None
    layout: str | None = None
    label_file: str | None = None
    domain_column: str | None = None
    rename_class: tuple[str, ...] | None = None
    drop_class: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        if self.rate is not None and not 0 < self.rate < inf:
            raise UsageError(f"A rate of {self.rate:g} Hz is not possible.", "Give one above 0.")
        if self.time_unit and seconds_in(self.time_unit) is None:
            raise UsageError(
                f"--time-unit {self.time_unit} is not known.", "Use d, h, min, s, ms, us or ns."
            )
        for entry in self.rename_class or ():
            if not all(side.strip() for side in entry.partition("=")):
                raise UsageError(f"--rename-class {entry} is no pair.", "Write it as OLD=NEW.")
        if self.decimal not in (None, ".", ","):
            raise UsageError(f"--decimal {self.decimal} is not known.", "Use '.' or ','.")
        if self.labels_from not in (None, *LABEL_SOURCES):
            raise UsageError(
                f"--labels-from {self.labels_from} is not known.",
                f"Use one of {', '.join(LABEL_SOURCES)}.",
            )


@dataclass(frozen=True)
class ReadRequest:
    """What a reading is for. If it is `labelled`, doubt about the labels is an error.

    Columns among the `wanted` channels are kept even if they do not look like a sensor's.
    """

    options: ReadOptions
    labelled: bool = False
    wanted: tuple[str, ...] = ()
