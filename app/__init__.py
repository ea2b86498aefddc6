"""A streaming recommender that tunes itself to your clickstream."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from toprecs.stream.errors import InvalidInput, StoreError, ToprecsError
from toprecs.stream.logins import Answer, Hit

if TYPE_CHECKING:
    from toprecs.evaluation import evaluate
    from toprecs.recommender import Recommender

__all__ = ["Answer", "Hit", "InvalidInput", "Recommender", "StoreError", "ToprecsError", "evaluate"]
__version__ = "0.2.0"

# Imported on first use, so that `toprecs --help` does not wait for numba.
_HOMES = {"Recommender": "toprecs.recommender", "evaluate": "toprecs.evaluation"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'toprecs' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
