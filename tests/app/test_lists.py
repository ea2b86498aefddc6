"""`together`, `again`, `popular` and `rank`: their meaning, their filters, and their freshness."""

import random
from collections import Counter, defaultdict

import pytest

from toprecs import InvalidInput, Recommender
from toprecs.ranking.blend import given
from toprecs.ranking.lists import counts

DAY, START = 86_400, 1_700_000_000


def names(answer):
    return [hit.item for hit in answer]


def events(user, items, day, action="purchase", **more):
    when = {"time": START + day * DAY, "action": action}
    return [{"user": user, "item": item} | when | more for item in items.split()]


@pytest.fixture
def rec():
    with Recommender(data=None) as recommender:
        yield recommender


@pytest.fixture
def shop(rec):
    """People compare phones, buy one with a case and a bag, and buy another phone a year on."""
    rows = []
    for n in range(60):
        phone, user = n % 3, f"u{n}"
        rows += events(user, "phone0 phone1 phone2", n, "view", session=f"a{n}")
        rows += events(user, f"phone{phone} case{phone}-{n % 2} bag", n, session=f"a{n}")
        rows += events(user, f"phone{(phone + 1) % 3} bag", 365 + n, session=f"b{n}")
        rows += events(user, f"food{n % 7} drink{n % 5} bag", n, session=f"c{n}")
    rec.apply(rows)
    return rec


def test_a_phone_gives_its_cases_and_no_phone_and_the_best_seller_last(shop):
    answer = shop.together(["phone0"])
    assert (sorted(names(answer)[:2]), names(answer)[2:]) == (["case0-0", "case0-1"], ["bag"])
    assert {(*hit.because, hit.reason, hit.source) for hit in answer} == {
        ("phone0", "bought with", "together")
    }
    assert "phone1" in names(shop.together("phone0", action="view"))
    assert "case0-0" not in names(shop.together("phone0", user="u0"))
    assert len(shop.together("nothing")) == len(shop.together([])) == 0


def test_with_no_sessions_a_sitting_is_a_basket(rec):
    for item, minutes in {"a": 0, "b": 20, "c": 40, "d": 80}.items():
        rec.track("ann", item, time=START + 60 * minutes)
    assert sorted(names(rec.together("a"))) == ["b", "c"]


def test_carts_stand_in_until_an_item_is_bought(shop):
    shop.apply(events("ann", "tent phone0", 1, "view") + events("ann", "tent pegs", 1, "cart"))
    assert [(hit.item, hit.reason) for hit in shop.together("tent")] == [
        ("pegs", "put in the cart with")
    ]
    shop.apply(events("bob", "tent mat", 2))
    assert names(shop.together("tent")) == ["mat"]


def test_a_fill_leaves_out_the_cart_and_a_hidden_item_is_never_named(shop):
    shop.describe("phone0", hidden=True), shop.track("cy", "lone")
    filled = shop.together(["phone0", "bag"], 100, fill=True)
    assert {hit.source for hit in filled} == {"together", "trending"}
    assert not {"phone0", "bag"} & set(names(filled))
    assert not any("phone0" in hit.because for hit in filled)


def test_again_prefers_what_is_due(rec):
    rows = events("ann", "tv", 3) + events("ann", "sofa", 99, "view")
    for day in range(2, 101, 7):
        rows += events("ann", "milk", day)
    for day in range(10, 100, 30):
        rows += events("ann", "coffee", day)
    rec.apply(rows)
    assert names(rec.again("ann"))[0] == "coffee"
    rec.apply(events("ann", "coffee", 101) + events("bob", "tea", 107))
    assert [(hit.item, hit.reason) for hit in rec.again("ann", 1)] == [("milk", "bought before")]
    assert names(rec.again("ann", action="view")) == ["sofa"]
    assert len(rec.again("stranger")) == 0


def test_again_keeps_a_liked_item_and_drops_a_disliked_one(rec):
    rec.apply(events("ann", "a b c d", 0) + events("bob", "b e", 0))
    rec.rate("ann", "a", 5), rec.rate("ann", "b", 1), rec.track("ann", "c", "refund")
    assert sorted(names(rec.again("ann"))) == ["a", "d"]
    assert sorted(names(rec.again("ann", fill=True, exclude="d"))) == ["a", "e"]


