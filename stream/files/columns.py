"""Which column plays which role: by the caller's word, by its name, or by its place and content."""

import re
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import pairwise

from toprecs.stream.errors import InvalidInput
from toprecs.stream.files.cells import FLAGS, is_number, number
from toprecs.stream.files.rows import Rows, shown
from toprecs.stream.files.times import looks_like_times

Given = Mapping[str, str | int | None]
Roles = dict[str, int]


def _id_names(nouns: str, others: str) -> list[str]:
    """A column of ids is a better key than one of names, so those come first."""
    first, *rest = nouns.split()
    keys = ("{}id", "id{}", "{}no", "{}number", "{}code", "{}key", "{}uuid", "{}idx", "{}sku")
    names = [f"{first}id", first] + [key.format(noun) for key in keys for noun in (first, *rest)]
    plain = [noun + ending for ending in ("", "s", "ids", "name") for noun in (first, *rest)]
    return names + others.split() + plain


USER = _id_names(
    "user customer visitor reviewer member client account shopper buyer rater viewer reader "
    "listener player person profile",
    "uid custid",
)
USER += ["email", "customeremail", "useremail", "sessionid", "session"]
_THINGS = (
    "item movie product film book article song track video game anime recipe business joke "
    "content listing course show artist"
)
_CODES = "iid sku asin parentasin isbn stockcode lineitemsku variantsku variantid"
RATING = (  # noqa: SIM905
    "rating ratings stars star score overall userrating starrating bookrating itemrating "
    "movierating productrating ratingvalue reviewrating reviewscore reviewstars userscore "
    "myrating yourrating rate grade vote preference liked like"
).split()
TIME = (  # noqa: SIM905
    "time timestamp ts datetime unixtime unixtimestamp unixreviewtime epoch eventtime "
    "eventtimestamp ratedat ratingtime ratingtimestamp ratingdate daterated reviewtime reviewdate "
    "occurredat createdat created date eventdate orderdate ordertime orderedat purchasedate "
    "purchasedat invoicedate transactiondate updatedat when day"
).split()
EVENT = ["eventtype", "event", "eventname", "action", "interaction", "interactiontype", "behavior"]
EVENT += ["behaviortype", "behaviour", "activity", "type", "orderstatus", "status"]
TITLE = ["title", "name", "movietitle", "booktitle", "itemtitle", "producttitle", "productname"]
TITLE += ["itemname", "moviename", "label", "description"]
TAGS = ["tags", "tag", "genres", "genre", "categories", "category", "keywords", "categorycode"]
TAGS += ["categoryname", "productcategory", "producttype", "labels"]
_NOT_A_RATING = re.compile(
    r"^$|^unnamed|^index|^level|^row|id$|price|cost|amount|total|revenue|quantity|qty|count|units|"
    r"tax|shipping|position|rank|page|hour|day|week|month|year|^age$|size|number|^is|category"
)


_NOT_A_TIME = re.compile("birth|release|signup|regist|spent|watchtime|playtime")
COMMANDS = ("unrate", "forget", "item", "trust", "login")
_AGAINST = re.compile(
    r"remov|refund|return|cancel|dislike|down$|^un(lik|fav|sav|fol|sub|wish)|delet|skip|dismiss|"
    r"impression|notinterest|void|fail|declin|reject|^hide|^block"
)
_FOR = re.compile(
    r"view|click|cart|basket|purchas|buy|bought|order|checkout|transaction|play|watch|listen|read|"
    r"like|fav|wish|save|share|download|visit|^pv$"
)


def meaning(event: str) -> str:
    """Whether an event type speaks "for" or "against" an item, is a "command" of ours, or ""."""
    event = simplified(event)
    if event in COMMANDS:
        return "command"
    if re.search("review|rat(e|ing)", event):
        return ""
    return "against" if _AGAINST.search(event) else "for" if _FOR.search(event) else ""


def simplified(name: str) -> str:
    """A name without its case, spaces, punctuation or a remark such as "(1-5)" or ":float"."""
    name = unicodedata.normalize("NFKC", name[:200]).casefold()
    return re.sub(r"(?<=\w)\s*[(\[].*|:(token|float)\w*$|[\W_]", "", name)


