"""Ratings and actions from files and data frames.

`tables` turns a source into batches of rows, `rating_columns` finds each role's column, and `table`
gathers those. What a value means is decided here, with the whole source in view.
"""

import math
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from toprecs.stream.actions import Actions
from toprecs.stream.errors import InvalidInput
from toprecs.stream.events import DEFAULT_SCALE, Merge, Rate, Rules, Scale, off_scale
from toprecs.stream.files.cells import ABSENT, BLANKS, FLAGS, Mask, bare, matching, number
from toprecs.stream.files.columns import Given
from toprecs.stream.files.rating_columns import RatingColumns
from toprecs.stream.files.rows import Report, shown
from toprecs.stream.files.table import Table
from toprecs.stream.files.times import read_times
from toprecs.stream.names import GUEST, role_of, simplified
from toprecs.stream.parse import events_of
from toprecs.stream.ratings import CLICK, Floats, Labels, Ratings
from toprecs.stream.values import UNCONVERTIBLE, undecodable

SCALES = ((0.0, 1.0), (-1.0, 1.0), (0.0, 5.0), (0.0, 10.0), (-10.0, 10.0))
_MAX_QUANTITY = 1e15


@dataclass
class RatingsFile(Report):
    """The good rows of a source, and the visitors that they show to be users."""

    ratings: Ratings = field(default_factory=lambda: Ratings.of([]))
    merges: list[Merge] = field(default_factory=list)
    scale: Scale = DEFAULT_SCALE
    scale_inferred: bool = False


def read_ratings(
    source: Any,
    *,
    scale: Scale | None,
    columns: Given | None = None,
    actions: Actions | None = None,
    now: float | None = None,
) -> RatingsFile:
    """The rows of a file, a folder, a data frame or a list of those. With no `scale`, infer it."""
    read, actions = RatingsFile(scale=scale or DEFAULT_SCALE), actions or Actions()
    chosen = RatingColumns(columns, actions)
    table = Table(source, chosen, read)
    if not len(table.good):
        return read
    session, visitor, shelf, variant = (
        table.ids(role, optional=BLANKS) if role in table.cells else None
        for role in ("session", "visitor", "shelf", "variant")
    )
    user, item = _users(table, chosen, visitor, session), table.ids("item")
    rating, quantity = _ratings(table, chosen, scale), _quantities(table)
    action = _actions(table, chosen, actions, np.isfinite(rating), quantity)
    acted = np.zeros_like(table.good) if action is None else action.codes >= 0
    table.refuse("rating", np.isnan(rating) & ~acted, "the rating is missing")
    rating[np.isnan(rating)] = CLICK
    times = read_times(table, chosen.options.get("dates"), time.time() if now is None else now)

    rated = table.good & (rating != CLICK)
    if scale is None and rated.any():
        read.scale, read.scale_inferred = infer_scale(rating[rated], table.source), True
    outside = rated & ((rating < read.scale[0]) | (rating > read.scale[1]))
    table.refuse("rating", outside, lambda row: off_scale(rating[row], read.scale))
    table.count("rows with no rating or action, which count as clicks", ~rated & ~acted)
    amounts = None if quantity is None else np.abs(quantity)
    rows = user.names, item.names, user.codes, item.codes, rating, times, action, session, amounts
    read.ratings = Ratings(*rows, shelf, variant).take(
        slice(None) if table.good.all() else table.good
    )
    if visitor:
        read.merges = _merges(table, chosen, user, visitor, times)
    for role in table.cells.keys() & {"user", "item"}:
        ids = table.cells[role].dictionary
        for rewritten in ids.filter(matching(ids, r"^\d+\.(0|\d+E\+\d+)$"))[:1].to_pylist():
            read.notes.append(
                f"ids are text, and {role} {shown(rewritten)} looks rewritten as a number;"
                " it will not match the id that it once was"
            )
    return read


def _users(
    table: Table, chosen: RatingColumns, visitor: Labels | None, session: Labels | None
) -> Labels:
    """A row is its user's, or else its visitor's, or else that of a guest named by its session."""
    if "owner" in chosen.options:
        events_of({"user": chosen.options["owner"], "item": 0}, Rules(DEFAULT_SCALE), 0.0)
        return Labels([chosen.options["owner"]], np.zeros(len(table.good), np.int32))
    names, codes = table.ids("user", optional=BLANKS if visitor else ("",))
    for prefix, fallback in (("", visitor), (GUEST, session)):
        if fallback and (rows := (codes < 0) & (fallback.codes >= 0)).any():
            others = fallback.take(rows)
            names, places = Labels.of([*names, *(prefix + name for name in others.names)])
            codes[rows] = places[-len(others.names) :][others.codes]
            if prefix:
                table.count(f"rows with no user, given to {GUEST!r} and their session", rows)
    table.refuse("user", codes < 0, "the id is missing")
    return Labels(names, codes)


