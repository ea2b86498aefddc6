"""The five algorithms, the cost of the probe's threshold, filters, and the error of `predict`.

Usage: python -m benchmarks.algorithms DATASETS
"""

import sys
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from benchmarks.data import generated, public
from benchmarks.report import write_plot, write_table
from benchmarks.timing import compile_kernels, duration, latencies, some_users, stream, timed, times
from toprecs import Recommender
from toprecs.stream.logins import Login
from toprecs.topk.search import ALGORITHMS, BY_COST

OBJECTIVES = "ranking", "rating"
SWEEPS = {"ranking": np.linspace(0.4, 1, 13), "rating": np.linspace(0.1, 0.4, 16)}


def loaded(ratings, **settings):
    rec = Recommender(scale=(1, 5), **settings)
    rec.engine.load(ratings)
    return rec


def users_of_size(ratings, size, count):
    distance = np.abs(np.bincount(ratings.user) - size)
    return [ratings.users[user] for user in np.argsort(distance, kind="stable")[:count]]


def effort(rec, users, algorithm, k=10):
    """The median seconds, and entries read, of a login."""
    rec.recommend(users[0], algorithm=algorithm)
    runs = [
        (
            timed(rec.recommend, user, k, algorithm=algorithm),
            rec.engine._search.effort().entries_read,
        )
        for user in users
    ]
    return np.median(runs, axis=0)


def compare(ratings):
    rows, users = [], some_users(ratings, 101)
    for objective in OBJECTIVES:
        with loaded(ratings, objective=objective) as rec:
            costs = {algorithm: effort(rec, users, algorithm) for algorithm in ALGORITHMS}
        rows += [
            (
                f"`{objective}`",
                f"`{name}`",
                f"{entries:,.0f}",
                duration(seconds),
                times(costs["naive-1"][0] / seconds),
            )
            for name, (seconds, entries) in costs.items()
        ]
    header = ["objective", "algorithm", "entries read", "time", "speed against Naive-1"]
    write_table("algorithms.md", "algorithms", header, rows)


def vary(ratings, objective):
    typical, curves = users_of_size(ratings, 100, 9), {"profile size": {}, "N": {}, "k": {}}

    def each(rec, users, k=10):
        return [effort(rec, users, algorithm, k) for algorithm in ALGORITHMS]

    for neighbours in 5, 10, 20, 40:
        with loaded(ratings, objective=objective, neighbours=neighbours) as rec:
            curves["N"][neighbours] = each(rec, typical)
            for size in (25, 50, 100, 200, 400, 800) if neighbours == 20 else ():
                curves["profile size"][size] = each(rec, users_of_size(ratings, size, 9))
            for k in (1, 10, 30, 100) if neighbours == 20 else ():
                curves["k"][k] = each(rec, typical, k)
    figure = Figure(figsize=(11, 6), layout="constrained")
    grid = figure.subplots(2, 3, sharey="row", sharex="col")
    for column, (name, curve) in zip(grid.T, curves.items(), strict=True):
        costs = np.array(list(curve.values()))
        column[0].loglog(list(curve), costs[..., 1], marker="o", label=ALGORITHMS)
        column[1].loglog(list(curve), costs[..., 0] * 1000, marker="o")
        column[1].set_xticks(list(curve), list(curve))
        column[1].set_xticks([], minor=True)
        column[1].set_xlabel(name)
    grid[0, 0].set_ylabel("entries read")
    grid[1, 0].set_ylabel("milliseconds")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=5)
    write_plot(figure, f"algorithms-{objective}")


def sweep(rec, users, fixed):
    """The mean time at each fixed threshold and at the chosen one, and where each lies."""
    search, settings = rec.engine._search, [*fixed, BY_COST]
    queries = [search.query(Login(user=user)) for user in users]
    turns = [
        [latencies(partial(search.top, count=10, threshold=t), queries).mean() for t in settings]
        for _ in range(5)
    ]
    *costs, chosen = np.min(turns, axis=0)

    def thresholds(setting):
        return np.mean(
            [
                search.top(query, 10, threshold=setting) and search.effort().threshold
                for query in queries
            ]
        )

    return [thresholds(setting) for setting in fixed], np.array(costs), thresholds(BY_COST), chosen


