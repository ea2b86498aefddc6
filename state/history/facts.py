"""The table of facts: a record for each rating, action and unrate, chained by pair and by user."""

import math
from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from toprecs.state.kernels.intrinsics import prefetch
from toprecs.state.kernels.jit import Array, Record, inline_step, step
from toprecs.state.kernels.slots import entry_for, home_of, next_slot, number_in

END = -1  # of a chain; so is any lower number
RATING, UNRATE, PLAIN_CLICK = -2, -1, 0  # as an `action`; named actions count from 1

RECORD = np.dtype(
    [
        ("stated", np.float64),  # the time that its sender gave, or else `arrived`
        ("arrived", np.float64),
        ("value", np.float64),  # a rating, or an action's quantity; NaN for none
        ("user", np.int32),  # whose it is, after merges
        ("sender", np.int32),  # the id that it was sent under
        ("item", np.int32),
        ("action", np.int32),
        ("session", np.int32),
        ("level", np.int8),  # its liking, in twelfths
        ("flags", np.uint8),
        ("cited", np.uint16),  # its number in `History.citations`
    ]
)
"""All that is known of a fact. The table holds it as a `FACT`, and a `DETAIL` if it is unusual."""
FACT = np.dtype(
    [
        ("time", np.float64),  # as stated, but no later than its arrival
        ("user", np.int32),
        ("item", np.int32),
        # The pair's next fact, by falling time and then arrival. In the oldest it is `END` minus
        # what the account's `last` was before this pair, which chains the user's pairs.
        ("older", np.int32),
        ("extra", np.int32),  # its session, unless it is `VALUED` or `DETAILED`
        ("action", np.int16),
        ("level", np.int8),
        ("flags", np.uint8),
    ]
)
DETAIL = np.dtype([(f, RECORD[f]) for f in ("stated", "value", "sender", "session", "cited")])
GROUP = 256  # facts whose arrivals are held as differences from the first one's
FIRST = 1  # It begins its pair's chain.
CHANGED = 2  # It is new or newly removed, so its pair must be resolved.
REMOVED = 4  # It waits only for the table to be compacted.
OUTDATED = 8  # Superseded, but kept so that a repeat from a fast clock is not dated anew.
STANDS = 16  # It counts: not outdated, cleared, taken back or devoid of interest.
REPORTED = 32  # The index and the listeners count it.
VALUED = 64  # It has no session, and `extra` is its value as a float32.
DETAILED = 128  # `extra` is the number of its detail.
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
        ("last", np.int32),  # one more than the item of the user's last pair
        ("facts", np.int32),  # removed ones included
        ("items", np.int32),  # how many have a fact that stands
        ("is_crawler", np.bool_),
    ]
)
COUNTS = np.dtype(
    [
        ("facts", np.int64),  # records in use
        ("details", np.int64),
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
    details: Array
    # The bits of an arrival, in three terms. A zero is never written, and so takes no memory.
    first_arrivals: Array  # by group
    low_delays: Array
    high_delays: Array
    slots: Array  # a hash table of each pair's first fact
    mask: int
    accounts: Array  # by user
    sizes: Array  # how many accounts have up to 2^n items, and more than half of that
    meanings: Array  # by action
    counts: Array  # one record
    units: (
        Array  # scratch, by place in a chain: how much of a fact's quantity has not been taken back
    )
    reports: Array  # scratch: the facts whose `REPORTED` has just changed


@inline_step
def arrival_of(table: Table, number: int) -> float:
    delay = table.low_delays[number] + (int64(table.high_delays[number]) << 32)
    return np.int64(table.first_arrivals[number // GROUP] + delay).view(np.float64)


@inline_step
def stated_of(table: Table, fact: Record) -> float:
    return float(table.details[fact.extra].stated if fact.flags & DETAILED else fact.time)


@inline_step
def value_of(table: Table, fact: Record) -> float:
    if fact.flags & VALUED:
        return float(np.float64(np.int32(fact.extra).view(np.float32)))
    return float(table.details[fact.extra].value if fact.flags & DETAILED else math.nan)


@inline_step
def sender_of(table: Table, fact: Record) -> int:
    return int(int64(table.details[fact.extra].sender if fact.flags & DETAILED else fact.user))


@inline_step
def session_of(table: Table, fact: Record) -> int:
    if fact.flags & DETAILED:
        return int(int64(table.details[fact.extra].session))
    return -1 if fact.flags & VALUED else int(int64(fact.extra))


@inline_step
def cited_by(table: Table, fact: Record) -> int:
    return int(int64(table.details[fact.extra].cited)) if fact.flags & DETAILED else 0


@inline_step
def put(table: Table, record: Record) -> None:
    """Add a fact, in no chain as yet."""
    counts = table.counts[0]
    number, fact = counts.facts, table.facts[counts.facts]
    fact.time, fact.user, fact.item = min(record.stated, record.arrived), record.user, record.item
    fact.action, fact.level = record.action, record.level
    fact.flags, fact.extra = record.flags & ~(VALUED | DETAILED | FIRST), record.session
    is_usual = record.stated == fact.time and record.sender == record.user and not record.cited
    if is_usual and record.session < 0 and np.float32(record.value) == record.value:
        fact.flags |= VALUED
        fact.extra = np.float32(record.value).view(np.int32)
    elif not (is_usual and math.isnan(record.value)):
        detail = table.details[counts.details]
        detail.stated, detail.value, detail.sender = record.stated, record.value, record.sender
        detail.session, detail.cited = record.session, record.cited
        fact.flags |= DETAILED
        fact.extra = counts.details
        counts.details += 1
    bits = np.float64(record.arrived).view(np.int64)
    if number % GROUP == 0:
        table.first_arrivals[number // GROUP] = bits
    delay = bits - table.first_arrivals[number // GROUP]
    low = np.int32(delay)
    if low:
        table.low_delays[number] = low
    if delay != low:
        table.high_delays[number] = (delay - low) >> 32
    counts.facts += 1


@inline_step
def is_later(table: Table, number: int, other: int) -> bool:
    time, other_time = table.facts[number].time, table.facts[other].time
    if time == other_time:
        return arrival_of(table, number) > arrival_of(table, other)
    return bool(time > other_time)


@inline_step
def _hash(user: int, item: int) -> int:
    mixed = uint64(int64(user) << 32 | item) * uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> uint64(32)) * uint64(0xD6E8FEB86659FD93)
    return int64(mixed ^ mixed >> uint64(32))  # type: ignore[no-any-return]


@inline_step
def prefetch_slot(table: Table, fact: Record) -> None:
    prefetch(table.slots, home_of(table.slots, _hash(fact.user, fact.item)))


@inline_step
def slot_of(table: Table, user: int, item: int) -> int:
    """The pair's slot, or the empty one where it belongs."""
    code = _hash(user, item)
    slot = home_of(table.slots, code)
    while table.slots[slot]:
        number = number_in(table.slots[slot], code, table.mask)
        if number >= 0 and table.facts[number].user == user and table.facts[number].item == item:
            break
        slot = next_slot(table.slots, slot)
    return slot


@inline_step
def first_of(table: Table, user: int, item: int) -> int:
    """Where a pair's chain begins: at its newest fact, or at `END`."""
    return int((table.slots[slot_of(table, user, item)] & table.mask) - 1)


@inline_step
def seat(table: Table, slot: int, number: int) -> None:
    fact = table.facts[number]
    table.slots[slot] = entry_for(number, _hash(fact.user, fact.item), table.mask)


@inline_step
def remove(table: Table, fact: Record) -> None:
    if not fact.flags & REMOVED:
        table.counts[0].removed += 1
        table.counts[0].actions -= fact.action >= PLAIN_CLICK
    fact.flags |= REMOVED | CHANGED


@step
def _is_repeat(table: Table, fact: Record, other: Record) -> bool:
    stated, value, other_value = (
        stated_of(table, fact),
        value_of(table, fact),
        value_of(table, other),
    )
    return bool(
        (stated == stated_of(table, other) or stated == other.time)
        and (value == other_value or (math.isnan(value) and math.isnan(other_value)))
        and (fact.action == other.action and session_of(table, fact) == session_of(table, other))
        and sender_of(table, fact) == sender_of(table, other)
        and cited_by(table, fact) == cited_by(table, other)
        and not other.flags & REMOVED
    )


@inline_step
def link(table: Table, number: int) -> None:
    """Put a new fact in its chains. Of an event that was sent twice, one copy is removed."""
    facts, counts, fact = table.facts, table.counts[0], table.facts[number]
    account, slot = table.accounts[fact.user], slot_of(table, fact.user, fact.item)
    stated, arrived = stated_of(table, fact), arrival_of(table, number)
    account.facts += 1
    fact.flags |= CHANGED
    counts.actions += fact.action >= PLAIN_CLICK
    counts.lead = max(counts.lead, stated - arrived)
    first = (table.slots[slot] & table.mask) - 1
    at, newer = first, END
    while at >= 0 and facts[at].time >= min(stated - counts.lead - 1e-3, arrived):
        other = facts[at]
        if _is_repeat(table, fact, other) and not fact.flags & REMOVED:
            # A copy that was ahead of the clock keeps its time. Else the later arrival stays.
            keeps_other = stated_of(table, other) > other.time or arrival_of(table, at) > arrived
            remove(table, fact if keeps_other else other)
        newer = at if is_later(table, at, number) else newer
        at = other.older
    if newer != END:
        fact.older, facts[newer].older = facts[newer].older, number
        return
    if first == END:
        fact.older, account.last = END - account.last, fact.item + 1
        counts.pairs += 1
    else:
        fact.older = first
        facts[first].flags &= ~FIRST
    fact.flags |= FIRST
    seat(table, slot, number)


NOTHING, ACTED, JUDGED = range(3)


@step
def standing(table: Table, user: int, item: int) -> int:
    """Whether a user has rated or disliked an item, has only acted on it, or neither."""
    found, at = NOTHING, first_of(table, user, item)
    while at >= 0:
        fact = table.facts[at]
        if fact.flags & STANDS:
            if fact.action == RATING or table.meanings[fact.action].dislikes:
                return JUDGED
            found = ACTED
        at = fact.older
    return found
