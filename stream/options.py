"""A login's options as Python's callers give them, for editors, type checkers and `help`."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypedDict, TypeVar, get_args

from msgspec.structs import fields

from toprecs.stream.logins import ListKind, Login

Id = str | int
Ids = Iterable[Id] | Id
Profile = Mapping[Any, float] | Ids
Method = TypeVar("Method", bound=Callable[..., Any])

_DEFAULTS = {field.name: field.default for field in fields(Login)}


class ListOptions(TypedDict, total=False):
    """What every kind of list takes."""

    offset: int
    """How many items to skip, for a later page."""
    include: Ids | None
    """Only these items."""
    exclude: Ids | None
    """Never these items."""
    tags: Iterable[str] | None
    """Only items with any of these tags."""
    without_tags: Iterable[str] | None
    """Only items with none of these tags."""
    where: Mapping[str, Any] | None
    """Conditions on items' fields, such as `{"brand": "acme", "stock": {"min": 1}}`."""
    at_most: Mapping[str, int] | None
    """How many items may share a field's value, such as `{"brand": 2}`."""
    boost: Sequence[Mapping[str, Any]] | None
    """Factors on scores, such as `[{"where": {"sale": True}, "by": 1.5}]`."""
    new_slots: int | None
    """How many places are kept for items with no events."""
    fill: bool | None
    """Whether other items fill a short list."""
    repeats: bool | None
    """Whether items that the user has acted on may return."""
    ranker: str | None
    """`neighbours` or a trained ranker, in place of the blend."""
    shelf: Id | None
    """A shelf of the settings, which supplies options of its own."""
    variant: Id | None
    """One of the shelf's variants, in place of the user's own."""
    id: Id | None
    """Comes back as the answer's `id`."""


class LoginOptions(ListOptions, total=False):
    """Those, and what the list is about besides a user."""

    profile: Profile | None
    """Clicks in order, or {item: rating}. They count as the newest, for this answer only."""
    kind: ListKind | None
    """The kind of list, for which there is also a method of that name."""
    item: Id | None
    """The item on show, for `similar` or a shelf."""
    items: Ids | None
    """The items on show, for `together`, `rank` or a shelf."""
    action: str | None
    """What `together`, `again` and `popular` count, in place of purchases."""
    days: float | None
    """How far back `popular` counts."""


def spelled_out(method: Method) -> Method:
    """Show the keys of `**options: Unpack[...]` in the signature that `help` prints."""
    signature = inspect.signature(method)
    *named, rest = signature.parameters.values()
    [options] = get_args(rest.annotation)
    named += [
        inspect.Parameter(name, rest.KEYWORD_ONLY, default=_DEFAULTS[name], annotation=kind)
        for name, kind in options.__annotations__.items()
    ]
    vars(method)["__signature__"] = signature.replace(parameters=named)
    return method
