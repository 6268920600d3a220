"""When alarms are raised and when they end, on a made-up clock."""

import json
import time
from itertools import pairwise

import numpy as np
import pytest

from edgeda.core.errors import UsageError
from edgeda.core.signal import Signal
from edgeda.firmware_bridge.samples import Samples
from edgeda.runtime.alarms import AlarmRules, Assessor, score_events
from edgeda.runtime.conditioning import Cut
from edgeda.runtime.conditioning.cut import End
from edgeda.runtime.gateway.serving.home_assistant import Discovery
from edgeda.runtime.gateway.serving.loaded_models import LoadedModels, Served
from edgeda.runtime.gateway.store.versions import Index
from edgeda.runtime.model import Model
from edgeda.runtime.model_folder.manifest import read_manifest
from support.gateway import HOP, Sensor, Stepped, frozen, new_version, still
from support.signals import SIGNAL

FAULTS = AlarmRules("n", frozenset("abc"))
FALLS = AlarmRules("n", frozenset("f"), {"f": 0.6})
STEP = HOP / SIGNAL.rate


def follow(rules, *bursts, confidence=1.0):
    """The alarm events and the last state, for bursts that are spelled with a letter a window."""
    signal = SIGNAL if rules.brief else Signal(("vib",), 1000.0, 128)
    assessor = Assessor(signal, HOP, rules)
    for hour, labels in enumerate(bursts):
        cut = Cut(np.empty(0), [3600 * hour + HOP / signal.rate * n for n in range(len(labels))])
        cut.ends = [End(len(labels), "silence")]
        results = [(label, confidence, 0.0, None, None) for label in labels]
        assessor.follow(cut, results, 0.0, None, numbered=len(bursts) > 1)
    changes = [news for news in assessor.take() if getattr(news, "kind", None) == "alarm"]
    return [(change.step, change.cause) for change in changes], assessor.state


def test_faults_that_split_the_vote_still_outvote_normal():
    burst = "".join(np.random.default_rng(0).permutation(list("n" * 24 + "a" * 17 + "bc" * 15)))
    assert follow(FAULTS, "n" * 71, burst) == ([("raised", "a")], "a")
    assert follow(FAULTS, "n" * 20 + "nabna" * 4)[0][:1] == [("raised", "a")]
    assert follow(FAULTS, "n" * 71, "n" * 41 + "abc" * 10) == ([], "n")


@pytest.mark.parametrize("seed", range(3))
def test_a_bearing_that_wavers_as_it_wears_raises_few_alarms(seed):
    rng = np.random.default_rng(seed)
    worn = rng.random(575) < np.linspace(-0.3, 1.3, 575)
    bursts = [rng.choice(list("ab"), p=[0.9, 0.1]) * 5 if fault else "n" * 5 for fault in worn]
    assert sum(a[0] == "n" != b[0] for a, b in pairwise(bursts)) > 34
    alarms, state = follow(FAULTS, *bursts)
    assert 1 <= len(alarms) <= 5
    assert state != "n"


def test_a_brief_event_fires_once_on_one_sure_window():
    assert len(follow(FALLS, "nnnnfnnnnnnffnfnnnnnnn")[0]) == 2
    assert len(follow(FALLS, "nfff", "fffn", "ff")[0]) == 3
    assert follow(FALLS, "nnnnffnnnn", confidence=0.55)[0] == []


def test_a_brief_class_that_lasts_fires_however_unsure_and_only_once():
    assert follow(FALLS, *["f" * 10] * 3, confidence=0.55)[0] == [("raised", "f")]


def test_events_are_scored_as_a_gateway_would_raise_them():
    truth, labels = "nnffnnnnnnnffnnnnnnnnnnnnnfn", "nnnfnnnnnnnnnnnnnnnffnnnnnfn"
    t, sure = STEP * np.arange(len(truth)), [0.9] * 26 + [0.7] * 2
    score = score_events(FALLS, t, 2 * STEP, labels, sure, truth)["f"]
    assert (score.events, score.found, score.false_alarms) == (3, 2, 1)
    assert score.false_per_hour == pytest.approx(3600 / (29 * STEP))
    strict = AlarmRules("n", frozenset("f"), {"f": 0.8})
    assert score_events(strict, t, 2 * STEP, labels, sure, truth)["f"].found == 1


def test_thresholds_are_by_class_and_a_fall_needs_no_normal_class(model, machine, tmp_path):
    wearer = read_manifest(model)
    assert AlarmRules.of(wearer, ["Wobble=0.9", "rattle"]).brief == {"wobble": 0.9, "rattle": 0.6}
    assert AlarmRules.of(read_manifest(machine)).brief == {}
    day = new_version(model, tmp_path / "day", normal=None, classes=["walk", "Fall", "sit"])
    assert AlarmRules.of(read_manifest(day)).classes == {"Fall"}
    for slip in ("wobble=90", "wobble=", "wobble=nan", "wible"):
        with pytest.raises(UsageError):
            AlarmRules.of(wearer, [slip])


def test_the_baseline_sees_channels_that_the_model_lacks_and_no_model_silences_it(machine, model):
    gateway, sensor, rng = Stepped(machine), Sensor("pump"), np.random.default_rng(0)

    def play(hops, housing):
        for message in sensor.messages("normal", hops):
            message.values = np.c_[message.values, rng.normal(0, housing, HOP)].astype("f4")
            message.channels, message.units = (*SIGNAL.channels, "housing"), ("g",) * 4
            gateway.play([message])

    play(80, 0.01)
    assert gateway.alarms("pump") == []
    gateway.fleet.switch(LoadedModels(Index(), Served("v2", Model.load(model), None)), gateway.now)
    play(20, 0.1)
    status = gateway.device("pump")
    assert (status.state, status.standing.level) == ("normal", "danger")
    assert "housing" in status.standing.cause
    for message in sensor.messages("normal", 4):
        message.channels = SIGNAL.channels
        gateway.play([message])
    assert "baseline" in gateway.device("pump").problem


