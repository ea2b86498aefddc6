"""Events that cite a shelf and its variant."""

import msgspec
import pytest

from toprecs import InvalidInput, Recommender
from toprecs.state.history import citations
from toprecs.stream.events import Rate

T = 1_700_000_000


def cited(rec):
    return [(e.user, e.shelf, e.variant) for e in rec.export() if isinstance(e, Rate)]


def test_citations_are_stored_once_exported_and_erased(tmp_path):
    expected = [("ann", "home", "a"), ("ann", "cart", None), ("ann", None, None)]
    with Recommender(tmp_path) as rec:
        for _ in range(2):
            for user, shelf, variant in [*expected, ("bob", "only-bobs", "b")]:
                rec.track(user, "mug", "impression", shelf=shelf, variant=variant, time=T)
        assert cited(rec) == [*expected, ("bob", "only-bobs", "b")]
        rec.forget("bob")
        rec.purge()
    assert not any(b"only-bobs" in path.read_bytes() for path in tmp_path.rglob("*.*"))
    with Recommender(tmp_path) as rec, Recommender() as copy:
        copy.apply(msgspec.to_builtins(list(rec.export())))
        assert cited(rec) == cited(copy) == expected


def test_files_cite_as_events_do_and_a_products_variant_is_no_citation(tmp_path):
    (tmp_path / "a.csv").write_text("user,item,shelf,variant\nann,mug,home,2\nbob,mug,,red\n")
    (tmp_path / "b.csv").write_text("user,item,variant\ncy,mug,red\n")
    with Recommender() as rec:
        rec.load(tmp_path / "a.csv")
        assert "variant" not in rec.load(tmp_path / "b.csv").columns
        rec.apply([{"user": "di", "item": "mug", "variant": {"size": "XL"}}])
        rec.apply([{"user": "ed", "item": "mug", "shelf": "home", "variant": 2}])
        plain = [(user, None, None) for user in ("bob", "cy", "di")]
        assert cited(rec) == [("ann", "home", "2"), *plain, ("ed", "home", "2")]
        with pytest.raises(InvalidInput, match="needs its `shelf`"):
            rec.track("ann", "mug", "click", variant="a")


def test_events_with_too_many_names_are_kept(monkeypatch):
    monkeypatch.setattr(citations, "MAX_CITATIONS", 3)
    with Recommender() as rec:
        rec.apply({"user": "ann", "item": name, "shelf": name} for name in "abcd")
        assert [shelf for _, shelf, _ in cited(rec)] == ["a", "b", *["(too many names)"] * 2]
