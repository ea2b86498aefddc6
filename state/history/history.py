"""Keeps the table of facts, and tells the index what each batch has changed."""

import math
from collections.abc import Iterator
from copy import copy
from typing import NamedTuple

import numpy as np

from toprecs.state.history.citations import Citations
from toprecs.state.history.facts import (
    ACCOUNT,
    CHANGED,
    COUNTS,
    END,
    FACT,
    FIRST,
    GONE,
    MEANING,
    PLAIN_CLICK,
    RATING,
    REMOVED,
    REPORTED,
    UNRATE,
    Table,
)
from toprecs.state.history.resolve import list_facts, rehash, report_changes, resolve_changes
from toprecs.state.ids import Ids, grown
from toprecs.state.index.build import Columns
from toprecs.state.index.levels import LOVED, liked_levels
from toprecs.state.kernels.intrinsics import boxed
from toprecs.state.kernels.jit import Array, kernel
from toprecs.state.lock import aside
from toprecs.stream.actions import Actions
from toprecs.stream.events import Scale
from toprecs.stream.ratings import CLICK, UNRATED, Labels, Ratings

NO_FACTS = np.zeros(0, np.int32)
_WORTH_SORTING = 1000


class Occurrences(NamedTuple):
    """Events that have come to count (`sign` 1) or ceased to (-1). A dislike has `level` 0.

    `action` is `RATING`, `PLAIN_CLICK` or a number in `History.actions`; `session` is -1 for none.
    """

    user: Array
    item: Array
    time: Array
    level: Array
    action: Array
    session: Array
    sign: Array


