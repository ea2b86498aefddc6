"""How good `again` and `together` are, and how fast each kind of list and `recommend_all`.

Usage: python -m benchmarks.lists DATASETS [--only quality calls everyone]
"""

from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.data import generated, public
from benchmarks.report import write_table
from benchmarks.sections import run_sections
from benchmarks.timing import duration, latencies, timed
from toprecs import Recommender

PAGE = "lists.md"
SHOPS = {"Online Retail": "online-retail", "RetailRocket": "retailrocket"}
DISCOUNTS = 1 / np.log2(np.arange(10) + 2)
SITTING, ROUNDS = 1800, 5


@contextmanager
def shop(datasets, folder):
    """A store of the oldest 80% of the events; its purchases; and those of the later orders."""
    events = pd.read_csv(datasets / folder / "events.csv.gz", dtype={"user": str, "item": str})
    events = events.sort_values("time", kind="stable").reset_index(drop=True)
    cut, titles = len(events) * 4 // 5, datasets / folder / "items.csv.gz"
    with Recommender(data=None) as rec:
        rec.load(events[:cut], items=titles if titles.exists() else None)
        if "session" not in events:
            sittings = (events.groupby("user").time.diff() > SITTING).groupby(events.user).cumsum()
            events["session"] = events.user + "/" + sittings.astype(str)
        past, later = (part.query("action == 'purchase'") for part in (events[:cut], events[cut:]))
        yield rec, past, later[~later.session.isin(past.session)]


def names(answer):
    return [hit.item for hit in answer]


def ndcg(listed, wanted):
    gain = sum(d for d, item in zip(DISCOUNTS, listed, strict=False) if item in wanted)
    return gain / DISCOUNTS[: len(wanted)].sum()


def next_orders(rec, past, later):
    """Each returning customer's next order, and the lists that should find it."""
    firsts = later[later.session == later.groupby("user").session.transform("first")]
    own, sold = past.groupby("user"), past.item.value_counts()
    for user, order in firsts[firsts.user.isin(past.user)].groupby("user").item:
        bought = own.get_group(user).groupby("item").time.agg(["size", "max"])
        bought["sold"] = sold
        lists = {
            f"most bought, {words} first": list(bought.nlargest(10, ["size", tie]).index)
            for words, tie in (("latest", "max"), ("best sellers", "sold"))
        }
        yield set(order), {"`again`": names(rec.again(user))} | lists


def baskets(rec, later, shown):
    """An item held out of each basket, and the lists for `shown` of the others."""
    rng, similar = np.random.default_rng(0), cache(lambda item: rec.similar(item, 100))
    for _, basket in later.groupby("session").item:
        held_out, *rest = rng.permutation(basket.unique()).tolist()
        if cart := rest[:shown]:
            similarity = {}
            for hit in (hit for item in cart for hit in similar(item) if hit.item not in cart):
                similarity[hit.item] = similarity.get(hit.item, 0) + hit.score * is_alike(hit)
            lists = {
                "`together`": names(rec.together(cart)),
                "best sellers": names(rec.popular(exclude=cart)),
                "`similar`": sorted(similarity, key=similarity.get, reverse=True),
            }
            yield {held_out}, lists


def is_alike(hit):
    """Fills have scores of another kind."""
    return hit.source in ("neighbours", "content")


def compared(cases):
    """How many cases there are, our NDCG@10, and each other list's with our paired margin."""
    gains = pd.DataFrame(
        {name: ndcg(listed, wanted) for name, listed in lists.items()} for wanted, lists in cases
    )
    ours, cells = gains.iloc[:, 0], []
    for _, theirs in gains.iloc[:, 1:].items():
        margin = ours - theirs
        cells.append(f"{theirs.mean():.4f} ({margin.mean():+.4f} ± {1.96 * margin.sem():.4f})")
    return ["cases", *gains.columns], [f"{len(gains):,}", f"{ours.mean():.4f}", *cells]


def quality(datasets):
    together = []
    for name, folder in SHOPS.items():
        with shop(datasets, folder) as (rec, past, later):
            if past.duplicated(["user", "item"]).any():
                header, row = compared(next_orders(rec, past, later))
                write_table(PAGE, "again", ["", *header], [[name, *row]])
            for words, shown in ("one item", 1), ("three items", 3), ("all the others", None):
                header, row = compared(baskets(rec, later, shown))
                together.append([f"{name}, given {words}", *row])
    write_table(PAGE, "together", ["", *header], together)


def calls(datasets):
    rng = np.random.default_rng(0)
    with shop(datasets, "online-retail") as (rec, past, _):
        users, items = rng.permutation(past.user.unique())[:300], past.item.unique()
        carts = rng.choice(past.item.to_numpy(), (len(users), 3)).tolist()
        pages = {size: rng.permutation(items)[:size].tolist() for size in (100, 3000)}

        def median(work, inputs=users):
            work(inputs[0])
            return duration(np.median(latencies(work, inputs)))

        def ranking(by):
            for size, page in pages.items():
                yield f"`rank` of {size:,} items, by {by}", median(lambda u, p=page: rec.rank(u, p))

        rows = [
            ("`recommend`, by the neighbours", median(rec.recommend)),
            ("`together`, for three items", median(rec.together, carts)),
            ("`again`", median(rec.again)),
            ("`popular`", median(lambda _: rec.popular())),
            *ranking("the neighbours"),
        ]
        rec.train()
        rows += ranking("the blend")
    write_table(PAGE, "calls", ["call", "median"], rows)


def race(name, rec, users):
    """The three take turns, so that a busy spell slows them all."""

    def loop():
        for user in users:
            rec.recommend(user, 20)

    with TemporaryDirectory() as folder:
        file = Path(folder) / "all.parquet"
        ways = loop, lambda: rec.recommend_all(20), lambda: rec.recommend_all(20, to=file)
        seconds = np.array([[timed(way) for way in ways] for _ in range(ROUNDS + 1)])[1:]
    medians, ratios = np.median(seconds, 0), np.median(seconds[:, :1] / seconds, 0)
    cells = [
        f"{duration(each)} ({ratio:.2f}×)" for each, ratio in zip(medians, ratios, strict=True)
    ]
    return [name, f"{len(users):,}", duration(medians[0]), *cells[1:]]


def everyone(datasets):
    rows = []
    for name, ratings in {
        "MovieLens 1M": public(datasets, "ml-1m")[0],
        "generated, 1M ratings": generated(1_000_000, users=50_000, items=10_000),
    }.items():
        with Recommender(data=None, scale=(1, 5)) as rec:
            rec.engine.load(ratings)
            rows.append(race(name, rec, sorted({ratings.users[n] for n in set(ratings.user)})))
    with shop(datasets, "online-retail") as (rec, *_):
        rec.train()
        users = rec.recommend_all(1)["user"].to_pylist()
        rows.append(race("Online Retail, with the blend", rec, users))
    header = ["", "users", "a loop", "`recommend_all`", "to Parquet"]
    write_table(PAGE, "everyone", header, rows)


if __name__ == "__main__":
    run_sections(__doc__, [quality, calls, everyone])
