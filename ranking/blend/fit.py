"""Fits the network to examples: a softmax over each one's candidates, descended by Adam."""

import numpy as np

from toprecs.ranking.blend.examples import ABSENT, Examples
from toprecs.ranking.blend.network import SHAPE
from toprecs.ranking.blend.workspace import HIDDEN, SIGNALS
from toprecs.ranking.training.rounds import rounds
from toprecs.state.kernels.jit import Array

_BATCH, _RATE, _EPOCHS, _FEWEST_STEPS = 32, 0.01, 5, 800
_DECAY = 500  # over the number of examples
_LEAST_SPREAD = 0.3  # Else a signal that hardly varied in training would be blown up.


def fit(examples: Examples) -> Array:
    """The weights. The examples' signals are standardised in place."""
    signals, count, rng = examples.signals, len(examples.weights), np.random.default_rng(0)
    present = examples.offsets > ABSENT
    step = max(count // 2000, 1)
    sample = signals[::step][present[::step]]
    low, high, mean = sample.min(axis=0), sample.max(axis=0), sample.mean(axis=0)
    spread = np.maximum(sample.std(axis=0), _LEAST_SPREAD)
    np.clip(signals, low, high, out=signals)
    signals -= mean
    signals /= spread

    # Two halves that are fitted apart and then averaged err less than one network of their size.
    units = np.hstack([_descend(examples, HIDDEN // 2, rng) for _ in range(2)])
    units[-1] /= 2

    weights = np.zeros(SHAPE, np.float32)
    weights[:HIDDEN] = units.T
    weights[:HIDDEN, :SIGNALS] /= spread
    weights[:HIDDEN, SIGNALS] -= weights[:HIDDEN, :SIGNALS] @ mean
    weights[HIDDEN:, :SIGNALS] = low, high
    return weights


def _descend(examples: Examples, width: int, rng: np.random.Generator) -> Array:
    """A column for each unit: its weights, its bias, and its weight in the score."""
    count, units = (
        len(examples.weights),
        rng.normal(0, 0.1, (SIGNALS + 2, width)).astype(np.float32),
    )
    units[SIGNALS] = 0
    speed, energy = np.zeros_like(units), np.zeros_like(units)
    batches = -(-count // _BATCH)
    epochs = max(_EPOCHS, min(_FEWEST_STEPS // batches, 20))
    done = 0
    for _ in rounds(epochs):
        for batch in np.array_split(rng.permutation(count), batches):
            gradient = _gradient(units, Examples(*(column[batch] for column in examples)))
            done += 1
            speed += 0.1 * (gradient - speed)
            energy += 0.01 * (gradient * gradient - energy)
            rate = _RATE * min(done / 20, 1 - (done - 1) / (epochs * batches))
            units *= 1 - rate * _DECAY / count
            units -= rate * speed / (np.sqrt(energy / (1 - 0.99**done)) + 1e-8)
    return units


def _softmax(scores: Array) -> Array:
    shares: Array = np.exp(np.maximum(scores - scores.max(axis=1, keepdims=True), -40))
    shares /= shares.sum(axis=1, keepdims=True)
    return shares


def _gradient(units: Array, batch: Examples) -> Array:
    """Of two losses: among all the candidates, and for a new item among the new ones alone.

    Products are taken an example at a time, which is too small for BLAS to start its threads.
    """
    signals, offsets, owned, weights = batch
    hidden = signals @ units[:SIGNALS]
    hidden += units[SIGNALS]
    np.maximum(hidden, 0, out=hidden)
    scores = hidden @ units[-1] + offsets
    errors, new_errors = _softmax(scores), _softmax(scores + np.float32(ABSENT) * owned)
    errors[:, 0] -= 1
    new_errors[:, 0] -= 1
    errors = (errors + new_errors * ~owned[:, :1]) * weights[:, None]

    gradient = np.empty_like(units)
    gradient[-1] = (errors[:, None] @ hidden).sum(axis=0)
    active = (hidden > 0) * errors[..., None]
    gradient[:SIGNALS] = (signals.transpose(0, 2, 1) @ active).sum(axis=0) * units[-1]
    gradient[SIGNALS] = active.sum(axis=(0, 1)) * units[-1]
    return gradient
