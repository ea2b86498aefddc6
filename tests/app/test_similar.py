"""Items like an item, and new items like a user's."""

import math
import random
from collections import Counter

import pytest
from oracle import Oracle

from toprecs import Recommender
from toprecs.ranking.blend.live_content import content_of


def ids(answer):
    return [hit.item for hit in answer]


def cosine(one, other, holders):
    def length(terms):
        return math.sqrt(sum((holders[term] + 4) ** -0.5 for term in terms))

    shared = sum((holders[term] + 4) ** -0.5 for term in one & other)
    return shared and shared / length(one) / length(other)


@pytest.mark.parametrize("seed", range(3))
def test_scores_are_the_formulas(seed):
    rng, names = random.Random(seed), [f"i{n}" for n in range(50)]
    events = [
        {"user": f"u{user}", "item": item, "rating": rng.randint(2, 5), "time": 1}
        for user in range(30)
        for item in rng.sample(names[:40], 4)
    ]
    oracle, terms = Oracle(scale=(1, 5)), {}
    oracle.apply(events)
    with Recommender(scale=(1, 5)) as rec:
        rec.apply(events)
        for _ in range(3):
            for item in rng.sample(names, 30):
                tags = rng.sample("abcdefg", rng.randrange(3))
                words = [f"w{n}" for n in rng.sample(range(100), rng.randrange(4))]
                rec.describe(item, tags=tags, title=" ".join(words))
                terms[item] = set(tags), set(words)
            holders = Counter(term for parts in terms.values() for part in parts for term in part)
            for item in names:
                similarities, expected = oracle.similarities(item), {}
                likers = Counter(each for liked in oracle.liked.values() for each in liked)
                guess = max(similarities.values(), default=0.1) * (0.5 + 10 / (5 + likers[item]))
                for other in set(names) - {item}:
                    pairs = zip(terms.get(item, ()), terms.get(other, [set()] * 2), strict=False)
                    parts = [cosine(own, theirs, holders) for own, theirs in pairs if own]
                    c, few = sum(parts) / max(len(parts), 1), min(likers[item], likers[other])
                    balance = (1 - likers[other] / (30 + 50)) ** 2
                    score = similarities.get(other, 0) * balance + guess * c**2 * 5 / (5 + few)
                    if score:
                        expected[other] = score * (1 + 3 * c)
                hits = [h for h in rec.similar(item, 50) if h.source in ("neighbours", "content")]
                assert {hit.item: hit.score for hit in hits} == pytest.approx(expected, rel=1e-5)
                assert hits == sorted(hits, key=lambda hit: (-hit.score, hit.item))
                assert all((h.source == "neighbours") == (h.item in similarities) for h in hits)


@pytest.fixture
def rec():
    with Recommender() as rec:
        pairs = ["ann mug", "ann cup", "bob cup", "bob saucer", *(f"u{n} hit" for n in range(9))]
        rec.apply(dict(zip(("user", "item"), pair.split(), strict=True)) for pair in pairs)
        for item in ("mug", "new mug"):
            rec.describe(item, title=f"Blue {item}", tags=["kitchen"])
        rec.describe("new hat", title="Straw hat", tags=["clothes"])
        yield rec


def test_like_items_fill_a_list_before_trending_ones(rec):
    sources = {hit.item: hit.source for hit in rec.similar("mug")}
    assert list(sources.items())[2:] == [("saucer", "related"), ("hit", "trending")]
    assert (sources["cup"], sources["new mug"]) == ("neighbours", "content")
    assert set(ids(rec.similar("mug", fill=False))) == {"cup", "new mug"}
    assert ids(rec.similar("mug", ranker="neighbours")) == ["cup", "hit", "saucer"]
    assert ids(rec.similar("new mug", 2)) == ["mug", "cup"]


def test_an_expired_item_has_similar_ones_and_is_never_named(rec):
    rec.describe("mug", expires=1)
    for answer in (rec.similar("mug"), rec.similar("new mug"), rec.recommend("ann", new_slots=2)):
        assert answer
        assert not any("mug" in [hit.item, *hit.because] for hit in answer)


def test_new_slots_go_first_to_what_is_like_the_users_items(rec):
    assert ids(rec.recommend("ann", 2, new_slots=2)) == ["new mug", "new hat"]
    assert ids(rec.recommend("u1", 2, new_slots=2)) == ["new hat", "new mug"]


def test_replaced_words_do_not_pile_up(rec):
    for turn in range(40):
        rec.apply({"type": "item", "item": n, "tags": [f"{turn} {n}"]} for n in range(200))
        assert ids(rec.similar(0, fill=False)) == []
    assert len(content_of(rec.engine._state).arrays.terms) < 3000


def test_films_are_like_their_kind_and_not_blockbusters(datasets):
    folder = datasets / "ml-latest-small"
    with Recommender() as rec:
        rec.load(next(folder.glob("ratings.csv*")), items=folder / "movies.csv")
        state = rec.engine._state
        most_rated = {state.items.names[n] for n in (-state.memory.rater_counts).argsort()[:10]}
        for film in (1, 1721, 1214):  # Toy Story, Titanic, Alien
            genres = set(rec.engine.lookup.item(str(film)).tags)
            listed = ids(rec.similar(film))
            assert most_rated.isdisjoint(listed)
            assert not most_rated.isdisjoint(ids(rec.similar(film, ranker="neighbours")))
            assert sum(bool(genres & set(rec.engine.lookup.item(i).tags)) for i in listed) >= 8
