"""toprecs beside implicit, Surprise, River, rtrec and LensKit, in one run.

Usage: python -m benchmarks.peers DATASETS
"""

import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.sparse import csr_matrix

from benchmarks.data import PUBLIC, public
from benchmarks.report import write_plot, write_table
from benchmarks.timing import (
    compile_kernels,
    duration,
    latencies,
    some_users,
    split_stream,
    stream,
    timed,
    times,
)
from toprecs import Recommender

ROUNDS = 5


def frame(ratings):
    return pd.DataFrame({"user": ratings.user, "item": ratings.item, "rating": ratings.rating})


def implicit_cosine(table):
    """Its top 10 by user number. It is spared the mapping of ids, both ways."""
    from implicit.nearest_neighbours import CosineRecommender

    matrix = csr_matrix((table["rating"].astype(float), (table["user"], table["item"])))
    model = CosineRecommender(K=100)
    model.fit(matrix, show_progress=False)
    return lambda user: model.recommend(user, matrix[user], N=10)


def surprise_knn(table):
    import surprise

    trainset = surprise.Dataset.load_from_df(table, surprise.Reader()).build_full_trainset()
    options = {"name": "pearson", "user_based": False}
    model = surprise.KNNBasic(k=20, sim_options=options, verbose=False).fit(trainset)

    def top(user):
        rated = {item for item, _ in trainset.ur[trainset.to_inner_uid(user)]}
        unrated = (trainset.to_raw_iid(item) for item in trainset.all_items() if item not in rated)
        return sorted(unrated, key=lambda item: -model.predict(user, item).est)[:10]

    return top


def lenskit_knn(table):
    import lenskit
    from lenskit.data import from_interactions_df
    from lenskit.knn import ItemKNNScorer

    pipeline = lenskit.topn_pipeline(ItemKNNScorer(max_nbrs=20), n=10)
    pipeline.train(
        from_interactions_df(table.rename(columns={"user": "user_id", "item": "item_id"}))
    )
    return lambda user: lenskit.recommend(pipeline, user, n=10)


def race(ours, theirs, ratings, count):
    """Both sides' latencies for the same users, in turns, so that noise falls on both."""
    number = {name: index for index, name in enumerate(ratings.users)}
    users = some_users(ratings, count + 1)
    ours(users[0]), theirs(number[users[0]])
    turns = [
        (latencies(ours, group), latencies(theirs, [number[user] for user in group]))
        for group in (users[1 + turn :: ROUNDS] for turn in range(ROUNDS))
    ]
    return [np.concatenate(side) for side in zip(*turns, strict=True)]


def streamed(ratings, scale, **settings):
    base, events = split_stream(ratings)
    rec = Recommender(scale=scale, **settings)
    rec.engine.load(base)
    return rec, events, stream(rec, events)


def logins(ratings, rec):
    # One race takes under a second, which a busy neighbour of the machine could fill.
    peer = implicit_cosine(frame(ratings))
    ours, theirs = np.hstack([race(rec.recommend, peer, ratings, 5000) for _ in range(ROUNDS)])
    yield "top 10, median", np.median(ours), "implicit, cosine", np.median(theirs)
    yield "top 10, p99", np.percentile(ours, 99), "implicit, cosine", np.percentile(theirs, 99)
    ours, theirs = race(rec.recommend, lenskit_knn(frame(ratings)), ratings, 500)
    yield "top 10, median", np.median(ours), "LensKit, item k-NN", np.median(theirs)


def rating_logins(ratings, rec):
    ours, theirs = race(rec.recommend, surprise_knn(frame(ratings)), ratings, 150)
    yield (
        "top 10 by predicted rating, median",
        np.median(ours),
        "Surprise, item k-NN",
        np.median(theirs),
    )


def river_learning(ratings):
    from river.reco import BiasedMF

    base, events = split_stream(ratings)
    model = BiasedMF()
    for event in base.take(slice(None, None, 5)).events():  # It meets nearly every id beforehand.
        model.learn_one(event.user, event.item, event.rating)

    def learn():
        for event in events:
            model.learn_one(event["user"], event["item"], event["rating"])

    return timed(learn) / len(events)


