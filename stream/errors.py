"""Errors whose message tells the user what to do. Anything else is a bug."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches


class ToprecsError(Exception):
    """The base of every error that toprecs raises on purpose."""


class InvalidInput(ToprecsError, ValueError):
    """An event, query, file or setting that cannot be taken."""


class StoreError(ToprecsError):
    """The data folder is locked, damaged, full or of an unknown format."""


def closest(name: object, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The known name that a mistyped one most likely stands for."""
    spelt = {each.lower(): each for each in known}
    close = get_close_matches(str(name)[:100].lower(), spelt, 1, cutoff)
    return spelt[close[0]] if close else None


def advice(
    name: object, known: Collection[str], cutoff: float = 0.6, otherwise: str | None = None
) -> str:
    """What to tell someone who gave an unknown name. With none close, it lists those known."""
    if close := closest(name, known, cutoff):
        return f"did you mean `{close}`?"
    return f"choose from {', '.join(known)}" if otherwise is None else otherwise
