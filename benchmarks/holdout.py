"""The random split, for measuring a rating model's error without the engine around it."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks.data import public
from toprecs.ranking.data import TrainingData, grouped
from toprecs.ranking.models.nhpmf import read_user_tags
from toprecs.ranking.registry import model_type
from toprecs.stream.files.catalogues import read_items, read_trust

TAGS = {
    "ml-100k": ["u.item"],
    "ml-1m": ["movies.dat"],
    "ml-latest-small": ["movies.csv", "tags.csv"],
    "movietweetings": ["movies.dat"],
}


class Holdout:
    """A share of the rows for testing, and training data made of the rest."""

    def __init__(self, ratings, scale, seed=0, share=0.2, **extras):
        tested = np.random.default_rng(seed).random(len(ratings)) < share
        self.kept, self.test, self.extras = ratings.take(~tested), ratings.take(tested), extras
        pairs = self.kept.user.astype(np.int64) * len(self.kept.items) + self.kept.item
        latest = len(pairs) - 1 - np.unique(pairs[::-1], return_index=True)[1]
        self.data = TrainingData.of(self.kept.take(np.sort(latest)), scale, **extras)

    @classmethod
    def of(cls, folder, name, *, tags=False, trust=False, seed=0):
        """A public data set, with its tags or its trust graph if asked."""
        files, extras = Path(folder) / name, {}
        if tags and name in TAGS:
            items = read_items([files / file for file in TAGS[name]]).events
            extras["tags"] = {item.item: item.tags or [] for item in items}
            if "tags.csv" in TAGS[name]:
                extras["user_tags"] = read_user_tags(files / "tags.csv")
        if trust:
            links = read_trust(files / "trust.txt").events
            extras["trust"] = [(link.user, link.trusted, link.weight) for link in links]
        return cls(*public(folder, name), seed, **extras)

    def validation(self):
        """A tenth of the training rows held out in turn: where options are chosen."""
        return Holdout(self.kept, self.data.scale, seed=1, share=0.1, **self.extras)

    def cases(self, model):
        """For each tested user: their profile as a login would see it, the items, and the rows."""
        data, test = self.data, self.test
        trusted = defaultdict(dict)
        for user, other, weight in data.trust:
            trusted[user][other] = weight
        own = dict(zip(data.users, map(slice, data.starts, data.starts[1:]), strict=True))
        numbers = np.array([model.item_index.get(item, -1) for item in test.items], np.int32)
        starts, order = grouped(test.user, len(test.users))
        for user, rows in zip(test.users, np.split(order, starts[1:-1]), strict=True):
            rated = own.get(user, slice(0))
            columns = data.item[rated], data.rating[rated], data.time[rated]
            yield model.profile(*columns, user, trusted[user]), numbers[test.item[rows]], rows

    def error(self, model, *, dated=False):
        """A trained model's RMSE. If `dated`, it is told the time of each test rating."""
        predicted = np.empty(len(self.test))
        for profile, items, rows in self.cases(model):
            if not dated:
                predicted[rows] = model.predict(profile, items)
                continue
            for place, row in enumerate(rows):
                then = profile._replace(now=float(self.test.time[row]))
                predicted[row] = model.predict(then, items[place : place + 1])[0]
        return float(np.sqrt(np.mean((predicted - self.test.rating) ** 2)))

    def rmse(self, name, **options):
        """The RMSE of the named ranker."""
        return self.error(model_type(name)(**options).fit(self.data))
