"""How each shelf and variant has done, from the stored events that cite it."""

from collections.abc import Mapping

import numpy as np
from msgspec import Struct

from toprecs.consumers.intervals import Estimate, difference, rate
from toprecs.state.history.citations import Citation
from toprecs.state.history.facts import GONE, PLAIN_CLICK
from toprecs.state.history.history import History
from toprecs.state.kernels.jit import Array
from toprecs.state.parameters import DAY
from toprecs.state.state import State
from toprecs.stream.actions import PURCHASE
from toprecs.stream.display import html_table, one_a_line
from toprecs.stream.errors import InvalidInput, advice
from toprecs.stream.logins import frame_row
from toprecs.stream.shelves import Shelf

ATTRIBUTION = 7 * DAY
"""A purchase that cites nothing goes to the buyer's last cited click on the item, this long ago."""

_CLICKS = ("click", "view", "read", "play")
_SHOWN, _BOUGHT, _CLICKED = range(3)  # Each of `_CLICKS` has a role, from `_CLICKED` on.
_EVENT = np.dtype([("time", "f8"), ("user", "i4"), ("item", "i4"), ("cited", "u2"), ("role", "i1")])
_PART = 2**18  # facts read at a time


@frame_row
class Result(Struct):
    """One variant. Rates are for each impression, and are None where impressions are missing.

    A `change` is the rate less that of the `baseline`, the shelf's first variant. `crossed` counts
    the users who were also shown another variant. `share` is None if the settings lack the variant.
    """

    shelf: str
    variant: str | None
    share: float | None
    users: int
    crossed: int
    impressions: int
    clicks: int
    purchases: int
    click_rate: Estimate | None
    purchase_rate: Estimate | None
    baseline: str | None = None
    click_change: Estimate | None = None
    purchase_change: Estimate | None = None


class Report(list[Result]):
    """A result for each variant."""

    COUNTS = "users", "impressions", "clicks", "purchases"
    HEADERS = "shelf", "variant", *COUNTS, "click rate (95%)", "purchase rate (95%)"

    def rows(self) -> list[list[str]]:
        """The cells under `HEADERS`."""
        return [
            [
                result.shelf,
                result.variant or "-",
                *(f"{getattr(result, count):,}" for count in self.COUNTS),
                *map(_rate_text, (result.click_rate, result.purchase_rate)),
            ]
            for result in self
        ]

    def __repr__(self) -> str:
        lines = [
            f"<{shelf!r}, {variant!r}: "
            + "; ".join(map(" ".join, zip(self.HEADERS[2:], cells, strict=True)))
            + ">"
            for shelf, variant, *cells in self.rows()
        ]
        return one_a_line("Report([", lines, "])")

    def _repr_html_(self) -> str:
        rows = [
            [*row, *map(_change_text, (result.click_change, result.purchase_change))]
            for row, result in zip(self.rows(), self, strict=True)
        ]
        return html_table(rows, (*self.HEADERS, "click change", "purchase change"), "Report")


def _rate_text(rate: Estimate | None) -> str:
    return f"{rate.value:.2%} ({rate.low:.2%} to {rate.high:.2%})" if rate else "-"


def _change_text(change: Estimate | None) -> str:
    return f"{100 * change.low:+.2f} to {100 * change.high:+.2f} points" if change else "-"


def report(
    state: State, shelves: Mapping[str, Shelf], shelf: str | None, days: float | None
) -> Report:
    """Every variant that the settings name or an event cites, over the last `days` of events."""
    if days is not None and not days > 0:
        raise InvalidInput(f"`days` must be above 0, not {days}")
    events, pairs = _copied(state)
    _attribute(events)
    if days is not None:
        events = events[events["time"] >= state.store.meta.newest - days * DAY]
    counts = _counts(events[events["cited"] > 0])

    shares: dict[str, dict[str | None, float | None]] = {
        name: {variant.name: variant.share for variant in each.variants}
        for name, each in shelves.items()
    }
    cited = {pairs[number]: rows for number, rows in counts.items()}
    for name, variant in sorted(cited, key=lambda pair: (pair[0], pair[1] is None, pair[1])):
        shares.setdefault(str(name), {}).setdefault(variant, None)
    if shelf is not None and shelf not in shares:
        hint = advice(shelf, list(shares)) if shares else "no setting or event names one"
        raise InvalidInput(f"there is no shelf {shelf!r}; {hint}")
    names = shares if shelf is None else [shelf]
    return Report(result for name in names for result in _results(name, shares[name], cited))


