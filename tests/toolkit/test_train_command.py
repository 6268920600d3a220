import json
import os
import signal
import subprocess
import sys

import pytest

from edgeda.runtime.model import Model
from edgeda.toolkit.runs import Run
from support.signals import CLASSES, write_recording


@pytest.fixture(autouse=True)
def _recordings(tmp_path):
    for seed, name in enumerate(("source", "middle", "target")):
        write_recording(tmp_path / f"{name}.csv", seed=seed, tilt=0.2 * seed)


def test_recordings_to_a_run_and_its_report(cli, tmp_path):
    flags = "--target target.csv --via middle.csv --method two-stage --align coral --steps 30"
    found = json.loads(cli("train", "source.csv", *flags.split(), "--batch", 8, "--json").out)
    (folder,) = (tmp_path / "runs").iterdir()
    run = Run.load(folder)
    assert tmp_path / found["run"] == folder
    assert run.classes == CLASSES
    assert set(run.history) == {"source", "task", "coral 1", "coral 2"}
    assert found["source_holdout_macro_f1"] > 0.9
    assert "via 1, predicted" in (tmp_path / found["report"]).read_text("utf-8")


def test_the_default_needs_no_target_and_overwrites_only_when_asked(cli, tmp_path):
    command = ["train", "source.csv", "--steps", 2, "--window", 64, "--rate", 25, "--out", "run"]
    assert "The run is in run" in cli(*command).out
    run = Run.load(tmp_path / "run")
    assert (run.signal.window, run.signal.rate, run.target) == (64, 25, None)
    assert "already exists" in cli(*command, status=2).err
    cli(*command, "--overwrite", "--seed", 4)
    assert Run.load(tmp_path / "run").seed == 4


@pytest.mark.parametrize(
    ("flags", "tried"),
    [
        ("--method dann --tune", ["learning_rate=0.0001", "learning_rate=0.01"]),
        ("--via middle.csv --candidate coral --candidate two-stage", ["coral", "two-stage"]),
    ],
)
def test_tuning_says_what_it_tried(flags, tried, cli):
    command = f"train source.csv --target target.csv --steps 2 --batch 4 --json {flags}"
    found = json.loads(cli(*command.split()).out)
    assert all(candidate in found["notes"][0] for candidate in [*tried, found["method"]])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("absent.csv", "absent.csv"),
        ("single.csv", "only one class"),
        ("source.csv --window 1200", "too few windows"),
        ("source.csv --target narrow.csv", "acc_z"),
        ("source.csv --via middle.csv", "--target"),
        ("source.csv --method darsd", "--target"),
        ("source.csv --method darsd --target target.csv --without everything", "everything"),
    ],
)
def test_a_mistake_gets_one_message_and_writes_nothing(arguments, cause, cli, tmp_path):
    write_recording(tmp_path / "single.csv", ["rattle"])
    rows = (tmp_path / "target.csv").read_text().splitlines()
    (tmp_path / "narrow.csv").write_text("\n".join(row.rsplit(",", 2)[0] for row in rows))
    (line,) = cli("train", *arguments.split(), status=2).err.splitlines()
    assert cause in line
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize("labelled", [False, True])
def test_healthy_data_alone_gives_a_monitor(labelled, cli, tmp_path):
    write_recording(tmp_path / "healthy.csv", ["normal"] * 8)
    if not labelled:
        rows = (tmp_path / "healthy.csv").read_text().splitlines()
        (tmp_path / "healthy.csv").write_text("\n".join(row.rsplit(",", 1)[0] for row in rows))
    assert "monitor" in cli("train", "healthy.csv", "--target", "target.csv", status=2).err
    assert "the labels are missing" in cli("train", "healthy.csv").err
    assert "monitor" in cli("export", "--c", "code", status=2).err
    assert not (tmp_path / "models").exists()
    cli("export", "--out", "model")
    assert Model.load(tmp_path / "model").manifest.classes == ("normal", "anomaly")
    adapting = ["adapt", "model", "--target", "target.csv", "--out", "new"]
    assert "is a monitor" in cli(*adapting, status=2).err


def test_the_normal_class_goes_from_the_run_to_the_model(cli, tmp_path):
    cli("train", "source.csv", "--steps", 2, "--normal", "Wobble", "--kind", "vibration")
    cli("export", "--out", "model")
    manifest = Model.load(tmp_path / "model").manifest
    assert (manifest.normal, manifest.kind) == ("wobble", "vibration")


def test_ctrl_c_leaves_nothing_behind(tmp_path):
    before = set(tmp_path.iterdir())
    command = "-m edgeda.cli train source.csv --method source-only --steps 50000"
    with subprocess.Popen(
        [sys.executable, *command.split()],
        cwd=tmp_path,
        env=os.environ | {"FORCE_COLOR": "1", "TERM": "xterm"},
        stderr=subprocess.PIPE,
        # A job started in the background would inherit an ignored Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        shown = b""
        while b"%" not in shown and process.poll() is None:
            shown += process.stderr.read1()
        process.send_signal(signal.SIGINT)
        assert b"Traceback" not in process.communicate()[1]
    assert process.returncode == 130
    assert set(tmp_path.iterdir()) == before