def test_an_event_long_after_the_history_leaves_the_best_sellers(rec):
    rec.apply({"user": n, "item": n % 7, "action": "buy", "time": 1e9 + n} for n in range(300))
    before = rec.popular()
    rec.track("ann", "new", "view")
    assert len(before) == 7 and rec.popular() == before


def test_popular_counts_purchases_unless_there_are_none(rec):
    rec.apply(events("ann", "a b", 0, "view") + events("bob", "b", 1, "read"))
    assert [(hit.item, hit.score) for hit in rec.popular()] == [("b", 2), ("a", 1)]
    rec.track("bob", "a", "Order Completed", time=START + DAY)
    assert [(hit.item, hit.reason) for hit in rec.popular()] == [("a", "most bought")]
    assert names(rec.popular(action="read")) == ["b"]
    with pytest.raises(InvalidInput, match="did you mean `purchase`"):
        rec.popular(action="purchse")
    with pytest.raises(InvalidInput, match="shows no interest"):
        rec.popular(action="impression")


def test_a_crawler_counts_for_nothing(shop):
    before = shop.popular(days=999), shop.together("phone0"), shop.again("u1")
    shop.apply(events("bot", " ".join(["phone0", *map(str, range(600))]), 500, session="s"))
    assert (shop.popular(days=999), shop.together("phone0"), shop.again("u1")) == before


@pytest.mark.parametrize("kind", ["together", "again", "popular", "rank"])
def test_every_kind_obeys_filters_and_rules(shop, kind):
    everything = names(shop.popular(k=100, days=999))
    subject = {
        "together": {"items": ["bag"]},
        "again": {"user": "u0"},
        "popular": {"days": 999},
        "rank": {"user": "stranger", "items": everything},
    }[kind]
    for item in everything:
        shop.describe(item, fields={"sort": item[0]}, tags=item[0])

    def ask(k=100, **options):
        return names(shop.recommend(k=k, kind=kind, **subject, **options))

    plain = ask()
    assert ask(2, offset=1) == plain[1:3]
    assert ask(where={"sort": "p"}) == ask(tags="p") == [i for i in plain if i[0] == "p"] != []
    assert ask(exclude=plain[0]) == ask(include=plain[1:]) == plain[1:]
    firsts = [item for n, item in enumerate(plain) if item[0] not in [i[0] for i in plain[:n]]]
    assert ask(at_most={"sort": 1}) == firsts != plain
    assert ask(boost=[{"where": {"sort": firsts[1][0]}, "by": 1000}])[0] == firsts[1]
    shop.describe(plain[0], hidden=True), shop.describe(plain[1], expires=START)
    assert ask() == plain[2:]


@pytest.mark.parametrize("repeats", [False, True])
def test_rank_gives_every_item_once_and_the_unknown_last(shop, repeats):
    shop.apply(events("ann", "case0-0", 1) + events("ann", "food1", 1, "dislike"))
    shop.describe("new", fields={"brand": "Acme"}), shop.track("cy", "lone")
    asked = ["z", "food1", "new", "lone", "case0-0", "a", "phone0", "z", "drink0", "bag"]
    answer = shop.rank("ann", asked, repeats=repeats)
    assert sorted(names(answer)) == sorted(set(asked))
    assert names(answer)[-4:] == ["food1", "z", "new", "a"]
    personal = shop.recommend("ann", include=asked, repeats=repeats, fill=False)
    assert answer[: len(personal)] == personal[:] != []
    assert names(shop.rank("ann", asked, where={"brand": "Acme"})) == ["new"]
    assert names(shop.rank("ann", asked, where={"brand": {"not": "Acme"}}))[-2:] == ["z", "a"]
    assert len(shop.rank("ann", [])) == 0


def test_the_blend_ranks_alike_in_blocks_of_any_size(rec, monkeypatch):
    rng, rows = random.Random(0), []
    for user in range(1500):
        first = rng.randrange(700)
        for step in range(6):
            item, time = f"i{(first + step) % 700}", START + 600 * user + step
            rows.append({"user": f"u{user}", "item": item, "time": time})
    rec.apply(rows), rec.train()
    asked = [f"i{n}" for n in rng.sample(range(720), 720)]
    answer = rec.rank("u7", asked)
    assert (answer.source, sorted(names(answer))) == ("blend", sorted(asked))
    assert names(answer)[-20:] == [item for item in asked if int(item[1:]) >= 700]
    assert names(answer)[0] == rec.recommend("u7")[0].item
    monkeypatch.setattr(given, "_AT_ONCE", 50)
    again = rec.rank("u7", asked)
    assert [(hit.item, hit.score) for hit in again] == [(hit.item, hit.score) for hit in answer]


