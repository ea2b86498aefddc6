"""A deletion request is one call, and commands work beside a running service."""

import json
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import msgspec
import pytest
from commanding import in_empty_folder, ok, refused, write_lines  # noqa: F401
from disks import full_disk
from serving import films, items, running, until

from toprecs import Recommender
from toprecs.consumers import eraser, mailbox
from toprecs.consumers.everyone import every_list
from toprecs.state.rewriter import Rewriter
from toprecs.state.state import State
from toprecs.state.store.database import Database
from toprecs.state.store.log import Store
from toprecs.stream.blend import Untrainable

FOLDER = Path("toprecs-data")
USER, VISITOR, SESSION = NAMES = "user-8f3a", "cookie-77c1", "visit-d0e2"
THEIRS = [
    {"user": VISITOR, "item": "alien", "action": "view", "session": SESSION, "time": 1_700_000_001},
    {"type": "merge", "user": USER, "from": VISITOR, "time": 1_700_000_002},
    {"user": USER, "item": "heat", "rating": 5, "time": 1_700_000_003},
    {"type": "trust", "user": "ann", "trusted": USER, "time": 1_700_000_004},
]
EVERYONE = [*films(), {"user": "bob", "item": "moon", "action": "view", "session": "s"}, *THEIRS]


def traces(folder=FOLDER):
    """The names that any file holds. A file that vanishes meanwhile holds none."""
    held = b""
    for path in Path(folder).rglob("*"):
        try:
            held += path.read_bytes()
        except (FileNotFoundError, IsADirectoryError):
            continue
    return [n for n in NAMES if any(n.encode(code) in held for code in ("utf-8", "utf-32-le"))]


@pytest.fixture
def stored():
    with Recommender(FOLDER, scale=(1, 5)) as rec:
        rec.apply(EVERYONE)
        rec.train("ease")
    assert traces() == list(NAMES) and traces(FOLDER / "models") == [USER]


@pytest.fixture
def purges(monkeypatch):
    """When each rewrite of the log began."""
    began, purge = [], Rewriter.purge
    monkeypatch.setattr(Rewriter, "purge", lambda state: began.append(time.time()) or purge(state))
    return began


def unerased(client):
    [line] = (
        x for x in client.get("/metrics").text.split("\n") if x.startswith("toprecs_unerased")
    )
    return float(line.split()[1])


def test_a_service_erases_by_itself_and_shows_what_waits(stored, monkeypatch):
    monkeypatch.setattr(eraser, "GATHER", 1.5)
    with running(FOLDER) as client:
        assert unerased(client) == 0
        client.delete(f"/users/{USER}").raise_for_status()
        assert unerased(client) > 0 and client.get("/status").json()["store"]["unerased_seconds"]
        until(lambda: unerased(client) == 0)
        assert not traces()
        assert items(client.get("/users/ann/recommendations?ranker=ease"))
        assert "none waiting" in ok("status").out


def test_a_forgotten_users_rejected_event_is_no_longer_quoted():
    with running(FOLDER) as client:
        client.post("/events", json={"user": USER, "item": "secret", "rating": 77})
        assert USER in client.get("/status").text
        client.delete(f"/users/{USER}").raise_for_status()
        status = client.get("/status").text
        assert USER not in status and "rating 77" in status


@pytest.mark.parametrize("name", [USER, VISITOR])
def test_an_open_recommender_erases_by_itself(stored, name):
    with Recommender(FOLDER, erase_within=0.05) as rec:
        rec.forget(name)
        until(lambda: not rec.status().unerased_seconds)
        assert not traces()
        rec.verify()


def test_a_late_merge_into_a_forgotten_user_erases_the_visitor():
    with Recommender(FOLDER) as rec:
        rec.apply(THEIRS[0])
        rec.forget(USER)
        rec.purge()
        rec.apply(THEIRS[1])
    assert not traces()


def test_closing_erases(stored):
    with Recommender(FOLDER) as rec:
        rec.forget(USER)
    assert not traces()


def test_the_command_erases(stored):
    ok("forget", USER)
    assert not traces() and ok("status", "--json").lines[0]["rankers"] == ["ease"]


@pytest.mark.parametrize("ending", ["", "os._exit(0)"])
def test_a_program_erases_as_it_exits_or_else_the_next_writer_does(stored, ending):
    program = f"import os, toprecs; r = toprecs.Recommender('{FOLDER}'); r.forget('{USER}');"
    subprocess.run([sys.executable, "-c", program + ending], check=True, timeout=200)
    if ending:
        assert traces() and "the oldest has waited" in ok("status").out
        with Recommender(FOLDER, erase_within=0.05) as rec:
            until(lambda: not rec.status().unerased_seconds)
    assert not traces()


def test_a_stream_of_requests_shares_rewrites(purges):
    with Recommender(FOLDER, erase_within=0.5) as rec:
        rec.apply(EVERYONE)
        started, sent = time.time(), 0
        while len(purges) < 3:
            rec.forget(f"someone-{(sent := sent + 1)}")
        assert time.time() - started >= 1.5 and sent > 3
        assert rec.engine.admin.unpurged_since >= purges[0]  # The age is not the first request's.


