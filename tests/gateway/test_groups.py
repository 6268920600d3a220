"""Commands on devices that share a model, and what forgetting one of them leaves."""

import shutil

import pytest

from edgeda.core.errors import UsageError
from edgeda.runtime.gateway.control import Control
from edgeda.runtime.gateway.settings import Group
from support.broker import until
from support.gateway import Sensor

WARD = (Group("ward", ("alice", "bob")),)


def everything_in(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


@pytest.fixture
def secret(live):
    """Some of Alice's samples. She has had her own model, and now shares one with Bob.

    As a real one may, each adapted model holds the windows that it was adapted on.
    """
    run = live.runner.run

    def keeping(job, cancelled):
        decision = run(job, cancelled)
        shutil.copyfile(job.data["target"], job.out / "run" / "windows.npz")
        return decision

    live.runner.run = keeping
    live.start()
    alice = Sensor("alice")
    rows = alice.rows("normal", 12)
    live.feed(alice, rows)
    live.control.adapt_now("alice")
    live.rounds(1)
    live.start(groups=WARD)
    live.feed(Sensor("bob", 1), "normal", 12)
    live.control.adapt_now("alice")
    assert live.rounds(2)[1].domain == "group/ward"
    found = rows[:16, 0].tobytes()
    assert found in everything_in(live.state / "models" / "v3")
    return found


@pytest.mark.parametrize("running", [True, False])
def test_commands_on_a_device_that_joined_a_group_reach_the_groups_model(live, secret, running):
    if not running:
        live.stop()
    listed = {version.name: version.standing for version in live.control.list_versions()}
    assert listed == {"v1": "serving", "v2": "earlier", "v3": "serving"}
    assert live.control.rollback("alice").name == "v1"
    assert live.control.pause("alice") == "paused"
    if not running:
        live.start(groups=WARD)
    assert [(d.model, d.held) for d in live.status().devices] == [("v1", "paused")] * 2
    with pytest.raises(UsageError, match="paused"):
        live.control.adapt_now("bob")


def test_a_model_for_a_member_that_has_yet_to_send_goes_to_its_group(live, model):
    live.start(groups=WARD)
    live.control.install(model, "alice")
    live.feed(Sensor("alice"), "normal", 4)
    assert live.device("alice").model == "v2"


@pytest.mark.parametrize(
    "groups", [WARD, (Group("ward", ("bob",)),), ()], ids=["in", "left", "gone"]
)
def test_forgetting_erases_every_model_that_holds_her_data(live, secret, groups):
    live.start(groups=groups, adapt=False)
    assert live.control.forget("alice") == "group/ward"
    live.stop()
    left = everything_in(live.state)
    assert secret not in left
    assert b"alice" not in left.replace(b'"patterns":["alice"', b"")


def test_forgetting_a_member_keeps_the_groups_pin_and_pause(live, secret):
    live.control.pin("bob")
    live.control.pause("bob")
    live.control.forget("alice")
    assert (live.device("bob").model, live.device("bob").held) == ("v1", "pinned")
    live.control.unpin("bob")
    assert live.device("bob").held == "paused"


def test_forgetting_spares_a_model_that_the_owner_installed_for_the_group(live, secret, model):
    live.control.install(model, "bob")
    live.control.pin("bob")
    assert live.control.forget("alice") is None
    assert (live.device("bob").model, live.device("bob").held) == ("v4", "pinned")
    assert secret not in everything_in(live.state)


def test_forgetting_ends_a_round_that_borrowed_her_buffer(live):
    live.start(groups=(Group("ward", ("*",), shared=False),))
    alice = Sensor("alice")
    rows = alice.rows("normal", 12)
    live.feed(alice, rows)
    live.feed(Sensor("bob", 1), "normal", 12)
    live.runner.may_finish.clear()
    live.control.adapt_now("bob")
    until(lambda: live.runner.jobs)
    assert rows[:16, 0].tobytes() in everything_in(live.state / "round")
    live.control.forget("alice")
    assert live.runner.cancelled == ["bob"]
    until(lambda: len(live.runner.jobs) == 2)
    assert "via" not in live.runner.jobs[1][1]
    assert rows[:16, 0].tobytes() not in everything_in(live.state)


def test_forgetting_after_a_kill_during_a_round_leaves_nothing_of_it(serve, broker):
    prelude = """
import time
from edgeda.runtime.gateway.rounds.runner import LocalRunner
LocalRunner.run = lambda *_: time.sleep(600)
"""
    gateway, alice = (
        serve("--adapt-every", "0s", "--min-windows", 5, prelude=prelude),
        Sensor("alice"),
    )
    rows = alice.rows("normal", 12)
    gateway.ready()
    alice.send(broker.listen(), rows)
    until(lambda: list(gateway.state.glob("round/*/*/target.npz")))
    gateway.kill()
    Control(gateway.state).forget("alice")
    assert rows[:16, 0].tobytes() not in everything_in(gateway.state)
    assert not (gateway.state / "round").exists()