class History:
    """Facts are added and removed, and then `resolve` gives the index its rows.

    `box` is the table for kernels. It is replaced when arrays grow.
    """

    def __init__(self, users: Ids, items: Ids, meanings: Actions, scale: Scale) -> None:
        self.actions, self.sessions = Ids([""]), Ids()
        self.citations = Citations()
        self._users, self._items, self.meanings, self._scale = users, items, meanings, scale
        self._kinds = Ids([""])
        low, high = scale
        # An action goes to the index as the rating with the same liking.
        shares = 0.4 + 0.6 * np.arange(1, LOVED) / LOVED
        self.ratings_by_level = np.array([low, *(low + shares * (high - low)), CLICK])
        self.hold(_empty_table(np.zeros(0, FACT), np.array([(LOVED, 0, 0, -1)], MEANING)))
        self._linked, self._reported = 0, 0
        self._removed: list[Array] = []
        self.epoch = 0
        """Rises when the facts are numbered anew."""

    def __len__(self) -> int:
        return int(self.counts["facts"] - self.counts["removed"])

    @property
    def facts(self) -> Array:
        return self.table.facts[: self.counts["facts"]]

    def add(self, rows: Ratings, arrived: Array, senders: Array, owners: Array) -> None:
        """Add dated rows. `senders` and `owners` number `rows.users`, before and after merges."""
        count, item = len(rows), self._items.number(rows.items)[rows.item]
        action = self._numbered_actions(rows.action) if rows.action else NO_FACTS
        session = _numbered(self.sessions, rows.session, -1) if rows.session else NO_FACTS
        cited = self.citations.number(rows.shelf, rows.variant) if rows.shelf else NO_FACTS
        quantity = rows.rating[:0] if rows.quantity is None else rows.quantity
        # A read-only or strided column would have the kernels compiled a second time.
        rating, time, arrived, quantity = (
            np.require(column, float, ["C", "W"])
            for column in (rows.rating, rows.time, arrived, quantity)
        )
        # A fact finds its place in its pair's chain at once if it is the newest.
        is_shuffled = count > _WORTH_SORTING and (time[1:] < time[:-1]).any()
        order = np.argsort(time, kind="stable") if is_shuffled else np.arange(count)
        with_both = np.count_nonzero(rating[action > PLAIN_CLICK] < CLICK) if len(action) else 0
        self.reserve(count + int(with_both))
        self.counts["facts"] = _write_facts(
            self.table.facts, self.counts["facts"], self.table.meanings, order,
            senders[rows.user], owners[rows.user], item, rating, liked_levels(rating, self._scale),
            time, arrived, action, session, quantity, cited,
        )  # fmt: skip

    def remove(self, numbers: Array) -> None:
        flags = self.table.facts["flags"]
        numbers = numbers[flags[numbers] & REMOVED == 0]
        flags[numbers] |= REMOVED | CHANGED
        self.counts["removed"] += len(numbers)
        self.counts["actions"] -= np.count_nonzero(self.facts["action"][numbers] >= PLAIN_CLICK)
        self._removed.append(numbers.astype(np.int32))

    def move(self, numbers: Array, owner: int) -> None:
        """Give facts to another user."""
        copies = self.table.facts[np.sort(numbers)]
        self.remove(numbers)
        copies["user"], copies["flags"] = owner, 0
        self._append(copies)

    def resolve(self) -> Columns:
        """A row for each pair whose outcome may have changed since the last call."""
        self.reserve(0)
        start, self._linked = self._linked, int(self.counts["facts"])
        changed = np.arange(start, self._linked, dtype=np.int32)
        if self._removed:
            changed, self._removed = np.concatenate([changed, *self._removed]), []
        pairs, crawlers_are_due = resolve_changes(self.box, start, changed)
        changed = changed[:pairs]
        if crawlers_are_due:
            accounts = self.table.accounts
            are_crawlers = accounts["items"] > self.counts["crawler_limit"]
            turned = np.flatnonzero(are_crawlers != accounts["is_crawler"]).tolist()
            accounts["is_crawler"] = are_crawlers
            changed = np.concatenate([changed, *map(self._pairs_of, turned)])
        rows, self._reported = self._rows(changed, everything=False)
        return rows

    def changes(self) -> Occurrences:
        """What the last `resolve` changed. Ask before any other call."""
        return self._occurrences(self.table.reports[: self._reported])

    def occurrences(self, start: int = 0, stop: int | None = None) -> Occurrences:
        """The events that count, of all facts or of a range, in no order. A crawler's do not."""
        return self._occurrences(start + np.flatnonzero(self.facts["flags"][start:stop] & REPORTED))

    def standing_events(self) -> int:
        """How many `occurrences` there are."""
        return int(np.count_nonzero(self.facts["flags"] & REPORTED))

    def facts_of(self, user: int) -> Array:
        """The numbers of a user's facts, outdated ones included."""
        numbers = self._listed(user, judged=False)
        chosen: Array = numbers[self.table.facts["flags"][numbers] & REMOVED == 0]
        return chosen

    def judged_by(self, user: int) -> Array:
        """The items that a user has rated or disliked."""
        items: Array = self.table.facts["item"][self._listed(user, judged=True)]
        return items

    def action_name(self, action: int) -> str:
        """The main name of a numbered action, whichever way it was spelled."""
        return self._kinds.names[int(self.table.meanings[action]["kind"])]

    def spellings(self, action: str) -> list[int]:
        """The numbers of the stored names that stand for an action."""
        kinds, kind = self.table.meanings["kind"], self._kinds.index.get(action, -1)
        return list(np.flatnonzero(kinds == kind).tolist())

    def size_of(self, user: int) -> int:
        """How many items a user has."""
        accounts = self.table.accounts
        return int(accounts[user]["items"]) if 0 <= user < len(accounts) else 0

    def is_crawler(self, user: int) -> bool:
        return bool(0 <= user < len(self._are_crawlers) and self._are_crawlers[user])

    def profile(self, user: int) -> Columns:
        """The rows that the index would hold for a user who is no crawler, oldest first."""
        rows, _ = self._rows(self._pairs_of(user), everything=True)
        order = np.argsort(rows.time, kind="stable")
        return Columns(*(column[order] for column in rows))

    def times(self, numbers: Array | slice) -> Array:
        times: Array = np.minimum(self.facts["stated"][numbers], self.facts["arrived"][numbers])
        return times

    def kept(self) -> Iterator[Array]:
        """The numbers of the facts, in order of arrival and a million at a time."""
        flags = self.facts["flags"]
        for start in range(0, len(flags), 2**20):
            yield start + np.flatnonzero(flags[start : start + 2**20] & GONE == 0)

    def named(self, numbers: Array) -> tuple[Ratings, Array]:
        """Facts as rows with their stated times and their senders' ids, and when each arrived."""
        facts = self.table.facts[numbers]
        action, value = facts["action"], facts["value"]
        rating = np.where(action == RATING, value, np.where(action == UNRATE, UNRATED, CLICK))
        quantity = np.where(action > PLAIN_CLICK, value, np.nan)
        named = np.where(action > PLAIN_CLICK, action, -1).astype(np.int32)
        rows = Ratings(
            self._users.names, self._items.names, facts["sender"], facts["item"], rating,
            facts["stated"].copy(),
            Labels(self.actions.names, named) if named.max(initial=-1) >= 0 else None,
            Labels(self.sessions.names, facts["session"]) if len(self.sessions) else None,
            None if np.isnan(quantity).all() else quantity,
            *self.citations.named(facts["cited"]),
        )  # fmt: skip
        return rows.take(slice(None)), facts["arrived"].copy()

    def dated(self, numbers: Array) -> Ratings:
        """Facts as rows with the times that count."""
        rows, arrived = self.named(numbers)
        np.minimum(rows.time, arrived, out=rows.time)
        return rows

    def compact_if_due(self) -> None:
        """Drop the removed facts once they are half of the table."""
        if self.counts["removed"] <= len(self) + 1000:
            return
        with aside():
            old, kept = self.table, self.facts[self.facts["flags"] & REMOVED == 0]
            kept["flags"] &= 255 - FIRST
            table = _empty_table(kept[:0], old.meanings)
            lasting = ["standing_pairs", "crawler_limit"]
            table.counts[lasting] = old.counts[lasting]
            compact, accounts = copy(self), old.accounts.copy()
            accounts["last"] = END
            compact.hold(table._replace(accounts=accounts, sizes=old.sizes.copy()))
            compact._linked, compact.epoch = 0, self.epoch + 1
            compact._append(kept)
            compact.resolve()
        vars(self).update(vars(compact))

    def size_in_bytes(self) -> int:
        return self.facts.nbytes + self.table.slots.nbytes + self.table.accounts.nbytes

    def warm_up(self) -> None:
        self.add(Ratings.of([]), np.zeros(0), NO_FACTS, NO_FACTS)
        self.resolve()
        self._listed(0, judged=False)
        rehash(boxed(_empty_table(self.facts[:0], self.table.meanings)))

    def _append(self, facts: Array) -> None:
        self.reserve(len(facts))
        start = self.counts["facts"]
        self.table.facts[start : start + len(facts)] = facts
        self.counts["facts"] += len(facts)

    def _listed(self, user: int, *, judged: bool) -> Array:
        if not 0 <= user < len(self.table.accounts):
            return NO_FACTS
        return list_facts(self.box, user, judged)

    def _pairs_of(self, user: int) -> Array:
        numbers = self._listed(user, judged=False)
        chosen: Array = numbers[self.table.facts["flags"][numbers] & FIRST > 0]
        return chosen

    def _rows(self, firsts: Array, *, everything: bool) -> tuple[Columns, int]:
        size = len(firsts)
        rows = np.empty(size, np.int32), np.empty(size, np.int32), np.empty(size), np.empty(size)
        count, reports = report_changes(self.box, firsts, self.ratings_by_level, everything, *rows)
        return Columns(*(rows if count == size else (column[:count] for column in rows))), reports

    def _occurrences(self, numbers: Array) -> Occurrences:
        facts = self.table.facts[numbers]
        user, item, level, action, session = (
            facts[field].astype(np.int32)
            for field in ("user", "item", "level", "action", "session")
        )
        sign = np.where(facts["flags"] & REPORTED, np.int32(1), np.int32(-1))
        time = np.minimum(facts["stated"], facts["arrived"])
        return Occurrences(user, item, time, level, action, session, sign)

    def _numbered_actions(self, labels: Labels) -> Array:
        numbers, known = _numbered(self.actions, labels, PLAIN_CLICK), self.table.meanings
        if new := list(map(self._meaning, self.actions.names[len(known) :])):
            self.hold(self.table._replace(meanings=np.append(known, np.array(new, MEANING))))
        return numbers

    def _meaning(self, action: str) -> tuple[int, bool, int, int]:
        name, weight, undoes = self.meanings.meaning(action)
        kind, undone = self._kinds.number([name, undoes or name]).tolist()
        level = max(round(weight * LOVED), 1) if weight > 0 else 0
        return level, weight < 0, kind, undone if undoes else -1

    def reserve(self, more: int) -> None:
        """Make room for more facts, and an account for every user."""
        if self.lacks_room(more, len(self._users)):
            self.hold(self.with_room(more, len(self._users)))

    def lacks_room(self, more: int, users: int) -> bool:
        table, size = self.table, int(self.counts["facts"]) + more
        pairs = int(self.counts["pairs"]) + size - self._linked
        is_crowded = 3 * pairs > 2 * len(table.slots)
        return size > len(table.facts) or users > len(table.accounts) or is_crowded

    def with_room(self, more: int, users: int) -> Table:
        """A table to `hold` instead. Others may read the present one meanwhile."""
        table, size = self.table, int(self.counts["facts"]) + more
        pairs = int(self.counts["pairs"]) + size - self._linked
        if size > len(table.facts):
            facts = grown(table.facts, size)
            units, reports = np.empty(len(facts)), np.empty(len(facts) + 1, np.int32)
            table = table._replace(facts=facts, units=units, reports=reports)
        if users > len(table.accounts):
            accounts = grown(table.accounts, users)
            accounts["last"][len(table.accounts) :] = END
            table = table._replace(accounts=accounts)
        if 3 * pairs > 2 * len(table.slots):
            table = table._replace(slots=np.zeros(2 ** math.ceil(math.log2(2 * pairs)), np.int64))
            if self._linked:
                rehash(boxed(table))
        return table

    def hold(self, table: Table) -> None:
        self.table, self.box, self.counts = table, boxed(table), table.counts[0]
        self._are_crawlers = table.accounts["is_crawler"]


