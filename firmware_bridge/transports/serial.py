"""Samples from a board on a serial port."""

import errno
import math
import os
import re
import sys
import time
from contextlib import suppress
from pathlib import Path

import serial
from serial.tools.list_ports import comports

from edgeda.core.errors import TransportError, UsageError
from edgeda.firmware_bridge.batch import Arrivals, Rejected
from edgeda.firmware_bridge.decoders.byte_stream import ByteStream
from edgeda.firmware_bridge.decoders.stream_format import AS_SENT, StreamFormat
from edgeda.firmware_bridge.transports.base import Outage, log
from edgeda.firmware_bridge.transports.topics import device_id
from edgeda.firmware_bridge.transports.unclocked import Unclocked

if sys.platform == "win32":
    SettingsError = OSError
else:
    from termios import error as SettingsError

DEFAULT_BAUD = 115200
_READ_SIZE = 64 << 10
_WRITE_SECONDS = 0.05
# If a board is in the middle of a line when the port opens, the rest comes within this time.
_SETTLE = 0.03
# Bytes without one sample among them, before the baud rate is suspected.
_PATIENCE_BYTES = 4096
# Waking costs far more than decoding, so a port that trickles is left to fill for this long.
_DOZE = 0.008
_TRICKLE_BYTES = 1024
_CANNOT_WAIT = os.name != "posix"
_PSEUDO_TERMINAL = re.compile(r"/dev/(pts/|ttys)\d+")
# A pseudo-terminal fed more than this many times too fast is a replay, not a sensor.
_REPLAY_SPEED = 4.5


def list_ports() -> list[tuple[str, str]]:
    """The serial ports that have hardware behind them, each with a description."""
    stable = {link.resolve(): str(link) for link in Path("/dev/serial/by-id").glob("*")}
    return [
        (stable.get(Path(port.device), port.device), f"{port.description} ({port.hwid})")
        for port in sorted(comports())
        if port.hwid != "n/a"
    ]


def open_port(path: str, baud: int, write_timeout: float | None = None) -> serial.Serial:
    """Open `path` for ourselves alone. Reading it never waits."""
    try:
        return serial.Serial(path, baud, timeout=0, write_timeout=write_timeout, exclusive=True)
    except (ValueError, OverflowError):
        raise UsageError(f"{path} cannot run at {baud} baud.", "Check --baud.") from None
    except (OSError, SettingsError) as error:
        number = error.args[0]
        cause = os.strerror(number) if isinstance(number, int) else "it is not a serial port"
        if number in (errno.EACCES, errno.EPERM):
            hint = "Join the port's group (sudo usermod -aG dialout $USER) and log in again."
        elif number in (errno.EBUSY, errno.EAGAIN):
            cause, hint = "it is in use", "Close the serial monitor or gateway that has it open."
        else:
            hint = "Plug the board in; `edgeda ports` lists the ports."
        raise TransportError(f"Cannot open {path}: {cause}.", hint) from error


class SerialTransport:
    """`port` is a path, or `NAME=PATH` to name the device; else it is named after the port.

    Where neither the board nor `stream` gives a rate, it is measured. A measurement close to
    `expected_rate`, the model's, is taken to be that. A port that cannot be opened is retried,
    unless it is `required` from the start.
    """

    def __init__(
        self,
        port: str,
        stream: StreamFormat = AS_SENT,
        baud: int = DEFAULT_BAUD,
        expected_rate: float | None = None,
        required: bool = False,
    ) -> None:
        name, _, self.name = port.rpartition("=")
        self.device = device_id(name or Path(self.name).name)
        if not (self.device and self.name):
            raise UsageError(f"{port!r} is not a port.", "`edgeda ports` lists the ports.")
        self._stream, self._baud, self._expected_rate = stream, baud, expected_rate
        self._outage = Outage(self.name, longest_pause=0.5)
        self._port: serial.Serial | None = None
        self._bytes = ByteStream(stream)
        self._unclocked = Unclocked(self.name, expected_rate, math.inf)
        self._restart = False
        self._dozing = _CANNOT_WAIT
        self._last_data = -math.inf
        self._barren_bytes = 0
        self._last_refusal = ""
        self._open(required)

    @property
    def connected(self) -> bool:
        return self._port is not None

    @property
    def problem(self) -> str | None:
        return self._outage.problem

    def fileno(self) -> int | None:
        return self._port.fileno() if self._port and not self._dozing else None

    def patience(self) -> float:
        if self._port is None:
            return self._outage.time_to_retry()
        return _DOZE if self._dozing else 0.1 if self._unclocked.measuring else 1.0

    def close(self) -> None:
        port, self._port = self._port, None
        if port:
            port.close()

    def write(self, data: bytes) -> None:
        """Send what the port takes at once. A board asks again for what it misses."""
        if self._port:
            with suppress(OSError):
                self._port.write(data)

    def read(self) -> Arrivals:
        if self._port is None:
            if self._outage.time_to_retry() <= 0:
                self._open()
            return Arrivals()
        try:
            data = self._port.read(_READ_SIZE)
        except OSError:
            self.close()
            self._outage.failed(f"Lost {self.name}: it was unplugged, or another program has it.")
            self._restart = True
            return Arrivals(self._unclocked.release())
        now = time.monotonic()
        trickle = 0 < len(data) < _TRICKLE_BYTES and now - self._last_data < 1.2 * _DOZE
        self._dozing = trickle or _CANNOT_WAIT
        self._last_data = now if data else self._last_data
        batch = self._bytes.push(data)
        self._watch_for_noise(len(data), batch)
        for samples in batch.samples:
            samples.device = self.device
            if self._restart:
                samples.restart, self._restart = True, False
        for report in batch.reports:
            report.device = self.device
        if batch.rejected:
            batch.rejected = [Rejected(self.device, r.reason, r.detail) for r in batch.rejected]
        batch.samples = self._unclocked.push(batch.samples, now)
        return batch

    def _open(self, required: bool = False) -> None:
        try:
            self._port = open_port(self.name, self._baud, _WRITE_SECONDS)
            time.sleep(_SETTLE)
            torn = self._port.in_waiting > 0
        except TransportError as error:
            if required:
                raise
            self._outage.failed(str(error), error.hint or "")
            return
        except OSError:
            torn = True
        self._bytes = ByteStream(self._stream, torn)
        fastest = math.inf
        if self._expected_rate and _PSEUDO_TERMINAL.fullmatch(os.path.realpath(self.name)):
            fastest = _REPLAY_SPEED * self._expected_rate
        self._unclocked = Unclocked(self.name, self._expected_rate, fastest)
        self._barren_bytes = 0
        self._outage.ended()

    def _watch_for_noise(self, size: int, batch: Arrivals) -> None:
        """Say once, if a port gives nothing but noise from the start, what is likely wrong."""
        if batch.rejected:
            self._last_refusal = batch.rejected[-1].detail
        if batch.samples or batch.reports:
            self._barren_bytes = _PATIENCE_BYTES
        elif self._barren_bytes < _PATIENCE_BYTES <= self._barren_bytes + size:
            log.warning(
                "%s sends bytes, but no samples yet. Does the board run at %d baud (--baud)? %s",
                self.name,
                self._baud,
                self._last_refusal,
            )
        self._barren_bytes += size
