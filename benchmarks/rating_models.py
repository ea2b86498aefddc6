"""The models that predict ratings: their error, and how fast they train beside Surprise's.

Usage: python -m benchmarks.rating_models DATASETS [--only SECTION ...]
"""

import numpy as np
import pandas as pd
import surprise

from benchmarks.data import PUBLIC, public
from benchmarks.holdout import Holdout
from benchmarks.report import write_table
from benchmarks.sections import run_sections
from benchmarks.timing import duration, timed, times
from toprecs import Recommender
from toprecs.ranking.registry import model_type

PAGE = "rating-models.md"
MODELS = ("mf", "svdpp", "timesvdpp", "fm", "ordrec", "rbm")
SPLITS = 10


def surprise_rows(data):
    table = pd.DataFrame({"user": data.user, "item": data.item, "rating": data.rating})
    reader = surprise.Reader(rating_scale=data.scale)
    return surprise.Dataset.load_from_df(table, reader).build_full_trainset()


def surprise_rmse(model, holdout):
    data, test = holdout.data, holdout.test
    model.fit(surprise_rows(data))
    users, items = ({id_: n for n, id_ in enumerate(ids)} for ids in (data.users, data.items))
    predicted = [
        model.predict(users.get(test.users[user]), items.get(test.items[item])).est
        for user, item in zip(test.user.tolist(), test.item.tolist(), strict=True)
    ]
    return np.sqrt(np.mean((predicted - test.rating) ** 2))


def accuracy(folder):
    columns = {}
    for name in PUBLIC:
        plain, tagged = Holdout.of(folder, name), Holdout.of(folder, name, tags=True)
        column = {f"`{model}`": plain.rmse(model) for model in MODELS}
        column["`fm` with tags"] = tagged.rmse("fm") if tagged.data.tags else None
        column["`timesvdpp`, told each rating's time"] = (
            plain.error(model_type("timesvdpp")().fit(plain.data), dated=True)
            if plain.data.time.any()
            else None
        )
        column["Surprise, biases"] = surprise_rmse(surprise.BaselineOnly(verbose=False), plain)
        column["Surprise, SVD"] = surprise_rmse(surprise.SVD(random_state=0), plain)
        columns[name] = column
    rows = [
        [label, *(f"{each[label]:.4f}" if each[label] else "" for each in columns.values())]
        for label in column
    ]
    write_table(PAGE, "rmse", ["RMSE", *columns], rows)


def trust(folder):
    errors = []
    for seed in range(SPLITS):
        plain, graph = (
            Holdout.of(folder, "filmtrust", trust=on, seed=seed) for on in (False, True)
        )
        errors.append([plain.rmse("mf"), plain.rmse("trustsvd"), graph.rmse("trustsvd")])
    errors = np.array(errors)
    labels = "`mf`", "`trustsvd` without the graph", "`trustsvd`"
    rows = [
        [label, f"{own[0]:.4f}", f"{own.mean():.4f}", f"{(own < errors[:, 0]).sum()}"]
        for label, own in zip(labels, errors.T, strict=True)
    ]
    rows[0][-1] = ""
    header = ["RMSE", "seed 0", f"mean of {SPLITS} splits", "splits won against `mf`"]
    write_table(PAGE, "trust", header, rows)


def speed(folder):
    ratings, scale = public(folder, "ml-1m")
    theirs = surprise_rows(Holdout(ratings, scale, share=0).data)
    rows = []
    with Recommender(scale=scale) as rec:
        rec.engine.load(ratings)
        for name, peer, factors, epochs in (
            ("mf", surprise.SVD, 100, 20),
            ("svdpp", surprise.SVDpp, 20, 3),
        ):
            rec.train(name, epochs=1)  # Compiles.
            ours = np.median(
                [timed(rec.train, name, factors=factors, epochs=epochs) for _ in range(3)]
            )
            faster = {"cache_ratings": True} if peer is surprise.SVDpp else {}
            other = timed(peer(n_factors=factors, n_epochs=epochs, **faster).fit, theirs)
            cells = duration(ours), duration(other), times(other / ours)
            rows.append([f"`{name}` and `{peer.__name__}`", factors, epochs, *cells])
    write_table(PAGE, "speed", ["", "factors", "epochs", "toprecs", "Surprise", "ratio"], rows)


if __name__ == "__main__":
    run_sections(__doc__, [accuracy, trust, speed])
