"""A small problem, and a check that one epoch on it follows a loss's gradient."""

import numpy as np
from planted import finite_differences

from toprecs.ranking.training.descent import ByUser, Side

USERS, ITEMS, WIDTH = 5, 6, 4
RATE = np.float32(2e-4)
ORDER = np.arange(USERS)[::-1].copy()


def small_rows(rng):
    """Rows, and the user of each."""
    rated = rng.random((USERS, ITEMS)) < 0.6
    rated[:, 0] = True
    user, item = np.nonzero(rated)
    values = rng.normal(size=len(user)).astype(np.float32)
    starts = np.searchsorted(user, np.arange(USERS + 1))
    return ByUser(starts, item.astype(np.int32), values, np.arange(len(user))), user


def any_side(rng, count, width=WIDTH):
    table = rng.normal(0, 0.3, (count, width)).astype(np.float32)
    return Side(table, rng.uniform(0.5, 1, count).astype(np.float32))


def affinity(users, items):
    """Of paired rows."""
    return (users[:, :-1] * items[:, :-1]).sum(1) + users[:, -1] + items[:, -1]


def assert_descends(epoch, loss, *sides):
    """`epoch()` must move each row by −RATE · its pace · the gradient of `loss(*tables)`."""
    before = [side.table.astype(float) for side in sides]
    epoch()
    for place, side in enumerate(sides):

        def with_table(table, place=place):
            return loss(*before[:place], table, *before[place + 1 :])

        gradient = finite_differences(with_table, before[place])
        assert np.abs(gradient).max() > 0.05
        moved = (side.table - before[place]) / RATE / side.step_scale[:, None]
        np.testing.assert_allclose(moved, -gradient, rtol=0.02, atol=0.01)