def _copied(state: State) -> tuple[Array, list[Citation]]:
    """The events that count. Logins and writes get their turn between parts of the table."""
    parts: list[Array] = []
    start, numbering = 0, None
    while True:
        with state.reading():
            history = state.history
            if numbering != (history, history.epoch):
                parts, start, numbering = [], 0, (history, history.epoch)
            size = len(history.facts) if len(history.citations.pairs) > 1 else 0
            facts = history.records(np.arange(start, min(start + _PART, size)))
            parts.append(_relevant(history, facts))
            start, pairs = start + _PART, history.citations.pairs
        if start >= size:
            return np.concatenate(parts), pairs


def _relevant(history: History, facts: Array) -> Array:
    roles = np.full(len(history.actions), -1, np.int8)
    for number, name in enumerate(("impression", PURCHASE, *_CLICKS)):
        roles[history.spellings(name)] = number
    roles[PLAIN_CLICK] = _CLICKED
    role = np.where(facts["action"] >= PLAIN_CLICK, roles[facts["action"].clip(0)], np.int8(-1))
    counts = (role == _BOUGHT) | ((role >= 0) & (facts["cited"] > 0))
    counts &= (facts["flags"] & GONE == 0) & (
        history.table.accounts["is_crawler"][facts["user"]] == 0
    )
    events = np.empty(np.count_nonzero(counts), _EVENT)
    for field in ("user", "item", "cited"):
        events[field] = facts[field][counts]
    events["role"] = role[counts]
    events["time"] = np.minimum(facts["stated"][counts], facts["arrived"][counts])
    return events


def _attribute(events: Array) -> None:
    """Give each purchase that cites nothing the citation of the click that led to it."""
    order = np.flatnonzero(events["role"] != _SHOWN)
    keys = -events["role"][order], *(events[field][order] for field in ("time", "item", "user"))
    order = order[np.lexsort(keys)]
    rows = events[order]
    is_click = rows["role"] >= _CLICKED
    last = rows[np.maximum.accumulate(np.where(is_click, np.arange(len(rows)), 0))]
    follows = (last["role"] >= _CLICKED) & (rows["time"] - last["time"] <= ATTRIBUTION)
    follows &= (
        (last["user"] == rows["user"]) & (last["item"] == rows["item"]) & (rows["cited"] == 0)
    )
    events["cited"][order[follows]] = last["cited"][follows]


def _counts(events: Array) -> dict[int, Array]:
    """By citation, a row for each user: their number, impressions, purchases and clicks."""
    keys, row = np.unique(
        events["cited"].astype(np.int64) << 32 | events["user"], return_inverse=True
    )
    role, size = events["role"], len(keys)
    shown, bought = (np.bincount(row[role == each], minlength=size) for each in (_SHOWN, _BOUGHT))
    # A site may send both a click and a view for one visit to an item, so take the larger count.
    clicked = role >= _CLICKED
    pairs, pair = np.unique(row[clicked] << 32 | events["item"][clicked], return_inverse=True)
    by_action = np.zeros((len(pairs), len(_CLICKS)), np.int64)
    np.add.at(by_action, (pair, role[clicked] - _CLICKED), 1)
    clicks = np.bincount(pairs >> 32, by_action.max(axis=1), size).astype(np.int64)
    table = np.column_stack([keys & 0xFFFFFFFF, shown, bought, clicks])
    numbers, starts = np.unique(keys >> 32, return_index=True)
    return dict(zip(numbers.tolist(), np.split(table, starts[1:]), strict=False))


def _results(
    shelf: str, shares: dict[str | None, float | None], cited: dict[Citation, Array]
) -> list[Result]:
    tables = {
        variant: cited.get((shelf, variant), np.zeros((0, 4), np.int64)) for variant in shares
    }
    drawn = [table[:, 0] for variant, table in tables.items() if variant]
    people, variants = np.unique(np.concatenate([[], *drawn]), return_counts=True)
    crossers = people[variants > 1]
    results: list[Result] = []
    for variant, table in tables.items():
        users, shown, bought, clicks = table.T
        crossed = int(np.isin(users, crossers).sum()) if variant else 0
        totals = (int(column.sum()) for column in (shown, clicks, bought))
        rates = rate(clicks, shown), rate(bought, shown)
        result = Result(shelf, variant, shares[variant], len(users), crossed, *totals, *rates)  # type: ignore[call-arg,arg-type]
        if results and variant and (first := results[0]).variant:
            result.baseline = first.variant
            result.click_change = difference(result.click_rate, first.click_rate)
            result.purchase_change = difference(result.purchase_rate, first.purchase_rate)
        results.append(result)
    return results
