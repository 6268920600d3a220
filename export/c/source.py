"""The two files of a model in C, and its weights as the bytes that the code reads."""

import hashlib
import string
import textwrap
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from edgeda.core.errors import ModelError
from edgeda.core.units import unit_factor
from edgeda.export.c.graph import Array, read_nodes
from edgeda.export.c.lowering import lower
from edgeda.export.c.program import C_TYPES, literal
from edgeda.firmware_bridge.decoders.frame import NAMES, UNITS
from edgeda.runtime.alarms import AlarmRules
from edgeda.runtime.alarms.results import STOPPED_BELOW
from edgeda.runtime.model import Model
from edgeda.runtime.model_folder.manifest import GRAPHS, Manifest
from edgeda.runtime.model_folder.sensor_weights import SensorWeights, model_id, signature

HEADER, SOURCE = "edgeda_model.h", "edgeda_model.c"
_LAYOUT_BYTES = 8

_HEADER = """\
/* The edgeda model {version}, written by `edgeda export --c`. It is C99 and needs only libm. */
#ifndef EDGEDA_MODEL_H
#define EDGEDA_MODEL_H

#define EDGEDA_CHANNELS {channels}
#define EDGEDA_SAMPLES {samples}
#define EDGEDA_RATE {rate}
#define EDGEDA_CLASSES {classes}
#define EDGEDA_CHANNEL_NAMES {channel_names}
#define EDGEDA_CHANNEL_UNITS {units} /* "" where the training data did not say */
#define EDGEDA_CLASS_NAMES {class_names}

/* For the firmware library. */
#define EDGEDA_CHANNEL_CODES {codes}
#define EDGEDA_UNIT_FACTORS {factors}
#define EDGEDA_ALARM_CLASSES {alarms}
#define EDGEDA_STOPPED_BELOW {stopped}
#define EDGEDA_SIGNATURE {signature}u
#define EDGEDA_MODEL_ID {model}
#define EDGEDA_LAYOUT {layout}
#define EDGEDA_WEIGHTS_SIZE {size}

#ifdef __cplusplus
extern "C" {{
#endif

/* Classifies EDGEDA_CHANNELS x EDGEDA_SAMPLES values, one channel after the other, in the model's
 * units. Fills in EDGEDA_CLASSES probabilities and returns the class's index, or -1 if a value is
 * NaN or infinite. Its working memory is static, so call it from one thread. */
int edgeda_classify(const float *window, float *probabilities);

/* How far the last window lay from every class that the model knows. Over 1 means unknown. */
float edgeda_novelty(void);

/* Switches to other weights of the same EDGEDA_LAYOUT, and returns those that were in use. They are
 * little-endian, aligned to four bytes, and stay where they are. NULL stands for the built-in. */
const void *edgeda_use_weights(const void *weights);

#ifdef __cplusplus
}}
#endif
#endif
"""

_CODE = """\
#include "edgeda_model.h"

#include <float.h>
#include <math.h>
#include <stdint.h>

#define PATCH_SIZE {patch}

{kernels}
typedef struct {{
{members}
}} model_weights;
typedef char weights_have_no_padding[sizeof(model_weights) == EDGEDA_WEIGHTS_SIZE ? 1 : -1];

static float memory[{memory}];
static float novelty;

static void run(const model_weights *w, const float *window, float *probabilities) {{
  float sum;
{body}
}}
"""

_ENTRY = """
static const model_weights built_in = {{
{values}
}};
static const model_weights *replacement;

int edgeda_classify(const float *window, float *probabilities) {{
  int best = 0;
  for (int i = 0; i < EDGEDA_CLASSES; i++) probabilities[i] = 0.0f;
  for (int i = 0; i < EDGEDA_CHANNELS * EDGEDA_SAMPLES; i++) {{
    if (!(fabsf(window[i]) <= FLT_MAX)) return -1;
  }}
  run(replacement ? replacement : &built_in, window, probabilities);
  for (int i = 1; i < EDGEDA_CLASSES; i++) {{
    if (probabilities[i] > probabilities[best]) best = i;
  }}
  return best;
}}

float edgeda_novelty(void) {{ return novelty; }}

const void *edgeda_use_weights(const void *weights) {{
  const void *before = replacement;
  replacement = (const model_weights *)weights;
  return before;
}}
"""


