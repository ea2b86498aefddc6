"""How like the user's latest items a candidate is, by its terms, each weighted by its rarity."""

import numpy as np
from numba import float32, uint32

from toprecs.ranking.blend.content import MOST_TERMS, Terms
from toprecs.ranking.blend.workspace import Workspace, slot_for
from toprecs.state.kernels.jit import inline_step, step

_COMPARED, _SEARCHED = 12, 3  # seeds
_HOLDERS = 800  # that are read for the last item, and half as many for the one before
_TINY = float32(1e-9)


@inline_step
def term_count(content: Terms, item: int) -> int:
    return int(content.of_item[item].size) if item < len(content.of_item) else 0


@step
def mark_terms(content: Terms, work: Workspace, keep: int) -> None:
    """Write the seeds' unit vectors into `marks`; with `keep` 0, wipe them again."""
    for seed in range(min(work.run[0].seeds, _COMPARED)):
        item, squares = work.seeds[seed].item, _TINY
        for place in range(term_count(content, item)):
            squares += content.terms[content.of_item[item].terms[place]].rarity ** 2
        weight = work.seeds[seed].weight * work.seeds[seed].liking
        for place in range(term_count(content, item)):
            term = content.of_item[item].terms[place]
            mark, part = work.marks[term], content.terms[term].rarity / np.sqrt(squares)
            mark.in_last = (mark.in_last + part * (seed == 0 and weight > 0)) * keep
            mark.in_latest = (mark.in_latest + part * weight) * keep


@inline_step
def cosines(content: Terms, work: Workspace, item: int) -> tuple[float, float, float, float]:
    """With the last item and with the latest: the tags' part of each, then the words'."""
    last = latest = tags_last = tags_latest = float32(0)
    squares = _TINY
    for place in range(term_count(content, item)):
        term = content.of_item[item].terms[place]
        mark, rarity = work.marks[term], content.terms[term].rarity
        squares += rarity * rarity
        last += rarity * mark.in_last
        latest += rarity * mark.in_latest
        if place < content.of_item[item].tags:
            tags_last, tags_latest = last, latest
    scale = float32(1) / np.sqrt(squares)
    words_last, words_latest = last - tags_last, latest - tags_latest
    return tags_last * scale, tags_latest * scale, words_last * scale, words_latest * scale


@inline_step
def rarest_term(content: Terms, item: int, done: int) -> int:
    """The place of the item's rarest term, among those whose bit is not set in `done`."""
    terms, rarest = content.of_item[item].terms, MOST_TERMS
    for place in range(term_count(content, item)):
        if not done >> place & 1 and (
            rarest == MOST_TERMS
            or content.terms[terms[place]].items < content.terms[terms[rarest]].items
        ):
            rarest = place
    return rarest


@step
def find_alike(content: Terms, work: Workspace) -> None:
    """Credit the items that share the latest seeds' rarest terms."""
    for seed in range(min(work.run[0].seeds, _SEARCHED)):
        item, left, done = work.seeds[seed].item, _HOLDERS // (seed + 1), 0
        for _ in range(term_count(content, item) if work.seeds[seed].liking else 0):
            terms, rarest = content.of_item[item].terms, rarest_term(content, item, done)
            done |= 1 << rarest
            span, term = content.holders.spans[terms[rarest]], content.terms[terms[rarest]]
            for cell in range(span.start, span.start + min(span.length, left)):
                found = work.slots[slot_for(work, content.holders.cells[cell].id)]
                found.shared += term.rarity * term.rarity * work.seeds[seed].weight
                found.alike |= uint32(1 << seed)
            left -= span.length
            if left <= 0:
                break
