"""The demo's simulated pump, burst by burst, and a slow fan whose imbalance makes it quieter."""

import numpy as np

from edgeda.core.signal import Signal
from edgeda.runtime.windows import LabeledWindows, Windows
from edgeda.toolkit.demo import pump

PUMP = Signal(("vibration",), pump.RATE, 2048, ("g",))
FAN = Signal(("acc_x", "acc_y", "acc_z"), 200.0, 200, ("g",) * 3)
FAST, SLOW = pump.SPEEDS
HOUR = 3600.0


def bursts(wear, rpm=FAST, seed=0, gain=1.0):
    """A burst (1, 4096) for each entry of `wear`."""
    rng = np.random.default_rng(seed)
    return gain * np.array([pump.burst(rng, rpm, it) for it in wear])[:, None]


def life(healthy=60, failing=40, seed=0):
    return bursts(np.r_[np.zeros(healthy), np.geomspace(0.04, 2, failing)], seed=seed)


def save_bursts(path, x, start=0.0, **more):
    t = start + HOUR * np.arange(len(x))
    np.savez(path, **{"x": x, "t": t, "rate": pump.RATE, "channels": ["vibration"], **more})
    return path


def play(health, x, rpm=None):
    """Push each burst an hour after the last, and return their readings."""
    readings = []
    for burst in x:
        t = 0.0 if health.latest is None else health.latest.t + HOUR
        health.push(burst.reshape(2, 1, -1), [t, t + PUMP.window / PUMP.rate], rpm)
        readings.append(health.end())
    return readings


def fan(count, speed=1.0, imbalanced=False, seed=0):
    """The weight slows the fan by 2%, and damps its loudest line."""
    rng = np.random.default_rng(seed)
    t = np.arange(FAN.window) / FAN.rate
    lines = {26.0: 0.004, 52.0: 0.006, 80.0: 0.008 if imbalanced else 0.012}
    x = rng.normal(0, 0.002, (count, 3, FAN.window))
    for hz, size in lines.items():
        turns = hz * speed * (0.98 if imbalanced else 1) * t + rng.random((count, 3, 1))
        x += speed**8 * size * np.sin(2 * np.pi * turns)
    return (x + np.array([0, 0.2, 0.98])[:, None]).astype(np.float32)


def labelled(signal, **classes):
    y = np.repeat(np.arange(len(classes)), [len(x) for x in classes.values()])
    x = np.concatenate(list(classes.values()))[:, :, : signal.window]
    return LabeledWindows(Windows(np.ascontiguousarray(x), signal), y, tuple(classes))
