import json
import os
import tarfile
from pathlib import Path

import pytest
from commanding import (  # noqa: F401
    in_empty_folder,
    items,
    loaded,
    ok,
    refused,
    run,
    run_apart,
    write_lines,
)
from disks import contents, full_disk
from serving import films, running, until

from toprecs import Recommender, StoreError
from toprecs.consumers.pipeline import Pipeline
from toprecs.state.index.live import Memory
from toprecs.state.store.log import Position, Store

SECRET = "user-to-erase-8f3a"
THEIRS = [
    {"user": SECRET, "item": "alien", "rating": 5, "time": 1_700_000_001},
    {"user": SECRET, "item": "heat", "rating": 5, "time": 1_700_000_002},
    {"type": "unrate", "user": SECRET, "item": "moon", "time": 1_700_000_003},
    {"type": "trust", "user": SECRET, "trusted": "ann", "time": 1_700_000_004},
    {"type": "trust", "user": "ann", "trusted": SECRET, "time": 1_700_000_005},
]
with_films = pytest.mark.usefixtures("loaded")


def status(*flags):
    return ok("status", "--json", *flags).lines[0]


def traces(folder):
    return [
        code for code in ("utf-8", "utf-32-le") if SECRET.encode(code) in contents(Path(folder))
    ]


@with_films
def test_status():
    held = status()
    assert [held[key] for key in ("ratings", "users", "items", "scale")] == [35, 13, 7, [1, 5]]
    assert (held["format"], held["position"], held["local_writes"]) == (2, None, True)
    assert "2023-11-14 22:13:20 UTC" in ok("status").out


@with_films
def test_an_export_loads_into_an_equal_store():
    ok("load", write_lines("theirs.jsonl", THEIRS))
    ok("rate", "ann", "moon")
    exported = ok("export")
    assert "--scale 1,5" in exported.err
    Path("export.jsonl").write_text(exported.out)
    ok("load", "export.jsonl", "--data", "copy", "--scale", "1,5")
    assert sorted(ok("export", "--data", "copy").out.split()) == sorted(exported.out.split())
    assert len(ok("export", "--user", SECRET).lines) == len(THEIRS)


def test_a_first_load_of_a_recording_infers_its_scale():
    ok("load", write_lines("r.jsonl", [{"type": "rate", "user": "a", "item": "b", "rating": 9}]))
    assert status()["scale"] == [0, 10]


@with_films
def test_a_backup_restores_with_its_models_and_overwrites_nothing():
    with Recommender("toprecs-data") as rec:
        rec.train("ease")
        rec.backup("from-python")
    answer = ok("recommend", "ann", "--ranker", "ease").out
    ok("backup", "monday")
    ok("forget", "ann")
    assert "not empty" in refused("backup", "monday")
    assert "not empty" in refused("restore", "monday")
    ok("restore", "monday", "--data", "new")
    for folder in ("new", "from-python"):
        assert ok("recommend", "ann", "--ranker", "ease", "--data", folder).out == answer
    assert status("--data", "new")["rankers"] == ["ease"]
    assert "35 ratings, 1 model" in ok("verify", "--data", "new").out
    Path("new/models/ease.npz").write_bytes(b"damaged")
    assert "train `ease` again" in refused("verify", "--data", "new")


def test_readers_work_and_writers_say_what_to_do_while_the_service_runs():
    with running(Path("toprecs-data")) as client:
        client.post("/events", json=films()).raise_for_status()
        assert items("recommend", "ann", "-k", "1") == items(
            "similar", "alien", "-k", "1", "--ranker", "neighbours"
        )
        assert status()["ratings"] == 35
        assert len(ok("export").lines) == len(films())
        ok("predict", "ann", "moon")
        ok("verify")
        assert run_apart("backup", "live").status == 0
        assert run_apart("purge").status == 0
        assert "POST /events" in refused("rate", "ann", "moon")
        assert "POST /events" in refused("load", write_lines("more.jsonl", THEIRS))
        client.post("/events", json=THEIRS).raise_for_status()
    assert (status()["ratings"], status("--data", "live")["ratings"]) == (37, 35)


