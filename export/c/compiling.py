"""Builds the generated code: on this machine to check it, and for a Cortex-M4 to weigh it."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from edgeda.core.errors import ModelError
from edgeda.core.signal import Floats
from edgeda.export.c.source import SOURCE

ARM_GCC = "arm-none-eabi-gcc"
CORTEX_M4 = ("-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16", "-Os")
_HOST_COMPILERS = ("cc", "gcc", "clang")
_RUNNER = """\
#include <stdio.h>
#include "edgeda_model.h"
int main(int count, char **arguments) {
  static float window[EDGEDA_CHANNELS * EDGEDA_SAMPLES], result[EDGEDA_CLASSES + 1];
  FILE *in = fopen(arguments[count - 2], "rb"), *out = fopen(arguments[count - 1], "wb");
  while (fread(window, sizeof window, 1, in)) {
    edgeda_classify(window, result);
    result[EDGEDA_CLASSES] = edgeda_novelty();
    fwrite(result, sizeof result, 1, out);
  }
  return fclose(out);
}
"""


def run_on_host(folder: Path, x: Floats) -> tuple[Floats, Floats] | None:
    """The code's probabilities and novelty for these windows, or None without a C compiler."""
    if (compiler := next(filter(None, map(shutil.which, _HOST_COMPILERS)), None)) is None:
        return None
    with tempfile.TemporaryDirectory() as scratch:
        main, program, windows, results = (Path(scratch, n) for n in ("m.c", "m.exe", "x", "y"))
        main.write_text(_RUNNER)
        x.astype(np.float32).tofile(windows)
        _run(
            compiler, "-std=c99", "-O1", f"-I{folder}", main, folder / SOURCE, "-lm", "-o", program
        )
        _run(program, windows, results)
        found = np.fromfile(results, np.float32).reshape(len(x), -1)
    return found[:, :-1], found[:, -1]


def cortex_m4_size(folder: Path) -> tuple[int, int] | None:
    """Bytes of flash and of RAM, libm and stack included, or None without Arm's GCC and newlib."""
    if shutil.which(ARM_GCC) is None:
        return None
    with tempfile.TemporaryDirectory() as scratch:
        program = Path(scratch, "model.elf")
        link = ("--specs=nano.specs", "-nostartfiles", "-Wl,--gc-sections,-e,edgeda_classify")
        try:
            _run(ARM_GCC, *CORTEX_M4, "-fstack-usage", *link, folder / SOURCE, "-lm", "-o", program)
        except ModelError:
            return None
        code, data, zeroed = map(int, _run("arm-none-eabi-size", program).split()[6:9])
        frames = [line for file in Path(scratch).glob("*.su") for line in file.open()]
    return code + data, data + zeroed + sum(int(line.split("\t")[-2]) for line in frames)


def _run(*command: str | Path) -> str:
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode:
        raise ModelError(
            f"{Path(command[0]).name} failed on the model's C code: {result.stderr.strip()[:500]}",
            "Check that it can build other C programs.",
        )
    return result.stdout