class Translation(NamedTuple):
    """`code` reads `arrays`, whose bytes are `weights`. `memory` counts its static bytes."""

    code: str
    arrays: list[Array]
    weights: SensorWeights
    memory: int


def translate(model: Model) -> Translation:
    """The model's int8 graph as C. An operator that cannot be written is a ModelError."""
    manifest = model.manifest
    if model.graph is None or model.reference is None:
        raise ModelError(
            "A monitor has no network to write as C.", "Serve it on a gateway, with raw samples."
        )
    graph = (model.folder / GRAPHS["int8"]).read_bytes()
    nodes = read_nodes(graph, model.reference, len(manifest.classes))
    program = lower(nodes, model.graph.window_shape)
    body, memory = program.body()
    # Every member fills whole words, so that no compiler pads the struct.
    lengths = [len(array) + -array.nbytes % 4 for array in program.weights]
    members = [
        f"  {C_TYPES[array.dtype.name]} w{at}[{length}];"
        for at, (array, length) in enumerate(zip(program.weights, lengths, strict=True))
    ]
    parts = {"patch": program.patch_size, "members": "\n".join(members), "body": "\n".join(body)}
    content = b"".join(array.tobytes() + bytes(-array.nbytes % 4) for array in program.weights)
    layout = hashlib.sha256(f"{signature(manifest)}{parts}".encode()).digest()[:_LAYOUT_BYTES]
    kernels = files(__package__).joinpath("kernels.c").read_text()
    return Translation(
        _CODE.format(kernels=kernels, memory=memory, **parts),
        program.weights,
        SensorWeights(layout, content),
        4 * memory + 2 * program.patch_size + 8,
    )


def write_source(folder: Path, manifest: Manifest, translation: Translation) -> None:
    values = [
        textwrap.fill(
            _list(map(literal if array.dtype.kind == "f" else str, array.tolist())) + ",",
            100,
            initial_indent="  ",
            subsequent_indent="   ",
            break_on_hyphens=False,
        )
        for array in translation.arrays
    ]
    (folder / HEADER).write_text(_header(manifest, translation.weights))
    (folder / SOURCE).write_text(translation.code + _ENTRY.format(values="\n".join(values)))


def _header(manifest: Manifest, weights: SensorWeights) -> str:
    signal = manifest.signal
    units = signal.units or (None,) * len(signal.channels)
    codes = {name: code for code, name in NAMES.items()}
    # From each unit that a frame can state, the first being none; 0 where it does not convert.
    factors = [[unit_factor(sent, unit) or 0 for sent in (None, *UNITS.values())] for unit in units]
    return _HEADER.format(
        version=manifest.version,
        channels=len(signal.channels),
        samples=signal.window,
        rate=literal(signal.rate),
        classes=len(manifest.classes),
        channel_names=_list(map(_string, signal.channels)),
        units=_list(_string(unit or "") for unit in units),
        class_names=_list(map(_string, manifest.classes)),
        codes=_list(codes.get(name, 0) for name in signal.channels),
        factors=_list(_list(map(literal, row)) for row in factors),
        alarms=_list(int(name in AlarmRules.of(manifest).classes) for name in manifest.classes),
        stopped=_list(map(literal, _stopped_below(manifest))),
        signature=signature(manifest),
        model=_list(model_id(manifest)),
        layout=_list(weights.layout),
        size=len(weights.content),
    )


def _stopped_below(manifest: Manifest) -> list[float]:
    """A machine stands still if no channel's standard deviation reaches its figure."""
    if manifest.normal and manifest.profile and any(manifest.profile.quietest):
        return [STOPPED_BELOW * level or 1e18 for level in manifest.profile.quietest]
    return [0.0] * len(manifest.signal.channels)


def _list(items: Iterable[object]) -> str:
    return "{" + ", ".join(map(str, items)) + "}"


def _string(text: str) -> str:
    """A C literal, in which nothing but letters and digits is left to the compiler to interpret."""
    plain = string.ascii_letters + string.digits + " _-.^/"
    return '"' + "".join(chr(b) if chr(b) in plain else f"\\{b:03o}" for b in text.encode()) + '"'
