"""What a list of dated events comes to, in plain Python. It shares no code with toprecs."""

import math
from collections import Counter, defaultdict

WEIGHTS = {"view": 0.5, "cart": 0.75, "purchase": 1, "like": 1, "impression": 0, "dislike": -1}
UNDOES = {"refund": "purchase", "remove_from_cart": "cart"}


def outcomes(events, scale, weights=None, retention=None):
    """{(user, item): (time, rating, may repeat)}, each id's user, and the crawlers."""
    weights = WEIGHTS | (weights or {})
    events = [{"type": "rate", "time": 0} | event for event in events]
    for event in events:
        event.update({key: str(event[key]) for key in ("user", "item", "from") if key in event})
    merges = [e for e in events if e["type"] == "merge" and e["from"] != e["user"]]
    forgotten = _forgotten([e for e in events if e["type"] == "forget"], merges)
    owner = _owners([merge for merge in merges if merge["time"] > forgotten[merge["user"]]])

    rows = [e | {"arrival": n} for n, e in enumerate(events) if e["type"] in ("rate", "unrate")]
    newest = max((row["time"] for row in rows), default=0)
    horizon = newest - retention * 86400 if retention else 0
    by_pair = defaultdict(list)
    for row in rows:
        if row["time"] > forgotten[row["user"]] and row["time"] >= horizon:
            by_pair[owner(row["user"]), row["item"]].append(row)
    found = {pair: _outcome(rows, scale, weights) for pair, rows in by_pair.items()}
    found = {pair: outcome for pair, outcome in found.items() if outcome}
    return found, owner, _crawlers(Counter(user for user, _ in found))


def _forgotten(forgets, merges):
    """Until when each id is forgotten. A forget also erases the merges before it."""
    until, known = defaultdict(lambda: -1), []
    for event in sorted(merges + forgets, key=lambda event: event["time"]):
        if event["type"] == "merge":
            known = [m for m in known if (m["user"], m["from"]) != (event["user"], event["from"])]
            known.append(event)
        else:
            ids = {event["user"]}
            for _ in known:
                ids |= {merge["user"] for merge in known if merge["from"] in ids}
            until.update(dict.fromkeys(ids, event["time"]))
        for merge in known * len(known):
            until[merge["from"]] = max(until[merge["from"]], until[merge["user"]])
        known = [merge for merge in known if merge["time"] > until[merge["user"]]]
    return until


def _owners(merges):
    into = {m["from"]: m["user"] for m in sorted(merges, key=lambda m: (m["time"], m["user"]))}

    def owner(name):
        path = []
        while name in into and name not in path:
            path.append(name)
            name = into[name]
        return min(path[path.index(name) :]) if name in path else name

    return owner


def _outcome(rows, scale, weights):
    rows = sorted(rows, key=lambda row: (row["time"], row["arrival"]))
    cleared = [place for place, row in enumerate(rows) if row["type"] == "unrate"]
    rows = rows[cleared[-1] + 1 :] if cleared else rows
    if rated := [row for row in rows if "rating" in row]:
        return rated[-1]["time"], rated[-1]["rating"], False
    keys = "user", "action", "session", "quantity", "time"
    last = {tuple(map(row.get, keys)): row for row in rows}
    rows = [row for row in rows if last[tuple(map(row.get, keys))] is row]
    done = [
        row | {"left": row.get("quantity", 1)} for row in rows if row.get("action") not in UNDOES
    ]
    for undo in (row for row in rows if row.get("action") in UNDOES):
        earlier = [
            row
            for row in reversed(done)
            if row.get("action") == UNDOES[undo["action"]] and row["time"] <= undo["time"]
        ]
        if "session" in undo:
            earlier.sort(key=lambda row: row.get("session") != undo["session"])
        earlier = [row for row in earlier if row["left"]]
        wanted = undo.get("quantity", earlier[0]["left"] if earlier else 0)
        for row in earlier:
            taken = min(wanted, row["left"])
            row["left"], wanted = row["left"] - taken, wanted - taken
    weighed = [(weights.get(row.get("action"), 1), row["time"]) for row in done if row["left"]]
    low, high = scale
    if disliked := [time for weight, time in weighed if weight < 0]:
        return max(disliked), low, False
    if liked := [(weight, time) for weight, time in weighed if weight > 0]:
        liking = max(round(12 * max(liked)[0]), 1) / 12
        return max(time for _, time in liked), low + (0.4 + 0.6 * liking) * (high - low), True
    return None


def _crawlers(sizes):
    if len(sizes) < 20:
        return set()
    ordinary = sorted(sizes.values(), reverse=True)[max(len(sizes) // 100, 5)]
    limit = max(8 * 2 ** math.ceil(math.log2(ordinary)), 500)
    return {user for user, size in sizes.items() if size > limit}
