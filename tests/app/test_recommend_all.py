"""Every user's list: as a table, as a file, from the command line and over HTTP."""

import csv
import io
import os
import sys
from pathlib import Path

import msgspec
import pytest
from commanding import in_empty_folder, loaded, ok, refused  # noqa: F401
from planted import planted
from pyarrow import parquet

from toprecs import InvalidInput, Recommender, ToprecsError
from toprecs.consumers import everyone

forks = pytest.mark.skipif(
    sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs two cores on Linux"
)


@pytest.fixture
def rec(monkeypatch):
    monkeypatch.setattr(everyone, "_ROWS", 100)
    with Recommender(data=None, scale=(1, 5), shelves={"home": {"variants": ["a", "b"]}}) as rec:
        rec.apply(planted(60))
        rec.forget("u3"), rec.merge("u4", "u5"), rec.describe("i1", title="One")
        rec.rate("u60", "lone", 5)  # Trending items alone fill this list.
        yield rec


@pytest.mark.parametrize("cores", [1, None])
@pytest.mark.parametrize(
    "options", [{"k": 20}, {"k": 30}, {"offset": 2, "exclude": "i7"}, {"kind": "again"}]
)
def test_the_table_equals_a_loop(rec, cores, options):
    expected = [
        {"user": user, "rank": rank} | msgspec.structs.asdict(hit)
        for user in sorted(f"u{n}" for n in range(61) if n not in (3, 5))
        for rank, hit in enumerate(rec.recommend(user, **options), options.get("offset", 0) + 1)
    ]
    assert rec.recommend_all(cores=cores, **options).to_pylist() == expected


def test_a_file_holds_the_table_and_a_shelf_names_its_variant(rec):
    table = rec.recommend_all(shelf="home")
    assert set(table["variant"].to_pylist()) == {"a", "b"}
    assert rec.recommend_all(to="all.parquet", shelf="home") == len(table)
    assert parquet.read_table("all.parquet").to_pylist() == table.to_pylist()


def test_an_empty_store_gives_the_columns_alone():
    with Recommender(data=None) as rec:
        assert (len(rec.recommend_all()), rec.recommend_all(to="all.csv")) == (0, 0)
    assert Path("all.csv").read_text().startswith('"user","rank","item"')


def test_a_mistake_leaves_the_old_file(rec):
    Path("all.csv").write_text("old")
    for fault in {"where": {"brnad": 1}}, {"user": "u1"}, {"cores": 0}, {"to": "all.xlsx"}:
        with pytest.raises(InvalidInput):
            rec.recommend_all(**{"to": "all.csv"} | fault)
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("all.csv", "old")]


@forks
def test_a_worker_that_dies_is_an_error_and_none_is_left(rec, monkeypatch):
    lists = everyone._lists
    monkeypatch.setattr(
        everyone, "_lists", lambda *job: os._exit(1) if "u58" in job[2] else lists(*job)
    )
    children = Path(f"/proc/self/task/{os.getpid()}/children")
    before = children.exists() and children.read_text()
    with pytest.raises(ToprecsError, match="a worker ended"):
        rec.recommend_all(to="all.csv")
    assert (children.exists() and children.read_text(), [*Path().iterdir()]) == (before, [])
    rec.rate("ann", "i1", 5)


def test_text_stays_text_in_a_spreadsheet():
    texts = ["=1+1", "+1", "-1", "@A1", "\t=1", " =1", "'x", 'a,"b"\n=c', "plain"]
    with Recommender(data=None) as rec:
        for text in texts:
            rec.describe(text, title=text), rec.track(text, text, "purchase")
        rec.recommend_all(kind="again", to="all.csv")
    with Path("all.csv").open(newline="", encoding="utf-8") as file:
        rows = [(row["user"], row["item"], row["title"]) for row in csv.DictReader(file)]
    assert rows == [("'" * (text[0] not in "ap") + text,) * 3 for text in sorted(texts)]


@pytest.mark.usefixtures("loaded")
def test_the_command_and_the_route_give_the_same_rows(web):
    text = ok("recommend", "--all", "-k", 2).out
    assert web.get("/recommendations.csv?k=2").text == text
    ok("recommend", "--all", "-k", 2, "--output", "all.csv")
    assert Path("all.csv").read_text() == text
    rows = ok("recommend", "--all", "-k", 2, "--json").lines
    assert [row["item"] for row in rows] == [r["item"] for r in csv.DictReader(io.StringIO(text))]
    assert len({row["user"] for row in rows}) == 13
    assert web.get("/recommendations.csv?ranker=nonesuch").status_code == 400
    assert "not both" in refused("recommend", "ann", "--all")
