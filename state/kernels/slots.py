"""Hash tables of four bytes a slot, which number keys that are kept elsewhere.

An entry is 0 if empty. Else the bits of a *mask* hold its number plus one, and the others hold a
part of its key's hash, which spares most looks at the key.
"""

from numba import int64, uint64

from toprecs.state.kernels.jit import Array, inline_step


def mask_for(numbers: int) -> int:
    return (1 << min(int(numbers).bit_length(), 31)) - 1


@inline_step
def home_of(slots: Array, code: int) -> int:
    return int(int64((uint64(code) >> uint64(32)) * uint64(len(slots)) >> uint64(32)))


@inline_step
def next_slot(slots: Array, slot: int) -> int:
    return slot + 1 if slot + 1 < len(slots) else 0


@inline_step
def entry_for(number: int, code: int, mask: int) -> int:
    return code & 0xFFFFFFFF & ~mask | number + 1


@inline_step
def number_in(entry: int, code: int, mask: int) -> int:
    """The entry's number, or -1 if its key surely has another hash."""
    return -1 if (int64(entry) ^ code) & 0xFFFFFFFF & ~mask else int((int64(entry) & mask) - 1)
