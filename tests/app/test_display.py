"""How results read at a prompt and in a notebook, and options in `help`."""

import inspect
import pydoc
from xml.etree import ElementTree

import pytest

from toprecs import Answer, Hit, Recommender
from toprecs.stream.blend import Check, Comparison
from toprecs.stream.logins import Login

MARKUP = "<img src=x onerror='alert(1)'> & $1$ \"</td>"


@pytest.fixture
def rec():
    shelves = {MARKUP: {"variants": ["a", MARKUP]}}
    with Recommender(data=None, scale=(1, 5), shelves=shelves) as rec:
        rec.apply({"user": "bob", "item": item, "rating": 5} for item in (MARKUP, "heat"))
        rec.rate(MARKUP, MARKUP, 5)
        rec.describe("heat", title=MARKUP + "\x1b[2J")
        yield rec


def table(value):
    """The caption and the rows of its HTML, which must hold nothing but a table."""
    html = value._repr_html_().replace("<br>", "\n").replace("\x1b", "")
    root = ElementTree.fromstring(html)
    assert {node.tag for node in root.iter()} <= {
        "table",
        "caption",
        "thead",
        "tbody",
        "tr",
        "th",
        "td",
    }
    return root.findtext("caption"), [[cell.text for cell in row] for row in root.iter("tr")]


def test_an_answer_has_a_row_for_each_hit_and_keeps_text_as_text(rec):
    [hit] = answer = rec.recommend(MARKUP)
    caption, (headers, cells) = table(answer)
    assert repr(MARKUP) in caption
    shown = dict(zip(headers, cells, strict=True))
    assert float(shown.pop("score")) == pytest.approx(hit.score, rel=1e-3)
    assert shown == {
        "item": "heat",
        "title": MARKUP + "[2J",
        "reason": hit.reason,
        "because": MARKUP,
        "source": hit.source,
    }
    assert table(hit)[1] == [headers, cells]
    assert repr(answer).splitlines()[1].strip() == f"{hit!r},"
    assert repr(hit.title) in repr(hit) and "\x1b" not in repr(answer)


def test_a_long_answer_is_cut_and_says_so():
    answer = Answer(
        None, "ann", [Hit(str(n), 1.0, [], "trending") for n in range(1000)], "trending"
    )
    caption, rows = table(answer)
    assert f"the first {len(rows) - 1} of 1,000" in caption
    assert f"{1001 - len(rows)} more" in repr(answer)
    assert (
        repr(Answer(7, None, [], "trending", False))
        == "Answer(id=7, source='trending', fresh=False, items=[])"
    )


def test_a_load_report_shows_only_its_first_bad_rows(rec):
    report = rec.load(
        [{"user": "a", "item": "b", "rating": rating} for rating in ["5", *[MARKUP] * 99]]
    )
    shown = dict(table(report)[1])
    assert (shown["events"], shown["bad_count"]) == ("1", "99")
    assert shown["bad_rows"].splitlines()[0] == str(report.bad_rows[0])
    assert "94 more" in shown["bad_rows"] and "94 more" in repr(report)


def test_the_report_has_a_row_for_each_variant(rec):
    for user in range(20):
        for variant in "a", MARKUP:
            cited = {
                "user": f"{variant}{user}",
                "item": "heat",
                "shelf": MARKUP,
                "variant": variant,
            }
            rec.apply(
                cited | {"action": action} for action in ["impression", "click"][: 1 + user % 2]
            )
    report = rec.report()
    headers, *rows = table(report)[1]
    assert [row[:2] for row in rows] == [[MARKUP, "a"], [MARKUP, MARKUP]]
    assert rows[0][headers.index("click rate (95%)")].startswith("50.00% (")
    assert rows[1][headers.index("click change")].endswith("points")
    assert repr(report).count("clicks 10;") == 2


def test_a_recommender_and_its_status_say_what_is_held(rec):
    assert "users=2, items=2, ratings=3" in repr(rec)
    status = rec.status()
    assert table(rec)[1] == table(status)[1]
    comparison = Comparison(100, 0.5, 0.25, None, "trained")
    status.blend = check = Check(1000, comparison, comparison)
    assert dict(table(check)[1])["new"] == str(comparison)
    assert str(comparison) in dict(table(status)[1])["blend"] and str(comparison) in repr(status)
    assert "    ratings=3,\n" in repr(status)
    rec.close()
    assert "closed" in repr(rec) and rec._repr_html_() is None


def test_help_shows_every_option_of_a_login():
    options = inspect.signature(Recommender.recommend).parameters
    assert options.keys() - {"self", "algorithm"} == set(Login.__struct_fields__)
    for name in "recommend", "similar", "together", "again", "popular", "rank", "recommend_all":
        assert "at_most: " in pydoc.render_doc(getattr(Recommender, name))
