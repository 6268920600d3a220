"""What `edgeda export --c` prints."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from edgeda.export.c import CExport


def c_summary(code: "CExport") -> str:
    how = "with libm and stack" if code.measured else "estimated, as Arm's GCC is not installed"
    check = "No C compiler was found, so the code is unchecked."
    if code.agreement is not None:
        check = f"C agrees with int8 on {code.agreement:.1%} of {code.windows} windows"
    return (
        f"edgeda_model.c and edgeda_model.h are in {code.folder}\n"
        f"On a Cortex-M4 they take {code.flash / 1000:.1f} KB of flash and "
        f"{code.ram / 1000:.1f} KB of RAM ({how})\n{check}"
    )
