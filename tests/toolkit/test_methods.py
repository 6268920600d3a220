"""How each method puts its losses together."""

import math
from dataclasses import replace

import pytest
import torch
from torch.nn import functional

from edgeda.runtime.model import Model
from edgeda.runtime.windows import LabeledWindows, Windows
from edgeda.toolkit.exporting import export_run
from edgeda.toolkit.losses import alignment, contrastive
from edgeda.toolkit.methods import routes
from edgeda.toolkit.methods.darsd import Darsd, partition
from edgeda.toolkit.methods.job import TrainingJob
from edgeda.toolkit.networks import Network, NetworkSpec
from edgeda.toolkit.recipes import parse_recipe
from edgeda.toolkit.trainer import Batch, Domains, seeded
from edgeda.toolkit.training import METHODS, train
from support.signals import SIGNAL, labeled_windows

LABELS = torch.arange(10) % 3


@pytest.fixture
def domains():
    torch.manual_seed(0)
    return [scale * torch.randn(10, 3, 128) for scale in (1, 2, 3)]


def undecided(critic):
    """Answers one half to everything."""
    for weights in critic.parameters():
        weights.data.zero_()


def values(losses):
    return {name: loss.item() for name, loss in losses.items()}


def job(method, source=None):
    source = source or labeled_windows(4)
    return TrainingJob(source, source, (), parse_recipe(method), 0, torch.device("cpu"))


def test_equation_15(domains):
    source, target, _ = domains
    network = Network(NetworkSpec(SIGNAL, 3, encoder="mlp", basis=24))
    data = LabeledWindows(Windows(source.numpy(), SIGNAL), LABELS.numpy(), tuple("abc"))
    settings = job("darsd:paper,anti_weight=0.6,adv_weight=0.2", data)
    method = Darsd(network, settings, Domains(source, LABELS))
    method.view = torch.nn.Identity()
    undecided(method.critic)
    found = method.losses(Batch(source, LABELS, (target,), (torch.arange(10),), progress=0.5))

    known, unknown = network.embed(source), network.embed(target)
    prototypes = torch.stack([known[label::3].mean(dim=0) for label in range(3)])
    guess, sure = partition(unknown, prototypes, 0.5)
    doubtful, crowds = unknown[~sure], LABELS.bincount()[LABELS]
    share, others = len(doubtful) / 20, guess[~sure, None] != guess[~sure]
    expected = {
        "sup": contrastive.supervised_aggregation(
            torch.cat([known, unknown[sure]]), torch.cat([LABELS, guess[sure]])
        ),
        "self": share * contrastive.self_consistency(doubtful, doubtful, negatives=others),
        "anti": share * 0.6 * 0.5 * contrastive.anti_divergence(doubtful, known, crowds=crowds),
        "discriminator": torch.tensor(math.log(2)),
        "adv": torch.tensor(0.2 * math.log(2)),
    }
    assert values(found) == pytest.approx(values(expected), abs=1e-4)


def test_the_adversarial_term_works_against_darsds_discriminator():
    source, target = labeled_windows(12), labeled_windows(12, seed=1, tilt=0.4).windows
    fooled, unopposed = (
        train(
            source, target, method=f"darsd:steps=60,batch=6,learning_rate=0.02,adv_weight={it}"
        ).history["discriminator"][-10:]
        for it in (0.5, 0)
    )
    # Both runs draw the same batches, and the loss differs more between batches than runs.
    assert all(it > other for it, other in zip(fooled, unopposed, strict=True))


@pytest.mark.parametrize("method", ["darsd", "coral"])
def test_a_named_method_starts_from_the_source_model_and_leaves_it_alone(method):
    source = labeled_windows(12)
    origin = train(source, method="source-only:steps=30,batch=12").network
    weights = origin.classifier.weight.clone()
    idle = job(f"{method}:steps=1,learning_rate=1e-9", source)
    with seeded(0):
        fitted = METHODS[method](replace(idle, unlabeled=(source.windows,), origin=origin))
    assert fitted.before is origin
    assert torch.equal(origin.classifier.weight, weights)
    assert fitted.network.spec.front == "motion"
    assert (fitted.network.predict(source.windows.x)[0].argmax(axis=1) == source.y).all()
    first = (next(it.encoder.parameters()) for it in (origin, fitted.network))
    assert torch.allclose(*first, atol=1e-6)


def test_the_papers_network_is_one_flag_away():
    source = labeled_windows(4)
    spec = train(source, source.windows, method="darsd:paper,steps=1,batch=2,basis=12").spec
    assert (spec.front, spec.encoder, spec.basis, spec.head) == ("standard", "tcn", 12, "wide")


def test_two_stage_links_each_domain_to_the_next(domains):
    network = Network(NetworkSpec(SIGNAL, 3, encoder="mlp"))
    found = routes.Aligned(network, job("two-stage:paper,align=coral"), 2).losses(
        Batch(domains[0], LABELS, domains[1:])
    )
    source, middle, target = (network.classifier(network.embed(x)) for x in domains)
    expected = {
        "task": functional.cross_entropy(source, LABELS),
        "coral 1": alignment.coral(source, middle),
        "coral 2": alignment.coral(middle, target),
    }
    assert values(found) == pytest.approx(values(expected))


def test_each_link_of_dann_has_a_critic_and_adds_both_domains_losses(domains):
    method = routes.Aligned(Network(NetworkSpec(SIGNAL, 3, encoder="mlp")), job("two-stage"), 2)
    undecided(method.critics[1])
    found = values(method.losses(Batch(domains[0], LABELS, domains[1:])))
    assert found["dann 2"] == pytest.approx(2 * math.log(2))
    assert found["dann 1"] != pytest.approx(2 * math.log(2))


def test_step_by_step_keeps_the_encoder_and_learns_its_own_guesses(monkeypatch):
    def finish(method, domains):
        plain(method, domains)
        network = method.network
        guesses = network.infer(domains.unlabeled[-1])[0]
        links.append((network.encoder, network.classifier, domains, method.trust, guesses))

    links, plain = [], routes.Aligned.finish
    monkeypatch.setattr(routes.Aligned, "finish", finish)
    source, middle, target = (labeled_windows(6, seed=seed) for seed in range(3))
    train(source, target.windows, via=[middle.windows], method="step-by-step:steps=3,batch=6")
    (encoder, head, _, _, guesses), (same_encoder, new_head, second, trust, _) = links
    assert encoder is same_encoder
    assert head is not new_head
    assert torch.equal(second.source, torch.tensor(middle.windows.x))
    assert torch.equal(second.labels, guesses.argmax(dim=1))
    assert torch.allclose(trust, (guesses.amax(dim=1) + 0.25).clamp(max=1))


def test_a_model_normalised_for_its_target_does_not_call_it_unknown(tmp_path):
    source, target = labeled_windows(20), labeled_windows(100, seed=1, gain=30).windows
    run = train(source, target, method="coral:paper,steps=40,batch=12")
    export_run(run, tmp_path / "model", with_run=False)
    model, later = Model.load(tmp_path / "model"), labeled_windows(20, seed=2, gain=30).windows
    assert (model.novelty(model.run(later.x).embedding) <= 1).mean() > 0.9
