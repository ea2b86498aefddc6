"""The demo's stage, and its stories on generated films and on the user's own file."""

import random
import threading
import time
import webbrowser
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import count, cycle, islice
from typing import Any
from urllib.parse import urlencode

import click
import msgspec
import numpy as np
from msgspec import UNSET

from toprecs.consumers.replay import Playback, records
from toprecs.demo import sample
from toprecs.output import counted, note, say, table
from toprecs.ranking.evaluation.metrics import lowest_relevant
from toprecs.settings import Settings
from toprecs.stream.batching import batched
from toprecs.stream.errors import InvalidInput
from toprecs.stream.events import Event, Forget, Rate
from toprecs.stream.files.sources import Source
from toprecs.stream.logins import Answer, Hit, Login, Refusal
from toprecs.stream.progress import progress
from toprecs.stream.ratings import Ratings

K = 5
HISTORY = 30_000
MOST_STREAMED = 100_000
RATINGS_A_TICK, LOGINS_A_TICK, TICK = 40, 4, 0.1


class Stage:
    """Streams events, and shows one user's list with what changed in it."""

    def __init__(self, playback: Playback, user: str, pause: float) -> None:
        self._playback, self._engine = playback, playback.service.engine
        self._user, self._pause = user, pause
        self._shown: dict[str | None, list[str]] = {}  # by shelf
        self._next_at = time.monotonic() + pause

    def load(self, ratings: Ratings) -> None:
        """Take in the start of a long history the quick way."""
        self._engine.load(ratings)
        say(f"Loaded the first {counted(len(ratings), 'row')} in bulk; the others are streamed.")

    def stream(self, events: Iterable[Event], total: int | None) -> None:
        """Take in the history, and say what it came to."""
        with progress("streaming", total) as bar:
            for batch in batched(events, 50_000):
                self._playback.tell(batch)
                bar.update(len(batch))
        held = self._engine.admin.status()
        size = counted(held.actions or held.ratings, "action" if held.actions else "rating")
        say(
            f"A temporary store now holds {size} "
            f"by {counted(held.users, 'user')} of {counted(held.items, 'item')}."
        )
        for remark in self._engine.admin.advice():
            note(f"Note: {remark}.")

    def train(self) -> None:
        """Train the blend, and show its check."""
        check = self._engine.train_blend().new
        say(
            "The blend learns from them. Its NDCG@10 on unseen events is "
            f"{check.trained:.2f}; the neighbours' is {check.neighbours:.2f}."
        )

    def step(self, caption: str, events: Iterable[Event] = (), **options: Any) -> Answer:
        """Apply the events, log the user in with the options, and show the answer."""
        self._playback.tell(list(events))
        answer = self._playback.ask(Login(user=self._user, k=K, **options))
        if isinstance(answer, Refusal):
            raise InvalidInput(answer.error)
        time.sleep(max(self._next_at - time.monotonic(), 0))  # Compiling counts as a pause.
        shown = self._shown.get(answer.shelf)
        say()
        say(caption, bold=True)
        rows = [
            (
                f"{rank + 1}.",
                _movement(shown, hit.item, rank),
                self.name(hit.item),
                self._genre(hit.item),
                self._reason(hit),
            )
            for rank, hit in enumerate(answer)
        ]
        for row, line in zip(rows, table(rows).splitlines(), strict=False):
            click.secho(f"  {line}", fg="green" if row[1] == "new" else None)
        if not rows:
            say("  No item is left to recommend.")
        self._shown[answer.shelf] = [hit.item for hit in answer]
        self._next_at = time.monotonic() + self._pause
        return answer

    def name(self, item: str | int) -> str:
        """An item's title, or else its id."""
        described = self._engine.lookup.item(str(item))
        name = (described and described.title) or str(item)
        return name if len(name) <= 36 else f"{name[:33]}..."

    def _genre(self, item: str) -> str:
        described = self._engine.lookup.item(item)
        return described.tags[0][:16] if described and described.tags else ""

    def _reason(self, hit: Hit) -> str:
        return " ".join([hit.reason or hit.source, *map(self.name, hit.because[:1])])


def _movement(shown: list[str] | None, item: str, rank: int) -> str:
    if shown is None or item not in shown:
        return "" if shown is None else "new"
    risen = shown.index(item) - rank
    return f"{risen:+}" if risen else ""


class Story(ABC):
    """What happens to one user, and how the stream goes on afterwards."""

    user: str
    shelf: str | None = None
    """The one that the dashboard opens on."""

    def settings(self, given: Settings) -> Settings:
        return given

    @abstractmethod
    def tell(self, stage: Stage) -> None: ...

    @abstractmethod
    def sequel(self, playback: Playback) -> Iterator[Rate]: ...


