"""The columns of a table of ratings or actions. Where their meaning is in doubt, it asks."""

import re
import time
from collections.abc import Callable
from typing import ClassVar

import numpy as np
import pyarrow as pa

from toprecs.stream.actions import Actions
from toprecs.stream.errors import InvalidInput
from toprecs.stream.events import CLOCK_SKEW
from toprecs.stream.files.cells import ABSENT, FLAGS, column_of, encoded, is_number, number
from toprecs.stream.files.columns import Columns, Given, Roles
from toprecs.stream.files.layout import ONE_ROW_EACH
from toprecs.stream.files.rows import Batch, shown
from toprecs.stream.names import ALIASES, ITEM_IDS, candidates, is_vague, is_visit, simplified
from toprecs.stream.times import COMPACT_DATES, readings

_CHOICES = {"dates": ("day-first", "month-first"), "zero": ("click", "lowest")}
_NOT_A_RATING = re.compile(
    r"^$|^unnamed|^index|^level|^row|id$|price|cost|amount|total|revenue|quantity|qty|count|units|"
    r"tax|shipping|position|rank|page|hour|day|week|month|year|^age$|size|number|category|"
    r"^is(?!click|like|dislike|recommend|fav|watch|purchas|bought|refund|return|cancel)"
).search
_NOT_A_TIME = re.compile(
    "birth|dob|release|publish|signup|regist|joined|since|expir|spent|watchtime|playtime"
).search
_ID_ENDINGS = tuple(name for name in ITEM_IDS if name.endswith("id") and len(name) > 5)
_LIST = re.compile(r"\[.*\]|\w*\d(?:[ ,;|]+\w*\d)+|\w+(?:[,;|]\w+)+").fullmatch


def _share(batch: Batch, index: int, test: Callable[[str], object]) -> float:
    sample = batch.sample(index)
    return sum(bool(test(text)) for text in sample) / max(len(sample), 1)


def _could_be_ratings(batch: Batch, index: int) -> bool:
    return _share(batch, index, lambda text: abs(number(text)) <= 10 or text.lower() in FLAGS) > 0.8


def _is_time(text: str) -> bool:
    """Whether a cell is a date, or a number too large to be anything else."""
    return bool(np.fmax(*readings(text)) >= COMPACT_DATES[0])


def _is_date(text: str) -> bool:
    return not is_number(text) and _is_time(text)


def _is_recent(text: str) -> bool:
    """Whether a cell is Unix time since 2001, and not ahead."""
    return 1e9 < readings(text)[0] < time.time() + CLOCK_SKEW


def _holds_lists(batch: Batch, index: int) -> bool:
    """An id may have two parts, as in shop|17, unless its column's name is a plural."""
    is_long = _share(batch, index, re.compile(r"\[|\w+\W+\w+\W+\w").match)
    return _share(batch, index, _LIST) > 0.5 and (is_long > 0 or batch.names[index].endswith("s"))


