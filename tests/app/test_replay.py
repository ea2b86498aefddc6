import gzip
import json
import random
import time
from pathlib import Path

import pytest
from commanding import in_empty_folder, loaded, ok, refused, run, write_lines  # noqa: F401
from oracle import Oracle
from serving import films

from toprecs import InvalidInput
from toprecs.stream import batching
from toprecs.stream.actions import Actions
from toprecs.stream.events import Rate
from toprecs.testing import assert_replay, replay

ANN = {"type": "login", "id": "r1", "user": "ann", "k": 3}


@pytest.fixture
def saved():
    """A recording, and the answers that it gave."""
    rating = {"user": "ann", "item": "aliens", "rating": 5, "time": 1_700_000_001}
    write_lines("day.jsonl", [*films(), ANN, rating, ANN | {"id": "r2"}])
    Path("answers.jsonl").write_text((result := ok("replay", "day.jsonl")).out)
    return result.lines


def test_each_login_is_answered_from_exactly_the_lines_before_it():
    draw, lines = random.Random(0), []
    for _ in range(400):
        user, item = f"u{draw.randrange(12)}", f"i{draw.randrange(15)}"
        [line] = draw.choices(
            [
                {"type": "rate", "user": user, "item": item, "rating": draw.randint(1, 5)},
                {"type": "unrate", "user": user, "item": item},
                {"type": "forget", "user": user},
                {"type": "login", "user": user, "k": 4},
            ],
            [30, 3, 1, 6],
        )
        lines.append(line | {"time": 1e9 + 3600 * draw.randrange(500)})
    answers = replay(write_lines("mixed.jsonl", lines), scale=(1, 5))
    assert len(answers) == sum(line["type"] == "login" for line in lines) > 30
    oracle, remaining = Oracle(scale=(1, 5)), iter(answers)
    for line in lines:
        if line["type"] == "login":
            oracle.check(next(remaining), user=line["user"], k=4)
        else:
            oracle.apply([line])


def test_every_run_prints_the_same_whatever_the_clock_or_the_store():
    ahead = {"user": "bob", "item": "moon", "time": time.time() + 3600}
    recent = {"user": "bob", "item": "heat", "time": time.time() - 3600}
    write_lines("day.jsonl", [*films(), recent, ahead, ANN | {"k": 7}])
    first = ok("replay", "day.jsonl").out
    assert not Path("toprecs-data").exists()
    ok("rate", "ann", "aliens")
    assert ok("replay", "day.jsonl").out == first


def test_a_recording_may_be_written_by_hand():
    lines = [
        [{"user": 1, "item": "a"}, {"user": 1, "item": "b", "time": "2020-01-01"}],
        {"user": "ann", "item": "a", "rating": 5},
        {"user": "ann", "id": 7},
        {"item": "b", "k": 1},
        {"type": "forget", "user": "1"},
        {"user": "ann"},
    ]
    text = "\ufeff" + "\r\n\r\n".join(map(json.dumps, lines))
    Path("hand.jsonl.gz").write_bytes(gzip.compress(text.encode()))
    answers = replay("hand.jsonl.gz")
    assert [[hit.item for hit in answer] for answer in answers] == [["b"], ["a"], []]
    assert answers[0].id == 7


def test_a_logins_unknown_fields_are_ignored():
    lines = [{"user": "bob", "item": "moon", "rating": 5}, {"user": "ann", "device": "tv"}]
    assert [answer[0].item for answer in replay(write_lines("day.jsonl", lines))] == ["moon"]


def test_a_bad_line_costs_only_itself(saved):
    good = Path("day.jsonl").read_text()
    bad = ["{oops", '{"user":"a","item":"b","rating":9}', '{"type":"login","k":0}', "[" * 9999]
    Path("day.jsonl").write_text(good + "\n".join(bad))
    result = run("replay", "day.jsonl")
    assert (result.status, result.lines) == (3, saved)
    first = good.count("\n") + 1
    assert all(f"day.jsonl, line {first + at}: " in result.err for at in range(4))
    with pytest.raises(InvalidInput, match=f"line {first}.*bad lines: 4"):
        replay("day.jsonl")