class FilmStory(Story):
    """Ann arrives, likes science fiction, turns to westerns, and meets a new release."""

    user = "ann"

    def __init__(self) -> None:
        self._sample = sample.Sample()

    def tell(self, stage: Stage) -> None:
        films, now = self._sample.films, time.time()
        clock = count(now - 60)

        def loves(item: str, user: str = self.user) -> Rate:
            return Rate(user, item, 5.0, time=next(clock))

        say("The films and viewers are generated. A viewer favours one or two of six genres.")
        say(f"Streaming {HISTORY:,} of their ratings through the consumers, with no broker.")
        stage.stream([*self._sample.catalogue(), *self._sample.history(HISTORY, now - 60)], None)
        stage.step("Ann logs in. She has rated nothing, so she gets what is trending.")
        first = films["sci-fi"][3]
        answer = stage.step(f"She gives {first.title} five stars.", [loves(first.item)])
        top = answer[0].item
        stage.step(f"She loves {stage.name(top)} too, so it leaves her list.", [loves(top)])
        one, other = films["western"][2:4]
        stage.step(
            f"She discovers westerns: {one.title}, then {other.title}.",
            [loves(one.item), loves(other.item)],
        )
        release = sample.film("Cowboys on Mars", "western", now)
        tastes = self._sample.tastes.items()
        fans = [viewer for viewer, genres in tastes if genres[0] in ("sci-fi", "western")][:300]
        stage.step(
            f"Ann does nothing, but {release.title} opens, and people with her taste love it.",
            [release, *(Rate(fan, release.item, 5.0, time=now) for fan in fans)],
        )
        say()
        say("Nothing was retrained: each list was exact for every rating before its login.")

    def sequel(self, playback: Playback) -> Iterator[Rate]:
        return iter(lambda: self._sample.rating(time.time()), None)


class FileStory(Story):
    """One user's ratings are held back, and then given a few at a time."""

    def __init__(self, source: Source, user: str | None) -> None:
        self._source = source
        self._liked_from = lowest_relevant(source.scale)
        rows = source.ratings
        liked = np.bincount(rows.user[rows.rating >= self._liked_from], minlength=len(rows.users))
        counts, forgotten = Counter(dict(zip(rows.users, liked.tolist(), strict=True))), set()
        for entry in source if source.recording else ():
            if isinstance(entry, Rate):
                counts[entry.user] += self._is_liked(entry)
            elif isinstance(entry, Forget):
                forgotten.add(entry.user)
        likes = {name: total for name, total in counts.items() if name not in forgotten}
        if user is not None and user not in likes:
            raise InvalidInput(f"the file has no rating by user {user!r}")
        if not likes:
            raise InvalidInput("the file holds no rating that can be taken")
        # Enough likes to tell a story, and few enough that each one shows.
        self.user = user or min(likes, key=lambda name: abs(likes[name] - 12))

    def tell(self, stage: Stage) -> None:
        own: list[Rate] = []

        def others() -> Iterator[Event]:
            for entry in self._source:
                if isinstance(entry, Rate) and entry.user == self.user:
                    own.append(entry)
                elif not isinstance(entry, Login):
                    yield entry

        if len(rows := self._source.ratings) > 2 * MOST_STREAMED:
            early = rows.user != rows.users.index(self.user)
            early[-MOST_STREAMED:] = False
            stage.load(rows.take(early))
            self._source.ratings = rows.take(~early)
        stage.stream(others(), self._source.total)
        stage.step(f"User {self.user} logs in. Their ratings are held back, so this is trending.")
        singly = ([rate for rate in own if self._is_liked(rate)] or own)[:3]
        for rate in singly:
            verb = "choose" if rate.rating is UNSET else f"give {rate.rating:g} to"
            stage.step(f"They {verb} {stage.name(rate.item)}.", [rate])
        if rest := len(own) - len(singly):
            stage.step(f"The rest of their history arrives: {counted(rest, 'rating')}.", own)

    def sequel(self, playback: Playback) -> Iterator[Rate]:
        """The file's ratings over again, as if they were given now."""
        rates = (entry for entry in self._source if isinstance(entry, Rate))
        for rate in cycle(islice((rate for rate in rates if rate.user != self.user), 10**6)):
            yield msgspec.structs.replace(rate, time=time.time())

    def _is_liked(self, rate: Rate) -> bool:
        return rate.rating is UNSET or rate.rating >= self._liked_from


def serve(playback: Playback, story: Story, settings: Settings, browser: bool) -> None:
    """Serve the dashboard, and keep the stream running, until Ctrl-C."""
    from toprecs.http import server

    stopping = threading.Event()
    feeder = threading.Thread(target=_feed, args=(playback, story, stopping))

    def begin(url: str) -> None:
        view = {"user": story.user} | ({"shelf": story.shelf} if story.shelf else {})
        address = f"{url}#{urlencode(view)}"
        feeder.start()
        say()
        say(f"The stream goes on at {address} until Ctrl-C.", bold=True)
        if browser:
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()

    try:
        server.serve(playback.service, settings, begin)
    finally:
        stopping.set()
        if feeder.is_alive():
            feeder.join()


def _feed(playback: Playback, story: Story, stopping: threading.Event) -> None:
    service, ratings, draw = playback.service, story.sequel(playback), random.Random(0)
    for tick in count():
        batch = list(islice(ratings, draw.randint(RATINGS_A_TICK // 2, RATINGS_A_TICK)))
        service.ingest.handle(records("ratings", batch))
        logins = [Login(user=rate.user) for rate in batch[:LOGINS_A_TICK]]
        service.queries.handle(records("logins", logins))
        if tick % 150 == 0:
            wrong = {"user": "demo", "item": "wrong-on-purpose", "rating": "five"}
            service.ingest.handle(records("ratings", [wrong]))
        if stopping.wait(TICK):
            return
