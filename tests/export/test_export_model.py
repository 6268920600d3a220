import platform
import shutil
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

from edgeda.core.errors import DataError, ModelError, UsageError
from edgeda.core.signal import Signal
from edgeda.export import export_model
from edgeda.runtime.model import Model
from edgeda.runtime.model_folder.manifest import GRAPHS, VECTORS, read_manifest
from edgeda.runtime.windows import LabeledWindows, Windows
from edgeda.toolkit.training import train
from support.signals import SIGNAL, labeled_windows
from support.tiny import Tiny, train_tiny


@pytest.fixture(scope="module")
def data():
    return labeled_windows()


@pytest.fixture(scope="module")
def network(data):
    return train_tiny(data)


def export(module, out, data, target=None, **options):
    return export_model(module, out, data, target, method="source-only", **options)


def executed_operators(path, tmp_path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    options.log_severity_level = 3
    onnxruntime.InferenceSession(path, options)
    return [node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node]


@pytest.mark.parametrize("batch", [0, 1, 2, 7, 300])
def test_both_graphs_match_torch_at_any_batch_size(network, data, tmp_path, batch):
    export(network, tmp_path / "model", data)
    x = labeled_windows(100, seed=9).windows.x[:batch]
    with torch.no_grad():
        expected = [output.numpy() for output in network(torch.tensor(x))]
    for found, wanted in zip(Model.load(tmp_path / "model", "float").run(x), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-4)
    int8 = Model.load(tmp_path / "model", "int8").run(x)
    np.testing.assert_allclose(int8.probabilities, expected[0], atol=0.05)


def test_graphs_are_standard_onnx_and_int8_cannot_saturate(model_folder, tmp_path):
    for name in GRAPHS.values():
        graph = onnx.load(model_folder / name)
        onnx.checker.check_model(graph, full_check=True)
        assert {node.domain for node in graph.graph.node} == {""}
    constants = onnx.load(model_folder / GRAPHS["int8"]).graph.initializer
    weights = [onnx.numpy_helper.to_array(t) for t in constants if t.data_type == t.INT8]
    assert 2 * 255 * max(np.abs(weight.astype(int)).max() for weight in weights) < 2**15
    operators = executed_operators(model_folder / GRAPHS["int8"], tmp_path)
    assert operators.count("QLinearConv") == 2
    assert operators.count("QuantizeLinear") == 1


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"),
    reason="needs qemu-user on x86-64",
)
def test_int8_gives_the_same_on_a_cpu_without_vnni(model_folder, tmp_path):
    x = labeled_windows(seed=3, gain=3.0).windows.x[::4]
    np.save(tmp_path / "x.npy", x)
    program = (
        "import sys, numpy as np; from edgeda.runtime.model import Model;"
        "np.save('found.npy', Model.load(sys.argv[1], 'int8').run(np.load('x.npy')).embedding)"
    )
    emulated = ["qemu-x86_64", "-cpu", "Haswell", sys.executable, "-c", program, model_folder]
    # A BLAS kernel that was chosen for the real CPU would be illegal on the emulated one.
    subprocess.run(["env", "-u", "OPENBLAS_CORETYPE", *emulated], cwd=tmp_path, check=True)
    native = Model.load(model_folder, "int8").run(x).embedding
    np.testing.assert_allclose(np.load(tmp_path / "found.npy"), native, atol=1e-3)


@pytest.mark.parametrize(
    "signal",
    [
        Signal(("acc_x", "acc_y", "acc_z"), 50.0, 128),
        Signal(("acc_x", "acc_y", "acc_z", "gyro_x", "gyro_y", "gyro_z"), 25.0, 125),
        Signal(("vibration",), 64000.0, 5120),
        Signal(("flow", "pressure"), 1.0, 64),
    ],
    ids=["motion", "two sensors", "vibration", "other"],
)
def test_the_default_network_runs_in_int8_for_each_kind_of_signal(signal, tmp_path):
    y = np.arange(60) % 3
    noise = np.random.default_rng(0).normal(0, 0.1, (60, len(signal.channels), signal.window))
    x = (1 + noise + np.sin(np.outer(1 + y, np.arange(signal.window)) / 3)[:, None]).astype("f4")
    data = LabeledWindows(Windows(x, signal), y, ("slow", "middle", "fast"))
    network = train(data, method="auto:steps=30").network
    checks = export(network, tmp_path / "model", data).checks
    graph = tmp_path / "model" / GRAPHS["int8"]
    assert not checks.float_layers
    assert executed_operators(graph, tmp_path).count("QLinearConv") == checks.int8_layers > 0
    assert x[0].size > 3 * 128 or graph.stat().st_size <= 200_000
    found, wanted = Model.load(tmp_path / "model", "int8").run(x), network.predict(x)
    np.testing.assert_allclose(found.probabilities, wanted[0], atol=0.05)