@dataclass(frozen=True)
class Kind:
    """A kind of table: its roles' usual names, best first, and how to do without names."""

    names: dict[str, list[str]]
    required: tuple[str, ...]
    by_place: Callable[[Rows, Roles, list[int]], Roles]
    """Roles for the given free columns of a table with no header, beside those already taken."""
    given: Given = field(default_factory=dict)

    def told(self, given: Given | None) -> "Kind":
        """This kind, with the caller's choice: roles to columns, or as in a renaming."""
        given = {} if given is None else given
        if not isinstance(given, Mapping):
            raise InvalidInput("`columns` maps roles to columns, as in {'user': 'customer'}")
        if strange := [role for role in given if role not in self.names]:
            renamed = {str(role): name for name, role in given.items()}
            if len(renamed) < len(given) or renamed.keys() - self.names.keys():
                known, role = ", ".join(self.names), shown(strange[0])
                raise InvalidInput(f"`columns` maps {known} to columns; {role} is no role")
            given = renamed
        return Kind(self.names, self.required, self.by_place, given)

    def recognise(self, row: list[str]) -> int:
        """How much a row looks like a header: 0 not at all, 1 in part, 2 wholly."""
        if any(map(is_number, row[:2])):
            return 0
        names = set(map(simplified, row))
        chosen = {role: simplified(str(name)) for role, name in self.given.items()}
        found = {role for role, usual in self.names.items() if names.intersection(usual)}
        named = {role for role, name in chosen.items() if name in names and not name.isdecimal()}
        found |= named
        if len(found) > 1 and found.issuperset(self.required):
            return 2
        return int(bool(named or len(found) > 1 or found.intersection(self.required)))

    def roles(self, rows: Rows) -> Roles:
        """The position of each role's column."""
        chosen = {role: self._find(rows, role, name) for role, name in self.given.items()}
        roles = {role: index for role, index in chosen.items() if index is not None}
        free = [index for index in range(len(rows.names)) if index not in roles.values()]
        if rows.headed:
            found = self._by_name(rows, [role for role in self.names if role not in chosen], free)
        else:
            found = self.by_place(rows, roles, [index for index in free[:50] if rows.sample(index)])
        roles |= {role: index for role, index in found.items() if role not in chosen}
        if len(rows.lines) and (missing := [role for role in self.required if role not in roles]):
            raise InvalidInput(
                f"{rows.faults.source}: cannot tell which column is the {' or the '.join(missing)}"
                f" among {_listed(rows)}; say so with `columns`, as in {missing[0]}=NAME"
            )
        return {role: roles[role] for role in self.names if role in roles}

    def _by_name(self, rows: Rows, wanted: list[str], free: list[int]) -> Roles:
        places: dict[str, list[int]] = {}
        for index in free:
            places.setdefault(simplified(rows.names[index]), []).append(index)
        roles = {}
        for role in wanted:
            if name := next((name for name in self.names[role] if name in places), None):
                roles[role], *twins = places.pop(name)
                if twins:
                    raise InvalidInput(
                        f"{rows.faults.source}: columns {roles[role]} and {twins[0]} are both named"
                        f" {shown(rows.names[twins[0]])}; choose with `columns`, as in"
                        f" {role}={roles[role]}"
                    )
        return roles

    def _find(self, rows: Rows, role: str, name: str | int | None) -> int | None:
        if isinstance(name, str) and name and name in rows.names:
            return rows.names.index(name)
        if name is None or str(name).lower() in ("", "none"):
            return None
        if str(name).isdecimal() and int(name) < len(rows.names):
            return int(name)
        names = [simplified(each) for each in rows.names]
        if simplified(str(name)) in set(names) - {""}:
            return names.index(simplified(str(name)))
        if not len(rows.lines):
            return None
        raise InvalidInput(
            f"{rows.faults.source} has no column {shown(name)} for the {role}, only {_listed(rows)}"
        )


def _listed(rows: Rows) -> str:
    return ", ".join(map(shown, rows.names[:30])) + (", ..." if len(rows.names) > 30 else "")


def _share(sample: list[str], test: Callable[[str], object]) -> float:
    return sum(bool(test(text)) for text in sample) / max(len(sample), 1)


def _could_be_ratings(sample: list[str]) -> bool:
    return _share(sample, lambda text: abs(number(text)) <= 10 or text.lower() in FLAGS) > 0.8


def _counts_rows(sample: list[str]) -> bool:
    steps = {number(after) - number(before) for before, after in pairwise(sample)}
    return len(sample) > 3 and sample[0] in ("0", "1") and steps == {1}


def _in_order(roles: list[str], taken: Roles, free: list[int]) -> Roles:
    """Give the first free columns to the roles that have none, and take them off `free`."""
    return {role: free.pop(0) for role in roles if role not in taken and free}


