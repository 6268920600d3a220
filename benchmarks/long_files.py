"""Time and memory of the commands on a usual recording and on one ten times as long.

python benchmarks/long_files.py [--before PYTHON_OF_ANOTHER_VERSION] [--scale 1 10]

A usual size is 17 hours of 50 Hz CSV, or 12 minutes of 20 kHz WAV; ten times that is a week, or two
hours. The files need 1.7 GB of temporary space.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import soundfile

CSV_ROWS, WAV_ROWS = 3_024_000, 14_400_000
BLOCK = 48_000
OLD_ENTRY = "edgeda.toolkit.cli"


def motion(rng):
    """Ten minutes of walking, then six of sitting."""
    walking = np.arange(BLOCK) < 30_000
    swing = 0.4 * np.sin(np.arange(BLOCK) / 4)[:, None] * walking[:, None]
    return (rng.normal(0, 0.03, (BLOCK, 3)) + swing + [0, 0, 1]).round(3), walking


def write_csv(path, rows):
    values, walking = motion(np.random.default_rng(0))
    columns = dict(zip(("acc_x", "acc_y", "acc_z"), values.T.copy(), strict=True))
    columns["label"] = pa.array(np.where(walking, "walk", "sit"))
    with path.open("wb") as file:
        for start in range(0, rows, BLOCK):
            block = pa.table({"time": np.arange(start, start + BLOCK) / 50} | columns)
            style = pyarrow.csv.WriteOptions(include_header=not start, quoting_style="none")
            pyarrow.csv.write_csv(block, file, style)


def write_wav(path, rows, tone=0.0):
    rng = np.random.default_rng(0)
    path.parent.mkdir(parents=True, exist_ok=True)
    with soundfile.SoundFile(path, "w", 20_000, 1, "PCM_16") as file:
        for _ in range(0, rows, BLOCK):
            file.write(rng.normal(0, 0.05, BLOCK) + tone * np.sin(np.arange(BLOCK)))


def measure(command):
    """CPU seconds and peak megabytes."""
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        return "failed | "
    return f"{usage.ru_utime + usage.ru_stime:.1f} | {usage.ru_maxrss / 1024:,.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--before", help="the Python of 0.1.0, to measure beside this version")
    parser.add_argument("--models", type=Path, help="keep the two models in this folder")
    parser.add_argument("--scale", type=int, nargs="*", default=[1, 10])
    arguments = parser.parse_args()
    ours = [sys.executable, "-m", "edgeda.cli"]
    before = [arguments.before, "-m", OLD_ENTRY] if arguments.before else None
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        models = arguments.models or folder
        write_csv(folder / "csv.csv", BLOCK)
        write_wav(folder / "wav" / "normal" / "a.wav", 8 * BLOCK)
        write_wav(folder / "wav" / "fault" / "a.wav", 8 * BLOCK, tone=0.1)
        for form, source in (("csv", "csv.csv"), ("wav", "wav")):
            if not (models / f"{form}-model").exists():  # both versions must be able to load them
                for step in (
                    ["train", folder / source, "--out", folder / f"{form}-run"],
                    ["export", folder / f"{form}-run", "--out", models / f"{form}-model"],
                ):
                    subprocess.run([*(before or ours), *step], check=True, capture_output=True)
        print("| file | command | CPU s | MB | 0.1.0: CPU s | MB |\n|---|---|---|---|---|---|")
        (many := folder / "many").mkdir()
        lines = (folder / "csv.csv").read_text().splitlines(keepends=True)
        for number in range(600):
            (many / f"{number}.csv").write_text(
                "".join([lines[0], *lines[1 + 50 * number :][:500]])
            )
        step = ["predict", models / "csv-model", many]
        old = measure([*before, *step]) if before else " | "
        print(f"| 600 CSVs of 10 s | predict | {measure([*ours, *step])} | {old} |")
        for scale in arguments.scale:
            for form, write, rows in (("csv", write_csv, CSV_ROWS), ("wav", write_wav, WAV_ROWS)):
                write(path := folder / f"normal.{form}", rows * scale)
                model, named = models / f"{form}-model", ["--labels-from", "name"] * (form == "wav")
                steps = [
                    ["inspect", path],
                    ["predict", model, path],
                    ["evaluate", model, path, *named],
                ]
                steps += [["backtest", path, "--healthy-until", "20%"]] * (form == "wav")
                for step in steps:
                    old = measure([*before, *step]) if before and step[0] != "backtest" else " | "
                    size = f"{form.upper()}, {path.stat().st_size / 1e6:,.0f} MB"
                    print(f"| {size} | {step[0]} | {measure([*ours, *step])} | {old} |", flush=True)
                path.unlink()


if __name__ == "__main__":
    main()
