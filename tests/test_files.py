"""Ratings files as people, spreadsheets and programs save them."""

import bz2
import gzip
import json
import lzma
import os
import threading
import uuid
from datetime import UTC, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from toprecs.stream import blocks
from toprecs.stream.errors import InvalidInput
from toprecs.stream.files import is_recording, read_ratings
from toprecs.stream.ratings import CLICK

NOW = 1_750_000_000
ROWS = [("ann", "A", 4.5, 1_700_000_000), ("bob", "B", 3.0, 1_700_000_100)]
PLAIN = "user,item,rating,time\nann,A,4.5,1700000000\nbob,B,3,1700000100\n"
BODY = PLAIN.partition("\n")[2]
OBJECTS = [dict(zip(("user", "item", "rating", "time"), row, strict=True)) for row in ROWS]


@pytest.fixture
def read(tmp_path):
    def read(content, scale=(0, 5), **columns):
        if isinstance(content, str | bytes):
            path = tmp_path / "ratings.csv"
            path.write_bytes(content.encode() if isinstance(content, str) else content)
            content = path
        return read_ratings(content, scale=scale, columns=columns, now=NOW)

    return read


def rows(file):
    ratings = file.ratings
    users = [ratings.users[user] for user in ratings.user]
    items = [ratings.items[item] for item in ratings.item]
    assert (set(users), set(items)) == (set(ratings.users), set(ratings.items))
    return list(zip(users, items, ratings.rating.tolist(), ratings.time.tolist(), strict=True))


def places(file):
    return [(bad.line, bad.column) for bad in file.bad_rows]


SPELLINGS = {
    "plain": PLAIN,
    "no header": BODY,
    "no last line end": PLAIN.strip(),
    "tabs": PLAIN.replace(",", "\t"),
    "double colons": BODY.replace(",", "::"),
    "bars": PLAIN.replace(",", "|"),
    "aligned with spaces": "  ann  A 4.5 1700000000 \n  bob  B   3 1700000100\n",
    "padded": PLAIN.replace(",", " , "),
    "padded quotes": 'user, item, rating, time\n"ann", "A", 4.5, 1700000000\nbob, B, 3, 1700000100',
    "decimal commas": PLAIN.replace(",", ";").replace(".", ","),
    "decimal commas, no header": BODY.replace(",", ";").replace(".", ","),
    "quoted decimal comma": PLAIN.replace("4.5", '"4,5"'),
    "Windows": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "old Macintosh": PLAIN.replace("\n", "\r"),
    "UTF-16": PLAIN.replace(",", "\t").encode("utf-16"),
    "gzip": gzip.compress(PLAIN.encode()),
    "bzip2": bz2.compress(PLAIN.encode()),
    "xz": lzma.compress(PLAIN.encode()),
    "title": "Ratings, by month\nExported 2024-01-01\n\n" + PLAIN,
    "spreadsheet": "sep=;\n;;;;\n;Ratings;;;\n" + "".join(
        f";{line}\n;;;;\n" for line in PLAIN.replace(",", ";").split()
    ),
    "blank lines and comments": "# ratings\n" + PLAIN.replace("\n", "\n \n# more\n"),
    "trailing separators": PLAIN.replace("0\n", "0,\n"),
    "a table in Markdown": "| user | item | rating | time |\n|---|---|---|---|\n"
    "| ann | A | 4.5 | 1700000000 |\n| bob | B | 3 | 1700000100 |\n",
    "two files joined": PLAIN.replace("bob", "user,item,rating,time\nbob"),
    "other names and order": "Rated At,Stars (1-5),Product ID,CUSTOMER_ID,Customer Name\n"
    "1700000000,4.5,A,ann,Ann\n1700000100,3,B,bob,Bob\n",
    "pandas' index": pd.DataFrame(OBJECTS).to_csv(),
    "R's row names": '"user" "item" "rating" "time"\n'
    '"1" "ann" "A" 4.5 1700000000\n"2" "bob" "B" 3 1700000100\n',
    "time before rating": "ann,A,1700000000,4.5\nbob,B,1700000100,3\n",
    "date first": "2023-11-14 22:13:20,ann,A,4.5\n2023-11-14 22:15:00,bob,B,3\n",
    "date and hour apart": "user,item,rating,date,time\n"
    "ann,A,4.5,2023-11-14,22:13:20\nbob,B,3,14.11.2023,10:15 PM\n",
    "date and hour apart, no header": "ann A 4.5 2023-11-14 22:13:20\nbob B 3 2023-11-14 22:15\n",
    "reviews of several lines": 'user,item,rating,time,text\nann,A,4.5,1700000000,"So,\n""so""\n"\n'
    'bob,B,3,1700000100,a 12" record\n',
    "JSON Lines": "\n\n".join(map(json.dumps, OBJECTS)),
    "JSON array": json.dumps(OBJECTS, indent=1),
    "Parquet": pd.DataFrame(OBJECTS).to_parquet(),
    "pandas": pd.DataFrame(OBJECTS),
    "pandas, ids in the index": pd.DataFrame(OBJECTS).set_index(["user", "item"]),
    "pandas, categories": pd.DataFrame(OBJECTS[::-1]).astype("category")[::-1],
    "pandas, no names": pd.DataFrame(ROWS),
    "polars": pl.DataFrame(OBJECTS),
    "polars, lazy and typed": pl.LazyFrame(OBJECTS).with_columns(
        pl.col("user").cast(pl.Categorical), pl.from_epoch("time")
    ),
    "Arrow": pa.concat_tables(pa.Table.from_pylist([row]) for row in OBJECTS),
    "dicts": OBJECTS,
}  # fmt: skip


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_reads_the_same(read, spelling):
    file = read(SPELLINGS[spelling])
    assert (rows(file), file.bad_rows) == (ROWS, [])


