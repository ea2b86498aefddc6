"""All that 0.1.0 stored opens whole, and answers as it did. Every later version must pass.

The fixture is never made again; tests/fixtures/format-1/make.py says what it holds.
"""

import json
import tarfile
from pathlib import Path

import pytest
from commanding import in_empty_folder, ok  # noqa: F401
from pytest import approx

from toprecs import InvalidInput, Recommender
from toprecs.testing import assert_replay

ARCHIVE = Path(__file__).parents[1] / "fixtures/format-1/files.tar.gz"
with tarfile.open(ARCHIVE) as archive:
    ANSWERS = json.load(archive.extractfile("answers.json"))
LOCAL, FOLLOWER = ANSWERS["local"], ANSWERS["follower"]
EXPORTS = {"local": "export.jsonl", "follower": "follower.jsonl"}
FORGOTTEN = {"purged", "unpurged", "returned"}
REREAD = 0.01  # Read anew from a topic, one rating outranks its later click, and moves the mean.
AS_ASKED = {"trend": 0, "scale": (1, 5)}


@pytest.fixture(autouse=True)
def unpacked(tmp_path):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")


def lines(name):
    return [json.loads(line) for line in Path(name).read_bytes().splitlines()]


def assert_holds(folder, store):
    """The folder exports all that the store did in 0.1.0. An event may have gained fields."""
    exported, old = ok("export", "--data", folder).lines, lines(EXPORTS[store])
    added = []
    for event in exported:
        if same := [each for each in old if each.items() <= event.items()]:
            old.remove(same[0])
        else:
            added.append(event)
    assert old == []
    # A later version may export deletions, and keep both a rating and a click of one item.
    assert [e for e in added if e["type"] != "forgotten" and e.get("user") != "both"] == []


def assert_hits(answer, old):
    hits = {hit.item: hit for hit in answer if hit.source != "trending"}
    assert old
    scores = {item: score for item, score, _ in old}
    assert {item: hit.score for item, hit in hits.items()} == approx(scores, rel=1e-3, abs=1e-4)
    for item, _, because in old:  # 0.1.0 named the hidden i23, which now gives way to the next.
        shown = [reason for reason in because if reason != "i23"]
        assert hits[item].because[: len(shown) if "i23" in because else None] == shown


def assert_answers(rec, old, ranker="neighbours", rel=1e-3):
    for user, hits in old["rankers"][ranker]["lists"].items():
        assert_hits(rec.recommend(user, 30, ranker=ranker), hits)
    for user, ratings in old["rankers"][ranker]["predictions"].items():
        predicted = {item: rec.predict(user, item, ranker=ranker) for item in ratings}
        assert predicted == approx(ratings, rel=rel)


@pytest.mark.parametrize("read_only", [True, False], ids=["read", "written"])
@pytest.mark.parametrize("folder", ["local", "backup", "restored", "follower"])
def test_a_store_opens_whole(folder, read_only):
    store = "follower" if folder == "follower" else "local"
    if folder == "restored":
        ok("restore", "backup", "--data", "restored")
    for _ in range(2):  # The first opening may migrate it.
        with Recommender(folder, read_only=read_only, trend=0) as rec:
            assert_answers(rec, ANSWERS[store])
            assert_hits(rec.similar("i0", ranker="neighbours"), ANSWERS[store]["similar"])
            rec.verify()
    assert_holds(folder, store)
    [status], old = ok("status", "--json", "--data", folder).lines, ANSWERS[store]["status"]
    for field in ("ratings", "users", "items", "newest_time", "scale", "local_writes", "rankers"):
        assert status[field] == old[field], field
    assert bool(status["position"]) == bool(old["position"])
    assert (old["position"] or {}).items() <= (status["position"] or {}).items()


def test_a_backup_from_before_the_migration_is_one_to_go_back_to():
    ok("backup", "before", "--data", "local")
    ok("restore", "before", "--data", "restored")
    for folder in ("before", "restored"):
        assert Path(folder, "rocksdb/RECEIPT").read_text().startswith("toprecs store, format 1,")
        assert ok("status", "--json", "--data", folder).lines[0]["format"] == 1
    with Recommender("restored") as rec:
        assert rec.status().format == 2


@pytest.mark.parametrize("ranker", LOCAL["status"]["rankers"])
def test_a_saved_model_gives_the_same_scores(ranker):
    with Recommender("local", trend=0) as rec:
        assert_answers(rec, LOCAL, ranker)
        if chances := LOCAL["rankers"][ranker].get("distribution"):
            assert rec.distribution("u0", "i3") == approx(dict(chances), abs=1e-4)


def test_forgotten_users_stay_forgotten_and_a_purge_erases_them():
    for model in Path("local/models").glob("*.npz"):
        if model.stem != "mf":  # A purge trains each again, and one shows it.
            model.unlink()
    assert b"unpurged" in Path("local/models/mf.npz").read_bytes()
    with Recommender("local") as rec:
        rec.apply({"user": user, "item": "i5", "time": 1_700_000_000} for user in FORGOTTEN)
        rec.purge()
    assert_holds("local", "local")
    files = [path for path in Path("local").rglob("*") if path.is_file()]
    assert [path for path in files if b"purged" in path.read_bytes()] == []


@pytest.mark.parametrize(
    ("file", "store"), [("export.jsonl", "local"), ("recording.jsonl", "follower")]
)
def test_an_export_or_a_recording_loads(file, store):
    with Recommender("new", **AS_ASKED) as rec:
        assert rec.load(file).bad_count == 0
        assert_answers(rec, ANSWERS[store], rel=REREAD if store == "follower" else 1e-3)
    assert_holds("new", store)


def test_a_recording_replays_to_the_same_replies():
    # But for one login, to which 0.1.0 gave a hidden item as a reason.
    with pytest.raises(AssertionError, match=r"(?s)expected because [^\]]*'i23'.*differ: 1 of 4"):
        assert_replay("recording.jsonl", "replies.jsonl", **AS_ASKED)


def test_the_records_of_a_topic_mean_what_they_meant():
    good, bad = [], []
    for record in json.loads(Path("records.json").read_text()):
        if record["value"] != "not JSON":
            value = json.loads(record["value"])
            for event in value if isinstance(value, list) else [value]:
                dated = {"time": record["timestamp"]} | event
                (bad if event.get("rating") == 77 else good).append(dated)
    with Recommender("new", **AS_ASKED) as rec:
        rec.apply(good)
        with pytest.raises(InvalidInput, match="scale"):
            rec.apply(bad)
        assert_answers(rec, FOLLOWER, rel=REREAD)
    assert_holds("new", "follower")
