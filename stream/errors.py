"""Errors whose message tells the user what to do. Anything else is a bug."""


class ToprecsError(Exception):
    """The base of every error that toprecs raises on purpose."""


class InvalidInput(ToprecsError, ValueError):
    """An event, query, file or setting that cannot be taken."""


class StoreError(ToprecsError):
    """The data folder is locked, damaged, full or of an unknown format."""
