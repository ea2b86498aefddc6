"""A generated clickstream in which order, fashion and habit all matter."""

import numpy as np

ITEMS, START = 300, 1.7e9


def clicks(count=5000, users=150, seed=0):
    """After item n most users go on to n + 1. Others take the hour's hit, or an old favourite."""
    rng, pasts, events = np.random.default_rng(seed), {}, []
    for at, (user, draw) in enumerate(
        zip(rng.integers(users, size=count), rng.random(count), strict=True)
    ):
        past = pasts.setdefault(user, [int(rng.integers(ITEMS))])
        if draw < 0.55:
            item = (past[-1] + 1) % ITEMS
        elif draw < 0.7:
            item = at // 100 * 37 % ITEMS
        else:
            item = past[0] if draw < 0.8 else int(rng.integers(ITEMS))
        past.append(item)
        action = "purchase" if item == past[0] else "view"
        events.append(
            {"user": f"u{user}", "item": f"i{item}", "action": action, "time": START + 60 * at}
        )
    return events


def catalogue():
    return [
        {
            "type": "item",
            "item": f"i{n}",
            "title": f"part{n // 10} size{n % 7}",
            "tags": [f"t{n % 5}"],
            "time": 1,
        }
        for n in range(ITEMS)
    ]
