"""Logins run beside each other, and beside the long parts of a write."""

import itertools
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import msgspec
import pytest
from interrupting import interrupted

from toprecs import Recommender
from toprecs.state import dataset, lock
from toprecs.state.index import live
from toprecs.stream.events import Forgotten
from toprecs.stream.logins import Login

WAIT = 200  # seconds; long enough to compile


def exported(rec):
    """Each store hashes forgotten ids in its own way."""
    return sorted(msgspec.json.encode(e) for e in rec.export() if not isinstance(e, Forgotten))


def mixed(rng, count, time):
    """Every kind of event, with new ids, repeated pairs and one account that is a crawler."""
    events = []
    for at in range(count):
        user, item = f"u{rng.randrange(time * 40)}", f"i{rng.randrange(time * 60)}"
        kinds = [
            {"user": user, "item": item},
            {"user": user, "item": item, "rating": rng.randint(1, 5)},
            {"user": "bot", "item": f"i{rng.randrange(3000)}"},
            {"type": "unrate", "user": user, "item": item},
            {"type": "item", "item": f"n{item}", "title": f"t{at % 9}", "tags": [f"g{at % 4}"]},
            {"type": "merge", "user": user, "from": f"u{rng.randrange(time * 40)}x"},
            {"user": f"{user}x", "item": item},
            {"type": "forget", "user": user},
        ]
        [event] = rng.choices(kinds, [300, 200, 200, 30, 30, 5, 30, 1])
        events.append(event | {"time": time * 1000 + rng.randrange(1000)})
    return events


LOGINS = [
    lambda rec, user: rec.recommend(user),
    lambda rec, user: rec.recommend(user, repeats=True, new_slots=2),
    lambda rec, user: rec.recommend(user, without_tags=["g1"]),
    lambda rec, user: rec.similar(f"i{user[1:]}"),
    lambda rec, user: rec.together([f"i{user[1:]}"]),
    lambda rec, user: rec.popular(),
]


@contextmanager
def logging_in(rec, threads=2):
    """Threads that never rest. Whatever one of them raises is raised at the end."""
    stop, began = threading.Event(), threading.Barrier(threads + 1)

    def log_in():
        try:
            rec.recommend("u0")
        finally:
            began.wait(WAIT)
        for turn in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
            LOGINS[turn % len(LOGINS)](rec, f"u{turn % 101}")

    with ThreadPoolExecutor(threads) as pool:
        running = [pool.submit(log_in) for _ in range(threads)]
        try:
            began.wait(WAIT)
            yield
        finally:
            stop.set()
    for each in running:
        each.result()


@pytest.mark.parametrize("settings", [{}, {"memory": "1MB", "retention": 0.03}])
def test_writes_in_parts_come_to_the_same_as_whole_ones(settings):
    rng = random.Random(0)
    with (
        Recommender(scale=(1, 5), **settings) as rec,
        Recommender(scale=(1, 5), **settings) as alone,
    ):
        rec.engine.warm_up()
        with logging_in(rec):
            for time, count in enumerate([5, 6000, 1, 300, 9000, 2500, 40, 2500], 1):
                events = mixed(rng, count, time)
                rec.apply(events)
                alone.apply(events)
                for login, user in itertools.product(LOGINS, ("u1", "u30", "bot")):
                    assert login(rec, user).items == login(alone, user).items
        rec.verify()
        assert exported(rec) == exported(alone)


def test_a_slow_reader_holds_up_a_write_but_no_other_reader():
    with Recommender() as rec, ThreadPoolExecutor(2) as others:
        rec.apply({"user": user, "item": item} for user, item in ["ax", "ay", "bx"])
        with rec.engine.lookup.at_one_moment():
            write = others.submit(rec.apply, [{"user": "b", "item": "y"}])
            while not rec.engine._state.lock._slow:
                assert not write.done()
            assert others.submit(rec.recommend, "b").result(WAIT)[0].item == "y"
            assert rec.recommend("b")[0].item == "y" and not write.done()
        write.result(WAIT)
        assert not rec.recommend("b").items


def test_logins_are_answered_while_the_index_is_rebuilt(monkeypatch):
    build, meanwhile = live.build_index, []
    with Recommender() as rec, ThreadPoolExecutor(1) as other:

        def first():
            return other.submit(rec.recommend, "b").result(WAIT)[0].item

        def build_slowly(*arguments):
            meanwhile.append(first())
            return build(*arguments)

        rec.apply({"user": user, "item": item} for user, item in ["ax", "ay", "bx"])
        assert first() == "y"
        monkeypatch.setattr(live, "build_index", build_slowly)
        rec.apply({"user": f"u{n}", "item": item} for n in range(20_000) for item in "xz")
        assert meanwhile == ["y"] and first() == "z"


def test_answers_are_exact_halfway_through_a_sweep(monkeypatch):
    rng, sweep, halves = random.Random(0), live.sweep, []
    with Recommender(memory="1MB", half_life=0.01) as rec, ThreadPoolExecutor(1) as other:

        def are_exact():
            logins = (Login(user=f"u{user}") for user in range(10))
            answer = rec.engine.answer
            return all(answer(each).items == answer(each, "naive-1").items for each in logins)

        def sweep_in_halves(box, start, stop):
            sweep(box, start, (start + stop) // 2)
            with lock.aside():
                halves.append(other.submit(are_exact).result(WAIT))
            sweep(box, (start + stop) // 2, stop)

        assert other.submit(are_exact).result(WAIT)
        monkeypatch.setattr(live, "sweep", sweep_in_halves)
        for time in range(1000, 13_000, 300):  # Over several epochs of heat.
            pairs = ((rng.randrange(60), int(400 * rng.random() ** 2)) for _ in range(60))
            rec.apply({"user": f"u{user}", "item": item, "time": time} for user, item in pairs)
        assert len(halves) > 30 and all(halves)
        rec.verify()


def test_a_write_in_parts_is_whole_or_absent_whichever_line_raises(monkeypatch, caplog):
    caplog.set_level("CRITICAL", "toprecs")
    monkeypatch.setattr(dataset, "_PART", 16)
    monkeypatch.setattr(lock, "TURN", 1e-9)
    with Recommender(scale=(1, 5)) as rec, ThreadPoolExecutor(1) as other:
        rec.engine.warm_up()
        for line in itertools.count(0, 23):
            user = f"u{line}"
            events = [{"user": user, "item": f"i{n}"} for n in range(18)]
            error = MemoryError if line % 2 else KeyboardInterrupt
            other.submit(rec.together, ["i0"]).result(WAIT)
            if not interrupted(lambda: rec.apply(events), line, error):  # noqa: B023
                break
            held = other.submit(rec.engine.lookup.profile, user).result(WAIT)
            assert len(held) in (0, len(events))
        assert line > 500
        rec.verify()
