"""The settings that the engine reads."""

import math
import re
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from toprecs.stream.actions import Actions
from toprecs.stream.errors import InvalidInput
from toprecs.stream.events import Text
from toprecs.stream.shelves import checked_shelves

DAY = 86_400.0

Objective = Annotated[
    Literal["ranking", "rating"],
    Meta(description="order by summed similarity (ranking) or by predicted rating (rating)"),
]


class Parameters(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Each of these changes answers, except `memory` and `erase_within`."""

    objective: Objective = "ranking"
    neighbours: Annotated[
        int, Meta(ge=1, le=100_000, description="how many rated items count towards a score")
    ] = 20
    shrinkage: Annotated[
        float, Meta(ge=0, le=1e9, description="co-raters at which a correlation counts half")
    ] = 100.0
    damping: Annotated[
        float, Meta(ge=0, le=1e9, description="holds back the cosines of rarely rated items")
    ] = 5.0
    recency: Annotated[
        Annotated[float, Meta(gt=0)] | None,
        Meta(description="later ratings after which a rating counts half; none turns it off"),
    ] = 8.0
    trend: Annotated[
        float, Meta(ge=0, le=2, description="how much rising items are favoured; 0 turns it off")
    ] = 0.5
    half_life: Annotated[
        float, Meta(ge=1e-6, le=1e9, description="days after which a rating's heat has halved")
    ] = 7.0
    actions: Annotated[
        dict[Text, float | Text],
        Meta(description="each action's weight from -1 to 1, as view=0.3,purchase=1"),
    ] = {}
    repeats: Annotated[
        bool, Meta(description="whether items that the user has acted on may be recommended")
    ] = False
    retention: Annotated[
        Annotated[float, Meta(gt=0, le=1e9)] | None,
        Meta(description="days for which ratings and actions are kept; none keeps them all"),
    ] = None
    erase_within: Annotated[
        float,
        Meta(ge=0.01, le=1e9, description="most seconds from a `forget` until erasure begins"),
    ] = 600.0
    scale: Annotated[
        tuple[float, float] | None,
        Meta(description="the lowest and highest rating; stored with the data"),
    ] = None
    memory: Annotated[
        str | Annotated[int, Meta(ge=0)],
        Meta(description="budget for pair sums and neighbour lists, as 2GB or 500MB"),
    ] = "2GB"
    ranker: Annotated[str | None, Meta(description="what orders answers, if not the blend")] = None
    shelves: Annotated[
        dict[Text, dict[str, Any]],
        Meta(description="named lists, each with a login's options; outside a file, as JSON"),
    ] = {}

    def __post_init__(self) -> None:
        if self.scale and not -math.inf < self.scale[0] < self.scale[1] < math.inf:
            raise InvalidInput("`scale` must be a lowest and a higher rating, such as 1,5")
        size_in_bytes(self.memory)
        Actions(self.actions)
        checked_shelves(self.shelves)


def size_in_bytes(size: str | int) -> int:
    """The bytes in a size such as "2GB", "1.5 GiB" or 4096."""
    parts = re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([kmgt])(i?))?b?", str(size).strip().lower())
    if not parts:
        raise InvalidInput(f"`memory` must be a size such as 2GB or 500MB, not {size!r}")
    power = " kmgt".index(parts[2] or " ")
    return int(float(parts[1]) * (1024 if parts[3] else 1000) ** power)