def test_a_pipe_is_read(read, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=pipe.write_text, args=[PLAIN], daemon=True)
    writer.start()
    assert not is_recording(pipe)
    assert rows(read(pipe)) == ROWS


def test_an_index_with_no_header_is_not_the_user(read):
    frame = pd.DataFrame({"user": [7, 7, 8, 9], "item": [50, 60, 50, 70], "rating": [1, 2, 3, 4]})
    assert rows(read(frame.to_csv(header=False))) == rows(read(frame))


@pytest.mark.parametrize("quote", ["", '"'])
def test_ids_stay_as_written(read, quote):
    ids = ["17", "017", "17.0", "1e3", "+17", "nan", "NA", "null", "#1", "Zoë", "a b", "9" * 30]
    file = read("user,item\n" + "".join(f"{quote}{id_}{quote},{id_}\n" for id_ in ids))
    assert file.ratings.users == file.ratings.items == ids
    assert "'17.0'" in " ".join(file.notes)


def test_quotes_keep_spaces(read):
    assert read('user,item\n" ann",A\n bob,B\n').ratings.users == [" ann", "bob"]


def test_numbers_and_uuids_become_text(read):
    key = uuid.UUID(int=5)
    assert read('{"user":17,"item":1}\n{"user":"17","item":2}').ratings.users == ["17"]
    assert read(pd.DataFrame({"user": [17, "017"], "item": 1})).ratings.users == ["17", "017"]
    assert rows(read(pd.DataFrame({"user": [key], "item": [Decimal(3)]}))) == [
        (str(key), "3", CLICK, 0)
    ]


def test_an_id_column_made_float_by_a_missing_value(read):
    file = read(pd.DataFrame({"user": [17, None, 1.5, 2.0**60], "item": "A", "rating": 4}))
    assert rows(file) == [("17", "A", 4, 0)]
    assert str(file.bad_rows[0]) == "table, row 1, column 'user': the id is missing"
    assert file.bad_count == 3


def test_an_empty_rating_is_reported_and_is_not_a_like(read, tmp_path):
    file = read("user,item,stars\nann,A,4.5\nbob,B,\n")
    assert rows(file) == [("ann", "A", 4.5, 0)]
    assert file.columns == {"user": "user", "item": "item", "rating": "stars"}
    place = f"{tmp_path / 'ratings.csv'}, line 3, column 'stars'"
    assert list(map(str, file.bad_rows)) == [f"{place}: the rating is missing"]


def test_4_and_4_point_0_are_the_same(read):
    sources = ["a,A,4", "a,A,4.0", pd.DataFrame({"user": ["a"], "item": "A", "rating": np.int8(4)})]
    for ratings in (read(source).ratings for source in sources):
        arrays = (ratings.user, ratings.item, ratings.rating, ratings.time)
        assert ratings.rating.tolist() == [4]
        assert [array.dtype for array in arrays] == ["i4", "i4", "f8", "f8"]
        assert all(array.flags.writeable and array.flags.contiguous for array in arrays)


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
    bad += ['{"type":"unrate","user":"a","item":"A"}']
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


