"""Does a round invent a class, such as falls, for a wearer whose buffer has none of it?

Usage: python benchmarks/missing_class.py MODEL FOLDER CLASS WEARER...
Adapts MODEL on each wearer's train split without that class, and counts the false calls of it on
the test split.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from edgeda import Model, adapt
from edgeda.cli.tables import table
from edgeda.toolkit.bench.suites import SPLITS, load_domain


def main(model: str, folder: str, name: str, *wearers: str) -> None:
    rows = []
    for wearer in wearers:
        parts = (load_domain(Path(folder), wearer, split) for split in SPLITS)
        buffer, test = (it.take(np.flatnonzero(it.y != it.classes.index(name))) for it in parts)
        with tempfile.TemporaryDirectory() as scratch:
            new = Path(scratch, "new")
            promoted = adapt(model, buffer.windows, new).promoted
            found = (Model.load(it, "int8").run(test.windows.x) for it in (model, new))
            labels = (it.probabilities.argmax(axis=1) for it in found)
            calls = [int(np.count_nonzero(it == test.classes.index(name))) for it in labels]
        rows.append((wearer, "yes" if promoted else "no", len(test), *calls))
    print(table(("wearer", "promoted", "windows", "false before", "false after"), rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
