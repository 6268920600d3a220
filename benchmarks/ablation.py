"""What each part of `auto` is worth: the same pairs with that part taken out.

Usage: python benchmarks/ablation.py FOLDER...
Runs up to three evenly spaced pairs of each folder, with seed 0.
"""

import sys
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

from edgeda.cli.tables import table
from edgeda.toolkit.adaptation import auto, rounds
from edgeda.toolkit.adaptation.teacher import labelling, search
from edgeda.toolkit.bench.trials import plan, run_trial
from edgeda.toolkit.methods import augment

WITHOUT = {
    "nothing": patch.dict({}),
    "the adaptation round": patch.object(auto, "run_round", lambda *_: rounds.RoundResult("")),
    "the physical front ends": patch.dict(auto.FRONTS, motion="standard", vibration="standard"),
    "augmentation": patch.object(augment.Augment, "forward", lambda _, x: x),
    "the mounting search": patch.object(search, "_MOUNTINGS_TRIED", 0),
    "spreading to neighbours": patch.object(labelling, "_SPREADING", 0.0),
    "evening out class shares": patch.object(labelling, "_balanced", lambda it, *_: it.argmax(1)),
    "refitting on the target": patch.object(labelling, "_ROUNDS", 0),
}


def main(folders):
    trials = [plan([folder], ["auto"], seeds=1) for folder in folders]
    trials = [it[1 :: len(it) // 3][:3] for it in trials]
    rows = []
    for name, removal in WITHOUT.items():
        with removal:
            means = [fmean(run_trial(trial).macro_f1 for trial in it) for it in trials]
        rows.append((name, *(f"{it:.3f}" for it in (*means, fmean(means)))))
        print(*rows[-1], file=sys.stderr)
    print(table(("without", *(folder.name for folder in folders), "mean"), rows))


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main([Path(folder) for folder in sys.argv[1:]])
