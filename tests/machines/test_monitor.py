import json

import numpy as np
import pytest

from edgeda.core.errors import DataError, ModelError
from edgeda.core.kinds import guess_kind
from edgeda.runtime.health import MachineHealth
from edgeda.runtime.model import Model
from edgeda.runtime.model_folder.manifest import BASELINE
from edgeda.runtime.windows import Windows
from edgeda.toolkit.monitor import export_monitor, healthy_only, train_monitor
from support.fields import WATCH, wearer
from support.pumps import FAN, FAST, PUMP, SLOW, bursts, fan, labelled, play, save_bursts


def scores(run, folder, x):
    export_monitor(run, folder, overwrite=True)
    return Model.load(folder).run(x).embedding[:, 0]


def test_healthy_data_trains_exports_and_predicts(cli, tmp_path):
    save_bursts(tmp_path / "healthy.npz", np.r_[bursts([0] * 40, FAST), bursts([0] * 40, SLOW)])
    save_bursts(tmp_path / "later.npz", bursts([0] * 50 + [0.3] * 50, SLOW, seed=1))
    said = cli("train", "healthy.npz", "--out", "run")
    assert "a monitor, not a classifier" in said.out + said.err
    assert "2 operating states" in said.out + said.err
    cli("export", "run", "--out", "model")
    rows = list(map(json.loads, cli("predict", "model", "later.npz", "--json").out.splitlines()))
    assert all((row["score"] > 1) == (row["label"] == "anomaly") for row in rows)
    healthy, worn = np.split(np.array([row["label"] == "anomaly" for row in rows]), 2)
    assert healthy.mean() <= 0.04
    assert worn.all()


def test_a_fan_of_three_speeds_is_told_from_its_imbalance(tmp_path):
    speeds = (0.9, 1.0, 1.1)
    run = train_monitor(Windows(np.concatenate([fan(150, it) for it in speeds]), FAN))
    for imbalanced, least, most in ((False, 0, 0.02), (True, 0.9, 1)):
        x = np.concatenate([fan(100, it, imbalanced, seed=1) for it in speeds])
        assert least <= np.mean(scores(run, tmp_path / "model", x) > 1) <= most


def test_a_monitors_baseline_serves_until_the_owner_sets_one_and_after_that_is_undone():
    monitors = train_monitor(labelled(PUMP, normal=bursts([0] * 30, SLOW)).windows).baseline
    health = MachineHealth(PUMP, monitors)
    assert play(health, bursts([0] * 10, FAST))[-1].level != "none"
    health.set_healthy([(0, health.latest.t)])
    health.adopt(monitors)
    assert play(health, bursts([0] * 5, FAST, seed=1))[-1].level == "none"
    health.set_healthy([])
    assert play(health, bursts([0] * 5, FAST, seed=2))[-1].level != "none"


def test_only_the_normal_class_counts_as_healthy():
    x = bursts([0] * 3)
    assert healthy_only(labelled(PUMP, healthy=x)) is not None
    assert healthy_only(labelled(PUMP, worn=x)) is None
    assert healthy_only(labelled(PUMP, good=x), "good") is not None
    assert healthy_only(labelled(PUMP, normal=x, worn=x)) is None


def test_too_little_or_frozen_data_is_refused():
    for x in (fan(5), np.ones_like(fan(50))):
        with pytest.raises(DataError, match="trains a monitor"):
            train_monitor(Windows(x, FAN))


def test_a_monitor_is_of_a_later_format_and_is_checked(tmp_path):
    manifest = export_monitor(train_monitor(Windows(fan(30), FAN)), tmp_path / "model")
    assert (manifest.format, manifest.is_machine) == (2, True)
    (tmp_path / "model" / BASELINE).write_bytes(b"torn")
    with pytest.raises(ModelError, match="checksum"):
        Model.load(tmp_path / "model")


def test_the_kind_is_guessed_from_the_data_unless_it_is_given():
    kind, why = guess_kind(FAN, fan(30))
    assert kind == "vibration"
    assert "above 10 Hz" in why
    assert guess_kind(FAN, fan(30), "motion")[0] == "motion"
    assert guess_kind(WATCH, wearer(7, "right")[0].windows.x)[0] == "motion"


def test_a_fast_sensor_on_someone_who_mostly_rests_is_no_machine():
    rng = np.random.default_rng(0)
    x = rng.normal(0, 0.002, (100, 3, FAN.window))
    x[:20] += 0.3 * np.sin(
        2 * np.pi * (2 * np.arange(FAN.window) / FAN.rate + rng.random((20, 3, 1)))
    )
    assert guess_kind(FAN, x.astype(np.float32))[0] == "motion"
