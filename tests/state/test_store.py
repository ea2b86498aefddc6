import os
import random
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from disks import contents, full_disk
from rocksdict import Options, Rdict

from toprecs.state.store import log as store_module
from toprecs.state.store.log import Batch, Position, Store, restore
from toprecs.state.store.rocks import StoreInUse
from toprecs.stream.errors import StoreError
from toprecs.stream.events import Describe, Rate, Trust
from toprecs.stream.ratings import CLICK, UNRATED, Ratings

SCALE = (1.0, 5.0)


def one(user):
    return Batch(Ratings.of([Rate(str(user), "alien", 4.0, time=1.0)]), np.ones(1))


def many(rows, ratings=(1.0, 2.0), times=(0.0,)):
    rng = np.random.default_rng(0)
    user, item = (rng.integers(size, size=rows, dtype=np.int32) for size in (70_000, 3))
    ids = list(map(str, range(70_000)))
    columns = rng.choice(ratings, rows), rng.choice(times, rows)
    return Batch(Ratings(ids, ids[:3], user, item, *columns), np.ones(rows))


def at(offset):
    return Position("ratings", "id", {0: offset})


def users(store):
    return [user for batch in store.batches() for user in batch.ratings.users]


@pytest.fixture
def crashed(tmp_path):
    """A store as a kill leaves it: users 0 to 19 in a table file, 20 to 39 only in the log."""
    for start in (0, 20):
        with Store(tmp_path / "live") as store:
            for user in range(start, start + 20):
                store.append(one(user), at(user + 1), scale=SCALE)
            if start:
                return shutil.copytree(tmp_path / "live", tmp_path / "crashed")


def test_everything_written_is_read_back_after_reopening(tmp_path):
    notes = [Describe("heat", "Heat", ["crime"], False, time=2.0), Trust("a", "b", 0.5, time=3.0)]
    with Store(tmp_path) as store:
        assert (store.position, store.scale, store.meta.local_writes) == (None, None, False)
        store.append(Batch(one("ann").ratings, np.ones(1), notes), at(7), scale=SCALE)
        salt = store.meta.salt
    with Store(tmp_path) as store:
        [batch] = store.batches()
        assert list(batch.ratings.events()) == [Rate("ann", "alien", 4.0, time=1.0)]
        assert batch.others == notes
        assert (store.position, store.scale, store.meta.salt) == (at(7), SCALE, salt)
        assert (store.meta.end, store.meta.rows, store.meta.local_writes) == (1, 3, False)


@pytest.mark.parametrize(
    ("ratings", "times"),
    [
        ((1.0, 5.0), (0.0,)),
        ((0.5, CLICK, UNRATED), (1.7e9, 3.0)),
        ((-1.0, 256.0), (2.0**32, 1.0)),
        ((3.7, 1e300, UNRATED), (1.7e9 + 1e-6,)),
    ],
)
def test_a_batch_of_many_parts_keeps_every_value(tmp_path, ratings, times):
    batch = many(200_000, ratings, times)
    with Store(tmp_path) as store:
        store.append(batch, None, scale=SCALE)
        store.append(one("ann"), None, scale=SCALE)
        read, last = store.batches()
    for name in ("user", "item", "rating", "time"):
        column = getattr(read.ratings, name)
        np.testing.assert_array_equal(column, getattr(batch.ratings, name), strict=True)
        assert column.flags.writeable and column.flags.aligned
    assert list(last.ratings.users) == ["ann"]


def test_an_empty_batch_only_moves_the_position(tmp_path):
    with Store(tmp_path) as store:
        position = at(5)
        store.append(Batch(), position, scale=SCALE)
        position.offsets[0] = 99
        store.append(Batch(), None, scale=SCALE)
        assert (store.position, store.meta.end, store.meta.local_writes) == (at(5), 0, False)
        store.append(one("ann"), None, scale=SCALE)
        assert (store.position, store.meta.local_writes) == (at(5), True)


def test_rewrite_and_scrub_erase_what_was_dropped(tmp_path):
    for _ in range(2):
        with Store(tmp_path) as store:
            store.append(one("secret-user"), at(1), scale=SCALE)
    with Store(tmp_path) as store:
        store.append(one("secret-user"), at(2), scale=SCALE)
        store.rewrite([one("kept")])
        assert b"secret-user" in contents(tmp_path)
        store.scrub()
        assert b"secret-user" not in contents(tmp_path)
        store.append(one("later"), at(3), scale=SCALE)
    with Store(tmp_path) as store:
        assert (users(store), store.meta.rows, store.meta.local_writes) == (
            ["kept", "later"],
            2,
            False,
        )


def test_an_interrupted_rewrite_drops_nothing(tmp_path):
    def snapshot():
        yield one("a")
        raise KeyboardInterrupt

    with Store(tmp_path) as store:
        store.append(one("a"), None, scale=SCALE)
        store.append(one("b"), None, scale=SCALE)
        with pytest.raises(KeyboardInterrupt):
            store.rewrite(snapshot())
    with Store(tmp_path) as store:
        assert users(store) == ["a", "b"]
        store.append(one("c"))
        store.scrub()
        assert users(store) == ["a", "b", "c"]


