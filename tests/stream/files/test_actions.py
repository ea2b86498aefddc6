"""Actions, sessions, quantities and visitors in files."""

import json
from collections import Counter

import pandas as pd
import pytest
from rating_files import NOW, places, reader  # noqa: F401

from toprecs.stream.actions import Actions
from toprecs.stream.errors import InvalidInput
from toprecs.stream.events import Merge, Rate, Rules
from toprecs.stream.files.read import read_ratings
from toprecs.stream.files.sources import Source
from toprecs.stream.parse import decode_events


def actions(file):
    return [event.action for event in file.ratings.events()]


def test_a_shop_export_keeps_every_action(read):
    file = read(
        "order_id,customer_id,sku,product_name,event_type,quantity,price\n"
        ",ann,A,Mug,view,,4.5\n2,ann,B,Pen,purchase,3,2\n"
        "3,bob,A,Mug,remove_from_cart,1,4.5\n4,bob,B,Pen,purchase,-1,2\n5,,B,Pen,,2,2\n"
    )
    assert list(file.ratings.events()) == [
        Rate("ann", "A", action="view", time=0),
        Rate("ann", "B", action="purchase", session="2", quantity=3, time=0),
        Rate("bob", "A", action="remove_from_cart", session="3", quantity=1, time=0),
        Rate("bob", "B", action="refund", session="4", quantity=1, time=0),
        Rate("guest-5", "B", action="purchase", session="5", quantity=2, time=0),
    ]


@pytest.mark.parametrize("name", ["reaction", "feedback_type", "event", "type", "vote", "kind", ""])
def test_dislikes_are_kept_under_any_name(read, name):
    header = f"user,item,{name}\n" * bool(name)
    assert actions(read(f"{header}a,A,like\na,B,downvote\n")) == ["like", "downvote"]


@pytest.mark.parametrize(
    ("name", "cells"),
    [("thumb", "up down"), ("x", "positive negative"), ("x", "👍 👎"), ("type", "meh hated")],
)
def test_no_word_for_a_dislike_passes_for_a_click(read, name, cells):
    file = read(f"user,item,{name}\n" + "".join(f"a,A,{cell}\n" for cell in cells.split()))
    assert Actions().weight(actions(file)[-1]) == -1


def test_a_column_that_holds_no_actions_is_ignored(read):
    file = read("user,item,type,status\na,A,new,ok\nb,B,returning,ok\n")
    assert (actions(file), file.bad_rows) == ([None, None], [])


def test_a_table_holds_no_other_events_than_ratings_and_actions(read):
    file = read("Type,user,item,qty\nunrate,a,A,\nrate,b,B,\nrate,c,C,0\n")
    assert (places(file), actions(file)) == ([(2, "Type")], [None, "skip"])


def test_each_object_may_name_its_action_in_its_own_way(read):
    objects = [{"action": "view"}, {"type": "purchase"}, {"event": "like"}]
    file = read([{"user": "a", "item": "A"} | fields for fields in objects])
    assert actions(file) == ["view", "purchase", "like"]


def test_an_unknown_action_is_a_bad_row_until_it_is_set(read, tmp_path):
    file = read("user,item,action\na,A,view\na,B,poke\n")
    assert places(file) == [(3, "action")]
    assert "`actions` setting" in file.bad_rows[0].reason
    file = read_ratings(tmp_path / "ratings.csv", scale=None, actions=Actions({"poke": 0.5}))
    assert actions(file) == ["view", "poke"]


def test_a_row_with_both_ids_merges_them(read):
    file = read("userId,anonymousId,item,time\n,c1,A,1\nann,c1,B,3\nann,c1,C,2\nbob,,A,4\n,,A,5\n")
    assert [event.user for event in file.ratings.events()] == ["c1", "ann", "ann", "bob"]
    assert (file.merges, places(file)) == ([Merge("ann", "c1", time=3)], [(6, "userId")])
    assert read("user,tab,item\nann,t,A\n", visitor="tab").merges == [Merge("ann", "t", time=0)]


def test_a_word_for_nobody_merges_no_visitors(read):
    assert read("user,cookie,item\nNULL,c1,A\nann,\\N,B\n").merges == []
    with pytest.raises(InvalidInput, match="'0' would take in 200 visitors"):
        read("user,cookie,item\n" + "".join(f"0,c{n},A\n" for n in range(200)))


