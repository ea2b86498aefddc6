"""What a pair's facts come to: which of them stand, and the one rating that the index sees."""

import math

import numpy as np
from numba import int64

from toprecs.state.history.facts import (
    CHANGED,
    END,
    FIRST,
    GONE,
    JUDGED,
    OUTDATED,
    RATING,
    REMOVED,
    REPORTED,
    STANDS,
    UNRATE,
    Table,
    first_of,
    is_later,
    link,
    prefetch_slot,
    remove,
    seat,
    slot_of,
    standing,
    time_of,
)
from toprecs.state.kernels.intrinsics import Box
from toprecs.state.kernels.jit import Array, Record, inline_step, kernel, step

ERASED = -math.inf
"""As a rating: nothing stands."""
_PREFETCH_DISTANCE = 16

# A crawler has more items than `_CRAWLER_FACTOR` times the largest ordinary account, whose size is
# rounded up to a power of two. That account is the largest once the top 1%, and at least five, are
# set aside. MovieLens' heaviest users have under three times its items.
_CRAWLER_FACTOR = 8
_CRAWLER_LEAST = 500
_ACCOUNTS_TO_COMPARE = 20


@inline_step
def _size_class(items: int) -> int:
    power = 0
    while 1 << power < items:
        power += 1
    return power


