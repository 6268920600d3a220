"""Samples to bytes, as a device would send them."""

from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from edgeda.core.errors import DataError, UsageError
from edgeda.core.signal import Floats
from edgeda.firmware_bridge.decoders import frame
from edgeda.firmware_bridge.samples import Samples

_NAME_CODES = {name: code for code, name in frame.NAMES.items()}
_UNIT_CODES = {unit: code for code, unit in frame.UNITS.items()}


def encode_json(samples: Samples) -> bytes:
    message = {
        "seq": samples.seq,
        "t": samples.t,
        "rate": samples.rate,
        "burst": samples.burst,
        "rpm": samples.rpm,
        "channels": samples.channels,
        "units": samples.units if any(samples.units or ()) else None,
        "times": None if samples.times is None else samples.times.tolist(),
        "values": _exact(samples.values),
    }
    return msgspec.json.encode({key: part for key, part in message.items() if part is not None})


def encode_lines(samples: Samples) -> bytes:
    """Bare numbers, a sample a line."""
    line = b",".join([b"%.9g"] * samples.values.shape[1]) + b"\n"
    return b"".join([line % tuple(row) for row in _exact(samples.values)])


def encode_frame(samples: Samples, int16: bool = False) -> bytes:
    """With `int16`, each channel is scaled so that its peak in this frame is full scale."""
    rows, width = samples.values.shape
    values, scales = samples.values.astype("<f4"), np.ones(width, np.float32)
    # Only floats can say that a value is missing.
    int16 = int16 and bool(np.isfinite(values).all())
    if int16:
        scales = np.maximum(np.abs(values).max(axis=0) / 32767, np.float32(1e-30))
        values = np.rint(values / scales).astype("<i2")
    names = [_NAME_CODES.get(name, 0) for name in samples.channels or ("",) * width]
    units = [_UNIT_CODES.get(unit or "", 0) for unit in samples.units or (None,) * width]
    if lost := set(samples.units or ()) - {None, *_UNIT_CODES}:
        raise DataError(f"A frame has no code for the unit {lost.pop()}.", "Use --form json.")
    flags = 0 if int16 else frame.FLOAT32
    flags |= 0 if samples.t is None else frame.HAS_CLOCK
    flags |= 0 if samples.burst is None else frame.HAS_BURST
    header = frame.HEADER.pack(
        frame.MAGIC,
        frame.VERSION,
        flags,
        width,
        rows,
        (samples.burst or 0) & 0xFFFF,
        (samples.seq or 0) & 0xFFFFFFFF,
        samples.rate or 0,
        round((samples.t or 0) * 1e6),
    )
    channels = b"".join(map(frame.CHANNEL.pack, names, units, scales.tolist()))
    return header + channels + values.tobytes()


def encoder(form: str, serial: bool) -> Callable[[Samples], bytes]:
    """What writes `form` as an MQTT payload, or for a `serial` line."""
    wrap = frame.wrap if serial else bytes
    forms: dict[str, Callable[[Samples], bytes]] = {
        "json": lambda samples: encode_json(samples) + b"\n" * serial,
        "float32": lambda samples: wrap(encode_frame(samples)),
        "int16": lambda samples: wrap(encode_frame(samples, int16=True)),
    }
    if serial:
        forms["lines"] = encode_lines
    if form not in forms:
        raise UsageError(
            f"{'A serial port' if serial else 'MQTT'} does not take the form '{form}'.",
            f"Use one of {', '.join(forms)}.",
        )
    return forms[form]


def _exact(values: Floats) -> Any:
    """Rows of numbers that read back as the same float32, with few digits where that allows."""
    with np.errstate(all="ignore"):
        short = values.astype(np.float64).round(6)
        return np.where(short.astype(np.float32) == values, short, values).tolist()
