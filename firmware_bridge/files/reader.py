"""Finds the recordings under a path, and hands each file to its reader."""

from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module
from pathlib import Path, PurePosixPath

from edgeda.core.errors import DataError
from edgeda.firmware_bridge.files import edge_impulse, phone
from edgeda.firmware_bridge.files.labelling import label_by_path
from edgeda.firmware_bridge.files.options import ReadOptions
from edgeda.firmware_bridge.files.recording import Recording
from edgeda.firmware_bridge.files.sources import Source, list_sources
from edgeda.firmware_bridge.files.table import Table, choose_channels, to_recording

# By name, so that reading a WAV does not load pyarrow, nor a CSV scipy.
_DELIMITED = ("delimited", "read_delimited")
_READERS = {
    **dict.fromkeys((".csv", ".tsv", ".txt", ".dat", ".log"), _DELIMITED),
    **dict.fromkeys((".parquet", ".pq"), ("arrow", "read_parquet")),
    **dict.fromkeys((".json", ".cbor"), ("edge_impulse", "read_sample")),
    ".wav": ("arrays", "read_wav"),
    ".mat": ("arrays", "read_mat"),
    ".npy": ("arrays", "read_npy"),
}
_SPREADSHEETS = (".xlsx", ".xls", ".ods", ".numbers")
_PROSE = (".txt", ".dat", ".log")
_ABOUT = ("readme", "license", "licence", "metadata", "notes")


def read_recordings(
    path: str | Path, options: ReadOptions | None = None, *, labelled: bool = False
) -> list[Recording]:
    """Every recording in a file, a zip or a folder.

    With `labelled`, folder and file names label what has no labels of its own, and doubt about
    the labels is an error.
    """
    path, options = Path(path), options or ReadOptions()
    sources = list_sources(path)
    label_files = edge_impulse.labels_around(path) | edge_impulse.read_label_files(sources)
    if path.is_dir() or path.suffix.lower() == ".zip":
        found = list(_read_all(sources, options, labelled))
    else:
        found = [(sources[0].path, _read_one(sources[0], options, labelled))]
    if not found:
        raise DataError(
            f"{path} holds no recording.", f"Recordings end in {', '.join(_READERS)} or .zip."
        )
    recordings = [
        edge_impulse.apply_labelling(recording, label_files[at]) if at in label_files else recording
        for at, recording in found
    ]
    if not labelled:
        return recordings
    paths = [at.relative_to(path.name) if _inside_zip(path, at) else at for at, _ in found]
    return label_by_path(str(path), recordings, paths, options.labels_from)


def is_surely_recording(path: Path) -> bool:
    """Whether the suffix alone says so. Text and JSON may be notes."""
    return path.suffix.lower() in {*_READERS, ".zip"} - {*_PROSE, ".json"}


def _inside_zip(given: Path, at: PurePosixPath) -> bool:
    return not given.is_dir() and len(at.parts) > 1


def _read_all(
    sources: list[Source], options: ReadOptions, labelled: bool
) -> Iterator[tuple[PurePosixPath, Recording]]:
    """Each recording with the path that may label it. An app's export is one recording."""
    folders: dict[PurePosixPath, list[Source]] = {}
    for source in sources:
        if source.suffix in _READERS and source.path.parent.name.lower() != "meta":
            folders.setdefault(source.path.parent, []).append(source)
    plain = any(s.suffix not in _PROSE and _is_recording(s) for f in folders.values() for s in f)
    for folder, files in folders.items():
        sensors = [s for s in files if phone.sensor_of(s)]
        sensors = sensors or [s for s in files if phone.is_watch_file(s)]
        if sensors:
            recording = _read_export(sensors, options, labelled)
            recording.notes.extend(phone.platform_notes(files))
            others = phone.strangers(files)
            yield sensors[0].path if others else folder, recording
            files = others
        files = [s for s in files if _is_recording(s) and not (plain and _is_prose(s))]
        for source in files:
            alone = len(files) == 1 and source.archive == folder
            yield folder if alone else source.path, _read_one(source, options, labelled)


def _is_recording(source: Source) -> bool:
    if source.path.stem.lower() in _ABOUT:
        return False
    return source.suffix != ".json" or edge_impulse.is_sample(source)


def _is_prose(source: Source) -> bool:
    """Beside other recordings, a text file is one only if it is mostly numbers."""
    if source.suffix not in _PROSE:
        return False
    head = source.read()[:4096]
    return 3 * sum(map(head.count, b"0123456789")) < len(head)


def _read_export(sensors: list[Source], options: ReadOptions, labelled: bool) -> Recording:
    """--channels and --units apply to the joined sensors, not to each file."""
    name = sensors[0].name.rpartition("/")[0]
    if len(sensors) == 1 and not phone.is_watch_file(sensors[0]):
        return _read_one(sensors[0], options, labelled)
    each = replace(options, channels=None, units=None)
    filled = [source for source in sensors if source.read().count(b"\n") > 1] or sensors
    joined = phone.join_recordings(name, [_read_one(source, each, labelled) for source in filled])
    return choose_channels(joined, options)


def _read_one(source: Source, options: ReadOptions, labelled: bool) -> Recording:
    if source.suffix in _SPREADSHEETS:
        raise DataError(f"{source.name} is a spreadsheet.", "Save its sheet as CSV.")
    if source.suffix == ".npz":
        raise DataError(f"{source.name} holds windows, not a recording.", "Give a recording.")
    module, function = _READERS.get(source.suffix, _DELIMITED)
    table: Table = getattr(import_module(f"{__package__}.{module}"), function)(source, options)
    return phone.name_by_gravity(to_recording(phone.name_axes(table, source), options, labelled))
