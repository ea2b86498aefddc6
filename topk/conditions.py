"""What a filter can ask of an item. Each condition makes a mask, and tests a single item."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from toprecs.state.catalogue import Catalogue
from toprecs.state.columns import Holders, Numbers
from toprecs.state.kernels.jit import Array
from toprecs.stream.fields import Bounds, Where, keys_of, number_of, numbers_of


class Among(NamedTuple):
    """The field has one of the values; or, if they are not `wanted`, none of them."""

    field: str
    keys: frozenset[str]
    wanted: bool = True

    def mask(self, catalogue: Catalogue, size: int) -> Array:
        mask = np.full(size, not self.wanted)
        catalogue.column(self.field, Holders).mark(self.keys, mask, self.wanted)
        return mask

    def holds(self, catalogue: Catalogue, item: int) -> bool:
        return self.keys.isdisjoint(keys_of(catalogue.value(item, self.field))) != self.wanted


class Between(NamedTuple):
    field: str
    low: float
    high: float

    def mask(self, catalogue: Catalogue, size: int) -> Array:
        return catalogue.column(self.field, Numbers).between(self.low, self.high, size)

    def holds(self, catalogue: Catalogue, item: int) -> bool:
        for number in numbers_of(catalogue.value(item, self.field)):
            if self.low <= number <= self.high:
                return True
        return False


class Visible(NamedTuple):
    """Neither hidden nor expired."""

    def mask(self, catalogue: Catalogue, size: int) -> Array:
        mask = np.ones(size, np.bool_)
        mask[: len(catalogue.is_hidden)] = ~catalogue.is_hidden[:size]
        return mask

    def holds(self, catalogue: Catalogue, item: int) -> bool:
        return item not in catalogue.hidden


Condition = Among | Between | Visible


def conditions_of(where: Where, catalogue: Catalogue, option: str) -> Iterator[Condition]:
    """`option` is named in the error for an unknown field."""
    for field, asked in where.items():
        catalogue.require(field, option)
        if not isinstance(asked, Bounds):
            yield Among(field, frozenset(keys_of(asked)))
            continue
        if asked.other_than is not None:
            yield Among(field, frozenset(keys_of(asked.other_than)), wanted=False)
        if asked.min is not None or asked.max is not None:
            low = -math.inf if asked.min is None else number_of(asked.min)
            yield Between(field, low, math.inf if asked.max is None else number_of(asked.max))
