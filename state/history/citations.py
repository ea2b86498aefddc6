"""The shelves and variants that events cite, numbered to fit a fact's two spare bytes."""

import logging

import numpy as np

from toprecs.state.kernels.jit import Array
from toprecs.stream.ratings import Labels

MAX_CITATIONS = 2**16 - 1
OVERFLOW = ("(too many names)", None)

Citation = tuple[str | None, str | None]

_log = logging.getLogger("toprecs")


class Citations:
    """`pairs[n]` is a shelf and its variant. Number 0 cites nothing."""

    def __init__(self) -> None:
        self.pairs: list[Citation] = [(None, None)]
        self._numbers = {self.pairs[0]: 0}

    def number(self, shelf: Labels, variant: Labels | None) -> Array:
        """Each row's number. A variant counts only beside a shelf."""
        shelves, variants = [None, *shelf.names], [None, *(variant.names if variant else ())]
        codes = (shelf.codes + np.int64(1)) * len(variants)
        if variant:
            codes += (variant.codes + 1) * (shelf.codes >= 0)
        distinct, rows = np.unique(codes, return_inverse=True)
        places = (divmod(code, len(variants)) for code in distinct.tolist())
        numbers = [self._number((shelves[one], variants[other])) for one, other in places]
        return np.array(numbers, np.int32)[rows]

    def named(self, numbers: Array) -> tuple[Labels | None, Labels | None]:
        """The columns of shelves and of variants."""
        if not numbers.any():
            return None, None
        shelf, variant = map(Labels.of, zip(*self.pairs, strict=True))
        return shelf.take(numbers), variant.take(numbers)

    def _number(self, pair: Citation) -> int:
        if pair not in self._numbers and len(self.pairs) >= MAX_CITATIONS:
            pair = OVERFLOW  # Refusing the batch would stall a topic, and lose its good events.
        if pair not in self._numbers:
            if pair is OVERFLOW:
                _log.warning("events cite too many shelves; new ones count as %r", OVERFLOW[0])
            self._numbers[pair] = len(self.pairs)
            self.pairs.append(pair)
        return self._numbers[pair]
