"""Columns of any type as text. Each distinct text is then read once."""

import math
import re
import unicodedata
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from toprecs.stream import names
from toprecs.stream.values import UNCONVERTIBLE, plain

Mask = NDArray[np.bool_]
NOT_TEXT = "\uffff"
"""Starts a cell that spells, as JSON, a value that is neither text nor a whole number."""
ABSENT = "\ufffe"
"""The cell of an object that lacks the key altogether."""
BLANKS = (*names.BLANKS, ABSENT)
FLAGS = names.FLAGS
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_GROUPED = re.compile(r"[-+]?\d{1,3}(?:([ '’])\d{3}|([,. '’])\d{3}(?:\2\d{3})+)")
_OWED = re.compile(r"^\((.+)\)$|^(.+)-$")  # Negative, as accounts write it.


def column_of(values: Any) -> pa.Array:
    """Python's or pandas' values as a column. Mixed types become text."""
    if str(getattr(values, "dtype", "")).startswith("period"):
        values = values.dt.to_timestamp()  # Arrow would hold only each period's number.
    loose = isinstance(values, list) or values.dtype == object
    kinds = set(map(type, values)) - {type(None)} if loose else set()
    if (len(kinds) < 2 or kinds == {int, float}) and not kinds & {list, dict}:
        with suppress(pa.ArrowException, *UNCONVERTIBLE):
            return pa.array(values, from_pandas=True)
    return pa.array([_text(value) for value in values], pa.string())


def _text(value: Any) -> str | None:
    try:
        if type(value).__name__ in ("NoneType", "NAType", "NaTType"):
            return None
        value = plain(value.decode() if isinstance(value, bytes) else value)
        if isinstance(value, float) and math.isnan(value):
            return None
        text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
        text.encode()
    except UNCONVERTIBLE:
        return NOT_TEXT
    return text if type(value) in (str, int) else NOT_TEXT + text


def encoded(column: pa.Array | pa.ChunkedArray) -> pa.DictionaryArray:
    """A column's texts, "" for none, and each row's place among them. A text may stand twice."""
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if pa.types.is_integer(column.type) or column.type == pa.float64():
        column = column.dictionary_encode()  # Numbers are told apart faster than their texts.
    if not pa.types.is_dictionary(column.type):
        return _texts(column).dictionary_encode()
    texts = pa.concat_arrays([_texts(column.dictionary), pa.array([""])])
    codes = column.indices.cast(pa.int32()).fill_null(len(texts) - 1)
    return pa.DictionaryArray.from_arrays(codes, texts, safe=False)


def _texts(column: pa.Array) -> pa.Array:
    kind = column.type
    with suppress(pa.ArrowException):
        if pa.types.is_floating(kind):  # 17.0 is the id 17, but a float that lost digits is none.
            values = column.to_numpy(zero_copy_only=False)
            exact = np.abs(values) < 2.0 ** (np.finfo(values.dtype).nmant + 1)
            exact &= values == np.floor(values)
            whole = pa.array(np.where(exact, values, 0).astype(np.int64)).cast(pa.string())
            others = pa.array(values, from_pandas=True).cast(pa.string())
            column = pc.if_else(exact, whole, pc.binary_join_element_wise(NOT_TEXT, others, ""))
        elif pa.types.is_boolean(kind):
            column = pc.if_else(column, NOT_TEXT + "true", NOT_TEXT + "false")
        if not isinstance(kind, pa.BaseExtensionType):  # Such as UUIDs.
            return column.cast(pa.string()).fill_null("")
    try:
        values = column.to_pylist()
    except (pa.ArrowException, *UNCONVERTIBLE):  # Python has no type to hold them.
        values = [NOT_TEXT] * len(column)
    return pa.array([_text(value) or "" for value in values], pa.string())


def moments(column: pa.Array) -> pa.Array:
    """A column of times, which mostly differ, as plain numbers or else as plain text."""
    if pa.types.is_timestamp(kind := column.type):
        per_second = 1000 ** ["s", "ms", "us", "ns"].index(kind.unit)
        whole, part = np.divmod(np.asarray(column.cast(pa.int64()).fill_null(0)), per_second)
        return pa.array(whole + part / per_second)
    if pa.types.is_integer(kind) or kind == pa.float64():
        return pa.array(np.nan_to_num(np.asarray(column.cast(pa.float64(), safe=False))))
    return encoded(column).dictionary_decode()


def joined(parts: list[pa.DictionaryArray]) -> pa.DictionaryArray:
    """Encoded columns as one, in which no text stands twice."""
    merged = pa.concat_arrays([part.dictionary for part in parts]).dictionary_encode()
    ends = np.cumsum([len(part.dictionary) for part in parts])
    places = zip(np.split(merged.indices.to_numpy(), ends[:-1]), parts, strict=True)
    codes = np.concatenate([place.take(part.indices.to_numpy()) for place, part in places])
    return pa.DictionaryArray.from_arrays(codes, merged.dictionary, safe=False)


def matching(column: pa.Array, pattern: str) -> Mask:
    """The rows in which a regular expression is found."""
    return np.asarray(pc.match_substring_regex(column, pattern))


def bare(text: str) -> str:
    """A cell as a person wrote it."""
    return text.lstrip(NOT_TEXT + ABSENT)


def number(text: str) -> float:
    """The number that a person meant, or NaN."""
    text = unicodedata.normalize("NFKC", bare(text[:100])).strip().replace("−", "-")
    text = _OWED.sub(r"-\1\2", text)
    if grouped := _GROUPED.fullmatch(text):
        text = text.replace(grouped[1] or grouped[2], "")
    text = text.replace(",", ".")
    return float(text) if len(text) < 99 and _NUMBER.fullmatch(text) else math.nan


def is_number(text: str) -> bool:
    return not math.isnan(number(text))
