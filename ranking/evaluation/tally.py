"""Scores contenders on the same logins, so that their differences are paired."""

import math
from collections.abc import Iterable, Mapping, Sequence, Set
from itertools import islice
from time import perf_counter
from typing import NamedTuple, Protocol

import numpy as np

from toprecs.ranking.evaluation.metrics import Quality, margin, quality
from toprecs.ranking.evaluation.results import Result
from toprecs.ranking.evaluation.rules import Ask
from toprecs.state.kernels.jit import Array


class Contender(Protocol):
    """A ranker under test. It knows the events that have been fed so far."""

    @property
    def for_repeats(self) -> bool:
        """Whether it takes part only where repeats count."""

    def train(self) -> float:
        """Learn from them, and return the seconds that took."""

    def recommend(self, ask: Ask, /) -> Iterable[str]: ...

    def predict(self, user: str, items: list[str]) -> Array | None:
        """Ratings, or None from one that predicts none."""


class Test(NamedTuple):
    """A login, the items that it should bring without repeats and with, and ratings to predict."""

    user: str
    time: float
    relevant: dict[bool, Set[str]]
    rated: Mapping[str, float]


class Lists:
    """One contender's lists, for one setting of `repeats`."""

    def __init__(self) -> None:
        self.qualities: list[Quality] = []
        self.latencies: list[float] = []
        self.shown: set[str] = set()


class Tally:
    """What one contender has scored so far."""

    def __init__(self, contender: Contender, k: int, modes: Iterable[bool]) -> None:
        self._contender, self._k = contender, k
        self.lists = {repeats: Lists() for repeats in modes if repeats or not contender.for_repeats}
        self._squares, self._predictions, self._training = 0.0, 0, 0.0

    def train(self) -> None:
        self._training += self._contender.train()

    def judge(self, test: Test) -> None:
        for repeats, lists in self.lists.items():
            if relevant := test.relevant[repeats]:
                ask, started = Ask(test.user, self._k, repeats, test.time), perf_counter()
                items = list(islice(self._contender.recommend(ask), self._k))
                lists.latencies.append(perf_counter() - started)
                lists.qualities.append(quality(list(dict.fromkeys(items)), relevant, self._k))
                lists.shown.update(items)
        predicted = self._contender.predict(test.user, list(test.rated)) if test.rated else None
        if predicted is not None:
            self._squares += float(np.square(predicted - list(test.rated.values())).sum())
            self._predictions += len(predicted)

    def result(self, name: str, repeats: bool, users: Array, catalogue: Sequence[str]) -> Result:
        lists = self.lists[repeats]
        qualities = np.array(lists.qualities)
        return Result(
            ranker=name,
            **Quality(*qualities.mean(axis=0).tolist())._asdict(),
            ndcg_margin=margin(qualities[:, 0], users),
            coverage=len(lists.shown.intersection(catalogue)) / len(catalogue),
            rmse=math.sqrt(self._squares / self._predictions) if self._predictions else None,
            train_seconds=self._training,
            latency_ms=1000 * float(np.median(lists.latencies)),
        )


def scored(
    tallies: Mapping[str, Tally], tests: list[Test], repeats: bool, catalogue: Sequence[str]
) -> tuple[list[Result], dict[str, dict[str, float]]]:
    """Each contender's row, and the margin of the difference in NDCG between each two."""
    users = np.unique([t.user for t in tests if t.relevant[repeats]], return_inverse=True)[1]
    tallies = {name: tally for name, tally in tallies.items() if repeats in tally.lists}
    rows = [tally.result(name, repeats, users, catalogue) for name, tally in tallies.items()]
    ndcg = {name: np.array(tally.lists[repeats].qualities)[:, 0] for name, tally in tallies.items()}
    margins = {
        one: {other: margin(ndcg[one] - ndcg[other], users) for other in ndcg} for one in ndcg
    }
    best = max(rows, key=lambda row: row.ndcg)
    for row in rows:
        row.significantly_worse = best.ndcg - row.ndcg > margins[best.ranker][row.ranker]
    return rows, margins
