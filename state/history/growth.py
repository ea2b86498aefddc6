"""Makes the table of facts, and larger ones from it."""

import numpy as np

from toprecs.state.history.facts import ACCOUNT, COUNTS, DETAIL, FACT, GROUP, Table
from toprecs.state.history.resolve import rehash
from toprecs.state.kernels.growth import grown
from toprecs.state.kernels.intrinsics import boxed
from toprecs.state.kernels.jit import Array
from toprecs.state.kernels.slots import mask_for


def empty_table(meanings: Array) -> Table:
    facts, details, arrivals = np.zeros(0, FACT), np.zeros(0, DETAIL), np.zeros(0, np.int64)
    accounts, sizes, counts = np.zeros(1, ACCOUNT), np.zeros(32, np.int64), np.zeros(1, COUNTS)
    none = np.zeros(0, np.int32)
    return Table(
        facts, details, arrivals, none, none, np.zeros(16, np.uint32), mask_for(16),
        accounts, sizes, meanings, counts, np.zeros(0), none,
    )  # fmt: skip


def is_crowded(table: Table, facts: int, pairs: int) -> bool:
    """Whether the hash table is too small for so many."""
    return 5 * pairs > 4 * len(table.slots) or facts > table.mask


def grown_table(table: Table, facts: int, pairs: int, users: int, linked: int) -> Table:
    """One with room for so many. The first `linked` facts are in chains already."""
    if facts > len(table.facts):
        room = len(records := grown(table.facts, facts))
        table = table._replace(
            facts=records,
            details=grown(table.details, room),
            first_arrivals=grown(table.first_arrivals, room // GROUP + 1),
            low_delays=grown(table.low_delays, room),
            high_delays=grown(table.high_delays, room),
            units=np.empty(room),
            reports=np.empty(room + 1, np.int32),
        )
    if users > len(table.accounts):
        table = table._replace(accounts=grown(table.accounts, users))
    if is_crowded(table, facts, pairs):
        # Room for a whole log is asked for at once, and then less is spare.
        slots = np.zeros(int(pairs * (1.8 if linked else 1.3)) + 16, np.uint32)
        table = table._replace(slots=slots, mask=mask_for(2 * facts))
        rehash(boxed(table), linked)
    return table
