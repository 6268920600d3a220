"""A serial port's bytes, cut anywhere, to samples."""

import re

from edgeda.core.errors import DecodeError
from edgeda.firmware_bridge.batch import Arrivals, Rejected
from edgeda.firmware_bridge.decoders.frame import MAGIC, decode_frame, unwrap
from edgeda.firmware_bridge.decoders.limits import MAX_SERIAL_FRAME
from edgeda.firmware_bridge.decoders.lines import Lines
from edgeda.firmware_bridge.decoders.reports import STARTS, decode_report
from edgeda.firmware_bridge.decoders.stream_format import AS_SENT, StreamFormat

# A COBS code, the frame's mark and a version. Noise at a reset must seldom look like this.
_FRAME_START = re.compile(b".%c[\x01-\x08]" % MAGIC, re.DOTALL)
_START_SIZE = 3


class ByteStream:
    """Decodes text lines, frames, or both. How the bytes are cut makes no difference.

    Zero bytes part the stream into pieces. A piece that starts as a frame does is one, and any
    other is text. `torn` says that the stream starts in the middle of a line.
    """

    def __init__(self, stream: StreamFormat = AS_SENT, torn: bool = False) -> None:
        self._stream = stream
        self._lines = Lines(stream, torn)
        self._held = bytearray()
        self._is_text = False

    def push(self, data: bytes) -> Arrivals:
        batch = Arrivals()
        *ended, rest = data.split(b"\0")
        for piece in ended:
            self._extend(piece, batch)
            self._end_piece(batch)
        self._extend(rest, batch)
        return batch

    def _extend(self, data: bytes, batch: Arrivals) -> None:
        if self._is_text:
            self._lines.push(data, batch)
            return
        self._held += data
        if len(self._held) >= _START_SIZE and not _FRAME_START.match(self._held):
            self._turn_to_text(0, batch)
        elif len(self._held) > MAX_SERIAL_FRAME:
            detail = f"A frame is larger than {MAX_SERIAL_FRAME >> 10} KiB."
            batch.rejected.append(Rejected(None, "too large", detail))
            self._lines.skip_line()
            self._turn_to_text(MAX_SERIAL_FRAME, batch)

    def _turn_to_text(self, start: int, batch: Arrivals) -> None:
        self._is_text = True
        self._lines.push(bytes(self._held[start:]), batch)
        self._held.clear()

    def _end_piece(self, batch: Arrivals) -> None:
        held = bytes(self._held)
        self._held.clear()
        if len(held) < _START_SIZE:
            self._lines.push(held, batch)
            self._lines.tear()
        else:
            self._lines.end()
            try:
                if (frame := unwrap(held)).startswith(STARTS):
                    batch.reports.append(decode_report(frame))
                elif len((samples := decode_frame(frame)).values):
                    batch.samples.append(self._stream.complete(samples))
            except DecodeError as error:
                batch.rejected.append(Rejected(None, "undecodable", str(error)))
        self._is_text = False
