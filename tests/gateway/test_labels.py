"""The owner's labels: what they take in, how they are undone, and the rounds that they start."""

import pytest

from edgeda.core.errors import UsageError
from edgeda.runtime.gateway.store.buffer import load_buffer
from edgeda.runtime.gateway.store.folder import StateFolder
from edgeda.runtime.gateway.store.trends import read_health, read_trend
from support.broker import until
from support.gateway import START, Sensor

STEP = 1.28


def labels_of(live, device="pump"):
    """A letter for each buffered window."""
    return "".join((label or ".")[0] for label in load_buffer(live.state, device)[0].labels)


def over(first, last):
    """The period of the windows from `first` to `last`."""
    return START + first * STEP, START + (last + 2) * STEP


def test_labels_are_listed_and_undone_one_by_one(live):
    live.start(adapt=False)
    pump, control = Sensor("pump"), live.control
    live.feed(pump, "normal", 11)
    control.label("pump", "healthy", *over(0, 6))
    control.label("pump", "rattle", *over(4, 12))
    control.label_windows("pump", {(2, round(START + STEP, 6)): "wobble"})
    live.feed(pump, "normal", 5)
    assert labels_of(live) == "nwnnrrrrrrrrr.."
    first, second, third = control.labels("pump")
    assert [(each.label, each.serial) for each in (first, third)] == [
        ("normal", None),
        ("wobble", 2),
    ]
    assert (second.start, second.stop) == over(4, 12)

    live.start(adapt=False)
    control.unlabel("pump", second.id)
    assert labels_of(live) == "nwnnnnn........"
    control.label("pump", None, *over(3, 4))
    assert labels_of(live) == "nwn..nn........"
    control.unlabel("pump", third.id)
    control.unlabel("pump", control.labels("pump")[0].id)
    assert labels_of(live) == ".....nn........"
    with pytest.raises(UsageError, match="undone already"):
        control.unlabel("pump", third.id)


def test_a_label_with_no_end_stops_at_the_data_so_far(live, cli):
    live.start(adapt=False)
    pump = Sensor("pump")
    live.feed(pump, "normal", 5)
    cli("label", "healthy", "--all", "--device", "pump")
    live.feed(pump, "rattle", 5)
    assert labels_of(live) == "nnnn....."


def test_three_labels_start_a_round_and_never_promote_twice(live):
    live.start()
    live.feed(Sensor("pump"), "normal", 30)
    assert live.control.label("pump", "normal", *over(0, 2)) == 3
    assert (live.rounds(1)[0].cause, live.rounds(1)[0].outcome) == ("labels", "promoted")
    assert len(live.runner.jobs[0][1]["labels"]["y"]) == 3

    live.control.label("pump", "normal", *over(0, 2))
    live.rounds(2)
    live.start()
    live.control.adapt_now("pump")
    assert [each.reason for each in live.rounds(3)[1:]] == [
        "v2 has already learned from these labels."
    ] * 2
    live.control.label("pump", "normal", *over(0, 3))
    assert live.rounds(4)[3].model == "v3"


@pytest.mark.parametrize("step", ["pause", "restart"])
def test_a_labels_round_outlives_a_pause_and_a_restart(live, step):
    live.runner.may_finish.clear()
    live.start()
    live.feed(Sensor("pump"), "normal", 10)
    live.control.label("pump", "normal")
    until(lambda: live.runner.jobs)
    if step == "pause":
        live.control.pause()
        live.runner.may_finish.set()
        assert "paused" in live.rounds(1)[0].reason
        assert live.control.pause("pump", False) == "paused"
        live.control.pause(None, False)
    else:
        live.start()
        live.runner.may_finish.set()
    last = live.status(lambda status: status.outcomes.get("promoted") and status.rounds).rounds
    assert live.rounds(1 + (step == "pause"))[-1].cause == last[-1].cause == "labels"


def test_a_healthy_period_from_before_a_restart_sets_the_baseline_until_undone(live, machine):
    live.start(machine, adapt=False)
    pump, folder = Sensor("pump"), StateFolder(live.state)
    live.feed(pump, "normal", 120)
    healthy_until = pump.t
    live.feed(pump, "normal", 30, gain=3)
    live.stop()
    trend = read_trend(folder, "pump")
    assert (trend[-1].level != "none", read_health(folder, "pump").vouched) == (True, False)
    thinned = read_trend(folder, "pump", points=5)
    assert 2 < len(thinned) <= 5 < len(trend)
    assert max(each.score or 0 for each in thinned) == max(each.score or 0 for each in trend)

    live.control.label("pump", "healthy", START, healthy_until, device_clock=True)
    live.start(machine, adapt=False)
    assert read_health(folder, "pump").vouched
    assert live.device("pump").alarm
    live.control.unlabel("pump", live.control.labels("pump")[0].id)
    assert not read_health(folder, "pump").vouched


def test_wear_that_the_model_calls_normal_is_never_adapted_on(live, machine):
    live.start(machine)
    pump = Sensor("pump")
    live.feed(pump, "normal", 120)
    onset = pump.t
    for step in range(1, 5):
        live.feed(pump, "normal", 20, gain=1.5 + 0.1 * step)
    buffer, _ = load_buffer(live.state, "pump")
    assert buffer.guesses[-80:].count("normal") > 40
    live.start(machine)
    live.control.adapt_now("pump")
    live.rounds(1)
    target = live.runner.jobs[0][1]["target"]["t"]
    assert (target < onset).sum() > 100
    assert not (target > onset + STEP).any()