def test_a_ranker_is_trained_from_the_lines_before_its_login():
    logins = [ANN | {"ranker": "ease"}, ANN | {"ranker": "best"}]
    first, second = ok("replay", write_lines("day.jsonl", [*films(), *logins])).lines
    assert first["source"] == "ease"
    assert "best" in second["error"]
    write_lines("answers.jsonl", [first, second])
    ok("replay", "day.jsonl", "--expect", "answers.jsonl")


def test_saved_answers_pass_and_need_hold_only_what_matters(saved):
    result = ok("replay", "day.jsonl", "--expect", "answers.jsonl")
    assert (result.out, result.err) == ("", "As expected: 2 answers.\n")
    saved[0]["items"][0]["score"] *= 1 + 1e-9
    saved[1] = {"items": [{"item": hit["item"]} for hit in saved[1]["items"]]}
    assert_replay("day.jsonl", write_lines("answers.jsonl", saved))


def test_a_difference_is_readable(saved):
    saved[0]["items"].reverse()
    saved[1]["items"][1]["because"] = ["heat"]
    write_lines("answers.jsonl", [*saved, {"id": "r3", "error": "expired"}])
    result = run("replay", "day.jsonl", "--expect", "answers.jsonl")
    assert result.status == 1
    assert result.out.splitlines() == [
        "Login 1, user 'ann', id 'r1':",
        "  expected: 'moon', 'solaris', 'aliens'",
        "  got:      'aliens', 'solaris', 'moon'",
        "Login 2, user 'ann', id 'r2':",
        "  'moon': expected because ['heat'], got ['aliens', 'alien']",
        "Login 3, id 'r3':",
        "  the recording has no such login",
        "Answers that differ: 3 of 3.",
    ]


def test_a_changed_setting_or_a_missing_answer_fails_the_test(saved):
    with pytest.raises(AssertionError, match="'aliens': expected score"):
        assert_replay("day.jsonl", "answers.jsonl", damping=50)
    with pytest.raises(AssertionError, match="no answer was saved"):
        assert_replay("day.jsonl", write_lines("answers.jsonl", saved[:1]))


def test_a_test_of_nothing_never_passes(saved):
    write_lines("events.jsonl", films())
    assert "no login" in refused("replay", "events.jsonl", "--expect", write_lines("none", []))
    with pytest.raises(InvalidInput, match="no login"):
        assert_replay("events.jsonl", "none")
    assert "odd, line 1" in refused("replay", "day.jsonl", "--expect", write_lines("odd", [{}]))


def test_only_the_flag_sends_to_kafka(saved, monkeypatch):
    sent = []
    monkeypatch.setattr("toprecs.cli.kafka.send", lambda _, batches: sent.extend(batches))
    monkeypatch.setattr("toprecs.cli.kafka.service_rules", lambda given: (given.scale, Actions()))
    monkeypatch.setenv("TOPRECS_KAFKA_SERVERS", "broker.invalid:9092")
    assert (ok("replay", "day.jsonl").lines, sent) == (saved, [])
    assert "need --kafka" in refused("replay", "day.jsonl", "--rate", "5")

    Path("r.csv").write_text("user,item,rating,time\nann,a,5,1700000009\nbob,a,4,1700000001\n")
    Path("i.csv").write_text("item,title\na,Alien\n")
    result = ok("replay", "r.csv", "--items", "i.csv", "--kafka", "broker.invalid:9092")
    assert result.out == "Sent 3 events to toprecs.ratings.\n"
    assert [getattr(entry, "user", None) for entry in sent[0]] == [None, "bob", "ann"]


@pytest.mark.parametrize(
    ("pace", "due"),
    [({"rate": 2}, [0, 0.5, 1, 1.5]), ({"speed": 10}, [0, 0, 2, 2])],
)
def test_pacing_sends_each_entry_when_it_falls_due(monkeypatch, pace, due):
    class Clock:
        now = 0.0

        def monotonic(self):
            return self.now

        def sleep(self, seconds):
            self.now += seconds

    monkeypatch.setattr(batching, "time", clock := Clock())
    entries = [Rate("ann", "a", time=moment) for moment in (0.0, 100.0, 120.0, 110.0)]
    assert [clock.now for batch in batching.paced(entries, **pace) for _ in batch] == due
