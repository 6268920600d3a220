"""Records what devices send into CSV files that `edgeda train` reads."""

import re
import time
from collections.abc import Collection, Sequence
from pathlib import Path

from edgeda.core.channels import class_name
from edgeda.core.errors import DataError, UsageError
from edgeda.firmware_bridge.batch import Arrivals
from edgeda.firmware_bridge.transports import Transport, wait
from edgeda.runtime.streaming.recording_writer import RecordingWriter, log

MAX_DEVICES = 1000

_GRACE = 5.0
# Nothing labelled is written for this long, in which other devices show themselves.
_ROLL_CALL = 3.0


class Recorder:
    """Writes a file for each device into `folder`. Closing it saves the last rows.

    `seconds` limits each file. Given `devices`, only those are recorded. Without them, a `label`
    goes to one device only: what it says of one machine is seldom true of the next.
    """

    def __init__(
        self,
        folder: Path,
        label: str | None = None,
        seconds: float | None = None,
        devices: Collection[str] = (),
    ) -> None:
        if label is not None and not re.match(r"\w", label := class_name(label)):
            raise UsageError(f"'{label}' cannot be a label.", "Begin it with a letter or a digit.")
        if seconds is not None and not 0 < seconds < float("inf"):
            raise UsageError(f"Cannot record for {seconds:g} seconds.", "Give a time above 0.")
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(
                f"Cannot record into {folder}: {error.strerror}.", "Choose another --out."
            ) from error
        self.writers: dict[str, RecordingWriter] = {}
        self.rejected = 0
        self._folder, self._label, self._seconds, self._devices = folder, label, seconds, devices
        self._refused: set[str] = set()
        self._began: float | None = None
        self._next_save = 0.0

    @property
    def finished(self) -> bool:
        """Whether every device has given `seconds` of data, or has had more than the time to."""
        if self._seconds is None or self._began is None:
            return False
        late = time.monotonic() > self._began + self._seconds + _GRACE
        heard = len(self.writers) >= len(set(self._devices))
        return late or (heard and all(writer.full for writer in self.writers.values()))

    def step(self, transports: Sequence[Transport], timeout: float = 0.2) -> None:
        """Wait for data once, and record it."""
        wait(transports, timeout)
        for transport in transports:
            self._record(transport.read())
        if (now := time.monotonic()) > self._next_save:
            self._next_save = now + 1
            for writer in self.writers.values():
                writer.save(now)

    def close(self) -> None:
        for writer in self.writers.values():
            try:
                writer.save(time.monotonic(), last=True)
            except DataError as error:
                log.warning("%s", error)

    def _record(self, batch: Arrivals) -> None:
        now = time.monotonic()
        for rejected in batch.rejected:
            if rejected.reason not in ("text", "retained"):
                self.rejected += 1
                if self.rejected <= 3:
                    log.warning("%s: %s", rejected.device or "A message", rejected.detail)
        for samples in batch.samples:
            device = samples.device or ""
            if device in self._refused or (self._devices and device not in self._devices):
                continue
            if device not in self.writers and not self._admit(device, now):
                continue
            try:
                self.writers[device].push(samples, now)
            except DataError as error:
                del self.writers[device]
                if not self.writers:
                    raise
                self._refused.add(device)
                log.warning("%s", error)

    def _admit(self, device: str, now: float) -> bool:
        if len(self.writers) + len(self._refused) >= MAX_DEVICES:
            self.rejected += 1
            return False
        if self._label and self.writers and not self._devices:
            (first,) = self.writers.values()
            if first.path is None:
                self.writers.clear()
                raise UsageError(
                    f"Both {first.device} and {device} are sending.",
                    f"Say with --device which of them are '{self._label}'.",
                )
            log.warning("%s is sending too, but only %s is recorded.", device, first.device)
            self._refused.add(device)
            return False
        if self._began is None:
            self._began, self._next_save = now, now + (_ROLL_CALL if self._label else 0)
        self.writers[device] = RecordingWriter(device, self._folder, self._label, self._seconds)
        return True
