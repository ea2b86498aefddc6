"""A column of times. It reads each as `stream.times` does, but fast, and with the others' help."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from toprecs.stream import times
from toprecs.stream.errors import InvalidInput
from toprecs.stream.events import CLOCK_SKEW
from toprecs.stream.files.cells import ABSENT, BLANKS, NOT_TEXT, matching
from toprecs.stream.files.rows import shown
from toprecs.stream.files.table import Table
from toprecs.stream.ratings import Floats

_DAY = 86_400
_SPREADSHEET_1970, _SPREADSHEET_1990 = 25_569, 32_874
_CLOCK = (
    r"^(?P<date>[^:]*(?:[ T_]|/\d{4}:))(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d(?:\.\d+)?))?(?P<rest>$|[^\d:.,][^/]*$)"
)


def read_times(table: Table, order: str | None, now: float) -> Floats:
    """Each row's Unix seconds, 0 for none. It refuses the rows whose time cannot be taken."""
    if "time" not in table.cells:
        return np.zeros(len(table.good))
    column = table.cells["time"]
    if "hour" in table.cells:
        hours = table.cells["hour"].dictionary_decode()
        column = pc.binary_join_element_wise(column.cast(pa.string()), hours, " ")
    month_first, day_first = np.concatenate([_readings(part) for part in column.chunks], axis=1)
    unread = np.isnan(month_first) & np.isnan(day_first)
    table.refuse("time", unread, "time {} is neither Unix time nor a date")
    if not order:
        order = _date_order(table, month_first, day_first)
    seconds = (day_first if order == "day-first" else month_first).copy()
    days = (seconds >= _SPREADSHEET_1990) & (seconds < now / _DAY + _SPREADSHEET_1970 + 2)
    if days.sum() >= 0.9 * np.count_nonzero(seconds > 0) > 0:
        seconds[days] = np.round((seconds[days] - _SPREADSHEET_1970) * _DAY, 3)
        table.report.note(["times were read as spreadsheet days"])
    table.refuse(
        "time", np.isnan(seconds), f"time {{}} does not exist, if it is {order} like the rest"
    )
    table.refuse("time", seconds < 0, "time {} is not a moment since 1970")
    table.refuse("time", seconds > now + CLOCK_SKEW, "time {} is more than a day ahead")
    table.count("undated rows, which count as the oldest", seconds == 0)
    return np.asarray(seconds)


def _date_order(table: Table, month_first: Floats, day_first: Floats) -> str:
    """Whether the dates put the month or the day first, as those past the 12th show."""
    misfits = np.isnan(month_first[table.good]).sum(), np.isnan(day_first[table.good]).sum()
    twofold = np.flatnonzero(table.good & ((month_first < day_first) | (month_first > day_first)))
    if len(twofold) and 10 * min(misfits) >= max(misfits):
        place, text = table.place(twofold[0]), shown(table.text("time", twofold[0]))
        raise InvalidInput(
            f"{place.source}, {place.unit} {place.line}: {text} reads two ways;"
            " add dates=day-first or dates=month-first to `columns`"
        )
    return "day-first" if misfits[1] < misfits[0] else "month-first"


def _readings(column: pa.Array) -> Floats:
    """Two rows of seconds: with the month first, and with the day first."""
    if column.type != pa.string():
        return np.broadcast_to(_unix(column), (2, len(column)))
    column = pc.utf8_trim(column, f" {NOT_TEXT}{ABSENT}")
    dated = ~np.asarray(pc.is_in(column, pa.array(BLANKS)))
    column, values = column.filter(dated), np.zeros((2, len(column)))
    for kind in (pa.float64(), pa.timestamp("ns"), pa.timestamp("ns", "UTC")):
        with suppress(pa.ArrowInvalid):
            column[:8].cast(kind)  # A cast that fails is slow, so fail early.
            if kind == pa.float64():
                values[:, dated] = _unix(column)
            else:
                whole, part = np.divmod(column.cast(kind).cast(pa.int64()).to_numpy(), 10**9)
                values[:, dated] = whole + part / 1e9
            return values
    values[:, dated] = _spelt(column)
    return values


def _unix(column: pa.Array) -> Floats:
    numbers = column.cast(pa.float64()).to_numpy()
    limits = (times.MILLISECONDS_FROM, times.MICROSECONDS_FROM, times.NANOSECONDS_FROM)
    seconds: Floats = numbers / np.take([1, 1e3, 1e6, 1e9], np.digitize(numbers, limits))
    for low, high in (times.COMPACT_DATES, times.COMPACT_TIMES):
        if (compact := (low <= numbers) & (numbers < high)).any():
            dates = _one_by_one(column.filter(compact).cast(pa.string()))[0]
            if (exist := dates != seconds[compact]).sum() >= 0.9 * np.count_nonzero(numbers):
                seconds[compact] = np.where(exist, dates, np.nan)
    return seconds


def _spelt(column: pa.Array) -> Floats:
    """Clocks are read by arithmetic, and one o'clock of each day, which is slow, only once."""
    parts = pc.extract_regex(column, _CLOCK)
    date, hour, minute, second, rest = (field.fill_null("") for field in parts.flatten())
    hour, minute, second = (
        pc.utf8_lpad(field, 1, "0").cast(pa.float64()).to_numpy()
        for field in (hour, minute, second)
    )
    twelve_hours = matching(rest, r"(?i)^\W*[ap]\.?m\b")
    split = np.asarray(parts.is_valid()) & ~(twelve_hours & (hour > 12))
    since_one = (np.where(twelve_hours, hour % 12, hour) - 1) * 3600 + minute * 60 + second
    days = pc.if_else(split, pc.binary_join_element_wise(date, rest, "01:00"), column)
    return _one_by_one(days) + np.where(split, since_one, 0)


def _one_by_one(column: pa.Array) -> Floats:
    coded = column.dictionary_encode()
    values = np.array([times.readings(text) for text in coded.dictionary.to_pylist()])
    return np.asarray(values[coded.indices.to_numpy()].T)
