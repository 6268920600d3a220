"""A label for a past period takes in no sample from outside it, whatever the device's clock."""

import msgspec
import numpy as np
import pytest

from edgeda.runtime.gateway.device_clock import JITTER, STRETCHES_KEPT, DeviceClock

NOW = 1_800_000_000.0


class Sender:
    """Sends a second of rows at a time. `taken` has each message's true start and its stamp."""

    def __init__(self, t):
        self.clock, self.t, self.now, self.taken = DeviceClock(), t, NOW, []

    def run(self, seconds, held=False, waited=0.0):
        """With `held`, all arrive at the end. Returns the dates that they were given."""
        end, dates = self.now + seconds, []
        for _ in range(seconds):
            self.now += 1
            arrival = (end if held else self.now) + 0.02
            self.clock.observe(self.t, self.t, self.t + 1, arrival, waited)
            dating = self.clock.dating()
            self.taken.append((self.now - 1, self.t + dating.to_stamp))
            dates.append((self.t + (dating.to_date or 0), dating.approximate))
            self.t += 1
        return dates

    def restart_gateway(self):
        self.clock = msgspec.msgpack.decode(msgspec.msgpack.encode(self.clock), type=DeviceClock)

    def labelled(self, start, stop):
        """The true starts of the messages that a label takes in, as seconds from the beginning."""
        period = self.clock.resolve(start, stop, self.now + 1)
        found = [
            (true, stamp) for true, stamp in self.taken if self.clock.covers(stamp, 1, *period)
        ]
        ranges = self.clock.stamps_within(*period)
        assert all(any(a <= stamp + 0.5 <= b for a, b in ranges) for _, stamp in found)
        return [round(true - NOW) for true, _ in found]


@pytest.mark.parametrize("t", [NOW, 12.0], ids=["dates", "from boot"])
def test_a_backlog_is_dated_and_labelled_by_when_it_was_taken(t):
    sender = Sender(t)
    sender.run(20)
    sender.restart_gateway()
    dates = sender.run(120, held=True, waited=120)
    sender.run(30)
    assert [date - NOW for date, _ in dates] == pytest.approx(range(20, 140), abs=0.1)
    assert sender.labelled(NOW + 139.9, NOW + 171) == list(range(140, 170))
    assert sender.labelled(NOW + 49.9, NOW + 60.1) == list(range(50, 60))


@pytest.mark.parametrize("error", [-60, 60])
def test_a_wrong_clock_takes_in_only_what_lies_in_the_period_either_way(error):
    sender = Sender(NOW - error)
    sender.run(300)
    assert sender.clock.behind == error
    found = sender.labelled(NOW + 100, NOW + 200)
    assert set(found) <= set(range(100, 200))
    assert len(found) >= 38
    assert sender.labelled(NOW - 100, NOW - 1) == []


def test_a_backlog_of_a_new_boot_is_marked_and_never_guessed():
    sender = Sender(500.0)
    sender.run(20)
    sender.t = 0.0
    assert all(approximate for _, approximate in sender.run(100, held=True, waited=100))
    assert not sender.run(60)[-1][1]
    assert set(sender.labelled(NOW + 119, NOW + 181)) <= set(range(120, 180))
    assert sender.labelled(NOW + 129.9, NOW + 181) == list(range(130, 180))
    assert sender.labelled(0, 10) == list(range(20, 30)), "seconds count from the last boot"


def test_a_recording_is_labelled_by_its_own_dates():
    for held in (True, False):
        sender = Sender(NOW - 3e7)
        sender.run(100, held)
        assert sender.labelled(NOW - 3e7 + 10, NOW - 3e7 + 20) == list(range(10, 20))


@pytest.mark.parametrize("seed", range(30))
def test_whatever_the_clock_does_nothing_from_outside_a_period_is_labelled(seed):
    rng, dated = np.random.default_rng(seed), seed % 2
    sender = Sender(NOW - rng.choice([0, 0, 30, -30]) if dated else 5.0)
    sender.run(10)
    for _ in range(40):
        action = rng.choice(["run", "outage", "pause", "sleep", "set"])
        if action in ("pause", "sleep"):
            sender.now += (seconds := int(rng.integers(5, 200)))
            sender.t += seconds * (action == "pause")
        elif action == "set":
            sender.t = sender.now if dated else 0.0
        seconds = int(rng.integers(10, 60))
        sender.run(seconds, held=action == "outage", waited=seconds * (action == "outage"))
    assert len(sender.clock.stretches) <= STRETCHES_KEPT
    assert len(sender.labelled(NOW - 1e4, sender.now + 1)) == len(sender.taken)
    for start, stop in np.sort(rng.uniform(0, sender.now - NOW, (8, 2))):
        for true in sender.labelled(NOW + start, NOW + stop):
            assert start - JITTER <= true <= stop - 1 + JITTER
