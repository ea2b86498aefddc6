"""Which columns of a product feed are fields, and the values in their cells."""

import math
import re

from toprecs.stream.errors import InvalidInput
from toprecs.stream.events import MAX_FIELDS, NEVER, Value
from toprecs.stream.fields import TAGS, expiry, value_of
from toprecs.stream.files.cells import ABSENT, NOT_TEXT, bare, number
from toprecs.stream.names import BLANKS, role_of, simplified

MAX_CELL_LENGTH = 1000

_NAMES_A_PERSON = re.compile(r"^(user|customer|visitor|reviewer)$|(id|email|name)$").search
_NAMES_NOTHING = re.compile(r"(unnamed\d+|indexlevel\d+)?").fullmatch  # as pandas saves its index
_NAMES_MONEY = re.compile("price|cost|amount|msrp").search
_CURRENCY = r"\s*(?:[A-Z]{3}|[A-Z]{0,2}[$€£¥₹₩₽₺]|kr\.?|zł|Kč)?\s*"
_MONEY = re.compile(
    rf"{_CURRENCY}(\d{{1,3}}(?:[,.\s'’]\d{{3}})+|\d{{1,15}})(?:[.,](\d\d?))?{_CURRENCY}"
).fullmatch
_NOTHING = {*BLANKS} - {"NA", "None"}  # These two may be a region, or a choice.


def field_columns(names: list[str], free: list[int]) -> list[int]:
    """Those of the `free` columns that are fields. Rows that name a user describe no product."""
    for name in (names[index] for index in free):
        if role_of(name) in ("user", "visitor") and _NAMES_A_PERSON(simplified(name)):
            return []
    named = [i for i in free if not _NAMES_NOTHING(simplified(names[i])) and len(names[i]) <= 200]
    return [index for index in named if names[index] != TAGS][:MAX_FIELDS]


def cell_value(name: str, cell: str) -> Value | None:
    """The value in a cell of the column `name`. An object, or a long text, is none."""
    text = bare(cell).strip()
    if text in _NOTHING or len(text) > MAX_CELL_LENGTH:
        return None
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if not isinstance(value := value_of(text), str):
        return value
    if cell.startswith(NOT_TEXT):
        return amount if math.isfinite(amount := number(text)) else None  # Such as 1e-07.
    if _NAMES_MONEY(name.lower()):
        if money := _MONEY(text):
            return float(re.sub(r"\D", "", money[1]) + "." + (money[2] or "0"))
        if math.isfinite(amount := number(text)):
            return amount
    if text.startswith("['") and text.endswith("']"):  # A list, as Python prints it.
        return re.findall("'([^']*)'", text)
    if "|" in text:
        return [part.strip() for part in text.split("|") if part.strip()] or None
    return value


def cell_expiry(cell: str) -> float | str | None:
    """NaN for a cell that holds no time."""
    if cell == ABSENT:
        return None
    try:
        text = bare(cell).strip()
        return NEVER if text in (*BLANKS, "0") else expiry(text)
    except InvalidInput:
        return math.nan
