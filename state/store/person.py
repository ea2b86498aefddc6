"""The part of a store that concerns one person, which takes little memory to hold."""

from collections.abc import Iterator
from pathlib import Path

from toprecs.state.store.codec import Batch, people_in
from toprecs.state.store.log import Store
from toprecs.stream.events import Forgotten, Merge


class PersonalStore(Store):
    """Reads as if only `user`, and the ids ever merged with them, had sent anything."""

    def __init__(self, folder: Path, user: str) -> None:
        super().__init__(folder, read_only=True)
        self._user = user

    def batches(self, users: set[str] | None = None) -> Iterator[Batch]:
        ids = self._linked_ids()
        for batch in super().batches(ids):
            batch.others = [
                event
                for event in batch.others
                if isinstance(event, Forgotten) or not ids.isdisjoint(people_in(event))
            ]
            if len(batch):
                yield batch

    def _linked_ids(self) -> set[str]:
        links: dict[str, list[str]] = {}
        for batch in super().batches(set()):
            for event in batch.others:
                if isinstance(event, Merge):
                    links.setdefault(event.user, []).append(event.visitor)
                    links.setdefault(event.visitor, []).append(event.user)
        ids, waiting = set(), [self._user]
        while waiting:
            ids.add(name := waiting.pop())
            waiting += links.pop(name, ())
        return ids
