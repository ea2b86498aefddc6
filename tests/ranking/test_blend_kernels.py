"""The blend's kernels, each against a plain statement of what it computes."""

import math
from collections import Counter, defaultdict

import numpy as np
import pytest
from clickstream import catalogue, clicks

from toprecs import Recommender
from toprecs.ranking.blend import fit, signals, walk
from toprecs.ranking.blend.events import EVENT
from toprecs.ranking.blend.examples import ABSENT, Examples
from toprecs.ranking.blend.network import weights_of
from toprecs.ranking.blend.recent import HORIZONS
from toprecs.ranking.blend.timeline import Timeline
from toprecs.ranking.blend.workspace import HIDDEN, SIGNALS

EVENTS = clicks(3000)


def row_of(rows, row):
    start, length, _ = rows.spans[row].item()
    cells = rows.cells[start : start + length][["time", "id", "grade"]].tolist()
    return [(time, number, grade >> 4) for time, number, grade in cells]


@pytest.mark.parametrize("seed", range(4))
def test_the_timeline_holds_what_was_added_and_not_removed(seed):
    rng, held = np.random.default_rng(seed), np.zeros(0, EVENT)
    users, items = [f"u{n}" for n in range(20)], [f"i{n}" for n in range(30)]
    timeline = Timeline(users, items, held)
    for step in range(40):
        new = np.zeros(rng.integers(200), EVENT)
        new["user"], new["item"] = rng.integers(20, size=len(new)), rng.integers(30, size=len(new))
        new["time"] = step + rng.integers(-10, 3, len(new))
        new["level"], new["sign"] = rng.integers(1, 13, len(new)), 1
        leaves = rng.random(len(held)) < 0.03
        gone, held = held[leaves], np.concatenate([held[~leaves], new])
        gone["sign"] = -1
        timeline.apply(rng.permutation(np.concatenate([gone, new])))

    arrays, fresh = timeline.arrays, Timeline(users, items, rng.permutation(held)).arrays
    for rows, own, other, count in ("by_user", "user", "item", 20), ("by_item", "item", "user", 30):
        for number in range(count):
            row = row_of(getattr(arrays, rows), number)
            expected = held[held[own] == number][["time", other, "level"]].tolist()
            assert sorted(row) == sorted(expected) and row == sorted(row, key=lambda cell: cell[0])
            assert row == row_of(getattr(fresh, rows), number)
    for item in range(30):
        own = held[held["item"] == item]
        totals = own["time"].min(), own["time"].max(), own["level"].sum(), len(set(own["user"])), 0
        assert arrays.items[item].item() == fresh.items[item].item() == totals

    had = set(held[["user", "item"]].tolist())
    for user, item in np.ndindex(20, 30):
        assert timeline.has(user, item) == ((user, item) in had)

    def tie(event):
        return (
            int(arrays.user_hashes[event["user"]]) * int(arrays.item_hashes[event["item"]]) + 2**63
        ) % 2**64

    ordered = sorted(held, key=lambda event: (event["time"], tie(event), event["level"]))
    for place, horizon in enumerate(HORIZONS):
        heat = Counter()
        for event in ordered[-horizon:]:
            heat[event["item"]] += int(event["level"])
        assert arrays.recent.heat[:, place].tolist() == [heat[item] for item in range(30)]


@pytest.fixture(scope="module")
def rec():
    with Recommender(actions={"view": 1}) as rec:
        rec.apply([*catalogue(), *EVENTS])
        rec.train()
        yield rec


def gathered(rec, profile):
    """The answer, the workspace that it left, and the candidates' ids."""
    answer = rec.recommend(profile=profile, k=20)
    blender = rec.engine.rankers.choose("blend", False)
    work, names = blender._live()._work, blender._state.items.names
    slots = work.candidates[: work.run["candidates"][0]]
    return answer, work, {names[work.slots["item"][slot]]: at for at, slot in enumerate(slots)}


