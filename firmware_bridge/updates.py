"""Weight updates for sensors, and the keys that vouch for them (docs/frame.md)."""

import hmac
import os
import secrets
import struct
from pathlib import Path

from edgeda.core.errors import UsageError
from edgeda.core.signal import Floats
from edgeda.firmware_bridge.decoders.reports import REQUEST_TAG_BYTES, WeightsRequest

KEY_BYTES = 32
VECTORS = 2
_PIECE, _UPDATE = b"\xed\x04", b"\xed\x05"
_MAKE = "`edgeda keys sensor DEVICE --update-key FILE` makes one."


class UpdateKey:
    """A fleet's secret. Each device holds only a key derived from it and from the device's id."""

    def __init__(self, secret: bytes) -> None:
        self._secret = secret

    @classmethod
    def load(cls, path: Path) -> "UpdateKey":
        try:
            with path.open(encoding="utf-8-sig") as file:
                secret = bytes.fromhex(file.read(1024))
        except OSError as error:
            raise UsageError(f"Cannot read the key {path}: {error.strerror}.", _MAKE) from None
        except ValueError:
            secret = b""
        if len(secret) != KEY_BYTES:
            raise UsageError(f"{path} is not an update key of 64 hexadecimal digits.", _MAKE)
        return cls(secret)

    @classmethod
    def create(cls, path: Path) -> "UpdateKey":
        """Write a new secret to a file that only its owner can read. It must not exist."""
        secret = secrets.token_bytes(KEY_BYTES)
        try:
            with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
                file.write(secret.hex() + "\n")
        except OSError as error:
            raise UsageError(f"Cannot write {path}: {error.strerror}.") from None
        return cls(secret)

    def for_device(self, device: str) -> bytes:
        return hmac.digest(self._secret, b"edgeda sensor key\0" + device.encode(), "sha256")

    def sign(self, device: str, content: bytes) -> bytes:
        """The tag of `content`, whose first two bytes say what it is."""
        return hmac.digest(self.for_device(device), device.encode() + b"\0" + content, "sha256")

    def vouches_for(self, device: str, request: WeightsRequest) -> bool:
        expected = self.sign(device, request.signed)[:REQUEST_TAG_BYTES]
        return hmac.compare_digest(expected, request.tag)

    def update(self, device: str, model: bytes, version: int, layout: bytes, body: bytes) -> bytes:
        """A whole update. `body` is the weights, then `pack_vectors`."""
        content = _UPDATE + model + struct.pack("<I", version) + layout + body
        return content + self.sign(device, content)


def pack_vectors(windows: list[bytes], probabilities: Floats) -> bytes:
    """Packed test windows, each followed by what the model must give for it."""
    rows = zip(windows, probabilities.astype("<f4"), strict=True)
    return b"".join(window + row.tobytes() for window, row in rows)


def piece(update: bytes, offset: int, size: int) -> bytes:
    """The frame that carries part of an update."""
    return _PIECE + update[2:8] + struct.pack("<I", offset) + update[offset : offset + size]
