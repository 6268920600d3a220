"""Falls found and false alarms, through Mosquitto and `edgeda serve`.

python benchmarks/gateway/falls.py DATA [--choose] [--thresholds 0.5 0.9]

DATA holds `wedafall` and `recordings/falls`. Both models learn from wearers 1 to 8: one knows the
five activities, and one only normal and fall. --choose scores thresholds on the stored windows of
the wearers who are in neither the training data nor the recordings.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from models import CACHE, ROOT
from rig import EDGEDA, START

import edgeda
from edgeda.firmware_bridge.encoders import encode_frame
from edgeda.firmware_bridge.samples import Samples
from edgeda.runtime.alarms.rules import SURE
from edgeda.runtime.gateway.status import read_status

sys.path.insert(0, str(ROOT / "tests"))
from support.broker import LocalBroker, until

SIGNAL = edgeda.Signal(("acc_x", "acc_y", "acc_z"), 50.0, 128, ("g", "g", "g"))
TRAINED, RECORDED = range(1, 9), (9, 10)
GRAVITY, ROWS, WITHIN = 9.80665, 50, 3.0
# The rule that a user would try first: a peak over this many g, at most once in five seconds.
PEAK = 3.0


def stored(data, wearers):
    paths = [path for n in wearers for path in sorted(data.glob(f"wedafall/u{n:02}/*.npz"))]
    parts = [np.load(path) for path in paths]
    names = np.concatenate([part["classes"][part["y"]] for part in parts])
    return np.concatenate([part["x"] for part in parts]), names


def trained(data, two_classes):
    folder = CACHE / ("falls-2" if two_classes else "falls-5")
    if not folder.exists():
        x, names = stored(data, TRAINED)
        names = np.where(names == "fall", "fall", "normal") if two_classes else names
        classes, y = np.unique(names, return_inverse=True)
        source = edgeda.LabeledWindows(edgeda.Windows(x, SIGNAL), y, tuple(classes.tolist()))
        edgeda.export_run(edgeda.train(source), folder)
    return folder


def choose(data, folder):
    x, names = stored(data, [n for n in range(1, 32) if n not in (*TRAINED, *RECORDED)])
    model, fall = edgeda.Model.load(folder), names == "fall"
    odds = model.run(x).probabilities
    column = model.manifest.classes.index("fall")
    sure = np.where(odds.argmax(axis=1) == column, odds[:, column], 0)
    for threshold in (0.5, 0.6, 0.7, 0.8, 0.9):
        found, false = (sure[fall] >= threshold).mean(), (sure[~fall] >= threshold).mean()
        print(f"| {folder.name} | {threshold} | {found:.1%} of {fall.sum()} | {false:.2%} |")


def served(model, recordings, flags):
    """For each recording: the times of its alarms, and the middles of windows called a fall."""
    with tempfile.TemporaryDirectory() as name, LocalBroker(Path(name)) as broker:
        listener, state = broker.listen("edgeda/#"), Path(name) / "state"
        command = [*EDGEDA, "serve", model, "--mqtt", "--broker", broker.url, "--state", state]
        with subprocess.Popen([*command, *flags], stderr=subprocess.DEVNULL) as gateway:
            try:
                listener.wait_for("edgeda/gateway/+/status")
                for device, rows in recordings.items():
                    for seq, at in enumerate(range(0, len(rows), ROWS)):
                        samples = Samples(rows[at : at + ROWS], START + at / 50, 50.0, seq=seq)
                        listener.client.publish(
                            f"edgeda/{device}/samples", encode_frame(samples), 1
                        )
                    listener.wait_for(f"edgeda/{device}/prediction", len(rows) // 64 - 1)
                until(lambda: not read_status(state).unsent)
            finally:
                gateway.terminate()

        def heard(device, topic):
            return map(json.loads, listener.payloads(f"edgeda/{device}/{topic}"))

        kinds = [event["kind"] for device in recordings for event in heard(device, "event")]
        return kinds.count("sensor_fault"), {
            device: (
                [e["t"] - START for e in heard(device, "event") if e["kind"] == "alarm"],
                [
                    p["t"] - START + 1.28
                    for p in heard(device, "prediction")
                    if p["label"] == "fall"
                ],
            )
            for device in recordings
        }


def by_peak(rows):
    times = []
    for t in np.flatnonzero(np.linalg.norm(rows, axis=1) > PEAK) / 50:
        if not times or t > times[-1] + 5:
            times.append(t)
    return times, times


def row(title, results, recordings, impacts):
    falls = seen = once = strays = false = 0
    for device, (alarms, windows) in results.items():
        if device not in impacts:
            false += len(alarms)
            continue
        near = np.abs(np.subtract.outer(impacts[device], alarms)) <= WITHIN
        saw = (np.abs(np.subtract.outer(impacts[device], windows)) <= WITHIN).any(axis=1)
        falls, seen, once = falls + len(saw), seen + saw.sum(), once + (near.sum(axis=1) == 1).sum()
        strays += (~near.any(axis=0)).sum()
    hours = sum(len(rows) for name, rows in recordings.items() if name not in impacts) / 50 / 3600
    return f"| {title} | {seen} of {falls} | {once} | {strays} | {false} ({false / hours:.0f}/h) |"


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path)
    parser.add_argument("--choose", action="store_true")
    parser.add_argument("--thresholds", nargs="*", type=float, default=[])
    arguments = parser.parse_args()
    models = [trained(arguments.data, two_classes) for two_classes in (True, False)]
    if arguments.choose:
        print("| model | threshold | fall windows that fire | other windows that fire |")
        for model in models:
            choose(arguments.data, model)
        return
    folder = arguments.data / "recordings" / "falls"
    recordings = {
        path.stem: (np.loadtxt(path, delimiter=",", skiprows=1)[:, 1:] / GRAVITY).astype("f4")
        for path in sorted(folder.glob("*.csv"))
    }
    listed = json.loads((folder / "impacts.json").read_text())
    impacts = {Path(name).stem: times for name, times in listed.items()}
    print("| | falls seen | with exactly one alarm | other alarms between | on daily takes |")
    peaks = {device: by_peak(rows) for device, rows in recordings.items()}
    print(row(f"a peak over {PEAK:g} g", peaks, recordings, impacts))
    for model in models:
        for threshold in (None, *arguments.thresholds):
            flags = ["--alarm", f"fall={threshold}"] if threshold else []
            faults, results = served(model, recordings, flags)
            title = f"{model.name}, {threshold or f'{SURE} (default)'}"
            print(row(title, results, recordings, impacts), f"{faults} sensor faults", flush=True)


if __name__ == "__main__":
    main()
