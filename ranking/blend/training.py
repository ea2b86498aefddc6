"""Trains the blend on the newer history, and checks it on the newest, which it has not seen."""

from collections.abc import Iterator

import numpy as np

from toprecs.ranking.blend.check import Scores, checked
from toprecs.ranking.blend.events import TOP_LEVEL, sorted_events
from toprecs.ranking.blend.examples import Examples, blank_examples, keep_example
from toprecs.ranking.blend.fit import fit
from toprecs.ranking.blend.past import Past, Snapshot
from toprecs.ranking.blend.signals import OF_SITE_TIME
from toprecs.ranking.blend.workspace import BLOCK
from toprecs.ranking.training.rounds import blocks
from toprecs.state.kernels.jit import Array
from toprecs.state.packed_ids import hashes_of
from toprecs.stream.blend import Untrainable
from toprecs.stream.events import Blend

_REPLAYED_SHARE, _MOST_REPLAYED = 0.4, 300_000
_MOST_FITTED, _MOST_CHECKED, _CHECKED_SHARE = 24_000, 4000, 0.2
_STRANGERS = 0.08  # the most that users' first events may be of the examples
_FEWEST_EXAMPLES, _FEWEST_TIMES = 100, 5
_HASTY = 0.5  # seconds between events, which are then dated by their arrival
_LAG = 32  # examples by which the index may lag while fitting


def train(snapshot: Snapshot, in_use: Blend | None) -> Blend:
    """The event to publish, with whichever weights passed the check. Raises `Untrainable`."""
    events = sorted_events(snapshot.events, hashes_of(snapshot.users), hashes_of(snapshot.items))
    fitted, tested = _sample(events, len(snapshot.users))
    if _are_histories_sorted(events[fitted[0] :], snapshot.items):
        raise Untrainable("it learns from the order of events, and each user's are sorted by item")
    times = events["time"].copy()
    past = Past(snapshot, events, int(times.searchsorted(times[fitted[0]])))

    def logins(rows: Array, lag: int) -> Iterator[tuple[int, int, float]]:
        """Gather the login just before each event, and give its user, item and weight."""
        for block in blocks(len(rows), 256):
            earlier = times.searchsorted(times[rows[block]]).tolist()
            chosen = events[rows[block]][["user", "item", "level"]].tolist()
            for place, (user, item, level) in enumerate(chosen):
                past.advance(earlier[place], index=place % lag == 0)
                past.sources.gather(user)
                yield user, item, level / TOP_LEVEL

    examples, count, rng = blank_examples(len(fitted)), 0, np.random.default_rng(0)
    for _, item, weight in logins(fitted, _LAG):
        rows = examples.signals[count], examples.offsets[count], examples.owned[count]
        examples.weights[count] = weight
        count += keep_example(past.sources.box, item, 1 - rng.random(BLOCK), *rows)
    if count < _FEWEST_EXAMPLES:
        raise Untrainable("too few of the recent events could have been foreseen")
    # Where rows are timed by their place, what seems popular lately says how users were sorted.
    if _is_grouped(events["user"]):
        examples.signals[..., OF_SITE_TIME] = 0
    weights = fit(Examples(*(column[:count] for column in examples)))
    del examples, rows

    scores = Scores(past, weights, in_use)
    for user, item, weight in logins(tested, 1):
        scores.add(user, item, weight)
    return checked(scores, snapshot.size)


def _is_grouped(ids: Array) -> bool:
    """Whether each id's events end before the next one's begin."""
    return bool(np.count_nonzero(ids[1:] != ids[:-1]) < 1.01 * np.count_nonzero(np.bincount(ids)))


def _are_histories_sorted(events: Array, items: list[str]) -> bool:
    """Whether undated events came user by user, each user's in the order of their items' ids.

    The blend would pass its check by naming the next id.
    """
    gaps, before, after = np.diff(events["time"]), events[:-1], events[1:]
    steps = (before["user"] == after["user"]) & (before["item"] != after["item"]) & (gaps > 0)
    if not (_is_grouped(events["user"]) and steps.any() and np.median(gaps[steps]) < _HASTY):
        return False
    as_text = sorted(range(len(items)), key=items.__getitem__)
    for order in as_text, sorted(as_text, key=lambda item: len(items[item])):  # as numbers
        places = np.argsort(order)
        rises = np.mean(places[before["item"][steps]] < places[after["item"][steps]])
        if min(rises, 1 - rises) < 0.001:
            return True
    return False


def _sample(events: Array, users: int) -> tuple[Array, Array]:
    """The events to fit, and the later ones to check on."""
    times, rng = events["time"], np.random.default_rng(0)
    start = max(int(len(events) * (1 - _REPLAYED_SHARE)), len(events) - _MOST_REPLAYED)
    rows = start + np.flatnonzero((events["level"][start:] > 0) & (times[start:] > times[0]))
    if len(np.unique(times[start:])) < _FEWEST_TIMES:
        raise Untrainable("it learns from the order of events, and these have no times")
    if _is_grouped(events["item"][start:]):  # It would pass its check by naming the last item.
        raise Untrainable("it learns from the order of events, and these are sorted by item")
    began = np.full(users, np.inf)
    np.minimum.at(began, events["user"], times)
    returning = times[rows] > began[events["user"][rows]]
    if np.count_nonzero(returning) < 2 * _FEWEST_EXAMPLES:
        raise Untrainable("too few of the recent events are by users with earlier ones")

    def some(rows: Array, most: float) -> Array:
        return np.sort(rng.choice(rows, min(int(most), len(rows)), replace=False))

    strangers = some(rows[~returning], _STRANGERS * np.count_nonzero(returning))
    rows = np.sort(np.concatenate([rows[returning], strangers]))
    held_out = max(int(_CHECKED_SHARE * len(rows)), _FEWEST_EXAMPLES)
    return some(rows[:-held_out], _MOST_FITTED), some(rows[-held_out:], _MOST_CHECKED)
