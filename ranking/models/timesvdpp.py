"""timeSVD++: SVD++ whose biases and tastes move with time."""

from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from toprecs.ranking.data import Profile, TrainingData
from toprecs.ranking.models.rating_model import Weight
from toprecs.ranking.models.svdpp import (
    Pooled,
    SVDpp,
    SVDppOptions,
    add_pooled,
    implicit_term,
    pass_back,
)
from toprecs.ranking.training.bins import period_of, period_starts
from toprecs.ranking.training.descent import (
    ByUser,
    Side,
    affinity,
    epochs,
    random_sides,
    sensitivity,
    shrink,
    zero_side,
)
from toprecs.ranking.training.ridge import affinities, regression, ridge
from toprecs.ranking.training.vectors import ONE, Float32, add, copy, dot
from toprecs.state.kernels.jit import Array, fast_kernel, fast_step

DAY = 86_400
YEAR = 365 * DAY


class TimeSVDppOptions(SVDppOptions, frozen=True):
    """An item has a bias for each of `periods`. The time terms have penalties of their own."""

    periods: Annotated[int, Meta(ge=1, le=1000)] = 30
    period_regularisation: Weight = 50.0
    day_regularisation: Weight = 30.0
    drift_regularisation: Weight = 3.0
    drift_bias_regularisation: Weight = 30.0


class RatingTimes(NamedTuple):
    """For each rating: dev(t), and its row among the users' days and among the items' periods."""

    deviation: Array
    day: Array
    period: Array


class TimeTerms(NamedTuple):
    """The users' drifts, and the biases of users' days and of items' periods."""

    drifts: Side
    days: Side
    periods: Side