@pytest.mark.parametrize("step", [(Store, "rewrite"), (Database, "_replace_files")])
def test_logins_and_writes_go_on_during_an_erasure(stored, monkeypatch, step):
    def elsewhere():
        rec.apply([{"user": "late", "item": "alien"}, {"type": "forget", "user": "ann"}])
        rec.merge("late", "bob")
        return rec.recommend("late")

    def interleaved(*arguments):
        monkeypatch.setattr(*step, original)
        assert other.submit(elsewhere).result(timeout=100)
        return original(*arguments)

    original = getattr(*step)
    with Recommender(FOLDER) as rec, ThreadPoolExecutor(1) as other:
        rec.forget(USER)
        monkeypatch.setattr(*step, interleaved)
        rec.purge()
        assert not traces() and rec.status().unerased_seconds  # ann's request still waits.
        rec.verify()
        rec.backup("copy")
        with Recommender("copy", read_only=True) as copy:
            assert list(copy.export()) == list(rec.export())


def test_an_erasure_does_not_wait_for_the_blend_to_train(stored, monkeypatch):
    def training(*_):
        other.submit(rec.purge).result(timeout=100)
        raise Untrainable("this is as far as it goes")

    monkeypatch.setattr("toprecs.ranking.serving.FEWEST_EVENTS", 1)
    monkeypatch.setattr("toprecs.ranking.blend.training.train", training)
    with ThreadPoolExecutor(1) as other, Recommender(FOLDER) as rec:
        rec.forget(USER)
        with pytest.raises(Untrainable, match="as far as"):
            rec.engine.train_blend()
        assert not traces()


def test_workers_can_be_forked_while_an_erasure_is_under_way(stored, monkeypatch):
    began, rewrite = Event(), Store.rewrite

    def slowly(*arguments):
        began.set()
        time.sleep(0.3)
        rewrite(*arguments)

    with Recommender(FOLDER, erase_within=0.01) as rec:
        monkeypatch.setattr(Store, "rewrite", slowly)
        rec.forget(USER)
        began.wait()
        batches = list(every_list(rec.engine, {"k": 2000}, cores=2))
    assert any("ann" in batch["user"].to_pylist() for batch in batches) and not traces()


def test_no_write_is_lost_to_the_rewrites_that_it_races():
    with Recommender(FOLDER, erase_within=0.01) as rec:
        for number in range(300):
            rec.apply({"user": f"u{number}", "item": f"i{item}"} for item in range(20))
            if number % 3:
                rec.forget(f"u{number}")
        rec.verify()
    with Recommender(FOLDER) as rec:
        assert (rec.status().users, rec.status().ratings) == (100, 2000)


def test_an_erasure_that_finds_the_disk_full_is_tried_again(caplog):
    with Recommender(FOLDER, erase_within=0.3) as rec:
        rec.apply([*THEIRS, *({"user": f"u{n}", "item": "alien"} for n in range(20_000))])
        rec.purge()
        with full_disk(100_000):
            rec.forget(USER)
            until(lambda: "could not be erased" in caplog.text)
            assert traces() and rec.status().unerased_seconds and rec.recommend("ann")
        until(lambda: not rec.status().unerased_seconds)
        assert not traces() and rec.status().users == 20_000
        rec.verify()


def test_deletions_travel_with_an_export(stored):
    ok("forget", USER)
    Path("export.jsonl").write_text(exported := ok("export").out)
    assert not any(name in exported for name in NAMES)
    write_lines("theirs.jsonl", THEIRS)
    for folder, files in {"new": ["export", "theirs"], "old": ["theirs", "export"]}.items():
        for file in files:
            ok("load", f"{file}.jsonl", "--data", folder, "--scale", "1,5")
        assert not traces(folder)


def test_commands_beside_a_service_build_no_copy_of_it(stored, monkeypatch):
    sizes, rebuild = [], State._rebuild

    def measured(state):
        rebuild(state)
        sizes.append(len(state.history))

    with running(FOLDER) as client:
        monkeypatch.setattr(State, "_rebuild", measured)
        client.post("/events", json={"user": "new", "item": "moon"}).raise_for_status()
        assert ok("status", "--json").lines[0]["ratings"] == 39
        assert "Trained slim on 39 ratings" in ok("train", "slim").out
        assert items(client.get("/users/ann/recommendations?ranker=slim"))
        assert "there are 39" in ok("train").err
        assert "no option 'depth'" in refused("train", "slim", "depth=3")
        assert len(ok("export", "--user", VISITOR).lines) == len(THEIRS)
        assert "time" in refused("forget", USER, "--time", "soon")
        assert "The service has taken" in ok("forget", USER).err
        ok("purge")
        assert not traces() and not ok("export", "--user", USER).out
    assert sizes == [2, 0] and not (FOLDER / mailbox.MAILBOX).exists()


def test_commands_work_on_what_a_killed_service_left(stored, monkeypatch):
    monkeypatch.setattr(mailbox, "PICKUP", 0.2)
    with running(FOLDER):
        shutil.copytree(FOLDER, "killed")
    assert ok("status", "--json", "--data", "killed").lines[0]["ratings"] == 38
    ok("train", "ease", "--data", "killed")
    assert not list(Path("killed", mailbox.MAILBOX).iterdir())


def test_one_persons_export_is_their_part_of_the_whole():
    with Recommender(FOLDER) as rec:
        rec.apply(EVERYONE)
        rec.apply([{"user": "shared", "item": "moon"}, {"user": "gone", "item": "moon"}])
        for user in (USER, "bob"):
            rec.merge(user, "shared")
        rec.forget("gone")
        for name in (USER, VISITOR, "ann", "bob", "shared", "gone", "nobody"):
            whole = [msgspec.json.encode(event) for event in rec.engine.admin.export(name)]
            assert ok("export", "--user", name).lines == list(map(json.loads, whole))
