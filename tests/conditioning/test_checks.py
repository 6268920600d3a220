"""Faulty sensors and wrong units are named, and honest changes of domain are not."""

import numpy as np
import pytest

from edgeda.core.errors import DataError
from edgeda.core.signal import Signal
from edgeda.runtime.conditioning import (
    CLIPPED,
    FROZEN,
    check_plausible,
    describe_faults,
    find_mismatch,
    profile_source,
    window_faults,
)
from edgeda.runtime.conditioning.plausibility import infer_units
from edgeda.runtime.data import load_windows
from edgeda.runtime.windows import Windows
from support.signals import labeled_windows

SIX = Signal(("acc_x", "acc_y", "acc_z", "gyro_x", "gyro_y", "gyro_z"), 50.0, 128)
ACC = labeled_windows(10).windows.x
X = np.concatenate([ACC, 3 * (ACC - ACC.mean(axis=2, keepdims=True))], axis=1)


def scaled(acc=1.0, gyro=1.0):
    return X * np.repeat(np.float32([acc, gyro]), 3)[:, None]


def standardised(x):
    return (x - x.mean(axis=(0, 2), keepdims=True)) / x.std(axis=(0, 2), keepdims=True)


@pytest.mark.parametrize(
    ("source", "data", "words"),
    [
        (X, scaled(9.81), "unit is m/s^2, but the model's is g"),
        (X, scaled(9.81)[:1], "unit is m/s^2"),
        (scaled(9.81), X, "unit is g, but the model's is m/s^2"),
        (X, scaled(1000), "unit is mg"),
        (X, scaled(16384), "raw counts"),
        (X, scaled(gyro=57.3), "deg/s where the model knows rad/s"),
        (scaled(gyro=57.3), X, "rad/s where the model knows deg/s"),
        (X, np.roll(X, 3, axis=1), "another order"),
        (X, X - X.mean(axis=2, keepdims=True), "no gravity"),
    ],
)
def test_a_wrong_unit_or_order_is_named(source, data, words):
    assert words in str(find_mismatch(data, SIX, profile_source(source, SIX)))


@pytest.mark.parametrize(
    "data",
    [
        -X,
        X[:, [1, 2, 0, 4, 5, 3]],
        X + 4 * (X - X.mean(axis=2, keepdims=True)),
        X - 0.98 * (X - X.mean(axis=2, keepdims=True)),
        standardised(X),
        X[:0],
    ],
    ids=["mirrored", "remounted", "vigorous", "still", "standardised", "none"],
)
def test_another_domain_is_accepted(data):
    assert find_mismatch(data, SIX, profile_source(X, SIX)) is None


def test_one_recording_among_many_is_checked():
    x = np.concatenate([X] * 9 + [scaled(9.81)])
    windows = Windows(x, SIX, recording=np.repeat(np.arange(10), len(X)))
    with pytest.raises(DataError, match="In recording 10: Gravity shows"):
        check_plausible(windows, profile_source(X, SIX))


def test_a_loud_or_stopped_machine_is_accepted_but_raw_counts_are_not():
    signal = Signal(("vibration",), 12_000.0, 128)
    x = X[:, 3:4]
    profile = profile_source(x, signal)
    assert find_mismatch(x * 50, signal, profile) is find_mismatch(x / 1e3, signal, profile) is None
    assert "raw counts" in str(find_mismatch(x * 16384, signal, profile))


def test_units_are_inferred_only_from_physical_data():
    assert infer_units(scaled(9.81, 57.3), SIX.channels) == ("m/s^2",) * 3 + ("deg/s",) * 3
    assert infer_units(X, SIX.channels) == ("g",) * 3 + ("rad/s",) * 3
    assert infer_units(standardised(X), SIX.channels) == (None,) * 6


def test_no_public_domain_is_refused_and_few_windows_are_called_faulty(shared_data):
    for folder in sorted(path.parent for path in shared_data.glob("*/tasks.json")):
        domains = [load_windows(file) for file in sorted(folder.glob("*/test.npz"))[:10]]
        profile = profile_source(domains[0].x, domains[0].signal)
        for domain in domains:
            for x in (domain.x, domain.x[:8], domain.x[-8:]):
                assert find_mismatch(x, domain.signal, profile) is None, folder
        faults = np.concatenate([window_faults(domain.x, profile) for domain in domains])
        assert np.mean(faults > 0) < 0.01, folder


def test_frozen_and_clipped_windows_are_flagged():
    x = X[np.argsort(-X.std(axis=(1, 2)))[:6]]
    x[1] = x[1, :, :1]
    x[2, :, 60:] = x[2, :, 60:61]
    x[3, 1] = 0
    x[4, 0] = np.minimum(x[4, 0], np.percentile(x[4, 0], 75))
    x[5] = np.clip(x[5] * 100, -2, 2)
    faults = window_faults(x, profile_source(X, SIX))
    assert faults.tolist() == [0, FROZEN, FROZEN, FROZEN, CLIPPED, CLIPPED]
    assert [describe_faults(bits) for bits in faults[3:5]] == ["frozen", "clipped"]


def test_a_still_coarse_sensor_and_a_pure_tone_are_sound():
    still = np.round(np.random.default_rng(0).normal(0.5, 0.005, (20, 6, 128)), 2)
    tone = np.broadcast_to(np.sin(np.arange(128) * np.pi / 4), (1, 6, 128))
    x = np.concatenate([X, still, tone]).astype(np.float32)
    assert not window_faults(x).any() and not window_faults(x, profile_source(X, SIX)).any()


def test_a_channel_that_was_constant_in_the_source_may_be():
    x = X.copy()
    x[:, 5] = 1
    assert window_faults(x).all() and not window_faults(x, profile_source(x, SIX)).any()


def test_an_impact_that_clips_for_a_moment_is_no_fault():
    x = X[:100].copy()
    for window, start in zip(x, range(0, 88, 2), strict=False):
        window[:3, start : start + 40] += 9 * np.sin(np.arange(40) / 3) * np.linspace(1, 0.3, 40)
    assert not window_faults(np.clip(x[:, :3], -2, 2)[x[:, :3].max(axis=(1, 2)) > 5]).any()


def test_a_sensor_at_rest_that_is_nudged_once_is_not_clipped():
    steps = np.random.default_rng(0).choice([0, 1, 2], (50, 3, 64), p=[0.3, 0.4, 0.3])
    steps[:, :, 20:24] += [30, 90, 60, 20]
    assert not window_faults((0.5 + steps / 256).astype(np.float32)).any()


def test_a_roll_at_one_radian_a_second_is_no_change_of_order():
    angle = np.arange(SIX.window) / SIX.rate * 2.2
    acc = np.stack([0 * angle, np.sin(angle), np.cos(angle)])
    gyro = np.stack(
        [1 + 1.5 * np.sin(4 * np.pi * np.arange(SIX.window) / SIX.window), *0 * acc[1:]]
    )
    x = np.concatenate([acc, gyro])[None].astype(np.float32)
    assert find_mismatch(x, SIX, profile_source(X, SIX)) is None
