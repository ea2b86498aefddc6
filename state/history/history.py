"""Keeps the table of facts, and tells the index what each batch has changed."""

from collections.abc import Iterator
from copy import copy
from typing import NamedTuple

import numpy as np

from toprecs.state.history.citations import Citations
from toprecs.state.history.facts import (
    CHANGED,
    FIRST,
    GONE,
    MEANING,
    PLAIN_CLICK,
    RECORD,
    REMOVED,
    REPORTED,
    Table,
)
from toprecs.state.history.growth import empty_table, grown_table, is_crowded
from toprecs.state.history.records import read_occurrences, read_records, write_records, write_rows
from toprecs.state.history.resolve import list_facts, rehash, report_changes, resolve_changes
from toprecs.state.ids import Ids
from toprecs.state.index.build import Columns, Contents
from toprecs.state.index.levels import LOVED, liked_levels, ratings_by_level
from toprecs.state.kernels.intrinsics import boxed
from toprecs.state.kernels.jit import Array
from toprecs.state.lock import aside
from toprecs.state.packed_ids import PackedIds
from toprecs.stream.actions import Actions, bare
from toprecs.stream.errors import StoreError
from toprecs.stream.events import Scale
from toprecs.stream.ratings import CLICK, Labels, Ratings

NO_FACTS = np.zeros(0, np.int32)
_WORTH_SORTING = 1000
_AT_A_TIME = 2**16  # facts
_MOST_ACTIONS = 2**15  # as many as a fact can number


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


class Numbers(NamedTuple):
    """Those of a batch's ids. `senders` and `owners` are its users, before and after merges."""

    senders: Array
    owners: Array
    items: Array
    sessions: Array


