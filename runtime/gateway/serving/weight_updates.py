"""Answers a sensor's requests with pieces of its model's weights.

The sensor asks for each piece and states its own version, so nothing is kept for a transfer, and
one that is cut short goes on from where it was.
"""

from functools import lru_cache

import numpy as np

from edgeda.core.errors import EdgedaError, ModelError
from edgeda.firmware_bridge.decoders.reports import WeightsRequest, pack_window, unpack_window
from edgeda.firmware_bridge.updates import VECTORS, UpdateKey, pack_vectors, piece
from edgeda.runtime.model import Model
from edgeda.runtime.model_folder import manifest as layout
from edgeda.runtime.model_folder.sensor_weights import model_id, read_sensor_weights

_LAST_VERSION = 2**32 - 1
# `edgeda_outcome` in the firmware.
_REFUSALS = {
    3: "it was damaged on the way, or is not this gateway's",
    4: "it was not newer than the one in use",
    5: "it does not fit the sensor's code",
    6: "the sensor's results on its test vectors were wrong",
}


class UpdateError(EdgedaError):
    """A sensor cannot be given its weights."""


def answer(key: UpdateKey, device: str, request: WeightsRequest, model: Model) -> bytes | None:
    """The piece that was asked for, or None if the sensor is up to date."""
    if not key.vouches_for(device, request):
        raise UpdateError(
            "It asks for weights with the wrong key.",
            "Build it with what `edgeda keys sensor` prints for its id and this --update-key.",
        )
    if request.model == model_id(model.manifest) or request.version == _LAST_VERSION:
        return None
    update = build_update(key, device, model, request.version + 1, request.layout)
    return piece(update, request.offset, request.size) if request.offset < len(update) else None


def refusal(request: WeightsRequest) -> str | None:
    """Why the sensor turned down its last update, if it did."""
    if not request.refusal:
        return None
    cause = _REFUSALS.get(request.refusal, f"reason {request.refusal}")
    return f"It refused its new weights and keeps the old: {cause}."


def build_update(key: UpdateKey, device: str, model: Model, version: int, code: bytes) -> bytes:
    """The whole update for a sensor whose C code has the layout `code`."""
    own_code, body = _body(model)
    if own_code != code:
        raise UpdateError(
            f"Its C code cannot run the weights of {model.manifest.version}.",
            "Build it anew from that model, with `edgeda export MODEL --c DIR`.",
        )
    return key.update(device, model_id(model.manifest), version, code, body)


# Small, as it keeps models from being freed. Few sensors fetch at once.
@lru_cache(maxsize=4)
def _body(model: Model) -> tuple[bytes, bytes]:
    """The layout, and the weights with their test vectors."""
    weights = read_sensor_weights(model.folder, model.manifest)
    try:
        with np.load(model.folder / layout.VECTORS) as vectors:
            windows = [pack_window(x) for x in vectors["x"][:VECTORS]]
    except (OSError, ValueError) as error:
        raise ModelError(f"The test vectors in {model.folder} cannot be read.") from error
    signal = model.manifest.signal
    x = np.stack([unpack_window(it, len(signal.channels), signal.window) for it in windows])
    int8 = model if model.precision == "int8" else Model.load(model.folder, "int8")
    return weights.layout, weights.content + pack_vectors(windows, int8.run(x).probabilities)
