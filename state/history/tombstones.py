"""Who has been forgotten, by salted hashes that name nobody."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import filterfalse

import numpy as np

from toprecs.state.history.merges import Merges
from toprecs.state.kernels.jit import Array
from toprecs.state.store.codec import Batch, Other
from toprecs.stream.events import Forgotten, Merge, Trust

NEVER = -1.0


class Tombstones:
    """A store hashes with its own salt, and also knows those of the exports that it has loaded."""

    def __init__(self, salt: bytes, under: "Tombstones | None" = None) -> None:
        """Those `under` it count too, and stay as they are."""
        self._salt, self._under = salt, under
        self._by_salt: dict[bytes, dict[bytes, Forgotten]] = {}
        self._erased: set[tuple[str, str, float]] = set()  # merges that `spread` no longer follows

    def __len__(self) -> int:
        return sum(map(len, self._by_salt.values()))

    @property
    def is_empty(self) -> bool:
        return not self._by_salt and (self._under is None or self._under.is_empty)

    def add(self, new: Forgotten) -> None:
        by_hash = self._by_salt.setdefault(new.salt, {})
        by_hash[new.hash] = _joined(by_hash.get(new.hash), new)

    def forget(self, user: str, time: float, asked: float, ahead: Iterable[float] = ()) -> None:
        hashed = _hashed(user, self._salt)
        self.add(Forgotten(hashed, self._salt, asked, sorted(set(ahead)), time=time))

    def of(self, user: str) -> Forgotten | None:
        found = None if self._under is None else self._under.of(user)
        for salt, by_hash in self._by_salt.items():
            if own := by_hash.get(_hashed(user, salt)):
                found = _joined(found, own)
        return found

    def covers(self, user: str, time: float) -> bool:
        found = self.of(user)
        return found is not None and (time <= (found.time or 0.0) or time in found.ahead)

    def covered(self, users: Sequence[str], user: Array, stated: Array, arrived: Array) -> Array:
        """Which of these rows, by `users[user[row]]`, are forgotten."""
        found = list(map(self.of, users))
        horizons = np.array([NEVER if each is None else each.time for each in found])
        covered: Array = np.minimum(stated, arrived) <= horizons[user]
        ahead = {(n, time) for n, each in enumerate(found) if each for time in each.ahead}
        for row in np.flatnonzero(np.isin(stated, [time for _, time in ahead])) if ahead else ():
            covered[row] |= (user[row], stated[row]) in ahead
        return covered

    def without_forgotten(self, batch: Batch) -> Batch:
        if self.is_empty:
            return batch
        rows, arrived = batch.ratings, batch.arrived
        covered = self.covered(rows.users, rows.user, rows.time, arrived)
        if covered.any():
            rows, arrived = rows.take(~covered), arrived[~covered]
        return Batch(rows, arrived, list(filterfalse(self._covers_event, batch.others)))

    def spread(self, names: Iterable[str], merges: Sequence[Merges]) -> set[str]:
        """Extend these ids' tombstones to the ids merged with them. Returns those that it moved.

        A user's covers all of their visitors. A visitor's covers the users whom they had joined by
        then, but only if it was asked for: else one user of a shared device could erase another.
        """
        waiting, moved, erased = list(names), set(), set()

        def extend(name: str, time: float, asked: float) -> None:
            old = self.of(name)
            if old is None or time > (old.time or 0.0) or asked > old.asked:
                self.forget(name, time, asked)
                waiting.append(name)
                moved.add(name)

        while waiting:
            if (found := self.of(name := waiting.pop())) is None:
                continue
            for known in merges:
                for visitor in known.visitors_of(name):
                    time = known.users_of(visitor)[name]
                    if (visitor, name, time) not in self._erased:
                        extend(visitor, found.time or 0.0, NEVER)
                    if time <= (found.time or 0.0):
                        erased.add((visitor, name, time))
                for user, time in known.users_of(name).items():
                    joined = time if self.of(user) else known.first(name, user)
                    if joined <= found.asked and (name, user, time) not in self._erased:
                        extend(user, found.asked, found.asked)
        self._erased |= erased
        return moved

    def events(self) -> Iterator[Forgotten]:
        """Its own, and not those under it."""
        for by_hash in self._by_salt.values():
            yield from by_hash.values()

    def _covers_event(self, event: Other) -> bool:
        if not isinstance(event, Merge | Trust):
            return False
        names = [event.user, event.trusted] if isinstance(event, Trust) else [event.user]
        return any(self.covers(name, event.time or 0.0) for name in names)


def _hashed(user: str, salt: bytes) -> bytes:
    return hashlib.blake2b(user.encode(), digest_size=16, key=salt).digest()


def _joined(old: Forgotten | None, new: Forgotten) -> Forgotten:
    if old is None:
        return new
    time, asked = max(old.time or 0.0, new.time or 0.0), max(old.asked, new.asked)
    return Forgotten(new.hash, new.salt, asked, sorted({*old.ahead, *new.ahead}), time=time)
