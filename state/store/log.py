"""The durable facts: a log of batches in RocksDB, and the place in Kafka that they reach."""

import secrets
import struct
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any, Self
from weakref import WeakSet

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from rocksdict import BottommostLevelCompaction, CompactOptions, Rdict, WriteBatch

from toprecs.state.store import rocks as database
from toprecs.state.store.backup import PARTIAL, copy_folder
from toprecs.state.store.codec import Batch, pack, unpack
from toprecs.state.store.rocks import DATABASE, FORMAT, damaged, explained
from toprecs.stream.errors import StoreError
from toprecs.stream.events import Scale

__all__ = ["DATABASE", "FORMAT", "Batch", "Position", "Store", "restore"]

PART_BYTES = 2**20
_META = b"meta"
_LOG_KEY = struct.Struct(">3sQI")  # "log", the batch's number, the part's number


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


class _Meta(Struct, frozen=True):
    """Written with every batch. The log holds exactly the batches numbered `first` to `end` - 1."""

    salt: bytes
    scale: Scale | None = None
    position: Position | None = None
    local_writes: bool = False
    first: int = 0
    end: int = 0
    rows: int = 0


def _key(number: int, part: int = 0) -> bytes:
    return _LOG_KEY.pack(b"log", number, part)


class Store:
    """A data folder's log. Every write is atomic and synced. One thread may write at a time."""

    def __init__(self, folder: Path, *, read_only: bool = False) -> None:
        self.folder = Path(folder)
        self.read_only = read_only
        self._path = self.folder / DATABASE
        self._database: Rdict | None = None
        self._failed = False
        self._scans: WeakSet[Generator[Any, None, None]] = WeakSet()
        if self.folder.is_file():
            raise StoreError(f"{self.folder} is a file, and a store is a folder")
        with explained(self._path):
            if (self.folder / PARTIAL).exists():
                raise StoreError(f"{self.folder} holds an unfinished backup or restore; redo it")
            self._open()
            self._writes = database.count_writes(self._opened())
            stored = self._opened().get(_META)
        if stored:
            self._meta = msgspec.msgpack.decode(stored, type=_Meta)
        else:
            self._meta = _Meta(salt=secrets.token_bytes(16))
            if not read_only:
                self._write(self._meta)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def position(self) -> Position | None:
        """Where the last batch from Kafka ended."""
        return self._meta.position

    @property
    def local_writes(self) -> bool:
        """Whether any batch came from elsewhere than Kafka."""
        return self._meta.local_writes

    @property
    def scale(self) -> Scale | None:
        """The scale stored with the data."""
        return self._meta.scale

    @property
    def salt(self) -> bytes:
        """This store's key for hashing forgotten ids."""
        return self._meta.salt

    @property
    def batch_count(self) -> int:
        """The batches in the log."""
        return self._meta.end - self._meta.first

    @property
    def row_count(self) -> int:
        """The events in the log, superseded ones included."""
        return self._meta.rows

    def set_scale(self, scale: Scale) -> None:
        """Store the scale."""
        self._write(replace(self._meta, scale=scale))

    def append(self, batch: Batch, position: Position | None, scale: Scale | None) -> None:
        """Store a batch with the position that it reaches. With no position it is a local write."""
        meta = replace(self._meta, scale=scale or self.scale)
        if position is not None:
            meta = replace(meta, position=replace(position, offsets=dict(position.offsets)))
        elif batch:
            meta = replace(meta, local_writes=True)
        self._write(meta, batch)

    def batches(self) -> Iterator[Batch]:
        """The log in order. Raises, rather than ending early, if any of it cannot be read."""
        meta, count, rows = self._meta, 0, 0
        values = self._scan(_key(meta.first), _key(meta.end))
        for _, parts in groupby(values, lambda value: value[0][:-4]):
            try:
                batch = unpack(b"".join([part for _, part in parts]))
            except ValueError as error:
                raise damaged(self._path, error) from None
            count, rows = count + 1, rows + len(batch)
            yield batch
        self._opened()  # Closing ends a scan early too, and that is no damage.
        if (count, rows) != (meta.end - meta.first, meta.rows):
            raise damaged(self._path, f"it holds {rows} of {meta.rows} events")

    def rewrite(self, batches: Iterable[Batch]) -> None:
        """Replace the log by a snapshot. Replay is idempotent, so a crash may leave both."""
        old = self._meta
        for batch in batches:
            self._write(self._meta, batch)
        self._write(replace(self._meta, first=old.end, rows=self._meta.rows - old.rows))

    def scrub(self) -> None:
        """Erase from every file what `rewrite` dropped."""
        everything = CompactOptions()
        everything.set_bottommost_level_compaction(BottommostLevelCompaction.force())
        with explained(self._path):
            live = self._writable()
            self._failed = True
            live.flush()  # Retires the write-ahead log.
            live.compact_range(None, None, everything)
            # `compact_range` hides its errors, so count what the files still hold.
            held = sum(file["num_entries"] for file in live.live_files())
            if held != sum(1 for _ in database.scan(live)):
                raise StoreError(f"could not rewrite the files in {self.folder}; is the disk full?")
            self._reopen()  # Waits until the replaced files are deleted.

    def backup(self, folder: Path) -> None:
        """Copy the store and its models into a new or empty folder."""
        copy_folder(self.folder, self._scan(), Path(folder))

    def close(self) -> None:
        """Release the folder."""
        closing, self._database = self._database, None
        self._failed = False
        for scan in list(self._scans):  # A cursor left open would keep the lock.
            scan.close()
        if closing is not None and not self.read_only:
            self._receipt.close()
            with suppress(Exception):  # Only a flush can fail, and the synced log holds its data.
                closing.close()

    def _scan(self, *bounds: bytes) -> Iterator[tuple[bytes, bytes]]:
        def values() -> Generator[tuple[bytes, bytes], None, None]:
            with explained(self._path):
                yield from database.scan(opened, *bounds)

        with explained(self._path):
            opened = self._opened()
        self._scans.add(scan := values())
        return scan

    def _open(self) -> None:
        if self.read_only:
            self._database = database.open_reader(self._path)
        else:
            self._path.mkdir(parents=True, exist_ok=True)
            opened = database.open_writer(self._path)
            self._receipt = (self._path / database.RECEIPT).open("r+b", buffering=0)
            self._database = opened

    def _opened(self) -> Rdict:
        if self._failed:
            self._reopen()
        if self._database is None:
            raise StoreError(f"the store in {self.folder} is closed")
        return self._database

    def _writable(self) -> Rdict:
        if self.read_only:
            raise StoreError(f"the store in {self.folder} is open for reading only")
        return self._opened()

    def _reopen(self) -> None:
        """After a failed write RocksDB refuses all others until it is opened again."""
        self.close()
        self._failed = True
        self._open()
        self._failed = False
        if database.count_writes(self._opened()) != self._writes:
            self.close()
            raise StoreError(f"the store in {self.folder} changed during a fault; open it again")

    def _write(self, meta: _Meta, batch: Batch | None = None) -> None:
        changes = WriteBatch(raw_mode=True)
        if batch:
            _put_parts(changes, meta.end, pack(batch))
            meta = replace(meta, end=meta.end + 1, rows=meta.rows + len(batch))
        if meta.first > self._meta.first:
            changes.delete_range(_key(0), _key(meta.first))
        changes.put(_META, msgspec.msgpack.encode(meta))
        changes.put(database.WRITES, (self._writes + 1).to_bytes(8))
        with explained(self._path):
            live = self._writable()
            self._failed = True  # Until the end, so that Ctrl-C in between is noticed too.
            live.write(changes)
            live.flush_wal(True)  # Unlike a synced `write`, this lets other threads run.
            self._receipt.seek(0)
            self._receipt.write(database.receipt(self._writes + 1))
            self._meta, self._writes, self._failed = meta, self._writes + 1, False


def _put_parts(changes: WriteBatch, number: int, value: bytes) -> None:
    for part, start in enumerate(range(0, len(value), PART_BYTES)):
        changes.put(_key(number, part), value[start : start + PART_BYTES])


def restore(backup: Path, folder: Path) -> None:
    """Make a new or empty folder a copy of a backup, its models included."""
    with Store(backup, read_only=True) as source:
        source.backup(folder)
