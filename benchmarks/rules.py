"""What a login's rules cost while stock changes, and how good `similar` is.

Usage: python -m benchmarks.rules DATASETS [--only cost similar]
"""

import gzip
import time

import numpy as np

from benchmarks.data import generated
from benchmarks.report import write_table
from benchmarks.sections import run_sections
from benchmarks.timing import duration, some_users
from toprecs import Recommender

PAGE = "rules.md"
ITEMS, LOGINS, UPDATES_A_SECOND = 200_000, 2000, 100
IN_STOCK = {"stock": {"min": 1}}


def cases(rng):
    """Each gives one login's options."""
    usual = {"where": IN_STOCK | {"price": {"max": 50}, "size": {"not": "XL"}}}
    capped = {"at_most": {"brand": 2}}
    return {
        "plain": dict,
        "`where` on stock, with `at_most` 2 of a brand": lambda: {"where": IN_STOCK} | capped,
        "`where` on stock, price and size": lambda: usual,
        "the same, with `at_most` 2 of a brand": lambda: usual | capped,
        "the same, with a new price range at every login": lambda: (
            {"where": usual["where"] | {"price": {"max": rng.uniform(30, 100)}}} | capped
        ),
        "the same, with two brands only": lambda: (
            {"where": usual["where"] | {"brand": ["b1", "b2"]}} | capped
        ),
        "`at_most` 2 of each of 6 colours": lambda: {"where": IN_STOCK, "at_most": {"colour": 2}},
        "`boost` of one colour": lambda: {"boost": [{"where": {"colour": 1}, "by": 1.5}]},
        "`new_slots` 2": lambda: {"new_slots": 2},
    }


def products(rng):
    for item in range(ITEMS):
        fields = {
            "brand": f"b{int(200 * rng.random() ** 2)}",
            "price": round(rng.uniform(1, 100), 2),
            "stock": int(rng.integers(10)),
            "size": ["S", "M", "L", "XL"][rng.integers(4)],
            "colour": int(rng.integers(6)),
        }
        yield {"type": "item", "item": f"i{item}", "tags": [f"t{item % 500}"], "fields": fields}


def cost(_):
    """The cases take turns, each with other users, so that all meet the same machine."""
    rng, ratings = np.random.default_rng(0), generated(2_000_000, 100_000, ITEMS)
    options = cases(rng)
    users, spent = iter(some_users(ratings, LOGINS * len(options))), {name: [] for name in options}
    with Recommender(scale=(1, 5), memory="500MB") as rec:
        rec.engine.load(ratings)
        rec.apply(products(rng))
        rec.engine.warm_up()
        due = time.monotonic()
        for _ in range(LOGINS // 100):
            for name, given in options.items():
                for _ in range(100):
                    while due < time.monotonic():
                        rec.describe(f"i{rng.integers(ITEMS)}", fields={"stock": rng.integers(10)})
                        due = max(due, time.monotonic() - 0.1) + 1 / UPDATES_A_SECOND
                    user, asked, start = next(users), given(), time.thread_time()
                    rec.recommend(user, **asked)
                    spent[name].append(time.thread_time() - start)
    plain = np.median(spent["plain"])
    rows = [
        (name, duration(median), f"{median / plain:.2f}×", duration(np.percentile(each, 99)))
        for name, each in spent.items()
        for median in [np.median(each)]
    ]
    write_table(PAGE, "rules", ["login", "median", "against plain", "p99"], rows)


def similar(folder):
    """How often a user's held-out next item is among the 10 most similar to their last."""
    rows = []
    for name in ("beauty", "toys"):
        data = folder / "sequences" / name
        train, test = (
            [line.split() for line in gzip.decompress((data / file).read_bytes()).splitlines()]
            for file in ("train.txt.gz", "test.txt.gz")
        )
        test = test[::5]
        with Recommender() as rec:
            rec.apply({"user": u, "item": int(i)} for u, items in enumerate(train) for i in items)
            row = [name, next_item(rec, test, ranker="neighbours"), next_item(rec, test)]
            rec.load(items=data / "items.csv.gz")
            rows.append([*row, next_item(rec, test)])
    kinds = ['`ranker="neighbours"`', "default, with no content", "default, with content"]
    write_table(PAGE, "similar", ["data", *kinds], rows)


def next_item(rec, sequences, **options):
    rec.similar(int(sequences[0][0]), **options)  # This builds the content index.
    start, found = time.process_time(), 0
    for *_, last, following in sequences:
        found += following.decode() in [hit.item for hit in rec.similar(int(last), **options)]
    each = (time.process_time() - start) / len(sequences)
    return f"{found / len(sequences):.1%} in {duration(each)}"


if __name__ == "__main__":
    run_sections(__doc__, [cost, similar])