def _merges(
    table: Table, chosen: RatingColumns, user: Labels, visitor: Labels, times: Floats
) -> list[Merge]:
    """One for each user and visitor that share a row, at the time of their last."""
    rows = np.flatnonzero(table.good & (visitor.codes >= 0))
    rows = rows[np.argsort(times[rows], kind="stable")][::-1]
    pairs = user.codes[rows].astype(np.int64) * len(visitor.names) + visitor.codes[rows]
    last = rows[np.sort(np.unique(pairs, return_index=True)[1])][::-1]
    ids = zip(user.codes[last].tolist(), visitor.codes[last].tolist(), times[last], strict=True)
    merges = [Merge(user.names[u], visitor.names[v], time=float(when)) for u, v, when in ids]
    merges = [merge for merge in merges if merge.user != merge.visitor]
    both = {merge.user for merge in merges} & {merge.visitor for merge in merges}
    for name, count in Counter(merge.user for merge in merges).most_common(1):
        if count > max(100, len(merges) / 5) and "visitor" not in chosen.given:
            raise InvalidInput(
                f"{table.source}: user {shown(name)} would take in {count:,} visitors. If that id"
                " stands for nobody, leave its cells empty; else name the visitor in `columns`"
            )
    if both and "visitor" not in chosen.given:
        raise InvalidInput(
            f"{table.source}: {shown(min(both))} is a user, and another user's visitor. If they are"
            f" one person, add visitor={shown(table.names['visitor'])} to `columns`; else"
            " visitor=none"
        )
    return merges


def _ratings(table: Table, chosen: RatingColumns, scale: Scale | None) -> Floats:
    """NaN for an empty cell."""
    if "rating" not in table.cells:
        return np.full(len(table.good), CLICK)

    blanks = BLANKS if table.cells.keys() & {"action", "quantity"} else ("",)

    def value(text: str) -> float:
        rating = FLAGS.get(bare(text).lower(), number(text))
        unreadable = text not in blanks and not math.isfinite(rating)
        return CLICK if text == ABSENT else -math.inf if unreadable else rating

    rating = table.each("rating", value, np.float64)
    table.refuse("rating", rating == -math.inf, "rating {} is not a number")
    some = rating[:: len(rating) // 10_000 + 1]
    some = some[np.isfinite(some)]
    column, top = shown(table.names["rating"]), some.max(initial=0)
    counts = (some >= 1).all() and (some % 1 == 0).all() and top > 1 and len(some) >= 8
    if counts and np.mean(some == 1) > 0.5 and not table.headed and "rating" not in chosen.given:
        raise InvalidInput(
            f"{table.source}: column {column} is mostly 1, as counts are. Say which it holds with"
            f" `columns`: rating={column[1:-1]}, quantity={column[1:-1]}, or rating=none for clicks"
        )
    blank, usual = (-1, 0.0) if some.min(initial=0) == -1 else (0, 0.2)
    count, low = np.sum(some == blank), np.sum((some != blank) & (some <= 0.4 * top))
    spike = count >= max(6, usual * len(some), 4 * low) and len(np.unique(some)) > 2 and top >= 3
    if spike and "zero" not in chosen.options and (not scale or scale[0] <= blank):
        raise InvalidInput(
            f"{table.source}: {count / len(some):.0%} of column {column} is {blank}, which may"
            ' stand for "not rated". Add zero=click to `columns` to take those rows as clicks, or'
            " zero=lowest"
        )
    if chosen.options.get("zero") == "click":
        rating[rating == blank] = CLICK
    return rating


def _quantities(table: Table) -> Floats | None:
    if "quantity" not in table.cells:
        return None
    texts = table.cells["quantity"].dictionary
    marked = texts.filter(matching(texts, r"\d[.,]\d"))
    marks: dict[int, None] = {}
    if len(marked) and matching(marked, r"^\(?-?[1-9]\d{0,2}([.,]\d{3})+[-)]?$").all():
        marks = dict.fromkeys(b".,")
        table.report.note([f"in quantities such as {shown(marked[0].as_py())}, read thousands"])
    quantity = table.each("quantity", lambda text: number(text.translate(marks)), np.float64)
    given = table.each("quantity", lambda text: text not in BLANKS, np.bool_)
    bad = given & ~(np.abs(quantity) <= _MAX_QUANTITY)
    table.refuse("quantity", bad, "quantity {} is not a number, or is too large")
    return quantity


def _actions(
    table: Table, chosen: RatingColumns, actions: Actions, rated: Mask, quantity: Floats | None
) -> Labels | None:
    """The event parser says what each kind of row means, so that a topic reads it the same."""
    if "action" not in table.cells and quantity is None:
        return None
    texts, codes = [""], np.zeros(len(rated), np.int64)
    if cells := table.cells.get("action"):
        texts, codes = cells.dictionary.to_pylist(), codes + cells.indices.to_numpy()
    key = simplified(table.names.get("action", "action"))
    key = key if "action" not in chosen.given and role_of(key) == "action" else "action"
    signs = 3 if quantity is None else np.nan_to_num(np.sign(quantity) + 1, nan=3).astype(np.int64)
    kinds = (codes * 2 + rated) * 4 + signs
    names: list[str | None] = [None] * (8 * len(texts))
    faults: dict[int, str] = {}
    for kind in np.flatnonzero(np.bincount(kinds)).tolist():
        text = bare(texts[kind // 8])
        row = {"user": 0, "item": 0, key: text, "rating": 0, "quantity": kind % 4 - 1}
        lacks = {key: not text, "rating": not kind & 4, "quantity": kind % 4 == 3}
        try:
            fields = {name: value for name, value in row.items() if not lacks.get(name)}
            (event,) = events_of(fields, Rules(DEFAULT_SCALE, actions), 0.0)
            if not isinstance(event, Rate):
                raise InvalidInput(f"an event of type {shown(text)} belongs in JSON Lines")
            names[kind] = event.action
        except UNCONVERTIBLE as error:
            faults[kind] = undecodable(error)
    if faults:
        table.refuse("action", np.isin(kinds, list(faults)), lambda row: faults[kinds[row]])
    distinct, places = Labels.of(names)
    return Labels(distinct, places.take(kinds)) if distinct else None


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