def test_the_front_stays_in_float(data, tmp_path):
    network = Tiny()
    network.front = nn.Sequential(nn.Conv1d(3, 3, 9), nn.Linear(120, 120))
    checks = export(network, tmp_path / "model", data).checks
    assert checks.int8_layers + len(checks.float_layers) == 2
    assert not any("front" in layer for layer in checks.float_layers)


def test_a_wide_dense_layer_is_quantized(data, tmp_path):
    class Dense(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = nn.Sequential(nn.Flatten(), nn.Linear(384, 32), nn.ReLU())
            self.head = nn.Linear(32, 3)
            self.head.bias.data = torch.tensor([2.0, 0, 0])

        def forward(self, x):
            return self.head(self.body(x)).softmax(dim=1), self.body(x)

    assert export(Dense(), tmp_path / "model", data).checks.int8_layers >= 1
    found, wanted = (Model.load(tmp_path / "model", p).run(data.windows.x) for p in GRAPHS)
    np.testing.assert_allclose(found.embedding, wanted.embedding, atol=0.03)


def test_a_sensitive_layer_is_kept_in_float(network, data, tmp_path):
    class Swamped(Tiny):
        """One huge, unused channel leaves the others no int8 steps at the first layer."""

        def __init__(self):
            super().__init__()
            self.load_state_dict(network.state_dict())
            self.first = nn.Conv1d(4, 3, 1, bias=False)
            self.first.weight.data = torch.eye(3, 4)[:, :, None]

        def forward(self, x):
            return super().forward(self.first(torch.cat([x, x[:, 2:] * 1e4], dim=1)))

    checks = export(Swamped(), tmp_path / "model", data).checks
    assert checks.float_layers == ("/first/Conv",)
    assert checks.int8_layers == 2
    assert checks.agreement >= 0.99
    found = Model.load(tmp_path / "model", "int8").run(data.windows.x)
    assert np.mean(found.probabilities.argmax(axis=1) == data.y) > 0.95


def test_calibration_covers_the_target_and_a_rare_class(network, tmp_path):
    many = labeled_windows(400)
    loud = many.classes.index("wobble")
    source = many.take(np.r_[np.flatnonzero(many.y != loud), np.flatnonzero(many.y == loud)[:2]])
    target = labeled_windows(seed=4, gain=4.0).windows

    def error(name, x):
        found, wanted = (Model.load(tmp_path / name, p).run(x).embedding for p in GRAPHS)
        return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)

    export(network, tmp_path / "source", source)
    export(network, tmp_path / "both", source, target)
    assert error("source", many.windows.x[many.y == loud]) < 0.05
    assert error("both", target.x) < 0.05 < error("source", target.x)


def test_a_parametrised_module_in_training_is_exported_and_left_as_it_was(data, tmp_path):
    network = Tiny()
    nn.utils.parametrizations.orthogonal(network.basis)
    export(network, tmp_path / "model", data)
    assert network.training
    network(torch.tensor(data.windows.x[:4]))[0][0, 0].backward()
    assert network.basis.parametrizations.weight.original.grad is not None


def test_the_version_follows_content_and_lineage(network, data, tmp_path):
    first, again = (export(network, tmp_path / name, data) for name in "ab")
    child = export(network, tmp_path / "c", data, lineage=first.child())
    assert first.version == again.version != child.version
    assert (child.lineage.parent, child.lineage.generation) == (first.version, 1)
    assert child.child().root == first.version
    assert read_manifest(tmp_path / "c") == child


def test_the_normal_class_is_named_or_declared(network, data, tmp_path):
    assert export(network, tmp_path / "named", data).normal == "normal"
    assert export(network, tmp_path / "declared", data, normal="Wobble").normal == "wobble"
    with pytest.raises(UsageError, match=r"no class 'idle'.*normal, rattle, wobble"):
        export(network, tmp_path / "wrong", data, normal="idle")


def test_test_vectors_hold_no_training_window(model_folder, data):
    vectors = np.load(model_folder / VECTORS)["x"]
    assert np.abs(vectors[:, None] - data.windows.x).max(axis=(2, 3)).min() > 0.05


def test_failures_leave_nothing_behind(network, data, tmp_path):
    class Mixing(Tiny):
        def forward(self, x):
            probabilities, embedding = super().forward(x)
            return probabilities * len(x), embedding

    broken = Tiny()
    broken.basis.bias.data[0] = float("nan")
    with pytest.raises(ModelError, match="differs from the network"):
        export(Mixing(), tmp_path / "model", data)
    with pytest.raises(ModelError, match="NaN"):
        export(broken, tmp_path / "model", data)
    with pytest.raises(DataError, match="NaN"):
        export(network, tmp_path / "model", data, Windows(data.windows.x * np.nan, SIGNAL))
    assert not list(tmp_path.iterdir())


def test_nothing_is_replaced_unasked(network, data, model_copy):
    with pytest.raises(UsageError, match="already exists"):
        export(network, model_copy, data)
    replaced = export(network, model_copy, data, normal="rattle", overwrite=True)
    assert Model.load(model_copy).manifest == replaced
