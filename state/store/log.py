"""The durable facts: a log of batches in RocksDB, and the place in Kafka that they reach."""

import secrets
import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext, suppress
from itertools import groupby
from pathlib import Path
from typing import Any, Self

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from rocksdict import WriteBatch

from toprecs.state.store import format_1
from toprecs.state.store.backup import PARTIAL, copy_folder
from toprecs.state.store.codec import Batch, Other, decode, decode_others, pack, unpack
from toprecs.state.store.database import Database, Turn
from toprecs.state.store.rocks import DATABASE, FORMAT, damaged
from toprecs.stream.errors import StoreError
from toprecs.stream.events import Scale
from toprecs.stream.shards import Shard

PART_BYTES = 2**20
_META = b"meta"
_LOG_KEY = struct.Struct(">3sQI")  # "log", the batch's number, the part's number
_DRAFT = 2**32  # A snapshot is written this far past the log's end, where no append reaches.
_LAST = 2**64 - 1


class Position(Struct, omit_defaults=True):
    """The next offset to read in each partition of a topic."""

    topic: str
    topic_id: str | None
    offsets: dict[int, int]
    epochs: dict[int, int] = {}
    """The leader epoch of the record before each offset, by which a truncation is noticed."""
    starts: dict[int, int] = {}
    """Where the store began to read, if not at 0."""
    sources: "list[Position]" = []
    """The same for the other topics that it reads."""
    clocks: dict[int, float] = {}
    """When each partition's last event arrived, so that every instance dates the next alike."""
    shard: Shard | None = None
    """The share of the users that the store holds, if not all."""


class Meta(Struct, frozen=True):
    """Written with every batch. The log holds exactly the batches numbered `first` to `end` - 1."""

    salt: bytes  # for hashing forgotten ids
    format: int = 1
    scale: Scale | None = None
    thumbs: tuple[int, int] = (0, 0)  # with no scale: how many ratings were under 1, and were 1
    actions: dict[str, float | str] = {}  # the settings' own, for events whose setting has gone
    position: Position | None = None  # where the last batch from Kafka ended
    local_writes: bool = False  # whether any batch came from elsewhere
    newest: float = 0.0  # the latest time that any rating or action has had
    requests: tuple[float, float] | None = None  # when the first and last unpurged `forget` came
    clock: float = 0.0  # the latest time at which a local event has arrived
    appended: int = 0  # batches so far; unlike `end`, a rewrite leaves it as it is
    first: int = 0
    end: int = 0
    rows: int = 0  # events in the log, superseded ones included


def _key(number: int, part: int = 0) -> bytes:
    return _LOG_KEY.pack(b"log", number, part)


