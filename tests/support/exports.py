"""The recording that look-alikes of vendors' files hold, and the check that it was read."""

import numpy as np

from edgeda.runtime.data import load_windows
from edgeda.runtime.data.summary import inspect_data
from support.signals import SIGNAL, samples

ACC = samples("wobble", 300).astype(float).round(4)


def each(pattern):
    return [pattern.format(axis) for axis in "XYZ"]


def check(path, sensors="acc", atol=1e-5):
    summary = inspect_data(path)[0]
    assert (summary.rate, summary.samples, summary.gaps) == (50, 300, 0)
    assert summary.channels == [f"{sensor}_{axis}" for sensor in sensors.split() for axis in "xyz"]
    expected = [ACC[start : start + 128].T for start in (0, 64, 128)]
    np.testing.assert_allclose(load_windows(path, SIGNAL).x, expected, atol=atol)
