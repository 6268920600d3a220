"""When rounds run, what they are given, and what becomes of their results."""

import os
import threading
from pathlib import Path

import numpy as np
import pytest

from edgeda.core.errors import UsageError
from edgeda.firmware_bridge.transports.broker import PASSWORD_VARIABLE
from edgeda.runtime.gateway.rounds import child
from edgeda.runtime.gateway.rounds.child import RoundError
from edgeda.runtime.gateway.rounds.runner import LocalRunner, RoundJob
from edgeda.runtime.gateway.settings import Group
from support.broker import until
from support.gateway import START, Sensor, new_version, parsed

TESTS = str(Path(__file__).parents[1])
EAGER = {"adapt_every": 0, "min_windows": 30}


def events(live, device, kind):
    topic = f"edgeda/{device}/event"
    return until(lambda: [event for event in parsed(live.listener, topic) if event["kind"] == kind])


def test_a_round_needs_its_time_and_enough_new_windows(live):
    pump = Sensor("pump")
    live.start(adapt_every=3600, min_windows=30)
    live.feed(pump, "normal", 21)
    live.start(**EAGER)
    live.let_rounds_be_due()
    live.start(adapt_every=3600, min_windows=30)
    live.feed(pump, "normal", 21)
    live.control.list_versions("pump")
    live.let_rounds_be_due()
    live.start(adapt=False, **EAGER)
    assert "--no-adapt" in live.status().adaptation
    assert not live.runner.jobs

    live.start(**EAGER)
    (played,) = live.rounds(1)
    assert (played.cause, played.outcome, played.model) == ("schedule", "promoted", "v2")
    assert live.device("pump").new_windows == 0


def test_a_promotion_changes_one_devices_model_and_loses_no_window(live):
    live.start(**EAGER)
    pump, other = Sensor("pump"), Sensor("other")
    live.runner.may_finish.clear()
    live.feed(pump, "normal", 300)
    until(lambda: live.runner.jobs)
    live.runner.may_finish.set()
    until(lambda: pump.send(live.listener, "normal", 2) or live.status().rounds)
    pump.send(live.listener, "normal", 2)
    other.send(live.listener, "normal", 2)
    live.listener.wait_for("edgeda/other/prediction")
    live.listener.wait_for("edgeda/pump/prediction", pump.windows)
    predictions = parsed(live.listener, "edgeda/pump/prediction")
    np.testing.assert_allclose(np.diff([p["t"] for p in predictions]), 1.28, atol=1e-4)
    versions = [int(p["model"][1:]) for p in predictions]
    assert versions == sorted(versions)
    assert versions[0] == 1 < versions[-1]
    assert parsed(live.listener, "edgeda/other/prediction")[0]["model"] == "v1"
    assert "As scripted" in events(live, "pump", "promotion")[0]["message"]


def test_a_refusal_is_recorded_with_its_reason_and_changes_nothing(live):
    live.runner.promotes = False
    live.start(**EAGER)
    live.feed(Sensor("pump"), "normal", 300)
    assert (live.rounds(1)[0].outcome, live.device("pump").model) == ("refused", "v1")
    assert "As scripted" in events(live, "pump", "refusal")[0]["message"]


def test_a_damaged_result_is_never_served(live):
    run = live.runner.run

    def damaging(job, cancelled):
        verdict = run(job, cancelled)
        (job.out / "model.int8.onnx").write_bytes(b"")
        return verdict

    live.runner.run = damaging
    live.start(min_windows=30)
    live.feed(Sensor("pump"), "normal", 40)
    live.control.adapt_now("pump")
    assert "damaged" in events(live, "pump", "failure")[0]["message"]
    assert [version.name for version in live.control.list_versions()] == ["v1"]
    assert not list((live.state / "round").iterdir())


@pytest.mark.parametrize(("cooldown", "expected"), [(0, ["drift"]), (3600, [])])
def test_drift_starts_a_round_after_its_cooldown(live, cooldown, expected):
    live.start(min_windows=30, drift_cooldown=cooldown)
    live.feed(Sensor("pump"), "rattle", 100, gain=8)
    events(live, "pump", "drift")
    live.control.list_versions("pump")
    if not expected:
        live.let_rounds_be_due()
        assert not live.status().adapting
    assert [played.cause for played in live.rounds(len(expected))] == expected


