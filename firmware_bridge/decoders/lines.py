"""Text from a serial port: a sample or a JSON message a line, among whatever else is printed."""

import re

from edgeda.core.errors import DecodeError
from edgeda.firmware_bridge.batch import Arrivals, Rejected
from edgeda.firmware_bridge.decoders.limits import MAX_LINE
from edgeda.firmware_bridge.decoders.message import parse_message
from edgeda.firmware_bridge.decoders.parts import Parts, are_parts, axes_in
from edgeda.firmware_bridge.decoders.rows import Columns, legend_in
from edgeda.firmware_bridge.decoders.stream_format import StreamFormat
from edgeda.firmware_bridge.decoders.text import Shape, parse_line
from edgeda.firmware_bridge.samples import Samples

# So many lines in a row must look alike to be believed: boot text has numbers in it too.
ALIKE = 3

_BOOT = re.compile(rb"boot|reset|rst:|restart|starting|initiali[sz]", re.IGNORECASE)
_JSON_START = re.compile(rb"\s*(\{|\[\s*[\[{])")


class Lines:
    """Keeps the unfinished line, and the shape that the board's lines are known to have."""

    def __init__(self, stream: StreamFormat, torn: bool) -> None:
        self._stream = stream
        self._partial = bytearray()
        self._skipping = torn
        self._shape: Shape | None = None
        self._columns: Columns | None = None
        self._rows: list[list[float]] = []
        self._candidate: Shape | None = None
        self._candidates: list[list[float]] = []
        self._legend: tuple[str, ...] = ()
        self._restart = False
        self._parts: Parts | None = None  # once lines have shown different sensors or axes
        self._part_columns: dict[Shape, Columns] = {}
        self._json_channels: tuple[str, ...] | None = None

    def push(self, text: bytes, batch: Arrivals) -> None:
        *lines, rest = text.replace(b"\r", b"\n").split(b"\n")
        if lines:
            if self._skipping:
                lines[0] = b""
            elif self._partial:
                lines[0] = bytes(self._partial) + lines[0]
            self._partial.clear()
            self._skipping = False
            for line in lines:
                if line:
                    self._read(line, batch)
            self._emit(batch)
        if rest and not self._skipping:
            self._partial += rest
            if len(self._partial) > MAX_LINE:
                self._read(bytes(self._partial), batch)
                self.skip_line()

    def tear(self) -> None:
        """Bytes are missing here, so neither part of the line can be trusted."""
        if self._partial:
            self.skip_line()

    def skip_line(self) -> None:
        self._partial.clear()
        self._skipping = True

    def end(self) -> None:
        """What follows does not continue this text."""
        self._partial.clear()
        self._skipping = False

    def _read(self, line: bytes, batch: Arrivals) -> None:
        if len(line) > MAX_LINE:
            detail = f"A line is longer than {MAX_LINE >> 10} KiB. Check the baud rate."
            batch.rejected.append(Rejected(None, "too large", detail))
            return
        try:
            if line[0] == 123:  # a brace, which spares JSON the search for numbers
                raise ValueError
            shape, row = parse_line(line)
        except ValueError:
            self._read_other(line, batch)
            return
        if shape == self._shape:
            self._rows.append(row)
            if self._candidates:
                self._forget_candidates(batch)
        elif self._is_part(shape, batch):
            self._add_part(shape, row, batch)
        elif row:
            if shape != self._candidate:
                self._forget_candidates(batch)
                self._candidate = shape
            self._candidates.append(row)
            if len(self._candidates) == ALIKE:
                self._emit(batch)
                self._shape, self._rows, self._candidates = shape, self._candidates, []
                self._columns = Columns.of(shape, self._rows, self._stream.columns, self._legend)

    def _read_other(self, line: bytes, batch: Arrivals) -> None:
        if _JSON_START.match(line):
            self._emit(batch)
            try:
                for samples in parse_message(line, self._stream):
                    if self._parts is None and are_parts(samples.channels, self._json_channels):
                        self._parts = Parts(ALIKE - 1)
                    self._json_channels = samples.channels
                    self._add(self._parts.push(samples) if self._parts else [samples], batch)
            except DecodeError as error:
                batch.rejected.append(Rejected(None, "undecodable", str(error)))
            return
        if _BOOT.search(line):
            self._emit(batch)
            self._restart = True
        if legend := legend_in(line):
            self._legend = legend
        else:
            text = line[:320].decode(errors="replace")
            batch.rejected.append(Rejected(None, "text", f"Not a sample: {text[:80]!a}"))

    def _is_part(self, shape: Shape, batch: Arrivals) -> bool:
        """Whether this line holds only some of a sample's axes."""
        if isinstance(shape, int) or not axes_in(shape):
            return False
        known = self._candidate if self._candidates else self._shape
        if self._parts is None and isinstance(known, tuple) and are_parts(shape, known):
            self._emit(batch)
            self._parts, self._shape = Parts(ALIKE - 1), None
            rows, self._candidates = self._candidates, []
            for row in rows:
                self._add_part(known, row, batch)
        return self._parts is not None

    def _add_part(self, shape: Shape, row: list[float], batch: Arrivals) -> None:
        self._emit(batch)
        self._forget_candidates(batch)
        if (columns := self._part_columns.get(shape)) is None:
            if len(self._part_columns) > 64:
                self._part_columns.clear()
            columns = self._part_columns[shape] = Columns.of(shape, [row])
        if self._parts and (samples := columns.samples([row])):
            self._add(self._parts.push(samples), batch)

    def _forget_candidates(self, batch: Arrivals) -> None:
        for row in self._candidates:
            detail = f"A line with {len(row)} values is unlike those around it."
            batch.rejected.append(Rejected(None, "text", detail))
        self._candidates = []

    def _emit(self, batch: Arrivals) -> None:
        rows, self._rows = self._rows, []
        if rows and self._columns and (samples := self._columns.samples(rows)):
            self._add([samples], batch, len(samples.values))

    def _add(self, found: list[Samples], batch: Arrivals, lines: int = 1) -> None:
        for samples in found:
            try:
                batch.samples.append(self._stream.complete(samples))
            except DecodeError as error:
                batch.rejected += [Rejected(None, "undecodable", str(error))] * lines
            else:
                samples.restart, self._restart = self._restart, False