class TimeSVDpp(SVDpp):
    """SVD++ with b_i + b_i,period(t), b_u + a_u·dev(t) + b_u,day(t) and p_u + a'_u·dev(t).

    dev(t) = ±|t − t_u|^0.4, in years from the user's mean time. Undated ratings have no time terms.
    Koren, "Collaborative filtering with temporal dynamics", 2009.
    """

    options: TimeSVDppOptions
    period_starts: Array
    period_biases: Array
    """By item and period, with zeros last for the unknown item and for no period."""

    def train(self, data: TrainingData, rows: ByUser, rng: np.random.Generator) -> None:
        options = self.options
        self.period_starts = period_starts(data.time, options.periods)
        users, items = random_sides(rows, len(data.items), options.factors, rng)
        implicit = implicit_term(rows, items)
        when, terms = self._time_terms(data, users)
        when = RatingTimes(*(column[rows.origin] for column in when))
        for order, rate in epochs(rows, options.epochs, options.learning_rate, rng):
            run_epoch(rows, when, order, users, items, implicit, terms, rate)
            self.regularise(rate, users, items)
            shrink(implicit.side, rate, options.implicit_regularisation, 0.0)
            shrink(
                terms.drifts, rate, options.drift_regularisation, options.drift_bias_regularisation
            )
            shrink(terms.days, rate, 0.0, options.day_regularisation)
            shrink(terms.periods, rate, 0.0, options.period_regularisation)
        self.table, self.implicit = items.table, implicit.side.table
        self.period_biases = terms.periods.table.reshape(len(items.table), -1)

    def _time_terms(self, data: TrainingData, users: Side) -> tuple[RatingTimes, TimeTerms]:
        dated = data.time > 0
        centres = np.bincount(data.user, data.time) / np.bincount(data.user, dated).clip(1)
        day = np.cumsum(
            np.diff(data.time // DAY, prepend=-1).astype(bool)
            | np.diff(data.user, prepend=-1).astype(bool)
        )
        width = len(self.period_starts) + 1
        period = data.item * np.int64(width) + period_of(self.period_starts, data.time)
        when = RatingTimes(
            deviations(data.time, centres[data.user]),
            np.where(dated, day, 0),
            np.where(dated, period, -1),
        )
        return when, TimeTerms(
            Side(np.zeros_like(users.table), users.step_scale),
            zero_side(np.bincount(day[dated], minlength=1)),
            zero_side(np.bincount(period[dated], minlength=(len(data.items) + 1) * width)),
        )

    def estimate(self, profile: Profile, items: Array) -> Array:
        options, times = self.options, profile.times
        values = self.standard(profile.ratings)
        then = period_of(self.period_starts, times)
        _add_periods(values, -1.0, self.period_biases, profile.items, then)
        design, targets = regression(self.table.take(profile.items, 0), values)
        prior = self.implied(profile)
        penalties = np.concatenate([self.penalties(len(values))] * 2)
        penalties[len(prior) :] = options.drift_regularisation * max(len(values), 1) ** 0.5
        penalties[-1] = options.drift_bias_regularisation
        user_row = prior + user_row_at(
            profile.now,
            design,
            targets - design @ prior,
            times,
            penalties,
            options.day_regularisation,
        )
        scores = affinities(user_row, self.table.take(items, 0)).astype(np.float64)
        now = np.full(len(items), period_of(self.period_starts, profile.now))
        _add_periods(scores, 1.0, self.period_biases, items, now)
        return scores


@fast_kernel
def _add_periods(values: Array, sign: float, biases: Array, items: Array, periods: Array) -> None:
    """Add each item's bias in its period."""
    for row in range(len(items)):
        values[row] += sign * biases[items[row], periods[row]]


@fast_step
def deviation(time: float, centre: float) -> float:
    """dev(t), which stops growing after ten years."""
    years = (time - centre) / YEAR if time > 0 else 0.0
    return np.float32(np.sign(years) * min(abs(years), 10) ** 0.4)  # type: ignore[return-value]


@fast_kernel
def deviations(times: Array, centres: Array) -> Array:
    """dev(t) for each time and its user's mean time."""
    result = np.empty(len(times), np.float32)
    for row in range(len(times)):
        result[row] = deviation(times[row], centres[row])
    return result


@fast_kernel
def run_epoch(
    rows: ByUser,
    when: RatingTimes,
    order: Array,
    users: Side,
    items: Side,
    implicit: Pooled,
    terms: TimeTerms,
    rate: Float32,
) -> None:
    """One epoch on the squared error."""
    scratch = np.empty((3, users.table.shape[1]), np.float32)
    user_row, before, present = scratch[0], scratch[1], scratch[2]
    for user in order:
        copy(user_row, users.table[user])
        add_pooled(user_row, user, (implicit,))
        copy(before, user_row)
        _step_user(rows, when, user, user_row, present, items, terms, rate)
        add(user_row, -ONE, before)
        pass_back(user_row, user, users, (implicit,), rate)


@fast_step
def _step_user(
    rows: ByUser,
    when: RatingTimes,
    user: int,
    user_row: Array,
    present: Array,
    items: Side,
    terms: TimeTerms,
    rate: Float32,
) -> None:
    drifts, days, periods = terms
    drift = drifts.table[user]
    for row in range(rows.starts[user], rows.starts[user + 1]):
        item, dev = rows.item[row], when.deviation[row]
        day, period = when.day[row], when.period[row]
        rated = items.table[item]
        for column in range(len(user_row)):
            present[column] = user_row[column] + dev * drift[column]
        time_biases = days.table[day, 0] + periods.table[period, 0]
        damping = sensitivity(
            present, rated, drifts.step_scale[user] * (ONE + dev * dev), items.step_scale[item]
        )
        damping += days.step_scale[day] + periods.step_scale[period]
        error = rows.value[row] - affinity(present, rated) - time_biases
        step_size = error * rate / (ONE + rate * damping)
        _step_row(user_row, step_size * drifts.step_scale[user], rated)
        _step_row(drift, step_size * drifts.step_scale[user] * dev, rated)
        _step_row(rated, step_size * items.step_scale[item], present)
        days.table[day, 0] += step_size * days.step_scale[day]
        periods.table[period, 0] += step_size * periods.step_scale[period]


@fast_step
def _step_row(row: Array, step_size: Float32, other: Array) -> None:
    add(row, step_size, other[:-1])
    row[-1] += step_size


@fast_kernel
def user_row_at(
    now: float, design: Array, targets: Array, times: Array, penalties: Array, day_penalty: float
) -> Array:
    """The user's row at `now`, from the ridge over their row, their drift and their days' biases.

    A day's bias needs no column: with m ratings that day, taking 1 − √(λ / (λ + m)) of the day's
    mean from each of them leaves the same solution for everything else.
    """
    count, width = design.shape
    total = dated = 0.0
    for time in times:
        total, dated = total + time, dated + (time > 0)
    centre = total / dated if dated else now
    wide = np.zeros((count, 2 * width), np.float32)
    for row in range(count):
        copy(wide[row], design[row])
        add(wide[row, width:], deviation(times[row], centre), design[row])

    sums = np.zeros((2, 2 * width), np.float32)
    day, today, today_target = sums[0], sums[1], 0.0
    first = count - int(dated)
    while first < count:
        end, target, date = first, 0.0, times[first] // DAY
        day.fill(0)
        while end < count and times[end] < (date + 1) * DAY:
            add(day, ONE, wide[end])
            end, target = end + 1, target + targets[end]
        evidence = end - first + day_penalty
        if date == now // DAY:
            add(today, np.float32(1 / evidence), day)
            today_target = target / evidence
        taken = (1 - np.sqrt(day_penalty / evidence)) / (end - first)
        for row in range(first, end):
            add(wide[row], np.float32(-taken), day)
            targets[row] -= taken * target
        first = end

    solution = ridge(wide, targets, penalties)
    day_bias = today_target - dot(today, solution)
    user_row = solution[:width]
    add(user_row, deviation(now, centre), solution[width:])
    user_row[-1] += day_bias
    return user_row
