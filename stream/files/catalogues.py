"""Tables of items, and of who trusts whom, as undated events."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
from msgspec import UNSET

from toprecs.stream.errors import InvalidInput
from toprecs.stream.events import (
    MAX_FIELDS,
    MAX_ID_LENGTH,
    MAX_TAGS,
    MAX_TITLE_LENGTH,
    Describe,
    Trust,
)
from toprecs.stream.files.cells import ABSENT, FLAGS, NOT_TEXT, bare, number
from toprecs.stream.files.columns import Columns, Given, Roles, listed
from toprecs.stream.files.feeds import MAX_CELL_LENGTH, cell_expiry, cell_value, field_columns
from toprecs.stream.files.rows import Batch, Report, shown
from toprecs.stream.files.table import Table
from toprecs.stream.files.tables import each_source
from toprecs.stream.names import ALIASES, ITEM_IDS, Aliases, id_names, simplified
from toprecs.stream.values import UNDECODABLE, decode_json

Kind = TypeVar("Kind", Describe, Trust)

# MovieLens 100K's u.item has no header, and a flag for each of these from its sixth column on.
_FLAGGED_GENRES = (  # noqa: SIM905
    "unknown Action Adventure Animation Children's Comedy Crime Documentary Drama Fantasy "
    "Film-Noir Horror Musical Mystery Romance Sci-Fi Thriller War Western"
).split()
_NAMES_TAGS = re.compile(
    r"^(?!.*(count|score)$)(.*(genre|categor|keyword|topic)"
    r"|(item|product|user|hash)?tag(s|list|names?|ids?)?$|(labels|class|producttype)$)"
).match
_NAMES_A_KIND = re.compile(r"category(?!id)|producttype").search  # It is a field as well as a tag.
_TOTAL = re.compile(r"(?i)(grand )?(totals?|sum):?").fullmatch
_NO_TITLE = re.compile(r"([\d.,]+( \w+s)?)?").fullmatch  # but nothing, or a count as in "12 items"
_FIELD = "field "
_NO_TAG = ("", "(no genres listed)")
_HIDDEN = {**FLAGS, "1": True, "0": False, "": None}


@dataclass
class EventsFile(Report, Generic[Kind]):
    """The good rows of a source as events."""

    events: list[Kind] = field(default_factory=list)


class _ItemColumns(Columns):
    aliases: ClassVar[Aliases] = {
        "item": [*ITEM_IDS[: ITEM_IDS.index("items")], "id", *ITEM_IDS],
        "title": [
            *("title", "name", "movietitle", "booktitle", "itemtitle", "producttitle"),
            *("productname", "itemname", "moviename", "headline", "label", "description"),
        ],
        "tags": ["tags", "tag", "genres", "genre", "categories", "category", "keywords"],
        "hidden": ["hidden", "ishidden"],
        "expires": ["expires", "expiresat", "expireson", "expiry", "expirydate", "expirationdate"],
    }
    required = ("item",)
    in_order = ("item", "title", "tags")

    def __init__(self, given: Given | None) -> None:
        super().__init__(given)
        if isinstance(tags := self.given.get("tags"), list | tuple):
            self.given |= {f"tags {place + 1}": name for place, name in enumerate(tags) if place}
            self.given["tags"] = tags[0] if tags else None

    def completed(self, batch: Batch, roles: Roles) -> Roles:
        if "tags" not in self.given and not batch.headed and len(batch.names) == 24:
            roles.pop("tags", None)
            roles |= {f"flag {genre}": 5 + place for place, genre in enumerate(_FLAGGED_GENRES)}
        elif "tags" not in self.given:
            for index, name in enumerate(batch.names):
                if index not in roles.values() and _NAMES_TAGS(simplified(name)):
                    roles[f"tags {name}" if "tags" in roles else "tags"] = index
        if batch.headed:
            taken = {i for i in roles.values() if not _NAMES_A_KIND(simplified(batch.names[i]))}
            free = [index for index in range(len(batch.names)) if index not in taken]
            roles |= {_FIELD + batch.names[i]: i for i in field_columns(batch.names, free)}
        return roles


class _TrustColumns(Columns):
    aliases: ClassVar[Aliases] = {
        "user": [*id_names("truster trustor follower source from", "src"), *ALIASES["user"]],
        "trusted": id_names("trusted trustee friend followee followed target to", "dst"),
        "weight": ["weight", "trust", "trustvalue", "value", "strength", "score", "rating"],
    }
    required = ("user", "trusted")
    in_order = ("user", "trusted", "weight")


def read_items(source: Any, *, columns: Given | None = None) -> EventsFile[Describe]:
    """One event for each item of a source, or of a list of sources. Its rows' tags add up."""
    read = EventsFile[Describe]()
    items: dict[str, Describe] = {}
    tags: dict[str, dict[str, None]] = {}
    for one in each_source(source):
        for row in _item_rows(Table([one], _ItemColumns(columns), read)):
            item = items.setdefault(row.item, Describe(row.item))
            item.title = row.title or item.title
            item.hidden = item.hidden if row.hidden is None else row.hidden
            item.expires = item.expires if row.expires is None else row.expires
            if row.tags is not None:
                tags.setdefault(row.item, {}).update(dict.fromkeys(row.tags))
            if item.fields and row.fields:  # A variant's row often leaves the shared cells blank.
                row.fields |= {n: v for n, v in item.fields.items() if row.fields.get(n) is None}
            item.fields = row.fields or item.fields
            if len(item.fields or ()) > MAX_FIELDS:
                raise InvalidInput(f"item {shown(row.item)} has more than {MAX_FIELDS:,} fields")
    for id_, distinct in tags.items():
        items[id_].tags = list(distinct)[:MAX_TAGS]
        if len(distinct) > MAX_TAGS:
            read.notes.append(f"item {shown(id_)} keeps only its first {MAX_TAGS:,} tags")
    read.columns = {r: n for r, n in read.columns.items() if not r.startswith(("flag", _FIELD))}
    read.events = list(items.values())
    return read


