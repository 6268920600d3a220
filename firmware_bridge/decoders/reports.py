"""The frames of a sensor that classifies by itself (docs/frame.md)."""

import struct

import msgspec
import numpy as np

from edgeda.core.errors import DecodeError
from edgeda.core.signal import Floats

# How a report and a request start. Other frames that start with the mark hold samples.
REPORT, REQUEST = STARTS = (b"\xed\x02", b"\xed\x03")
_STARTS, _HAS_WINDOW, _FAVOURED = 1, 2, 4
# start, labels, flags, signature, model, hop, clock in microseconds, pause
_REPORT = struct.Struct("<2sBBI6sHQB")
# start, model, version, layout, offset, piece size, refusal
_REQUEST = struct.Struct("<2s6sI8sIHB")
REQUEST_TAG_BYTES = 16
_FAULTS = (None, "frozen", "stopped")


class Report(msgspec.Struct, kw_only=True):
    """The results of windows `hop` samples apart, the first of which starts at `t`.

    `starts` says that they continue no earlier report, and the next follows within `pause` seconds.
    `window` is empty, or the last one, packed. It is `favoured` if it had over twice the usual
    chance of being sent.
    """

    signature: int
    model: bytes
    t: float
    hop: int
    pause: int
    guesses: list[int]
    confidences: list[float]
    novelties: list[float]
    faults: list[str | None]
    starts: bool = False
    window: bytes = b""
    favoured: bool = False
    device: str | None = None


class WeightsRequest(msgspec.Struct):
    """A sensor has `model` as its update `version`, and asks for `size` bytes of a newer one.

    `refusal` is why it turned the last one down, or 0. `tag` vouches for `signed`.
    """

    model: bytes
    version: int
    layout: bytes
    offset: int
    size: int
    refusal: int
    signed: bytes
    tag: bytes
    device: str | None = None


def decode_report(frame: bytes, device: str | None = None) -> Report | WeightsRequest:
    """`frame` begins with one of `STARTS`."""
    if frame.startswith(REQUEST):
        if len(frame) != _REQUEST.size + REQUEST_TAG_BYTES:
            raise DecodeError(f"A request for weights has {len(frame)} bytes.")
        _, model, version, layout, offset, size, refusal = _REQUEST.unpack_from(frame)
        signed, tag = frame[: _REQUEST.size], frame[_REQUEST.size :]
        return WeightsRequest(model, version, layout, offset, size, refusal, signed, tag, device)
    if len(frame) < _REPORT.size:
        raise DecodeError("The report has no whole header.")
    _, count, flags, signature, model, hop, clock, pause = _REPORT.unpack_from(frame)
    end = _REPORT.size + 4 * count
    labels, window = frame[_REPORT.size : end], frame[end:]
    if len(frame) < end or bool(window) != bool(flags & _HAS_WINDOW):
        raise DecodeError(f"The report has {len(frame)} bytes, which its header does not explain.")
    if not (count and hop) or max(labels[3::4]) >= len(_FAULTS):
        raise DecodeError("The report has no labels, no hop, or a fault that is not known.")
    return Report(
        signature=signature,
        model=model,
        t=clock / 1e6,
        hop=hop,
        pause=pause,
        guesses=list(labels[0::4]),
        confidences=[value / 255 for value in labels[1::4]],
        novelties=[value / 64 for value in labels[2::4]],
        faults=[_FAULTS[value] for value in labels[3::4]],
        starts=bool(flags & _STARTS),
        window=window,
        favoured=bool(flags & _FAVOURED),
        device=device,
    )


def _channel(samples: int) -> np.dtype[np.void]:
    return np.dtype([("low", "<f4"), ("step", "<f4"), ("levels", "u1", samples)])


def pack_window(x: Floats) -> bytes:
    """(channels, samples) in a byte a sample, each channel on its own range."""
    packed = np.zeros(len(x), _channel(x.shape[1]))
    packed["low"], packed["step"] = x.min(axis=1), np.ptp(x, axis=1) / 255
    step = np.maximum(packed["step"], np.finfo(np.float32).tiny)
    packed["levels"] = np.rint((x - packed["low"][:, None]) / step[:, None]).clip(0, 255)
    return packed.tobytes()


def unpack_window(content: bytes, channels: int, samples: int) -> Floats:
    if len(content) != channels * _channel(samples).itemsize:
        raise DecodeError(f"The report's window is not {channels} × {samples} samples.")
    packed = np.frombuffer(content, _channel(samples))
    with np.errstate(all="ignore"):
        x: Floats = packed["low"][:, None] + packed["step"][:, None] * packed["levels"]
    if not (np.abs(x) < 1e15).all():
        raise DecodeError("The report's window holds values that no sensor measures.")
    return x
