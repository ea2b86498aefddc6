"""What each action says of a user's interest: the `[actions]` setting, and its defaults."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from toprecs.stream.errors import InvalidInput, advice

PURCHASE, REFUND = "purchase", "refund"

# Each action's weight, and its other spellings. 0 shows no interest, and below 0 is a dislike.
_WEIGHTS = {
    "view": (0.5, "views viewed pv pageview detail detailview detailpageview productview "
             "productviewed viewitem viewproduct itemview visit visited open opened"),
    "click": (0.5, "clicks clicked tap productclick productclicked selectitem"),
    "read": (0.5, "articleread"),
    "play": (0.75, "plays played watch watched listen listened stream streamed start"),
    "download": (0.75, "downloaded install installed"),
    "comment": (0.75, "commented reply"),
    "share": (0.75, "shared productshared retweet repost"),
    "favourite": (0.75, "favorite favourited favorited fav wish wishlist addtowishlist "
                  "productaddedtowishlist save saved bookmark bookmarked collect star starred"),
    "cart": (0.75, "addtocart addcart addedtocart cartadd basket addtobasket addtobag "
             "productadded"),
    "checkout": (0.75, "begincheckout checkoutstarted"),
    "follow": (1.0, "followed subscribe subscribed"),
    "like": (1.0, "liked love loved upvote upvoted thumbsup thumbup up positive 👍"),
    "complete": (1.0, "completed finish finished"),
    PURCHASE: (1.0, "purchases purchased buy bought order ordered ordercompleted transaction "
               "sale paid shipped delivered conversion"),
    "impression": (0.0, "impressions shown exposure viewitemlist productlistviewed"),
    "skip": (0.0, "skipped dismiss dismissed failed declined"),
    "dislike": (-1.0, "disliked downvote downvoted thumbsdown thumbdown notinterested hide "
                "block blocked hate hated down negative 👎"),
}  # fmt: skip
# Each action that takes another back, which one that is, and its other spellings.
_UNDOING = {
    REFUND: (PURCHASE, "refunded return returned cancel cancelled canceled cancellation void "
             "voided orderrefunded ordercancelled ordercanceled"),
    "remove_from_cart": ("cart", "remove removed removecart cartremove removedfromcart uncart "
                         "removefrombasket removefrombag productremoved"),
    "unfavourite": ("favourite", "unfavorite unfav unsave unbookmark unstar unwish "
                    "removefromwishlist productremovedfromwishlist"),
    "unlike": ("like", "unliked"),
    "unfollow": ("follow", "unfollowed unsubscribe unsubscribed"),
    "undislike": ("dislike", "unhide unblock"),
}  # fmt: skip


class Meaning(NamedTuple):
    """An action under its main name. One that `undoes` another has no weight of its own."""

    name: str
    weight: float
    undoes: str | None = None


def bare(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold()) or name


_DEFAULTS = {
    bare(spelling): Meaning(name, 0.0, effect) if isinstance(effect, str) else Meaning(name, effect)
    for table in (_WEIGHTS, _UNDOING)
    for name, (effect, others) in table.items()
    for spelling in (name, *others.split())
}


class Actions:
    """The defaults, and a table that gives names a weight or says which action they stand for.

    Case, spaces and punctuation in a name do not matter. A weight holds for all of an action's
    spellings, except those that have their own.
    """

    def __init__(self, table: Mapping[str, float | str] | None = None) -> None:
        self.table = dict(table or {})
        weights = {name: value for name, value in self.table.items() if not isinstance(value, str)}
        self._meanings = dict(_DEFAULTS)
        self._seen: dict[str, Meaning] = {}
        given = {bare(name): self._weighed(name, weight) for name, weight in weights.items()}
        by_name = {meaning.name: meaning for meaning in given.values()}
        for spelling, default in _DEFAULTS.items():
            shared = given.get(bare(default.name)) or by_name.get(default.name)
            self._meanings[spelling] = shared or default
        self._meanings |= given
        synonyms = {name: value for name, value in self.table.items() if isinstance(value, str)}
        self._meanings |= {bare(name): self.meaning(other) for name, other in synonyms.items()}
        self._seen.clear()

    def __contains__(self, action: str) -> bool:
        return action in self._seen or bare(action) in self._meanings

    def meaning(self, action: str) -> Meaning:
        """Raises for an action that is neither a default nor in the table."""
        if action in self._seen:
            return self._seen[action]
        if action not in self:
            hint = advice(action, {meaning.name for meaning in self._meanings.values()}, 0.75, "")
            raise InvalidInput(
                f"the action {action[:100]!r} is unknown; give it a weight in the `actions` setting"
                + (hint and f", or {hint}")
            )
        meaning = self._meanings[bare(action)]
        if len(self._seen) < 10_000:
            self._seen[action] = meaning
        return meaning

    def unknown_of(self, table: Mapping[str, float | str]) -> dict[str, float | str]:
        """The entries of another table that would add to these actions, and change none."""
        new: dict[str, float | str] = {}
        known = self
        for name, effect in table.items():
            if name not in known and (not isinstance(effect, str) or effect in known):
                new[name] = known.meaning(effect).name if isinstance(effect, str) else effect
                known = Actions(new | self.table)
        return new

    def weight(self, action: str) -> float:
        return self.meaning(action).weight

    def is_dislike(self, action: str) -> bool:
        return action in self and self.weight(action) < 0

    def for_quantity(self, action: str | None, quantity: float) -> str:
        """A quantity with no action is a purchase, unless it is 0. A negative one takes it back."""
        action = action or (PURCHASE if quantity else "skip")
        if quantity >= 0:
            return action
        name = self.meaning(action).name if action in self else action
        return next((undo for undo, (done, _) in _UNDOING.items() if done == name), action)

    def _weighed(self, name: str, weight: float) -> Meaning:
        if not -1 <= weight <= 1:
            raise InvalidInput(
                f"setting `actions`: the weight of {name!r} must lie from -1 (a dislike) through "
                f"0 (no interest) to 1 (as good as a top rating), and is {weight:g}"
            )
        default = _DEFAULTS.get(bare(name))
        return Meaning(default.name if default else name, float(weight))
