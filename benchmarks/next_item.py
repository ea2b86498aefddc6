"""The task of foreseeing a user's next item, on public streams and sequences; and two peers."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix

from benchmarks.data import public
from toprecs import Recommender

STREAMS = "globo", "online-retail", "retailrocket", "ml-100k", "movietweetings", "amazon-toys"
SEQUENCES = "beauty", "toys", "ml-1m", "diginetica"
STREAM_TESTS, SEQUENCE_TESTS, LENGTH = 5000, 25_000, 20


class Test(NamedTuple):
    """A login that knows the first `known` events. With no `user` it brings its `profile`."""

    known: int
    user: str | None
    profile: list[str]
    repeats: bool
    wanted: str


@dataclass
class Task:
    events: pd.DataFrame
    tests: list[Test]
    items: Path | None = None

    @property
    def training(self):
        return self.events[: self.tests[0].known]

    def in_order(self, learn):
        """Each test, once `learn` has been given the events that it knows."""
        first = done = self.tests[0].known
        later = self.events[first:].to_dict("records")
        for test in self.tests:
            if test.known > done:
                learn(later[done - first : test.known - first])
                done = test.known
            yield test

    def loaded(self, **settings):
        rec = Recommender(scale=(0, 5), **settings)
        rec.load(self.training, items=self.items)
        return rec


def _events(folder, name):
    if name in STREAMS[:3]:
        ids = dict.fromkeys(["user", "item", "session"], str)
        events = pd.read_csv(folder / name / "events.csv.gz", dtype=ids)
        events["time"] /= 1000 if name == "globo" else 1
        return events[events["action"] == "purchase"] if name == "online-retail" else events
    ratings, (_, high) = public(folder, name)
    user, item = np.array(ratings.users)[ratings.user], np.array(ratings.items)[ratings.item]
    stars = ratings.rating * 5 / high
    return pd.DataFrame({"user": user, "item": item, "rating": stars, "time": ratings.time})


def stream(folder, name):
    """Logins just before liked events of the newest fifth, by users who have earlier ones."""
    rng, events = np.random.default_rng(0), _events(folder, name)
    events = events.take(np.lexsort((rng.random(len(events)), events["time"])))
    events = events.reset_index(drop=True)
    times, has_stars = events["time"].to_numpy(), "rating" in events
    known, rows_of = times.searchsorted(times), events.groupby("user").indices
    users, items = events["user"].to_numpy(), events["item"].to_numpy()
    rows = [
        row
        for row in range(len(events) * 4 // 5, len(events))
        if rows_of[users[row]][0] < known[row] and (not has_stars or events["rating"].iat[row] >= 4)
    ]
    tests = []
    for row in np.sort(rng.permutation(rows)[:STREAM_TESTS]):
        own = rows_of[users[row]]
        profile = items[own[own < known[row]]].tolist()
        kinds = [False] * (items[row] not in profile) + [True] * (not has_stars)
        tests += [Test(known[row], users[row], profile, kind, items[row]) for kind in kinds]
    return Task(events, tests)


def sequences(folder, name):
    """The training sequences come one after another, and each test is a visitor's profile."""
    folder = folder / "sequences" / name
    training, tested = (
        [
            line.split()
            for line in pd.read_table(folder / f"{part}.txt.gz", header=None, dtype=str)[0]
        ]
        for part in ("train", "test")
    )
    pairs = [(str(user), item) for user, own in enumerate(training) for item in own]
    events = pd.DataFrame(pairs, columns=["user", "item"]).assign(
        time=1.5e9 + 10 * np.arange(len(pairs))
    )
    chosen = np.random.default_rng(0).permutation(len(tested))[:SEQUENCE_TESTS]
    tests = [
        Test(len(events), None, tested[n][:-1], name == "diginetica", tested[n][-1]) for n in chosen
    ]
    return Task(events, tests, next(folder.glob("items.csv.gz"), None))


def task_named(folder, name):
    return (stream if name in STREAMS else sequences)(folder, name)


def ask(rec, test, k=LENGTH, **options):
    return rec.recommend(
        test.user, k, profile=None if test.user else test.profile, repeats=test.repeats, **options
    )


def _liked(events):
    return events[events["rating"] >= 3] if "rating" in events else events


def als_lists(task):
    """implicit's ALS, fitted once. Each login's user is worked out anew from their profile."""
    from implicit.als import AlternatingLeastSquares

    liked = _liked(task.training)
    (user, _), (item, names) = pd.factorize(liked["user"]), pd.factorize(liked["item"])
    model = AlternatingLeastSquares(factors=64, regularization=0.05, alpha=10, random_state=0)
    model.fit(csr_matrix((np.ones(len(user)), (user, item))).sign(), show_progress=False)
    numbers = {name: number for number, name in enumerate(names)}
    for test in task.tests:
        own = sorted({numbers[one] for one in test.profile if one in numbers})
        row = csr_matrix((np.ones(len(own), np.float32), own, [0, len(own)]), (1, len(names)))
        found, _ = model.recommend(0, row, LENGTH, not test.repeats, recalculate_user=True)
        yield list(names[found])


def session_knn_lists(task, sample=500, neighbours=100, length=10):
    """V-SkNN (Ludewig and Jannach, 2018), live: recent sessions like this one vote for their items.

    A session is a user's last 50 events, and the profile's later items weigh more.
    """
    sessions, holders = defaultdict(list), defaultdict(list)

    def learn(events):
        for event in events:
            if event.get("rating", 5) >= 3:
                sessions[event["user"]].append(event["item"])
                holders[event["item"]].append((event["time"], event["user"]))

    learn(task.training.to_dict("records"))
    for test in task.in_order(learn):
        weights = {
            item: 0.8**age
            for age, item in reversed(list(enumerate(test.profile[: -length - 1 : -1])))
        }
        recent = {
            user
            for _, user in sorted(one for item in weights for one in holders[item][-sample:])[
                -sample:
            ]
        }
        overlaps, votes = Counter(), Counter()
        for item, weight in weights.items():
            for user in recent.intersection(user for _, user in holders[item][-sample:]):
                overlaps[user] += weight
        overlaps.pop(test.user, None)
        for user, overlap in sorted(overlaps.items(), key=lambda pair: (-pair[1], pair[0]))[
            :neighbours
        ]:
            own = dict.fromkeys(sessions[user][-50:])
            votes.update(dict.fromkeys(own, overlap / len(own) ** 0.5))
        barred = set() if test.repeats else set(test.profile)
        yield [item for item, _ in votes.most_common(LENGTH + len(barred)) if item not in barred]
