"""Reads one run of a ratings table: everything that can be decided without the other runs."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from toprecs.stream.files import cells
from toprecs.stream.files.columns import Kind, Roles, meaning, rating_roles
from toprecs.stream.files.rows import Faults, Floats, Mask, Rows, cell_text, shown
from toprecs.stream.files.times import read_times
from toprecs.stream.ratings import CLICK


@dataclass
class Run:
    """The rows of a run that are good so far."""

    arrays: dict[str, Any]
    """Row by row: user, item, rating, line, and the time by month first and by day first."""
    columns: dict[str, str]
    faults: Faults
    notes: list[str]
    tally: Counter[str]
    """How many rows each note applies to."""
    ambiguous: tuple[int, str] | None
    """The line and text of the first date that reads two ways."""


def merged(runs: list[Run]) -> Run:
    """Runs as one. They give up their arrays one by one, to keep the peak of memory low."""
    first, *others = runs
    for run in others:
        first.faults.merge(run.faults)
    arrays: dict[str, Any] = {}
    alike = all(run.arrays["month-first"] is run.arrays["day-first"] for run in runs)
    for name in list(first.arrays):
        parts = [run.arrays.pop(name) for run in runs]
        if name == "day-first" and alike:
            arrays[name] = arrays["month-first"]
        elif isinstance(parts[0], pa.Array):
            arrays[name] = pa.chunked_array(parts).combine_chunks()
        else:
            arrays[name] = np.concatenate(parts)
    return Run(
        arrays,
        {role: name for run in runs for role, name in run.columns.items()},
        first.faults,
        list(dict.fromkeys(note for run in runs for note in run.notes)),
        sum((run.tally for run in runs), Counter()),
        next((run.ambiguous for run in runs if run.ambiguous), None),
    )


class _Sieve:
    """Takes rows out of a run, each for the first reason found."""

    def __init__(self, rows: Rows, roles: Roles) -> None:
        self.rows, self.roles = rows, roles
        self.columns = {role: rows.column(index) for role, index in roles.items()}
        self.names = {role: rows.names[index] for role, index in roles.items()}
        self.ids = {
            role: cells.ids(self.columns.get(role, pa.nulls(0))) for role in ("user", "item")
        }
        self.good = cells.filled(rows, self.ids["user"])
        self.tally: Counter[str] = Counter()

    def refuse(self, role: str, bad: Mask, reason: str) -> None:
        """Report rows; `reason` may hold {} for the cell."""
        if bad.any():
            self.rows.refuse(bad & self.good, role, self.roles[role], reason)
            self.good &= ~bad

    def count(self, note: str, rows: Mask) -> None:
        self.tally[note] += int(np.count_nonzero(rows & self.good))

    def leave_out(self, why: str, rows: Mask) -> None:
        self.count(f"rows left out because {why}", rows)
        self.good &= ~rows


def read_run(rows: Rows, kind: Kind, roles: Roles | None, now: float) -> Run:
    """`roles` is None where each run has names of its own, as in JSON."""
    roles = rating_roles(kind, rows) if roles is None else roles
    sieve = _Sieve(rows, roles)
    actions = _actions(sieve)
    user, item = _ids(sieve, "user"), _ids(sieve, "item")
    if rows.headed and len(user) and (header := cells.equal(user, sieve.names["user"])).any():
        sieve.leave_out("they repeat the header", header & cells.equal(item, sieve.names["item"]))
    rating = _ratings(sieve, actions)
    month_first, day_first = _times(sieve, now)

    ambiguous = None
    if month_first is not day_first:
        for row in np.flatnonzero(sieve.good & (month_first != day_first) & (month_first > 0)):
            if day_first[row] > 0:
                ambiguous = int(rows.lines[row]), cell_text(sieve.columns["time"], int(row))
                break
    arrays = {"user": user, "item": item, "rating": rating, "line": rows.lines}
    arrays |= {"month-first": month_first, "day-first": day_first}
    if not sieve.good.all():
        arrays = {name: _only(array, sieve.good) for name, array in arrays.items()}
        if month_first is day_first:
            arrays["day-first"] = arrays["month-first"]
    return Run(arrays, sieve.names, rows.faults, rows.notes, sieve.tally, ambiguous)


def _only(array: Any, rows: Mask) -> Any:
    if isinstance(array, pa.Array):
        return array.filter(rows).dictionary_decode().dictionary_encode()
    return array[rows]


def _ids(sieve: _Sieve, role: str) -> pa.DictionaryArray:
    for bad, reason in cells.id_faults(sieve.columns.get(role), sieve.ids[role]):
        sieve.refuse(role, bad, reason)
    return sieve.ids[role]


def _actions(sieve: _Sieve) -> Any:
    """What each row's event type means, if the table has one."""
    if "event" not in sieve.columns:
        return None
    actions = cells.each_distinct(sieve.columns["event"], meaning, "U8")
    reason = "an event of type {} is not a rating; `replay` takes such events as JSON Lines"
    sieve.refuse("event", actions == "command", reason)
    return actions


def _ratings(sieve: _Sieve, actions: Any) -> Floats:
    if "rating" not in sieve.columns:
        rating = np.full(len(sieve.good), CLICK)
    else:
        column = sieve.columns["rating"]
        rating = cells.numbers(column)
        if not (given := np.isfinite(rating)).all():
            empty = cells.mask(pc.equal(cells.texts(column), ""))
            click = np.zeros_like(empty) if actions is None else empty & (actions != "")
            if sieve.rows.absent and sieve.names["rating"] == "rating":
                click |= sieve.rows.absent(sieve.roles["rating"])  # As in an event.
            sieve.refuse("rating", empty & ~click, "the rating is missing")
            sieve.refuse("rating", ~given & ~click, "rating {} is not a number")
            rating = np.where(click, CLICK, rating)
    clicks = rating == CLICK
    if actions is not None and (against := clicks & (actions == "against")).any():
        events = cells.texts(sieve.columns["event"])
        for event in pc.unique(events.filter(against))[:20].to_pylist():
            why = f"{shown(sieve.names['event'])} is {shown(event)}"
            sieve.leave_out(why, clicks & cells.mask(pc.equal(events, event)))
        sieve.leave_out("their event shows no interest", against)
    if "quantity" in sieve.columns:
        returned = clicks & (cells.numbers(sieve.columns["quantity"]) <= 0)
        sieve.leave_out(f"{shown(sieve.names['quantity'])} is not above 0", returned)
    sieve.count("rows with no rating, which count as clicks", clicks)
    return rating


def _times(sieve: _Sieve, now: float) -> tuple[Floats, Floats]:
    if "time" not in sieve.columns:
        return (undated := np.broadcast_to(0.0, len(sieve.good))), undated
    column = sieve.columns["time"]
    if "hour" in sieve.columns:
        parts = cells.texts(column), cells.texts(sieve.columns["hour"])
        column = pc.binary_join_element_wise(*parts, " ")
    month_first, day_first = read_times(column, now)
    earlier = np.fmin(month_first, day_first)
    sieve.refuse("time", np.isnan(earlier), "time {} is neither Unix time nor a date")
    sieve.refuse("time", earlier < 0, "time {} is not a moment since 1970")
    sieve.refuse("time", np.isinf(earlier), "time {} is more than a day ahead")
    sieve.count("undated rows, which count as the oldest", earlier == 0)
    return month_first, day_first
