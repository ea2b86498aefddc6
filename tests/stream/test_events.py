"""Events and logins are checked once, and a bad one costs only itself."""

import json
import math
import os
import random
import uuid
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import StrEnum

import msgspec
import numpy as np
import pandas as pd
import pytest
from msgspec import UNSET

from toprecs.stream.clock import Clock
from toprecs.stream.errors import InvalidInput
from toprecs.stream.events import Describe, Forget, Merge, Rate, Rules, Trust, Unrate
from toprecs.stream.logins import convert_login, decode_login
from toprecs.stream.parse import convert_events, decode_events

NOW = 1_750_000_000.0
RULES = Rules((1, 5))
GOOD = b'{"user":"ann","item":"alien","rating":5}'
FUZZ_ROUNDS = int(os.environ.get("FUZZ_SCALE", 1)) * 5000


def decode(record):
    return decode_events(record, RULES, NOW)


def convert(*values):
    return convert_events(values, RULES, NOW)


def test_every_kind_decodes_and_converts_alike():
    values = [
        {"user": 17, "item": "017", "rating": 4, "note": {"ignored": [1]}},
        {"user": "ann", "item": "heat"},
        {"type": "unrate", "user": "ann", "item": 3, "time": 9},
        {"type": "forget", "user": 17},
        {"type": "item", "item": "heat", "tags": ["crime"]},
        {"type": "trust", "user": "ann", "trusted": 17},
    ]
    expected = [
        Rate("17", "017", 4.0),
        Rate("ann", "heat"),
        Unrate("ann", "3", time=9.0),
        Forget("17"),
        Describe("heat", tags=["crime"]),
        Trust("ann", "17", 1.0),
    ]
    assert decode(json.dumps(values).encode()) == (expected, [])
    assert [decode(json.dumps(value).encode())[0][0] for value in values] == expected
    assert convert(*values) == expected


@pytest.mark.parametrize(
    ("written", "seconds"),
    [
        (1_700_000_000, 1_700_000_000),
        (1_700_000_000_500, 1_700_000_000.5),
        ("1700000000", 1_700_000_000),
        ("2023-11-14T22:13:20", 1_700_000_000),
        ("2023-11-15T03:43:20+05:30", 1_700_000_000),
        (1_700_000_000_500_000, 1_700_000_000.5),
        ("20231114", 1_699_920_000),
        (None, None),
    ],
)
def test_times(written, seconds):
    (event,), _ = decode(json.dumps({"user": "a", "item": "b", "time": written}).encode())
    assert event.time == seconds


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (b'{"user":"a"}', "item"),
        (b'{"user":"","item":"b"}', "user"),
        (b'{"user":true,"item":"b"}', "user"),
        (b'{"user":"a","item":"b","rating":null}', "rating"),
        (b'{"user":"a","item":"b","rating":"five"}', "rating"),
        (b'{"user":"a","item":"b","rating":6}', "`scale`"),
        (b'{"user":"a","item":"b","rating":1e999}', "rating"),
        (b'{"user":"a","item":"b","rating":%b}' % (b"9" * 5000), "rating"),
        (b'{"user":%b,"item":"b"}' % (b"9" * 5000), "user"),
        (b'{"user":"\xff","item":"b"}', "UTF-8"),
        (b'{"user":"a","item":"b","time":-1}', "1970"),
        (b'{"user":"a","item":"b","time":"2999-01-01"}', "ahead"),
        (b'{"user":"a","item":"b","time":"soon"}', "ISO 8601"),
        (b'{"type":"lick","user":"a","item":"b"}', "lick"),
        (b'{"user":"a","item":"b","action":"veiw"}', "`actions` setting, or did you mean `view`"),
        (b'{"user":"a","item":"b","event":"zap"}', "`actions`"),
        (b'{"type":"merge","user":"a"}', "from"),
        (b'{"type":null,"user":"a","item":"b"}', "type"),
        (b"null", "object"),
        (b"[7]", "object"),
    ],
    ids=lambda value: repr(value[:50]),
)
def test_a_bad_element_costs_only_itself(bad, reason):
    events, (fault,) = decode(b"[%b,%b,%b]" % (GOOD, bad, GOOD))
    assert events == [Rate("ann", "alien", 5.0)] * 2
    assert fault.place == 1
    assert reason in fault.reason


