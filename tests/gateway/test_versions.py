"""Lineage, rollback, pins and pruning."""

import json
import random
from contextlib import suppress

import pytest

from edgeda.core.errors import ModelError, UsageError
from edgeda.runtime.gateway.store.folder import StateFolder
from edgeda.runtime.gateway.store.versions import BASE, Versions
from edgeda.runtime.model_folder.manifest import read_manifest
from support.gateway import Sensor, new_version, parsed


@pytest.fixture
def versions(model, tmp_path):
    folder = StateFolder(tmp_path / "edgeda-state")
    folder.create()
    found = Versions(folder, keep=3)
    found.adopt(model)
    return found


@pytest.fixture
def another(model, tmp_path_factory):
    return lambda **changes: new_version(model, tmp_path_factory.mktemp("v") / "model", **changes)


def serving(versions, domain):
    return versions.read().current(domain).name


def test_install_list_roll_back_and_pin_while_serving(live, cli, another):
    live.start()
    pump = Sensor("pump")

    def answers():
        live.feed(pump, "normal", 2)
        live.listener.wait_for("edgeda/pump/prediction", pump.windows)
        return parsed(live.listener, "edgeda/pump/prediction")[-1]["model"]

    assert answers() == "v1"
    cli("models", "install", another(), "--device", "pump")
    assert answers() == "v2"
    cli("models", "install", another())
    assert answers() == "v3"
    cli("models", "rollback")
    assert answers() == "v2"
    cli("models", "pin", "v1", "--device", "pump")
    assert answers() == "v1"
    assert "pinned" in cli("models", "rollback", "--device", "pump", status=2).err
    listed = json.loads(cli("models", "list", "--json").out)
    assert [(v["name"], v["domain"], v["parent"], v["standing"]) for v in listed] == [
        ("v1", "", None, "serving"),
        ("v3", "", "v1", "rolled back"),
        ("v2", "pump", "v1", "earlier"),
    ]
    cli("models", "unpin", "--device", "pump")
    assert answers() == "v2"
    assert "Installed by the owner" in cli("models", "list").out


def test_a_restart_undoes_no_rollback_but_a_new_model_is_taken_up(versions, another):
    versions.adopt(second := another())
    versions.rollback(BASE)
    versions.adopt(second)
    Versions(StateFolder(versions.index_path.parents[1]), keep=4).adopt(second)
    assert serving(versions, BASE) == "v1"
    versions.adopt(another())
    assert serving(versions, BASE) == "v3"


def test_a_result_that_equals_a_rolled_back_model_is_refused(versions, another):
    versions.promote(result := another(), "pump", "v1", "")
    versions.rollback("pump")
    with pytest.raises(UsageError, match="rolled back"):
        versions.promote(result, "pump", "v1", "")
    with pytest.raises(UsageError, match="nothing to roll back"):
        versions.rollback("pump")


def test_old_versions_are_pruned_and_share_their_files(versions, another, cli):
    for _ in range(6):
        cli("models", "install", another(), "--device", "pump")
    folders = sorted(versions.index_path.parent.glob("v*"))
    assert [folder.name for folder in folders] == ["v1", "v5", "v6", "v7"]
    assert len({(folder / "run" / "source.npz").stat().st_ino for folder in folders}) == 1


def test_a_model_of_another_signal_is_refused(versions, model, another):
    signal = json.loads((model / "manifest.json").read_text())["signal"]
    with pytest.raises(ModelError, match="new --state"):
        versions.install(another(signal=signal | {"rate": 100.0}))
    assert serving(versions, BASE) == "v1"


@pytest.mark.parametrize("part", ["v2/model.int8.onnx", "index.json"])
def test_damage_among_the_versions_does_not_stop_serving(live, versions, another, part):
    versions.install(another(), "pump")
    (damaged := versions.index_path.parent / part).unlink()
    damaged.write_bytes(b"\0" * 100)
    live.start()
    live.feed(Sensor("pump"), "normal", 4)
    assert live.device("pump").model == "v1"
    assert "damaged" in live.status().problems[0]


@pytest.mark.parametrize("seed", range(3))
def test_after_any_commands_every_domain_has_a_whole_model(versions, another, seed):
    rng, models = random.Random(seed), [another() for _ in range(4)]
    for _ in range(50):
        domain, made = rng.choice([BASE, "a", "b"]), rng.choice(models)
        commands = [
            (versions.install, made, domain),
            (versions.promote, made, domain or "a", serving(versions, domain or "a"), ""),
            (versions.rollback, domain),
            (versions.pin, domain, f"v{rng.randint(1, versions.read().issued)}"),
            (versions.unpin, domain),
            (versions.erase, domain or "b"),
        ]
        command, *arguments = rng.choice(commands)
        with suppress(UsageError):
            command(*arguments)
        index = versions.read()
        for each in (BASE, "a", "b"):
            current = index.current(each)
            assert read_manifest(versions.path(current)).version == current.digest
        named = {version.name for line in index.lines.values() for version in line.versions}
        assert {path.name for path in versions.index_path.parent.glob("v*")} == named
