"""Formats that libraries read: each gives the same windows, or is refused by name."""

import struct

import h5py
import numpy as np
import pyarrow as pa
import pytest
import soundfile
from pyarrow import parquet
from scipy.io import savemat

from edgeda.core.errors import DataError
from edgeda.firmware_bridge.files import ReadOptions, read_recordings
from support.exports import ACC, check, each
from support.file_forms import EPOCH, write_workbook, write_zip

T, ZERO = np.arange(300) / 50, np.zeros(300)
ISO = np.datetime64(EPOCH, "s") + (np.arange(300) * 20).astype("timedelta64[ms]")


def uff(number, values, kind=1):
    lines = [
        *("    -1", "    58", "Point", "NONE", "NONE", "NONE", "NONE"),
        f"{kind:5}{0:10}{0:5}{0:10} {'P':10}{1:10}{number:4} {'NONE':10}{0:10}{0:4}",
        f"{2:10}{len(values):10}{1:10}{0:13.5E}{0.02:13.5E}{0:13.5E}",
        *(
            f"{code:10}{0:5}{0:5}{0:5} {name:20} {unit:20}"
            for code, name, unit in (
                (17, "Time", "s"),
                (12, "Acceleration", "g"),
                (0, "NONE", "NONE"),
                (0, "NONE", "NONE"),
            )
        ),
        *("".join(f"{v:13.5E}" for v in row) for row in values.reshape(-1, 6)),
    ]
    return "\n".join([*lines, "    -1", ""])


def write_tdms(path):
    from nptdms import ChannelObject, TdmsWriter

    about = {"wf_increment": 0.02, "unit_string": "g"}
    with TdmsWriter(path) as file:
        for rows in (ACC[:100], ACC[100:]):
            parts = zip(each("Accel {}"), rows.T.copy(), strict=True)
            file.write_segment([ChannelObject("Rig", *part, about) for part in parts])


def write_matlab_73(path):
    with h5py.File(path, "w", userblock_size=512) as file:
        file["run/acc"], file["run/fs"], file["run/rate"] = ACC.T, [[50.0]], [[25.0]]
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")


def write_axivity_wav(path):
    with soundfile.SoundFile(path, "w", 50, 4, "PCM_24") as file:
        file.comment = "".join(
            f"Channel-{n}: Accel-{a}\nScale-{n}: 8\n" for n, a in enumerate("XYZ", 1)
        )
        file.write(np.column_stack([ACC / 8, ZERO]))


def write_geneactiv(path):
    head = "Device Identity\nDevice Type:GENEActiv\n\n"
    head += "Configuration Info\nMeasurement Frequency:50 Hz\n\n"
    gains = "".join(f"{axis} gain:25600\n{axis} offset:0\n" for axis in "xyz")
    head += f"Calibration Data\n{gains}Volts:300\nLux:800\n\nMemory Status\nNumber of Pages:1\n"
    cells = "".join(
        f"{v & 0xFFF:03X}" for row in (ACC * 256).round().astype(int) for v in (*row, 0)
    )
    page = (
        "Recorded Data\nDevice Unique Serial Code:1\nSequence Number:0\n"
        "Page Time:2026-01-01 00:00:00:000\nUnassigned:\nTemperature:25.0\nBattery voltage:4.1\n"
        f"Device Status:Recording\nMeasurement Frequency:50.0\n{cells}\n"
    )
    path.write_text(head + "\n" * (59 - head.count("\n")) + page)


def write_cwa(path):
    data = struct.pack("<2sH", b"MD", 1020).ljust(36, b"\0") + bytes([0x49])
    data = data.ljust(1024, b"\0")
    for second, rows in enumerate((ACC * 256).round().astype("<i2").reshape(6, 50, 3)):
        stamp = 26 << 26 | 1 << 22 | 1 << 17 | second
        fields = (b"AX", 508, 0, 0, second, stamp, 0, 0, 0, 0, 0x49, 0x32, 0, 50)
        block = (struct.pack("<2sHHIIIHHBBBBhH", *fields) + rows.tobytes()).ljust(510, b"\0")
        data += block + struct.pack("<H", -int(np.frombuffer(block, "<u2").sum()) & 0xFFFF)
    path.write_bytes(data)


def write_pandas_parquet(path):
    columns = dict(zip("xyz", ACC.T, strict=True)) | {"__index_level_0__": ISO.astype("M8[ns]")}
    parquet.write_table(pa.table(columns), path)


ROWS = [["Walk"], [], ["Time (s)", *each("{} (g)")], *np.column_stack([T, ACC]).tolist()]
BINARIES = {
    "a.tdms": write_tdms,
    "v73.mat": write_matlab_73,
    "shaft.mat": lambda path: savemat(path, {"bearing": {"rate": 25, "sr": 50, "gs": ACC}}),
    "a.wav": write_axivity_wav,
    "a.bin": write_geneactiv,
    "a.cwa": write_cwa,
    "a.parquet": write_pandas_parquet,
    "a.uff": lambda path: path.write_text("".join(uff(n, v) for n, v in enumerate(ACC.T, 1))),
    "a.xlsx": lambda path: write_workbook(path, {"About": [["serial", 7]], "Walk": ROWS}),
}


@pytest.mark.parametrize("name", BINARIES)
def test_formats_that_libraries_read(tmp_path, name):
    BINARIES[name](path := tmp_path / name)
    write_zip(tmp_path / "all.zip", {name: (whole := path.read_bytes())})
    for given in (path, tmp_path / "all.zip"):
        check(given, atol=3e-3)
    for damaged in (b"", whole[:30], whole[: len(whole) // 2], whole[:20] + whole[:20:-1]):
        path.write_bytes(damaged)
        try:
            read_recordings(path)
        except DataError as error:
            assert name in str(error)
    assert {file.name for file in tmp_path.iterdir()} == {name, "all.zip"}


def test_a_workbooks_sheets_are_like_files(tmp_path):
    write_workbook(tmp_path / "a.xlsx", {"walk": ROWS, "run": ROWS})
    found = read_recordings(tmp_path / "a.xlsx", labelled=True)
    assert [recording.classes for recording in found] == [("walk",), ("run",)]


def test_two_rates_in_one_file_are_not_chosen_between(tmp_path):
    savemat(tmp_path / "a.mat", {"fs": 50, "sample_rate": 100, "x": ACC})
    with pytest.raises(DataError, match=r"50 Hz \(fs\) or 100 Hz.*--data-rate"):
        read_recordings(tmp_path / "a.mat")
    assert read_recordings(tmp_path / "a.mat", ReadOptions(rate=50))[0].rate == 50


def test_one_far_cell_does_not_exhaust_memory(tmp_path):
    write_zip(tmp_path / "a.xlsx", {"xl/worksheets/sheet1.xml": '<c r="XFD1048576"><v>1</v></c>'})
    with pytest.raises(DataError, match="too wide"):
        read_recordings(tmp_path / "a.xlsx")


def test_a_spectrum_is_no_recording(tmp_path):
    (tmp_path / "a.uff").write_text(uff(1, T, kind=4))
    with pytest.raises(DataError, match="spectra"):
        read_recordings(tmp_path / "a.uff")
