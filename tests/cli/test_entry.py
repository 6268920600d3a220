import os
import subprocess
import sys
import tomllib
from pathlib import Path

import typer

from edgeda.cli.main import app
from support.signals import write_recording

HEAVY = {"numpy", "onnxruntime", "torch", "paho", "msgspec"}


def imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "edgeda.cli", *arguments]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    return {line.split("|")[-1].strip().split(".")[0] for line in lines}


def test_help_imports_nothing_heavy():
    assert not imported_by("--help") & HEAVY


def test_predict_and_evaluate_import_no_training_library(model_folder, tmp_path):
    write_recording(tmp_path / "take.csv")
    modules = imported_by("evaluate", model_folder, tmp_path / "take.csv")
    assert "onnxruntime" in modules
    assert not modules & {"torch", "onnx", "sklearn"}


def test_onnxruntime_starts_no_telemetry(model_folder, tmp_path):
    """Its uploader would leave a session file and a device id in these folders."""
    write_recording(tmp_path / "take.csv")
    (home := tmp_path / "home").mkdir()
    command = [sys.executable, "-m", "edgeda.cli", "predict", model_folder, "take.csv"]
    subprocess.run(command, cwd=tmp_path, env={"HOME": home, "TMPDIR": home}, check=True)
    assert not list(home.iterdir())


def test_every_command_has_help(cli):
    def walk(command, names):
        assert command.help, names
        assert "Usage: edgeda" in cli(*names, "--help").out
        for name, inner in getattr(command, "commands", {}).items():
            walk(inner, (*names, name))

    walk(typer.main.get_command(app), ())


def test_version(cli):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert cli("--version").out == f"edgeda {project['version']}\n"


def test_a_closed_pipe_ends_quietly(model_folder, tmp_path):
    write_recording(tmp_path / "take.csv")
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "edgeda.cli", "predict", model_folder, "take.csv"]
    result = subprocess.run(command, cwd=tmp_path, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (result.returncode, result.stderr) == (1, b"")
