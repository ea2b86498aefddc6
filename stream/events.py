"""The events that change the data. stream/parse.py makes and checks them."""

import math
from typing import TYPE_CHECKING, Annotated, NamedTuple

from msgspec import UNSET, Meta, Struct, UnsetType, field

from toprecs.stream.actions import Actions
from toprecs.stream.blend import Check, Count, Weights

MAX_ID_LENGTH = 512
MAX_TITLE_LENGTH = 4096
MAX_TAGS = 10_000
MAX_FIELDS = 1000
MAX_VALUE_LENGTH = 65_536
MAX_RECORD_BYTES = 16 * 2**20
MAX_VALUES = 2_000_000
MAX_FAULTS = 10_000
CLOCK_SKEW = 86_400.0

Scale = tuple[float, float]
DEFAULT_SCALE = (0.0, 5.0)
ANY_SCALE = (-1e300, 1e300)
"""For ratings that are only passed on: whoever stores them holds them to its own scale."""
Text = Annotated[str, Meta(min_length=1, max_length=MAX_ID_LENGTH)]
Tags = Annotated[list[Text], Meta(max_length=MAX_TAGS)]
Scalar = Annotated[str, Meta(max_length=MAX_VALUE_LENGTH)] | bool | int | float
Value = Scalar | Annotated[list[Scalar], Meta(max_length=MAX_TAGS)]
Fields = Annotated[dict[Text, Value | None], Meta(max_length=MAX_FIELDS)]
NEVER = "never"

# The decoder takes all that a sender may write. The rest of the program sees only checked events,
# whose ids are text, and whose time is in seconds or is None for "when it arrives".
if TYPE_CHECKING:
    Id = str
    Time = float | None
else:
    Id = Text | int
    Time = float | Annotated[str, Meta(max_length=64)] | None


class Timed(
    Struct, tag_field="type", omit_defaults=True, kw_only=True, gc=False, forbid_unknown_fields=True
):
    """What every event has."""

    time: Time = None


class Rate(Timed, tag="rate"):
    """A rating, an action such as a view or a purchase, or both. With neither it is a click.

    `shelf` and `variant` cite the list that it came from.
    """

    user: Id
    item: Id
    rating: float | UnsetType = UNSET
    action: Text | None = None
    session: Id | None = None
    quantity: Annotated[float, Meta(ge=-1e15, le=1e15)] | None = None
    shelf: Id | None = None
    variant: Id | None = None


class Unrate(Timed, tag="unrate"):
    """Clears a user's rating and actions on an item."""

    user: Id
    item: Id


class Forget(Timed, tag="forget"):
    """Drops a user's events up to and at its time; with no time, all that came before it."""

    user: Id


class Forgotten(Timed, tag="forgotten"):
    """What a `forget` leaves, and an export carries: a hash of the id, and how far it reaches.

    `asked` is the time of a request that named this very id. `ahead` holds the times, later than
    `time`, that a fast clock gave to events which are forgotten too.
    """

    hash: Annotated[bytes, Meta(min_length=16, max_length=16)]
    salt: Annotated[bytes, Meta(min_length=16, max_length=16)]
    asked: float = -1.0
    ahead: list[float] = []


class Merge(Timed, tag="merge"):
    """Makes a visitor's past and later events the user's."""

    user: Id
    visitor: Id = field(name="from")


class Describe(Timed, tag="item"):
    """Sets what it gives of an item, and leaves the rest.

    In `fields`, null clears a field. `expires` is a time, or "never".
    """

    item: Id
    title: Annotated[str, Meta(max_length=MAX_TITLE_LENGTH)] | None = None
    tags: Tags | None = None
    hidden: bool | None = None
    fields: Fields | None = None
    expires: float | Annotated[str, Meta(max_length=64)] | None = None


class Trust(Timed, tag="trust"):
    """Says that `user` trusts `trusted`; a weight of 0 takes that back."""

    user: Id
    trusted: Id
    weight: Annotated[float, Meta(ge=0, le=1)] = 1.0


class Blend(Timed, tag="blend"):
    """The blend's weights, for logins without `repeats` and with. The latest event stands."""

    layout: Count
    check: Check
    new: Weights | None = None
    repeats: Weights | None = None


Event = Rate | Unrate | Forget | Forgotten | Merge | Describe | Trust | Blend


class Rules(NamedTuple):
    """The settings that decide whether an event is taken. With no `actions`, any action is."""

    scale: Scale
    actions: Actions | None = Actions()


class Fault(NamedTuple):
    """Why the event at `place` in a record was refused."""

    place: int
    reason: str


def off_scale(rating: float, scale: Scale) -> str:
    """The reason given for a rating that the scale does not hold."""
    if not math.isfinite(rating):
        return f"rating {rating} is not a number"
    return f"rating {rating:g} is outside the `scale` setting, {scale[0]:g} to {scale[1]:g}"
