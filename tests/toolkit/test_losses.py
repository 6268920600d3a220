"""Each loss against its equation, worked by hand or in plain Python loops."""

import itertools
import math
from statistics import fmean

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from edgeda.toolkit.losses import alignment, contrastive
from edgeda.toolkit.methods import darsd, routes
from edgeda.toolkit.networks.basis import Basis

EAST, NORTH, WEST = [2.0, 0.0], [0.0, 3.0], [-1.0, 0.0]
seeds = st.integers(0, 1000)
quick = settings(max_examples=20, deadline=None, derandomize=True)


def rows(seed, count, width=4):
    return torch.tensor(np.random.default_rng(seed).normal(size=(count, width)), requires_grad=True)


def affinity(a, b):
    """exp(cos(a, b) / tau)."""
    dot = sum(x * y for x, y in zip(a, b, strict=True))
    return math.exp(dot / math.hypot(*a) / math.hypot(*b) / 0.1)


def squared(a, b):
    return math.dist(a, b) ** 2


def close(loss, expected):
    assert loss.item() == pytest.approx(expected, rel=1e-5, abs=1e-6)


def test_equation_11_by_hand():
    # Both easts: -log(e^10 / (e^0 + e^-10)). North and west have no positive.
    features, labels = torch.tensor([EAST, EAST, NORTH, WEST]), torch.tensor([0, 0, 1, 2])
    close(contrastive.supervised_aggregation(features, labels), -10 + math.log(1 + math.exp(-10)))


@quick
@given(seeds, st.lists(st.integers(0, 2), max_size=7))
def test_equation_11(seed, labels):
    features = rows(seed, len(labels))
    f, terms = features.tolist(), []
    for i, label in enumerate(labels):
        positives = [f[j] for j, other in enumerate(labels) if other == label and j != i]
        below = sum(affinity(f[i], f[j]) for j, other in enumerate(labels) if other != label)
        if positives and below:
            terms.append(fmean(-math.log(affinity(f[i], p) / below) for p in positives))
    loss = contrastive.supervised_aggregation(features, torch.tensor(labels))
    close(loss, fmean(terms) if terms else 0)


@quick
@given(seeds, st.integers(2, 6))
def test_equation_12(seed, count):
    features, views = rows(seed, count), rows(seed + 1, count)
    f = features.tolist()
    expected = fmean(
        -math.log(affinity(f[i], view) / sum(affinity(f[i], o) for o in f[:i] + f[i + 1 :]))
        for i, view in enumerate(views.tolist())
    )
    close(contrastive.self_consistency(features, views), expected)


@quick
@given(seeds, st.integers(1, 5), st.integers(1, 5))
def test_equations_13_and_14(seed, count, anchors):
    features, source = rows(seed, count), rows(seed + 1, anchors)
    pulls = [[affinity(f, s) for s in source.tolist()] for f in features.tolist()]
    expected = fmean(-math.log(max(pull) / sum(pull)) for pull in pulls)
    close(contrastive.anti_divergence(features, source), expected)


@pytest.mark.parametrize(
    ("count", "loss"),
    [
        (0, lambda f: contrastive.supervised_aggregation(f, torch.zeros(0))),
        (4, lambda f: contrastive.supervised_aggregation(f, torch.zeros(4))),
        (4, lambda f: contrastive.supervised_aggregation(f, torch.arange(4))),
        (0, lambda f: contrastive.self_consistency(f, f)),
        (1, lambda f: contrastive.self_consistency(f, f)),
        (0, lambda f: contrastive.anti_divergence(f, rows(1, 3))),
        (3, lambda f: contrastive.anti_divergence(f, rows(1, 0))),
    ],
)
def test_an_undefined_loss_is_zero_and_moves_nothing(count, loss):
    features = rows(0, count)
    value = loss(features)
    value.backward()
    assert value.item() == 0
    assert not features.grad.any()


def test_equation_5():
    basis = Basis(3, 2)
    basis.vectors.data = torch.tensor([[0.6, 0.0], [0.8, 0.0], [0.0, 1.0]])
    # The coordinates are log 3 and 0, so the weights are 3/4 and 1/4.
    rebuilt = basis(torch.tensor([[0.0, math.log(3) / 0.8, 0.0]]))
    assert rebuilt[0].tolist() == pytest.approx([0.45, 0.6, 0.25])


def test_equation_6_trains_the_critic_and_reverses_for_the_features():
    critic = nn.Linear(1, 1, bias=False)
    critic.weight.data.fill_(1)
    # The critic says 3/4 for the first and 1/2 for the second.
    first = torch.tensor([[math.log(3)]], requires_grad=True)
    second = torch.tensor([[0.0]], requires_grad=True)
    loss = alignment.adversarial(critic, first, second, reversal=0.5)
    loss.backward()
    close(loss, -(math.log(3 / 4) + math.log(1 / 2)) / 2)
    close(critic.weight.grad, (3 / 4 - 1) * math.log(3) / 2)
    close(first.grad, -0.5 * (3 / 4 - 1) / 2)
    close(second.grad, -0.5 * (1 / 2) / 2)


