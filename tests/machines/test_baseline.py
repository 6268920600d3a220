import json
import math
import re

import msgspec
import numpy as np
import pytest

from edgeda.core.errors import StateError, UsageError
from edgeda.core.signal import Signal
from edgeda.runtime.health import MachineHealth, parse_orders
from edgeda.runtime.health.features import analyser_of
from support.pumps import FAN, FAST, HOUR, PUMP, SLOW, bursts, fan, life, play

ORDERS = parse_orders("bpfo=3.58, BPFI=5.42")


def commissioned(*parts, orders=None, rpm=False):
    """Healthy for 30 hours at each speed, by the owner's word."""
    health = MachineHealth(PUMP, orders=orders)
    health.set_healthy([(-math.inf, (30 * len(parts or [0]) - 1) * HOUR)])
    for speed in parts or [FAST]:
        play(health, bursts([0] * 30, speed, seed=int(speed)), speed if rpm else None)
    return health


def levels(readings):
    return [reading.level for reading in readings]


@pytest.mark.parametrize("seed", range(3))
def test_a_growing_fault_warns_before_an_rms_rule_and_ends_in_danger(seed):
    x = life(90, 60, seed)
    found = levels(play(commissioned(), x))
    rms = x.std(axis=(1, 2))
    rule = np.argmax(np.convolve(rms > rms[:30].mean() + 3 * rms[:30].std(), [1, 1, 1]) == 3)
    assert 90 < found.index("warning") < rule
    assert found == sorted(found, key=["none", "warning", "danger"].index)
    assert found[-1] == "danger"


def test_the_cause_names_channel_band_defect_and_onset():
    readings = play(commissioned(orders=ORDERS, rpm=True), bursts([0] * 5 + [0.4] * 5), FAST)
    last = readings[-1]
    low, high = map(float, re.match(r"vibration: (.*?)-(.*?) kHz rose", last.cause).groups())
    assert 2.5 < low < 3.1 < high < 4
    assert "outer race frequency (88 Hz) rose" in last.cause
    assert (last.fault, last.since) == ("outer race", readings[5].t)


def test_a_rise_without_impacts_names_no_defect():
    last = play(commissioned(orders=ORDERS, rpm=True), bursts([0] * 5, gain=2), FAST)[-1]
    assert (last.level, last.fault) == ("warning", None)


def test_knocks_running_in_and_a_stop_raise_nothing():
    x = np.concatenate([bursts([0, 2, 2, 0, 0, 0, 0, 0, 2]), bursts([0] * 9, gain=0.7)])
    readings = play(commissioned(), np.concatenate([x, bursts([0] * 4, gain=0.02)]))
    assert set(levels(readings)) == {"none"}
    assert readings[-1].state == "stopped"


def test_an_alarm_holds_through_a_stop_and_ends_with_a_repair():
    health = commissioned()
    play(health, bursts([1] * 4))
    assert set(levels(play(health, bursts([0] * 9, gain=0.02)))) == {"danger"}
    assert play(health, bursts([0] * 8))[-1].level == "none"


def test_each_speed_has_its_own_limits():
    health = commissioned(FAST, SLOW)
    assert play(health, bursts([0] * 5, FAST))[-1].state == "state 2"
    assert play(health, bursts([0] * 5, SLOW))[-1].state == "state 1"
    assert health.latest.level == "none"
    worn = bursts([0.2] * 5, SLOW)
    assert worn.std() < bursts([0], FAST).std()
    assert play(health, worn)[-1].level == "warning"


def test_rpm_tells_a_new_speed_from_a_worse_machine():
    faster = bursts([0] * 8, 2400.0)
    assert play(commissioned(), faster)[-1].level != "none"
    health = commissioned(rpm=True)
    last = play(health, faster, 2400.0)[-1]
    assert (last.state, last.level, last.clears) == ("new state", "none", False)
    assert play(health, bursts([1] * 4, 2400.0), 2400.0)[-1].level != "none"


def test_first_data_raises_alarms_but_never_clears_and_never_follows_a_fault():
    readings = play(MachineHealth(PUMP), life(60, 300))
    assert (readings[0].state, readings[0].score) == ("learning", None)
    assert not any(reading.clears or reading.vouched for reading in readings)
    assert set(levels(readings[:60])) == {"none"}
    assert readings[-1].level == "danger"


def test_a_period_long_past_sets_the_baseline_from_stored_summaries():
    health = MachineHealth(PUMP)
    past = play(health, np.concatenate([bursts([0] * 60, SLOW), bursts([0] * 30, FAST)]))[60:]
    play(health, bursts([0] * 3, FAST, seed=1))
    health = MachineHealth.restore(health.save(), health.save_baseline())
    assert health.latest.level != "none"
    periods = [(past[0].t, past[-1].t)]
    health.set_healthy(periods, [reading.summary for reading in reversed(past)])
    assert (health.latest.level, health.latest.clears) == ("none", True)

    revision = health.revision
    health.set_healthy(periods)
    play(health, bursts([0] * 50))
    assert health.revision == revision
    health.set_healthy([])
    assert not health.vouched