@with_films
def test_forget_leaves_no_trace_and_old_events_do_not_come_back():
    untouched = ok("recommend", "ann", "--json").out
    ok("load", write_lines("theirs.jsonl", THEIRS))
    with Recommender("toprecs-data") as rec:
        rec.train("trustsvd")
    assert traces("toprecs-data/models") and traces("toprecs-data/rocksdb")
    ok("forget", SECRET)
    assert ok("recommend", "ann", "--json").out == untouched
    assert not traces("toprecs-data")
    assert status()["rankers"] == ["trustsvd"]

    ok("backup", "backup")
    for folder in ("toprecs-data", "backup"):
        ok("load", "theirs.jsonl", "--data", folder)
        assert not traces(folder)
        assert ok("recommend", "ann", "--json", "--data", folder).out == untouched
    ok("rate", SECRET, "moon")
    assert [line["item"] for line in ok("export", "--user", SECRET).lines] == ["moon"]


def test_a_deletion_request_reaches_every_instance_through_kafka(topics, start_service):
    def held(store):
        return len(ok("export", "--user", SECRET, "--data", store).lines)

    ok("replay", write_lines("all.jsonl", [*films(), *THEIRS]), *topics.flags)
    services = {store: start_service(store) for store in ("one", "two")}
    until(lambda: all(held(store) == len(THEIRS) for store in services))
    assert "topics keep" in ok("forget", SECRET, *topics.flags).err
    until(lambda: not any(map(held, services)))
    until(lambda: not any(status("--data", store)["unerased_seconds"] for store in services))
    assert not any(map(traces, services))
    for store, service in services.items():
        service.stop()
        service.engine.close()
        assert "add --kafka" in refused("forget", SECRET, "--data", store)
        assert "toprecs replay" in refused("load", "all.jsonl", "--data", store)
        assert "the topic" in ok("purge", "--data", store).err
        assert not traces(store)

    service = start_service("one")
    ok("replay", "all.jsonl", *topics.flags)
    ok("rate", "newcomer", "alien", "5", *topics.flags)
    until(lambda: service.engine.lookup.profile("newcomer") and service.stats.lag == 0)
    assert not traces("one")
    assert "next offsets" in ok("status", "--data", "one").out


def test_a_full_disk_changes_nothing_and_writes_resume_once_there_is_room(loaded):  # noqa: F811
    crowd = [{"user": f"someone-{number}", "item": "alien"} for number in range(20_000)]
    write_lines("crowd.jsonl", [{"type": "rate"} | event for event in crowd])
    with full_disk(100_000):
        assert "disk is full" in refused("load", "crowd.jsonl")
    with Recommender(loaded) as rec:
        before = rec.recommend("ann")
        with full_disk(100_000), pytest.raises(StoreError, match="disk is full"):
            rec.apply(crowd)
        assert rec.recommend("ann") == before
        rec.rate("ann", "moon")
        rec.verify()
    assert status()["ratings"] == 36


@pytest.mark.parametrize(
    "command", ["status", "verify", "recommend ann", "export", "backup b", "purge", "rate a b"]
)
def test_a_damaged_file_stops_every_command(loaded, command):  # noqa: F811
    [table] = (path for path in loaded.rglob("*.sst") if b"solaris" in path.read_bytes())
    table.write_bytes(table.read_bytes().replace(b"solaris", b"polaris", 1))
    line = refused(*command.split())
    assert "damaged" in line and "toprecs restore" in line


@with_films
@pytest.mark.system
def test_it_runs_with_nowhere_to_keep_compiled_code():
    Path("file").touch()
    nowhere = str(Path("file/below").resolve())  # Unlike a mode, this stops root too.
    places = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], nowhere)
    # Every kernel is compiled anew, so spare LLVM its optimising.
    result = run_apart("status", "--json", env=os.environ | places | {"NUMBA_OPT": "0"})
    assert (result.status, result.lines[0]["ratings"]) == (0, 35)


