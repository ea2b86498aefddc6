"""Logins, and the answers to them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar, overload

import msgspec
from msgspec import Meta, Struct

from toprecs.stream.display import html_table, one_a_line
from toprecs.stream.errors import InvalidInput, advice, closest
from toprecs.stream.events import MAX_RECORD_BYTES, Id, Tags, Text
from toprecs.stream.fields import Boosts, Caps, Where
from toprecs.stream.values import UNCONVERTIBLE, UNDECODABLE, id_text, plain, undecodable

MAX_K = 10_000
MAX_LIST_LENGTH = 1_000_000
# The reasons that several kinds of list give.
LIKED_WITH, SIMILAR_TO, POPULAR_NOW = "liked with", "similar to", "popular now"
TASTE = "suits your taste"

Ids = Annotated[list[Id], Meta(max_length=MAX_LIST_LENGTH)]
ItemRatings = Annotated[dict[Text, float], Meta(max_length=MAX_LIST_LENGTH)]
# A `k` that is not given becomes the shelf's, or 10, or for `rank` the number of its items.
if TYPE_CHECKING:
    Length = int
else:
    Length = Annotated[int, Meta(ge=1, le=MAX_K)] | None
ListKind = Literal["recommend", "similar", "together", "again", "popular", "rank"]
COUNTED_KINDS = "together", "again", "popular"  # These count events, and use no model.
Kind = TypeVar("Kind", bound=Struct)

# What each kind of list is about: it needs one of the first, and may have any of the second.
SUBJECTS: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "recommend": (("user", "profile"), ()),
    "similar": (("item",), ()),
    "together": (("items",), ("user", "action")),
    "again": (("user",), ("action",)),
    "popular": ((), ("user", "action", "days")),
    "rank": (("items",), ("user", "profile")),
}


def frame_row(kind: type[Kind]) -> type[Kind]:
    """Declare a struct a dataclass too, so that pandas and polars take it for a row."""
    return dataclass(kind, init=False, repr=False, eq=False, match_args=False)


class Login(Struct, omit_defaults=True, kw_only=True, forbid_unknown_fields=True):
    """Asks for the top k of a `user`, of a visitor's `profile`, or for an `item`'s most similar.

    Another `kind` gives what goes `together` with `items`, what a user is due to take `again`, what
    is `popular` by an `action` over the last `days`, or a `rank` order of `items`.
    A `profile` is items with their ratings, or a list of clicked items, oldest first. Beside a
    `user` it counts as that user's newest events, for this answer only.
    A `shelf` of the settings supplies the options, in the user's variant or in the named `variant`.
    `tags` keeps the items that have any of them, `without_tags` those that have none.
    `where` keeps those whose fields meet every condition, `at_most` limits how many may share a
    field's value, and `boost` scales scores. `new_slots` places are kept for items with no events.
    With `fill` false, a short list stays short.
    """

    id: Id | None = None
    kind: ListKind | None = None
    user: Id | None = None
    profile: ItemRatings | Ids | None = None
    item: Id | None = None
    items: Annotated[list[Id], Meta(max_length=MAX_K)] | None = None
    action: Text | None = None
    days: Annotated[float, Meta(gt=0, le=1e6)] | None = None
    shelf: Id | None = None
    variant: Id | None = None
    k: Length = None  # type: ignore[assignment]
    offset: Annotated[int, Meta(ge=0, le=MAX_K)] = 0
    include: Ids | None = None
    exclude: Ids | None = None
    tags: Tags | None = None
    without_tags: Tags | None = None
    ranker: Text | None = None
    repeats: bool | None = None
    where: Where | None = None
    at_most: Caps | None = None
    boost: Boosts | None = None
    new_slots: Annotated[int, Meta(ge=0, le=MAX_K)] | None = None
    fill: bool | None = None

    def __post_init__(self) -> None:
        if self.items is not None:
            self.items = _texts(self.items)
        if self.shelf is None:  # Else the login that the shelf makes of this one is checked.
            self._check_subject()
        else:
            self.shelf = id_text(self.shelf)
            self.variant = None if self.variant is None else id_text(self.variant)
        if self.user is not None:
            self.user = id_text(self.user)
        if self.item is not None:
            self.item = id_text(self.item)
        if isinstance(self.profile, list):
            self.profile = _texts(self.profile)
        if self.include:
            self.include = _texts(self.include)
        if self.exclude:
            self.exclude = _texts(self.exclude)

    def conditions(self) -> list[Where]:
        return [self.where] if self.where else []

    def _check_subject(self) -> None:
        """With no `kind`, an `item` asks for `similar`, and a user or profile for `recommend`."""
        if self.kind is None:
            if self.items is not None or self.action is not None or self.days is not None:
                raise InvalidInput("`items`, `action` and `days` need a `kind` of list")
            if (self.user is None and self.profile is None) == (self.item is None):
                raise InvalidInput(
                    "give a `user` or a `profile`, or else an `item`; "
                    "a visitor with no clicks yet has the `profile` []"
                )
        else:
            if self.kind == "together" and self.items is None and self.item is not None:
                self.items, self.item = [id_text(self.item)], None
            needs, takes = SUBJECTS[self.kind]
            for name in ("user", "profile", "item", "items", "action", "days"):
                if getattr(self, name) is not None and name not in needs + takes:
                    raise InvalidInput(f"`{self.kind}` takes no `{name}`")
            if needs and all(getattr(self, name) is None for name in needs):
                raise InvalidInput(f"`{self.kind}` needs `{'` or `'.join(needs)}`")
        self.k = self.k or (self.kind == "rank" and len(self.items or ())) or 10


@frame_row
class Hit(Struct, omit_defaults=True, gc=False):
    """One recommended item. `because` names the user's items that contributed most.

    `reason` says why in plain words, which those items complete, as in "viewed after".
    """

    item: str
    score: float
    because: list[str]
    source: str
    title: str | None = None
    reason: str | None = None

    def __repr__(self) -> str:
        title = "" if self.title is None else f", title={self.title!r}"
        why = f"reason={self.reason!r}, because={self.because!r}, source={self.source!r}"
        return f"Hit(item={self.item!r}{title}, score={_rounded(self.score)}, {why})"

    def _repr_html_(self) -> str:
        return _hits_as_html([self], "Hit")


class Answer(Struct, omit_defaults=True):
    """A sequence of hits, best first; as JSON, the object of the `recommendations` topic."""

    id: str | int | None
    user: str | None
    items: list[Hit]
    source: str
    fresh: bool = msgspec.field(default_factory=lambda: True)  # So that JSON never omits it.
    shelf: str | None = None
    variant: str | None = None

    def __repr__(self) -> str:
        return one_a_line(f"Answer({self._about()}, items=[", [*map(repr, self.items)], "])")

    def _repr_html_(self) -> str:
        return _hits_as_html(self.items, f"Answer: {self._about()}")

    def _about(self) -> str:
        named = {name: getattr(self, name) for name in ("id", "user", "shelf", "variant", "source")}
        about = [f"{name}={value!r}" for name, value in named.items() if value is not None]
        return ", ".join(about if self.fresh else [*about, "fresh=False"])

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


def _rounded(score: float) -> str:
    return f"{score:.4g}" if abs(score) < 1000 else f"{score:.0f}"


def _hits_as_html(hits: list[Hit], caption: str) -> str:
    rows = [(h.item, h.title, _rounded(h.score), h.reason, h.because, h.source) for h in hits]
    return html_table(rows, ("item", "title", "score", "reason", "because", "source"), caption)


class Refusal(Struct):
    """The reply to a login that could not be answered."""

    id: str | int | None
    error: str


_LISTS = "include", "exclude", "tags", "without_tags", "profile", "items"
_OPTIONS = Login.__struct_fields__
# What other recommenders call our options.
_SYNONYMS = dict.fromkeys(("n", "limit", "count", "num", "top_k", "size"), "k") | {
    **dict.fromkeys(("blacklist", "blocklist", "filter_items", "exclude_items"), "exclude"),
    **dict.fromkeys(("whitelist", "allowlist", "include_items", "candidates"), "include"),
    **dict.fromkeys(("category", "categories"), "tags"),
    **dict.fromkeys(("filter", "filters"), "where"),
}


def _texts(ids: list[Any]) -> list[Any]:
    return [each if type(each) is str else id_text(each) for each in ids]


def convert_login(fields: dict[str, Any]) -> Login:
    """A checked login from a direct call's arguments."""
    try:
        return _login(fields)
    except UNCONVERTIBLE:
        pass  # Values that JSON has no type for, or a fault.
    for name in fields.keys() - _OPTIONS:
        raise _unknown(name)
    try:
        lists = {name: _listed(name, fields[name]) for name in _LISTS if name in fields}
        fields = plain(fields | lists)
        if isinstance(profile := fields.get("profile"), dict):
            fields["profile"] = {id_text(item): rating for item, rating in profile.items()}
        return _login(fields)
    except UNCONVERTIBLE as error:
        raise _refusal(error) from None


