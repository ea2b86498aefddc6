"""The demo's generated shop, and the story of one of its customers."""

import random
import time
from collections.abc import Iterator
from functools import partial
from itertools import chain, count, cycle
from typing import Any

from msgspec.structs import replace

from toprecs.consumers.replay import Playback
from toprecs.demo.story import Stage, Story
from toprecs.output import say
from toprecs.settings import Settings
from toprecs.state.parameters import DAY
from toprecs.stream.events import Describe, Rate
from toprecs.stream.logins import Answer, Login

SHOPPERS, VISITS, DAYS = 1500, 2000, 30
_AT_ONCE = 50  # visits
_PACE = 30  # seconds between the events of a visit, which has at most nine

_BRANDS = "Alder", "Birch", "Cedar", "Hazel", "Rowan"
# A department's main product comes first, and then what goes with it.
_DEPARTMENTS = {
    "camping": ("Tent", "Sleeping Bag", "Lantern", "Stove"),
    "coffee": ("Coffee Maker", "Grinder", "Beans", "Milk Jug"),
    "cycling": ("Road Bike", "Helmet", "Bike Lock", "Tyre Pump"),
    "photo": ("Camera", "Memory Card", "Tripod", "Lens Cloth"),
    "baking": ("Stand Mixer", "Cake Tin", "Scales", "Apron"),
    "music": ("Guitar", "Strings", "Tuner", "Capo"),
}
_IN_STOCK = {"stock": {"min": 1}}
_SHELVES: dict[str, dict[str, Any]] = {
    "home": {
        "where": _IN_STOCK,
        "variants": {"personal": {}, "bestsellers": {"kind": "popular", "share": 0.2}},
    },
    "cart": {"kind": "together", "where": _IN_STOCK},
}


def _id(brand: str, product: str) -> str:
    return f"{brand} {product}".lower().replace(" ", "-")


def _catalogue() -> Iterator[Describe]:
    for department, products in _DEPARTMENTS.items():
        for product in products:
            for brand in _BRANDS:
                item, title = _id(brand, product), f"{brand} {product}"
                yield Describe(item, title, [department], fields={"stock": 20}, time=0.0)


def _visit(draw: random.Random, start: float) -> list[Rate]:
    """A shopper compares a few brands of a main product, and may buy one with some extras."""
    shopper = draw.randrange(SHOPPERS)
    departments = list(_DEPARTMENTS.values())
    main, *extras = draw.choices(
        [departments[shopper % len(departments)], draw.choice(departments)], [2, 1]
    )[0]
    brands = draw.sample(_BRANDS, draw.randint(2, 3))
    actions = [(_id(brand, main), "view") for brand in brands]
    if draw.random() < 0.6:
        basket = [_id(brands[-1], main)]
        for extra in draw.sample(extras, draw.randint(1, 2)):
            basket.append(_id(draw.choice([brands[-1], draw.choice(_BRANDS)]), extra))
        actions += [(item, "cart") for item in basket] + [(item, "purchase") for item in basket]
    return [
        Rate(f"shopper-{shopper}", item, action=action, time=start + _PACE * place)
        for place, (item, action) in enumerate(actions)
    ]


class ShopStory(Story):
    """Bo compares tents and fills a cart, while the stock changes."""

    user, shelf = "bo", "home"

    def __init__(self) -> None:
        self._random = random.Random(0)

    def settings(self, given: Settings) -> Settings:
        return replace(given, shelves=_SHELVES, objective="ranking", ranker=None)

    def tell(self, stage: Stage) -> None:
        now = time.time()
        clock, tent = count(now - 120, 30), _id("Alder", "Tent")

        def does(action: str, item: str) -> list[Rate]:
            return [Rate(self.user, item, action=action, time=next(clock))]

        say("The shop is generated. Its shelves, `home` and `cart`, show only what is in stock.")
        starts = (now - 3600 - DAYS * DAY * left / VISITS for left in range(VISITS, 0, -1))
        visits = (_visit(self._random, start) for start in starts)
        stage.stream(chain(_catalogue(), *visits), None)
        stage.train()
        stage.step("Bo is new here. The blend fills his home shelf.", shelf="home")
        stage.step(f"He looks at the {stage.name(tent)}.", does("view", tent), shelf="home")
        answer = stage.step(
            "He puts it in his cart. The cart shelf lists what is bought together with it.",
            does("cart", tent),
            shelf="cart",
            items=[tent],
        )
        for hit in answer[:1]:
            stage.step(
                f"The {hit.title} sells out, so the stock rule takes it off the shelf.",
                [Describe(hit.item, fields={"stock": 0}, time=next(clock))],
                shelf="cart",
                items=[tent],
            )
        stage.step(
            "He buys the tent, and his home shelf follows.", does("purchase", tent), shelf="home"
        )

    def sequel(self, playback: Playback) -> Iterator[Rate]:
        """Many visits go on at once, as in a real shop."""
        return map(next, cycle([self._visits(playback) for _ in range(_AT_ONCE)]))

    def _visits(self, playback: Playback) -> Iterator[Rate]:
        """Each visit starts at the home shelf, and cites it, so that its variants get a report."""
        while True:
            visit = _visit(self._random, time.time() - 10 * _PACE)
            answer = playback.ask(Login(user=visit[0].user, shelf="home", k=5))
            if isinstance(answer, Answer):
                cite = partial(replace, shelf=answer.shelf, variant=answer.variant)
                shown = [hit.item for hit in answer]
                yield from (cite(visit[0], item=item, action="impression") for item in shown)
                visit = [cite(e) if e.action == "view" and e.item in shown else e for e in visit]
            yield from visit
