"""The `--c` part of `edgeda export`."""

from pathlib import Path

from edgeda.export.c import CExport, export_c
from edgeda.runtime.model_folder.manifest import MANIFEST, RUN_FOLDER
from edgeda.toolkit.exporting import load_run


def write_c(run: Path, model: Path, out: Path, overwrite: bool) -> CExport:
    """`model` was exported from `run`, or is `run`. The run's windows check the code."""
    bare = (run / MANIFEST).exists() and not (run / RUN_FOLDER).exists()
    windows = None if bare else load_run(run)[0].source.windows
    return export_c(model, out, windows, overwrite=overwrite)


def c_summary(code: CExport) -> str:
    how = "with libm and stack" if code.measured else "estimated, as Arm's GCC is not installed"
    check = "No C compiler was found, so the code is unchecked."
    if code.agreement is not None:
        check = f"C agrees with int8 on {code.agreement:.1%} of {code.windows} windows"
    return (
        f"edgeda_model.c and edgeda_model.h are in {code.folder}\n"
        f"On a Cortex-M4 they take {code.flash / 1000:.1f} KB of flash and "
        f"{code.ram / 1000:.1f} KB of RAM ({how})\n{check}"
    )
