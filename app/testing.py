"""Replay tests: hold a recording's answers to the ones that were saved."""

import math
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
from msgspec import UNSET, Struct, UnsetType

from toprecs.consumers.engine import Engine
from toprecs.consumers.replay import Playback
from toprecs.consumers.service import Service
from toprecs.settings import Settings, load_settings
from toprecs.stream.actions import Actions
from toprecs.stream.errors import InvalidInput
from toprecs.stream.events import DEFAULT_SCALE, Scale
from toprecs.stream.files.blocks import blocks
from toprecs.stream.files.sources import Source
from toprecs.stream.logins import Answer, Refusal
from toprecs.stream.values import UNDECODABLE, undecodable

__all__ = ["assert_replay", "replay"]

File = str | os.PathLike[str]
Reply = Answer | Refusal
SCORE_TOLERANCE = 1e-6
SHOWN_LOGINS = 20
_SHOWN_ITEMS = 10


class _SavedHit(Struct):
    item: str
    score: float | UnsetType = UNSET
    because: list[str] | UnsetType = UNSET
    source: str | UnsetType = UNSET
    title: str | UnsetType | None = UNSET


class Saved(Struct):
    """A saved reply. A field that it leaves out is not compared."""

    id: str | int | UnsetType | None = UNSET
    user: str | UnsetType | None = UNSET
    items: list[_SavedHit] | None = None
    source: str | UnsetType = UNSET
    variant: str | UnsetType | None = UNSET
    error: str | None = None

    def __post_init__(self) -> None:
        if self.items is None and self.error is None:
            raise ValueError("an answer has `items` or an `error`")


def replay(recording: File, *, config: File | None = None, **settings: Any) -> list[Reply]:
    """The reply to each login of a recording, from exactly the lines before it.

    It needs no broker and leaves no store. A bad line raises `InvalidInput`.
    """
    chosen = load_settings(settings, Path(config) if config else None)
    scale, actions = chosen.scale or DEFAULT_SCALE, Actions(chosen.actions)
    source = Source(Path(recording), scale, actions=actions, replaying=True)
    with scratch_playback(chosen, source.scale) as playback:
        replies = list(playback.play(source))
    if source.bad_count:
        raise InvalidInput(f"{source.bad_rows[0]} (bad lines: {source.bad_count:,})")
    return replies


def assert_replay(recording: File, answers: File, **settings: Any) -> None:
    """Raise `AssertionError`, saying what changed, unless a recording gives the saved answers."""
    __tracebackhide__ = True
    saved = read_saved(Path(answers))
    replies = replay(recording, **settings)
    if not replies:
        raise InvalidInput(f"{recording} holds no login, so there is nothing to compare")
    if lines := differences(saved, replies):
        raise AssertionError("\n".join(lines))


@contextmanager
def scratch_playback(settings: Settings, scale: Scale) -> Iterator[Playback]:
    """The consumers, on an empty store that is deleted afterwards."""
    parameters = msgspec.structs.replace(settings, scale=scale)
    with TemporaryDirectory() as folder, Engine(Path(folder), parameters) as engine:
        yield Playback(Service(engine))


def read_saved(path: Path) -> list[Saved]:
    """The answers that `toprecs replay` once printed."""
    saved = []
    for block in blocks(path):
        for line, text in block.json_lines():
            try:
                saved.append(msgspec.json.decode(text, type=Saved))
            except UNDECODABLE as error:
                raise InvalidInput(f"{path}, line {line}: {undecodable(error)}") from None
    return saved


def differences(saved: Iterable[Saved], replies: Iterable[Reply]) -> list[str]:
    """Lines that say how the replies differ from the saved ones; none if they agree."""
    lines: list[str] = []
    number = differing = 0
    for number, (old, new) in enumerate(zip_longest(saved, replies), 1):
        if changes := list(_changes(old, new)):
            differing += 1
            if differing <= SHOWN_LOGINS:
                lines += [_heading(number, new, old), *(f"  {change}" for change in changes)]
    shown = f"; the first {SHOWN_LOGINS} are above" if differing > SHOWN_LOGINS else ""
    return [*lines, f"Answers that differ: {differing:,} of {number:,}{shown}."] if lines else []


def _heading(number: int, new: Reply | None, old: Saved | None) -> str:
    known = {field: getattr(old if new is None else new, field, None) for field in ("user", "id")}
    names = [f"{field} {value!r}" for field, value in known.items() if value not in (None, UNSET)]
    return ", ".join([f"Login {number}", *names]) + ":"


def _changes(old: Saved | None, new: Reply | None) -> Iterator[str]:
    if old is None or new is None:
        yield "no answer was saved" if old is None else "the recording has no such login"
        return
    was, now = _outline(old), _outline(new)
    if was != now:
        first = next(at for at, (a, b) in enumerate(zip_longest(was, now)) if a != b)
        start = first if first >= _SHOWN_ITEMS else 0
        yield f"expected: {_listed(was, start)}"
        yield f"got:      {_listed(now, start)}"
        return
    yield from _changed_fields(old, new, ("id", "user", "source", "variant"), "")
    for old_hit, new_hit in zip(old.items or [], getattr(new, "items", []), strict=True):
        fields = ("score", "because", "source", "title")
        if changes := list(_changed_fields(old_hit, new_hit, fields, f"{new_hit.item!r}: ")):
            yield from changes  # The later hits' changes mostly have the same cause.
            return


def _outline(reply: Saved | Reply) -> list[str]:
    if error := getattr(reply, "error", None):
        return [f"the error {error!r}"]
    return [repr(hit.item) for hit in getattr(reply, "items", None) or []]


def _listed(outline: list[str], start: int) -> str:
    parts = [f"({start} the same)"] * bool(start) + outline[start : start + _SHOWN_ITEMS]
    return ", ".join(parts + ["..."] * (len(outline) > start + _SHOWN_ITEMS)) or "nothing"


def _changed_fields(old: Any, new: Any, fields: tuple[str, ...], prefix: str) -> Iterator[str]:
    for field in fields:
        was, now = getattr(old, field), getattr(new, field, None)
        if was is UNSET or was == now:
            continue
        if field != "score" or not math.isclose(was, now or 0, rel_tol=SCORE_TOLERANCE):
            yield f"{prefix}expected {field} {was!r}, got {now!r}"
