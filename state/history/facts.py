"""The table of facts: a record for each rating, action and unrate, chained by pair and by user."""

import math
from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from toprecs.state.kernels.intrinsics import prefetch
from toprecs.state.kernels.jit import Array, Record, inline_step, step

END = -1  # of a chain
RATING, UNRATE, PLAIN_CLICK = -2, -1, 0  # as an `action`; named actions count from 1

FACT = np.dtype(
    [
        ("stated", np.float64),  # the time that its sender gave, or else `arrived`
        ("arrived", np.float64),
        ("value", np.float64),  # a rating, or an action's quantity; NaN for none
        ("user", np.int32),  # whose it is, after merges
        ("sender", np.int32),  # the id that it was sent under
        ("item", np.int32),
        ("action", np.int32),
        ("session", np.int32),
        ("older", np.int32),  # the pair's next fact, by falling time and then arrival
        ("previous", np.int32),  # the user's next fact, in no order
        ("level", np.int8),  # its liking, in twelfths
        ("flags", np.uint8),
        ("cited", np.uint16),  # its number in `History.citations`; it fills the record's padding
    ],
    align=True,
)
FIRST = 1  # It begins its pair's chain.
CHANGED = 2  # It is new or newly removed, so its pair must be resolved.
REMOVED = 4  # It waits only for the table to be compacted.
OUTDATED = 8  # Superseded, but kept so that a repeat from a fast clock is not dated anew.
STANDS = 16  # It counts: not outdated, cleared, taken back or devoid of interest.
REPORTED = 32  # The index and the listeners count it.
GONE = REMOVED | OUTDATED

MEANING = np.dtype(
    [
        ("level", np.int32),
        ("dislikes", np.int32),
        ("kind", np.int32),  # the same for all spellings of one action
        ("undoes", np.int32),  # the kind that it takes back, or -1
    ]
)
ACCOUNT = np.dtype(
    [
        ("last", np.int32),  # begins the user's chain
        ("items", np.int32),  # how many have a fact that stands
        ("is_crawler", np.int32),
    ]
)
COUNTS = np.dtype(
    [
        ("facts", np.int64),  # records in use
        ("removed", np.int64),
        ("actions", np.int64),  # facts that are neither removed nor ratings or unrates
        ("pairs", np.int64),  # slots in use
        ("standing_pairs", np.int64),
        ("lead", np.float64),  # the most that a stated time has been ahead of its arrival
        ("crawler_limit", np.int64),
    ]
)


class Table(NamedTuple):
    facts: Array
    slots: Array  # a hash table of pairs: 31 bits of the hash, then the first fact; 0 if empty
    accounts: Array  # by user
    sizes: Array  # how many accounts have up to 2^n items, and more than half of that
    meanings: Array  # by action
    counts: Array  # one record
    units: Array  # scratch, by fact: how much of its quantity has not been taken back
    reports: Array  # scratch: the facts whose `REPORTED` has just changed


@inline_step
def time_of(fact: Record) -> float:
    """A time ahead of the clock becomes now."""
    return float(min(fact.stated, fact.arrived))


@inline_step
def is_later(fact: Record, other: Record) -> bool:
    time, other_time = time_of(fact), time_of(other)
    return bool(time > other_time or (time == other_time and fact.arrived > other.arrived))


@inline_step
def _hash(user: int, item: int) -> int:
    mixed = uint64(int64(user) << 32 | item) * uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> uint64(32)) * uint64(0xD6E8FEB86659FD93)
    return int64(mixed >> uint64(33)) | 1 << 30  # type: ignore[no-any-return]


@inline_step
def prefetch_slot(table: Table, fact: Record) -> None:
    prefetch(table.slots, _hash(fact.user, fact.item) & (len(table.slots) - 1))


@inline_step
def slot_of(table: Table, user: int, item: int) -> int:
    """The pair's slot, or the empty one where it belongs."""
    code, mask = _hash(user, item), len(table.slots) - 1
    slot = code & mask
    while True:
        entry = table.slots[slot]
        if entry == 0:
            return slot
        if entry >> 32 == code:
            first = table.facts[entry & 0xFFFFFFFF]
            if first.user == user and first.item == item:
                return slot
        slot = (slot + 1) & mask


@inline_step
def first_of(table: Table, user: int, item: int) -> int:
    """Where a pair's chain begins: at its newest fact, or at `END`."""
    entry = table.slots[slot_of(table, user, item)]
    return int(entry & 0xFFFFFFFF if entry else END)


@inline_step
def seat(table: Table, slot: int, number: int) -> None:
    fact = table.facts[number]
    table.slots[slot] = _hash(fact.user, fact.item) << 32 | number
    fact.flags |= FIRST


@inline_step
def remove(table: Table, fact: Record) -> None:
    if not fact.flags & REMOVED:
        table.counts[0].removed += 1
        table.counts[0].actions -= fact.action >= PLAIN_CLICK
    fact.flags |= REMOVED | CHANGED


@inline_step
def _is_repeat(fact: Record, other: Record) -> bool:
    same_value = fact.value == other.value or (math.isnan(fact.value) and math.isnan(other.value))
    return bool(
        (fact.stated == other.stated or fact.stated == time_of(other))
        and (fact.action == other.action and fact.session == other.session and same_value)
        and (fact.sender == other.sender and fact.cited == other.cited)
        and not other.flags & REMOVED
    )


@step
def link(table: Table, number: int) -> None:
    """Put a new fact in its chains. Of an event that was sent twice, one copy is removed."""
    facts, counts, fact = table.facts, table.counts[0], table.facts[number]
    account, slot = table.accounts[fact.user], slot_of(table, fact.user, fact.item)
    fact.previous, account.last = account.last, number
    fact.flags |= CHANGED
    counts.actions += fact.action >= PLAIN_CLICK
    counts.lead = max(counts.lead, fact.stated - fact.arrived)
    first = table.slots[slot] & 0xFFFFFFFF if table.slots[slot] else END
    at, newer = first, END
    while at != END and time_of(facts[at]) >= min(fact.stated - counts.lead - 1e-3, fact.arrived):
        other = facts[at]
        if _is_repeat(fact, other) and not fact.flags & REMOVED:
            # A copy that was ahead of the clock keeps its time. Else the later arrival stays.
            keeps_other = other.stated > other.arrived or other.arrived > fact.arrived
            remove(table, fact if keeps_other else other)
        newer = at if is_later(other, fact) else newer
        at = other.older
    if newer != END:
        fact.older, facts[newer].older = facts[newer].older, number
        return
    if first != END:
        facts[first].flags &= ~FIRST
    counts.pairs += first == END
    fact.older = first
    seat(table, slot, number)


NOTHING, ACTED, JUDGED = range(3)


@step
def standing(table: Table, user: int, item: int) -> int:
    """Whether a user has rated or disliked an item, has only acted on it, or neither."""
    found, at = NOTHING, first_of(table, user, item)
    while at != END:
        fact = table.facts[at]
        if fact.flags & STANDS:
            if fact.action == RATING or table.meanings[fact.action].dislikes:
                return JUDGED
            found = ACTED
        at = fact.older
    return found
