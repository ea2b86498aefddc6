"""Ratings files as people, spreadsheets and programs save them."""

import json
import os
import threading
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from rating_files import OBJECTS, PLAIN, ROWS, SPELLINGS, places, reader, rows  # noqa: F401
from scipy import sparse

from toprecs.stream.errors import InvalidInput
from toprecs.stream.files.read import read_ratings
from toprecs.stream.files.recording import is_recording
from toprecs.stream.ratings import CLICK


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


def test_a_generator_or_a_stream_of_batches_is_read(read):
    for source in (iter(ROWS), iter(OBJECTS), pa.Table.from_pylist(OBJECTS).to_reader()):
        assert rows(read(source)) == ROWS


def test_text_from_windows_is_read_with_a_note(read):
    file = read("user,item\nZoë,€\n".encode("cp1252"))
    assert rows(file) == [("Zoë", "€", CLICK, 0)]
    assert "cp1252" in file.notes[0]
    assert read("Иван,Чай".encode("cp1251"), encoding="cp1251").ratings.items == ["Чай"]


@pytest.mark.parametrize(
    ("row", "encoding"),
    [
        ("田中,寿司", "cp932"),
        ("张伟,饺子", "gb18030"),
        ("김철수,김치", "cp949"),
        ("Zoë,Tee", "utf-32"),
        ("Müller,Käse", "cp1252"),
    ],
)
def test_a_common_encoding_needs_no_option(read, row, encoding):
    assert rows(read(f"{row},5\n".encode(encoding))) == [(*row.split(","), 5, 0)]


@pytest.mark.parametrize("name", ["ratings.gz", "ratings.parquet"])
def test_the_name_of_a_file_does_not_decide_its_format(read, tmp_path, name):
    (tmp_path / name).write_text(PLAIN)
    assert rows(read(tmp_path / name)) == ROWS


def test_a_folder_or_several_files_are_one_source(read, tmp_path):
    (tmp_path / "a.csv").write_text(PLAIN + "cy,C,x,1\n")
    (tmp_path / "b.json").write_text(json.dumps(OBJECTS))
    (tmp_path / "_SUCCESS").touch()
    for source in (tmp_path, [tmp_path / "a.csv", OBJECTS]):
        file = read(source)
        assert rows(file) == ROWS * 2
        assert [bad[:2] for bad in file.bad_rows] == [(str(tmp_path / "a.csv"), 4)]
    (tmp_path / "tags.csv").write_text("user,item,tag\nann,A,fun\n")
    with pytest.raises(InvalidInput, match="different columns"):
        read(tmp_path)


def test_a_sparse_matrix_is_users_by_items(read):
    matrix = sparse.csr_array(np.array([[0, 4.5], [3, 0]]))
    assert rows(read(matrix)) == [("0", "1", 4.5, 0), ("1", "0", 3, 0)]


def test_an_option_names_the_one_user_of_an_export(read):
    with pytest.raises(InvalidInput, match="owner=NAME"):
        read("Title,My Rating\nUp,4\n")
    for content in ("Title,My Rating\nUp,4\n", "Up,4\n"):
        assert rows(read(content, owner="ann")) == [("ann", "Up", 4, 0)]


@pytest.mark.parametrize(
    "header", ["userID,placeID", "household_id,ProdID", "user_pseudo_id,click_article_id"]
)
def test_plain_names_of_ids_are_known(read, header):
    assert rows(read(f"{header}\n1,2\n")) == [("1", "2", CLICK, 0)]


def test_each_object_may_use_other_names(read):
    lines = '{"user":"a","item":"A","stars":1}\n{"userId":"b","sku":"B","rating":2}\n'
    assert rows(read(lines)) == [("a", "A", 1, 0), ("b", "B", 2, 0)]


def test_mostly_ones_with_no_header_are_asked_about(read):
    content = "".join(f"u{n},i,{count}\n" for n, count in enumerate([1] * 18 + [2, 3, 4]))
    with pytest.raises(InvalidInput, match="rating=2, quantity=2, or rating=none"):
        read(content)
    assert read(content, rating=2).ratings.rating[-1] == 4
    assert read(content, quantity=2).ratings.quantity[-1] == 4


def test_mostly_zeros_are_asked_about(read):
    content = "user,item,rating\n" + "".join(f"u,i,{r}\n" for r in [0] * 18 + [*range(5, 11)])
    with pytest.raises(InvalidInput, match="zero=click"):
        read(content, scale=None)
    assert read(content, scale=None, zero="click").ratings.rating[0] == CLICK
    assert read(content, scale=None, zero="lowest").ratings.rating[0] == 0


def test_an_id_may_have_two_parts(read):
    assert read("user,item\nann,shop|17\nbob,4 2\n").ratings.items == ["shop|17", "4 2"]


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


def test_a_file_with_no_rating_column_is_clicks(read):
    for content in ("user,item\nann,A\n", "ann,A\n"):
        file = read(content, scale=None)
        assert (rows(file), file.scale_inferred) == ([("ann", "A", CLICK, 0)], False)
    assert rows(read("ann,A,1700000000\n")) == [("ann", "A", CLICK, 1_700_000_000)]


def test_views_and_ratings_may_share_a_file(read):
    file = read("user,item,event,rating\na,A,view,\na,B,rate,2\na,C,rate,\n")
    assert (rows(file), places(file)) == ([("a", "A", CLICK, 0), ("a", "B", 2, 0)], [(4, "rating")])


def test_columns_by_name_or_position(read):
    content = "Wie viele,Wer,Was\n4,ann,A\n"
    assert rows(read(content, user="wer", item="Was", rating="Wie viele")) == [("ann", "A", 4, 0)]
    assert rows(read(content, user=1, item="2", rating=None)) == [("ann", "A", CLICK, 0)]
    assert rows(read("p,q,r\n4,ann,A\n", p="rating", q="user", r="item")) == [("ann", "A", 4, 0)]
    assert rows(read("A,ann,4\n", user=1)) == [("ann", "A", 4, 0)]
    assert rows(read("ann,A,300\n", rating="none")) == [("ann", "A", CLICK, 0)]


@pytest.mark.parametrize(
    ("last_line", "recording"),
    [
        ('{"user":"a","item":"A"}', False),
        ('{"user":"a","item":"A","type":"purchase"}', False),
        ('{"type":"forget","user":"a"}', True),
        ('{"user":"x"}', False),
        ('{"user":"a","exclude":["A"]}', True),
        ('{"type":"merge","user":"a","from":"b"}', True),
        ('{"user":"a","k":5,"device":"tv"}', True),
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
