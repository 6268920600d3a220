"""Edge Impulse exports: one JSON or CBOR file a sample, and the files that label them."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath

import cbor2
import msgspec
import numpy as np

from edgeda.core.errors import DataError
from edgeda.firmware_bridge.decoders.arrays import narrow
from edgeda.firmware_bridge.decoders.message import parse_cbor
from edgeda.firmware_bridge.decoders.native import EdgeImpulsePayload
from edgeda.firmware_bridge.files.options import ReadOptions
from edgeda.firmware_bridge.files.recording import NO_LABEL, Labels, Recording
from edgeda.firmware_bridge.files.sources import Source, list_sources, reading
from edgeda.firmware_bridge.files.table import Column, Table
from edgeda.firmware_bridge.files.timing import ROWS_LEFT_OUT

LABEL_FILES = ("info.labels", "structured_labels.labels")

_NO_TABLE = (ValueError, TypeError, OverflowError)


class _Sample(msgspec.Struct):
    payload: EdgeImpulsePayload


class _Span(msgspec.Struct, rename="camel"):
    start_index: int
    end_index: int  # inclusive
    label: str


class FileLabels(msgspec.Struct):
    """One label for a whole file, labels for spans of its rows, or neither."""

    label: str | None = None
    labels: list[_Span] = []


class _Entry(msgspec.Struct):
    path: str
    label: FileLabels | None = None


class _LabelFile(msgspec.Struct, rename="camel"):
    files: list[_Entry] = []
    structured_labels: dict[str, list[_Span]] = {}


def is_sample(source: Source) -> bool:
    """Folders hold other JSON too."""
    return source.suffix == ".cbor" or b"interval_ms" in source.head(1 << 16)


def read_sample(source: Source, options: ReadOptions) -> Iterator[Table]:
    data = source.read()
    with reading(source.name, cbor2.CBORDecodeError, msgspec.DecodeError, *_NO_TABLE):
        try:
            if source.suffix == ".cbor":
                sample = msgspec.convert(parse_cbor(data), _Sample, strict=False)
            else:
                sample = msgspec.json.decode(data.decode("utf-8-sig"), type=_Sample, strict=False)
        except msgspec.ValidationError as error:
            raise DataError(
                f"{source.name} is no Edge Impulse sample: {error}.",
                "Other JSON must be saved as CSV first.",
            ) from error
        payload = sample.payload
        values = np.array(payload.values, np.float64)
        found = payload.describe(narrow(values).reshape(len(values), len(payload.sensors)))
    parts = zip(found.channels or (), found.values.T, found.units or (), strict=True)
    columns = [Column(name, numbers, unit=unit) for name, numbers, unit in parts]
    yield Table(source.name, columns, rate=found.rate)


def read_label_files(sources: list[Source]) -> dict[PurePosixPath, FileLabels]:
    """What the label files among `sources` say of each path."""
    found = {}
    for source in sources:
        if source.path.name not in LABEL_FILES:
            continue
        with reading(source.name, msgspec.DecodeError, UnicodeError):
            text = source.read().decode("utf-8-sig")
            listed = msgspec.json.decode(text, type=_LabelFile, strict=False)
        for entry in listed.files:
            found[source.path.parent / entry.path] = entry.label or FileLabels()
        for path, spans in listed.structured_labels.items():
            found[source.path.parent / path] = FileLabels(labels=spans)
    return found


def labels_around(path: Path) -> dict[PurePosixPath, FileLabels]:
    """The same from label files above `path`, which is then a part of an export."""
    path = path.absolute()
    base = path if path.is_dir() else path.parent
    above = [folder / name for folder in list(path.parents)[:2] for name in LABEL_FILES]
    sources = [
        replace(list_sources(file)[0], path=PurePosixPath(file.as_posix()))
        for file in above
        if file.is_file()
    ]
    listed = read_label_files(sources).items()
    return {
        at.relative_to(base.as_posix()): it
        for at, it in listed
        if at.is_relative_to(base.as_posix())
    }


def apply_labelling(recording: Recording, labelling: FileLabels) -> Recording:
    if not labelling.labels:
        return recording.labelled(labelling.label or "")
    if any(note.startswith(ROWS_LEFT_OUT) for note in recording.notes):
        raise DataError(
            f"{recording.name} is labelled by row number, but some of its rows are unusable.",
            "Export it again.",
        )
    codes = np.full(len(recording.values), NO_LABEL, np.int32)
    for code, span in enumerate(labelling.labels):
        start, stop = (
            span.start_index - recording.first_row,
            span.end_index + 1 - recording.first_row,
        )
        codes[max(start, 0) : max(stop, 0)] = code
    spellings = [span.label for span in labelling.labels]
    return replace(recording, row_labels=Labels.from_spellings(codes, spellings))
