"""Shelves, their variants, and resting items."""

import json
from collections import Counter

import pytest
from serving import films

from toprecs import InvalidInput, Recommender
from toprecs.cli.main import main
from toprecs.stream.shelves import checked_shelves

T, DAY = 1_700_000_000, 86_400
SHELVES = {
    "home": {"k": 4, "exclude": ["solaris"], "repeats": False},
    "test": {"k": 2, "variants": {"space": {"tags": ["space"]}, "crime": {"tags": ["crime"]}}},
    "tired": {"rest": {"after": 2, "days": 3}},
}


@pytest.fixture
def rec(tmp_path):
    with Recommender(tmp_path / "store", scale=(1, 5), shelves=SHELVES) as rec:
        rec.apply(films())
        yield rec


def items(answer):
    return [hit.item for hit in answer]


def test_a_shelf_is_its_options_and_a_request_only_adds_to_them(rec):
    answer = rec.recommend("ann", shelf="home")
    assert answer.items == rec.recommend("ann", 4, exclude=["solaris"]).items
    assert (answer.user, answer.shelf, answer.variant) == ("ann", "home", None)
    longer = items(rec.recommend("ann", 10, shelf="home", exclude=["moon"]))
    assert set(longer) == {"aliens", "heat", "fargo", "ronin"}
    assert len(rec.recommend("ann", 10, shelf="home")) == 5
    assert items(rec.recommend("ann", shelf="home", include=["solaris", "moon"])) == ["moon"]
    with pytest.raises(InvalidInput, match="sets `repeats`, so a request cannot"):
        rec.recommend("ann", shelf="home", repeats=True)
    with pytest.raises(InvalidInput, match="did you mean `home`"):
        rec.recommend("ann", shelf="hom")


def test_a_request_narrows_a_shelfs_conditions_and_never_widens_them():
    shelf = {"where": {"price": {"max": 3}}, "tags": ["space"], "at_most": {"brand": 2}}
    with Recommender(scale=(1, 5), shelves={"cheap": shelf}) as rec:
        rec.apply(films())
        for price, item in enumerate(["heat", "alien", "aliens", "solaris", "moon"]):
            rec.describe(item, fields={"price": price, "brand": "Acme"})

        def asked(**options):
            return set(items(rec.recommend("heat-fan0", shelf="cheap", **options)))

        assert asked() == asked(at_most={"brand": 9}, where={}, tags=[]) == {"alien", "aliens"}
        assert asked(where={"price": {"min": 3, "max": 99}}) == {"solaris"}
        assert asked(tags=["action", "crime"]) == {"aliens"}
        assert asked(tags=["crime"], include=["ronin"]) == set()
        assert len(asked(at_most={"brand": 1})) == 1


def test_an_answer_is_that_of_the_variant_which_it_names(rec):
    answers = [rec.recommend(f"user{number}", shelf="test") for number in range(30)]
    assert {answer.variant for answer in answers} == {"space", "crime"}
    for answer in answers:
        assert answer.items == rec.recommend(answer.user, 2, tags=answer.variant).items
    assert rec.recommend("ann", shelf="test", variant="crime").variant == "crime"
    assert rec.recommend(profile=["alien"], shelf="test").variant is None
    beside = rec.recommend("user0", item="ronin", shelf="test")
    assert beside.items == rec.similar("ronin", 2, tags=answers[0].variant).items
    assert (beside.user, beside.variant) == ("user0", answers[0].variant)


def draws(variants, name="home"):
    shelf = checked_shelves({name: {"variants": variants}})[name]
    return [shelf.variant_for(str(user)).name for user in range(4000)]


def test_shares_hold_and_raising_one_moves_nobody_out_of_it():
    small = draws({"a": {}, "b": {}, "new": {"share": 0.1}, "off": {"share": 0}})
    assert Counter(small) == pytest.approx({"a": 1800, "b": 1800, "new": 400}, rel=0.12)
    large = draws([{"name": "new", "share": 0.5}, "b", "a"])
    assert all(now in (was, "new") for was, now in zip(small, large, strict=True))
    two_shelves = Counter(zip(draws(["a", "b"]), draws(["a", "b"], "cart"), strict=True))
    assert list(two_shelves.values()) == pytest.approx([1000] * 4, rel=0.1)


