"""The metrics, the protocols, and the commands `evaluate` and `train`."""

import json
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import pytrec_eval
from planted import SCALE, planted
from scipy import stats

import toprecs
from toprecs import InvalidInput, Recommender
from toprecs.cli.main import main
from toprecs.ranking.evaluation.metrics import margin, quality
from toprecs.ranking.evaluation.results import Comparison
from toprecs.ranking.evaluation.rules import Ask, Past, rules
from toprecs.ranking.evaluation.timeline import Timeline
from toprecs.ranking.model import Model
from toprecs.stream.actions import Actions
from toprecs.stream.files.read import read_ratings
from toprecs.stream.shards import Shard

FRAME = pd.DataFrame(planted(120))
FRAME["time"] = np.random.default_rng(0).permutation(FRAME["time"])


def evaluate(*rankers, data=FRAME, **options):
    return toprecs.evaluate(data, rankers, **{"scale": SCALE} | options)


def trec(lists, relevant, k):
    """Each list's five metrics, by trec_eval."""
    names = [f"ndcg_cut_{k}", f"recall_{k}", f"P_{k}", f"map_cut_{k}", "recip_rank"]
    judged = {user: dict.fromkeys(items, 1) for user, items in relevant.items()}
    runs = {user: {item: -n for n, item in enumerate(items[:k])} for user, items in lists.items()}
    found = pytrec_eval.RelevanceEvaluator(judged, set(names)).evaluate(runs)
    return np.array([[found[user][name] for name in names] for user in lists])


class MostRated:
    """A caller's own ranker, which also keeps what it was shown."""

    def __init__(self):
        self.fits, self.logins = [], []

    def fit(self, rows):
        self.fits.append(len(rows))
        self.rows = rows

    def learn(self, rows):
        self.rows += rows

    def recommend(self, user, k):
        self.logins.append((user, len(self.rows)))
        rated = {row.item for row in self.rows if row.user == user}
        ranked = Counter(row.item for row in self.rows).most_common()
        return [item for item, _ in ranked if item not in rated]

    def predict(self, user, item):
        return 3


@pytest.mark.parametrize("k", [1, 5, 20])
def test_metrics_equal_trec_evals(k):
    rng, items = np.random.default_rng(k), [f"i{n}" for n in range(30)]
    lists, relevant = (
        {f"u{n}": rng.permutation(items)[: rng.integers(1, 25)].tolist() for n in range(200)}
        for _ in range(2)
    )
    ours = [quality(lists[user], set(relevant[user]), k) for user in lists]
    assert np.allclose(ours, trec(lists, relevant, k))


@pytest.mark.parametrize("split", ["random", "time"])
def test_a_holdout_equals_one_done_by_hand_through_the_recommender(split):
    results = evaluate("ease", "mf:factors=4", split=split, k=5, seed=3)
    held, settings = FRAME["time"].rank() > round(0.8 * len(FRAME)), {}
    if split == "random":
        held = np.random.default_rng(3).random(len(FRAME)) < 0.2
        settings = {"recency": None, "trend": 0}
    test = FRAME[held]
    relevant = test[test["rating"] >= 4].groupby("user")["item"].apply(list).to_dict()
    with Recommender(scale=SCALE, **settings) as rec:
        rec.load(FRAME[~held])
        rec.train("ease")
        rec.train("mf", factors=4, seed=3)
        for row in results.rows[-3:]:
            name = row.ranker.partition(":")[0]
            lists = {u: [hit.item for hit in rec.recommend(u, 5, ranker=name)] for u in relevant}
            metrics = [row.ndcg, row.recall, row.precision, row.map, row.mrr]
            assert np.allclose(metrics, trec(lists, relevant, 5).mean(axis=0))
            assert row.coverage == len({item for items in lists.values() for item in items}) / 60
            errors = [rec.predict(u, i, ranker=name) - r for u, i, r, _ in test.to_numpy()]
            rmse = pytest.approx(np.sqrt(np.mean(np.square(errors))), abs=1e-5)
            assert row.rmse == (None if name == "ease" else rmse)
    assert (results.split, results.logins) == (split, len(relevant))
    assert results["ease"].ndcg > 2 * max(results["popular"].ndcg, results["trending"].ndcg)


