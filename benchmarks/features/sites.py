"""Generated sites with a clickstream and a catalogue, and what each feature takes on one."""

import json
from itertools import islice

import pandas as pd

from benchmarks.data import products, visits
from benchmarks.features.interfaces import WITNESS
from benchmarks.timing import median

SIZES = 50_000, 500_000
_DAY = 86_400
SITES = {
    "shop": lambda size: visits(size, size // 25, size // 50, days=180),
    "market": lambda size: visits(size, size // 10, size // 4, days=365, skew=0.7),
    "grocer": lambda size: visits(
        size, size // 500, 3000, days=730, length=30, habit=0.7, bought=0.9
    ),
    "news": lambda size: visits(
        size, size // 5, size // 200, days=14, length=2.5, life=0.05, bought=0
    ),
}
_IN_STOCK = {"stock": {"min": 1}}
_SHELF = """
[shelves.home]
where = { stock = { min = 1 } }
at_most = { brand = 2 }
rest = true
variants = ["a", "b"]
"""
# The writes add under 15% to the smaller store, so that no service trains while it is timed.
_BATCH, _BATCHES, _RECORDS = 1000, 3, 1000


class Site:
    """`past` is loaded as a file, and `later` holds the events that follow it."""

    def __init__(self, shape, size):
        events = SITES[shape](size + _BATCH * _BATCHES + _RECORDS + 500)
        self.past, self.later = events[:size], events[size:]
        self.items = products(self.past["item"].unique())
        self.start, self.end = events["time"].iloc[[0, -1]]
        self.settings = f"scale = [0, 5]\nretention = {(self.end - self.start) / _DAY}\n{_SHELF}"

    def some(self, column, count, seed=0):
        """Values as events have them, so that busy users and popular items come often."""
        return self.past[column].sample(count, replace=True, random_state=seed).tolist()


def logins(site):
    """For each kind of login, its options for the n-th try. Each kind meets other users."""
    users, items = iter(site.some("user", 10_000)), site.some("item", 1000)

    def profile(n, size):
        return items[3 * n :][:size]

    def user(**options):
        return lambda n: {"user": next(users), **options}

    return {
        "a blended top 10": user(),
        "the same by the neighbours": user(ranker="neighbours"),
        "a visitor with 3 clicks": lambda n: {"profile": profile(n, 3)},
        "a stranger": lambda n: {"user": f"stranger{n}"},
        "`repeats`": user(repeats=True),
        "`where` on stock and price": user(where=_IN_STOCK | {"price": {"max": 50}}),
        "`where` with a new price each time": lambda n: user(where={"price": {"max": 30 + n / 7}})(
            n
        ),
        "`where` that 1% of items meet": user(where={"brand": "b20"}),
        "`at_most` 2 of a brand": user(at_most={"brand": 2}),
        "`boost`": user(boost=[{"where": {"brand": "b1"}, "by": 1.5}]),
        "`new_slots` 2": user(new_slots=2),
        "a shelf with rules, `rest` and variants": user(shelf="home"),
        "`similar`": lambda n: {"item": items[n]},
        "`together`, for 3 items": lambda n: {"kind": "together", "items": profile(n, 3)},
        "`again`": user(kind="again"),
        "`popular`": lambda n: {"kind": "popular", "days": 7},
        "`rank`, of 100 items": lambda n: user(kind="rank", items=profile(n, 100))(n),
    }


def writes(site, later, tries):
    """For each kind of write, the events of each try. Those that take data away come last."""
    users, items = list(dict.fromkeys(site.some("user", 1000, 1))), site.some("item", tries, 1)
    pairs, few = zip(users[::3], users[1::3], strict=False), min(tries, _BATCHES)
    merges = [[{"type": "merge", "user": user, "from": other}] for user, other in pairs]

    def after(hours):
        time = site.end + 3600 * hours
        return [{"user": users[0], "item": items[0], "action": "view", "time": time}]

    return {
        "an action in a session": [[event] for event in islice(later, tries)],
        "1,000 actions": [list(islice(later, _BATCH)) for _ in range(few)],
        "a change of stock": [[{"type": "item", "item": i, "fields": {"stock": 7}}] for i in items],
        "`merge`": merges[:tries],
        "an action that puts 2 hours past `retention`": [after(2 * n + 2) for n in range(few)],
        "2 days past it, which rewrites the store": [after(48)],
        "`forget`": [[{"type": "forget", "user": user}] for user in users[2::3][:tries]],
    }


def segment_call(event):
    return {
        "type": "track",
        "userId": event["user"],
        "event": "Order Completed" if event["action"] == "purchase" else "Product Viewed",
        "timestamp": pd.Timestamp(event["time"], unit="s", tz="UTC").isoformat(),
        "properties": {"products": [{"product_id": event["item"]}], "product_id": event["item"]},
        "context": {"library": {"name": "analytics.js"}, "locale": "en-GB"},
    }


def site_features(folder, site, interface):
    """Yield each feature with its seconds, or with None where the interface lacks it."""
    site.past.to_csv(folder / "events.csv", index=False)
    site.items.to_csv(folder / "items.csv", index=False)
    (folder / "toprecs.toml").write_text(site.settings)
    later = iter(site.later[["user", "item", "action", "session", "time"]].to_dict("records"))
    calls = [segment_call(event) for event in islice(later, _RECORDS)]
    (folder / "calls.jsonl").write_text("\n".join(map(json.dumps, calls)))

    with interface(folder) as client:

        def taken(name, tries=1):
            work = getattr(client, name, None)
            return work and median(lambda _: work(), range(min(tries, client.tries)))

        yield "a file of events, and one of items", taken("load")
        yield "training the blend", taken("train")
        for _ in range(client.untimed):
            client.ask(WITNESS)
        for name, options in logins(site).items():
            yield name, median(client.ask, map(options, range(client.tries)))
        everyone = taken("recommend_all")
        yield "`recommend_all`, for each user", everyone and everyone / site.past["user"].nunique()
        yield "`report`", taken("report", 3)
        yield "1,000 nested records", taken("load_nested")
        for name, batches in writes(site, later, min(client.tries, 30)).items():
            yield name, median(client.write, batches)