def test_an_alarms_windows_go_to_the_round_only_to_be_protected(live):
    live.start()
    pump = Sensor("pump")
    live.feed(pump, "normal", 100)
    onset = pump.t
    live.feed(pump, "rattle", 40)
    live.start()
    live.feed(pump, "rattle", 20)
    live.control.adapt_now("pump")
    live.rounds(1)
    ((_, data),) = live.runner.jobs
    assert set(data) == {"target", "protect"}
    assert len(data["target"]["t"]) > 80
    assert data["target"]["t"].max() < onset
    assert (data["protect"]["t"] >= onset - 0.01).sum() == 39 + 19


def test_labels_feed_the_next_round_at_once_and_outlive_a_full_buffer(live, cli):
    live.start(device_buffer=200_000)
    pump = Sensor("pump")
    live.feed(pump, "wobble", 30)
    period = ("--from", START + 12.8, "--to", START + 25.6)
    assert "Labelled 9 " in cli("label", "Healthy", "--device", "pump", *period).out
    assert live.rounds(1)[0].cause == "labels"
    labels = live.runner.jobs[0][1]["labels"]
    assert (labels["classes"].tolist(), len(labels["y"])) == (["normal"], 9)

    live.feed(pump, "wobble", 1000)
    live.control.adapt_now("pump")
    live.rounds(2)
    np.testing.assert_array_equal(live.runner.jobs[1][1]["labels"]["x"], labels["x"])
    assert "Cleared" in cli("label", "--clear", "--all", "--device", "pump").out
    live.control.adapt_now("pump")
    live.rounds(3)
    assert "labels" not in live.runner.jobs[2][1]


def test_a_group_shares_a_model_or_lends_its_buffers_as_the_way_between(live):
    live.start(groups=(Group("fans", ("fan-*",)), Group("pumps", ("pump-*",), shared=False)))
    for seed, name in enumerate(("fan-1", "fan-2", "pump-1", "pump-2", "pump-3")):
        live.feed(Sensor(name, seed), "wobble", 11)
    live.control.adapt_now("fan-1")
    live.rounds(1)
    live.control.adapt_now("pump-1")
    live.rounds(2)
    sizes = [
        (domain, {flag: len(arrays["x"]) for flag, arrays in data.items()})
        for domain, data in live.runner.jobs
    ]
    assert sizes == [("group/fans", {"target": 20}), ("pump-1", {"target": 10, "via": 20})]
    assert [device.model for device in live.status().devices] == ["v2", "v2", "v3", "v1", "v1"]

    assert live.control.forget("fan-1") == "group/fans"
    assert live.rounds(3)[2].windows == 10
    assert not (live.state / "models" / "v2").exists()


@pytest.mark.parametrize("slots", [1, 2])
def test_no_more_rounds_run_at_once_than_the_runner_has_slots(live, slots):
    live.runner.slots = slots
    live.runner.may_finish.clear()
    live.start(adapt_every=0, min_windows=5)
    for name in "abc":
        live.feed(Sensor(name), "normal", 10)
    live.control.list_versions("c")
    until(lambda: len(live.runner.jobs) == slots)
    assert len(live.status().adapting.split(", ")) == slots
    live.runner.may_finish.set()
    assert sorted(played.domain for played in live.rounds(3)) == ["a", "b", "c"]


def test_a_rolled_back_model_does_not_come_straight_back(live, cli):
    live.start(**EAGER)
    pump = Sensor("pump")
    live.feed(pump, "normal", 40)
    live.control.list_versions("pump")
    live.rounds(1)
    assert "Rolled back to v1" in cli("models", "rollback", "--device", "pump").out
    events(live, "pump", "rollback")
    live.feed(pump, "normal", 40)
    live.start(**EAGER)
    live.let_rounds_be_due()
    assert (live.device("pump").model, live.device("pump").held) == ("v1", "rolled back")
    assert len(live.runner.jobs) == 1
    cli("models", "unpin", "--device", "pump")
    assert live.rounds(2)[1].model == "v3"


@pytest.mark.parametrize("step", ["pin", "install", "forget", "stop"])
def test_the_owner_wins_over_a_round_in_progress(live, model, step):
    live.runner.may_finish.clear()
    live.start()
    live.feed(Sensor("pump"), "normal", 10)
    live.control.adapt_now("pump")
    until(lambda: live.runner.jobs)
    if step in ("forget", "stop"):
        live.control.forget("pump") if step == "forget" else live.stop()
        until(lambda: live.runner.cancelled)
    else:
        live.control.pin("pump") if step == "pin" else live.control.install(model, "pump")
        live.runner.may_finish.set()
        assert "during the round" in live.rounds(1)[0].reason
    assert all(version.reason != "As scripted." for version in live.control.list_versions())
    if step == "pin":
        with pytest.raises(UsageError, match="pinned"):
            live.control.adapt_now("pump")


