"""Loggers' and analysers' exports, as look-alikes: each is read right, or refused by name."""

import gzip
import json

import numpy as np
import pytest

from edgeda.core.errors import DataError
from edgeda.firmware_bridge.files import ReadOptions, read_recordings
from edgeda.runtime.data import load_windows
from support.exports import ACC, check, each
from support.file_forms import EPOCH, G, table, write_files
from support.signals import SIGNAL

N = np.arange(300)
T, SI, TURN, ZERO = N / 50, (ACC * G).T, np.sin(np.outer([1, 2, 3], N / 9)).round(3), N * 0
ISO = (np.datetime64(EPOCH, "s") + (N * 20).astype("timedelta64[ms]")).astype(str)
SPACED = np.char.replace(ISO, "T", " ")
ACTIGRAPH = """\
------------ Data File Created By ActiGraph GT3X+ ActiLife v6.13.4 Firmware v1.9.2 date format \
dd/MM/yyyy at 50 Hz  Filter Normal -----------
Serial Number: X1
Start Time 00:00:00
Start Date 01/01/2026
Epoch Period (hh:mm:ss) 00:00:00
Current Battery Voltage: 4,07     Mode = 12
--------------------------------------------------
"""
LABVIEW = (
    "LabVIEW Measurement\t\nSeparator\tTab\nDecimal_Separator\t,\nX_Columns\t{}\n"
    "***End_of_Header***\t\n\t\nChannels\t3\t\t\t\nSamples\t300\t300\t300\t\n"
    "Y_Unit_Label\tg\tg\tg\t\nX_Dimension\t{}\nDelta_X\t0,02\t0,02\t0,02\t\n***End_of_Header***\t\n"
    "X_Value\tax\tay\taz\tComment\n"
)


def same(text):
    return np.full(300, text)


