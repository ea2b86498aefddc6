"""The plain words that say why an item is in a list."""

from toprecs.stream.logins import LIKED_WITH, POPULAR_NOW, SIMILAR_TO, TASTE

# How a reason names each action. Any other, and a rating or a plain click, has the first verb.
# The timeline has room for 16.
VERBS = ("chosen", "viewed", "read", "played", "liked", "put in the cart", "bought")
_ACTIONS = {"view": 1, "click": 1, "read": 2, "play": 3, "like": 4, "cart": 5, "purchase": 6}
CARTED = _ACTIONS["cart"]

# The sources of candidates. `BESIDE` is the walk's, where an item mostly came before the user's;
# and `DISTANT`, where none of the user's items led to it directly.
WALK, BESIDE, NEIGHBOURS, POPULAR, CONTENT, OWN, GIVEN, DISTANT = range(8)
FITS = "fits the filter"
_WORDS = "{} after", "{} with", LIKED_WITH, POPULAR_NOW, SIMILAR_TO, "{} before", FITS, TASTE

REASONS = [words.format(verb) for words in _WORDS for verb in VERBS]
"""By source, and then by verb."""


def verb_of(action: str) -> int:
    return _ACTIONS.get(action, 0)
