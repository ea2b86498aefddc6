"""The names of fields and the spellings of time that files and events share."""

import pytest

from toprecs.stream.errors import InvalidInput
from toprecs.stream.names import ALIASES, keys_by_role, role_of
from toprecs.stream.times import unix_seconds


@pytest.mark.parametrize(
    "written",
    [
        *(1_700_000_000, 1.7e12, 17 * 10**14, 17 * 10**17, "1700000000", "1.7e9", 20231114221320),
        *("2023-11-14T22:13:20Z", "2023-11-14 23:13:20.000000+01", "2023-11-14 22:13:20,000"),
        *("2023-11-14 23:13:20 +0100", "2023-11-14 23:13:20.0000000 +01:00", "1,700,000,000"),
        *("2023-11-14 23:13:20 +0100 CET m=+0.000012", "2023-11-15 01:13:20 +0300 +03"),
        *("2023-11-14T23:13:20+01:00[Europe/Paris]", "2023-11-14 23:13:20.000 Europe/Paris"),
        "Tue Nov 14 2023 23:13:20 GMT+0100 (Central European Standard Time)",
        *("Tue Nov 14 23:13:20 CET 2023", "Tue Nov 14 22:13:20 2023", "Nov 14 2023 10:13:20:000PM"),
        *("14NOV2023:22:13:20", "~U[2023-11-14 22:13:20Z]", "14-NOV-23 11.13.20 PM EUROPE/PARIS"),
        *("14-NOV-23 10.13.20.000000 PM", "2023-11-14-22.13.20.000000", "/Date(1700000000000)/"),
        *("[14/Nov/2023:22:13:20 +0000]", 'ISODate("2023-11-14T22:13:20Z")', "14.11.23 22:13:20"),
        *(
            "11/14/2023, 10:13:20\u202fPM",
            "2023年11月14日 22:13:20",
            "Tue Nov 14 22:13:20 +0000 2023",
        ),
    ],
)
def test_a_time_as_programs_print_it(written):
    assert unix_seconds(written) == 1_700_000_000


def test_small_numbers_are_seconds_unless_they_spell_a_date():
    small = [0, 1, 45244, 20231114.0, 20231399]
    assert [unix_seconds(number) for number in small] == small
    assert unix_seconds("20231114") == unix_seconds(20231114) == unix_seconds("2023-11-14")


@pytest.mark.parametrize(
    "written",
    ["", "soon", "nan", "Nov 14", "22:13", "2023-14-11", "31/31/2023", "2023-11-14 10:00 CST"],
)
def test_what_is_no_time_is_refused(written):
    with pytest.raises(InvalidInput, match="neither Unix time"):
        unix_seconds(written)


def test_a_date_that_reads_two_ways_is_refused():
    with pytest.raises(InvalidInput, match="day or the month first"):
        unix_seconds("01/02/2024")


def test_each_name_has_one_role():
    assert all(role_of(name) == role for role, names in ALIASES.items() for name in names)
    names = ("Customer ID", "anonymousId", "placeID", "Stars (1-5)", "InvoiceNo", "price")
    assert list(map(role_of, names)) == ["user", "visitor", "item", "rating", "session", None]


def test_the_best_key_plays_a_role():
    assert keys_by_role(("title", "sku", "session_id")) == {
        "user": "session_id",
        "item": "sku",
        "session": "session_id",
    }
