"""The data that benchmarks run on: public sets from a folder, and generated ones."""

from pathlib import Path

import numpy as np

from toprecs.stream.ratings import Ratings

PUBLIC = {
    "ml-100k": ("ml-100k/u.data", (1, 5)),
    "ml-1m": ("ml-1m/ratings.csv.gz", (1, 5)),
    "ml-latest-small": ("ml-latest-small/ratings.csv", (0.5, 5)),
    "movietweetings": ("movietweetings/ratings.dat", (0, 10)),
    "amazon-toys": ("amazon-toys/ratings.csv.gz", (1, 5)),
    "epinions": ("epinions/ratings.csv.gz", (1, 5)),
    "filmtrust": ("filmtrust/ratings.txt", (0.5, 4)),
}


def public(folder, name):
    """The ratings of a public data set, in file order, and their scale."""
    from toprecs.stream.files.read import read_ratings

    path, scale = PUBLIC[name]
    return read_ratings(Path(folder) / path, scale=scale).ratings, scale


def generated(ratings, users, items, seed=0, skew=1.0, tastes=32):
    """Undated ratings from 1 to 5, in random order, with no pair twice.

    Popularity falls as a power of rank, activity is log-normal, and each user draws half of
    their items from one taste group, whose items they also rate higher.
    """
    rng = np.random.default_rng(seed)
    popularity = np.cumsum((np.arange(items) + 20.0) ** -skew)
    activity = np.minimum(rng.lognormal(0, 1.1, users), 40)
    taste = rng.integers(tastes, size=users)
    pairs = np.empty(0, np.int64)
    while len(pairs) < ratings:
        draws = int(1.3 * (ratings - len(pairs))) + 1000
        user = np.repeat(np.arange(users), rng.multinomial(draws, activity / activity.sum()))
        item = np.searchsorted(popularity, rng.random(draws) * popularity[-1])
        in_taste = item - item % tastes + taste[user]
        item = np.where((rng.random(draws) < 0.5) & (in_taste < items), in_taste, item)
        pairs = np.sort(np.concatenate([pairs, user * items + item]))
        pairs = pairs[np.concatenate([[True], pairs[1:] != pairs[:-1]])]
    rng.shuffle(pairs)
    user, item = (column.astype(np.int32) for column in np.divmod(pairs[:ratings], items))
    score = 3.3 + 0.7 * (item % tastes == taste[user]) + rng.normal(0, 0.7, ratings)
    for column, count in ((user, users), (item, items)):
        score += rng.normal(0, 0.4, count)[column]
    for _ in range(4):
        score += rng.normal(0, 0.5, users)[user] * rng.normal(0, 0.5, items)[item]
    names = ([f"u{n}" for n in range(users)], [f"i{n}" for n in range(items)])
    return Ratings(*names, user, item, score.round().clip(1, 5), np.zeros(ratings))


def ten_million():
    """A generated set with the shape of MovieLens 10M."""
    return generated(10_000_000, users=70_000, items=10_700, skew=1.2)
