"""Logins from Python's values, and answers as Python's values."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

from toprecs import Answer, Hit, InvalidInput
from toprecs.stream.logins import convert_login, decode_login

HITS = [Hit("heat", 1.5, ["alien"], "neighbours", "Heat"), Hit("moon", 9.0, [], "trending")]
ANSWER = Answer(None, "ann", HITS, "neighbours")


@pytest.mark.parametrize("name", ["include", "exclude", "tags", "without_tags"])
@pytest.mark.parametrize("make", [str, np.str_, lambda x: iter([x]), lambda x: pd.Series([x])])
def test_a_filter_is_any_collection_or_one_value(name, make):
    assert getattr(convert_login({"user": "ann", name: make("a,b")}), name) == ["a,b"]


@pytest.mark.parametrize("name", ["exclude", "without_tags", "profile"])
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_whole_table_is_no_filter(name, frame):
    with pytest.raises(InvalidInput, match=f"`{name}` takes one column"):
        convert_login({"user": "ann", name: frame({"item": ["a"]})})


def test_one_number_is_an_id_and_an_empty_text_is_none():
    assert convert_login({"user": "ann", "exclude": np.int64(17)}).exclude == ["17"]
    with pytest.raises(InvalidInput, match="include"):
        convert_login({"user": "ann", "include": ""})


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_data_frame_has_a_row_for_each_hit(frame):
    table = frame(ANSWER)
    assert list(table.columns) == ["item", "score", "because", "source", "title", "reason"]
    assert table["item"].to_list() == ["heat", "moon"]
    assert table["because"].to_list() == [["alien"], []]
    assert len(frame(Answer(None, "ann", [], "trending"))) == 0


def test_an_answer_is_a_sequence():
    assert (ANSWER.index(HITS[1]), ANSWER.count(HITS[0]), ANSWER[-1:]) == (1, 1, HITS[1:])
    assert list(reversed(ANSWER)) == HITS[::-1]


@pytest.mark.parametrize(
    ("fields", "fault"),
    [
        ({"kind": "again"}, "`again` needs `user`"),
        ({"kind": "rank", "user": "ann"}, "`rank` needs `items`"),
        ({"kind": "together", "items": ["a"], "days": 3}, "`together` takes no `days`"),
        ({"kind": "popular", "days": 0}, "days"),
        ({"kind": "best"}, "kind"),
        ({"user": "ann", "action": "purchase"}, "need a `kind`"),
    ],
)
def test_each_kind_of_list_takes_its_own_subject(fields, fault):
    with pytest.raises(InvalidInput, match=fault):
        convert_login(fields)


@pytest.mark.parametrize(
    ("rule", "example"),
    [
        ({"where": {"price": {"lt": 5}}}, '"max": 50'),
        ({"where": "price < 5"}, '"max": 50'),
        ({"at_most": 2}, '{"brand": 2}'),
        ({"boost": {"brand": 2}}, '"by": 1.5'),
    ],
)
def test_a_misshapen_rule_is_refused_with_an_example(rule, example):
    for read in convert_login, lambda fields: decode_login(json.dumps(fields).encode()):
        with pytest.raises(InvalidInput, match=f"write it like .*{example}"):
            read({"user": "ann"} | rule)


def test_only_rank_lists_all_of_its_items_by_default():
    assert convert_login({"kind": "rank", "items": range(30)}).k == 30
    assert convert_login({"kind": "rank", "items": range(30), "k": 5}).k == 5
    assert convert_login({"kind": "together", "items": range(30)}).k == 10


def test_an_action_beside_no_kind_is_the_senders_own_field():
    assert decode_login(b'{"user": "ann", "action": "login"}') == convert_login({"user": "ann"})
