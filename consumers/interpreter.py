"""Sets the interpreter up for a service, so that it holds no login for long."""

import gc
import sys
import time
from typing import Any

_SWITCH_SECONDS = 0.002  # A login wins the GIL several times, and by default waits 5 ms for each.
_SLOW_COLLECTION = 0.01  # seconds

_began = 0.0


def shorten_pauses() -> None:
    """It affects the whole process, so only a program that is nothing but a service calls it."""
    sys.setswitchinterval(_SWITCH_SECONDS)
    # By default requests in flight set off one collection after another. Older generations are
    # collected often, so that each holds few objects.
    gc.set_threshold(20_000, 1, 1)
    if _freeze_survivors not in gc.callbacks:
        gc.callbacks.append(_freeze_survivors)


def _freeze_survivors(phase: str, details: dict[str, Any]) -> None:
    """Most are the store's own, and reading them all again would take longer each time.

    A frozen object is still freed with its last reference.
    """
    global _began
    if phase == "start":
        _began = time.thread_time()
    elif details["generation"] == 2 and time.thread_time() - _began > _SLOW_COLLECTION:
        gc.freeze()
