"""What the Windower costs for each message, window and device.

python benchmarks/conditioning.py
"""

import time
import tracemalloc

import numpy as np
import soxr

from edgeda.core.signal import Signal
from edgeda.firmware_bridge.samples import Samples
from edgeda.runtime.conditioning import Windower, find_mismatch, profile_source, window_faults
from edgeda.runtime.conditioning.resample import Resampler

MOTION = Signal(("acc_x", "acc_y", "acc_z"), 50.0, 128, ("g",) * 3)
VIBRATION = Signal(("vibration",), 20_000.0, 2048)
RNG = np.random.default_rng(0)


def stream(signal, rows, rate, clock="t", jitter=0.0, lost=0.0, **fields):
    messages = []
    for seq in range(max(1000, 8000 // rows)):
        values = RNG.normal(size=(rows, len(signal.channels))).astype(np.float32)
        t = 1.7e9 + seq * rows / rate + RNG.uniform(0, jitter)
        if clock == "times":
            messages.append(Samples(values, t, times=t + np.arange(rows) / rate, **fields))
        else:
            messages.append(
                Samples(values, t, rate, seq=seq, **fields) if clock else Samples(values)
            )
    return signal, [message for message in messages if RNG.random() >= lost]


CASES = {
    "64 rows": stream(MOTION, 64, 50.0),
    "64 rows, `t` jitters": stream(MOTION, 64, 50.0, jitter=0.1),
    "64 rows, z, y, x in m/s²": stream(MOTION, 64, 50.0, channels=tuple("zyx"), units=("m/s2",)),
    "64 rows at 100 Hz": stream(MOTION, 64, 100.0),
    "50 rows, each with a time": stream(MOTION, 50, 53.0, "times"),
    "1 row, no clock": stream(MOTION, 1, 50.0, None),
    "1 row with `t` and `seq`": stream(MOTION, 1, 50.0),
    "1 row, `t` jitters": stream(MOTION, 1, 50.0, jitter=0.01),
    "1 row, a tenth lost": stream(MOTION, 1, 50.0, lost=0.1),
    "1 row with a time": stream(MOTION, 1, 53.0, "times", 0.01),
    "1,024 rows at 20 kHz": stream(VIBRATION, 1024, 20_000.0),
    "1,024 rows at 25.6 kHz": stream(VIBRATION, 1024, 25_600.0),
}


def feed(signal, messages):
    windower, windows = Windower(signal), 0
    for message in messages:
        if cut := windower.push(message, 0.0):
            windows += len(cut.t)
    return windower, windows


def microseconds(job, *arguments):
    spent = []
    for _ in range(5):
        start = time.process_time()
        job(*arguments)
        spent.append(time.process_time() - start)
    return min(spent) * 1e6


def lag(make):
    """The most seconds by which a resampler's output trails its 100 Hz input."""
    rows, made, worst = np.zeros((2, 3), np.float32), 0, 0
    for due in range(1, 5000):
        made += make(rows)
        worst = max(worst, due - made)
    return worst / 50


def compare_lags():
    def ours(rows):
        resampler.add(rows.tobytes(), len(rows))
        stop = resampler.ready(ending=False)
        return len(resampler.make(stop)) // rows[0].nbytes if stop > resampler.made else 0

    resampler = Resampler(3, 2.0)
    print(f"\nlag from 100 to 50 Hz: edgeda {lag(ours):.2f} s")
    for quality in ("LQ", "HQ"):
        make = soxr.ResampleStream(100, 50, 3, quality=quality).resample_chunk
        print(f"soxr {quality} {lag(lambda rows, make=make: len(make(rows))):.2f} s")


def main():
    print("| messages | µs a message | µs a window | kB a device |\n|---|---|---|---|")
    for name, (signal, messages) in CASES.items():
        spent, windows = microseconds(feed, signal, messages), feed(signal, messages)[1]
        tracemalloc.start()
        devices = [feed(signal, messages[: 20 + 300 // len(messages[0].values)]) for _ in range(20)]
        memory = tracemalloc.get_traced_memory()[0] / len(devices) / 1e3
        tracemalloc.stop()
        print(f"| {name} | {spent / len(messages):.1f} | {spent / windows:.0f} | {memory:.0f} |")
    x = RNG.normal(0.58, 0.2, (32, 3, 128)).astype(np.float32).round(3)
    profile = profile_source(x, MOTION)
    print(f"\nwindow_faults: {microseconds(window_faults, x, profile) / 32:.1f} µs a window of 32")
    print(f"find_mismatch: {microseconds(find_mismatch, x[:8], MOTION, profile):.0f} µs for 8")
    compare_lags()


if __name__ == "__main__":
    main()
