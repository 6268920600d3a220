import json
from dataclasses import replace

import numpy as np
import pytest

from edgeda.core.errors import DataError
from edgeda.core.signal import Signal
from edgeda.runtime.data import save_windows
from edgeda.runtime.windows import LabeledWindows, Windows
from edgeda.toolkit.adaptation.rehearsal import Rehearsal
from edgeda.toolkit.adaptation.teacher import Boldness
from edgeda.toolkit.adaptation.validation import validate
from edgeda.toolkit.methods.holdout import join
from edgeda.toolkit.training import train


def meters(**offsets):
    """Three levels, which each meter reads with its own offset."""
    rng, y, parts = np.random.default_rng(0), np.arange(120) % 3, []
    for name, offset in offsets.items():
        x = (offset + y[:, None, None] + rng.normal(0, 0.1, (120, 2, 4))).astype(np.float32)
        windows = Windows(x, Signal(("a", "b"), 1.0, 4), domain=np.full(120, name))
        parts.append(LabeledWindows(windows, y, ("low", "mid", "high")))
    return join(parts)


def test_the_command_scores_each_domain_before_and_after(cli, tmp_path):
    save_windows(tmp_path / "meters.npz", meters(old=0, new=0.8))
    found = json.loads(cli("validate", "meters.npz", "--method", "auto:steps=80", "--json").out)
    assert [it["domain"] for it in found["domains"]] == ["new", "old"]
    assert all(it["before"] < 0.6 < 0.9 < it["after"] for it in found["domains"])
    assert found["worst"]["after"] == min(it["after"] for it in found["domains"])


def test_data_that_names_nobody_is_refused():
    data = meters(only=0)
    with pytest.raises(DataError, match="--layout"):
        validate(replace(data, windows=replace(data.windows, domain=None)))


def test_the_hold_out_score_is_that_of_a_network_that_never_saw_the_domain():
    data = meters(a=0, b=0.1, c=0.8)
    run = train(data, method="auto:steps=60", device="cpu")
    assert set(run.holdout.windows.domain) == {"c"}
    assert run.holdout_scores.macro_f1 < 0.6
    assert len(Rehearsal.from_arrays(run.arrays).scores) == 3
    assert "rehearsal on 3" in run.notes[-1]


@pytest.mark.parametrize(
    ("scores", "boldness"),
    [
        ([], None),
        ([[0.5, 0.5, 0.6, 0.9]], Boldness.BOLD),
        ([[0.8, 0.8, 0.85, 0.855]], Boldness.CAREFUL),
        ([[0.6, 0.6, 0.65, 0.9], [0.9, 0.9, 0.9, 0.7]], Boldness.CAREFUL),
        ([[0.8, 0.8, 0.75, 0.6]], Boldness.TURNS_ONLY),
    ],
)
def test_the_rehearsal_sets_the_boldness(scores, boldness):
    assert Rehearsal(np.array(scores).reshape(-1, 4)).boldness == boldness
