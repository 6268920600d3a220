"""The tiny encoder beside the default, its C on a Cortex-M4, and rounds on what a sensor sends.

python benchmarks/on_sensor.py DATA CACHE [accuracy] [cortex] [rounds] [--seed N] [--targets N]
"""

import argparse
import json
import logging
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import edgeda
from edgeda.cli.tables import table
from edgeda.export.c import export_c
from edgeda.firmware_bridge.decoders.reports import REPORT, decode_report
from edgeda.firmware_bridge.transports.broker import Broker
from edgeda.firmware_bridge.updates import UpdateKey
from edgeda.runtime.gateway.rounds.runner import Decision
from edgeda.runtime.gateway.settings import Settings
from edgeda.runtime.scoring import macro_f1
from edgeda.toolkit.adaptation.field import MOST_WINDOWS

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support.broker import LocalBroker, until
from support.firmware import build_sensor, frames_of, mqtt_board, on_cortex_m4

SETS = ("wedafall", "cow", "daphnet", "swim", "motionsense", "seals")
SOURCES = ("pairs", "pooled")
# A gateway's usual time between rounds.
HOURS = 6
# MQTT's header and topic, as the firmware counts them.
MESSAGE_BYTES = 40


class Task:
    """One set's source, of one wearer or of several, and its targets."""

    def __init__(self, name, kind, options):
        self.name, self.kind, self.options = name, kind, options
        self.folder = options.data / name
        pairs = json.loads((self.folder / "tasks.json").read_text())[kind]
        self.source, self.targets = pairs[0][0], [target for _, target in pairs]

    def load(self, wearer, part):
        return edgeda.load_labeled(self.folder / wearer / f"{part}.npz")

    def model(self, encoder):
        folder = self.options.cache / f"{self.name}-{self.kind}-{encoder}-{self.options.seed}"
        if not folder.exists():
            run = edgeda.train(
                self._source(), method=f"auto:encoder={encoder}", seed=self.options.seed
            )
            edgeda.export_run(run, folder)
        return folder

    def _source(self):
        if self.kind == "pairs":
            return self.load(self.source, "train")
        names = [name for name in self.source for _ in range(2)]
        parts = [self.load(name, part) for name in self.source for part in ("train", "test")]
        x, y = (
            np.concatenate([it.windows.x for it in parts]),
            np.concatenate([it.y for it in parts]),
        )
        domain = np.repeat(names, [len(part) for part in parts])
        windows = edgeda.Windows(x, parts[0].windows.signal, domain=domain)
        return edgeda.LabeledWindows(windows, y, parts[0].classes)

    def score(self, model, target):
        test, model = self.load(target, "test"), edgeda.Model.load(model, "int8")
        names = np.array(model.manifest.classes)[model.run(test.windows.x).probabilities.argmax(1)]
        return macro_f1(test.y, np.array([test.classes.index(name) for name in names]))


def accuracy(tasks):
    rows = []
    for task in tasks:
        models = [task.model(encoder) for encoder in ("compact", "tiny")]
        scores = [np.mean([task.score(model, it) for it in task.targets]) for model in models]
        rows.append((task.name, task.kind, *scores))
    rows.append(("mean", "", *np.mean([row[2:] for row in rows], axis=0)))
    cells = [(*row[:2], *(f"{score:.3f}" for score in row[2:])) for row in rows]
    print(table(("set", "source", "compact", "tiny"), cells))


