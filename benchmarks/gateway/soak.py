"""Memory and disk over five million windows from 200 devices: nine hours of theirs, played fast.

python benchmarks/gateway/soak.py [--windows 5000000]

The history is capped at 20 MB, as the default cap would take weeks to reach. In each tenth
of the run, one device has a real round of adaptation and another gets ten new versions.
"""

import argparse
import subprocess

from disk import HEADING, real_time
from rig import Load, prepared, running

from edgeda.runtime.gateway.control import Control
from edgeda.runtime.gateway.status import read_status

STEPS = 10


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--windows", type=int, default=5_000_000)
    step = parser.parse_args().windows // STEPS
    with running(Load(), True, "--history", "20MB") as rig:
        control = Control(rig.state)
        rig.saturate(4000)
        print(HEADING)
        real_time(rig, "filling", 240)
        print(f"\nSo far it has needed {rig.megabytes():.0f} MB.\n")
        print("| windows | MB of memory | MB on disk | µs a window | bytes written a window |")
        print("|---|---|---|---|---|")
        for _ in range(STEPS):
            cpu, written = rig.cpu(), rig.counter("io", "write_bytes")
            rig.saturate(step // 2)
            control.adapt_now("d0")
            for _ in range(10):
                control.install(prepared("motion") / "model", "d1")
            rig.saturate(step // 2)
            disk = int(subprocess.check_output(["du", "-sb", rig.state]).split()[0]) / 1e6
            cpu, written = rig.cpu() - cpu, rig.counter("io", "write_bytes") - written
            row = f"| {rig.predicted:,} | {rig.megabytes('VmRSS'):.0f} | {disk:,.0f} |"
            print(row, f"{cpu / step * 1e6:.0f} | {written // step:,} |", flush=True)
        print(HEADING)
        real_time(rig, "afterwards", 600)
        status = read_status(rig.state)
        print(f"The peak was {rig.megabytes():.0f} MB. {status.samples} {status.outcomes}")
        print(status.unbuffered, *(each.reason for each in status.rounds), sep="\n")


if __name__ == "__main__":
    main()