def updates(ratings, scale):
    turns = []
    for _ in range(3):
        rec, events, rate = streamed(ratings, scale)
        with rec:
            unrate = stream(rec, [event | {"type": "unrate"} for event in events])
        turns.append((rate, unrate, river_learning(ratings)))
    rate, unrate, river = np.median(turns, axis=0)
    yield "a rating, in batches of 1,000", rate, "River, BiasedMF", river
    yield "an unrate, in batches of 1,000", unrate, "River's rating", river


def single_events(ratings, scale):
    from rtrec.models import SLIM

    base, events = split_stream(ratings, 1000)
    model = SLIM(nn_feature_selection=50)
    model.add_interactions((e.user, e.item, 1.0, e.rating) for e in base.events())
    model.bulk_fit(parallel=True, progress_bar=False)

    def theirs(event):
        model.fit([(event["user"], event["item"], 2.0, event["rating"])], progress_bar=False)
        model.recommend(event["user"], top_k=10)

    def ours(event):
        rec.rate(**event)
        rec.recommend(event["user"])

    with Recommender(scale=scale) as rec:
        rec.engine.load(base)
        ours_took, theirs_took = latencies(ours, events), latencies(theirs, events[:15])
    yield (
        "one rating, then its user's top 10",
        np.median(ours_took),
        "rtrec, SLIM",
        np.median(theirs_took),
    )


def starts(path):
    def ours(folder, load):
        with Recommender(folder, scale=(1, 5)) as rec:
            if load:
                rec.load(path)
            rec.recommend("1")

    turns = []
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as folder:
            loading, opening = timed(ours, folder, True), timed(ours, folder, False)
        turns.append((loading, opening, timed(lambda: implicit_cosine(pd.read_csv(path))(1))))
    loading, opening, theirs = np.median(turns, axis=0)
    yield "from the file to the first answer", loading, "pandas and implicit", theirs
    yield "from the store to the first answer", opening, "pandas and implicit", theirs


def measure(folder):
    ratings, scale = public(folder, "ml-1m")
    with streamed(ratings, scale)[0] as rec:
        yield from logins(ratings, rec)
    with streamed(ratings, scale, objective="rating")[0] as rec:
        yield from rating_logins(ratings, rec)
    yield from updates(ratings, scale)
    yield from single_events(ratings, scale)
    yield from starts(Path(folder) / PUBLIC["ml-1m"][0])
    ratings, scale = public(folder, "epinions")
    with streamed(ratings, scale)[0] as rec:
        ours, theirs = race(rec.recommend, implicit_cosine(frame(ratings)), ratings, 3000)
    yield "top 10 on Epinions, median", np.median(ours), "implicit, cosine", np.median(theirs)


def plot(rows):
    figure = Figure(figsize=(8, 0.42 * len(rows)))
    axes = figure.subplots()
    ratios = np.array([theirs / ours for _, ours, _, theirs in rows])
    names = [f"{task}\nagainst {peer}" for task, _, peer, _ in rows]
    bars = axes.barh(names, ratios - 1, left=1, color=np.where(ratios >= 1, "#2b7a78", "#c8553d"))
    axes.bar_label(bars, [times(ratio) for ratio in ratios], padding=3)
    axes.set(xscale="log", xlabel="toprecs' speed, as a multiple of the peer's")
    axes.set_xlim(min(ratios.min(), 1) / 3, 4 * ratios.max())
    axes.axvline(1, color="black", linewidth=0.8)
    axes.tick_params(axis="y", labelsize=8)
    axes.invert_yaxis()
    write_plot(figure, "peers")


def main(folder):
    warnings.simplefilter("ignore")
    compile_kernels()
    rows = list(measure(folder))
    table = [
        (task, duration(ours), peer, duration(theirs), times(theirs / ours))
        for task, ours, peer, theirs in rows
    ]
    write_table("README.md", "peers", ["task", "toprecs", "peer", "its time", "our speed"], table)
    plot(rows)


if __name__ == "__main__":
    main(sys.argv[1])