def test_each_burst_of_a_backlog_is_read_at_its_own_speed(machine):
    gateway, sensor, speeds = Stepped(machine), Sensor("pump"), []
    gateway.fleet.collector.add_reading = lambda _, __, reading: speeds.append(reading.rpm)
    for burst, rpm in enumerate([900, 1500, 900]):
        (message,) = sensor.messages("normal", 2, size=2 * HOP, burst=burst)
        message.rpm, sensor.t = rpm, sensor.t + 3600
        gateway.fleet.receive([message], gateway.now)
    gateway.fleet.finish(gateway.now)
    assert speeds == [900, 1500, 900]


def test_a_sensor_that_reboots_for_each_burst_keeps_the_start_of_its_alarm(machine):
    gateway, sensor = Stepped(machine), Sensor("pump")
    for label in ("normal", "normal", "rattle", "rattle", "wobble"):
        rows = sensor.rows(label, 8)
        for n, part in enumerate(np.split(rows, 2)):
            gateway.play([Samples(part, 0.5 + 4 * STEP * n, SIGNAL.rate, device="pump")])
        gateway.wait(3600)
    first, last = (json.loads(gateway.said("pump", "alarm")[n]) for n in (1, -1))
    assert (first["cause"], last["cause"]) == ("rattle", "wobble")
    assert (first["since"], first["at"]) == (last["since"], last["at"])
    dates = [prediction.at for prediction in gateway.predictions if prediction.t == 0.5]
    assert np.diff(dates) == pytest.approx([3600 + 8 * STEP] * 4, abs=0.1)
    assert first["at"] == pytest.approx(dates[2], abs=0.1)


def test_a_backlog_with_no_clock_is_marked_and_kept_out_of_a_label_from_the_restart(model):
    gateway, sensor = Stepped(model), Sensor("pump")

    def unclocked(label, hops):
        return [Samples(rows, device="pump") for rows in np.split(sensor.rows(label, hops), hops)]

    restart = time.time() - time.monotonic() + gateway.now
    gateway.fleet.receive(unclocked("rattle", 120), gateway.now, waited=150)
    gateway.play(unclocked("normal", 60))
    clock = gateway.fleet.devices["pump"].clock
    taken = [
        p for p in gateway.predictions if clock.covers(p.t, 2.56, restart, restart + 60, False)
    ]
    assert {prediction.label for prediction in taken} == {"normal"}
    assert len(taken) > 30
    assert all(p.approximate for p in gateway.predictions if p.label == "rattle")
    assert gateway.predictions[-1].date == pytest.approx(restart + 60 * STEP, abs=3)


@pytest.mark.parametrize("seed", range(6))
def test_no_alarm_is_ever_lost(model, machine, seed):
    """Through faults, stops, frozen sensors, silences, restarts and changes of model."""
    rng, folder = np.random.default_rng(seed), (model, machine)[seed % 2]
    gateway, sensor, loaded = Stepped(folder), Sensor("pump", seed), Model.load(folder)
    gateway.play(sensor.messages("normal", 10))
    faulty = False
    for step in range(45):
        before = gateway.device("pump").standing
        gateway.publisher.unsent.clear()
        action = rng.choice(["fault", "normal", "stop", "freeze", "silence", "restart", "model"])
        if action == "fault":
            gateway.play(sensor.messages(str(rng.choice(["rattle", "wobble"])), 14))
        elif action in ("normal", "stop", "freeze"):
            rows = {"normal": sensor.rows("normal", 14), "stop": still(14), "freeze": frozen(14)}
            gateway.play(sensor.messages(rows[action]))
        elif action == "silence":
            sensor.t += 1000
            gateway.wait(1000)
        elif action == "restart":
            gateway = gateway.restarted(folder)
        else:
            served = Served(f"v{step + 2}", loaded, None)
            gateway.fleet.switch(LoadedModels(Index(), served), gateway.now)
        faulty = action == "fault" or (faulty and action != "normal")
        after, events = gateway.device("pump").standing, gateway.events("pump")

        if faulty:
            assert after is not None, action
            assert not after.cleared, action
        if before and not before.acknowledged:
            assert (after.since, after.acknowledged) == (before.since, False)
            assert after.level == "danger" or before.level == "warning"
        if action == "fault" and (before is None or before.cleared):
            assert "alarm" in events
        if before and after is None:
            assert "cleared" in events
        if action in ("silence", "restart", "model"):
            assert after == before
        if after != before:
            retained = json.loads(gateway.said("pump", "alarm")[-1])
            assert retained["level"] == (after.level if after else "none")
        if after and rng.random() < 0.3:
            assert gateway.fleet.acknowledge("pump") != after.acknowledged
            assert (gateway.device("pump").standing is None) == after.cleared


def test_home_assistant_shows_the_alarm_and_the_trend_and_names_stay_text():
    jinja2 = pytest.importorskip("jinja2")
    name = 'it\'s }} {{ 7 * 7 }} "b" \\ Außen'
    signal = Signal((name,), 1000.0, 128, ("g",))
    entities = json.loads(Discovery("shed").payload("pump", True, signal))["components"]

    def shown(key, **payload):
        return jinja2.Template(entities[key]["value_template"]).render(value_json=payload)

    assert [shown("alarm", level=level) for level in ("none", "warning")] == ["OFF", "ON"]
    assert shown("rms_0", trend={name: {"rms": 0.25}}) == "0.25"
    assert shown("score", score=1.5) == "1.5"