def test_quantities_as_accounts_write_them(read):
    file = read("user;item;qty\na;A;1.200\na;B;(2)\na;C;3-\na;D;1 000\n")
    assert file.ratings.quantity.tolist() == [1200, 2, 3, 1000]
    assert actions(file) == ["purchase", "refund", "refund", "purchase"]
    assert read("user;item;qty\na;A;1,200\na;B;0,5\n").ratings.quantity.tolist() == [1.2, 0.5]


def test_visitors_numbered_like_users_are_asked_about(read):
    with pytest.raises(InvalidInput, match="visitor=none"):
        read("user_id,visitor_id,item\n1,2,A\n2,7,B\n")


@pytest.mark.parametrize(
    "fields",
    [
        {"user": "a", "stars": 1},
        {"user": "a", "event": "refund"},
        {"user": "a", "type": "purchase", "qty": -2, "order_id": 7},
        {"user": "a", "status": "ok", "rating": 4, "quantity": 2},
        {"user": "a", "activity": "none"},
        {"userId": "a", "anonymousId": "c", "action": "view", "rating": None},
        {"anonymousId": "c", "title": "Alien", "date": "2001-01-01"},
        {"session_id": "s"},
        {"user": None, "order_id": "o"},
        {"user": "a", "user_id": 7, "rating": "4,5", "session": "NULL", "qty": "NA"},
        {"user": "NULL", "cookie": "c", "vote": "down"},
        {"user": "a", "cookie": "undefined", "status": "failed", "type": "view"},
        {"user": "a", "kind": "book", "verb": "refund"},
        {"user": "a", "rating": None, "qty": 2},
        {"user": "a", "rating": "NA", "action": "view"},
    ],
)
@pytest.mark.parametrize("more", ["", '{"type":"forget","user":"z"}'])
def test_a_line_means_the_same_in_a_file_and_on_a_topic(tmp_path, fields, more):
    line = json.dumps(fields | {"item": "A", "timestamp": "20231114"})
    (path := tmp_path / "lines").write_text(f"{line}\n{more}")
    events, faults = decode_events(line.encode(), Rules((0, 5)), NOW)
    assert (list(Source(path, (0, 5)))[: len(events)], faults) == (events, [])


def test_an_array_on_one_line_is_a_table_whose_columns_may_be_named(tmp_path):
    (path := tmp_path / "array").write_text('[{"user":"a","item":"A","note":4}]')
    assert list(Source(path, (0, 5), {"rating": "note"})) == [Rate("a", "A", 4.0, time=0)]


def test_true_and_false_are_ratings_on_a_topic_whose_scale_ends_at_1():
    line = b'{"user":"a","item":"A","liked":true,"time":""}'
    assert decode_events(line, Rules((0, 1)), NOW) == ([Rate("a", "A", 1.0)], [])
    assert "not a number" in decode_events(line, Rules((0, 5)), NOW)[1][0].reason


@pytest.mark.parametrize("name", ["retailrocket", "online-retail"])
def test_public_streams_keep_every_action(datasets, name):
    file = read_ratings(datasets / name / "events.csv.gz", scale=None)
    frame = pd.read_csv(datasets / name / "events.csv.gz")
    assert Counter(file.ratings.action.texts(slice(None))) == Counter(frame.action)
    assert file.ratings.time.tolist() == frame.time.tolist()


def test_published_orders_keep_their_refunds_and_guests(datasets):
    path = datasets / "online-retail/one-day-as-published.csv"
    refunded = pd.read_csv(path).Quantity < 0
    assert actions(read_ratings(path, scale=None)) == [
        "refund" if r else "purchase" for r in refunded
    ]


@pytest.mark.parametrize("indent", [None, 2])
def test_an_array_of_typed_events_is_a_recording(tmp_path, indent):
    events = [{"type": "item", "item": "A", "title": "Axe"}, {"type": "forget", "user": "a"}]
    (path := tmp_path / "array").write_text(json.dumps([*events, {"type": "item"}], indent=indent))
    (lines := tmp_path / "lines").write_text("\n".join(map(json.dumps, events)))
    source = Source(path, (0, 5))
    assert list(source) == list(Source(lines, (0, 5))) != []
    assert [(bad.unit, bad.line) for bad in source.bad_rows] == [("row", 2)]


def test_a_recording_from_windows_is_read_with_a_note(tmp_path):
    (path := tmp_path / "lines").write_text('{"type":"forget","user":"Zoë"}', "cp1252")
    source = Source(path, None)
    assert [event.user for event in source] == ["Zoë"]
    assert "cp1252" in source.notes[0]
