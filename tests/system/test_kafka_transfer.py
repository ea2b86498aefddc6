"""`replay --kafka` and `record`, and the sender beneath them."""

import json
import random
import time
from collections import defaultdict

import numpy as np
import pytest
from broker_clients import mixed_events, toprecs
from oracle import Oracle

from toprecs.cli.main import main
from toprecs.stream.files.read import read_ratings
from toprecs.stream.kafka import sender as sending
from toprecs.stream.kafka.sender import Sender


class MatrixOracle(Oracle):
    """The oracle's default score on dense arrays: a million ratings are too many for dicts."""

    cosines = None

    def _summed(self, rated):
        if self.cosines is None:
            self._tabulate()
        items = [self.column[item] for item in rated]
        times, ratings = np.array(list(rated.values())).T
        later = (times[None, :] > times[:, None]).sum(axis=1)
        weights = np.array([self.weight(r) for r in ratings]) * 0.5 ** (later / self.recency)
        nearest = np.sort(weights[:, None] * self.cosines[items], axis=0)[-self.neighbours :]
        scores = self.boosts * nearest.sum(axis=0)
        return {self.names[j]: scores[j] for j in np.flatnonzero(scores).tolist()}

    def _tabulate(self):
        self.names = list(self.by_item)
        self.column = {name: number for number, name in enumerate(self.names)}
        self.cosines = np.zeros((len(self.names), len(self.names)))
        for liked in self.liked.values():
            columns, twelfths = (
                [self.column[i] for i in liked],
                np.rint([12 * w for w in liked.values()]),
            )
            self.cosines[np.ix_(columns, columns)] += np.outer(twelfths, twelfths)
        np.fill_diagonal(self.cosines, 0)
        norms = 12 * np.sqrt([self.mass[name] for name in self.names])
        for row, norm in zip(self.cosines, norms, strict=True):
            row /= norm * norms
        self.boosts = np.array([self.boost(name) for name in self.names])


def test_the_matrix_oracle_agrees_with_the_plain_one():
    plain, dense = Oracle(scale=(1, 5)), MatrixOracle(scale=(1, 5))
    for oracle in (plain, dense):
        oracle.apply(mixed_events(5000, items=150))
    for user in (f"u{number}" for number in range(60)):
        assert dense.scores(user) == pytest.approx(plain.scores(user), rel=1e-12)


@pytest.mark.parametrize(
    ("file", "scale"),
    [("ml-1m/ratings.csv.gz", (1, 5)), ("movietweetings/ratings.dat", (0, 10))],
    ids=["ml-1m", "movietweetings"],
)
def test_public_ratings_through_replay_and_serve_give_the_oracles_answers(
    datasets, topics, start_instance, file, scale
):
    instance = start_instance(
        "store", "--fresh-wait", "250", "--ranker", "neighbours", scale="{},{}".format(*scale)
    )
    replayed = toprecs("replay", datasets / file, *topics.flags)
    assert replayed.returncode == 0, replayed.stderr
    ratings = read_ratings(datasets / file, scale=scale).ratings
    users = random.Random(0).sample(ratings.users, 1000)
    logins = {topics.log_in(user=user): user for user in users}
    oracle = MatrixOracle(scale=scale)
    oracle.apply(
        {"user": event.user, "item": event.item, "rating": event.rating, "time": event.time}
        for event in ratings.events()
    )
    for login, user in logins.items():
        reply = topics.reply(login)
        assert reply["fresh"]
        oracle.check(reply["items"], user=user)
    assert instance.stop() == 0
    assert not topics.read("rejected")


def write_lines(path, entries):
    path.write_text("".join(json.dumps(entry) + "\n" for entry in entries))
    return str(path)


def test_replay_packs_each_users_events_in_order_under_their_key(topics, tmp_path):
    events = mixed_events(3000)
    assert main(["replay", write_lines(tmp_path / "events.jsonl", events), *topics.flags]) == 0
    expected, sent = defaultdict(list), defaultdict(list)
    for event in events:
        expected[event["user"]].append(event["time"])
    messages = topics.read("ratings")
    for message in messages:
        sent[message.key().decode()] += [event["time"] for event in json.loads(message.value())]
    assert sent == expected
    assert len(messages) == len(expected)

    # An application's own producer, hashing as Java's does, reaches the same partitions.
    topics.rate(*({"user": user, "item": "alien"} for user in expected))
    assert len({(m.key(), m.partition()) for m in topics.read("ratings")}) == len(expected)