def test_a_round_whose_model_is_pruned_under_it_has_not_failed(live, model):
    live.runner.may_finish.clear()
    live.start(keep_versions=1)
    live.feed(Sensor("pump"), "normal", 10)
    live.control.install(model, "pump")
    live.control.adapt_now("pump")
    until(lambda: live.runner.jobs)
    for _ in range(2):
        live.control.install(model, "pump")
    assert not (live.state / "models" / "v2").exists()
    live.runner.may_finish.set()
    assert [each.outcome for each in live.rounds(2)] == ["refused", "promoted"]


def test_without_the_train_extra_it_collects_and_says_how_to_adapt_elsewhere(live):
    live.runner.unavailable = lambda: "the 'train' extra is not installed"
    live.start(**EAGER)
    live.feed(Sensor("pump"), "normal", 300)
    status = live.status(lambda status: status.buffered)
    assert "edgeda buffer export" in status.adaptation
    assert not live.runner.jobs


def test_a_model_with_the_owners_own_encoder_says_that_it_cannot_adapt(live, model, tmp_path):
    own = new_version(model, tmp_path / "own")
    (own / "run" / "run.json").write_text('{"spec": {"encoder": "custom"}}')
    live.start(own, **EAGER)
    live.feed(Sensor("pump"), "normal", 40)
    with pytest.raises(UsageError, match="your own encoder"):
        live.control.adapt_now("pump")
    live.let_rounds_be_due()
    assert "off, as the model has your own encoder" in live.status().adaptation
    assert not live.runner.jobs


def test_rounds_run_the_method_that_serve_was_given(live):
    methods, run = [], live.runner.run
    live.runner.run = lambda job, cancelled: methods.append(job.method) or run(job, cancelled)
    live.start(method="two-stage:align=coral")
    live.feed(Sensor("pump"), "normal", 4)
    live.control.adapt_now("pump")
    live.rounds(1)
    assert methods == ["two-stage:align=coral"]


def run_statement(statement, folder, timeout=60, memory=10**9):
    """Runs it in a round's process, where `adapt` would run."""
    job = RoundJob("pump", folder, folder, {}, timeout, memory, method=statement)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(child, "ENTRY", "support.round_process")
        patch.setenv("PYTHONPATH", TESTS, prepend=os.pathsep)
        return LocalRunner().run(job, threading.Event())


@pytest.mark.parametrize(
    ("statement", "timeout", "reason"),
    [
        ("time.sleep(600)", 0.3, "--round-timeout"),
        ("x = b'1' * 150_000_000; time.sleep(600)", 60, "--round-memory"),
        ("os.kill(os.getpid(), 9)", 60, "signal 9"),
        ("1 / 0", 60, "ZeroDivisionError"),
        ("os._exit(3)", 60, "ended with 3"),
    ],
    ids=["slow", "greedy", "killed", "crashed", "mute"],
)
def test_a_round_that_goes_wrong_ends_with_its_reason(tmp_path, statement, timeout, reason):
    with pytest.raises(RoundError, match=reason):
        run_statement(statement, tmp_path, timeout, 100 * 10**6)


def test_the_parents_memory_does_not_count_against_a_round(tmp_path):
    held = b"1" * 150_000_000
    assert run_statement("time.sleep(0.5)", tmp_path, memory=len(held) - 10**7).reason == "It ran."


def test_a_round_runs_at_low_priority_and_without_the_password(tmp_path, monkeypatch):
    monkeypatch.setenv(PASSWORD_VARIABLE, "hunter2")
    statement = f"raise ValueError(os.nice(0), os.environ.get({PASSWORD_VARIABLE!r}))"
    with pytest.raises(RoundError, match=rf"\({min(19, os.nice(0) + 10)}, None\)"):
        run_statement(statement, tmp_path)


def test_a_round_ends_with_a_gateway_that_is_killed(serve, broker, tmp_path):
    prelude = f"""
import os
from edgeda.runtime.gateway.rounds import child, runner
os.environ["PYTHONPATH"] = os.pathsep.join([{TESTS!r}, os.environ.get("PYTHONPATH", "")])
child.ENTRY = "support.round_process"
statement = "os.symlink(str(os.getpid()), 'pid'); time.sleep(600)"
runner.RoundJob.arguments = lambda _: child.Arguments("", "", {{}}, statement, "")
"""
    gateway = serve("--adapt-every", "0s", "--min-windows", 5, prelude=prelude).ready()
    Sensor("pump").send(broker.listen(), "normal", 300)
    until((tmp_path / "pid").is_symlink)
    gateway.kill()
    program = Path("/proc") / (tmp_path / "pid").readlink() / "exe"
    until(lambda: not program.exists())
