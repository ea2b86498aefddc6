"""Tables of titles and tags, and of who trusts whom, as events."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np
import pyarrow as pa

from toprecs.stream.errors import InvalidInput
from toprecs.stream.events import MAX_ID_LENGTH, MAX_TAGS, MAX_TITLE_LENGTH, Describe, Trust
from toprecs.stream.files import cells
from toprecs.stream.files.columns import ITEMS, TAGS, TRUST, Given, Kind, Roles, simplified
from toprecs.stream.files.rows import MAX_BAD_ROWS, MISFIT, BadRow, Rows, shown
from toprecs.stream.files.tables import read_table
from toprecs.stream.values import UNDECODABLE, decode_json

Note = TypeVar("Note", Describe, Trust)

# MovieLens 100K's u.item has no header, and a flag for each of these from its sixth column on.
_FLAGGED_GENRES = (  # noqa: SIM905
    "unknown Action Adventure Animation Children's Comedy Crime Documentary Drama Fantasy "
    "Film-Noir Horror Musical Mystery Romance Sci-Fi Thriller War Western"
).split()
_NO_TAG = {"", "(no genres listed)"}
_RULES = {
    "title": f"a title has at most {MAX_TITLE_LENGTH} characters",
    "tags": f"an item has at most {MAX_TAGS} tags, of at most {MAX_ID_LENGTH} characters each",
    "hidden": "{} is neither true nor false",
    "weight": "weight {} is not a number from 0 to 1",
}
_HIDDEN = {**cells.FLAGS, "1": True, "0": False, "": None}


@dataclass
class EventsFile(Generic[Note]):
    """The good rows of a source as undated events, how they were read, and the bad rows."""

    events: list[Note] = field(default_factory=list)
    columns: dict[str, str] = field(default_factory=dict)
    bad_rows: list[BadRow] = field(default_factory=list)
    """The first 1,000."""
    bad_count: int = 0
    notes: list[str] = field(default_factory=list)


def each_source(given: Any) -> list[Any]:
    """A list of files or tables as it is. Anything else, a list of rows too, is one source."""
    is_list = isinstance(given, list | tuple) and given
    return list(given) if is_list and not _is_row(given[0]) else [given]


def _is_row(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return bool(value) and not isinstance(value[0], dict | list | tuple)
    return isinstance(value, dict)


def read_items(source: Any, *, columns: Given | None = None) -> EventsFile[Describe]:
    """One event for each item of a source, or of a list of sources. Its rows' tags add up."""
    read = EventsFile[Describe]()
    items: dict[Any, Describe] = {}
    tags: dict[Any, dict[str, None]] = {}
    for table in each_source(source):
        for row in _events(table, ITEMS.told(columns), Describe, _item_fields, read):
            item = items.setdefault(row.item, row)
            item.title = item.title if row.title is None else row.title
            item.hidden = item.hidden if row.hidden is None else row.hidden
            if row.tags is not None:
                tags.setdefault(row.item, {}).update(dict.fromkeys(row.tags))
    for id_, distinct in tags.items():
        items[id_].tags = list(distinct)[:MAX_TAGS]
        if len(distinct) > MAX_TAGS:
            read.notes.append(f"item {shown(id_)} keeps only its first {MAX_TAGS:,} tags")
    read.events = list(items.values())
    return read


def read_trust(source: Any, *, columns: Given | None = None) -> EventsFile[Trust]:
    """One event for each row: a user, whom they trust, and perhaps how much, from 0 to 1."""
    read = EventsFile[Trust]()
    read.events = list(_events(source, TRUST.told(columns), Trust, _trust_fields, read))
    return read


def _events(
    source: Any,
    kind: Kind,
    event: type[Note],
    other_fields: Callable[[Rows, Roles, Kind], dict[str, list[Any]]],
    read: EventsFile[Note],
) -> Iterator[Note]:
    """Each good row as an event. Everything else about the source goes into `read`."""
    roles: Roles = {}
    for parse in read_table(source, kind.recognise):
        rows = parse()
        if len(rows.lines):
            roles = kind.roles(rows) if rows.absent or not roles else roles
            yield from _checked(rows, roles, kind, event, other_fields(rows, roles, kind))
            read.columns |= {role: rows.names[index] for role, index in roles.items()}
        read.bad_rows = (read.bad_rows + rows.faults.first)[:MAX_BAD_ROWS]
        read.bad_count += rows.faults.count
        read.notes += [note for note in rows.notes if note not in read.notes]


