"""Opening the data folder on a command's behalf."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec.structs import replace

from toprecs.settings import Settings
from toprecs.stream.errors import StoreError

if TYPE_CHECKING:
    from toprecs.consumers.engine import Engine

T = TypeVar("T")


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


def from_service(settings: Settings, kind: type[T], command: str, *arguments: Any) -> T | None:
    """Have the service on the folder do a command's work. None if no service answers."""
    from toprecs.consumers.mailbox import ask

    return ask(require_store(settings), kind, command, *arguments)


def reading(settings: Settings, *, for_lists: bool = True) -> "Engine":
    """The store as it stands now, even while the service runs.

    Unless it is `for_lists`, the pair sums and neighbour lists are not built.
    """
    folder = require_store(settings)
    from toprecs.consumers.engine import Engine

    return Engine(folder, settings if for_lists else replace(settings, memory=0), read_only=True)


@contextmanager
def advising(advice: str) -> Iterator[None]:
    """Say what to do if another writer, usually the service, holds the folder."""
    from toprecs.state.store.rocks import StoreInUse

    try:
        yield
    except StoreInUse as error:
        raise StoreInUse(f"{error}, such as `toprecs serve`; {advice}") from None


def writing(settings: Settings) -> "Engine":
    """An existing store, for writing, once `from_service` has found no service to do the work."""
    folder = require_store(settings)
    from toprecs.consumers.engine import Engine

    with advising("stop it first, or run this as a user who may write to the folder"):
        return Engine(folder, settings)
