"""Suggests a source's mapping from a sample of its records, for a person to check."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import Any

import msgspec

from toprecs.stream.actions import Actions
from toprecs.stream.names import ALIASES, ITEM_IDS, simplified
from toprecs.stream.sources.paths import ALL, KEY, Path, spelt, values
from toprecs.stream.sources.presets import PRESETS

MAX_DEPTH = 8
MAX_ACTIONS = MAX_FIELDS = 40
_PRODUCT_ALIASES = {
    "item": ["id", *ITEM_IDS],
    "title": ["title", "name", "productname", "itemname", "headline"],
    "tags": ["tags", "categories", "category", "genres", "genre", "brand", "section"],
    "hidden": ["hidden", "deleted", "isdeleted", "archived", "discontinued"],
    "expires": ["expires", "expiresat", "expiry", "expirationdate", "validuntil"],
    "visible": ["visible", "active", "isactive", "available", "published", "instock"],
}


def suggest(records: list[Any], actions: Actions) -> tuple[dict[str, Any], list[str]]:
    """The keys of a `[[kafka.sources]]` table, and the actions seen that it would skip."""
    records = [one for record in records for one in ALL.of(record) if type(one) is dict]
    if preset := _preset(records):
        return {"format": preset}, []
    counts = Counter(path for record in records for path in set(_leaves(record, ())))
    found = {role: _matches(counts, names) for role, names in ALIASES.items()}
    users = [*found["user"][:1], *found["visitor"][:1]]
    if not users:
        found = {role: _matches(counts, names) for role, names in _PRODUCT_ALIASES.items()}
        chosen = {"item": [(KEY,)]} | {role: paths[:1] for role, paths in found.items() if paths}
        rest = sorted(counts.keys() - chain(*chosen.values()), key=spelt)[:MAX_FIELDS]
        own = {spelt(path).replace("[]", "").replace(".", "_"): [path] for path in rest}
        own.pop("tags", None)
        table: dict[str, Any] = {"fields": _spelt(chosen)} | (
            {"item_fields": _spelt(own)} if own else {}
        )
        return table if len(chosen) > 1 else {}, []
    chosen = {"user": users}
    for role in ("item", "action", "time", "rating", "session", "quantity"):
        # Orders often keep in a list what other records keep on its own.
        alike = [path for path in found[role] if _name(path) & _name(found[role][0])]
        if paths := sorted(alike, key=lambda path: ALL not in path)[:2]:
            chosen[role] = paths if role in ("item", "quantity") else found[role][:1]
    seen = Counter(
        name if isinstance(name, str) else msgspec.json.encode(name).decode()
        for record in records
        for path in chosen.get("action", [])
        for name in values(record, path)
    )
    names = [name for name, _ in seen.most_common(MAX_ACTIONS)]
    listed = {name: actions.meaning(name).name for name in names if name in actions}
    table = {"fields": _spelt(chosen)} | ({"actions": listed} if listed else {})
    return table, [name for name in names if name not in listed]


def as_toml(table: dict[str, Any]) -> str:
    """A table as it goes into a file of settings."""
    return "\n".join(["[[kafka.sources]]", *(_pair(key, value) for key, value in table.items())])


def _pair(key: str, value: Any) -> str:
    return f"{key if re.fullmatch(r'[A-Za-z0-9_-]+', key) else _toml(key)} = {_toml(value)}"


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(_pair(*pair) for pair in value.items()) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    escaped = (c if c.isprintable() and c not in '"\\' else f"\\U{ord(c):08x}" for c in value)
    return '"' + "".join(escaped).replace("\\U00000022", '\\"') + '"'


def _preset(records: list[dict[str, Any]]) -> str | None:
    keys = {key for record in records for key in record}
    if "collector_tstamp" in keys:
        return "snowplow"
    if {"user_pseudo_id", "event_name"} <= keys or {"client_id", "events"} <= keys:
        return "ga4"
    calls = [call for record in records for call in ALL.of(record.get("batch", record))]
    spec = list(PRESETS["segment"].actions)
    if any(type(c) is dict and "properties" in c and c.get("event") in spec for c in calls):
        return "segment"
    return None


def _leaves(node: Any, path: Path) -> Iterator[Path]:
    if len(path) > MAX_DEPTH:
        return
    if isinstance(node, dict):
        for key, inner in node.items():
            if '"' not in key:
                yield from _leaves(inner, (*path, key))
    elif isinstance(node, list):
        for inner in node[:100]:
            yield from _leaves(inner, (*path, ALL))
    elif node not in (None, ""):
        yield path


def _name(path: Path) -> set[str]:
    """What a path may be called: `products[].id` is an `id` and a `productid`."""
    *_, outer, last = ["", *(step for step in path if isinstance(step, str))]
    return {simplified(last), simplified(outer).removesuffix("s") + simplified(last)}


def _matches(counts: Counter[Path], aliases: list[str]) -> list[Path]:
    """The paths with one of these names: the best name, the shortest, then the most often seen."""
    ranks = {
        path: min(aliases.index(name) for name in names)
        for path in counts
        if (names := _name(path).intersection(aliases))
    }
    return sorted(ranks, key=lambda path: (ranks[path], len(path), -counts[path], spelt(path)))


def _spelt(chosen: dict[str, Any]) -> dict[str, str | list[str]]:
    texts = {role: [spelt(path) for path in paths] for role, paths in chosen.items()}
    return {role: paths[0] if len(paths) == 1 else paths for role, paths in texts.items()}
