"""Installs outside the checkout. Dependencies are linked from this environment, not downloaded."""

import json
import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib.metadata import distribution, distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from support.broker import until
from support.signals import write_recording

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = ("api", "core", "export", "firmware_bridge", "runtime", "toolkit")


def run(*command, **options):
    result = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


class Environment:
    """A new virtual environment that holds edgeda, what it declares, and nothing else."""

    def __init__(self, folder, wheel, extra=""):
        venv.create(folder, symlinks=True)
        self.folder = folder
        self.site = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
        pip = (sys.executable, "-m", "pip", "--python", folder / "bin" / "python")
        run(*pip, "install", "--no-deps", "--no-index", "--no-compile", wheel)
        (installed,) = distributions(path=[str(self.site)])
        self._link_requirements(installed, {extra})

    def _link_requirements(self, package, extras):
        for needed in map(Requirement, package.requires or ()):
            if needed.marker and not any(needed.marker.evaluate({"extra": e}) for e in extras):
                continue
            found = package if needed.name == package.name else distribution(needed.name)
            tops = {path.parts[0] for path in found.files} - {"..", "__pycache__"}
            new = [top for top in tops if not (self.site / top).exists()]
            for top in new:
                (self.site / top).symlink_to(found.locate_file(top))
            if new or needed.extras:
                self._link_requirements(found, {"", *needed.extras})

    def command(self, *arguments):
        return [str(part) for part in (self.folder / "bin" / "edgeda", *arguments)]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """pip builds it from a git URL, out of a repository that holds the working tree's sources."""
    folder = tmp_path_factory.mktemp("repository")
    for name in PACKAGES:
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@localhost")
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--no-verify", "-m", "Test"]):
        run(*git, *step, cwd=folder)
    build = ("wheel", "--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir")
    run(sys.executable, "-m", "pip", *build, "-w", folder / "dist", f"git+{folder.as_uri()}")
    return next((folder / "dist").glob("*.whl"))


def test_an_install_runs_the_main_job_and_the_base_one_serves_without_torch(wheel, pty, tmp_path):
    full = Environment(tmp_path / "full", wheel, "train")
    base = Environment(tmp_path / "base", wheel)
    for name in PACKAGES:
        assert not (base.site / name).exists()
        for path in (ROOT / name).rglob("*"):
            if path.is_file() and path.suffix != ".pyc":
                inside = path.relative_to(ROOT / "api" if name == "api" else ROOT)
                assert (base.site / "edgeda" / inside).exists()
    assert not {"torch", "onnx", "sklearn"} & {path.name for path in base.site.iterdir()}

    rows = write_recording(tmp_path / "take.csv")
    run(*full.command("train", "take.csv", "--method", "source-only", "--steps", 60), cwd=tmp_path)
    run(*full.command("export", "--out", "models/first"), cwd=tmp_path)
    scores = run(*base.command("evaluate", "models/first", "take.csv", "--json"), cwd=tmp_path)
    assert json.loads(scores)["macro_f1"] > 0.9
    refusal = subprocess.run(base.command("train", "take.csv"), cwd=tmp_path, capture_output=True)
    assert refusal.returncode == 2
    assert b"'train' extra" in refusal.stderr

    lines = tmp_path / "predictions.jsonl"
    command = base.command("serve", "--serial", pty.port, "--rate", 50)
    with lines.open("w") as out:
        gateway = subprocess.Popen(command, cwd=tmp_path, stdout=out, stderr=subprocess.PIPE)
    try:
        pty.wait_until_opened()
        pty.write("".join(f"{x},{y},{z}\n" for x, y, z in rows[:640].tolist()).encode())
        until(lambda: lines.read_text().count("\n") == 9)
    finally:
        gateway.terminate()
        log = gateway.communicate()[1].decode()
    assert gateway.returncode == 0, log
    assert {json.loads(line)["label"] for line in lines.read_text().splitlines()} == {"normal"}
    assert "To adapt elsewhere" in log