@pytest.mark.parametrize("item", ["i7", "i120", "i251"])
def test_the_walk_credits_what_came_before_and_after(rec, item):
    histories = defaultdict(list)
    for event in EVENTS:
        histories[event["user"]].append(event["item"])
    places = [
        (past, at) for past in histories.values() for at, one in enumerate(past) if one == item
    ]
    after, before, following = Counter(), Counter(), Counter()
    for past, at in places:
        sides = past[at + 1 :][: walk.REACH], past[:at][::-1][: walk.REACH]
        for side, credits in zip(sides, (after, before), strict=True):
            for distance, other in enumerate((one for one in side if one != item), 1):
                credits[other] += 1 / distance / (len(places) + 3)
                following[other] += (credits is after and distance == 1) / (len(places) + 3)
    _, work, candidates = gathered(rec, [item])
    assert after.most_common(1)[0][0] in candidates
    for name, at in candidates.items():
        found = work.credits[work.candidates[at], [walk.AFTER_LAST, walk.BEFORE_LAST, walk.NEXT]]
        assert found.tolist() == pytest.approx(
            [after[name], before[name], following[name]], rel=1e-4
        )


def test_content_is_the_cosine_of_terms_weighted_by_rarity(rec):
    terms = {one["item"]: {*one["tags"], *one["title"].split()} for one in catalogue()}
    holders = Counter(term for own in terms.values() for term in own)

    def squared(own):
        return sum((holders[term] + 4) ** -0.5 for term in own)

    _, work, candidates = gathered(rec, ["i3", "i42"])
    assert "i47" in candidates
    for name, at in candidates.items():
        logs = work.signals[[signals._TAGS_LAST, signals._WORDS_LAST], at]
        parts = (2 ** np.floor(logs) * (1 + logs % 1) - 1) / 8
        norm = math.sqrt(squared(terms[name]) * squared(terms["i42"]))
        assert parts.sum() == pytest.approx(squared(terms[name] & terms["i42"]) / norm, abs=1e-4)


def test_scores_are_the_softmax_of_the_network(rec):
    answer, work, candidates = gathered(rec, ["i9", "i200", "i31"])
    weights = weights_of(rec.engine.blend.new).astype(float)
    inputs = work.signals[:, : len(candidates)].T.clip(*weights[HIDDEN:, :SIGNALS])
    hidden = np.maximum(inputs @ weights[:HIDDEN, :SIGNALS].T + weights[:HIDDEN, SIGNALS], 0)
    odds = np.exp(hidden @ weights[:HIDDEN, -1])
    shares = odds / odds.sum()
    assert [hit.score for hit in answer] == pytest.approx(sorted(shares)[::-1][:20], rel=1e-3)
    assert [hit.score for hit in answer] == pytest.approx(
        [shares[candidates[hit.item]] for hit in answer], rel=1e-3
    )


def test_the_gradient_is_that_of_both_losses():
    rng = np.random.default_rng(0)
    offsets = np.where(np.arange(9) < 7, rng.random((6, 9)), ABSENT)
    batch = Examples(
        rng.normal(size=(6, 9, SIGNALS)), offsets, rng.random((6, 9)) < 0.3, rng.random(6)
    )
    units = rng.normal(0, 0.2, (SIGNALS + 2, 5))

    def loss(units):
        total = 0
        for inputs, offsets, owned, weight in zip(*batch, strict=True):
            odds = np.exp(
                np.maximum(inputs @ units[:SIGNALS] + units[SIGNALS], 0) @ units[-1] + offsets
            )
            total -= weight * np.log(odds[0] / odds.sum())
            total -= 0 if owned[0] else weight * np.log(odds[0] / odds[~owned].sum())
        return total

    for _ in range(5):
        step = rng.normal(0, 1e-7, units.shape)
        change = (loss(units + step) - loss(units - step)) / 2
        assert (fit._gradient(units, batch) * step).sum() == pytest.approx(change, rel=1e-4)
