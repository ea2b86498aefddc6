"""Items' fields and a login's rules, against a plain oracle."""

import math
import pickle
import random
import time
from collections import Counter

import msgspec
import pytest

from toprecs import InvalidInput, Recommender
from toprecs.cli.main import main
from toprecs.testing import replay

BRANDS, SIZES = ["Acme", "Bolt", "Cog", "Dyn"], ["S", "M", "XL", 42]
ITEMS = [f"i{n}" for n in range(400)]
RATED = ITEMS[:360]
LONG = 1000


def ids(answer):
    return [hit.item for hit in answer]


def some_fields(rng):
    fields = {
        "brand": rng.choice([*BRANDS, None]),
        "price": rng.choice([rng.randrange(100), rng.uniform(0, 100), [5, 95], "free", None]),
        "size": rng.sample(SIZES, rng.randrange(3)),
        "sale": rng.random() < 0.3,
    }
    return {name: value for name, value in fields.items() if rng.random() < 0.8}


def some_where(rng, most):
    conditions = {
        "brand": rng.choice(["Acme", rng.sample(BRANDS, 2), {"not": "Bolt"}]),
        "price": rng.choice([{"max": 50}, {"min": rng.randrange(60), "max": 90, "not": 70}]),
        "size": rng.choice(["42", {"not": ["XL", "S"]}, ["S", "M"]]),
        "sale": rng.random() < 0.5,
    }
    return dict(rng.sample(sorted(conditions.items()), rng.randint(0, most)))


def texts(value):
    return set() if value is None else set(map(str, value if isinstance(value, list) else [value]))


def meets(fields, where):
    for name, asked in where.items():
        own = fields.get(name)
        if not isinstance(asked, dict):
            if not texts(own) & texts(asked):
                return False
            continue
        low, high = asked.get("min", -math.inf), asked.get("max", math.inf)
        values = own if isinstance(own, list) else [own]
        inside = any(isinstance(n, int | float) and low <= n <= high for n in values)
        if texts(own) & texts(asked.get("not")) or (asked.keys() - {"not"} and not inside):
            return False
    return True


def capped(items, fields, at_most):
    counts, kept = Counter(), []
    for item in items:
        values = [(name, text) for name in at_most for text in texts(fields[item].get(name))]
        if all(counts[value] < at_most[value[0]] for value in values):
            counts.update(values)
            kept.append(item)
    return kept


class Shop:
    """A store, and the same fields in plain dicts."""

    def __init__(self, rec):
        self.rec, self.rng, self.fields = rec, random.Random(0), {item: {} for item in ITEMS}
        self.gone = set()
        rng = self.rng
        rec.apply(
            {
                "user": user,
                "item": item,
                "rating": rng.randint(2, 5),
                "time": rng.uniform(1e9, 1.001e9),
            }
            for user in range(150)
            for item in rng.sample(RATED[user % 3 * 100 :][:160], 25)
        )
        self.change(ITEMS)

    def change(self, items):
        events = []
        for item in items:
            fields, expires = some_fields(self.rng), self.rng.choice([1e9, *["never", 4e9] * 5])
            self.fields[item] |= fields
            (self.gone.add if expires == 1e9 else self.gone.discard)(item)
            events.append({"type": "item", "item": item, "fields": fields, "expires": expires})
        self.rec.apply(events)

    def rules(self):
        rng = self.rng
        return {
            "where": some_where(rng, 3),
            "at_most": rng.choice([{}, {"brand": rng.randint(1, 5)}, {"brand": 4, "size": 3}]),
            "boost": [
                {"where": some_where(rng, 2), "by": rng.choice([0.25, 2, 1024])}
                for _ in range(rng.randrange(3))
            ],
        }

    def expected(self, hits, where, at_most, boost):
        """From an answer with no rules: filter, scale within each source, and then cap."""

        def place(hit):
            by = math.prod(b["by"] for b in boost if meets(self.fields[hit.item], b["where"]))
            score = hit.score * by if hit.score >= 0 else hit.score / by
            return sources.index(hit.source), -score, -by

        sources = list(dict.fromkeys(hit.source for hit in hits))
        kept = [hit for hit in hits if meets(self.fields[hit.item], where)]
        return capped(ids(sorted(kept, key=place)), self.fields, at_most)


@pytest.fixture(scope="module")
def shop():
    with Recommender(scale=(1, 5)) as rec:
        yield Shop(rec)


@pytest.fixture
def rec():
    """With one time, c and d tie exactly, and so stand in the order of their ids."""
    moment = time.time() - 1
    with Recommender(scale=(1, 5)) as rec:
        rec.apply({"user": "bob", "item": item, "time": moment} for item in "abcd")
        rec.apply({"user": "ann", "item": item} for item in "ab")
        yield rec


