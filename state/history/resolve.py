"""What a pair's facts come to: which of them stand, and the one rating that the index sees."""

import math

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
    sender_of,
    session_of,
    slot_of,
    standing,
    stated_of,
    value_of,
)
from toprecs.state.kernels.intrinsics import Box, prefetch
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
    while at >= 0:
        other = table.facts[at]
        ends = fact.action == UNRATE or other.action == RATING
        if ends and sender_of(table, other) == sender_of(table, fact):
            if stated_of(table, other) > fact.time:
                other.flags |= OUTDATED
            else:
                remove(table, other)
        at = other.older


@step
def _take_back(table: Table, undo: Record, first: int) -> None:
    """Undo earlier actions, newest first: so many units, or with no quantity one whole action.

    Those of the undo's own session come first, as when a refund names its order.
    """
    kind, wanted = table.meanings[undo.action].undoes, value_of(table, undo)
    session, units = session_of(table, undo), table.units
    for any_session in range(session < 0, 2):
        at, place = first, 0
        while at >= 0:
            fact = table.facts[at]
            if (
                fact.flags & STANDS
                and fact.action > 0
                and table.meanings[fact.action].kind == kind
                and fact.time <= undo.time
                and (any_session or session_of(table, fact) == session)
            ):
                taken = units[place] if math.isnan(wanted) else min(wanted, units[place])
                units[place] -= taken
                if units[place] <= 1e-9:
                    fact.flags &= ~STANDS
                wanted -= taken
                if not wanted > 0:
                    return
            at, place = fact.older, place + 1


@step
def _outranks(table: Table, number: int, other: int) -> bool:
    """Between two merged ids' ratings."""
    is_higher = value_of(table, table.facts[number]) > value_of(table, table.facts[other])
    return is_later(table, number, other) or (not is_later(table, other, number) and is_higher)


@inline_step
def _resolve(table: Table, first: int) -> int:
    """Set `STANDS` throughout a pair. Returns 1 if it now stands and did not, -1 if the reverse."""
    facts, meanings = table.facts, table.meanings
    stood, unrate, rating, undos, at, place = False, END, END, 0, first, 0

    # 1. Newest first: the latest rating stands, and each action since the latest unrate.
    while at >= 0:
        fact = facts[at]
        stood |= fact.flags & STANDS != 0
        fact.flags &= ~STANDS
        if not fact.flags & GONE:
            if fact.action < 0 and fact.older >= 0:
                _supersede(table, fact)
            if unrate != END and is_later(table, unrate, at):
                pass
            elif fact.action == UNRATE:
                unrate = at
            elif fact.action == RATING:
                rating = at if rating == END or _outranks(table, at, rating) else rating
            elif meanings[fact.action].undoes >= 0:
                table.reports[undos] = at
                undos += 1
            elif fact.level or meanings[fact.action].dislikes:
                value = value_of(table, fact)
                fact.flags |= STANDS * (value != 0)
                table.units[place] = 1 if math.isnan(value) else value
        fact.flags &= ~CHANGED
        at, place = fact.older, place + 1

    # 2. Oldest first: refunds and the like.
    for undo in range(undos - 1, -1, -1):
        _take_back(table, facts[table.reports[undo]], first)

    # 3. A dislike silences the other actions.
    if rating != END:
        facts[rating].flags |= STANDS
    stands, disliked, at = False, False, first
    while at >= 0:
        fact = facts[at]
        stands |= fact.flags & STANDS != 0
        disliked |= fact.flags & STANDS != 0 and fact.action >= 0 and not fact.level
        at = fact.older
    at = first if disliked else END
    while at >= 0:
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
        soon = facts[min(number + _PREFETCH_DISTANCE, counts.facts - 1)]
        prefetch_slot(table, soon)
        prefetch(table.accounts, soon.user)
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
    while at >= 0:
        fact = table.facts[at]
        if fact.flags & STANDS:
            if fact.action == RATING:
                return value_of(table, fact), fact.time
            level, time = max(level, fact.level), max(time, fact.time)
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
        while at >= 0:
            fact = facts[at]
            if (fact.flags & REPORTED != 0) != (counts and fact.flags & STANDS != 0):
                fact.flags ^= REPORTED
                table.reports[reports] = at
                reports += 1
            at = fact.older
            while at >= 0 and facts[at].flags & (REMOVED | REPORTED) == REMOVED:
                at = fact.older = facts[at].older
        if reports > before or everything:
            rating, time = _outcome(table, int64(first), ratings_by_level)
            users[rows], items[rows] = pair.user, pair.item
            ratings[rows], times[rows] = rating if counts else ERASED, time
            rows += rating != ERASED or not everything
    return rows, reports


@kernel
def rehash(box: Box, linked: int) -> None:
    """Fill empty slots from so many facts."""
    table = box.value
    for number in range(linked):
        prefetch_slot(table, table.facts[min(number + _PREFETCH_DISTANCE, linked - 1)])
        fact = table.facts[number]
        if fact.flags & FIRST:
            seat(table, slot_of(table, fact.user, fact.item), number)


@kernel
def list_facts(box: Box, user: int, judged: bool, numbers: Array) -> int:
    """Write a user's facts; or if `judged`, one for each item rated or disliked."""
    table = box.value
    count, at = 0, END - table.accounts[user].last
    while at != END:
        at = first_of(table, user, END - at - 1) if at < 0 else at
        fact = table.facts[at]
        numbers[count] = at
        count += not judged or (
            fact.flags & FIRST != 0 and standing(table, user, int64(fact.item)) == JUDGED
        )
        at = fact.older
    return count
