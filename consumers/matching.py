"""Finds users and items from what a person types into a search box."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from toprecs.state.kernels.jit import Array
from toprecs.state.packed_ids import PackedIds

_WORD = re.compile(r"\w+")
_ASIDE = re.compile(r"\([^()]*\)")  # Such as a film's year.
_ACCENT = re.compile("[\u0300-\u036f]")


def matching(
    ids: list[str] | PackedIds,
    find: Callable[[str], int | None],
    titles: Mapping[int, str],
    counts: Array,
    text: str,
) -> Iterator[int]:
    """The numbers of the ids whose title or id holds every word of `text`, best first.

    That very id comes first, then a title of just those words, then one that has them as whole
    words, then the rest; each kind by falling count. Case, accents and word order do not matter.
    """
    size = min(len(ids), len(counts))
    typed = dict.fromkeys([text, text.strip()])
    exact = [number for number in map(find, typed) if number is not None and 0 <= number < size]
    yield from exact
    words = _WORD.findall(_folded(text)) or text.split()
    longest, wanted = max(words, key=len, default=""), set(words)
    whole: list[int] = []
    partial: list[int] = []
    for number, name in _named(ids, np.argsort(-counts[:size], kind="stable")):
        title = titles.get(number, "")
        both = _folded(f"{name}\n{title}")
        if longest not in both or number in exact or not all(word in both for word in words):
            continue
        # With no words or no titles, the counts alone decide, and the search may stop early.
        if not (words and titles) or set(_WORD.findall(_ASIDE.sub("", _folded(title)))) == wanted:
            yield number
        else:
            (whole if wanted.issubset(_WORD.findall(both)) else partial).append(number)
    yield from whole + partial


def _named(ids: list[str] | PackedIds, numbers: Array) -> Iterator[tuple[int, str]]:
    for start in range(0, len(numbers), 1024):
        part = numbers[start : start + 1024]
        names = [ids[n] for n in part.tolist()] if isinstance(ids, list) else ids.named(part)
        yield from zip(part.tolist(), names, strict=True)


def _folded(text: str) -> str:
    if not text.isascii():
        text = _ACCENT.sub("", unicodedata.normalize("NFKD", text))
    return text.casefold()
