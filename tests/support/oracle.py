"""The definition of an answer, from scratch in plain Python. It shares no code with toprecs."""

import math
from collections import defaultdict
from fractions import Fraction
from operator import attrgetter, itemgetter

from facts_oracle import outcomes


class Oracle:
    """Takes events as dicts with explicit times, and the same settings as a Recommender."""

    def __init__(
        self, scale=(0, 5), objective="ranking", neighbours=20, shrinkage=100, damping=5,
        recency=8, trend=0.5, half_life=7, memory=None, actions=None, retention=None,
    ):  # fmt: skip
        self.low, self.high = scale
        self.objective, self.neighbours, self.shrinkage = objective, neighbours, shrinkage
        self.damping, self.recency, self.trend = damping, recency, trend
        self.half_life = half_life * 86400
        self.actions, self.retention = actions, retention
        self.events, self.fields = [], {}
        self.by_user = None

    def apply(self, events):
        for event in events:
            self.events.append(event)
            for field in {"tags", "hidden"} & set(event) if event.get("type") == "item" else ():
                key = str(event["item"]), field
                self._set(self.fields, key, event.get("time", 0), event[field])
        self.by_user = None

    @staticmethod
    def _set(table, key, time, value):
        if key not in table or table[key][0] <= time:
            table[key] = time, value

    def _derive(self):
        if self.by_user is not None:
            return
        self.by_user, self.by_item = defaultdict(dict), defaultdict(dict)
        scale = self.low, self.high
        self.pairs, self.owner, crawlers = outcomes(
            self.events, scale, self.actions, self.retention
        )
        self.own, self.judged = defaultdict(dict), defaultdict(set)
        for (user, item), (time, rating, may_repeat) in self.pairs.items():
            self.own[user][item] = time, rating
            if not may_repeat:
                self.judged[user].add(item)
            if user not in crawlers:
                self.by_user[user][item] = self.by_item[item][user] = time, rating
        self._derive_heat()
        self.liked = {
            user: {item: w for item, (_, r) in row.items() if (w := self.weight(r))}
            for user, row in self.by_user.items()
        }
        self.mass = {
            item: sum(self.weight(rating) ** 2 for _, rating in row.values()) + self.damping
            for item, row in self.by_item.items()
        }
        self.rows = {}

    def _derive_heat(self):
        likes = {
            item: [(time, self.weight(rating)) for time, rating in row.values()]
            for item, row in self.by_item.items()
        }
        times = sorted(time for row in likes.values() for time, w in row if w)
        present, most = max(times, default=0), min(len(times) // 100, 1000)
        for at in range(len(times) - 1 - most, len(times) - 1):
            if times[at + 1] - times[at] > max(self.half_life, times[at] - times[at - most]):
                present = times[at]
                break
        tick = self.half_life / 16
        self.stragglers = sum(time > present for time in times)

        def age(time):
            return present - (time if time <= present else math.floor(present / tick) * tick)

        self.heat = {
            item: math.fsum(w * 0.5 ** (age(time) / self.half_life) for time, w in row)
            for item, row in likes.items()
        }
        self.liking = {
            item: Fraction(sum(round(12 * w) for _, w in row), 12) for item, row in likes.items()
        }
        total = sum(self.liking.values())
        self.ratio = sum(self.heat.values()) / (total or 1)
        squares = sum(liking**2 for liking in self.liking.values())
        self.thin = min(squares / total // 5, 10) if total >= 5000 else 0

    def boost(self, item):
        self._derive()
        rise = (self.heat[item] + 1) / (self.ratio * self.liking[item] + 1)
        return (min(rise, 1) if self.liking[item] <= self.thin else rise) ** self.trend

    def weight(self, rating):
        return round(max(0, (rating - self.low) / (self.high - self.low) - 0.4) / 0.6 * 12) / 12

    def similarities(self, item):
        """The item's neighbours: those with a similarity above 0."""
        self._derive()
        if item not in self.rows:
            row = self._cosines(item) if self.objective == "ranking" else self._correlations(item)
            self.rows[item] = {other: s for other, s in row.items() if s > 0 and other != item}
        return self.rows[item]

    def _cosines(self, item):
        dots = defaultdict(float)
        for user in self.by_item.get(item, ()):
            if mine := self.liked[user].get(item):
                for other, theirs in self.liked[user].items():
                    dots[other] += mine * theirs
        return {j: dot / math.sqrt(self.mass[item] * self.mass[j]) for j, dot in dots.items()}

    def _correlations(self, item):
        pairs, row = defaultdict(list), {}
        for user, (_, mine) in self.by_item.get(item, {}).items():
            for other, (_, theirs) in self.by_user[user].items():
                pairs[other].append((Fraction(f"{mine:.9f}"), Fraction(f"{theirs:.9f}")))
        for other, both in pairs.items():
            n = len(both)
            mean_x, mean_y = (sum(side) / n for side in zip(*both, strict=True))
            covariance = sum((x - mean_x) * (y - mean_y) for x, y in both)
            spread = sum((x - mean_x) ** 2 for x, _ in both) * sum(
                (y - mean_y) ** 2 for _, y in both
            )
            if covariance > 0:
                row[other] = math.sqrt(
                    covariance**2 / spread * Fraction(n, n + self.shrinkage) ** 2
                )
        return row

    def scores(self, user=None, profile=None, item=None, repeats=False, **filters):
        """Every candidate that has a score."""
        rated = self._rated(user, profile, item)
        if item is not None:
            scores = self.similarities(item)
        elif self.objective == "ranking":
            scores = self._summed(rated)
        else:
            scores = self._averaged(rated)
        closed = self._closed(user, profile) if repeats and item is None else rated
        return {j: s for j, s in scores.items() if j not in closed and self._passes(j, **filters)}

    def _closed(self, user, profile):
        """What stays out even with `repeats`."""
        return self.judged[self.owner(user)] | set(profile if isinstance(profile, dict) else ())

    def _rated(self, user, profile, item):
        self._derive()
        user, later = self.owner(user), 1e12
        if isinstance(profile, list):
            clicks = [(n, i) for n, i in enumerate(profile) if i not in self.judged[user]]
            visit = {i: (later + n, self.high) for n, i in clicks}
        else:
            given = {item: self.high} if item is not None else profile or {}
            visit = {i: (later, rating) for i, rating in given.items()}
        return self.own.get(user, {}) | {i: v for i, v in visit.items() if i in self.by_item}

    def weights(self, rated):
        """Each liked item's liking, times its recency."""
        weights = {}
        for item, (time, rating) in rated.items():
            later = sum(other > time for other, _ in rated.values())
            weight = self.weight(rating) * (0.5 ** (later / self.recency) if self.recency else 1)
            if weight:
                weights[item] = weight
        return weights

    def _summed(self, rated):
        contributions = defaultdict(list)
        for item, weight in self.weights(rated).items():
            for candidate, similarity in self.similarities(item).items():
                contributions[candidate].append(weight * similarity)
        return {
            j: self.boost(j) * sum(sorted(parts)[-self.neighbours :])
            for j, parts in contributions.items()
        }

    def _averaged(self, rated):
        neighbours = defaultdict(list)
        for item, (_, rating) in rated.items():
            for candidate, similarity in self.similarities(item).items():
                neighbours[candidate].append((-similarity, item, rating))
        nearest = {j: sorted(found)[: self.neighbours] for j, found in neighbours.items()}
        return {
            j: sum(s * rating for s, _, rating in found) / sum(s for s, _, _ in found)
            for j, found in nearest.items()
        }

    def _is_hidden(self, item):
        return self.fields.get((item, "hidden"), (0, False))[1]

    def _check_reasons(self, candidate, because, rated, weights, averaged):
        """They are the nearest neighbours that add most, but for the hidden ones."""
        values = {i: w * self.similarities(i).get(candidate, 0) for i, w in weights.items()}
        nth = sorted(values.values())[-self.neighbours :][0]
        near = [i for i, value in values.items() if value >= max(nth * (1 - 1e-9), 1e-280)]
        merits = {
            i: values[i] * (rated[i][1] - self.low if averaged else 1)
            for i in near
            if not self._is_hidden(i)
        }
        given = [merits[i] for i in because if not 0 < values[i] < 1e-280]
        best = sorted(merits.values(), reverse=True)[: min(3, self.neighbours)]
        assert len(set(because)) == len(because)
        # Rounding decides which of those that tie for the N-th place counts.
        if len(near) <= self.neighbours or (len(merits) == len(near) and not averaged):
            for merit, expected in zip(given, best, strict=True):
                assert math.isclose(merit, expected, rel_tol=1e-6), (candidate, because, merits)

    def _passes(self, item, include=None, exclude=(), tags=None, without_tags=()):
        own = set(self.fields.get((item, "tags"), (0, ()))[1])
        return (
            not self._is_hidden(item)
            and (include is None or item in include)
            and item not in exclude
            and (not tags or bool(own & set(tags)))
            and not own & set(without_tags)
        )

    def check(
        self, hits, user=None, k=10, offset=0, profile=None, item=None, repeats=False,
        ranker="neighbours", **filters,
    ):  # fmt: skip
        """Assert that hits, as Hit objects or a reply's dicts, are the right answer."""
        assert ranker == "neighbours"
        fields = "item", "score", "source", "because"
        hits = [(itemgetter if isinstance(h, dict) else attrgetter)(*fields)(h) for h in hits]
        reasons, hits = {hit[0]: hit[3] for hit in hits}, [hit[:3] for hit in hits]
        scores = self.scores(user, profile, item, repeats, **filters)
        rated = self._rated(user, profile, item)
        closed = self._closed(user, profile) if repeats and item is None else rated
        averaged = self.objective == "rating" and item is None
        weights = dict.fromkeys(rated, 1) if self.objective == "rating" else self.weights(rated)
        others = [j for j in self.by_item if j not in scores and j not in closed]
        heats = {j: self.heat[j] for j in others if self._passes(j, **filters)}
        tables = {"neighbours": scores, "trending": heats, "new": {}}
        if filters.get("include") or filters.get("tags"):
            new = {j for j, _ in self.fields} - {*self.by_item, *closed, *(profile or ()), item}
            tables["new"] = {j: 0.0 for j in new if self._passes(j, **filters)}
        expected = [
            (value, source)
            for source, table in tables.items()
            for value in sorted(table.values(), reverse=True)
        ][offset : offset + k]
        assert len({name for name, _, _ in hits}) == len(hits) == len(expected)
        for (name, score, source), (best, expected_source) in zip(hits, expected, strict=True):
            assert source == expected_source
            own = tables[source][name]
            near = {"rel_tol": 1e-6, "abs_tol": 1e-9 if self.objective == "rating" else 1e-300}
            assert math.isclose(own, best, **near), (name, own, best)
            assert math.isclose(score, own, **near), (name, score, own)
            if source == "neighbours":
                self._check_reasons(name, reasons[name], rated, weights, averaged)
            else:
                assert not reasons[name]
            if source == "neighbours" and not offset:
                tied = {j for j, value in scores.items() if value == own and j < name}
                earlier = [other for other, _, _ in hits[: hits.index((name, score, source))]]
                assert tied <= set(earlier), (name, tied)