@pytest.mark.parametrize("read_only", [False, True])
@pytest.mark.parametrize("pattern", ["*.log", "*.sst", "MANIFEST-*", "CURRENT", "RECEIPT"])
def test_damage_never_loses_data_silently(crashed, tmp_path, pattern, read_only):
    [file] = (crashed / "rocksdb").glob(pattern)
    whole, rng = file.read_bytes(), random.Random(0)
    flips = [0, 4, len(whole) - 1, *rng.sample(range(len(whole)), 8)]
    versions = [whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :] for at in flips]
    refusals = 0
    for number, version in enumerate([None, b"", whole[:-3], whole[: len(whole) // 2], *versions]):
        folder = shutil.copytree(crashed, tmp_path / str(number))
        victim = folder / "rocksdb" / file.name
        victim.unlink() if version is None else victim.write_bytes(version)
        try:
            with Store(folder, read_only=read_only) as store:
                assert users(store) == list(map(str, range(40)))
        except StoreError as error:
            refusals += 1
            assert str(folder) in str(error)
            if pattern != "*.sst":  # Putting the file back mends it, so the refusal harmed nothing.
                victim.write_bytes(whole)
                with Store(folder, read_only=True) as store:
                    assert len(users(store)) == 40
    assert refusals >= 4


def test_a_torn_last_write_was_never_acknowledged_so_the_store_opens(tmp_path):
    with Store(tmp_path / "live") as store:
        store.append(one("whole"), at(1), scale=SCALE)
        receipt = (tmp_path / "live/rocksdb/RECEIPT").read_bytes()
        store.append(one("torn"), at(2), scale=SCALE)
        folder = shutil.copytree(tmp_path / "live", tmp_path / "crashed")
    (folder / "rocksdb/RECEIPT").write_bytes(receipt)
    [log] = folder.glob("rocksdb/*.log")
    log.write_bytes(log.read_bytes()[:-30])
    with Store(folder) as store:
        assert (users(store), store.position) == (["whole"], at(1))


WRITER = """
import sys
import numpy as np
from toprecs.state.store.log import *
from toprecs.stream.events import Rate
from toprecs.stream.ratings import Ratings
store = Store(sys.argv[1])
while True:
    count = store.meta.rows + 1
    batch = Batch(Ratings.of([Rate(str(count), "x" * 500, 1.0, time=0.0)]), np.ones(1))
    store.append(batch, Position("t", None, {0: count}))
    print(count, flush=True)
"""


def test_a_second_process_is_refused_and_a_kill_loses_nothing(tmp_path):
    rng = random.Random(0)
    for _ in range(3):
        command = [sys.executable, "-c", WRITER, tmp_path]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as writer:
            try:
                lines = [writer.stdout.readline() for _ in range(rng.randrange(1, 50))]
                with pytest.raises(StoreInUse, match="in use"):
                    Store(tmp_path)
            finally:
                writer.send_signal(signal.SIGKILL)
            acknowledged = int((lines + writer.stdout.readlines())[-1])
        with Store(tmp_path) as store:
            assert store.position.offsets[0] == store.meta.rows >= acknowledged
            assert users(store) == [str(count + 1) for count in range(store.meta.rows)]


def test_a_second_writer_is_refused_by_any_spelling_of_the_path(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "data")
    with Store(tmp_path / "data"), pytest.raises(StoreInUse):
        Store(tmp_path / "link")
    Store(tmp_path / "link").close()


def test_closing_releases_the_folder_even_halfway_through_a_read(tmp_path):
    with Store(tmp_path) as store:
        for user in range(3):
            store.append(one(user), None, scale=SCALE)
        unfinished = store.batches()
        next(unfinished)
    Store(tmp_path).close()
    with pytest.raises(StoreError, match="closed"):
        store.append(one("late"), None, scale=SCALE)


def test_readers_see_whole_states_beside_a_writer_that_keeps_replacing_its_files(tmp_path):
    def write():
        for user in range(20):
            store.append(one(user), None, scale=SCALE)
            store.scrub()

    with Store(tmp_path) as store, ThreadPoolExecutor(1) as thread:
        writing, acknowledged = thread.submit(write), 0
        while acknowledged < 20 and not (writing.done() and writing.exception()):
            acknowledged = store.meta.rows
            with Store(tmp_path, read_only=True) as reader:
                assert reader.meta.rows >= acknowledged
                assert users(reader) == list(map(str, range(reader.meta.rows)))
        writing.result()


def test_a_reader_neither_creates_nor_writes(tmp_path):
    for folder in (tmp_path, tmp_path / "missing"):
        with pytest.raises(StoreError, match="holds no toprecs store"):
            Store(folder, read_only=True)
    assert not list(tmp_path.iterdir())
    Store(tmp_path).close()
    with Store(tmp_path, read_only=True) as reader, pytest.raises(StoreError, match="reading only"):
        reader.append(one("ann"), None, scale=SCALE)


def test_a_reader_needs_no_right_to_write(crashed, monkeypatch):
    (crashed / "rocksdb/rocksdict-config.json").write_text("untouched")
    monkeypatch.setattr(os, "access", lambda *_, **__: False)  # Modes do not stop root.
    with Store(crashed, read_only=True) as store:
        assert len(users(store)) == 40
    assert (crashed / "rocksdb/rocksdict-config.json").read_text() == "untouched"


def test_a_full_disk_refuses_the_write_and_the_store_goes_on_once_there_is_room(tmp_path):
    batch = many(100_000)
    with Store(tmp_path) as store:
        store.append(one("before"), at(1), scale=SCALE)
        with full_disk(200_000):
            for _ in range(2):
                with pytest.raises(StoreError, match="disk is full"):
                    store.append(batch, at(2), scale=SCALE)
        assert store.position == at(1)
        store.append(one("after"), at(3), scale=SCALE)
    with Store(tmp_path) as store:
        assert users(store) == ["before", "after"]


def test_a_rewrite_that_fills_the_disk_leaves_nothing_behind(tmp_path):
    with Store(tmp_path) as store:
        store.append(one("before"))
        with full_disk(600_000), pytest.raises(StoreError, match="disk is full"):
            store.rewrite([many(20_000)] * 9)
        store.append(one("after"))
        assert users(store) == ["before", "after"]
        assert len(list(store._database.scan(b"log", b"loh"))) == 2


def test_a_full_disk_fails_a_scrub_and_a_backup_aloud(tmp_path):
    with Store(tmp_path / "data") as store:
        store.append(one("secret-user"), None, scale=SCALE)
        store.scrub()
        store.rewrite([many(100_000)])
        store._database._opened().flush()
        with full_disk(200_000):
            with pytest.raises(StoreError, match="disk"):
                store.scrub()
            with pytest.raises(StoreError, match="disk is full"):
                store.backup(tmp_path / "copy")
        assert not list((tmp_path / "copy").iterdir())
        store.scrub()
        assert b"secret-user" not in contents(tmp_path)


def test_a_newer_format_is_refused_untouched(crashed):
    (crashed / "rocksdb/RECEIPT").write_text("toprecs store, format 3, and more")
    before = contents(crashed)
    with pytest.raises(StoreError, match=r"format 3.*upgrade"):
        Store(crashed)
    assert contents(crashed) == before


def test_what_is_not_a_store_is_refused(tmp_path):
    (tmp_path / "file").write_text("text")
    with pytest.raises(StoreError, match="is a file"):
        Store(tmp_path / "file")
    foreign = Rdict(str(tmp_path / "rocksdb"), Options(raw_mode=True))
    foreign[b"key"] = b"value"
    foreign.close()
    with pytest.raises(StoreError, match="not a toprecs store"):
        Store(tmp_path)


def test_a_backup_restores_with_its_position_and_models(crashed, tmp_path):
    (crashed / "models").mkdir()
    (crashed / "models/mf.npz").write_bytes(b"model")
    with Store(crashed) as store:
        store.backup(tmp_path / "backup")
        store.append(one("later"), at(41), scale=SCALE)
        for taken in (tmp_path / "backup", crashed, crashed / "inside"):
            with pytest.raises(StoreError, match=r"not empty|inside"):
                store.backup(taken)
    restore(tmp_path / "backup", tmp_path / "new")
    with Store(tmp_path / "new") as restored:
        assert (len(users(restored)), restored.position, restored.meta.salt) == (
            40,
            at(40),
            store.meta.salt,
        )
    assert (tmp_path / "new/models/mf.npz").read_bytes() == b"model"


def test_an_unfinished_backup_is_no_store_and_can_be_redone(crashed, tmp_path):
    shutil.copytree(crashed / "rocksdb", tmp_path / "backup" / store_module.PARTIAL)
    for read_only in (False, True):
        with pytest.raises(StoreError, match="unfinished"):
            Store(tmp_path / "backup", read_only=read_only)
    restore(crashed, tmp_path / "backup")
    assert [path.name for path in Path(tmp_path / "backup").iterdir()] == ["rocksdb"]


def test_a_damaged_store_is_not_backed_up(tmp_path):
    with Store(tmp_path / "data") as store:
        store.append(many(300_000), None, scale=SCALE)
    [table] = tmp_path.glob("data/rocksdb/*.sst")
    with table.open("r+b") as file:
        file.seek(1_100_000)
        file.write(b"damage")
    with pytest.raises(StoreError, match="data is damaged"):
        restore(tmp_path / "data", tmp_path / "copy")
    assert not list((tmp_path / "copy").iterdir())
