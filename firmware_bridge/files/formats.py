"""The one list of file suffixes: which reader each has, and which are refused by name."""

from collections.abc import Iterator
from importlib import import_module

from edgeda.core.errors import DataError
from edgeda.firmware_bridge.files.options import ReadOptions
from edgeda.firmware_bridge.files.sources import Source
from edgeda.firmware_bridge.files.table import Table

# By name, so that reading a WAV does not load pyarrow, nor a CSV scipy.
_READERS = {
    "text.read_text": ".csv .tsv .txt .dat .log .asc .jsonl .ndjson",
    "logs.read_json": ".json",
    "edge_impulse.read_sample": ".cbor",
    "arrow.read_parquet": ".parquet .pq",
    "arrays.read_wav": ".wav .flac",
    "arrays.read_mat": ".mat",
    "arrays.read_hdf5": ".h5 .hdf5",
    "arrays.read_npy": ".npy",
    "instruments.read_labview": ".lvm",
    "instruments.read_tdms": ".tdms",
    "instruments.read_uff": ".uff .unv .uff58",
    "instruments.read_actigraphy": ".cwa .bin",
}
READERS = {suffix: reader for reader, suffixes in _READERS.items() for suffix in suffixes.split()}
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
MAYBE_NOTES = (".txt", ".dat", ".log", ".asc", ".json", ".jsonl", ".ndjson", ".bin")

_AS_CSV = "Export it as CSV from {}."
_REFUSED = {
    ".npz": ("a set of windows", "Give a recording."),
    ".agd": ("ActiGraph's counts for each epoch", "In ActiLife, export the raw data to CSV."),
    ".gt3x": ("an ActiGraph file", "In ActiLife, export the raw data to CSV."),
    ".datx": ("an activPAL file", "In PALanalysis, export the uncompressed accelerometer data."),
    ".mtb": ("an Xsens log", "In MT Manager, export it as text, with SampleTimeFine."),
    ".ximu3": ("an x-IMU3 log", "Convert it to CSV in the x-IMU3 GUI."),
    ".sbem": ("a Movesense log", "Convert it to JSON with the Movesense app."),
    ".ide": ("an enDAQ recording", _AS_CSV.format("enDAQ Lab")),
    ".dxd": ("a Dewesoft file", "In DewesoftX, export it as MATLAB, UNV or CSV."),
    ".d7d": ("a Dewesoft file", "In DewesoftX, export it as MATLAB, UNV or CSV."),
    ".mf4": ("an ASAM MDF file", _AS_CSV.format("asammdf")),
    ".mdf": ("an ASAM MDF file", _AS_CSV.format("asammdf")),
    ".edf": ("a European Data Format file", _AS_CSV.format("EDFbrowser")),
    ".c3d": ("a C3D motion capture", "Export its analog channels as CSV."),
    ".fit": ("a Garmin FIT file", "Convert it to CSV with FitCSVTool."),
    ".bag": ("a ROS bag", "Save its IMU topic with rostopic echo -p."),
    ".numbers": ("a Numbers spreadsheet", _AS_CSV.format("Numbers")),
    ".pkl": ("a Python pickle", "Save it as Parquet or CSV."),
    ".7z": ("a 7-Zip archive", "Unpack it, and give the folder."),
    ".rar": ("a RAR archive", "Unpack it, and give the folder."),
    ".tar": ("a tar archive", "Unpack it, and give the folder."),
    ".zip": ("a zip inside a zip", "Unpack the outer one, and give the folder."),
    ".mp3": ("lossy audio", "Record to WAV."),
    ".m4a": ("lossy audio", "Record to WAV."),
}


def is_surely_recording(source: Source) -> bool:
    """Whether the suffix alone says so."""
    return source.suffix in (*READERS, *WORKBOOKS) and source.suffix not in MAYBE_NOTES


def refusal(source: Source) -> DataError | None:
    """Why it is not read, if its format is known."""
    if source.suffix == ".bin" and not source.head(15).startswith(b"Device Identity"):
        return DataError(
            f"{source.name} is a binary file, but not GENEActiv's.", "Export it as CSV or WAV."
        )
    if source.suffix in _REFUSED:
        what, remedy = _REFUSED[source.suffix]
        return DataError(f"{source.name} is {what}, which is not read as a recording.", remedy)
    return None


def read_tables(source: Source, options: ReadOptions) -> Iterator[Table]:
    """A file with any other suffix is taken for text."""
    if error := refusal(source):
        raise error
    module, _, function = READERS.get(source.suffix, READERS[".txt"]).partition(".")
    yield from getattr(import_module(f"{__package__}.{module}"), function)(source, options)
