import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from edgeda.core.errors import DataError, ModelError, UsageError
from edgeda.core.signal import Signal
from edgeda.runtime.model import Model
from edgeda.runtime.windows import LabeledWindows, Windows
from edgeda.toolkit import trainer, tuning
from edgeda.toolkit.datasets import rotated_moons
from edgeda.toolkit.exporting import export_run
from edgeda.toolkit.methods.source_only import SourceOnly
from edgeda.toolkit.networks import Network, NetworkSpec
from edgeda.toolkit.recipes import ADAPTING, Recipe, parse_recipe, round_recipe
from edgeda.toolkit.runs import Run
from edgeda.toolkit.training import METHODS, train
from support.signals import SIGNAL, labeled_windows

SOURCE = labeled_windows(20)
MIDDLE = labeled_windows(20, seed=1, tilt=0.4).windows
TARGET = labeled_windows(20, seed=2, tilt=0.8, gain=1.5)


def accuracy(run, data):
    return (run.network.predict(data.windows.x)[0].argmax(axis=1) == data.y).mean()


def quick(method, **options):
    return train(SOURCE, TARGET.windows, method=parse_recipe(method, Recipe(steps=3)), **options)


@pytest.mark.parametrize("method", ["darsd", "dann", "coral", "dan", "jdot"])
def test_each_method_learns_the_target(method):
    run = quick(f"{method}:steps=30,batch=12")
    assert accuracy(run, TARGET) > 0.9
    assert not run.network.training


def test_two_stage_follows_moons_that_defeat_the_source_model():
    source, test = rotated_moons(0, 200), rotated_moons(50, 500, seed=3)
    via, target = rotated_moons(25, 200, seed=1).windows, rotated_moons(50, 200, seed=2).windows
    base = Recipe(steps=800, learning_rate=0.01, holdout=0, paper=True)
    plain = train(source, method=base.changed(method="source-only"))
    staged = train(source, target, via=[via], method=base.changed(method="two-stage"))
    assert accuracy(plain, source) > 0.9
    assert accuracy(staged, test) > accuracy(plain, test) + 0.1


@pytest.mark.parametrize("align", ["dann", "coral", "dan", "jdot"])
def test_routes_take_any_loss_and_any_chain(align):
    staged = quick(f"two-stage:align={align},batch=4", via=[MIDDLE, MIDDLE]).history
    assert {len(staged[name]) for name in ("task", *(f"{align} {n}" for n in (1, 2, 3)))} == {3}
    stepped = quick(f"step-by-step:align={align},batch=4", via=[MIDDLE, MIDDLE]).history
    assert len(stepped["task"]) == len(stepped[f"{align} 1"]) == 9


@pytest.mark.parametrize(
    ("without", "losses"),
    [
        ("basis", {"sup", "self", "anti"}),
        ("adv", {"sup", "self", "anti"}),
        ("self+anti", {"sup", "adv", "discriminator"}),
        ("anti", {"sup", "self", "adv", "discriminator"}),
    ],
)
def test_each_row_of_the_ablation(without, losses):
    run = quick(f"darsd:without={without},batch=4")
    assert set(run.history) == {"source", *losses}
    assert run.spec.basis == (0 if without == "basis" else 24)


def test_the_basis_moves_and_stays_orthonormal():
    first, later = (
        quick(f"darsd:steps={steps},batch=6,learning_rate=0.03", via=[MIDDLE]).network.basis.vectors
        for steps in (1, 20)
    )
    assert not torch.allclose(first, later, atol=0.01)
    assert torch.allclose(later.T @ later, torch.eye(24), atol=1e-5)


def test_a_seed_fixes_the_model_and_leaves_the_callers_generator_alone():
    state = torch.get_rng_state()
    runs = [quick("darsd:augment=true,batch=4", seed=seed, device="cpu") for seed in (1, 1, 2)]
    first, again, other = (run.network.predict(TARGET.windows.x)[0] for run in runs)
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    assert torch.equal(state, torch.get_rng_state())


def test_a_method_chooses_its_sampling_and_schedule():
    class Picky(SourceOnly):
        def sampling(self, domains):
            return [(domains.labels == 2).float()]

        def rate(self, progress):
            return 0.0

        def after_step(self, batch):
            seen.extend(batch.labels.tolist())

    seen, network = [], Network(NetworkSpec(SIGNAL, 3))
    before = network.classifier.weight.clone()
    domains = trainer.Domains(torch.tensor(SOURCE.windows.x), torch.tensor(SOURCE.y))
    trainer.fit(Picky(network), domains, trainer.Schedule(steps=2, batch=5))
    assert seen == [2] * 10
    assert torch.equal(before, network.classifier.weight)


def test_a_run_comes_back_as_it_was_saved(tmp_path):
    run = quick("darsd:without=anti,batch=4", seed=5)
    run.save(tmp_path / "run")
    back = Run.load(tmp_path / "run")
    assert (back.spec, back.classes, back.recipe) == (run.spec, run.classes, run.recipe)
    assert (back.seed, back.history) == (5, run.history)
    assert np.array_equal(back.holdout.y, run.holdout.y)
    assert np.array_equal(
        back.network.predict(back.target.x)[0], run.network.predict(run.target.x)[0]
    )
    with pytest.raises(UsageError, match="already exists"):
        run.save(tmp_path / "run")


@pytest.mark.parametrize("name", ["run.json", "weights.safetensors", "windows.npz"])
@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_damaged_run_is_named(name, kept, tmp_path):
    quick("source-only:steps=1").save(tmp_path)
    content = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(content[: int(kept * len(content))])
    with pytest.raises(ModelError, match="damaged"):
        Run.load(tmp_path)


