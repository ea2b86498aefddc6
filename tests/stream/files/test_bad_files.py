"""Bad rows cost only themselves, and a file that cannot be read says why."""

import gzip
import json

import numpy as np
import pytest
from rating_files import BODY, NOW, OBJECTS, PLAIN, ROWS, SPELLINGS, places, reader, rows  # noqa: F401
from scipy import sparse

from toprecs.stream.errors import InvalidInput
from toprecs.stream.files import blocks
from toprecs.stream.ratings import CLICK


@pytest.mark.parametrize("block_bytes", [64, 2**20])
@pytest.mark.parametrize(
    ("line", "column", "reason"),
    [
        ("cy,C,nan,1", "rating", "'nan' is not a number"),
        ("cy,C,inf,1", "rating", "'inf' is not a number"),
        ("cy,C,\x1b[2J,1", "rating", r"'\x1b[2J'"),
        ("cy,C,6,1", "rating", "`scale`"),
        (",C,4,1", "user", "missing"),
        (",,x,x", "user", "missing"),
        (f"cy,{'C' * 513},4,1", "item", "512"),
        ("cy,C,4,soon", "time", "'soon'"),
        ("cy,C,4,2024-02-30", "time", "'2024-02-30'"),
        ("cy,C,4,2024-13-01", "time", "'2024-13-01'"),
        ("cy,C,4,March 2024", "time", "'March 2024'"),
        ("cy,C,4,-5", "time", "1970"),
        ("cy,C,4,9999-01-01", "time", "ahead"),
        (f"cy,C,4,{NOW + 90_000}", "time", "ahead"),
        ("cy,C,4", None, "expected 4 columns, found 3"),
        ("cy,C,4,5,1", None, "found 5"),
        ('cy,"C,4,1', None, "quote"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_a_bad_row_costs_only_itself(read, monkeypatch, block_bytes, line, column, reason):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", block_bytes)
    file = read(f"{PLAIN}\n{line}\n{BODY * 3}")
    assert rows(file) == ROWS * 4
    assert (places(file), file.bad_count) == ([(5, column)], 1)
    assert reason in file.bad_rows[0].reason


def test_lines_are_counted_through_cells_of_several_lines(read):
    file = read('Export\nuser,item,rating,text\na,"A,1,x\nb,B,2,"x\n\ny"\nc,C,9,x\n')
    assert (rows(file), places(file)) == ([("b", "B", 2, 0)], [(3, None), (7, "rating")])


def test_bad_json_lines_cost_only_themselves(read):
    bad = ["{oops", "7", '{"item":"A"}', '{"user":["a"],"item":"A"}', '{"user":true,"item":"A"}']
    bad += [f'{{"user":"a","item":"A",{more}}}' for more in ('"rating":null', '"time":{}')]
    bad += ['{"user":"x"}']
    file = read("\n".join([json.dumps(OBJECTS[0]), *bad, '{"user":"c","item":"C"}']))
    assert rows(file) == [ROWS[0], ("c", "C", CLICK, 0)]
    assert [bad.line for bad in file.bad_rows] == list(range(2, 10))


def test_json_keys_may_first_appear_late(read, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 64)
    file = read('{"user":"c","item":"C"}\n' * 20 + json.dumps(OBJECTS[0]))
    assert rows(file)[-2:] == [("c", "C", CLICK, 0), ROWS[0]]


def test_all_bad_rows_are_counted_and_the_first_are_kept(read):
    file = read("user,item,rating\n" + "a,A,9\nb,B,x\nc\n" * 1000)
    assert (len(file.ratings), file.bad_count) == (0, 3000)
    assert [bad.line for bad in file.bad_rows] == list(range(2, 1002))


@pytest.mark.parametrize("block_bytes", [64, 2**20])
def test_a_row_from_windows_changes_no_id_of_a_utf8_file(read, monkeypatch, block_bytes):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", block_bytes)
    file = read(("user,item\n" + "Zoë,A\n" * 20).encode() + "Zoë,Käse\n".encode("cp1252"))
    assert (file.ratings.users, file.ratings.items) == (["Zoë"], ["A", "Käse"])


def test_text_that_is_not_in_the_named_encoding_is_refused_with_its_line(read):
    with pytest.raises(InvalidInput, match="line 3: the text is not 'utf-8'"):
        read("user,item\nann,A\nZoë,A\n".encode("cp1252"), encoding="utf-8")


def test_headless_files_of_a_folder_must_be_alike(read, tmp_path):
    (tmp_path / "u.data").write_text("1\t7\t4\t881250949\n2\t8\t3\t881250950\n")
    films = [f"{n}|Film {n}|01-Jan-1995||http://a.example/{n}" for n in "789"]
    (tmp_path / "u.item").write_text("".join(film + "|0|1" * 9 + "|0\n" for film in films))
    with pytest.raises(InvalidInput, match=r"u\.item has 24 columns.*give it as `items`"):
        read(tmp_path)
    (tmp_path / "u.item").write_text("".join(film + "|0\n" for film in films))
    with pytest.raises(InvalidInput, match="different columns"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("content", "columns", "message"),
    [
        ("wer,was,note\nann,A,4\n", {}, "which column is the user or the item among 'wer'"),
        ("user,item,note\nann,A,4\n", {}, "rating='note', or rating=none"),
        ("user,item,rating,Rating\nann,A,4,5\n", {}, "both named"),
        ("ann,A,4,5\nbob,B,3,0\n", {}, "line 1: column 3 may be the halves"),
        ("ann,A,40\nbob,B,3\n", {}, "from 3 to 40.*`scale`"),
        (PLAIN, {"user": "who"}, "no column 'who'"),
        (PLAIN, {"stars": "score"}, "'stars' is no role"),
        ("ann\nbob\n", {}, "one column"),
        ("\n \n", {}, "is empty"),
        (b"PK\3\4\0\0", {}, "save it as CSV"),
        (bytes(range(256)) * 4, {}, "not text"),
        (gzip.compress(PLAIN.encode(), mtime=0)[:-9], {}, "cannot read"),
        (SPELLINGS["Parquet"][:-9], {}, "as Parquet"),
        (PLAIN, {"rating": "user", "time": "user", "x": "item"}, "'x' is no role"),
        (iter(["ann,A,4"]), {}, "all dicts or all tuples"),
        ("17:\n1488844,3,2005-09-06\n822109,5,2005-05-13\n", {}, "one row for each"),
        ("0 5 17 9\n1 4 8\n2 7 1 30 12 6\n3 9 2\n4 1 6 8 11\n", {}, "one row for each"),
        ("1 15 17 19\n2 14 18 12\n", {}, "one row for each"),
        ("user,items\n1,5 17 9\n2,4 8\n", {}, "one row for each"),
        ("ann\tfig,pear,plum\nbob\tfig,kiwi\n", {}, "one row for each"),
        ("user,items\nann,fig|pear\n", {}, "one row for each"),
        ("user,Alien,Heat\nann,5,3\n", {}, "one row for each"),
        ("user,item,is_click\na,A,1\na,B,0\n", {}, "rating='is_click'"),
        ("a,A,1\n" * 200 + "b,B,37\n", {}, "mostly 1"),
        (sparse.csr_array(np.eye(9) + np.eye(9) * (np.arange(9) > 7)), {}, "mostly 1"),
        ("user,item,rating\n" + "a,A,-1\nb,B,7\nc,C,9\n" * 9, {}, "is -1.*zero=click"),
        (np.arange(1200).reshape(40, 30) % 6, {}, "sparse matrix"),
        ("<!DOCTYPE html>\n<p>Sign in, please</p>\n" * 9, {}, "a web page"),
        ("Access denied\n", {}, "a web page or a message"),
        ("Sorry, your link has expired", {}, "a web page or a message"),
        ("user,item,d_in,d_out\na,A,2024-01-01,2024-01-02\n", {}, "time='d_in'"),
        (PLAIN.encode("utf-16"), {"encoding": "utf-8"}, "`encoding`"),
        (PLAIN, {"encoding": "morse"}, "`encoding`"),
        (PLAIN, {"user": ["user", "item"]}, "more than one"),
        (17, {}, "expected a path or a data frame"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_what_cannot_be_read_says_why(read, content, columns, message):
    with pytest.raises(InvalidInput, match=message):
        read(content, scale=None, **columns)


def test_a_path_that_is_no_file(read, tmp_path):
    for path in (tmp_path, tmp_path / "missing.csv"):
        with pytest.raises(InvalidInput, match="cannot read"):
            read(path)
