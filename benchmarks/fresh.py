"""`auto` on pairs that played no part in its design. They were drawn at random, within a limb.

Usage: python benchmarks/fresh.py DATA     (the folder that holds the sets)
"""

import json
import sys
from pathlib import Path

from edgeda.cli.benching import results_table
from edgeda.toolkit.bench.summary import summarise
from edgeda.toolkit.bench.trials import plan, run_trial

if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    sets = json.loads(Path(__file__).with_name("fresh_pairs.json").read_text())
    trials = [
        trial
        for name, pairs in sets.items()
        for trial in plan([Path(sys.argv[1], name)], ["auto"], seeds=1, tasks=pairs)
    ]
    print(results_table(summarise(trials, [run_trial(it) for it in trials], by_task=False)))
