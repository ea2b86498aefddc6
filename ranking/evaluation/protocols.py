"""Ways to hold ratings back, and to judge rankers by them."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass
from itertools import islice
from time import perf_counter
from typing import NamedTuple, Protocol

import numpy as np

from toprecs.ranking.evaluation.metrics import Quality, quality
from toprecs.ranking.evaluation.results import Result, Results
from toprecs.state.kernels.jit import Array
from toprecs.stream.errors import InvalidInput
from toprecs.stream.progress import progress
from toprecs.stream.ratings import Ratings

TEST_SHARE = 0.2


class Contender(Protocol):
    """A ranker under test. It knows the ratings that have been fed so far."""

    def train(self) -> float:
        """Learn from them, and return the seconds that took."""

    def recommend(self, user: str, k: int) -> Iterable[str]: ...

    def predict(self, user: str, items: list[str]) -> Array | None:
        """Ratings, or None from one that predicts none."""


class Test(NamedTuple):
    """A login, the items that it should bring, and ratings to predict."""

    user: str
    relevant: Set[str]
    rated: Mapping[str, float]


class Tally:
    """What one contender has scored so far."""

    def __init__(self, contender: Contender, k: int) -> None:
        self._contender, self._k = contender, k
        self._qualities: list[Quality] = []
        self._latencies: list[float] = []
        self._shown: set[str] = set()
        self._squares, self._predictions, self._training = 0.0, 0, 0.0

    def train(self) -> None:
        self._training += self._contender.train()

    def judge(self, test: Test) -> None:
        if test.relevant:
            started = perf_counter()
            items = list(islice(self._contender.recommend(test.user, self._k), self._k))
            self._latencies.append(perf_counter() - started)
            self._qualities.append(quality(list(dict.fromkeys(items)), test.relevant, self._k))
            self._shown.update(items)
        if (predicted := self._contender.predict(test.user, list(test.rated))) is not None:
            self._squares += float(np.square(predicted - list(test.rated.values())).sum())
            self._predictions += len(predicted)

    def result(self, name: str, catalogue: list[str]) -> Result:
        qualities = np.array(self._qualities)
        return Result(
            ranker=name,
            **Quality(*qualities.mean(axis=0).tolist())._asdict(),
            ndcg_margin=float(1.96 * qualities[:, 0].std() / math.sqrt(len(qualities))),
            coverage=len(self._shown.intersection(catalogue)) / len(catalogue),
            rmse=math.sqrt(self._squares / self._predictions) if self._predictions else None,
            train_seconds=self._training,
            latency_ms=1000 * float(np.median(self._latencies)),
        )


@dataclass(frozen=True)
class Trial:
    """Ratings, with clicks as the scale's top, and how to test on them.

    `feed` gives ratings to every contender. Those of `relevant` or more should be recommended.
    """

    ratings: Ratings
    contenders: Mapping[str, Contender]
    feed: Callable[[Ratings], None]
    k: int
    seed: int
    relevant: float
    logins: int

    def holdout(self, split: str) -> Results:
        """Train on four fifths, the oldest or a random choice; then log each test user in."""
        ratings, rng = self.ratings, np.random.default_rng(self.seed)
        if split == "random":
            held = rng.random(len(ratings)) < TEST_SHARE
        else:
            held = np.zeros(len(ratings), np.bool_)
            held[self._in_time_order()[round((1 - TEST_SHARE) * len(ratings)) :]] = True
        by_pair, first = self._pairs()
        # A pair rated twice must not be on both sides. In time, its first rating is the news.
        once = np.zeros(len(ratings), np.bool_)
        once[by_pair[np.roll(first, -1) if split == "random" else first]] = True
        train = ratings.take(~held & once if split == "random" else ~held)
        rated: dict[str, dict[str, float]] = defaultdict(dict)
        for user, item, rating, _ in rows_of(ratings.take(held & once)):
            rated[user][item] = rating
        everyone, notes = [self._test(*each) for each in rated.items()], list[str]()
        tests = [everyone[number] for number in self._sample(np.arange(len(everyone)), notes)]
        logins = [test.user for test in tests if test.relevant]
        self._require(len(logins) and len(train))
        if new := len(set(logins).difference(train.users)):
            notes.append(
                f"{new:,} of the logins are by users with no training ratings, who get trending "
                "items. Test-then-train follows such users from their first rating on."
            )
        self.feed(train)
        tallies = self._tallies()
        for name, tally in tallies.items():
            tally.train()
            with progress(name, len(tests), "users") as bar:
                for test in tests:
                    tally.judge(test)
                    bar.update()
        return self._results(split, len(logins), tallies, notes)

    def test_then_train(self, refits: int) -> Results:
        """Stream the second half, with a login before each relevant rating by a known user."""
        order, notes = self._in_time_order(), list[str]()
        ratings, half = self.ratings.take(order), len(order) // 2
        by_pair, first = self._pairs()
        new_pair = np.zeros(len(order), np.bool_)
        new_pair[by_pair[first]] = True
        testable = new_pair[order] & (ratings.rating >= self.relevant)
        testable[np.unique(ratings.user, return_index=True)[1]] = testable[:half] = False
        places = self._sample(np.flatnonzero(testable), notes)
        self._require(len(places))
        tallies, fed, period = self._tallies(), 0, -1
        with progress("test-then-train", len(places), "logins") as bar:
            for place in places:
                self.feed(_slice(ratings, fed, place))
                fed, last, period = place, period, (place - half) * refits // (len(order) - half)
                user, item = ratings.users[ratings.user[place]], ratings.items[ratings.item[place]]
                for tally in tallies.values():
                    if period > last:
                        tally.train()
                    # No RMSE: on relevant ratings alone, it would reward whoever guesses highest.
                    tally.judge(Test(user, {item}, {}))
                bar.update()
        return self._results("test-then-train", len(places), tallies, notes)

    def _test(self, user: str, rated: dict[str, float]) -> Test:
        return Test(user, {item for item in rated if rated[item] >= self.relevant}, rated)

    def _in_time_order(self) -> Array:
        return np.argsort(self.ratings.time, kind="stable")

    def _pairs(self) -> tuple[Array, Array]:
        """The rows by pair and then by time, and which of them is its pair's first."""
        ratings = self.ratings
        pair = ratings.user.astype(np.int64) * len(ratings.items) + ratings.item
        by_pair = np.lexsort((ratings.time, pair))
        return by_pair, np.diff(pair[by_pair], prepend=-1) != 0

    def _sample(self, choices: Array, notes: list[str]) -> list[int]:
        if len(choices) > self.logins:
            notes.append(f"The tests are a sample of {self.logins:,} from {len(choices):,}.")
            rng = np.random.default_rng(self.seed)
            choices = np.sort(rng.choice(choices, self.logins, replace=False))
        return choices.tolist()  # type: ignore[no-any-return]

    def _require(self, enough: int) -> None:
        if not enough:
            raise InvalidInput(
                f"the split of {len(self.ratings):,} ratings leaves nothing to train on, or no "
                f"rating of {self.relevant:g} or more to test; give more, or a lower `relevant`"
            )

    def _tallies(self) -> dict[str, Tally]:
        return {name: Tally(contender, self.k) for name, contender in self.contenders.items()}

    def _results(
        self, split: str, logins: int, tallies: dict[str, Tally], notes: list[str]
    ) -> Results:
        rows = [tally.result(name, self.ratings.items) for name, tally in tallies.items()]
        return Results(split, self.k, self.seed, logins, rows, notes)


class Row(NamedTuple):
    """One rating."""

    user: str
    item: str
    rating: float
    time: float


def rows_of(ratings: Ratings) -> list[Row]:
    users = map(ratings.users.__getitem__, ratings.user.tolist())
    items = map(ratings.items.__getitem__, ratings.item.tolist())
    return list(map(Row, users, items, ratings.rating.tolist(), ratings.time.tolist()))


def _slice(ratings: Ratings, start: int, end: int) -> Ratings:
    """`take`, at a cost that follows the rows taken and not the number of ids."""
    users, user = np.unique(ratings.user[start:end], return_inverse=True)
    items, item = np.unique(ratings.item[start:end], return_inverse=True)
    names = [ratings.users[n] for n in users.tolist()], [ratings.items[n] for n in items.tolist()]
    columns = user.astype(np.int32), item.astype(np.int32)
    return Ratings(*names, *columns, ratings.rating[start:end], ratings.time[start:end])
