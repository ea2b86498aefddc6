"""Columns of any type as text, ids or numbers. Odd spellings are read once per distinct value."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from toprecs.stream.events import MAX_ID_LENGTH
from toprecs.stream.files.rows import MISFIT, Floats, Mask, Rows
from toprecs.stream.values import UNCONVERTIBLE, plain

DECIMAL = r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?"
FLAGS = {"true": True, "yes": True, "false": False, "no": False}
_NUMBER = re.compile(DECIMAL)
_GROUPED = re.compile(r"\d{1,3}([,. '’])\d{3}(\1\d{3})+")


def column_of(values: Any) -> pa.Array:
    """Python's or pandas' values as a column. Mixed types become text."""
    if str(getattr(values, "dtype", "")).startswith("period"):
        values = values.dt.to_timestamp()  # Arrow would hold only each period's number.
    loose = isinstance(values, list) or values.dtype == object
    kinds = set(map(type, values)) - {type(None)} if loose else set()
    if len(kinds) < 2 or kinds == {int, float}:
        with suppress(pa.ArrowException, ValueError, OverflowError, TypeError):
            if list not in kinds and dict not in kinds:
                return whole(pa.array(values, from_pandas=True))
    return pa.array([_text(value) for value in values], pa.string())


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Another library's column in one piece, and without its own numbering of categories."""
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if pa.types.is_dictionary(column.type):
        values = column.dictionary
        return (texts(values) if pa.types.is_string_view(values.type) else values).take(
            column.indices
        )
    return texts(column) if pa.types.is_string_view(column.type) else column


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
        return MISFIT
    return text if type(value) in (str, int) else MISFIT + text


def texts(column: pa.Array) -> pa.Array:
    """A column as text, with "" where it has no value."""
    if column.type != pa.string():
        try:
            if isinstance(column.type, pa.BaseExtensionType):  # Such as UUIDs.
                raise pa.ArrowNotImplementedError
            column = column.cast(pa.string())
        except pa.ArrowException:
            column = pa.array([_text(value) for value in values_of(column)], pa.string())
    return column.fill_null("") if column.null_count else column


def values_of(column: pa.Array) -> list[Any]:
    """A column's values, with a misfit for each if Python has no type to hold them."""
    try:
        return list(column.to_pylist())
    except (pa.ArrowException, *UNCONVERTIBLE):
        return [MISFIT] * len(column)


def encoded(column: pa.Array) -> pa.DictionaryArray:
    """A column's distinct texts in order of first appearance, and each row's place among them."""
    return column if pa.types.is_dictionary(column.type) else texts(column).dictionary_encode()


def ids(column: pa.Array) -> pa.DictionaryArray:
    """Each row's id, "" where there is none. 17.0 is "17"; a float that lost digits is no id."""
    if pa.types.is_boolean(column.type):
        column = pa.nulls(len(column))
    if pa.types.is_floating(column.type):
        values = column.to_numpy(zero_copy_only=False)
        exact = (np.abs(values) < 2.0 ** (np.finfo(values.dtype).nmant + 1)) & (
            values == np.floor(values)
        )
        column = pa.array(np.where(exact, values, 0).astype(np.int64), mask=~exact)
    if pa.types.is_integer(column.type):
        coded = column.dictionary_encode(null_encoding="encode")
        return pa.DictionaryArray.from_arrays(coded.indices, texts(coded.dictionary))
    return encoded(column)


def id_faults(column: pa.Array, coded: pa.DictionaryArray) -> Iterator[tuple[Mask, str]]:
    """The rows of a column that hold no id, with each reason; {} stands for the cell."""
    lengths, rows = pc.utf8_length(coded.dictionary).to_numpy(), coded.indices.to_numpy()
    if (lengths > MAX_ID_LENGTH).any():
        yield (lengths > MAX_ID_LENGTH)[rows], f"an id has at most {MAX_ID_LENGTH} characters"
    if (unfit := (lengths == 0) | mask(pc.starts_with(coded.dictionary, MISFIT))).any():
        missing = mask(pc.is_null(column, nan_is_null=True)) | mask(pc.equal(texts(column), ""))
        yield missing, "the id is missing"
        yield unfit[rows] & ~missing, "id {} is neither text nor an exact whole number"


def filled(rows: Rows, coded: pa.DictionaryArray) -> Mask:
    """The rows that are neither empty nor a rule, which shows first in a column of ids."""
    good = np.ones(len(coded), np.bool_)
    marks = pc.binary_length(pc.ascii_ltrim(coded.dictionary, " -=_"))
    if pc.min(marks).as_py() == 0 and not rows.absent:
        suspects = np.flatnonzero(marks.to_numpy()[coded.indices.to_numpy()] == 0)
        good[suspects] = False
        for index in range(len(rows.names)):
            cell = texts(rows.column(index).take(suspects))
            good[suspects] |= ~mask(pc.match_substring_regex(cell, r"^\s*([-=_]{3,})?\s*$"))
    return good


def mask(flags: pa.Array) -> Mask:
    """Arrow's booleans as numpy's."""
    rows: Mask = flags.fill_null(False).to_numpy(zero_copy_only=False)
    return rows


def equal(coded: pa.DictionaryArray, text: str) -> Mask:
    """The rows that hold the text."""
    rows: Mask = coded.indices.to_numpy() == coded.dictionary.index(text).as_py()
    return rows


def number(text: str) -> float:
    """The number that a person meant, or NaN."""
    text = unicodedata.normalize("NFKC", text[:100]).strip().lstrip(MISFIT).replace("−", "-")
    if grouped := _GROUPED.fullmatch(text):
        text = text.replace(grouped[1], "")
    text = text.replace(",", ".")
    return float(text) if len(text) < 99 and _NUMBER.fullmatch(text) else math.nan


def is_number(text: str) -> bool:
    """Whether the text spells a number."""
    return not math.isnan(number(text))


def numbers(column: pa.Array) -> Floats:
    """A column's numbers, with NaN where it holds something else."""
    if pa.types.is_integer(column.type) or column.type == pa.float64():
        return floats(column)
    coded = encoded(column)
    try:
        values = floats(coded.dictionary)
    except pa.ArrowInvalid:
        spellings = coded.dictionary.to_pylist()
        values = np.array([FLAGS.get(text.lower(), math.nan) for text in spellings], np.float64)
        if np.isnan(values[[bool(text) for text in spellings]]).any():
            values = np.array([number(text) for text in spellings], np.float64)
    return np.asarray(values.take(coded.indices.to_numpy()))


def floats(column: pa.Array) -> Floats:
    """Arrow's cast, which raises unless every value is a number."""
    values: Floats = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return values


def each_distinct(column: pa.Array, read: Callable[[str], Any], dtype: Any) -> NDArray[Any]:
    """`read` of each row's text, called once for each distinct value."""
    coded = encoded(column)
    values = np.array([read(text) for text in coded.dictionary.to_pylist()], dtype)
    return np.asarray(values[coded.indices.to_numpy()])
