"""One time, however it is spelt, as Unix seconds."""

import math
import re
import unicodedata
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo

from toprecs.stream.errors import InvalidInput

MILLISECONDS_FROM, MICROSECONDS_FROM, NANOSECONDS_FROM = 1e11, 1e14, 1e17
COMPACT_DATES, COMPACT_TIMES = (1970e4, 2100e4), (1970e10, 2100e10)
"""Where the numbers YYYYMMDD and YYYYMMDDhhmmss lie."""
MAX_TIME_LENGTH = 100

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII).fullmatch
_YEAR_LAST = re.compile(r"(\d\d?)([-/. ]) ?(\d\d?)[-/., ] ?(\d{4}|\d\d)(?![\d:])(.*)").fullmatch
_ZONE_NAME = re.compile(r"(.*\d(?: [AP]M)?) ([A-Z][A-Za-z]+(?:/[\w+-]+)+)").fullmatch
# Only abbreviations with one meaning: CST, IST and BST each have several.
_ZONES = {"UTC": 0, "GMT": 0, "Z": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3}
_ZONES |= {"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "MSK": 3}
_ZONES |= {"JST": 9, "KST": 9, "HKT": 8, "SGT": 8, "AEST": 10, "AEDT": 11}
_RESPELLINGS = [
    (r'^(?:ISODate\("|/Date\()(.*?)(?:"\)|(?:[-+]\d{4})?\)/)$', r"\1"),  # MongoDB, .NET
    (r"^(\d{1,3})\D(\d{3})\D(\d{3})\D(\d{3})(?:\D(\d{3}))?$", r"\1\2\3\4\5"),  # 1,700,000,000
    (r"^(\d+),(\d+)$", r"\1.\2"),
    (r"^(?:~[UN])?\[(.*)\]$", r"\1"),  # a web server's log, Elixir
    (r"(?<=[/A-Z]\d{4}):|(?<=\d)_(?=\d)", " "),
    (r"^(\d{4})[/.年] ?(\d\d?)[/.月] ?(\d\d?)[.日]?", r"\1-\2-\3 "),
    (r"(?<=\d)[ -](\d\d)\.(\d\d)\.(\d\d)(?!\d)", r" \1:\2:\3"),  # Oracle, Db2
    (r"(?<=\d:\d\d:\d\d):(?=\d{3})", "."),  # SQL Server
    (r"(?<= [-+]\d{4}) \S+( m=\S+)?$(?<! \d{4})", ""),  # Go names the zone after its offset.
    (r"(GMT|UTC)(?=[-+])| ?\(.*\)|\[.*\]", ""),  # dateutil reads GMT+2 as POSIX does: behind.
]


def unix_seconds(moment: float | str) -> float:
    """Unix seconds from Unix time in any unit, or from a date as people and programs print it.

    An `int` or text such as 20231114 is a date. A `float` that small is always seconds, so a time
    that was written out reads back the same.
    """
    if not isinstance(moment, str):
        if moment < MILLISECONDS_FROM and type(moment) is float:
            return moment
        return _from_number(moment)
    if moment[10:11] == "T":  # Nearly all times in records are ISO 8601, and this is quicker.
        try:
            parsed = datetime.fromisoformat(moment)
            return parsed.timestamp() if parsed.tzinfo else _timestamp(parsed)
        except ValueError:
            pass
    month_first, day_first = readings(moment)
    if month_first == day_first or math.isnan(month_first) != math.isnan(day_first):
        return day_first if math.isnan(month_first) else month_first
    shown = repr(moment[:MAX_TIME_LENGTH])
    if math.isnan(month_first):
        raise InvalidInput(f"time {shown} is neither Unix time nor a date such as ISO 8601's")
    raise InvalidInput(f"time {shown} may put the day or the month first; write the year first")


def readings(text: str) -> tuple[float, float]:
    """A time with 01/02/2024 as 2 January, and as 1 February. NaN where it cannot be that."""
    if len(text) > MAX_TIME_LENGTH:
        return math.nan, math.nan
    if _NUMBER(text):
        seconds = _from_number(int(text) if text.isdecimal() else float(text))
        return seconds, seconds
    try:
        seconds = _timestamp(datetime.fromisoformat(text))
    except ValueError:
        return _unusual(text)
    return seconds, seconds


def _timestamp(moment: datetime, zone: tzinfo = UTC) -> float:
    return (moment if moment.tzinfo else moment.replace(tzinfo=zone)).timestamp()


def _from_number(number: float) -> float:
    if COMPACT_DATES[0] <= number < COMPACT_DATES[1] and isinstance(number, int):
        with suppress(ValueError):
            return _timestamp(datetime.fromisoformat(str(number)))
    if COMPACT_TIMES[0] <= number < COMPACT_TIMES[1] and number % 1 == 0:
        with suppress(ValueError):
            return _timestamp(
                datetime.fromisoformat("{}T{:06}".format(*divmod(int(number), 10**6)))
            )
    if abs(number) > 1e30:  # An int may be too large for a float.
        return math.inf if number > 0 else -math.inf
    limits = (MILLISECONDS_FROM, MICROSECONDS_FROM, NANOSECONDS_FROM)
    return number / int(1000 ** sum(number >= limit for limit in limits))


@lru_cache(2**15)
def _unusual(text: str) -> tuple[float, float]:
    text = unicodedata.normalize("NFKC", text).strip()
    for pattern, replacement in _RESPELLINGS:
        text = re.sub(pattern, replacement, text)
    if _NUMBER(text):
        return readings(text)
    if parts := _YEAR_LAST(text):
        first, separator, second, year, clock = parts.groups()
        year = year if len(year) == 4 else ("19" if year >= "70" else "20") + year
        day_first = _parsed(int(second), f"{year}-{second}-{first}{clock}")
        if separator == ".":  # Nobody who writes dots puts the month first.
            return day_first, day_first
        return _parsed(int(first), f"{year}-{first}-{second}{clock}"), day_first
    year_first = re.match(r"\d{4}[- ](\d\d?)[- ]\d|\d{8}\b", text)
    if year_first or re.search(r"(?i)jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec", text):
        seconds = _parsed(int(year_first[1] or 1) if year_first else 1, text)
        return seconds, seconds
    return math.nan, math.nan


def _parsed(month: int, text: str) -> float:
    from dateutil import parser

    if not 1 <= month <= 12:  # dateutil would take it for the day.
        return math.nan
    try:
        named = _ZONE_NAME(text)
        text, zone = (
            (named[1], ZoneInfo(named[2].title() if named[2].isupper() else named[2]))
            if named
            else (text, UTC)
        )
        # Only a whole date reads the same against two defaults.
        (moment,) = {
            parser.parse(text, default=default, tzinfos=_offset)
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
        }
        return _timestamp(moment, zone)
    except (ValueError, ArithmeticError, LookupError, OSError):
        return math.nan


def _offset(name: str | None, offset: int | None) -> int | None:
    return offset if offset is not None or name is None else _ZONES[name] * 3600
