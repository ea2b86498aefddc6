"""Turns facts back into rows with their callers' ids, for snapshots and exports."""

import numpy as np

from toprecs.state.history.facts import PLAIN_CLICK, RATING, UNRATE
from toprecs.state.history.history import History
from toprecs.state.kernels.jit import Array
from toprecs.state.packed_ids import PackedIds
from toprecs.stream.ratings import CLICK, UNRATED, Labels, Ratings


def as_sent(history: History, numbers: Array) -> tuple[Ratings, Array]:
    """Facts as rows with their stated times and their senders' ids, and when each arrived."""
    facts = history.records(numbers)
    action, value = facts["action"], facts["value"]
    rating = np.where(action == RATING, value, np.where(action == UNRATE, UNRATED, CLICK))
    quantity = np.where(action > PLAIN_CLICK, value, np.nan)
    named = np.where(action > PLAIN_CLICK, action, -1).astype(np.int32)
    users, user = _labels(history.users, facts["sender"])
    rows = Ratings(
        users, history.items.names, user, facts["item"], rating, facts["stated"].copy(),
        Labels(history.actions.names, named) if named.max(initial=-1) >= 0 else None,
        _labels(history.sessions, facts["session"]) if len(history.sessions) else None,
        None if np.isnan(quantity).all() else quantity,
        *history.citations.named(facts["cited"]),
    )  # fmt: skip
    return rows.take(slice(None)), facts["arrived"].copy()


def as_dated(history: History, numbers: Array) -> Ratings:
    """Facts as rows with the times that count."""
    rows, arrived = as_sent(history, numbers)
    np.minimum(rows.time, arrived, out=rows.time)
    return rows


def _labels(ids: PackedIds, numbers: Array) -> Labels:
    used, codes = np.unique(numbers, return_inverse=True)
    none = np.count_nonzero(used < 0)
    return Labels(ids.named(used[none:]), (codes - none).astype(np.int32))
