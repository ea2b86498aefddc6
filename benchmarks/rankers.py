"""The learned rankers: how well they order, how fast they train, and what a login costs.

Usage: python -m benchmarks.rankers DATASETS [--only SECTION ...] [--data NAME ...]
"""

import warnings
from collections import Counter, defaultdict

import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix

from benchmarks.data import PUBLIC, generated, public
from benchmarks.ranker_protocols import given_n, rated_only
from benchmarks.report import write_table
from benchmarks.sections import run_sections
from benchmarks.timing import compile_kernels, duration, latencies, some_users, timed, times
from toprecs import Recommender, evaluate
from toprecs.ranking.registry import MODELS
from toprecs.state.index.levels import liking

PAGE = "rankers.md"
COMPARED = [name for name in MODELS if name not in ("pmf", "coclustering", "ccpmf", "nhpmf")]
EXTRAS = {
    "ml-100k": {"items": "ml-100k/u.item"},
    "ml-latest-small": {"items": "ml-latest-small/movies.csv"},
    "movietweetings": {"items": "movietweetings/movies.dat"},
    "filmtrust": {"trust": "filmtrust/trust.txt"},
}
STREAMS = ("ml-100k", "movietweetings", "amazon-toys")


def tables(folder, names):
    for name in names:
        ratings, scale = public(folder, name)
        extras = {role: folder / path for role, path in EXTRAS.get(name, {}).items()}
        users = 6040 if name == "ml-1m" else 3000
        results = evaluate(ratings, COMPARED, "random", scale=scale, logins=users, **extras)
        header, rows = results.cells()
        # Times have their own sections, which take care over them.
        rows = sorted((row[:-2] for row in rows), key=lambda row: row[1], reverse=True)
        write_table(PAGE, name, header[:-2], rows)


class ImplicitCosine:
    """implicit's item k-NN on our weights. Popular items stand in for a user it knows nothing of.

    If `live`, it is given each user's newest ratings too, between refits.
    """

    def __init__(self, scale, neighbours, live):
        self.scale, self.neighbours, self.live = scale, neighbours, live

    def fit(self, rows):
        from implicit.nearest_neighbours import CosineRecommender

        table = pd.DataFrame(rows)
        user, (item, self.items) = pd.factorize(table.user)[0], pd.factorize(table.item)
        matrix = csr_matrix((liking(table.rating.to_numpy(), self.scale), (user, item)))
        matrix.eliminate_zeros()
        self.model = CosineRecommender(K=self.neighbours)
        self.model.fit(matrix, show_progress=False)
        self.items = list(self.items)
        self.numbers = {item: number for number, item in enumerate(self.items)}
        self.popular = [item for item, _ in Counter(table.item).most_common(2000)]
        self.profiles, self.rated = defaultdict(dict), defaultdict(set)
        self.learn(rows, fitted=True)

    def learn(self, rows, fitted=False):
        for user, item, rating, _ in rows:
            self.rated[user].add(item)
            if (fitted or self.live) and item in self.numbers:
                self.profiles[user][self.numbers[item]] = rating

    def recommend(self, user, k):
        profile, rated = self.profiles[user], self.rated[user]
        weights = liking(np.array(list(profile.values())), self.scale)
        row = csr_matrix((weights, list(profile), [0, len(profile)]), (1, len(self.items)))
        row.eliminate_zeros()
        found = [self.items[n] for n in self.model.recommend(0, row, N=k + len(rated))[0]]
        return [item for item in dict.fromkeys(found + self.popular) if item not in rated]


def stream(folder, _):
    columns = []
    for name in STREAMS:
        ratings, scale = public(folder, name)
        rankers = {ranker: ranker for ranker in ("ease", "slim", "bpr")} | {
            "implicit, K = 20": ImplicitCosine(scale, 20, live=False),
            "implicit, K = 20, live profiles": ImplicitCosine(scale, 20, live=True),
            "implicit, K = 100, live profiles": ImplicitCosine(scale, 100, live=True),
        }
        columns.append(evaluate(ratings, rankers, "test-then-train", scale=scale, logins=5000))
    rows = [
        [row[0].ranker, *(f"{each.ndcg:.4f} ± {each.ndcg_margin:.4f}" for each in row)]
        for row in zip(*columns, strict=True)
    ]
    write_table(PAGE, "stream", ["NDCG@10", *STREAMS], rows)


def papers(folder, _):
    ratings, scale = public(folder, "ml-100k")
    write_table(PAGE, "rated-only", *rated_only(ratings, scale))
    write_table(PAGE, "given-n", *given_n(ratings, scale))


def surprise_svd(table):
    import surprise

    trainset = surprise.Dataset.load_from_df(table, surprise.Reader()).build_full_trainset()
    return timed(surprise.SVD(random_state=0).fit, trainset)


def implicit_bpr(table, scale):
    from implicit.cpu.bpr import BayesianPersonalizedRanking

    liked = table[liking(table.rating.to_numpy(), scale) > 0]
    matrix = csr_matrix((np.ones(len(liked), np.float32), (liked.user, liked.item)))
    model = BayesianPersonalizedRanking(factors=64, iterations=20, random_state=0)
    return timed(model.fit, matrix, show_progress=False)


def rtrec_slim(table):
    from rtrec.models import SLIM

    model = SLIM(nn_feature_selection=50)
    model.add_interactions((u, i, 1.0, rating) for u, i, rating in table.itertuples(index=False))
    return timed(model.bulk_fit, parallel=True, progress_bar=False)


def speed(folder, _):
    compile_kernels()
    with Recommender(scale=(1, 5)) as small:
        small.engine.load(generated(500, users=40, items=64))
        for name in MODELS:
            small.train(name)
    ratings, scale = public(folder, "ml-1m")
    table = pd.DataFrame({"user": ratings.user, "item": ratings.item, "rating": ratings.rating})
    with Recommender(scale=scale) as rec:
        rec.engine.load(ratings)
        bpr = [
            (timed(rec.train, "bpr", factors=64, epochs=20), implicit_bpr(table, scale))
            for _ in range(3)
        ]
        races = [
            ("`bpr`, 64 factors, 20 epochs", "implicit's BPR, the same", *np.median(bpr, axis=0)),
            ("`slim`", "rtrec's SLIM, 50 features", timed(rec.train, "slim"), rtrec_slim(table)),
        ]
        rows = [(us, duration(a), peer, duration(b), times(b / a)) for us, peer, a, b in races]
        write_table(PAGE, "training", ["toprecs", "time", "peer", "its time", "our speed"], rows)
        svd = surprise_svd(table)
        rows = [("Surprise's SVD", duration(svd), times(1), "", "")]
        for name in MODELS:
            training, (plain, ranked) = timed(rec.train, name), login_times(rec, ratings, name)
            costs = duration(training), times(training / svd), duration(ranked)
            rows.append((f"`{name}`", *costs, times(ranked / plain)))
    header = ["ranker", "training", "against Surprise's SVD", "login", "against no ranker"]
    write_table(PAGE, "costs", header, rows)


def login_times(rec, ratings, name):
    """The median login without and with the ranker, in turns over the same users."""
    turns = [
        [
            latencies(lambda user, r=ranker: rec.recommend(user, ranker=r), users)
            for ranker in (None, name)
        ]
        for users in np.reshape(some_users(ratings, 1000), (5, -1)).tolist()
    ]
    return np.median(turns, axis=(0, 2))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_sections(__doc__, [tables, stream, papers, speed], data=PUBLIC)
