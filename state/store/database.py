"""An open RocksDB database whose writes are synced and counted, and which outlasts a failed one."""

import ctypes
import os
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from threading import RLock
from typing import Any
from weakref import WeakSet

from rocksdict import BottommostLevelCompaction, CompactOptions, Rdict, WriteBatch

from toprecs.state.store import rocks
from toprecs.state.store.rocks import explained
from toprecs.stream.errors import StoreError

Turn = Callable[[], AbstractContextManager[Any]]
"""Keeps other writers out while it is entered."""


class Database:
    def __init__(self, path: Path, read_only: bool) -> None:
        self._path, self._read_only = path, read_only
        self._handle: Rdict | None = None
        self._scans: WeakSet[Generator[Any, None, None]] = WeakSet()
        self._is_closed = self._is_inherited = False
        self._has_failed = False  # RocksDB then refuses all writes until it is opened again.
        self._compacting = RLock()  # The handle cannot be closed meanwhile.
        self.writes = 0
        _databases.add(self)

    def require_open(self) -> None:
        if self._is_closed:
            raise StoreError(f"the store in {self._path.parent} is closed")

    def require_writable(self) -> None:
        self.require_open()
        if self._read_only:
            raise StoreError(f"the store in {self._path.parent} is open for reading only")
        if self._is_inherited:
            raise StoreError(
                f"the store in {self._path.parent} was opened before this process was forked, so "
                "only the parent may write to it; send the events there, or to `toprecs serve`"
            )

    def read_afresh(self, key: bytes) -> bytes | None:
        """A value, once any write that was cut short is known to be durable or absent."""
        with explained(self._path):
            handle = self._opened()
            if not (self._read_only or self._is_inherited):
                handle.flush_wal(True)
            self.writes = rocks.count_writes(handle)
            value: bytes | None = handle.get(key)
        return value

    def write(self, changes: WriteBatch) -> None:
        self.require_writable()
        changes.put(rocks.WRITES, (self.writes + 1).to_bytes(8))
        with explained(self._path):
            handle = self._opened()
            try:
                handle.write(changes)
                handle.flush_wal(True)  # Unlike a synced `write`, this lets other threads run.
            except Exception:
                self._has_failed = True
                del handle  # Kept by the traceback, it would keep the lock.
                raise
            self.writes += 1
            self._receipt.seek(0)
            self._receipt.write(rocks.receipt(self.writes))

    def scan(self, *bounds: bytes) -> Iterator[tuple[bytes, bytes]]:
        def values() -> Generator[tuple[bytes, bytes], None, None]:
            with explained(self._path):
                yield from rocks.scan(handle, *bounds)

        with explained(self._path):
            handle = self._opened()
        self._scans.add(scan := values())
        return scan

    def compact(self, start: bytes, end: bytes) -> None:
        """Rewrite the files that hold these keys, leaving out what was deleted."""
        self.require_writable()
        with explained(self._path):
            self._opened()
            self._has_failed = True  # `compact_range` hides its errors.
            self._replace_files(start, end)

    def scrub(self, turn: Turn) -> None:
        """Erase from every file what was deleted, and check that no older file is left."""
        self.require_writable()
        with explained(self._path):
            with turn():
                self._opened()
            try:
                old = self._replace_files(None, None)
            except Exception:
                self._has_failed = True
                raise
            if any(map(Path.exists, old)):
                with turn():
                    self._has_failed = True
                    self._opened()  # Opening again waits until the replaced files are deleted.
            if any(map(Path.exists, old)):
                raise StoreError(
                    f"could not rewrite the files in {self._path.parent}; is the disk full?"
                )

    def close(self) -> None:
        self._is_closed = True
        self._release()

    def _replace_files(self, start: bytes | None, end: bytes | None) -> list[Path]:
        """Returns the files that held data before."""
        everything = CompactOptions()
        everything.set_bottommost_level_compaction(BottommostLevelCompaction.force())
        with self._compacting:
            if self._handle is None:
                raise StoreError(f"a write to {self._path.parent} has just failed")
            logs = list(filter(_holds_data, self._path.glob("*.log")))
            self._handle.flush()  # Retires the write-ahead log.
            tables = [self._path / file["name"].lstrip("/") for file in self._handle.live_files()]
            self._handle.compact_range(start, end, everything)
        return logs + tables

    def _opened(self) -> Rdict:
        self.require_open()
        if self._has_failed and not self._is_inherited:
            self._release()
            self._has_failed = False
        if self._handle is None and (self._read_only or self._is_inherited):
            self._handle = rocks.open_reader(self._path)
        elif self._handle is None:
            self._path.mkdir(parents=True, exist_ok=True)
            handle = rocks.open_writer(self._path)
            self._receipt = (self._path / rocks.RECEIPT).open("r+b", buffering=0)
            self._handle = handle
        return self._handle

    def _release(self) -> None:
        with self._compacting:
            handle, self._handle = self._handle, None
        for scan in list(self._scans):  # A cursor left open would keep the lock.
            scan.close()
        if handle is not None and not (self._read_only or self._is_inherited):
            self._receipt.close()
            with suppress(Exception):  # Only a flush can fail, and the synced log holds its data.
                handle.close()

    def disown(self) -> None:
        """In a forked child. Freeing the handle there would flush into the parent's files."""
        self._is_inherited = True
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._handle))


def _holds_data(path: Path) -> bool:
    with suppress(FileNotFoundError):
        return path.stat().st_size > 0
    return False


_databases: WeakSet[Database] = WeakSet()


def _after_fork() -> None:
    for database in _databases:
        database.disown()
    # At exit RocksDB waits for background threads that a child lacks, and hangs or crashes. So
    # once Python has finished, leave without running C's remaining exit handlers.
    if hasattr(libc := ctypes.CDLL(None), "on_exit"):
        libc.on_exit(libc._exit, None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