class Store:
    """A data folder's log. Every write is atomic and synced. One thread may write at a time."""

    def __init__(self, folder: Path, *, read_only: bool = False) -> None:
        self.folder, self.read_only = Path(folder), read_only
        if self.folder.is_file():
            raise StoreError(f"{self.folder} is a file, and a store is a folder")
        if (self.folder / PARTIAL).exists():
            raise StoreError(f"{self.folder} holds an unfinished backup or restore; redo it")
        self._database = Database(self.folder / DATABASE, read_only)
        self.meta = Meta(secrets.token_bytes(16), FORMAT)
        self.is_sure = False
        """Whether `meta` is known to be the disk's."""
        self._may_hold_draft = True
        try:
            self.refresh()
            if self.meta.format < FORMAT and not read_only:
                self.rewrite(self.batches())
            elif not self._database.writes and not read_only:
                self.append(Batch())
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def position(self) -> Position | None:
        return self.meta.position

    @property
    def scale(self) -> Scale | None:
        return self.meta.scale

    def refresh(self) -> None:
        """After a write that failed or was interrupted, learn whether it happened."""
        if not self.is_sure:
            if stored := self._database.read_afresh(_META):
                self.meta = msgspec.msgpack.decode(stored, type=Meta)
            if self.meta.format == 1:  # It kept neither of these.
                newest = format_1.newest(self._read(format_1.unpack))
                self.meta = replace(self.meta, newest=newest[0], clock=max(newest))
            self.is_sure = True

    def require_writable(self) -> None:
        self._database.require_writable()

    def append(self, batch: Batch, position: Position | None = None, **changes: Any) -> None:
        """Store a batch, the position that it reaches, and changes to `meta`.

        With no position it is a local write.
        """
        self.refresh()
        writes, meta = WriteBatch(raw_mode=True), self.meta
        if self._may_hold_draft:
            writes.delete_range(_key(meta.end), _key(_LAST))
        if position:
            changes["position"] = replace(
                position, offsets=dict(position.offsets), clocks=dict(position.clocks)
            )
        if size := len(batch):
            for end, part in enumerate(batch.parts(), meta.end + 1):
                _put(writes, end - 1, part)
            changes["end"], changes["rows"] = end, meta.rows + size
            changes["appended"] = meta.appended + 1
            changes["local_writes"] = meta.local_writes or not position
        self._write(writes, replace(meta, **changes))
        self._may_hold_draft = False

    def batches(self, users: set[str] | None = None) -> Iterator[Batch]:
        """The log in order. Raises, rather than ending early, if any of it cannot be read.

        Given `users`, other users' rows may be left out.
        """
        self.refresh()
        if self.meta.format == 1:
            return format_1.upgraded(self._read(format_1.unpack), self.meta.salt)
        return (unpack(packed, users) for packed in self._read(decode))

    def others(self) -> list[Other]:
        """The log's events besides its rows."""
        self.refresh()
        batches = self.batches() if self.meta.format == 1 else self._read(decode_others)
        return [event for batch in batches for event in batch.others]

    def rewrite(
        self, batches: Iterable[Batch], of: Meta | None = None, turn: Turn = nullcontext
    ) -> None:
        """Replace the log by a snapshot. Until the last write, the old log stands alone.

        Other threads may append between its turns. All that came since the moment that the
        snapshot is `of` is put after it.
        """
        with turn():
            self._may_hold_draft = True
            self.append(Batch())  # Clears an earlier draft.
            of = of or self.meta
        first = end = of.end + _DRAFT
        rows = 0
        try:
            for batch in filter(len, batches):
                _put(writes := WriteBatch(raw_mode=True), end, batch)
                with turn():
                    self._write(writes, self.meta)
                end, rows = end + 1, rows + len(batch)
            with turn():
                meta, writes = self.meta, WriteBatch(raw_mode=True)
                for key, part in self._database.scan(_key(of.end), _key(meta.end)):
                    _, number, place = _LOG_KEY.unpack(key)
                    writes.put(_key(end + number - of.end, place), part)
                writes.delete_range(_key(0), _key(first))
                end, rows = end + meta.end - of.end, rows + meta.rows - of.rows
                self._write(writes, replace(meta, format=FORMAT, first=first, end=end, rows=rows))
        except BaseException as error:
            with suppress(StoreError), turn():
                self._may_hold_draft = True
                if isinstance(error, StoreError):  # Give the draft's room back, if the disk allows.
                    self.append(Batch())
                    self._database.compact(_key(first), _key(_LAST))
            raise

    def scrub(self, turn: Turn = nullcontext) -> None:
        """Erase from every file what `rewrite` dropped. Other threads may append meanwhile."""
        self._database.scrub(turn)

    def backup(self, folder: Path) -> None:
        """Copy the store and its models into a new or empty folder."""
        copy_folder(self.folder, self._database.scan(), Path(folder), self.meta.format)

    def close(self) -> None:
        """Release the folder."""
        self._database.close()

    def _read(self, decode: Callable[[bytearray], Any]) -> Iterator[Any]:
        meta, count, rows = self.meta, 0, 0
        values = self._database.scan(_key(meta.first), _key(meta.end))
        for _, parts in groupby(values, lambda value: value[0][:-4]):
            value = bytearray()
            for _, part in parts:
                value += part
            try:
                batch = decode(value)
            except ValueError as error:
                raise damaged(self.folder / DATABASE, error) from None
            count, rows = count + 1, rows + len(batch)
            yield batch
        self._database.require_open()  # Closing ends a scan early too, and that is no damage.
        if (count, rows) != (meta.end - meta.first, meta.rows):
            raise damaged(self.folder / DATABASE, f"it holds {rows} of {meta.rows} events")

    def _write(self, writes: WriteBatch, meta: Meta) -> None:
        writes.put(_META, msgspec.msgpack.encode(meta))
        self.is_sure = False
        self._database.write(writes)
        self.meta = meta
        self.is_sure = True


def _put(writes: WriteBatch, number: int, batch: Batch) -> None:
    value = pack(batch)
    for part, start in enumerate(range(0, len(value), PART_BYTES)):
        writes.put(_key(number, part), value[start : start + PART_BYTES])


def restore(backup: Path, folder: Path) -> None:
    """Make a new or empty folder a copy of a backup, its models included."""
    with Store(backup, read_only=True) as source:
        source.backup(folder)
