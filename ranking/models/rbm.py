"""A restricted Boltzmann machine over ratings."""

from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from toprecs.ranking.data import Profile, Sparse, TrainingData
from toprecs.ranking.model import Epochs, Factors, LearningRate, Options
from toprecs.ranking.models.rating_model import RatingModel, Weight
from toprecs.ranking.training.bins import grades_of, nearest_grade
from toprecs.ranking.training.descent import ByUser, epochs, side_of
from toprecs.ranking.training.vectors import ONE, Float32, add, copy, dot
from toprecs.state.kernels.jit import Array, fast_kernel, fast_step

MIN_RATINGS = 3
"""Rarer items, and unknown ones, share one unit: a long tail would otherwise fill the memory."""
PRIOR_RATINGS = 10
"""A visible unit starts from its own grades and this many of everyone's."""
HIDDEN_STEP_SCALE = np.float32(0.01)


class RBMOptions(Options, frozen=True):
    """`factors` counts the hidden units. Chains grow from one Gibbs step to `gibbs_steps`."""

    factors: Factors = 64
    epochs: Epochs = 30
    learning_rate: LearningRate = 0.35
    regularisation: Weight = 0.6
    gibbs_steps: Annotated[int, Meta(ge=1, le=100)] = 2


class Machine(NamedTuple):
    """W by visible unit, grade and hidden unit; b by visible unit and grade; a by hidden unit."""

    weights: Array
    visible: Array
    hidden: Array


class RBM(RatingModel):
    """Binary hidden units, and a softmax unit for each item that the user rated.

    P(h_f = 1) = σ(a_f + Σ_i W_i,r_i,f) and P(r_i = s) ∝ exp(b_is + Σ_f h_f·W_isf), trained by
    contrastive divergence. A prediction is the mean-field expectation. Salakhutdinov, Mnih and
    Hinton, "Restricted Boltzmann machines for collaborative filtering", 2007.
    """

    options: RBMOptions
    grades: Array
    units: Array
    """Each item's visible unit, and last the unknown item's."""
    machine: Machine

    def train(self, data: TrainingData, rows: ByUser, rng: np.random.Generator) -> None:
        options = self.options
        self.grades = grades_of(data.rating)
        common = np.bincount(rows.item, minlength=len(data.items) + 1) >= MIN_RATINGS
        self.units = np.cumsum(common) * common
        unit, grade = self.units[rows.item], nearest_grade(self.grades, data.rating[rows.origin])
        counts = np.zeros((common.sum() + 1, len(self.grades)))
        np.add.at(counts, (unit, grade), 1)
        overall = (counts.sum(0) + 1) / (len(data) + len(self.grades))
        visible = side_of(np.log(counts + PRIOR_RATINGS * overall, dtype=np.float32), counts.sum(1))
        weights = 0.01 * rng.standard_normal((*counts.shape, options.factors), np.float32)
        self.machine = Machine(weights, visible.table, np.zeros(options.factors, np.float32))
        graded = Sparse(rows.starts, unit, grade)
        schedule = epochs(rows, options.epochs, options.learning_rate, rng)
        for epoch, (order, rate) in enumerate(schedule):
            chain = 1 + epoch * options.gibbs_steps // options.epochs
            run_epoch(graded, order, self.machine, visible.step_scale, rate, chain, rng)
            weights /= 1 + rate * options.regularisation

    def estimate(self, profile: Profile, items: Array) -> Array:
        given = nearest_grade(self.grades, profile.ratings)
        chances = mean_field(self.machine, self.units[profile.items], given, self.units[items])
        return self.standard(chances @ self.grades)


@fast_step
def _infer(machine: Machine, units: Array, grades: Array, hidden: Array) -> None:
    """Each hidden unit's chance of being on, given the ratings."""
    copy(hidden, machine.hidden)
    for row in range(len(units)):
        add(hidden, ONE, machine.weights[units[row], grades[row]])
    for f in range(len(hidden)):
        hidden[f] = 1 / (1 + np.exp(-hidden[f]))


@fast_step
def _reconstruct(machine: Machine, unit: int, hidden: Array, chances: Array) -> None:
    """Each grade's chance at a visible unit, given the hidden units."""
    top, total = -np.inf, 0.0
    for s in range(len(chances)):
        chances[s] = machine.visible[unit, s] + dot(hidden, machine.weights[unit, s])
        top = max(top, chances[s])
    for s in range(len(chances)):
        chances[s] = np.exp(np.float32(chances[s] - top))
        total += chances[s]
    for s in range(len(chances)):
        chances[s] /= total


@fast_step
def _draw(chances: Array, uniform: float) -> int:
    s = 0
    for chance in chances[:-1]:
        uniform -= chance
        s += uniform >= 0
    return s


@fast_step
def _lower_energy(
    machine: Machine, units: Array, grades: Array, hidden: Array, step_scale: Array, rate: Float32
) -> None:
    """Lower the free energy of the ratings, or with a negative rate raise it."""
    for row in range(len(units)):
        step_size = rate * step_scale[units[row]]
        add(machine.weights[units[row], grades[row]], step_size, hidden)
        machine.visible[units[row], grades[row]] += step_size
    add(machine.hidden, rate * HIDDEN_STEP_SCALE, hidden)


@fast_kernel
def run_epoch(
    graded: Sparse,
    order: Array,
    machine: Machine,
    step_scale: Array,
    rate: Float32,
    chain: int,
    rng: np.random.Generator,
) -> None:
    """One epoch of contrastive divergence, with `chain` Gibbs steps from each user's ratings."""
    starts, unit, grade = graded
    scratch = np.zeros((3, len(machine.hidden)), np.float32)
    positive, negative, state = scratch[0], scratch[1], scratch[2]
    chances, all_sampled = np.zeros(machine.visible.shape[1]), grade.copy()
    for user in order:
        own = slice(starts[user], starts[user + 1])
        units, grades, sampled = unit[own], grade[own], all_sampled[own]
        _infer(machine, units, grades, positive)
        copy(negative, positive)
        for _ in range(chain):
            for f in range(len(state)):
                state[f] = rng.random() < negative[f]
            for row in range(len(units)):
                _reconstruct(machine, units[row], state, chances)
                sampled[row] = _draw(chances, rng.random())
            _infer(machine, units, sampled, negative)
        _lower_energy(machine, units, grades, positive, step_scale, rate)
        _lower_energy(machine, units, sampled, negative, step_scale, -rate)


@fast_kernel
def mean_field(machine: Machine, units: Array, grades: Array, wanted: Array) -> Array:
    """Each grade's chance at each wanted unit, with the hidden units at their means."""
    hidden = np.zeros(len(machine.hidden), np.float32)
    _infer(machine, units, grades, hidden)
    chances = np.zeros((len(wanted), machine.visible.shape[1]))
    for row in range(len(wanted)):
        _reconstruct(machine, wanted[row], hidden, chances[row])
    return chances
