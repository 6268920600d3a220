"""What a classifier and its rounds once got wrong on real machines, each in small form."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter

import edgeda
from edgeda.runtime.windows import Windows
from edgeda.toolkit.adaptation.health import guard_machine
from edgeda.toolkit.adaptation.proposal import UNLABELED, Proposal, RefusedError
from support.fields import BEARING, bearing, only, unlabeled
from support.pumps import FAN, HOUR, PUMP, bursts, fan, labelled, life, save_bursts


def model_of(source, folder):
    edgeda.export_run(edgeda.train(source, device="cpu"), folder)
    return folder


def guarded(source, target, labels, present=1):
    """The guard's labels, where the owner gave none and the current model says `present`."""
    present, known = np.full(len(labels), present), np.full(len(labels), UNLABELED)
    return guard_machine(Proposal(target, labels, present, known, None, None, source), 0)


def other_rig(data):
    x = lfilter([1], [1, -0.97], data.windows.x).astype(np.float32)
    return replace(data, windows=replace(data.windows, x=x))


@pytest.fixture(scope="module")
def without_ball(tmp_path_factory):
    return model_of(only(bearing(), 0, 1, 2), tmp_path_factory.mktemp("bearing") / "model")


def test_a_model_commissioned_on_another_machine_does_not_silence_its_wear(without_ball, tmp_path):
    x = life()
    healthy = Windows(x[:40, :, :1024].reshape(-1, 1, BEARING.window), BEARING)
    assert edgeda.adapt(without_ball, healthy, tmp_path / "model", known="normal").promoted
    found = edgeda.backtest(save_bursts(tmp_path / "life.npz", x), 39 * HOUR, tmp_path / "model")
    assert found.alarms[0].t > 60 * HOUR
    assert found.alarms[-1].level == "danger"
    assert len(found.alarms) <= 4


def test_a_fault_that_the_source_lacks_stays_unknown(without_ball, tmp_path):
    field, test = (bearing(60, seed, hum=0.6) for seed in (1, 2))
    edgeda.adapt(without_ball, unlabeled(field), tmp_path / "model")
    unknown = np.array(edgeda.predict(tmp_path / "model", test.windows).unknown)
    assert unknown[test.y == 3].mean() > 0.9


def test_a_commissioned_fan_flags_its_imbalance(tmp_path):
    source = labelled(FAN, normal=fan(40, 0.85), imbalance=fan(40, 0.85, imbalanced=True))
    model = model_of(source, tmp_path / "low")
    assert edgeda.Model.load(model).manifest.kind == "vibration"
    edgeda.adapt(model, Windows(fan(200, 1.1), FAN), tmp_path / "high", known="normal")
    for imbalanced, least, most in ((False, 0.95, 1), (True, 0, 0.01)):
        found = edgeda.predict(tmp_path / "high", Windows(fan(100, 1.1, imbalanced, seed=1), FAN))
        assert least <= np.mean((found.y == 0) & ~np.array(found.unknown)) <= most


@pytest.mark.parametrize("wear", [np.geomspace(0.5, 3, 80), np.repeat([0.6, 3], 40)])
def test_a_worn_machine_has_no_normal_class_to_find(wear):
    source = labelled(PUMP, normal=bursts([0] * 40), worn=bursts(np.linspace(0.5, 1.5, 40)))
    worn = labelled(PUMP, worn=bursts(wear, seed=1)).windows
    assert (guarded(source, worn, np.repeat([0, 1], 40)) == 1).all()


def test_a_healthy_class_is_found_on_a_louder_machine():
    field = bearing(seed=1)
    louder = replace(field.windows, x=2 * field.windows.x)
    assert (guarded(bearing(), louder, field.y) == field.y).all()


def test_the_states_of_another_rig_are_not_named():
    field = other_rig(bearing(seed=1))
    with pytest.raises(RefusedError, match="fits none"):
        guarded(bearing(), field.windows, (field.y + 1) % 4)


def test_a_second_group_in_a_class_gets_no_label():
    field = bearing(seed=1)
    labels = guarded(only(bearing(), 0, 1, 2), field.windows, np.where(field.y == 3, 1, field.y))
    assert (labels == np.where(field.y == 3, UNLABELED, field.y)).all()
