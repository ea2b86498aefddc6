"""Files of titles, tags and trust."""

import pandas as pd
import polars as pl
import pytest

from toprecs import Recommender
from toprecs.stream.errors import InvalidInput
from toprecs.stream.events import Describe, Trust
from toprecs.stream.files.catalogues import read_items, read_trust

ITEMS = [Describe("01", "Été, The", ["a", "b c"]), Describe("2", '"Q" Tip', [])]
COLUMNS = {"id": ["01", "2"], "name": ["Été, The", '"Q" Tip'], "tags": [["a", "b c"], []]}


@pytest.fixture
def saved(tmp_path):
    def saved(content, name="table"):
        if not isinstance(content, str | bytes):
            return content
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return saved


@pytest.mark.parametrize(
    "content",
    [
        'movieId,title,genres\n01,"Été, The",a|b c\n2,"""Q"" Tip",(no genres listed)\n',
        '01::Été, The::a|b c\n2::"Q" Tip::\n'.encode("latin-1"),
        'Tags\tSKU\tProduct Name\na, b c\t01\tÉté, The\n\t2\t"Q" Tip\n',
        pd.DataFrame(COLUMNS).to_csv(),
        pd.DataFrame(COLUMNS).to_json(orient="records", lines=True),
        pd.DataFrame(COLUMNS).to_parquet(),
        pd.DataFrame(COLUMNS),
        pl.DataFrame(COLUMNS),
        list(zip(*COLUMNS.values(), strict=True)),
    ],
    ids=["csv", "colons", "tsv", "printed lists", "json", "parquet", "pandas", "polars", "rows"],
)
def test_every_spelling_of_titles_reads_the_same(saved, content):
    file = read_items(saved(content))
    assert (file.events, file.bad_rows) == (ITEMS, [])


def test_tags_add_up_over_rows_columns_and_files(saved):
    films = saved("item,title,genre,keywords,hidden\n1,Up,fun,sky;old,no\n", "films")
    tags = saved('userId,movieId,tag\n7,1,"sad, sweet"\n8,1,fun\n8,2,long\n', "tags")
    assert read_items([films, tags]).events == [
        Describe("1", "Up", ["fun", "sky", "old", "sad, sweet"], False),
        Describe("2", tags=["long"]),
    ]


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ("item,category,brand\n1,a,b\n", {"tags": ["category", "brand"]}),
        ("item_id:token\tclass:token_seq\n1\ta b\n", None),
        ("ITEM_ID,CATEGORY_L1,CATEGORY_L2,stage\n1,a,b,c\n", None),
        ('{"asin":"1","categories":[["a"],["a","b"]]}', None),
        ('{"id":1,"genres":[{"id":7,"name":"a"},{"id":8,"name":"b"}]}', None),
    ],
)
def test_tags_as_other_tools_write_them(saved, content, columns):
    [event] = read_items(saved(content), columns=columns).events
    assert (event.item, event.tags) == ("1", ["a", "b"])


FEED = pd.DataFrame(
    {
        "sku": ["s1", "s2"],
        "brand": ["Acme", None],
        "price": [19.9, 5],
        "code": ["007", "A-1"],
        "sale": [True, False],
        "sizes": [["S", "M"], ["L"]],
        "category": ["mugs", "hats"],
        "expires": ["2027-06-01", None],
    }
)


@pytest.mark.parametrize(
    "content",
    [FEED, FEED.to_csv(), FEED.to_parquet(), FEED.to_json(orient="records", lines=True)],
    ids=["pandas", "csv", "parquet", "json"],
)
def test_a_feeds_other_columns_become_fields(saved, content):
    one, two = read_items(saved(content)).events
    rows = FEED.drop(columns=["sku", "expires"]).to_dict("records")
    assert [one.fields, two.fields] == [rows[0], rows[1] | {"brand": None}]
    assert (one.tags, one.expires, two.expires) == (["mugs"], 1811808000, "never")


@pytest.mark.parametrize("price", ["1299.50 EUR", "$1,299.50", "1.299,50 €", "1299,5"])
def test_prices_are_numbers(saved, price):
    assert read_items(saved(f"id\tprice\n1\t{price}\n")).events[0].fields == {"price": 1299.5}