def drift(rec, ratings):
    """New users with other tastes, in tight groups, add half as many ratings again."""
    shift = generated(len(ratings) // 2, users=4000, items=len(ratings.items), skew=0.7, tastes=8)
    items = dict(zip(shift.items, ratings.items, strict=True))
    stream(
        rec,
        [
            {"user": e.user, "item": items[e.item], "rating": e.rating, "time": 0}
            for e in shift.events()
        ],
    )


def thresholds(ratings):
    figure, rows = Figure(figsize=(11, 6), layout="constrained"), []
    for objective, panels in zip(OBJECTIVES, figure.subplots(2, 2), strict=True):
        with loaded(ratings, objective=objective) as rec:
            for stage, axes in zip(("before", "after"), panels, strict=True):
                if stage == "after":
                    drift(rec, ratings)
                excess = []
                for size in 40, 100, 300:
                    users = users_of_size(ratings, size, 200 if objective == "ranking" else 20)
                    places, costs, place, cost = sweep(rec, users, SWEEPS[objective])
                    (line,) = axes.plot(places, costs * 1000, label=f"{size} ratings")
                    axes.plot(place, cost * 1000, "o", color=line.get_color())
                    excess.append(f"{cost / costs.min() - 1:+.0%}")
                axes.set(
                    title=f"{objective}, {stage} the drift", xlabel="threshold", ylabel="ms", ylim=0
                )
                rows.append((f"`{objective}`", stage, *excess))
    figure.axes[0].legend()
    write_plot(figure, "thresholds")
    header = ["objective", "the drift", "40 ratings", "100 ratings", "300 ratings"]
    write_table("algorithms.md", "thresholds", header, rows)


def filters(ratings):
    rng, users, rows = np.random.default_rng(0), some_users(ratings, 1000), []
    draws = dict(zip(ratings.items, rng.random(len(ratings.items)), strict=True))
    shares = 0.5, 0.2, 0.1, 0.05, 0.01
    with loaded(ratings) as rec:
        rec.apply(
            {"type": "item", "item": item, "tags": [str(share) for share in shares if draw < share]}
            for item, draw in draws.items()
        )
        queries = {f"`tags` that leave {share:.0%}": {"tags": [str(share)]} for share in shares}
        queries["`without_tags` that leave 50%"] = {"without_tags": ["0.5"]}
        queries["`include` of 1%"] = {"include": [item for item in draws if draws[item] < 0.01]}
        queries["`exclude` of 100 items"] = {"exclude": ratings.items[:100]}
        for name, options in queries.items():
            plain = np.median(latencies(rec.recommend, users))
            filtered = np.median(latencies(partial(rec.recommend, **options), users))
            rows.append((name, duration(filtered), times(filtered / plain)))
    write_table("README.md", "filters", ["filter", "top 10, median", "cost against none"], rows)


def predictions(folder):
    rows = []
    for name in "ml-100k", "ml-1m":
        ratings, _ = public(folder, name)
        held_out = np.random.default_rng(0).random(len(ratings)) < 0.2
        with loaded(ratings.take(~held_out)) as rec:
            errors = [
                rec.predict(e.user, e.item) - e.rating for e in ratings.take(held_out).events()
            ]
        rows.append((name, f"{np.sqrt(np.mean(np.square(errors))):.3f}"))
    write_table("algorithms.md", "predict", ["data", "RMSE"], rows)


def main(folder):
    compile_kernels()
    ratings, _ = public(folder, "ml-1m")
    compare(ratings)
    for objective in OBJECTIVES:
        vary(ratings, objective)
    thresholds(ratings)
    filters(ratings)
    predictions(folder)


if __name__ == "__main__":
    main(sys.argv[1])
