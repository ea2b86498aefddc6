"""The report on shelves, against plain counting; and its intervals, against simulated users."""

import random
from collections import Counter

import numpy as np
import pytest
from scipy.stats import binomtest

from toprecs import InvalidInput, Recommender
from toprecs.consumers import report
from toprecs.consumers.intervals import difference, rate

T, DAY = 1_700_000_000, 86_400


def counted(events, since):
    """Each variant's users, impressions, clicks and purchases. User 0 has taken in user 1."""
    counts, users, last_click = Counter(), {}, {}
    for event in events:
        pair, action, variant = (
            (max(event["user"], 1), event["item"]),
            event["action"],
            event["variant"],
        )
        if variant and action in ("click", "view"):
            last_click[pair] = variant, event["time"]
        elif not variant and action == "buy" and pair in last_click:
            clicked, then = last_click[pair]
            variant = clicked if event["time"] - then <= 7 * DAY else None
        if variant and action != "skip" and event["time"] >= since:
            counts[variant, action] += 1
            counts[variant, action, pair] += 1
            users.setdefault(variant, set()).add(pair)
    return {
        variant: (
            len({user for user, _ in pairs}),
            counts[variant, "impression"],
            sum(max(counts[variant, "click", p], counts[variant, "view", p]) for p in pairs),
            counts[variant, "buy"],
        )
        for variant, pairs in users.items()
    }


@pytest.mark.parametrize("seed", range(3))
def test_counts_agree_with_plain_counting(seed, monkeypatch):
    monkeypatch.setattr(report, "_PART", 100)
    draw, actions = random.Random(seed), ["impression"] * 4 + ["click", "view", "buy", "skip"]
    events = [
        {"user": draw.randrange(12), "item": draw.randrange(4), "action": draw.choice(actions)}
        | {"time": T + step * 5000, "shelf": variant and "home", "variant": variant}
        for step, variant in enumerate(draw.choices(["a", "b", None], k=600))
    ]
    with Recommender() as rec:
        rec.apply(draw.sample(events * 2, 1200))
        rec.merge(0, 1)
        for days in (None, 10):
            since = events[-1]["time"] - days * DAY if days else 0
            results = rec.report(days=days)
            found = {r.variant: (r.users, r.impressions, r.clicks, r.purchases) for r in results}
            assert found == counted(events, since)
        first, second = results
        assert second.click_change.value == pytest.approx(
            second.clicks / second.impressions - first.clicks / first.impressions
        )
        assert 0 < first.crossed == second.crossed <= 11


def test_with_no_impressions_there_is_no_rate():
    with Recommender(shelves={"home": {"variants": ["a", "b"]}}) as rec:
        assert [(r.variant, r.share, r.users) for r in rec.report()] == [
            ("a", 0.5, 0),
            ("b", 0.5, 0),
        ]
        rec.track("ann", "mug", "click", shelf="old")
        [result] = rec.report("old")
        assert (result.clicks, result.click_rate, result.share) == (1, None, None)
        with pytest.raises(InvalidInput, match="did you mean `home`"):
            rec.report("hone")


@pytest.mark.parametrize("clicks", [0, 3, 250])
def test_one_impression_a_user_gives_the_exact_binomial_interval(clicks):
    estimate = rate(np.arange(500) < clicks, np.ones(500, int))
    exact = binomtest(clicks, 500).proportion_ci()
    assert (estimate.low, estimate.high) == pytest.approx(exact, rel=0.01)


@pytest.mark.parametrize("users", [30, 1000])
def test_intervals_hold_when_users_differ_and_a_few_are_very_busy(users):
    draw = np.random.default_rng(0)

    def variant():
        shown = np.ceil(draw.lognormal(3, 1.2, users)).astype(int)
        return rate(draw.binomial(shown, draw.beta(0.5, 9.5, users)), shown)

    pairs = [(variant(), variant()) for _ in range(1000)]
    assert 0.92 < np.mean([one.low <= 0.05 <= one.high for one, _ in pairs]) < 0.99
    changes = [difference(*pair) for pair in pairs]
    assert np.mean([change.low > 0 or change.high < 0 for change in changes]) < 0.06
