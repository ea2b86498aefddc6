"""Finds users and items from what a person types into a search box."""

import re
import unicodedata
from collections.abc import Iterator, Mapping

import numpy as np

from toprecs.state.ids import Ids
from toprecs.state.kernels.jit import Array

_WORD = re.compile(r"\w+")
_ASIDE = re.compile(r"\([^()]*\)")  # Such as a film's year.
_ACCENT = re.compile("[\u0300-\u036f]")


def matching(ids: Ids, titles: Mapping[int, str], counts: Array, text: str) -> Iterator[int]:
    """The numbers of the ids whose title or id holds every word of `text`, best first.

    That very id comes first, then a title of just those words, then one that has them as whole
    words, then the rest; each kind by falling count. Case, accents and word order do not matter.
    """
    size = min(len(ids), len(counts))
    typed = dict.fromkeys([text, text.strip()])
    exact = [number for name in typed if (number := ids.index.get(name, size)) < size]
    yield from exact
    words = _WORD.findall(_folded(text)) or text.split()
    longest, wanted = max(words, key=len, default=""), set(words)
    whole: list[int] = []
    partial: list[int] = []
    for number in np.argsort(-counts[:size], kind="stable").tolist():
        name, title = ids.names[number], titles.get(number, "")
        both = _folded(f"{name}\n{title}")
        if longest not in both or number in exact or not all(word in both for word in words):
            continue
        # With no words or no titles, the counts alone decide, and the search may stop early.
        if not (words and titles) or set(_WORD.findall(_ASIDE.sub("", _folded(title)))) == wanted:
            yield number
        else:
            (whole if wanted.issubset(_WORD.findall(both)) else partial).append(number)
    yield from whole + partial


def _folded(text: str) -> str:
    if not text.isascii():
        text = _ACCENT.sub("", unicodedata.normalize("NFKD", text))
    return text.casefold()