def test_each_line_keeps_its_own_encoding(read):
    file = read("user,item\nZoë,A\n".encode() + "Zoë,B\n".encode("cp1252"))
    assert file.ratings.users == ["Zoë"]
    assert "cp1252" in file.notes[0]


@pytest.mark.parametrize(
    ("ratings", "scale"),
    [
        ([0, 1], (0, 1)),
        ([-1, 1], (-1, 1)),
        ([1, 3], (0, 5)),
        ([1, 7], (0, 10)),
        ([-2, 3], (-10, 10)),
        ([4] * 99 + [55], (0, 5)),
    ],
)
def test_the_narrowest_scale_is_inferred(read, ratings, scale):
    file = read("".join(f"u,i,{rating}\n" for rating in ratings), scale=None)
    assert (file.scale, file.scale_inferred, file.bad_count) == (scale, True, ratings.count(55))


@pytest.mark.parametrize(
    "written",
    [
        *("1700000000", "1700000000000", "1700000000000000", "1700000000000000000", "1.7e9"),
        *("2023-11-14T22:13:20", "2023-11-14 22:13:20.000000000Z", "2023-11-15T03:43:20+0530"),
        *("2023-11-14 22:13:20 UTC", "2023/11/14 17:13:20 EST", "2023-11-15 00:13:20 GMT+2"),
        *("11/14/2023 10:13:20 PM", "14/11/23 22:13:20", "14.11.2023 22:13:20", "20231114221320"),
        *("Nov 14, 2023, 10:13:20 pm", "14-Nov-23 22:13:20", "Tue Nov 14 22:13:20 +0000 2023"),
        *("Tue, 14 Nov 2023 22:13:20 GMT", "1,700,000,000", "45244.925925926"),
        pd.Period("2023-11-14 22:13:20", "s"),
        *(datetime(2023, 11, 14, 22, 13, 20), pd.Timestamp("2023-11-14 23:13:20", tz="CET")),
    ],
    ids=str,
)
def test_spellings_of_time(read, written):
    file = read(pd.DataFrame({"user": ["a"], "item": "A", "time": [written]}))
    assert file.ratings.time.tolist() == [1_700_000_000]


def test_times_that_are_empty_small_or_a_little_ahead(read):
    file = read(f"user,item,time\na,A,\na,B,10\na,C,{NOW + 60}\na,D,1/1/2024 12:05 AM\n")
    assert file.ratings.time.tolist() == [0, 10, NOW, 1_704_067_500]


def test_the_order_of_day_and_month_comes_from_the_whole_file(read, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 64)
    ambiguous = "user,item,date\n" + "a,A,01/02/2024\n" * 20

    def month(file):
        return datetime.fromtimestamp(file.ratings.time[0], UTC).month

    assert month(read(ambiguous + "a,A,13/02/2024")) == 2
    assert month(read(ambiguous + "a,A,02/13/2024")) == 1
    assert month(read(ambiguous, dates="day-first")) == 2
    assert read(ambiguous + "a,A,13/02/2024", dates="month-first").bad_count == 1
    for content in (ambiguous, ambiguous + "a,A,13/02/2024\na,A,02/13/2024"):
        with pytest.raises(InvalidInput, match=r"line 2: '01/02/2024' .* dates=day-first"):
            read(content)


def test_a_file_with_no_rating_column_is_clicks(read):
    for content in ("user,item\nann,A\n", "ann,A\n"):
        file = read(content, scale=None)
        assert (rows(file), file.scale_inferred) == ([("ann", "A", CLICK, 0)], False)
    assert rows(read("ann,A,1700000000\n")) == [("ann", "A", CLICK, 1_700_000_000)]


def test_a_shop_export_is_clicks_without_the_returns(read):
    file = read(
        "order_id,customer_id,sku,product_name,event_type,quantity,price,order_date\n"
        "1,ann,A,Mug,view,,4.5,2024-01-01\n2,ann,B,Pen,purchase,3,2,2024-01-01\n"
        "3,bob,A,Mug,remove_from_cart,1,4.5,2024-01-01\n4,bob,B,Pen,purchase,-1,2,2024-01-01\n"
    )
    assert rows(file) == [("ann", item, CLICK, 1_704_067_200) for item in "AB"]
    assert file.bad_count == 0
    assert file.notes == [
        "rows with no rating, which count as clicks: 2",
        "rows left out because 'event_type' is 'remove_from_cart': 1",
        "rows left out because 'quantity' is not above 0: 1",
    ]
    assert rows(read("ann,A,purchase,3\nbob,B,refund,1\n")) == [("ann", "A", CLICK, 0)]


