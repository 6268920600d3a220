"""Training away from the CPU. The meta device stands in for a GPU where there is none."""

import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from edgeda.runtime.model import Model
from edgeda.toolkit import trainer
from edgeda.toolkit.exporting import export_run
from edgeda.toolkit.methods import job
from edgeda.toolkit.methods.source_only import SourceOnly
from edgeda.toolkit.recipes import Recipe, parse_recipe
from edgeda.toolkit.training import CHAINED, train
from support.signals import labeled_windows

SOURCE = labeled_windows(20)
MIDDLE = labeled_windows(20, seed=1, tilt=0.1).windows
TARGET = labeled_windows(20, seed=2, tilt=0.2)
# DeepJDOT is left out: POT solves its plan on the host.
NEVER_WAIT = [
    "auto",
    "auto:kind=vibration",
    "source-only",
    "darsd",
    "darsd:paper",
    "dann:paper",
    "step-by-step",
    *(f"two-stage:align={loss}" for loss in ("dann", "coral", "dan")),
]
cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
mps = pytest.mark.skipif(not torch.backends.mps.is_available(), reason="there is no MPS device")


def run_on(device, method, steps):
    recipe = parse_recipe(method, Recipe(steps=steps, batch=12))
    via = [MIDDLE] if recipe.method in (*CHAINED, "darsd") else []
    return train(SOURCE, TARGET.windows, via=via, method=recipe, device=device)


@pytest.mark.parametrize("method", NEVER_WAIT)
def test_a_whole_step_runs_on_tensors_that_have_no_values(method, monkeypatch):
    # Reading a meta tensor fails, and so does mixing one with a CPU tensor.
    def step(optimiser):
        moved.append(optimiser.param_groups[0]["params"][0].grad)
        if len(moved) == 2:
            raise StopIteration

    def fit(trained, domains, *rest):
        if not domains.unlabeled and method.split(":")[0] not in ("auto", "source-only"):
            return {"task": []}  # The source model that a named method starts from.
        source, labels, *unlabeled = (
            it.to("meta") for it in (domains.source, domains.labels, *domains.unlabeled)
        )
        return trainer.fit(trained, trainer.Domains(source, labels, tuple(unlabeled)), *rest)

    moved = []
    monkeypatch.setattr(job, "fit", fit)
    monkeypatch.setattr(torch.optim.Adam, "step", step)
    monkeypatch.setattr(torch.optim.AdamW, "step", step)
    with pytest.raises(StopIteration):
        run_on("cpu", method, 3)
    assert moved[1].is_meta


def test_mixed_precision_reaches_the_encoder_alone_and_ends_with_training(monkeypatch):
    def losses(method, batch):
        network = method.network
        hooks = [
            part.register_forward_hook(lambda _, __, out: seen.append(out.dtype))
            for part in (network.front, network.encoder, network.classifier)
        ]
        found = plain(method, batch)
        for hook in hooks:
            hook.remove()
        return found

    seen, plain = [], SourceOnly.losses
    monkeypatch.setattr(SourceOnly, "losses", losses)
    network = run_on("cpu", "source-only:paper,precision=bfloat16", 30).network
    assert seen == [torch.float32, torch.bfloat16, torch.float32] * 30
    assert not network.mixed
    assert {weights.dtype for weights in network.parameters()} == {torch.float32}
    assert (network.predict(SOURCE.windows.x)[0].argmax(axis=1) == SOURCE.y).mean() > 0.9


@pytest.mark.parametrize(
    ("device", "native", "mixed"),
    [
        ("cuda", True, {"compact", "tcn"}),
        ("cuda", False, set()),
        ("cpu", True, {"tcn"}),
        ("cpu", False, set()),
        ("mps", True, set()),
    ],
)
def test_bfloat16_is_the_default_only_where_it_is_native(device, native, mixed, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8 if native else 7, 5))
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": native})
    encoders = ("compact", "tcn", "custom")
    assert {it for it in encoders if trainer.gains_from_bfloat16(torch.device(device), it)} == mixed


@cuda
@pytest.mark.parametrize("method", NEVER_WAIT)
def test_no_step_waits_for_cuda(method):
    def watch(*_):
        steps.append(None)
        torch.cuda.set_sync_debug_mode("error" if len(steps) < 4 else "default")

    steps = []
    hook = register_optimizer_step_post_hook(watch)
    try:
        run_on("cuda", method, 5)
    finally:
        hook.remove()
        torch.cuda.set_sync_debug_mode("default")
    assert len(steps) >= 5


@pytest.mark.parametrize("method", [*NEVER_WAIT, "jdot"])
@pytest.mark.parametrize(
    "device", [pytest.param("cuda", marks=cuda), pytest.param("mps", marks=mps)]
)
def test_what_a_gpu_trains_exports_from_the_cpu(device, method, tmp_path):
    run = run_on(device, method, 100)
    assert {it.device.type for it in (run.network, run.before) if it is not None} == {"cpu"}
    export_run(run, tmp_path / "model")
    guess = Model.load(tmp_path / "model").run(TARGET.windows.x).probabilities.argmax(axis=1)
    assert (guess == TARGET.y).mean() > 0.8