@step
def _crawler_limit(sizes: Array) -> int:
    accounts = 0
    for count in sizes:
        accounts += count
    aside, power = max(accounts // 100, 5), len(sizes) - 1
    while power and sizes[power] <= aside:
        aside -= sizes[power]
        power -= 1
    is_known = accounts >= _ACCOUNTS_TO_COMPARE
    return max(_CRAWLER_FACTOR << power, _CRAWLER_LEAST) if is_known else 2**31


@step
def _supersede(table: Table, fact: Record) -> None:
    """A rating ends its sender's older ratings, and an unrate all of their older facts."""
    at = fact.older
    while at != END:
        other = table.facts[at]
        ends = fact.action == UNRATE or other.action == RATING
        if ends and other.sender == fact.sender:
            if other.stated > time_of(fact):
                other.flags |= OUTDATED
            else:
                remove(table, other)
        at = other.older


@step
def _take_back(table: Table, undo: Record, first: int) -> None:
    """Undo earlier actions, newest first: so many units, or with no quantity one whole action.

    Those of the undo's own session come first, as when a refund names its order.
    """
    kind, wanted = table.meanings[undo.action].undoes, undo.value
    for any_session in range(undo.session < 0, 2):
        at = first
        while at != END:
            fact = table.facts[at]
            if (
                fact.flags & STANDS
                and fact.action > 0
                and table.meanings[fact.action].kind == kind
                and time_of(fact) <= time_of(undo)
                and (any_session or fact.session == undo.session)
            ):
                taken = table.units[at] if math.isnan(wanted) else min(wanted, table.units[at])
                table.units[at] -= taken
                if table.units[at] <= 1e-9:
                    fact.flags &= ~STANDS
                wanted -= taken
                if not wanted > 0:
                    return
            at = fact.older


@inline_step
def _outranks(fact: Record, other: Record) -> bool:
    """Between two merged ids' ratings."""
    return is_later(fact, other) or (not is_later(other, fact) and fact.value > other.value)


@step
def _resolve(table: Table, first: int) -> int:
    """Set `STANDS` throughout a pair. Returns 1 if it now stands and did not, -1 if the reverse."""
    facts, meanings = table.facts, table.meanings
    stood, unrate, rating, undos, at = False, END, END, 0, first

    # 1. Newest first: the latest rating stands, and each action since the latest unrate.
    while at != END:
        fact = facts[at]
        stood |= fact.flags & STANDS != 0
        fact.flags &= ~STANDS
        if not fact.flags & GONE:
            if fact.action < 0 and fact.older != END:
                _supersede(table, fact)
            if unrate != END and is_later(facts[unrate], fact):
                pass
            elif fact.action == UNRATE:
                unrate = at
            elif fact.action == RATING:
                rating = at if rating == END or _outranks(fact, facts[rating]) else rating
            elif meanings[fact.action].undoes >= 0:
                table.reports[undos] = at
                undos += 1
            elif (fact.level or meanings[fact.action].dislikes) and fact.value != 0:
                fact.flags |= STANDS
                table.units[at] = 1 if math.isnan(fact.value) else fact.value
        fact.flags &= ~CHANGED
        at = fact.older

    # 2. Oldest first: refunds and the like.
    for undo in range(undos - 1, -1, -1):
        _take_back(table, facts[table.reports[undo]], first)

    # 3. A dislike silences the other actions.
    if rating != END:
        facts[rating].flags |= STANDS
    stands, disliked, at = False, False, first
    while at != END:
        fact = facts[at]
        stands |= fact.flags & STANDS != 0
        disliked |= fact.flags & STANDS != 0 and fact.action >= 0 and not fact.level
        at = fact.older
    at = first if disliked else END
    while at != END:
        if facts[at].action >= 0 and facts[at].level:
            facts[at].flags &= ~STANDS
        at = facts[at].older
    return int64(stands) - int64(stood)  # type: ignore[no-any-return]


@kernel
def resolve_changes(box: Box, start: int, changed: Array) -> tuple[int, bool]:
    """Link the facts from `start` on, and resolve the pairs of the `changed` ones.

    Leaves those pairs' first facts at the front of `changed`. Returns their count, and whether
    any account may have become a crawler or ceased to be one.
    """
    table = box.value
    facts, counts, pairs, is_due = table.facts, table.counts[0], 0, False
    for number in range(start, counts.facts):
        prefetch_slot(table, facts[min(number + _PREFETCH_DISTANCE, counts.facts - 1)])
        link(table, number)
    for number in changed:
        fact = facts[number]
        if not fact.flags & CHANGED:
            continue
        first = number if fact.flags & FIRST else first_of(table, fact.user, fact.item)
        changed[pairs], gain = first, _resolve(table, int64(first))
        pairs += 1
        if gain:
            account = table.accounts[fact.user]
            table.sizes[_size_class(account.items)] -= account.items > 0
            account.items += gain
            table.sizes[_size_class(account.items)] += account.items > 0
            counts.standing_pairs += gain
            is_due |= (account.items > counts.crawler_limit) != account.is_crawler
    limit = _crawler_limit(table.sizes)
    is_due, counts.crawler_limit = is_due or limit != counts.crawler_limit, limit
    return pairs, is_due


@inline_step
def _outcome(table: Table, first: int, ratings_by_level: Array) -> tuple[float, float]:
    """The pair's rating and its time; or else its strongest action, at the time of its latest."""
    level, time, at = -1, 0.0, first
    while at != END:
        fact = table.facts[at]
        if fact.flags & STANDS:
            if fact.action == RATING:
                return fact.value, time_of(fact)
            level, time = max(level, fact.level), max(time, time_of(fact))
        at = fact.older
    return ratings_by_level[level] if level >= 0 else ERASED, time


@kernel
def report_changes(
    box: Box, firsts: Array, ratings_by_level: Array, everything: bool,
    users: Array, items: Array, ratings: Array, times: Array,
) -> tuple[int, int]:  # fmt: skip
    """Write a row for each of these pairs that has changed; or with `everything`, for each that
    stands. Returns the number of rows, and of the changed facts that are left in `reports`.
    """
    table = box.value
    facts, rows, reports = table.facts, 0, 0
    for first in firsts:
        pair, before, at = facts[first], reports, END if everything else first
        counts = everything or not table.accounts[pair.user].is_crawler
        while at != END:
            fact = facts[at]
            if (fact.flags & REPORTED != 0) != (counts and fact.flags & STANDS != 0):
                fact.flags ^= REPORTED
                table.reports[reports] = at
                reports += 1
            at = fact.older
            while at != END and facts[at].flags & (REMOVED | REPORTED) == REMOVED:
                at = fact.older = facts[at].older
        if reports > before or everything:
            rating, time = _outcome(table, int64(first), ratings_by_level)
            users[rows], items[rows] = pair.user, pair.item
            ratings[rows], times[rows] = rating if counts else ERASED, time
            rows += rating != ERASED or not everything
    return rows, reports


@kernel
def rehash(box: Box) -> None:
    """Fill empty slots from the facts."""
    table = box.value
    for number in range(table.counts[0].facts):
        fact = table.facts[number]
        if fact.flags & FIRST:
            seat(table, slot_of(table, fact.user, fact.item), number)


@kernel
def list_facts(box: Box, user: int, judged: bool) -> Array:
    """The numbers of a user's facts; or if `judged`, one for each item rated or disliked."""
    table = box.value
    numbers, count, at = np.empty(64, np.int32), 0, table.accounts[user].last
    while at != END:
        fact = table.facts[at]
        if count == len(numbers):
            numbers = np.concatenate((numbers, numbers))
        numbers[count] = at
        count += not judged or (
            fact.flags & FIRST != 0 and standing(table, user, int64(fact.item)) == JUDGED
        )
        at = fact.previous
    return numbers[:count]