def test_a_missing_or_later_run_is_refused(tmp_path):
    with pytest.raises(ModelError, match="not a training run"):
        Run.load(tmp_path)
    (tmp_path / "run.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(ModelError, match="format 99"):
        Run.load(tmp_path)


def test_your_own_encoder_trains_saves_and_exports(tmp_path):
    own = nn.Sequential(nn.Conv1d(3, 12, 9), nn.ReLU(), nn.AdaptiveAvgPool1d(1), nn.Flatten())
    untouched = own[0].weight.clone()
    run = quick("darsd", encoder=own)
    assert torch.equal(own[0].weight, untouched)
    run.save(tmp_path / "run")
    with pytest.raises(ModelError, match="your own encoder"):
        Run.load(tmp_path / "run")
    export_run(Run.load(tmp_path / "run", own), tmp_path / "model")
    exported = Model.load(tmp_path / "model", "float").run(MIDDLE.x).probabilities
    assert exported == pytest.approx(run.network.predict(MIDDLE.x)[0], abs=1e-4)
    with pytest.raises(UsageError, match="one vector a window"):
        quick("darsd", encoder=nn.Identity())


def test_windows_are_converted_and_checked_as_files_are():
    def declared(windows, unit, gain=1.0):
        return Windows(windows.x * gain, Signal(SIGNAL.channels, SIGNAL.rate, 128, (unit,) * 3))

    source = replace(SOURCE, windows=declared(SOURCE.windows, "g"))
    run = train(source, declared(MIDDLE, "m/s^2", 9.80665), method="source-only:steps=1")
    assert run.target.x == pytest.approx(MIDDLE.x, abs=1e-5)
    with pytest.raises(DataError, match="Gravity"):
        train(source, declared(MIDDLE, "g", 4096), method="source-only:steps=1")


def spoiled():
    x = MIDDLE.x.copy()
    x[3, 1, 7] = np.nan
    return Windows(x, SIGNAL)


@pytest.mark.parametrize(
    ("source", "target", "cause"),
    [
        (SOURCE.take(np.flatnonzero(SOURCE.y == 1)), None, "only one class, 'rattle'"),
        (SOURCE.take(np.arange(5)), None, "source has too few windows"),
        (SOURCE, MIDDLE.take(np.arange(0)), "target has too few windows"),
        (SOURCE, spoiled(), "NaN"),
        (SOURCE, Windows(MIDDLE.x[:, :2], SIGNAL), "3 channels and 128 samples"),
        (replace(SOURCE, y=SOURCE.y + 1), None, "labels"),
        (LabeledWindows(MIDDLE, SOURCE.y[:9], SOURCE.classes), None, "labels"),
    ],
)
def test_unusable_data_is_named(source, target, cause):
    with pytest.raises(DataError, match=cause):
        train(source, target, method="source-only")


@pytest.mark.parametrize(
    ("method", "options", "cause"),
    [
        ("magic", {}, "no method 'magic'"),
        ("darsd:encoder=big", {}, "no encoder 'big'"),
        ("darsd:steps=0", {}, "steps"),
        ("darsd:learning_rate=nan", {}, "learning_rate"),
        ("darsd:colour=red", {}, "colour"),
        ("darsd", {"target": None}, "needs a target"),
        ("darsd", {"target": TARGET}, "must be unlabeled"),
        ("two-stage", {}, "between source and target"),
        ("dann", {"via": [MIDDLE]}, "does not use --via"),
        ("dann:without=adv", {}, "DARSD"),
        ("dann:basis=8", {}, "DARSD"),
        ("auto:paper", {}, "papers' methods"),
        ("dann:align=coral", {}, "--method coral"),
        ("dann", {"device": "tpu"}, "no device 'tpu'"),
    ],
)
def test_settings_that_cannot_work_are_refused(method, options, cause):
    with pytest.raises(UsageError, match=cause):
        train(SOURCE, **{"target": MIDDLE, **options}, method=method)


def test_a_round_takes_every_method_that_adapts():
    assert {*ADAPTING, "source-only"} == set(METHODS)
    assert round_recipe("darsd:paper") == Recipe("darsd", paper=True)
    with pytest.raises(UsageError, match="no method 'source-only' that adapts"):
        round_recipe("source-only")


def test_a_recipe_reads_back_from_its_text():
    recipe = Recipe("darsd", "tcn", learning_rate=1e-4, without=("self", "anti"), augment=True)
    assert parse_recipe(str(recipe)) == recipe
    assert parse_recipe(" DANN : Learning-Rate = 0.01, Encoder=TCN") == Recipe(
        "dann", "tcn", learning_rate=0.01
    )


def test_reverse_validation_rejects_a_rate_that_learns_nothing():
    idle, sound = (
        Recipe("two-stage", steps=150, learning_rate=rate, paper=True) for rate in (1e-9, 0.02)
    )
    via, target = rotated_moons(5, seed=1).windows, rotated_moons(10, seed=2).windows
    run = tuning.train_best(rotated_moons(0, 200), target, [idle, sound], via=[via])
    assert run.recipe == sound
    assert "Reverse validation" in run.notes[0]


def test_the_rates_tried_lie_around_the_one_given():
    rates = [it.learning_rate for it in tuning.learning_rates(Recipe(learning_rate=0.5))]
    assert rates == [0.5, 0.05, 1]
    assert tuning.learning_rates(Recipe())[0] == Recipe()
