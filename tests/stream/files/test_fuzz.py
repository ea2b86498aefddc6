"""Random tables come back as written, and damaged ones raise nothing but InvalidInput.

FUZZ_SCALE=100 makes it a long run.
"""

import csv
import gzip
import io
import os
import random
from datetime import date, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from rating_files import NOW, SPELLINGS, rows

from toprecs.stream.errors import InvalidInput
from toprecs.stream.files import blocks
from toprecs.stream.files.catalogues import read_items, read_trust
from toprecs.stream.files.read import read_ratings
from toprecs.stream.files.recording import is_recording

ROUNDS = 80 * int(os.environ.get("FUZZ_SCALE", 1))
SEEDS = [text for text in SPELLINGS.values() if isinstance(text, str | bytes)] + [
    'movieId,title,genres,hidden\n1,"A, b",x|y,0\n2,B,"[\'x\']",\n',
    '{"id":1,"name":"A","tags":["x"]}\n{"id":"2","tags":"y"}\n',
    "user,trusted,weight\na,b,1\nb,c,0.5\n",
    "user,item,event,qty,date\na,A,view,1,13/02/2024 1:00 PM +01:00\nb,B,refund,1,20240101\n",
]
SCRAPS = [
    *(bytes([byte]) for byte in b'\0\t\n\r "#,-./09:;T[\\]{|}\x1f\x81\xa0\xff'),
    *(b"::", b'""', b"\n\n", b"nan", b"1e999", b"9" * 30, b"null", b"[]", b"\xef\xbf\xbf", b"---"),
]
CELLS = [
    *(None, True, 0, 3, -1, 4.5, float("nan"), float("inf"), 10**30, 1_700_000_000, 20240101),
    *("", "a", "4", "\ud800", "01/02/2024", b"\xff", b"a", [], ["a"], [1, "a"], {"a": 1}, 1j),
    *(date.min, date(2024, 1, 1), timedelta(1), Decimal("4.5"), pd.NA, pd.NaT, pd.Timestamp.max),
    *(np.float16(3), np.uint64(2**63), np.arange(2), np.datetime64("9999-01-01"), object()),
]


def test_random_tables_come_back_as_written(tmp_path, monkeypatch):
    path = tmp_path / "ratings"
    for seed in range(ROUNDS):
        rng = random.Random(seed)
        monkeypatch.setattr(blocks, "BLOCK_BYTES", rng.choice([64, 300, 2**20]))
        letters = rng.choice(["01", "ab0é語", 'ab ,;|\t"\n'])

        def some_id(rng=rng, letters=letters):
            return "x" + "".join(rng.choices(letters, k=rng.randrange(10))) + rng.choice("01")

        text = io.StringIO()
        writer = csv.writer(
            text,
            delimiter=rng.choice(",;|\t"),
            quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
            lineterminator=rng.choice(["\n", "\r\n"]),
        )
        writer.writerow(["user", "item", "rating", "time"])
        good, bad_lines = [], []
        for _ in range(rng.randrange(30)):
            row = (some_id(), some_id(), rng.choice([1, 2, 5, 3.5]), rng.randrange(10**9, NOW))
            if rng.random() < 0.05:
                bad_lines.append(text.getvalue().count("\n") + 1)
                writer.writerow(rng.choice([(*row[:2], "x", 1), ("a", "b"), (*row[:2], 9, 1)]))
            else:
                good.append(row)
                writer.writerows([row, []] if rng.random() < 0.05 else [row])
        path.write_bytes(text.getvalue().encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"])))
        file = read_ratings(path, scale=(1, 5), now=NOW)
        assert (rows(file), [bad.line for bad in file.bad_rows]) == (good, bad_lines), seed


def read_every_way(source):
    """How many rows were taken, having checked that they are fit to store."""
    taken = 0
    for read in (read_ratings, read_items, read_trust):
        try:
            file = read(source, scale=None, now=NOW) if read is read_ratings else read(source)
        except InvalidInput as error:
            assert str(error).isprintable()
            continue
        assert all(str(bad).isprintable() for bad in file.bad_rows)
        for user, item, rating, time in rows(file) if read is read_ratings else []:
            assert user.encode() and item.encode() and 0 <= time <= NOW + 86_400
            assert rating == np.inf or file.scale[0] <= rating <= file.scale[1]
            taken += 1
    return taken


@pytest.mark.filterwarnings("error")
def test_damaged_files(tmp_path):
    path, taken = tmp_path / "damaged", 0
    for seed in range(3 * ROUNDS):
        rng = random.Random(seed)
        content = rng.choice(SEEDS)
        content = bytearray(content.encode() if isinstance(content, str) else content)
        for _ in range(rng.randint(1, 5)):
            at = rng.randrange(len(content) + 1)
            content[at : at + rng.choice([0, 1, 1, 9])] = rng.choice(SCRAPS)
        path.write_bytes(gzip.compress(content) if rng.random() < 0.05 else content)
        print(seed, bytes(content[:300]))
        taken += read_every_way(path)
        try:
            assert is_recording(path) in (True, False)
        except InvalidInput as error:
            assert str(path) in str(error)
    assert taken > ROUNDS


@pytest.mark.filterwarnings("error")
def test_frames_of_anything():
    taken = 0
    for seed in range(ROUNDS):
        rng = random.Random(seed)
        columns = {"user": "u", "item": "i", "trusted": "t", "title": "T", "rating": 4}
        columns = {name: [value] * 2 for name, value in columns.items()}
        for name in rng.sample([*columns, "time", "tags", "event", "qty", "hidden", "other"], 2):
            columns[name] = rng.choice([rng.sample(CELLS, 2), [rng.choice(CELLS)] * 2])
        print(seed, ascii(columns))
        taken += read_every_way(pd.DataFrame(columns, dtype=object))
    assert taken > ROUNDS / 2
