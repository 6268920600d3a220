"""How well the windows that the page asks about cover a buffer, on the demo's recordings.

python benchmarks/questions.py
"""

import tempfile
from pathlib import Path

import numpy as np

from edgeda.runtime.data import load_labeled
from edgeda.runtime.gateway.store.reservoir import squared_distances, summarise
from edgeda.runtime.model import Model
from edgeda.runtime.web.questions import QUESTIONS, choose_questions
from edgeda.toolkit.demo.exercises import read_exercises, write_recordings
from edgeda.toolkit.demo.wearable import SOURCE
from edgeda.toolkit.exporting import export_run
from edgeda.toolkit.training import train


def coverage(data, rows):
    """The classes met, and the share of windows whose nearest question has their class."""
    summaries, y = summarise(data.windows.x), data.y
    nearest = squared_distances(summaries, summaries[rows]).argmin(axis=1)
    return len(set(y[rows])), np.mean(y[rows][nearest] == y)


def main():
    with tempfile.TemporaryDirectory() as folder:
        wearers = {
            wearer: load_labeled(write_recordings(Path(folder, str(wearer)), rows, labelled=True))
            for wearer, rows in read_exercises().items()
        }
        export_run(train(wearers.pop(SOURCE)), Path(folder, "model"))
        model = Model.load(Path(folder, "model"))
    rng, scores = np.random.default_rng(0), {"the page's": [], "random": [], "least confident": []}
    for data in wearers.values():
        confidence = model.run(data.windows.x).probabilities.max(axis=1)
        asked = [row for row, _ in choose_questions(data.windows.x, confidence)]
        scores["the page's"].append(coverage(data, asked))
        scores["least confident"].append(coverage(data, confidence.argsort()[:QUESTIONS]))
        for _ in range(20):
            scores["random"].append(coverage(data, rng.choice(len(data.y), QUESTIONS, False)))
    for name, found in scores.items():
        classes, share = np.mean(found, axis=0)
        print(f"| {name} | {classes:.1f} | {share:.0%} |")


if __name__ == "__main__":
    main()
