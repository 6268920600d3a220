"""Builds C for this machine and for an emulated Cortex-M4."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from edgeda import firmware_bridge

FIRMWARE = Path(firmware_bridge.__file__).parent / "firmware"
HOST = Path(__file__).parents[1] / "streams" / "firmware_host"
STRICT = ["-Wall", "-Wextra", "-Werror", f"-I{FIRMWARE / 'src'}"]
C99 = ["-std=c99", "-pedantic", "-Wconversion", *STRICT]


def run(*command, **options):
    if shutil.which(command[0]) is None:
        pytest.skip(f"{command[0]} is not installed")
    result = subprocess.run(command, capture_output=True, **options)
    assert result.returncode == 0, result.stderr.decode()
    return result.stdout


def sketch(name):
    return ["-x", "c++", FIRMWARE / "examples" / name / f"{name}.ino"]


def on_cortex_m4(folder, x):
    """The class, instructions and bytes of stack for each window, from the C code in `folder`."""
    from edgeda.export.c.compiling import ARM_GCC, CORTEX_M4

    link = ["--specs=rdimon.specs", "-Wl,--section-start=.vectors=0", "-lm", "-o", "m4.elf"]
    sources = [HOST / "cortex_m4.c", "edgeda_model.c"]
    run(ARM_GCC, *CORTEX_M4, "-std=c99", *STRICT, "-I.", *sources, *link, cwd=folder)
    x.astype("<f4").tofile(folder / "windows")
    board = ["-M", "mps2-an386", "-display", "none", "-semihosting", "-icount", "shift=0"]
    run("qemu-system-arm", *board, "-kernel", "m4.elf", cwd=folder, timeout=240)
    return np.fromfile(folder / "results", "<i4").reshape(len(x), 3).T
