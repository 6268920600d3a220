"""One three-axis recording, saved the way each app and tool saves it."""

import json
import zipfile

import cbor2
import numpy as np
import pyarrow as pa
from pyarrow import parquet
from scipy.io import savemat, wavfile

G = 9.80665
EPOCH = 1_767_225_600


def table(header, columns, separator=",", decimal="."):
    cells = [[f"{v:.9g}" if isinstance(v, float) else str(v) for v in c.tolist()] for c in columns]
    rows = [
        separator.join(c.replace(".", decimal) for c in row) for row in zip(*cells, strict=True)
    ]
    return "\n".join([*([separator.join(header)] if header else []), *rows, ""])


def write_zip(path, files):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)


def phyphox(acc, t, separator, decimal):
    si = acc.astype(float) * G
    header = ['"Time (s)"', *(f'"Acceleration {axis} (m/s^2)"' for axis in "xyz")]
    header.append('"Absolute acceleration (m/s^2)"')
    columns = [np.char.mod("%.9E", c) for c in (t + 0.013, *si.T, np.linalg.norm(si, axis=1))]
    return table(header, columns, separator, decimal) + separator.join(["NaN"] * 5) + "\n"


def sensor_logger(si, t):
    nanoseconds = EPOCH * 10**9 + np.round(t * 1e9).astype(np.int64)
    return table(["time", "seconds_elapsed", "z", "y", "x"], [nanoseconds, t, *si.T[::-1]])


def edge_impulse(acc, rate):
    sensors = [{"name": f"acc{axis}", "units": "m/s2"} for axis in "ZYX"]
    values = (acc[:, ::-1].astype(float) * G).tolist()
    payload = {"device_type": "X", "interval_ms": 1000 / rate, "sensors": sensors, "values": values}
    return {"protected": {"ver": "v1", "alg": "none"}, "signature": "0" * 64, "payload": payload}


def save_every_form(folder, acc, rate):
    """`acc` is (rows, 3) in g. Returns the paths; those with no clock are named `bare*`."""
    t, si = np.arange(len(acc)) / rate, acc.astype(float) * G
    plain = ["time", "acc_x", "acc_y", "acc_z"]
    stamps = np.datetime64(EPOCH, "s") + np.round(t * 1e6).astype("timedelta64[us]")
    rounded = np.full(len(t), '"1,76723E+18"')
    pull = np.broadcast_to(si.mean(axis=0), si.shape)
    texts = {
        "plain.csv": table(plain, [t, *acc.T]),
        "tabs.tsv": table(
            ["AccZ", "ACC_X", "t", "acc y"], [acc[:, 2], acc[:, 0], t, acc[:, 1]], "\t"
        ),
        "spreadsheet.csv": "\ufeffWalk 3;;;\n;;;\n" + table(plain, [t, *acc.T], ";", ",") + ";;;\n",
        "milliseconds.csv": table(["timestamp", "accX", "accY", "accZ"], [t * 1000, *acc.T]),
        "dates.csv": table(["datetime", "x", "y", "z"], [stamps.astype(str), *acc.T]),
        "two_clocks.csv": table(
            ["time", "millis", "ax", "ay", "az"], [EPOCH + t.astype(int), t * 1000, *acc.T]
        ),
        "coarse_clock.csv": table(plain, [EPOCH + (t + 1e-9).astype(int), *acc.T]),
        "headless_clock.csv": table(None, [t, *acc.T]),
        "phyphox.csv": phyphox(acc, t, ",", "."),
        "phyphox_comma.csv": phyphox(acc, t, ";", ","),
        "logger.csv": sensor_logger(si, t),
        "logger_from_spreadsheet.csv": table(
            ["time", "seconds_elapsed", "z", "y", "x"], [rounded, t, *si.T[::-1]]
        ),
        "logger_watch.csv": table(["time", "seconds_elapsed", *"xyz"], [t * 1e9, t, *acc.T]),
        "impulse.json": json.dumps(edge_impulse(acc, rate)),
        "bare_torn.csv": "7,0.98\n\n" + table(None, acc.T).replace("\n", "\r\n\r\n", 5),
        "bare_spaces.txt": table(None, acc.T, "   "),
    }
    for name, text in texts.items():
        (folder / name).write_text(text, encoding="utf-8", newline="")
    squared = table(["Time (s)", *(f"{axis} (m/s²)" for axis in "XYZ")], [t, *si.T], "\t")
    (folder / "unicode_text.txt").write_text(squared, encoding="utf-16")
    (folder / "windows_1252.csv").write_text(squared, encoding="cp1252")
    (folder / "impulse.cbor").write_bytes(cbor2.dumps(edge_impulse(acc, rate)))
    write_zip(
        folder / "phyphox.zip",
        {"Raw Data.csv": phyphox(acc, t, "\t", ","), "meta/time.csv": "event,time\nSTART,0\n"},
    )
    write_zip(
        folder / "logger.zip",
        {
            "Accelerometer.csv": sensor_logger(si - pull, t),
            "Gravity.csv": sensor_logger(pull, t),
            "Gyroscope.csv": sensor_logger(si[::2] * 0, t[::2]),
            "Location.csv": "time,seconds_elapsed,latitude,longitude\n1,0.5,48.1,11.5\n",
            "Annotation.csv": "",
            "Metadata.csv": "version,device name,platform\n2,Phone,android\n",
        },
    )
    columns = {"timestamp": stamps} | {f"Acc{a}": acc[:, i] for i, a in enumerate("XYZ")}
    parquet.write_table(pa.table(columns), folder / "table.parquet")
    savemat(folder / "matlab.mat", {"fs": rate, "acc": acc})
    np.save(folder / "bare.npy", acc.T)
    if rate == round(rate):
        wavfile.write(folder / "sound.wav", round(rate), acc)
    return sorted(folder.iterdir())


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    return folder


def write_workbook(path, sheets):
    """The least that makes an xlsx. `sheets` has the rows of each, by name."""
    schemas = "http://schemas.openxmlformats.org"
    main, links = (
        f"{schemas}/spreadsheetml/2006/main",
        f"{schemas}/officeDocument/2006/relationships",
    )

    def cell(place, value):
        if isinstance(value, str):
            return f'<c r="{place}" t="inlineStr"><is><t>{value}</t></is></c>'
        return f'<c r="{place}"><v>{value}</v></c>'

    files, listed, linked = {}, "", ""
    for number, (name, rows) in enumerate(sheets.items(), 1):
        body = "".join(
            f'<row r="{r}">{"".join(cell(f"{chr(65 + c)}{r}", v) for c, v in enumerate(row))}</row>'
            for r, row in enumerate(rows, 1)
        )
        target = f"worksheets/sheet{number}.xml"
        files[f"xl/{target}"] = (
            f'<worksheet xmlns="{main}"><sheetData>{body}</sheetData></worksheet>'
        )
        listed += f'<sheet name="{name}" sheetId="{number}" r:id="r{number}"/>'
        linked += f'<Relationship Id="r{number}" Type="{links}/worksheet" Target="{target}"/>'
    relations = f'<Relationships xmlns="{schemas}/package/2006/relationships">{{}}</Relationships>'
    files["xl/workbook.xml"] = (
        f'<workbook xmlns="{main}" xmlns:r="{links}"><sheets>{listed}</sheets></workbook>'
    )
    files["xl/_rels/workbook.xml.rels"] = relations.format(linked)
    book = f'<Relationship Id="r" Type="{links}/officeDocument" Target="xl/workbook.xml"/>'
    write_zip(path, files | {"_rels/.rels": relations.format(book)})
