"""The demo's data: made-up films, and generated viewers who each favour one or two genres."""

import random
from collections.abc import Iterator
from itertools import product

from toprecs.state.parameters import DAY
from toprecs.stream.events import Describe, Rate

SCALE = (1.0, 5.0)
VIEWERS = 2000
DAYS = 60

# A genre's titles are each of its beginnings with each of its endings.
_WORDS = {
    "sci-fi": (
        ("Signal from", "Last Shuttle to", "The Clones of", "Orbiting", "Lost Beyond"),
        ("Titan", "Vega", "Neptune", "Station Nine", "the Red Moon"),
    ),
    "western": (
        ("Showdown at", "The Sheriff of", "Riders of", "Stagecoach to", "Sundown at"),
        ("Dry Creek", "Coyote Pass", "Copper Ridge", "Mule Canyon", "Fort Dust"),
    ),
    "romance": (
        ("A Kiss in", "Love Letters from", "Two Hearts in", "A Wedding in", "One Summer in"),
        ("Lisbon", "Verona", "Kyoto", "Havana", "Bruges"),
    ),
    "horror": (
        ("The Thing in", "Whispers from", "Never Enter", "The Curse of", "Midnight in"),
        ("the Cellar", "the Old Mill", "Room 13", "the Crypt", "the Marsh"),
    ),
    "crime": (
        ("The Harbour", "The Diamond", "The Casino", "The Night Train", "The Museum"),
        ("Heist", "Alibi", "Witness", "Job", "Murders"),
    ),
    "family": (
        ("The Little", "My Friend the", "The Singing", "The Runaway", "Captain"),
        ("Penguin", "Dragon", "Otter", "Panda", "Teapot"),
    ),
}


def film(title: str, genre: str, time: float) -> Describe:
    """A film whose id is its title in lower case."""
    return Describe(title.lower().replace(" ", "-"), title, [genre], time=time)


class Sample:
    """The same films and tastes on every run."""

    def __init__(self) -> None:
        self._random = random.Random(0)
        self.films: dict[str, list[Describe]] = {}
        """By genre, the most watched first."""
        for genre, words in _WORDS.items():
            self.films[genre] = [film(" ".join(title), genre, 0.0) for title in product(*words)]
            self._random.shuffle(self.films[genre])
        self.tastes = {
            f"viewer-{number}": self._random.choices(list(_WORDS), k=2) for number in range(VIEWERS)
        }
        self._viewers = list(self.tastes)

    def catalogue(self) -> list[Describe]:
        """Every film."""
        return [film for films in self.films.values() for film in films]

    def rating(self, time: float) -> Rate:
        """Some viewer's rating: high in their own genres, and low when they stray."""
        draw = self._random
        viewer = draw.choice(self._viewers)
        first, second = self.tastes[viewer]
        [genre] = draw.choices([first, second, draw.choice(list(_WORDS))], [7, 2, 1])
        films = self.films[genre]
        watched = films[int(len(films) * draw.random() ** 1.5)]
        stars = draw.choice({second: (3, 4, 4, 5), first: (4, 5, 5)}.get(genre, (1, 2, 2, 3)))
        return Rate(viewer, watched.item, float(stars), time=time)

    def history(self, count: int, until: float) -> Iterator[Rate]:
        """Ratings spread over the `DAYS` before a moment."""
        return (self.rating(until - DAYS * DAY * left / count) for left in range(count, 0, -1))
