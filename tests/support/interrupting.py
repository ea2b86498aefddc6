"""Cuts a call short at any line."""

import itertools
import sys
from contextlib import suppress


def interrupted(call, lines, error=KeyboardInterrupt):
    """Raise before the n-th line of ours that a call runs. Returns whether there were so many."""
    remaining = itertools.count(lines, -1)

    def on_line(frame, event, _):
        if event == "line" and next(remaining) == 0:
            raise error
        return on_line

    def on_call(frame, *_):
        return on_line if frame.f_globals.get("__name__", "").startswith("toprecs.") else None

    before = sys.gettrace()
    sys.settrace(on_call)
    try:
        with suppress(error):
            next(call() for _ in [0])  # A generator takes any half-handled exception with it.
    finally:
        sys.settrace(before)
    return next(remaining) < 0