def test_rules_give_the_oracles_list_while_fields_change(shop):
    rec, rng = shop.rec, shop.rng
    kept = [shop.rules() for _ in range(10)]  # Asked often, so that their masks are updated.
    for turn in range(300):
        shop.change(rng.sample(ITEMS, 200 if turn % 100 == 99 else 2))
        rules = rng.choice(kept) if turn % 3 else shop.rules()
        who = rng.choice(
            [{"user": turn % 160}, {"item": rng.choice(RATED), "ranker": "neighbours"}]
        )
        k, offset = rng.choice([1, 10, 60, LONG]), rng.choice([0, 0, 7])
        whole = rec.recommend(k=LONG, **who, include=ITEMS if rules["where"] else None)
        answer = rec.recommend(k=k, offset=offset, **who, **rules)
        assert ids(answer) == shop.expected(whole, **rules)[offset : offset + k]
        assert shop.gone.isdisjoint(item for hit in answer for item in [hit.item, *hit.because])
    rec.verify()


@pytest.mark.parametrize("ranker", ["neighbours", "mf", "ease", "blend", "similar"])
def test_every_ranker_keeps_the_rules_fills_its_list_and_pages(shop, ranker):
    rec = shop.rec
    if ranker not in ("neighbours", "similar"):
        rec.train(ranker)
    for turn in range(25):
        who = (
            {"item": ITEMS[turn * 16]} if ranker == "similar" else {"user": turn, "ranker": ranker}
        )
        rules = shop.rules() | {"new_slots": shop.rng.choice([0, 2])}
        whole = ids(rec.recommend(k=LONG, **who, **rules))
        pages = [rec.recommend(k=7, offset=offset, **who, **rules) for offset in range(0, 42, 7)]
        assert [item for page in pages for item in ids(page)] == whole[:42]
        assert len(set(whole)) == len(whole)
        assert all(meets(shop.fields[item], rules["where"]) for item in whole)
        assert shop.gone.isdisjoint(whole)
        # Nothing that is left out could be added.
        others = [i for i in ids(rec.recommend(k=LONG, **who)) if i not in whole]
        others = [item for item in others if meets(shop.fields[item], rules["where"])]
        assert capped(whole + others, shop.fields, rules["at_most"]) == whole


def test_a_boost_raises_negative_scores_too(shop):
    shop.rec.train("bpr")
    plain = shop.rec.recommend(3, LONG, ranker="bpr", fill=False)
    boost = [{"where": {"brand": "Acme"}, "by": 4}]
    boosted = {h.item: h.score for h in shop.rec.recommend(3, LONG, ranker="bpr", boost=boost)}
    acme = [hit for hit in plain if shop.fields[hit.item].get("brand") == "Acme"]
    assert min(hit.score for hit in acme) < 0
    assert all(boosted[hit.item] > hit.score for hit in acme)


def test_the_latest_time_wins_for_each_field_in_any_order(tmp_path):
    events = [
        {"fields": {"brand": "Acme", "title": 1, "stock": 4}, "expires": "2090-01-01", "time": 1},
        {"fields": {"stock": None}, "title": "Mug", "time": 3},
        {"fields": {"stock": 9, "brand": "Bolt"}, "expires": "9999-12-31", "time": 2},
    ]
    exports = []
    for name, order in {"a": events, "b": events[::-1]}.items():
        with Recommender(tmp_path / name) as rec:
            rec.apply({"type": "item", "item": "x"} | event for event in order)
        with Recommender(tmp_path / name) as rec, Recommender() as copy:
            copy.apply(msgspec.json.decode(msgspec.json.encode(list(rec.export()))))
            item = copy.engine.lookup.item("x")
            assert (item.title, item.expires) == ("Mug", "never")
            assert item.fields == {"brand": "Bolt", "title": 1}
            exports.append(list(copy.export()))
    assert exports[0] == exports[1]


def test_an_item_expires_by_the_clock_with_no_event_arriving(rec, monkeypatch):
    now = time.time()
    rec.describe("a", expires=now + 100)
    rec.describe("c", expires=now + 100)
    for later, listed, because in [(0, "cd", "ab"), (101, "d", "b"), (0, "cd", "ab")]:
        monkeypatch.setattr(time, "time", lambda later=later: now + later)
        answer = rec.recommend("ann", include=list("abcd"))
        assert (sorted(ids(answer)), sorted(answer[0].because)) == (list(listed), list(because))


def test_items_with_no_events_are_served_where_asked_for(rec):
    for item in ("older", "newer", "gone"):
        rec.describe(item, fields={"brand": "Acme"}, hidden=item == "gone")
    rec.track("bob", "newer", "impression")
    assert ids(rec.recommend("ann")) == ["c", "d"]
    assert ids(rec.recommend("ann", 3, new_slots=1)) == ["c", "newer", "d"]
    assert rec.recommend("ann", 1, new_slots=1)[0].reason == "new"
    assert ids(rec.recommend("ann", 2, new_slots=2)) == ["newer", "older"]
    assert ids(rec.recommend("ann", include=["older", "d", "gone", "unknown"])) == ["d", "older"]
    assert ids(rec.recommend(profile=["newer"], where={"brand": "Acme"})) == ["older"]
    rec.rate("cy", "newer", 5)
    assert ids(rec.recommend("ann", 2, new_slots=1)) == ["c", "older"]