class RatingColumns(Columns):
    aliases = ALIASES
    required: tuple[str, ...] = ("user", "item")
    in_order = ("user", "item")
    option_names = ("encoding", "dates", "zero", "owner")
    former_roles: ClassVar[dict[str, str]] = {"event": "action"}

    def __init__(self, given: Given | None, actions: Actions) -> None:
        super().__init__(given)
        self._is_action, self._is_dislike = actions.__contains__, actions.is_dislike
        for name, choices in _CHOICES.items():
            if (value := self.options.get(name, choices[0])) not in choices:
                raise InvalidInput(f"{name} is {' or '.join(choices)}, not {shown(value)}")
        if "owner" in self.options:
            self.required = ("item",)
            self.given |= {"user": None, "visitor": None}

    def fits(self, batch: Batch, role: str, index: int) -> bool:
        name = simplified(batch.names[index])
        if role == "action" and is_vague(name):
            texts = encoded(batch.column(index)).dictionary[:1000].to_pylist()
            if name in ("type", "kind"):  # As often new or returning, a book or a play.
                commands = {"unrate", "forget", "merge"}.intersection(texts)
                return bool(commands) or self._holds_actions(batch, index, 0.5)
            return any(map(self._is_action, texts))
        if role == "variant":  # With no shelf it is a product's, such as a size.
            return "shelf" in (*self.given, *map(simplified, batch.names))
        if name == "feedback":
            return not _could_be_ratings(batch, index)
        if role == "rating":
            return _share(batch, index, self._is_action) <= 0.5
        return role != "quantity" or _share(batch, index, lambda t: not is_number(t)) <= 0.5

    def by_place(self, batch: Batch, taken: Roles, free: list[int]) -> Roles:
        numeric = [index for index in free if _share(batch, index, is_number) >= 0.5]
        # A matrix has small numbers in all but its first column, and a table of flags has many.
        small = sum(_could_be_ratings(batch, index) for index in free[1:])
        stars = len(free) > 4 and small >= min(len(free) - 1, 12)
        ids = [index for index in numeric if not _could_be_ratings(batch, index)]
        ids = [index for index in ids if _share(batch, index, _is_time) <= 0.5]
        if not self.given and (stars or (len(free) > 3 and set(free[2:]) <= set(ids))):
            raise InvalidInput(
                f"{batch.source} has {len(batch.names)} columns of numbers and no header. If it is"
                f" a matrix or lists a user's items, {ONE_ROW_EACH}, or give a SciPy sparse matrix;"
                " if it describes items, give it as `items`; else name the columns with `columns`,"
                " as in user=0,item=1,rating=2"
            )
        if not taken and len(free) > 3 and _counts_rows(batch, free[0]):
            third, fourth = (_could_be_ratings(batch, index) for index in free[2:4])
            free = free[1:] if fourth and not third else free
        roles = dict(taken) | dict.fromkeys(["user"] * ("owner" in self.options), -1)

        def assign(role: str, indexes: list[int]) -> None:
            left = [index for index in indexes if index in free and index not in roles.values()]
            if left and role not in roles:
                roles[role] = left[0]

        dated = [index for index in free if _share(batch, index, _is_time) > 0.5]
        assign("time", [index for index in dated if index not in numeric and len(free) > 2])
        assign("user", free)
        assign("item", free)
        assign("time", dated)
        assign("action", [index for index in free if _share(batch, index, self._is_action) > 0.5])
        if "action" in roles:  # A number beside "purchase" is a price or a quantity, not a rating.
            return roles
        assign("rating", numeric + [i for i in free if not _share(batch, i, _is_clock)])
        if "time" not in roles:
            assign("time", numeric)
            if "time" in roles and set(batch.sample(roles["time"])) <= {"0", "5"}:
                raise InvalidInput(
                    f"{batch.source}, line {batch.lines[0]}: column {roles['time']} may be the"
                    " halves of ratings such as 4,5; write them as 4.5, or say which is which with"
                    " `columns`"
                )
        return roles

    def completed(self, batch: Batch, roles: Roles) -> Roles:
        def spare() -> dict[int, str]:
            names = enumerate(batch.names[:200] if batch.headed else ())
            return {index: simplified(name) for index, name in names if index not in roles.values()}

        def only(role: str, indexes: list[int]) -> None:
            if len(indexes) == 1 and role not in roles and role not in self.given:
                roles[role] = indexes[0]

        if (
            "session" in roles
            and "visitor" not in roles
            and is_visit(batch.names[roles["session"]])
        ):
            only("user", [roles["session"]])
        only("item", [index for index, name in spare().items() if name.endswith(_ID_ENDINGS)])
        if not {"rating", "action"} & roles.keys():
            only("action", [i for i in spare() if self._holds_actions(batch, i, 0.8)][:1])
        if "time" not in self.given:
            roles |= self._time(batch, roles.get("time"), spare())
        if "time" in roles and (after := roles["time"] + 1) < len(batch.names):
            named = not batch.headed or simplified(batch.names[after]) in ("time", "timeofday")
            named |= simplified(batch.names[after]) == "hour"
            if named and _share(batch, after, _is_clock) > 0.5:
                only("hour", [after] * all(":" not in text for text in batch.sample(after - 1)))
        if "item" in roles and "item" not in self.given and _holds_lists(batch, roles["item"]):
            raise InvalidInput(
                f"{batch.source}: column {shown(batch.names[roles['item']])} seems to hold lists of"
                f" items; {ONE_ROW_EACH}, or if each cell is one id, name the item in `columns`"
            )
        settled = "rating" in (*roles, *self.given) or "item" not in roles
        settled |= "user" in self.required and not {"user", "visitor"} & roles.keys()
        for index, name in () if settled else spare().items():
            plain = not _NOT_A_RATING(name) and "action" not in roles
            if (plain or re.search("rating|stars|score", name)) and _could_be_ratings(batch, index):
                column = shown(batch.names[index])
                raise InvalidInput(
                    f"{batch.source}: is column {column} the rating? Say so with `columns`:"
                    f" rating={column}, or rating=none to count every row as a click"
                )
        return roles

    def cells(self, batch: Batch, role: str, index: int) -> pa.Array:
        """As on a topic, each object may use another of a role's names."""
        named = candidates(batch.names if batch.objects else ())
        others = named.get(role, [])
        if role == "user" and "visitor" not in named:
            others += filter(is_visit, named.get("session", ()))
        others = [key for key in others if self.fits(batch, role, batch.names.index(key))]
        keys = list(dict.fromkeys([batch.names[index], *others]))
        if not batch.objects or role in self.given or len(keys) < 2:
            return batch.column(index)
        return column_of([next((r[k] for k in keys if k in r), ABSENT) for r in batch.objects])

    def _holds_actions(self, batch: Batch, index: int, share: float) -> bool:
        """Fewer will do beside dislikes, which must never pass for clicks."""
        share = 0.3 if _share(batch, index, self._is_dislike) else share
        return _share(batch, index, self._is_action) > share

    def _time(self, batch: Batch, named: int | None, spare: dict[int, str]) -> Roles:
        """A column of dates under an unusual name."""
        if named is not None and _share(batch, named, _is_time) > 0.5:
            return {}
        others = {index: name for index, name in spare.items() if not _NOT_A_TIME(name)}
        hinted = [i for i, name in others.items() if re.search("time|date|ed(at|on)$", name)]
        dated = [index for index in hinted if _share(batch, index, _is_time) > 0.5][:1]
        if not dated and named is None:
            dated = [index for index in others if _share(batch, index, _is_date) > 0.5] or [
                index
                for index, name in others.items()
                if not _NOT_A_RATING(name) and _share(batch, index, _is_recent) > 0.9
            ]
        if len(dated) > 1:
            first, second = (shown(batch.names[index]) for index in dated[:2])
            raise InvalidInput(
                f"{batch.source}: is the time in column {first} or {second}? Say so with `columns`,"
                f" as in time={first}, or time=none"
            )
        return {"time": dated[0]} if dated else {}


def _is_clock(text: str) -> bool:
    return bool(re.match(r"\d\d?:\d\d", text))


def _counts_rows(batch: Batch, index: int) -> bool:
    first = [number(text) for text in encoded(batch.column(index)[:200]).to_pylist()]
    return len(first) > 3 and first[0] in (0, 1) and set(np.diff(first)) == {1}
