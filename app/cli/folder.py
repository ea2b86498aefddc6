"""Opening the data folder on a command's behalf."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from toprecs.settings import Settings
from toprecs.stream.errors import StoreError

if TYPE_CHECKING:
    from toprecs.consumers.engine import Engine


def require_store(settings: Settings) -> Path:
    """The data folder, so that a mistyped --data neither waits for numba nor makes a store."""
    from toprecs.state.store.rocks import DATABASE

    folder = Path(settings.data)
    if not (folder / DATABASE).is_dir():
        raise StoreError(
            f"{folder} holds no toprecs store; name the right folder with --data, "
            "or make one with `toprecs load FILE`"
        )
    return folder


def reading(settings: Settings) -> "Engine":
    """The store as it stands now, even while the service runs."""
    folder = require_store(settings)
    from toprecs.consumers.engine import Engine

    return Engine(folder, settings, read_only=True)


@contextmanager
def advising(advice: str) -> Iterator[None]:
    """Say what to do if another writer, usually the service, holds the folder."""
    from toprecs.state.store.rocks import StoreInUse

    try:
        yield
    except StoreInUse as error:
        raise StoreInUse(f"{error}, such as `toprecs serve`; {advice}") from None


def writing(settings: Settings, advice: str) -> "Engine":
    """An existing store, for writing. `advice` says what to do while the service holds it."""
    folder = require_store(settings)
    from toprecs.consumers.engine import Engine

    with advising(advice):
        return Engine(folder, settings)