def test_views_and_ratings_may_share_a_file(read):
    file = read("user,item,event,rating\na,A,view,\na,B,rate,2\na,C,rate,\n")
    assert (rows(file), places(file)) == ([("a", "A", CLICK, 0), ("a", "B", 2, 0)], [(4, "rating")])


def test_columns_by_name_or_position(read):
    content = "Wie viele,Wer,Was\n4,ann,A\n"
    assert rows(read(content, user="wer", item="Was", rating="Wie viele")) == [("ann", "A", 4, 0)]
    assert rows(read(content, user=1, item="2", rating=None)) == [("ann", "A", CLICK, 0)]
    assert rows(read("A,ann,4\n", user=1)) == [("ann", "A", 4, 0)]
    assert rows(read("ann,A,300\n", rating="none")) == [("ann", "A", CLICK, 0)]


@pytest.mark.parametrize(
    ("content", "columns", "message"),
    [
        ("wer,was,note\nann,A,4\n", {}, "which column is the user or the item among 'wer'"),
        ("user,item,note\nann,A,4\n", {}, "rating='note', or rating=none"),
        ("user,item,rating,Rating\nann,A,4,5\n", {}, "both named"),
        ("ann,A,4,5\nbob,B,3,0\n", {}, "line 1: column 3 may be the halves"),
        ("ann,A,40\nbob,B,3\n", {}, "from 3 to 40.*`scale`"),
        (PLAIN, {"user": "who"}, "no column 'who'"),
        (PLAIN, {"stars": "rating"}, "'stars' is no role"),
        ("ann\nbob\n", {}, "one column"),
        ("\n \n", {}, "is empty"),
        (b"PK\3\4\0\0", {}, "save it as CSV"),
        (bytes(range(256)) * 4, {}, "not text"),
        (gzip.compress(PLAIN.encode())[:-9], {}, "cannot read"),
        (SPELLINGS["Parquet"][:-9], {}, "as Parquet"),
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


@pytest.mark.parametrize(
    ("last_line", "recording"),
    [
        ('{"user":"a","item":"A"}', False),
        ('{"user":"a","item":"A","type":"purchase"}', False),
        ('{"type":"forget","user":"a"}', True),
        ('{"user":"a","id":"r1"}', True),
        ('[{"user":"a","item":"A"}]', True),
    ],
)
def test_recordings_are_told_from_ratings(tmp_path, last_line, recording):
    (path := tmp_path / "lines").write_text(f"{json.dumps(OBJECTS[0])}\n{last_line}\n")
    assert is_recording(path) == recording


@pytest.mark.parametrize(
    ("name", "separator", "header"),
    [
        ("amazon-toys/ratings.csv.gz", ",", None),
        ("epinions/ratings.csv.gz", ",", 0),
        ("filmtrust/ratings.txt", " ", None),
        ("ml-100k/u.data", "\t", None),
        ("ml-1m/ratings.csv.gz", ",", 0),
        ("ml-latest-small/ratings.csv", ",", 0),
        ("movietweetings/ratings.dat", "::", None),
    ],
)
def test_public_files_read_as_pandas_reads_them(datasets, name, separator, header):
    file = read_ratings(datasets / name, scale=None)
    frame = pd.read_csv(datasets / name, sep=separator[0], header=header, dtype=object)
    user, item, *numbers = frame.dropna(axis=1).to_numpy().T
    ratings = file.ratings
    assert (file.bad_count, file.notes) == (0, [])
    assert np.array_equal(np.array(ratings.users, object)[ratings.user], user)
    assert np.array_equal(np.array(ratings.items, object)[ratings.item], item)
    for ours, theirs in zip((ratings.rating, ratings.time), numbers, strict=False):
        assert np.array_equal(ours, theirs.astype(float))


def test_a_list_of_tuples_is_read_by_position_or_by_its_fields():
    frame = pd.DataFrame(ROWS, columns=["user", "item", "rating", "time"])
    for rows in (ROWS, list(frame.iloc[:, ::-1].itertuples())):
        events = read_ratings(rows, scale=None).ratings.events()
        assert [(e.user, e.item, e.rating, e.time) for e in events] == ROWS