def test_equation_7_leaves_absent_classes_alone():
    moved = darsd.moved_prototypes(
        torch.ones(2, 2), torch.tensor([EAST, NORTH]), torch.zeros(2).long()
    )
    assert moved.flatten().tolist() == pytest.approx([0.9 + 0.1 * 1, 0.9 + 0.1 * 1.5, 1, 1])


def test_equations_8_and_9_trust_the_top_share_of_each_class_and_skip_unseen_ones():
    prototypes = torch.tensor([[0.0, 0.0], EAST, NORTH])
    features = torch.tensor([[1.0, 1.1], [2.0, 5.0], [9.0, 0.1], [9.0, 0.0], [-1.0, -2.0]])
    labels, confident = darsd.partition(features, prototypes, 0.4)
    assert labels.tolist() == [2, 2, 1, 1, 1]
    # The second is less sure than the third, but is the surest of its class.
    assert confident.tolist() == [False, True, False, True, False]
    assert darsd.partition(features, prototypes, 1)[1].all()


def test_equation_11_leaves_unlabeled_rows_out():
    features, labels = rows(0, 6), torch.tensor([0, 1, 0, 1, -1, -1])
    expected = contrastive.supervised_aggregation(features[:4], labels[:4]).item()
    close(contrastive.supervised_aggregation(features, labels), expected)


def test_a_large_class_does_not_push_a_window_away_from_itself():
    def pull(crowds):
        window = torch.tensor([[1.0, 0.9]], requires_grad=True)
        contrastive.anti_divergence(window, anchors, crowds=crowds).backward()
        return window.grad[0].tolist()

    anchors = torch.tensor([EAST, NORTH])
    alone = pull(None)
    anchors = torch.tensor([EAST] + [NORTH] * 50)
    assert pull(torch.tensor([1.0] + [50.0] * 50)) == pytest.approx(alone, rel=1e-4)
    assert pull(None) != pytest.approx(alone, rel=0.5)


def test_each_player_moves_only_its_own_side_and_a_sure_critic_still_teaches():
    critic = nn.Linear(1, 1, bias=False)
    critic.weight.data.fill_(20)
    first, second = (torch.tensor([[value]], requires_grad=True) for value in (1.0, -1.0))
    told, fooled = alignment.two_player(critic, first, second)
    fooled.backward()
    assert critic.weight.grad is None
    close(first.grad, 10)
    told.backward()
    close(told, 0)
    close(first.grad, 10)


def test_schedules():
    assert [darsd.confident_share(p) for p in (0, 0.5, 1)] == pytest.approx([0.1, 0.5, 0.9])
    ramp = [alignment.reversal_ramp(p) for p in (0, 0.1, 1)]
    assert ramp == pytest.approx([0, math.tanh(0.5), math.tanh(5)])
    trust = routes.pseudo_label_trust(torch.tensor([0.5, 0.75, 0.9]))
    assert trust.tolist() == [0.75, 1, 1]


@quick
@given(seeds)
def test_coral(seed):
    first, second = rows(seed, 6, 3), rows(seed + 1, 5, 3)
    gap = np.cov(first.detach().numpy().T) - np.cov(second.detach().numpy().T)
    close(alignment.coral(first, second), (gap**2).sum() / (4 * 3**2))


@quick
@given(seeds)
def test_multi_kernel_mmd(seed):
    first, second = rows(seed, 4), rows(seed + 1, 3)
    a, b = first.tolist(), second.tolist()
    typical = fmean(squared(*pair) for pair in itertools.combinations(a + b, 2))

    def mean_kernel(xs, ys):
        distances = [squared(x, y) for x in xs for y in ys]
        return fmean(math.exp(-d / typical / 2**k) for d in distances for k in range(-2, 3))

    expected = mean_kernel(a, a) + mean_kernel(b, b) - 2 * mean_kernel(a, b)
    close(alignment.multi_kernel_mmd(first, second), expected)


@quick
@given(seeds, st.lists(st.integers(0, 2), min_size=4, max_size=4))
def test_joint_transport_is_the_best_matching(seed, labels):
    first, second, logits = rows(seed, 4), rows(seed + 1, 4), rows(seed + 2, 4, 3)

    def cost(i, j):
        odds = [math.exp(logit) for logit in logits[j].tolist()]
        moved = math.dist(first[i].tolist(), second[j].tolist()) / 2
        return moved - math.log(odds[labels[i]] / sum(odds))

    plans = itertools.permutations(range(4))
    expected = min(fmean(cost(i, j) for i, j in enumerate(plan)) for plan in plans)
    shares = torch.eye(3, dtype=torch.float64)[labels]
    close(alignment.joint_transport(first, shares, second, logits), expected)


@pytest.mark.parametrize("loss", [alignment.coral, alignment.multi_kernel_mmd])
def test_identical_rows_have_no_gap(loss):
    features = torch.ones(4, 3, requires_grad=True)
    value = loss(features, features)
    value.backward()
    close(value, 0)
    assert features.grad.isfinite().all()
