"""What a full buffer keeps, and which of it may be adapted into the normal class."""

from random import Random

import numpy as np
import pytest

from edgeda.runtime.gateway.store import window_files
from edgeda.runtime.gateway.store.buffer import load_buffer
from edgeda.runtime.gateway.store.folder import StateFolder
from edgeda.runtime.gateway.store.reservoir import CELLS, Reservoir, choose, locate, summarise
from edgeda.runtime.gateway.store.watch import Watch, separate
from edgeda.runtime.health import MachineHealth
from support.gateway import START, Sensor
from support.signals import SIGNAL, samples

SLOT = window_files.record_bytes(SIGNAL)


def review(x, normal, unknown, healthy=None, health=None):
    """What a gateway makes of one device's whole stream, given what its models said of it."""
    marks = np.array(list(map(Watch().mark, normal.tolist(), unknown.tolist())), np.int64)
    healthy = np.zeros(len(x), bool) if healthy is None else healthy
    return separate(x, marks, normal, healthy, health, SIGNAL)


def windows(label, count, seed=0, **domain):
    rng = np.random.default_rng(seed)
    return np.stack([samples(label, 128, rng, **domain).T for _ in range(count)])


@pytest.mark.parametrize("noticed", [True, False], ids=["another class", "called normal"])
def test_a_rare_event_outlives_a_long_run_of_one_state(noticed):
    common, rare = windows("normal", 500), windows("rattle", 10)
    x = np.concatenate([common, rare, np.tile(common, (60, 1, 1))])
    guesses = np.zeros(len(x), np.int64)
    guesses[500:510] = noticed
    kept = choose(x, guesses, 200)
    assert len(kept) == 200
    assert np.isin(np.arange(500, 510), kept).all()
    assert kept.max() > 0.9 * len(x)


def test_a_new_state_gets_into_a_full_buffer():
    x = np.concatenate([windows("normal", 2000), windows("wobble", 30)])
    assert (choose(x, np.zeros(len(x), np.int64), 100) >= 2000).sum() >= 25


def test_a_full_buffer_on_disk_takes_little_of_what_it_knows_and_all_that_is_rare():
    reservoir, random = Reservoir(), Random(0)

    def admitted(x):
        places = locate([reservoir] * len(x), summarise(x), [0] * len(x))
        slots = [
            reservoir.admit(reservoir.cell_for(*place), 2000, random, True) for place in places
        ]
        return np.mean([slot is not None for slot in slots])

    common = windows("normal", 2000)
    assert admitted(common) == 1
    assert 0.002 < admitted(common) < 0.02
    assert admitted(windows("rattle", 20)) == 1


@pytest.mark.parametrize("seed", range(8))
def test_the_file_always_holds_the_windows_that_the_reservoir_believes(seed, tmp_path):
    rng, random, folder = np.random.default_rng(seed), Random(seed), StateFolder(tmp_path)
    reservoir, files, held, capacity = (
        Reservoir(),
        window_files.WindowWriter(folder, SIGNAL),
        {},
        60,
    )
    for step in range(40):
        points, rows = rng.normal(0, rng.choice([0.05, 3]), (20, 6)).astype(np.float32), {}
        places = locate([reservoir] * 20, points, rng.integers(3, size=20).tolist())
        for serial, place in enumerate(places, 20 * step):
            cell = reservoir.cell_for(*place)
            assert 0 <= cell < CELLS
            if (slot := reservoir.admit(cell, capacity, random, bool(seed % 2))) is not None:
                held[slot] = serial
                rows["pump", slot] = (serial, START, START, START, 0, 1.0, "normal", bytes(1536))
        files.write(rows)
        if (capacity := int(rng.integers(0, 100))) < reservoir.count:
            moves = reservoir.shrink(capacity, random)
            files.shrink("pump", window_files.Shrinking(capacity, moves))
            held = {slot: held[moves.get(slot, slot)] for slot in range(capacity)}
        reservoir.relabel(dict(rng.integers(100, size=(rng.integers(60), 2)).tolist()))
        reservoir = Reservoir.restore(reservoir.save())
        records, whole = window_files.read_records(folder, "pump", SIGNAL)
        assert dict(zip(whole, records["serial"].tolist(), strict=True)) == held
        assert len(set(held.values())) == reservoir.count <= capacity


def test_each_device_and_all_together_keep_to_their_caps(live):
    live.start(device_buffer=50 * SLOT, total_buffer=90 * SLOT)
    for name, hops in (("small", 11), ("large", 200), ("larger", 300)):
        live.feed(Sensor(name), "normal", hops)
    sizes = [len(load_buffer(live.state, name)[0].x) for name in ("small", "large", "larger")]
    assert sizes == [10, 40, 40]
    assert sum(path.stat().st_size for path in (live.state / "buffers").iterdir()) == 90 * SLOT


def test_windows_after_a_move_from_normal_to_an_alarm_are_protected():
    x = np.concatenate([windows("normal", 100), windows("rattle", 40), windows("normal", 40, 1)])
    normal = np.ones(180, bool)
    normal[100:140] = False
    normal[120:125] = True
    target, protect = review(x, normal, np.zeros(180, bool))
    assert not target[~normal].any()
    assert protect[~normal].all()
    assert not protect[normal].any()
    assert target[:100].mean() > 0.9
    assert target[140:].mean() > 0.8


def test_a_fault_that_creeps_in_is_left_out_while_the_model_still_calls_it_normal():
    share = np.linspace(0, 1, 300)[:, None, None]
    creeping = windows("normal", 300, 1) + share * (windows("rattle", 300) - [[0], [0], [1]])
    x = np.concatenate([windows("normal", 100), creeping]).astype(np.float32)
    health = MachineHealth(SIGNAL)
    health.push(x[:100], 2.56 * np.arange(100))
    assert review(x, np.ones(400, bool), np.zeros(400, bool)).target.all()
    target, _ = review(x, np.ones(400, bool), np.zeros(400, bool), health=health)
    assert target[:100].mean() > 0.9
    assert not target[200:].any()


def test_a_machine_that_has_never_looked_normal_may_be_adapted_on():
    target, protect = review(windows("normal", 50, gain=3), np.zeros(50, bool), np.ones(50, bool))
    assert target.all()
    assert not protect.any()


def test_the_owners_word_lifts_the_protection():
    x = np.concatenate([windows("normal", 80), windows("normal", 80, 1, gain=3)])
    normal, unknown = np.arange(160) < 80, np.zeros(160, bool)
    assert review(x, normal, unknown).protect[80:].all()
    target, protect = review(x, normal, unknown, healthy=np.arange(160) >= 120)
    assert target[120:].all()
    assert protect.mean() < 0.1
