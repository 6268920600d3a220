import json
import tomllib

import numpy as np

from edgeda.project import draft_config
from edgeda.runtime.data import save_windows
from edgeda.runtime.data.summary import inspect_data
from support.file_forms import table
from support.signals import labeled_windows, samples, write_recording


def test_inspect_says_what_it_understood(cli, tmp_path):
    rows, t = samples("normal", 1000) * 9.81, np.arange(1000) / 53.27
    t[400:] += 5
    rows[700:703] = np.nan
    labels = np.repeat(["$walk$", "", "sit"], [500, 100, 400])
    (tmp_path / "a.csv").write_text(table(["t", "aZ", "aY", "aX", "label"], [t, *rows.T, labels]))
    found = json.loads(cli("inspect", "a.csv", "--json", "--plot", "a.png").out)
    assert (found["rate"], found["samples"], found["gaps"]) == (53.3, 1000, 2)
    assert found["channels"] == found["inferred_units"] == ["acc_x", "acc_y", "acc_z"]
    assert (found["units"][0], found["classes"]) == ("m/s^2", {"$walk$": 500, "sit": 400})
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    assert "already exists" in cli("inspect", "a.csv", "--plot", "a.png", status=2).err
    assert "acc_x    m/s^2 (inferred)" in cli("inspect", "a.csv").out


def test_inspect_without_a_clock_and_of_stored_windows(tmp_path):
    np.save(tmp_path / "a.npy", samples("normal", 300))
    assert inspect_data(tmp_path / "a.npy")[0].rate is None
    save_windows(tmp_path / "a.npz", labeled_windows(2))
    summary = inspect_data(tmp_path / "a.npz")[0]
    assert (summary.rate, summary.samples, summary.window) == (50, 768, 128)


def test_init_writes_settings_that_the_commands_accept(cli, tmp_path):
    for name in ("Source", "target"):
        (tmp_path / "data" / name).mkdir(parents=True)
        write_recording(tmp_path / "data" / name / "a.csv")
    assert "3 classes" in cli("init", "--units", "g").out
    text = (tmp_path / "edgeda.toml").read_text()
    assert tomllib.loads(text)["train"] == {
        "source": "data/Source",
        "target": "data/target",
        "window": 128,
        "rate": 50,
        "units": ["g"],
    }
    # Every command reads the whole file, so this also checks the keys that are commented out.
    lines = [line.removeprefix("# ") if " = " in line else line for line in text.splitlines()]
    (tmp_path / "edgeda.toml").write_text("\n".join(lines))
    assert "already exists" in cli("init", status=2).err


def test_odd_names_stay_text(tmp_path):
    path = tmp_path / 'a "b" \\ ü.csv'
    write_recording(path)
    path.write_text(path.read_text().replace("normal", "[x]\x1b = 1"))
    assert tomllib.loads(draft_config(path)[0])["train"]["source"] == str(path)
