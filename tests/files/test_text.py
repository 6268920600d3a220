"""Text tables as people save them: the same result as a clean file, or a message."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgeda.core.errors import DataError
from edgeda.firmware_bridge.files import ReadOptions, read_recordings, sources

HEADER = "time,acc_x,acc_y,acc_z,label"
VALUES = np.round(np.random.default_rng(0).normal(size=(300, 3)), 4)
LINES = [
    f"{i / 50:.2f},{x},{y},{z},{'walk' if i < 200 else ''}" for i, (x, y, z) in enumerate(VALUES)
]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "a.csv"

    def read(lines, end="\n", **options):
        path.write_text(end.join(lines) + end, encoding="utf-8", newline="")
        return read_recordings(path, ReadOptions(**options), labelled=True)[0]

    return read


def with_clock(heading, stamps):
    rows = (line.partition(",")[2] for line in LINES)
    return [f"{heading},acc_x,acc_y,acc_z,label", *map("{},{}".format, stamps, rows)]


def quoted(line):
    return ",".join(f'"{cell.replace(".", ",")}"' for cell in line.split(","))


TICKS = np.arange(300)
SAME = {
    "title": ["Walk, take 2", "exported 2026-01-02", "", HEADER, *LINES],
    "sep hint": ["sep=;", *(line.replace(",", ";") for line in [HEADER, *LINES])],
    "comment header": ["# logger v2", f"# {HEADER}", *LINES],
    "units row": [HEADER, "s,g,g,g,", *LINES],
    "empty rows": [HEADER, *LINES[:9], "", ",,,,", *LINES[9:], ",,,,"],
    "spaces": [line.replace(",", " , ") for line in [HEADER, *LINES]],
    "quoted decimal commas": [HEADER, *map(quoted, LINES)],
    "trailing separator": [HEADER, *(line + "," for line in LINES)],
    "ragged": [HEADER, *(line.rstrip(",") for line in LINES)],
    "index": ["," + HEADER, *(f"{i},{line}" for i, line in enumerate(LINES))],
    "bookkeeping": ["subject," + HEADER, *(f"7,{line}" for line in LINES)],
    "temperature": ["T," + HEADER, *(f"{20 + i % 2},{line}" for i, line in enumerate(LINES))],
    "repeated header": [HEADER, *LINES[:50], HEADER, *LINES[50:]],
    "footer": [HEADER, *LINES, "Mean,0.1,0.2,0.3,"],
    "torn ends": [HEADER, "31,0.2,walk", *LINES, "6.00,0.1"],
    "minus sign": [HEADER, *(line.replace("-", "\u2212") for line in LINES)],
    "accounting": [HEADER, *(re.sub(r"-([\d.]+)", r"(\1)", line) for line in LINES)],
    "dashes for units": [HEADER, "-,-,-,-,", *LINES],
    "newest first": [HEADER, *LINES[::-1]],
    "out of order": [HEADER, *LINES[:40], *LINES[45:50], *LINES[40:45], *LINES[50:]],
    "repeated rows": [HEADER, *LINES[:40], *LINES[37:]],
    "label spelling": [HEADER, *LINES[:150], *(s.replace("walk", " WALK ") for s in LINES[150:])],
    "epoch ms": with_clock("timestamp", 1_767_225_600_000 + 20 * TICKS),
    "uptime ns": with_clock("timestamp", 1_105_962_326_000_000 + 20_000_000 * TICKS),
    "microseconds": with_clock("t_us", 20_000 * TICKS),
    "thousands": with_clock("ms", (f'"{20 * i:,}"' for i in TICKS)),
    "seconds, and their milliseconds": with_clock(
        "time,ms", (f"10:00:{i // 50:02},{i % 50 * 20}" for i in TICKS)
    ),
    "serial monitor": [f"10:00:{i // 60:02}.123 -> {s}" for i, s in enumerate([HEADER, *LINES])],
    "renamed clock": with_clock("Messzeit", TICKS / 50),
    "midnight": with_clock(
        "date",
        (
            f"{'01/02/2026 23:59' if i < 150 else '02/02/2026 00:00'}:{(57 + i / 50) % 60:05.2f}"
            for i in TICKS
        ),
    ),
}


@pytest.mark.parametrize("name", SAME)
def test_untidy_files_read_as_the_clean_one(read, name):
    recording = read(SAME[name])
    np.testing.assert_array_equal(recording.values, VALUES.astype(np.float32))
    assert (recording.rate, recording.breaks, recording.even) == (50, (), True)
    assert recording.channels == ("acc_x", "acc_y", "acc_z")
    assert recording.classes == ("walk",)
    assert recording.labels.tolist() == [0] * 200 + [-1] * 100


@pytest.mark.parametrize("end", ["\r\n", "\r", "\r\r\n"])
def test_line_ends(read, end):
    assert read([HEADER, *LINES], end).values.shape == (300, 3)


def test_noise_from_a_reset_costs_no_row(tmp_path):
    (tmp_path / "a.txt").write_bytes(b"\x81\xed\x9d\0rst:0x1\r\n" + "\n".join(LINES).encode())
    assert read_recordings(tmp_path / "a.txt")[0].values.shape == (300, 3)


def test_two_clocks_without_a_header(read):
    recording = read([f"{1_767_225_600 + i // 50},{line}" for i, line in enumerate(LINES)])
    assert (recording.rate, recording.values.shape) == (50, (300, 3))


def test_one_column_with_decimal_commas(read):
    assert read(["vibration", "0,25", "-1,5", "2"]).values.tolist() == [[0.25], [-1.5], [2]]


def test_cells_and_rows_that_are_no_numbers_become_nan(read):
    rows = [line.partition(",")[2] for line in LINES]
    rows[5], rows[9], rows[20] = "ovf,1,2,walk", '1,"2', "1,2,3,walk,4,5"
    recording = read(["x,y,z,label", *rows])
    assert np.flatnonzero(np.isnan(recording.values).any(axis=1)).tolist() == [5, 9, 20]


def test_a_large_file_with_a_few_untidy_rows(read, monkeypatch):
    monkeypatch.setattr(sources, "BLOCK_BYTES", 300_000)
    rows = [line.partition(",")[2] for line in LINES] * 100
    rows[15_000], rows[-1] = "0.5", "1,2,\u22123,run"
    recording = read(["x,y,z,label", *rows])
    assert np.flatnonzero(np.isnan(recording.values).any(axis=1)).tolist() == [15_000]
    assert recording.values[-1].tolist() == [1, 2, -3] and recording.classes == ("run", "walk")
    assert np.bincount(recording.labels + 1).tolist() == [10_000, 1, 19_999]


def test_holes_and_restarts_are_found(read):
    stamps = np.concatenate([TICKS[:100], TICKS[100:200] + 500, TICKS[:100]]) / 50
    recording = read(with_clock("time", stamps))
    assert (recording.rate, recording.breaks) == (50, (100, 200))


def test_rows_stamped_in_bunches_are_spread_evenly(read):
    recording = read(with_clock("time", np.round(TICKS // 5 / 10 + TICKS % 5 / 5000, 4)))
    assert (recording.rate, recording.breaks, recording.even) == (50, (), True)


def test_numbered_classes(read):
    assert read(["x,class", "0.5,1.0", "0.6,1", "0.7,", "0.8,2.0"]).classes == ("1", "2")


@pytest.mark.parametrize(
    ("lines", "flag", "settled"),
    [
        (["x;y", "1,234;987", "2,500;12"], "--decimal", {"decimal": ","}),
        (["x\ty", "512\t4.096", "-88\t4.100"], "--decimal", {"decimal": ","}),
        (with_clock("time", TICKS), "--time-unit", {"time_unit": "ms"}),
        (with_clock("time", TICKS), "--data-rate", {"rate": 50}),
        (["x,class,activity", "0.5,a,b"], "--label-column", {"label_column": "Activity"}),
        (["ax,accX", "0.5,0.6"], "--channels", {"channels": ("acc_x=2",)}),
    ],
)
def test_doubt_names_the_flag_that_settles_it(read, lines, flag, settled):
    with pytest.raises(DataError, match=flag):
        read(lines)
    assert len(read(lines, **settled).values) == len(lines) - 1


def test_channels_can_be_chosen_renamed_or_named(read):
    renamed = read([HEADER, *LINES], channels=("vibration=ACC_Z",), units=("mg",))
    assert (renamed.channels, renamed.units) == (("vibration",), ("mg",))
    np.testing.assert_array_equal(renamed.values[:, 0], VALUES[:, 2].astype(np.float32))
    named = read(LINES, channels=("az", "ay", "ax"), units=("acc=m/s2",))
    np.testing.assert_array_equal(named.values, VALUES[:, ::-1].astype(np.float32))
    assert (named.rate, named.units, named.classes) == (50, ("m/s^2",) * 3, ("walk",))
    with pytest.raises(DataError, match="no usable column 'gyro_x'"):
        read([HEADER, *LINES], channels=("acc_x", "gyro_x"))


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ([""], "no rows of numbers"),
        ([HEADER], "no rows of numbers"),
        (["time,label", "0.1,a", "0.2,a"], "no column of sensor values"),
        ([",".join(["0.5"] * 17_000)] * 3, "limit of 16,384"),
        (["x,y", "0.5 g,0.25", "0.7 g,0.25"], "'x' .* holds text"),
        (["sensor,x", *["acc,0.5", "gyro,0.1"] * 50], "mixes the rows of several sensors"),
        (["1" * 200_000], "limit of 128 KiB"),
    ],
)
def test_what_is_no_recording(read, lines, words):
    with pytest.raises(DataError, match=words):
        read(lines)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    st.lists(st.text(st.sampled_from('0123456789,,,;;\t .."-e:#xt\0é'), max_size=14), max_size=6),
    st.booleans(),
)
def test_any_text_is_read_or_refused_clearly(read, lines, headed):
    try:
        recording = read([HEADER, *lines, *LINES[:3]] if headed else lines)
    except DataError:
        return
    assert recording.values.shape[1] == len(recording.channels)
