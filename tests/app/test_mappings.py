"""A source's mapping on files and over HTTP."""

import gzip
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from commanding import in_empty_folder, ok, refused, run, write_lines  # noqa: F401
from mapping import call

from toprecs import InvalidInput, Recommender

CALLS = [
    call("Order Completed", "bob", products=[{"product_id": "a"}, {"product_id": "b"}]),
    call("Product Viewed", None, "c1", products=[{"product_id": "a"}]),
    call("Cart Viewed", "cat", products=[{"product_id": "c"}]),
    call("Product Viewed", None, products=[{"product_id": "c"}]),
    call(None, "ann", "c1", products=[]),
]
CONFIG = """[[kafka.sources]]
topic = "clicks"
fields = { user = ["userId", "anonymousId"], item = "properties.products[].product_id", action = "event" }
actions = { "Product Viewed" = "view", "Order Completed" = "purchase" }
"""  # noqa: E501
LINES = "".join(f"{json.dumps(one)}\n" for one in CALLS).encode()
WRITERS = {
    "lines": lambda path: path.write_bytes(LINES),
    "gzip": lambda path: path.write_bytes(gzip.compress(LINES)),
    "array": lambda path: path.write_text(json.dumps(CALLS, indent=1)),
    "parquet": lambda path: pq.write_table(pa.Table.from_pylist(CALLS), path),
}


@pytest.mark.parametrize("form", WRITERS)
def test_nested_files(form):
    WRITERS[form](Path("calls"))
    with Recommender() as rec:
        report = rec.load("calls", mapping="segment")
        assert (report.events, report.skipped, report.bad_count) == (4, 1, 1)
        place = "row 3" if form in ("array", "parquet") else "line 4"
        assert f"{place}: the record has no user" in str(report.bad_rows[0])
        assert [hit.item for hit in rec.recommend("ann")] == ["b"]


def test_commands_read_a_file_by_the_mapping_of_a_topic():
    Path("c.toml").write_text(CONFIG)
    write_lines("calls.jsonl", CALLS)
    assert "did you mean `clicks`" in refused(
        "load", "calls.jsonl", "--mapping", "click", "--config", "c.toml"
    )
    loaded = run("load", "calls.jsonl", "--mapping", "clicks", "--config", "c.toml")
    assert loaded.status == 3 and "Skipped 1 record" in loaded.err
    assert [hit["item"] for hit in ok("recommend", "ann", "--json").lines[0]["items"]] == ["b"]
    peeked = ok("peek", "calls.jsonl").out
    assert "4 events, 1 skipped, 1 rejected" in peeked and 'format = "segment"' in peeked


def test_a_mapping_that_cannot_work_is_refused():
    with Recommender() as rec:
        with pytest.raises(InvalidInput, match="needs `item`"):
            rec.load(write_lines("calls.jsonl", CALLS), mapping={"fields": {"user": "userId"}})
        with pytest.raises(InvalidInput, match="reads files"):
            rec.load(CALLS, mapping="segment")


def test_segments_calls_with_the_token_as_their_write_key(serving):
    web = serving(token="a-long-enough-secret")
    sent = web.post("/v1/batch", json={"batch": CALLS}, auth=("a-long-enough-secret", ""))
    assert sent.json() == {"accepted": 4, "rejected": 1, "success": True}
    assert [hit["item"] for hit in web.get("/users/ann/recommendations").json()["items"]] == ["b"]
    assert web.post("/v1/track", json=CALLS[0], auth=("another", "")).status_code == 401
    assert web.post("/v1/track", json=CALLS[2]).json()["accepted"] == 0
    assert "no user" in web.post("/v1/track", json=CALLS[3]).json()["error"]
    totals = web.service.stats.snapshot()
    assert (totals.events, totals.skipped, totals.rejected) == (4, 1, 2)


def test_a_sources_records_over_http(serving):
    web = serving(kafka={"sources": [{"topic": "shop", "fields": {"item": "id", "title": "a.b"}}]})
    web.post("/events", json={"user": "bob", "item": 7})
    assert web.post("/sources/shop", json=[{"id": 7, "a": {"b": "Boot"}}]).json()["accepted"] == 1
    assert web.get("/users/ann/recommendations").json()["items"][0]["title"] == "Boot"
    assert "did you mean `shop`" in web.post("/sources/shops", json={}).json()["error"]
