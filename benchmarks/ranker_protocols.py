"""The kinds of protocol that the pairwise and listwise rankers were published under.

They ask a model directly, with no explore before it.
"""

import numpy as np

from toprecs.ranking.data import TrainingData, starts_of
from toprecs.ranking.evaluation.metrics import lowest_relevant
from toprecs.ranking.model import Model
from toprecs.ranking.registry import model_type, parse_options

DISCOUNTS = 1 / np.log2(np.arange(2, 12))


class Chance(Model):
    def learn(self, data, rng):
        self.scores = rng.random(len(data.items))

    def score(self, profile, items):
        return self.scores[items]


class MeanRating(Chance):
    def learn(self, data, rng):
        sums = np.bincount(data.item, data.rating - data.rating.mean())
        self.scores = sums / (np.bincount(data.item) + 5)


class Popular(Chance):
    def learn(self, data, rng):
        self.scores = np.bincount(data.item).astype(float)


def models(*texts):
    parts = {text: text.partition(":") for text in texts}
    return {
        f"`{text}`": model_type(name)(**parse_options([options]))
        for text, (name, _, options) in parts.items()
    }


def shuffled_places(ratings):
    """Each row's place in a random order of its user's rows, and how many that user has."""
    order = np.lexsort((np.random.default_rng(0).random(len(ratings)), ratings.user))
    starts, places = starts_of(ratings.user, len(ratings.users)), np.empty(len(ratings), int)
    places[order] = np.arange(len(ratings)) - starts[ratings.user[order]]
    return places, np.diff(starts)[ratings.user]


def tests(model, known, held):
    """Each held-out user's profile from the `known` ratings, and their held items and ratings."""
    number = {user: index for index, user in enumerate(known.users)}
    known_items, held_items = (
        np.array([model.item_index.get(item, -1) for item in data.items], np.int32)[data.item]
        for data in (known, held)
    )
    for index, user in enumerate(held.users):
        own = slice(*known.starts[number[user] : number[user] + 2])
        rows = slice(*held.starts[index : index + 2])
        profile = model.profile(known_items[own], known.rating[own], known.time[own], user)
        yield profile, held_items[rows], held.rating[rows]


def graded_ndcg(model, known, held):
    """NDCG@10 of each user's held items, with gains of 2^r − 1. Unknown items go last."""
    values = []
    for profile, items, ratings in tests(model, known, held):
        scores, gains = np.full(len(items), -np.inf), 2**ratings - 1
        scores[items >= 0] = model.score(profile, items[items >= 0])
        # Rows run by time; equal scores must not profit from that.
        order = np.lexsort((np.random.default_rng(0).random(len(items)), -scores))
        values.append(gains[order[:10]] @ DISCOUNTS / (np.sort(gains)[:-11:-1] @ DISCOUNTS))
    return np.mean(values)


def rated_only(ratings, scale):
    """CoFiRank's and EigenRank's kind: order only the items that a user went on to rate."""
    places, counts = shuffled_places(ratings)
    splits = {}
    for size in (10, 20, 50):
        known, held = (
            (counts >= size + 10) & (places < size),
            (counts >= size + 10) & (places >= size),
        )
        splits[f"{size} ratings a user"] = known, known, held
    new = (np.random.default_rng(0).random(len(ratings.users)) < 0.2)[ratings.user]
    first_half = places < counts // 2
    splits["new users, half known"] = ~new, new & first_half, new & ~first_half
    rankers = models("cofirank", "eigenrank", "eigenrank:order=greedy", "mf")
    rankers |= {"mean rating": MeanRating(), "chance": Chance()}
    rows = {name: [name] for name in rankers}
    for masks in splits.values():
        train, known, held = (TrainingData.of(ratings.take(mask), scale) for mask in masks)
        for name, model in rankers.items():
            rows[name].append(f"{graded_ndcg(model.fit(train), known, held):.3f}")
    return ["graded NDCG@10", *splits], list(rows.values())


def reciprocal_rank(model, known, held):
    """MRR over all items. The three most popular count as misses, as they are no discovery."""
    everything = np.arange(len(model.items), dtype=np.int32)
    obvious, values = np.argsort(-np.bincount(known.item))[:3], []
    for profile, items, _ in tests(model, known, held):
        scores = model.score(profile, everything)
        order = np.argsort(-scores, kind="stable")
        order = order[~np.isin(order, profile.items)]
        hits = np.isin(order, items) & ~np.isin(order, obvious)
        values.append(1 / (1 + hits.argmax()) if hits.any() else 0)
    return np.mean(values)


def given_n(ratings, scale):
    """CLiMF's kind: only relevant ratings, a few of them a user to train on, and the first hit."""
    ratings = ratings.take(ratings.rating >= lowest_relevant(scale))
    (places, counts), sizes = shuffled_places(ratings), (5, 10, 20)
    rankers = models("climf", "bpr", "ease") | {"popular": Popular()}
    rows = {name: [name] for name in rankers}
    for size in sizes:
        masks = ((counts >= 25) & part for part in (places < size, places >= size))
        known, held = (TrainingData.of(ratings.take(mask), scale) for mask in masks)
        for name, model in rankers.items():
            rows[name].append(f"{reciprocal_rank(model.fit(known), known, held):.3f}")
    return ["MRR", *(f"{size} likes a user" for size in sizes)], list(rows.values())
