"""Each check, inside a whole round. A test fails if its check is taken out of the round."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

from edgeda.runtime.windows import LabeledWindows, Windows
from edgeda.toolkit.adaptation import gate
from edgeda.toolkit.adaptation.field import Field
from edgeda.toolkit.adaptation.proposal import RefusedError
from edgeda.toolkit.adaptation.rehearsal import Rehearsal
from edgeda.toolkit.adaptation.rounds import run_round
from edgeda.toolkit.adaptation.teacher import Evidence
from edgeda.toolkit.bench.buffers import BUFFERS
from edgeda.toolkit.methods.job import Fitted, TrainingJob
from edgeda.toolkit.runs import Run
from edgeda.toolkit.trainer import seeded
from support.fields import BEARING, bearing, only, wearer

TURNS_ONLY = Rehearsal(np.array([[0.8, 0.8, 0.5, 0.5]])).arrays()


@pytest.fixture(scope="module")
def watch(watch_model):
    return Run.load(watch_model / "run")


@pytest.fixture(scope="module")
def machine(bearing_model):
    return Run.load(bearing_model / "run")


@pytest.fixture(scope="module")
def later():
    """The source's own wearer, whom the source model knows well."""
    return wearer(9, "left")[1]


def refusal(run, field, current=None, relabel=None, arrays=()):
    """Why a round refuses. Its candidate is the source model, with some classes `relabel`led."""

    def candidate(job):
        network = copy.deepcopy(run.network)
        weight, bias = network.classifier.weight.data, network.classifier.bias.data
        for old, new in (relabel or {}).items():
            weight[new], bias[new], bias[old] = weight[old], bias[old], -20
        return Fitted(network, {})

    job = TrainingJob(run.source, run.holdout, (), run.recipe, 0, torch.device("cpu"))
    job = replace(job, normal=run.normal, arrays=run.arrays | dict(arrays))
    with seeded(0):
        result = run_round(job, run.network, current or model_of(run), field, candidate)
    assert result.fitted is None, result.verdict.reason
    assert all(it.before == it.after for it in result.verdict.classes)
    return result.verdict.reason


def model_of(run):
    return lambda x: run.network.predict(x)[0]


def erring(run, instead=1):
    """A current model that any round can beat: it calls every third window `instead`."""

    def current(x):
        probabilities = model_of(run)(x)
        probabilities[::3, instead] = 2
        return probabilities

    return current


def knowing(run, data):
    """A current model that has the true label of each of these windows."""
    truth = {x.tobytes(): y for x, y in zip(data.windows.x, data.y, strict=True)}
    return lambda x: np.eye(len(run.classes))[[truth.get(it.tobytes(), 0) for it in x]]


def test_a_good_candidate_passes(watch, later):
    with pytest.raises(AssertionError, match="relabels"):
        refusal(watch, Field(later.windows), erring(watch))


def test_too_little_data(watch, later):
    few = later.windows.take(np.arange(0, len(later), 9))
    assert f"Too little data: {len(few)} usable" in refusal(watch, Field(few), erring(watch))


@pytest.mark.parametrize("label", range(7))
def test_one_class_shows_neither_a_shift_nor_a_turn(watch, label):
    one = only(wearer(4, "left")[0], label).windows
    x = np.concatenate([gain * one.x for gain in (0.99, 1, 1.01)])
    assert "too uniform" in refusal(watch, Field(Windows(x, one.signal)), erring(watch, 2))


def test_labels_that_follow_no_groups():
    with pytest.raises(RefusedError, match="too uniform"):
        gate.ungrouped(Evidence(0.4, np.arange(3), np.ones((3, 3)), np.ones((3, 3)), 3))


def test_nothing_to_gain(watch, later):
    assert "Nothing to gain" in refusal(watch, Field(later.windows))


def test_a_named_method_that_is_no_better(watch, later):
    """Where much is unknown, a round is worth trying even though its labels are the same."""
    assert "no better than" in refusal(watch, Field(later.windows, recognised=0.5))


def test_one_state_that_is_cut_into_classes(watch, other_wrist):
    x = BUFFERS["skew-99"](other_wrist[0], 2, np.random.default_rng(0))
    assert "too uniform" in refusal(watch, Field(Windows(x, watch.signal)))


