import json
from dataclasses import replace

import numpy as np
import pytest

from edgeda.core.errors import DataError, UsageError
from edgeda.runtime.data import save_windows
from edgeda.runtime.model_folder.manifest import read_manifest
from edgeda.runtime.windows import Windows
from edgeda.toolkit.adaptation.models import adapt
from edgeda.toolkit.adaptation.rehearsal import HARM
from edgeda.toolkit.bench.buffers import BUFFERS, blending
from edgeda.toolkit.runs import Run
from support.fields import BEARING, WATCH, bearing, f1, guesses, only, unlabeled, wearer


def test_the_command_adapts_to_a_mirrored_wrist(cli, tmp_path, watch_model, other_wrist):
    field, test = other_wrist
    save_windows(tmp_path / "field.npz", unlabeled(field))
    out = cli("adapt", watch_model, "--target", "field.npz", "--out", "new", "--json").out
    verdict, manifest = json.loads(out), read_manifest(tmp_path / "new")
    assert verdict["promoted"]
    assert "mirrored" in verdict["reason"]
    for column in ("before", "after"):
        assert sum(it[column] for it in verdict["classes"]) == verdict["windows"] == len(field)
    assert manifest.lineage.parent == verdict["parent"] == read_manifest(watch_model).version
    assert f1(watch_model, test) < 0.7
    assert f1(tmp_path / "new", test) > 0.9
    assert (tmp_path / "new" / "report.html").exists()


def test_rare_classes_are_enough(tmp_path, watch_model, other_wrist):
    field, test = other_wrist
    x = BUFFERS["skew-90"](field, 0, np.random.default_rng(0))
    assert adapt(watch_model, Windows(x, WATCH), tmp_path / "new").promoted
    assert f1(tmp_path / "new", test) > f1(watch_model, test) + 0.2


@pytest.mark.parametrize("buffer", ["one-class", "noise", "dead-axis"])
def test_a_poor_buffer_leaves_the_model_as_it_was(tmp_path, watch_model, other_wrist, buffer):
    x = BUFFERS[buffer](other_wrist[0], 2, np.random.default_rng(0))
    verdict = adapt(watch_model, Windows(x, WATCH), tmp_path / "new")
    assert not verdict.promoted
    assert verdict.version == read_manifest(watch_model).version
    graph = "model.int8.onnx"
    assert (tmp_path / "new" / graph).read_bytes() == (watch_model / graph).read_bytes()


def test_a_buffer_with_a_handful_of_other_windows_does_no_harm(tmp_path, watch_model, other_wrist):
    field, test = other_wrist
    x = BUFFERS["thinned"](field, 2, np.random.default_rng(0))
    adapt(watch_model, Windows(x, WATCH), tmp_path / "new")
    assert f1(tmp_path / "new", test) > f1(watch_model, test) - HARM


def test_every_round_starts_from_the_source_model(tmp_path, watch_model, other_wrist):
    assert adapt(watch_model, unlabeled(other_wrist[0]), tmp_path / "one").promoted
    field, test = wearer(4, "left")
    assert adapt(tmp_path / "one", unlabeled(field), tmp_path / "two").promoted
    origin, kept = Run.load(watch_model / "run").network, Run.load(tmp_path / "two" / "run").before
    assert np.array_equal(origin.predict(test.windows.x)[0], kept.predict(test.windows.x)[0])
    assert f1(tmp_path / "two", test) > 0.9


def test_a_few_labels_fix_two_swapped_classes(tmp_path, watch_model, other_wrist):
    field, test = (replace(it, y=np.array([1, 0, 2, 3, 4, 5, 6])[it.y]) for it in other_wrist)
    few = field.take(np.concatenate([np.flatnonzero(field.y == it)[::4][:5] for it in (0, 1)]))
    assert adapt(watch_model, unlabeled(field), tmp_path / "new", labels=few).promoted
    assert f1(tmp_path / "new", test) > 0.9
    again = adapt(tmp_path / "new", unlabeled(field), tmp_path / "again", labels=few, seed=1)
    assert not again.promoted
    assert "already learned your 10 labelled windows" in again.reason


def test_an_intermediate_domain_is_used(tmp_path, watch_model, other_wrist):
    field, test = other_wrist
    via = [unlabeled(wearer(10, "left")[0])]
    assert adapt(watch_model, unlabeled(field), tmp_path / "new", via=via).promoted
    assert f1(tmp_path / "new", test) > 0.9


def test_a_named_method_is_gated_too(tmp_path, watch_model, other_wrist):
    field, test = other_wrist
    verdict = adapt(watch_model, unlabeled(field), tmp_path / "new", method="darsd:steps=2")
    assert not verdict.promoted
    assert f1(tmp_path / "new", test) == f1(watch_model, test)


def test_one_declared_class_ends_false_alarms(tmp_path, bearing_model):
    healthy, test = only(bearing(100, seed=1, hum=1.5), 0), bearing(seed=2, hum=1.5)
    assert np.mean(guesses(bearing_model, only(test, 0)) != 0) > 0.5
    assert not adapt(bearing_model, healthy.windows, tmp_path / "unaided").promoted
    assert adapt(bearing_model, healthy.windows, tmp_path / "new", known="Normal").promoted
    assert np.mean(guesses(tmp_path / "new", only(test, 0)) != 0) < 0.1
    assert np.mean(guesses(tmp_path / "new", only(test, 1, 3)) == 0) <= 0.01
    # This fault rings in the band of the machine's own hum, which partly masks it.
    assert np.mean(guesses(tmp_path / "new", only(test, 2)) == 0) < 0.25


def test_a_growing_fault_is_not_adapted_away(tmp_path, bearing_model):
    field, fault = bearing(seed=1, hum=0.3), only(bearing(seed=2, hum=0.3), 1)
    model = bearing_model
    for number, x in enumerate(blending(field, 0, 1, 4, np.random.default_rng(0))):
        adapt(model, Windows(x, BEARING), tmp_path / str(number))
        model = tmp_path / str(number)
    assert np.mean(guesses(model, fault) == 1) >= np.mean(guesses(bearing_model, fault) == 1) > 0.9


def test_three_labels_start_a_round_and_only_one(tmp_path, watch_model, other_wrist):
    field = other_wrist[0]
    few = field.take(np.flatnonzero(guesses(watch_model, field) != field.y)[:3])
    first = adapt(watch_model, None, tmp_path / "one", labels=few)
    assert (first.promoted, first.windows, first.labelled) == (True, 3, 3)
    assert "your 3 labelled" in first.reason
    assert (guesses(tmp_path / "one", few) == few.y).all()
    again = adapt(tmp_path / "one", None, tmp_path / "two", labels=few)
    assert (again.promoted, again.version) == (False, first.version)
    assert "already learned your 3" in again.reason


def test_mistakes_are_named_and_write_nothing(tmp_path, bearing_model):
    windows, out = bearing(10).windows, tmp_path / "new"
    with pytest.raises(DataError, match="no class 'fine'"):
        adapt(bearing_model, windows, out, known="fine")
    with pytest.raises(UsageError, match="must be unlabeled"):
        adapt(bearing_model, bearing(10), out)
    with pytest.raises(UsageError, match="does not adapt"):
        adapt(bearing_model, windows, out, method="source-only")
    with pytest.raises(UsageError, match="own folder"):
        adapt(bearing_model, windows, bearing_model / "new")
    assert not out.exists()
    assert "Too little data" in adapt(bearing_model, windows.take(np.arange(5)), out).reason
