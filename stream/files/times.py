"""The usual spellings of time, as Unix seconds."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from toprecs.stream.events import CLOCK_SKEW
from toprecs.stream.files.cells import DECIMAL, each_distinct, floats, mask, number, texts
from toprecs.stream.files.rows import MISFIT, Floats
from toprecs.stream.times import MILLISECONDS_FROM

DAY = 86_400
_SPREADSHEET_EPOCH = 25_569  # 1 January 1970, as spreadsheets count days.
_UNDATED = ["", "NA", "N/A", "NaN", "nan", "NaT", "null", "NULL", "None", "\\N"]
_CLOCK = r"(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::(?P<second>[0-6]\d(?:[.,]\d+)?))?"
_PARTS = rf"^(?P<date>[^:]*?)(?:(?:T|,? +|_){_CLOCK}(?P<rest>[^0-9:].*)?)?$"
_YEAR_FIRST = re.compile(r"(\d{4})[-/. 年](\d\d?)[-/. 月](\d\d?)日?")
_YEAR_LAST = re.compile(r"(\d\d?)([-/. ]) ?(\d\d?)[-/., ] ?(\d\d(?:\d\d)?)")
_ZONES = {"UTC": 0, "GMT": 0, "Z": 0, "CET": 1, "CEST": 2, "EST": -5, "EDT": -4, "CDT": -5}
_ZONES |= {"MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "JST": 9}


def read_times(column: pa.Array, now: float) -> tuple[Floats, Floats]:
    """Two readings of a column: with 01/02/2024 as 2 January, and as 1 February.

    They are one array unless it matters. Numbers stay as written, for `to_seconds`. An empty cell
    is 0, one that is not understood NaN, and a date that is too far ahead infinity.
    """
    kind = column.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        values = np.nan_to_num(floats(column), nan=0, posinf=math.nan, neginf=math.nan)
        return values, values
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return (values := _not_ahead(_stamps(column), now)), values
    column = texts(column)
    with suppress(pa.ArrowInvalid):
        if np.isfinite(values := floats(_cast(column, pa.float64()))).all():
            return values, values
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):
            values = _not_ahead(_stamps(_cast(column, pa.timestamp("us", zone))), now)
            return values, values
    return _mixed(column, now)


def _cast(column: pa.Array, kind: pa.DataType) -> pa.Array:
    column[:8].cast(kind)  # A cast that fails is slow, so fail early.
    return column.cast(kind)


def _stamps(column: pa.Array) -> Floats:
    stamps = column if pa.types.is_timestamp(column.type) else column.cast(pa.timestamp("ms"))
    per_second = 1000 ** ["s", "ms", "us", "ns"].index(stamps.type.unit)
    whole, part = np.divmod(stamps.cast(pa.int64()).fill_null(0).to_numpy(), per_second)
    seconds: Floats = whole + part / per_second
    return seconds


def _not_ahead(seconds: Floats, now: float) -> Floats:
    return np.where(seconds > now + CLOCK_SKEW, math.inf, seconds)


def _mixed(column: pa.Array, now: float) -> tuple[Floats, Floats]:
    column, values = pc.utf8_trim(column, f" {MISFIT}"), np.zeros((2, len(column)))
    numeric = mask(pc.match_substring_regex(column, f"^{DECIMAL}$"))
    values[:, numeric] = floats(column.filter(numeric))
    grouped = mask(pc.match_substring_regex(column, r"^\d+,\d+$|^\d{1,3}(\D\d{3}){2,}$"))
    values[:, grouped] = each_distinct(column.filter(grouped), number, np.float64)
    dated = ~(numeric | grouped | mask(pc.is_in(column, pa.array(_UNDATED))))
    if dated.any():
        values[:, dated] = _not_ahead(_dates(column.filter(dated)), now)
    if np.array_equal(values[0], values[1], equal_nan=True):
        return (first := values[0].copy()), first
    return values[0], values[1]


def _dates(column: pa.Array) -> Floats:
    """Clocks are read by arithmetic; dates and zones, being few, one at a time."""
    parts = pc.extract_regex(column, _PARTS)
    date, *clock, rest = (texts(field) for field in parts.flatten())
    hour, minute, second = (
        floats(pc.utf8_lpad(pc.replace_substring(field, ",", "."), 1, "0")) for field in clock
    )
    twelve_hours = mask(pc.match_substring_regex(rest, r"(?i)^\W*[ap]\.?m\b"))
    impossible = hour > np.where(twelve_hours, 12, 23)
    seconds = np.where(twelve_hours, hour % 12, hour) * 3600 + minute * 60 + second
    days = each_distinct(pc.binary_join_element_wise(date, rest, "\n"), _midnights, np.float64)
    return np.where(impossible, math.nan, days.T + seconds)


@lru_cache(2**15)
def _midnights(text: str) -> tuple[float, float]:
    """When the day starts, or its afternoon, by month first and by day first."""
    date, _, rest = text.partition("\n")
    if numeric := _YEAR_FIRST.fullmatch(date):
        year, month, day = map(int, numeric.groups())
        return (moment := _numbered(year, month, day, rest)), moment
    if numeric := _YEAR_LAST.fullmatch(date):
        first, second, year = map(int, numeric.group(1, 3, 4))
        year += 0 if len(numeric[4]) == 4 else 1900 if year >= 70 else 2000
        day_first = _numbered(year, second, first, rest)
        return day_first if numeric[2] == "." else _numbered(year, first, second, rest), day_first
    return (moment := _in_words(date, rest)), moment


def _numbered(year: int, month: int, day: int, rest: str) -> float:
    try:
        return datetime(year, month, day, tzinfo=UTC).timestamp() + _in_words("1 Jan 1970", rest)
    except ValueError:
        return math.nan


@lru_cache(2**8)
def _in_words(date: str, rest: str) -> float:
    from dateutil import parser

    if len(date + rest) > 100 or not re.search(r"(?i)[a-z]{3}|^\d{8}$", date):
        return math.nan
    # "GMT+2" means two hours ahead to everyone but POSIX, and dateutil.
    rest = re.sub(r"(GMT|UTC)(?=[-+])|\(.*\)|\[.*\]", "", rest)
    try:
        # Only a whole date reads the same against two defaults.
        (moment,) = {
            parser.parse(f"{date} 01:00 {rest}", default=datetime(*default), tzinfos=_zone)
            for default in ((2000, 1, 1), (2004, 3, 3))
        }
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - 3600
    except (ValueError, ArithmeticError):
        return math.nan


def _zone(name: str | None, offset: int | None) -> Any:
    if offset is not None or name is None:
        return offset
    if name not in _ZONES:
        raise ValueError(name)
    return _ZONES[name] * 3600


def to_seconds(values: Floats, now: float) -> list[str]:
    """Turn `read_times`' numbers into seconds, in place. Returns a note on an unusual unit."""
    sample = values[:: len(values) // 10_000 + 1]
    sample = sample[sample > 0]
    today = now / DAY + _SPREADSHEET_EPOCH
    units: list[tuple[str, float, float, Callable[[Floats], Floats]]] = [
        ("spreadsheet days", 32_874, today + 2, _from_days),
        ("YYYYMMDD", 1970e4, 2100e4, lambda digits: _compact(digits, "%Y%m%d")),
        ("YYYYMMDDhhmmss", 1970e10, 2100e10, lambda digits: _compact(digits, "%Y%m%d%H%M%S")),
        ("Unix microseconds", 3e14, now * 1.01e6, lambda ticks: ticks / 1e6),
        ("Unix nanoseconds", 3e17, now * 1.01e9, lambda ticks: ticks / 1e9),
    ]
    notes = []
    for name, low, high, convert in units:
        typical = sample[(low <= sample) & (sample < high)]
        if len(typical) and np.isfinite(convert(typical)).sum() >= 0.9 * len(sample):
            rows = (low <= values) & (values < high)
            values[rows] = _not_ahead(convert(values[rows]), now)
            notes = [f"times were read as {name}"]
            break
    np.divide(values, 1000, out=values, where=values >= MILLISECONDS_FROM)
    return notes


def _from_days(days: Floats) -> Floats:
    return np.round((days - _SPREADSHEET_EPOCH) * DAY, 3)


def _compact(digits: Floats, spelling: str) -> Floats:
    text = texts(pa.array(digits.astype(np.int64)))
    stamps = pc.strptime(text, spelling, "s", error_is_null=True)
    real = mask(pc.equal(pc.strftime(stamps, spelling), text)) & (digits % 1 == 0)
    return np.where(real, _stamps(stamps), math.nan)


def looks_like_times(sample: list[str]) -> bool:
    """Whether most of the values are dates, or numbers too large to be anything else."""
    first, second = read_times(pa.array(sample, pa.string()), math.inf)
    return bool((np.fmax(first, second) >= 1970e4).sum() > len(sample) / 2)
