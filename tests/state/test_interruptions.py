"""A write is whole or absent wherever it is cut short, and a forked child cannot harm a store."""

import itertools
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import msgspec
import pytest
from interrupting import interrupted
from oracle import Oracle

from toprecs import Recommender, StoreError
from toprecs.state.store.log import Store

ROOT = Path(__file__).parents[2]

BEFORE = [
    *({"user": user, "item": item, "rating": 5, "time": 1} for user in "ab" for item in "xyz"),
    {"type": "item", "item": "z", "title": "Z", "hidden": True, "time": 1},
    {"type": "forget", "user": "gone", "time": 1},
]


def write(number):
    """New ids and every kind of change. The items are few, so that the oracle stays quick."""
    user, time = f"u{number}", number + 2
    return [
        {"user": user, "item": "x", "action": "purchase", "session": user, "time": time},
        {"user": f"c{number}", "item": f"i{number % 7}", "rating": 4, "time": time},
        {"type": "merge", "user": user, "from": f"c{number}", "time": time},
        {"type": "forget", "user": f"u{number - 3}", "time": time},
        {"type": "item", "item": f"i{number % 7}", "title": user, "time": time},
    ]


@pytest.mark.parametrize(
    ("error", "twice"), [(KeyboardInterrupt, 0), (KeyboardInterrupt, 1), (MemoryError, 0)]
)
def test_a_write_is_whole_or_absent_whichever_line_raises(error, twice, tmp_path, caplog):
    """With `twice`, the recovery that follows is cut short too, at one line after another."""
    caplog.set_level("CRITICAL", "toprecs")
    oracle = Oracle(scale=(1, 5))
    oracle.apply(BEFORE)
    with Recommender(tmp_path, scale=(1, 5), erase_within=0.5) as rec:  # Another thread writes too.
        rec.apply(BEFORE)
        rec.engine.warm_up()
        uncut = 0
        for line in itertools.count(0, 1 if error is KeyboardInterrupt and not twice else 5):
            events = write(line % 11)
            events = [event | {"time": line + 2} for event in events]
            was_cut = interrupted(lambda: rec.apply(events), line, error)  # noqa: B023
            if twice:
                interrupted(lambda: rec.recommend("a"), line * 7 % 1500)
            if any(event.time == line + 2 for event in rec.export()):
                oracle.apply(events)
            for user in ("a", events[0]["user"]):
                oracle.check(rec.recommend(user), user)
            if line % 200 == 0:
                rec.purge()
            uncut = 0 if was_cut else uncut + 1
            if uncut == 10:  # Writes differ in length.
                break
        assert line > 300 and len(oracle.events) > 50
        rec.verify()
        exported = sorted(map(msgspec.json.encode, rec.export()))
    with Recommender(tmp_path) as rec:
        assert sorted(map(msgspec.json.encode, rec.export())) == exported
        rec.rate("gone", "x", 5, time=1)
        assert not rec.engine.lookup.profile("gone")
        assert rec.engine.lookup.item("z").hidden


def test_a_migration_survives_a_kill_after_any_of_its_writes(tmp_path, monkeypatch):
    """A copy of the folder taken before a write is what a kill at that moment leaves."""
    with tarfile.open(ROOT / "tests/fixtures/format-1/files.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    shutil.rmtree(tmp_path / "local/models")
    with Recommender(tmp_path / "local", read_only=True) as rec:
        exported = list(rec.export())
    copies, write = [], Store._write

    def copy_then_write(store, *arguments):
        copies.append(shutil.copytree(store.folder, tmp_path / f"killed-{len(copies)}"))
        write(store, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Store, "_write", copy_then_write)
        Store(tmp_path / "local").close()
    assert len(copies) >= 4
    for folder, read_only in itertools.product([*copies, tmp_path / "local"], [True, False]):
        with Recommender(folder, read_only=read_only) as rec:
            assert list(rec.export()) == exported
    assert b"format 2" in (tmp_path / "local/rocksdb/RECEIPT").read_bytes()


FORKING = """
import os, sys
from toprecs import Recommender, StoreError
rec = Recommender(*sys.argv[1:], scale=(1, 5))
rec.apply({"user": user, "item": item} for user, item in ["ax", "ay", "bx"])
rec.purge()  # Starts RocksDB's background threads, which a child lacks.
rec.recommend("b")
for closes in (True, False):
    if not (child := os.fork()):
        try:
            rec.rate("child", "x", 5)
        except StoreError as error:
            assert "forked" in str(error) and rec.recommend("b")[0].item == "y"
            rec.verify()
            if closes:
                rec.close()
            sys.exit(7)
        sys.exit("a child wrote")
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
rec.rate("c", "x", 5)
rec.verify()
rec.purge()
assert rec.status().ratings == 4
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork here")
@pytest.mark.parametrize("temporary", [False, True])
def test_a_forked_child_reads_and_exits_but_cannot_write(tmp_path, temporary):
    folder = [] if temporary else [tmp_path]
    subprocess.run([sys.executable, "-c", FORKING, *folder], check=True, timeout=200)


def test_a_closed_store_answers_nothing():
    (rec := Recommender()).close()
    with pytest.raises(StoreError, match="closed"):
        rec.recommend("ann")
