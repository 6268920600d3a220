"""How close `edgeda history summary` comes to the true minutes of cows that the model never saw.

python benchmarks/summary.py DATA/cow

A model is trained on the pooled cows of `tasks.json`. Each other cow's `train` windows, without
labels, are streamed through a gateway, which runs one round. Its `test` windows are then streamed
as the next day, and that day's summary is compared with their labels, and with the plain count of
that day's predictions.
"""

import csv
import json
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

import edgeda
from edgeda.firmware_bridge.encoders import encode_frame
from edgeda.firmware_bridge.samples import Samples
from edgeda.firmware_bridge.transports.broker import Broker
from edgeda.runtime.gateway.settings import Settings
from edgeda.runtime.gateway.store.exports import export_history
from edgeda.runtime.gateway.store.summary import summarise_history

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.broker import LocalBroker, until

START, DAY = 1_767_225_600.0, 86400
# Seconds put between two recordings, and the share of windows that makes a behaviour common.
PAUSE, COMMON = 4.0, 0.1


def pooled(data, names):
    parts = [edgeda.load_labeled(data / n / f"{s}.npz") for n in names for s in ("train", "test")]
    domains = np.repeat(np.repeat(names, 2), [len(part) for part in parts])
    x, y = np.concatenate([p.windows.x for p in parts]), np.concatenate([p.y for p in parts])
    windows = edgeda.Windows(x, parts[0].windows.signal, domain=domains)
    return edgeda.LabeledWindows(windows, y, parts[0].classes)


def as_recorded(windows):
    """The samples that each window adds and their times, and the seconds that it stands for.

    The stored windows overlap by half, except where a new recording begins.
    """
    rate, half, x = windows.signal.rate, windows.signal.window // 2, windows.x
    begins = np.append(True, (x[1:, :, :half] != x[:-1, :, half:]).any(axis=(1, 2)))
    seconds = np.where(np.roll(begins, -1), 2 * half / rate + PAUSE, half / rate)
    starts = np.cumsum(seconds) - seconds
    parts = [
        (start, window.T) if first else (start + half / rate, window.T[half:])
        for start, window, first in zip(starts.tolist(), x, begins, strict=True)
    ]
    return parts, seconds


def stream(gateway, listener, cow, windows, day):
    parts, _ = as_recorded(windows)
    total = gateway.status().samples.received + sum(len(rows) for _, rows in parts)
    for t, rows in parts:
        samples = Samples(np.ascontiguousarray(rows), START + day * DAY + t, windows.signal.rate)
        sent = listener.client.publish(f"edgeda/{cow}/samples", encode_frame(samples), qos=1)
    sent.wait_for_publish()
    until(lambda: gateway.status().samples.received == total)


def minutes(state, cow, seconds):
    """On the second day: the summary, and the minutes by each window's own prediction."""
    period = {"device": cow, "start": START + DAY, "stop": START + 2 * DAY}
    export_history(state, out := state.parent / "day.csv", overwrite=True, **period)
    counted = Counter()
    for row, length in zip(csv.DictReader(out.read_text().splitlines()), seconds, strict=True):
        counted[row["label"]] += length / 60
    (row,) = summarise_history(state, zone="UTC", **period).rows
    return row, counted


def main(data, folder):
    tasks = json.loads((data / "tasks.json").read_text())["pooled"]
    edgeda.export_run(edgeda.train(pooled(data, tasks[0][0])), folder / "model")
    print("| cow | behaviour | true minutes | unadapted | after its round | unsmoothed | bouts |")
    print("|---|---|---|---|---|---|---|")
    with LocalBroker(folder, embedded=False) as broker:
        state, listener = folder / "state", broker.listen()
        gateway = edgeda.Gateway(
            folder / "model", Settings(state=state), broker=Broker.from_url(broker.url)
        )
        with gateway.in_background():
            until(lambda: all(gateway.status().transports.values()))
            for _, cow in tasks:
                test = edgeda.load_labeled(data / cow / "test.npz")
                _, seconds = as_recorded(test.windows)
                stream(gateway, listener, f"{cow}-before", test.windows, 1)
                stream(gateway, listener, cow, edgeda.load_windows(data / cow / "train.npz"), 0)
                gateway.control.adapt_now(cow)
                until(lambda cow=cow: cow in [r.domain for r in gateway.status().rounds], 1800)
                stream(gateway, listener, cow, test.windows, 1)
                before, _ = minutes(state, f"{cow}-before", seconds)
                after, counted = minutes(state, cow, seconds)
                for index, name in enumerate(test.classes):
                    true = test.y == index
                    if true.mean() >= COMMON:
                        length = seconds[true].sum() / 60
                        found = (before.minutes, after.minutes, counted)
                        errors = " | ".join(f"{it.get(name, 0) / length - 1:+.0%}" for it in found)
                        starts = np.diff(true, prepend=False) & true
                        bouts = f"{after.bouts.get(name, 0)} for {starts.sum()}"
                        print(f"| {cow} | {name} | {length:.1f} | {errors} | {bouts} |", flush=True)
            print(*((r.domain, r.outcome) for r in gateway.status().rounds))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(sys.argv[1]), Path(name))