def _checked(
    rows: Rows, roles: Roles, kind: Kind, event: type[Note], fields: dict[str, list[Any]]
) -> Iterator[Note]:
    good = cells.filled(rows, cells.ids(rows.column(roles[kind.required[0]])))
    for role in kind.required:
        coded = cells.ids(column := rows.column(roles[role]))
        fields[role] = coded.dictionary_decode().to_pylist()
        for bad, reason in cells.id_faults(column, coded):
            rows.refuse(bad & good, role, roles[role], reason)
            good &= ~bad
    refused = {role: np.zeros_like(good) for role in _RULES if role in roles}
    for row, values in enumerate(zip(*fields.values(), strict=True)):
        try:
            if good[row]:
                yield msgspec.convert(dict(zip(fields, values, strict=True), time=0.0), event)
        except msgspec.ValidationError as error:
            refused[next(role for role in refused if f"`$.{role}" in str(error))][row] = True
    for role, bad in refused.items():
        rows.refuse(bad, role, roles[role], _RULES[role])


def _strings(rows: Rows, index: int) -> list[str]:
    return [text.strip().lstrip(MISFIT) for text in cells.texts(rows.column(index)).to_pylist()]


def _item_fields(rows: Rows, roles: Roles, kind: Kind) -> dict[str, list[Any]]:
    if roles.keys() == {"item"}:
        raise InvalidInput(
            f"{rows.faults.source}: cannot tell which columns hold titles or tags;"
            " say so with `columns`, as in title=NAME"
        )
    fields: dict[str, list[Any]] = {}
    if "title" in roles:
        fields["title"] = [title or None for title in _strings(rows, roles["title"])]
    if "hidden" in roles:
        fields["hidden"] = [_HIDDEN.get(t.lower(), t) for t in _strings(rows, roles["hidden"])]
    if "tags" not in kind.given and not rows.headed and len(rows.names) == 5 + len(_FLAGGED_GENRES):
        roles["tags"] = 5
        flags = np.array([cells.numbers(rows.column(i)) == 1 for i in range(5, len(rows.names))])
        fields["tags"] = [np.compress(row, _FLAGGED_GENRES).tolist() for row in flags.T]
    elif "tags" in roles:
        named = [index for index, name in enumerate(rows.names) if simplified(name) in TAGS]
        chosen = dict.fromkeys([roles["tags"], *([] if "tags" in kind.given else named)])
        lists = [_tag_lists(rows.column(index), rows.names[index]) for index in chosen]
        fields["tags"] = [[tag for tags in row for tag in tags] for row in zip(*lists, strict=True)]
    return fields


def _tag_lists(column: pa.Array, name: str) -> list[list[str]]:
    texts = cells.texts(column).to_pylist()
    single, plural = simplified(name) == "tag", name.lower().endswith("s") or name.isdecimal()
    lists = [
        [text] if single and MISFIT not in text else _split_tags(text, plural) for text in texts
    ]
    tags = ([str(tag).strip() for tag in tags if tag is not None] for tags in lists)
    return [[tag for tag in row if tag not in _NO_TAG] for row in tags]


def _split_tags(text: str, plural: bool) -> list[Any]:
    with suppress(*UNDECODABLE):
        if text.startswith((MISFIT, "[")):
            value = decode_json(text.lstrip(MISFIT))
            return value if isinstance(value, list) else [value]
    if text.startswith("[") and text.endswith("]"):  # A list, as Python prints it.
        quoted = re.findall(r"""'([^']*)'|"([^"]*)\"""", text)
        return [single or double for single, double in quoted] or text[1:-1].split(",")
    return text.split("|") if "|" in text or not plural else re.split("[;,]", text)


def _trust_fields(rows: Rows, roles: Roles, _: Kind) -> dict[str, list[Any]]:
    if "weight" not in roles:
        return {}
    weights = cells.numbers(rows.column(roles["weight"]))
    if rows.absent:
        weights = np.where(rows.absent(roles["weight"]), 1.0, weights)
    return {"weight": weights.tolist()}
