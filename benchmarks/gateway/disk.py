"""Bytes written to disk in real time: while the buffers fill, and once they are full.

python benchmarks/gateway/disk.py [--devices 200] [--seconds 600]

Each phase should last as long as the gateway takes between checkpoints, so that it includes one.
"""

import argparse

from rig import Load, running

from edgeda.runtime.gateway.status import read_status


def real_time(rig, seconds):
    """Bytes a window, and MB a day."""
    load, written, windows = rig.load, rig.counter("io", "write_bytes"), rig.predicted
    rig.pace(load.devices * load.rate / load.rows, seconds)
    written, windows = rig.counter("io", "write_bytes") - written, rig.predicted - windows
    return f"{written / windows:,.0f} | {written * 86400 / seconds / 1e6:,.0f}"


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--devices", type=int, default=200)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--buffer", default="8MB")
    given = parser.parse_args()
    print("| in real time | bytes a window | MB a day |\n|---|---|---|")
    with running(Load(given.devices), True, "--device-buffer", given.buffer, "--no-adapt") as rig:
        rig.saturate(20 * given.devices)
        print(f"| filling | {real_time(rig, given.seconds)} |", flush=True)
        while not read_status(rig.state).unbuffered.get("redundant"):
            rig.saturate(250 * given.devices)
        rig.saturate(100 * given.devices)
        print(f"| just after they have filled | {real_time(rig, given.seconds)} |", flush=True)


if __name__ == "__main__":
    main()
