"""The `[shelves]` setting: named lists, each a login's options, and their variants."""

import hashlib
import math
from collections.abc import Callable, Mapping
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta, Struct

from toprecs.stream.errors import InvalidInput, advice
from toprecs.stream.events import Text
from toprecs.stream.fields import TAGS, Where
from toprecs.stream.logins import SUBJECTS, Login, convert_login

Options = dict[str, Any]

_OF_REQUESTS = ("id", "user", "profile", "shelf", "variant")
_OPTIONS = [name for name in Login.__struct_fields__ if name not in _OF_REQUESTS]


class Rest(Struct, forbid_unknown_fields=True):
    """Leaves out an item that a user has ignored `after` times in the last `days`."""

    after: Annotated[int, Meta(ge=1)] = 3
    days: Annotated[float, Meta(gt=0, le=1e9)] = 7.0


class ShelfLogin(Login, kw_only=True):
    """The plain login that a shelf makes. `also` has a request's conditions, beside the shelf's."""

    also: list[Where] = msgspec.field(default_factory=list)

    def conditions(self) -> list[Where]:
        return [*super().conditions(), *self.also]


class Variant(Struct):
    """One version of a shelf, for a `share` of the users. A shelf with none has a nameless one."""

    name: str | None
    share: float
    options: Options
    rest: Rest | None


class Shelf(NamedTuple):
    name: str
    variants: list[Variant]

    def variant_for(self, person: str) -> Variant:
        """By weighted rendezvous hashing: a larger share or a new variant only takes users in."""

        def distance(variant: Variant) -> float:
            key = msgspec.json.encode([self.name, variant.name, person])
            hashed = int.from_bytes(hashlib.blake2b(key, digest_size=6).digest())
            return -math.log((hashed + 0.5) / 2**48) / variant.share

        return min((variant for variant in self.variants if variant.share), key=distance)

    def variant_named(self, name: str) -> Variant:
        by_name = {variant.name: variant for variant in self.variants if variant.name}
        if name not in by_name:
            hint = advice(name, list(by_name)) if by_name else "it has none"
            raise InvalidInput(f"the shelf `{self.name}` has no variant {name!r}; {hint}")
        return by_name[name]

    def options_for(self, variant: Variant, request: Login) -> Options:
        """A request may add to a shelf's rules, and page through it, but lifts none of them."""
        options = dict(variant.options)
        for name, asked in msgspec.structs.asdict(request).items():
            if (
                name in ("shelf", "variant")
                or asked == _DEFAULTS[name]
                or (name == "tags" and not asked)
            ):
                continue
            own = options.get(name, asked)
            if own == asked or (not own and name in ("where", "tags")):
                options[name] = asked
            elif name in _BOTH:
                options[name] = _BOTH[name](own, asked)
            elif name in ("where", "tags"):
                options.setdefault("also", []).append(asked if name == "where" else {TAGS: asked})
            else:
                raise InvalidInput(f"the shelf `{self.name}` sets `{name}`, so a request cannot")
        return options


_DEFAULTS = {field.name: field.default for field in msgspec.structs.fields(Login)}
# How a shelf's option and a request's both hold.
_BOTH: dict[str, Callable[[Any, Any], Any]] = {
    **dict.fromkeys(("k", "offset"), lambda _, asked: asked),
    **dict.fromkeys(("exclude", "without_tags", "boost"), lambda own, asked: [*own, *asked]),
    "include": lambda own, asked: list(filter(set(own).__contains__, asked)),
    "at_most": lambda own, asked: own | {f: min(n, own.get(f, n)) for f, n in asked.items()},
}


def plain_login(options: Options) -> Login:
    """A page sends all that it knows, since variants may differ in kind. Each takes what it can."""
    item, items = options.get("item"), options.get("items")
    kind = options.get("kind") or ("recommend" if item is None else "similar")
    if items is None and item is not None:
        items = [item]
    known = {"user": options.get("user"), "profile": options.get("profile"), "items": items}
    known["item"] = items[-1] if item is None and items else item
    if kind == "recommend" and known["profile"] is None:
        known["profile"] = items or ([] if known["user"] is None else None)
    needs, takes = SUBJECTS[kind]
    options = options | {name: known[name] if name in needs + takes else None for name in known}
    options["kind"] = kind
    return ShelfLogin(**options)


def checked_shelves(table: Mapping[str, Options]) -> dict[str, Shelf]:
    shelves = {}
    for name, given in table.items():
        try:
            shelves[name] = Shelf(name, _variants(dict(given)))
        except (InvalidInput, msgspec.ValidationError) as error:
            raise InvalidInput(f"setting `shelves.{name}`: {error}") from None
    return shelves


def _variants(shelf: Options) -> list[Variant]:
    named = _by_name(shelf.pop("variants", {}))
    if not named:
        return [_variant(None, 1.0, shelf)]
    variants = []
    for (name, own), share in zip(named.items(), _shares(named), strict=True):
        # A variant's `where` or `at_most` keeps the shelf's entries for the other fields.
        options = shelf | {
            key: shelf[key] | value if type(value) is type(shelf.get(key)) is dict else value
            for key, value in own.items()
            if key != "share"
        }
        try:
            variants.append(_variant(name, share, options))
        except (InvalidInput, msgspec.ValidationError) as error:
            raise InvalidInput(f"variant `{name}`: {error}") from None
    return variants


def _by_name(variants: Any) -> dict[str, Options]:
    """Variants are a table, or a list of names or of tables that have a `name`."""
    if isinstance(variants, list):
        listed = [dict(each) if isinstance(each, dict) else {"name": each} for each in variants]
        variants = {str(each.pop("name", "")): each for each in listed}
        if "" in variants or len(variants) < len(listed):
            raise InvalidInput("each of the `variants` needs a `name` of its own")
    try:
        return msgspec.convert(variants, dict[Text, Options])
    except msgspec.ValidationError:
        raise InvalidInput("`variants` gives each variant's name a table of options") from None


def _shares(variants: dict[str, Options]) -> list[float]:
    """Those with no `share` divide what is left of 1. If all have one, shares are weights."""
    given: list[Any] = [options.get("share") for options in variants.values()]
    if not all(type(n) in (int, float) and 0 <= n <= 1e9 for n in given if n is not None):
        raise InvalidInput("a `share` is a number from 0, such as 0.1")
    total = sum(filter(None, given))
    if None not in given and total:
        return [share / total for share in given]
    if None not in given or total >= 1:
        raise InvalidInput("give every variant a `share`, not all 0; or shares that sum below 1")
    return [(1 - total) / given.count(None) if share is None else share for share in given]


def _variant(name: str | None, share: float, options: Options) -> Variant:
    rest = options.pop("rest", False)
    for option in options.keys() - _OPTIONS:
        hint = advice(option, [*_OPTIONS, "rest", "share" if name else "variants"])
        raise InvalidInput(f"`{option}` is not an option of a shelf; {hint}")
    rest = {"after": rest} if type(rest) is int else {} if rest is True else rest
    try:
        rest = None if rest is False else msgspec.convert(rest, Rest)
    except msgspec.ValidationError as error:
        raise InvalidInput(f"`rest` is such as {{after = 3, days = 7}}: {error}") from None
    checked = convert_login(options | {"shelf": "any"})
    options = {option: getattr(checked, option) for option in options}
    options = {option: value for option, value in options.items() if value is not None}
    plain_login({"user": "any", "items": ["any"]} | options)
    return Variant(name, share, options, rest)
