"""A forked child gets a copy of memory, so no other thread may be halfway through changing it."""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from threading import local
from weakref import WeakKeyDictionary

Locks = Sequence[AbstractContextManager[object]]

_locks: WeakKeyDictionary[object, Locks] = WeakKeyDictionary()
_forking = local()


def hold_while_forking(owner: object, locks: Locks) -> None:
    """They are taken in this order at every fork, for as long as the owner lives."""
    _locks[owner] = locks


def _before_fork() -> None:
    with ExitStack() as held:
        for locks in list(_locks.values()):
            for lock in locks:
                held.enter_context(lock)
        _forking.held = held.pop_all()


def _after_fork() -> None:
    if held := vars(_forking).pop("held", None):
        held.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
