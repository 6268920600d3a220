from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgeda.core.signal import Signal
from edgeda.runtime.windows import LabeledWindows, Windows
from edgeda.toolkit.methods.holdout import sample, split

WINDOW = 64


def cut(labels, count, hop, clocked):
    """A recording for each label. Every sample's value is unique, so sharing shows."""
    starts = np.tile(np.arange(count) * hop, len(labels))
    recording = np.repeat(np.arange(len(labels)), count)
    x = (100_000 * recording + starts)[:, None, None] + np.arange(WINDOW)
    clock = (starts / 50, recording) if clocked else ()
    windows = Windows(x.astype(np.float32), Signal(("ch1",), 50.0, WINDOW), *clock)
    return LabeledWindows(windows, np.repeat(labels, count), ("a", "b", "c"))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.lists(st.integers(0, 2), min_size=1, max_size=8),
    st.integers(1, 60),
    st.sampled_from([4, 16, 32, 48, 64]),
    st.booleans(),
    st.booleans(),
)
def test_no_sample_is_on_both_sides(labels, count, hop, clocked, shuffled):
    data = cut(labels, count, hop, clocked)
    if shuffled:
        data = data.take(np.random.default_rng(0).permutation(len(data)))
    training, held = split(data, 0.2)
    assert not len(np.intersect1d(training.windows.x, held.windows.x))
    assert set(training.y) == set(labels)
    if count >= 30 and hop >= 16:
        assert set(held.y) == set(labels)
        assert len(training) + len(held) >= len(data) - 6 * len(set(labels))


def test_whole_recordings_are_held_out_where_there_are_enough():
    training, held = split(cut([0, 1] * 6, 20, 32, clocked=True), 0.15)
    assert set(held.windows.recording) == {10, 11}
    assert (len(training), len(held)) == (200, 40)


def test_one_recording_gives_its_end():
    training, held = split(cut([0], 40, 32, clocked=True), 0.25)
    assert (len(training), len(held)) == (29, 10)
    assert training.windows.t.max() + WINDOW / 50 == pytest.approx(held.windows.t.min())


def test_a_share_of_zero_holds_nothing_out():
    training, held = split(cut([0, 1], 20, 32, clocked=False), 0)
    assert (len(training), len(held)) == (40, 0)


def test_a_sample_thins_common_classes_first():
    data = cut([0] * 20 + [1] + [2] * 5, 10, 64, clocked=True)
    assert np.bincount(sample(data, 70).y).tolist() == [30, 10, 30]


def test_a_whole_person_is_held_out_unless_a_class_would_go_too():
    data = cut([0, 1, 0, 1, 0, 2], 20, 32, clocked=True)
    named = replace(data.windows, domain=np.repeat(["p1", "p2", "p3"], 40))
    training, held = split(replace(data, windows=named), 0.15)
    assert (set(training.windows.domain), set(held.windows.domain)) == ({"p1", "p3"}, {"p2"})