def random_event(rng):
    user, roll = f"u{rng.randrange(12)}", rng.random()
    event = {"user": user, "time": START + rng.randrange(40) * DAY + rng.randrange(3) * 1000}
    if roll < 0.01:
        return event | {"type": "forget"}
    if roll < 0.02:
        return event | {"type": "merge", "user": f"u{rng.randrange(6)}", "from": "u11"}
    action = rng.choice(["purchase", "buy", "purchase", "view", "view", "refund", "share"])
    return event | {"item": f"i{rng.randrange(25)}", "action": action, "session": rng.randrange(2)}


def standing(rec, action):
    """The events that count, as (user, item, time, session)."""
    state = rec.engine._state
    rows = zip(*(column.tolist() for column in state.history.occurrences()), strict=True)
    return [
        (state.users[user], state.items.names[item], time, session)
        for user, item, time, _, number, session, _ in rows
        if action in (None, state.history.action_name(number))
    ]


def companions(bought, item):
    """The scores of the manual's formula, for one item, where no basket is read in part."""
    baskets, totals = defaultdict(set), Counter(row[1] for row in bought)
    for user, other, _, session in bought:
        baskets[user, session].add(other)
    held = [basket for basket in baskets.values() if item in basket]
    weights, members = Counter(), sum(len(basket) ** 0.4 for basket in held)
    for basket in held:
        weights.update(dict.fromkeys(basket - {item}, len(basket) ** -0.6))
    whole = sum(len(basket) ** -0.6 for basket in held)
    return {
        other: weight / whole * max(1 - (members * n / len(bought) / weight) ** 2, 0.05)
        * (n + 1) ** 0.2 / (n + 5) ** 0.5
        for other, weight in weights.items()
        for n in [totals[other]]
    }  # fmt: skip


def test_together_follows_its_formula(rec):
    rng, rows = random.Random(1), []
    for order in range(150):
        items = " ".join(f"i{n}" for n in rng.sample(range(30), rng.randint(1, 6)))
        rows += events(f"u{order % 9}", items, order % 4, session=order)
    rec.apply(rows)
    for item in ("i0", "i1", "i2"):
        expected = companions(standing(rec, "purchase"), item)
        alike = rec.similar(item, 100, ranker="neighbours", include=list(expected), fill=False)
        for hit in alike:
            expected[hit.item] *= hit.score / alike[0].score + 0.02
        scores = {hit.item: hit.score for hit in rec.together(item, 100)}
        assert scores == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_live_lists_equal_those_of_a_store_that_took_the_facts_in_another_order(
    rec, seed, monkeypatch
):
    monkeypatch.setattr(counts, "_UNSORTED", 20)
    rng = random.Random(seed)

    def lists(one):
        users = [one.again(f"u{n}", 30) for n in range(12)]
        carts = [one.together([f"i{n}", f"i{n * 3}"], 30) for n in range(8)]
        return users, carts, one.popular(k=30, days=9), one.together("i1", action="share")

    for _ in range(60):
        rec.apply([random_event(rng) for _ in range(rng.randint(1, 25))])
        lists(rec)
        action, days = rng.choice(["purchase", "share"]), rng.randint(1, 20)
        start = max((row[2] for row in standing(rec, None)), default=0) - days * DAY
        expected = Counter(row[1] for row in standing(rec, action) if row[2] > start)
        answer = rec.popular(k=30, action=action, days=days)
        assert [(-hit.score, hit.item) for hit in answer] == sorted(
            (-count, item) for item, count in expected.items()
        )
    with Recommender(data=None) as other:
        other.apply(events("nobody", " ".join(f"i{n}" for n in range(24, 0, -1)), 0, "skip"))
        other.apply(list(rec.export()))
        assert lists(other) == lists(rec)


def test_a_store_builds_only_what_its_shelves_need():
    with Recommender(data=None, shelves={"top": {"kind": "popular"}}) as rec:
        rec.engine.warm_up()
        assert rec.engine.rankers.timeline.built is None
    with Recommender(data=None, shelves={"cart": {"kind": "together"}}) as rec:
        rec.engine.warm_up()
        assert rec.engine.rankers.timeline.built
