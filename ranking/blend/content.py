"""Each item's terms, which are its tags and the words of its title, and each term's items."""

import re
from collections import defaultdict
from itertools import count
from typing import NamedTuple

import numpy as np
from numba import int64

from toprecs.ranking.blend.ordered import (
    Rows,
    count_up_to,
    empty_rows,
    has_room,
    insert,
    remove,
    with_room,
)
from toprecs.state.kernels.growth import grown
from toprecs.state.kernels.intrinsics import Box, boxed
from toprecs.state.kernels.jit import Array, kernel

MOST_TERMS = 31
_MOST_TAGS = 16
_WORD = re.compile(r"\w{2,}")

DESCRIPTION = np.dtype([("tags", np.uint16), ("size", np.uint16), ("terms", np.uint32, MOST_TERMS)])
TERM = np.dtype([("rarity", np.float32), ("items", np.int32)])

Description = tuple[int, list[str], str]
"""An item's number, tags and title."""


class Terms(NamedTuple):
    of_item: Array  # its tags come first
    terms: Array
    holders: Rows  # by term: its items, in the order of their hashes


class Content:
    """`box` holds `arrays` for kernels."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = defaultdict(count().__next__)
        self._hold(Terms(np.zeros(0, DESCRIPTION), np.zeros(0, TERM), empty_rows(np.zeros(0, int))))

    def describe(self, descriptions: list[Description], item_hashes: Array) -> None:
        """Replace these items' terms."""
        items = [item for item, _, _ in descriptions]
        if not items:
            return
        new = self._numbered(descriptions)
        # In the order of hashes, a large batch only appends.
        order = np.argsort(item_hashes[items], kind="stable")
        task = np.array(items)[order], new[order], item_hashes
        self._cover(max(items) + 1)
        done = 0
        while (done := _describe(self.box, *task, done)) < len(items):
            holders = self.arrays.holders
            for term in task[1][done]["terms"]:
                holders = with_room(holders, term)
            self._hold(self.arrays._replace(holders=holders))

    def _numbered(self, descriptions: list[Description]) -> Array:
        numbers: list[int] = []
        tag_counts, sizes = [], []
        for _, tags, title in descriptions:
            marked = [f"#{tag}" for tag in dict.fromkeys(tags)][:_MOST_TAGS]
            terms = [*marked, *dict.fromkeys(_WORD.findall(title.casefold()))][:MOST_TERMS]
            numbers += map(self._numbers.__getitem__, terms)
            tag_counts.append(len(marked))
            sizes.append(len(terms))
        new = np.zeros(len(descriptions), DESCRIPTION)
        new["tags"], new["size"] = tag_counts, sizes
        new["terms"][np.arange(MOST_TERMS) < new["size"][:, None]] = numbers
        return new

    def _cover(self, items: int) -> None:
        (of_item, terms, holders), known = self.arrays, len(self._numbers)
        if items > len(of_item) or known > len(terms):
            holders = holders._replace(spans=grown(holders.spans, known))
            self._hold(Terms(grown(of_item, items), grown(terms, known), holders))

    def _hold(self, arrays: Terms) -> None:
        self.arrays, self.box = arrays, boxed(arrays)


@kernel
def _describe(box: Box, items: Array, new: Array, hashes: Array, start: int) -> int:
    """Go on from `start` until an item lacks room, and say which that is."""
    of_item, terms, holders = box.value
    for at in range(start, len(items)):
        item = items[at]
        own = of_item[item]
        for sign in (-1, 1):
            for place in range(own.size if sign < 0 else new[at].size):
                term = int64(own.terms[place] if sign < 0 else new[at].terms[place])
                before = count_up_to(holders, term, 1, hashes, 0.0, item, 0)
                if sign < 0:
                    remove(holders, term, before - 1)
                elif has_room(holders, term):
                    insert(holders, term, before, 0.0, item, 0)
                    own.terms[place], own.size = term, place + 1
                else:
                    return at
                terms[term].items += sign
                terms[term].rarity = 1 / np.sqrt(np.sqrt(terms[term].items + 4.0))
            if sign < 0:
                own.tags, own.size = new[at].tags, 0
    return len(items)