def test_a_person_keeps_the_variant_of_their_first_id(rec):
    def variants(prefix):
        return [rec.recommend(f"{prefix}{n}", shelf="test").variant for n in range(20)]

    first = variants("cookie")
    assert first != variants("member") and first != variants("phone")
    for age, prefix in enumerate(["cookie", "member", "phone"]):
        rec.apply({"user": f"{prefix}{n}", "item": "heat", "time": T + age} for n in range(20))
    for prefix in ("cookie", "phone"):
        rec.apply(
            {"type": "merge", "user": f"member{n}", "from": f"{prefix}{n}"} for n in range(20)
        )
        assert variants("member") == variants(prefix) == first


def test_an_ignored_item_rests_until_its_impressions_are_old_or_answered(rec):
    def listed(user="ann"):
        return "aliens" in items(rec.recommend(user, shelf="tired", repeats=True))

    for _ in range(2):  # Sent twice, it was shown once.
        rec.track("ann", "aliens", "impression", time=T + 1)
    assert listed()
    rec.track("ann", "aliens", "shown", shelf="home", time=T + 2)
    assert not listed() and listed("bob") and "aliens" in items(rec.recommend("ann", shelf="home"))
    rec.track("ann", "aliens", "click", time=T + 3)
    assert listed()
    for moment in (4, 5):
        rec.track("ann", "aliens", "impression", time=T + moment)
    assert not listed()
    rec.track("bob", "heat", time=T + 3 * DAY + 4.5)
    assert listed()


@pytest.mark.parametrize(
    ("shelf", "error"),
    [
        ({"exclud": ["a"]}, "shelves.s`: `exclud` .* did you mean `exclude`"),
        ({"user": "ann"}, "not an option of a shelf"),
        ({"variants": {"a": {"k": 0}}}, "variant `a`: .*k"),
        ({"variants": {"a": {"share": 1}, "b": {}}}, "share"),
        ({"variants": {"a": {"share": float("nan")}}}, "share"),
        ({"variants": ["a", "a"]}, "a `name` of its own"),
        ({"variants": 3}, "table of options"),
        ({"rest": "often"}, "`rest` is such as"),
        ({"ranker": "eas"}, "did you mean `ease`"),
    ],
)
def test_a_bad_shelf_is_refused_at_start_up(shelf, error):
    with pytest.raises(InvalidInput, match=error):
        Recommender(shelves={"s": shelf})


def test_the_command_line_fills_and_reports_beside_a_writer(rec, tmp_path, capsys, monkeypatch):
    (tmp_path / "toprecs.toml").write_text("[shelves.test]\nk = 1\nvariants = ['space', 'crime']")
    data = ["--data", str(tmp_path / "store")]
    asked = ["recommend", "ann", "--shelf", "test", "--json", *data]
    assert main([*asked, "--config", str(tmp_path / "toprecs.toml")]) == 0
    answer, own = json.loads(capsys.readouterr().out), rec.recommend("ann", shelf="test")
    assert (answer["variant"], len(answer["items"])) == (own.variant, 1)
    monkeypatch.setenv("TOPRECS_SHELVES", json.dumps(SHELVES))
    assert main(asked) == 0
    assert [hit["item"] for hit in json.loads(capsys.readouterr().out)["items"]] == items(own)

    for variant, clicks in (("space", 10), ("crime", 60)):
        rec.apply(
            {"user": f"{variant}{n}", "item": "heat", "action": action}
            | {"shelf": "test", "variant": variant}
            for action, users in (("impression", 100), ("click", clicks))
            for n in range(users)
        )
    assert main(["report", *data]) == 0
    printed = capsys.readouterr().out
    assert "60.00% (" in printed and "click rate is higher than that of space" in printed
    assert "purchase rate is not clearly different" in printed
