"""Which ids are one person."""

import math
from collections.abc import Iterable, Iterator

from toprecs.stream.events import Merge


class Merges:
    """Every merge of a visitor into a user, at its latest time and its first.

    A visitor belongs to the user of their latest merge, so a shared device never joins two users.
    """

    def __init__(self, merges: Iterable[Merge] = ()) -> None:
        self._users: dict[str, dict[str, float]] = {}
        self._visitors: dict[str, set[str]] = {}
        self._firsts: dict[tuple[str, str], float] = {}  # by visitor and user, if it was repeated
        self.size = 0
        for merge in merges:
            self.add(merge)

    def add(self, merge: Merge) -> None:
        users, time = self._users.setdefault(merge.visitor, {}), merge.time or 0.0
        self.size += merge.user not in users
        if (latest := users.setdefault(merge.user, time)) != time:
            self._firsts[merge.visitor, merge.user] = min(
                time, self.first(merge.visitor, merge.user)
            )
            users[merge.user] = max(time, latest)
        self._visitors.setdefault(merge.user, set()).add(merge.visitor)

    def first(self, visitor: str, user: str) -> float:
        """A `forget` of the visitor may be read after the merge has been repeated."""
        return self._firsts.get((visitor, user), self.users_of(visitor).get(user, math.inf))

    def drop_first(self, visitor: str, user: str) -> None:
        self._firsts.pop((visitor, user), None)

    def drop(self, visitor: str, user: str) -> None:
        self.drop_first(visitor, user)
        del self._users[visitor][user]
        self._visitors[user].remove(visitor)
        self.size -= 1
        if not self._users[visitor]:
            del self._users[visitor]
        if not self._visitors[user]:
            del self._visitors[user]

    def users_of(self, visitor: str) -> dict[str, float]:
        """All whom a visitor was ever merged into, and when."""
        return self._users.get(visitor, {})

    def visitors_of(self, user: str) -> Iterable[str]:
        return self._visitors.get(user, ())

    def owner(self, name: str) -> str:
        """Whose events an id's are. Ids that were merged in a circle belong to the least one."""
        path: dict[str, int] = {}
        while name in self._users:
            if name in path:
                return min(list(path)[path[name] :])
            path[name] = len(path)
            name = max(self._users[name].items(), key=lambda merge: merge[::-1])[0]
        return name

    def with_visitors(self, names: Iterable[str]) -> set[str]:
        """These ids, and all that were ever merged into them, directly or not."""
        found = set(names)
        waiting = list(found)
        while waiting:
            new = [visitor for visitor in self.visitors_of(waiting.pop()) if visitor not in found]
            found.update(new)
            waiting += new
        return found

    def events(self) -> Iterator[Merge]:
        for (visitor, user), time in self._firsts.items():
            yield Merge(user, visitor, time=time)
        for visitor, users in self._users.items():
            yield from (Merge(user, visitor, time=time) for user, time in users.items())