def test_without_fill_a_short_list_stays_short(rec):
    rec.rate("cy", "e", 5)
    assert ids(rec.recommend("ann")) == ["c", "d", "e"]
    assert ids(rec.recommend("ann", fill=False)) == ["c", "d"]
    assert not rec.recommend("stranger", fill=False)


def test_rules_outlast_the_last_item_that_has_their_field(rec):
    rules = {"boost": [{"where": {"campaign": "spring"}, "by": 9}], "at_most": {"campaign": 1}}
    rec.describe("d", fields={"campaign": "spring"})
    assert ids(rec.recommend("ann", **rules)) == ["d", "c"]
    rec.describe("d", fields={"campaign": None})
    assert ids(rec.recommend("ann", **rules)) == ["c", "d"]
    assert not rec.recommend("ann", where={"campaign": "spring"})


def test_bounds_take_dates_and_rules_take_tags(rec):
    rec.describe("c", tags=["red"], fields={"published": "2024-03-01T10:00:00Z"})
    rec.describe("d", tags=["red"], fields={"published": "2024-01-01"})
    assert ids(rec.recommend("ann", where={"published": {"max": "2024-02-01"}})) == ["d"]
    assert ids(rec.recommend("ann", at_most={"tags": 1})) == ["c"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"where": {"brnad": "Acme"}},
            "`where`: no item has the field `brnad`; did you mean `brand`",
        ),
        ({"at_most": {"Brand": 1}}, "`at_most`.*did you mean `brand`"),
        (
            {"boost": [{"where": {"stock": 1}, "by": 2}]},
            "`boost`.*`stock`; choose from tags, brand",
        ),
        ({"where": "price < 50"}, "Expected `object"),
        ({"where": {"brand": {"under": 5}}}, "unknown field `under`"),
        ({"where": {"brand": {"min": "cheap"}}}, "neither a number nor a date"),
        ({"where": {"brand": {"min": math.nan}}}, "neither a number nor a date"),
        ({"at_most": {"brand": 0}}, ">= 1"),
        ({"boost": [{"where": {}, "by": 0}]}, "boost"),
    ],
)
def test_bad_rules_are_refused(rec, options, message):
    rec.describe("c", fields={"brand": "Acme"})
    with pytest.raises(InvalidInput, match=message):
        rec.recommend("ann", **options)


@pytest.mark.parametrize(
    "given",
    [
        {"fields": {"price": math.inf}},
        {"fields": {"size": {"eu": 42}}},
        {"fields": {"tags": ["red"]}},
        {"fields": {"code": 10**30}},
        {"expires": "soon"},
        {"expires": -1},
    ],
)
def test_bad_descriptions_are_refused(rec, given):
    with pytest.raises(InvalidInput):
        rec.describe("new", **given)
    assert rec.engine.lookup.item("new") is None


def test_a_replay_expires_items_by_its_own_events(tmp_path, capsys):
    lines = [
        {"user": "bob", "item": "a", "time": 1_000_000_000},
        {"type": "item", "item": "a", "expires": 1_000_000_100, "time": 1_000_000_001},
        {"type": "login", "user": "ann"},
        {"user": "bob", "item": "b", "time": 1_000_000_100},
        {"type": "login", "user": "ann"},
    ]
    (tmp_path / "day.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(lines))
    assert [ids(answer) for answer in replay(tmp_path / "day.jsonl")] == [["a"], ["b"]]
    (tmp_path / "feed.csv").write_text("item,expires\na,never\n")  # The recording is newer.
    assert main(["replay", str(tmp_path / "day.jsonl"), "--items", str(tmp_path / "feed.csv")]) == 0
    assert '"item":"a"' not in capsys.readouterr().out.splitlines()[1]


def test_the_command_line_sets_and_clears_fields(tmp_path):
    describe = ["describe", "x", "--data", str(tmp_path)]
    given = ["code=007", "price=19.90", 'size=["S", 42]', "note=a=b, c", "old=1"]
    assert main([*describe, *(f"--field={pair}" for pair in given), "--expires=2027-06-01"]) == 0
    assert main([*describe, "--field", "old="]) == 0
    with Recommender(tmp_path) as rec:
        item = rec.engine.lookup.item("x")
    assert item.fields == {"code": "007", "price": 19.9, "size": ["S", 42], "note": "a=b, c"}
    assert item.expires == 1811808000


def test_replaced_values_leave_nothing_behind(rec):
    def held_after(turns):
        for turn in turns:
            fields = {"batch": f"b{turn}", "price": turn}
            given = {"type": "item", "tags": [f"t{turn}"], "fields": fields, "expires": 4e9 + turn}
            rec.apply(given | {"item": item} for item in "cd")
            where = {"batch": f"b{turn}", "price": {"min": turn}}
            assert ids(rec.recommend("ann", tags=f"t{turn}", where=where)) == ["c", "d"]
        return len(pickle.dumps(rec.engine._state.catalogue))

    assert held_after(range(1000, 1200)) * 1.05 > held_after(range(1200, 1500))