def cortex(tasks):
    rows = []
    for task in (task for task in tasks if task.kind == "pooled"):
        x = np.concatenate([task.load(target, "test").windows.x for target in task.targets])
        x = x[:: -(-len(x) // 1000)]
        for encoder in ("tiny", "compact") if task.name == SETS[0] else ("tiny",):
            with tempfile.TemporaryDirectory() as scratch:
                code = export_c(task.model(encoder), scratch)
                labels, instructions, _ = on_cortex_m4(Path(scratch), x)
            expected = edgeda.Model.load(task.model(encoder), "int8").run(x).probabilities
            same = f"{np.sum(labels == expected.argmax(axis=1))} of {len(x)}"
            shape = " × ".join(map(str, x.shape[1:]))
            rows.append((task.name, encoder, shape, code.flash, code.ram, instructions.max(), same))
    print(table(("set", "encoder", "window", "flash", "RAM", "instructions", "same label"), rows))


class InProcess:
    """Runs a gateway's rounds without the cost of starting torch each time."""

    slots, windows = 1, 0

    def __init__(self, keep):
        self._keep = keep

    def unavailable(self):
        return None

    def run(self, job, cancelled):
        self.windows = len(np.load(job.data["target"])["x"])
        verdict = edgeda.adapt(job.model, job.data["target"], job.out)
        shutil.copytree(job.out, self._keep)
        return Decision(verdict.promoted, verdict.reason)


def as_rows(x):
    """The recordings that half-overlapping windows were cut from, joined end to end."""
    hop = x.shape[2] // 2
    follows = [False, *(x[1:, :, :hop] == x[:-1, :, hop:]).all(axis=(1, 2))]
    return np.concatenate([it.T[hop * new :] for it, new in zip(x, follows, strict=True)])


def long_stream(windows):
    """The wearer's rows over and over, less a few, so that each repeat is cut differently."""
    rows = as_rows(windows.x)[:-7]
    return np.resize(rows, (round(HOURS * 3600 * windows.signal.rate), rows.shape[1]))


def all_windows(rows, signal):
    """The stream's first windows with none left out, as many as a round uses."""
    starts = np.arange(MOST_WINDOWS) * (signal.window // 2)
    x = np.stack([rows[at : at + signal.window].T for at in starts])
    return edgeda.Windows(x, signal, starts / signal.rate)


def through_a_gateway(model, program, rows, folder):
    """Stream, run a round, and fetch its weights. Gives the bytes sent and the windows used."""
    signal, count = edgeda.Model.load(model).manifest.signal, len(rows)
    (folder / "key").write_bytes(UpdateKey.create(folder / "secret").for_device("collar"))
    settings = Settings(state=folder / "state", update_key=folder / "secret", min_windows=10**6)
    runner = InProcess(folder / "sensor")
    with LocalBroker(folder) as broker:
        link = broker.listen("edgeda/collar/weights")
        gateway = edgeda.Gateway(model, settings, broker=Broker.from_url(broker.url), runner=runner)
        with gateway.in_background(), mqtt_board(program, link, key_file=folder / "key") as board:
            until(lambda: all(gateway.status().transports.values()))
            board.give(frames_of(rows, signal, size=1024))
            board.give(frames_of(rows[:1], signal, t=10 + HOURS * 3600))
            windows = (count - signal.window) // (signal.window // 2) + 1
            until(lambda: time.sleep(0.5) or gateway.status().windows == windows, 300)
            raw = sum(bool(decode_report(it).window) for it in board.sent if it.startswith(REPORT))
            gateway.control.adapt_now("collar")
            if (
                until(lambda: time.sleep(0.5) or gateway.status().rounds, 600)[0].outcome
                == "promoted"
            ):
                until(lambda: gateway.status().devices[0].model != "v1")
                board.give(frames_of(rows[:1], signal, t=400 + HOURS * 3600))
                until(lambda: board.outcomes == [1], 600)
    sent = sum(len(frame) + MESSAGE_BYTES for frame in board.sent)
    return sent / (2 * rows.size), raw, runner.windows


def rounds(tasks):
    found = []
    for task in tasks:
        with tempfile.TemporaryDirectory() as code:
            model = task.model("tiny")
            export_c(model, code)
            program = build_sensor(Path(code), "-O3")
            for target in task.targets[: task.options.targets]:
                with tempfile.TemporaryDirectory() as scratch:
                    folder, windows = Path(scratch), task.load(target, "train").windows
                    rows = long_stream(windows)
                    sent = through_a_gateway(model, program, rows, folder)
                    edgeda.adapt(model, all_windows(rows, windows.signal), folder / "full")
                    models = (model, folder / "full", folder / "sensor")
                    found.append([*(task.score(it, target) for it in models), *sent])
                print(task.name, task.kind, target, np.round(found[-1], 3).tolist(), flush=True)
    before, full, sensor, share, raw, used = np.mean(found, axis=0)
    print(f"{len(found)} wearers: {before:.3f} before, {full:.3f} full stream, {sensor:.3f} sensor")
    print(f"gain kept {(sensor - before) / (full - before):.0%}; bytes {share:.1%} of the samples'")
    print(f"{raw:.0f} raw windows sent, {used:.0f} in the round")


def main():
    parts = {part.__name__: part for part in (accuracy, cortex, rounds)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("cache", type=Path, help="a folder that keeps the trained models")
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--sets", nargs="+", default=SETS)
    parser.add_argument("--sources", nargs="+", default=SOURCES)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--targets", type=int, default=2, help="wearers of each set, for rounds")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    tasks = [Task(name, kind, options) for name in options.sets for kind in options.sources]
    for part in options.parts:
        parts[part](tasks)


if __name__ == "__main__":
    main()
