"""What a full buffer keeps, and which of it may be adapted into the normal class."""

from contextlib import closing
from random import Random

import numpy as np
import pytest

from edgeda.runtime.gateway.store import database
from edgeda.runtime.gateway.store.folder import StateFolder
from edgeda.runtime.gateway.store.reservoir import CELLS, Reservoir, choose, locate, summarise
from edgeda.runtime.gateway.store.watch import BASELINE_WINDOWS, WATCHED, Watch, separate
from support.gateway import START, Sensor, Stepped
from support.signals import samples

SLOT, _ = database.storage(4 * 3 * 128)


def review(x, normal, unknown, healthy=None):
    """What a gateway makes of one device's whole stream, given what its models said of it."""
    watch = Watch()
    marks = np.array(list(map(watch.mark, normal.tolist(), unknown.tolist())), np.int64)
    if len(first := x[marks == WATCHED][:BASELINE_WINDOWS]):
        for summary in summarise(first):
            watch.learn(summary)
    return separate(x, marks, watch, np.zeros(len(x), bool) if healthy is None else healthy)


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


@pytest.mark.parametrize("seed", range(8))
def test_the_slots_in_use_always_match_the_count_and_the_cap(seed):
    rng, random = np.random.default_rng(seed), Random(seed)
    reservoir, used, capacity = Reservoir(), set(), 60
    for _ in range(40):
        points = rng.normal(0, rng.choice([0.05, 3]), (20, 6)).astype(np.float32)
        for place in locate([reservoir] * 20, points, rng.integers(3, size=20).tolist()):
            cell = reservoir.cell_for(*place)
            assert 0 <= cell < CELLS
            if (slot := reservoir.admit(cell, capacity, random)) is not None:
                used.add(slot)
        capacity = int(rng.integers(0, 100))
        freed = reservoir.shrink(capacity, random)
        assert used >= set(freed)
        used -= set(freed)
        reservoir.relabel(dict(rng.integers(100, size=(rng.integers(60), 2)).tolist()))
        reservoir = Reservoir.restore(reservoir.save())
        assert len(used) == reservoir.count <= capacity


def test_each_device_and_all_together_keep_to_their_caps(model):
    gateway = Stepped(model, device_buffer=50 * SLOT, total_buffer=90 * SLOT)
    for name, hops in (("small", 11), ("large", 200), ("larger", 300)):
        gateway.play(Sensor(name).messages("normal", hops))
        assert gateway.buffered(name).total() == min(hops - 1, 50)
    gateway.fleet.collector.enforce_caps(gateway.fleet.devices.values())
    assert [gateway.buffered(name).total() for name in gateway.fleet.devices] == [10, 40, 40]


@pytest.mark.parametrize("values", [3 * 128, 6 * 128, 9 * 128, 2048])
def test_the_file_keeps_to_the_cap_as_windows_come_and_go(tmp_path, values):
    rng, slots = np.random.default_rng(0), list(range(400))
    size, page = database.storage(4 * values)

    def rows(numbers):
        window = (1, START, START, 1, "outer race", 0.5, None, bytes(4 * values))
        return [("pump-100", slot, *window) for slot in numbers]

    with closing(database.connect(StateFolder(tmp_path), page)) as db, db:
        database.overwrite(db, "windows", rows(slots))
        for new in range(400, 1200, 100):
            rng.shuffle(slots)
            database.delete(db, "windows", "device, slot", [r[:2] for r in rows(slots[:100])])
            slots[:100] = range(new, new + 100)
            database.overwrite(db, "windows", rows(slots[:200]))
        (pages,) = db.execute("PRAGMA page_count").fetchone()
    assert 0.9 < pages * page / (400 * size) < 1.2


def test_windows_after_a_move_from_normal_to_an_alarm_are_protected():
    x = np.concatenate([windows("normal", 100), windows("rattle", 40), windows("normal", 40, 1)])
    normal = np.ones(180, bool)
    normal[100:140] = False
    normal[120:125] = True
    target, protect = review(x, normal, np.zeros(180, bool))
    assert not target[100:140].any()
    assert protect[~normal].all()
    assert not protect[normal].any()
    assert target[:100].mean() > 0.9
    assert target[140:].mean() > 0.8


def test_a_fault_that_creeps_in_is_left_out_while_the_model_still_calls_it_normal():
    share = np.linspace(0, 1, 300)[:, None, None]
    creeping = windows("normal", 300, 1) + share * (windows("rattle", 300) - [[0], [0], [1]])
    x = np.concatenate([windows("normal", 100), creeping]).astype(np.float32)
    target, _ = review(x, np.ones(400, bool), np.zeros(400, bool))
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