def test_a_field_that_is_ignored_may_hold_anything():
    events, faults = decode(b'{"type":"forget","user":"a","x":[%b,"\xff"]}' % (b"9" * 5000))
    assert (events, faults) == ([Forget("a")], [])


@pytest.mark.parametrize("record", [None, b"", b" ", b"{oops", b"[" + GOOD, GOOD + GOOD])
def test_a_record_that_is_not_json_is_one_fault(record):
    events, faults = decode(record)
    assert (events, len(faults)) == ([], 1)


def test_direct_calls_take_what_python_programs_hold():
    class Film(StrEnum):
        HEAT = "heat"

    key = uuid.UUID(int=1)
    moment = datetime(2023, 11, 14, tzinfo=UTC)
    events = convert(
        {"user": np.int64(17), "item": np.str_("a"), "rating": np.float32(4.5), "time": moment},
        {"user": 17.0, "item": Film.HEAT, "rating": Decimal("4.5"), "time": date(2023, 11, 14)},
        pd.Series({"user": key, "item": Decimal(3), "time": np.datetime64("2023-11-14", "ns")}),
        {"type": "item", "item": "a", "tags": {"x"}, "hidden": np.True_, "time": 1},
    )
    assert events == [
        Rate("17", "a", 4.5, time=moment.timestamp()),
        Rate("17", "heat", 4.5, time=moment.timestamp()),
        Rate(str(key), "3", time=moment.timestamp()),
        Describe("a", tags=["x"], hidden=True, time=1.0),
    ]
    (event,) = convert({"user": np.str_("a"), "item": Film.HEAT})
    assert (type(event.user), type(event.item)) == (str, str)


def test_a_direct_call_names_its_bad_event():
    with pytest.raises(InvalidInput, match="event 1: rating nan is not a number"):
        convert({"user": "a", "item": "b"}, {"user": "a", "item": "b", "rating": math.nan})


@pytest.mark.parametrize(
    ("line", "events"),
    [
        ({"stars": 1}, [Rate("a", "b", 1.0)]),
        ({"event": "refund", "timestamp": 9}, [Rate("a", "b", action="refund", time=9.0)]),
        ({"type": "Add to Cart", "qty": 2}, [Rate("a", "b", action="Add to Cart", quantity=2.0)]),
        ({"quantity": -2, "order_id": 7}, [Rate("a", "b", UNSET, "refund", "7", 2.0)]),
        ({"action": "view", "rating": None}, [Rate("a", "b", action="view")]),
        ({"rating": 4, "status": "ok", "event": "rated"}, [Rate("a", "b", 4.0)]),
        ({"anonymousId": "c"}, [Merge("a", "c"), Rate("a", "b")]),
        ({"user": None, "anonymousId": "c"}, [Rate("c", "b")]),
    ],
)
def test_a_line_means_what_it_would_in_a_file(line, events):
    line = {"user": "a", "item": "b"} | line
    assert decode(json.dumps(line).encode()) == (events, [])
    assert convert(line) == events


def test_the_clock_keeps_order_but_drops_a_time_that_was_far_off():
    clock = Clock(NOW + 60)
    times = clock.arrivals(NOW, 1000) + clock.arrivals(NOW, 1)
    assert times == sorted(set(times)) and times[0] > NOW + 60
    assert Clock(NOW + 365 * 86400).arrivals(NOW, 1) == [NOW]


def test_a_mistyped_option_of_a_login_is_refused_and_a_senders_own_field_is_not():
    for name, meant in [("exlude", "exclude"), ("limit", "k"), ("withoutTags", "without_tags")]:
        with pytest.raises(InvalidInput, match=f"did you mean `{meant}`"):
            decode_login(json.dumps({"user": "a", name: []}).encode())
    assert decode_login(b'{"user":"a","trace_id":7,"time":9}') == convert_login({"user": "a"})


