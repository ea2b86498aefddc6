"""The data that benchmarks run on: public sets from a folder, and generated ones."""

from pathlib import Path

import numpy as np
import pandas as pd

from toprecs.stream.ratings import CLICK, Labels, Ratings

_NEW_YEAR_2024 = 1_704_067_200

PUBLIC = {
    "ml-100k": ("ml-100k/u.data", (1, 5)),
    "ml-1m": ("ml-1m/ratings.csv.gz", (1, 5)),
    "ml-latest-small": ("ml-latest-small/ratings.csv", (0.5, 5)),
    "movietweetings": ("movietweetings/ratings.dat", (0, 10)),
    "amazon-toys": ("amazon-toys/ratings.csv.gz", (1, 5)),
    "epinions": ("epinions/ratings.csv.gz", (1, 5)),
    "filmtrust": ("filmtrust/ratings.txt", (0.5, 4)),
}


def public(folder, name):
    """The ratings of a public data set, in file order, and their scale."""
    from toprecs.stream.files.read import read_ratings

    path, scale = PUBLIC[name]
    return read_ratings(Path(folder) / path, scale=scale).ratings, scale


def generated(ratings, users, items, seed=0, skew=1.0, tastes=32):
    """Undated ratings from 1 to 5, in random order, with no pair twice.

    Popularity falls as a power of rank, activity is log-normal, and each user draws half of
    their items from one taste group, whose items they also rate higher.
    """
    rng = np.random.default_rng(seed)
    popularity = np.cumsum((np.arange(items) + 20.0) ** -skew)
    activity = np.minimum(rng.lognormal(0, 1.1, users), 40)
    taste = rng.integers(tastes, size=users)
    pairs = np.empty(0, np.int64)
    while len(pairs) < ratings:
        draws = int(1.3 * (ratings - len(pairs))) + 1000
        user = np.repeat(np.arange(users), rng.multinomial(draws, activity / activity.sum()))
        item = np.searchsorted(popularity, rng.random(draws) * popularity[-1])
        in_taste = item - item % tastes + taste[user]
        item = np.where((rng.random(draws) < 0.5) & (in_taste < items), in_taste, item)
        pairs = np.sort(np.concatenate([pairs, user * items + item]))
        pairs = pairs[np.concatenate([[True], pairs[1:] != pairs[:-1]])]
    rng.shuffle(pairs)
    user, item = (column.astype(np.int32) for column in np.divmod(pairs[:ratings], items))
    score = 3.3 + 0.7 * (item % tastes == taste[user]) + rng.normal(0, 0.7, ratings)
    for column, count in ((user, users), (item, items)):
        score += rng.normal(0, 0.4, count)[column]
    for _ in range(4):
        score += rng.normal(0, 0.5, users)[user] * rng.normal(0, 0.5, items)[item]
    names = ([f"u{n}" for n in range(users)], [f"i{n}" for n in range(items)])
    return Ratings(*names, user, item, score.round().clip(1, 5), np.zeros(ratings))


def ten_million():
    """A generated set with the shape of MovieLens 10M."""
    return generated(10_000_000, users=70_000, items=10_700, skew=1.2)


