"""Logins, and the answers to them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar, overload

import msgspec
from msgspec import Meta, Struct

from toprecs.stream.errors import InvalidInput
from toprecs.stream.events import (
    MAX_RECORD_BYTES,
    UNCONVERTIBLE,
    UNDECODABLE,
    Id,
    Tags,
    Text,
    id_text,
    plain,
    undecodable,
)

MAX_K = 10_000
MAX_LIST_LENGTH = 1_000_000

Ids = Annotated[list[Id], Meta(max_length=MAX_LIST_LENGTH)]
Profile = Annotated[dict[Text, float], Meta(max_length=MAX_LIST_LENGTH)]
Row = TypeVar("Row", bound=Struct)


def frame_row(kind: type[Row]) -> type[Row]:
    """Declare a struct a dataclass too, so that pandas and polars take it for a row."""
    return dataclass(kind, init=False, repr=False, eq=False, match_args=False)


class Login(Struct, omit_defaults=True, kw_only=True):
    """Asks for the top k of a `user`, of a visitor's `profile`, or for an `item`'s most similar.

    A `profile` beside a `user` counts as that user's newest ratings, for this answer only.
    `tags` keeps the items that have any of them, `without_tags` those that have none.
    """

    id: Id | None = None
    user: Id | None = None
    profile: Profile | None = None
    item: Id | None = None
    k: Annotated[int, Meta(ge=1, le=MAX_K)] = 10
    offset: Annotated[int, Meta(ge=0, le=MAX_K)] = 0
    include: Ids | None = None
    exclude: Ids | None = None
    tags: Tags | None = None
    without_tags: Tags | None = None
    ranker: Text | None = None

    def __post_init__(self) -> None:
        if (self.user is None and self.profile is None) == (self.item is None):
            raise InvalidInput("give a `user` or a `profile`, or else an `item`")
        if self.user is not None:
            self.user = id_text(self.user)
        if self.item is not None:
            self.item = id_text(self.item)
        if self.include:
            self.include = [id_text(item) for item in self.include]
        if self.exclude:
            self.exclude = [id_text(item) for item in self.exclude]


@frame_row
class Hit(Struct, omit_defaults=True, gc=False):
    """One recommended item. `because` names the user's items that contributed most."""

    item: str
    score: float
    because: list[str]
    source: str
    title: str | None = None


class Answer(Struct):
    """A sequence of hits, best first; as JSON, the object of the `recommendations` topic."""

    id: str | int | None
    user: str | None
    items: list[Hit]
    source: str
    fresh: bool = True

    def __len__(self) -> int:
        return len(self.items)

    def __iter__(self) -> Iterator[Hit]:
        return iter(self.items)

    @overload
    def __getitem__(self, index: int) -> Hit: ...
    @overload
    def __getitem__(self, index: slice) -> list[Hit]: ...
    def __getitem__(self, index: int | slice) -> Hit | list[Hit]:
        return self.items[index]

    def index(self, hit: Hit, *bounds: int) -> int:
        return self.items.index(hit, *bounds)

    def count(self, hit: Hit) -> int:
        return self.items.count(hit)


Sequence.register(Answer)


class Refusal(Struct):
    """The reply to a login that could not be answered."""

    id: str | int | None
    error: str


_LISTS = "include", "exclude", "tags", "without_tags"


def convert_login(fields: dict[str, Any]) -> Login:
    """A checked login from a direct call's arguments."""
    try:
        return _login(fields)
    except UNCONVERTIBLE:
        pass  # Values that JSON has no type for, or a fault.
    try:
        lists = {name: _listed(fields[name]) for name in _LISTS if fields.get(name) is not None}
        fields = plain(fields | lists)
        if isinstance(profile := fields.get("profile"), dict):
            fields["profile"] = {id_text(item): rating for item, rating in profile.items()}
        return _login(fields)
    except UNCONVERTIBLE as error:
        raise InvalidInput(undecodable(error)) from None


def _listed(values: Any) -> Any:
    """One value is a list of one. A pandas Series would pass for a mapping."""
    values = plain(list(values) if hasattr(values, "iloc") else values)
    return [values] if isinstance(values, str | int) else values


def _login(fields: dict[str, Any]) -> Login:
    login = msgspec.convert(fields, Login)
    _encode(login)  # Refuses lone surrogates, which no reply can hold.
    return login


_encode = msgspec.json.Encoder().encode
_decode_login = msgspec.json.Decoder(Login).decode


def decode_login(record: bytes | None) -> Login:
    """A checked login from JSON."""
    if len(record or b"") > MAX_RECORD_BYTES:
        raise InvalidInput(f"the record is larger than {MAX_RECORD_BYTES} bytes")
    try:
        return _decode_login(record or b"")
    except UNDECODABLE as error:
        raise InvalidInput(undecodable(error)) from None
