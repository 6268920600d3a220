from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from edgeda.runtime.windows import Windows
from edgeda.toolkit.adaptation.teacher import Boldness, Mounting, SourceStatistics, Teacher, recall
from edgeda.toolkit.adaptation.teacher.space import consecutive
from edgeda.toolkit.networks import Network, NetworkSpec
from edgeda.toolkit.runs import Run
from support.fields import WATCH, unlabeled, wearer

turns = st.builds(
    lambda seed, hand: hand * Rotation.random(random_state=seed).as_matrix().astype(np.float32),
    st.integers(0, 1000),
    st.sampled_from([1, -1]),
)


@pytest.fixture(scope="module")
def teach(watch_model):
    run = Run.load(watch_model / "run")
    statistics = SourceStatistics.from_arrays(run.arrays)

    def teach(windows, boldness=Boldness.BOLD):
        teacher = Teacher(statistics, windows, "motion", lambda x: run.network.predict(x)[0])
        return teacher.teach(boldness)

    return teach


@settings(max_examples=6, derandomize=True, deadline=None)
@given(turn=turns)
def test_any_turn_is_mended(teach, turn):
    later = wearer(9, "left")[1]
    found = teach(Windows(Mounting(turn).matrix(WATCH).T @ later.windows.x, WATCH))
    assert np.degrees(Rotation.from_matrix(found.mounting.turn @ turn.T).magnitude()) < 10
    assert recall(later.y, found.labels) > 0.95


@pytest.mark.parametrize("person", [2, 4, 6])
def test_another_person_s_unturned_sensor_is_left_alone(teach, person):
    assert not teach(unlabeled(wearer(person, "left")[0])).mounting.turned


@pytest.mark.parametrize("boldness", Boldness)
def test_a_missing_class_is_not_found_and_a_rare_one_stays_rare(teach, boldness):
    later = wearer(9, "left")[1]
    rows = np.r_[np.flatnonzero(later.y < 3), np.flatnonzero(later.y == 3)[:4]]
    counts = np.bincount(teach(later.windows.take(rows), boldness).labels, minlength=7)
    assert counts[3:].tolist() == [4, 0, 0, 0]


@settings(max_examples=10, derandomize=True, deadline=None)
@given(turns, st.sampled_from(["compact", "tiny"]))
def test_a_network_absorbs_a_turn_exactly(turn, encoder):
    x, matrix = wearer(9, "left")[1].windows.x[::20], Mounting(turn).matrix(WATCH)
    network = Network(NetworkSpec(WATCH, 7, "motion", encoder))
    network.front.fit(torch.tensor(x))
    mended = network.predict(matrix @ x)[1]
    network.absorb(matrix)
    assert np.allclose(network.predict(x)[1], mended, atol=1e-4)


def test_only_windows_that_adjoin_are_neighbours_in_time():
    windows = Windows(np.zeros((5, 6, 128), np.float32), WATCH)
    assert consecutive(windows).T.tolist() == [[0, 1], [1, 2], [2, 3], [3, 4]]
    timed = replace(
        windows, t=np.array([2.5, 0, 60, 62.5, 63]), recording=np.array([0, 0, 0, 0, 1])
    )
    assert consecutive(timed).T.tolist() == [[1, 0], [2, 3]]
