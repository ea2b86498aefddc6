"""What a sample of someone's events says about the settings that would suit them."""

import re
from collections import Counter
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np

from toprecs.stream.actions import PURCHASE, Actions, Meaning
from toprecs.stream.errors import InvalidInput
from toprecs.stream.events import Rate
from toprecs.stream.files.sources import Source
from toprecs.stream.ratings import CLICK, Ratings

_SAMPLE_EVENTS = 1_000_000
_MAX_UNKNOWN_ACTIONS = 200
_NEGATIONS = {"not", "no", "un", "undo", "delete", "deleted", "abandon", "abandoned", "error"}
_COMPLAINTS = {"angry", "bad", "flag", "flagged", "mute", "muted", "report", "reported", "spam"}


class AnyActions(Actions):
    """Lets unknown actions through the reader, though they do not make a column one of actions."""

    def meaning(self, action: str) -> Meaning:
        return super().meaning(action) if action in self else Meaning(action, 0.0)


class Survey(NamedTuple):
    events: Ratings
    ratings: tuple[float, float] | None
    """The lowest and the highest, if there are any."""
    actions: dict[str, int]
    """How often each occurs, the commonest first."""
    repeated: tuple[float, str] | None
    """The share of repeats, and what they are a share of. None if nothing could show one."""


def survey(source: Source, actions: Actions) -> Survey:
    """Of a table's rows, or a recording's first million ratings and actions."""
    events = source.ratings
    if source.recording:
        rates = (entry for entry in source if isinstance(entry, Rate))
        events = Ratings.of(list(islice(rates, _SAMPLE_EVENTS)))
    names = list(events.action.texts(slice(None))) if events.action else [None] * len(events)
    counts = {name: count for name, count in Counter(names).most_common() if name}
    if (unknown := sum(name not in actions for name in counts)) > _MAX_UNKNOWN_ACTIONS:
        raise InvalidInput(
            f"the sample has {unknown:,} unknown actions, so their column must hold something "
            "else; add action=none to `columns`"
        )
    ratings = events.rating[events.rating != CLICK]
    span = (float(ratings.min()), float(ratings.max())) if len(ratings) else None

    # People look again at what they will buy only once, so purchases decide where there are any.
    known = {name: actions.meaning(name) for name in counts if name in actions}
    bought = {name for name, meaning in known.items() if meaning.name == PURCHASE}
    liked = {None, *(name for name, meaning in known.items() if meaning.weight > 0)}
    rows = np.fromiter((name in (bought or liked) for name in names), np.bool_) & (
        events.rating == CLICK
    )
    share = _share_of_repeats(events.take(rows)) if rows.any() else None
    repeated = None if share is None else (share, "purchases" if bought else "events")
    return Survey(events, span, counts, repeated)


def _share_of_repeats(events: Ratings) -> float | None:
    """How often a user comes back to an item on another day, or if undated in another session."""
    occasions = np.nan_to_num(events.time) // 86_400
    if not occasions.any() and events.session:
        occasions = events.session.codes.astype(np.float64)
    if not np.ptp(occasions):
        return None
    pairs = np.unique(events.user.astype(np.int64) << 32 | events.item, return_inverse=True)[1]
    visits = np.unique(pairs << 32 | np.unique(occasions, return_inverse=True)[1])
    return float(1 - (pairs.max() + 1) / len(visits))


def suggested(action: str, actions: Actions) -> tuple[float | str, str]:
    """A weight for an unknown action, or a known one that it may stand for; and why."""
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", action)]
    # Alone, "up" and "down" are votes, but not in sign_up or scroll_down.
    parts = [*map("".join, pairwise(words)), *(w for w in words if w not in ("up", "down"))]
    known = [actions.meaning(part) for part in parts if part in actions]
    liked = [meaning for meaning in known if meaning.weight > 0]
    if _COMPLAINTS.intersection(words) or any(meaning.weight < 0 for meaning in known):
        return -1.0, "it sounds like a dislike"
    if undoing := next((meaning for meaning in known if meaning.undoes), None):
        if liked and (undo := actions.for_quantity(liked[0].name, -1)) != liked[0].name:
            return undo, f"it seems to take back a {liked[0].name}"
        if not liked and undoing.undoes == PURCHASE:
            return undoing.name, "it seems to take back a purchase"
    if _NEGATIONS.intersection(words) or len(liked) < len(known):
        return 0.0, "it seems to show no interest"
    if weakest := min(liked, key=lambda meaning: meaning.weight, default=None):
        return weakest.name, f"it sounds like a {weakest.name}"
    return actions.weight("view"), "nothing is known of it, so it weighs as a view"
