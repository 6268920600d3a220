"""`sensor.bin`: a model's weights as its C code reads them, for a gateway to send to sensors."""

import hashlib
import zlib
from pathlib import Path

import msgspec

from edgeda.core.errors import ModelError
from edgeda.runtime.model_folder.manifest import GRAPHS, Manifest, damaged

SENSOR_WEIGHTS = "sensor.bin"
FORMAT = 1
_DIGEST_BYTES = 32


class SensorWeights(msgspec.Struct, frozen=True):
    """`layout` is a digest of the C code that reads `content`. Adapted models share it."""

    layout: bytes
    content: bytes
    format: int = FORMAT


def signature(manifest: Manifest) -> int:
    """The same for models whose windows and class numbers mean the same."""
    signal = manifest.signal
    units = signal.units or (None,) * len(signal.channels)
    meaning = (manifest.classes, signal.channels, units, float(signal.rate), signal.window)
    return zlib.crc32(msgspec.json.encode(meaning))


def model_id(manifest: Manifest) -> bytes:
    """The six bytes that a sensor knows this version by."""
    return bytes.fromhex(manifest.version)


def write_sensor_weights(folder: Path, manifest: Manifest, weights: SensorWeights) -> None:
    packed = msgspec.msgpack.encode(weights)
    (folder / SENSOR_WEIGHTS).write_bytes(_digest(manifest, packed) + packed)


def read_sensor_weights(folder: Path, manifest: Manifest) -> SensorWeights:
    try:
        content = (folder / SENSOR_WEIGHTS).read_bytes()
    except OSError:
        raise ModelError(
            f"The model {manifest.version} has no weights for a sensor.",
            "Train it with --encoder tiny, and export it again.",
        ) from None
    packed = content[_DIGEST_BYTES:]
    if content[:_DIGEST_BYTES] != _digest(manifest, packed):
        raise damaged(folder, f"{SENSOR_WEIGHTS} does not match its checksum")
    if msgspec.msgpack.decode(packed)["format"] > FORMAT:
        raise ModelError(f"{folder / SENSOR_WEIGHTS} is of a later format.", "Upgrade edgeda.")
    return msgspec.msgpack.decode(packed, type=SensorWeights)


def _digest(manifest: Manifest, packed: bytes) -> bytes:
    """It covers the graph's checksum too, so that another model's file does not pass."""
    return hashlib.sha256(manifest.checksums[GRAPHS["int8"]].encode() + packed).digest()
