"""Which column plays which role: by the caller's word, by its name, or by its place."""

from collections.abc import Mapping
from typing import Any, ClassVar

import pyarrow as pa

from toprecs.stream.errors import InvalidInput
from toprecs.stream.files.cells import is_number
from toprecs.stream.files.layout import ONE_ROW_EACH
from toprecs.stream.files.rows import Batch, shown
from toprecs.stream.names import Aliases, candidates, simplified

Given = Mapping[str, Any]
"""Roles to the names or positions of their columns, and options such as `encoding`."""
Roles = dict[str, int]


class Columns:
    """A kind of table, with what the caller said of its columns."""

    aliases: ClassVar[Aliases]
    required: tuple[str, ...]
    in_order: ClassVar[tuple[str, ...]]
    """The roles of a table with no header."""
    option_names: ClassVar[tuple[str, ...]] = ("encoding",)
    former_roles: ClassVar[dict[str, str]] = {}

    def __init__(self, given: Given | None) -> None:
        if not isinstance(given := {} if given is None else given, Mapping):
            raise InvalidInput("`columns` maps roles to columns, as in {'user': 'customer'}")
        self.options = {name: str(given[name]) for name in self.option_names if name in given}
        said = {key: value for key, value in given.items() if key not in self.options}
        known = {*self.aliases, *self.former_roles}
        if strange := [role for role in said if role not in known]:
            renamed = {str(role): name for name, role in said.items()}  # As pandas renames.
            if len(renamed) < len(said) or renamed.keys() - known:
                raise InvalidInput(
                    f"`columns` maps {', '.join(self.aliases)} to columns, and may set"
                    f" {', '.join(self.option_names)}; {shown(strange[0])} is no role"
                )
            said = renamed
        self.given = {self.former_roles.get(role, role): name for role, name in said.items()}

    def recognise(self, row: list[str]) -> int:
        """How much a row looks like a header: 0 not at all, 1 in part, 2 wholly."""
        if any(map(is_number, row[:2])):
            return 0
        names = {name for name in map(simplified, row) if not name.isdecimal()}
        named = {role for role, name in self.given.items() if simplified(str(name)) in names}
        found = named | {"user" if r == "visitor" else r for r in candidates(row, self.aliases)}
        if len(found) > 1 and found.issuperset(self.required):
            return 2
        return int(bool(named or len(found) > 1 or found.intersection(self.required)))

    def roles(self, batch: Batch, earlier: set[str]) -> Roles:
        """The position of each role's column. Objects may lack a key that `earlier` ones had."""
        said = {role: self._find(batch, role, name, earlier) for role, name in self.given.items()}
        roles = {role: index for role, index in said.items() if index is not None}
        free = [index for index in range(len(batch.names)) if index not in roles.values()]
        if batch.headed:
            found = self.by_name(batch, free)
        else:
            found = self.by_place(batch, roles, [i for i in free[:50] if batch.sample(i)])
        roles |= {role: index for role, index in found.items() if role not in said}
        roles = self.completed(batch, roles)
        present = {"user" if role == "visitor" else role for role in (*roles, *earlier)}
        if missing := [role for role in self.required if role not in present]:
            advice = {
                "user": ", or owner=NAME if all rows are one user's",
                "item": f", or if a row holds several items, {ONE_ROW_EACH}",
            }.get(" ".join(missing) if "owner" in self.option_names else "", "")
            raise InvalidInput(
                f"{batch.source}: cannot tell which column is the {' or the '.join(missing)} among"
                f" {listed(batch.names)}; say so with `columns`, as in {missing[0]}=NAME" + advice
            )
        order = [*self.aliases, *roles]
        return {role: roles[role] for role in order if role in roles}

    def by_name(self, batch: Batch, free: list[int]) -> Roles:
        roles: Roles = {}
        for role, names in candidates([batch.names[i] for i in free], self.aliases).items():
            if batch.objects:  # As on a topic, a field's own name leads.
                names.sort(key=role.__ne__)
            places = [i for name in names for i in free if batch.names[i] == name]
            places = [i for i in dict.fromkeys(places) if i not in roles.values()]
            if role in self.given or not (
                places := [i for i in places if self.fits(batch, role, i)]
            ):
                continue
            roles[role], *others = places
            twins = [simplified(batch.names[index]) for index in places[:2]]
            if others and twins[0] == twins[1] and not batch.objects and role != "tags":
                raise InvalidInput(
                    f"{batch.source}: columns {places[0]} and {places[1]} are both named"
                    f" {shown(batch.names[places[1]])}; choose with `columns`, as in"
                    f" {role}={places[0]}"
                )
        return roles

    def fits(self, batch: Batch, role: str, index: int) -> bool:
        """Whether a column that has one of a role's names also holds its kind of values."""
        return True

    def by_place(self, batch: Batch, taken: Roles, free: list[int]) -> Roles:
        """Give the first free columns to the roles that have none."""
        return dict(zip((role for role in self.in_order if role not in taken), free, strict=False))

    def completed(self, batch: Batch, roles: Roles) -> Roles:
        """The roles, with those that only the content shows."""
        return roles

    def cells(self, batch: Batch, role: str, index: int) -> pa.Array:
        return batch.column(index)

    def _find(self, batch: Batch, role: str, name: Any, earlier: set[str]) -> int | None:
        if isinstance(name, list | tuple):
            raise InvalidInput(f"`columns` names more than one column for the {role}")
        if isinstance(name, str) and name and name in batch.names:
            return batch.names.index(name)
        if name is None or str(name).lower() in ("", "none"):
            return None
        if str(name).isdecimal() and int(name) < len(batch.names):
            return int(name)
        names = [simplified(each) for each in batch.names]
        if simplified(str(name)) in set(names) - {""}:
            return names.index(simplified(str(name)))
        if role in earlier:
            return None
        only = listed(batch.names)
        raise InvalidInput(
            f"{batch.source} has no column {shown(name)} for the {role}, only {only}"
        )


def listed(names: list[str]) -> str:
    return ", ".join(map(shown, names[:30])) + (", ..." if len(names) > 30 else "")