def test_labels_that_fit_no_better(watch):
    field = wearer(4, "left")[0]
    adapted = Field(field.windows, earlier=field.windows)
    reason = refusal(watch, adapted, knowing(watch, field), arrays=TURNS_ONLY)
    assert "not fit the data better" in reason


def test_one_label_for_mixed_data(watch, later):
    mixed = only(later, 0, 2, 5)
    labels = replace(mixed, y=np.zeros_like(mixed.y))
    reason = refusal(watch, Field(later.windows.take(np.arange(0)), labels=labels))
    assert f"the {len(mixed)} windows labelled '{watch.classes[0]}' are not one state" in reason


def test_labels_given_at_random(watch, later):
    rows = np.random.default_rng(0).permutation(len(later))[:28]
    labels = replace(later.take(rows), y=np.arange(28) % 7)
    assert "look alike have different labels" in refusal(watch, Field(later.windows, labels=labels))


def test_a_teacher_that_gets_more_hidden_labels_wrong(watch, later):
    labels = later.take(np.arange(0, len(later), 6))
    labels.y[::4] = (labels.y[::4] + 3) % 7
    # This candidate would collapse, were the round to get that far.
    collapsing = dict.fromkeys(range(1, 7), 0)
    field = Field(later.windows, labels=labels)
    reason = refusal(watch, field, knowing(watch, labels), collapsing)
    assert f"of your {len(labels)} labelled windows right" in reason


def test_a_candidate_that_gets_more_labels_wrong(watch, later):
    field = Field(later.windows, labels=only(later, 3).take(np.arange(5)))
    assert "0 of your 5 labelled windows right" in refusal(watch, field, relabel={3: 4})


def test_a_candidate_that_collapsed(watch, later):
    reason = refusal(watch, Field(later.windows), erring(watch), dict.fromkeys(range(1, 7), 0))
    assert "collapsed" in reason


def test_a_candidate_that_invents_a_missing_class(watch, later):
    reason = refusal(watch, Field(only(later, *range(6)).windows), erring(watch), {5: 6})
    assert f"finds more '{watch.classes[6]}'" in reason


def test_a_candidate_that_lost_a_missing_class(watch, later):
    reason = refusal(watch, Field(only(later, *range(5)).windows), erring(watch), {6: 5})
    assert f"lost '{watch.classes[5]}'" in reason


def test_a_candidate_that_lost_what_the_last_round_taught(watch, later):
    shown, earlier = only(later, *range(6)), only(later, 6)
    # The last round learned that this wearer's class 6 looks like the source's class 0.
    earlier = LabeledWindows(only(wearer(9, "left")[0], 0).windows, earlier.y[:1], later.classes)

    def current(x):
        same = len(x) == len(earlier.windows) and (x == earlier.windows.x).all()
        return np.eye(7)[[6] * len(x)] if same else erring(watch)(x)

    field = Field(shown.windows, earlier=earlier.windows)
    assert f"lost '{watch.classes[6]}'" in refusal(watch, field, current)


def test_a_candidate_that_calls_protected_windows_healthy(machine):
    data = bearing(seed=1)
    field = Field(data.windows, protect=only(bearing(seed=2), 0).windows)
    assert "possible faults healthy" in refusal(machine, field, erring(machine))


def test_a_growing_fault_that_is_cut_in_two(machine):
    data = bearing(60, seed=1)
    healthy, inner, outer = (only(data, it).windows.x for it in range(3))
    x = np.concatenate([healthy, outer, (inner + only(data, 3).windows.x) / 2**0.5])
    assert "one fault" in refusal(machine, Field(Windows(x, BEARING)), erring(machine))


def test_two_identical_faults_do_not_pass_beside_a_third():
    gaps = np.full((4, 4), 0.9)
    np.fill_diagonal(gaps, np.inf)
    gate.splits_a_fault(Evidence(1.0, np.arange(4), gaps, np.full((4, 4), 0.1), 4), 0)
    gaps[1, 2] = gaps[2, 1] = 0.02
    with pytest.raises(RefusedError, match="one fault"):
        gate.splits_a_fault(Evidence(1.0, np.arange(4), gaps, np.full((4, 4), 0.1), 4), 0)
