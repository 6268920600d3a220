"""Real commands and real recordings, with workers killed at bad moments."""

import signal
from contextlib import closing, suppress
from threading import Event

import numpy as np
import psutil
import pytest
from distributed import Client

from edgeda.firmware_bridge.transports.broker import Broker
from edgeda.runtime.data import load_windows, save_windows
from edgeda.runtime.gateway.control import Control
from edgeda.runtime.gateway.rounds.child import RoundError
from edgeda.runtime.gateway.rounds.runner import LocalRunner, RoundJob
from edgeda.runtime.model_folder.manifest import read_manifest
from edgeda.runtime.prediction import evaluate
from edgeda.runtime.remote.keys import Identity, Trusted
from edgeda.runtime.remote.protocol import ROOT
from edgeda.runtime.remote.runner import Link, RemoteRunner
from edgeda.runtime.windows import Windows
from support.broker import until
from support.remote import HOP, Site, train_on_a_right_wrist, write_left_wrist

PATIENCE = 240


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return train_on_a_right_wrist(tmp_path_factory.mktemp("wrist"))


@pytest.mark.timeout(900)
def test_two_gateways_without_torch_adapt_every_device_though_workers_are_killed(
    model, broker, tmp_path
):
    devices = {}

    def ask_for_rounds(*pairs):
        for gateway, person in pairs:
            stream, test = write_left_wrist(tmp_path, person)
            site.stream(gateway, f"wrist{person}", stream)
            Control(tmp_path / gateway).adapt_now(f"wrist{person}")
            devices[f"wrist{person}"] = gateway, test

    def all_rounds():
        rounds = [each for name in ("north", "south") for each in site.status(name).rounds]
        return len(rounds) >= len(devices) and rounds

    def freeze_adapters():
        """No job can end until they go on."""
        running = (site.started[name] for name in ("a", "b") if site.started[name].poll() is None)
        children = [child for each in running for child in psutil.Process(each.pid).children()]
        for child in children:
            child.suspend()
        return children

    def busy_dask_worker():
        busy = [address for address, stacks in dask.call_stack().items() if stacks]
        return busy and dask.scheduler_info(n_workers=-1)["workers"][busy[0]]["name"]

    with Site(tmp_path, broker) as site:
        scheduler = site.start_dask({"a": (), "b": ()})
        first = site.start_worker("first", "--scheduler", scheduler)
        for name in ("north", "south"):
            site.start_gateway(name, model, "--worker-timeout", "4s")
        ask_for_rounds(("north", 1), ("south", 2), ("north", 8), ("south", 9))
        until(all_rounds, PATIENCE)

        frozen = freeze_adapters()
        ask_for_rounds(("north", 5))
        with closing(Client(scheduler, set_as_default=False)) as dask:
            victim = site.started[until(busy_dask_worker, PATIENCE)]
        orphans = psutil.Process(victim.pid).children()
        victim.kill()
        victim.wait()
        _thaw(frozen)
        until(all_rounds, PATIENCE)
        until(lambda: all(map(_has_ended, orphans)))

        frozen = freeze_adapters()
        ask_for_rounds(("south", 6))
        site.wait_for_log("first", "south/wrist6: adapting")
        first.kill()
        second = site.start_worker("second", "--scheduler", scheduler)
        _thaw(frozen)
        rounds = until(all_rounds, PATIENCE)
        assert "south/wrist6: promoted" in site.log("second")

        served = {d.id: d.model for name in ("north", "south") for d in site.status(name).devices}
        for process in (second, site.started["north"], site.started["south"]):
            process.send_signal(signal.SIGTERM)
            assert process.wait() == 0

    assert sorted(each.domain for each in rounds) == sorted(devices)
    gains = []
    for each in rounds:
        assert each.outcome == "promoted", each
        gateway, test = devices[each.domain]
        adapted = tmp_path / gateway / "models" / served[each.domain]
        assert read_manifest(adapted).lineage.parent == read_manifest(model).version
        before, after = (evaluate(it, test, hop=HOP).macro_f1 for it in (model, adapted))
        print(f"{each.domain}: macro-F1 {before:.3f} to {after:.3f} in {each.seconds} s")
        gains.append(after - before)
    assert np.mean(gains) > 0.1


def test_nothing_leaves_a_gateway_that_names_no_worker(model, broker, tmp_path):
    listener = broker.listen(f"{ROOT}/#", "edgeda/gateway/north/status")
    with Site(tmp_path, broker) as site:
        site.start_worker("worker")
        flags = ("--adapt-every", "1s", "--min-windows", 1)
        site.start_gateway("north", model, *flags, remote=False)
        site.stream("north", "wrist", write_left_wrist(tmp_path, 1)[0])
        assert "'train' extra is not installed" in site.status("north").adaptation
        site.started["north"].terminate()
        assert listener.wait_for(count=2) == [b"online", b"offline"]


def _thaw(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.resume()


def _has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.timeout(600)
def test_a_remote_round_gives_the_very_model_of_a_local_one(model, broker, tmp_path):
    windows = load_windows(write_left_wrist(tmp_path, 8)[0], hop=HOP)

    def play(runner, name, target):
        folder = tmp_path / name
        folder.mkdir()
        save_windows(folder / "target.npz", target)
        job = RoundJob(
            "wrist", model, folder, {"target": folder / "target.npz"}, PATIENCE, 4 * 10**9
        )
        return runner.run(job, Event()), job.out

    with Site(tmp_path, broker) as site:
        worker = site.start_worker("worker", "--device", "cpu")
        keys = (
            Identity.load(tmp_path / "gateways/north.key"),
            Trusted.load([tmp_path / "worker.pub"]),
        )
        with RemoteRunner(Link(Broker.from_url(broker.url), *keys)) as remote:
            with pytest.raises(RoundError, match=r"On the worker: .*NaN"):
                play(remote, "broken", Windows(windows.x * np.nan, windows.signal))
            refusal, nothing = play(remote, "few", windows.take(np.arange(10)))
            verdict, theirs = play(remote, "remote", windows)
        # The third job met the process that the first two had used.
        (child,) = psutil.Process(worker.pid).children()
        worker.terminate()
        assert worker.wait() == 0
        assert not child.is_running()
    assert not list(tmp_path.glob("edgeda-job-*"))
    assert not refusal.promoted
    assert not nothing.exists()
    local, ours = play(LocalRunner(), "local", windows)
    assert local.promoted
    assert verdict == local
    assert read_manifest(theirs).checksums == read_manifest(ours).checksums
