"""The scratch folders of rounds. They hold raw windows, so each says whose."""

import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from edgeda.runtime.gateway.store.folder import ANSWER_SECONDS, StateFolder

_DEVICES = "devices.json"


@contextmanager
def round_folder(folder: StateFolder, devices: Sequence[str]) -> Iterator[Path]:
    """A folder for one round's files, which goes with the `with` block."""
    folder.work.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.work, ignore_cleanup_errors=True) as name:
        Path(name, _DEVICES).write_bytes(msgspec.json.encode(devices))
        # The list outlasts the data, whatever the order of deletion.
        with tempfile.TemporaryDirectory(dir=name, ignore_cleanup_errors=True) as work:
            yield Path(work)


def clear(folder: StateFolder) -> None:
    """Delete what a killed gateway left."""
    shutil.rmtree(folder.work, ignore_errors=True)


def await_erasure(folder: StateFolder, device: str) -> None:
    """Return once no round holds this device's windows. A running gateway cancels those that do."""
    deadline = time.monotonic() + ANSWER_SECONDS
    while folder.is_held():
        if not any(_lists(path, device) for path in folder.work.glob(f"*/{_DEVICES}")):
            return
        if time.monotonic() > deadline:
            raise folder.unanswered(f"A round still holds data of {device}. Run the command again.")
        time.sleep(0.02)
    clear(folder)


def _lists(path: Path, device: str) -> bool:
    with suppress(FileNotFoundError, msgspec.DecodeError):
        return device in msgspec.json.decode(path.read_bytes())
    return False