def test_logins_hold_ids_as_text():
    decoded = decode_login(b'{"user":17,"exclude":[1,"01"],"profile":{"2":4}}')
    converted = convert_login({"user": np.int32(17), "exclude": (1.0, "01"), "profile": {2: 4}})
    assert decoded == converted
    assert (decoded.user, decoded.exclude, decoded.profile) == ("17", ["1", "01"], {"2": 4.0})


@pytest.mark.parametrize(
    "fields",
    [{}, {"user": "a", "item": "b"}, {"user": "a", "k": 0}, {"user": "a", "include": 1.5}],
)
def test_bad_logins_are_refused(fields):
    with pytest.raises(InvalidInput):
        convert_login(fields)
    with pytest.raises(InvalidInput):
        decode_login(json.dumps(fields).encode())


LOOP = []
LOOP.append(LOOP)
JSON_VALUES = [
    *(None, True, 0, -1, 3, 4.5, 17.0, 1e11, 1e300, -1e300, 10**30, 10**600, 1_700_000_000),
    *("", "a", "é🙂", "\0", "\ud800", "x" * 600, "1.5", "٣", "²", "2024-01-01", "0001-01-01T00+23"),
    *("rate", "unrate", "forget", "item", "trust", [], ["a", 1], [[]], {}, {"a": 3}, {"": None}),
]
PYTHON_VALUES = [
    *(math.nan, math.inf, 10**5000, b"a", 1j, object(), LOOP, {(1, 2): 3}, {True: 3}, {1.5: 3}),
    *(np.array(3), np.arange(3), np.str_("a"), np.float64("inf"), np.datetime64("NaT", "s")),
    *(pd.NA, pd.NaT, pd.Timestamp(0), Decimal("sNaN"), Decimal("1e999"), dict, Rate("a", "b")),
]
EVENT_KEYS = ["type", "user", "item", "rating", "time", "title", "tags", "hidden", "trusted"]
EVENT_KEYS += ["action", "session", "quantity", "from", "stars", "anonymousId"]
LOGIN_KEYS = ["id", "user", "item", "profile", "k", "offset", "include", "tags", "ranker"]


def scrambled(rng, start, keys, values):
    return start | {key: rng.choice(values) for key in rng.sample(keys, rng.randrange(3))}


def damaged(rng, value):
    record = bytearray(json.dumps(value).encode())
    for _ in range(rng.choice([0, 0, 1, 3])):
        at = rng.randrange(len(record))
        record[at : at + rng.randrange(2)] = [rng.choice(b'\xff\0"\\[]{},:-9e')]
    return bytes(record)


def assert_storable(events):
    assert decode(msgspec.json.encode(events)) == (events, [])
    for event in events:
        assert type(event.time) in (float, type(None))
        ids = [getattr(event, name, "") for name in ("user", "item", "trusted")]
        assert set(map(type, ids)) == {str}


def test_fuzzed_events_are_refused_or_storable():
    rng = random.Random(0)
    start = {"user": "u", "item": "i", "trusted": "t"}
    kept = 0
    for _ in range(FUZZ_ROUNDS):
        values = [scrambled(rng, start, EVENT_KEYS, JSON_VALUES) for _ in range(3)]
        events, faults = decode(damaged(rng, rng.choice([values, values[0]])))
        assert events or faults
        assert all(len(fault.reason.encode()) < 1500 for fault in faults)
        try:
            events += convert(scrambled(rng, start, EVENT_KEYS, JSON_VALUES + PYTHON_VALUES))
        except InvalidInput as error:
            assert str(error).encode()
        assert_storable(events)
        kept += len(events)
    assert kept > FUZZ_ROUNDS / 2


def test_fuzzed_logins_are_refused_or_sendable():
    rng = random.Random(0)
    kept = 0
    for _ in range(FUZZ_ROUNDS):
        for read, value in (
            (decode_login, damaged(rng, scrambled(rng, {"user": "u"}, LOGIN_KEYS, JSON_VALUES))),
            (convert_login, scrambled(rng, {"user": "u"}, LOGIN_KEYS, JSON_VALUES + PYTHON_VALUES)),
        ):
            try:
                login = read(value)
            except InvalidInput:
                continue
            assert decode_login(msgspec.json.encode(login)) == login
            kept += 1
    assert kept > FUZZ_ROUNDS / 4
