"""Copies facts into the table and out of it."""

import math

import numpy as np

from toprecs.state.history.facts import (
    PLAIN_CLICK,
    RATING,
    RECORD,
    REPORTED,
    UNRATE,
    arrival_of,
    cited_by,
    put,
    sender_of,
    session_of,
    stated_of,
    value_of,
)
from toprecs.state.kernels.intrinsics import Box
from toprecs.state.kernels.jit import Array, kernel
from toprecs.stream.ratings import CLICK


@kernel
def write_rows(
    box: Box, order: Array, senders: Array, users: Array, items: Array, ratings: Array,
    levels: Array, times: Array, arrivals: Array, actions: Array, sessions: Array,
    quantities: Array, cited: Array,
) -> None:  # fmt: skip
    """Write a fact for a row's rating or unrate, and one for its action."""
    table, records = box.value, np.zeros(1, RECORD)
    for row in order:
        rating, action = ratings[row], actions[row] if len(actions) else PLAIN_CLICK
        for is_action in range(rating == CLICK, 1 + (rating == CLICK or action != PLAIN_CLICK)):
            record = records[0]
            record.stated, record.arrived = times[row], arrivals[row]
            record.user, record.sender, record.item = users[row], senders[row], items[row]
            record.session = sessions[row] if len(sessions) else -1
            record.cited = cited[row] if len(cited) else 0
            if is_action:
                record.action, record.level = action, table.meanings[action].level
                record.value = quantities[row] if len(quantities) else math.nan
            else:
                record.action = UNRATE if math.isnan(rating) else RATING
                record.level, record.value = levels[row], rating
            put(table, records[0])


@kernel
def write_records(box: Box, records: Array) -> None:
    table = box.value
    for at in range(len(records)):
        put(table, records[at])


@kernel
def read_records(box: Box, numbers: Array, records: Array) -> None:
    table = box.value
    for at, number in enumerate(numbers):
        fact, record = table.facts[number], records[at]
        record.stated, record.arrived = stated_of(table, fact), arrival_of(table, number)
        record.value, record.sender = value_of(table, fact), sender_of(table, fact)
        record.session, record.cited = session_of(table, fact), cited_by(table, fact)
        record.user, record.item, record.action = fact.user, fact.item, fact.action
        record.level, record.flags = fact.level, fact.flags


@kernel
def read_occurrences(box: Box, numbers: Array, times: Array, columns: Array) -> None:
    """The `columns` are those of `Occurrences` besides the times."""
    table = box.value
    for at, number in enumerate(numbers):
        fact = table.facts[number]
        times[at], columns[0, at], columns[1, at] = fact.time, fact.user, fact.item
        columns[2, at], columns[3, at] = fact.level, fact.action
        columns[4, at] = session_of(table, fact)
        columns[5, at] = 1 if fact.flags & REPORTED else -1