def _listed(name: str, values: Any) -> Any:
    """One value is a list of one. A pandas Series is its values, or for a profile its ratings."""
    if hasattr(values, "columns"):  # Going through a data frame gives its columns' names.
        raise InvalidInput(f"`{name}` takes one column, and not a whole table")
    if hasattr(values, "iloc") and not (name == "profile" and values.dtype.kind in "fi"):
        values = list(values)
    values = plain(values)
    return [values] if isinstance(values, str | int) else values


def _login(fields: dict[str, Any]) -> Login:
    login = msgspec.convert(fields, Login)
    _encode(login)  # Refuses lone surrogates, which no reply can hold.
    return login


_FORMS = {
    "where": '{"brand": ["Acme", "Bolt"], "price": {"min": 5, "max": 50}, "size": {"not": "XL"}}',
    "at_most": '{"brand": 2}',
    "boost": '[{"where": {"brand": "Acme"}, "by": 1.5}]',
}
_encode = msgspec.json.Encoder().encode
_decode_login = msgspec.json.Decoder(Login).decode
_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def decode_login(record: bytes | msgspec.Raw | None) -> Login:
    """A checked login from JSON. A sender's own fields are ignored, but not a mistyped option."""
    record = record or b""
    if len(record) > MAX_RECORD_BYTES:
        raise InvalidInput(f"the record is larger than {MAX_RECORD_BYTES} bytes")
    try:
        try:
            return _decode_login(record)
        except msgspec.ValidationError:
            fields = _decode_fields(record)
        if "kind" not in fields:  # Then these are the sender's own, as in `"action": "login"`.
            fields = {name: fields[name] for name in fields if name not in ("action", "days")}
        for name in [*fields.keys() - _OPTIONS][:100]:
            if _is_mistyped(name[:100]):
                raise _unknown(name)
        return _decode_login(_encode({name: fields[name] for name in _OPTIONS if name in fields}))
    except UNDECODABLE as error:
        raise _refusal(error) from None


@lru_cache(maxsize=256)
def _is_mistyped(name: str) -> bool:
    return name in _SYNONYMS or (name != "time" and bool(closest(name, _OPTIONS, 0.75)))


def _refusal(error: Exception) -> InvalidInput:
    """The decoder's words for a misshapen rule name only types, so add an example."""
    reason = undecodable(error)
    return InvalidInput(reason + "".join(example_of(at) for at in _FORMS if f"`$.{at}" in reason))


def example_of(option: str) -> str:
    """The end of a message about a misshapen option."""
    return f"; write it like {_FORMS[option]}" if option in _FORMS else ""


def _unknown(name: str) -> InvalidInput:
    meant = advice(_SYNONYMS.get(name, name), _OPTIONS)
    return InvalidInput(f"`{name[:100]}` is not an option of a login; {meant}")
