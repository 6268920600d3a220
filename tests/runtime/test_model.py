import json

import numpy as np
import pytest

from edgeda.core.errors import DataError, ModelError
from edgeda.runtime import model as loader
from edgeda.runtime.model import Model
from edgeda.runtime.model_folder.manifest import GRAPHS, MANIFEST, SERVED_FILES, VECTORS, checksum
from support.signals import labeled_windows


def edit_manifest(folder, **changes):
    path = folder / MANIFEST
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def reseal(folder):
    sums = {name: checksum((folder / name).read_bytes()) for name in SERVED_FILES}
    edit_manifest(folder, checksums=sums)


def expect_other_results(folder, precision):
    """The stored results now differ from this CPU's, as they would on one that saturates."""
    vectors = dict(np.load(folder / VECTORS))
    vectors[f"{precision}_embedding"] *= 1.2
    np.savez(folder / VECTORS, **vectors)
    reseal(folder)


def pretend_times(monkeypatch, int8, float32):
    calls = []
    monkeypatch.setattr(loader, "_int8_is_slower", {})
    monkeypatch.setattr(loader, "best_seconds", lambda *_: calls.append(1) or [int8, float32])
    return calls


def test_it_classifies_unseen_windows_and_flags_strange_ones(model_folder):
    model, data = Model.load(model_folder), labeled_windows(seed=5)
    probabilities, embedding = model.run(data.windows.x)
    assert np.mean(probabilities.argmax(axis=1) == data.y) > 0.95
    assert np.mean(model.novelty(embedding) > 1) < 0.1
    noise = np.random.default_rng(0).normal(0, 3, (20, 3, 128))
    assert np.mean(model.novelty(model.run(noise).embedding) > 1) > 0.9


def test_a_window_gets_the_same_result_in_any_batch(model_folder):
    model, x = Model.load(model_folder), labeled_windows(seed=6).windows.x
    alone = np.concatenate([model.run(window[None]).probabilities for window in x])
    np.testing.assert_allclose(model.run(x).probabilities, alone, atol=1e-5)


def test_windows_of_another_shape_are_refused(model_folder):
    with pytest.raises(DataError, match=r"\(windows, 3, 128\).*\(2, 128, 3\)"):
        Model.load(model_folder).run(np.zeros((2, 128, 3), np.float32))


def test_int8_is_used_unless_plainly_slower_and_is_timed_once(model_folder, monkeypatch):
    calls = pretend_times(monkeypatch, int8=1.1, float32=1.0)
    assert [Model.load(model_folder).precision for _ in range(3)] == ["int8"] * 3
    assert len(calls) == 1
    pretend_times(monkeypatch, int8=2.0, float32=1.0)
    model = Model.load(model_folder)
    assert model.precision == "float"
    assert "slower" in model.notice


def test_float_is_used_where_int8_is_wrong(model_copy):
    expect_other_results(model_copy, "int8")
    model = Model.load(model_copy)
    assert model.precision == "float"
    assert "wrong" in model.notice
    with pytest.raises(ModelError, match=r"int8 graph .* fails its test vectors"):
        Model.load(model_copy, "int8")
    expect_other_results(model_copy, "float")
    with pytest.raises(ModelError, match=r"float graph .* fails its test vectors"):
        Model.load(model_copy)


def test_float_is_used_where_int8_cannot_be_opened(model_copy):
    (model_copy / GRAPHS["int8"]).write_bytes(b"no graph")
    reseal(model_copy)
    assert Model.load(model_copy).precision == "float"


@pytest.mark.parametrize("name", [*SERVED_FILES, MANIFEST])
@pytest.mark.parametrize("damage", ["missing", "empty", "cut short", "one byte"])
def test_a_damaged_file_is_named(model_copy, name, damage):
    path = model_copy / name
    content = path.read_bytes()
    path.unlink()
    if damage != "missing":
        damaged = {"empty": b"", "cut short": content[:200], "one byte": b"\xff" + content[1:]}
        path.write_bytes(damaged[damage])
    with pytest.raises(ModelError, match=name):
        Model.load(model_copy)


def test_a_manifest_that_does_not_fit_the_graph_is_refused(model_copy):
    edit_manifest(model_copy, classes=["one", "two"])
    with pytest.raises(ModelError, match="not the graph's"):
        Model.load(model_copy)


def test_a_later_format_is_refused_whatever_else_changed(model_copy):
    edit_manifest(model_copy, format=99, classes=None)
    with pytest.raises(ModelError, match=r"format 99.*Upgrade"):
        Model.load(model_copy)


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(ModelError, match="nowhere is not a model: there is no such folder"):
        Model.load(tmp_path / "nowhere")
