"""What every decoder and file reader produces."""

import msgspec

from edgeda.core.signal import Floats, Times


class Samples(msgspec.Struct, gc=False):
    """Consecutive rows from one sensor, with whatever the sender said about them.

    `values` is (rows, channels). `t` is the first row's time in seconds on the sender's clock;
    `times` has one for every row, where the sender gives them. `seq` counts messages.
    `channels` and `units` are spelled as sent. `device` is set when the payload names its sender.
    `restart` says that the sender rebooted or was replugged, so these rows continue nothing.
    `rpm` is the speed of the shaft while they were taken.
    """

    values: Floats
    t: float | None = None
    rate: float | None = None
    times: Times | None = None
    seq: int | None = None
    burst: int | None = None
    channels: tuple[str, ...] | None = None
    units: tuple[str | None, ...] | None = None
    device: str | None = None
    restart: bool = False
    rpm: float | None = None
