"""Fixtures for every test. Helpers that are not fixtures live in `support`."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support.broker import broker  # noqa: F401
from support.terminal import pty  # noqa: F401

# Tests run side by side, and so do the processes that they start.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(variable, "1")
# Some tests import onnxruntime before edgeda has switched its telemetry off.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public data sets, which is no part of the repository."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip(f"the public data sets are not in {folder}")
    return folder


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    """A model of `support.signals`, without `run/`. It is shared: do not change it."""
    from support.tiny import export_tiny

    return export_tiny(tmp_path_factory.mktemp("tiny") / "model")


@pytest.fixture
def model_copy(model_folder, tmp_path):
    return Path(shutil.copytree(model_folder, tmp_path / "model"))


@pytest.fixture
def edgeda(tmp_path):
    """Run the command line in `tmp_path`, and check its exit status."""

    def run(*arguments, status=0):
        command = [sys.executable, "-m", "edgeda.cli", *map(str, arguments)]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == status, result.stderr
        assert "Traceback" not in result.stderr, result.stderr
        return result

    return run


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd):
    """As `edgeda`, but inside this process, which spares the imports. Returns (out, err)."""
    from edgeda.cli.main import main

    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["edgeda", *map(str, arguments)])
        capfd.readouterr()
        handler = signal.getsignal(signal.SIGTERM)
        with pytest.raises(SystemExit) as ending:
            main()
        signal.signal(signal.SIGTERM, handler)
        output = capfd.readouterr()
        assert ending.value.code == status, output.err
        return output

    return run
