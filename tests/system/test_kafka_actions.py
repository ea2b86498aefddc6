"""A shop's export, with actions and visitors, from a file through Kafka to the oracle's answers."""

import csv
import random

from oracle import Oracle

from toprecs.cli.main import main
from toprecs.stream.logins import Login

ACTIONS = ["view"] * 4 + ["cart", "purchase"] * 2
ACTIONS += ["refund", "remove_from_cart", "dislike", "impression"]


def test_actions_and_merges_give_the_oracles_answers(topics, start_service, tmp_path):
    rng, oracle = random.Random(0), Oracle(scale=(1, 5))
    with (path := tmp_path / "shop.csv").open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["customer_id", "cookie", "sku", "event", "order_id", "qty", "timestamp"])
        for moment in rng.sample(range(1_700_000_000, 1_701_000_000), 3000):
            person = rng.randrange(60)
            # A third of them never sign in, and the others do so now and then.
            user, cookie = f"u{person}" * (person >= 20 and rng.random() < 0.3), f"c{person}"
            event = {"item": f"i{int(80 * rng.random() ** 2)}", "action": rng.choice(ACTIONS)}
            event |= {"session": f"o{rng.randrange(3)}", "quantity": rng.randint(1, 3)}
            rows.writerow([user, cookie, *event.values(), moment])
            merge = {"type": "merge", "user": user, "from": cookie, "time": moment}
            oracle.apply([event | {"user": user or cookie, "time": moment}] + [merge] * bool(user))
    start_service()
    assert main(["replay", str(path), *topics.flags]) == 0

    late = [  # Each is under its own key, so they reach the service in no particular order.
        {"user": "c0", "item": "i70", "action": "purchase", "time": 1_701_000_002},
        {"type": "merge", "user": "u20", "from": "c0", "time": 1_701_000_001},
        {"type": "forget", "user": "u21", "time": 1_701_000_003},
    ]
    topics.rate(*late)
    oracle.apply(late)
    users = [f"{kind}{person}" for kind in "uc" for person in range(60)]
    logins = [{"user": user, "repeats": repeats} for user in users for repeats in (False, True)]
    for sent, login in [(topics.log_in(**login), login) for login in logins]:
        reply = topics.reply(sent)
        assert reply["fresh"]
        oracle.check(reply["items"], **login)
    assert not topics.read("rejected")


def test_a_correction_on_an_added_partition_wins_on_every_instance(topics, start_service):
    live, producer = start_service(), topics.producer({})
    rows = [{"user": f"u{number}", "item": "alien", "time": 0} for number in range(3)]
    for number, row in enumerate(rows):
        topics.rate(row | {"rating": 1}, producer=producer, partition=number)
    topics.grow("ratings", 4)
    for row, partition in zip(rows, (3, 0, 1), strict=True):
        topics.rate(row | {"rating": 5}, producer=topics.producer({}), partition=partition)
    for service in (live, start_service("rebuilt")):
        assert service.answer(Login(user="u0")).fresh
        assert [service.engine.lookup.profile(row["user"])[0].rating for row in rows] == [5] * 3
