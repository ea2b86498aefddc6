"""The one reader of ratings, titles and trust, from files and data frames.

`tables` turns a source into runs of rows, `columns` finds each role's column, and `runs` reads the
values, several runs at a time. What takes the whole file to decide is decided here, at the end:
the scale, the unit of time, and whether dates put the day first.
"""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from toprecs.stream.errors import InvalidInput
from toprecs.stream.events import CLOCK_SKEW, DEFAULT_SCALE, Scale, off_scale
from toprecs.stream.files.catalogues import EventsFile, each_source, read_items, read_trust
from toprecs.stream.files.columns import RATINGS, Given, Kind, rating_roles
from toprecs.stream.files.rows import BadRow, Floats, shown
from toprecs.stream.files.runs import Run, merged, read_run
from toprecs.stream.files.tables import in_parallel, is_recording, read_table
from toprecs.stream.files.times import to_seconds
from toprecs.stream.progress import progress
from toprecs.stream.ratings import CLICK, Ratings

__all__ = [
    "BadRow",
    "EventsFile",
    "RatingsFile",
    "each_source",
    "infer_scale",
    "is_recording",
    "read_items",
    "read_ratings",
    "read_trust",
]

SCALES = ((0.0, 1.0), (-1.0, 1.0), (0.0, 5.0), (0.0, 10.0), (-10.0, 10.0))
_RUNS_MERGED = 32
_DATE_ORDERS = ("month-first", "day-first")


@dataclass(frozen=True)
class RatingsFile:
    """The good rows of a source, how they were read, and the bad ones."""

    ratings: Ratings
    scale: Scale
    scale_inferred: bool
    columns: dict[str, str]
    bad_rows: list[BadRow]
    """The first 1,000."""
    bad_count: int
    notes: list[str]
    """Whatever else was decided on the user's behalf, in words for them."""


def read_ratings(
    source: Any, *, scale: Scale | None, columns: Given | None = None, now: float | None = None
) -> RatingsFile:
    """The ratings of a file or a data frame. With no `scale`, it is inferred from them."""
    now = time.time() if now is None else now
    kind, date_order = _options(columns)
    run = merged(_read_runs(source, kind, now))
    names, faults, lines, rating = run.columns, run.faults, run.arrays["line"], run.arrays["rating"]
    notes = run.notes + [f"{note}: {count:,}" for note, count in run.tally.most_common(20)]
    (users, user), (items, item) = _ids(run, "user", notes), _ids(run, "item", notes)
    times = run.arrays[date_order or _date_order(run)]
    notes += to_seconds(times, now)
    pa.default_memory_pool().release_unused()

    good = times <= now + CLOCK_SKEW
    faults.add_all(~good, lines, names.get("time"), lambda row: _time_fault(times[row]))
    np.minimum(times, now, out=times, where=times > now)
    rated = good & (rating != CLICK)
    inferred = scale is None and bool(rated.any())
    if inferred:
        scale = infer_scale(rating if rated.all() else rating[rated], faults.source)
    bounds = scale or DEFAULT_SCALE
    outside = rated & ((rating < bounds[0]) | (rating > bounds[1]))
    faults.add_all(outside, lines, names.get("rating"), lambda row: off_scale(rating[row], bounds))
    good &= ~outside

    ratings = Ratings(users, items, user, item, rating, times)
    ratings = ratings if good.all() else ratings.take(good)
    return RatingsFile(ratings, bounds, inferred, names, faults.first, faults.count, notes)


def _options(columns: Given | None) -> tuple[Kind, str | None]:
    if not isinstance(columns, Mapping) or "dates" not in columns:
        return RATINGS.told(columns), None
    roles = dict(columns)
    if (order := roles.pop("dates")) not in _DATE_ORDERS:
        raise InvalidInput(f"dates is day-first or month-first, not {shown(order)}")
    return RATINGS.told(roles), str(order)


def _read_runs(source: Any, kind: Kind, now: float) -> list[Run]:
    pending = read_table(source, kind.recognise)
    runs: list[Run] = []
    shared = None
    for parse in pending:  # The first rows settle the roles.
        roles = rating_roles(kind, rows := parse())
        runs.append(read_run(rows, kind, roles, now))
        if len(rows.lines):
            shared = None if rows.absent else roles
            break
    recent: list[Run] = []
    with progress("reading", unit="rows") as bar:
        for run in in_parallel(lambda parse: read_run(parse(), kind, shared, now), pending):
            bar.update(len(run.arrays["line"]))
            recent.append(run)
            if len(recent) == _RUNS_MERGED:  # Each run has its own copy of the ids.
                runs.append(merged(recent))
                recent = []
    return runs + recent


def _ids(run: Run, role: str, notes: list[str]) -> tuple[list[str], NDArray[np.int32]]:
    """The distinct ids in order of first appearance, and each row's place among them."""
    coded = run.arrays.pop(role)
    distinct = coded.dictionary
    for id_ in distinct.filter(pc.match_substring_regex(distinct, r"^\d+\.(0|\d+E\+\d+)$"))[:1]:
        notes.append(
            f"ids are text, and {role} {shown(id_.as_py())} looks rewritten as a number;"
            " it will not match the id that it once was"
        )
    pa.default_memory_pool().release_unused()
    return distinct.to_pylist(), coded.indices.to_numpy().copy()


def _date_order(run: Run) -> str:
    """Whether the dates put the month or the day first, as those past the 12th show."""
    if run.arrays["month-first"] is run.arrays["day-first"]:
        return "day-first"
    misfits = {order: np.isnan(run.arrays[order]).sum() for order in _DATE_ORDERS}
    order, other = sorted(_DATE_ORDERS, key=misfits.__getitem__)
    if run.ambiguous and 10 * misfits[order] >= misfits[other]:
        line, text = run.ambiguous
        raise InvalidInput(
            f"{run.faults.source}, {run.faults.unit} {line}: {shown(text)} reads two ways;"
            " add dates=day-first or dates=month-first to `columns`"
        )
    return order


def _time_fault(seconds: float) -> str:
    if np.isnan(seconds):
        return "the date does not exist, with its parts in the order of the other dates"
    return "the time is more than a day ahead"


def infer_scale(ratings: Floats, source: str) -> Scale:
    """The narrowest usual scale that holds 99% of the ratings."""
    for low, high in SCALES:
        if 100 * np.count_nonzero((low <= ratings) & (ratings <= high)) >= 99 * len(ratings):
            return low, high
    raise InvalidInput(
        f"{source}: the ratings run from {ratings.min():g} to {ratings.max():g}, which is no usual"
        " scale; give the `scale` setting, or, if they are counts or prices, add rating=none to"
        " `columns` to count every row as a click"
    )