def _ratings_by_place(rows: Rows, taken: Roles, free: list[int]) -> Roles:
    samples = {index: rows.sample(index) for index in free}
    if not taken and len(free) > 3 and _counts_rows(samples[free[0]]):
        third, fourth = (_could_be_ratings(samples[index]) for index in free[2:4])
        free = free[1:] if fourth and not third else free
    dated = [index for index in free if looks_like_times(samples[index])] if len(free) > 2 else []
    written = [index for index in dated if _share(samples[index], is_number) < 0.5]
    free = [index for index in free if index not in written[:1]]
    roles = _in_order(["user", "item"], taken, free)
    dated = written[:1] or [index for index in free if looks_like_times(samples[index])]
    roles |= _in_order(["time"], taken, dated)
    numeric = [i for i in free if i != roles.get("time") and _share(samples[i], is_number) >= 0.5]
    words = [index for index in free if index not in (*numeric, *roles.values())]
    if events := [index for index in words if _share(samples[index], meaning) > 0.5]:
        # A shop's export: a number beside "purchase" is a price or a quantity, not a rating.
        return roles | _in_order(["event"], taken, events)
    roles |= _in_order(["rating"], taken, numeric or words)
    if numeric and "time" not in roles | taken and set(samples[numeric[0]]) <= {"0", "5"}:
        raise InvalidInput(
            f"{rows.faults.source}, line {rows.lines[0]}: column {numeric[0]} may be the halves of"
            " ratings such as 4,5; write them as 4.5, or say which is which with `columns`"
        )
    return roles | _in_order(["time"], roles | taken, numeric)


def _time_roles(rows: Rows, roles: Roles) -> Roles:
    """A column of dates under an unusual name, and the hours if they follow in the next one."""
    found = {"time": roles["time"]} if "time" in roles else {}
    if not (found and looks_like_times(rows.sample(found["time"]))):
        for index, name in enumerate(map(simplified, rows.names)):
            named = re.search("time|date|ed(at|on)$", name) and not _NOT_A_TIME.search(name)
            if named and index not in roles.values() and looks_like_times(rows.sample(index)):
                found["time"] = index
                break
    if found and (after := found["time"] + 1) < len(rows.names):
        hours = _share(rows.sample(after), re.compile(r"\d\d?:\d\d").match) > 0.5
        named = not rows.headed or simplified(rows.names[after]) in ("time", "hour", "timeofday")
        if hours and named and all(len(date) <= 12 for date in rows.sample(found["time"])):
            found["hour"] = after
    return found


def rating_roles(kind: Kind, rows: Rows) -> Roles:
    """The roles of a table of ratings, refusing to take for clicks what may be ratings."""
    roles = kind.roles(rows)
    if "time" not in kind.given:
        roles |= _time_roles(rows, roles)
    spare = [index for index in range(len(rows.names)) if index not in roles.values()]
    names = {index: simplified(rows.names[index]) for index in spare if rows.headed}
    if "rating" not in roles and "rating" not in kind.given:
        for index, name in names.items():
            doubtful = re.search("rating|stars|score", name) or not _NOT_A_RATING.search(name)
            if doubtful and _could_be_ratings(rows.sample(index)):
                column = shown(rows.names[index])
                raise InvalidInput(
                    f"{rows.faults.source}: is column {column} the rating? Say so with `columns`:"
                    f" rating={column}, or rating=none to count every row as a click"
                )
    return roles


RATINGS = Kind(
    {
        "user": USER,
        "item": [*_id_names(_THINGS, _CODES), "title", "movietitle", "booktitle"],
        "rating": RATING,
        "time": TIME,
        "event": EVENT,
        "quantity": ["quantity", "qty", "lineitemquantity", "units"],
    },
    ("user", "item"),
    _ratings_by_place,
)
ITEMS = Kind(
    {
        "item": _id_names(_THINGS, f"{_CODES} id"),
        "title": TITLE,
        "tags": TAGS,
        "hidden": ["hidden"],
    },
    ("item",),
    lambda _, taken, free: _in_order(["item", "title", "tags"], taken, free),
)
TRUST = Kind(
    {
        "user": [*_id_names("truster trustor follower source from", "src"), *USER],
        "trusted": _id_names("trusted trustee friend followee followed target to", "dst"),
        "weight": ["weight", "trust", "trustvalue", "value", "strength", "score", "rating"],
    },
    ("user", "trusted"),
    lambda _, taken, free: _in_order(["user", "trusted", "weight"], taken, free),
)