def test_a_store_of_format_1_opens():
    """The fixture is never made again: every later version must open it as it is."""
    with tarfile.open(Path(__file__).parents[2] / "fixtures/store-format-1.tar.gz") as archive:
        archive.extractall("toprecs-data", filter="data")
    held = status()
    assert (held["ratings"], held["users"], held["scale"]) == (5002, 101, [1, 5])
    offsets = {"0": 5000, "1": 7}
    assert held["position"] == {
        "topic": "toprecs.ratings",
        "topic_id": "topic-id",
        "offsets": offsets,
    }
    start = 1_700_000_000
    lines = ok("export").lines
    for expected in (
        {"type": "rate", "user": "u99", "item": "i48", "rating": 5, "time": start + 4998},
        {"type": "rate", "user": "ann", "item": "i1", "rating": 4.25, "time": start + 0.5},
        {"type": "rate", "user": "ann", "item": "é/1"},
        {"type": "unrate", "user": "ann", "item": "i2"},
        {"type": "trust", "user": "ann", "trusted": "u1", "weight": 0.5},
    ):
        assert {"time": start} | expected in lines
    ok("purge")
    with Recommender("toprecs-data") as rec:
        assert rec.engine._state.dataset.tombstones.of("gone").time == start + 1
        described = rec.engine.lookup.item("i1")
        assert (described.title, described.tags, described.hidden) == ("Alien", ["space"], True)
        rec.verify()


@pytest.mark.parametrize("command", [["forget", "ann"], ["unrate", "ann", "alien"]])
def test_a_deletion_under_a_mistyped_prefix_is_refused(topics, command):
    assert "--prefix" in refused(*command, *topics.flags)
    topics.create("ratings")
    ok(*command, *topics.flags)
    [sent] = topics.read("ratings")
    assert json.loads(sent.value())["type"] == command[0]


@with_films
def test_the_draft_of_a_model_is_no_model():
    ok("train", "ease")
    Path("toprecs-data/models/.slim.npz").write_bytes(b"what a kill left")
    assert status()["rankers"] == ["ease"]
    assert "1 model" in ok("verify").out
    assert "no model yet" in refused("recommend", "ann", "--ranker", "slim")
    ok("backup", "copy")
    assert [path.name for path in Path("copy/models").iterdir()] == ["ease.npz"]


@with_films
def test_the_ranker_none_is_the_neighbours(monkeypatch):
    ok("train", "ease")
    plain = ok("recommend", "ann", "--json").out
    monkeypatch.setenv("TOPRECS_RANKER", "ease")
    assert ok("recommend", "ann", "--json").out != plain
    assert ok("recommend", "ann", "--json", "--ranker", "none").out == plain


def test_a_store_that_follows_a_topic_is_not_served_without_it():
    with Recommender("toprecs-data") as rec:
        rec.engine.apply([], [], Position("toprecs.ratings", None, {0: 0}))
    result = run_apart("serve", "--port", "0", timeout=100)
    assert result.status == 1 and "add --kafka" in result.err


@pytest.mark.parametrize("step", ["append", "update", "login"])
def test_a_service_that_runs_out_of_memory_ends_and_loses_nothing(loaded, monkeypatch, step):  # noqa: F811
    def fail(*_, **__):
        raise MemoryError

    failing = {
        "append": [(Store, "append")],
        "update": [(Memory, "apply"), (Memory, "__init__")],
        "login": [(Pipeline, "answer")],
    }
    with running(loaded) as client, monkeypatch.context() as patch:
        client.post("/events", json={"user": "kept", "item": "moon"}).raise_for_status()
        for place in failing[step]:
            patch.setattr(*place, fail)
        route = "/recommendations" if step == "login" else "/events"
        body = {"user": "new"} if step == "login" else {"user": "new", "item": "moon"}
        assert client.post(route, json=body).status_code >= 500
        assert isinstance(client.served.exception(timeout=60), MemoryError)
    assert ok("export", "--user", "kept").lines
    ok("verify")
