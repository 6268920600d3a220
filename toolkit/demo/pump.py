"""A simulated pump, whose bearing develops an outer race fault that grows until it fails."""

from pathlib import Path

import numpy as np

from edgeda.core.signal import Floats

RATE, BURST, INTERVAL = 12_000.0, 4096, 3600.0
# It runs at two speeds, six hours each. The orders are those of a 6205 bearing.
SPEEDS, SHIFT = (1480.0, 1180.0), 6
ORDERS = {"bpfo": 3.58, "bpfi": 5.42}
# In hours: the healthy recording, the later one, and when in that the fault begins.
HEALTHY, LATER, ONSET = 96, 144, 48


def burst(rng: np.random.Generator, rpm: float, wear: float = 0.0) -> Floats:
    """Acceleration in g: shaft and vane lines, flow noise, and with `wear` impacts that ring."""
    t = np.arange(BURST) / RATE
    shaft, load = rpm / 60, (rpm / SPEEDS[0]) ** 2
    lines = sum(
        size * np.sin(2 * np.pi * (order * shaft * t + rng.random()))
        for order, size in ((1, 0.03), (2, 0.015), (7, 0.06))
    )
    impacts = np.diff(np.floor(ORDERS["bpfo"] * shaft * t + rng.random()), prepend=0)
    ring = np.exp(-t[:120] * 900) * np.sin(2 * np.pi * 3100 * t[:120])
    fault = wear * np.convolve(impacts * rng.uniform(0.7, 1.3, BURST), ring)[:BURST]
    healthy = (lines + rng.normal(0, 0.04, BURST)) * rng.normal(1, 0.03)
    return np.asarray(load * (healthy + fault), np.float32)


def write_pump(folder: Path, seed: int = 0) -> tuple[Path, Path]:
    """Write `healthy.npz`, and `later.npz`, in which the fault grows. Each has a burst an hour."""
    rng = np.random.default_rng(seed)
    hours = np.arange(HEALTHY + LATER)
    rpm = np.array(SPEEDS)[hours // SHIFT % len(SPEEDS)]
    age = (hours - HEALTHY - ONSET) / (LATER - ONSET)
    wear = np.where(age >= 0, 0.04 * 50**age, 0)
    x = np.array([burst(rng, *state) for state in zip(rpm, wear, strict=True)])[:, None]
    folder.mkdir(parents=True, exist_ok=True)
    paths = folder / "healthy.npz", folder / "later.npz"
    for path, rows in zip(paths, np.split(hours, [HEALTHY]), strict=True):
        t = INTERVAL * (rows - rows[0])
        np.savez(
            path, x=x[rows], t=t, rpm=rpm[rows], rate=RATE, channels=["vibration"], units=["g"]
        )
    return paths
