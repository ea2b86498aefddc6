"""A `[[kafka.sources]]` table: where another program's records are, and what they mean."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from toprecs.stream.errors import InvalidInput, advice
from toprecs.stream.sources import paths
from toprecs.stream.sources.presets import PRESETS

EVENT_FIELDS = (
    "user",
    "item",
    "action",
    "time",
    "rating",
    "session",
    "quantity",
    "shelf",
    "variant",
)
PRODUCT_FIELDS = ("item", "title", "tags", "hidden", "visible", "expires", "time")
OWN = "fields."
"""What comes before the name of an item's own field, to keep it apart from those."""

Paths = dict[str, str | Annotated[list[str], Meta(min_length=1)]]
Format = Literal["json", "avro", "protobuf", "segment", "ga4", "snowplow"]


class SourceSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """`fields` and `actions` add to those of a preset, and replace its entries of the same name."""

    topic: str
    format: Format = "json"
    registry: str | None = None
    fields: Paths = {}
    item_fields: Paths = {}
    actions: dict[str, str] = {}
    action: str | None = None
    """That of the records which name none."""

    def __post_init__(self) -> None:
        try:
            self._check()
        except InvalidInput as error:
            raise InvalidInput(f"source `{self.topic[:250]}`: {error}") from None

    def __rich_repr__(self) -> Iterator[tuple[str, Any]]:  # type: ignore[override]
        for name in self.__struct_fields__:
            yield name, self.registry_address if name == "registry" else getattr(self, name)

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self.__rich_repr__())
        return f"SourceSettings({fields})"

    @property
    def registry_address(self) -> str | None:
        """The registry's URL, less any password."""
        return self.registry and re.sub(r"(?<=://).*@", "", self.registry)

    @property
    def all_fields(self) -> dict[str, list[paths.Path]]:
        """Each field's paths, in the order in which they are tried."""
        preset = PRESETS[self.format].fields if self.format in PRESETS else {}
        own = {OWN + name: texts for name, texts in self.item_fields.items()}
        return {
            field: [paths.parse(text) for text in ([texts] if isinstance(texts, str) else texts)]
            for field, texts in (preset | self.fields | own).items()
        }

    @property
    def all_actions(self) -> dict[str, str]:
        """What each listed action stands for. An empty name takes a preset's entry out."""
        preset = PRESETS[self.format].actions if self.format in PRESETS else {}
        return {name: action for name, action in (preset | self.actions).items() if action}

    @property
    def is_catalogue(self) -> bool:
        """Whether its records describe products, and name no user."""
        return bool(self.fields or self.item_fields) and "user" not in self.all_fields

    def _check(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", self.topic):
            raise InvalidInput("`topic` takes up to 249 letters, digits, dots, dashes and `_`")
        if self.format in ("avro", "protobuf") and not self.registry:
            raise InvalidInput(f"{self.format} needs `registry`, the schema registry's URL")
        if self.registry and not re.fullmatch(r"https?://[^\s?#]+", self.registry):
            raise InvalidInput("`registry` must be a URL, such as http://registry:8081")
        fields = self.all_fields
        for field in self.fields:
            if field not in (*EVENT_FIELDS, *PRODUCT_FIELDS):
                own = "a product's own go in `item_fields`"
                hint = advice(field, {*EVENT_FIELDS, *PRODUCT_FIELDS}, otherwise=own)
                raise InvalidInput(f"`{field}` is not a field; {hint}")
        if self.is_catalogue:
            if self.fields.keys() - PRODUCT_FIELDS or fields.keys() <= {"item", "time"}:
                raise InvalidInput("`fields` needs `user`; or for products, `title` or `tags`")
            if "tags" in self.item_fields:
                raise InvalidInput("give `tags` in `fields`, not in `item_fields`")
            if self.actions or self.action:
                raise InvalidInput("with actions, `fields` needs `user`")
        elif fields or self.actions or self.action:
            if extra := self.fields.keys() - EVENT_FIELDS | self.item_fields.keys():
                raise InvalidInput(f"`{min(extra)}` is for a source of products, with no `user`")
            for field in ("user", "item", *["action"] * bool(self.actions)):
                if field not in fields:
                    raise InvalidInput(f"`fields` needs `{field}`; `toprecs peek` suggests one")
