"""What export and evaluate add to a model's report. Neither needs torch."""

import shutil
from pathlib import Path

from edgeda.runtime.model_folder.manifest import GRAPHS, Manifest
from edgeda.runtime.scoring import Scores
from edgeda.toolkit.report import charts
from edgeda.toolkit.report.page import REPORT, add_section, cells, facts, paragraph, table


def add_export(model: Path, manifest: Manifest, run: Path | None = None) -> None:
    """Add the int8 checks, first bringing over the report of `run` if there is one."""
    if run is not None and (run / REPORT).is_file():
        shutil.copyfile(run / REPORT, model / REPORT)
    if (checks := manifest.checks) is None:
        return
    sizes = (
        f"{name} {(model / file).stat().st_size / 1000:.0f} KB" for name, file in GRAPHS.items()
    )
    found = {
        "version": manifest.version,
        "int8 agreement with float": f"{checks.agreement:.1%} of {checks.windows} windows",
        "float against torch": f"within {checks.float_error:.0e} in probability",
        "layers kept in float": ", ".join(checks.float_layers) or "none",
        "size": ", ".join(sizes),
    }
    add_section(model, "Export", facts(found))


def add_scores(model: Path, data: str, scores: Scores) -> None:
    """Add what `evaluate` measured on the labelled data named `data`."""
    rows = (
        (name, cells(f"{it.precision:.3f}", f"{it.recall:.3f}", f"{it.f1:.3f}", str(it.support)))
        for name, it in scores.per_class.items()
    )
    head = ("class", "precision", "recall", "F1", "windows")
    add_section(model, f"Scores on {data}", summary(scores), table(head, rows))


def summary(scores: Scores) -> str:
    """The headline figures and the confusion matrix."""
    headline = (
        f"Macro-F1 {scores.macro_f1:.3f} and accuracy {scores.accuracy:.3f}, "
        f"on {scores.windows} windows."
    )
    return paragraph(headline) + charts.confusion(list(scores.per_class), scores.confusion)
