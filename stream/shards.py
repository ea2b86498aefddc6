"""Which shard holds a user, and reads a partition."""

from functools import lru_cache
from typing import NamedTuple

from toprecs.stream.errors import ToprecsError

MAX_SHARDS = 1000


class Shard(NamedTuple):
    """Shard `number` of so many `shards`."""

    number: int
    shards: int

    def __str__(self) -> str:
        return f"shard {self.number} of {self.shards}"

    def holds(self, user: str) -> bool:
        return shard_of(user, self.shards) == self.number

    def reads(self, partition: int) -> bool:
        return partition % self.shards == self.number


class OtherShard(ToprecsError):
    """The question is about the user `owner`, whom `shard` holds."""

    def __init__(self, owner: str, shards: int) -> None:
        self.owner, self.shard = owner, Shard(shard_of(owner, shards), shards)
        super().__init__(f"that user is in {self.shard}; ask there")


@lru_cache(maxsize=2**16)
def shard_of(user: str, shards: int) -> int:
    """By Kafka's own hash. So with any multiple of `shards` partitions, it reads the user's key."""
    from kafka.partitioner.default import murmur2  # kafka-python is slow to import.

    return int(murmur2(user.encode()) & 0x7FFFFFFF) % shards