def clickstream(events, users=None, items=None, seed=0, batch=2**18, days=365):
    """A shop's views, carts and purchases in time order, as `Ratings` of about `batch` rows each.

    By default there is a user for every 5 events and an item for every 100. A session has 3.3
    events on average and keeps mostly to one of many groups of items. Most visitors come once, and
    a few come very often. Popularity falls as a power of rank. A tenth of the items are always on
    sale; the others arrive steadily, and each stays for a fifth of the time.
    """
    rng = np.random.default_rng(seed)
    users, items = users or max(events // 5, 1), items or max(events // 100, 100)
    lasting, shelf = items // 10, items // 4
    popularity = np.cumsum(1 / (np.arange(shelf) + 20.0))
    place_of_rank = rng.permutation(shelf)
    rank_of_place = np.argsort(place_of_rank)

    def popular(count):
        return place_of_rank[np.searchsorted(popularity, rng.random(count) * popularity[-1])]

    def item_at(place, progress):
        """Each place on the shelf but the lasting ones gets a new item now and then."""
        turning = shelf - lasting
        turns = progress * ((items - lasting) / turning - 1) + place * 0.618034 % 1
        return np.where(place < lasting, place, place + turning * turns.astype(np.int64))

    # Each group's places, the most popular first.
    groups = max(shelf // 50, 1)
    grouped = np.lexsort((rank_of_place, np.arange(shelf) % groups))
    group_starts = np.searchsorted(grouped % groups, np.arange(groups))
    done = sessions = 0
    while done < events:
        size = min(batch, events - done)
        lengths = rng.geometric(0.3, size)
        session = np.repeat(np.arange(size), lengths)[:size]
        count, first = session[-1] + 1, np.flatnonzero(np.diff(session, prepend=-1))
        known = users * done // events
        fresh = min(users * (done + size) // events - known, count)
        is_new = rng.permutation(count) < fresh
        seen = np.maximum(known + np.cumsum(is_new), 1)
        # One visitor in five returns, the earliest most often.
        user = np.where(is_new, seen - 1, (seen * rng.random(count) ** 1.5).astype(int) // 5 * 5)
        progress = (done + np.arange(size)) / events
        group = popular(count)[session] % groups
        depth = (shelf // groups * rng.random(size) ** 2).astype(int)
        place = np.where(
            rng.random(size) < 0.7, grouped[group_starts[group] + depth], popular(size)
        )
        action = rng.choice(3, size, p=[0.92, 0.06, 0.02]).astype(np.int32)
        action[first] = 0
        item = item_at(place, progress)
        # A cart or a purchase is of the item that was last viewed.
        item = item[np.maximum.accumulate(np.where(action == 0, np.arange(size), 0))]
        (who, user), (what, item) = (np.unique(c, return_inverse=True) for c in (user, item))
        yield Ratings(
            _tokens(who),
            [f"sku-{n}" for n in what.tolist()],
            user[session].astype(np.int32),
            item.astype(np.int32),
            np.full(size, CLICK),
            (_NEW_YEAR_2024 + progress * days * 86400).round(3),
            Labels(["view", "cart", "purchase"], action),
            Labels(_tokens(2**40 + sessions + np.arange(count)), session.astype(np.int32)),
        )
        done, sessions = done + size, sessions + count


def visits(events, users, items, days, length=4, life=1.0, habit=0.0, bought=0.1, skew=1.0):
    """A frame of sessions in time order, with `length` events each on average.

    An item is on show for the share `life` of the time, and the newest are the most popular. A
    session keeps mostly to one topic, and the share `habit` of events are of the user's favourites.
    The share `bought` are purchases. Of the rest, a third are impressions on the shelf `home`, and
    a thirtieth clicks there.
    """
    rng, shown = np.random.default_rng(0), max(int(items * life), 1)
    session = np.repeat(np.arange(events), rng.geometric(1 / length, events))[:events]
    count, activity = session[-1] + 1, np.minimum(rng.lognormal(0, 1.2, users), 50)
    user = rng.choice(users, count, p=activity / activity.sum())[session]
    progress = np.sort(rng.random(count))[session]
    popularity = np.cumsum((np.arange(shown) + 5.0) ** -skew)
    favourite = (user * 0.754878 + rng.geometric(0.03, events) * 0.569840) % 1
    is_habit = rng.random(events) < habit
    draws = np.where(is_habit, favourite, rng.random(events))
    item = (progress * (items - shown)).astype(int) + shown
    item -= np.searchsorted(popularity, draws * popularity[-1])
    topics = max(int(shown**0.5), 1)
    in_topic = item - item % topics + rng.integers(topics, size=count)[session]
    item = np.where(~is_habit & (rng.random(events) < 0.6), in_topic, item)
    shares = [bought, *np.array([19, 10, 1]) / 30 * (1 - bought)]
    action = rng.choice(4, events, p=shares)
    place = np.arange(events) - np.searchsorted(session, session)
    columns = {
        "user": np.array(_tokens(np.arange(users)))[user],
        "item": np.char.add("sku-", item.astype(str)),
        "action": np.array(["purchase", "view", "impression", "click"])[action],
        "session": session.astype(str),
        "time": (_NEW_YEAR_2024 + progress * days * 86400).round() + 20 * place,
        "shelf": np.where(action >= 2, "home", ""),
        "variant": np.where(action >= 2, np.array(["a", "b"])[user % 2], ""),
    }
    return pd.DataFrame(columns).sort_values("time", kind="stable", ignore_index=True)


def products(items):
    """A frame that describes the items, and 2% more that are new."""
    rng, names = np.random.default_rng(0), [*items, *(f"new-{n}" for n in range(len(items) // 50))]
    count = len(names)
    words = (20_000 ** rng.random((count, 4))).astype(int).tolist()
    columns = {
        "item": names,
        "title": [" ".join(f"w{word}" for word in title) for title in words],
        "tags": [f"t{tag}" for tag in rng.integers(int(count**0.5), size=count)],
        "brand": [f"b{int(100 * draw**2)}" for draw in rng.random(count)],
        "price": rng.uniform(1, 100, count).round(2),
        "stock": rng.integers(10, size=count),
    }
    return pd.DataFrame(columns)


def _tokens(numbers):
    """Sixteen hexadecimal digits for each number, like a cookie's."""
    digits = (numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)).tobytes().hex()
    return [digits[start : start + 16] for start in range(0, len(digits), 16)]
