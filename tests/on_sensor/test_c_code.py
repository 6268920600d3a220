"""The generated C against the int8 model, on this machine and on an emulated Cortex-M4."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import edgeda
from edgeda.core.errors import ModelError, UsageError
from edgeda.export import export_model, verify
from edgeda.export.c import export_c, files
from edgeda.export.c.compiling import cortex_m4_size, run_on_host
from edgeda.export.c.source import translate
from edgeda.runtime.model_folder.sensor_weights import read_sensor_weights
from support.firmware import C99, on_cortex_m4, run
from support.signals import labeled_windows


class Wrapped(nn.Module):
    """An untrained encoder with two dense layers after it."""

    def __init__(self, *layers):
        super().__init__()
        self.encoder = nn.Sequential(*layers)
        width = self.encoder(torch.ones(2, 3, 128)).shape[1]
        self.basis, self.classifier = nn.Linear(width, 8), nn.Linear(8, 3)

    def forward(self, x):
        embedding = self.basis(self.encoder(x))
        return (5 * self.classifier(embedding)).softmax(dim=1), embedding


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def exported(folder, *layers, data=None):
    export_model(Wrapped(*layers), folder / "model", data or labeled_windows(8), method="test")
    return edgeda.Model.load(folder / "model", "int8")


def mixed_windows(count=200):
    """Blends of two classes, so that many are close calls."""
    x = labeled_windows(count // 3, seed=5, tilt=0.3).windows.x
    share = np.random.default_rng(0).random((len(x), 1, 1), np.float32)
    return share * x + (1 - share) * x[::-1]


def test_a_cortex_m4_gives_the_int8_labels_within_its_flash_and_ram(tiny):
    x, model = mixed_windows(), edgeda.Model.load(tiny / "first", "int8")
    labels, instructions, stack = on_cortex_m4(tiny, x)
    assert len(set(labels)) == 3
    assert np.mean(labels == model.run(x).probabilities.argmax(axis=1)) >= 0.99
    flash, ram = cortex_m4_size(tiny)
    assert flash <= 28_000 and ram + x[0].nbytes <= 6000
    assert translate(model).memory + stack.max() <= ram
    assert 100_000 < instructions.max() < 1_300_000


def test_a_cortex_m4_gives_the_int8_labels_of_real_windows(shared_data, tmp_path):
    source, target = sorted((shared_data / "wedafall").glob("*/train.npz"))[:2]
    edgeda.export_run(edgeda.train(source, method="auto:encoder=tiny,steps=80"), tmp_path / "m")
    export_c(tmp_path / "m", tmp_path)
    model = edgeda.Model.load(tmp_path / "m", "int8")
    x = edgeda.load_windows(target, model.manifest.signal).x
    labels, _, _ = on_cortex_m4(tmp_path, x)
    assert np.mean(labels == model.run(x).probabilities.argmax(axis=1)) >= 0.99


def test_the_code_is_strict_c99_without_a_heap_and_knows_the_novelty(tiny):
    run("cc", *C99, "-c", "edgeda_model.c", cwd=tiny)
    needed = {
        name.strip("_") for name in run("nm", "-uj", tiny / "edgeda_model.o").decode().split()
    }
    assert needed <= {"expf", "logf", "powf", "sqrtf", "stack_chk_fail"}
    model, x = edgeda.Model.load(tiny / "first", "int8"), mixed_windows()
    x[0, 1, 5] = np.nan
    probabilities, novelty = run_on_host(tiny, x)
    assert not probabilities[0].any()
    np.testing.assert_allclose(novelty[1:], model.novelty(model.run(x[1:]).embedding), rtol=0.1)


ENCODERS = {
    "odd convolutions": lambda: [
        Apply(lambda x: 10 * x),
        nn.Conv1d(3, 6, 4, stride=3, padding=5, dilation=2),
        nn.Conv1d(6, 6, 3, groups=3, padding=1),
        nn.ReLU(),
        nn.Conv1d(6, 7, 1, bias=False),
        nn.Tanh(),
        nn.AdaptiveAvgPool1d(1),
        nn.Flatten(),
    ],
    "pooling and a dense layer in int8": lambda: [
        nn.MaxPool1d(3, 2, padding=1),
        nn.AvgPool1d(2),
        nn.BatchNorm1d(3, momentum=0.3),
        nn.Flatten(),
        nn.Linear(96, 64),
        nn.ReLU6(),
    ],
    "slices and reductions": lambda: [
        Apply(lambda x: torch.cat([x[:, 1:, 3::2].abs().amax(dim=2), x[:, :, -1].sigmoid()], 1)),
        Apply(lambda x: (-x).exp().unsqueeze(2) * x.unsqueeze(1)),
        Apply(lambda x: (x.transpose(1, 2).reshape(-1, 25) ** 2 + 1).log()),
    ],
}


@pytest.mark.parametrize("name", ENCODERS)
def test_other_networks_are_written_by_their_operators(name, tmp_path, monkeypatch):
    monkeypatch.setattr(verify, "MIN_AGREEMENT", 0)
    monkeypatch.setattr(files, "cortex_m4_size", lambda _: None)
    torch.manual_seed(0)
    model, x = exported(tmp_path, *ENCODERS[name]()), mixed_windows(30)
    export_c(model.folder, tmp_path)
    expected = model.run(x).probabilities
    assert np.ptp(expected, axis=0).max() > 0.01
    np.testing.assert_allclose(run_on_host(tmp_path, x)[0], expected, atol=0.002)


@pytest.mark.parametrize(
    ("layer", "named"),
    [
        (Apply(lambda x: x.cumsum(dim=2).sin()), "CumSum, Sin"),
        (
            nn.Sequential(Apply(lambda x: x.unsqueeze(1)), nn.Conv2d(1, 2, 3)),
            "Conv in 2 dimensions",
        ),
    ],
)
def test_a_graph_is_refused_by_the_operator_that_is_missing(layer, named, tmp_path):
    model = exported(tmp_path, layer, nn.Flatten())
    with pytest.raises(ModelError, match=f"lacks the operator {named}"):
        export_c(model.folder, tmp_path / "c")
    assert not (tmp_path / "c").exists()


def test_code_that_fails_its_check_is_not_written(tiny, tmp_path, monkeypatch):
    other = translate(edgeda.Model.load(tiny / "second", "int8"))
    monkeypatch.setattr(files, "translate", lambda _: other)
    with pytest.raises(ModelError, match="differs from the int8 model"):
        export_c(tiny / "first", tmp_path)
    assert not list(tmp_path.iterdir())


def test_class_names_stay_text(tmp_path):
    names = ('a "b" \\', "*/ ??/ %s\n#error", "Gehen ü 走1")
    exported(tmp_path, nn.Flatten(), data=replace(labeled_windows(8), classes=names))
    export_c(tmp_path / "model", tmp_path)
    (tmp_path / "names.c").write_text(
        '#include <stdio.h>\n#include "edgeda_model.h"\nconst char *n[] = EDGEDA_CLASS_NAMES;\n'
        'int main(void) { return printf("%s|%s|%s", n[0], n[1], n[2]) < 0; }\n'
    )
    run("cc", *C99, "names.c", "-o", "names", cwd=tmp_path)
    assert run(tmp_path / "names").decode() == "|".join(names)


def test_the_tiny_encoder_keeps_its_layout_even_where_int8_disagrees(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(verify, "MIN_AGREEMENT", 2)
    manifest = edgeda.export_run(tiny / "second", tmp_path / "again")
    first = translate(edgeda.Model.load(tiny / "first", "int8")).weights
    assert read_sensor_weights(tmp_path / "again", manifest).layout == first.layout


def test_the_command_adds_two_files_to_a_sketch_and_replaces_none_unasked(tiny, cli, tmp_path):
    (tmp_path / "sketch").mkdir()
    (tmp_path / "sketch" / "sketch.ino").write_text("mine")
    out, _ = cli("export", tiny / "first" / "run", "--out", "model", "--c", "sketch")
    assert "KB of flash" in out and "C agrees with int8 on" in out
    with pytest.raises(UsageError, match="already exists"):
        export_c(tiny / "second", tmp_path / "sketch")
    out, _ = cli("export", tiny / "second", "--c", "sketch", "--overwrite", "--json")
    assert json.loads(out)["c"]["agreement"] >= 0.99
    version = edgeda.Model.load(tiny / "second").manifest.version
    assert version in (tmp_path / "sketch" / "edgeda_model.h").read_text()
    assert (tmp_path / "sketch" / "sketch.ino").read_text() == "mine"