def test_a_second_healthy_period_adds_to_the_first():
    health = commissioned(SLOW)
    louder = play(health, bursts([0] * 20, FAST))
    assert louder[-1].level != "none"
    health.set_healthy([(-math.inf, 29 * HOUR), (louder[0].t, louder[-1].t)])
    assert play(health, bursts([0] * 5, FAST, seed=1))[-1].level == "none"
    assert play(health, bursts([0.2] * 5, SLOW))[-1].level == "warning"


def test_a_restart_after_every_burst_reaches_the_same_levels():
    x, steady, restarted = life(), MachineHealth(PUMP), MachineHealth(PUMP)
    found = []
    for burst in x:
        found += levels(play(restarted, [burst]))
        restarted = MachineHealth.restore(restarted.save(), restarted.save_baseline())
    wanted = levels(play(steady, x))
    for level in ("warning", "danger"):
        assert abs(found.index(level) - wanted.index(level)) <= 3


def test_a_damaged_or_newer_baseline_is_refused():
    health = commissioned()
    with pytest.raises(StateError, match="damaged"):
        MachineHealth.restore(health.save(), health.save_baseline()[:200])
    with pytest.raises(StateError, match="format 9"):
        MachineHealth.restore(msgspec.msgpack.encode({"format": 9}), b"")


def test_an_imbalance_that_quietens_a_fan_warns():
    health = MachineHealth(FAN)
    health.set_healthy([(0, 199)])
    x = np.concatenate([fan(500), fan(10, imbalanced=True)])
    assert x[500:].std(axis=2).mean() < x[:500].std(axis=2).mean()
    readings = health.push(x, list(range(len(x))))
    assert set(levels(readings[:500])) == {"none"}
    assert set(levels(readings[502:])) == {"warning"}
    assert (readings[499].clears, readings[500].clears) == (True, False)
    assert "changed shape" in readings[-1].cause
    assert health.push(fan(10, seed=1), list(range(510, 520)))[-1].level == "none"


def test_a_line_that_load_moves_across_a_bands_edge_is_no_rise():
    rng, t = np.random.default_rng(0), np.arange(4096) / PUMP.rate

    def running(hz):
        return (np.sin(2 * np.pi * hz * t) + rng.normal(0, 0.05, (30, 1, 4096))).astype(np.float32)

    edge, health = analyser_of(PUMP).edges_hz[12], MachineHealth(PUMP)
    health.set_healthy([(0, 29 * HOUR)])
    play(health, running(0.99 * edge))
    assert set(levels(play(health, running(1.005 * edge)))) == {"none"}


def test_a_stream_stores_a_reading_a_minute():
    readings = MachineHealth(FAN).push(fan(900), list(range(900)))
    assert sum(bool(reading.summary) for reading in readings[300:]) == 10


@pytest.mark.parametrize(("unit", "size"), [("g", 1.0), ("m/s^2", 9.80665)])
def test_trend_values_of_a_known_tone(unit, size):
    health = MachineHealth(Signal(("a",), 12_800.0, 4096, (unit,)))
    tone = size * (1 + 0.5 * np.sin(2 * np.pi * 100 * np.arange(4096) / 12_800))
    health.push(tone[None, None].astype(np.float32), [0.0])
    trend = health.end().trend["a"]
    velocity = 0.5 * 9806.65 / (2 * np.pi * 100) / 2**0.5
    found = trend.rms / size, trend.peak / size, trend.crest, trend.kurtosis, trend.velocity
    assert found == pytest.approx((0.5 / 2**0.5, 0.5, 2**0.5, 1.5, velocity), rel=0.01)


@pytest.mark.parametrize("seed", range(12))
def test_any_signal_gives_readings_that_are_json(seed):
    rng = np.random.default_rng(seed)
    channels, window = rng.integers(1, 4), int(rng.choice([64, 100, 333, 1024]))
    signal = Signal(tuple("abc"[:channels]), float(rng.choice([50, 800, 1000, 48_000])), window)
    x = rng.normal(0, 10.0 ** rng.integers(-7, 7), (50, channels, window)).astype(np.float32)
    x[:, 0] *= seed % 2
    x[44:] *= 50
    health = MachineHealth(signal, orders=ORDERS)
    health.set_healthy([(0, 2999)])
    for number, window in enumerate(x):
        for reading in filter(
            None, [*health.push(window[None], [100.0 * number], 900), health.end()]
        ):
            json.dumps([reading.public(), health.spectra()], allow_nan=False)
            assert number >= 44 or reading.level == "none"
    assert (health.latest.level == "danger") == bool(x.any())


@pytest.mark.parametrize("text", ["bpfo", "bpfo=0", "bpfo=nan", "=3", "bpfo=3,58"])
def test_orders_that_cannot_be_read(text):
    with pytest.raises(UsageError, match="defect orders"):
        parse_orders(text)


def test_a_worn_machine_is_held_against_its_own_speed_not_a_louder_one():
    readings = play(commissioned(FAST, SLOW), bursts([0.3, 0.6, 1, 2], SLOW))
    assert {reading.state for reading in readings} == {"state 1"}
