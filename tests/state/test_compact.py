"""What keeps memory small: packed ids, arrays that grow in place, and ids that are let go."""

import random

import numpy as np
import pytest

from toprecs import Recommender
from toprecs.state import state as state_module
from toprecs.state.index import build
from toprecs.state.kernels.growth import grown, zeros
from toprecs.state.packed_ids import PackedIds, hashes_of

T = 1_700_000_000


def test_packed_ids_number_as_a_dict_does():
    rng, ids, expected = random.Random(0), PackedIds(), {}
    for _ in range(60):
        names = ["".join(rng.choices("ab\0\nÿ日😀", k=rng.randrange(6))) for _ in range(200)]
        numbers = [expected.setdefault(name, len(expected)) for name in names]
        assert ids.number(names).tolist() == numbers
    assert list(ids) == list(expected)
    assert [ids.get(name) for name in expected] == list(range(len(expected)))
    assert ids.get("c") == ids.get("\udcff") == -1
    assert ids.hashes(5, len(ids)).tolist() == hashes_of(list(expected)[5:]).tolist()
    assert len(set(ids.hashes(0, len(ids)))) == len(ids)


def test_a_large_array_grows_where_it_is_and_a_part_of_it_does_not():
    array = zeros(2**18, np.int64)
    array[:] = 7
    longer, of_part = grown(array, 2**19), grown(array[:10], 20)
    assert np.shares_memory(array, longer) and longer.sum() == 7 * 2**18
    assert not np.shares_memory(array, of_part) and of_part.sum() == 70


def test_an_item_whose_pair_sums_could_overflow_leaves_the_head(monkeypatch):
    events = [
        {"user": f"u{user}", "item": item, "time": T + user}
        for user in range(60)
        for item in ("logo", "banner", f"i{user % 7}", f"i{user % 5 + 7}")
    ]
    with Recommender() as rec:
        rec.apply(events)
        expected = [rec.similar("logo"), rec.recommend("u3"), rec.recommend(profile=["i1"])]
    monkeypatch.setattr(build, "MOST_SQUARES", 40 * 144)
    with Recommender() as rec:
        for start in range(0, len(events), 8):
            rec.apply(events[start : start + 8])
        assert rec.status().head_items == 12
        assert [rec.similar("logo"), rec.recommend("u3"), rec.recommend(profile=["i1"])] == expected
        rec.verify()


@pytest.mark.parametrize("leaving", ["retention", "forget"])
def test_ids_that_have_gone_are_let_go(tmp_path, monkeypatch, leaving):
    monkeypatch.setattr(state_module, "_FEWEST_DEPARTED", 50)
    settings = {"retention": 2} if leaving == "retention" else {}
    rng = random.Random(0)
    with Recommender(tmp_path, **settings) as rec:
        for day in range(30):
            rec.apply(
                {"user": f"u{day}-{n // 4}", "item": f"i{day}-{rng.randrange(12)}"}
                | {"session": f"s{day}-{n // 2}", "time": T + day * 86_400 + n}
                for n in range(100)
            )
            if leaving == "forget" and day >= 2:
                rec.apply({"type": "forget", "user": f"u{day - 2}-{n}"} for n in range(25))
            if day == 28:
                rec.train("ease")
            rec.recommend(f"u{day}-0")
        state = rec.engine._state
        assert len(state.users) <= 75 and len(state.items) <= 36
        assert len(state.history.sessions) <= 150
        rec.verify()
        if leaving == "forget":
            rec.purge()  # Else closing would train the model again.
        answers = [rec.recommend("u28-1", ranker=name) for name in ("neighbours", "ease")]
    with Recommender(tmp_path, **settings) as rec:
        assert [rec.recommend("u28-1", ranker=name) for name in ("neighbours", "ease")] == answers