def test_a_callers_ranker_sees_only_the_training_rows():
    results = evaluate(own := MostRated(), split="time")
    test = FRAME.sort_values("time")[own.fits[0] :]
    assert max(row.time for row in own.rows) < test["time"].min()
    assert results["MostRated"].rmse == pytest.approx(((test["rating"] - 3) ** 2).mean() ** 0.5)
    assert results["MostRated"].ndcg == pytest.approx(results["popular"].ndcg, abs=0.01)


def test_a_callers_model_orders_the_neighbours_candidates():
    class Indifferent(Model):
        def learn(self, data, rng):
            pass

        def score(self, profile, items):
            return np.zeros(len(items))

    results = toprecs.evaluate(FRAME, {"mine": Indifferent()}, scale=SCALE)
    assert results["mine"].ndcg == results["neighbours"].ndcg


def test_test_then_train_asks_before_each_relevant_rating_and_refits_on_the_way():
    data = FRAME[:600]
    results = evaluate("slim", own := MostRated(), data=data, split="test-then-train", refits=4)
    rows = data.sort_values("time").reset_index()
    asked = rows[(rows.index >= 300) & (rows["rating"] >= 4) & rows["user"].duplicated()]
    assert own.logins == list(zip(asked["user"], asked.index, strict=True))
    assert [(size - 300) // 75 for size in own.fits] == [0, 1, 2, 3]
    assert results.logins == len(asked)
    assert results["slim"].ndcg > results["popular"].ndcg
    assert {row.rmse for row in results} == {None}


@pytest.mark.parametrize("split", ["stream", "random", "time", "test-then-train"])
def test_a_pair_rated_twice_is_not_tested_on_what_it_was_trained_on(split):
    class Parrot(MostRated):
        def recommend(self, user, k):
            return [row.item for row in self.rows if row.user == user]

    once = FRAME[:400]
    twice = pd.concat([once, once.assign(time=once["time"] + 5e5)])
    assert evaluate(Parrot(), data=twice, split=split, k=60)["Parrot"].recall == 0


def shop(count=900, seed=0):
    """Users who return to a few items of their own, a dozen events to each hour."""
    rng = np.random.default_rng(seed)
    user = rng.integers(30, size=count)
    item = (user + rng.geometric(0.15, count)) % 50
    action = rng.choice(["view", "buy", "impression", "refund"], count, p=[0.6, 0.2, 0.1, 0.1])
    time = 1.7e9 + 3600 * np.sort(rng.integers(count // 12, size=count))
    frame = pd.DataFrame({"user": user, "item": item, "action": action, "time": time})
    return frame.astype({"user": str, "item": str})


def test_a_stream_of_actions_equals_one_done_by_hand():
    class Spy(MostRated):
        def recommend(self, user, k, repeats):
            self.logins.append((user, repeats, len(self.rows)))
            return []

    frame = shop()
    results = evaluate(spy := Spy(), data=frame, action="purchase", k=50)
    start = frame.time[round(0.8 * len(frame))]
    asked, found = [], Counter()
    for user, item, _, time in frame[(frame.action == "buy") & (frame.time > start)].to_numpy():
        before = frame[frame.time < time]
        own = before[(before.user == user) & before.action.isin(["view", "buy"])]
        asked += [(user, repeats, len(before)) for repeats in {True, item in set(own.item)}]
        found[item in set(own.item)] += 1
    later = [login for login in spy.logins if login[2] >= (frame.time <= start).sum()]
    assert sorted(later) == sorted(asked) and min(found.values()) > 3
    assert Counter(row.action for row in spy.rows) == Counter(frame.action[: len(spy.rows)])
    assert {row.rmse for row in results} == {None}
    assert "own-frequent" not in results and results.with_repeats.logins > results.logins
    assert results.with_repeats["own-frequent"].ndcg > results.with_repeats["popular"].ndcg
    alone = evaluate(data=frame, action="purchase", k=50, repeats=True)
    assert alone["neighbours"].ndcg == results.with_repeats["neighbours"].ndcg


def test_the_rules_equal_their_definitions():
    frame = shop()
    frame["time"] += np.arange(len(frame))
    timeline = Timeline(read_ratings(frame, scale=SCALE).ratings, SCALE, Actions(), None)
    past, liked = Past(timeline), frame[frame.action.isin(["view", "buy"])]
    named = rules(past, timed=True)
    for end in range(100, 900, 100):
        past.feed(np.arange(end - 100, end))
        ask, before = Ask(frame.user[end], 3, True, frame.time[end]), liked[liked.index < end]
        own = before[before.user == ask.user]
        for name, counted in {
            "popular": before,
            "popular-hour": before[before.time >= ask.time - 3600],
            "popular-day": before[before.time >= ask.time - 86_400],
            "own-frequent": own,
        }.items():
            counts = Counter(counted.item)
            best = [count for _, count in counts.most_common(3)]
            assert [counts[item] for item in named[name].recommend(ask)][: len(best)] == best
        latest = own.item[::-1].unique()[:3].tolist()
        assert named["own-recent"].recommend(ask)[: len(latest)] == latest
        assert not set(own.item) & set(named["popular"].recommend(ask._replace(repeats=False)))


@pytest.mark.parametrize("split", ["stream", "test-then-train"])
def test_the_order_of_a_days_rows_does_not_leak(split):
    class Last(MostRated):
        def recommend(self, user, k):
            return [self.rows[-1].item]

    frame = shop().drop(columns="action").eval("time = time // 86400 * 86400")
    assert evaluate(Last(), data=frame.sort_values("item"), split=split)["Last"].recall < 0.1


def test_a_visitors_events_count_as_their_users():
    frame = shop()
    split_up = frame.assign(cookie="c" + frame.user, user=frame.user.where(frame.index % 2 == 0))
    ours, plain = evaluate(data=split_up), evaluate(data=frame)
    assert (ours.logins, ours["neighbours"].ndcg) == (plain.logins, plain["neighbours"].ndcg)


def test_with_shards_a_ranker_learns_from_each_users_shard_alone():
    def ndcg(data, *rankers, **options):
        results = evaluate(*rankers, data=data, split="time", relevant=0, **options)
        return {row.ranker: row.ndcg for row in results.rows}

    whole, split = ndcg(FRAME, "ease"), ndcg(FRAME, "ease", shards=3)
    assert split["popular"] == whole["popular"]
    assert split["neighbours"] < whole["neighbours"] and split["ease"] != whole["ease"]
    one_shard = FRAME[FRAME["user"].map(Shard(1, 3).holds)]
    assert ndcg(one_shard, shards=3) == ndcg(one_shard)


def test_margins_are_paired_and_count_users():
    scores, users = np.random.default_rng(0).random(40), np.arange(40)
    low, high = stats.ttest_1samp(scores, 0).confidence_interval()
    assert margin(scores, users) == pytest.approx((high - low) / 2)
    assert margin(scores.repeat(5), users.repeat(5)) == pytest.approx((high - low) / 2)
    results = toprecs.evaluate(FRAME, {"one": "slim", "same": "slim"}, scale=SCALE)
    assert results.compare("one", "same") == Comparison(0, 0, significant=False)
    assert results.compare("one", "popular").significant and results["popular"].significantly_worse


def test_a_recording_counts_for_what_it_leaves_in_a_store(tmp_path):
    events = [*FRAME.to_dict("records"), {"type": "forget", "user": "u0"}]
    events += [{"type": "item", "item": "i1", "title": "One"}, {"user": "u1", "k": 3}]
    (path := tmp_path / "day.jsonl").write_text("\n".join(map(json.dumps, events)))
    ours, plain = evaluate(data=path), evaluate(data=FRAME[FRAME["user"] != "u0"])
    assert (ours.bad_count, ours.logins) == (0, plain.logins)
    assert ours["neighbours"].ndcg == pytest.approx(plain["neighbours"].ndcg)


def test_undated_clicks_are_split_at_random_and_sampled():
    results = evaluate(data=FRAME[FRAME["rating"] > 3][["user", "item"]], logins=20, scale=None)
    assert (results.split, results.logins) == ("random", 20)
    assert "no times" in str(results) and "a sample of 20" in str(results)


@pytest.mark.parametrize(
    ("rankers", "options", "message"),
    [
        (["eas"], {}, "did you mean `ease`"),
        (["mf:factor=8"], {}, "did you mean `factors`"),
        (["mf:factors"], {}, "needs a value"),
        ([MostRated], {}, "is no ranker"),
        ([MostRated(), MostRated()], {}, "two rankers are called"),
        ([], {"split": "folds"}, "time, random or test-then-train"),
        ([], {"k": 0}, "k"),
        ([], {"action": "purchse"}, "did you mean `purchase`"),
        ([], {"action": "cart"}, "no 'cart' to test"),
        ([], {"relevant": 6}, "no rating of 6 or more"),
        ([], {"data": FRAME[:1]}, "nothing to train on"),
        ([], {"neighbors": 5}, "neighbours"),
    ],
)
def test_mistakes_are_named(rankers, options, message):
    with pytest.raises(InvalidInput, match=message):
        evaluate(*rankers, **options)


def test_results_print_and_convert():
    results = evaluate("slim")
    names = ["popular", "popular-hour", "popular-day", "trending", "neighbours", "slim"]
    assert [line.split()[0] for line in str(results).splitlines()[4:10]] == names
    assert [row["ranker"] for row in json.loads(results.to_json())["rows"]] == names
    assert results.to_frame().loc["slim", "ndcg"] == results["slim"].ndcg
    assert pd.DataFrame(results)["ranker"].tolist() == names
    assert "slim" in results and "ease" not in results
    assert len(results.plot().axes[0].patches) == 6


def test_the_evaluate_command(tmp_path, capsys):
    file, plot = tmp_path / "ratings.csv", tmp_path / "plot.png"
    FRAME.to_csv(file, index=False)
    command = ["evaluate", str(file), "--scale", "1,5", "--split", "random"]
    assert (
        main([*command, "--rankers", "slim,bpr:factors=4,epochs=2", "--json", "--plot", str(plot)])
        == 0
    )
    rows = json.loads(capsys.readouterr().out)["rows"]
    assert rows[4]["ranker"] == "bpr:factors=4,epochs=2"
    assert rows[3]["ndcg"] == evaluate("slim", split="random")["slim"].ndcg
    assert plot.read_bytes().startswith(b"\x89PNG")
    assert main([*command, "--plot", str(tmp_path / "plot.doc")]) == 2
    file.write_text(file.read_text() + "u1,i1,many,0\n")
    assert main([*command, "neighbours"]) == 3
    printed = capsys.readouterr()
    assert "NDCG@10" in printed.out and "many" in printed.err


def test_the_train_command(tmp_path, capsys):
    with Recommender(tmp_path, scale=SCALE) as rec:
        rec.load(FRAME)
    data = ["--data", str(tmp_path)]
    assert main(["train", "bpr:factors=4", "--learning-rate", "0.1", "--epochs=3", *data]) == 0
    assert f"Trained bpr on {len(FRAME):,} ratings" in capsys.readouterr().out
    assert main(["train", "--epochs", "2", "slim", "--neighbours", "7", *data]) == 0
    assert main(["recommend", "u0", "--ranker", "bpr", "--json", *data]) == 0
    assert '"source":"bpr"' in capsys.readouterr().out
    assert main(["train", "bpr", "factors=many", *data]) == 1
    assert "factors" in capsys.readouterr().err
    with Recommender(tmp_path) as rec:
        options = rec.engine.rankers.model("bpr").options
        assert (options.factors, options.learning_rate, options.epochs) == (4, 0.1, 3)
        assert rec.engine.rankers.model("slim").options.neighbours == 7
        assert main(["train", "bpr", *data]) == 1
        assert "in use by another writer" in capsys.readouterr().err


def test_accuracy_on_movielens(datasets):
    path = datasets / "ml-100k" / "u.data"
    results = evaluate("ease", "slim", "bpr", data=path, split="random")
    for name, least in {"neighbours": 0.3, "ease": 0.385, "slim": 0.36, "bpr": 0.31}.items():
        assert results[name].ndcg >= least
    streamed = evaluate(data=path, split="test-then-train", logins=1500)
    assert streamed["neighbours"].ndcg > streamed["trending"].ndcg
