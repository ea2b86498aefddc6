"""The scale of a store that was never told one.

It takes ratings from 0 to 5. While none exceeds 1 they may be thumbs, which would all weigh
nothing as stars; so they are weighed from 0 to 1, once both thumbs or many ratings have come.
"""

import logging
from typing import Any

import numpy as np

from toprecs.state.kernels.jit import Array
from toprecs.state.store.log import Meta
from toprecs.stream.errors import InvalidInput
from toprecs.stream.events import DEFAULT_SCALE, Scale, off_scale

THUMBS = (0.0, 1.0)
_MANY = 20


def weighing_scale(given: Scale | None, meta: Meta) -> Scale:
    down, up = meta.thumbs
    are_thumbs = min(down, up) > 0 or down + up >= _MANY
    return given or meta.scale or (THUMBS if are_thumbs else DEFAULT_SCALE)


def learned_from(ratings: Array, meta: Meta) -> dict[str, Any]:
    """What new ratings change in the `meta` of a store that has no scale."""
    ratings = ratings[np.isfinite(ratings)]
    if (ratings > 1).any():
        return {"scale": DEFAULT_SCALE}
    if len(ratings) and meta.thumbs == (0, 0):
        logging.getLogger("toprecs").warning(
            "no `scale` is set: is the rating %g a thumb (0,1), or stars (0,5)? Until a rating "
            "above 1 comes, many such ratings are taken for thumbs",
            ratings[0],
        )
    up = int(np.count_nonzero(ratings == 1))
    return {"thumbs": (meta.thumbs[0] + len(ratings) - up, meta.thumbs[1] + up)}


def check_scale(ratings: Array, scale: Scale) -> None:
    outside = ratings[(ratings < scale[0]) | (ratings > scale[1])]
    if len(outside):
        raise InvalidInput(f"the stored {off_scale(outside[0], scale)}")