def test_a_paced_replay_spreads_its_records_out(topics, tmp_path):
    file = write_lines(tmp_path / "events.jsonl", mixed_events(100))
    began = time.time()
    assert main(["replay", file, "--rate", "100", *topics.flags]) == 0
    assert max(message.timestamp()[1] for message in topics.read("ratings")) / 1000 > began + 0.9


def test_a_recording_replays_to_the_answers_that_the_service_gave(
    topics, start_service, tmp_path, capsys
):
    start_service()
    events, live = mixed_events(1000), []
    for turn in range(20):
        topics.rate(*events[50 * turn : 50 * turn + 50], {"user": f"u{turn}", "item": "undated"})
        live.append(topics.ask(user=f"u{turn}", k=5))
        time.sleep(0.002)  # A rating in the login's own millisecond is recorded before it.
    topics.rate(b"{oops", {"user": "ann", "item": "alien", "rating": 50})
    open_transaction = topics.producer({"transactional.id": topics.name("ratings")})
    open_transaction.init_transactions()
    open_transaction.begin_transaction()
    topics.rate({"user": "uncommitted", "item": "alien"}, producer=open_transaction)

    assert main(["record", "--scale", "1,5", *topics.flags]) == 3
    recorded = capsys.readouterr()
    open_transaction.abort_transaction()
    assert f"{topics.name('ratings')}/" in recorded.err
    lines = [json.loads(line) for line in recorded.out.splitlines()]
    assert len(lines) == 1000 + 20 + 20
    assert all(isinstance(line["time"], float) for line in lines)
    recording = write_lines(tmp_path / "recording.jsonl", lines)
    answers = write_lines(tmp_path / "answers.jsonl", live)
    assert main(["replay", recording, "--scale", "1,5", "--expect", answers]) == 0


def test_record_reads_partitions_of_many_fetches(topics, capsys):
    topics.create("ratings", message_timestamp_type="LogAppendTime")
    small_batches = topics.producer({"batch.size": 20_000})
    items = [f"{number:0400}" for number in range(6000)]
    topics.rate(*({"user": item[-1], "item": item} for item in items), producer=small_batches)
    assert main(["record", *topics.flags]) == 0
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert sorted(line["item"] for line in lines) == items
    # Events that share a timestamp are dated a microsecond apart, in each partition.
    times = np.array([line["time"] for line in lines])
    assert (np.maximum.accumulate(times) - times).max() < 0.002


def test_record_names_a_topic_that_is_not_there(topics, capsys):
    assert main(["record", *topics.flags]) == 1
    assert "--prefix" in capsys.readouterr().err


def test_a_replayed_login_sees_the_lines_before_it(topics, start_service, tmp_path):
    start_service()
    entries = []
    for turn in range(30):
        entries.append({"type": "rate", "user": f"u{turn}", "item": f"i{turn}", "time": turn})
        entries.append({"type": "login", "id": turn, "user": "ann", "k": 100})
    assert main(["replay", write_lines(tmp_path / "recording.jsonl", entries), *topics.flags]) == 0
    for turn in range(30):
        assert f"i{turn}" in [hit["item"] for hit in topics.reply(turn)["items"]]


def test_replay_fails_when_a_record_is_not_delivered(topics, tmp_path, capsys):
    topics.create("ratings", max_message_bytes="1000")
    file = write_lines(
        tmp_path / "events.jsonl", [{"type": "item", "item": "a", "title": "x" * 4000}]
    )
    assert main(["replay", file, *topics.flags]) == 1
    printed = capsys.readouterr()
    assert "refused" in printed.err
    assert not printed.out


def test_the_send_queue_is_bounded(topics, monkeypatch):
    monkeypatch.setattr(sending, "MAX_QUEUED_RECORDS", 10)
    topics.create("ratings")
    with Sender(topics.settings, linger_ms=300) as sender:
        for _ in range(21):
            sender.send(topics.name("ratings"), "ann", b"{}")
        assert len(topics.read("ratings")) >= 11
