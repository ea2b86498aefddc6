"""A visitor's events stay in the shard of their id, which copies them to their users' shards.

Every shard has every merge. Copies go to all whom the visitor was ever merged into, directly or
not, so whichever of those owns the visitor now has all the events, in any order of arrival.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cache

from toprecs.consumers.lookup import Lookup
from toprecs.state.history.merges import Merges
from toprecs.stream.events import Merge, Rate, Unrate
from toprecs.stream.kafka.decoding import Decoded
from toprecs.stream.shards import Shard, shard_of


def copy_to_users(batch: Decoded, lookup: Lookup, shard: Shard) -> None:
    """Add the copies to the outbox of a batch that is about to be applied."""
    known = lookup.merges
    merges = (event for event in batch.events if type(event) is Merge)
    new = Merges(merge for merge in merges if merge.user not in known.users_of(merge.visitor))
    if not (known.size or new.size):
        return

    @cache
    def readers(name: str, *tables: Merges) -> set[int]:
        """The other shards that need an id's events."""
        found = {shard.number}
        for user in _reached([name], [table.users_of for table in tables]):
            found.add(shard_of(user, shard.shards))
            if len(found) == shard.shards:
                break
        return found - {shard.number}

    visitors = {merge.visitor for merge in new.events()}
    for name in filter(shard.holds, _reached(visitors, [known.visitors_of, new.visitors_of])):
        if numbers := readers(name, known, new) - readers(name, known):
            past = lookup.sent_by(name)
            for number in numbers if past else ():
                batch.outbox[number, None] += past
    for event, arrival in zip(batch.events, batch.arrivals, strict=True):
        if not isinstance(event, (Rate, Unrate)):
            continue
        if (known.users_of(event.user) or new.users_of(event.user)) and shard.holds(event.user):
            for number in readers(event.user, known, new):
                batch.outbox[number, None].append((event, arrival))


def _reached(names: Iterable[str], links: list[Callable[[str], Iterable[str]]]) -> Iterator[str]:
    """These ids, and all to which the links lead from them."""
    found = set(names)
    waiting = list(found)
    yield from waiting
    while waiting:
        name = waiting.pop()
        for other in (other for link in links for other in link(name) if other not in found):
            found.add(other)
            waiting.append(other)
            yield other
