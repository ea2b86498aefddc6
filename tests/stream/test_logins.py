"""Logins from Python's values, and answers as Python's values."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from toprecs import Answer, Hit, InvalidInput
from toprecs.stream.logins import convert_login

HITS = [Hit("heat", 1.5, ["alien"], "neighbours", "Heat"), Hit("moon", 9.0, [], "trending")]
ANSWER = Answer(None, "ann", HITS, "neighbours")


@pytest.mark.parametrize("name", ["include", "exclude", "tags", "without_tags"])
@pytest.mark.parametrize("make", [str, np.str_, lambda x: iter([x]), lambda x: pd.Series([x])])
def test_a_filter_is_any_collection_or_one_value(name, make):
    assert getattr(convert_login({"user": "ann", name: make("a,b")}), name) == ["a,b"]


def test_one_number_is_an_id_and_an_empty_text_is_none():
    assert convert_login({"user": "ann", "exclude": np.int64(17)}).exclude == ["17"]
    with pytest.raises(InvalidInput, match="include"):
        convert_login({"user": "ann", "include": ""})


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_data_frame_has_a_row_for_each_hit(frame):
    table = frame(ANSWER)
    assert list(table.columns) == ["item", "score", "because", "source", "title"]
    assert table["item"].to_list() == ["heat", "moon"]
    assert table["because"].to_list() == [["alien"], []]
    assert len(frame(Answer(None, "ann", [], "trending"))) == 0


def test_an_answer_is_a_sequence():
    assert (ANSWER.index(HITS[1]), ANSWER.count(HITS[0]), ANSWER[-1:]) == (1, 1, HITS[1:])
    assert list(reversed(ANSWER)) == HITS[::-1]