def _item_rows(table: Table) -> Iterator[Describe]:
    if table.cells.keys() == {"item"}:
        raise InvalidInput(
            f"{table.source}: cannot tell which columns hold titles, tags or fields;"
            " say so with `columns`, as in title=NAME"
        )
    if table.headed and table.unread:
        table.report.note([f"columns of {table.source} not read: {listed(list(table.unread))}"])
    ids = table.ids("item")
    titles = table.each("title", lambda text: bare(text).strip(), object)
    if len(titles) > 1 and _TOTAL(table.text("item", -1)) and _NO_TITLE(titles[-1]):
        table.good[-1] = False
        table.report.note([f"the last row of {table.source} is a total, and was left out"])
    too_long = np.array([len(title) > MAX_TITLE_LENGTH for title in titles], np.bool_)
    table.refuse("title", too_long, f"a title has at most {MAX_TITLE_LENGTH} characters")
    hidden = table.each("hidden", lambda text: _HIDDEN.get(bare(text).strip().lower(), -1), object)
    table.refuse("hidden", hidden == -1, "{} is neither true nor false")
    expires = table.each("expires", cell_expiry, object)
    table.refuse("expires", expires != expires, "{} is not a time such as 2027-06-01")
    fields = _fields(table)
    columns: list[Any] = []
    for role, name in table.names.items():
        if role.startswith("flag"):
            flags = table.each(role, lambda text: text == "1", np.bool_)
            columns.append([[role.removeprefix("flag ")] if flag else [] for flag in flags])
        elif role.startswith("tags"):
            columns.append(table.each(role, partial(_tags, name), object))
            longest = np.array([max(map(len, tags or [""])) for tags in columns[-1]])
            table.refuse(
                role, longest > MAX_ID_LENGTH, f"a tag has at most {MAX_ID_LENGTH} characters"
            )
    for row in np.flatnonzero(table.good).tolist():
        lists = [column[row] for column in columns if column[row] is not None]
        tags = [tag for some in lists for tag in some] if lists else None
        own = {name: cell for name, cells in fields.items() if (cell := cells[row]) is not UNSET}
        yield Describe(ids.names[ids.codes[row]], titles[row], tags, hidden[row], own, expires[row])


def _fields(table: Table) -> dict[str, Any]:
    """Each field's values by row: None for a blank cell, UNSET where an object lacks the key."""

    def value(name: str, cell: str) -> Any:
        return UNSET if cell == ABSENT else cell_value(name, cell)

    roles = {name: role for role, name in table.names.items() if role.startswith(_FIELD)}
    if roles:
        table.report.note([f"columns of {table.source} read as fields: {listed(list(roles))}"])
    for name, role in roles.items():
        too_long = table.each(role, lambda cell: len(cell) > MAX_CELL_LENGTH, np.bool_)
        table.count(f"cells of {shown(name)} that are too long for a field", too_long)
    return {name: table.each(role, partial(value, name), object) for name, role in roles.items()}


def _tags(name: str, text: str) -> list[str] | None:
    """The tags in a cell of the column `name`."""
    if text == ABSENT:
        return None
    plural = name.lower().endswith(("s", "list")) or name.isdecimal()
    tags = text.split("|") if "|" in text or not plural else re.split("[;,]", text)
    if name.endswith(":token_seq"):
        tags = text.split()
    elif simplified(name) == "tag" and NOT_TEXT not in text:  # A user's own words.
        tags = [text]
    elif text.startswith((NOT_TEXT, "[")):
        if text.endswith("]"):  # A list, as Python prints it.
            quoted = re.findall(r"""'([^']*)'|"([^"]*)\"""", text)
            tags = [single or double for single, double in quoted] or text[1:-1].split(",")
        with suppress(*UNDECODABLE):
            tags = _flattened(decode_json(bare(text)))
    return [tag for tag in (bare(tag).strip() for tag in tags) if tag not in _NO_TAG]


def _flattened(value: Any) -> list[str]:
    if isinstance(value, dict):
        return _flattened(value.get("name", list(value.values())))
    if isinstance(value, list):
        return [tag for inner in value for tag in _flattened(inner)]
    return [] if value is None else [str(value)]


def read_trust(source: Any, *, columns: Given | None = None) -> EventsFile[Trust]:
    """One event for each row: a user, whom they trust, and perhaps how much, from 0 to 1."""
    read = EventsFile[Trust]()
    table = Table(source, _TrustColumns(columns), read)
    users, trusted = table.ids("user"), table.ids("trusted")
    weights = table.each("weight", lambda text: 1 if text == ABSENT else number(text), np.float64)
    table.refuse(
        "weight", ~((weights >= 0) & (weights <= 1)), "weight {} is not a number from 0 to 1"
    )
    rows = (column[table.good].tolist() for column in (users.codes, trusted.codes, weights))
    read.events = [
        Trust(users.names[u], trusted.names[t], w) for u, t, w in zip(*rows, strict=True)
    ]
    return read
