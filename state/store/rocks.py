"""Opening RocksDB so that damage is always noticed, and reading it so that errors are too.

RocksDB cannot tell a damaged or missing write-ahead log from a write torn by a crash: it opens
without the tail in both cases. So a small receipt file beside it counts the acknowledged writes,
and a database that holds fewer than its receipt says is refused.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from rocksdict import AccessType, DBCompressionType, DBRecoveryMode, Options, Rdict, ReadOptions

from toprecs.stream.errors import StoreError, ToprecsError

FORMAT = 2
DATABASE = "rocksdb"
RECEIPT = "RECEIPT"
WRITES = b"writes"
"""The key of the database's own count of its writes."""


class StoreInUse(StoreError):
    """Another writer holds the data folder."""


def damaged(path: Path, cause: object) -> StoreError:
    """The error for a database that cannot be trusted."""
    return StoreError(
        f"the store in {path.parent} is damaged ({cause}); restore a backup into a new folder "
        "with `toprecs restore`, or start an empty one from the ratings topic"
    )


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Turn rocksdict's bare exceptions, and the system's, into errors that say what to do."""
    try:
        yield
    except Exception as error:
        if isinstance(error, ToprecsError) or not (
            type(error) is Exception or isinstance(error, OSError)
        ):
            raise
        cause, folder = str(error), path.parent
        if re.search("lock hold by|While lock file|Failed to create lock", cause):
            raise StoreInUse(f"the store in {folder} is in use by another writer") from None
        if re.search("No space left|File too large|quota exceeded", cause):
            raise StoreError(f"the disk is full, so {folder} took no write ({cause})") from None
        if re.search("Corruption|No such file|does not exist|Invalid argument", cause):
            raise damaged(path, cause) from None
        raise StoreError(f"cannot use the store in {folder}: {cause}") from None


def receipt(writes: int, version: int = FORMAT) -> bytes:
    """The receipt's text. It has one length, so that it is overwritten in place."""
    return b"toprecs store, format %d, %020d writes\n" % (version, writes)


def acknowledged(path: Path) -> int | None:
    """The writes that the receipt counts, or None if no store was ever completed here."""
    text = (path / RECEIPT).read_bytes() if (path / RECEIPT).exists() else b""
    if not text:
        return None
    version = re.match(rb"toprecs store, format (\d+),", text)
    if version and int(version[1]) > FORMAT:
        raise StoreError(
            f"the store in {path.parent} has format {int(version[1])}, and this version of "
            f"toprecs reads up to format {FORMAT}; upgrade toprecs"
        )
    count = re.search(rb"(\d{20}) writes", text)
    if not (count and version) or text != receipt(int(count[1]), int(version[1])):
        raise damaged(path, f"{RECEIPT} is unreadable")
    return int(count[1])


def _options(create: bool = False) -> Options:
    options = Options(raw_mode=True)  # The default mode unpickles what it reads.
    options.create_if_missing(create)
    options.set_compression_type(DBCompressionType.none())
    options.set_wal_recovery_mode(DBRecoveryMode.point_in_time())
    options.set_max_open_files(-1)  # A reader keeps its files though the writer deletes them.
    options.set_write_buffer_size(2**23)  # It only gathers writes: nothing is read back from it.
    options.set_keep_log_file_num(2)
    options.set_max_log_file_size(2**20)
    return options


def open_writer(path: Path) -> Rdict:
    """The database, locked for writing; a new one if there is none."""
    exists = acknowledged(path) is not None
    # A writer deletes the files that it does not recognise, so a reader looks first.
    if exists:
        open_reader(path)
    elif (path / "CURRENT").exists() and _has_keys(_read(path)):
        raise StoreError(f"{path} is not a toprecs store: it has data but no {RECEIPT} file")
    database = Rdict(str(path.resolve()), _options(create=not exists))
    if not exists:
        write_receipt(path, 0)
    return database


def write_receipt(path: Path, writes: int, version: int = FORMAT) -> None:
    """Complete a new database."""
    with (path / RECEIPT).open("wb", buffering=0) as file:
        file.write(receipt(writes, version))
        os.fsync(file.fileno())


def open_reader(path: Path) -> Rdict:
    """The database as it stands now, even beside a writer. Drop it to close it."""
    for _ in range(100):
        if acknowledged(path) is None:
            raise StoreError(
                f"{path.parent} holds no toprecs store; name the right folder, "
                "or make one with `toprecs load` or `toprecs serve`"
            )
        files, promised = set(path.iterdir()), acknowledged(path) or 0
        try:
            database = _read(path)
            if (found := count_writes(database)) < promised:
                raise damaged(path, f"it holds {found} of {promised} acknowledged writes")
        except Exception:
            if files == set(path.iterdir()) and promised == acknowledged(path):
                raise
        else:
            # A log that the writer retired meanwhile may have been skipped without a word.
            if files <= set(path.iterdir()):
                return database
    raise StoreError(f"the store in {path.parent} is changing too fast to be read; try again")


def _read(path: Path) -> Rdict:
    own = "rocksdict-config.json"  # Even a reader rewrites this file.
    if os.access(path / own, os.W_OK, effective_ids=os.access in os.supports_effective_ids):
        return Rdict(str(path), _options(), access_type=AccessType.read_only())
    with TemporaryDirectory() as view:
        for file in path.resolve().iterdir():
            if file.name != own:
                Path(view, file.name).symlink_to(file)
        return Rdict(view, _options(), access_type=AccessType.read_only())


def copy_database(values: Iterable[tuple[bytes, bytes]], path: Path, version: int) -> None:
    """Make a database of these keys and values, which are in the format `version`."""
    target = Rdict(str(path), _options(create=True))
    try:
        for key, value in values:
            target[key] = value
        target.flush()
        write_receipt(path, count_writes(target), version)
    finally:
        target.close()


def count_writes(database: Rdict) -> int:
    """How many writes the database holds."""
    return int.from_bytes(database.get(WRITES) or b"")


def _has_keys(database: Rdict) -> bool:
    return next(scan(database), None) is not None


def scan(
    database: Rdict, start: bytes = b"", end: bytes = b"\xff"
) -> Iterator[tuple[bytes, bytes]]:
    """Keys and values in order. rocksdict's own `items` ends silently at a damaged block."""
    options = ReadOptions()
    options.fill_cache(False)  # type: ignore[call-arg]
    cursor = database.iter(options)
    try:
        cursor.seek(start)
        while cursor.valid() and cursor.key() < end:
            yield cursor.key(), cursor.value()
            cursor.next()
        cursor.status()
    finally:
        del cursor  # Kept by a traceback, it would keep the database locked.
