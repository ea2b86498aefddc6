"""Many ids as one run of bytes, which can be stored and numbered with no object for each."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

END = 0xFF
"""Follows each id, and is no part of UTF-8."""


class JoinedIds(Sequence[str]):
    """The text is split only if someone asks for an id."""

    def __init__(self, text: bytes) -> None:
        self.text, self._count = text, text.count(END)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, place: Any) -> Any:
        return self._names[place]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    @cached_property
    def _names(self) -> list[str]:
        return split_ids(self.text)


def join_ids(ids: Sequence[str]) -> bytes:
    return ids.text if type(ids) is JoinedIds else b"\xff".join([*map(str.encode, ids), b""])


def split_ids(text: bytes) -> list[str]:
    return text.decode(errors="surrogateescape").split("\udcff")[:-1]
