"""Ratings with a known structure, and other tools for the tests of learned rankers."""

import numpy as np

from toprecs.ranking.data import TrainingData
from toprecs.stream.events import Rate
from toprecs.stream.ratings import Ratings

SCALE = (1.0, 5.0)
TASTES = 3
ITEMS = 60


def taste_of(name):
    """The group of a planted user or item."""
    return int(name[1:]) % TASTES


def planted(users=240, seed=0):
    """Events of users who rate most of their own group's items high, and a few others low."""
    rng = np.random.default_rng(seed)
    events = []
    for user in range(users):
        for item in rng.permutation(ITEMS).tolist():
            own = item % TASTES == user % TASTES
            if rng.random() < (0.6 if own else 0.25):
                rating = float(rng.choice([4, 5, 5] if own else [1, 1, 2, 3]))
                time = 1.6e9 + 3600 * len(events)
                events.append(
                    {"user": f"u{user}", "item": f"i{item}", "rating": rating, "time": time}
                )
    return events


def training_data(events, scale=SCALE, **extras):
    return TrainingData.of(Ratings.of([Rate(**event) for event in events]), scale, **extras)


def numbers(model, items):
    return np.array([model.item_index.get(item, -1) for item in items], np.int32)


def profile_of(model, ratings, user=None):
    """The profile of a visitor, or a user, with {item: rating}."""
    values = np.array(list(ratings.values()), float)
    return model.profile(numbers(model, ratings), values, np.full(len(values), 1.61e9), user)


def finite_differences(function, point, step=1e-5):
    """The gradient of a function at an array."""
    gradient = np.zeros(point.shape)
    for index in np.ndindex(point.shape):
        shift = np.zeros(point.shape)
        shift[index] = step
        gradient[index] = (function(point + shift) - function(point - shift)) / (2 * step)
    return gradient
