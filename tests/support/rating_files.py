"""The same two ratings in every spelling, and a way to read them."""

import bz2
import gzip
import json
import lzma

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from toprecs.stream.files.read import read_ratings

NOW = 1_750_000_000
ROWS = [("ann", "A", 4.5, 1_700_000_000), ("bob", "B", 3.0, 1_700_000_100)]
PLAIN = "user,item,rating,time\nann,A,4.5,1700000000\nbob,B,3,1700000100\n"
BODY = PLAIN.partition("\n")[2]
OBJECTS = [dict(zip(("user", "item", "rating", "time"), row, strict=True)) for row in ROWS]


@pytest.fixture(name="read")
def reader(tmp_path):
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
    "gzip": gzip.compress(PLAIN.encode(), mtime=0),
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
    "tuples": tuple(ROWS),
    "lists": [list(row) for row in ROWS],
    "named tuples": list(pd.DataFrame(OBJECTS).iloc[:, ::-1].itertuples()),
    "numpy": pd.DataFrame(OBJECTS).to_numpy(),
    "numpy, with names": pd.DataFrame(OBJECTS).iloc[:, ::-1].to_records(),
}  # fmt: skip
