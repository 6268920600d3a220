"""Synthetic windows that take the place of recorded ones in a model folder.

A stand-in keeps what a classifier reads in a window: its level, its spectrum, how its channels move
together, and how its values are spread. Its waveform is drawn at random.
"""

import hashlib
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import fft
from scipy.spatial import KDTree

from edgeda.core.kinds import MIN_WAVEFORM
from edgeda.core.signal import Floats, Indices
from edgeda.runtime.conditioning import profile_source
from edgeda.runtime.windows import LabeledWindows, Windows
from edgeda.toolkit.runs import Run

Embed = Callable[[Floats], Floats]

# A draw that correlates this well with its window, at any shift, is used only if all others do too.
MOST_ALIKE = 0.8
_DRAWS = 4  # The one that the network finds most like the window is kept.
_SHAPINGS = 4  # Many more would begin to find the window's own waveform again.
_BLUR = 0.1  # Relative noise on each spectral line, so that none is exactly a recording's.
_NEIGHBOURS = 5
_LEAST_NOISE = 0.01  # Of a channel's spread. It moves even a window that has no neighbour.
_CHUNK_VALUES = 1 << 17


def without_recordings(run: Run) -> Run:
    """The run with stand-ins for all its windows. Names of people become numbers."""
    target = run.target
    if target is not None:
        guesses = run.network.predict(target.x)[0].argmax(axis=1)
        x = stand_ins(target.x, guesses, lambda x: run.network.predict(x)[1])
        target = Windows(x[_shuffled(target.x)], target.signal)
    if run.synthetic:
        return replace(run, target=target, via=())
    network = run.before or run.network
    domains = [it.windows.domain for it in (run.source, run.holdout)]
    names = np.unique(np.concatenate([[""], *(it for it in domains if it is not None)]))

    def replaced(data: LabeledWindows) -> LabeledWindows:
        x = stand_ins(data.windows.x, data.y, lambda x: network.predict(x)[1])
        domain = data.windows.domain
        if domain is not None:
            domain = np.where(domain == "", "", names.searchsorted(domain).astype(str))
        made = LabeledWindows(Windows(x, run.signal, domain=domain), data.y, data.classes)
        return made.take(_shuffled(data.windows.x))

    run = replace(run, profile=profile_source(run.labelled.windows.x, run.signal))
    source, holdout = replaced(run.source), replaced(run.holdout)
    return replace(run, source=source, holdout=holdout, target=target, via=(), synthetic=True)


def stand_ins(x: Floats, labels: Indices, embed: Embed) -> Floats:
    """One synthetic window for each of `x`, in order. `embed` is how the network sees windows."""
    x = np.asarray(x, np.float32)
    if not len(x):
        return x
    rng = _generator(x)
    if x.shape[2] < MIN_WAVEFORM:
        return _among_neighbours(x, labels, rng)
    levels = _among_neighbours(x.mean(axis=2, keepdims=True), labels, rng)
    step = max(1, _CHUNK_VALUES // x[0].size)
    chunks = (slice(at, at + step) for at in range(0, len(x), step))
    return np.concatenate([_best_draws(x[rows], levels[rows], embed, rng) for rows in chunks])


def _generator(x: Floats) -> np.random.Generator:
    """Seeded by the recordings, so that nobody without them can repeat a draw and undo it."""
    return np.random.default_rng(int(hashlib.sha256(x.tobytes()).hexdigest(), 16))


def _shuffled(x: Floats) -> Indices:
    """The order of windows would tell what someone did when."""
    return _generator(x).permutation(len(x))


def _among_neighbours(x: Floats, labels: Indices, rng: np.random.Generator) -> Floats:
    """For each row, a draw from a Gaussian fitted to the nearest rows of its class."""
    spread = x.std(axis=(0, 2), keepdims=True) + 1e-3 * np.abs(x).mean(axis=(0, 2), keepdims=True)
    scaled = (x / np.where(spread > 0, spread, 1)).reshape(len(x), -1)
    drawn: Floats = _LEAST_NOISE * spread * rng.standard_normal(x.shape, np.float32)
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        count = min(_NEIGHBOURS, len(rows))
        near = x[rows][KDTree(scaled[rows]).query(scaled[rows], range(1, count + 1))[1]]
        centre = near.mean(axis=1)
        weights = rng.standard_normal((len(rows), count, 1, 1), np.float32) / count**0.5
        drawn[rows] += centre + (weights * (near - centre[:, None])).sum(axis=1)
    return drawn


def _best_draws(x: Floats, levels: Floats, embed: Embed, rng: np.random.Generator) -> Floats:
    waves = x - x.mean(axis=2, keepdims=True)
    spectra, values, wanted = fft.rfft(waves), np.sort(waves), embed(x)
    # Each channel counts alike, whatever its unit.
    weights = 1 / (np.square(waves).sum(axis=(0, 2), keepdims=True) + 1e-30)
    energy = (weights * np.square(waves)).sum(axis=(1, 2)) + 1e-30
    draws, costs = [], []
    for _ in range(_DRAWS):
        made = _random_waves(spectra, values, weights, rng)
        overlap = fft.irfft((weights * fft.rfft(made) * spectra.conj()).sum(axis=1), x.shape[2])
        alike = np.abs(overlap).max(axis=1) / energy
        draws.append(made + levels)
        distance = np.linalg.norm(embed(draws[-1]) - wanted, axis=1)
        costs.append(np.where(alike < MOST_ALIKE, -1 / (1 + distance), alike))
    best: Floats = np.stack(draws)[np.argmin(costs, axis=0), np.arange(len(x))]
    return best


def _random_waves(
    spectra: Floats, values: Floats, weights: Floats, rng: np.random.Generator
) -> Floats:
    """Iterated amplitude-adjusted surrogates (Schreiber and Schmitz 1996) of several channels.

    All channels of a spectral line turn by one random phase, which keeps how they move together.
    """
    length = values.shape[2]
    noise = rng.standard_normal((*spectra.shape, 2), np.float32).view(np.complex64)[..., 0]
    spectra = spectra * (1 + _BLUR * noise)
    turn = np.exp(2j * np.pi * rng.random(spectra[:, :1].shape, np.float32))
    for _ in range(_SHAPINGS):
        shaped = np.empty_like(values)
        np.put_along_axis(shaped, fft.irfft(spectra * turn, length).argsort(), values, axis=2)
        turn = (weights * fft.rfft(shaped) * spectra.conj()).sum(axis=1, keepdims=True)
        turn /= np.abs(turn) + 1e-30
    waves: Floats = fft.irfft(spectra * turn, length)
    return waves