def test_a_blank_cell_clears_a_field_and_a_bad_expiry_costs_its_row(saved):
    with Recommender() as rec:
        rec.load(items=saved("item,stock,campaign,size\nA,1,spring,S|M\n"))
        report = rec.load(items=saved("item,stock,campaign,fit,expires\nA,0,,,\nB,1,,,soon\n"))
        assert [bad[1:3] for bad in report.bad_rows] == [(3, "expires")]
        assert rec.engine.lookup.item("A").fields == {"stock": 0, "size": ["S", "M"]}
        assert not any("fit" in event.fields for event in rec.export())


def test_bad_items_cost_only_themselves(saved):
    file = read_items(saved(f"item,title,hidden\n,A,\n2,{'B' * 5000},\n3,C,maybe\n4,D,1\n"))
    assert file.events == [Describe("4", "D", hidden=True)]
    assert [bad[1:3] for bad in file.bad_rows] == [(2, "item"), (3, "title"), (4, "hidden")]


def test_a_file_with_no_titles_or_tags_is_refused(saved):
    with pytest.raises(InvalidInput, match="title=NAME"):
        read_items(saved("user,item,rating\nann,A,4\n"))
    file = read_items(saved("nr,titel\n1,Up\n"), columns={"item": "nr", "title": "titel"})
    assert file.events == [Describe("1", "Up")]


@pytest.mark.parametrize(
    "content",
    ["1 02\n", "1 02 1\n", "trustee,truster\n02,1\n", '{"user":1,"trusted":"02"}'],
)
def test_every_spelling_of_trust_reads_the_same(saved, content):
    assert read_trust(saved(content)).events == [Trust("1", "02", 1.0)]


def test_a_weight_is_from_0_to_1(saved):
    file = read_trust(saved("user;friend;weight\na;b;0,5\na;c;-1\na;d;\n"))
    assert file.events == [Trust("a", "b", 0.5)]
    assert [bad.reason for bad in file.bad_rows] == [
        f"weight {cell!r} is not a number from 0 to 1" for cell in ("-1", "")
    ]


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("ml-100k/u.item", 1682),
        ("ml-1m/movies.dat", 3883),
        ("ml-latest-small/movies.csv", 9742),
        ("movietweetings/movies.dat", 10_506),
    ],
)
def test_public_titles(datasets, name, count):
    file = read_items(datasets / name)
    assert (len(file.events), file.bad_count) == (count, 0)
    assert any("é" in item.title for item in file.events)
    assert sum("Drama" in item.tags for item in file.events) > count / 3


def test_public_tags_and_trust(datasets):
    tags = read_items(datasets / "ml-latest-small/tags.csv")
    trust = read_trust(datasets / "filmtrust/trust.txt")
    assert (len(tags.events), tags.bad_count) == (1572, 0)
    assert (len(trust.events), trust.bad_count) == (1853, 0)


def test_the_later_import_wins_but_titles_do_not_unhide(saved):
    feeds = ["item,hidden\nA,false\n", '{"type":"item","item":"A","hidden":false}']
    with Recommender() as rec:
        for feed in feeds:
            rec.describe("A", hidden=True)
            rec.load(items=saved("item,title\nA,Alien\n"))
            assert rec.engine.lookup.item("A").hidden
            rec.load(**{"source" if "type" in feed else "items": saved(feed)})
            assert not rec.engine.lookup.item("A").hidden


@pytest.mark.parametrize("last", ["Total,,12", "TOTAL:,2 items,12", "Grand Total,2,"])
def test_a_spreadsheets_total_is_no_item(saved, last):
    rows = "sku,title,price\na,Axe,5\ntotal,Total Recall,7\n"
    file, clean = read_items(saved(rows + last)), read_items(saved(rows))
    assert [event.item for event in clean.events] == ["a", "total"]
    assert (file.events, file.bad_rows) == (clean.events, [])
    assert any("is a total" in note for note in file.notes)


@pytest.mark.parametrize("price", ["19.9", "1.99E+01", "１９．９", "19,90 EUR"])
def test_a_price_is_a_number_however_it_is_spelt(saved, price):
    [event] = read_items(saved(f"sku;price\na;{price}\n")).events
    assert event.fields == {"price": 19.9}