def _empty_table(facts: Array, meanings: Array) -> Table:
    accounts = np.array([(END, 0, 0)], ACCOUNT)
    slots, sizes, counts = np.zeros(16, np.int64), np.zeros(32, np.int64), np.zeros(1, COUNTS)
    return Table(facts.copy(), slots, accounts, sizes, meanings, counts, np.zeros(0), NO_FACTS)


def _numbered(ids: Ids, labels: Labels, none: int) -> Array:
    numbers: Array = np.append(ids.number(labels.names), np.int32(none))[labels.codes]
    return numbers


@kernel
def _write_facts(
    facts: Array, count: int, meanings: Array, order: Array,
    senders: Array, users: Array, items: Array, ratings: Array, levels: Array,
    times: Array, arrivals: Array, actions: Array, sessions: Array, quantities: Array, cited: Array,
) -> int:  # fmt: skip
    """Write a fact for a row's rating or unrate, and one for its action. Returns the new count."""
    for row in order:
        rating, action = ratings[row], actions[row] if len(actions) else PLAIN_CLICK
        for is_action in range(rating == CLICK, 1 + (rating == CLICK or action != PLAIN_CLICK)):
            fact = facts[count]
            fact.stated, fact.arrived, fact.flags = times[row], arrivals[row], 0
            fact.user, fact.sender, fact.item = users[row], senders[row], items[row]
            fact.session = sessions[row] if len(sessions) else -1
            fact.cited = cited[row] if len(cited) else 0
            if is_action:
                fact.action, fact.level = action, meanings[action].level
                fact.value = quantities[row] if len(quantities) else math.nan
            else:
                fact.action = UNRATE if math.isnan(rating) else RATING
                fact.level, fact.value = levels[row], rating
            count += 1
    return count
