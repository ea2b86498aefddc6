"""The one `Content` of each catalogue, which the blend and `similar` share."""

from dataclasses import dataclass, field
from threading import Lock
from weakref import WeakKeyDictionary

import numpy as np

from toprecs.ranking.blend.content import Content
from toprecs.ranking.blend.ordered import padded
from toprecs.ranking.blend.timeline import hashes_of
from toprecs.state.catalogue import Catalogue
from toprecs.state.kernels.jit import Array
from toprecs.state.state import State


@dataclass
class _Live:
    allowance: int
    """Rewordings until it is built anew, which frees the terms that no item has any more."""
    content: Content = field(default_factory=Content)
    hashes: Array = field(default_factory=lambda: np.zeros(0, np.int64))


_live: WeakKeyDictionary[Catalogue, _Live] = WeakKeyDictionary()
_lock = Lock()


def content_of(state: State) -> Content:
    """Built on first use, and up to date. Call it under the state's lock."""
    catalogue, names = state.catalogue, state.items.names
    with _lock:
        live = _live.get(catalogue)
        if live and not catalogue.reworded:
            return live.content
        _live.pop(catalogue, None)  # If this is interrupted, start afresh.
        if live and len(catalogue.reworded) <= live.allowance:
            live.allowance -= len(catalogue.reworded)
            descriptions = list(catalogue.descriptions(catalogue.reworded))
        else:
            descriptions = list(catalogue.descriptions())
            live = _Live(allowance=len(descriptions) + 1000)
        items = [item for item, _, _ in descriptions]
        live.hashes = padded(live.hashes, len(names))
        live.hashes[items] = hashes_of([names[item] for item in items])
        live.content.describe(descriptions, live.hashes)
        catalogue.reworded.clear()
        _live[catalogue] = live
        return live.content
