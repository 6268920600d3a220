"""Milliseconds from publishing a window's last sample to hearing its prediction.

python benchmarks/gateway/latency.py [--seconds 15]

200 devices send at random moments: in real time, and at half the rate that the plain gateway can
keep up.
"""

import argparse

import numpy as np
from rig import Load, running
from speed import microseconds

from edgeda.runtime.gateway.status import read_status

LOAD = Load()


def milliseconds(per_second, seconds, ours, *flags, load=LOAD):
    adapting = ours and flags
    with running(load, ours, *flags) as rig:
        # A round then has enough to learn from, so that it does all its work.
        rig.saturate(LOAD.devices * (250 if adapting else 12))
        before = len(read_status(rig.state).rounds) if adapting else 0
        sent = rig.pace(per_second, seconds)
        if adapting:
            played = read_status(rig.state).rounds[before:]
            print("rounds that ended meanwhile:", ", ".join(each.outcome for each in played))
        delays = [np.subtract(rig.arrivals[topic], times) for topic, times in sent.items()]
    return np.percentile(np.concatenate(delays), [50, 99, 100]) * 1000


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--seconds", type=float, default=15)
    seconds = parser.parse_args().seconds
    per_second = 1e6 / microseconds(LOAD, 8000, ours=False) / 2
    live = LOAD.devices * LOAD.rate / LOAD.rows
    rows = {
        "real time, plain": milliseconds(live, seconds, False),
        "real time, edgeda": milliseconds(live, seconds, True),
        "real time, edgeda with a model each": milliseconds(
            live, seconds, True, load=Load(own_models=True)
        ),
        "plain": milliseconds(per_second, seconds, False),
        "plain, with TCP_NODELAY": milliseconds(per_second, seconds, False, "--no-delay"),
        "edgeda": milliseconds(per_second, seconds, True),
        "edgeda, adapting without pause": milliseconds(
            per_second, 2 * seconds, True, "--adapt-every", "0s"
        ),
    }
    print(
        f"| ms; else {per_second:,.0f} windows a second | median | p99 | worst |\n|---|---|---|---|"
    )
    for name, (median, p99, worst) in rows.items():
        print(f"| {name} | {median:.1f} | {p99:.1f} | {worst:.0f} |")


if __name__ == "__main__":
    main()
