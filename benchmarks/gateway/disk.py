"""Bytes written to disk in real time: while the buffers fill, and once they are full.

python benchmarks/gateway/disk.py [--devices 200] [--seconds 600]

Each phase should last as long as the gateway takes between checkpoints, so that it includes one.
"""

import argparse

import numpy as np
from rig import Load, running

from edgeda.runtime.gateway.status import read_status

HEADING = """
| in real time | bytes a window | MB a day | MB a day passed to `write` |
|---|---|---|---|"""


def real_time(rig, title, seconds):
    """`write_bytes` counts a page each time that it is dirtied after a flush, whoever flushed."""

    def counts():
        return np.array([rig.predicted, *(rig.counter("io", n) for n in ("write_bytes", "wchar"))])

    load, before = rig.load, counts()
    rig.pace(load.devices * load.rate / load.rows, seconds)
    windows, written, passed = counts() - before
    daily = " | ".join(f"{each * 86400 / seconds / 1e6:,.0f}" for each in (written, passed))
    print(f"| {title} | {written / windows:,.0f} | {daily} |", flush=True)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--devices", type=int, default=200)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--buffer", default="8MB")
    given = parser.parse_args()
    print(HEADING)
    with running(Load(given.devices), True, "--device-buffer", given.buffer, "--no-adapt") as rig:
        rig.saturate(20 * given.devices)
        real_time(rig, "filling", given.seconds)
        while not read_status(rig.state).unbuffered.get("redundant"):
            rig.saturate(250 * given.devices)
        rig.saturate(100 * given.devices)
        real_time(rig, "just after they have filled", given.seconds)


if __name__ == "__main__":
    main()
