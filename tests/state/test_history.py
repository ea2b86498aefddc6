"""What events come to, against the plain oracle, after random mixes of all that can happen."""

import random

import pytest
from facts_oracle import WEIGHTS, outcomes

from toprecs import Recommender
from toprecs.state.index import live
from toprecs.state.store import codec

DAY = 86_400
ACTIONS = [*WEIGHTS, "purchase", "purchase", "cart", "refund", "refund", "remove_from_cart", None]


def random_event(rng, now, users=8, items=6):
    """Merges and forgets come on time. The others may be late, and often tie."""
    user, item = f"u{rng.randrange(users)}", f"i{rng.randrange(items)}"
    event = {"user": user, "item": item, "time": max(0, now - rng.choice([0, 0, 1, 2, 9]) * DAY)}
    kind = rng.random()
    if kind < 0.01:
        return {"type": "forget", "user": user, "time": now + 1}
    if kind < 0.03:
        return {"type": "merge", "user": user, "from": f"u{rng.randrange(users)}", "time": now + 2}
    if kind < 0.1:
        return event | {"type": "unrate"}
    if kind < 0.17:
        event["rating"] = rng.choice([1, 3, 5])
        return event
    if action := rng.choice(ACTIONS):
        event["action"] = action
        event |= rng.choice([{}, {"quantity": rng.randint(1, 3)}])
    return event | rng.choice([{}, {"session": rng.choice("ab")}])


def indexed(rec):
    """The rows that the index holds."""
    state = rec.engine._state
    return {
        (state.users[user], state.items.names[item]): pytest.approx((time, min(rating, 5)))
        for rows in state.memory.all_rows()
        for user, item, rating, time in zip(*rows, strict=True)
    }


def expected(events, **settings):
    found, _, crawlers = outcomes(events, (1, 5), **settings)
    return {pair: outcome[:2] for pair, outcome in found.items() if pair[0] not in crawlers}


@pytest.mark.parametrize("seed", range(30))
def test_any_history_resolves_as_the_oracle_does(seed, tmp_path):
    rng, events, now = random.Random(seed), [], DAY
    retention, weights = rng.choice([None, None, 6.5]), rng.choice([{}, {"view": 0.9, "cart": 0}])
    settings = {"scale": (1, 5), "retention": retention, "actions": weights}
    rec = Recommender(tmp_path, **settings)
    for _ in range(25):
        now += DAY
        batch = [random_event(rng, now) for _ in range(rng.choice([1, 5, 40, 200]))]
        batch.sort(key=lambda event: event.get("type") == "merge")
        batch += [e for e in rng.sample(events, min(3, len(events))) if "item" in e]
        rec.apply(batch)
        events += batch
        if rng.random() < 0.15:
            if rng.random() < 0.5:
                rec.purge()
            rec.close()
            rec = Recommender(tmp_path, **settings)
        assert expected(events, weights=weights, retention=retention) == indexed(rec)
    rec.verify()
    with Recommender(**settings) as copy:
        copy.apply(rec.export())
        assert expected(events, weights=weights, retention=retention) == indexed(copy)
        assert copy.status().actions == rec.status().actions
    rec.close()


@pytest.mark.parametrize("seed", range(20))
def test_merges_and_forgets_in_one_batch_take_their_turns(seed):
    rng, events = random.Random(seed), []
    for time in range(1, 60):
        user, visitor = (f"u{number}" for number in rng.sample(range(4), 2))
        kinds = [{"type": "forget"}, {"type": "merge", "from": visitor}, {"item": f"i{time}"}]
        events.append({"user": user, "time": time} | rng.choices(kinds, [1, 1, 4])[0])
    with Recommender(scale=(1, 5)) as rec:
        rec.apply(events[:20])
        rec.apply(events[20:])
        assert expected(events) == indexed(rec)


def test_listeners_follow_every_change():
    rng, counted = random.Random(0), {}

    def listen(changes):
        for *event, sign in zip(*(column.tolist() for column in changes), strict=True):
            counted[tuple(event)] = counted.get(tuple(event), 0) + sign

    with Recommender(scale=(1, 5)) as rec:
        state = rec.engine._state
        state.listeners.append(listen)
        for day in range(1, 60):
            rec.apply(random_event(rng, day * DAY) for _ in range(100))
        assert state.history.epoch  # The table was compacted on the way.
        standing = state.history.occurrences()
        listen(standing._replace(sign=-standing.sign))
        assert len(standing.user) and not any(counted.values())


def test_an_account_is_a_crawler_by_the_facts_alone():
    def visits(user, count, start=0):
        return [{"user": user, "item": f"i{start + n}", "time": 5} for n in range(count)]

    events = []
    with Recommender(scale=(1, 5)) as rec:
        for batch, crawlers in [
            (visits("bot", 600), 0),  # With so few accounts, none is known to be ordinary.
            ([event for user in range(30) for event in visits(user, 3)], 1),
            ([event for user in range(30) for event in visits(user, 70)], 0),
            (visits("bot", 500, start=600), 1),
            ([{"type": "unrate", "user": "bot", "item": f"i{n}", "time": 6} for n in range(99)], 0),
        ]:
            rec.apply(batch)
            events += batch
            assert rec.status().crawlers == crawlers
            assert expected(events) == indexed(rec)
            rec.verify()


@pytest.mark.parametrize("seed", range(4))
def test_a_huge_batch_is_stored_and_applied_in_parts(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(codec, "PART_ROWS", 50)
    monkeypatch.setattr(live, "_SMALL_BATCH", 10)
    rng = random.Random(seed)
    drawn = (random_event(rng, DAY * (1 + n // 100), users=40, items=30) for n in range(1500))
    events = [event for event in drawn if event.get("type") != "forget"]
    with Recommender(tmp_path, scale=(1, 5)) as rec:
        for batch in events[:700], events[700:1000], events[1000:]:
            rec.apply(batch)
        assert rec.engine._store.meta.end > 25
        assert expected(events) == indexed(rec)
        rec.verify()
    with Recommender(tmp_path) as rec:
        assert expected(events) == indexed(rec)