# The text, and the sensors that it must give. Each is at 50 Hz and holds ACC.
TEXTS = {
    "actigraph.csv": (ACTIGRAPH + table(None, ACC.T), "acc"),
    "actigraph_dates.csv": (
        ACTIGRAPH
        + table(
            ["Timestamp", *each("Accelerometer {}"), "Lux"],
            [np.char.replace(SPACED, "2026-01-01", "01/01/2026"), *ACC.T, N % 7],
        ),
        "acc",
    ),
    "geneactiv.csv": (
        "Device Type,GENEActiv\0\0\n\nMeasurement Frequency,50.0 Hz\n"
        "Calibration,25,26,27\nRange,-8 to 8\n"
        + table(None, [np.char.replace(SPACED, ".", ":"), *ACC.T, N % 5, ZERO, 28 + T / 9]),
        "acc",
    ),
    "axivity.csv": (table(None, [SPACED, *ACC.T]), "acc"),
    "axivity_days.csv": (table(None, [np.char.mod("%.11f", 739_983 + T / 86_400), *ACC.T]), "acc"),
    "axivity_gyro.csv": (
        table(["Time", *each(" Accel-{} (g)"), *each(" Gyro-{} (d/s)")], [SPACED, *ACC.T, *TURN]),
        "acc gyro",
    ),
    "xsens.txt": (
        "// Update Rate: 50.0Hz\n// Filter Profile: human (46.1)\n"
        + table(
            ["PacketCounter", "SampleTimeFine", *each("Acc_{}"), *each("Gyr_{}"), "Mat[1][1]"],
            [(65_400 + N) % 65_536, same(""), *SI, *TURN, TURN[0]],
            "\t",
        ),
        "acc gyro",
    ),
    "movella_clock_wraps.csv": (
        "sep=,\nDeviceTag:,7,,,,\n 2026,,,,,\n\n"
        + table(
            ["PacketCounter", "SampleTimeFine", *each("Acc_{}"), "Status"],
            [N, (20_000 * N - 10**6) % 2**32, *SI, ZERO],
        ),
        "acc",
    ),
    "movella_with_tabs.csv": (
        "DeviceTag:\t7\n"
        + table(["PacketCounter", "SampleTimeFine", *each("Acc_{}")], [N, 20_000 * N, *SI], "\t"),
        "acc",
    ),
    "ximu3.csv": (
        table(["Timestamp (us)", *each("Accelerometer {} (g)")], [20_000 * N, *ACC.T]),
        "acc",
    ),
    "shimmer.csv": (
        '"sep=,"\n'
        + ",".join(["S_Timestamp_Unix_CAL", *each("S_Accel_LN_{}_CAL"), *each("S_Accel_WR_{}_CAL")])
        + ",\n"
        + table(["ms", *["m/(s^2)"] * 6, ""], [EPOCH * 1000 + 20 * N, *TURN, *SI, same("")]),
        "acc",
    ),
    "witmotion.txt": (
        table(
            ["time", "DeviceName", *each("Acc{}(g)"), *each("As{}(°/s)"), *each("Angle{}(°)")],
            [
                np.array([f"2026-1-1 9:5:{i // 50}:{i % 50 // 5 * 100 + 7}" for i in N]),
                same("WT(d3:1f)"),
                *ACC.T,
                *TURN,
                *TURN,
            ],
            "\t",
        ),
        "acc gyro",
    ),
    "physics_toolbox.csv": (
        table(["time", "gFx", "gFy", "gFz", "ax", "ay", "az"], [T, *ACC.T, *TURN], ";", ","),
        "acc linear_acc",
    ),
    "sensorlog.csv": (
        table(
            [
                "loggingTime(txt)",
                "loggingSample(N)",
                *each("accelerometerAcceleration{}(G)"),
                *each("motionRotationRate{}(rad/s)"),
                "motionYaw(rad)",
            ],
            [np.char.add(SPACED, " +0100"), N, *ACC.T, *TURN, T],
        ),
        "acc gyro",
    ),
    "openlog.txt": (
        table(
            ["rtcDate", "rtcTime", "aX", "aY", "aZ", "imu_degC", "output_Hz"],
            [
                same("01/01/2026"),
                np.array([s[11:22] for s in ISO]),
                *ACC.T * 1000,
                27 + T,
                50 + T / 99,
            ],
        ),
        "acc",
    ),
    "wisdm.txt": (
        table(None, [ZERO + 33, same("Jogging"), 49 * 10**12 + N * 2 * 10**7, *ACC.T]).replace(
            "\n", ";\n"
        ),
        "acc",
    ),
    "labview.lvm": (
        LABVIEW.format("No", "Time") + table(None, [same(""), *ACC.T], "\t", ","),
        "acc",
    ),
    "labview.txt": (LABVIEW.format("One", "Time") + table(None, [T, *ACC.T], "\t", ","), "acc"),
    "rate_in_title.csv": ("Sample rate (kHz):,0.05\n" + table([*"xyz"], ACC.T), "acc"),
    "numbers_in_titles.csv": ("Range,2,2,2\nName,a,b,c\n" + table([*"txyz"], [T, *ACC.T]), "acc"),
    "rate_in_column.csv": (table([*"xyz", "fs"], [*ACC.T, ZERO + 50]), "acc"),
    "rate_not_reached.csv": (
        "Requested sample rate: 200 Hz\n" + table([*"txyz"], [T, *ACC.T]),
        "acc",
    ),
    "minutes.csv": (table(["Time (min)", *"xyz"], [T / 60, *ACC.T]), "acc"),
    "time_in_parts.csv": (
        table(
            ["hour", "minute", "second", "ms", *"xyz"],
            [ZERO + 9, ZERO, N // 50, N % 50 * 20, *ACC.T],
        ),
        "acc",
    ),
    "codes.csv": (
        table(["who", "t", "ax", "ay", "az", "y"], [ZERO + 4, T, *ACC.T, N // 100]),
        "acc",
    ),
    "codes_without_header.csv": (table(None, [ZERO + 4, T, *ACC.T, N // 100]), "acc"),
    "minus.csv": (
        table([*"txyz", "label"], [T, *ACC.T, same("walking")]).replace("-", "\u2212"),
        "acc",
    ),
    "mosquitto_sub.jsonl": (
        "".join(
            "a/b " + json.dumps({"t": t, "x": x, "y": y, "z": z}) + "\n"
            for t, (x, y, z) in zip(T, ACC, strict=True)
        ),
        "acc",
    ),
    "plotter.log": (
        "booting\n"
        + "".join(f"ms:{20 * i},ax:{x},ay:{y},az:{z}\n" for i, (x, y, z) in enumerate(ACC)),
        "acc",
    ),
}


@pytest.mark.parametrize("name", TEXTS)
def test_text_exports(tmp_path, name):
    text, sensors = TEXTS[name]
    check(write_files(tmp_path, {name: text}) / name, sensors)


def test_actigraph_is_dated_by_its_header_and_may_be_gzipped(tmp_path):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(TEXTS["actigraph.csv"][0].encode()))
    assert load_windows(tmp_path / "a.csv.gz", SIGNAL).t[0] == EPOCH


def activpal(index):
    days = np.char.mod("%.10f", 46_023 + index / 50 / 86_400)
    counts = (ACC * 63 + 127).round().astype(int)
    return "sep=;\n" + table(["Time", "Index", *"XYZ"], [days, index, *counts.T], ";")


def test_activpal_counts_become_g(tmp_path):
    check(write_files(tmp_path, {"a.csv": activpal(N)}) / "a.csv", atol=0.01)


def test_a_packet_number_is_no_clock_and_gauss_is_not_g(tmp_path):
    text = table(["Packet number", *each("Magnetometer {} (G)")], [N * 3 // 2, *TURN])
    (found,) = read_recordings(write_files(tmp_path, {"a.csv": text}))
    assert (found.rate, found.units) == (None, ("gauss",) * 3)


@pytest.mark.parametrize(("scale", "unit"), [(1, "g"), (G, "m/s^2")])
def test_a_watchs_unit_is_the_one_that_its_gravity_shows(tmp_path, scale, unit):
    pull = np.tile([[0], [0], [scale]], 300)
    headings = [
        "seconds_elapsed",
        *each("rotationRate{}"),
        *each("gravity{}"),
        *each("acceleration{}"),
    ]
    write_files(
        tmp_path, {"WristMotion.csv": table(headings, [T, *TURN, *pull, *(ACC.T * scale - pull)])}
    )
    assert read_recordings(tmp_path)[0].units[0] == unit
    check(tmp_path, "acc gyro gravity linear_acc")


def test_windows_in_rows_need_their_channels_named(tmp_path):
    path = write_files(tmp_path, {"a.csv": table(None, ACC[:256].reshape(2, -1).T, " ")}) / "a.csv"
    with pytest.raises(DataError, match=r"NanoEdge.*--channels acc_x,acc_y,acc_z"):
        read_recordings(path)
    found = load_windows(path, SIGNAL, options=ReadOptions(channels=SIGNAL.channels))
    np.testing.assert_allclose(found.x, [ACC[:128].T, ACC[128:256].T], atol=1e-6)


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.csv", ACTIGRAPH.replace(") 00:00", ") 00:01") + "7,0,3\n" * 9, "ActiGraph.*raw data"),
        ("a.csv", activpal(N + N // 9), "activPAL.*uncompressed"),
        ("a.gt3x", "", "ActiGraph.*ActiLife"),
        ("a.csv", "ODR: 50 Hz\n" + table([*"txyz"], [655 * N, *ACC.T]), "no usual unit"),
        ("a.mtb", "", "Xsens.*MT Manager"),
        ("a.bin", "1,2,3\n", "binary"),
        ("a.dat", "\x01\x027\x03\n" * 99, "binary"),
        ("a.lvm", LABVIEW.format("No", "Frequency") + "\t1\t2\t3\n", "frequency"),
        ("a.txt", "0.0\t3.5\twalk\n3.5\t6.0\tsit\n", "--label-file"),
        ("a.jsonl", 'a {"x":1,"y":2}\nb {"x":1,"y":2}\n', "several topics"),
        ("a.csv", table([*"txyz"], [T / 86_400, *ACC.T]), "--time-unit d or s"),
    ],
    ids=lambda value: value[:12],
)
def test_what_is_not_read_is_refused_by_name(tmp_path, name, text, words):
    with pytest.raises(DataError, match=words):
        read_recordings(write_files(tmp_path, {name: text}) / name)
