import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from edgeda import workspace
from edgeda.runtime.model_folder.manifest import MANIFEST, SERVED_FILES, read_manifest
from support.signals import write_recording


def test_train_then_export_need_no_arguments(cli, tmp_path):
    write_recording(tmp_path / "take.csv")
    write_recording(tmp_path / "test.csv", seed=1)
    Path("edgeda.toml").write_text(
        '[train]\nsource = "take.csv"\nmethod = "source-only"\nsteps = 60\n'
        '[export]\nnormal = "wobble"\n'
    )
    cli("train")
    out, err = cli("export")
    model = workspace.newest_model()
    assert read_manifest(model).normal == "wobble"
    assert all(fact in out for fact in (str(model), "KB", "µs", "int8 agrees with float"))
    assert "holds no recorded sample" in err
    assert json.loads(cli("evaluate", model, "test.csv", "--json").out)["macro_f1"] > 0.9
    assert "Scores on test.csv" in (model / "report.html").read_text()

    bare = json.loads(cli("export", model, "--out", "bare", "--no-training-data", "--json").out)
    assert {path.name for path in Path("bare").iterdir()} <= {
        *SERVED_FILES,
        MANIFEST,
        "report.html",
        "sensor.bin",
    }
    assert bare["version"] == read_manifest(model).version
    assert bare["checks"]["agreement"] >= 0.99
    assert 0 < bare["int8"]["bytes"] < bare["float"]["bytes"]
    assert "contains recordings" in cli("export", "--out", "own", "--keep-recordings").err
    assert "already exists" in cli("export", "--out", "bare", status=2).err


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_command_leaves_nothing(tmp_path, number):
    program = """
import pathlib, signal, time
from edgeda.core.outputs import staged
from edgeda.cli.main import app, main

@app.command()
def slow():
    with staged(pathlib.Path("out")) as folder:
        folder.mkdir()
        print("writing", flush=True)
        time.sleep(100)

signal.signal(signal.SIGINT, signal.default_int_handler)
main()
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-c", program, "slow"], cwd=tmp_path, **pipes
    ) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert process.communicate() == (b"", b"")
    assert process.returncode == 128 + number
    assert not list(tmp_path.iterdir())
