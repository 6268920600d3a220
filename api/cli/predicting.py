"""`edgeda predict` and `edgeda evaluate`. Neither needs torch."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from edgeda.cli.flag_groups import split_commas
from edgeda.cli.reading import reads_data
from edgeda.cli.tables import table

if TYPE_CHECKING:
    from edgeda.runtime.comparison import Comparison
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

    from edgeda.firmware_bridge.files.recording import with_last
    from edgeda.runtime import prediction

    numbered, index = False, 0
    for found, last in with_last(
        prediction.predict_in_batches(model, data, hop=hop, options=options)
    ):
        # Until the end, another recording may still follow.
        numbered = (
            numbered or not last or (found.recording is not None and bool(found.recording.any()))
        )
        rows = list(_rows(found, numbered))
        if as_json:
            sys.stdout.write(msgspec.json.Encoder().encode_lines(rows).decode())
        else:
            sys.stdout.write("".join(_line(row, at) for at, row in enumerate(rows, index)))
        index += len(rows)


@reads_data
def evaluate(
    model: ModelFolder,
    data: Data,
    hop: Hop = None,
    against: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="Another model, to compare it with.")
    ] = None,
    alarm: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CLASS[=THRESHOLD]",
            help="A class to count as events, and the confidence that fires it, as in serve.",
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    *,
    options: "ReadOptions",
) -> None:
    """Score a model on labelled data: macro-F1, each class, and events such as falls."""
    import msgspec

    from edgeda.core.errors import UsageError
    from edgeda.runtime import prediction
    from edgeda.runtime.comparison import compare
    from edgeda.toolkit.report.sections import add_scores

    alarms = split_commas(alarm) or None
    if against:
        both = compare(model, against, data, hop=hop, options=options, alarms=alarms)
        scores = both.scores
        print(msgspec.json.encode(both).decode() if as_json else _side_by_side(both))
    else:
        scores = prediction.evaluate(model, data, hop=hop, options=options, alarms=alarms)
        print(msgspec.json.encode(scores).decode() if as_json else _report(scores))
    with suppress(UsageError):  # A read-only model keeps its report as it is.
        add_scores(model, data.name, scores)


def _rows(found: "Predictions", numbered: bool) -> Iterator[dict[str, Any]]:
    columns: dict[str, list[Any]] = {
        "label": found.labels,
        "confidence": found.confidence.astype(float).round(4).tolist(),
        "unknown": found.unknown,
    }
    if found.score is not None:
        columns["score"] = found.score.astype(float).round(4).tolist()
    if found.t is not None:
        columns["t"] = found.t.round(6).tolist()
    if numbered and found.recording is not None:
        columns["recording"] = found.recording.tolist()
    return (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))


def _line(row: dict[str, Any], index: int) -> str:
    place = f"{row['t']:.2f}" if "t" in row else index
    remark = "\tunknown" if row["unknown"] else ""
    return f"{place}\t{row['label']}\t{row.get('score', row['confidence']):.3f}{remark}\n"


def _report(scores: "Scores") -> str:
    rows = [
        (name, it.precision, it.recall, it.f1, it.support) for name, it in scores.per_class.items()
    ]
    lines = [
        f"macro-F1 {scores.macro_f1:.3f}, accuracy {scores.accuracy:.3f}, "
        f"on {scores.windows} windows",
        table(("class", "precision", "recall", "F1", "windows"), rows),
        *_events(scores),
    ]
    return "\n".join(lines)


def _side_by_side(both: "Comparison") -> str:
    ours, theirs, rows = both.scores.per_class, both.against.per_class, []
    for name in ours | theirs:
        new, old = (scores[name].f1 if name in scores else 0.0 for scores in (ours, theirs))
        rows.append((name, new, old, new - old, (ours.get(name) or theirs[name]).support))
    lines = [
        both.verdict,
        table(("class", "F1", "against", "change", "windows"), rows),
        *_events(both.scores),
        *(f"against: {line}" for line in _events(both.against)),
    ]
    return "\n".join(lines)


def _events(scores: "Scores") -> list[str]:
    return [
        f"{name}: {it.found} of {it.events} events found, and {it.false_alarms} false alarms in "
        f"{it.hours:.3g} h ({it.false_per_hour:.2f} an hour), at a confidence of {it.threshold:g}"
        for name, it in scores.events.items()
    ]
