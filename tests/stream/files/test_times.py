"""Times, as files spell them."""

from datetime import UTC, datetime, timedelta

import pandas as pd
import pytest
from rating_files import NOW, reader  # noqa: F401

from toprecs.stream.errors import InvalidInput
from toprecs.stream.files import blocks
from toprecs.stream.times import unix_seconds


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
    assert file.ratings.time.tolist() == [0, 10, NOW + 60, 1_704_067_500]


def test_a_column_of_compact_dates_may_have_gaps_and_faults(read):
    file = read("user,item,date\na,A,0\na,A,20231399\n" + "a,A,20231114\n" * 9)
    assert (set(file.ratings.time), file.bad_count) == ({0, 1_699_920_000}, 1)


def test_dates_are_the_time_whatever_their_name(read):
    file = read("user,item,birth,d_visit\na,A,1990-01-01,2023-11-14T22:13:20\n")
    assert file.ratings.time.tolist() == [1_700_000_000]


def test_a_column_reads_as_each_of_its_times_does(read):
    spellings = ["%b %d %Y %I:%M:%S %p", "%d/%b/%Y:%H:%M:%S +0200", "%Y-%m-%d %H:%M Europe/Paris"]
    moments = [datetime(2023, 3, 25) + timedelta(minutes=37 * step) for step in range(80)]
    texts = [moment.strftime(spelling) for moment in moments for spelling in spellings]
    file = read(pd.DataFrame({"user": "a", "item": "A", "time": texts}))
    assert file.ratings.time.tolist() == list(map(unix_seconds, texts))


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


def test_unix_times_are_the_time_whatever_their_name_unless_they_are_ids(read):
    for name, seconds in [("t", 1_700_000_000), ("shop_id", 0)]:
        assert read(f"user,item,{name}\na,A,1700000000\n").ratings.time.tolist() == [seconds]
