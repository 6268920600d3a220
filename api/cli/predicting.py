"""`edgeda predict` and `edgeda evaluate`. Neither needs torch."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from edgeda.cli.reading import reads_data
from edgeda.cli.tables import table

if TYPE_CHECKING:
    from edgeda.runtime.data import ReadOptions
    from edgeda.runtime.prediction import Predictions
    from edgeda.runtime.scoring import Scores

ModelFolder = Annotated[Path, typer.Argument(help="A folder that `edgeda export` wrote.")]
Data = Annotated[Path, typer.Argument(help="A recording, a folder of recordings, or an npz.")]
Hop = Annotated[
    int | None,
    typer.Option(min=1, metavar="SAMPLES", help="Between windows. [default: half a window]"),
]


@reads_data
def predict(
    model: ModelFolder,
    data: Data,
    hop: Hop = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON line a window.")] = False,
    *,
    options: "ReadOptions",
) -> None:
    """Label each window of some data, in order."""
    import msgspec

    from edgeda.runtime import prediction

    rows = _rows(prediction.predict(model, data, hop=hop, options=options))
    if as_json:
        sys.stdout.buffer.writelines(msgspec.json.encode(row) + b"\n" for row in rows)
        return
    for index, row in enumerate(rows):
        place = f"{row['t']:.2f}" if "t" in row else index
        remark = "\tunknown" if row["unknown"] else ""
        print(f"{place}\t{row['label']}\t{row['confidence']:.3f}{remark}")


@reads_data
def evaluate(
    model: ModelFolder,
    data: Data,
    hop: Hop = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    *,
    options: "ReadOptions",
) -> None:
    """Score a model on labelled data: macro-F1, accuracy and each class."""
    import msgspec

    from edgeda.core.errors import UsageError
    from edgeda.runtime import prediction
    from edgeda.toolkit.report.sections import add_scores

    scores = prediction.evaluate(model, data, hop=hop, options=options)
    print(msgspec.json.encode(scores).decode() if as_json else _table(scores))
    with suppress(UsageError):  # A read-only model keeps its report as it is.
        add_scores(model, data.name, scores)


def _rows(found: "Predictions") -> Iterator[dict[str, Any]]:
    columns: dict[str, list[Any]] = {
        "label": found.labels,
        "confidence": found.confidence.astype(float).round(4).tolist(),
        "unknown": found.unknown,
    }
    if found.t is not None:
        columns["t"] = found.t.round(6).tolist()
    if found.recording is not None and found.recording.any():
        columns["recording"] = found.recording.tolist()
    return (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))


def _table(scores: "Scores") -> str:
    rows = [
        (name, it.precision, it.recall, it.f1, it.support) for name, it in scores.per_class.items()
    ]
    return (
        f"macro-F1 {scores.macro_f1:.3f}, accuracy {scores.accuracy:.3f}, "
        f"on {scores.windows} windows\n"
    ) + table(("class", "precision", "recall", "F1", "windows"), rows)