class History:
    """Facts are added and removed, and then `resolve` gives the index its rows.

    `box` is the table for kernels. It is replaced when arrays grow.
    """

    def __init__(self, users: PackedIds, items: Ids, meanings: Actions, scale: Scale) -> None:
        self.actions, self.sessions = Ids([""]), PackedIds()
        self.citations = Citations()
        self.users, self.items, self.meanings, self._scale = users, items, meanings, scale
        self._kinds = Ids([""])
        self.ratings_by_level = ratings_by_level(scale)
        self.hold(empty_table(np.array([(LOVED, 0, 0, -1)], MEANING)))
        self._linked, self._reported = 0, 0
        self._removed: list[Array] = []
        self.departed = 0
        """How many facts `remove` has taken, whose ids and rows may now be unused."""
        self.epoch = 0
        """Rises when the facts are numbered anew."""

    def __len__(self) -> int:
        return int(self.counts["facts"] - self.counts["removed"])

    @property
    def facts(self) -> Array:
        return self.table.facts[: self.counts["facts"]]

    def add(self, rows: Ratings, arrived: Array, numbers: Numbers) -> None:
        """Add dated rows."""
        (senders, owners, items, sessions), count = numbers, len(rows)
        action = self._numbered_actions(rows.action) if rows.action else NO_FACTS
        session = _by_row(sessions, rows.session, -1) if rows.session else NO_FACTS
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
        write_rows(
            self.box, order,
            senders[rows.user], owners[rows.user], items[rows.item], rating,
            liked_levels(rating, self._scale),
            time, arrived, action, session, quantity, cited,
        )  # fmt: skip

    def remove(self, numbers: Array) -> None:
        flags = self.table.facts["flags"]
        numbers = numbers[flags[numbers] & REMOVED == 0]
        flags[numbers] |= REMOVED | CHANGED
        self.counts["removed"] += len(numbers)
        self.departed += len(numbers)
        self.counts["actions"] -= np.count_nonzero(self.facts["action"][numbers] >= PLAIN_CLICK)
        self._removed.append(numbers.astype(np.int32))

    def move(self, numbers: Array, owner: int) -> None:
        """Give facts to another user."""
        copies = self.records(np.sort(numbers))
        self.remove(numbers)
        self.departed -= len(numbers)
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

    def occurrences_in_parts(self) -> Iterator[Occurrences]:
        """The same, in parts."""
        return map(self._occurrences, self._flagged(REPORTED))

    def standing_events(self) -> int:
        """How many `occurrences` there are."""
        return sum(map(len, self._flagged(REPORTED)))

    def contents(self) -> Contents:
        """All that the index should hold."""
        are_crawlers, accounts = self._are_crawlers, self.table.accounts[: len(self.users)]
        parts = self._flagged(FIRST)
        if are_crawlers.any():
            parts = (firsts[~are_crawlers[self.facts["user"][firsts]]] for firsts in parts)
        lengths = accounts["items"] * ~accounts["is_crawler"]
        return Contents(lengths, (self._rows(firsts, everything=True)[0] for firsts in parts))

    def records(self, numbers: Array) -> Array:
        """A `RECORD` for each of these facts."""
        records = np.empty(len(numbers), RECORD)
        read_records(self.box, numbers.astype(np.int32), records)
        return records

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
        times: Array = self.facts["time"][numbers]
        return times

    def kept(self) -> Iterator[Array]:
        """The numbers of the facts, in order of arrival and in parts."""
        return self._flagged(GONE, is_set=False)

    def compact_if_due(self) -> None:
        """Drop the removed facts once they are a fifth of the table."""
        if self.counts["removed"] <= len(self) // 4 + 1000:
            return
        with aside():
            old, lasting = self.table, ["standing_pairs", "crawler_limit"]
            compact, accounts, table = copy(self), old.accounts.copy(), empty_table(old.meanings)
            accounts["last"] = accounts["facts"] = 0
            table.counts[lasting] = old.counts[lasting]
            compact.hold(table._replace(accounts=accounts, sizes=old.sizes.copy()))
            compact._linked, compact.epoch = 0, self.epoch + 1
            compact.reserve(len(self))
            for numbers in self._flagged(REMOVED, is_set=False):
                compact._append(self.records(numbers))
            compact.resolve()
        vars(self).update(vars(compact))

    def size_in_bytes(self) -> int:
        table, ids = self.table, self.users.size_in_bytes() + self.sessions.size_in_bytes()
        arrays = self.facts, table.details[: self.counts["details"]], table.slots, table.accounts
        return sum(array.nbytes for array in arrays) + 4 * len(self.facts) + ids

    def warm_up(self) -> None:
        self.add(Ratings.of([]), np.zeros(0), Numbers(*[NO_FACTS] * 4))
        self._append(self.records(NO_FACTS))
        self.resolve()
        self.changes()
        self._listed(0, judged=False)
        self.sessions.warm_up()
        rehash(self.box, 0)

    def _append(self, records: Array) -> None:
        self.reserve(len(records))
        write_records(self.box, records)

    def _flagged(self, flag: int, *, is_set: bool = True) -> Iterator[Array]:
        """The numbers of the facts that have a flag or lack it, in parts."""
        flags = self.facts["flags"]
        for start in range(0, len(flags), _AT_A_TIME):
            are_set = flags[start : start + _AT_A_TIME] & flag > 0
            yield (start + np.flatnonzero(are_set == is_set)).astype(np.int32)

    def _listed(self, user: int, *, judged: bool) -> Array:
        if not 0 <= user < len(self.table.accounts):
            return NO_FACTS
        numbers = np.empty(self._fact_counts[user] + 1, np.int32)
        return numbers[: list_facts(self.box, user, judged, numbers)]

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
        times, columns = np.empty(len(numbers)), np.empty((6, len(numbers)), np.int32)
        read_occurrences(self.box, numbers.astype(np.int32, copy=False), times, columns)
        return Occurrences(columns[0], columns[1], times, *columns[2:])

    def _numbered_actions(self, labels: Labels) -> Array:
        if len(self.actions) + len(labels.names) > _MOST_ACTIONS // 2:  # Spellings are endless.
            names = [name if name in self.actions.index else bare(name) for name in labels.names]
            labels = labels._replace(names=names)
        numbers = _by_row(self.actions.number(labels.names), labels, PLAIN_CLICK)
        known = self.table.meanings
        if len(self.actions) > _MOST_ACTIONS:
            raise StoreError(f"one store holds at most {_MOST_ACTIONS // 2:,} different actions")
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
        if self.lacks_room(more, len(self.users)):
            self.hold(self.with_room(more, len(self.users)))

    def lacks_room(self, more: int, users: int) -> bool:
        table, (facts, pairs) = self.table, self._needs(more)
        return (
            facts > len(table.facts)
            or users > len(table.accounts)
            or is_crowded(table, facts, pairs)
        )

    def with_room(self, more: int, users: int) -> Table:
        """A table to `hold` instead. Others may read the present one meanwhile."""
        return grown_table(self.table, *self._needs(more), users, self._linked)

    def _needs(self, more: int) -> tuple[int, int]:
        """How many facts there would be with so many more, and how many pairs at most."""
        facts = int(self.counts["facts"]) + more
        return facts, int(self.counts["pairs"]) + facts - self._linked

    def hold(self, table: Table) -> None:
        self.table, self.box, self.counts = table, boxed(table), table.counts[0]
        self._are_crawlers, self._fact_counts = (
            table.accounts["is_crawler"],
            table.accounts["facts"],
        )


def _by_row(numbers: Array, labels: Labels, none: int) -> Array:
    column: Array = np.append(numbers, np.int32(none))[labels.codes]
    return column
